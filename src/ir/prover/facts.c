#include "ir/prover/facts.h"

#include "support/integers.h"

Facts *facts_of(Func *func) {
    if (!func->facts) func->facts = NEW(func->context, Facts);
    return func->facts;
}

Memo *memo_of(Func *func, const void *key) {
    Facts *facts = facts_of(func);
    Memo *memo = map_get(&facts->memos, key);
    if (!memo) map_put(func->context, &facts->memos, key, memo = NEW(func->context, Memo));
    if (memo->generation != facts->generation) *memo = (Memo){.generation = facts->generation};
    return memo;
}

void prover_forget(Func *func) { facts_of(func)->generation++; }

void domain_set_size(Func *func, Domain *domain, int64_t size) {
    domain->size = size;
    prover_forget(func);
}

static Sym *base_of(Sym *a, int64_t *scale) {
    *scale = 0;
    for (int i = 0; i < a->term_count; i++) *scale = gcd_i64(*scale, a->terms[i].coefficient);
    if (a->terms[a->term_count - 1].coefficient < 0) *scale = -*scale;
    Sym *varying = a->constant ? sym_sub(a, sym_int(a->func, a->constant)) : a, *rest;
    return *scale == 1 ? varying : sym_divide(varying, sym_int(a->func, *scale), &rest);
}

const Fact *fact_about(Sym *a, int64_t *scale) {
    Facts *facts = facts_of(a->func);
    if (sym_is_int(a) || !facts->by_sym.count || (a->term_count > 1 && !facts->sums.count)) return NULL;
    return map_get(&facts->by_sym, base_of(a, scale));
}

static Fact *new_fact_about(Sym *a, int64_t *scale) {
    Func *func = a->func;
    Facts *facts = facts_of(func);
    Sym *base = base_of(a, scale);
    Fact *fact = map_get(&facts->by_sym, base);
    if (!fact) {
        fact = NEW(func->context, Fact);
        *fact = (Fact){base, UNBOUNDED, 1, 0, base};
        map_put(func->context, &facts->by_sym, base, fact);
        if (base->term_count > 1) PUSH(func->context, facts->sums, fact);
        if (!sym_as_atom(base) || !atom_is_leaf(sym_as_atom(base)))
            PUSH(func->context, facts->compounds, fact);
    }
    prover_forget(func);
    return fact;
}

// Narrows `fact` by scale * base + constant >= bound.
static void add_lower_bound(Fact *fact, int64_t scale, int64_t constant, int64_t bound) {
    if (__builtin_sub_overflow(bound, constant, &bound) || bound == INT64_MIN) return;
    if (scale > 0)
        fact->interval.low = max_i64(fact->interval.low, ceil_div(bound, scale));
    else
        fact->interval.high = min_i64(fact->interval.high, floor_div(bound, scale));
}

static void add_bounds(Sym *a, Interval interval) {
    if (sym_is_int(a) || a->constant == INT64_MIN) return;
    int64_t scale;
    Fact *fact = new_fact_about(a, &scale);
    if (interval.low != INT64_MIN) add_lower_bound(fact, scale, a->constant, interval.low);
    if (interval.high != INT64_MAX && interval.high != INT64_MIN)
        add_lower_bound(fact, -scale, -a->constant, -interval.high);
}

static void add_constant_multiple(Sym *a, int64_t divisor) {
    enum { MAX_MODULUS = 1 << 30 };
    int64_t scale;
    Fact *fact = new_fact_about(a, &scale);
    int64_t common = gcd_i64(scale, divisor), modulus = divisor / common, residue = 0;
    if (modulus > MAX_MODULUS || a->constant % common) return;
    int64_t offset = floor_mod(a->constant / common, modulus), unit = floor_mod(scale / common, modulus);
    if (offset && unit != 1 && unit != modulus - 1) return;
    if (offset) residue = unit == 1 ? modulus - offset : offset;
    if (!residue && !fact->residue && fact->modulus <= MAX_MODULUS)
        modulus = modulus / gcd_i64(modulus, fact->modulus) * fact->modulus;
    if (modulus > fact->modulus) fact->modulus = modulus, fact->residue = residue;
}

// A new fact may simplify the subject of an old one, as n >= 1 does max(n, 1). Questions are asked in the
// simpler form, so the old fact must be found under that too.
static void restate_facts(Func *func) {
    Facts *facts = facts_of(func);
    for (int i = 0, count = facts->compounds.count; i < count; i++) {
        Fact *fact = facts->compounds.items[i];
        Sym *simpler = sym_simplify(fact->sym);
        if (simpler == fact->restated || sym_is_int(simpler)) continue;
        fact->restated = simpler;
        add_bounds(simpler, fact->interval);
        if (fact->modulus > 1) add_constant_multiple(sym_offset(simpler, -fact->residue), fact->modulus);
    }
}

void fact_within(Sym *a, Interval interval) {
    add_bounds(sym_simplify(a), interval);
    restate_facts(a->func);
}

void fact_nonnegative(Sym *a) { fact_within(a, (Interval){0, INT64_MAX}); }

void fact_multiple(Sym *a, Sym *divisor) {
    a = sym_simplify(a);
    divisor = sym_simplify(divisor);
    Func *func = a->func;
    if (!sym_is_int(divisor))
        PUSH(func->context, facts_of(func)->divisibilities, (Divisibility){a, divisor});
    else if (divisor->constant && !sym_is_int(a))
        add_constant_multiple(a, gcd_i64(divisor->constant, 0));
    prover_forget(func);
    restate_facts(func);
}

// The last value that `difference` = 0 can be solved for, or NULL.
static Atom *solve(Sym *difference, Sym **solution) {
    for (int i = difference->term_count - 1; i >= 0; i--) {
        Atom *atom = difference->terms[i].factors[0];
        Sym *coefficient, *rest;
        if (!atom_is_leaf(atom) || !sym_split_linear(difference, atom, &coefficient, &rest)) continue;
        if (!sym_equals(coefficient, 1) && !sym_equals(coefficient, -1)) continue;
        *solution = sym_scale(rest, -coefficient->constant);
        return atom;
    }
    return NULL;
}

void fact_equal(Sym *a, Sym *b) {
    Func *func = a->func;
    Sym *difference = sym_simplify(sym_sub(a, b)), *solution;
    Atom *atom = solve(difference, &solution);
    if (atom) {
        // What was known of the value passes to its replacement.
        Sym *replaced = sym_atom(func, atom);
        Interval interval = bounds_of(replaced);
        int64_t divisor = divisor_of(replaced);
        map_put(func->context, &facts_of(func)->replacements, atom, solution);
        prover_forget(func);
        fact_within(solution, interval);
        if (divisor > 1) fact_multiple(solution, sym_int(func, divisor));
    } else {
        fact_within(difference, (Interval){0, 0});
    }
}
