#include "ir/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { KB = 1024 };

static Target cpu_target(unsigned features) {
    return (Target){.kind = TARGET_CPU,
                    .features = features,
                    .cores = 1,
                    .lanes = features & FEATURE_AVX512 ? 16 : 8,
                    .l1_bytes = 32 * KB,
                    .l2_bytes = 1024 * KB,
                    .max_tile_bytes = 1024 * KB,
                    .max_dot_length = 1024,
                    .max_dot_outputs = 256 * KB};
}

// GPUs newer than Hopper run the code for sm_89, which is why they get its limits.
static bool cuda_target(const char *digits, Target *target) {
    char *end;
    long architecture = strtol(digits, &end, 10);
    bool hopper = architecture == 90 && strcmp(end, "a") == 0;
    if (architecture < 80 || architecture > 999 || (*end && !hopper)) return false;
    int64_t shared = architecture == 90 ? 227 * KB : architecture == 80 ? 163 * KB : 99 * KB;
    *target = (Target){.kind = TARGET_CUDA,
                       .architecture = (int)architecture,
                       .cores = architecture == 80 ? 108 : 132,
                       .lanes = 32,
                       .shared_bytes = shared,
                       .l2_bytes = 40 * KB * KB,
                       .max_tile_bytes = shared > 128 * KB ? 128 * KB : 64 * KB,
                       .max_row_bytes = hopper ? 1024 * KB : 0,
                       .max_dot_length = 256,
                       .max_wide_length = hopper ? 512 : 0,
                       .dot_parts = hopper ? 8 : 0,
                       .max_dot_outputs = hopper ? 32 * KB : 16 * KB};
    return true;
}

static bool hip_target(const char *name, Target *target) {
    bool is_radeon = strcmp(name, "gfx1100") == 0;
    if (!is_radeon && strcmp(name, "gfx90a") != 0 && strcmp(name, "gfx942") != 0) return false;
    int architecture = (int)strtol(name + strlen("gfx"), NULL, 16);
    *target = (Target){.kind = TARGET_HIP,
                       .architecture = architecture,
                       .cores = is_radeon               ? 48
                                : architecture == 0x942 ? 304
                                                        : 104,
                       .lanes = is_radeon ? 32 : 64,
                       .shared_bytes = 64 * KB,
                       .l2_bytes = 4 * KB * KB,
                       .max_tile_bytes = 64 * KB,
                       .max_dot_length = 256,
                       .max_dot_outputs = 16 * KB};
    return true;
}

bool target_from_name(const char *name, Target *target) {
    const unsigned avx512 = FEATURE_AVX2 | FEATURE_AVX512;
    const unsigned avx512_bf16 = avx512 | FEATURE_AVX512_BF16 | FEATURE_AVX512_VNNI;
    if (strcmp(name, "interp") == 0)
        *target = (Target){.kind = TARGET_INTERP, .cores = 1};
    else if (strcmp(name, "avx2") == 0)
        *target = cpu_target(FEATURE_AVX2);
    else if (strcmp(name, "avx2_vnni") == 0)
        *target = cpu_target(FEATURE_AVX2 | FEATURE_AVX_VNNI);
    else if (strcmp(name, "avx512") == 0)
        *target = cpu_target(avx512);
    else if (strcmp(name, "avx512_bf16") == 0)
        *target = cpu_target(avx512_bf16);
    else if (strcmp(name, "amx") == 0)
        *target = cpu_target(avx512_bf16 | FEATURE_AMX);
    else if (!(strncmp(name, "sm_", 3) == 0 ? cuda_target(name + 3, target) : hip_target(name, target)))
        return false;
    snprintf(target->name, sizeof target->name, "%s", name);
    return true;
}

unsigned features_in_code(const Target *target) {
    return target->calls_models ? target->features & (FEATURE_AVX2 | FEATURE_AMX) : target->features;
}

const char *target_kind_name(TargetKind kind) {
    return kind == TARGET_CUDA ? "cuda" : kind == TARGET_HIP ? "hip" : "cpu";
}

const char *hint_name(int index) {
    static const char *const names[HINT_COUNT] = {"warps",   "stages", "cluster",    "occupancy",
                                                  "swizzle", "split",  "persistent", "tma"};
    return names[index];
}

int *hint_at(Hints *hints, int index) {
    int *fields[HINT_COUNT] = {&hints->warps,   &hints->stages, &hints->cluster,    &hints->occupancy,
                               &hints->swizzle, &hints->split,  &hints->persistent, &hints->tma};
    return fields[index];
}

Hints hints_merge(Hints winner, Hints fallback) {
    for (int i = 0; i < HINT_COUNT; i++)
        if (!*hint_at(&winner, i)) *hint_at(&winner, i) = *hint_at(&fallback, i);
    return winner;
}
