// tilecc bench: checks a sample of each @bench's results at its own size, and then times it.
#include "libtile/bindings.h"
#include "passes/traffic.h"
#include "runtime/tensor.h"
#include "support/integers.h"
#include "tilecc/each_file.h"
#include "tilecc/log/log.h"
#include "tilecc/trial.h"

#include <stdlib.h>

enum { WARM_RUNS = 3, LEAST_RUNS = 5, MOST_CPU_RUNS = 2000, MOST_GPU_RUNS = 100 };
static const double SECONDS_PER_CASE = 0.3;

typedef struct Benching {
    const Target *target;
    int case_count;
} Benching;

typedef struct Measurement {
    FileVisit *file;
    Context *context;
    const Case *test;
} Measurement;

typedef struct Timing {
    int runs;
    double median, low, high; // seconds; the last two are the quartiles
} Timing;

static int ascending(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static bool time_runs(Context *context, Launch *launch, int runs, Timing *timing) {
    double *seconds = NEW_ARRAY(context, double, runs);
    if (!report_status(context, tile_tool_time(launch->kernel, &launch->call, launch->device, runs, seconds)))
        return false;
    qsort(seconds, (size_t)runs, sizeof *seconds, ascending);
    *timing = (Timing){runs, seconds[runs / 2], seconds[runs / 4], seconds[runs * 3 / 4]};
    return true;
}

static bool time_launch(Context *context, Launch *launch, Timing *timing) {
    if (!time_runs(context, launch, WARM_RUNS, timing)) return false;
    int most = launch->device.device_type == TILE_CPU ? MOST_CPU_RUNS : MOST_GPU_RUNS;
    double affordable = SECONDS_PER_CASE / (timing->median + 1e-9);
    return time_runs(context, launch, (int)clamp_i64((int64_t)affordable, LEAST_RUNS, most), timing);
}

static double tensor_bytes(const Bindings *bindings) {
    double total = 0;
    FOR_EACH(binding, *bindings) {
        size_t bytes;
        if (binding->kind == BINDING_TENSOR &&
            contiguous_bytes(binding->dtype, binding->rank, binding->lengths, &bytes))
            total += (double)bytes;
    }
    return total;
}

static Traffic count_work(const Attempt *attempt, const Target *target) {
    const Trial *trial = attempt->trial;
    Func *func = elaborate(trial->context, trial->test.entry, &attempt->arguments, target,
                           &trial->command->options, NULL);
    if (!func) return (Traffic){0};
    tile_tool_tile(func);
    tile_tool_lower(func);
    return count_traffic(func).total;
}

static void record(const Attempt *attempt, const char *path, const Target *target, Timing timing) {
    const Trial *trial = attempt->trial;
    double gigabytes = (tensor_bytes(&attempt->arguments) + tensor_bytes(&attempt->launch->outputs)) * 1e-9;
    Traffic work = count_work(attempt, target);
    // The products alone where there are any, which is how such rates are quoted.
    double gigaflops = (work.matrix_flops ? work.matrix_flops : work.flops) * 1e-9;
    cJSON *result = cJSON_CreateObject();
    cJSON_AddItemToArray(command_array(trial->command, "results"), result);
    cJSON_AddStringToObject(result, "name", trial->signature->name);
    cJSON_AddStringToObject(result, "file", path);
    cJSON_AddItemToObject(result, "bindings", bindings_json(trial->context, &trial->test.bindings));
    cJSON_AddStringToObject(result, "target", target->name);
    cJSON_AddBoolToObject(result, "checked", !trial->is_unchecked);
    cJSON_AddNumberToObject(result, "runs", timing.runs);
    cJSON_AddNumberToObject(result, "median_us", timing.median * 1e6);
    cJSON_AddNumberToObject(result, "spread_us", (timing.high - timing.low) * 1e6);
    cJSON_AddNumberToObject(result, "gb_per_s", gigabytes / timing.median);
    cJSON_AddNumberToObject(result, "gflop_per_s", gigaflops / timing.median);
    cJSON_AddBoolToObject(result, "is_estimate", work.is_estimate);
    command_say(trial->command, "%10.1f us %8.1f GB/s %10.1f GFLOP/s  %s%s", timing.median * 1e6,
                gigabytes / timing.median, gigaflops / timing.median, trial->title,
                work.is_estimate ? "  (its FLOPs depend on its data, and are only a guess)" : "");
}

static void measure(void *data) {
    const Measurement *measurement = data;
    const FileVisit *file = measurement->file;
    const Target *target = ((const Benching *)file->data)->target;
    Trial *trial = trial_create(file->command, measurement->context, file->module, measurement->test);
    if (!trial || !trial_expect(trial, true)) return;
    Attempt *attempt = trial_attempt(trial, target, &file->command->options, NULL, 0);
    Timing timing;
    if (attempt && launch_run(attempt->launch) && attempt_judge(attempt) &&
        time_launch(trial->context, attempt->launch, &timing))
        record(attempt, file->path, target, timing);
}

Cases distinct_bench_cases(FileVisit *file) {
    Cases cases = entry_cases(file->context, file->entry, CASE_BENCH), distinct = {0};
    Strings titles = {0};
    FOR_EACH(test, cases) {
        Case bound = case_with_defines(file->command, file->context, test);
        const char *title = case_title(file->context, &bound);
        bool is_repeat = false;
        FOR_EACH(earlier, titles) is_repeat |= file->command->defines.count && strcmp(*earlier, title) == 0;
        if (is_repeat) continue;
        PUSH(file->context, titles, title);
        PUSH(file->context, distinct, *test);
    }
    return distinct;
}

static void bench_entry(FileVisit *file) {
    Cases cases = distinct_bench_cases(file);
    FOR_EACH(test, cases) {
        ((Benching *)file->data)->case_count++;

        Measurement measurement = {file, create_context_or_abort(file->context), test};
        context_run(measurement.context, measure, &measurement);
        report_new(file, measurement.context);
        context_destroy(measurement.context);
    }
}

static void log_entry(FileVisit *file) {
    log_experiment(file, ((const Benching *)file->data)->target, bench_entry);
}

static void check_log_usage(Command *command) {
    const LogOptions *log = &command->log;
    bool only_reads = log->report || log->replay;
    if (!log->path && (only_reads || log->note))
        usage_error(command, "--note, --replay and --report need --log");
    if ((log->report != NULL) + (log->replay != 0) + (log->note != NULL) > 1)
        usage_error(command, "give only one of --note, --replay and --report");
    if (only_reads && command->operands.count)
        usage_error(command, "--replay and --report read the log, and take no .tile file");
    if (!only_reads && !command->operands.count) usage_error(command, "'bench' needs a file");
    if (!only_reads && command->output)
        usage_error(command, "'bench' does not take -o, except with --replay or --report");
}

void command_bench(Command *command) {
    check_log_usage(command);
    if (command->log.report) {
        log_report(command);
        return;
    }
    const cJSON *replayed = command->log.replay ? replay_restore(command) : NULL;
    bool records = command->log.path && !replayed;
    if (records) log_read(command, false); // a damaged log is refused before any timing
    Benching benching = {.target = command_target(command, 0)};
    if (benching.target->kind == TARGET_INTERP || command->simulate)
        usage_error(command, "'bench' times hardware, not the %s",
                    command->simulate ? "simulator" : "interpreter");
    char hardware[160];
    tile_device device;
    if (!report_status(command->context,
                       tile_tool_hardware(benching.target, &device, hardware, sizeof hardware)))
        return;
    cJSON_AddStringToObject(command->document, "hardware", hardware);
    command_array(command, "results");
    command_say(command, "%s on %s", benching.target->name, hardware);
    visit_entries(command, records ? log_entry : bench_entry, &benching);
    if (replayed) replay_compare(command, replayed);
    if (!benching.case_count && !command->failed && !command->context->error_count)
        report(command->context, SEVERITY_ERROR, NO_LOCATION, "there is no @bench to time")->fix =
            "put one above an entry point, as in @bench(M=4096, N=4096, T=f32)";
}
