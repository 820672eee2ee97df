// The stand-in CUDA driver: the functions of runtime/cuda_api.h, with the limits of the real ones.
#include "runtime/cuda_api.h"
#include "simulator/driver.h"
#include "simulator/instructions/tensor_map.h"
#include "simulator/ptx/decoder.h"

#include <stdio.h>
#include <stdlib.h>

#define X(symbol, parameters) EXPORTED int symbol parameters;
CUDA_FUNCTIONS(X)
CUDA_OPTIONAL_FUNCTIONS(X)
#undef X

enum { KB = 1024, DEFAULT_SHARED_BYTES = 48 * KB, PORTABLE_CLUSTER = 8, LARGEST_CLUSTER = 16 };

const Opcode extension_opcodes[] = {{0}};

// There is one context, so a thread's stack of them is a count.
static _Thread_local int context_depth;

bool describe_device(Device *device) {
    const char *name = getenv("TILE_SIM_CUDA");
    if (!name || !*name) name = "sm_90";
    long architecture = strncmp(name, "sm_", 3) == 0 ? strtol(name + 3, NULL, 10) : 0;
    if (architecture < 80 || architecture > 999) {
        driver_fail(RESULT_NO_DEVICE, "TILE_SIM_CUDA is %s, but must be sm_80 or later", name);
        return false;
    }
    device_initialize(device, architecture == 80 ? 108 : 132);
    device->architecture = (int)architecture;
    device->warp_size = 32;
    device->shared_per_multiprocessor = KB * (architecture == 90 || architecture == 100 ? 228
                                              : architecture == 80                      ? 164
                                                                                        : 100);
    device->shared_per_block = device->shared_per_multiprocessor - SHARED_START;
    return true;
}

static int check_device(int device) {
    if (!driver_device()) return driver_fail(RESULT_NOT_INITIALIZED, "cuInit has not succeeded");
    return device ? driver_fail(RESULT_INVALID_DEVICE, "there is no device %d", device) : RESULT_SUCCESS;
}

static int check_context(void) {
    return context_depth ? RESULT_SUCCESS
                         : driver_fail(RESULT_INVALID_CONTEXT, "the thread has no current context");
}

#define IN_CONTEXT(call) (context_depth ? (call) : check_context())

int cuInit(unsigned flags) {
    return flags ? driver_fail(RESULT_INVALID_VALUE, "the flags must be 0") : driver_initialize();
}

int cuGetErrorString(int result, const char **text) {
    *text = driver_error_text(result);
    return RESULT_SUCCESS;
}

int cuDeviceGetCount(int *count) {
    *count = 1;
    return check_device(0);
}

int cuDeviceGet(int *device, int ordinal) { return check_device(*device = ordinal); }

int cuDeviceGetName(char *name, int size, int device) {
    ON_SUCCESS(check_device(device));
    snprintf(name, (size_t)size, "Simulated sm_%d", driver_device()->architecture);
    return RESULT_SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    ON_SUCCESS(check_device(device));
    switch (attribute) {
    case CUDA_DEVICE_MULTIPROCESSORS: *value = driver_device()->multiprocessors; break;
    case CUDA_DEVICE_L2_BYTES: *value = 50 * KB * KB; break;
    case CUDA_DEVICE_MAJOR: *value = driver_device()->architecture / 10; break;
    case CUDA_DEVICE_MINOR: *value = driver_device()->architecture % 10; break;
    case CUDA_DEVICE_SHARED_BYTES_OPT_IN: *value = driver_device()->shared_per_block; break;
    default: return driver_fail(RESULT_INVALID_VALUE, "the simulator lacks device attribute %d", attribute);
    }
    return RESULT_SUCCESS;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = (void *)driver_device();
    return check_device(device);
}

int cuCtxGetCurrent(void **context) {
    *context = context_depth ? (void *)driver_device() : NULL;
    return check_device(0);
}

int cuCtxGetDevice(int *device) {
    *device = 0;
    return check_context();
}

int cuCtxGetId(void *context, unsigned long long *id) {
    *id = 1;
    return context ? RESULT_SUCCESS : check_context();
}

int cuCtxPushCurrent_v2(void *context) {
    if (!context || context != driver_device())
        return driver_fail(RESULT_INVALID_CONTEXT, "this is not a context");
    context_depth++;
    return RESULT_SUCCESS;
}

int cuCtxPopCurrent_v2(void **context) {
    ON_SUCCESS(check_context());
    if (context) *context = (void *)driver_device();
    context_depth--;
    return RESULT_SUCCESS;
}

