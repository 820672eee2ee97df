// The Gpu table for AMD, over the HIP runtime of ROCm 5 to 7, which is opened on first use.
//
// HIP has no contexts to speak of: a scope makes its device the thread's current one.
#include "runtime/gpu.h"
#include "runtime/hip_api.h"
#include "runtime/status.h"
#include "runtime/tensor.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ARGUMENTS = 512 };

static struct {
#define X(symbol, Result, parameters) Result(*symbol) parameters; // NOLINT(bugprone-macro-parentheses)
    HIP_FUNCTIONS(X)
#undef X
    HipGetProperties *get_properties;
    int architecture_offset, device_count;
    char problem[512]; // why the runtime cannot be used, or empty
} hip;

static tile_status checked(const char *function, HipResult result) {
    if (!result) return NULL;
    return fail(result == HIP_OUT_OF_MEMORY ? TILE_ERROR_MEMORY : TILE_ERROR_DEVICE,
                "the HIP runtime's %s failed: %s (%d)", function, hip.hipGetErrorString(result), result);
}

#define CALL(symbol, ...) checked(#symbol, hip.symbol(__VA_ARGS__))

// A framework's streams mean something only to the copy that it has loaded, so that one comes first.
static void *open_library(void) {
    static const char *const names[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5",
                                        "/opt/rocm/lib/libamdhip64.so", "libamdhip64.so"};
    const char *chosen = secure_getenv("TILE_HIP_DRIVER");
    if (chosen && *chosen) return dlopen(chosen, RTLD_NOW | RTLD_LOCAL);
    void *library = NULL;
    for (int i = 0; i < COUNT_OF(names) && !library; i++) library = dlopen(names[i], RTLD_NOW | RTLD_NOLOAD);
    for (int i = 0; i < COUNT_OF(names) && !library; i++) library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
    return library;
}

