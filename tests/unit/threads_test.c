// Eight threads make the first calls to one kernel together, at sizes that need several variants.
#include "tile.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 8, ROUNDS = 40, ROWS = 64 };

static const char SOURCE[] = "def row_sums(x: i32[M, N], extra: i32) -> i32[M]:\n"
                             "    y = empty((M,), i32)\n"
                             "    for m in grid(tiles(M, size=4)):\n"
                             "        y[m] = sum(x[m, :], axis=1) + extra\n"
                             "    return y\n";

typedef struct Caller {
    pthread_t thread;
    pthread_barrier_t *start;
    tile_kernel *kernel;
    int index, failures;
} Caller;

static bool succeeds(tile_status status) {
    if (status) fprintf(stderr, "%s\n", tile_status_message(status));
    tile_status_free(status);
    return !status;
}

static bool call_is_right(const Caller *caller, int columns) {
    tile_device cpu = tile_device_of(TILE_CPU, 0);
    int32_t *x = malloc(sizeof *x * ROWS * (size_t)columns), y[ROWS] = {0};
    for (int i = 0; i < ROWS * columns; i++) x[i] = i / columns;
    int64_t lengths[] = {ROWS, columns};
    tile_tensor input = tile_tensor_of(x, cpu, TILE_I32, 2, lengths),
                output = tile_tensor_of(y, cpu, TILE_I32, 1, lengths);
    tile_value arguments[] = {tile_arg_tensor(&input), tile_arg_int(caller->index)};
    tile_call call = {.arguments = arguments, .argument_count = 2, .results = &output, .result_count = 1};
    bool is_right = succeeds(tile_kernel_prepare(caller->kernel, &call, &call.workspace_bytes));
    call.workspace = malloc(call.workspace_bytes + 1);
    is_right = is_right && succeeds(tile_kernel_launch(caller->kernel, &call));
    for (int row = 0; row < ROWS; row++) is_right &= y[row] == row * columns + caller->index;
    free(call.workspace);
    free(x);
    return is_right;
}

static void *call_repeatedly(void *data) {
    static const int widths[] = {4000, 3, 4000, 100};
    Caller *caller = data;
    pthread_barrier_wait(caller->start);
    for (int round = 0; round < ROUNDS; round++)
        caller->failures += !call_is_right(caller, widths[round * caller->index % 4]);
    return NULL;
}

int main(void) {
    tile_module *module;
    tile_options options = {.settings = (const char *[]){"cache=0", NULL}};
    if (!succeeds(tile_module_compile(SOURCE, NULL, &options, &module))) return 1;
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, THREADS);
    Caller callers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        callers[i] = (Caller){.start = &start, .kernel = tile_module_kernel_at(module, 0), .index = i};
        if (pthread_create(&callers[i].thread, NULL, call_repeatedly, &callers[i]) != 0) return 1;
    }
    int failures = 0;
    for (int i = 0; i < THREADS; i++) {
        pthread_join(callers[i].thread, NULL);
        failures += callers[i].failures;
    }
    if (failures) fprintf(stderr, "%d calls went wrong\n", failures);
    tile_module_free(module);
    return failures != 0;
}
