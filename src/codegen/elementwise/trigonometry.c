// sin, cos and atan2.
//
// An angle is reduced to n pi/2 + r by three fused multiply-adds. Past the reach of those, it is multiplied
// in integers by just the bits of 2/pi that bear on n mod 4 and r, which is Payne and Hanek's method.
#include "codegen/elementwise/internal.h"

static const double half_pi_parts[2][3] = {
    {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50},
    {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110}};

// Selects from constants, since a table would need an address space that suits the target.
static Reg two_over_pi_word(Emitter *e, Reg index, int offset) {
    Reg word = emit_i64(e, 0);
    for (int i = offset; i < TWO_OVER_PI_WORDS; i++)
        word = emit_select(e, emit_compare_int(e, CMP_EQ, index, i - offset),
                           emit_i64(e, (int64_t)two_over_pi_words[i]), word);
    return word;
}

// Gives r, and n mod 4 as a float.
static void emit_large_reduction(Emitter *e, const Reg *inputs, Reg *outputs) {
    Type f64 = inputs[0]->type, i64 = type_int(e, 64), i128 = type_int(e, 128);
    const int64_t leading_one = (int64_t)1 << 52;
    Reg bits = bits_of(e, emit_abs(e, inputs[0]));
    Reg significand = emit_or_int(e, emit_and_int(e, bits, leading_one - 1), leading_one);
    // The place of the bit that, times the significand's last, is worth 2.
    Reg place = emit_add_int(e, emit_lshr_int(e, bits, 52), 62 - 1075);
    Reg words[4], low[3], high[3];
    for (int i = 0; i < 4; i++) words[i] = two_over_pi_word(e, emit_lshr_int(e, place, 6), i);
    for (int i = 0; i < 3; i++) {
        Reg window = emit_intrinsic(e, "llvm.fshl", i64, REGS(words[i], words[i + 1], place));
        Reg product = emit_mul(e, emit_zext(e, significand, i128), emit_zext(e, window, i128));
        low[i] = emit_trunc(e, product, i64);
        high[i] = emit_trunc(e, emit_lshr_int(e, product, 64), i64);
    }
    Reg bottom = emit_add(e, low[1], high[2]);
    Reg top = emit_add(e, emit_add(e, low[0], high[1]),
                       emit_zext(e, emit_compare(e, CMP_ULT, bottom, low[1]), i64));
    Reg quadrant =
        emit_int_to_float(e, emit_lshr_int(e, emit_add_int(e, top, (int64_t)1 << 61), 62), f64, true);
    Reg coarse = emit_int_to_float(e, emit_intrinsic(e, "llvm.fshl", i64, REGS(top, bottom, emit_i64(e, 2))),
                                   f64, true);
    Reg fine = emit_int_to_float(e, emit_shl_int(e, bottom, 2), f64, false);
    const double *half_pi = half_pi_parts[1];
    Reg rest = fma_real(e, coarse, half_pi[0] * 0x1p-64,
                        fma_real(e, coarse, half_pi[1] * 0x1p-64, mul_real(e, fine, half_pi[0] * 0x1p-128)));
    Reg sign = copy_sign(e, real_like(e, rest, 1), inputs[0]);
    outputs[0] = emit_mul(e, rest, sign);
    outputs[1] = emit_mul(e, quadrant, sign);
}

Reg emit_sine(Emitter *e, Fn fn, Reg x) {
    static const RareRoutine large_reduction = {"tile_reduce_angle", 1, 2, emit_large_reduction};
    Reg n = add_real(e, fma_real(e, x, M_2_PI, real_like(e, x, rounding_shifter(x))), -rounding_shifter(x));
    Reg reduced[] = {x, n}, size = emit_abs(e, x);
    for (int i = 0; i < 3; i++)
        reduced[0] = fma_real(e, n, -half_pi_parts[x->type->bits == 64][i], reduced[0]);
    Reg is_large = emit_and(e, compare_real(e, CMP_GT, size, by_width(x, 0x1p17, 0x1p40)),
                            compare_real(e, CMP_LT, size, INFINITY));
    patch_rare_lanes(e, &large_reduction, is_large, &x, reduced);

    Reg r = reduced[0], square = emit_mul(e, r, r);
    Reg quadrant = bits_of(e, add_real(e, reduced[1], rounding_shifter(x) + (fn == FN_COS)));
    Reg sine = emit_fma(e, emit_mul(e, r, square), evaluate(e, sin_polynomials, square), r);
    Reg cosine = emit_fma(e, square, evaluate(e, cos_polynomials, square), real_like(e, x, 1));
    Reg value = emit_select(e, emit_trunc(e, quadrant, type_int(e, 1)), cosine, sine);
    value = real_of(
        e, emit_xor(e, bits_of(e, value), emit_shl_int(e, emit_and_int(e, quadrant, 2), x->type->bits - 2)));
    return fn == FN_SIN ? emit_select(e, compare_real(e, CMP_EQ, x, 0), x, value) : value;
}

Reg emit_atan2(Emitter *e, Reg y, Reg x) {
    Reg rise = emit_abs(e, y), run = emit_abs(e, x), is_steep = emit_compare(e, CMP_GT, rise, run);
    Reg t = emit_fdiv(e, emit_select(e, is_steep, run, rise), emit_select(e, is_steep, rise, run));
    // Two zeros or two infinities have no quotient.
    Reg tie = emit_select(e, compare_real(e, CMP_EQ, run, 0), run, real_like(e, x, 1));
    t = emit_select(e, emit_compare(e, CMP_EQ, rise, run), tie, t);
    Reg square = emit_mul(e, t, t);
    Reg angle = emit_fma(e, emit_mul(e, t, square), evaluate(e, atan_polynomials, square), t);
    angle = emit_select(e, is_steep, emit_sub(e, real_like(e, x, M_PI_2), angle), angle);
    Reg is_behind = emit_compare_int(e, CMP_LT, bits_of(e, x), 0);
    return copy_sign(e, emit_select(e, is_behind, emit_sub(e, real_like(e, x, M_PI), angle), angle), y);
}
