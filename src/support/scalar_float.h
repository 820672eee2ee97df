// The encodings of the floating-point types. Every value of every one of them is exactly a double.
#pragma once

#include "support/scalar.h"

#include <string.h>

// Rounds once, as `.to` does.
Scalar float_encode(DType dtype, double value);
double float_decode(DType dtype, Scalar bits);

static inline float f32_from_bits(Scalar bits) {
    uint32_t word = (uint32_t)bits;
    float value;
    memcpy(&value, &word, sizeof value);
    return value;
}

static inline Scalar f32_bits(float value) {
    uint32_t word;
    memcpy(&word, &value, sizeof word);
    return word;
}

static inline double f64_from_bits(Scalar bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline Scalar f64_bits(double value) {
    Scalar bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}
