// The language's arithmetic on single elements.
//
// Integers are computed in 64 bits and wrapped to their type. Floats are computed as doubles and rounded to
// their type, which for + - * / and sqrt on f32 is the IEEE result: a double has over twice the bits.
#include "support/scalar.h"

#include "support/integers.h"
#include "support/scalar_float.h"

#include <math.h>

static const struct {
    const char *name;
    int arity;
} functions[FN_COUNT] = {
#define X(constant, name, arity) {name, arity},
    FUNCTIONS(X)
#undef X
};

const char *fn_name(Fn fn) { return functions[fn].name; }
int fn_arity(Fn fn) { return functions[fn].arity; }

// Conversions

// The element whose encoding is the low bits of `bits`.
static Scalar wrap(DType dtype, uint64_t bits) {
    int unused = 64 - dtype_bits(dtype);
    if (dtype == DT_BOOL) return (uint8_t)bits != 0;
    if (dtype_is_signed(dtype)) return (Scalar)((int64_t)(bits << unused) >> unused);
    return bits << unused >> unused;
}

Scalar scalar_highest(DType dtype) {
    if (dtype_is_float(dtype)) return float_encode(dtype, INFINITY);
    if (dtype == DT_BOOL) return 1;
    return UINT64_MAX >> (64 - dtype_bits(dtype) + dtype_is_signed(dtype));
}

Scalar scalar_lowest(DType dtype) {
    if (dtype_is_float(dtype)) return float_encode(dtype, -INFINITY);
    return dtype_is_signed(dtype) ? ~scalar_highest(dtype) : 0;
}

double scalar_to_double(DType dtype, Scalar value) {
    if (dtype_is_float(dtype)) return float_decode(dtype, value);
    return dtype_is_signed(dtype) ? (double)(int64_t)value : (double)value;
}

Scalar scalar_from_double(DType dtype, double value) {
    if (dtype_is_float(dtype)) return float_encode(dtype, value);
    if (dtype == DT_BOOL) return value != 0;
    if (isnan(value)) return 0;
    Scalar lowest = scalar_lowest(dtype), highest = scalar_highest(dtype);
    if (value <= (double)(int64_t)lowest) return lowest;
    if (value >= (double)highest) return highest;
    return dtype_is_signed(dtype) ? (Scalar)(int64_t)value : (Scalar)value;
}

// Keeps a trace of the bits that a double cannot hold, so that a later rounding is the only one that counts.
static double round_to_odd(uint64_t magnitude) {
    const uint64_t excess = 0x7FF;
    if (magnitude >> 53 && magnitude & excess) magnitude = (magnitude & ~excess) | (excess + 1);
    return (double)magnitude;
}

static Scalar convert_integer(DType result, bool is_signed, Scalar value) {
    if (result == DT_BOOL) return value != 0;
    if (!dtype_is_float(result)) return wrap(result, value);
    bool negative = is_signed && (int64_t)value < 0;
    uint64_t magnitude = negative ? -value : value;
    double real = result == DT_F64 ? (double)magnitude : round_to_odd(magnitude);
    return float_encode(result, negative ? -real : real);
}

Scalar scalar_from_int(DType dtype, int64_t value) { return convert_integer(dtype, true, (Scalar)value); }

static Scalar convert(DType result, DType operand, Scalar value) {
    if (result == operand) return value;
    if (dtype_is_float(operand)) return scalar_from_double(result, float_decode(operand, value));
    return convert_integer(result, dtype_is_signed(operand), value);
}

// Integer functions. Their results are yet to be wrapped.

// A negative power is a fraction, which truncates to 0 unless the base is 1 or -1.
static uint64_t integer_power(bool is_signed, uint64_t base, uint64_t exponent) {
    if (is_signed && (int64_t)exponent < 0 && base != 1 && (int64_t)base != -1) return 0;
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) power *= base;
    return power;
}

static uint64_t integer_division(Fn fn, bool is_signed, uint64_t a, uint64_t b) {
    if (b == 0) return 0;
    if (fn == FN_FLOOR_DIV) return is_signed ? (uint64_t)floor_div((int64_t)a, (int64_t)b) : a / b;
    if (fn == FN_MOD) return is_signed ? (uint64_t)floor_mod((int64_t)a, (int64_t)b) : a % b;
    return is_signed ? (uint64_t)ceil_div((int64_t)a, (int64_t)b) : a / b + (a % b != 0);
}

static uint64_t integer_function(Fn fn, DType dtype, uint64_t a, uint64_t b) {
    bool is_signed = dtype_is_signed(dtype);
    bool less = is_signed ? (int64_t)a < (int64_t)b : a < b;
    bool negative = is_signed && (int64_t)a < 0;
    bool shifts_all_out = b >= (uint64_t)dtype_bits(dtype);
    switch (fn) {
    case FN_ADD: return a + b;
    case FN_SUB: return a - b;
    case FN_MUL: return a * b;
    case FN_FLOOR_DIV:
    case FN_CEIL_DIV:
    case FN_MOD: return integer_division(fn, is_signed, a, b);
    case FN_POW: return integer_power(is_signed, a, b);
    case FN_NEG: return -a;
    case FN_ABS: return negative ? -a : a;
    case FN_MIN: return less ? a : b;
    case FN_MAX: return less ? b : a;
    case FN_AND: return a & b;
    case FN_OR: return a | b;
    case FN_XOR: return a ^ b;
    case FN_NOT: return dtype == DT_BOOL ? !a : ~a;
    case FN_SHL: return shifts_all_out ? 0 : a << b;
    case FN_SHR:
        if (shifts_all_out) return negative ? UINT64_MAX : 0;
        return negative ? ~(~a >> b) : a >> b;
    case FN_EQ: return a == b;
    case FN_NE: return a != b;
    case FN_LT: return less;
    case FN_LE: return less || a == b;
    default: return a;
    }
}

