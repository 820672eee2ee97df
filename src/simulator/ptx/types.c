#include "simulator/ptx/types.h"

#include <immintrin.h>
#include <math.h>

const TypeFacts type_facts[TYPE_COUNT] = {
#define X(constant, name, bits, kind, element, exponent, fraction) \
    {name, bits, KIND_##kind, TYPE_##element, exponent, fraction},
    PTX_TYPES(X)
#undef X
};

enum { TF32_UNUSED_BITS = 13, DOUBLE_FRACTION_BITS = 52, DOUBLE_BIAS = 1023 };

Type type_named(const char *name) {
    for (Type type = TYPE_PRED; type < TYPE_COUNT; type++)
        if (name[0] == type_facts[type].name[0] && strcmp(name, type_facts[type].name) == 0) return type;
    return TYPE_NONE;
}

double float_decode(Type type, uint64_t bits) {
    switch (type) {
    case TYPE_F64: return double_from_bits(bits);
    case TYPE_F32: return float_from_bits((uint32_t)bits);
    case TYPE_TF32: return float_from_bits((uint32_t)bits >> TF32_UNUSED_BITS << TF32_UNUSED_BITS);
    case TYPE_BF16: return float_from_bits((uint32_t)bits << 16);
    case TYPE_F16: return _cvtsh_ss((uint16_t)bits);
    case TYPE_E5M2: return _cvtsh_ss((uint16_t)(bits << 8));
    default: // e4m3 is an f16 with one exponent bit fewer, and so a bias that is less by 8
        if ((bits & 0x7F) == 0x7F) return NAN;
        return 256.0 * _cvtsh_ss((uint16_t)((bits & 0x80) << 8 | (bits & 0x7F) << 7));
    }
}

static bool rounds_outward(Rounding rounding, bool negative, uint64_t kept, uint64_t lost, uint64_t half) {
    switch (rounding) {
    case ROUND_NEAREST: return lost > half || (lost == half && (kept & 1));
    case ROUND_AWAY: return lost >= half;
    case ROUND_DOWN: return lost && negative;
    case ROUND_UP: return lost && !negative;
    default: return false;
    }
}

// The exponent and fraction fields of a value that is not NaN, with no upper limit on the exponent.
static uint64_t round_magnitude(const TypeFacts *format, double value, Rounding rounding) {
    uint64_t bits = bits_of_double(fabs(value));
    int field = (int)(bits >> DOUBLE_FRACTION_BITS);
    uint64_t significand = (bits & low_bits(DOUBLE_FRACTION_BITS)) | (uint64_t)(field != 0)
                                                                         << DOUBLE_FRACTION_BITS;
    int exponent = field - DOUBLE_BIAS + (1 << (format->exponent_bits - 1)) - 1;
    int shift = DOUBLE_FRACTION_BITS - format->fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    if (shift > 60) shift = 60;
    uint64_t kept = significand >> shift;
    kept +=
        rounds_outward(rounding, signbit(value), kept, significand & low_bits(shift), 1ULL << (shift - 1));
    return kept + (exponent < 1 ? 0 : (uint64_t)(exponent - 1) << format->fraction_bits);
}

static uint64_t encode_narrow(Type type, double value, Rounding rounding, bool finite) {
    const TypeFacts *format = &type_facts[type];
    int width = format->exponent_bits + format->fraction_bits;
    int padding = format->bits - 1 - width;
    if (isnan(value)) return low_bits(width) << padding;
    uint64_t infinity = low_bits(format->exponent_bits) << format->fraction_bits;
    uint64_t largest = type == TYPE_E4M3 ? 0x7E : infinity - 1;
    uint64_t magnitude = round_magnitude(format, value, rounding);
    bool negative = signbit(value);
    if (magnitude > largest) {
        bool inward = rounding == ROUND_ZERO || rounding == (negative ? ROUND_UP : ROUND_DOWN);
        magnitude = finite || (inward && !isinf(value)) ? largest : largest + 1;
    }
    return ((uint64_t)negative << width | magnitude) << padding;
}

uint64_t float_encode(Type type, double value, Rounding rounding) {
    if (type == TYPE_F64) return bits_of_double(value);
    if (type == TYPE_F32 && rounding == ROUND_NEAREST && !isnan(value)) return bits_of_float((float)value);
    return encode_narrow(type, value, rounding, false);
}

uint64_t float_encode_finite(Type type, double value, Rounding rounding) {
    return encode_narrow(type, value, rounding, true);
}

uint64_t flush_subnormal(Type type, uint64_t bits) {
    const TypeFacts *format = &type_facts[type];
    bool subnormal = (bits >> format->fraction_bits & low_bits(format->exponent_bits)) == 0;
    return subnormal ? bits & 1ULL << (format->bits - 1) : bits;
}
