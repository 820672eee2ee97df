// `.to` between any two types.
//
// Narrow floats are reached from f32 alone. A source that f32 cannot hold is first rounded to odd, which
// keeps a trace of the lost bits, so that the second rounding is the only one that counts.
#include "codegen/elementwise/internal.h"

enum { F32_FRACTION_BITS = 23, F32_BIAS = 127, F32_NAN = 0x7FC00000 };

static bool is_narrow_float(DType dtype) {
    return dtype_is_float(dtype) && dtype != DT_F32 && dtype != DT_F64;
}
static Reg to_i32(Emitter *e, Reg x) { return emit_zext(e, x, type_int(e, 32)); }
static Reg widen_half(Emitter *e, Reg bits) {
    return emit_float_resize(e, real_of(e, bits), type_float(e, 32));
}

// Moves a small float's fields to an f16's places, where its subnormals stay subnormal, and corrects the
// bias.
static Reg decode_through_half(Emitter *e, Reg x, int exponent_bits, int fraction_bits) {
    int sign_place = exponent_bits + fraction_bits;
    Reg top = emit_shl_int(e, emit_zext(e, x, type_int(e, 16)), 15 - sign_place);
    int magnitude = ((1 << sign_place) - 1) << (10 - fraction_bits);
    Reg half = emit_and_int(e, emit_ashr_int(e, top, 5 - exponent_bits), 0x8000 | magnitude);
    return mul_real(e, widen_half(e, half), ldexp(1, 16 - (1 << (exponent_bits - 1))));
}

static Reg decode(Emitter *e, Reg x, DType from) {
    Reg nan = emit_float(e, type_float(e, 32), NAN);
    switch (from) {
    case DT_F16: return widen_half(e, x);
    case DT_BF16: return real_of(e, emit_shl_int(e, to_i32(e, x), 16));
    case DT_F8E5M2: return widen_half(e, emit_shl_int(e, emit_zext(e, x, type_int(e, 16)), 8));
    case DT_F8E4M3:
        return emit_select(e, emit_compare_int(e, CMP_EQ, emit_and_int(e, x, 0x7F), 0x7F), nan,
                           decode_through_half(e, x, 4, 3));
    case DT_F4E2M1: return decode_through_half(e, x, 2, 1);
    case DT_F8E8M0: {
        Reg power = emit_umax(e, emit_shl_int(e, to_i32(e, x), F32_FRACTION_BITS), emit_i32(e, 1 << 22));
        return emit_select(e, emit_compare_int(e, CMP_EQ, x, 0xFF), nan, real_of(e, power));
    }
    default: return x;
    }
}

// Rounds to nearest even at `dropped` bits from the bottom, and leaves rubbish in those.
static Reg round_bits(Emitter *e, Reg bits, int dropped) {
    Reg odd = emit_and_int(e, emit_lshr_int(e, bits, dropped), 1);
    return emit_add(e, emit_add_int(e, bits, (1 << (dropped - 1)) - 1), odd);
}

static Reg shorten_fraction(Emitter *e, Reg x, int dropped) {
    return emit_select(e, is_nan(e, x), emit_i32(e, F32_NAN), round_bits(e, bits_of(e, x), dropped));
}

typedef struct SmallFormat {
    int exponent_bits, fraction_bits;
    double largest;
    int infinity; // its code; 0 if it saturates
} SmallFormat;

static Reg encode_small(Emitter *e, Reg x, SmallFormat format) {
    int bias = (1 << (format.exponent_bits - 1)) - 1, dropped = F32_FRACTION_BITS - format.fraction_bits;
    int sign_place = format.exponent_bits + format.fraction_bits;
    Reg magnitude = emit_abs(e, x), finite = at_most(e, magnitude, format.largest);
    Reg normal = emit_add_int(e, emit_lshr_int(e, round_bits(e, bits_of(e, finite), dropped), dropped),
                              -((F32_BIAS - bias) << format.fraction_bits));
    // The sum's last place is the format's smallest step.
    Reg subnormal = bits_of(e, add_real(e, finite, ldexp(1, dropped + 1 - bias)));
    Reg code = emit_select(e, compare_real(e, CMP_LT, finite, ldexp(1, 1 - bias)), subnormal, normal);
    if (format.infinity)
        code =
            emit_select(e, compare_real(e, CMP_EQ, magnitude, INFINITY), emit_i32(e, format.infinity), code);
    code = emit_or(e, code, emit_shl_int(e, emit_lshr_int(e, bits_of(e, x), 31), sign_place));
    return emit_trunc(e, emit_select(e, is_nan(e, x), emit_i32(e, (1 << sign_place) - 1), code),
                      type_int(e, 8));
}

static Reg encode_scale(Emitter *e, Reg x) {
    Reg code =
        emit_lshr_int(e, emit_add_int(e, bits_of(e, x), (1 << F32_FRACTION_BITS) - 1), F32_FRACTION_BITS);
    code = emit_select(e, compare_real(e, CMP_LE, x, 0x1p-127), emit_i32(e, 0),
                       emit_umin(e, code, emit_i32(e, 0xFE)));
    return emit_trunc(e, emit_select(e, is_nan(e, x), emit_i32(e, 0xFF), code), type_int(e, 8));
}

