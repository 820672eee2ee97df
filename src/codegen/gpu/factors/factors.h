// The factors of products, while they are still tile IR: what they are made of, and two rewrites that suit
// them to the hardware before any size is picked.
#pragma once

#include "codegen/gpu/vendor.h"
#include "ir/prover.h"
#include "ir/rewrite.h"
#include "ir/specialize.h"

// The value under a factor's transposition, if it has one.
Value *factor_source(Value *factor, bool *transposed);
// Of the factor's source.
static inline int contracted_axis(int side, bool transposed) { return (side == 0) != transposed; }
bool depends_on_product(Func *func, Value *value);
bool has_chained_products(Func *func, OpList dots);
OpList collect_dots(Func *func, Op *grid);

// Whether a factor is new in each trip of a loop, and no copy can lay it out for a group's product: it is
// computed, or contiguous along an axis that the instruction cannot take.
bool needs_threads(Func *func, const Op *dot, int side);

// The bits that are loaded for each element of a factor, shared scales aside.
int64_t loaded_bits(Func *func, Value *source);

// The loop at the top of a grid that only adds products to sums, so that blocks may each take a part of it;
// or NULL.
Op *find_divisible_loop(Func *func, Op *grid);

void pack_factors(const Vendor *vendor, Func *func);
void orient_products(const Vendor *vendor, Func *func);
