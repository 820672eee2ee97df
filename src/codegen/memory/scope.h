// Gives MLIR, LLVM and lld their memory, so that running out of it ends only the compilation.
// See "Memory" in docs/internals/emission.md.
#pragma once

#include "support/context.h"

// What they allocate during `work` is freed whole when it ends or aborts. That takes a static LLVM; with a
// shared one, this only calls `work`. Scopes do not nest.
void run_in_memory_scope(Context *context, void (*work)(void *), void *data);

// If so, their objects must not be destroyed: an abort may leave any of them half changed.
bool in_memory_scope(void);

// Has `run` free lasting memory when this scope ends, or aborts. Past a few dozen calls, that memory leaks.
void at_memory_scope_end(void (*run)(void *), void *data);
