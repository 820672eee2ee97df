// The bf16 instructions of x86 take and give subnormals as zeros.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline float flush(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }

static inline float widen(uint16_t half) {
    uint32_t bits = (uint32_t)half << 16;
    float real;
    memcpy(&real, &bits, sizeof real);
    return flush(real);
}
