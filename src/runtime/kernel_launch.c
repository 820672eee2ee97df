#include "runtime/kernel_launch.h"

#include "runtime/arguments.h"
#include "runtime/image.h"
#include "runtime/pool.h"
#include "runtime/print.h"
#include "runtime/print_record.h"
#include "runtime/tensor.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { BLANK_BYTES = 256, ANY_MAP_STRIDE = 16, PRINT_BUFFER_WORDS = 1 << 20 };

static tile_status fault_status(const Plan *plan, uint32_t fault) {
    if (!fault) return NULL;
    if (fault > plan->asserts.count)
        return fail(TILE_ERROR_INTERNAL, "internal error: a kernel set an unknown fault");
    return fail_with_message(plan, TILE_ERROR_ASSERT,
                             PLAN_ITEMS(plan, PlanMessage, plan->asserts) + (fault - 1), 0, 0);
}

// The word before a CPU kernel's slots points at the frame.
static void print_from_cpu(const uint64_t *slots, const uint64_t *record) {
    print_record(as_pointer(slots[-1]), record, SIZE_MAX);
}

static tile_status launch_on_cpu(const Frame *frame, const PlanKernel *kernel, void *function) {
    const PlanSlot *slots = PLAN_ITEMS(frame->plan, PlanSlot, kernel->slots);
    uint32_t fault = 0;
    uint64_t words[1 + kernel->slots.count];
    words[0] = (uintptr_t)frame;
    for (uint32_t i = 0; i < kernel->slots.count; i++)
        words[1 + i] = slots[i].kind == SLOT_REGISTER ? frame->registers[slots[i].index]
                       : slots[i].kind == SLOT_FAULT  ? (uintptr_t)&fault
                                                      : (uintptr_t)print_from_cpu;
    TRY(pool_run(&(PoolJob){.kernel = (CpuKernel)function,
                            .slots = words + 1,
                            .tasks = (int64_t)frame->registers[kernel->tasks],
                            .task_cost = kernel->task_cost,
                            .scratch_bytes = frame->registers[kernel->scratch_bytes],
                            .threads = (int)frame->registers[REGISTER_CORES]}));
    return fault_status(frame->plan, fault);
}

// A tensor map cannot be empty, so that of an empty tensor covers one element of blank memory. Maps that are
// written get a block of their own, so that the other stays zero.
COLD static tile_status map_blank(const Frame *frame, bool is_written, GpuTensorMap *map) {
    void *blank = atomic_load(&frame->image->blank), *none = NULL;
    if (!blank) {
        static const char zeros[2 * BLANK_BYTES];
        TRY(frame->gpu->allocate(sizeof zeros, &blank));
        tile_status status = frame->gpu->upload(blank, zeros, sizeof zeros);
        if (status || !atomic_compare_exchange_strong(&frame->image->blank, &none, blank)) {
            frame->gpu->release(blank);
            blank = none;
        }
        if (status) return status;
    }
    map->address = (char *)blank + (is_written ? BLANK_BYTES : 0);
    for (int axis = 0; axis < map->rank; axis++) {
        map->lengths[axis] = 1;
        map->byte_strides[axis] = ANY_MAP_STRIDE;
    }
    return NULL;
}

static bool same_map(const GpuTensorMap *a, const GpuTensorMap *b) {
    bool same = a->address == b->address && a->rank == b->rank && a->element_bytes == b->element_bytes &&
                a->swizzle_bytes == b->swizzle_bytes;
    for (int axis = 0; same && axis < a->rank; axis++)
        same = a->lengths[axis] == b->lengths[axis] && a->byte_strides[axis] == b->byte_strides[axis] &&
               a->box[axis] == b->box[axis];
    return same;
}

// An encoding depends on nothing but the map, and a model's tensors recur, so each thread keeps some.
static tile_status encode_or_recall(const Gpu *gpu, const GpuTensorMap *map, void *encoded) {
    enum { KEPT_BITS = 4 };
    static _Thread_local struct Kept {
        GpuTensorMap map;
        char encoded[TENSOR_MAP_BYTES];
    } all[1 << KEPT_BITS];
    struct Kept *kept = &all[(uintptr_t)map->address * 0x9E3779B97F4A7C15 >> (64 - KEPT_BITS)];
    if (same_map(&kept->map, map)) {
        memcpy(encoded, kept->encoded, TENSOR_MAP_BYTES);
        return NULL;
    }
    TRY(gpu->encode_map(map, encoded));
    kept->map = *map;
    memcpy(kept->encoded, encoded, TENSOR_MAP_BYTES);
    return NULL;
}

