// Operators and elementwise functions on objects.
//
// Constants fold. Arithmetic on sizes stays a Sym wherever that is exactly what the operations would give,
// and floats made of dimensions are computed in f64, so that they can adapt. The rest becomes MAPs.
#include "frontend/builtins/builtins.h"

// Polynomials

static bool is_integer_scalar(const Object *x) {
    return is_integral(x) && rank_of(x) == 0 && x->kind != OBJECT_TENSOR;
}
static bool fits_i64(const Object *x) {
    return x->kind != OBJECT_INT || (x->integer >= INT64_MIN && x->integer <= INT64_MAX);
}

static Sym *polynomial_power(Sym *base, Sym *exponent) {
    if (!sym_is_int(exponent) || exponent->constant < 0 || exponent->constant > 8) return NULL;
    Sym *result = sym_int(base->func, 1);
    for (int i = 0; i < exponent->constant && result; i++)
        result = is_small_polynomial(result) ? sym_mul(result, base) : NULL;
    return result;
}

static Sym *combine_polynomials(Fn fn, Sym *a, Sym *b) {
    bool small_shift = sym_is_int(b) && b->constant >= 0 && b->constant < 62;
    switch (fn) {
    case FN_ADD: return sym_add(a, b);
    case FN_SUB: return sym_sub(a, b);
    case FN_MUL: return sym_mul(a, b);
    case FN_NEG: return sym_scale(a, -1);
    case FN_POW: return polynomial_power(a, b);
    case FN_SHL: return small_shift ? sym_scale(a, (int64_t)1 << b->constant) : NULL;
    case FN_SHR: return small_shift ? sym_floor_div(a, sym_int(a->func, (int64_t)1 << b->constant)) : NULL;
    case FN_FLOOR_DIV: return sym_floor_div(a, b);
    case FN_CEIL_DIV: return sym_ceil_div(a, b);
    case FN_MOD: return sym_mod(a, b);
    case FN_MIN: return sym_min(a, b);
    case FN_MAX: return sym_max(a, b);
    case FN_ABS: return sym_max(a, sym_scale(a, -1));
    default: return NULL;
    }
}

// Syms fold as on unbounded integers, and take (n * d) // d for n even where d may be 0.
static bool is_exact(Fn fn, Sym *a, Sym *b, Sym *result) {
    if (fn == FN_ADD || fn == FN_SUB || fn == FN_MUL || fn == FN_NEG || fn == FN_POW || fn == FN_SHL)
        return true;
    const Atom *atom = sym_as_atom(result);
    if (atom && atom->left == a && atom->right == b) return true;
    return sym_is_moderate(a) && sym_is_moderate(b) &&
           (sym_is_int(b) || fn == FN_MIN || fn == FN_MAX || fn == FN_ABS);
}

// The result as a polynomial, or NULL. `exact` says that no operation is needed.
static Sym *result_polynomial(Elaborator *e, Fn fn, Object *a, Object *b, bool *exact) {
    if (!is_integer_scalar(a) || !is_integer_scalar(b) || !fits_i64(a) || !fits_i64(b)) return NULL;
    Sym *left = polynomial_of(e, a), *right = polynomial_of(e, b);
    Sym *result =
        is_small_polynomial(left) && is_small_polynomial(right) ? combine_polynomials(fn, left, right) : NULL;
    if (!result || !is_small_polynomial(result)) return NULL;
    *exact = !a->value && !b->value && is_exact(fn, left, right, result);
    return result;
}

// Functions

static bool is_of_dimensions(const Object *x) {
    return adapts(x) ||
           (is_integer_scalar(x) && x->sym && !sym_is_int(x->sym) && is_made_of_dimensions(x->sym));
}

static DType operand_dtype(Elaborator *e, Fn fn, Object *const *arguments, bool *adapting) {
    bool of_dimensions = true, all_adapt = true;
    for (int i = 0; i < fn_arity(fn); i++) {
        of_dimensions &= is_of_dimensions(arguments[i]);
        all_adapt &= adapts(arguments[i]);
    }
    DType dtype = promote(e, fn_arity(fn), arguments, !is_bitwise(fn));
    if (needs_floats(fn) && !dtype_is_float(dtype)) dtype = DT_F32;
    *adapting = dtype_is_float(dtype) ? of_dimensions : all_adapt;
    return *adapting && dtype_is_float(dtype) ? DT_F64 : dtype;
}

