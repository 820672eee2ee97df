// What the files that schedule products share.
#pragma once

#include "codegen/x86/schedule/schedule.h"

enum {
    FEW_ROWS = 4,   // so few that the right side is not worth packing
    SOME_ROWS = 32, // nor, if it lies along k, worth transposing
    THIN_ROWS = 96, // so few that reading the right side takes as long as multiplying
    DEEP = 512,     // enough steps of k to hide the sums across lanes
};

static inline bool is_small_float(DType dtype) { return dtype_is_float(dtype) && dtype_bits(dtype) <= 8; }
bool depends_on_data(Op *grid, Sym *length);
bool can_use_tiles(const Func *func, Op *dot);
bool can_use_quads(const Func *func, Op *dot);