static int check_module(Module *module) {
    int architecture = driver_device()->architecture;
    if (module->architecture > architecture || (module->specific && module->architecture != architecture))
        return driver_fail(RESULT_INVALID_PTX, "PTX for sm_%d%s does not run on sm_%d", module->architecture,
                           module->specific ? "a" : "", architecture);
    int parameter_limit = module->version >= 81 ? 32764 : 4352;
    FOR_EACH(function, module->functions) {
        if ((*function)->parameter_bytes > parameter_limit)
            return driver_fail(RESULT_INVALID_PTX,
                               "kernel %s has %d bytes of parameters, and this version of PTX allows %d",
                               (*function)->name, (*function)->parameter_bytes, parameter_limit);
        (*function)->dynamic_shared_limit = DEFAULT_SHARED_BYTES - (*function)->static_shared_bytes;
        if ((*function)->dynamic_shared_limit < 0)
            return driver_fail(RESULT_INVALID_PTX, "kernel %s has over 48 KB of static shared memory",
                               (*function)->name);
    }
    return RESULT_SUCCESS;
}

static void write_error_log(int result, unsigned count, const int *options, void *const *values) {
    char *log = NULL;
    size_t size = 0;
    for (unsigned i = 0; i < count; i++) {
        if (options[i] == CUDA_JIT_ERROR_LOG) log = values[i];
        if (options[i] == CUDA_JIT_ERROR_LOG_BYTES) size = (unsigned)(uintptr_t)values[i];
    }
    if (log && size) snprintf(log, size, "%s", driver_error_text(result));
}

// NOLINTNEXTLINE(readability-non-const-parameter): the signature is the driver's
int cuModuleLoadDataEx(void **module, const void *image, unsigned count, int *options, void **values) {
    ON_SUCCESS(check_context());
    Module *loaded;
    int result = driver_load(&loaded, image);
    if (!result && (result = check_module(loaded))) driver_unload(loaded);
    if (result) write_error_log(result, count, options, values);
    *module = result ? NULL : loaded;
    return result;
}

int cuModuleUnload(void *module) { return IN_CONTEXT(driver_unload(module)); }

int cuModuleGetFunction(void **function, void *module, const char *name) {
    return IN_CONTEXT(driver_find((Function **)function, module, name));
}

int cuFuncSetAttribute(void *function, int attribute, int value) {
    Function *kernel = function;
    if (!kernel) return driver_fail(RESULT_INVALID_HANDLE, "no kernel");
    if (attribute == CUDA_FUNCTION_NON_PORTABLE_CLUSTER) {
        kernel->allows_large_clusters = value;
        return RESULT_SUCCESS;
    }
    if (attribute != CUDA_FUNCTION_DYNAMIC_SHARED_BYTES)
        return driver_fail(RESULT_INVALID_VALUE, "the simulator lacks function attribute %d", attribute);
    int limit = driver_device()->shared_per_block - kernel->static_shared_bytes;
    if (value < 0 || value > limit)
        return driver_fail(RESULT_INVALID_VALUE,
                           "kernel %s asks for %d bytes of dynamic shared memory, and can have %d",
                           kernel->name, value, limit);
    kernel->dynamic_shared_limit = value;
    return RESULT_SUCCESS;
}

static int choose_cluster(const CudaLaunchConfig *config, const Function *kernel, uint32_t *size) {
    const int *required = kernel->required_cluster;
    const unsigned *shape = required[0] ? (const unsigned *)required : NULL;
    for (unsigned i = 0; i < config->attribute_count; i++) {
        if (config->attributes[i].id != CUDA_LAUNCH_CLUSTER_SHAPE) continue;
        if (shape && memcmp(shape, config->attributes[i].value, 3 * sizeof *shape) != 0)
            return driver_fail(RESULT_INVALID_CLUSTER_SIZE, "kernel %s requires another cluster shape",
                               kernel->name);
        shape = config->attributes[i].value;
    }
    *size = shape ? shape[0] : 1;
    if (!shape) return RESULT_SUCCESS;
    if (driver_device()->architecture < 90) return driver_fail(RESULT_NOT_SUPPORTED, "clusters need sm_90");
    if (shape[1] != 1 || shape[2] != 1)
        return driver_fail(RESULT_NOT_SUPPORTED, "the simulator has clusters only along x");
    if (*size < 1 || *size > (kernel->allows_large_clusters ? LARGEST_CLUSTER : PORTABLE_CLUSTER) ||
        config->grid[0] % *size)
        return driver_fail(RESULT_INVALID_CLUSTER_SIZE, "kernel %s cannot run %u blocks in clusters of %u",
                           kernel->name, config->grid[0], *size);
    return RESULT_SUCCESS;
}

int cuLaunchKernelEx(const CudaLaunchConfig *config, void *function, void **parameters, void **extra) {
    const Function *kernel = function;
    ON_SUCCESS(check_context());
    if (!kernel) return driver_fail(RESULT_INVALID_HANDLE, "no kernel");
    if (extra) return driver_fail(RESULT_NOT_SUPPORTED, "the simulator takes parameters one by one");
    if (config->shared_bytes > (unsigned)kernel->dynamic_shared_limit)
        return driver_fail(
            RESULT_INVALID_VALUE,
            "kernel %s is launched with %u bytes of dynamic shared memory, over its limit of %d",
            kernel->name, config->shared_bytes, kernel->dynamic_shared_limit);
    LaunchShape shape = {.dynamic_shared_bytes = config->shared_bytes};
    memcpy(shape.grid, config->grid, sizeof shape.grid);
    memcpy(shape.block, config->block, sizeof shape.block);
    ON_SUCCESS(choose_cluster(config, kernel, &shape.cluster));
    return driver_launch(kernel, &shape, parameters);
}

