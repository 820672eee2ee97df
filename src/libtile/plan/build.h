// Turns a function's checks and host code, and a back end's kernels, into a launch plan.
#pragma once

#include "libtile/tooling.h"

// The plan lives in the function's context. With no `program` it only checks calls and shapes results, and
// `func` need not be lowered.
const Plan *build_plan(const KernelRecipe *recipe, const Bindings *bindings, Func *func,
                       const Program *program);
