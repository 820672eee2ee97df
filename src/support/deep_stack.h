// The passes, and LLVM, recurse along chains of values, which an `unroll` makes longer than a thread's stack
// can follow. The host's thread may also have very little.
#pragma once

#include "support/context.h"

// As context_run, on the same thread and a stack that holds the longest chain that the front end allows.
bool context_run_deep(Context *context, void (*work)(void *), void *data);
