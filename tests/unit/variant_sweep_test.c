// A sweep over sizes from 1 to 4096 must compile few variants. Nothing is launched, so no tensor has memory.
#include "tile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST = 4096, MOST_VARIANTS = 30 };

static void check(tile_status status) {
    if (!status) return;
    puts(tile_status_message(status));
    exit(1);
}

// `swept` has a letter for each of M, N and K that takes every size; the others stay at the largest.
static bool sweep(const char *path, const char *name, const char *swept, tile_device device,
                  tile_dtype dtype) {
    tile_module *module;
    tile_kernel *kernel;
    check(tile_module_load(path, NULL, &module));
    check(tile_module_kernel(module, name, &kernel));
    bool is_product = tile_kernel_parameter(kernel, 1);
    for (int64_t size = 1; size <= LARGEST; size++) {
        int64_t m = strchr(swept, 'M') ? size : LARGEST, n = strchr(swept, 'N') ? size : LARGEST,
                k = strchr(swept, 'K') ? size : LARGEST;
        int64_t left[] = {m, is_product ? k : n}, right[] = {k, n};
        tile_tensor a = tile_tensor_of(NULL, device, dtype, 2, left),
                    b = tile_tensor_of(NULL, device, dtype, 2, right);
        tile_value arguments[] = {tile_arg_tensor(&a), tile_arg_tensor(&b)};
        check(tile_kernel_prepare(
            kernel, &(tile_call){.arguments = arguments, .argument_count = 1 + is_product}, NULL));
    }
    int count = tile_kernel_variant_count(kernel);
    printf("%s over %s on the %s: %d variants\n", name, swept, device.device_type == TILE_CPU ? "CPU" : "GPU",
           count);
    tile_module_free(module);
    return count <= MOST_VARIANTS;
}

int main(int count, char **words) {
    (void)count;
    char *simulator;
    if (asprintf(&simulator, "%.*s/../lib/libtile_cuda_sim.so", (int)(strrchr(words[0], '/') - words[0]),
                 words[0]) < 0)
        return 1;
    setenv("TILE_CUDA_DRIVER", simulator, 1);
    free(simulator);
    bool few = true;
    for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
        tile_device device = tile_device_of(on_gpu ? TILE_CUDA : TILE_CPU, 0);
        tile_dtype dtype = on_gpu ? TILE_BF16 : TILE_F32;
        few &= sweep("examples/tour/softmax.tile", "softmax", "N", device, dtype);
        few &= sweep("examples/tour/softmax.tile", "softmax", "MN", device, dtype);
        few &= sweep("examples/tour/matmul.tile", "matmul", "M", device, dtype);
        few &= sweep("examples/tour/matmul.tile", "matmul", "MNK", device, dtype);
    }
    return !few;
}
