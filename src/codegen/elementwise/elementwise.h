// Emits each Fn of support/scalar.h, with the language's semantics, on scalars or vectors, for any target.
// The code calls no library.
//
// In registers, bool is i1; f16 and bf16 are their i16 bits; 8-bit floats are their i8 bits; 4-bit types are
// i8, with i4 sign-extended and the others zero-extended; tf32 is f32.
#pragma once

#include "codegen/mlir/emit.h"
#include "support/scalar.h"

typedef struct FnCall {
    Fn fn;
    DType result, operand; // `operand` is the type of the last argument
    bool approximate;
    Reg arguments[3]; // emit_fn gives them all the same lanes
} FnCall;

typedef struct Elementwise Elementwise;
struct Elementwise {
    Emitter *emitter;
    bool strict; // forbids fusing a multiply with an add
    // A back end's own form of a call, or NULL to take the shared one. May be NULL. The shared forms ask it
    // for their steps too: f32 conversions, MIN and MAX, and
    //   EXP:     EXP2 when approximate, or when `exp_through_exp2` is set;
    //   SIGMOID: EXP, and DIV;
    //   TANH:    EXP2, and DIV;
    //   POW:     LOG2 and EXP2, when approximate.
    Reg (*override)(const Elementwise *math, const FnCall *call);
    bool exp_through_exp2; // the override's f32 EXP2 is within 2 ulp, and faster than a polynomial
    void *data;
};

Type type_of(Emitter *e, DType dtype, int lanes);        // in registers; 0 lanes for a scalar
Type memory_type_of(Emitter *e, DType dtype, int lanes); // the same, but a bool is i8
Reg emit_scalar(Emitter *e, DType dtype, Scalar value);

// Between the register form and the form in memory. For a 4-bit type, `stored` has the element in the low
// half of an i8, and anything in the high half.
Reg emit_from_memory(Emitter *e, DType dtype, Reg stored);
Reg emit_to_memory(Emitter *e, DType dtype, Reg x);

// Between the register form and a Scalar in an i64: a kernel's argument, or a word of a print record.
Reg emit_from_word(Emitter *e, DType dtype, Reg word);
Reg emit_to_word(Emitter *e, DType dtype, Reg x);

Reg emit_fn(const Elementwise *math, FnCall call);
Reg emit_shared_fn(const Elementwise *math, const FnCall *call); // skips the override, for this call alone

Reg emit_unary(const Elementwise *math, Fn fn, DType dtype, Reg x);
Reg emit_binary(const Elementwise *math, Fn fn, DType dtype, Reg x, Reg y);
Reg emit_convert(const Elementwise *math, Reg x, DType from, DType to);

// 2^r for an f32 or f64 r from -0.5 to 0.5, for an override that has its own way to split and scale.
Reg emit_exp2_of_fraction(Emitter *e, Reg r);
