// Integer arithmetic, and the entry for the opcodes that floats share with it.
#include "simulator/instructions/instructions.h"

typedef enum ProductPart { PRODUCT_LOW, PRODUCT_HIGH, PRODUCT_WIDE } ProductPart;
enum { CARRY_IN = 1, CARRY_OUT = 2, CARRY_SUBTRACTS = 4 };

void decode_lanewise(Decoder *decoder, Type type, int count, LaneFunction function) {
    decoder->instruction.type = type;
    next_result(decoder, type);
    for (int i = 0; i < count; i++) next_source(decoder, type);
    compute_with(decoder, function);
}

static __int128 integer_value(Type type, uint64_t bits) {
    return type_is_signed(type) ? (__int128)(int64_t)extend(type, bits) : (__int128)extend(type, bits);
}

static uint64_t finish_integer(const Instruction *instruction, __int128 value) {
    if (instruction->flags & FLAG_RELU && value < 0) return 0;
    if (!(instruction->flags & FLAG_SATURATE)) return (uint64_t)value;
    return (uint64_t)(value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : value);
}

// Defines a lane function of the values `a` and `b`, which also serves packed pairs.
#define INTEGER_FUNCTION(name, expression)                                                         \
    static uint64_t name(const Instruction *instruction, const uint64_t *sources) {                \
        Type type = type_element(instruction->type);                                               \
        uint64_t result = 0;                                                                       \
        for (int at = 0; at < type_bits(instruction->type); at += type_bits(type)) {               \
            __int128 a = integer_value(type, sources[0] >> at);                                    \
            __attribute__((unused)) __int128 b = integer_value(type, sources[1] >> at);            \
            result |= (finish_integer(instruction, expression) & low_bits(type_bits(type))) << at; \
        }                                                                                          \
        return result;                                                                             \
    }

INTEGER_FUNCTION(add_integers, a + b)
INTEGER_FUNCTION(subtract_integers, a - b)
INTEGER_FUNCTION(divide_integers, b ? a / b : -1)
INTEGER_FUNCTION(integer_remainder, b ? a % b : -1)
INTEGER_FUNCTION(least_integer, a < b ? a : b)
INTEGER_FUNCTION(greatest_integer, a > b ? a : b)
INTEGER_FUNCTION(negate_integer, -a)
INTEGER_FUNCTION(integer_magnitude, a < 0 ? -a : a)

static uint64_t multiply_add(const Instruction *instruction, const uint64_t *sources) {
    Type type = instruction->type;
    unsigned __int128 product = (unsigned __int128)integer_value(type, sources[0]) *
                                (unsigned __int128)integer_value(type, sources[1]);
    return (uint64_t)(product >> (instruction->variant == PRODUCT_HIGH ? type_bits(type) : 0)) + sources[2];
}

static uint64_t dot_of_bytes(const Instruction *instruction, const uint64_t *sources) {
    Type left = type_is_signed(instruction->type) ? TYPE_S8 : TYPE_U8;
    Type right = type_is_signed(instruction->source_type) ? TYPE_S8 : TYPE_U8;
    uint64_t sum = sources[2];
    for (int at = 0; at < 32; at += 8)
        sum += extend(left, sources[0] >> at) * extend(right, sources[1] >> at);
    return sum;
}

static Step run_with_carry(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    int bits = type_bits(instruction->type), variant = instruction->variant;
    FOR_EACH_LANE(lane, lanes) {
        __int128 left = read_lane(warp, instruction->operands[1], lane) & low_bits(bits);
        __int128 right = read_lane(warp, instruction->operands[2], lane) & low_bits(bits);
        right += variant & CARRY_IN ? warp->carry >> lane & 1 : 0;
        __int128 result = variant & CARRY_SUBTRACTS ? left - right : left + right;
        write_lane(warp, instruction->operands[0], lane, (uint64_t)result);
        if (variant & CARRY_OUT)
            warp->carry = (warp->carry & ~(1ULL << lane)) | (LaneMask)(result >> bits & 1) << lane;
    }
    return STEP_NEXT;
}

