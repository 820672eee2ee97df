// The least time that a program's traffic and arithmetic could take on a target.
#pragma once

#include "passes/traffic.h"

typedef struct Roofline {
    const char *device;      // what the peaks are those of
    double bytes_per_second; // from memory that is not cached
    double flops_per_second; // for this program's mix of products and other arithmetic
    double bytes;            // that must move: at most each argument and result once
    double intensity;        // FLOPs for each byte
    double seconds;
    bool is_memory_bound;
} Roofline;

Roofline roofline_of(Func *lowered, const Traffic *traffic);
