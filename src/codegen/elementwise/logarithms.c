// Logarithms and powers. Each splits its argument into 2^k m, with m from sqrt(1/2) to sqrt(2).
#include "codegen/elementwise/internal.h"

typedef struct Split {
    Reg exponent, excess; // k and m - 1, both exact
} Split;

// A number held to twice the precision, as a sum.
typedef struct Pair {
    Reg high, low;
} Pair;

static Split split(Emitter *e, Reg x) {
    RealFormat format = format_of(x);
    Reg is_subnormal = compare_real(e, CMP_LT, x, ldexp(1, 1 - format.bias));
    Reg bits = bits_of(e, emit_select(e, is_subnormal, mul_real(e, x, 0x1p64), x));
    Reg k = emit_ashr_int(e, emit_sub(e, bits, bits_of(e, real_like(e, x, M_SQRT1_2))), format.fraction_bits);
    Reg m = real_of(e, emit_sub(e, bits, emit_shl_int(e, k, format.fraction_bits)));
    Reg exponent = emit_int_to_float(e, emit_trunc(e, k, type_int(e, 32)), x->type, true);
    return (Split){emit_select(e, is_subnormal, add_real(e, exponent, -64), exponent), add_real(e, m, -1)};
}

// The logarithm of x, given `result` where x is positive and finite.
static Reg with_special_cases(Emitter *e, Reg x, Reg result) {
    result = emit_select(e, compare_real(e, CMP_EQ, x, INFINITY), x, result);
    result = emit_select(e, compare_real(e, CMP_EQ, x, 0), real_like(e, x, -INFINITY), result);
    return emit_select(e, compare_real(e, CMP_ULT, x, 0), real_like(e, x, NAN), result);
}

Reg emit_logarithm(Emitter *e, Fn fn, Reg x) {
    Reg u = fn == FN_LOG1P ? add_real(e, x, 1) : x;
    Split parts = split(e, u);
    Reg k = parts.exponent, f = parts.excess;
    Reg square = emit_mul(e, f, f), polynomial = evaluate(e, log1p_polynomials, f);
    if (fn == FN_LOG2)
        return with_special_cases(e, u, fma_real(e, emit_fma(e, square, polynomial, f), M_LOG2E, k));
    Reg small = mul_real(e, k, ln2_low(x));
    // What the sum 1 + x lost.
    if (fn == FN_LOG1P) small = emit_add(e, small, emit_fdiv(e, emit_sub(e, x, add_real(e, u, -1)), u));
    Reg result = fma_real(e, k, ln2_high(x), emit_add(e, f, emit_fma(e, square, polynomial, small)));
    if (fn == FN_LOG1P) result = emit_select(e, compare_real(e, CMP_EQ, x, 0), x, result);
    return with_special_cases(e, u, result);
}

// `a` is 0, or at least as large as `b`.
static Pair pair_add(Emitter *e, Pair a, Pair b) {
    Reg high = emit_add(e, a.high, b.high);
    Reg low = emit_add(e, emit_sub(e, a.high, high), b.high);
    if (a.low) low = emit_add(e, low, a.low);
    return (Pair){high, b.low ? emit_add(e, low, b.low) : low};
}

static Pair pair_multiply(Emitter *e, Pair a, Pair b) {
    Reg high = emit_mul(e, a.high, b.high);
    Reg low = emit_fma(e, a.high, b.high, emit_neg(e, high));
    if (a.low) low = emit_fma(e, a.low, b.high, low);
    return (Pair){high, b.low ? emit_fma(e, a.high, b.low, low) : low};
}

// log m = 2 atanh s, with s = (m - 1) / (m + 1). A power multiplies this error by up to the logarithm of the
// largest float, hence the pairs.
static Pair precise_logarithm(Emitter *e, Reg x) {
    Split parts = split(e, x);
    Reg f = parts.excess;
    Pair divisor = pair_add(e, (Pair){real_like(e, x, 2), NULL}, (Pair){f, NULL});
    Reg inverse = emit_fdiv(e, real_like(e, x, 1), divisor.high), quotient = emit_mul(e, f, inverse);
    Reg negated = emit_neg(e, quotient);
    Reg residue = emit_fma(e, negated, divisor.low, emit_fma(e, negated, divisor.high, f));
    Pair s = {quotient, emit_mul(e, residue, inverse)}, square = pair_multiply(e, s, s);
    Pair two_thirds = {real_like(e, x, 2.0 / 3),
                       real_like(e, x, by_width(x, 2.0 / 3 - (float)(2.0 / 3), 0x1p-53 / 3))};
    Pair series = pair_add(
        e, two_thirds, (Pair){emit_mul(e, square.high, evaluate(e, atanh_polynomials, square.high)), NULL});
    Pair twice = {emit_add(e, s.high, s.high), emit_add(e, s.low, s.low)};
    Pair fraction = pair_add(e, twice, pair_multiply(e, pair_multiply(e, square, s), series));
    Pair ln2 = {real_like(e, x, ln2_high(x)), real_like(e, x, ln2_low(x))};
    return pair_add(e, pair_multiply(e, (Pair){parts.exponent, NULL}, ln2), fraction);
}

static Reg power_of_magnitude(const Elementwise *math, Reg size, Reg y, bool approximate) {
    Emitter *e = math->emitter;
    if (approximate)
        return emit_real_fn(math, FN_EXP2, true,
                            emit_mul(e, y, emit_real_fn(math, FN_LOG2, true, size, NULL)), NULL);
    Pair logarithm = precise_logarithm(e, size);
    logarithm.high = with_special_cases(e, size, logarithm.high);
    Pair exponent = pair_multiply(e, (Pair){y, NULL}, logarithm);
    return emit_exp_of_sum(e, exponent.high, exponent.low);
}

static Reg small_power(Emitter *e, Reg x, Reg y) {
    if (y == real_like(e, x, 1)) return x;
    if (y == real_like(e, x, 2)) return emit_mul(e, x, x);
    if (y == real_like(e, x, 3)) return emit_mul(e, emit_mul(e, x, x), x);
    return y == real_like(e, x, -1) ? emit_fdiv(e, real_like(e, x, 1), x) : NULL;
}

static Reg is_fractional(Emitter *e, Reg y) {
    return emit_compare(e, CMP_NE, emit_intrinsic(e, "llvm.trunc", y->type, REGS(y)), y);
}

// The special cases are C's.
Reg emit_pow(const Elementwise *math, Reg x, Reg y, bool approximate) {
    Emitter *e = math->emitter;
    Reg result = small_power(e, x, y);
    if (result) return result;
    Reg size = emit_abs(e, x), one = real_like(e, x, 1), fractional = is_fractional(e, y);
    result =
        emit_select(e, compare_real(e, CMP_EQ, size, 1), one, power_of_magnitude(math, size, y, approximate));
    Reg odd = emit_and(e, emit_not(e, fractional), is_fractional(e, mul_real(e, y, 0.5)));
    result = emit_select(e, odd, copy_sign(e, result, x), result);
    Reg negative = emit_and(e, compare_real(e, CMP_LT, x, 0), compare_real(e, CMP_GT, x, -INFINITY));
    result = emit_select(e, emit_and(e, negative, fractional), real_like(e, x, NAN), result);
    return emit_select(e, compare_real(e, CMP_EQ, y, 0), one, result);
}