// Float functions. `//` and `%` are NumPy's: both come from the exact remainder.

static double float_modulo(double a, double b) {
    double rest = fmod(a, b);
    if (rest == 0) return copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

static double float_floor_division(double a, double b) {
    if (b == 0) return a / b;
    double rest = fmod(a, b);
    double quotient = nearbyint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
    return quotient == 0 ? copysign(0, a / b) : quotient;
}

// The argument of exp is never positive, so that nothing overflows.
static double sigmoid(double x) {
    double small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

static double float_function(Fn fn, double a, double b) {
    switch (fn) {
    case FN_ADD: return a + b;
    case FN_SUB: return a - b;
    case FN_MUL: return a * b;
    case FN_DIV: return a / b;
    case FN_FLOOR_DIV: return float_floor_division(a, b);
    case FN_MOD: return float_modulo(a, b);
    case FN_POW: return pow(a, b);
    case FN_NEG: return -a;
    case FN_ABS: return fabs(a);
    case FN_MIN: return isnan(a) || a < b ? a : b;
    case FN_MAX: return isnan(a) || a > b ? a : b;
    case FN_FLOOR: return floor(a);
    case FN_CEIL: return ceil(a);
    case FN_ROUND: return nearbyint(a);
    case FN_TRUNC: return trunc(a);
    case FN_SQRT: return sqrt(a);
    case FN_RSQRT: return 1 / sqrt(a);
    case FN_EXP: return exp(a);
    case FN_EXP2: return exp2(a);
    case FN_EXPM1: return expm1(a);
    case FN_LOG: return log(a);
    case FN_LOG2: return log2(a);
    case FN_LOG1P: return log1p(a);
    case FN_SIN: return sin(a);
    case FN_COS: return cos(a);
    case FN_TANH: return tanh(a);
    case FN_SIGMOID: return sigmoid(a);
    case FN_ERF: return erf(a);
    case FN_ATAN2: return atan2(a, b);
    default: return NAN;
    }
}

static Scalar apply_to_floats(Fn fn, DType dtype, const Scalar *arguments) {
    double a = float_decode(dtype, arguments[0]);
    double b = fn_arity(fn) > 1 ? float_decode(dtype, arguments[1]) : 0;
    switch (fn) {
    case FN_EQ: return a == b;
    case FN_NE: return a != b;
    case FN_LT: return a < b;
    case FN_LE: return a <= b;
    case FN_FMA:
        if (dtype == DT_F64) return f64_bits(fma(a, b, f64_from_bits(arguments[2])));
        return f32_bits(fmaf((float)a, (float)b, f32_from_bits(arguments[2])));
    default: return float_encode(dtype, float_function(fn, a, b));
    }
}

Scalar scalar_apply(Fn fn, DType result, DType operand, const Scalar *arguments) {
    if (fn == FN_SELECT) return arguments[arguments[0] ? 1 : 2];
    if (fn == FN_CONVERT) return convert(result, operand, arguments[0]);
    if (fn == FN_BITCAST) return wrap(result, arguments[0]);
    if (dtype_is_float(operand)) return apply_to_floats(fn, operand, arguments);
    return wrap(result, integer_function(fn, operand, arguments[0], fn_arity(fn) > 1 ? arguments[1] : 0));
}

// Memory

Scalar scalar_load(DType dtype, const void *data, int64_t index) {
    const uint8_t *bytes = data;
    uint64_t bits = 0;
    switch (dtype_bits(dtype)) {
    case 4: bits = bytes[index >> 1] >> (index & 1) * 4; break;
    case 8: bits = bytes[index]; break;
    case 16: memcpy(&bits, bytes + index * 2, 2); break;
    case 32: memcpy(&bits, bytes + index * 4, 4); break;
    default: memcpy(&bits, bytes + index * 8, 8); break;
    }
    return wrap(dtype, bits);
}

void scalar_store(DType dtype, void *data, int64_t index, Scalar value) {
    uint8_t *bytes = data;
    int shift = (int)(index & 1) * 4;
    switch (dtype_bits(dtype)) {
    case 4:
        bytes[index >> 1] = (uint8_t)((bytes[index >> 1] & 0xF0 >> shift) | (value & 0xF) << shift);
        break;
    case 8: bytes[index] = (uint8_t)value; break;
    case 16: memcpy(bytes + index * 2, &value, 2); break;
    case 32: memcpy(bytes + index * 4, &value, 4); break;
    default: memcpy(bytes + index * 8, &value, 8); break;
    }
}
