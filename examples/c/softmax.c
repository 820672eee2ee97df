// A first program: compiles a softmax, and runs it on the CPU.
//
//     cc softmax.c $(pkg-config --cflags --libs tile) -o softmax
#include <stdio.h>
#include <stdlib.h>
#include <tile.h>

static const char SOURCE[] = "def softmax(x: T[M, N]) -> T[M, N]:\n"
                             "    e = exp(x - max(x, axis=1, keepdims=True))\n"
                             "    return e / sum(e, axis=1, keepdims=True)\n";

static void check(tile_status status) {
    if (!status) return;
    fprintf(stderr, "%s\n", tile_status_message(status));
    exit(1);
}

int main(void) {
    tile_module *module;
    tile_kernel *kernel;
    check(tile_module_compile(SOURCE, "softmax.tile", NULL, &module));
    check(tile_module_kernel(module, "softmax", &kernel));

    float values[2][3] = {{1, 2, 3}, {0, 0, 0}};
    const int64_t lengths[] = {2, 3};
    tile_device cpu = tile_device_of(TILE_CPU, 0);
    tile_tensor x = tile_tensor_of(values, cpu, TILE_F32, 2, lengths);
    tile_value arguments[] = {tile_arg_tensor(&x)};
    tile_call call = {.arguments = arguments, .argument_count = 1};

    // The caller supplies the results and the workspace.
    tile_shape shape;
    check(tile_kernel_shapes(kernel, &call, &shape));
    tile_tensor y = tile_tensor_of(NULL, cpu, shape.dtype, shape.rank, shape.lengths);
    check(tile_memory_allocate(cpu, shape.bytes, &y.data));
    call.results = &y;
    call.result_count = 1;
    check(tile_kernel_prepare(kernel, &call, &call.workspace_bytes));
    check(tile_memory_allocate(cpu, call.workspace_bytes, &call.workspace));
    check(tile_kernel_launch(kernel, &call));

    for (int i = 0; i < 6; i++) printf("%.4f%c", ((float *)y.data)[i], i % 3 == 2 ? '\n' : ' ');
    tile_memory_free(cpu, call.workspace);
    tile_memory_free(cpu, y.data);
    tile_module_free(module);
    return 0;
}
