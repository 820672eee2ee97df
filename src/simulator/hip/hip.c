// The stand-in HIP runtime: the functions of runtime/hip_api.h. It holds every launch against the metadata of
// the code object, and runs the LLVM IR that the code object was made from.
#include "runtime/hip_api.h"
#include "simulator/driver.h"
#include "simulator/hip/matrix_cores.h"
#include "simulator/hip/retarget.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define X(symbol, Result, parameters) EXPORTED Result symbol parameters;
HIP_FUNCTIONS(X)
#undef X
EXPORTED HipGetProperties hipGetDevicePropertiesR0600;

enum { KB = 1024, SHARED_BYTES = 64 * KB, CODE_OBJECT_VERSION = 5 };

typedef struct Chip {
    const char *name, *features;
    int architecture, wave_size, compute_units, l2_bytes;
} Chip;

static const Chip chips[] = {{"gfx942", ":sramecc+:xnack-", GFX942, 64, 304, 4096 * KB},
                             {"gfx90a", ":sramecc+:xnack-", GFX90A, 64, 104, 8192 * KB},
                             {"gfx1100", "", GFX1100, 32, 48, 6144 * KB}};

typedef struct LoadedKernel {
    const CodeKernel *metadata;
    Function *function;
} LoadedKernel;

typedef struct LoadedModule {
    Context *context;
    const void *image;
    CodeObject object;
    const char *ptx;
    Module *module;
    LoadedKernel *kernels; // in the order of the metadata
} LoadedModule;

bool describe_device(Device *device) {
    const char *name = getenv("TILE_SIM_HIP");
    for (const Chip *chip = chips; chip < chips + COUNT_OF(chips); chip++) {
        if (name && *name && strcmp(name, chip->name) != 0) continue;
        device_initialize(device, chip->compute_units);
        device->architecture = chip->architecture;
        device->warp_size = chip->wave_size;
        device->shared_per_block = SHARED_BYTES;
        device->shared_per_multiprocessor = SHARED_BYTES + SHARED_START;
        return true;
    }
    driver_fail(RESULT_NO_DEVICE, "TILE_SIM_HIP is %s, but must be gfx90a, gfx942 or gfx1100", name);
    return false;
}

static const Chip *present_chip(void) {
    const Chip *chip = chips;
    while (chip->architecture != driver_device()->architecture) chip++;
    return chip;
}

// Any call may be the first.
static int check_device(int device) {
    if (!driver_device()) ON_SUCCESS(driver_initialize());
    return device ? driver_fail(RESULT_INVALID_DEVICE, "there is no device %d", device) : RESULT_SUCCESS;
}

int hipInit(unsigned flags) {
    return flags ? driver_fail(RESULT_INVALID_VALUE, "the flags must be 0") : check_device(0);
}
const char *hipGetErrorString(int result) { return driver_error_text(result); }
int hipSetDevice(int device) { return check_device(device); }
int hipGetDevice(int *device) { return check_device(*device = 0); }

int hipGetDeviceCount(int *count) {
    int result = check_device(0);
    *count = !result;
    return result;
}

int hipGetDevicePropertiesR0600(void *properties, int device) {
    ON_SUCCESS(check_device(device));
    const Chip *chip = present_chip();
    snprintf(properties, HIP_NAME_BYTES, "Simulated %s", chip->name);
    snprintf((char *)properties + HIP_6_ARCHITECTURE_OFFSET, HIP_NAME_BYTES, "%s%s", chip->name,
             chip->features);
    return RESULT_SUCCESS;
}

int hipDeviceGetAttribute(int *value, int attribute, int device) {
    ON_SUCCESS(check_device(device));
    switch (attribute) {
    case HIP_DEVICE_COMPUTE_UNITS: *value = driver_device()->multiprocessors; break;
    case HIP_DEVICE_SHARED_BYTES: *value = SHARED_BYTES; break;
    case HIP_DEVICE_L2_BYTES: *value = present_chip()->l2_bytes; break;
    default: return driver_fail(RESULT_INVALID_VALUE, "the simulator lacks device attribute %d", attribute);
    }
    return RESULT_SUCCESS;
}

