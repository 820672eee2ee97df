// Runs one kernel to its end.
#pragma once

#include "simulator/ptx/program.h"

typedef struct LaunchShape {
    uint32_t grid[3], block[3];
    uint32_t cluster; // blocks along x; at least 1
    uint32_t dynamic_shared_bytes;
} LaunchShape;

// Runs under context_run, which a fault aborts with its description. The driver has checked the shape.
void run_kernel(Context *context, Device *device, const Function *function, const LaunchShape *shape,
                const uint8_t *parameters);

// How many blocks of this size fit on a multiprocessor at once.
int blocks_per_multiprocessor(const Device *device, const Function *function, int threads,
                              int dynamic_shared_bytes);
