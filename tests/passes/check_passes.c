// check_passes [--unfused] [--strict] [--general] [--source] [--print] TARGET FILE [ENTRY]
//
// Runs each @check through the passes, with the verifier on, and interprets the result.
// No back end is involved, so a failure is the passes' own. The target "tiny" has limits of a few elements,
// which sends small inputs down the paths for long axes, split reductions and chained scans.
#include "ir/print.h"
#include "libtile/bindings.h"
#include "passes/passes.h"
#include "support/diagnostics.h"
#include "tilecc/compare.h"
#include "tilecc/compile.h"
#include "tilecc/inputs.h"

#include <stdio.h>
#include <string.h>

typedef struct Job {
    Command command;
    Target target;
    bool is_general, goes_through_source, prints_ir;
    const char *path, *entry;
    int checked;
} Job;

typedef struct Run {
    Job *job;
    Context *context;
    const Module *module;
    const Case *test;
} Run;

static Func *print_and_elaborate(const Job *job, const Trial *trial, const Bindings *arguments, Func *func) {
    Text text = {.context = trial->context};
    emit_source(trial->test.entry, arguments, func, &text);
    if (job->prints_ir) puts(text.data);
    const Module *module = parse_module(trial->context, "emitted.tile", text.data, text.size, 0, NULL);
    if (!module) return NULL;
    return elaborate(trial->context, module_find(module, func->name), arguments, &job->target,
                     &job->command.options, NULL);
}

// The general variant knows only types and constants.
static Func *compile(const Job *job, const Trial *trial, const Bindings *arguments) {
    Func *func =
        elaborate(trial->context, trial->test.entry, arguments, &job->target, &job->command.options, NULL);
    if (func && job->goes_through_source) func = print_and_elaborate(job, trial, arguments, func);
    if (!func) return NULL;
    if (job->is_general) {
        FOR_EACH(dimension, func->dimensions) (*dimension)->has_example = false;
        FOR_EACH(parameter, func->parameters) {
            parameter->value->has_example = false;
            for (int axis = 0; axis < parameter->value->shape.rank; axis++) {
                parameter->actual_lengths[axis]->has_example = false;
                sym_as_atom(parameter->value->strides[axis])->value->has_example = false;
            }
        }
    }
    tile_program(func);
    lower_program(func, NULL, NULL);
    if (job->prints_ir) {
        Text text = {.context = trial->context};
        print_func(&text, func, NULL);
        puts(text.data);
    }
    return func;
}

static void compare(const Trial *trial, const Bindings *arguments, const InterpResults *results) {
    for (int i = 0; i < trial->expected.count; i++) {
        const Expected *expected = &trial->expected.items[i];
        int64_t first;
        HostTensor actual = expected->parameter
                                ? binding_tensor(bindings_find(arguments, expected->parameter))
                                : results->items[i].tensor;
        const char *problem = !expected->parameter && count_unwritten(&results->items[i], &first)
                                  ? "an element was never written"
                                  : describe_mismatch(trial->context, expected, &actual);
        if (problem) report(trial->context, SEVERITY_ERROR, trial->test.location, "%s", problem);
    }
}

static void check_case(void *data) {
    const Run *run = data;
    Context *context = run->context;
    Trial *trial = trial_create(&run->job->command, context, run->module, run->test);
    if (!trial || !trial_expect(trial, false)) return;
    Bindings arguments = bindings_copy(context, &trial->arguments);
    FOR_EACH(argument, arguments) {
        if (argument->kind != BINDING_TENSOR ||
            !signature_parameter(trial->signature, argument->name)->is_inout)
            continue;
        HostTensor original = binding_tensor(argument);
        Placed copy = place_tensor(context, argument->name, &original, 0);
        *argument = tensor_binding(argument->name, &copy.tensor);
    }
    const Func *func = compile(run->job, trial, &arguments);
    InterpResults results;
    if (func && interpret_func(context, trial->signature, func, &arguments, (InterpCall){0}, &results))
        compare(trial, &arguments, &results);
}

static void print_errors(Context *context, const char *title) {
    Text text = {.context = context};
    for (const Diagnostic *each = context->diagnostics; each; each = each->next)
        if (each->severity == SEVERITY_ERROR) render_diagnostic(&text, each, false);
    fprintf(stderr, "FAIL %s\n%s", title, text_string(&text));
}

static void check_file(void *data) {
    Job *job = data;
    Context *context = job->command.context;
    const Module *module = parse_module(context, job->path, NULL, 0, 0, NULL);
    for (int i = 0; module && i < module_entry_count(module); i++) {
        const Definition *entry = module_entry(module, i);
        if (job->entry && strcmp(job->entry, entry_signature(context, entry)->name) != 0) continue;
        Cases cases = entry_cases(context, entry, CASE_CHECK);
        FOR_EACH(test, cases) {
            Run run = {job, context_create(), module, test};
            job->command.options.size_seed = ++job->checked;
            if (!context_run(run.context, check_case, &run)) {
                print_errors(run.context, case_title(context, test));
                job->command.failed = true;
            }
            context_destroy(run.context);
        }
    }
}

static bool choose_target(const char *name, Target *target) {
    bool is_tiny = strcmp(name, "tiny") == 0;
    if (!target_from_name(is_tiny ? "sm_90a" : name, target)) return false;
    if (!is_tiny) return true;
    target->max_tile_bytes = 512;
    target->max_row_bytes = 0;
    target->max_dot_length = 16;
    target->max_dot_outputs = 128;
    return true;
}

int main(int count, char **words) {
    Job job = {.command = {.context = context_create(), .options = {.verify = true}}};
    for (words++, count--; count && words[0][0] == '-'; words++, count--) {
        job.command.options.no_fusion |= strcmp(*words, "--unfused") == 0;
        job.command.options.strict |= strcmp(*words, "--strict") == 0;
        job.is_general |= strcmp(*words, "--general") == 0;
        job.goes_through_source |= strcmp(*words, "--source") == 0;
        job.prints_ir |= strcmp(*words, "--print") == 0;
    }
    if (count < 2 || !choose_target(words[0], &job.target)) return 2;
    job.path = words[1];
    job.entry = count > 2 ? words[2] : NULL;
    if (!context_run(job.command.context, check_file, &job)) {
        print_errors(job.command.context, job.path);
        job.command.failed = true;
    }
    printf("%d cases\n", job.checked);
    context_destroy(job.command.context);
    return job.command.failed || !job.checked;
}
