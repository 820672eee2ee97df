// Constant bounds on Syms.
//
// Intervals alone cannot show that start + len(m) <= M. So the search eliminates atoms, innermost first, by
// putting a symbolic bound in their place, and takes intervals of what is left.
#include "ir/prover/facts.h"
#include "support/integers.h"

enum { MAX_STEPS = 96, MAX_TERMS = 12 };

static int64_t lower_bound(Sym *a);
static Interval atom_interval(Func *func, Atom *atom);

static bool is_infinite(int64_t x) { return x == INT64_MIN || x == INT64_MAX; }
static int64_t negate(int64_t x) { return is_infinite(x) ? ~x : -x; }
static int64_t saturate(__int128 x) {
    return x >= INT64_MAX ? INT64_MAX : x <= INT64_MIN ? INT64_MIN : (int64_t)x;
}
static int64_t upper_bound(Sym *a) { return negate(lower_bound(sym_scale(a, -1))); }

// A lower bound that overflows upward is still finite.
static Interval make_interval(int64_t low, int64_t high) {
    return (Interval){min_i64(low, INT64_MAX - 1), max_i64(high, INT64_MIN + 1)};
}

static Interval add_intervals(Interval a, Interval b) {
    return make_interval(
        a.low == INT64_MIN || b.low == INT64_MIN ? INT64_MIN : saturate((__int128)a.low + b.low),
        a.high == INT64_MAX || b.high == INT64_MAX ? INT64_MAX : saturate((__int128)a.high + b.high));
}

static int64_t multiply_ends(int64_t a, int64_t b) {
    if (a && b && (is_infinite(a) || is_infinite(b))) return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
    return saturate((__int128)a * b);
}

static Interval multiply_intervals(Interval a, Interval b) {
    int64_t w = multiply_ends(a.low, b.low), x = multiply_ends(a.low, b.high);
    int64_t y = multiply_ends(a.high, b.low), z = multiply_ends(a.high, b.high);
    return make_interval(min_i64(min_i64(w, x), min_i64(y, z)), max_i64(max_i64(w, x), max_i64(y, z)));
}

static Interval exactly(int64_t x) { return make_interval(x, x); }
static Interval intersect(Interval a, Interval b) {
    return (Interval){max_i64(a.low, b.low), min_i64(a.high, b.high)};
}

static Interval apply_fact(Sym *a, Interval interval) {
    int64_t scale;
    const Fact *fact = fact_about(a, &scale);
    if (!fact) return interval;
    return intersect(interval,
                     add_intervals(multiply_intervals(fact->interval, exactly(scale)), exactly(a->constant)));
}

static Interval plain_interval(Sym *a) {
    Interval sum = exactly(a->constant);
    for (const Term *term = a->terms; term < a->terms + a->term_count; term++) {
        Interval product = exactly(term->coefficient);
        for (int i = 0; i < term->degree; i++)
            product = multiply_intervals(product, atom_interval(a->func, term->factors[i]));
        sum = add_intervals(sum, term->degree > 1 ? apply_fact(sym_term(a->func, term), product) : product);
    }
    return a->term_count > 1 ? apply_fact(a, sum) : sum;
}

Interval dtype_interval(DType dtype) {
    int bits = dtype == DT_BOOL ? 1 : dtype_bits(dtype);
    if (bits == 64) return UNBOUNDED;
    int64_t count = (int64_t)1 << bits;
    return dtype_is_signed(dtype) ? (Interval){-count / 2, count / 2 - 1} : (Interval){0, count - 1};
}

// Symbolic bounds on `scale` times an atom. Each one holds, unless `needs_all`: then one of them does.
typedef struct Limits {
    int count;
    Sym *syms[2];
    int64_t scale;
    bool needs_all;
} Limits;

static const Limits NO_LIMITS = {.scale = 1};
static Limits one_limit(Sym *a) { return (Limits){1, {a}, 1, false}; }

// The least distance from a position to the domain's end.
static int64_t least_gap(const Domain *domain, Sym *low, Sym *high) {
    return max_i64(1, gcd_i64(domain_stride_divisor(domain), divisor_of(sym_sub(high, low))));
}

static Limits domain_limits(Func *func, const Value *value, bool upper) {
    const Domain *domain = value->domain;
    Sym *low = sym_simplify(domain->low), *high = sym_simplify(domain->high);
    if (value->origin == ORIGIN_SPAN) {
        Sym *left = sym_sub(high, sym_simplify(sym_value(func, domain->position)));
        if (domain->size) return (Limits){2, {left, sym_int(func, domain->size)}, 1, !upper};
        return upper ? one_limit(left) : NO_LIMITS;
    }
    Interval step = domain->step ? sym_interval(domain->step) : exactly(1);
    if (step.low >= 0) return one_limit(upper ? sym_offset(high, -least_gap(domain, low, high)) : low);
    if (step.high <= 0) return one_limit(upper ? low : sym_offset(high, least_gap(domain, low, high)));
    return (Limits){2, {low, high}, 1, true};
}

