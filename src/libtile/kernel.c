// The calls of tile.h on a kernel. Each finds the variant whose guards hold, trying the latest one first.
#include "libtile/kernel.h"

#include "libtile/targets.h"
#include "runtime/tensor.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static void free_variants(Variants *variants) {
    for (Variant *variant = variants->first, *next; variant; variant = next) {
        next = variant->next;
        variant_free(variant);
    }
}

static void release_kernel(void *data) {
    tile_kernel *kernel = data;
    free_variants(&kernel->compiled);
    free_variants(&kernel->shapers);
    pthread_mutex_destroy(&kernel->compiling);
    if (kernel->tuning_context) context_destroy(kernel->tuning_context);
}

// A tuning changes only speed, so a file that cannot be read counts as empty.
static void read_tunings(Context *context, KernelRecipe *recipe) {
    const char *path = tuning_path(context, module_source(recipe->module, 0)->path);
    char *folder = path && *path != '/' ? getcwd(NULL, 0) : NULL;
    context_defer(context, free, folder);
    recipe->tuning_path = folder ? context_format(context, "%s/%s", folder, path) : path;
    if (!recipe->options.untuned) tunings_read(context, recipe->tuning_path, &recipe->tunings);
}

tile_kernel *tile_tool_kernel(Context *context, const KernelRecipe *recipe) {
    tile_kernel *kernel = NEW(context, tile_kernel);
    kernel->recipe = *recipe;
    read_tunings(context, &kernel->recipe);
    if (recipe->target) kernel->recipe.device_type = target_device_type(recipe->target);
    kernel->signature = entry_signature(context, recipe->entry);
    kernel->parameters = declared_parameters(context, kernel->signature, &recipe->defines);
    pthread_mutex_init(&kernel->compiling, NULL);
    context_defer(context, release_kernel, kernel);
    return kernel;
}

const char *tile_kernel_name(const tile_kernel *kernel) { return kernel ? kernel->signature->name : ""; }
int tile_kernel_result_count(const tile_kernel *kernel) {
    return kernel ? kernel->signature->result_count : 0;
}

const char *tile_kernel_docstring(const tile_kernel *kernel) {
    return kernel && kernel->signature->docstring ? kernel->signature->docstring : "";
}

const tile_parameter *tile_kernel_parameter(const tile_kernel *kernel, int index) {
    return kernel && index >= 0 && index < kernel->parameters.count ? &kernel->parameters.items[index] : NULL;
}

int tile_kernel_variant_count(const tile_kernel *kernel) {
    int count = 0;
    for (const Variant *variant = kernel ? kernel->compiled.first : NULL; variant; variant = variant->next)
        count++;
    return count;
}

static bool is_eligible(Variant *variant, const Request *request) {
    return same_device(variant->device, request->device) &&
           !atomic_load_explicit(&variant->is_retired, memory_order_relaxed);
}

static bool try_variant(Variant *variant, const Request *request, tile_status *status) {
    return is_eligible(variant, request) && executable_try(&variant->executable, request, status);
}

// `seen` is the start of the list as the caller searched it.
static tile_status find_or_add(tile_kernel *kernel, Variants *variants, const Variant *seen,
                               const Request *request, Variant **found) {
    for (*found = variants->first; *found != seen; *found = (*found)->next)
        if (is_eligible(*found, request) && variant_fits(&(*found)->executable, request)) return NULL;
    TRY(variant_create(kernel, request, found));
    (*found)->next = variants->first;
    atomic_store(&variants->first, *found);
    return NULL;
}

static tile_status search_variants(tile_kernel *kernel, Variants *variants, const Request *request) {
    tile_status status;
    Variant *first = atomic_load(&variants->first), *variant = first;
    while (variant && !try_variant(variant, request, &status)) variant = variant->next;
    if (!variant) {
        pthread_mutex_lock(&kernel->compiling);
        status = find_or_add(kernel, variants, first, request, &variant);
        pthread_mutex_unlock(&kernel->compiling);
        if (status) return status;
        status = executable_serve(&variant->executable, request);
    }
    atomic_store_explicit(&variants->recent, variant, memory_order_release);
    return status;
}

static tile_status serve(tile_kernel *kernel, Request request) {
    const tile_call *call = request.call;
    if (!kernel || !call) return fail(TILE_ERROR_ARGUMENT, "the %s is null", kernel ? "call" : "kernel");
    if (call->argument_count < 0 || call->result_count < 0 || (call->argument_count && !call->arguments) ||
        (call->result_count && !call->results))
        return fail(TILE_ERROR_ARGUMENT, "%s: the call has a negative count, or a count with a null list",
                    kernel->signature->name);
    tile_device_type type = kernel->recipe.device_type;
    request.device = call_device(call, tile_device_of(type ? type : TILE_CPU, 0));
    request.print = kernel->recipe.print;
    request.print_data = kernel->recipe.print_data;
    Variants *variants = request.goal == GOAL_SHAPES ? &kernel->shapers : &kernel->compiled;
    Variant *recent = atomic_load_explicit(&variants->recent, memory_order_acquire);
    tile_status status;
    return recent && try_variant(recent, &request, &status) ? status
                                                            : search_variants(kernel, variants, &request);
}

tile_status tile_kernel_shapes(tile_kernel *kernel, const tile_call *call, tile_shape *shapes) {
    if (!shapes && tile_kernel_result_count(kernel))
        return fail(TILE_ERROR_ARGUMENT, "tile_kernel_shapes: 'shapes' is null");
    return serve(kernel, (Request){.call = call, .goal = GOAL_SHAPES, .shapes = shapes});
}

tile_status tile_kernel_prepare(tile_kernel *kernel, const tile_call *call, size_t *workspace_bytes) {
    size_t unwanted;
    return serve(kernel, (Request){.call = call,
                                   .goal = GOAL_PREPARE,
                                   .workspace_bytes = workspace_bytes ? workspace_bytes : &unwanted});
}

tile_status tile_kernel_launch(tile_kernel *kernel, const tile_call *call) {
    return serve(kernel, (Request){.call = call, .goal = GOAL_LAUNCH});
}
