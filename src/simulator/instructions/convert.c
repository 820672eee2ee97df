// cvt between every pair of types, and cvta between address spaces.
#include "simulator/instructions/instructions.h"

#include <math.h>

static __int128 clamp_to_type(Type type, __int128 value) {
    __int128 highest = low_bits(type_bits(type) - type_is_signed(type));
    __int128 lowest = type_is_signed(type) ? -highest - 1 : 0;
    return value < lowest ? lowest : value > highest ? highest : value;
}

static uint64_t integer_to_integer(const Instruction *instruction, const uint64_t *sources) {
    uint64_t value = extend(instruction->source_type, sources[0]);
    if (instruction->flags & FLAG_SATURATE)
        value = (uint64_t)clamp_to_type(
            instruction->type, type_is_signed(instruction->source_type) ? (__int128)(int64_t)value : value);
    return extend(instruction->type, value);
}

static uint64_t encode_result(const Instruction *instruction, double value) {
    Type type = type_element(instruction->type);
    value = clamp_float(instruction, value);
    uint64_t bits = (instruction->flags & FLAG_FINITE ? float_encode_finite
                                                      : float_encode)(type, value, instruction->rounding);
    return instruction->flags & FLAG_FLUSH && type == TYPE_F32 ? flush_subnormal(type, bits) : bits;
}

// A long double holds any 64-bit integer, so it tells which way the nearest double erred.
static uint64_t integer_to_float(const Instruction *instruction, const uint64_t *sources) {
    uint64_t bits = extend(instruction->source_type, sources[0]);
    long double exact =
        type_is_signed(instruction->source_type) ? (long double)(int64_t)bits : (long double)bits;
    double value = (double)exact;
    if (value == exact) return encode_result(instruction, value);
    bool too_large = value > exact;
    Rounding rounding = instruction->rounding;
    if (rounding == ROUND_ZERO) rounding = value > 0 ? ROUND_DOWN : ROUND_UP;
    // For a narrower type, rounding to odd makes the second rounding safe.
    bool moves = instruction->type == TYPE_F64 ? rounding == (too_large ? ROUND_DOWN : ROUND_UP)
                                               : !(bits_of_double(value) & 1);
    return encode_result(instruction, moves ? nextafter(value, too_large ? -INFINITY : INFINITY) : value);
}

static double read_float(const Instruction *instruction, uint64_t bits) {
    Type type = type_element(instruction->source_type);
    bits &= low_bits(type_bits(type));
    if (instruction->flags & FLAG_FLUSH && type == TYPE_F32) bits = flush_subnormal(type, bits);
    double value = float_decode(type, bits);
    if (!(instruction->flags & FLAG_INTEGRAL)) return value;
    switch (instruction->rounding) {
    case ROUND_ZERO: return trunc(value);
    case ROUND_DOWN: return floor(value);
    case ROUND_UP: return ceil(value);
    default: return nearbyint(value);
    }
}

static uint64_t float_to_integer(const Instruction *instruction, const uint64_t *sources) {
    double value = read_float(instruction, sources[0]);
    Type type = instruction->type;
    if (isnan(value)) {
        bool gives_top_bit = type_bits(type) == 64 || instruction->source_type == TYPE_F64;
        return gives_top_bit ? extend(type, 1ULL << (type_bits(type) - 1)) : 0;
    }
    if (fabs(value) < 0x1p62) return (uint64_t)clamp_to_type(type, (int64_t)value);
    return (uint64_t)clamp_to_type(type, (__int128)fmax(-0x1p65, fmin(value, 0x1p65)));
}

// Most conversions give the canonical NaN. Those from f64, and .rna, keep what fits of the sign and the
// payload.
static void keep_nan(const Instruction *instruction, uint64_t source, uint64_t *result) {
    const TypeFacts *to = &type_facts[instruction->type];
    if (instruction->flags || !isnan(float_decode(instruction->source_type, source))) return;
    if (instruction->rounding == ROUND_AWAY)
        *result = source & ~low_bits(23 - to->fraction_bits);
    else
        *result = source >> 63 << (to->bits - 1) |
                  low_bits(to->exponent_bits + 1) << (to->fraction_bits - 1) |
                  (source >> (52 - to->fraction_bits) & low_bits(to->fraction_bits));
}

static uint64_t float_to_float(const Instruction *instruction, const uint64_t *sources) {
    if (instruction->source_type == TYPE_BF16 && instruction->type == TYPE_F32 && !instruction->flags)
        return sources[0] << 16; // even a NaN keeps its bits
    uint64_t first = encode_result(instruction, read_float(instruction, sources[0]));
    if (instruction->source_type == TYPE_F64 || instruction->rounding == ROUND_AWAY)
        keep_nan(instruction, sources[0], &first);
    if (!type_is_packed(instruction->type)) return first;
    int half = type_bits(instruction->type) / 2;
    if (!type_is_packed(instruction->source_type))
        return first << half | encode_result(instruction, read_float(instruction, sources[1]));
    uint64_t upper = sources[0] >> type_bits(instruction->source_type) / 2;
    return encode_result(instruction, read_float(instruction, upper)) << half | first;
}

static void check_conversion_target(Decoder *decoder) {
    const Instruction *instruction = &decoder->instruction;
    Type to = type_element(instruction->type), from = type_element(instruction->source_type);
    bool to_fp8 = to == TYPE_E4M3 || to == TYPE_E5M2;
    if (to_fp8 || from == TYPE_E4M3 || from == TYPE_E5M2) require_architecture(decoder, 89);
    if (to_fp8 && !(instruction->flags & FLAG_FINITE)) refuse(decoder, "this needs .satfinite");
    if ((to == TYPE_BF16 && from != TYPE_F32) || (from == TYPE_BF16 && to != TYPE_F32) ||
        (to == TYPE_TF32 && instruction->rounding != ROUND_AWAY))
        require_architecture(decoder, 90);
}

static void decode_cvt(Decoder *decoder) {
    Instruction *instruction = &decoder->instruction;
    int integral = take_one_of(decoder, "rni rzi rmi rpi");
    if (integral >= 0) {
        instruction->flags |= FLAG_INTEGRAL;
        instruction->rounding = (Rounding)integral;
    } else if (!take_rounding(decoder) && take(decoder, "rna")) {
        instruction->rounding = ROUND_AWAY;
    }
    take_flag(decoder, "ftz", FLAG_FLUSH);
    take_flag(decoder, "sat", FLAG_SATURATE);
    take_flag(decoder, "satfinite", FLAG_FINITE);
    take_flag(decoder, "relu", FLAG_RELU);
    Type to = instruction->type = take_type(decoder), from = instruction->source_type = take_type(decoder);
    check_conversion_target(decoder);
    decoder->any_width = true;
    next_result(decoder, to);
    next_source(decoder, from);
    if (type_is_packed(to) && !type_is_packed(from)) next_source(decoder, from);
    if (type_is_float(from))
        compute_with(decoder, type_is_float(to) ? float_to_float : float_to_integer);
    else
        compute_with(decoder, type_is_float(to) ? integer_to_float : integer_to_integer);
}

static uint64_t move_address(const Instruction *instruction, const uint64_t *sources) {
    return sources[0] + (uint64_t)instruction->displacement;
}

static void decode_cvta(Decoder *decoder) {
    uint64_t window = space_window(take_space(decoder));
    decoder->instruction.displacement = (int64_t)(take(decoder, "to") ? -window : window);
    decode_lanewise(decoder, take_type(decoder), 1, move_address);
}

const Opcode convert_opcodes[] = {{"cvt", decode_cvt, 0}, {"cvta", decode_cvta, 0}, {0}};
