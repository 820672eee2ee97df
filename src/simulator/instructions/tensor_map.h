// What the stand-in driver writes into the 128 opaque bytes of a tensor map, for the TMA to read.
#pragma once

#include <stdint.h>

enum { TENSOR_MAP_MARK = 0x54454E53, MAP_BYTES = 128, MAP_ALIGNMENT = 64, MAP_AXES = 5 };

// The innermost axis comes first.
typedef struct EncodedTensorMap {
    uint32_t mark;
    uint8_t rank, element_bytes, swizzle_bytes;
    uint64_t address;
    uint64_t lengths[MAP_AXES], byte_strides[MAP_AXES];
    uint16_t box[MAP_AXES];
} EncodedTensorMap;

_Static_assert(sizeof(EncodedTensorMap) <= MAP_BYTES, "a tensor map has 128 bytes");
