// Exact overlap of strided tensors is integer programming, so this looks only for the witnesses that views
// of one array have: an end of one tensor that is an element of the other.
#include "runtime/placement.h"

#include "support/integers.h"

Extent placement_extent(const Placement *placement) {
    int64_t low = 0, high = 1;
    for (int axis = 0; axis < placement->rank; axis++) {
        int64_t length = placement->lengths[axis];
        if (length <= 0) return (Extent){0, 0};
        if (!placement->strides) {
            high = wrapping_mul(high, length);
            continue;
        }
        int64_t reach = wrapping_mul(length - 1, placement->strides[axis]);
        low = wrapping_add(low, min_i64(reach, 0));
        high = wrapping_add(high, max_i64(reach, 0));
    }
    if (placement->bits < 8) return (Extent){floor_div(low, 2), ceil_div(high, 2)};
    return (Extent){wrapping_mul(low, placement->bits / 8), wrapping_mul(high, placement->bits / 8)};
}

static uint64_t magnitude(int64_t stride) { return stride < 0 ? -(uint64_t)stride : (uint64_t)stride; }

// Steps toward the byte from the lowest element, along the widest axis first.
static bool holds_byte(const Placement *placement, uint64_t address) {
    Extent extent = placement_extent(placement);
    uint64_t offset = address - placement->address - (uint64_t)extent.low;
    if (offset >= (uint64_t)extent.high - (uint64_t)extent.low) return false;
    if (!placement->strides) return true;
    uint64_t rest = offset * 8 / (uint64_t)placement->bits;
    for (unsigned used = 0; rest;) {
        int widest = -1;
        for (int axis = 0; axis < placement->rank; axis++)
            if (!(used >> axis & 1) && placement->strides[axis] &&
                (widest < 0 || magnitude(placement->strides[axis]) > magnitude(placement->strides[widest])))
                widest = axis;
        if (widest < 0) return false;
        used |= 1U << widest;
        uint64_t stride = magnitude(placement->strides[widest]),
                 last = (uint64_t)placement->lengths[widest] - 1;
        rest -= stride * (rest / stride < last ? rest / stride : last);
    }
    return true;
}

static bool holds_an_end(const Placement *placement, const Placement *other) {
    Extent extent = placement_extent(other);
    return holds_byte(placement, other->address + (uint64_t)extent.low) ||
           holds_byte(placement, other->address + (uint64_t)extent.high - 1);
}

bool placements_overlap(const Placement *a, const Placement *b) {
    return holds_an_end(a, b) || holds_an_end(b, a);
}

bool placement_overlaps_itself(const Placement *placement) {
    for (int i = 0; placement->strides && i < placement->rank; i++) {
        if (placement->lengths[i] < 2) continue;
        int64_t first = placement->strides[i];
        if (!first) return true;
        for (int j = 0; j < i; j++) {
            // Two axes collide if both reach the least common multiple of their strides.
            int64_t second = placement->strides[j];
            if (magnitude(second) >= magnitude(first) * (uint64_t)placement->lengths[i]) continue;
            uint64_t common = (uint64_t)gcd_i64(first, second);
            if (magnitude(second) / common < (uint64_t)placement->lengths[i] &&
                magnitude(first) / common < (uint64_t)placement->lengths[j])
                return true;
        }
    }
    return false;
}
