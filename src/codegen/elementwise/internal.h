// What the elementwise emitters share. One routine serves f32 and f64, from the facts in a RealFormat.
#pragma once

#include "codegen/elementwise/elementwise.h"

#include <math.h>

typedef struct RealFormat {
    DType dtype;
    int fraction_bits, bias;
} RealFormat;

static inline RealFormat format_of(Reg x) {
    return x->type->bits == 32 ? (RealFormat){DT_F32, 23, 127} : (RealFormat){DT_F64, 52, 1023};
}
static inline double by_width(Reg x, double for_f32, double for_f64) {
    return x->type->bits == 32 ? for_f32 : for_f64;
}

static inline Reg real_like(Emitter *e, Reg x, double value) { return emit_float(e, x->type, value); }
static inline Reg add_real(Emitter *e, Reg x, double value) { return emit_add(e, x, real_like(e, x, value)); }
static inline Reg mul_real(Emitter *e, Reg x, double value) { return emit_mul(e, x, real_like(e, x, value)); }
static inline Reg fma_real(Emitter *e, Reg x, double factor, Reg addend) {
    return emit_fma(e, x, real_like(e, x, factor), addend);
}
static inline Reg compare_real(Emitter *e, Compare compare, Reg x, double value) {
    return emit_compare(e, compare, x, real_like(e, x, value));
}
static inline Reg is_nan(Emitter *e, Reg x) { return emit_compare(e, CMP_UNORDERED, x, x); }
static inline Reg bits_of(Emitter *e, Reg x) { return emit_reinterpret(e, x, type_int(e, x->type->bits)); }
static inline Reg real_of(Emitter *e, Reg bits) {
    return emit_reinterpret(e, bits, type_float(e, bits->type->bits));
}
static inline Reg copy_sign(Emitter *e, Reg magnitude, Reg sign) {
    return emit_intrinsic(e, "llvm.copysign", sign->type, REGS(magnitude, sign));
}

// These keep a NaN.
static inline Reg at_most(Emitter *e, Reg x, double bound) {
    return emit_select(e, compare_real(e, CMP_GT, x, bound), real_like(e, x, bound), x);
}
static inline Reg at_least(Emitter *e, Reg x, double bound) {
    return emit_select(e, compare_real(e, CMP_LT, x, bound), real_like(e, x, bound), x);
}

// Adding this to a small float rounds it to an integer, which the sum's low bits hold in two's complement.
static inline double rounding_shifter(Reg x) { return by_width(x, 0x1.8p23, 0x1.8p52); }

// ln 2, as a float and what that leaves out.
static inline double ln2_high(Reg x) { return by_width(x, (float)M_LN2, M_LN2); }
static inline double ln2_low(Reg x) { return by_width(x, M_LN2 - (float)M_LN2, 2.3190468138462996e-17); }

typedef struct Polynomial {
    int count;
    double coefficients[30];
} Polynomial;

enum { TWO_OVER_PI_WORDS = 20, ERF_PIECES = 8 };
extern const Polynomial exp2_polynomials[2], expm1_polynomials[2], tanh_polynomials[2], log1p_polynomials[2],
    atanh_polynomials[2], sin_polynomials[2], cos_polynomials[2], atan_polynomials[2], erf_polynomials[2],
    erfc_polynomials[2], erf_pieces[ERF_PIECES];
extern const uint64_t two_over_pi_words[TWO_OVER_PI_WORDS];

Reg evaluate(Emitter *e, const Polynomial pair[2], Reg x);
Reg any_lane(Emitter *e, Reg condition);
Reg emit_real_fn(const Elementwise *math, Fn fn, bool approximate, Reg x,
                 Reg y); // on f32 or f64; y may be NULL

// A slow routine on f64 scalars, for inputs that are seldom met. It is emitted once, as its own function.
typedef struct RareRoutine {
    const char *name;
    int input_count, output_count; // at most 2 of each
    void (*emit_body)(Emitter *e, const Reg *inputs, Reg *outputs);
} RareRoutine;

// Replaces the lanes of `outputs` where `needed` holds. Inputs and outputs are f32 or f64.
void patch_rare_lanes(Emitter *e, const RareRoutine *routine, Reg needed, const Reg *inputs, Reg *outputs);

Reg emit_integer_fn(Emitter *e, const FnCall *call);
Reg emit_conversion(const Elementwise *math, Reg x, DType from, DType to);
Reg emit_float_modulo(Emitter *e, Reg a, Reg b);
Reg emit_float_floor_division(Emitter *e, Reg a, Reg b);

Reg emit_exp(const Elementwise *math, Reg x, bool approximate);
Reg emit_exp2(Emitter *e, Reg x);
Reg emit_exp_of_sum(Emitter *e, Reg high, Reg low); // keeps subnormal results
Reg emit_expm1(Emitter *e, Reg x);
Reg emit_sigmoid(const Elementwise *math, Reg x, bool approximate);
Reg emit_tanh(const Elementwise *math, Reg x, bool approximate);
Reg emit_erf(const Elementwise *math, Reg x);
Reg emit_logarithm(Emitter *e, Fn fn, Reg x);
Reg emit_pow(const Elementwise *math, Reg x, Reg y, bool approximate);
Reg emit_sine(Emitter *e, Fn fn, Reg x);
Reg emit_atan2(Emitter *e, Reg y, Reg x);
