// What the stand-in CUDA and HIP drivers share: one device behind a lock, modules, launches, copies and
// events. The two APIs number their results alike.
//
// Everything runs to its end inside the call that starts it, so streams mean nothing. A fault in a kernel is
// the result of its launch, and unlike the real thing it leaves the device usable.
#pragma once

#include "simulator/machine/launch.h"

#define EXPORTED __attribute__((visibility("default")))

#define ON_SUCCESS(...)              \
    do {                             \
        int result_ = (__VA_ARGS__); \
        if (result_) return result_; \
    } while (0)

enum {
    RESULT_SUCCESS = 0,
    RESULT_INVALID_VALUE = 1,
    RESULT_OUT_OF_MEMORY = 2,
    RESULT_NOT_INITIALIZED = 3,
    RESULT_NO_DEVICE = 100,
    RESULT_INVALID_DEVICE = 101,
    RESULT_INVALID_IMAGE = 200,
    RESULT_INVALID_CONTEXT = 201,

    RESULT_INVALID_PTX = 218,
    RESULT_INVALID_HANDLE = 400,
    RESULT_NOT_FOUND = 500,
    RESULT_LAUNCH_FAILED = 719,
    RESULT_NOT_SUPPORTED = 801,
    RESULT_INVALID_CLUSTER_SIZE = 912,
};

// Each driver defines this. It runs once, and says whether the environment names a device that it knows.
bool describe_device(Device *device);

int driver_initialize(void);
const Device *driver_device(void); // NULL until initialised; only its settings may be read

// Keeps the description for this thread, and returns `result`.
int driver_fail(int result, const char *format, ...) PRINTF_LIKE(2);
const char *driver_error_text(int result);

int driver_allocate(uint64_t *address, size_t bytes);
int driver_free(uint64_t address);
int driver_upload(uint64_t to, const void *from, size_t bytes);
int driver_download(void *to, uint64_t from, size_t bytes);
int driver_fill(uint64_t address, int byte, size_t bytes);

// Runs `work` under the lock and context_run. An error that it reports gives `failure`.
int driver_run(Context *context, int failure, void (*work)(void *), void *data);
int driver_load(Module **module, const char *ptx);
int driver_unload(Module *module);
int driver_find(Function **function, const Module *module, const char *name);
// `parameters` points to each parameter's value. It checks what all vendors limit alike.
int driver_launch(const Function *function, const LaunchShape *shape, void *const *parameters);

int driver_create_event(void **event);
int driver_record_event(void *event);
int driver_elapsed_time(float *milliseconds, const void *start, const void *end);
int driver_destroy_event(void *event);
