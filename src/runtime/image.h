// A plan's code, loaded: once for the CPU, and once in each GPU context that runs it.
#pragma once

#include "runtime/elf.h"
#include "runtime/launcher.h"

typedef struct Image {
    struct Image *next;
    const Gpu *gpu;
    GpuScope scope;
    void *module;
    void *_Atomic blank; // zeroed device memory that stands in for empty tensors in tensor maps
    LoadedObject object;
    void *functions[]; // one for each of the plan's kernels
} Image;

// `gpu` is NULL for the CPU, whose scope is zeroed.
tile_status image_load(Executable *executable, const Gpu *gpu, const GpuScope *scope, Image **image);
