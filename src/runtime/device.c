// Picks a device's driver, and builds the memory functions of tile.h on it.
#include "runtime/device.h"

#include "runtime/host.h"
#include "runtime/tensor.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { REMEMBERED_DEVICES = 64, HOST_ALIGNMENT = 256 };

tile_status gpu_driver(tile_device_type type, const Gpu **gpu) {
    if (type == TILE_CUDA) return cuda_driver(gpu);
    if (type == TILE_HIP) return hip_driver(gpu);
    char name[NAME_TEXT_BYTES];
    return fail(TILE_ERROR_DEVICE, "Tile has no driver for %s", device_text(name, tile_device_of(type, 0)));
}

tile_status gpu_enter(tile_device device, const Gpu **gpu, GpuScope *scope) {
    TRY(gpu_driver(device.device_type, gpu));
    return (*gpu)->enter(device.device_id, scope);
}

tile_status gpu_describe(tile_device device, GpuInfo *info) {
    const Gpu *gpu;
    TRY(gpu_driver(device.device_type, &gpu));
    return gpu->describe(device.device_id, info);
}

tile_status device_cores(tile_device device, int *cores) {
    static _Atomic int remembered[2][REMEMBERED_DEVICES];
    if (device.device_type == TILE_CPU) {
        *cores = host()->threads;
        return NULL;
    }
    _Atomic int *known = (unsigned)device.device_id < REMEMBERED_DEVICES
                             ? &remembered[device.device_type == TILE_CUDA][device.device_id]
                             : NULL;
    *cores = known ? atomic_load_explicit(known, memory_order_relaxed) : 0;
    if (*cores) return NULL;
    GpuInfo info;
    TRY(gpu_describe(device, &info));
    if (known) atomic_store_explicit(known, info.cores, memory_order_relaxed);
    *cores = info.cores;
    return NULL;
}

// Evaluates `call`, which may use `gpu`, inside the device's scope, and returns its status.
#define RETURN_IN_SCOPE(device, call)         \
    do {                                      \
        const Gpu *gpu;                       \
        GpuScope scope;                       \
        TRY(gpu_enter(device, &gpu, &scope)); \
        tile_status status = call;            \
        gpu->leave(&scope);                   \
        return status;                        \
    } while (0)

tile_status tile_memory_allocate(tile_device device, size_t bytes, void **memory) {
    if (!memory) return fail(TILE_ERROR_ARGUMENT, "tile_memory_allocate: 'memory' is null");
    *memory = NULL;
    if (!bytes) return NULL;
    if (device.device_type == TILE_CPU)
        return posix_memalign(memory, HOST_ALIGNMENT, bytes) ? fail_out_of_memory() : NULL;
    RETURN_IN_SCOPE(device, gpu->allocate(bytes, memory));
}

static tile_status release(tile_device device, void *memory) {
    RETURN_IN_SCOPE(device, (gpu->release(memory), NULL));
}

void tile_memory_free(tile_device device, void *memory) {
    if (device.device_type == TILE_CPU)
        free(memory);
    else if (memory)
        tile_status_free(release(device, memory));
}

static tile_status copy(tile_device device, void *to, const void *from, size_t bytes, bool to_device) {
    if (!bytes) return NULL;
    if (!to || !from) return fail(TILE_ERROR_ARGUMENT, "a copy of %zu bytes has a null pointer", bytes);
    if (device.device_type != TILE_CPU)
        RETURN_IN_SCOPE(device, (to_device ? gpu->upload : gpu->download)(to, from, bytes));
    memmove(to, from, bytes);
    return NULL;
}

tile_status tile_memory_upload(tile_device device, void *to, const void *from_host, size_t bytes) {
    return copy(device, to, from_host, bytes, true);
}

tile_status tile_memory_download(tile_device device, void *to_host, const void *from, size_t bytes) {
    return copy(device, to_host, from, bytes, false);
}

tile_status tile_stream_wait(tile_device device, void *stream) {
    if (device.device_type == TILE_CPU) return NULL;
    RETURN_IN_SCOPE(device, gpu->wait(stream));
}