// Takes the type, and decodes the instruction if that is a float.
static bool decoded_as_float(Decoder *decoder) {
    decoder->instruction.type = take_type(decoder);
    if (type_is_float(decoder->instruction.type)) decode_float_arithmetic(decoder);
    return type_is_float(decoder->instruction.type);
}

static void decode_sum(Decoder *decoder) {
    if (decoded_as_float(decoder)) return;
    Instruction *instruction = &decoder->instruction;
    bool subtracts = decoder->name[0] == 's';
    int carry = (decoder->name[3] == 'c' ? CARRY_IN : 0) | (take(decoder, "cc") ? CARRY_OUT : 0);
    take_flag(decoder, "sat", FLAG_SATURATE);
    decode_lanewise(decoder, instruction->type, 2, subtracts ? subtract_integers : add_integers);
    if (!carry) return;
    instruction->variant = carry | (subtracts ? CARRY_SUBTRACTS : 0);
    instruction->run = run_with_carry;
}

static void decode_product(Decoder *decoder) {
    if (decoded_as_float(decoder)) return;
    Type type = decoder->instruction.type;
    decoder->instruction.variant = expect_one_of(decoder, "lo hi wide");
    Type result = decoder->instruction.variant != PRODUCT_WIDE ? type
                  : type_bits(type) == 16                      ? TYPE_B32
                                                               : TYPE_B64;
    next_result(decoder, result);
    next_source(decoder, type);
    next_source(decoder, type);
    if (strcmp(decoder->name, "mad") == 0) next_source(decoder, result);
    compute_with(decoder, multiply_add);
}

static void decode_either_kind(Decoder *decoder, int count, LaneFunction function) {
    if (!decoded_as_float(decoder)) decode_lanewise(decoder, decoder->instruction.type, count, function);
}

static void decode_extreme(Decoder *decoder) {
    take_flag(decoder, "relu", FLAG_RELU);
    decode_either_kind(decoder, 2, strcmp(decoder->name, "min") == 0 ? least_integer : greatest_integer);
}

static void decode_div(Decoder *decoder) { decode_either_kind(decoder, 2, divide_integers); }
static void decode_rem(Decoder *decoder) { decode_either_kind(decoder, 2, integer_remainder); }
static void decode_neg(Decoder *decoder) { decode_either_kind(decoder, 1, negate_integer); }
static void decode_abs(Decoder *decoder) { decode_either_kind(decoder, 1, integer_magnitude); }

static void decode_float_only(Decoder *decoder) {
    if (!decoded_as_float(decoder)) refuse(decoder, "the type must be a float");
}

static void decode_dp4a(Decoder *decoder) {
    Type left = take_type(decoder);
    decoder->instruction.source_type = take_type(decoder);
    decode_lanewise(decoder, left, 3, dot_of_bytes);
}

const Opcode arithmetic_opcodes[] = {{"add", decode_sum, 0},
                                     {"sub", decode_sum, 0},
                                     {"addc", decode_sum, 0},
                                     {"subc", decode_sum, 0},
                                     {"mul", decode_product, 0},
                                     {"mad", decode_product, 0},
                                     {"fma", decode_float_only, 0},
                                     {"div", decode_div, 0},
                                     {"rem", decode_rem, 0},
                                     {"min", decode_extreme, 0},
                                     {"max", decode_extreme, 0},
                                     {"neg", decode_neg, 0},
                                     {"abs", decode_abs, 0},
                                     {"dp4a", decode_dp4a, 0},
                                     {"rcp", decode_float_only, 0},
                                     {"sqrt", decode_float_only, 0},
                                     {"rsqrt", decode_float_only, 0},
                                     {"ex2", decode_float_only, 0},
                                     {"lg2", decode_float_only, 0},
                                     {"sin", decode_float_only, 0},
                                     {"cos", decode_float_only, 0},
                                     {"tanh", decode_float_only, 0},
                                     {"copysign", decode_float_only, 0},
                                     {0}};