static void read_module(void *data) {
    LoadedModule *loaded = data;
    Context *context = loaded->context;
    const CodeObject *object = &loaded->object;
    loaded->object = read_code_object(context, (Bytes){loaded->image, SIZE_MAX});
    const char *name = present_chip()->name;
    if (strcmp(object->target, context_format(context, "amdgcn-amd-amdhsa--%s", name)) != 0)
        report_fatal(context, NO_LOCATION, "the code object is for %s, and the device is %s", object->target,
                     name);
    if (!object->is_linked || object->version != CODE_OBJECT_VERSION)
        report_fatal(context, NO_LOCATION, "the code object is not linked, or not of version 5");
    if (object->undefined_symbol)
        report_fatal(context, NO_LOCATION, "%s is undefined", object->undefined_symbol);
    if (!object->ir.size)
        report_fatal(context, NO_LOCATION, "the code object has no section " IR_SECTION " to simulate");
    FOR_EACH(kernel, object->kernels)
        if (kernel->wave_size != driver_device()->warp_size)
            report_fatal(context, NO_LOCATION, "kernel %s has waves of %" PRId64, kernel->name,
                         kernel->wave_size);
    loaded->kernels = NEW_ARRAY(context, LoadedKernel, object->kernels.count);
    loaded->ptx = retarget_to_ptx(context, object->ir);
}

int hipModuleLoadData(void **module, const void *image) {
    ON_SUCCESS(check_device(0));
    LoadedModule *loaded = calloc(1, sizeof(LoadedModule));
    if (!loaded) return driver_fail(RESULT_OUT_OF_MEMORY, "out of memory");
    *loaded = (LoadedModule){context_create(), .image = image};
    int result = driver_run(loaded->context, RESULT_INVALID_IMAGE, read_module, loaded);
    if (!result) result = driver_load(&loaded->module, loaded->ptx);
    *module = result ? NULL : loaded;
    if (result) hipModuleUnload(loaded);
    return result;
}

int hipModuleUnload(void *module) {
    LoadedModule *loaded = module;
    if (!loaded) return driver_fail(RESULT_INVALID_HANDLE, "no module");
    if (loaded->module) driver_unload(loaded->module);
    context_destroy(loaded->context);
    free(loaded);
    return RESULT_SUCCESS;
}

int hipModuleGetFunction(void **function, void *module, const char *name) {
    LoadedModule *loaded = module;
    const CodeKernel *metadata = loaded ? find_code_kernel(&loaded->object, name) : NULL;
    if (!metadata) return driver_fail(RESULT_NOT_FOUND, "the code object has no kernel %s", name);
    LoadedKernel *kernel = &loaded->kernels[metadata - loaded->object.kernels.items];
    kernel->metadata = metadata;
    *function = kernel;
    return driver_find(&kernel->function, loaded->module, name);
}

// Points at each argument in the block, which must end where the last one that is not hidden does.
static int unpack_arguments(const LoadedKernel *kernel, void *const *extra, void **parameters) {
    uint8_t *block = NULL;
    int64_t size = 0, end = 0;
    for (; extra && (uintptr_t)extra[0] != HIP_ARGUMENTS_END; extra += 2) {
        if ((uintptr_t)extra[0] == HIP_ARGUMENT_BLOCK) block = extra[1];
        if ((uintptr_t)extra[0] == HIP_ARGUMENT_BLOCK_SIZE) size = (int64_t)*(const size_t *)extra[1];
    }
    int count = 0;
    FOR_EACH(argument, kernel->metadata->arguments) {
        if (argument->hidden) continue;
        if (count == kernel->function->parameters.count ||
            argument->size != kernel->function->parameters.items[count].size)
            return driver_fail(RESULT_INVALID_IMAGE, "the metadata of %s does not match its code",
                               kernel->metadata->name);
        parameters[count++] = block ? block + argument->offset : NULL;
        end = argument->offset + argument->size;
    }
    if (size == end && (block || !end)) return RESULT_SUCCESS;
    return driver_fail(RESULT_INVALID_VALUE, "kernel %s takes %" PRId64 " bytes of arguments, not %" PRId64,
                       kernel->metadata->name, end, block ? size : 0);
}

