// Element types. Their numbers are stored in launch plans, so new ones go at the end.
#pragma once

#include <stdbool.h>

typedef enum DTypeClass { CLASS_BOOL, CLASS_SIGNED, CLASS_UNSIGNED, CLASS_FLOAT } DTypeClass;

// X(constant, name, class, bits in memory, type that arithmetic widens to)
#define DTYPES(X)                      \
    X(BOOL, "bool", BOOL, 8, I32)      \
    X(I4, "i4", SIGNED, 4, I32)        \
    X(I8, "i8", SIGNED, 8, I32)        \
    X(I16, "i16", SIGNED, 16, I32)     \
    X(I32, "i32", SIGNED, 32, I32)     \
    X(I64, "i64", SIGNED, 64, I64)     \
    X(U4, "u4", UNSIGNED, 4, I32)      \
    X(U8, "u8", UNSIGNED, 8, I32)      \
    X(U16, "u16", UNSIGNED, 16, I32)   \
    X(U32, "u32", UNSIGNED, 32, U32)   \
    X(U64, "u64", UNSIGNED, 64, U64)   \
    X(F4E2M1, "f4e2m1", FLOAT, 4, F32) \
    X(F8E4M3, "f8e4m3", FLOAT, 8, F32) \
    X(F8E5M2, "f8e5m2", FLOAT, 8, F32) \
    X(F8E8M0, "f8e8m0", FLOAT, 8, F32) \
    X(F16, "f16", FLOAT, 16, F32)      \
    X(BF16, "bf16", FLOAT, 16, F32)    \
    X(TF32, "tf32", FLOAT, 32, F32)    \
    X(F32, "f32", FLOAT, 32, F32)      \
    X(F64, "f64", FLOAT, 64, F64)

typedef enum DType {
#define X(constant, name, kind, bits, wide) DT_##constant,
    DTYPES(X)
#undef X
        DT_COUNT
} DType;

const char *dtype_name(DType dtype);
bool dtype_from_name(const char *name, DType *dtype);
DTypeClass dtype_class(DType dtype);
int dtype_bits(DType dtype);
DType dtype_wide(DType dtype);

// A 4-bit element counts as one byte: that is how a tile holds it.
static inline int dtype_bytes(DType dtype) { return (dtype_bits(dtype) + 7) / 8; }
static inline bool dtype_is_float(DType dtype) { return dtype_class(dtype) == CLASS_FLOAT; }
static inline bool dtype_is_signed(DType dtype) { return dtype_class(dtype) == CLASS_SIGNED; }
static inline bool dtype_is_integer(DType dtype) {
    return dtype_class(dtype) == CLASS_SIGNED || dtype_class(dtype) == CLASS_UNSIGNED;
}
