// Interning, arithmetic and folding of Syms. Terms are kept in graded lexicographic order, which is a
// monomial order, so exact division can work from the last term.
#include "ir/ir.h"
#include "support/integers.h"

#include <stdlib.h>
#include <string.h>

typedef struct Interned {
    struct Interned *next;
    uint64_t hash;
    union {
        Sym sym;
        Atom atom;
    };
} Interned;

typedef struct Chains {
    Interned **buckets;
    size_t count, capacity;
} Chains;

typedef struct SymTable {
    Chains syms, atoms;
    int next_id;
} SymTable;

static Interned *chain_of(const Chains *chains, uint64_t hash) {
    return chains->capacity ? chains->buckets[hash & (chains->capacity - 1)] : NULL;
}

static void link_entry(Chains *chains, Interned *entry) {
    Interned **bucket = &chains->buckets[entry->hash & (chains->capacity - 1)];
    entry->next = *bucket;
    *bucket = entry;
}

static Interned *add_entry(Context *context, Chains *chains, uint64_t hash) {
    if (chains->count++ == chains->capacity) {
        Chains old = *chains;
        chains->capacity = old.capacity ? 4 * old.capacity : 256;
        chains->buckets = NEW_ARRAY(context, Interned *, chains->capacity);
        for (size_t i = 0; i < old.capacity; i++)
            for (Interned *entry = old.buckets[i], *next; entry; entry = next) {
                next = entry->next;
                link_entry(chains, entry);
            }
    }
    Interned *entry = NEW(context, Interned);
    entry->hash = hash;
    link_entry(chains, entry);
    return entry;
}

static SymTable *table_of(Func *func) {
    if (!func->syms) func->syms = NEW(func->context, SymTable);
    return func->syms;
}

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 29;
}

static int compare_monomials(const void *left, const void *right) {
    const Term *a = left, *b = right;
    if (a->degree != b->degree) return a->degree - b->degree;
    for (int i = a->degree - 1; i >= 0; i--)
        if (a->factors[i] != b->factors[i]) return a->factors[i]->id - b->factors[i]->id;
    return 0;
}

static bool same_terms(const Sym *sym, const Term *terms, int count) {
    if (sym->term_count != count) return false;
    for (int i = 0; i < count; i++)
        if (sym->terms[i].coefficient != terms[i].coefficient || compare_monomials(&sym->terms[i], &terms[i]))
            return false;
    return true;
}

static int weigh(const Term *terms, int count) {
    int64_t weight = 0;
    for (const Term *term = terms; term < terms + count; term++)
        for (int i = 0; i < term->degree; i++) {
            const Atom *atom = term->factors[i];
            weight += atom_is_leaf(atom) ? 1 : 1L + atom->left->weight + atom->right->weight;
        }
    return (int)min_i64(weight, INT32_MAX);
}

// Sorts and merges `terms` in place. A term of degree 0 joins the constant.
static Sym *intern(Func *func, int64_t constant, Term *terms, int count) {
    // They are nearly always a few, and in runs that are sorted already.
    if (count > 32) qsort(terms, (size_t)count, sizeof *terms, compare_monomials);
    for (int i = 1; i < count; i++)
        for (int j = i; j > 0 && compare_monomials(&terms[j - 1], &terms[j]) > 0; j--) {
            Term moved = terms[j];
            terms[j] = terms[j - 1];
            terms[j - 1] = moved;
        }
    int kept = 0;
    for (int i = 0; i < count; i++) {
        Term term = terms[i];
        while (i + 1 < count && !compare_monomials(&term, &terms[i + 1]))
            term.coefficient = wrapping_add(term.coefficient, terms[++i].coefficient);
        if (term.degree == 0)
            constant = wrapping_add(constant, term.coefficient);
        else if (term.coefficient)
            terms[kept++] = term;
    }
    uint64_t hash = mix(1, (uint64_t)constant);
    for (int i = 0; i < kept; i++)
        hash = mix(mix(hash, (uint64_t)terms[i].coefficient),
                   (uint64_t)terms[i].factors[0]->id << 32 |
                       (uint32_t)terms[i].factors[terms[i].degree - 1]->id);
    SymTable *table = table_of(func);
    for (Interned *entry = chain_of(&table->syms, hash); entry; entry = entry->next)
        if (entry->hash == hash && entry->sym.constant == constant && same_terms(&entry->sym, terms, kept))
            return &entry->sym;
    Interned *entry = add_entry(func->context, &table->syms, hash);
    entry->sym = (Sym){func,
                       table->next_id++,
                       constant,
                       kept,
                       context_copy(func->context, terms, (size_t)kept * sizeof *terms),
                       weigh(terms, kept)};
    return &entry->sym;
}

