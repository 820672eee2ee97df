// C models of the AVX-512 and VNNI instructions that the back end names, for a CPU that has only AVX2.
//
// LLVM splits all other wide arithmetic by itself. A model gets the operands of LLVM's intrinsic in
// consecutive vectors, and leaves the result in the first. Masks are always full, and rounding is to nearest.
#include "simulator/x86/subnormals.h"

enum { WORDS = 16, HALVES = 2 * WORDS, BYTES = 4 * WORDS, ESTIMATE_ERROR_BITS = 15 };

typedef union Vector {
    uint8_t bytes[BYTES];
    int16_t halves[HALVES];
    uint32_t integers[WORDS];
    float reals[WORDS];
} Vector;

#define MODEL(function, intrinsic)                                                                        \
    __attribute__((visibility("default"))) void function(Vector *v) __asm__("tile_model.x86." intrinsic); \
    void function(Vector *v)

MODEL(fraction, "avx512.mask.reduce.ps.512") {
    for (int i = 0; i < WORDS; i++) {
        float x = v->reals[i];
        v->reals[i] = isinf(x) ? 0 : x - nearbyintf(x);
    }
}

MODEL(scale, "avx512.mask.scalef.ps.512") {
    for (int i = 0; i < WORDS; i++) v->reals[i] = (float)(v->reals[i] * exp2((double)floorf(v[1].reals[i])));
}

// An estimate is half as wrong as the hardware's may be.
static float estimate(double exact) { return (float)(exact + ldexp(exact, -ESTIMATE_ERROR_BITS)); }

MODEL(reciprocal, "avx512.rcp14.ps.512") {
    for (int i = 0; i < WORDS; i++) v->reals[i] = estimate(1.0 / v->reals[i]);
}

MODEL(reciprocal_root, "avx512.rsqrt14.ps.512") {
    for (int i = 0; i < WORDS; i++) v->reals[i] = estimate(1 / sqrt((double)v->reals[i]));
}

MODEL(lesser, "avx512.min.ps.512") {
    for (int i = 0; i < WORDS; i++) v->reals[i] = v->reals[i] < v[1].reals[i] ? v->reals[i] : v[1].reals[i];
}

MODEL(greater, "avx512.max.ps.512") {
    for (int i = 0; i < WORDS; i++) v->reals[i] = v->reals[i] > v[1].reals[i] ? v->reals[i] : v[1].reals[i];
}

MODEL(permute_words, "avx512.permvar.si.512") {
    Vector table = *v;
    for (int i = 0; i < WORDS; i++) v->integers[i] = table.integers[v[1].integers[i] % WORDS];
}

MODEL(permute_halves, "avx512.permvar.hi.512") {
    Vector table = *v;
    for (int i = 0; i < HALVES; i++) v->halves[i] = table.halves[(uint16_t)v[1].halves[i] % HALVES];
}

static void narrow(int16_t *halves, Vector from) {
    enum { QUIET = 0x40 };
    for (int i = 0; i < WORDS; i++) {
        from.reals[i] = flush(from.reals[i]);
        uint32_t bits = from.integers[i];
        halves[i] =
            (int16_t)(isnan(from.reals[i]) ? bits >> 16 | QUIET : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
    }
}

MODEL(narrow_one, "avx512bf16.cvtneps2bf16.512") { narrow(v->halves, *v); }

MODEL(narrow_two, "avx512bf16.cvtne2ps2bf16.512") {
    narrow(v->halves + WORDS, *v);
    narrow(v->halves, v[1]);
}

// The odd pair comes first.
MODEL(multiply_bf16_pairs, "avx512bf16.dpbf16ps.512") {
    for (int i = HALVES - 1; i >= 0; i--)
        v->reals[i / 2] = flush(
            fmaf(widen((uint16_t)v[1].halves[i]), widen((uint16_t)v[2].halves[i]), flush(v->reals[i / 2])));
}

MODEL(multiply_i16_pairs, "avx512.pmaddw.d.512") {
    Vector sums = {0};
    for (int i = 0; i < HALVES; i++) sums.integers[i / 2] += (uint32_t)(v->halves[i] * v[1].halves[i]);
    *v = sums;
}

static void multiply_quads(Vector *v, int bytes) {
    for (int i = 0; i < bytes; i++) v->integers[i / 4] += (uint32_t)(v[1].bytes[i] * (int8_t)v[2].bytes[i]);
}

MODEL(multiply_wide_quads, "avx512.vpdpbusd.512") { multiply_quads(v, BYTES); }
MODEL(multiply_narrow_quads, "avx512.vpdpbusd.256") { multiply_quads(v, BYTES / 2); }