static void refuse_floats(Elaborator *e, Fn fn, Object *const *arguments) {
    if (!is_bitwise(fn) && fn != FN_SHL && fn != FN_SHR && fn != FN_CEIL_DIV) return;
    for (int i = 0; i < fn_arity(fn); i++)
        if (dtype_is_float(dtype_of(arguments[i])))
            reject_with_fix(
                e,
                is_bitwise(fn)
                    ? "put comparisons in brackets: `(a < b) & (c < d)`; or `bitcast` to an integer"
                    : NULL,
                "this operation takes integers, but got %s", describe(e, arguments[i]));
}

static Object *shifted_span(Elaborator *e, Fn fn, Object *a, Object *b) {
    Object *span = a->start ? a : b, *amount = a->start ? b : a;
    if (!(fn == FN_ADD || (fn == FN_SUB && a->start)) || !span->start || !is_integral(amount) ||
        rank_of(amount))
        return NULL;
    return span_object(e, apply_pair(e, fn, span->start, amount), span->value->shape.lengths[0]);
}

Object *apply_function(Elaborator *e, Fn fn, Object *const *arguments, bool approximate) {
    int count = fn_arity(fn), constants = 0;
    for (int i = 0; i < count; i++) constants += is_constant_number(expect_numeric(e, arguments[i]));
    refuse_floats(e, fn, arguments);
    if (constants == count) return fold_function(e, fn, arguments);
    Object *first = arguments[0], *last = arguments[count - 1], *span = shifted_span(e, fn, first, last);
    if (span) return span;

    bool exact = false, adapting;
    Sym *sym = result_polynomial(e, fn, first, last, &exact);
    if (exact) return size_object(e, sym);

    DType dtype = operand_dtype(e, fn, arguments, &adapting);
    Value *operands[3] = {0};
    for (int i = 0; i < count; i++) operands[i] = to_dtype(e, arguments[i], dtype);
    broadcast_together(e, count, operands);
    if (fn == FN_POW && is_constant_number(last) && constant_real(last) == 2) {
        fn = FN_MUL;
        operands[1] = operands[0];
    }
    Value *value = build_map(&e->builder, fn, fn_is_comparison(fn) ? DT_BOOL : dtype, operands, approximate);
    return make_object(e, (Object){.kind = OBJECT_VALUE,
                                   .value = value,
                                   .sym = sym,
                                   .adapts = adapting && !fn_is_comparison(fn)});
}

Object *apply_pair(Elaborator *e, Fn fn, Object *a, Object *b) {
    return apply_function(e, fn, (Object *[3]){a, b}, false);
}

Object *apply_where(Elaborator *e, Object *condition, Object *a, Object *b) {
    DType dtype = promote(e, 2, (Object *[]){a, b}, false);
    Value *operands[3];
    operands[0] = to_dtype(e, condition, DT_BOOL);
    operands[1] = to_dtype(e, a, dtype);
    operands[2] = to_dtype(e, b, dtype);
    broadcast_together(e, 3, operands);
    return value_object(e, build_select(&e->builder, operands[0], operands[1], operands[2]));
}

// Operators

Object *truth_of(Elaborator *e, Object *x, const char *fix) {
    if (is_constant_number(x)) return bool_object(e, constant_real(x) != 0);
    if (x->kind == OBJECT_TUPLE) return bool_object(e, x->items.count > 0);
    if (x->kind == OBJECT_STRING) return bool_object(e, x->string[0]);
    if (!is_numeric(x)) return bool_object(e, x->kind != OBJECT_NONE);
    if (rank_of(x)) reject_with_fix(e, fix, "a condition must be a scalar, but this is %s", describe(e, x));
    Value *value = to_dtype(e, x, DT_BOOL);
    Scalar constant;
    return value_constant(value, &constant) ? bool_object(e, constant) : value_object(e, value);
}

Object *apply_unary(Elaborator *e, Operator op, Object *x) {
    if (op == OPERATOR_NOT) x = truth_of(e, x, "use `~` on a tile");
    if (op != OPERATOR_PLUS)
        return apply_function(e, op == OPERATOR_NEGATE ? FN_NEG : FN_NOT, (Object *[3]){x}, false);
    if (x->kind == OBJECT_BOOL) return int_object(e, x->integer);
    return adapts(x) ? x : convert(e, x, dtype_wide(dtype_of(expect_numeric(e, x))));
}