static Sym *intern_atom(Func *func, Atom key) {
    uint64_t hash = mix(mix(key.kind, (uintptr_t)key.value + (uint64_t)key.tag),
                        (uintptr_t)key.left + 3 * (uintptr_t)key.right);
    SymTable *table = table_of(func);
    for (Interned *entry = chain_of(&table->atoms, hash); entry; entry = entry->next) {
        Atom *atom = &entry->atom;
        if (atom->kind == key.kind && atom->value == key.value && atom->tag == key.tag &&
            atom->left == key.left && atom->right == key.right)
            return sym_atom(func, atom);
    }
    Interned *entry = add_entry(func->context, &table->atoms, hash);
    entry->atom = key;
    entry->atom.id = table->next_id++;
    return sym_atom(func, &entry->atom);
}

// Room for terms, on the stack for all but unusually large polynomials.
#define TERM_BUFFER(name, func, count) \
    Term name##_small[32];             \
    Term *name = (count) <= 32 ? name##_small : NEW_ARRAY((func)->context, Term, count)

Sym *sym_int(Func *func, int64_t value) { return intern(func, value, NULL, 0); }

Sym *sym_atom(Func *func, Atom *atom) {
    if (!atom->alone)
        atom->alone = intern(func, 0, &(Term){1, 1, context_copy(func->context, &atom, sizeof(Atom *))}, 1);
    return atom->alone;
}

Sym *sym_term(Func *func, const Term *term) {
    Term copy = *term;
    return intern(func, 0, &copy, 1);
}

Sym *sym_value(Func *func, Value *value) {
    Op *op = value->origin == ORIGIN_RESULT ? value->op : NULL;
    if (op && op->code == OP_CONST) return sym_int(func, (int64_t)op->constant);
    if (op && op->code == OP_INDEX) return op->sym;
    return intern_atom(func, (Atom){.kind = ATOM_VALUE, .value = value});
}

Sym *sym_variable(Func *func, int tag, Sym *limit) {
    return intern_atom(func, (Atom){.kind = ATOM_VARIABLE, .tag = tag, .left = limit});
}

static Sym *add_scaled(Sym *a, Sym *b, int64_t factor) {
    int count = a->term_count + b->term_count;
    TERM_BUFFER(terms, a->func, count);
    for (int i = 0; i < a->term_count; i++) terms[i] = a->terms[i];
    for (int i = 0; i < b->term_count; i++) {
        terms[a->term_count + i] = b->terms[i];
        terms[a->term_count + i].coefficient = wrapping_mul(b->terms[i].coefficient, factor);
    }
    return intern(a->func, wrapping_add(a->constant, wrapping_mul(b->constant, factor)), terms, count);
}

Sym *sym_add(Sym *a, Sym *b) { return add_scaled(a, b, 1); }
Sym *sym_sub(Sym *a, Sym *b) { return add_scaled(a, b, -1); }
Sym *sym_offset(Sym *a, int64_t amount) { return amount ? sym_add(a, sym_int(a->func, amount)) : a; }
Sym *sym_scale(Sym *a, int64_t factor) {
    return factor == 1 ? a : add_scaled(sym_int(a->func, 0), a, factor);
}

// Index -1 is the constant.
static Term term_at(const Sym *a, int index) {
    return index < 0 ? (Term){a->constant, 0, NULL} : a->terms[index];
}

