// Tensors for trials: random contents, and awkward places in memory.
#pragma once

#include "ir/interp/interp.h"

// Zeroed and 64-byte aligned. As near its end as that allows is a page that cannot be touched.
HostTensor aligned_tensor(Context *context, DType dtype, int rank, const int64_t *lengths);

// Floats are standard normal. i32 and i64 are from -100 to 100, and other integers cover their type.
void fill_random(const HostTensor *contiguous, uint64_t seed);

uint64_t seed_from_name(const char *name);

// A copy of a tensor, within a block whose other bytes are poison, and which ends at such a page.
typedef struct Placed {
    const char *name;
    HostTensor tensor;
    uint8_t *block;
    size_t block_size;
} Placed;

// Seed 0 is contiguous and aligned. Others are misaligned, padded, stepped, transposed or reversed.
Placed place_tensor(Context *context, const char *name, const HostTensor *tensor, uint64_t seed);

// Whether only the tensor's own elements have changed. It overwrites those.
bool padding_is_intact(const Placed *placed);
