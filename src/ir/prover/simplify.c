// The canonical form of a Sym under the facts, and the public queries, which all start from it.
#include "ir/prover/facts.h"
#include "support/integers.h"

static bool is_multiple(Sym *a, Sym *divisor) {
    if (sym_is_int(divisor) && divisor->constant > 0 && divisor_of(a) % divisor->constant == 0) return true;
    FOR_EACH(known, facts_of(a->func)->divisibilities) {
        Sym *rest;
        if (known->divisor != divisor && !(sym_is_int(divisor) && sym_simplify(known->divisor) == divisor))
            continue;
        sym_divide(a, known->multiple, &rest);
        if (sym_equals(rest, 0)) return true;
    }
    return false;
}

// The terms of `a` that are multiples of `unit`.
static Sym *aligned_part(Sym *a, int64_t unit) {
    Sym *part = sym_int(a->func, 0);
    for (int i = 0; i < a->term_count; i++) {
        Sym *term = sym_term(a->func, &a->terms[i]);
        if (divisor_of(term) % unit == 0) part = sym_add(part, term);
    }
    return part;
}

static Sym *divide_by_constant(AtomKind kind, Sym *x, Sym *y) {
    // A small part that cannot carry into a multiple of some factor of the divisor leaves the quotient alone.
    for (int i = -1; i < x->term_count; i++) {
        int64_t unit =
            i < 0 ? y->constant : gcd_i64(y->constant, divisor_of(sym_term(x->func, &x->terms[i])));
        if (unit == 1) continue;
        Sym *aligned = aligned_part(x, unit), *small = sym_sub(x, aligned);
        Interval range = bounds_of(small);
        if (range.low < -MAX_LENGTH || range.high > MAX_LENGTH ||
            floor_div(range.low, unit) != floor_div(range.high, unit))
            continue;
        int64_t base = floor_div(range.low, unit) * unit;
        if (sym_equals(small, base)) continue;
        Sym *whole = sym_simplify(sym_operate(kind, sym_offset(aligned, base), y));
        return kind == ATOM_MOD ? sym_add(whole, sym_offset(small, -base)) : whole;
    }
    Sym *aligned = aligned_part(x, y->constant), *rest = sym_sub(x, aligned);
    if (sym_equals(aligned, 0) || sym_equals(rest, 0)) return sym_operate(kind, x, y);
    Sym *result = sym_simplify(sym_operate(kind, rest, y));
    return kind == ATOM_MOD ? result : sym_add(result, sym_floor_div(aligned, y));
}

// The language has lengths that divide exactly cancel. Nothing else may, where the divisor could be 0.
static Sym *divide(AtomKind kind, Sym *x, Sym *y) {
    bool may_cancel = bounds_of(y).low > 0 || (sym_is_uniform(x) && sym_is_uniform(y));
    return (may_cancel ? sym_operate : sym_operate_strictly)(kind, x, y);
}

static Sym *simplify_division(AtomKind kind, Sym *x, Sym *y) {
    if (is_multiple(x, y)) return kind == ATOM_MOD ? sym_int(x->func, 0) : divide(ATOM_FLOOR_DIV, x, y);
    if (sym_is_int(y) && y->constant > 0)
        return kind == ATOM_CEIL_DIV ? sym_simplify(sym_ceil_div(x, y)) : divide_by_constant(kind, x, y);
    if (kind == ATOM_CEIL_DIV) return divide(kind, x, y);
    Sym *rest, *quotient = sym_divide(x, y, &rest);
    if (bounds_of(rest).low >= 0 && bounds_of(sym_sub(y, rest)).low > 0)
        return kind == ATOM_MOD ? rest : quotient;
    return divide(kind, x, y);
}

static Sym *simplify_extreme(AtomKind kind, Sym *x, Sym *y) {
    Interval difference = bounds_of(sym_sub(x, y));
    if (difference.high <= 0) return kind == ATOM_MIN ? x : y;
    if (difference.low >= 0) return kind == ATOM_MIN ? y : x;
    return sym_operate(kind, x, y);
}

static Sym *simplify_value(Func *func, Atom *atom) {
    Value *value = atom->value;
    if (value->origin == ORIGIN_RESULT) {
        Sym *inside = sym_of(func, value);
        return sym_as_atom(inside) == atom ? inside : sym_simplify(inside);
    }
    // A loop of one trip stays at its start.
    if (value->origin == ORIGIN_POSITION) {
        const Domain *domain = value->domain;
        int64_t stride = domain->step ? sym_interval(domain->step).low : domain->size;
        if (stride > 0 && sym_interval(sym_sub(domain->high, domain->low)).high <= stride)
            return sym_simplify(domain->low);
    }
    return sym_atom(func, atom);
}

static Sym *pin(Sym *a) {
    if (sym_is_int(a)) return a;
    Interval interval = bounds_of(a);
    return interval.low == interval.high ? sym_int(a->func, interval.low) : a;
}

static Sym *simplify_atom(Atom *atom, Func *func) {
    Sym *replacement = map_get(&facts_of(func)->replacements, atom);
    if (replacement) return sym_simplify(replacement);
    if (atom->kind == ATOM_VALUE) return pin(simplify_value(func, atom));
    if (atom->kind == ATOM_VARIABLE) return pin(sym_atom(func, atom));
    Sym *x = sym_simplify(atom->left), *y = sym_simplify(atom->right);
    return pin(atom->kind >= ATOM_MIN ? simplify_extreme(atom->kind, x, y)
                                      : simplify_division(atom->kind, x, y));
}