static bool is_domain_value(const Atom *atom) {
    return atom->kind == ATOM_VALUE &&
           (atom->value->origin == ORIGIN_POSITION || atom->value->origin == ORIGIN_SPAN);
}

// x // y < k where x < k * y: a row number is below the count of rows.
static Limits quotient_limits(Sym *x, Sym *y);

static Limits atom_limits(Func *func, Atom *atom, bool upper) {
    Sym *x = atom->left, *y = atom->right;
    switch (atom->kind) {
    case ATOM_VALUE: return is_domain_value(atom) ? domain_limits(func, atom->value, upper) : NO_LIMITS;
    case ATOM_VARIABLE: return upper ? one_limit(sym_offset(sym_simplify(x), -1)) : NO_LIMITS;
    case ATOM_FLOOR_DIV:
        if (!sym_is_int(y) || y->constant < 0) return upper ? quotient_limits(x, y) : NO_LIMITS;
        return (Limits){1,
                        {upper ? x : sym_offset(x, gcd_i64(y->constant, divisor_of(x)) - y->constant)},
                        y->constant,
                        false};
    case ATOM_MOD:
        if (!upper || lower_bound(y) < 1) return NO_LIMITS;
        return (Limits){lower_bound(x) >= 0 ? 2 : 1,
                        {sym_offset(y, -max_i64(1, gcd_i64(divisor_of(x), divisor_of(y)))), x},
                        1,
                        false};
    case ATOM_MIN: return (Limits){2, {x, y}, 1, !upper};
    case ATOM_MAX: return (Limits){2, {x, y}, 1, upper};
    default: return NO_LIMITS;
    }
}

static const Memo *ancestry(Func *func, Atom *atom);

static void inherit(Memo *memo, const Sym *a) {
    for (const Term *term = a->terms; term < a->terms + a->term_count; term++)
        for (int i = 0; i < term->degree; i++) {
            const Memo *parent = ancestry(a->func, term->factors[i]);
            memo->rank = (int)max_i64(memo->rank, parent->rank);
            memo->roots |= parent->roots;
        }
}

// An atom outranks everything that its limits mention.
static const Memo *ancestry(Func *func, Atom *atom) {
    Memo *memo = memo_of(func, atom);
    if (memo->has_rank) return memo;
    memo->has_rank = true;
    memo->roots = (uint64_t)1 << (atom->value ? atom->value->id : atom->id) % 64;
    if (is_domain_value(atom)) {
        const Domain *domain = atom->value->domain;
        inherit(memo, sym_simplify(domain->low));
        inherit(memo, sym_simplify(domain->high));
        if (atom->value == domain->length) inherit(memo, sym_value(func, domain->position));
    } else if (atom->kind != ATOM_VALUE) {
        inherit(memo, sym_simplify(atom->left));
        if (atom->right) inherit(memo, atom->right);
    }
    memo->rank += is_domain_value(atom) || atom->kind != ATOM_VALUE;
    return memo;
}

static int atom_rank(Func *func, Atom *atom) { return ancestry(func, atom)->rank; }

static uint64_t roots_of(const Sym *a) {
    Memo memo = {0};
    inherit(&memo, a);
    return memo.roots;
}

// A symbolic limit beats a constant one only if something else in the sum can cancel against it.
static bool may_cancel(Func *func, Atom *atom, const Sym *rest) {
    uint64_t own = ancestry(func, atom)->roots, others = roots_of(rest);
    FOR_EACH(fact, facts_of(func)->sums)
        if (roots_of((*fact)->sym) & own) others |= roots_of((*fact)->sym) & others ? own : 0;
    return own & others;
}

static Atom *innermost_atom(Sym *a) {
    Atom *best = NULL;
    for (const Term *term = a->terms; term < a->terms + a->term_count; term++)
        for (int i = 0; i < term->degree; i++)
            if (!best || atom_rank(a->func, term->factors[i]) >= atom_rank(a->func, best))
                best = term->factors[i];
    return best;
}

static int sym_rank(Sym *a) { return sym_is_int(a) ? 0 : atom_rank(a->func, innermost_atom(a)); }

