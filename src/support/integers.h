// Small integer helpers. The divisions follow the language: they floor, and a divisor of 0 gives 0.
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline int64_t min_i64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max_i64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t clamp_i64(int64_t x, int64_t low, int64_t high) {
    return max_i64(low, min_i64(x, high));
}
static inline int64_t wrapping_add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
static inline int64_t wrapping_mul(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }

static inline int64_t floor_div(int64_t a, int64_t b) {
    if (b == 0 || b == -1) return wrapping_mul(a, b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static inline int64_t floor_mod(int64_t a, int64_t b) {
    if (b == 0 || b == -1) return 0;
    return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

static inline int64_t ceil_div(int64_t a, int64_t b) { return floor_div(a, b) + (floor_mod(a, b) != 0); }
static inline int64_t round_up(int64_t x, int64_t multiple) { return ceil_div(x, multiple) * multiple; }
static inline bool is_power_of_two(int64_t x) { return x > 0 && (x & (x - 1)) == 0; }
static inline int floor_log2(int64_t x) { return 63 - __builtin_clzll((uint64_t)x); }
static inline int64_t next_power_of_two(int64_t x) { return x <= 1 ? 1 : (int64_t)2 << floor_log2(x - 1); }

// Never negative; gcd(0, 0) is 0. 2^63 is reported as its divisor 2^62.
static inline int64_t gcd_i64(int64_t a, int64_t b) {
    uint64_t x = a < 0 ? -(uint64_t)a : (uint64_t)a, y = b < 0 ? -(uint64_t)b : (uint64_t)b;
    while (y) {
        uint64_t rest = x % y;
        x = y;
        y = rest;
    }
    return (int64_t)(x > INT64_MAX ? x / 2 : x);
}
