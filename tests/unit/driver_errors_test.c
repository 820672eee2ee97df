// Whichever call of the GPU driver fails, the launch gives a status that says so, and the next launch is
// right.
#include "tile.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

enum { SIDE = 128, ELEMENTS = SIDE * SIDE, HALF_ONE = 0x3C00 };

// Its stages take over 48 KB of shared memory, and it has tensor maps, so it uses most of the driver.
static const char SOURCE[] = "def square(a: f16[N, N]) -> f32[N, N]:\n"
                             "    c = empty((N, N), f32)\n"
                             "    for m, n in grid(tiles(N, size=128), tiles(N, size=128), stages=4):\n"
                             "        total = zeros((m, n), f32)\n"
                             "        for k in tiles(N, size=64):\n"
                             "            total += a[m, k] @ a[k, n]\n"
                             "        c[m, n] = total\n"
                             "    return c\n";

static tile_tensor input, output;
static const char *(*fail_after)(int count);

static bool succeeds(tile_status status) {
    if (status) puts(tile_status_message(status));
    return !status;
}

static tile_status square(tile_module *module) {
    static uint16_t ones[ELEMENTS];
    static float result[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++) ones[i] = HALF_ONE, result[i] = 0;
    tile_value argument = tile_arg_tensor(&input);
    tile_call call = {.arguments = &argument, .argument_count = 1, .results = &output, .result_count = 1};
    tile_status status = tile_memory_upload(input.device, input.data, ones, sizeof ones);
    if (!status) status = tile_memory_upload(input.device, output.data, result, sizeof result);
    if (!status) status = tile_kernel_launch(tile_module_kernel_at(module, 0), &call);
    if (!status) status = tile_memory_download(input.device, result, output.data, sizeof result);
    for (int i = 0; !status && i < ELEMENTS; i++) EXPECT(result[i] == SIDE);
    return status;
}

// Gives the function that failed, or NULL if the launch made fewer calls than `count`.
static const char *fail_and_go_on(int count) {
    tile_module *module;
    EXPECT(succeeds(tile_module_compile(SOURCE, NULL, NULL, &module)));
    fail_after(count);
    tile_status status = square(module);
    const char *failed = fail_after(0);
    if (failed) {
        bool is_shared_memory = strcmp(failed, "cuFuncSetAttribute") == 0;
        printf("%s: %s\n", failed, tile_status_message(status));
        EXPECT(tile_status_code(status) == TILE_ERROR_DEVICE);
        EXPECT(strstr(tile_status_message(status), is_shared_memory ? "bytes of shared memory" : failed));
        tile_status_free(status);
        status = square(module);
    }
    EXPECT(succeeds(status));
    tile_module_free(module);
    return failed;
}

int main(int count, char **words) {
    (void)count;
    char driver[PATH_MAX];
    snprintf(driver, sizeof driver, "%s/libfailing_driver.so", dirname(words[0]));
    setenv("TILE_CUDA_DRIVER", driver, 1);
    setenv("TILE_SIM_CUDA", "sm_90", 1);
    fail_after = (__typeof__(fail_after))dlsym(dlopen(driver, RTLD_NOW), "fail_after");
    EXPECT(fail_after);

    static const int64_t lengths[] = {SIDE, SIDE};
    tile_device gpu = tile_device_of(TILE_CUDA, 0);
    void *memory;
    tile_status status = tile_memory_allocate(gpu, (size_t)1 << 60, &memory);
    EXPECT(tile_status_code(status) == TILE_ERROR_MEMORY && !memory);
    tile_status_free(status);
    input = tile_tensor_of(NULL, gpu, TILE_F16, 2, lengths);
    output = tile_tensor_of(NULL, gpu, TILE_F32, 2, lengths);
    EXPECT(succeeds(tile_memory_allocate(gpu, sizeof(uint16_t) * ELEMENTS, &input.data)));
    EXPECT(succeeds(tile_memory_allocate(gpu, sizeof(float) * ELEMENTS, &output.data)));

    static const char *const wanted[] = {"cuModuleLoadDataEx", "cuFuncSetAttribute", "cuTensorMapEncodeTiled",
                                         "cuLaunchKernel", "cuMemcpyDtoH_v2"};
    size_t seen = 0;
    const char *failed;
    for (int calls = 1; (failed = fail_and_go_on(calls)); calls++)
        seen += seen < sizeof wanted / sizeof *wanted && strstr(failed, wanted[seen]);
    EXPECT(seen == sizeof wanted / sizeof *wanted);
    return 0;
}
