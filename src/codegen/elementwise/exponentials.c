// exp and the functions made from it. Each splits its argument into n ln 2 + r, and scales a polynomial in r
// by 2^n.
#include "codegen/elementwise/internal.h"

typedef struct Reduced {
    Reg count; // n, in the low bits of an integer
    Reg rest;
} Reduced;

static Reduced reduce_by_ln2(Emitter *e, Reg x) {
    Reg shifted = fma_real(e, x, M_LOG2E, real_like(e, x, rounding_shifter(x)));
    Reg n = add_real(e, shifted, -rounding_shifter(x));
    return (Reduced){bits_of(e, shifted), fma_real(e, n, -ln2_low(x), fma_real(e, n, -ln2_high(x), x))};
}

static Reg expm1_of_rest(Emitter *e, Reg r) {
    return emit_fma(e, emit_mul(e, r, r), evaluate(e, expm1_polynomials, r), r);
}

// x * 2^count, where that is a normal number.
static Reg add_to_exponent(Emitter *e, Reg x, Reg count) {
    return real_of(e, emit_add(e, bits_of(e, x), emit_shl_int(e, count, format_of(x).fraction_bits)));
}

static Reg flush_below(Emitter *e, Reg x, double lowest, Reg result) {
    result = emit_select(e, compare_real(e, CMP_LT, x, lowest), real_like(e, x, 0), result);
    return real_of(e, emit_or(e, bits_of(e, result), emit_sext(e, is_nan(e, x), type_int(e, x->type->bits))));
}

Reg emit_exp2_of_fraction(Emitter *e, Reg r) {
    return emit_fma(e, r, evaluate(e, exp2_polynomials, r), real_like(e, r, 1));
}

Reg emit_exp2(Emitter *e, Reg x) {
    int bias = format_of(x).bias;
    Reg capped = at_most(e, x, bias + 1), shifted = add_real(e, capped, rounding_shifter(x));
    Reg fraction = emit_sub(e, capped, add_real(e, shifted, -rounding_shifter(x)));
    return flush_below(e, x, 1 - bias,
                       add_to_exponent(e, emit_exp2_of_fraction(e, fraction), bits_of(e, shifted)));
}

// 2^n is applied in two halves, so that only the last product overflows or underflows.
Reg emit_exp_of_sum(Emitter *e, Reg high, Reg low) {
    double limit = by_width(high, 110, 760);
    Reduced reduced = reduce_by_ln2(e, at_least(e, at_most(e, high, limit), -limit));
    if (low) {
        Reg in_range = compare_real(e, CMP_LT, emit_abs(e, high), limit);
        reduced.rest = emit_add(e, reduced.rest, emit_select(e, in_range, low, real_like(e, high, 0)));
    }
    Reg one = real_like(e, high, 1), half = emit_lshr_int(e, reduced.count, 1);
    Reg first = add_to_exponent(e, one, half);
    Reg scaled = emit_fma(e, expm1_of_rest(e, reduced.rest), first, first);
    return emit_mul(e, scaled, add_to_exponent(e, one, emit_sub(e, reduced.count, half)));
}

// The product with log2(e) is within the one ulp that the language allows the argument.
Reg emit_exp(const Elementwise *math, Reg x, bool approximate) {
    if (x->type->bits == 32 && (approximate || math->exp_through_exp2))
        return emit_real_fn(math, FN_EXP2, approximate, mul_real(math->emitter, x, M_LOG2E), NULL);
    return emit_exp_of_sum(math->emitter, x, NULL);
}

// 2^n (1 + q) - 1, at half scale since 2^n itself may overflow.
Reg emit_expm1(Emitter *e, Reg x) {
    Reduced reduced = reduce_by_ln2(e, at_least(e, at_most(e, x, by_width(x, 89, 710)), -40));
    Reg scale = add_to_exponent(e, real_like(e, x, 0.5), reduced.count);
    Reg half = emit_fma(e, scale, expm1_of_rest(e, reduced.rest), add_real(e, scale, -0.5));
    return emit_select(e, compare_real(e, CMP_LT, emit_abs(e, x), 0x1p-60), x, emit_add(e, half, half));
}

Reg emit_sigmoid(const Elementwise *math, Reg x, bool approximate) {
    Emitter *e = math->emitter;
    Reg power = emit_real_fn(math, FN_EXP, approximate, emit_neg(e, x), NULL);
    return emit_real_fn(math, FN_DIV, approximate, real_like(e, x, 1), add_real(e, power, 1));
}

Reg emit_tanh(const Elementwise *math, Reg x, bool approximate) {
    Emitter *e = math->emitter;
    Reg size = emit_abs(e, x), square = emit_mul(e, x, x);
    Reg near = emit_fma(e, emit_mul(e, size, square), evaluate(e, tanh_polynomials, square), size);
    Reg power = emit_real_fn(math, FN_EXP2, approximate, mul_real(e, size, 2 * M_LOG2E), NULL);
    Reg inverse = emit_real_fn(math, FN_DIV, approximate, real_like(e, x, 1), add_real(e, power, 1));
    Reg far = fma_real(e, inverse, -2, real_like(e, x, 1));
    return copy_sign(e, emit_select(e, compare_real(e, CMP_LT, size, 0.625), near, far), x);
}

Reg emit_erf(const Elementwise *math, Reg x) {
    Emitter *e = math->emitter;
    Reg size = at_most(e, emit_abs(e, x), by_width(x, 4, 6));
    Reg near = emit_fma(e, size, evaluate(e, erf_polynomials, emit_mul(e, x, x)), size);
    Reg tail = emit_real_fn(math, FN_EXP2, false, evaluate(e, erfc_polynomials, add_real(e, size, -1)), NULL);
    Reg far = emit_sub(e, real_like(e, x, 1), tail);
    return copy_sign(e, emit_select(e, compare_real(e, CMP_LT, size, 1), near, far), x);
}