static int check_launch(const CodeKernel *metadata, const LaunchShape *shape) {
    uint64_t threads = (uint64_t)shape->block[0] * shape->block[1] * shape->block[2];
    if (threads > (uint64_t)metadata->max_threads)
        return driver_fail(RESULT_INVALID_VALUE,
                           "kernel %s allows %" PRId64 " threads in a block, not %" PRIu64, metadata->name,
                           metadata->max_threads, threads);
    if ((uint64_t)shape->grid[0] * shape->block[0] > UINT32_MAX)
        return driver_fail(RESULT_INVALID_VALUE, "kernel %s: the grid has 2^32 work-items or more",
                           metadata->name);
    if (metadata->shared_bytes + shape->dynamic_shared_bytes > SHARED_BYTES)
        return driver_fail(RESULT_INVALID_VALUE,
                           "kernel %s: %" PRId64 " fixed and %u dynamic bytes of LDS pass 64 KB",
                           metadata->name, metadata->shared_bytes, shape->dynamic_shared_bytes);
    return RESULT_SUCCESS;
}

int hipModuleLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,
                          void **parameters, void **extra) {
    (void)stream;
    const LoadedKernel *kernel = function;
    if (!kernel) return driver_fail(RESULT_INVALID_HANDLE, "no kernel");
    if (parameters) return driver_fail(RESULT_NOT_SUPPORTED, "the simulator takes arguments as one block");
    LaunchShape shape = {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, 1, shared_bytes};
    ON_SUCCESS(check_launch(kernel->metadata, &shape));
    void **arguments = (void **)calloc((size_t)kernel->function->parameters.count + 1, sizeof(void *));
    if (!arguments) return driver_fail(RESULT_OUT_OF_MEMORY, "out of memory");
    int result = unpack_arguments(kernel, extra, arguments);
    if (!result) result = driver_launch(kernel->function, &shape, arguments);
    free((void *)arguments);
    return result;
}

int hipStreamSynchronize(void *stream) {
    (void)stream;
    return check_device(0);
}

int hipMalloc(void **memory, size_t bytes) {
    ON_SUCCESS(check_device(0));
    *memory = NULL;
    return bytes ? driver_allocate((uint64_t *)memory, bytes) : RESULT_SUCCESS;
}

int hipFree(void *memory) { return driver_free((uintptr_t)memory); }

int hipMemcpy(void *to, const void *from, size_t bytes, int direction) {
    if (direction == HIP_TO_DEVICE) return driver_upload((uintptr_t)to, from, bytes);
    if (direction == HIP_TO_HOST) return driver_download(to, (uintptr_t)from, bytes);
    return driver_fail(RESULT_NOT_SUPPORTED, "the simulator copies only between the host and the device");
}

int hipMemsetAsync(void *memory, int byte, size_t bytes, void *stream) {
    (void)stream;
    return driver_fill((uintptr_t)memory, byte, bytes);
}

int hipEventCreate(void **event) { return driver_create_event(event); }

int hipEventRecord(void *event, void *stream) {
    (void)stream;
    return driver_record_event(event);
}

int hipEventElapsedTime(float *milliseconds, void *start, void *end) {
    return driver_elapsed_time(milliseconds, start, end);
}
int hipEventDestroy(void *event) { return driver_destroy_event(event); }
