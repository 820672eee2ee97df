// The persistent threads that run CPU kernels.
#pragma once

#include "runtime/status.h"

typedef void (*CpuKernel)(const uint64_t *slots, int64_t first, int64_t last, void *scratch);

typedef struct PoolJob {
    CpuKernel kernel;
    const uint64_t *slots;
    int64_t tasks, task_cost; // in cycles
    size_t scratch_bytes;
    int threads; // at most, the caller included
} PoolJob;

// Returns when every task has run. It allocates only for more threads or scratch than any earlier job had.
tile_status pool_run(const PoolJob *job);
