// Makes one experiment's record. Every figure in it comes from this run.
//
// The contract is a hash of what is asked for: each case's formula, tolerance, sizes and inputs. The formula
// is the `against` of a case, and the entry itself only where no case has one. Logs keep the hash, so it
// depends on the source alone, and must be the same in every release.
#include "libtile/bindings.h"
#include "libtile/tooling.h"
#include "tilecc/log/log.h"
#include "tilecc/roofline.h"
#include "tilecc/trial.h"

#include <string.h>
#include <time.h>

typedef struct Recording {
    FileVisit *file;
    const Target *target;
    cJSON *experiment;
    Context *context; // of the step that is running
    const Case *test;
    cJSON *result;
    uint64_t contract;
} Recording;

static bool run_step(Recording *recording, void (*step)(void *), bool reports) {
    recording->context = create_context_or_abort(recording->file->context);
    bool succeeded = context_run(recording->context, step, recording);
    if (reports) report_new(recording->file, recording->context);
    context_destroy(recording->context);
    return succeeded;
}

// Gives 0 after any error.
static uint64_t hash_case(const Recording *recording, const Case *written, bool has_own_formula,
                          uint64_t hash) {
    Context *context = recording->context;
    Case test = case_with_defines(recording->file->command, context, written);
    Func *func = elaborate_for_interp(context, test.against, &test.bindings, NEW(context, Options));
    if (!func) return 0;
    hash = hash_more(hash, context_format(context, "%g", test.tolerance));
    if (test.against != test.entry || !has_own_formula)
        hash = hash_more(hash, definition_essence(context, test.against));
    FOR_EACH(parameter, func->parameters) {
        const Value *value = parameter->value;
        hash = hash_more(hash, dtype_name(value->dtype));
        for (int axis = 0; axis < value->shape.rank; axis++)
            hash = hash_more(
                hash, context_format(context, "%lld", (long long)parameter->actual_lengths[axis]->example));
    }
    FOR_EACH(output, func->outputs) hash = hash_more(hash, dtype_name((*output)->dtype));
    const Signature *signature = entry_signature(context, test.entry);
    FOR_EACH(parameter, signature->parameters) {
        const Binding *given = bindings_find(&test.bindings, parameter->name);
        const char *input = case_tensor_essence(context, &test, parameter->name);
        hash = hash_more(hash, input ? input : given ? binding_string(context, given) : "-");
    }
    return hash;
}

static void hash_contract(void *data) {
    Recording *recording = data;
    Cases cases = entry_cases(recording->context, recording->file->entry, CASE_CHECK),
          benches = distinct_bench_cases(recording->file);
    FOR_EACH(test, benches) PUSH(recording->context, cases, *test);
    bool has_own_formula = false;
    FOR_EACH(test, cases) has_own_formula |= test->against != test->entry;
    recording->contract = hash_more(0, context_format(recording->context, "%d", benches.count));
    FOR_EACH(test, cases)
        recording->contract = hash_case(recording, test, has_own_formula, recording->contract);
}

// A dimension from -D is meant for the benchmark, and would make a @check take the interpreter too long.
static void run_check(void *data) {
    Recording *recording = data;
    Context *context = recording->context;
    Command *command = context_copy(context, recording->file->command, sizeof(Command));
    Case test = case_with_defines(command, context, recording->test);
    const Func *func = elaborate_for_interp(context, test.entry, &test.bindings, &command->options);
    if (!func) return;
    command->defines = bindings_copy(context, &command->defines);
    FOR_EACH(dimension, func->dimensions) {
        const Binding *own = bindings_find(&recording->test->bindings, (*dimension)->name);
        if (own) bindings_set(context, &command->defines, *own);
    }
    Trial *trial = trial_create(command, context, recording->file->module, recording->test);
    if (trial && trial_expect(trial, false)) trial_passes(trial, recording->target, &command->options, 0);
}

static void add_roofline(void *data) {
    Recording *recording = data;
    Command *command = recording->file->command;
    Case test = case_with_defines(command, recording->context, recording->test);
    cJSON_AddStringToObject(recording->result, "title", case_title(recording->context, &test));
    Func *func =
        elaborate(recording->context, test.entry, &test.bindings, recording->target, &command->options, NULL);
    if (!func) return;
    tile_tool_tile(func);
    tile_tool_lower(func);
    Traffic traffic = count_traffic(func).total;
    Roofline roofline = roofline_of(func, &traffic);
    cJSON_AddNumberToObject(recording->result, "flops", traffic.flops);
    cJSON_AddNumberToObject(recording->result, "bytes", roofline.bytes);
    cJSON_AddNumberToObject(recording->result, "peak_gb_per_s", roofline.bytes_per_second * 1e-9);
    cJSON_AddNumberToObject(recording->result, "peak_gflop_per_s", roofline.flops_per_second * 1e-9);
}

