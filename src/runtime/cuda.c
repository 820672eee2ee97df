// The Gpu table for NVIDIA, over the driver library, which is opened on first use.
#include "runtime/cuda_api.h"
#include "runtime/gpu.h"
#include "runtime/status.h"
#include "runtime/tensor.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_DEVICES = 64, DEFAULT_SHARED_BYTES = 48 * 1024, PORTABLE_CLUSTER = 8 };

static struct {
#define X(symbol, parameters) int(*symbol) parameters; // NOLINT(bugprone-macro-parentheses)
    CUDA_FUNCTIONS(X)
    CUDA_OPTIONAL_FUNCTIONS(X)
#undef X
    int device_count, devices[MAX_DEVICES];
    void *_Atomic primary_contexts[MAX_DEVICES];
    char problem[1024]; // why the driver cannot be used, or empty
} cuda;

static const char *error_text(int result) {
    const char *text = NULL;
    return cuda.cuGetErrorString(result, &text) == 0 && text ? text : "unknown error";
}

COLD static tile_status fail_in_driver(const char *function, int result) {
    return fail(result == CUDA_OUT_OF_MEMORY ? TILE_ERROR_MEMORY : TILE_ERROR_DEVICE,
                "the CUDA driver's %s failed: %s (%d)", function, error_text(result), result);
}

static tile_status checked(const char *function, int result) {
    return result ? fail_in_driver(function, result) : NULL;
}

#define CALL(symbol, ...) checked(#symbol, cuda.symbol(__VA_ARGS__))

// Gives the name of one that is missing, or NULL.
static const char *find_symbols(void *library) {
#define X(symbol, parameters) cuda.symbol = (__typeof__(cuda.symbol))dlsym(library, #symbol);
    CUDA_FUNCTIONS(X)
    CUDA_OPTIONAL_FUNCTIONS(X)
#undef X
    const char *missing = NULL;
#define X(symbol, parameters) missing = cuda.symbol ? missing : #symbol;
    CUDA_FUNCTIONS(X)
#undef X
    return missing;
}

static void open_driver(void) {
    const char *chosen = secure_getenv("TILE_CUDA_DRIVER");
    void *library = dlopen(chosen && *chosen ? chosen : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(cuda.problem, sizeof cuda.problem, "the NVIDIA driver cannot be loaded: %s", dlerror());
        return;
    }
    const char *missing = find_symbols(library);
    if (missing) {
        snprintf(cuda.problem, sizeof cuda.problem, "the NVIDIA driver is too old: it lacks %s", missing);
        return;
    }
    int result = cuda.cuInit(0);
    if (!result) result = cuda.cuDeviceGetCount(&cuda.device_count);
    if (cuda.device_count > MAX_DEVICES) cuda.device_count = MAX_DEVICES;
    for (int i = 0; i < cuda.device_count && !result; i++) result = cuda.cuDeviceGet(&cuda.devices[i], i);
    if (result)
        snprintf(cuda.problem, sizeof cuda.problem, "the NVIDIA driver cannot start: %s (%d)",
                 error_text(result), result);
}

static tile_status check_device(int device) {
    if (device >= 0 && device < cuda.device_count) return NULL;
    return fail(TILE_ERROR_DEVICE, "there is no device cuda:%d: the driver sees %d", device,
                cuda.device_count);
}

