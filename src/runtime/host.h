// The CPU that this process runs on.
#pragma once

#include "runtime/status.h"

typedef struct Host {
    char name[49];
    unsigned features;          // as in ir/target.h
    int threads;                // TILE_NUM_THREADS, or what the affinity mask and the cgroup's quota allow
    int64_t l1_bytes, l2_bytes; // 0 if unknown
} Host;

const Host *host(void);
bool host_loads_models(void); // of instructions that it lacks, if TILE_X86_MODELS names a library of them
bool host_grants_amx(void);

// Fails, naming what is missing, unless code with these features can run.
tile_status host_require(unsigned features, const char *target);
