#include "simulator/device.h"

#include "support/integers.h"

#include <stdlib.h>
#include <string.h>

enum {
    ALLOCATION_ALIGNMENT = 256,
    ALLOCATION_GAP = 1 << 24,
    LARGEST_POISONED = 1 << 26, // larger allocations stay untouched, so that sparse use of them is cheap
};
#define FIRST_ADDRESS 0x200000000000ULL
#define LARGEST_ALLOCATION (1ULL << 36)

int64_t environment_integer(const char *name, int64_t fallback) {
    const char *text = getenv(name);
    return text && *text ? strtoll(text, NULL, 10) : fallback;
}

void device_initialize(Device *device, int default_multiprocessors) {
    device->multiprocessors =
        (int)clamp_i64(environment_integer("TILE_SIM_MULTIPROCESSORS", default_multiprocessors), 1, 1024);
    device->seed = (uint64_t)environment_integer("TILE_SIM_SEED", 0);
    device->check_hazards = environment_integer("TILE_SIM_HAZARDS", 1) != 0;
    device->next_address = FIRST_ADDRESS;
}

void fill_with_poison(void *bytes, size_t size) {
    uint32_t *words = bytes;
    for (size_t i = 0; i < size / 4; i++) words[i] = POISON;
    memset(words + size / 4, POISON & 0xFF, size % 4);
}

static size_t count_starting_by(const Device *device, uint64_t address) {
    size_t low = 0, high = device->allocation_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (device->allocations[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool reserve_entry(Device *device) {
    if (device->allocation_count < device->allocation_capacity) return true;
    size_t capacity = 2 * device->allocation_capacity + 16;
    Allocation *grown = realloc(device->allocations, capacity * sizeof(Allocation));
    if (!grown) return false;
    device->allocations = grown;
    device->allocation_capacity = capacity;
    return true;
}

uint64_t device_allocate(Device *device, uint64_t size) {
    if (size > LARGEST_ALLOCATION || !reserve_entry(device)) return 0;
    uint64_t padded = (uint64_t)round_up((int64_t)size + 1, ALLOCATION_ALIGNMENT);
    uint8_t *bytes = aligned_alloc(ALLOCATION_ALIGNMENT, padded);
    if (!bytes) return 0;
    if (size <= LARGEST_POISONED) fill_with_poison(bytes, size);
    uint64_t address = device->next_address;
    device->next_address += padded + ALLOCATION_GAP;
    device->allocations[device->allocation_count++] = (Allocation){address, size, bytes};
    return address;
}

bool device_free(Device *device, uint64_t address) {
    size_t count = count_starting_by(device, address);
    if (count == 0 || device->allocations[count - 1].address != address) return false;
    Allocation *entry = device->allocations + count - 1;
    free(entry->bytes);
    memmove(entry, entry + 1, (device->allocation_count-- - count) * sizeof(Allocation));
    return true;
}

const Allocation *device_allocation_before(const Device *device, uint64_t address) {
    size_t count = count_starting_by(device, address);
    return count ? device->allocations + count - 1 : NULL;
}

uint8_t *device_bytes(const Device *device, uint64_t address, uint64_t size) {
    const Allocation *allocation = device_allocation_before(device, address);
    if (!allocation || !allocation_holds(allocation, address, size)) return NULL;
    return allocation->bytes + (address - allocation->address);
}
