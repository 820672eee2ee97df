// What the launcher needs of a GPU driver. Each vendor fills one table.
#pragma once

#include "tile.h"

enum { TENSOR_MAP_BYTES = 128, TENSOR_MAP_MAX_RANK = 5 };

typedef struct GpuInfo {
    char name[128];  // "NVIDIA H100 80GB HBM3"
    char target[24]; // "sm_90a", "gfx942"
    int cores;
    int64_t shared_bytes, l2_bytes;
} GpuInfo;

// The context in which a thread works between `enter` and `leave`.
typedef struct GpuScope {
    void *context;
    uint64_t identity; // never that of another context, even a destroyed one
    int restore;       // the driver's own note for `leave`
} GpuScope;

typedef struct GpuLaunch {
    void *function, *stream;
    unsigned blocks, threads, shared_bytes, cluster;
    int parameter_count;
    void **parameters; // a pointer to each
} GpuLaunch;

// The innermost axis comes first. Lengths are at least 1.
typedef struct GpuTensorMap {
    void *address;
    int element_bytes, rank, swizzle_bytes;
    uint64_t lengths[TENSOR_MAP_MAX_RANK], byte_strides[TENSOR_MAP_MAX_RANK];
    uint32_t box[TENSOR_MAP_MAX_RANK];
} GpuTensorMap;

typedef struct Gpu {
    tile_status (*describe)(int device, GpuInfo *info);
    tile_status (*enter)(int device, GpuScope *scope);
    void (*leave)(const GpuScope *scope);
    // Does nothing if the scope in which the module was loaded has been destroyed.
    void (*unload)(const GpuScope *scope, void *module);

    // The rest run inside a scope.
    tile_status (*load)(const void *code, size_t size, void **module);
    tile_status (*find)(void *module, const char *symbol, unsigned shared_bytes, unsigned cluster,
                        void **function);
    tile_status (*launch)(const GpuLaunch *launch);
    tile_status (*encode_map)(const GpuTensorMap *map, void *encoded); // may be NULL
    tile_status (*wait)(void *stream);

    tile_status (*allocate)(size_t bytes, void **memory);
    void (*release)(void *memory);
    tile_status (*upload)(void *to, const void *from, size_t bytes);
    tile_status (*download)(void *to, const void *from, size_t bytes);
    tile_status (*fill)(void *memory, unsigned char byte, size_t bytes, void *stream);

    tile_status (*record_event)(void **event, void *stream); // creates it if it is NULL
    tile_status (*elapsed_seconds)(void *start, void *end, double *seconds);
    void (*free_event)(void *event);
} Gpu;

// Each opens its driver on first use, or says why it cannot.
tile_status cuda_driver(const Gpu **gpu);
tile_status hip_driver(const Gpu **gpu);
tile_status gpu_driver(tile_device_type type, const Gpu **gpu);
