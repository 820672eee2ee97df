// What the files that schedule products share.
#pragma once

#include "codegen/x86/schedule/schedule.h"

enum {
    FEW_ROWS = 4,          // so few that the right side is not worth packing
    PASSED_ROWS = 16,      // nor, if it lies along n, cheaper packed than read again for each few
    PASSED_COLUMNS = 64,   // that make such a pass worth its start
    SOME_ROWS = 32,        // nor, if it lies along k, worth transposing
    THIN_ROWS = 96,        // so few that reading the right side takes as long as multiplying
    TURNED_ROWS = 256,     // so few that turning the result is cheaper than turning the right side
    FEW_STREAMS = 32,      // rows that hardware can prefetch at once
    DEEP = 512,            // enough steps of k to hide the sums across lanes
    SHORTEST_GROUPED = 16, // steps of k that are worth an instruction that takes several
};

static inline bool has_feature(const Func *func, unsigned features) {
    return func->target->features & features;
}
static inline bool is_byte(DType dtype) { return dtype == DT_I8 || dtype == DT_U8; }
static inline bool is_small_float(DType dtype) { return dtype_is_float(dtype) && dtype_bits(dtype) <= 8; }
bool depends_on_data(Op *grid, Sym *length);
bool is_packed_as_it_is(const Func *func, DType dtype); // so a left side can be read where it lies
bool can_turn(Func *func, Op *dot); // whether its right side could be read in place, as a left side
bool can_use_quads(const Func *func, Op *dot);
bool can_stream_in_passes(const Func *func, Op *dot, int side);
bool can_stream_left(const Func *func, Op *dot); // as the right side of the turned product

// packed_products.c
int64_t packing_budget(const Target *target); // in bytes, for a right side
bool has_tiles_for(const Func *func, DType dtype);
bool can_use_tiles(const Func *func, Op *dot);
void prepare_blocks(Schedule *schedule, Op *dot, Product *product);
void prepare_tiles(Schedule *schedule, Op *dot, Product *product);