static tile_status encode_map(const Frame *frame, const PlanTensorMap *planned, void *encoded) {
    GpuTensorMap map; // clearing its unused axes would cost as much as the rest
    map.address = as_pointer(frame->registers[planned->address]);
    map.element_bytes = planned->element_bytes;
    map.rank = planned->rank;
    map.swizzle_bytes = planned->swizzle_bytes;
    bool empty = false;
    for (int axis = 0; axis < map.rank; axis++) {
        int64_t length = (int64_t)frame->registers[planned->lengths[axis]];
        empty |= length <= 0;
        map.lengths[axis] = (uint64_t)length;
        map.byte_strides[axis] = length > 1 ? frame->registers[planned->byte_strides[axis]] : ANY_MAP_STRIDE;
        map.box[axis] = planned->box[axis];
    }
    if (empty) TRY(map_blank(frame, planned->is_written, &map));
    return encode_or_recall(frame->gpu, &map, encoded);
}

// `report` is device memory: a word for the fault, and then the print buffer.
static tile_status launch_on_gpu(const Frame *frame, const PlanKernel *kernel, void *function,
                                 uint64_t *report) {
    const Plan *plan = frame->plan;
    uint64_t tasks = frame->registers[kernel->tasks];
    if (tasks > INT32_MAX)
        return fail(TILE_ERROR_ARGUMENT, "%s: a launch of %llu blocks passes the GPU's limit of 2^31 - 1",
                    plan_string(plan, plan->name), (unsigned long long)tasks);
    _Alignas(64) char maps[kernel->maps.count + 1][TENSOR_MAP_BYTES];
    for (uint32_t i = 0; i < kernel->maps.count; i++)
        TRY(encode_map(frame, PLAN_ITEMS(plan, PlanTensorMap, kernel->maps) + i, maps[i]));

    uint64_t *print_buffer = report ? report + 1 : NULL;
    const PlanSlot *slots = PLAN_ITEMS(plan, PlanSlot, kernel->slots);
    void *parameters[kernel->slots.count + 1];
    for (uint32_t i = 0; i < kernel->slots.count; i++) {
        switch ((SlotKind)slots[i].kind) {
        case SLOT_REGISTER: parameters[i] = &frame->registers[slots[i].index]; break;
        case SLOT_TENSOR_MAP: parameters[i] = maps[slots[i].index]; break;
        case SLOT_FAULT: parameters[i] = (void *)&report; break;
        case SLOT_PRINT: parameters[i] = (void *)&print_buffer; break;
        }
    }
    return frame->gpu->launch(&(GpuLaunch){function, frame->request->call->stream, (unsigned)tasks,
                                           kernel->threads, kernel->shared_bytes, kernel->cluster,
                                           (int)kernel->slots.count, parameters});
}

typedef struct ReportHeader {
    uint64_t fault, used, capacity;
} ReportHeader;

_Static_assert(sizeof(ReportHeader) == sizeof(uint64_t) + sizeof(PrintBuffer),
               "the print buffer follows the fault");

static tile_status drain_prints(const Frame *frame, const ReportHeader *header, const void *device_words) {
    size_t count = header->used < header->capacity ? header->used : header->capacity;
    if (!count) return NULL;
    uint64_t *words = malloc(sizeof(uint64_t) * count);
    if (!words) return fail_out_of_memory();
    tile_status status = frame->gpu->download(words, device_words, sizeof(uint64_t) * count);
    for (size_t at = 0, size = 1; !status && size && at < count; at += size)
        size = print_record(frame, words + at, count - at);
    free(words);
    if (header->used > header->capacity && frame->request->print)
        frame->request->print("(the print buffer is full: later lines are left out)",
                              frame->request->print_data);
    return status;
}

static tile_status launch_into_report(const Frame *frame, const PlanKernel *kernel, void *function,
                                      ReportHeader header, ReportHeader *report) {
    const Gpu *gpu = frame->gpu;
    void *stream = frame->request->call->stream;
    TRY(gpu->upload(report, &header, sizeof header));
    if (header.capacity) TRY(gpu->fill(report + 1, 0xFF, sizeof(uint64_t) * header.capacity, stream));
    TRY(launch_on_gpu(frame, kernel, function, &report->fault));
    TRY(gpu->wait(stream));
    TRY(gpu->download(&header, report, sizeof header));
    TRY(drain_prints(frame, &header, report + 1));
    return fault_status(frame->plan, (uint32_t)header.fault);
}

COLD static tile_status launch_and_report(const Frame *frame, const PlanKernel *kernel, void *function) {
    ReportHeader header = {.capacity = kernel->prints ? PRINT_BUFFER_WORDS : 0};
    void *report;
    TRY(frame->gpu->allocate(sizeof header + sizeof(uint64_t) * header.capacity, &report));
    tile_status status = launch_into_report(frame, kernel, function, header, report);
    frame->gpu->release(report);
    return status;
}

tile_status launch_kernel(const Frame *frame, uint32_t index) {
    const PlanKernel *kernel = PLAN_ITEMS(frame->plan, PlanKernel, frame->plan->kernels) + index;
    void *function = frame->image->functions[index];
    if ((int64_t)frame->registers[kernel->tasks] <= 0) return NULL;
    if (!frame->gpu) return launch_on_cpu(frame, kernel, function);
    if (kernel->faults || kernel->prints) return launch_and_report(frame, kernel, function);
    return launch_on_gpu(frame, kernel, function, NULL);
}
