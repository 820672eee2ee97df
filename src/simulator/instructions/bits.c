// Logic, shifts, bit fields, comparisons and selection.
#include "simulator/instructions/instructions.h"

#include <math.h>

// A comparison is the set of outcomes for which it holds.
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
typedef enum Combination { COMBINE_NONE, COMBINE_AND, COMBINE_OR, COMBINE_XOR } Combination;
enum { SECOND_RESULT = 4 }; // beside a Combination

// Defines a lane function of the sources `a` to `d`, where `a` is extended from the type of `bits` bits.
#define BIT_FUNCTION(name, expression)                                                                   \
    static uint64_t name(const Instruction *instruction, const uint64_t *sources) {                      \
        __attribute__((unused)) Type type = instruction->type;                                           \
        __attribute__((unused)) uint64_t bits = (uint64_t)type_bits(type), a = extend(type, sources[0]), \
                                         b = sources[1], c = sources[2], d = sources[3];                 \
        return expression;                                                                               \
    }

static uint64_t shift_right_by(Type type, uint64_t value, uint64_t amount) {
    if (type_is_signed(type)) return (uint64_t)((int64_t)value >> (amount > 63 ? 63 : amount));
    return amount > 63 ? 0 : value >> amount;
}

static uint64_t extract_field(Type type, uint64_t value, uint64_t start, uint64_t length) {
    if (length == 0) return 0;
    uint64_t field = shift_right_by(type, value, start);
    return length >= 64 ? field : shift_right_by(type, field << (64 - length), 64 - length);
}

static uint64_t insert_field(uint64_t field, uint64_t into, uint64_t start, uint64_t length) {
    if (start > 63) return into;
    uint64_t mask = low_bits((int)length) << start;
    return (into & ~mask) | (field << start & mask);
}

static uint64_t reverse(uint64_t value, uint64_t bits) {
    uint64_t result = 0;
    for (uint64_t i = 0; i < bits; i++) result |= (value >> i & 1) << (bits - 1 - i);
    return result;
}

static uint64_t permute(uint64_t bytes, uint64_t selectors) {
    uint64_t result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        uint64_t byte = bytes >> 8 * (selectors & 7) & 0xFF;
        result |= (selectors & 8 ? (byte >> 7) * 0xFF : byte) << 8 * i;
    }
    return result;
}