static Limits quotient_limits(Sym *x, Sym *y) {
    if (lower_bound(x) < 0 || lower_bound(y) < 0) return NO_LIMITS;
    Limits limits = one_limit(x);
    for (Sym *top = x; sym_rank(top) > 0;) {
        Atom *atom = innermost_atom(top);
        Sym *rest, *coefficient = sym_divide(top, sym_atom(x->func, atom), &rest);
        Limits inner = atom_limits(x->func, atom, true);
        if (!sym_equals(coefficient, 1) || !inner.count || inner.needs_all || inner.scale != 1) break;
        top = sym_add(rest, inner.syms[0]);
        Sym *count = sym_divide(sym_offset(top, 1), y, &rest);
        // With x from 0 to count * y - 1, y cannot be 0.
        if (sym_equals(rest, 0)) limits.syms[limits.count++] = sym_offset(count, -1);
        if (limits.count == 2) break;
    }
    return limits;
}

static Interval value_interval(Func *func, Atom *atom) {
    const Value *value = atom->value;
    switch (value->origin) {
    case ORIGIN_LENGTH:
    case ORIGIN_DIMENSION: return (Interval){0, MAX_LENGTH};
    case ORIGIN_CORES: return (Interval){1, 1 << 16};
    case ORIGIN_SPAN: {
        const Domain *domain = value->domain;
        Sym *low = sym_simplify(domain->low), *high = sym_simplify(domain->high);
        int64_t cap = domain->size ? domain->size : domain->max_size ? domain->max_size : INT64_MAX;
        int64_t least = least_gap(domain, low, high);
        // A loop that never runs may have any bounds. These never widen, since layouts may rest on earlier
        // ones.
        int64_t most = max_i64(1, min_i64(cap, upper_bound(sym_sub(high, low))));
        return (Interval){min_i64(least, most), most};
    }
    case ORIGIN_POSITION: {
        int64_t ends[2];
        for (int upper = 0; upper < 2; upper++) {
            Limits limits = domain_limits(func, value, upper);
            Interval first = bounds_of(limits.syms[0]), last = bounds_of(limits.syms[limits.count - 1]);
            ends[upper] = upper ? max_i64(first.high, last.high) : min_i64(first.low, last.low);
        }
        return (Interval){ends[0], max_i64(ends[0], ends[1])};
    }
    default: break;
    }
    const Op *choice = value->dtype == DT_I64 ? defined_by_fn(value, FN_SELECT) : NULL;
    if (!choice) return dtype_interval(value->dtype);
    Interval x = sym_interval(sym_value(func, choice->operands[1])),
             y = sym_interval(sym_value(func, choice->operands[2]));
    // Either side may have wrapped unless it has both bounds.
    bool is_bounded =
        !is_infinite(x.low) && !is_infinite(x.high) && !is_infinite(y.low) && !is_infinite(y.high);
    return is_bounded ? (Interval){min_i64(x.low, y.low), max_i64(x.high, y.high)} : UNBOUNDED;
}

static int64_t divide_end(int64_t x, int64_t y, bool up) {
    return is_infinite(x) ? x : up ? ceil_div(x, y) : floor_div(x, y);
}

static Interval quotient_interval(Interval x, Interval y, bool up) {
    if (y.low < 0) {
        int64_t size = max_i64(negate(x.low), x.high);
        return (Interval){negate(size), size};
    }
    int64_t least = max_i64(y.low, 1), most = max_i64(y.high, 1);
    Interval result = {divide_end(x.low, x.low < 0 ? least : most, up),
                       divide_end(x.high, x.high < 0 ? most : least, up)};
    return y.low ? result : (Interval){min_i64(result.low, 0), max_i64(result.high, 0)};
}

static Interval compound_interval(Atom *atom) {
    Interval x = bounds_of(atom->left), y = bounds_of(atom->right);
    switch (atom->kind) {
    case ATOM_MIN: return (Interval){min_i64(x.low, y.low), min_i64(x.high, y.high)};
    case ATOM_MAX: return (Interval){max_i64(x.low, y.low), max_i64(x.high, y.high)};
    case ATOM_MOD:
        if (y.low < 0) return (Interval){y.low, max_i64(y.high, 0)};
        return (Interval){0, min_i64(x.low >= 0 ? x.high : INT64_MAX,
                                     is_infinite(y.high) ? y.high : max_i64(y.high - 1, 0))};
    default: return quotient_interval(x, y, atom->kind == ATOM_CEIL_DIV);
    }
}