static Term multiply_terms(Context *context, Term a, Term b) {
    Term product = {wrapping_mul(a.coefficient, b.coefficient), a.degree + b.degree,
                    a.degree ? a.factors : b.factors};
    if (!a.degree || !b.degree) return product;
    product.factors = NEW_ARRAY(context, Atom *, product.degree);
    for (int i = 0, j = 0; i + j < product.degree;) {
        Atom **place = &product.factors[i + j];
        *place = j == b.degree || (i < a.degree && a.factors[i]->id <= b.factors[j]->id) ? a.factors[i++]
                                                                                         : b.factors[j++];
    }
    return product;
}

Sym *sym_mul(Sym *a, Sym *b) {
    if (sym_is_int(a)) return sym_scale(b, a->constant);
    if (sym_is_int(b)) return sym_scale(a, b->constant);
    Context *context = a->func->context;
    enum { MAX_TERMS = 1 << 12, MAX_DEGREE = 256 };
    if ((int64_t)a->term_count * b->term_count > MAX_TERMS || sym_degree(a) + sym_degree(b) > MAX_DEGREE)
        report_fatal(context, context->current, "this integer expression is too large to reason about");
    TERM_BUFFER(terms, a->func, (a->term_count + 1) * (b->term_count + 1));
    int count = 0;
    for (int i = -1; i < a->term_count; i++)
        for (int j = -1; j < b->term_count; j++)
            terms[count++] = multiply_terms(context, term_at(a, i), term_at(b, j));
    return intern(a->func, 0, terms, count);
}

static bool divide_terms(Context *context, Term a, Term b, Term *quotient) {
    if (a.degree < b.degree || floor_mod(a.coefficient, b.coefficient)) return false;
    int matched = 0;
    for (int i = 0; i < a.degree && matched < b.degree; i++) matched += a.factors[i] == b.factors[matched];
    if (matched < b.degree) return false;
    *quotient = (Term){floor_div(a.coefficient, b.coefficient), a.degree - b.degree, a.factors};
    if (!b.degree || !quotient->degree) return true;
    quotient->factors = NEW_ARRAY(context, Atom *, quotient->degree);
    for (int i = 0, taken = 0; i < a.degree; i++) {
        if (taken < b.degree && a.factors[i] == b.factors[taken])
            taken++;
        else
            quotient->factors[i - taken] = a.factors[i];
    }
    return true;
}

// Each term divides or stays, apart from the others.
static Sym *divide_by_term(Sym *a, Term divisor, Sym **remainder) {
    TERM_BUFFER(divided, a->func, a->term_count + 1);
    TERM_BUFFER(kept, a->func, a->term_count + 1);
    int divided_count = 0, kept_count = 0;
    for (int i = -1; i < a->term_count; i++) {
        if (divisor.coefficient &&
            divide_terms(a->func->context, term_at(a, i), divisor, &divided[divided_count]))
            divided_count++;
        else
            kept[kept_count++] = term_at(a, i);
    }
    *remainder = intern(a->func, 0, kept, kept_count);
    return intern(a->func, 0, divided, divided_count);
}

Sym *sym_divide(Sym *a, Sym *b, Sym **remainder) {
    if (b->term_count + (b->constant != 0) <= 1)
        return divide_by_term(a, term_at(b, b->term_count - 1), remainder);
    Func *func = a->func;
    Sym *quotient = sym_int(func, 0);
    *remainder = quotient;
    Term leading = term_at(b, b->term_count - 1);
    while (!sym_equals(a, 0)) {
        Term top = term_at(a, a->term_count - 1), step;
        if (divide_terms(func->context, top, leading, &step)) {
            quotient = sym_add(quotient, sym_term(func, &step));
            a = sym_sub(a, sym_mul(sym_term(func, &step), b));
        } else {
            *remainder = sym_add(*remainder, sym_term(func, &top));
            a = sym_sub(a, sym_term(func, &top));
        }
    }
    return quotient;
}

static Sym *opaque(AtomKind kind, Sym *a, Sym *b) {
    return intern_atom(a->func, (Atom){.kind = kind, .left = a, .right = b});
}