static uint64_t look_up_bits(uint64_t a, uint64_t b, uint64_t c, uint64_t table) {
    uint64_t result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

static uint64_t highest_bit(const Instruction *instruction, uint64_t value) {
    if (type_is_signed(instruction->type) && (int64_t)value < 0) value = ~value;
    if (!value) return ~0ULL;
    int place = 63 - __builtin_clzll(value);
    return (uint64_t)(instruction->variant ? type_bits(instruction->type) - 1 - place : place);
}

// .wrap is variant 0, and .clamp is 1.
static uint64_t limited(const Instruction *instruction, uint64_t amount) {
    return !instruction->variant ? amount % 32 : amount > 32 ? 32 : amount;
}

BIT_FUNCTION(and_bits, (a & b))
BIT_FUNCTION(or_bits, a | b)
BIT_FUNCTION(xor_bits, a ^ b)
BIT_FUNCTION(not_bits, ~a)
BIT_FUNCTION(is_zero, a == 0)
BIT_FUNCTION(shift_left, b > 63 ? 0 : a << b)
BIT_FUNCTION(shift_right, shift_right_by(type, a, b))
BIT_FUNCTION(funnel_left, (b << 32 | a) << limited(instruction, c) >> 32)
BIT_FUNCTION(funnel_right, (b << 32 | a) >> limited(instruction, c))
BIT_FUNCTION(extract_bits, extract_field(type, a, b & 0xFF, c & 0xFF))
BIT_FUNCTION(insert_bits, insert_field(a, b, c & 0xFF, d & 0xFF))
BIT_FUNCTION(mask_bits, low_bits((int)limited(instruction, b)) << limited(instruction, a))
BIT_FUNCTION(extend_bits, extract_field(type, a, 0, limited(instruction, b)))
BIT_FUNCTION(count_ones, (uint64_t)__builtin_popcountll(a))
BIT_FUNCTION(count_leading_zeros, a ? (uint64_t)__builtin_clzll(a) + bits - 64 : bits)
BIT_FUNCTION(find_highest_bit, highest_bit(instruction, a))
BIT_FUNCTION(reverse_bits, reverse(a, bits))
BIT_FUNCTION(permute_bytes, permute(b << 32 | a, c))
BIT_FUNCTION(three_way_logic, look_up_bits(a, b, c, d))
BIT_FUNCTION(select_value, predicate_holds(c) ? a : b)

// Each letter of `operands` is t for the instruction's type, u for u32 or p for a predicate.
static void decode_with_operands(Decoder *decoder, const char *operands, LaneFunction function) {
    Type type = decoder->instruction.type = take_type(decoder);
    for (const char *letter = operands; *letter; letter++)
        (letter == operands ? next_result : next_source)(decoder, *letter == 't'   ? type
                                                                  : *letter == 'u' ? TYPE_U32
                                                                                   : TYPE_PRED);
    compute_with(decoder, function);
}

#define SIMPLE_DECODER(name, operands, function) \
    static void decode_##name(Decoder *decoder) { decode_with_operands(decoder, operands, function); }

SIMPLE_DECODER(and, "ttt", and_bits)
SIMPLE_DECODER(or, "ttt", or_bits)
SIMPLE_DECODER(xor, "ttt", xor_bits)
SIMPLE_DECODER(not, "tt", not_bits)
SIMPLE_DECODER(cnot, "tt", is_zero)
SIMPLE_DECODER(shl, "ttu", shift_left)
SIMPLE_DECODER(shr, "ttu", shift_right)
SIMPLE_DECODER(bfe, "ttuu", extract_bits)
SIMPLE_DECODER(bfi, "tttuu", insert_bits)
SIMPLE_DECODER(popc, "ut", count_ones)
SIMPLE_DECODER(clz, "ut", count_leading_zeros)
SIMPLE_DECODER(brev, "tt", reverse_bits)
SIMPLE_DECODER(prmt, "tttt", permute_bytes)
SIMPLE_DECODER(lop3, "ttttu", three_way_logic)
SIMPLE_DECODER(selp, "tttp", select_value)

static void decode_limited(Decoder *decoder, const char *operands, LaneFunction function) {
    decoder->instruction.variant = expect_one_of(decoder, "wrap clamp");
    decode_with_operands(decoder, operands, function);
}

static void decode_shf(Decoder *decoder) {
    decode_limited(decoder, "tttu", expect_one_of(decoder, "l r") ? funnel_right : funnel_left);
}

static void decode_bmsk(Decoder *decoder) { decode_limited(decoder, "tuu", mask_bits); }
static void decode_szext(Decoder *decoder) { decode_limited(decoder, "ttu", extend_bits); }

static void decode_bfind(Decoder *decoder) {
    decoder->instruction.variant = take(decoder, "shiftamt");
    decode_with_operands(decoder, "ut", find_highest_bit);
}

static int outcome(const Instruction *instruction, uint64_t a, uint64_t b) {
    Type type = type_element(instruction->type);
    a = extend(type, a), b = extend(type, b);
    if (type_is_signed(type)) return a == b ? EQUAL : (int64_t)a < (int64_t)b ? LESS : GREATER;
    if (!type_is_float(type)) return a == b ? EQUAL : a < b ? LESS : GREATER;
    if (instruction->flags & FLAG_FLUSH) a = flush_subnormal(type, a), b = flush_subnormal(type, b);
    double x = float_decode(type, a), y = float_decode(type, b);
    return x == y ? EQUAL : x < y ? LESS : x > y ? GREATER : UNORDERED;
}

// setp's second result is the comparison of the upper halves if the type is packed, and else the negation.
static uint64_t compare(const Instruction *instruction, const uint64_t *sources) {
    bool second = instruction->variant & SECOND_RESULT, packed = type_is_packed(instruction->type);
    int at = second && packed ? 16 : 0;
    bool holds = (outcome(instruction, sources[0] >> at, sources[1] >> at) & instruction->count) != 0;
    uint64_t result = predicate_of(holds != (second && !packed));
    switch (instruction->variant & ~SECOND_RESULT) {
    case COMBINE_AND: return result & sources[2];
    case COMBINE_OR: return result | sources[2];
    case COMBINE_XOR: return result ^ sources[2];
    default: return result;
    }
}

static void decode_setp(Decoder *decoder) {
    static const int unsigned_comparisons[] = {LESS, LESS | EQUAL, GREATER, GREATER | EQUAL};
    Instruction *instruction = &decoder->instruction;
    int place = take_one_of(decoder, "lo ls hi hs");
    instruction->count =
        place >= 0 ? unsigned_comparisons[place]
                   : 1 + expect_one_of(decoder, "lt eq le gt ne ge num nan ltu equ leu gtu neu geu");
    instruction->variant = 1 + take_one_of(decoder, "and or xor");
    instruction->type = take_type(decoder);
    if (type_element(instruction->type) == TYPE_BF16) require_architecture(decoder, 90);
    take_flag(decoder, "ftz", FLAG_FLUSH);
    const Argument *results = next_argument(decoder);
    Instruction common = *instruction;
    for (int second = results->kind == ARGUMENT_PAIR; second >= 0; second--) {
        *instruction = common;
        decoder->next_argument = 1;
        add_result(decoder, results->kind == ARGUMENT_PAIR ? &results->items[second] : results, TYPE_PRED);
        next_source(decoder, common.type);
        next_source(decoder, common.type);
        if (common.variant != COMBINE_NONE) next_source(decoder, TYPE_PRED);
        instruction->variant |= second ? SECOND_RESULT : 0;
        compute_with(decoder, compare);
        if (second) finish_instruction(decoder);
    }
}

static uint64_t classify(const Instruction *instruction, const uint64_t *sources) {
    double value = float_decode(instruction->type, sources[0]);
    bool subnormal = flush_subnormal(instruction->type, sources[0]) != sources[0];
    bool answers[] = {
        isfinite(value), isinf(value), !isnan(value), isnan(value), isfinite(value) && !subnormal, subnormal};
    return predicate_of(answers[instruction->variant]);
}

static void decode_testp(Decoder *decoder) {
    decoder->instruction.variant =
        expect_one_of(decoder, "finite infinite number notanumber normal subnormal");
    decode_with_operands(decoder, "pt", classify);
}

const Opcode bit_opcodes[] = {{"and", decode_and, 0},     {"or", decode_or, 0},
                              {"xor", decode_xor, 0},     {"not", decode_not, 0},
                              {"shl", decode_shl, 0},     {"shr", decode_shr, 0},
                              {"setp", decode_setp, 0},   {"selp", decode_selp, 0},
                              {"shf", decode_shf, 0},     {"bfe", decode_bfe, 0},
                              {"bfi", decode_bfi, 0},     {"prmt", decode_prmt, 0},
                              {"lop3", decode_lop3, 0},   {"popc", decode_popc, 0},
                              {"clz", decode_clz, 0},     {"brev", decode_brev, 0},
                              {"bfind", decode_bfind, 0}, {"bmsk", decode_bmsk, 0},
                              {"szext", decode_szext, 0}, {"cnot", decode_cnot, 0},
                              {"testp", decode_testp, 0}, {0}};
