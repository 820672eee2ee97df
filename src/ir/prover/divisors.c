// The largest constant that is known to divide a Sym.
#include "ir/prover/facts.h"
#include "support/integers.h"

// Either factor divides a product that is too large to hold.
static int64_t multiply_divisors(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? max_i64(a, b) : product;
}

static int64_t common_multiple(int64_t a, int64_t b) {
    return a && b ? multiply_divisors(a / gcd_i64(a, b), b) : 0;
}

static int64_t apply_fact(Sym *a, int64_t divisor) {
    int64_t scale, modulus, offset;
    const Fact *fact = fact_about(a, &scale);
    if (!fact || __builtin_mul_overflow(scale, fact->modulus, &modulus)) return divisor;
    if (__builtin_add_overflow(scale * fact->residue, a->constant, &offset)) return divisor;
    return common_multiple(divisor, gcd_i64(modulus, offset));
}

int64_t domain_stride_divisor(const Domain *domain) {
    return domain->step ? sym_divisor(domain->step) : domain->size ? domain->size : domain->multiple;
}

static int64_t value_divisor(Func *func, const Value *value) {
    const Op *choice = value->dtype == DT_I64 ? defined_by_fn(value, FN_SELECT) : NULL;
    if (choice) {
        int64_t common = gcd_i64(sym_divisor(sym_value(func, choice->operands[1])),
                                 sym_divisor(sym_value(func, choice->operands[2])));
        return common & -common; // only a power of two survives wrapping
    }
    const Domain *domain = value->domain;
    if (value->origin == ORIGIN_POSITION)
        return gcd_i64(domain_stride_divisor(domain), sym_divisor(domain->low));
    if (value->origin == ORIGIN_SPAN)
        return gcd_i64(domain_stride_divisor(domain), sym_divisor(sym_sub(domain->high, domain->low)));
    return 1;
}

static int64_t atom_divisor(Func *func, Atom *atom) {
    int64_t divisor = 1;
    if (atom->kind == ATOM_VALUE) {
        divisor = value_divisor(func, atom->value);
    } else if (atom->kind == ATOM_FLOOR_DIV && sym_is_int(atom->right)) {
        int64_t dividend = divisor_of(atom->left), by = gcd_i64(atom->right->constant, 0);
        divisor = dividend % by ? 1 : dividend / by;
    } else if (atom->kind >= ATOM_MOD) {
        divisor = gcd_i64(divisor_of(atom->left), divisor_of(atom->right));
    }
    return apply_fact(sym_atom(func, atom), divisor);
}

// A position is its domain's start plus some steps, and the start may cancel, as in k - lo.
static int64_t divisor_from_start(Sym *a, const Term *term) {
    Atom *atom = term->factors[0];
    if (term->degree != 1 || atom->kind != ATOM_VALUE || atom->value->origin != ORIGIN_POSITION) return 1;
    const Domain *domain = atom->value->domain;
    Sym *low = sym_simplify(domain->low);
    if (sym_equals(low, 0)) return 1;
    Sym *at_start = sym_add(sym_sub(a, sym_term(a->func, term)), sym_scale(low, term->coefficient));
    return gcd_i64(divisor_of(at_start),
                   multiply_divisors(gcd_i64(term->coefficient, 0), domain_stride_divisor(domain)));
}

// What divides H * W divides H * W * c.
static int64_t apply_product_facts(Sym *term, int64_t divisor) {
    FOR_EACH(item, facts_of(term->func)->compounds) {
        const Fact *fact = *item;
        if (fact->modulus == 1 || fact->residue || fact->sym->term_count > 1) continue;
        Sym *rest;
        sym_divide(term, fact->sym, &rest);
        if (sym_equals(rest, 0)) divisor = common_multiple(divisor, fact->modulus);
    }
    return apply_fact(term, divisor);
}

int64_t divisor_of(Sym *a) {
    int64_t divisor = gcd_i64(a->constant, 0);
    if (sym_is_int(a)) return divisor;
    Memo *memo = memo_of(a->func, a);
    if (memo->has_divisor) return memo->divisor;
    for (const Term *term = a->terms; term < a->terms + a->term_count; term++) {
        int64_t product = gcd_i64(term->coefficient, 0);
        for (int i = 0; i < term->degree; i++)
            product = multiply_divisors(product, atom_divisor(a->func, term->factors[i]));
        divisor = gcd_i64(divisor,
                          term->degree > 1 ? apply_product_facts(sym_term(a->func, term), product) : product);
    }
    for (int i = 0; i < a->term_count; i++)
        divisor = common_multiple(divisor, divisor_from_start(a, &a->terms[i]));
    divisor = apply_fact(a, divisor);
    memo->has_divisor = true;
    return memo->divisor = divisor;
}