// a = quotient * divisor + rest, where rest has a constant from 0 to divisor - 1.
static Sym *take_multiples(Sym *a, int64_t divisor, Sym **rest) {
    Sym *quotient = sym_divide(sym_sub(a, sym_int(a->func, a->constant)), sym_int(a->func, divisor), rest);
    *rest = sym_offset(*rest, floor_mod(a->constant, divisor));
    return sym_offset(quotient, floor_div(a->constant, divisor));
}

static Sym *floor_div_by_positive(Sym *a, int64_t divisor) {
    Sym *rest, *quotient = take_multiples(a, divisor, &rest);
    if (sym_is_int(rest)) return quotient;
    int64_t common = divisor, product;
    for (int i = 0; i < rest->term_count; i++) common = gcd_i64(common, rest->terms[i].coefficient);
    if (common > 1)
        return sym_add(quotient,
                       floor_div_by_positive(take_multiples(rest, common, &rest), divisor / common));
    Atom *inner = sym_as_atom(rest);
    if (inner && inner->kind == ATOM_FLOOR_DIV && sym_is_int(inner->right) && inner->right->constant > 0 &&
        !__builtin_mul_overflow(inner->right->constant, divisor, &product))
        return sym_add(quotient, floor_div_by_positive(inner->left, product));
    return sym_add(quotient, opaque(ATOM_FLOOR_DIV, rest, sym_int(a->func, divisor)));
}

static int64_t operate(AtomKind kind, int64_t a, int64_t b) {
    switch (kind) {
    case ATOM_FLOOR_DIV: return floor_div(a, b);
    case ATOM_CEIL_DIV: return ceil_div(a, b);
    case ATOM_MOD: return floor_mod(a, b);
    case ATOM_MIN: return min_i64(a, b);
    default: return max_i64(a, b);
    }
}

static Sym *fold_division(AtomKind kind, Sym *a, Sym *b, bool may_cancel) {
    Sym *zero = sym_int(a->func, 0), *rest;
    if (b == zero) return zero;
    Sym *quotient = sym_divide(a, b, &rest);
    if (rest == zero && kind == ATOM_MOD) return zero;
    if (rest == zero && (may_cancel || sym_is_int(b) || a == zero)) return quotient;
    if (!sym_is_int(b) || b->constant < 0) return opaque(kind, a, b);
    if (kind != ATOM_MOD)
        return floor_div_by_positive(kind == ATOM_CEIL_DIV ? sym_offset(a, b->constant - 1) : a, b->constant);
    take_multiples(a, b->constant, &rest);
    return sym_is_int(rest) ? rest : opaque(ATOM_MOD, rest, b);
}

static Sym *fold_extreme(AtomKind kind, Sym *a, Sym *b) {
    Sym *difference = sym_sub(a, b);
    if (sym_is_int(difference)) return (difference->constant < 0) == (kind == ATOM_MIN) ? a : b;
    bool in_order = sym_is_int(a) != sym_is_int(b) ? sym_is_int(b) : a->id < b->id;
    return in_order ? opaque(kind, a, b) : opaque(kind, b, a);
}

static Sym *fold(AtomKind kind, Sym *a, Sym *b, bool may_cancel) {
    if (sym_is_int(a) && sym_is_int(b)) return sym_int(a->func, operate(kind, a->constant, b->constant));
    return kind == ATOM_MIN || kind == ATOM_MAX ? fold_extreme(kind, a, b)
                                                : fold_division(kind, a, b, may_cancel);
}

Sym *sym_operate(AtomKind kind, Sym *a, Sym *b) { return fold(kind, a, b, true); }
Sym *sym_operate_strictly(AtomKind kind, Sym *a, Sym *b) { return fold(kind, a, b, false); }

Sym *sym_floor_div(Sym *a, Sym *b) { return sym_operate(ATOM_FLOOR_DIV, a, b); }
Sym *sym_ceil_div(Sym *a, Sym *b) { return sym_operate(ATOM_CEIL_DIV, a, b); }
Sym *sym_mod(Sym *a, Sym *b) { return sym_operate(ATOM_MOD, a, b); }
Sym *sym_min(Sym *a, Sym *b) { return sym_operate(ATOM_MIN, a, b); }
Sym *sym_max(Sym *a, Sym *b) { return sym_operate(ATOM_MAX, a, b); }

