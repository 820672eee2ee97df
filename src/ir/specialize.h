// Lets any pass specialise on the call that is being compiled.
//
// Each question is answered by proof if possible. Otherwise, where the Sym is known at launch and there is
// an example call, the example answers, and the answer (yes or no) becomes a guard and a fact. So a variant
// depends on exactly what was asked, and which variant serves a call does not depend on earlier calls.
// Without an example the answer is "unknown", which gives the general variant. Ask few, coarse questions:
// each one can double the variants of a size sweep.
#pragma once

#include "ir/ir.h"

bool sym_example(Sym *a, int64_t *value); // records nothing: never let the generated code depend on it

bool assume_at_most(Sym *a, int64_t bound);
bool assume_at_least(Sym *a, int64_t bound);
bool assume_equal(Sym *a, int64_t value);
bool assume_multiple(Sym *a, int64_t divisor);

// Makes the variant depend on a <= bound, which the example satisfies, and tells the prover nothing: for a
// choice that affects only speed.
void guard_at_most(Sym *a, int64_t bound);
bool guard_nonnegative(Sym *a); // the same for whichever answer the example gives; false with no example

// One variant for each value. False if it is unknown.
bool assume_exact(Sym *a, int64_t *value);

// The first of the rising `bounds` that `a` does not pass; INT64_MAX if it passes all or is unknown.
int64_t assume_class(Sym *a, int count, const int64_t *bounds);

// Whether the first element is at a multiple of `bytes`, a power of two up to 64.
bool assume_aligned(Func *func, Value *tensor, int64_t bytes);
