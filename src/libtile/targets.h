// From the machine's devices to targets, and back.
#pragma once

#include "ir/target.h"
#include "tile.h"

static inline tile_device_type target_device_type(const Target *target) {
    return target->kind == TARGET_CUDA ? TILE_CUDA : target->kind == TARGET_HIP ? TILE_HIP : TILE_CPU;
}

// For "cpu", "cuda" and "hip"; 0 for any other name.
tile_device_type device_type_named(const char *name);

tile_status target_of_device(tile_device device, Target *target);

enum { HARDWARE_NAME_BYTES = 160 };
void hardware_name(tile_device device, char *name, size_t size); // left alone if there is no such device