// Gives the experiment's `check`.
static const char *measure(Recording *recording, void (*bench)(FileVisit *file)) {
    FileVisit *file = recording->file;
    Cases checks = entry_cases(file->context, file->entry, CASE_CHECK), benches = distinct_bench_cases(file);
    cJSON *cases = array_in(recording->experiment, "cases"),
          *results = command_array(file->command, "results");
    FOR_EACH(test, checks) {
        recording->test = test;
        if (!run_step(recording, run_check, true)) return "failed";
    }
    int first = cJSON_GetArraySize(results);
    bench(file);
    if (cJSON_GetArraySize(results) - first != benches.count) return "failed";
    bool all_checked = true;
    for (int i = 0; i < benches.count; i++) {
        recording->test = &benches.items[i];
        recording->result = cJSON_Duplicate(cJSON_GetArrayItem(results, first + i), true);
        cJSON_AddItemToArray(cases, recording->result);
        all_checked &= cJSON_IsTrue(cJSON_GetObjectItem(recording->result, "checked"));
        run_step(recording, add_roofline, false);
    }
    return all_checked || checks.count ? "passed" : "none";
}

// An import's path within the folder that it was found in.
static const char *relative_name(const FileVisit *file, const char *path) {
    const char *slash = strrchr(file->path, '/');
    size_t own = slash ? (size_t)(slash + 1 - file->path) : 0,
           longest = strncmp(path, file->path, own) == 0 ? own : 0;
    FOR_EACH(folder, file->command->include_paths) {
        size_t size = strlen(*folder);
        bool is_inside =
            size && strncmp(path, *folder, size) == 0 && (path[size] == '/' || path[size - 1] == '/');
        if (is_inside && size > longest && strcmp(path, file->path) != 0) longest = size;
    }
    return path + longest + strspn(path + longest, "/");
}

static void add_source(cJSON *sources, const char *name, const char *text) {
    cJSON *source = cJSON_CreateObject();
    cJSON_AddItemToArray(sources, source);
    cJSON_AddStringToObject(source, "name", name);
    cJSON_AddStringToObject(source, "text", text);
}

static void add_inputs(const FileVisit *file, cJSON *experiment) {
    Context *context = file->context;
    const Command *command = file->command;
    cJSON *defines = cJSON_AddArrayToObject(experiment, "defines"),
          *settings = cJSON_AddArrayToObject(experiment, "settings");
    FOR_EACH(define, command->defines)
        cJSON_AddItemToArray(defines, cJSON_CreateString(context_format(context, "%s=%s", define->name,
                                                                        binding_string(context, define))));
    FOR_EACH(setting, command->settings) cJSON_AddItemToArray(settings, cJSON_CreateString(*setting));
    if (command->options.debug) cJSON_AddItemToArray(settings, cJSON_CreateString("debug=1"));
    cJSON *sources = cJSON_AddArrayToObject(experiment, "sources");
    uint64_t hash = 0;
    for (int i = 0; i < module_source_count(file->module); i++) {
        const Source *source = module_source(file->module, i);
        add_source(sources, relative_name(file, source->path), source->text);
        hash = hash_more(hash, source->text);
    }
    cJSON_AddStringToObject(experiment, "source_hash", hash_digits(context, hash));
    Tunings tunings;
    tunings_read(context, tuning_path(context, file->path), &tunings);
    if (tunings.count)
        add_source(sources, tuning_path(context, relative_name(file, file->path)),
                   tunings_text(context, &tunings));
}

static cJSON *start_record(const FileVisit *file, const Target *target) {
    Command *command = file->command;
    char now[32];
    struct tm parts;
    strftime(now, sizeof now, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&(time_t){time(NULL)}, &parts));
    cJSON *experiment = cJSON_CreateObject();
    cJSON_AddItemToArray(command_array(command, "experiments"), experiment);
    cJSON_AddNumberToObject(experiment, "version", LOG_VERSION);
    cJSON_AddNumberToObject(experiment, "id", 0);
    cJSON_AddStringToObject(experiment, "time", now);
    cJSON_AddStringToObject(experiment, "name", entry_signature(file->context, file->entry)->name);
    cJSON_AddStringToObject(experiment, "note", command->log.note ? command->log.note : "");
    cJSON_AddStringToObject(experiment, "file", file->path);
    cJSON_AddStringToObject(experiment, "compiler", tile_version());
    cJSON_AddStringToObject(experiment, "target", target->name);
    cJSON_AddStringToObject(experiment, "device", string_in(command->document, "hardware"));
    cJSON_AddArrayToObject(experiment, "cases");
    return experiment;
}

void log_experiment(FileVisit *file, const Target *target, void (*bench)(FileVisit *file)) {
    if (!distinct_bench_cases(file).count) return;
    Context *context = file->context;
    cJSON *experiment = start_record(file, target);
    Recording recording = {file, target, experiment, NULL, NULL, NULL, 0};
    bool has_contract = run_step(&recording, hash_contract, true);
    cJSON_AddStringToObject(experiment, "contract",
                            has_contract ? hash_digits(context, recording.contract) : "");
    const char *check = has_contract ? measure(&recording, bench) : "failed";
    cJSON_AddStringToObject(experiment, "check", check);
    file->command->failed |= strcmp(check, "failed") == 0;
    add_inputs(file, experiment);
    log_append(file->command, context, experiment);
    cJSON_DeleteItemFromObject(experiment, "sources");

    const char *verdict = string_in(experiment, "verdict");
    double parent = number_in(experiment, "parent");
    Colour colour = strcmp(verdict, "keep") == 0     ? COLOUR_GREEN
                    : strcmp(verdict, "revert") == 0 ? COLOUR_RED
                                                     : COLOUR_YELLOW;
    command_say(file->command, "experiment %.0f%s: %s: %s", number_in(experiment, "id"),
                parent ? context_format(context, ", against %.0f", parent) : "",
                coloured(context, colour, verdict), string_in(experiment, "reason"));
}
