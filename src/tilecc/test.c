// tilecc test: runs every case of every @check on each target, against the interpreter.
//
// Each case runs in several variants. The first is what a user gets. The second has other tile sizes, and
// tensors with odd strides and alignments. The third has other tile sizes on dense tensors, which take a back
// end's fast paths. More alternate in the same way. `--set size_seed=N` skips the first N.
#include "tilecc/each_file.h"
#include "tilecc/inputs.h"
#include "tilecc/trial.h"

enum { DEFAULT_VARIANTS = 3, SEEDS = 1 << 20 };

typedef struct Testing {
    VEC(const Target *) targets;
    int passed, failed;
} Testing;

typedef struct CaseRun {
    FileVisit *file;
    Context *context;
    const Case *test;
    Trial *trial;
    int target;
} CaseRun;

static void prepare_case(void *data) {
    CaseRun *run = data;
    Trial *trial = trial_create(run->file->command, run->context, run->file->module, run->test);
    if (trial && trial_expect(trial, false)) run->trial = trial;
}

// Seeds come from the case, so that it fails in the same way whatever else is run. With the cache they come
// from the entry point, so that one case's code serves the next wherever its guards hold.
static void run_variants(void *data) {
    CaseRun *run = data;
    const Command *command = run->file->command;
    const Testing *testing = run->file->data;
    int variants = command->variants ? command->variants : DEFAULT_VARIANTS;
    const char *name = command->options.uses_cache ? run->trial->signature->name : run->trial->title;
    int first_seed = (int)(seed_from_name(name) % SEEDS);
    int skipped = command->options.size_seed % SEEDS;
    for (int variant = skipped; variant < skipped + variants; variant++) {
        Options options = command->options;
        options.verify = true;
        options.size_seed = variant ? first_seed + variant : 0;
        int errors = run->context->error_count;
        if (trial_passes(run->trial, testing->targets.items[run->target], &options,
                         variant % 2 * options.size_seed))
            continue;
        REQUIRE(run->context, run->context->error_count > errors);
        return;
    }
}

static const char *first_error(Context *copier, const Context *context) {
    for (const Diagnostic *each = context->diagnostics; each; each = each->next)
        if (each->severity == SEVERITY_ERROR) return context_format(copier, "%s", each->message);
    return "out of memory";
}

// `problem` is NULL for a pass.
static void record(const CaseRun *run, const char *problem) {
    Command *command = run->file->command;
    Context *context = run->file->context;
    Testing *testing = run->file->data;
    const char *target = command->target_names.items[run->target];
    Case test = case_with_defines(command, context, run->test);
    ++*(problem ? &testing->failed : &testing->passed);
    if (problem || command->verbose)
        command_say(command, "%s %s: %s on %s",
                    problem ? coloured(context, COLOUR_RED, "FAILED")
                            : coloured(context, COLOUR_GREEN, "passed"),
                    run->file->path, case_title(context, &test), target);
    if (!command->json) return;
    cJSON *result = cJSON_CreateObject();
    cJSON_AddItemToArray(command_array(command, "results"), result);
    cJSON_AddStringToObject(result, "file", run->file->path);
    cJSON_AddStringToObject(result, "name", entry_signature(context, test.entry)->name);
    cJSON_AddItemToObject(result, "bindings", bindings_json(context, &test.bindings));
    cJSON_AddStringToObject(result, "target", target);
    cJSON_AddBoolToObject(result, "passed", !problem);
    if (problem) cJSON_AddStringToObject(result, "message", problem);
}

// Gives the first error of `work`, or NULL.
static const char *run_stage(CaseRun *run, void (*work)(void *)) {
    const char *problem =
        context_run(run->context, work, run) ? NULL : first_error(run->file->context, run->context);
    report_new(run->file, run->context);
    return problem;
}

static uint64_t case_rank(const FileVisit *file, int index) {
    const char *name = entry_signature(file->context, file->entry)->name;
    return seed_from_name(
        context_format(file->context, "%s %s %d", file->command->target_names.items[0], name, index));
}

// --cases keeps those of the lowest ranks, which differ from one target to the next.
static Cases chosen_cases(const FileVisit *file) {
    Cases all = entry_cases(file->context, file->entry, CASE_CHECK), chosen = {0};
    if (!file->command->cases) return all;
    uint64_t *ranks = NEW_ARRAY(file->context, uint64_t, all.count);
    for (int i = 0; i < all.count; i++) ranks[i] = case_rank(file, i);
    for (int i = 0; i < all.count; i++) {
        int lower = 0;
        for (int k = 0; k < all.count; k++) lower += ranks[k] < ranks[i];
        if (lower < file->command->cases) PUSH(file->context, chosen, all.items[i]);
    }
    return chosen;
}

static void test_entry(FileVisit *file) {
    const Testing *testing = file->data;
    Cases cases = chosen_cases(file);
    FOR_EACH(test, cases) {
        CaseRun run = {.file = file, .context = create_context_or_abort(file->context), .test = test};
        const char *unprepared = run_stage(&run, prepare_case);
        if (!unprepared && !run.trial) unprepared = "its inputs could not be made";
        for (; run.target < testing->targets.count; run.target++)
            record(&run, unprepared ? unprepared : run_stage(&run, run_variants));
        context_destroy(run.context);
    }
}

void command_test(Command *command) {
    Context *context = command->context;
    Testing testing = {0};
    command_array(command, "results");
    for (int i = 0; i < command->target_names.count; i++) {
        const Target *target = command_target(command, i);
        const char *reason = target->kind == TARGET_INTERP ? NULL : why_unrunnable(context, target);
        if (reason) report_fatal(context, NO_LOCATION, "cannot test on %s: %s", target->name, reason);
        PUSH(context, testing.targets, target);
    }
    visit_entries(command, test_entry, &testing);
    cJSON_AddNumberToObject(command->document, "passed", testing.passed);
    cJSON_AddNumberToObject(command->document, "failed", testing.failed);
    command->failed |= testing.failed > 0;
    if (testing.passed || testing.failed)
        command_say(command, "%d passed, %d failed", testing.passed, testing.failed);
    else if (!command->failed && !context->error_count)
        report(context, SEVERITY_ERROR, NO_LOCATION, "nothing was tested: there is no @check")->fix =
            "put one above an entry point, such as @check(M=[1, 37], N=100, T=f32)";
}
