// Times launches: by the clock on a CPU, and by events on a GPU.
#include "libtile/tooling.h"
#include "runtime/device.h"
#include "runtime/status.h"

#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static tile_status time_on_cpu(tile_kernel *kernel, const tile_call *call, int count, double *seconds) {
    for (int i = 0; i < count; i++) {
        double start = now();
        TRY(tile_kernel_launch(kernel, call));
        seconds[i] = now() - start;
    }
    return NULL;
}

typedef struct Stopwatch {
    const Gpu *gpu;
    void *flusher; // written before each launch, to empty L2 and to keep the GPU behind the host
    size_t flusher_bytes;
    void **starts, **ends;
} Stopwatch;

static tile_status time_on_gpu(Stopwatch *watch, tile_kernel *kernel, const tile_call *call, int count,
                               double *seconds) {
    const Gpu *gpu = watch->gpu;
    TRY(gpu->allocate(watch->flusher_bytes, &watch->flusher));
    for (int i = 0; i < count; i++) {
        TRY(gpu->fill(watch->flusher, 0, watch->flusher_bytes, call->stream));
        TRY(gpu->record_event(&watch->starts[i], call->stream));
        TRY(tile_kernel_launch(kernel, call));
        TRY(gpu->record_event(&watch->ends[i], call->stream));
    }
    TRY(gpu->wait(call->stream));
    for (int i = 0; i < count; i++) TRY(gpu->elapsed_seconds(watch->starts[i], watch->ends[i], &seconds[i]));
    return NULL;
}

tile_status tile_tool_time(tile_kernel *kernel, const tile_call *call, tile_device device, int count,
                           double *seconds) {
    if (device.device_type == TILE_CPU) return time_on_cpu(kernel, call, count, seconds);
    GpuInfo info;
    GpuScope scope;
    TRY(gpu_describe(device, &info));
    Stopwatch watch = {.flusher_bytes = 4 * (size_t)info.l2_bytes + 1};
    TRY(gpu_enter(device, &watch.gpu, &scope));
    void **events = (void **)calloc(2 * (size_t)count, sizeof *events);
    watch.starts = events;
    watch.ends = events ? events + count : NULL;
    tile_status status = events ? time_on_gpu(&watch, kernel, call, count, seconds) : fail_out_of_memory();
    for (int i = 0; events && i < 2 * count; i++)
        if (events[i]) watch.gpu->free_event(events[i]);
    if (watch.flusher) watch.gpu->release(watch.flusher);
    free((void *)events);
    watch.gpu->leave(&scope);
    return status;
}