static Interval atom_interval(Func *func, Atom *atom) {
    Memo *memo = memo_of(func, atom);
    if (memo->has_interval) return memo->interval;
    // A fact about a sum may lead from the atom's operands back to the atom.
    memo->has_interval = true;
    memo->interval = UNBOUNDED;
    // An atom's interval is kept, so it gets a search of its own.
    Facts *facts = facts_of(func);
    int depth = facts->depth, steps = facts->steps;
    facts->depth = 0;
    Interval interval;
    if (atom->kind == ATOM_VALUE)
        interval = value_interval(func, atom);
    else if (atom->kind != ATOM_VARIABLE)
        interval = compound_interval(atom);
    else {
        int64_t limit = sym_interval(atom->left).high;
        interval = (Interval){0, is_infinite(limit) ? INT64_MAX : max_i64(limit - 1, 0)};
    }
    facts->depth = depth, facts->steps = steps;
    Sym *alone = sym_atom(func, atom);
    interval = apply_fact(alone, interval);
    int64_t divisor = divisor_of(alone);
    if (divisor > 1 && interval.low > -MAX_LENGTH && interval.low < MAX_LENGTH &&
        round_up(interval.low, divisor) <= interval.high)
        interval.low = round_up(interval.low, divisor);
    if (divisor > 1 && !is_infinite(interval.high) && interval.low > INT64_MIN / 2)
        interval.high = max_i64(interval.low, interval.high - floor_mod(interval.high, divisor));
    memo->has_interval = true;
    return memo->interval = interval;
}

static double magnitude(const Sym *a) {
    double sum = __builtin_fabs((double)a->constant);
    for (int i = 0; i < a->term_count; i++) sum += __builtin_fabs((double)a->terms[i].coefficient);
    return sum;
}

// A lower bound on (coefficient * limit + scale * rest) / scale, unless its coefficients could wrap.
static int64_t bound_with_limit(Sym *coefficient, Sym *limit, Sym *rest, int64_t scale) {
    if (magnitude(coefficient) * magnitude(limit) + magnitude(rest) * (double)scale > 0x1p61)
        return INT64_MIN;
    if (coefficient->term_count * limit->term_count > 64) return INT64_MIN;
    return divide_end(lower_bound(sym_add(sym_mul(coefficient, limit), sym_scale(rest, scale))), scale, true);
}

static int64_t eliminate(Sym *a, Atom *atom) {
    Func *func = a->func;
    Sym *rest, *coefficient = sym_divide(a, sym_atom(func, atom), &rest), *ignored;
    if (!sym_equals(sym_divide(coefficient, sym_atom(func, atom), &ignored), 0)) return INT64_MIN;
    bool upper = lower_bound(coefficient) < 0;
    if (upper && upper_bound(coefficient) > 0) return INT64_MIN;
    Limits limits = may_cancel(func, atom, rest) ? atom_limits(func, atom, upper) : NO_LIMITS;
    int64_t best = limits.needs_all ? INT64_MAX : INT64_MIN;
    for (int i = 0; i < limits.count; i++) {
        int64_t bound = bound_with_limit(coefficient, limits.syms[i], rest, limits.scale);
        best = limits.needs_all ? min_i64(best, bound) : max_i64(best, bound);
    }
    Interval interval = atom_interval(func, atom);
    int64_t end = upper ? interval.high : interval.low;
    return is_infinite(end) ? best
                            : max_i64(best, bound_with_limit(coefficient, sym_int(func, end), rest, 1));
}

// Takes one fact about a sum, such as S - Q >= 0, out of `a`.
static int64_t bound_by_sums(Sym *a) {
    int64_t best = INT64_MIN;
    FOR_EACH(fact, facts_of(a->func)->sums)
        for (int sign = -1; sign <= 1; sign += 2) {
            Sym *rest = sym_sub(a, sym_scale((*fact)->sym, sign));
            if (rest->term_count >= a->term_count) continue;
            best = max_i64(best, add_intervals(plain_interval(rest),
                                               multiply_intervals((*fact)->interval, exactly(sign)))
                                     .low);
        }
    return best;
}

static int64_t lower_bound(Sym *a) {
    if (sym_is_int(a)) return exactly(a->constant).low;
    Memo *memo = memo_of(a->func, a);
    if (memo->has_low) return memo->low;
    Facts *facts = facts_of(a->func);
    int64_t best = plain_interval(a).low;
    if (a->term_count > 1 && a->term_count <= MAX_TERMS) {
        if (!facts->depth) facts->steps = 0;
        if (facts->steps++ >= MAX_STEPS) return best;
        facts->depth++;
        best = max_i64(best, bound_by_sums(a));
        if (sym_rank(a) > 0) best = max_i64(best, eliminate(a, innermost_atom(a)));
        // What a search found after it ran out of steps is too weak to keep for others.
        if (--facts->depth && facts->steps > MAX_STEPS) return best;
    }
    memo->has_low = true;
    return memo->low = best;
}

Interval bounds_of(Sym *a) {
    if (sym_is_int(a)) return (Interval){a->constant, a->constant};
    return magnitude(a) > 0x1p62 ? plain_interval(a) : (Interval){lower_bound(a), upper_bound(a)};
}
