// The part of the CUDA driver API that the runtime calls, declared here so that building needs no toolkit.
//
// The library is libcuda.so.1, or the one that TILE_CUDA_DRIVER names. Each function returns a CUresult.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    CUDA_OUT_OF_MEMORY = 2,

    CUDA_DEVICE_MULTIPROCESSORS = 16,
    CUDA_DEVICE_L2_BYTES = 38,
    CUDA_DEVICE_MAJOR = 75,
    CUDA_DEVICE_MINOR = 76,
    CUDA_DEVICE_SHARED_BYTES_OPT_IN = 97,

    CUDA_FUNCTION_DYNAMIC_SHARED_BYTES = 8,
    CUDA_FUNCTION_NON_PORTABLE_CLUSTER = 14,

    CUDA_JIT_ERROR_LOG = 5,
    CUDA_JIT_ERROR_LOG_BYTES = 6,

    CUDA_LAUNCH_CLUSTER_SHAPE = 4,

    CUDA_MAP_U8 = 0,
    CUDA_MAP_U16 = 1,
    CUDA_MAP_U32 = 2,
    CUDA_MAP_U64 = 4,
    CUDA_MAP_PROMOTE_128_BYTES = 2,
};

typedef struct CudaLaunchAttribute {
    int id;
    _Alignas(8) unsigned value[16];
} CudaLaunchAttribute;

typedef struct CudaLaunchConfig {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    CudaLaunchAttribute *attributes;
    unsigned attribute_count;
} CudaLaunchConfig;

// X(symbol, parameters)
#define CUDA_FUNCTIONS(X)                                                                                   \
    X(cuInit, (unsigned flags))                                                                             \
    X(cuGetErrorString, (int result, const char **text))                                                    \
    X(cuDeviceGetCount, (int *count))                                                                       \
    X(cuDeviceGet, (int *device, int ordinal))                                                              \
    X(cuDeviceGetName, (char *name, int size, int device))                                                  \
    X(cuDeviceGetAttribute, (int *value, int attribute, int device))                                        \
    X(cuDevicePrimaryCtxRetain, (void **context, int device))                                               \
    X(cuCtxGetCurrent, (void **context))                                                                    \
    X(cuCtxGetDevice, (int *device))                                                                        \
    X(cuCtxPushCurrent_v2, (void *context))                                                                 \
    X(cuCtxPopCurrent_v2, (void **context))                                                                 \
    X(cuModuleLoadDataEx, (void **module, const void *image, unsigned count, int *options, void **values))  \
    X(cuModuleUnload, (void *module))                                                                       \
    X(cuModuleGetFunction, (void **function, void *module, const char *name))                               \
    X(cuFuncSetAttribute, (void *function, int attribute, int value))                                       \
    X(cuLaunchKernel, (void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, \
                       unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,             \
                       void **parameters, void **extra))                                                    \
    X(cuStreamSynchronize, (void *stream))                                                                  \
    X(cuMemAlloc_v2, (uint64_t *address, size_t bytes))                                                     \
    X(cuMemFree_v2, (uint64_t address))                                                                     \
    X(cuMemcpyHtoD_v2, (uint64_t to, const void *from, size_t bytes))                                       \
    X(cuMemcpyDtoH_v2, (void *to, uint64_t from, size_t bytes))                                             \
    X(cuMemsetD8Async, (uint64_t address, unsigned char byte, size_t bytes, void *stream))                  \
    X(cuEventCreate, (void **event, unsigned flags))                                                        \
    X(cuEventRecord, (void *event, void *stream))                                                           \
    X(cuEventElapsedTime, (float *milliseconds, void *start, void *end))                                    \
    X(cuEventDestroy_v2, (void *event))

// A driver may lack these. One from before CUDA 12 has no GPU that needs the last two.
#define CUDA_OPTIONAL_FUNCTIONS(X)                                                                          \
    X(cuCtxSynchronize, (void))                                                                             \
    X(cuCtxGetId, (void *context, unsigned long long *id))                                                  \
    X(cuLaunchKernelEx, (const CudaLaunchConfig *config, void *function, void **parameters, void **extra))  \
    X(cuTensorMapEncodeTiled,                                                                               \
      (void *map, int type, uint32_t rank, void *address, const uint64_t *lengths, const uint64_t *strides, \
       const uint32_t *box, const uint32_t *steps, int interleave, int swizzle, int promotion, int fill))
