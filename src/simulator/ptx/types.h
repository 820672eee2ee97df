// PTX's types, and conversion between its float formats. This is written apart from support/scalar.h on
// purpose: the simulator must not inherit a mistake from the code that it checks.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef enum TypeKind { KIND_BITS, KIND_UNSIGNED, KIND_SIGNED, KIND_FLOAT } TypeKind;

// X(constant, name, bits, kind, type of an element, exponent bits, fraction bits)
#define PTX_TYPES(X)                           \
    X(NONE, "", 0, BITS, NONE, 0, 0)           \
    X(PRED, "pred", 32, BITS, PRED, 0, 0)      \
    X(B8, "b8", 8, BITS, B8, 0, 0)             \
    X(B16, "b16", 16, BITS, B16, 0, 0)         \
    X(B32, "b32", 32, BITS, B32, 0, 0)         \
    X(B64, "b64", 64, BITS, B64, 0, 0)         \
    X(U8, "u8", 8, UNSIGNED, U8, 0, 0)         \
    X(U16, "u16", 16, UNSIGNED, U16, 0, 0)     \
    X(U32, "u32", 32, UNSIGNED, U32, 0, 0)     \
    X(U64, "u64", 64, UNSIGNED, U64, 0, 0)     \
    X(S8, "s8", 8, SIGNED, S8, 0, 0)           \
    X(S16, "s16", 16, SIGNED, S16, 0, 0)       \
    X(S32, "s32", 32, SIGNED, S32, 0, 0)       \
    X(S64, "s64", 64, SIGNED, S64, 0, 0)       \
    X(U16X2, "u16x2", 32, UNSIGNED, U16, 0, 0) \
    X(S16X2, "s16x2", 32, SIGNED, S16, 0, 0)   \
    X(E4M3, "e4m3", 8, FLOAT, E4M3, 4, 3)      \
    X(E5M2, "e5m2", 8, FLOAT, E5M2, 5, 2)      \
    X(F16, "f16", 16, FLOAT, F16, 5, 10)       \
    X(BF16, "bf16", 16, FLOAT, BF16, 8, 7)     \
    X(TF32, "tf32", 32, FLOAT, TF32, 8, 10)    \
    X(F32, "f32", 32, FLOAT, F32, 8, 23)       \
    X(F64, "f64", 64, FLOAT, F64, 11, 52)      \
    X(E4M3X2, "e4m3x2", 16, FLOAT, E4M3, 0, 0) \
    X(E5M2X2, "e5m2x2", 16, FLOAT, E5M2, 0, 0) \
    X(F16X2, "f16x2", 32, FLOAT, F16, 0, 0)    \
    X(BF16X2, "bf16x2", 32, FLOAT, BF16, 0, 0)

typedef enum Type {
#define X(constant, ...) TYPE_##constant,
    PTX_TYPES(X)
#undef X
        TYPE_COUNT
} Type;

typedef struct TypeFacts {
    const char *name;
    int bits;
    TypeKind kind;
    Type element;
    int exponent_bits, fraction_bits;
} TypeFacts;

extern const TypeFacts type_facts[TYPE_COUNT];

Type type_named(const char *name); // TYPE_NONE if there is none

static inline int type_bits(Type type) { return type_facts[type].bits; }
static inline int type_bytes(Type type) { return type_facts[type].bits / 8; }
static inline Type type_element(Type type) { return type_facts[type].element; }
static inline bool type_is_packed(Type type) { return type_element(type) != type; }
static inline bool type_is_float(Type type) { return type_facts[type].kind == KIND_FLOAT; }
static inline bool type_is_signed(Type type) { return type_facts[type].kind == KIND_SIGNED; }

static inline uint64_t low_bits(int count) { return count >= 64 ? ~0ULL : (1ULL << count) - 1; }

// Drops the bits above the type's, and then sign- or zero-extends.
static inline uint64_t extend(Type type, uint64_t value) {
    int spare = 64 - type_bits(type);
    return type_is_signed(type) ? (uint64_t)((int64_t)(value << spare) >> spare) : value << spare >> spare;
}

#define DEFINE_BIT_CAST(name, To, From)      \
    static inline To name(From value) {      \
        To result;                           \
        memcpy(&result, &value, sizeof(To)); \
        return result;                       \
    }
DEFINE_BIT_CAST(float_from_bits, float, uint32_t)
DEFINE_BIT_CAST(bits_of_float, uint32_t, float)
DEFINE_BIT_CAST(double_from_bits, double, uint64_t)
DEFINE_BIT_CAST(bits_of_double, uint64_t, double)
#undef DEFINE_BIT_CAST

typedef enum Rounding { ROUND_NEAREST, ROUND_ZERO, ROUND_DOWN, ROUND_UP, ROUND_AWAY } Rounding;

// These take types that are not packed. Every NaN is encoded as the GPU's canonical one, except in f64.
double float_decode(Type type, uint64_t bits);
uint64_t float_encode(Type type, double value, Rounding rounding);
// As float_encode, but what would be infinite becomes the largest finite value.
uint64_t float_encode_finite(Type type, double value, Rounding rounding);
uint64_t flush_subnormal(Type type, uint64_t bits);
