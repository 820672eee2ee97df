// tile.h as an engine uses it: reflection, wrong calls, the workspace, and warm launches that allocate
// nothing.
#include "tile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

enum { LENGTH = 1 << 16 };

static const char SOURCE[] = "def chain(x: f32[N], steps: const[int] = 6, by: f32 = 1) -> f32[N]:\n"
                             "    \"\"\"Reverses x many times, each in a launch of its own.\"\"\"\n"
                             "    last = x\n"
                             "    for i in unroll(steps):\n"
                             "        last = _reversed(last, N, by)\n"
                             "    return last\n"
                             "def _reversed(x, N, by):\n"
                             "    y = empty((N,), f32)\n"
                             "    for n in grid(tiles(N)):\n"
                             "        y[n] = x[N - 1 - n] + by\n"
                             "    return y\n"
                             "def huge(n: int) -> f32[n, n]:\n"
                             "    return zeros((n, n), f32)\n";

// Sanitizers replace the allocator themselves.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
#define COUNTS_ALLOCATIONS
static _Atomic long allocations;
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);

TILE_API void *malloc(size_t size) {
    allocations++;
    return __libc_malloc(size);
}

TILE_API void *calloc(size_t count, size_t size) {
    allocations++;
    return __libc_calloc(count, size);
}
#endif

static bool fails(tile_status status, tile_code code, const char *words) {
    bool matches = tile_status_code(status) == code && strstr(tile_status_message(status), words);
    if (!matches) printf("status %d: %s\n", (int)tile_status_code(status), tile_status_message(status));
    tile_status_free(status);
    return matches;
}

static bool succeeds(tile_status status) { return fails(status, TILE_OK, ""); }

static void test_opening(void) {
    tile_module *module;
    EXPECT(fails(tile_module_load("no/such.tile", NULL, &module), TILE_ERROR_NOT_FOUND, "no/such.tile") &&
           !module);
    EXPECT(fails(tile_module_compile(NULL, NULL, NULL, &module), TILE_ERROR_ARGUMENT, "null"));
    tile_options options = {.defines = (const char *[]){"N", NULL}};
    EXPECT(fails(tile_module_compile(SOURCE, NULL, &options, &module), TILE_ERROR_ARGUMENT, "NAME=VALUE"));

    tile_status status = tile_module_compile("x = 1\ndef f(\xC3\xA9: int) $\n", "bad.tile", NULL, &module);
    const tile_diagnostic *diagnostic = tile_status_diagnostic(status, 0);
    EXPECT(diagnostic && diagnostic->severity == TILE_SEVERITY_ERROR &&
           strcmp(diagnostic->path, "bad.tile") == 0);
    EXPECT(diagnostic->line == 2 && strcmp(diagnostic->source_line, "def f(\xC3\xA9: int) $") == 0);
    EXPECT(fails(status, TILE_ERROR_PROGRAM, "bad.tile:2:"));
}

static void test_reflection(tile_module *module, tile_kernel *chain) {
    tile_kernel *other;
    EXPECT(fails(tile_module_kernel(module, "_reversed", &other), TILE_ERROR_NOT_FOUND, "_reversed"));
    EXPECT(tile_module_kernel_at(module, 0) == chain && !tile_module_kernel_at(module, 2));
    EXPECT(strncmp(tile_kernel_docstring(chain), "Reverses", 8) == 0 && tile_kernel_result_count(chain) == 1);
    const tile_parameter *steps = tile_kernel_parameter(chain, 1);
    EXPECT(strcmp(steps->annotation, "const[int]") == 0 && steps->is_constant &&
           steps->default_value.integer == 6);
    EXPECT(tile_kernel_parameter(chain, 0)->kind == TILE_VALUE_TENSOR && !tile_kernel_parameter(chain, 3));

    tile_shape shape;
    tile_value side = tile_arg_int((int64_t)1 << 40);
    tile_call call = {.arguments = &side, .argument_count = 1};
    EXPECT(fails(tile_kernel_shapes(tile_module_kernel_at(module, 1), &call, &shape), TILE_ERROR_MEMORY,
                 "too large"));
}

