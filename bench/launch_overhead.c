// The host's time for a warm launch through libtile, beside a bare cuLaunchKernel of an empty kernel with
// four parameters. Usage: launch_overhead FILE KERNEL, for a kernel of square bf16 matrices. Prints JSON.
#include "runtime/cuda_api.h"
#include "tile.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SIDE = 256, MOST_TENSORS = 4, BURSTS = 101, LAUNCHES_PER_BURST = 200 };

static const char EMPTY_KERNEL[] =
    ".version 7.0\n.target sm_80\n.address_size 64\n"
    ".visible .entry empty(.param .u64 a, .param .u64 b, .param .u64 c, .param .u64 d) { ret; }\n";

#define X(symbol, parameters) typedef int symbol parameters;
CUDA_FUNCTIONS(X)
#undef X
#define DRIVER(symbol) ((symbol *)dlsym(driver, #symbol))

static void require(bool holds, const char *problem) {
    if (holds) return;
    fprintf(stderr, "%s\n", problem);
    exit(1);
}

static void check(tile_status status) { require(!status, tile_status_message(status)); }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *seconds) {
    qsort(seconds, BURSTS, sizeof *seconds, ascending);
    return seconds[BURSTS / 2] / LAUNCHES_PER_BURST;
}

// Makes the primary context current, as a program that uses CUDA has it.
static void *load_empty_kernel(void *driver) {
    void *context, *module, *function = NULL;
    require(driver && !DRIVER(cuInit)(0) && !DRIVER(cuDevicePrimaryCtxRetain)(&context, 0) &&
                !DRIVER(cuCtxPushCurrent_v2)(context) &&
                !DRIVER(cuModuleLoadDataEx)(&module, EMPTY_KERNEL, 0, NULL, NULL) &&
                !DRIVER(cuModuleGetFunction)(&function, module, "empty"),
            "the CUDA driver cannot load an empty kernel");
    return function;
}

static void time_both(void *driver, void *empty, tile_kernel *kernel, const tile_call *call) {
    cuLaunchKernel *bare_launch = DRIVER(cuLaunchKernel);
    uint64_t word = 0;
    void *parameters[] = {&word, &word, &word, &word};
    double ours[BURSTS], bare[BURSTS];
    for (int burst = 0; burst < BURSTS; burst++) {
        check(tile_stream_wait(call->results->device, NULL));
        double start = now();
        for (int i = 0; i < LAUNCHES_PER_BURST; i++) check(tile_kernel_launch(kernel, call));
        ours[burst] = now() - start;
        check(tile_stream_wait(call->results->device, NULL));
        start = now();
        for (int i = 0; i < LAUNCHES_PER_BURST; i++)
            require(!bare_launch(empty, 1, 1, 1, 128, 1, 1, 0, NULL, parameters, NULL),
                    "the bare launch failed");
        bare[burst] = now() - start;
    }
    printf("{\"tile\": %g, \"cuLaunchKernel\": %g}\n", median(ours), median(bare));
}

int main(int count, char **words) {
    require(count == 3, "usage: launch_overhead FILE KERNEL");
    const char *chosen = getenv("TILE_CUDA_DRIVER");
    void *driver = dlopen(chosen ? chosen : "libcuda.so.1", RTLD_NOW), *empty = load_empty_kernel(driver);
    tile_module *module;
    tile_kernel *kernel;
    check(tile_module_load(words[1], NULL, &module));
    check(tile_module_kernel(module, words[2], &kernel));

    tile_device gpu = tile_device_of(TILE_CUDA, 0);
    const int64_t lengths[] = {SIDE, SIDE};
    tile_tensor tensors[MOST_TENSORS];
    tile_value arguments[MOST_TENSORS];
    for (int i = 0; i < MOST_TENSORS; i++) {
        tensors[i] = tile_tensor_of(NULL, gpu, TILE_BF16, 2, lengths);
        check(tile_memory_allocate(gpu, sizeof(uint16_t) * SIDE * SIDE, &tensors[i].data));
        arguments[i] = tile_arg_tensor(&tensors[i]);
    }
    tile_call call = {.arguments = arguments, .results = &tensors[MOST_TENSORS - 1], .result_count = 1};
    while (call.argument_count < MOST_TENSORS - 1 && tile_kernel_parameter(kernel, call.argument_count))
        call.argument_count++;
    check(tile_kernel_prepare(kernel, &call, &call.workspace_bytes));
    check(tile_memory_allocate(gpu, call.workspace_bytes, &call.workspace));
    time_both(driver, empty, kernel, &call);
    return 0;
}
