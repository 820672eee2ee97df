// tile_kernel_tune. The search runs in tilecc, on a copy of the call, so that a candidate which hangs or
// faults can harm neither the caller's process, nor its GPU context, nor its tensors.
#include "libtile/bindings.h"
#include "libtile/kernel.h"
#include "libtile/targets.h"
#include "libtile/tuning/job.h"
#include "runtime/placement.h"
#include "runtime/tensor.h"
#include "support/integers.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TENSOR_ALIGNMENT = 4096 };

typedef struct Errand {
    Context *context;
    tile_kernel *kernel;
    const tile_call *call;
    tile_tune_options options;
    Bindings bindings;
    tile_device device;
    int file;
    TuningJob *job;
    size_t size;
    tile_status status;
} Errand;

static uint64_t add_bytes(Text *text, const void *data, size_t size) {
    while (text->size % sizeof(uint64_t)) text_append(text, "", 1);
    uint64_t offset = text->size;
    if (size) text_append(text, data, size);
    return offset;
}

static uint64_t add_string(Text *text, const char *string) {
    return string ? add_bytes(text, string, strlen(string) + 1) : 0;
}

static Extent extent_of(const Binding *tensor) {
    return placement_extent(
        &(Placement){0, dtype_bits(tensor->dtype), tensor->rank, tensor->lengths, tensor->strides});
}

// Everything but the tensors.
static Text describe_job(const Errand *errand, const char *target) {
    const KernelRecipe *recipe = &errand->kernel->recipe;
    const Source *source = module_source(recipe->module, 0);
    Text text = {.context = errand->context};
    TuningJob *job = NEW(errand->context, TuningJob);
    *job = (TuningJob){TUNING_JOB_VERSION,
                       sizeof *job,
                       .options = recipe->options,
                       .device = errand->device,
                       .seconds = errand->options.seconds,
                       .tolerance = errand->options.tolerance};
    add_bytes(&text, job, sizeof *job);
    job->path = add_string(&text, source->path);
    job->source = add_string(&text, source->text);
    job->kernel = add_string(&text, errand->kernel->signature->name);
    job->target = add_string(&text, target);
    VEC(uint64_t) folders = {0};
    FOR_EACH(folder, recipe->include_paths) PUSH(errand->context, folders, add_string(&text, *folder));
    job->include_count = folders.count;
    job->include_paths = add_bytes(&text, folders.items, sizeof(uint64_t) * (size_t)folders.count);
    VEC(JobBinding) bindings = {0};
    FOR_EACH(binding, errand->bindings) {
        JobBinding each = {.binding = *binding, .name = add_string(&text, binding->name)};
        each.string = add_string(&text, binding->string);
        PUSH(errand->context, bindings, each);
    }
    job->binding_count = bindings.count;
    job->bindings = add_bytes(&text, bindings.items, sizeof(JobBinding) * (size_t)bindings.count);
    memcpy(text.data, job, sizeof *job);
    return text;
}

// Tensors keep their strides and their alignment, since the variant depends on both. Gives the file's size.
static size_t place_tensors(const Text *text) {
    const TuningJob *job = (const TuningJob *)(void *)text->data;
    JobBinding *bindings = (JobBinding *)(void *)(text->data + job->bindings);
    int64_t size = (int64_t)text->size;
    for (int i = 0; i < job->binding_count; i++) {
        Binding *tensor = &bindings[i].binding;
        if (tensor->kind != BINDING_TENSOR) continue;
        Extent extent = extent_of(tensor);
        int64_t start = round_up(size, TENSOR_ALIGNMENT) +
                        (int64_t)((tensor->address + (uint64_t)extent.low) % TENSOR_ALIGNMENT);
        tensor->address = (uint64_t)(start - extent.low);
        size = start + extent.high - extent.low;
    }
    return (size_t)size;
}

static tile_status copy_tensors(const Errand *errand) {
    char *base = (char *)errand->job;
    const JobBinding *placed = (const JobBinding *)(void *)(base + errand->job->bindings);
    TRY(tile_stream_wait(errand->device, errand->call->stream));
    for (int i = 0; i < errand->bindings.count; i++) {
        const Binding *tensor = &errand->bindings.items[i];
        Extent extent = tensor->kind == BINDING_TENSOR ? extent_of(tensor) : (Extent){0};
        if (extent.low == extent.high) continue;
        if (!tensor->address)
            return fail(TILE_ERROR_ARGUMENT, "%s: argument `%s` has elements, but its data is null",
                        errand->kernel->signature->name, tensor->name);
        TRY(tile_memory_download(errand->device, base + placed[i].binding.address + extent.low,
                                 as_pointer(tensor->address + (uint64_t)extent.low),
                                 (size_t)(extent.high - extent.low)));
    }
    return NULL;
}

