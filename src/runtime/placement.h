// Where a tensor's elements lie in memory.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct Placement {
    uint64_t address;
    int bits, rank;
    const int64_t *lengths, *strides; // no strides for a contiguous tensor
} Placement;

// The bytes [low, high) that hold the elements, as offsets from `address`. Empty for an empty tensor.
typedef struct Extent {
    int64_t low, high;
} Extent;

Extent placement_extent(const Placement *placement);

// These take tensors that are not empty, and are true only with a proof: interleaved views are legal.
bool placements_overlap(const Placement *a, const Placement *b);
bool placement_overlaps_itself(const Placement *placement);
