// DLPack tensors, as the launcher sees them.
#pragma once

#include "support/dtype.h"
#include "tile.h"

#include <string.h>

static inline void *as_pointer(uint64_t address) {
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr): registers hold addresses
}

static inline uint64_t tensor_address(const tile_tensor *tensor) {
    return (uintptr_t)tensor->data + tensor->byte_offset;
}

static inline bool same_element(tile_element a, tile_element b) { return memcmp(&a, &b, sizeof a) == 0; }
bool dtype_of_element(tile_element element, DType *dtype); // never tf32

// Pinned host memory counts as the CPU's, and managed memory as the GPU's.
static inline tile_device tensor_device(const tile_tensor *tensor) {
    enum { CUDA_HOST = 3, HIP_HOST = 11, CUDA_MANAGED = 13 };
    tile_device_type type = tensor->device.device_type;
    if (type == TILE_CPU || type == CUDA_HOST || type == HIP_HOST) return tile_device_of(TILE_CPU, 0);
    return tile_device_of(type == CUDA_MANAGED ? TILE_CUDA : type, tensor->device.device_id);
}

static inline bool same_device(tile_device a, tile_device b) {
    return a.device_type == b.device_type && a.device_id == b.device_id;
}

// The stride of an axis of length 0 or 1 never matters, so it is given the contiguous one: otherwise equal
// calls would compile different variants.
static inline void tensor_strides(const tile_tensor *tensor, int64_t *strides) {
    uint64_t contiguous = 1;
    for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
        int64_t length = tensor->shape[axis];
        strides[axis] = tensor->strides && length > 1 ? tensor->strides[axis] : (int64_t)contiguous;
        contiguous = (uint64_t)strides[axis] * (uint64_t)length;
    }
}

// The size of a contiguous tensor. False if its bits overflow an i64.
bool contiguous_bytes(DType dtype, int rank, const int64_t *lengths, size_t *bytes);

enum { LENGTHS_TEXT_BYTES = 24 * TILE_MAX_RANK, NAME_TEXT_BYTES = 64 };
const char *lengths_text(char text[LENGTHS_TEXT_BYTES], int rank, const int64_t *lengths); // "[3, 4]"
const char *device_text(char text[NAME_TEXT_BYTES], tile_device device);                   // "cuda:0"
const char *element_text(char text[NAME_TEXT_BYTES], tile_element element);                // "bf16"