Atom *sym_as_atom(const Sym *a) {
    bool alone =
        a->constant == 0 && a->term_count == 1 && a->terms[0].coefficient == 1 && a->terms[0].degree == 1;
    return alone ? a->terms[0].factors[0] : NULL;
}

static Sym *rewrite_atom(Func *func, Atom *atom, Sym *(*replace)(Atom *, void *), void *data) {
    Sym *replaced = replace(atom, data);
    if (replaced) return replaced;
    if (atom_is_leaf(atom)) return sym_atom(func, atom);
    Sym *left = sym_rewrite(atom->left, replace, data), *right = sym_rewrite(atom->right, replace, data);
    return left == atom->left && right == atom->right ? sym_atom(func, atom)
                                                      : sym_operate_strictly(atom->kind, left, right);
}

Sym *sym_rewrite(Sym *a, Sym *(*replace)(Atom *, void *), void *data) {
    if (sym_is_int(a)) return a;
    if (sym_as_atom(a)) return rewrite_atom(a->func, sym_as_atom(a), replace, data);
    Sym *sum = sym_int(a->func, a->constant);
    for (const Term *term = a->terms; term < a->terms + a->term_count; term++) {
        Sym *product = rewrite_atom(a->func, term->factors[0], replace, data);
        for (int i = 1; i < term->degree; i++)
            product = sym_mul(product, rewrite_atom(a->func, term->factors[i], replace, data));
        sum = add_scaled(sum, product, term->coefficient);
    }
    return sum;
}

typedef struct Substitution {
    Atom *from;
    Sym *to;
} Substitution;

static Sym *substitute_one(Atom *atom, void *data) {
    const Substitution *substitution = data;
    return atom == substitution->from ? substitution->to : NULL;
}

Sym *sym_substitute(Sym *a, Atom *atom, Sym *replacement) {
    return sym_rewrite(a, substitute_one, &(Substitution){atom, replacement});
}

bool sym_any_leaf(const Sym *a, bool (*test)(Atom *, void *), void *data) {
    for (const Term *term = a->terms; term < a->terms + a->term_count; term++)
        for (int i = 0; i < term->degree; i++) {
            Atom *atom = term->factors[i];
            if (atom_is_leaf(atom)
                    ? test(atom, data)
                    : sym_any_leaf(atom->left, test, data) || sym_any_leaf(atom->right, test, data))
                return true;
        }
    return false;
}

static bool is_this_leaf(Atom *leaf, void *wanted) { return leaf == wanted; }
static bool is_this_value(Atom *leaf, void *wanted) { return leaf->value == wanted; }
bool sym_mentions(const Sym *a, const Atom *leaf) { return sym_any_leaf(a, is_this_leaf, (void *)leaf); }
bool sym_mentions_value(const Sym *a, const Value *value) {
    return sym_any_leaf(a, is_this_value, (void *)value);
}

bool sym_split_linear(Sym *a, Atom *leaf, Sym **coefficient, Sym **rest) {
    *coefficient = sym_divide(a, sym_atom(a->func, leaf), rest);
    return !sym_mentions(*coefficient, leaf) && !sym_mentions(*rest, leaf);
}

int64_t sym_evaluate(const Sym *a, int64_t (*leaf_value)(Atom *, void *), void *data) {
    int64_t sum = a->constant;
    for (const Term *term = a->terms; term < a->terms + a->term_count; term++) {
        int64_t product = term->coefficient;
        for (int i = 0; i < term->degree; i++) {
            Atom *atom = term->factors[i];
            product = wrapping_mul(
                product, atom_is_leaf(atom) ? leaf_value(atom, data)
                                            : operate(atom->kind, sym_evaluate(atom->left, leaf_value, data),
                                                      sym_evaluate(atom->right, leaf_value, data)));
        }
        sum = wrapping_add(sum, product);
    }
    return sum;
}