// Gives the name of one that is missing, or NULL.
static const char *find_symbols(void *library) {
    hip.get_properties = (HipGetProperties *)dlsym(library, "hipGetDevicePropertiesR0600");
    hip.architecture_offset = hip.get_properties ? HIP_6_ARCHITECTURE_OFFSET : HIP_5_ARCHITECTURE_OFFSET;
    if (!hip.get_properties)
        hip.get_properties = (HipGetProperties *)dlsym(library, "hipGetDeviceProperties");
    const char *missing = hip.get_properties ? NULL : "hipGetDeviceProperties";
#define X(symbol, Result, parameters)                             \
    hip.symbol = (__typeof__(hip.symbol))dlsym(library, #symbol); \
    missing = hip.symbol ? missing : #symbol;
    HIP_FUNCTIONS(X)
#undef X
    return missing;
}

static void open_runtime(void) {
    void *library = open_library();
    if (!library) {
        snprintf(hip.problem, sizeof hip.problem, "ROCm's HIP runtime cannot be loaded: %s", dlerror());
        return;
    }
    const char *missing = find_symbols(library);
    if (missing) {
        snprintf(hip.problem, sizeof hip.problem, "the HIP runtime is too old: it lacks %s", missing);
        return;
    }
    // With no GPU, ROCm 5's hipInit says only that the device is invalid, so the count is asked first.
    HipResult result = hip.hipGetDeviceCount(&hip.device_count);
    if (!result) result = hip.hipInit(0);
    if (result)
        snprintf(hip.problem, sizeof hip.problem, "%s: %s (%d)",
                 result == HIP_NO_DEVICE ? "the HIP runtime finds no AMD GPU"
                                         : "the HIP runtime cannot start",
                 hip.hipGetErrorString(result), result);
}

static tile_status check_device(int device) {
    if (device >= 0 && device < hip.device_count) return NULL;
    return fail(TILE_ERROR_DEVICE, "there is no device hip:%d: the runtime sees %d", device,
                hip.device_count);
}

static tile_status describe(int device, GpuInfo *info) {
    TRY(check_device(device));
    _Alignas(16) char properties[HIP_PROPERTIES_BYTES] = {0};
    int shared_bytes, l2_bytes;
    TRY(checked("hipGetDeviceProperties", hip.get_properties(properties, device)));
    TRY(CALL(hipDeviceGetAttribute, &info->cores, HIP_DEVICE_COMPUTE_UNITS, device));
    TRY(CALL(hipDeviceGetAttribute, &shared_bytes, HIP_DEVICE_SHARED_BYTES, device));
    TRY(CALL(hipDeviceGetAttribute, &l2_bytes, HIP_DEVICE_L2_BYTES, device));
    info->shared_bytes = shared_bytes;
    info->l2_bytes = l2_bytes;
    snprintf(info->name, sizeof info->name, "%.*s", (int)sizeof info->name - 1, properties);
    // Code that names no features runs with any, such as those of "gfx942:sramecc+:xnack-".
    const char *architecture = properties + hip.architecture_offset;
    snprintf(info->target, sizeof info->target, "%.*s", (int)strcspn(architecture, ":"), architecture);
    return NULL;
}

static tile_status enter(int device, GpuScope *scope) {
    TRY(check_device(device));
    int current;
    TRY(CALL(hipGetDevice, &current));
    if (current != device) TRY(CALL(hipSetDevice, device));
    *scope = (GpuScope){.identity = (uint64_t)device + 1, .restore = current == device ? 0 : current + 1};
    return NULL;
}

static void leave(const GpuScope *scope) {
    if (scope->restore) hip.hipSetDevice(scope->restore - 1);
}

static void unload(const GpuScope *scope, void *module) {
    GpuScope inside = {0};
    tile_status status = enter((int)scope->identity - 1, &inside);
    if (!status) hip.hipModuleUnload(module);
    leave(&inside);
    tile_status_free(status);
}

static tile_status load(const void *code, size_t size, void **module) {
    (void)size;
    tile_status status = CALL(hipModuleLoadData, module, code);
    if (status) *module = NULL;
    return status;
}

static tile_status find(void *module, const char *symbol, unsigned shared_bytes, unsigned cluster,
                        void **function) {
    (void)shared_bytes, (void)cluster;
    return CALL(hipModuleGetFunction, function, module, symbol);
}

// Every argument is one 8-byte slot. A dispatch counts its work-items in 32 bits.
static tile_status launch(const GpuLaunch *job) {
    if (job->parameter_count > MAX_ARGUMENTS)
        return fail(TILE_ERROR_DEVICE, "a kernel has %d arguments, and HIP takes %d", job->parameter_count,
                    MAX_ARGUMENTS);
    if ((uint64_t)job->blocks * job->threads > UINT32_MAX)
        return fail(TILE_ERROR_DEVICE, "a grid of %u blocks of %u threads is more than HIP can launch",
                    job->blocks, job->threads);
    uint64_t block[MAX_ARGUMENTS];
    size_t size = sizeof(uint64_t) * (size_t)job->parameter_count;
    for (int i = 0; i < job->parameter_count; i++) memcpy(&block[i], job->parameters[i], sizeof(uint64_t));
    void *extra[] = {as_pointer(HIP_ARGUMENT_BLOCK), block, as_pointer(HIP_ARGUMENT_BLOCK_SIZE), &size,
                     as_pointer(HIP_ARGUMENTS_END)};
    return CALL(hipModuleLaunchKernel, job->function, job->blocks, 1, 1, job->threads, 1, 1,
                job->shared_bytes, job->stream, NULL, extra);
}

static tile_status wait_for(void *stream) { return CALL(hipStreamSynchronize, stream); }
static tile_status allocate(size_t bytes, void **memory) { return CALL(hipMalloc, memory, bytes); }
static void release(void *memory) { hip.hipFree(memory); }

static tile_status upload(void *to, const void *from, size_t bytes) {
    TRY(CALL(hipMemcpy, to, from, bytes, HIP_TO_DEVICE));
    return wait_for(NULL);
}

static tile_status download(void *to, const void *from, size_t bytes) {
    return CALL(hipMemcpy, to, from, bytes, HIP_TO_HOST);
}

static tile_status fill(void *memory, unsigned char byte, size_t bytes, void *stream) {
    return CALL(hipMemsetAsync, memory, byte, bytes, stream);
}

static tile_status record_event(void **event, void *stream) {
    if (!*event) TRY(CALL(hipEventCreate, event));
    return CALL(hipEventRecord, *event, stream);
}

static tile_status elapsed_seconds(void *start, void *end, double *seconds) {
    float milliseconds;
    TRY(CALL(hipEventElapsedTime, &milliseconds, start, end));
    *seconds = milliseconds * 1e-3;
    return NULL;
}

static void free_event(void *event) { hip.hipEventDestroy(event); }

tile_status hip_driver(const Gpu **gpu) {
    static const Gpu table = {.describe = describe,
                              .enter = enter,
                              .leave = leave,
                              .unload = unload,
                              .load = load,
                              .find = find,
                              .launch = launch,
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
    pthread_once(&once, open_runtime);
    *gpu = &table;
    return *hip.problem ? fail(TILE_ERROR_DEVICE, "%s", hip.problem) : NULL;
}
