// Rounds doubles to the narrow floating-point types, and reads them back.
//
// All but f8e8m0 are sign, exponent and fraction with subnormals, and differ only in what their top codes
// mean, so one routine serves them from a table. Codes without the sign rise with the magnitude, which lets
// a carry out of the fraction step the exponent.
#include "support/scalar_float.h"

#include <math.h>

enum { F64_FRACTION_BITS = 52, F64_BIAS = 1023, E8M0_BIAS = 127, E8M0_NAN = 0xFF };

typedef struct Format {
    int exponent_bits, fraction_bits;
    int padding_bits; // zeros below the fraction
    uint32_t largest; // the code of the largest finite value
    uint32_t from_overflow, from_infinity, from_nan;
} Format;

static const Format formats[DT_COUNT] = {
    [DT_F4E2M1] = {2, 1, 0, 0x7, 0x7, 0x7, 0x7},
    [DT_F8E4M3] = {4, 3, 0, 0x7E, 0x7E, 0x7E, 0x7F},
    [DT_F8E5M2] = {5, 2, 0, 0x7B, 0x7B, 0x7C, 0x7F},
    [DT_F16] = {5, 10, 0, 0x7BFF, 0x7C00, 0x7C00, 0x7E00},
    [DT_BF16] = {8, 7, 0, 0x7F7F, 0x7F80, 0x7F80, 0x7FC0},
    [DT_TF32] = {8, 10, 13, 0x3FBFF, 0x3FC00, 0x3FC00, 0x3FE00},
};

static int bias_of(const Format *format) { return (1 << (format->exponent_bits - 1)) - 1; }
static int sign_place(const Format *format) { return format->exponent_bits + format->fraction_bits; }
static double power_of_two(int exponent) {
    return f64_from_bits((uint64_t)(exponent + F64_BIAS) << F64_FRACTION_BITS);
}

static uint64_t shift_to_nearest_even(uint64_t value, int count) {
    if (count > F64_FRACTION_BITS + 1) return 0;
    return (value + ((uint64_t)1 << (count - 1)) - 1 + (value >> count & 1)) >> count;
}

static uint64_t round_magnitude(const Format *format, double magnitude) {
    const uint64_t leading_one = (uint64_t)1 << F64_FRACTION_BITS;
    uint64_t bits = f64_bits(magnitude);
    uint64_t significand = (bits & (leading_one - 1)) | leading_one;
    int exponent = (int)(bits >> F64_FRACTION_BITS) - F64_BIAS + bias_of(format);
    int dropped = F64_FRACTION_BITS - format->fraction_bits;
    if (exponent < 1) return shift_to_nearest_even(significand, dropped + 1 - exponent);
    uint64_t code =
        ((uint64_t)(exponent - 1) << format->fraction_bits) + shift_to_nearest_even(significand, dropped);
    return code > format->largest ? format->from_overflow : code;
}

static Scalar encode_narrow(const Format *format, double value) {
    if (isnan(value)) return (Scalar)format->from_nan << format->padding_bits;
    uint64_t code = isinf(value) ? format->from_infinity : round_magnitude(format, fabs(value));
    return (code | (uint64_t)(signbit(value) != 0) << sign_place(format)) << format->padding_bits;
}

static double decode_narrow(const Format *format, Scalar bits) {
    uint32_t code = (uint32_t)bits & ((1u << sign_place(format)) - 1);
    int exponent = (int)(code >> format->fraction_bits);
    uint32_t significand = code & ((1u << format->fraction_bits) - 1);
    if (exponent) significand |= 1u << format->fraction_bits;
    double magnitude =
        significand * power_of_two((exponent ? exponent : 1) - bias_of(format) - format->fraction_bits);
    if (code > format->largest) magnitude = code == format->from_infinity ? INFINITY : NAN;
    return bits >> sign_place(format) & 1 ? -magnitude : magnitude;
}

// The least power of two that is not below `value`, from 2^-127 to 2^127.
static Scalar encode_scale(double value) {
    if (isnan(value)) return E8M0_NAN;
    if (value <= power_of_two(-E8M0_BIAS)) return 0;
    if (value >= power_of_two(E8M0_BIAS)) return E8M0_NAN - 1;
    return ((f64_bits(value) - 1) >> F64_FRACTION_BITS) + 1 - F64_BIAS + E8M0_BIAS;
}

Scalar float_encode(DType dtype, double value) {
    switch (dtype) {
    case DT_F64: return f64_bits(value);
    case DT_F32: return f32_bits((float)value);
    case DT_F8E8M0: return encode_scale(value);
    default: return encode_narrow(&formats[dtype], value);
    }
}

double float_decode(DType dtype, Scalar bits) {
    switch (dtype) {
    case DT_F64: return f64_from_bits(bits);
    case DT_F32:
    case DT_TF32: return f32_from_bits(bits);
    case DT_BF16: return f32_from_bits(bits << 16);
    case DT_F8E8M0: return bits == E8M0_NAN ? NAN : power_of_two((int)bits - E8M0_BIAS);
    default: return decode_narrow(&formats[dtype], bits);
    }
}

double float_largest(DType dtype) {
    Scalar highest = scalar_highest(dtype);
    return scalar_to_double(dtype, isinf(scalar_to_double(dtype, highest)) ? highest - 1 : highest);
}
