// Answers questions about Syms, from loop domains, types, asserts and the variant's guards.
//
// Every answer is safe: "false" only means that no proof was found. Proofs are about unbounded integers,
// so they hold for a Sym's wrapped value once both of its bounds are known: check an index with one unsigned
// comparison, or not at all.
#pragma once

#include "ir/ir.h"

// The launcher refuses a longer axis.
#define MAX_LENGTH ((int64_t)1 << 48)

// INT64_MIN and INT64_MAX stand for no bound.
typedef struct Interval {
    int64_t low, high;
} Interval;

// Facts hold throughout the function, so they come only from launch checks and guards.
void fact_nonnegative(Sym *a);
void fact_equal(Sym *a, Sym *b);
void fact_multiple(Sym *a, Sym *divisor);
void fact_within(Sym *a, Interval interval);

// Call after changing a domain's bounds or size. domain_set_size does.
void prover_forget(Func *func);
void domain_set_size(Func *func, Domain *domain, int64_t size);

// The canonical form under the facts: equalities substituted, pinned atoms as constants, divisions and
// extremes resolved where that is provable.
Sym *sym_simplify(Sym *a);

Interval sym_interval(Sym *a);
bool sym_constant(Sym *a, int64_t *value);
int64_t sym_divisor(Sym *a); // the largest known; 0 if `a` is 0
// Whether it is so far from the ends of i64 that a sum of three such cannot wrap.
bool sym_is_moderate(Sym *a);
// Whether a caller could make it wrap: it has a scalar parameter or a huge coefficient, and no bounds. What a
// launch finds of its value then says nothing of the unbounded one. Memory bounds products of sizes.
bool sym_may_overflow(Sym *a);
bool prove_nonnegative(Sym *a);
bool prove_le(Sym *a, Sym *b);
bool prove_lt(Sym *a, Sym *b);
bool prove_equal(Sym *a, Sym *b);
bool prove_multiple(Sym *a, int64_t divisor);
bool prove_in_range(Sym *index, Sym *length);
bool prove_same_shape(const Shape *a, const Shape *b);

// The bound on a length, at least 1; INT64_MAX if it has none.
int64_t sym_capacity(Sym *length);
// A bound that is known at launch, and at least 0; NULL if it has none.
Sym *sym_room(Sym *length);

// An integer scalar as a Sym, looking through its arithmetic wherever wrapping cannot tell the difference.
Sym *sym_of(Func *func, Value *value);

// The element of an integer tile (or scalar) at `coordinates`, one for each axis of a shape that it
// broadcasts to. NULL if it depends on a tile's data.
Sym *sym_of_element(Func *func, Value *value, Sym *const *coordinates);

// A variable for each axis, tagged with its number, that runs over the axis's valid length.
void shape_coordinates(Func *func, const Shape *shape, Sym **coordinates);

// Whether it mentions only values that are known at launch.
bool sym_is_uniform(const Sym *a);

// Whether it mentions a variable, or a value that is made inside `op`.
bool sym_varies_in(const Sym *a, const Op *op);
