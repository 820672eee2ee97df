// Bounds a length that changes within a grid by one that is known at launch, so that memory can be set aside.
#include "ir/prover.h"

typedef struct Ends {
    Sym *low, *high; // NULL where there is none
} Ends;

static Ends ends_of(Sym *a);

static Sym *apply(AtomKind kind, Sym *a, Sym *b) { return a && b ? sym_operate(kind, a, b) : NULL; }
static Sym *either(AtomKind kind, Sym *a, Sym *b) { return a && b ? sym_operate(kind, a, b) : a ? a : b; }

static Ends ends_of_atom(Func *func, Atom *atom) {
    Interval known = sym_interval(sym_atom(func, atom));
    Ends ends = {0};
    if (atom->kind == ATOM_MIN || atom->kind == ATOM_MAX) {
        Ends left = ends_of(atom->left), right = ends_of(atom->right);
        ends.low = (atom->kind == ATOM_MAX ? either : apply)(atom->kind, left.low, right.low);
        ends.high = (atom->kind == ATOM_MIN ? either : apply)(atom->kind, left.high, right.high);
    } else if (!atom_is_leaf(atom) && atom->kind != ATOM_MOD && sym_is_uniform(atom->right) &&
               prove_nonnegative(atom->right)) {
        Ends left = ends_of(atom->left);
        ends = (Ends){apply(atom->kind, left.low, atom->right), apply(atom->kind, left.high, atom->right)};
    } else if (!atom_is_leaf(atom)) {
        // A quotient is no larger than its dividend, nor a remainder than its divisor.
        Ends limit = ends_of(atom->kind == ATOM_MOD ? atom->right : atom->left);
        ends.high = apply(ATOM_MAX, limit.high, limit.low ? sym_scale(limit.low, -1) : NULL);
        ends.low = ends.high ? sym_scale(ends.high, -1) : NULL;
    }
    if (known.low > -MAX_LENGTH) ends.low = either(ATOM_MAX, ends.low, sym_int(func, known.low));
    if (known.high < MAX_LENGTH) ends.high = either(ATOM_MIN, ends.high, sym_int(func, known.high));
    return ends;
}

static Ends multiply_ends(Ends a, Ends b) {
    if (!a.low || !a.high || !b.low || !b.high) return (Ends){0};
    Sym *corners[] = {sym_mul(a.low, b.low), sym_mul(a.low, b.high), sym_mul(a.high, b.low),
                      sym_mul(a.high, b.high)};
    Ends ends = {corners[0], corners[0]};
    for (int i = 1; i < COUNT_OF(corners); i++)
        ends = (Ends){sym_min(ends.low, corners[i]), sym_max(ends.high, corners[i])};
    return ends;
}

static Ends ends_of(Sym *a) {
    if (sym_is_uniform(a)) return (Ends){a, a};
    Ends sum = {sym_int(a->func, a->constant), sym_int(a->func, a->constant)};
    for (const Term *term = a->terms; term < a->terms + a->term_count; term++) {
        Ends product = {sym_int(a->func, term->coefficient), sym_int(a->func, term->coefficient)};
        for (int i = 0; i < term->degree; i++) {
            Sym *factor = sym_atom(a->func, term->factors[i]);
            product =
                multiply_ends(product, sym_is_uniform(factor) ? (Ends){factor, factor}
                                                              : ends_of_atom(a->func, term->factors[i]));
        }
        if (!product.low) return (Ends){0};
        sum = (Ends){sym_add(sum.low, product.low), sym_add(sum.high, product.high)};
    }
    return sum;
}

Sym *sym_room(Sym *length) {
    enum { SHORT = 1 << 16 };
    Func *func = length->func;
    length = sym_simplify(length);
    int64_t capacity = sym_capacity(length);
    Sym *bound = sym_is_uniform(length) || capacity > SHORT ? ends_of(length).high : NULL;
    if (bound) return sym_simplify(sym_max(bound, sym_int(func, 0)));
    return capacity < MAX_LENGTH ? sym_int(func, capacity) : NULL;
}
