// tilecc tune: searches at the sizes of each @bench, and adds the winners to the tuning file.
#include "tilecc/each_file.h"
#include "tilecc/tune/search.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct Session {
    const Machine *machine;
    int case_count;
} Session;

typedef struct TunedCase {
    FileVisit *file;
    Context *context;
    const Case *test;
    Tunings *winners; // of this entry's earlier cases
    cJSON *candidates;
} TunedCase;

static bool shows_progress(const Command *command) { return !command->verbose && isatty(STDERR_FILENO); }
static const char *or_default(const char *choice) { return *choice ? choice : "the default"; }

static void observe(const Search *search, const char *choice, double estimate, const Reply *reply) {
    static const char *const outcomes[] = {"timed", "refused", "wrong", "crashed", "late"};
    const TunedCase *tuned = search->data;
    Command *command = tuned->file->command;
    cJSON *candidate = cJSON_CreateObject();
    cJSON_AddItemToArray(tuned->candidates, candidate);
    cJSON_AddStringToObject(candidate, "choice", choice);
    cJSON_AddStringToObject(candidate, "outcome", outcomes[reply->outcome]);
    cJSON_AddNumberToObject(candidate, "estimate_us", estimate * 1e6);
    if (reply->outcome == OUTCOME_DONE)
        cJSON_AddNumberToObject(candidate, "median_us", reply->seconds * 1e6);
    else
        cJSON_AddStringToObject(candidate, "message", reply->message);

    if (reply->outcome == OUTCOME_WRONG || reply->outcome == OUTCOME_CRASHED)
        report(tuned->context, SEVERITY_WARNING, tuned->test->location, "with %s, %s%s", choice,
               reply->outcome == OUTCOME_WRONG ? "" : "it crashed: ", reply->message);
    if (command->verbose && reply->outcome == OUTCOME_DONE)
        command_say(command, "%12.1f us  %s", reply->seconds * 1e6, or_default(choice));
    else if (command->verbose)
        command_say(command, "%15s  %s: %s", outcomes[reply->outcome], choice, reply->message);
    if (shows_progress(command))
        fprintf(stderr, "\r\033[K%s: %.0f of %.0f s, %d tried, best %.1f us", search->trial->signature->name,
                seconds_now() - search->started, search->budget, search->tried, search->best_seconds * 1e6);
}

static void report_result(const TunedCase *tuned, const Search *search, cJSON *result, const char *path) {
    const char *choice = tuning_choice_text(tuned->context, &search->winner);
    double elapsed = seconds_now() - search->started;
    cJSON_AddStringToObject(result, "choice", choice);
    cJSON_AddNumberToObject(result, "default_us", search->default_seconds * 1e6);
    cJSON_AddNumberToObject(result, "median_us", search->best_seconds * 1e6);
    cJSON_AddNumberToObject(result, "seconds", elapsed);
    cJSON_AddNumberToObject(result, "pruned", search->pruned);
    cJSON_AddStringToObject(result, "tuning_file", path);
    command_say(tuned->file->command,
                "%s\n  %.1f us, from %.1f us (%.2fx): %s\n  %d tried, %d failed and %d ruled out by the cost "
                "model in %.1f s; kept in %s",
                search->trial->title, search->best_seconds * 1e6, search->default_seconds * 1e6,
                search->default_seconds / search->best_seconds, or_default(choice), search->tried,
                search->failed, search->pruned, elapsed, path);
}

// Of two cases in one size class, the later keeps only its own sizes, so that each has its own winner.
static void yield_size_class(const TunedCase *tuned, Search *search) {
    Context *lasting = tuned->file->context;
    Tuning *winner = &search->winner;
    FOR_EACH(earlier, *tuned->winners)
        if (strcmp(earlier->program, winner->program) == 0 &&
            same_size_class(&earlier->size_class, &winner->size_class))
            winner->size_class = search->exact_sizes;
    Tuning kept = {.program = context_format(lasting, "%s", winner->program)};
    FOR_EACH(range, winner->size_class)
        PUSH(lasting, kept.size_class, (DimensionRange){NULL, range->low, range->high});
    PUSH(lasting, *tuned->winners, kept);
}

static void tune_case(void *data) {
    TunedCase *tuned = data;
    Context *context = tuned->context;
    const FileVisit *file = tuned->file;
    Command *command = file->command;
    const char *path = tuning_path(context, file->path);
    if (!path)
        report_fatal(context, NO_LOCATION, "'%s' cannot have a tuning file: its name must end with .tile",
                     file->path);
    Tunings earlier;
    const char *problem = tunings_read(context, path, &earlier);
    if (problem) report_fatal(context, NO_LOCATION, "cannot add to '%s': %s", path, problem);

    Search search = {.machine = ((const Session *)file->data)->machine,
                     .started = seconds_now(),
                     .budget = command->budget,
                     .earlier = &earlier,
                     .observe = observe,
                     .data = tuned};
    search.trial = trial_create(command, context, file->module, tuned->test);
    if (!search.trial || !trial_expect(search.trial, true)) return;
    cJSON *result = cJSON_CreateObject();
    cJSON_AddItemToArray(command_array(command, "results"), result);
    cJSON_AddStringToObject(result, "name", search.trial->signature->name);
    cJSON_AddStringToObject(result, "file", file->path);
    cJSON_AddItemToObject(result, "bindings", bindings_json(context, &search.trial->test.bindings));
    cJSON_AddStringToObject(result, "target", search.machine->target.name);
    tuned->candidates = cJSON_AddArrayToObject(result, "candidates");
    bool found = search_run(&search);
    if (shows_progress(command)) fputs("\r\033[K", stderr);
    if (!found) return;
    yield_size_class(tuned, &search);
    problem = tuning_save(context, path, &search.winner);
    if (problem)
        report_fatal(context, NO_LOCATION, "cannot add to '%s': %s; the winner was %s", path, problem,
                     or_default(tuning_choice_text(context, &search.winner)));
    report_result(tuned, &search, result, path);
}

static void tune_entry(FileVisit *file) {
    Cases cases = distinct_bench_cases(file);
    Tunings winners = {0};
    FOR_EACH(test, cases) {
        ((Session *)file->data)->case_count++;
        TunedCase tuned = {file, create_context_or_abort(file->context), test, &winners, NULL};
        context_run(tuned.context, tune_case, &tuned);
        report_new(file, tuned.context);
        context_destroy(tuned.context);
    }
}

void command_tune(Command *command) {
    if (command->options.untuned) usage_error(command, "'tune' does not take --set tuning=0");
    Session session = {.machine = probe_machine(command)};
    cJSON_AddStringToObject(command->document, "hardware", session.machine->name);
    command_array(command, "results");
    command_say(command, "%s on %s", session.machine->target.name, session.machine->name);
    visit_entries(command, tune_entry, &session);
    if (!session.case_count && !command->failed && !command->context->error_count)
        report(command->context, SEVERITY_ERROR, NO_LOCATION,
               "there is no @bench to give the sizes to tune at")
            ->fix = "put one above an entry point, as in @bench(M=4096, N=4096, T=f32)";
}