// y * (x // y) is x - x % y: that removes an exact division, or cancels against a remainder.
static Sym *undo_division(Sym *a, Atom *atom) {
    Sym *x = atom->left, *y = atom->right, *rest, *left_over;
    Sym *times = sym_divide(sym_divide(a, sym_atom(a->func, atom), &rest), y, &left_over);
    if (!sym_equals(left_over, 0)) return a;
    if (is_multiple(x, y)) return sym_add(rest, sym_mul(times, x));
    if (bounds_of(y).low < 1) return a;
    Sym *remainder = sym_mul(times, sym_mod(x, y)), *without = sym_sub(rest, remainder);
    return without->term_count + remainder->term_count == rest->term_count
               ? sym_add(without, sym_mul(times, x))
               : a;
}

static Sym *undo_divisions(Sym *a) {
    for (const Term *term = a->terms; term < a->terms + a->term_count; term++)
        for (int i = 0; i < term->degree; i++) {
            if (term->factors[i]->kind != ATOM_FLOOR_DIV) continue;
            Sym *undone = undo_division(a, term->factors[i]);
            if (undone != a) return undo_divisions(undone);
        }
    return a;
}

// Looking inside values may make a Sym far heavier, and it then stays as it is.
static Sym *simplify_atoms(Sym *a) {
    enum { MOST_DEGREE = 64, MOST_PAIRS = 1 << 10 };
    int64_t most = max_i64(HEAVY_SYM, 4L * a->weight);
    Sym *sum = sym_int(a->func, a->constant);
    for (const Term *term = a->terms; term < a->terms + a->term_count; term++) {
        Sym *product = simplify_atom(term->factors[0], a->func);
        for (int i = 1; i < term->degree; i++) {
            Sym *factor = simplify_atom(term->factors[i], a->func);
            if (product->term_count * factor->term_count > MOST_PAIRS ||
                sym_degree(product) + sym_degree(factor) > MOST_DEGREE)
                return a;
            product = sym_mul(product, factor);
        }
        sum = sym_add(sum, sym_scale(product, term->coefficient));
        if (sum->weight > most) return a;
    }
    return sum;
}

Sym *sym_simplify(Sym *a) {
    if (sym_is_int(a)) return a;
    Memo *memo = memo_of(a->func, a);
    if (memo->simplified) return memo->simplified;
    memo->simplified = a; // ends any cycle among the rules
    return memo->simplified = pin(undo_divisions(simplify_atoms(a)));
}

Interval sym_interval(Sym *a) { return bounds_of(sym_simplify(a)); }
int64_t sym_divisor(Sym *a) { return divisor_of(sym_simplify(a)); }
int64_t sym_capacity(Sym *length) { return max_i64(1, sym_interval(length).high); }

bool sym_constant(Sym *a, int64_t *value) {
    a = sym_simplify(a);
    if (sym_is_int(a)) *value = a->constant;
    return sym_is_int(a);
}

bool prove_nonnegative(Sym *a) { return sym_interval(a).low >= 0; }
bool prove_multiple(Sym *a, int64_t divisor) { return sym_divisor(a) % divisor == 0; }
bool prove_in_range(Sym *index, Sym *length) { return prove_nonnegative(index) && prove_lt(index, length); }

// The difference of two far-apart constants would wrap.
static bool prove_gap(Sym *a, Sym *b, int64_t gap) {
    a = sym_simplify(a), b = sym_simplify(b);
    int64_t difference;
    if (__builtin_sub_overflow(b->constant, a->constant, &difference))
        return sym_is_int(a) && sym_is_int(b) && a->constant < b->constant;
    return sym_interval(sym_sub(b, a)).low >= gap;
}

bool prove_le(Sym *a, Sym *b) { return prove_gap(a, b, 0); }
bool prove_lt(Sym *a, Sym *b) { return prove_gap(a, b, 1); }

// The only span of a loop is as long as its domain.
static Sym *span_as_extent(Atom *atom, void *data) {
    (void)data;
    if (atom->kind != ATOM_VALUE || atom->value->origin != ORIGIN_SPAN) return NULL;
    const Domain *domain = atom->value->domain;
    Sym *extent = sym_sub(domain->high, domain->low);
    return domain->size && sym_is_moderate(extent) && sym_interval(extent).high <= domain->size ? extent
                                                                                                : NULL;
}

bool prove_equal(Sym *a, Sym *b) {
    if (a == b || sym_equals(sym_simplify(sym_sub(sym_simplify(a), sym_simplify(b))), 0)) return true;
    // Pinning a span's length to a constant forgets that it equals its domain's extent.
    Interval difference = bounds_of(sym_sub(a, b));
    if (difference.low == 0 && difference.high == 0) return true;
    // So does pinning the extent.
    return sym_equals(sym_simplify(sym_rewrite(sym_sub(a, b), span_as_extent, NULL)), 0);
}

bool prove_same_shape(const Shape *a, const Shape *b) {
    if (a->rank != b->rank) return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (!prove_equal(a->lengths[axis], b->lengths[axis])) return false;
    return true;
}