static Reg encode(Emitter *e, Reg x, DType to) {
    switch (to) {
    case DT_F16: return bits_of(e, emit_float_resize(e, x, type_float(e, 16)));
    case DT_BF16: return emit_trunc(e, emit_lshr_int(e, shorten_fraction(e, x, 16), 16), type_int(e, 16));
    case DT_TF32: return real_of(e, emit_and_int(e, shorten_fraction(e, x, 13), -(1 << 13)));
    case DT_F8E4M3: return encode_small(e, x, (SmallFormat){4, 3, 448, 0});
    case DT_F8E5M2: return encode_small(e, x, (SmallFormat){5, 2, 57344, 0x7C});
    case DT_F4E2M1: return encode_small(e, x, (SmallFormat){2, 1, 6, 0});
    default: return encode_scale(e, x);
    }
}

static Reg f64_to_odd_f32(Emitter *e, Reg x) {
    Reg nearest = emit_float_resize(e, x, type_float(e, 32)), back = emit_float_resize(e, nearest, x->type);
    Reg too_far = emit_compare(e, CMP_GT, emit_abs(e, back), emit_abs(e, x));
    Reg truncated = emit_sub(e, bits_of(e, nearest), to_i32(e, too_far));
    return real_of(e, emit_or(e, truncated, to_i32(e, emit_compare(e, CMP_NE, back, x))));
}

// Makes a 64-bit integer fit an f64.
static Reg integer_to_odd(Emitter *e, Reg x, bool is_signed) {
    const int64_t excess = 0x7FF;
    Reg odd = emit_and_int(e, emit_or(e, x, emit_add_int(e, emit_and_int(e, x, excess), excess)), ~excess);
    return emit_select(e, emit_compare_int(e, CMP_UGT, is_signed ? emit_abs(e, x) : x, (int64_t)1 << 53), odd,
                       x);
}

static Reg from_integer(const Elementwise *math, Reg x, DType from, DType to) {
    Emitter *e = math->emitter;
    bool is_signed = dtype_is_signed(from);
    Reg (*resize)(Emitter *, Reg, Type) = is_signed ? emit_sext : emit_zext;
    if (to == DT_BOOL) return emit_compare_int(e, CMP_NE, x, 0);
    if (dtype_is_integer(to)) return emit_from_memory(e, to, resize(e, x, type_of(e, to, 0)));
    if (dtype_bits(from) < 32)
        return emit_convert(
            math, emit_int_to_float(e, resize(e, x, type_int(e, 32)), type_float(e, 32), true), DT_F32, to);
    if (!is_narrow_float(to)) return emit_int_to_float(e, x, type_of(e, to, 0), is_signed);
    // The other narrow types overflow long before f32 is inexact.
    if (to != DT_BF16 && to != DT_TF32 && to != DT_F8E8M0)
        return emit_convert(math, emit_int_to_float(e, x, type_float(e, 32), is_signed), DT_F32, to);
    if (dtype_bits(from) == 64) x = integer_to_odd(e, x, is_signed);
    return emit_convert(math, emit_int_to_float(e, x, type_float(e, 64), is_signed), DT_F64, to);
}

static Reg to_integer(Emitter *e, Reg x, DType to) {
    int value_bits = dtype_bits(to) - dtype_is_signed(to), precision = format_of(x).fraction_bits + 1;
    double limit = ldexp(1, value_bits);
    double highest = limit - ldexp(1, value_bits > precision ? value_bits - precision : 0);
    Reg number = emit_select(e, is_nan(e, x), real_like(e, x, 0), x);
    Reg clamped = at_least(e, at_most(e, number, highest), dtype_is_signed(to) ? -limit : 0);
    Reg whole = emit_float_to_int(e, clamped, type_of(e, dtype_wide(to), 0), dtype_is_signed(dtype_wide(to)));
    if (value_bits > precision)
        whole =
            emit_select(e, compare_real(e, CMP_GE, x, limit), emit_scalar(e, to, scalar_highest(to)), whole);
    return emit_trunc(e, whole, type_of(e, to, 0));
}

Reg emit_conversion(const Elementwise *math, Reg x, DType from, DType to) {
    Emitter *e = math->emitter;
    if (from == to) return x;
    if (!dtype_is_float(from)) return from_integer(math, x, from, to);
    if (is_narrow_float(from))
        return to == DT_F32 ? decode(e, x, from)
                            : emit_convert(math, emit_convert(math, x, from, DT_F32), DT_F32, to);
    if (to == DT_BOOL) return compare_real(e, CMP_NE, x, 0);
    if (dtype_is_integer(to)) return to_integer(e, x, to);
    if (!is_narrow_float(to)) return emit_float_resize(e, x, type_of(e, to, 0));
    return from == DT_F32 ? encode(e, x, to) : emit_convert(math, f64_to_odd_f32(e, x), DT_F32, to);
}
