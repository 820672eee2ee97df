// The passes, one for each file. pipeline.c lists them in order.
#pragma once

#include "passes/analysis.h"
#include "passes/passes.h"

void simplify(Func *func);
void reshape_outer_loops(Func *func);
void round_compared_products(Func *func);
void hoist_invariants(Func *func);
void forward_outputs(Func *func);
void split_concatenations(Func *func);
void split_wide_sorts(Func *func);
void simplify_sorts(Func *func);
void split_column_scans(Func *func);
void split_ordered_reductions(Func *func);
void lower_long_sorts(Func *func);
void isolate_grids(Func *func);
void fold_views(Func *func);
void loop_over_long_axes(Func *func);
void fuse_formulas(Func *func);
void accumulate_in_dots(Func *func);

void list_picked_domains(Func *func);
void pick_seeded_sizes(Func *func, Op *grid);
void apply_given_sizes(Func *func);
void lower_orderings(Func *func);
void reduce_picks(Func *func);
void lower_reshapes(Func *func);
void relax_arithmetic(Func *func);

// Shared steps

// What is computed outside grids but cannot be known to the launcher: tiles, and scalars from tensors.
ValueSet device_values(Func *func);

// Moves to memory the results of a loop or branch that are in `spilled`. False if there are none.
bool spill_carried_values(Func *func, Op *op, const ValueSet *spilled);

void lower_sort(Func *func, Op *sort);
bool sorts_bare_integers(Func *func, const Op *sort);

// For tiles of i64 that sorts.c has packed, which all differ along the axis. The largest comes first.
Value *sort_distinct(Builder *b, Value *packed, int axis);
// At least `count` of them, if it has that many. Their places were packed under `place_mask`.
Value *largest_distinct(Builder *b, Value *packed, int axis, int64_t count, int64_t place_mask);
Value *packed_place(Builder *b, const Shape *shape, int axis, int64_t place_mask);
Value *place_of_packed(Builder *b, Value *packed, int64_t place_mask);

// How many leading elements the sort's users can reach; INT64_MAX if many, or if any is not a gather.
int64_t head_needed(Func *func, const Op *sort, OpList *gathers);
