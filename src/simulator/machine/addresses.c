// Finds the bytes behind an address in any state space, or says why there are none.
#include "simulator/machine/machine.h"

#include <inttypes.h>

uint64_t space_window(Space space) {
    if (space <= SPACE_GLOBAL) return 0;
    return (uint64_t)(space == SPACE_SHARED ? SPACE_CLUSTER : space) << SPACE_SHIFT;
}

static Place locate_global(const Request *request, int lane, uint64_t address) {
    Launch *launch = request->warp->launch;
    const Allocation *allocation = device_allocation_before(launch->device, address);
    if (allocation && allocation_holds(allocation, address, request->size)) {
        launch->recent = *allocation;
        return (Place){.bytes = allocation->bytes + (address - allocation->address)};
    }
    const Allocation *nearest = device_allocation_before(launch->device, address + (1 << 22));
    if (!nearest)
        fault(request->warp, request->instruction, lane,
              "out-of-bounds global access: 0x%" PRIx64 " is near no allocation", address);
    fault(request->warp, request->instruction, lane,
          "out-of-bounds global access: %u bytes at offset %" PRId64 " of an allocation of %" PRIu64 " bytes",
          request->size, (int64_t)(address - nearest->address), nearest->size);
}

static void check_bounds(const Request *request, int lane, const char *space, uint64_t offset,
                         uint64_t size) {
    if (offset > size || request->size > size - offset)
        fault(request->warp, request->instruction, lane,
              "out-of-bounds %s access: %u bytes at offset %" PRId64 " of %" PRIu64, space, request->size,
              (int64_t)offset, size);
}

static Place locate_shared(const Request *request, int lane, uint64_t address) {
    const Launch *launch = request->warp->launch;
    Block *block = request->warp->block;
    uint64_t rank = (address >> RANK_SHIFT) - 1;
    if (rank < launch->shape.cluster && (request->space != SPACE_SHARED || rank == (uint64_t)block->rank)) {
        block = &block->cluster->blocks[rank];
        address &= low_bits(RANK_SHIFT);
    }
    check_bounds(request, lane, "shared", address - SHARED_START, launch->shared_end - SHARED_START);
    if (block->live_warps == 0)
        fault(request->warp, request->instruction, lane,
              "access to the shared memory of block %u, which has exited", block->index[0]);
    return (Place){block->shared + address, block, (uint32_t)address};
}

Place locate_anywhere(const Request *request, int lane, uint64_t address) {
    const Warp *warp = request->warp;
    const Function *function = warp->launch->function;
    Space space = request->space;
    if (address % request->alignment)
        fault(warp, request->instruction, lane, "misaligned address: 0x%" PRIx64 " is not a multiple of %u",
              address, request->alignment);
    if (space == SPACE_GENERIC && address >> SPACE_SHIFT >= SPACE_CLUSTER &&
        address >> SPACE_SHIFT <= SPACE_PARAMETER) {
        space = (Space)(address >> SPACE_SHIFT);
        address &= low_bits(SPACE_SHIFT);
    }
    switch (space) {
    case SPACE_SHARED:
    case SPACE_CLUSTER: return locate_shared(request, lane, (uint32_t)address);
    case SPACE_LOCAL:
        check_bounds(request, lane, "local", address, (uint64_t)function->local_bytes);
        return (Place){.bytes = warp->local + (size_t)lane * (size_t)function->local_bytes + address};
    case SPACE_PARAMETER:
        check_bounds(request, lane, "parameter", address, (uint64_t)function->parameter_bytes);
        return (Place){.bytes = warp->launch->parameters + address};
    default: return locate_global(request, lane, address);
    }
}