static Object *are_equal(Elaborator *e, Object *a, Object *b) {
    if (is_numeric(a) && is_numeric(b)) return apply_pair(e, FN_EQ, a, b);
    if (a->kind != OBJECT_TUPLE || b->kind != OBJECT_TUPLE || a->items.count != b->items.count)
        return bool_object(e, same_object(a, b));
    Object *all = bool_object(e, true);
    for (int i = 0; i < a->items.count; i++) {
        descend(e);
        all =
            apply_pair(e, FN_AND, all, truth_of(e, are_equal(e, a->items.items[i], b->items.items[i]), NULL));
        e->depth--;
    }
    return all;
}

static Object *is_among(Elaborator *e, Object *x, const Object *choices) {
    if (choices->kind != OBJECT_TUPLE)
        reject(e, "`in` takes a tuple or a list, but this is %s", describe(e, choices));
    Object *any = bool_object(e, false);
    FOR_EACH(choice, choices->items) {
        descend(e);
        any = apply_pair(e, FN_OR, any, are_equal(e, x, *choice));
        e->depth--;
    }
    return any;
}

static Object *are_identical(Elaborator *e, const Object *a, const Object *b) {
    if (!is_constant(a) && !is_constant(b))
        reject_with_fix(e, "use `==`", "`is` compares only with None or another constant");
    if (a->kind != OBJECT_NONE && b->kind != OBJECT_NONE && is_constant(a) != is_constant(b))
        reject_with_fix(e, "use `==`",
                        "`is` cannot compare a run-time value with a constant other than None");
    return bool_object(e, same_object(a, b));
}

static Object *join_tuples(Elaborator *e, Operator op, Object *a, Object *b) {
    Object *tuple = a->kind == OBJECT_TUPLE ? a : b, *other = tuple == a ? b : a;
    Objects items = {0};
    if (op == OPERATOR_ADD && other->kind == OBJECT_TUPLE) {
        append_items(e, &items, a);
        append_items(e, &items, b);
    } else if (op == OPERATOR_MUL && other->kind == OBJECT_INT) {
        for (BigInt i = 0; i < other->integer && tuple->items.count; i++) append_items(e, &items, tuple);
    } else {
        expect_numeric(e, tuple);
    }
    Object *joined = tuple_object(e, items);
    joined->is_list = tuple->is_list;
    return joined;
}

static Object *negated_if(Elaborator *e, bool negate, Object *x) {
    return negate ? apply_unary(e, OPERATOR_INVERT, x) : x;
}

Object *apply_binary(Elaborator *e, Operator op, Object *a, Object *b) {
    static const Fn functions[] = {
        [OPERATOR_ADD] = FN_ADD,     [OPERATOR_SUB] = FN_SUB,     [OPERATOR_MUL] = FN_MUL,
        [OPERATOR_DIV] = FN_DIV,     [OPERATOR_MOD] = FN_MOD,     [OPERATOR_FLOOR_DIV] = FN_FLOOR_DIV,
        [OPERATOR_POW] = FN_POW,     [OPERATOR_BIT_AND] = FN_AND, [OPERATOR_BIT_OR] = FN_OR,
        [OPERATOR_BIT_XOR] = FN_XOR, [OPERATOR_SHL] = FN_SHL,     [OPERATOR_SHR] = FN_SHR,
        [OPERATOR_LT] = FN_LT,       [OPERATOR_LE] = FN_LE,
    };
    switch (op) {
    case OPERATOR_EQ: return are_equal(e, a, b);
    case OPERATOR_NE:
        return is_numeric(a) && is_numeric(b) ? apply_pair(e, FN_NE, a, b)
                                              : negated_if(e, true, are_equal(e, a, b));
    case OPERATOR_GT: return apply_pair(e, FN_LT, b, a);
    case OPERATOR_GE: return apply_pair(e, FN_LE, b, a);
    case OPERATOR_IS:
    case OPERATOR_IS_NOT: return negated_if(e, op == OPERATOR_IS_NOT, are_identical(e, a, b));
    case OPERATOR_IN:
    case OPERATOR_NOT_IN: return negated_if(e, op == OPERATOR_NOT_IN, is_among(e, a, b));
    case OPERATOR_MATMUL: return matrix_product(e, a, b);
    default:
        if (a->kind == OBJECT_TUPLE || b->kind == OBJECT_TUPLE) return join_tuples(e, op, a, b);
        return apply_pair(e, functions[op], a, b);
    }
}
