// Questions about the IR that several passes ask: memory order, whole accesses and the target's limits.
#pragma once

#include "ir/prover.h"
#include "ir/rewrite.h"

typedef struct ValueSet {
    Context *context;
    Map members;
} ValueSet;

static inline bool set_has(const ValueSet *set, const Value *value) { return map_get(&set->members, value); }
static inline void set_add(ValueSet *set, Value *value) {
    map_put(set->context, &set->members, value, value);
}

bool op_list_has(const OpList *list, const Op *op);
ValueList op_inputs(Func *func, Op *op); // its operands, and the values in its Syms
bool op_uses_any(Func *func, Op *op, const ValueSet *set);
bool op_syms_mention_any(Op *op, const ValueSet *set);
bool sym_mentions_any(const Sym *sym, const ValueSet *set);
OpList collect_grids(Func *func);
ValueList step_captures(Func *func, Op *fold); // what the block of a custom fold takes from outside it

bool is_constant_bool(const Value *value, bool truth);
bool is_zero(const Value *value);
bool is_fold(const Op *op);               // it combines or orders elements along an axis
bool is_index_only(Value *value);         // a tile made of positions and scalars alone
bool is_whole_access(Func *func, Op *op); // each element of the source, in place and unmasked
bool remap_keeps_order(const Op *remap);  // it only adds and drops axes of length 1
bool sym_cannot_wrap(Sym *sym);
bool decide_comparison(Fn fn, Sym *left, Sym *right, bool *holds); // false if the prover cannot

// Memory order

// Whether `op` may change what a load of `tensor` gives. An atomic may publish another iteration's stores.
bool op_may_change(Func *func, Op *op, Value *tensor);

// Whether `tensor` may change after `from` and before `to`, which `from` dominates. `ignored` may be NULL.
bool changes_between(Func *func, Op *from, Op *to, Value *tensor, const OpList *ignored);

bool stores_are_disjoint(Func *func, Op *first, Op *second); // of one tensor
bool repeats_between(const Value *value, const Op *use);     // a loop or grid holds the use and not the value

// Limits

// The capacity of a length, with each size yet to be picked at its least; INT64_MAX if it has none.
int64_t least_capacity(Sym *length);
bool has_unpicked_size(const Sym *length);
int64_t saturating_mul(int64_t a, int64_t b);
int element_bytes(Value *tile); // on chip
int64_t least_tile_bytes(Value *tile);
bool dot_fits(const Target *target, int64_t rows, int64_t columns, int64_t depth);
bool op_fits(const Target *target, Op *op);

static inline int64_t longest_axis(const Target *target) { return target->max_tile_bytes / 4; }
static inline int64_t longest_sort(const Target *target) { return longest_axis(target) / 4; }

// Gives a whole axis a capacity, specialising on the example call. INT64_MAX if it is longer than `limit`.
int64_t bound_length(Sym *length, int64_t limit);
int64_t bound_dot_length(Sym *length);
static inline bool is_long_length(const Map *long_lengths, int64_t tile_bytes, Sym *length) {
    return map_get(long_lengths, sym_simplify(length)) || least_capacity(length) > tile_bytes / 4;
}
bool is_within_size(Sym *count, const Shape *shape);

// Memory for values

Value *build_spill_slot(Builder *b, const Value *like, const char *reason);
void build_spill(Builder *b, Value *slot, Value *value);
Value *build_reload(Builder *b, Value *slot, const Value *like);

// Stores an operation's result where it is made, and has its users load it. `explain` shows the reason.
void materialize(Func *func, Value *value, const char *reason);
