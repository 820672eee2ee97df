// Float arithmetic in every format. Each operation is done in double precision and rounded once to its type.
//
// The .approx functions are as exact as the host's, so they are better than the hardware's.
#include "simulator/instructions/instructions.h"

#include <fenv.h>
#include <math.h>

typedef struct FloatOperation {
    const char *name;
    int arity;
    double (*apply)(const Instruction *instruction, double a, double b, double c);
} FloatOperation;

enum { APPROXIMATE = 1 }; // a variant

#define FLOAT_FUNCTION(name, expression)                                               \
    static double name(const Instruction *instruction, double a, double b, double c) { \
        (void)instruction, (void)b, (void)c;                                           \
        return expression;                                                             \
    }

// A narrow product is exact in double precision. Rounding the sum to odd then makes a second rounding safe.
static double fused_multiply_add(const Instruction *instruction, double a, double b, double c) {
    if (instruction->type == TYPE_F64 || instruction->rounding != ROUND_NEAREST) return fma(a, b, c);
    double product = a * b, sum = product + c, part = sum - product;
    double error = (product - (sum - part)) + (c - part);
    if (!isfinite(sum) || error == 0 || bits_of_double(sum) & 1) return sum;
    return nextafter(sum, copysign(INFINITY, error));
}

static double extreme(const Instruction *instruction, double a, double b, bool greatest) {
    if (isnan(a) || isnan(b)) return instruction->flags & FLAG_NAN ? NAN : isnan(a) ? b : a;
    bool a_is_less = a == b ? signbit(a) : a < b;
    return a_is_less == greatest ? b : a;
}

// div.approx multiplies by a reciprocal that may underflow.
FLOAT_FUNCTION(divide, instruction->variant == APPROXIMATE && fabs(b) > 0x1p126 ? a * copysign(0, b) : a / b)
FLOAT_FUNCTION(add, a + b)
FLOAT_FUNCTION(subtract, a - b)
FLOAT_FUNCTION(multiply, (a * b))
FLOAT_FUNCTION(least, extreme(instruction, a, b, false))
FLOAT_FUNCTION(greatest, extreme(instruction, a, b, true))
FLOAT_FUNCTION(negate, -a)
FLOAT_FUNCTION(magnitude, fabs(a))
FLOAT_FUNCTION(reciprocal, 1 / a)
FLOAT_FUNCTION(square_root, sqrt(a))
FLOAT_FUNCTION(reciprocal_root, 1 / sqrt(a))
FLOAT_FUNCTION(power_of_two, exp2(a))
FLOAT_FUNCTION(logarithm, log2(a))
FLOAT_FUNCTION(sine, sin(a))
FLOAT_FUNCTION(cosine, cos(a))
FLOAT_FUNCTION(hyperbolic_tangent, tanh(a))

static const FloatOperation operations[] = {{"add", 2, add},
                                            {"sub", 2, subtract},
                                            {"mul", 2, multiply},
                                            {"fma", 3, fused_multiply_add},
                                            {"mad", 3, fused_multiply_add},
                                            {"div", 2, divide},
                                            {"min", 2, least},
                                            {"max", 2, greatest},
                                            {"neg", 1, negate},
                                            {"abs", 1, magnitude},
                                            {"rcp", 1, reciprocal},
                                            {"sqrt", 1, square_root},
                                            {"rsqrt", 1, reciprocal_root},
                                            {"ex2", 1, power_of_two},
                                            {"lg2", 1, logarithm},
                                            {"sin", 1, sine},
                                            {"cos", 1, cosine},
                                            {"tanh", 1, hyperbolic_tangent}};

double clamp_float(const Instruction *instruction, double value) {
    if (instruction->flags & FLAG_SATURATE) return value > 1 ? 1 : value > 0 ? value : 0;
    return instruction->flags & FLAG_RELU && value <= 0 ? 0 : value;
}

static uint64_t apply_to_element(const Instruction *instruction, const uint64_t *sources, int at) {
    static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    // The operation takes the place of `count`, since `details` shares its storage with the lane function.
    const FloatOperation *operation = &operations[instruction->count];
    Type type = type_element(instruction->type);
    bool flushes = instruction->flags & FLAG_FLUSH;
    double values[3] = {0};
    for (int i = 0; i < operation->arity; i++) {
        uint64_t bits = sources[i] >> at & low_bits(type_bits(type));
        values[i] = float_decode(type, flushes ? flush_subnormal(type, bits) : bits);
    }
    if (instruction->rounding != ROUND_NEAREST) fesetround(modes[instruction->rounding]);
    double result = operation->apply(instruction, values[0], values[1], values[2]);
    if (instruction->rounding != ROUND_NEAREST) fesetround(FE_TONEAREST);
    uint64_t bits = float_encode(type, clamp_float(instruction, result), instruction->rounding);
    return flushes ? flush_subnormal(type, bits) : bits;
}

static uint64_t apply_float(const Instruction *instruction, const uint64_t *sources) {
    uint64_t low = apply_to_element(instruction, sources, 0);
    return type_is_packed(instruction->type) ? low | apply_to_element(instruction, sources, 16) << 16 : low;
}

static uint64_t copy_sign(const Instruction *instruction, const uint64_t *sources) {
    uint64_t sign = 1ULL << (type_bits(instruction->type) - 1);
    return (sources[0] & sign) | (sources[1] & ~sign);
}

bool take_rounding(Decoder *decoder) {
    int mode = take_one_of(decoder, "rn rz rm rp");
    if (mode >= 0) decoder->instruction.rounding = (Rounding)mode;
    return mode >= 0;
}

void decode_float_arithmetic(Decoder *decoder) {
    Instruction *instruction = &decoder->instruction;
    if (strcmp(decoder->name, "copysign") == 0) {
        decode_lanewise(decoder, instruction->type, 2, copy_sign);
        return;
    }
    while (strcmp(operations[instruction->count].name, decoder->name) != 0)
        if (++instruction->count == COUNT_OF(operations)) refuse(decoder, "the type may not be a float");
    const FloatOperation *operation = &operations[instruction->count];
    if (type_element(instruction->type) == TYPE_BF16)
        require_architecture(decoder, strstr("fma min max neg abs", decoder->name) ? 80 : 90);
    if (!take_rounding(decoder) && take_one_of(decoder, "approx full") == 0)
        instruction->variant = APPROXIMATE;
    take_flag(decoder, "ftz", FLAG_FLUSH);
    take_flag(decoder, "sat", FLAG_SATURATE);
    take_flag(decoder, "relu", FLAG_RELU);
    take_flag(decoder, "NaN", FLAG_NAN);
    decode_lanewise(decoder, instruction->type, operation->arity, apply_float);
}
