// Arithmetic on constants, as Python does it: exact on integers, in f64 on floats. Where Python would raise
// an exception for a divisor of 0 or a negative shift, the result is what a tile would give.
#include "frontend/elaborate/elaborator.h"

double constant_real(const Object *constant) {
    return constant->kind == OBJECT_FLOAT ? constant->real : (double)constant->integer;
}

static _Noreturn void fail_too_large(Elaborator *e) {
    reject_with_fix(e, "if a float will do, write one: `2.0**200`",
                    "this integer constant passes the limit of 128 bits");
}

static BigInt multiply(Elaborator *e, BigInt a, BigInt b) {
    BigInt product;
    if (__builtin_mul_overflow(a, b, &product)) fail_too_large(e);
    return product;
}

static BigInt power(Elaborator *e, BigInt base, BigInt exponent) {
    BigInt result = 1;
    for (; exponent; exponent >>= 1) {
        if (exponent & 1) result = multiply(e, result, base);
        if (exponent > 1) base = multiply(e, base, base);
    }
    return result;
}

static BigInt divide(Elaborator *e, Fn fn, BigInt a, BigInt b) {
    if (b == 0 || b == -1) return fn == FN_MOD ? 0 : multiply(e, a, b);
    BigInt rest = a % b;
    bool rounded_up = rest != 0 && (a < 0) != (b < 0);
    if (fn == FN_MOD) return rounded_up ? rest + b : rest;
    return a / b - rounded_up + (fn == FN_CEIL_DIV && rest != 0);
}

static BigInt fold_integers(Elaborator *e, Fn fn, BigInt a, BigInt b) {
    BigInt result;
    switch (fn) {
    case FN_ADD:
    case FN_SUB:
        if (fn == FN_ADD ? __builtin_add_overflow(a, b, &result) : __builtin_sub_overflow(a, b, &result))
            fail_too_large(e);
        return result;
    case FN_MUL: return multiply(e, a, b);
    case FN_POW: return power(e, a, b);
    case FN_NEG: return multiply(e, a, -1);
    case FN_ABS: return multiply(e, a, a < 0 ? -1 : 1);
    case FN_MIN: return a < b ? a : b;
    case FN_MAX: return a > b ? a : b;
    case FN_AND: return a & b;
    case FN_OR: return a | b;
    case FN_XOR: return a ^ b;
    case FN_NOT: return ~a;
    case FN_SHL: return b < 0 || a == 0 ? 0 : multiply(e, a, power(e, 2, b));
    case FN_SHR: return a >> (b < 0 || b > 127 ? 127 : b);
    case FN_EQ: return a == b;
    case FN_NE: return a != b;
    case FN_LT: return a < b;
    case FN_LE: return a <= b;
    default: return divide(e, fn, a, b);
    }
}

Object *fold_function(Elaborator *e, Fn fn, Object *const *arguments) {
    int count = fn_arity(fn);
    bool is_real = needs_floats(fn), all_bool = true;
    Scalar reals[3] = {0};
    for (int i = 0; i < count; i++) {
        is_real |= arguments[i]->kind == OBJECT_FLOAT;
        all_bool &= arguments[i]->kind == OBJECT_BOOL;
        reals[i] = scalar_from_double(DT_F64, constant_real(arguments[i]));
    }
    if (is_real || (fn == FN_POW && arguments[1]->integer < 0)) {
        if (fn_is_comparison(fn)) return bool_object(e, scalar_apply(fn, DT_BOOL, DT_F64, reals));
        return float_object(e, scalar_to_double(DT_F64, scalar_apply(fn, DT_F64, DT_F64, reals)));
    }
    BigInt result = fold_integers(e, fn, arguments[0]->integer, arguments[count - 1]->integer);
    return fn_is_comparison(fn) || (all_bool && is_bitwise(fn)) ? bool_object(e, result & 1)
                                                                : int_object(e, result);
}