static void test_wrong_calls(tile_kernel *chain, tile_call good) {
    tile_call call = good;
    EXPECT(fails(tile_kernel_launch(NULL, &call), TILE_ERROR_ARGUMENT, "null"));
    call.result_count = 0;
    EXPECT(
        fails(tile_kernel_launch(chain, &call), TILE_ERROR_ARGUMENT, "has 1 result, but the call gives 0"));
    call = good;
    call.workspace_bytes--;
    EXPECT(fails(tile_kernel_launch(chain, &call), TILE_ERROR_WORKSPACE, "needs a workspace of"));
    call = good;
    call.workspace = good.results->data;
    EXPECT(fails(tile_kernel_launch(chain, &call), TILE_ERROR_ARGUMENT, "overlaps the workspace"));

    tile_tensor wrong = *good.arguments->tensor;
    tile_value argument = tile_arg_tensor(&wrong);
    call = good;
    call.arguments = &argument;
    wrong.data = NULL;
    EXPECT(fails(tile_kernel_launch(chain, &call), TILE_ERROR_ARGUMENT,
                 "`x` has elements, but its data is null"));
    wrong.shape = (int64_t[]){-1};
    EXPECT(fails(tile_kernel_launch(chain, &call), TILE_ERROR_ARGUMENT, "`x` has length -1"));
    wrong.ndim = 99;
    EXPECT(fails(tile_kernel_launch(chain, &call), TILE_ERROR_ARGUMENT, "`x` has rank 99"));

    wrong = *good.results;
    wrong.device = tile_device_of(TILE_CUDA, 0);
    call = good;
    call.results = &wrong;
    EXPECT(fails(tile_kernel_launch(chain, &call), TILE_ERROR_ARGUMENT, "result 0 is on device cuda:0"));
}

static void test_launches(tile_kernel *chain) {
    static _Alignas(64) float x[LENGTH], y[LENGTH];
    for (int i = 0; i < LENGTH; i++) x[i] = (float)i;
    const int64_t length = LENGTH;
    tile_device cpu = tile_device_of(TILE_CPU, 0);
    tile_tensor input = tile_tensor_of(x, cpu, TILE_F32, 1, &length),
                output = tile_tensor_of(y, cpu, TILE_F32, 1, &length);
    tile_value argument = tile_arg_tensor(&input);
    tile_call call = {.arguments = &argument, .argument_count = 1};

    tile_shape shape;
    EXPECT(succeeds(tile_kernel_shapes(chain, &call, &shape)) && tile_kernel_variant_count(chain) == 0);
    EXPECT(shape.dtype == TILE_F32 && shape.rank == 1 && shape.lengths[0] == LENGTH &&
           shape.bytes == sizeof y);
    // The five tensors between the launches take turns in two places.
    EXPECT(succeeds(tile_kernel_prepare(chain, &call, &call.workspace_bytes)));
    EXPECT(call.workspace_bytes >= 2 * sizeof x && call.workspace_bytes < 3 * sizeof x);

    char *memory = malloc(call.workspace_bytes + 1);
    call.workspace = memory + 1;
    call.results = &output;
    call.result_count = 1;
    EXPECT(succeeds(tile_kernel_launch(chain, &call)) && tile_kernel_variant_count(chain) == 1);
    for (int i = 0; i < LENGTH; i++) EXPECT(y[i] == (float)(i + 6));
    test_wrong_calls(chain, call);
#ifdef COUNTS_ALLOCATIONS
    long before = allocations;
    for (int i = 0; i < 100; i++) EXPECT(succeeds(tile_kernel_launch(chain, &call)));
    EXPECT(before > 100 && allocations == before);
#endif
    free(memory);
}

int main(void) {
    test_opening();
    tile_module *module;
    tile_kernel *chain;
    EXPECT(succeeds(tile_module_compile(SOURCE, NULL, NULL, &module)));
    EXPECT(succeeds(tile_module_kernel(module, "chain", &chain)));
    test_reflection(module, chain);
    test_launches(chain);
    tile_module_free(module);
    return 0;
}