static tile_status write_job(Errand *errand) {
    const Target *target = errand->kernel->recipe.target;
    tile_device_type type = errand->device.device_type;
    Text text = describe_job(errand, target              ? target->name
                                     : type == TILE_CPU  ? "cpu"
                                     : type == TILE_CUDA ? "cuda"
                                                         : "hip");
    errand->size = place_tensors(&text);
    errand->file = memfd_create("tile-tuning", MFD_CLOEXEC);
    void *memory = errand->file < 0 || ftruncate(errand->file, (off_t)errand->size) != 0
                       ? MAP_FAILED
                       : mmap(NULL, errand->size, PROT_READ | PROT_WRITE, MAP_SHARED, errand->file, 0);
    if (memory == MAP_FAILED)
        return fail(TILE_ERROR_MEMORY, "cannot copy the call to tune it: %s", strerror(errno));
    errand->job = memcpy(memory, text.data, text.size);
    return copy_tensors(errand);
}

// Every layout of an installation has bin/ beside lib/.
static char *tilecc_path(Context *context) {
    Dl_info library;
    const char *path = dladdr(tile_version(), &library) ? library.dli_fname : "";
    const char *slash = strrchr(path, '/');
    return context_format(context, "%.*s../bin/tilecc", slash ? (int)(slash + 1 - path) : 0, path);
}

static tile_status run_job(const Errand *errand) {
    char *words[] = {tilecc_path(errand->context), TUNING_JOB_FLAG, NULL};
    posix_spawn_file_actions_t actions;
    pid_t child;
    int error = posix_spawn_file_actions_init(&actions);
    if (error) return fail_out_of_memory();
    error = posix_spawn_file_actions_adddup2(&actions, errand->file, TUNING_JOB_DESCRIPTOR);
    if (!error) error = posix_spawn(&child, words[0], &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error) return fail(TILE_ERROR_NOT_FOUND, "tuning needs %s: %s", words[0], strerror(error));
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    const TuningJob *job = errand->job;
    if (job->succeeded) return NULL;
    return job->text[0] ? fail(TILE_ERROR_PROGRAM, "%s", job->text)
                        : fail(TILE_ERROR_INTERNAL, "%s ended before it had tuned the call", words[0]);
}

static void keep_winner(void *data) {
    Errand *errand = data;
    tile_kernel *kernel = errand->kernel;
    Tunings winner;
    const char *problem = tunings_parse(kernel->tuning_context, errand->job->text, &winner);
    REQUIRE(kernel->tuning_context, !problem && winner.count == 1);
    tunings_add(kernel->tuning_context, &kernel->recipe.tunings, winner.items);
    for (Variant *variant = kernel->compiled.first; variant; variant = variant->next)
        atomic_store(&variant->is_retired, true);
    if (!errand->options.save) return;
    problem = tuning_save(kernel->tuning_context, kernel->recipe.tuning_path, winner.items);
    if (problem)
        errand->status =
            fail(TILE_ERROR_ARGUMENT, "cannot add to %s: %s", kernel->recipe.tuning_path, problem);
}

static tile_status adopt_winner(Errand *errand) {
    tile_kernel *kernel = errand->kernel;
    pthread_mutex_lock(&kernel->compiling);
    if (!kernel->tuning_context) kernel->tuning_context = context_create();
    tile_status status = run_for_status(kernel->tuning_context, TILE_ERROR_INTERNAL, keep_winner, errand);
    pthread_mutex_unlock(&kernel->compiling);
    return status;
}

static void send_errand(void *data) {
    Errand *errand = data;
    const tile_kernel *kernel = errand->kernel;
    errand->bindings = call_bindings(errand->context, kernel->signature, &kernel->parameters,
                                     &kernel->recipe.defines, errand->call);
    errand->status = write_job(errand);
    if (!errand->status) errand->status = run_job(errand);
}

static tile_status check_request(tile_kernel *kernel, const tile_call *call,
                                 const tile_tune_options *options) {
    tile_shape shapes[tile_kernel_result_count(kernel) + 1];
    TRY(tile_kernel_shapes(kernel, call, shapes));
    const char *name = kernel->signature->name;
    if (!isfinite(options->seconds) || options->seconds < 0 || !isfinite(options->tolerance) ||
        options->tolerance < 0)
        return fail(TILE_ERROR_ARGUMENT,
                    "%s: the seconds and the tolerance of a tuning cannot be negative or infinite", name);
    if (kernel->recipe.options.untuned)
        return fail(TILE_ERROR_ARGUMENT, "%s: the module has the setting tuning=0", name);
    if (options->save && !kernel->recipe.tuning_path)
        return fail(TILE_ERROR_ARGUMENT, "%s: to save a tuning, the module's path must end with .tile", name);
    return NULL;
}

tile_status tile_kernel_tune(tile_kernel *kernel, const tile_call *call, const tile_tune_options *options,
                             tile_tuning *result) {
    Errand errand = {.kernel = kernel, .call = call, .file = -1};
    if (options) errand.options = *options;
    TRY(check_request(kernel, call, &errand.options));
    tile_device_type type = kernel->recipe.device_type;
    errand.device = call_device(call, tile_device_of(type ? type : TILE_CPU, 0));
    errand.context = context_create();
    tile_status status = run_for_status(errand.context, TILE_ERROR_INTERNAL, send_errand, &errand);
    if (!status && !errand.status) {
        if (result) *result = errand.job->result;
        status = adopt_winner(&errand);
    }
    if (errand.job) munmap(errand.job, errand.size);
    if (errand.file >= 0) close(errand.file);
    context_destroy(errand.context);
    return status ? status : errand.status;
}