static tile_status describe(int device, GpuInfo *info) {
    TRY(check_device(device));
    int handle = cuda.devices[device], major, minor, shared_bytes, l2_bytes;
    TRY(CALL(cuDeviceGetName, info->name, sizeof info->name, handle));
    TRY(CALL(cuDeviceGetAttribute, &major, CUDA_DEVICE_MAJOR, handle));
    TRY(CALL(cuDeviceGetAttribute, &minor, CUDA_DEVICE_MINOR, handle));
    TRY(CALL(cuDeviceGetAttribute, &info->cores, CUDA_DEVICE_MULTIPROCESSORS, handle));
    TRY(CALL(cuDeviceGetAttribute, &shared_bytes, CUDA_DEVICE_SHARED_BYTES_OPT_IN, handle));
    TRY(CALL(cuDeviceGetAttribute, &l2_bytes, CUDA_DEVICE_L2_BYTES, handle));
    info->shared_bytes = shared_bytes;
    info->l2_bytes = l2_bytes;
    snprintf(info->target, sizeof info->target, "sm_%d%s", major * 10 + minor,
             major == 9 && minor == 0 ? "a" : "");
    return NULL;
}

// A context's address may be used again after it is destroyed, but its id never is.
static uint64_t identity_of(void *context) {
    unsigned long long id;
    if (!cuda.cuCtxGetId) return (uintptr_t)context;
    return cuda.cuCtxGetId(context, &id) == 0 ? id + 1 : 0;
}

static tile_status enter(int device, GpuScope *scope) {
    TRY(check_device(device));
    int current = -1;
    TRY(CALL(cuCtxGetCurrent, &scope->context));
    if (scope->context) TRY(CALL(cuCtxGetDevice, &current));
    scope->restore = current != cuda.devices[device];
    if (scope->restore) {
        scope->context = atomic_load(&cuda.primary_contexts[device]);
        if (!scope->context) {
            TRY(CALL(cuDevicePrimaryCtxRetain, &scope->context, cuda.devices[device]));
            atomic_store(&cuda.primary_contexts[device], scope->context);
        }
        TRY(CALL(cuCtxPushCurrent_v2, scope->context));
    }
    scope->identity = identity_of(scope->context);
    return NULL;
}

static void leave(const GpuScope *scope) {
    void *context;
    if (scope->restore) cuda.cuCtxPopCurrent_v2(&context);
}

static void unload(const GpuScope *scope, void *module) {
    void *context;
    if (identity_of(scope->context) != scope->identity || cuda.cuCtxPushCurrent_v2(scope->context) != 0)
        return;
    if (cuda.cuCtxSynchronize) cuda.cuCtxSynchronize(); // its last launches may still be queued
    cuda.cuModuleUnload(module);
    cuda.cuCtxPopCurrent_v2(&context);
}

static tile_status load(const void *code, size_t size, void **module) {
    (void)size;
    char log[2048] = "";
    int options[] = {CUDA_JIT_ERROR_LOG, CUDA_JIT_ERROR_LOG_BYTES};
    void *values[] = {log, as_pointer(sizeof log - 1)};
    int result = cuda.cuModuleLoadDataEx(module, code, COUNT_OF(options), options, values);
    if (result) *module = NULL;
    if (!result || !*log) return checked("cuModuleLoadDataEx", result);
    return fail(TILE_ERROR_DEVICE, "the CUDA driver cannot load the kernel: %s (%d)\n%s", error_text(result),
                result, log);
}

static tile_status find(void *module, const char *symbol, unsigned shared_bytes, unsigned cluster,
                        void **function) {
    TRY(CALL(cuModuleGetFunction, function, module, symbol));
    if (shared_bytes > DEFAULT_SHARED_BYTES &&
        cuda.cuFuncSetAttribute(*function, CUDA_FUNCTION_DYNAMIC_SHARED_BYTES, (int)shared_bytes) != 0)
        return fail(TILE_ERROR_DEVICE, "%s needs %u bytes of shared memory, which is more than this GPU has",
                    symbol, shared_bytes);
    if (cluster > 1 && !cuda.cuLaunchKernelEx)
        return fail(TILE_ERROR_DEVICE, "clusters need a driver for CUDA 12 or later");
    return cluster > PORTABLE_CLUSTER
               ? CALL(cuFuncSetAttribute, *function, CUDA_FUNCTION_NON_PORTABLE_CLUSTER, 1)
               : NULL;
}

