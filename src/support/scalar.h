// The language's arithmetic on single elements: the one definition behind constant folding, the interpreter
// and the scalar steps of a launch plan.
#pragma once

#include "support/dtype.h"

#include <stdint.h>

// One element. An integer is sign- or zero-extended, a bool is 0 or 1, and a float is its encoding,
// zero-extended. A tf32 is encoded as an f32.
typedef uint64_t Scalar;

// X(constant, name, arity). The numbers are stored in launch plans, so new ones go at the end.
//
// Operands share one type, which is also the result's, and that type is wide (i32, i64, u32, u64, f32, f64).
// The exceptions: AND, OR, XOR and NOT take bool and any integer type; comparisons give bool; SELECT takes a
// bool and then two values of any type; CONVERT is `.to`; BITCAST is between types of one width.
// DIV, FMA and the functions from FLOOR to ATAN2 take floats. CEIL_DIV and the shifts take integers.
#define FUNCTIONS(X)             \
    X(ADD, "add", 2)             \
    X(SUB, "sub", 2)             \
    X(MUL, "mul", 2)             \
    X(DIV, "div", 2)             \
    X(FLOOR_DIV, "floor_div", 2) \
    X(CEIL_DIV, "cdiv", 2)       \
    X(MOD, "mod", 2)             \
    X(POW, "pow", 2)             \
    X(NEG, "neg", 1)             \
    X(ABS, "abs", 1)             \
    X(MIN, "minimum", 2)         \
    X(MAX, "maximum", 2)         \
    X(AND, "and", 2)             \
    X(OR, "or", 2)               \
    X(XOR, "xor", 2)             \
    X(NOT, "not", 1)             \
    X(SHL, "shl", 2)             \
    X(SHR, "shr", 2)             \
    X(EQ, "eq", 2)               \
    X(NE, "ne", 2)               \
    X(LT, "lt", 2)               \
    X(LE, "le", 2)               \
    X(SELECT, "where", 3)        \
    X(FMA, "fma", 3)             \
    X(FLOOR, "floor", 1)         \
    X(CEIL, "ceil", 1)           \
    X(ROUND, "round", 1)         \
    X(TRUNC, "trunc", 1)         \
    X(SQRT, "sqrt", 1)           \
    X(RSQRT, "rsqrt", 1)         \
    X(EXP, "exp", 1)             \
    X(EXP2, "exp2", 1)           \
    X(EXPM1, "expm1", 1)         \
    X(LOG, "log", 1)             \
    X(LOG2, "log2", 1)           \
    X(LOG1P, "log1p", 1)         \
    X(SIN, "sin", 1)             \
    X(COS, "cos", 1)             \
    X(TANH, "tanh", 1)           \
    X(SIGMOID, "sigmoid", 1)     \
    X(ERF, "erf", 1)             \
    X(ATAN2, "atan2", 2)         \
    X(CONVERT, "convert", 1)     \
    X(BITCAST, "bitcast", 1)

typedef enum Fn {
#define X(constant, name, arity) FN_##constant,
    FUNCTIONS(X)
#undef X
        FN_COUNT
} Fn;

const char *fn_name(Fn fn);
int fn_arity(Fn fn);
static inline bool fn_is_comparison(Fn fn) { return fn >= FN_EQ && fn <= FN_LE; }

// `operand` is the type of the last argument.
Scalar scalar_apply(Fn fn, DType result, DType operand, const Scalar *arguments);

// These convert as `.to` does.
Scalar scalar_from_double(DType dtype, double value);
Scalar scalar_from_int(DType dtype, int64_t value);
double scalar_to_double(DType dtype, Scalar value);

// The extreme values of a type: the infinities, where it has them.
Scalar scalar_lowest(DType dtype);
Scalar scalar_highest(DType dtype);
double float_largest(DType dtype); // finite

// `index` counts elements and may be negative. 4-bit elements are packed, low bits first. Any alignment.
Scalar scalar_load(DType dtype, const void *data, int64_t index);
void scalar_store(DType dtype, void *data, int64_t index, Scalar value);
