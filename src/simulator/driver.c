#include "simulator/driver.h"

#include <immintrin.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MAX_THREADS = 1024, DEFAULT_FLOAT_CONTROL = 0x1F80 };

// The API has no handle for these, so they are the library's only globals.
static struct {
    pthread_mutex_t lock;
    bool initialized;
    Device device;
} driver = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local struct {
    int result;
    char text[2048];
} last_failure;

typedef struct Event {
    double seconds;
    bool recorded;
} Event;

int driver_fail(int result, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_failure.text, sizeof last_failure.text, format, arguments);
    va_end(arguments);
    return last_failure.result = result;
}

const char *driver_error_text(int result) {
    return result == RESULT_SUCCESS        ? "no error"
           : result == last_failure.result ? last_failure.text
                                           : "an earlier error";
}

static int unlock_with(int result) {
    pthread_mutex_unlock(&driver.lock);
    return result;
}

int driver_initialize(void) {
    pthread_mutex_lock(&driver.lock);
    if (!driver.initialized) driver.initialized = describe_device(&driver.device);
    return unlock_with(driver.initialized ? RESULT_SUCCESS : RESULT_NO_DEVICE);
}

const Device *driver_device(void) { return driver.initialized ? &driver.device : NULL; }

int driver_allocate(uint64_t *address, size_t bytes) {
    pthread_mutex_lock(&driver.lock);
    *address = device_allocate(&driver.device, bytes);
    return unlock_with(*address ? RESULT_SUCCESS : driver_fail(RESULT_OUT_OF_MEMORY, "out of memory"));
}

int driver_free(uint64_t address) {
    pthread_mutex_lock(&driver.lock);
    return unlock_with(
        !address || device_free(&driver.device, address)
            ? RESULT_SUCCESS
            : driver_fail(RESULT_INVALID_VALUE, "0x%" PRIx64 " is not an allocation", address));
}

static int find_range(uint8_t **bytes, uint64_t address, size_t size) {
    pthread_mutex_lock(&driver.lock);
    *bytes = device_bytes(&driver.device, address, size);
    return unlock_with(*bytes || !size
                           ? RESULT_SUCCESS
                           : driver_fail(RESULT_INVALID_VALUE,
                                         "the %zu bytes at 0x%" PRIx64 " are not within one allocation", size,
                                         address));
}

int driver_upload(uint64_t to, const void *from, size_t bytes) {
    uint8_t *memory;
    ON_SUCCESS(find_range(&memory, to, bytes));
    if (bytes) memcpy(memory, from, bytes);
    return RESULT_SUCCESS;
}

int driver_download(void *to, uint64_t from, size_t bytes) {
    uint8_t *memory;
    ON_SUCCESS(find_range(&memory, from, bytes));
    if (bytes) memcpy(to, memory, bytes);
    return RESULT_SUCCESS;
}

int driver_fill(uint64_t address, int byte, size_t bytes) {
    uint8_t *memory;
    ON_SUCCESS(find_range(&memory, address, bytes));
    if (bytes) memset(memory, byte, bytes);
    return RESULT_SUCCESS;
}

// Kernels need IEEE arithmetic, whatever the host program has asked of its own.
int driver_run(Context *context, int failure, void (*work)(void *), void *data) {
    if (!context) return driver_fail(RESULT_OUT_OF_MEMORY, "out of memory");
    unsigned float_control = _mm_getcsr();
    _mm_setcsr(DEFAULT_FLOAT_CONTROL);
    pthread_mutex_lock(&driver.lock);
    bool succeeded = context_run(context, work, data);
    _mm_setcsr(float_control);
    if (succeeded) return unlock_with(RESULT_SUCCESS);
    return unlock_with(context->diagnostics ? driver_fail(failure, "%s", context->diagnostics->message)
                                            : driver_fail(RESULT_OUT_OF_MEMORY, "out of memory"));
}

typedef struct Load {
    Context *context;
    const char *ptx;
    Module *module;
} Load;

static void load_module(void *data) {
    Load *load = data;
    load->module = parse_module(load->context, &driver.device, load->ptx);
}

