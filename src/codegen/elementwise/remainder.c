// `//` and `%` on floats, which both come from the exact remainder, as NumPy's do. They work in f64.
#include "codegen/elementwise/internal.h"

enum { FRACTION_BITS = 52, SPARE_BITS = 11 };

// Subnormals have the exponent 1, and no leading one.
static Reg split(Emitter *e, Reg x, Reg *exponent) {
    *exponent = emit_umax(e, emit_lshr_int(e, bits_of(e, x), FRACTION_BITS), emit_i64(e, 1));
    return emit_sub(e, bits_of(e, x), emit_shl_int(e, emit_add_int(e, *exponent, -1), FRACTION_BITS));
}

// Long division of the significands, for finite a > b > 0.
static void emit_long_remainder(Emitter *e, const Reg *inputs, Reg *outputs) {
    Reg high_exponent, low_exponent;
    Reg dividend = split(e, inputs[0], &high_exponent), divisor = split(e, inputs[1], &low_exponent);
    Reg rest = emit_urem(e, dividend, divisor);
    Loop *loop = emit_for(e, low_exponent, high_exponent, emit_i64(e, SPARE_BITS), 1, &rest);
    Reg count = emit_smin(e, emit_sub(e, high_exponent, loop_index(loop)), emit_i64(e, SPARE_BITS));
    rest = emit_urem(e, emit_shl(e, rest, count), divisor);
    emit_end_loop(e, loop, &rest);
    Type f64 = inputs[0]->type;
    Reg unit = emit_fdiv(e, inputs[1], emit_int_to_float(e, divisor, f64, true));
    outputs[0] = emit_mul(e, emit_int_to_float(e, rest, f64, true), unit);
}

// C's fmod. A quotient that fits the significand is at most 1 too large, and the fma is exact.
static Reg truncated_remainder(Emitter *e, Reg signed_a, Reg signed_b) {
    static const RareRoutine long_remainder = {"tile_long_remainder", 2, 1, emit_long_remainder};
    Reg a = emit_abs(e, signed_a), b = emit_abs(e, signed_b);
    Reg quotient = emit_intrinsic(e, "llvm.trunc", a->type, REGS(emit_fdiv(e, a, b)));
    Reg rest = emit_fma(e, emit_neg(e, quotient), b, a);
    rest = emit_select(e, compare_real(e, CMP_LT, rest, 0), emit_add(e, rest, b), rest);
    Reg ordinary = emit_and(e, compare_real(e, CMP_LT, a, INFINITY), compare_real(e, CMP_GT, b, 0));
    patch_rare_lanes(e, &long_remainder, emit_and(e, ordinary, compare_real(e, CMP_GE, quotient, 0x1p52)),
                     (Reg[]){a, b}, &rest);
    return copy_sign(e, emit_select(e, emit_compare(e, CMP_LT, a, b), a, rest), signed_a);
}

static Reg has_other_sign(Emitter *e, Reg rest, Reg b) {
    Reg differs = emit_xor(e, compare_real(e, CMP_LT, rest, 0), compare_real(e, CMP_LT, b, 0));
    return emit_and(e, compare_real(e, CMP_NE, rest, 0), differs);
}

static Reg widen(Emitter *e, Reg x) { return emit_float_resize(e, x, type_float(e, 64)); }

Reg emit_float_modulo(Emitter *e, Reg a, Reg b) {
    Reg rest = emit_float_resize(e, truncated_remainder(e, widen(e, a), widen(e, b)), a->type);
    return copy_sign(e, emit_select(e, has_other_sign(e, rest, b), emit_add(e, rest, b), rest), b);
}

Reg emit_float_floor_division(Emitter *e, Reg a, Reg b) {
    Type type = a->type;
    a = widen(e, a);
    b = widen(e, b);
    Reg rest = truncated_remainder(e, a, b), plain = emit_fdiv(e, a, b);
    Reg whole = emit_intrinsic(e, "llvm.roundeven", a->type, REGS(emit_fdiv(e, emit_sub(e, a, rest), b)));
    whole = copy_sign(e, emit_select(e, has_other_sign(e, rest, b), add_real(e, whole, -1), whole), plain);
    return emit_float_resize(e, emit_select(e, compare_real(e, CMP_EQ, b, 0), plain, whole), type);
}
