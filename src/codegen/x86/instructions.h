// What the x86 back end adds to the shared elementwise functions.
#pragma once

#include "codegen/elementwise/elementwise.h"
#include "ir/target.h"

Elementwise x86_elementwise(Emitter *e, const Target *target, bool strict);

// Rounds an f32 to bf16. A long NaN is one with any of its low sixteen bits set.
Reg emit_bf16_by_integers(const Elementwise *math, Reg x, bool has_long_nans);
Reg emit_exp2_of_nonpositive(Emitter *e, Reg x); // or of a NaN

// For an instruction past AVX2. In a simulated run it calls a model: see simulator/x86/vectors.c.
Reg emit_newer_intrinsic(const Elementwise *math, const char *name, Type result, int count,
                         const Reg *arguments);
Type type_bf16_operand(const Elementwise *math);

// Passes a vector through registers, so that LLVM knows nothing of it. `flags` are as for emit_asm.
Reg emit_opaque(const Elementwise *math, Reg x, unsigned flags);
Reg emit_low_halves_product(const Elementwise *math, Reg a, Reg b); // of vectors of i64, unsigned