static int destroy_locked(Context *context, int result) {
    pthread_mutex_lock(&driver.lock);
    context_destroy(context);
    return unlock_with(result);
}

int driver_load(Module **module, const char *ptx) {
    Load load = {context_create(), ptx, NULL};
    int result = driver_run(load.context, RESULT_INVALID_PTX, load_module, &load);
    *module = load.module;
    return result ? destroy_locked(load.context, result) : result;
}

int driver_unload(Module *module) {
    return module ? destroy_locked(module->context, RESULT_SUCCESS)
                  : driver_fail(RESULT_INVALID_HANDLE, "no module");
}

int driver_find(Function **function, const Module *module, const char *name) {
    if (!module) return driver_fail(RESULT_INVALID_HANDLE, "no module");
    *function = find_function(module, name);
    return *function ? RESULT_SUCCESS : driver_fail(RESULT_NOT_FOUND, "the module has no kernel %s", name);
}

typedef struct Run {
    Context *context;
    const Function *function;
    const LaunchShape *shape;
    void *const *parameters;
} Run;

static void run(void *data) {
    const Run *launch = data;
    const Function *function = launch->function;
    uint8_t *bytes = context_alloc(launch->context, (size_t)function->parameter_bytes);
    for (int i = 0; i < function->parameters.count; i++)
        memcpy(bytes + function->parameters.items[i].offset, launch->parameters[i],
               (size_t)function->parameters.items[i].size);
    run_kernel(launch->context, &driver.device, function, launch->shape, bytes);
}

static int check_shape(const Function *function, const LaunchShape *shape) {
    uint64_t threads = 1;
    for (int axis = 0; axis < 3; axis++) {
        uint32_t blocks = shape->grid[axis], extent = shape->block[axis];
        if (blocks < 1 || blocks > (axis ? UINT16_MAX : INT32_MAX) || extent < 1 || extent > MAX_THREADS)
            return driver_fail(RESULT_INVALID_VALUE,
                               "kernel %s: %u blocks of %u threads along axis %d are out of range",
                               function->name, blocks, extent, axis);
        if (function->required_threads[0] && extent != (uint32_t)function->required_threads[axis])
            return driver_fail(RESULT_INVALID_VALUE, "kernel %s requires %d threads along axis %d, not %u",
                               function->name, function->required_threads[axis], axis, extent);
        threads *= extent;
    }
    int limit = function->max_threads ? function->max_threads : MAX_THREADS;
    if (threads > (uint64_t)limit)
        return driver_fail(RESULT_INVALID_VALUE, "kernel %s allows %d threads in a block, not %" PRIu64,
                           function->name, limit, threads);

    return RESULT_SUCCESS;
}

int driver_launch(const Function *function, const LaunchShape *shape, void *const *parameters) {
    ON_SUCCESS(check_shape(function, shape));
    if (function->parameters.count && !parameters)
        return driver_fail(RESULT_INVALID_VALUE, "the parameters are missing");
    Run launch = {context_create(), function, shape, parameters};
    int result = driver_run(launch.context, RESULT_LAUNCH_FAILED, run, &launch);
    context_destroy(launch.context);
    return result;
}

int driver_create_event(void **event) {
    *event = calloc(1, sizeof(Event));
    return *event ? RESULT_SUCCESS : driver_fail(RESULT_OUT_OF_MEMORY, "out of memory");
}

int driver_record_event(void *event) {
    if (!event) return driver_fail(RESULT_INVALID_HANDLE, "no event");
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *(Event *)event = (Event){(double)now.tv_sec + 1e-9 * (double)now.tv_nsec, true};
    return RESULT_SUCCESS;
}

int driver_elapsed_time(float *milliseconds, const void *start, const void *end) {
    const Event *first = start, *last = end;
    if (!first || !last || !first->recorded || !last->recorded)
        return driver_fail(RESULT_INVALID_HANDLE, "an event was never recorded");
    *milliseconds = (float)(1e3 * (last->seconds - first->seconds));
    return RESULT_SUCCESS;
}

int driver_destroy_event(void *event) {
    free(event);
    return RESULT_SUCCESS;
}
