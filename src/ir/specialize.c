#include "ir/specialize.h"

#include "ir/prover.h"
#include "support/integers.h"

#include <math.h>

static bool lacks_example(Atom *leaf, void *data) {
    (void)data;
    return leaf->kind == ATOM_VARIABLE || !is_launch_value(leaf->value) || !leaf->value->has_example;
}

static int64_t example_of(Atom *leaf, void *data) {
    (void)data;
    return leaf->value->example;
}

bool sym_example(Sym *a, int64_t *value) {
    a = sym_simplify(a);
    if (sym_any_leaf(a, lacks_example, NULL)) return false;
    *value = sym_evaluate(a, example_of, NULL);
    return true;
}

// `a` must be simplified before the fact is known, or the guard would assume itself.
static void add_guard(Sym *a, int64_t low, int64_t high) {
    Func *func = a->func;
    if (sym_is_int(a)) return;
    FOR_EACH(guard, func->guards) {
        if (guard->sym != a) continue;
        *guard = (Guard){a, max_i64(guard->low, low), min_i64(guard->high, high)};
        return;
    }
    PUSH(func->context, func->guards, (Guard){a, low, high});
}

static void guard_within(Sym *a, int64_t low, int64_t high) {
    if (a->func->options->portable) return;
    add_guard(sym_simplify(a), low, high);
    fact_within(a, (Interval){low, high});
}

// As sym_example, for a value that is to become a fact. Its factors are first guarded against overflow.
static bool exact_example(Sym *a, int64_t *value) {
    enum { TERM_BITS = 56 };
    if (!sym_example(a, value)) return false;
    a = sym_simplify(a);
    if (!sym_may_overflow(a)) return true;
    for (const Term *term = a->terms; term < a->terms + a->term_count; term++) {
        int bits = (TERM_BITS - ilogb((double)term->coefficient)) / term->degree;
        for (int i = 0; i < term->degree; i++) {
            Sym *factor = sym_atom(a->func, term->factors[i]);
            int64_t bound = bits > 0 ? (int64_t)1 << bits : 0,
                    example = sym_evaluate(factor, example_of, NULL);
            if (example < -bound || example > bound) return false;
            Interval known = sym_interval(factor);
            if (known.low < -bound || known.high > bound) guard_within(factor, -bound, bound);
        }
    }
    return a->constant > INT64_MIN / 4 && a->constant < INT64_MAX / 4;
}

bool assume_at_most(Sym *a, int64_t bound) {
    Interval interval = sym_interval(a);
    int64_t example;
    if (interval.high <= bound) return true;
    if (interval.low > bound || !exact_example(a, &example)) return false;
    if (example <= bound)
        guard_within(a, INT64_MIN, bound);
    else
        guard_within(a, bound + 1, INT64_MAX);
    return example <= bound;
}

void guard_at_most(Sym *a, int64_t bound) {
    int64_t example;
    if (sym_example(a, &example) && example <= bound) add_guard(sym_simplify(a), INT64_MIN, bound);
}

bool guard_nonnegative(Sym *a) {
    int64_t example;
    if (!sym_example(a, &example)) return false;
    guard_at_most(example < 0 ? a : sym_scale(a, -1), example < 0 ? -1 : 0);
    return example >= 0;
}

bool assume_at_least(Sym *a, int64_t bound) {
    int64_t example;
    if (sym_interval(a).low >= bound) return true;
    return exact_example(a, &example) && !assume_at_most(a, bound - 1);
}

bool assume_equal(Sym *a, int64_t value) {
    Interval interval = sym_interval(a);
    int64_t example;
    if (interval.low == interval.high) return interval.low == value;
    if (value < interval.low || value > interval.high || !exact_example(a, &example)) return false;
    if (example == value)
        guard_within(a, value, value);
    else if (example > value)
        guard_within(a, value + 1, INT64_MAX);
    else
        guard_within(a, INT64_MIN, value - 1);
    return example == value;
}

bool assume_multiple(Sym *a, int64_t divisor) {
    int64_t example;
    if (prove_multiple(a, divisor)) return true;
    if (!exact_example(a, &example)) return false;
    Sym *by = sym_int(a->func, divisor), *remainder = sym_simplify(sym_mod(a, by));
    bool holds = example % divisor == 0;
    if (a->func->options->portable) return holds;
    add_guard(remainder, holds ? 0 : 1, holds ? 0 : divisor - 1);
    if (holds) fact_multiple(a, by);
    return holds;
}

bool assume_exact(Sym *a, int64_t *value) {
    if (!exact_example(a, value)) return false;
    guard_within(a, *value, *value);
    return true;
}

int64_t assume_class(Sym *a, int count, const int64_t *bounds) {
    for (int i = 0; i < count; i++)
        if (assume_at_most(a, bounds[i])) return bounds[i];
    return INT64_MAX;
}

bool assume_aligned(Func *func, Value *tensor, int64_t bytes) {
    Value *root = tensor_root(tensor);
    return !root->address || assume_multiple(sym_value(func, root->address), bytes);
}
