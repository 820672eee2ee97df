// The part of the HIP runtime API that the runtime calls, declared here so that building needs no ROCm.
// tests/amd/hip_api_check.c holds it against the real headers, of ROCm 5 and of ROCm 7.
//
// The library is libamdhip64, or the one that TILE_HIP_DRIVER names. Each function returns a hipError_t.
#pragma once

#include <stddef.h>

#ifndef HIP_TYPE // the check puts the real types in place of their equivalents
#define HIP_TYPE(real, equivalent) equivalent
#endif

typedef HIP_TYPE(hipError_t, int) HipResult;
typedef HIP_TYPE(hipDeviceAttribute_t, int) HipAttribute;
typedef HIP_TYPE(hipMemcpyKind, int) HipDirection;
typedef HIP_TYPE(hipModule_t, void *) HipModule;
typedef HIP_TYPE(hipFunction_t, void *) HipFunction;
typedef HIP_TYPE(hipStream_t, void *) HipStream;
typedef HIP_TYPE(hipEvent_t, void *) HipEvent;
typedef HIP_TYPE(hipDeviceProp_t, void) HipProperties;

enum {
    HIP_OUT_OF_MEMORY = 2,
    HIP_NO_DEVICE = 100,

    HIP_DEVICE_L2_BYTES = 19,
    HIP_DEVICE_COMPUTE_UNITS = 63,
    HIP_DEVICE_SHARED_BYTES = 74,

    HIP_TO_DEVICE = 1,
    HIP_TO_HOST = 2,

    // The keys of a launch's `extra`.
    HIP_ARGUMENT_BLOCK = 1,
    HIP_ARGUMENT_BLOCK_SIZE = 2,
    HIP_ARGUMENTS_END = 3,

    // The device's properties start with its name. ROCm 6 laid the rest out anew, under a new symbol.
    HIP_NAME_BYTES = 256,
    HIP_PROPERTIES_BYTES = 4096, // more than any version has
    HIP_5_ARCHITECTURE_OFFSET = 396,
    HIP_6_ARCHITECTURE_OFFSET = 1160,
};

// X(symbol, result, parameters)
#define HIP_FUNCTIONS(X)                                                                               \
    X(hipInit, HipResult, (unsigned flags))                                                            \
    X(hipGetErrorString, const char *, (HipResult result))                                             \
    X(hipGetDeviceCount, HipResult, (int *count))                                                      \
    X(hipGetDevice, HipResult, (int *device))                                                          \
    X(hipSetDevice, HipResult, (int device))                                                           \
    X(hipDeviceGetAttribute, HipResult, (int *value, HipAttribute attribute, int device))              \
    X(hipModuleLoadData, HipResult, (HipModule * module, const void *image))                           \
    X(hipModuleUnload, HipResult, (HipModule module))                                                  \
    X(hipModuleGetFunction, HipResult, (HipFunction * function, HipModule module, const char *name))   \
    X(hipModuleLaunchKernel, HipResult,                                                                \
      (HipFunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,      \
       unsigned block_y, unsigned block_z, unsigned shared_bytes, HipStream stream, void **parameters, \
       void **extra))                                                                                  \
    X(hipStreamSynchronize, HipResult, (HipStream stream))                                             \
    X(hipMalloc, HipResult, (void **memory, size_t bytes))                                             \
    X(hipFree, HipResult, (void *memory))                                                              \
    X(hipMemcpy, HipResult, (void *to, const void *from, size_t bytes, HipDirection direction))        \
    X(hipMemsetAsync, HipResult, (void *memory, int byte, size_t bytes, HipStream stream))             \
    X(hipEventCreate, HipResult, (HipEvent * event))                                                   \
    X(hipEventRecord, HipResult, (HipEvent event, HipStream stream))                                   \
    X(hipEventElapsedTime, HipResult, (float *milliseconds, HipEvent start, HipEvent end))             \
    X(hipEventDestroy, HipResult, (HipEvent event))

// hipGetDevicePropertiesR0600 from ROCm 6 on, and hipGetDeviceProperties before.
typedef HipResult HipGetProperties(HipProperties *properties, int device);
