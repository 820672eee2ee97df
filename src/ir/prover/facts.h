// What the prover was told, and what it has worked out since.
#pragma once

#include "ir/prover.h"

#define UNBOUNDED ((Interval){INT64_MIN, INT64_MAX})

// About a polynomial with no constant, coprime coefficients and a positive last term.
typedef struct Fact {
    Sym *sym;
    Interval interval;
    int64_t modulus, residue;
    Sym *restated; // the simplest form of `sym` that the fact has been passed on to
} Fact;

typedef struct Divisibility {
    Sym *multiple, *divisor;
} Divisibility;

typedef struct Facts {
    Map by_sym;                       // to Fact
    VEC(Fact *) sums;                 // those with several terms
    VEC(Fact *) compounds;            // those that are more than one leaf
    Map replacements;                 // Atom to Sym
    VEC(Divisibility) divisibilities; // by divisors that are not constants
    Map memos;                        // Sym or Atom to Memo
    int generation;
    int depth, steps; // of the search under way
} Facts;

typedef struct Memo {
    int generation;
    bool has_low, has_interval, has_divisor, has_rank;
    int64_t low, divisor;
    Interval interval;
    int rank;
    uint64_t roots; // a bit for each value that its bounds depend on; values may share a bit
    Sym *simplified;
} Memo;

Facts *facts_of(Func *func);
Memo *memo_of(Func *func, const void *key);

// Writes a = scale * base + a->constant, and gives what is known about base, or NULL.
const Fact *fact_about(Sym *a, int64_t *scale);

// Bounds and divisors of a Sym as it stands. The public queries simplify first.
Interval bounds_of(Sym *a);
int64_t divisor_of(Sym *a);
Interval dtype_interval(DType dtype);

// Every distance between a domain's positions is a multiple of this.
int64_t domain_stride_divisor(const Domain *domain);
