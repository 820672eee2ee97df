// Checks the IR's invariants. A broken one is an internal error that names `stage`.
#pragma once

#include "ir/ir.h"

void verify_func(Func *func, const char *stage);

// Also what back ends rely on: see "Lowered form" in passes/passes.h.
void verify_lowered(Func *func, const char *stage);