static tile_status launch(const GpuLaunch *job) {
    if (job->cluster <= 1)
        return CALL(cuLaunchKernel, job->function, job->blocks, 1, 1, job->threads, 1, 1, job->shared_bytes,
                    job->stream, job->parameters, NULL);
    CudaLaunchAttribute cluster = {CUDA_LAUNCH_CLUSTER_SHAPE, {job->cluster, 1, 1}};
    CudaLaunchConfig config = {
        {job->blocks, 1, 1}, {job->threads, 1, 1}, job->shared_bytes, job->stream, &cluster, 1};
    return CALL(cuLaunchKernelEx, &config, job->function, job->parameters, NULL);
}

static tile_status encode_map(const GpuTensorMap *map, void *encoded) {
    static const uint32_t steps[TENSOR_MAP_MAX_RANK] = {1, 1, 1, 1, 1};
    static const int types[] = {CUDA_MAP_U8, CUDA_MAP_U16, CUDA_MAP_U32, CUDA_MAP_U64};
    if (!cuda.cuTensorMapEncodeTiled)
        return fail(TILE_ERROR_DEVICE, "the TMA needs a driver for CUDA 12 or later");
    int swizzle = map->swizzle_bytes ? __builtin_ctz((unsigned)map->swizzle_bytes / 16) : 0;
    return CALL(cuTensorMapEncodeTiled, encoded, types[__builtin_ctz((unsigned)map->element_bytes)],
                (uint32_t)map->rank, map->address, map->lengths, map->byte_strides + 1, map->box, steps, 0,
                swizzle, CUDA_MAP_PROMOTE_128_BYTES, 0);
}

static tile_status wait_for(void *stream) { return CALL(cuStreamSynchronize, stream); }

static tile_status allocate(size_t bytes, void **memory) {
    uint64_t address;
    TRY(CALL(cuMemAlloc_v2, &address, bytes));
    *memory = as_pointer(address);
    return NULL;
}

static void release(void *memory) { cuda.cuMemFree_v2((uintptr_t)memory); }

// From pageable memory the driver may return once the bytes are staged, before they have arrived.
static tile_status upload(void *to, const void *from, size_t bytes) {
    TRY(CALL(cuMemcpyHtoD_v2, (uintptr_t)to, from, bytes));
    return wait_for(NULL);
}

static tile_status download(void *to, const void *from, size_t bytes) {
    return CALL(cuMemcpyDtoH_v2, to, (uintptr_t)from, bytes);
}

static tile_status fill(void *memory, unsigned char byte, size_t bytes, void *stream) {
    return CALL(cuMemsetD8Async, (uintptr_t)memory, byte, bytes, stream);
}

static tile_status record_event(void **event, void *stream) {
    if (!*event) TRY(CALL(cuEventCreate, event, 0));
    return CALL(cuEventRecord, *event, stream);
}

static tile_status elapsed_seconds(void *start, void *end, double *seconds) {
    float milliseconds;
    TRY(CALL(cuEventElapsedTime, &milliseconds, start, end));
    *seconds = milliseconds * 1e-3;
    return NULL;
}

static void free_event(void *event) { cuda.cuEventDestroy_v2(event); }

tile_status cuda_driver(const Gpu **gpu) {
    static const Gpu table = {.describe = describe,
                              .enter = enter,
                              .leave = leave,
                              .unload = unload,
                              .load = load,
                              .find = find,
                              .launch = launch,
                              .encode_map = encode_map,
                              .wait = wait_for,
                              .allocate = allocate,
                              .release = release,
                              .upload = upload,
                              .download = download,
                              .fill = fill,
                              .record_event = record_event,
                              .elapsed_seconds = elapsed_seconds,
                              .free_event = free_event};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_driver);
    *gpu = &table;
    return *cuda.problem ? fail(TILE_ERROR_DEVICE, "%s", cuda.problem) : NULL;
}