int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **parameters,
                   void **extra) {
    CudaLaunchConfig config = {
        {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream, NULL, 0};
    return cuLaunchKernelEx(&config, function, parameters, extra);
}

int cuStreamSynchronize(void *stream) {
    (void)stream;
    return check_context();
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    return IN_CONTEXT(bytes ? driver_allocate(address, bytes)
                            : driver_fail(RESULT_INVALID_VALUE, "an allocation of no bytes"));
}

int cuMemFree_v2(uint64_t address) { return IN_CONTEXT(driver_free(address)); }
int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t bytes) {
    return IN_CONTEXT(driver_upload(to, from, bytes));
}
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t bytes) {
    return IN_CONTEXT(driver_download(to, from, bytes));
}

int cuMemsetD8Async(uint64_t address, unsigned char byte, size_t bytes, void *stream) {
    (void)stream;
    return IN_CONTEXT(driver_fill(address, byte, bytes));
}

int cuEventCreate(void **event, unsigned flags) {
    (void)flags;
    return IN_CONTEXT(driver_create_event(event));
}

int cuEventRecord(void *event, void *stream) {
    (void)stream;
    return IN_CONTEXT(driver_record_event(event));
}

int cuEventElapsedTime(float *milliseconds, void *start, void *end) {
    return driver_elapsed_time(milliseconds, start, end);
}
int cuEventDestroy_v2(void *event) { return driver_destroy_event(event); }

// The rule that the map breaks, or NULL.
static const char *tensor_map_flaw(const EncodedTensorMap *map, const uint32_t *box, const uint32_t *steps) {
    if (map->address % 16) return "the tensor's address is not a multiple of 16";
    uint64_t box_bytes = map->element_bytes;
    for (int axis = 0; axis < map->rank; axis++) {
        if (map->lengths[axis] < 1 || map->lengths[axis] > 1ULL << 32)
            return "a length is not from 1 to 2^32";
        if (map->byte_strides[axis] % 16 || map->byte_strides[axis] >> 40)
            return "a stride is not a multiple of 16 below 2^40";
        if (box[axis] < 1 || box[axis] > 256) return "a side of the box is not from 1 to 256";
        if (steps[axis] != 1) return "the simulator takes only element strides of 1";
        box_bytes *= box[axis];
    }
    uint32_t row_bytes = box[0] * map->element_bytes;
    if (row_bytes % 16) return "a row of the box is not a multiple of 16 bytes";
    if (map->swizzle_bytes && row_bytes > map->swizzle_bytes)
        return "a row of the box is longer than the swizzle";
    return box_bytes > (uint64_t)driver_device()->shared_per_multiprocessor
               ? "the box is larger than shared memory"
               : NULL;
}

int cuTensorMapEncodeTiled(void *map, int type, uint32_t rank, void *address, const uint64_t *lengths,
                           const uint64_t *strides, const uint32_t *box, const uint32_t *steps,
                           int interleave, int swizzle, int promotion, int fill) {
    static const uint8_t element_bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
    ON_SUCCESS(check_context());
    if (driver_device()->architecture < 90)
        return driver_fail(RESULT_NOT_SUPPORTED, "tensor maps need sm_90");
    if ((uintptr_t)map % MAP_ALIGNMENT)
        return driver_fail(RESULT_INVALID_VALUE, "the tensor map is not 64-byte aligned");
    if (rank < 1 || rank > MAP_AXES)
        return driver_fail(RESULT_INVALID_VALUE, "a tensor map has 1 to 5 axes, not %u", rank);
    if (type < 0 || type >= COUNT_OF(element_bytes) || interleave || swizzle < 0 || swizzle > 3 ||
        promotion < 0 || promotion > 3 || fill)
        return driver_fail(RESULT_INVALID_VALUE,
                           "the simulator lacks this tensor map's type, interleave, swizzle or fill");
    EncodedTensorMap encoded = {TENSOR_MAP_MARK, (uint8_t)rank, element_bytes[type],
                                (uint8_t)(swizzle ? 16 << swizzle : 0), .address = (uintptr_t)address};
    for (uint32_t axis = 0; axis < rank; axis++) {
        encoded.lengths[axis] = lengths[axis];
        encoded.byte_strides[axis] = axis ? strides[axis - 1] : 0;
        encoded.box[axis] = (uint16_t)box[axis];
    }
    const char *flaw = tensor_map_flaw(&encoded, box, steps);
    if (flaw) return driver_fail(RESULT_INVALID_VALUE, "invalid tensor map: %s", flaw);
    memcpy(memset(map, 0, MAP_BYTES), &encoded, sizeof encoded);
    return RESULT_SUCCESS;
}
