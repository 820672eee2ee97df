// Splits a loop over tiles into a first part whose tiles are full and unmasked, and a general rest.
#pragma once

#include "ir/ir.h"

typedef enum SplitPolicy {
    SPLIT_FOR_FOLDS, // a short tile alone is a reason only where a reduction or a computed factor must mask
                     // it
    SPLIT_ALWAYS,
} SplitPolicy;

// For a back end, on a lowered grid. It leaves dead code.
void split_loops(Func *func, Op *grid, SplitPolicy policy);
