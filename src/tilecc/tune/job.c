// The search behind tile_kernel_tune: on a caller's own tensors, against the default's results.
#include "libtile/tuning/job.h"

#include "support/deep_stack.h"
#include "tilecc/tune/search.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

typedef struct Service {
    Command *command;
    TuningJob *job;
} Service;

static const char *bytes_at(const TuningJob *job, uint64_t offset) {
    return offset ? (const char *)job + offset : NULL;
}

// Workers use the first GPU that they can see.
static void select_device(Context *context, tile_device device) {
    if (!device.device_id) return;
    const char *variable = device.device_type == TILE_CUDA ? "CUDA_VISIBLE_DEVICES" : "HIP_VISIBLE_DEVICES";
    char *list = getenv(variable) ? context_format(context, "%s", getenv(variable)) : NULL, *name = NULL;
    for (int i = 0; i <= device.device_id; i++) name = strsep(&list, ",");
    setenv(variable, name ? name : context_format(context, "%d", device.device_id), 1);
}

static Trial *job_trial(Command *command, const TuningJob *job) {
    Context *context = command->context;
    const uint64_t *folders = (const void *)bytes_at(job, job->include_paths);
    for (int i = 0; i < job->include_count; i++)
        PUSH(context, command->include_paths, bytes_at(job, folders[i]));
    const char *source = bytes_at(job, job->source);
    const Module *module = parse_module(context, bytes_at(job, job->path), source, strlen(source),
                                        command->include_paths.count, command->include_paths.items);
    const Definition *entry = module ? module_find(module, bytes_at(job, job->kernel)) : NULL;
    if (!entry) return NULL;
    Trial *trial = NEW(context, Trial);
    *trial =
        (Trial){.command = command,
                .context = context,
                .module = module,
                .title = bytes_at(job, job->kernel),
                .test = {.entry = entry, .against = entry, .tolerance = job->tolerance ? job->tolerance : -1},
                .signature = entry_signature(context, entry),
                .is_unchecked = true};
    const JobBinding *bindings = (const void *)bytes_at(job, job->bindings);
    for (int i = 0; i < job->binding_count; i++) {
        Binding binding = bindings[i].binding;
        binding.name = bytes_at(job, bindings[i].name);
        binding.string = bytes_at(job, bindings[i].string);
        if (binding.kind == BINDING_TENSOR) binding.address += (uintptr_t)job;
        PUSH(context, trial->arguments, binding);
    }
    return trial;
}

static void serve_job(void *data) {
    Command *command = ((Service *)data)->command;
    TuningJob *job = ((Service *)data)->job;
    Context *context = command->context;
    Search search = {.started = seconds_now(), .budget = job->seconds};
    command->options = job->options;
    PUSH(context, command->target_names, bytes_at(job, job->target));
    select_device(context, job->device);
    search.machine = probe_machine(command);
    search.trial = job_trial(command, job);
    Tunings earlier;
    tunings_read(context, tuning_path(context, bytes_at(job, job->path)), &earlier);
    search.earlier = &earlier;
    if (!search.trial || !search_run(&search)) return;
    job->result = (tile_tuning){search.default_seconds, search.best_seconds, search.tried, search.failed, ""};
    snprintf(job->result.choice, sizeof job->result.choice, "%s",
             tuning_choice_text(context, &search.winner));
    const char *text = tunings_text(context, &(Tunings){&search.winner, 1, 1});
    REQUIRE(context, strlen(text) < sizeof job->text);
    memcpy(job->text, text, strlen(text) + 1);
    job->succeeded = true;
}

int run_tuning_job(Command *command) {
    struct stat status;
    TuningJob *job =
        fstat(TUNING_JOB_DESCRIPTOR, &status) == 0 && (size_t)status.st_size >= sizeof *job
            ? mmap(NULL, (size_t)status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, TUNING_JOB_DESCRIPTOR, 0)
            : MAP_FAILED;
    if (job == MAP_FAILED || job->version != TUNING_JOB_VERSION || job->own_size != sizeof *job) {
        fputs("error: " TUNING_JOB_FLAG " is only for the libtile of the same release\n", stderr);
        return 2;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGCHLD, SIG_DFL);
    context_run_deep(command->context, serve_job, &(Service){command, job});
    for (const Diagnostic *each = command->context->diagnostics; each && !job->text[0]; each = each->next)
        if (each->severity == SEVERITY_ERROR) snprintf(job->text, sizeof job->text, "%s", each->message);
    context_destroy(command->context);
    return !job->succeeded;
}
