// The simulated device: its settings and its memory. Both stand-in drivers are thin layers over this and
// machine/launch.h.
//
// Device addresses are not host addresses, so host code that follows one crashes, as it would with a real
// GPU. They are never reused, and allocations lie far apart, so a stray access hits nothing.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A NaN in every float format, and a wild index in every integer one.
#define POISON 0x7FFF7FFFU

typedef struct Allocation {
    uint64_t address, size;
    uint8_t *bytes;
} Allocation;

typedef struct Device {
    int architecture; // 90 for sm_90
    int warp_size, multiprocessors;
    int shared_per_block, shared_per_multiprocessor;
    uint64_t seed, launches;
    bool check_hazards;
    Allocation *allocations; // sorted by address
    size_t allocation_count, allocation_capacity;
    uint64_t next_address;
} Device;

// Reads the settings that all vendors share from the environment.
void device_initialize(Device *device, int default_multiprocessors);
int64_t environment_integer(const char *name, int64_t fallback);

// The address, or 0 when memory is exhausted.
uint64_t device_allocate(Device *device, uint64_t size);
bool device_free(Device *device, uint64_t address);
// The last allocation that starts at or before the address, or NULL.
const Allocation *device_allocation_before(const Device *device, uint64_t address);
// NULL unless the whole range lies in one allocation.
uint8_t *device_bytes(const Device *device, uint64_t address, uint64_t size);

void fill_with_poison(void *bytes, size_t size);

static inline bool allocation_holds(const Allocation *allocation, uint64_t address, uint64_t size) {
    uint64_t offset = address - allocation->address;
    return offset <= allocation->size && size <= allocation->size - offset;
}
