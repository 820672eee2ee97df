#include "tilecc/trial.h"

#include "libtile/bindings.h"
#include "runtime/tensor.h"
#include "support/integers.h"
#include "tilecc/compare.h"
#include "tilecc/inputs.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

enum { SAMPLE_PATCHES = 16, KEYWORD_SEED = 1 };
static const int64_t SAMPLE_WORK_LIMIT = 30000000000;

// Cases

Case case_with_defines(Command *command, Context *context, const Case *test) {
    Case changed = *test;
    changed.bindings = bindings_copy(context, &test->bindings);
    FOR_EACH(define, command->defines) bindings_set(context, &changed.bindings, *define);
    return changed;
}

const char *case_title(Context *context, const Case *test) {
    Text text = {.context = context};
    text_printf(&text, "%s(", entry_signature(context, test->entry)->name);
    FOR_EACH(binding, test->bindings) {
        text_printf(&text, "%s%s=%s", binding == test->bindings.items ? "" : ", ", binding->name,
                    binding_string(context, binding));
    }
    text_printf(&text, ")");
    return text_string(&text);
}

cJSON *bindings_json(Context *context, const Bindings *bindings) {
    cJSON *object = cJSON_CreateObject();
    FOR_EACH(binding, *bindings) {
        const char *text = binding_string(context, binding);
        if (binding->kind == BINDING_NONE)
            cJSON_AddNullToObject(object, binding->name);
        else if (binding->kind == BINDING_BOOL)
            cJSON_AddBoolToObject(object, binding->name, binding->integer != 0);
        else if (binding->kind == BINDING_INT || (binding->kind == BINDING_FLOAT && isfinite(binding->real)))
            cJSON_AddRawToObject(object, binding->name,
                                 text); // as text, since a double would round an integer
        else
            cJSON_AddStringToObject(object, binding->name, text);
    }
    return object;
}

// Inputs

static bool add_keyword_tensor(Trial *trial, const char *name) {
    Context *context = trial->context;
    int errors = context->error_count;
    const Func *func = case_tensor(context, &trial->test, name, KEYWORD_SEED);
    if (!func) return context->error_count == errors;
    HostTensor tensor;
    if (!interp_output_shapes(context, func, NULL, &tensor)) return false;
    tensor = aligned_tensor(context, tensor.dtype, tensor.rank, tensor.lengths);
    InterpResults results;
    if (!interp_run(context, func, &(InterpCall){.outputs = &tensor.data}, &results)) return false;
    bindings_set(context, &trial->arguments, tensor_binding(name, &tensor));
    return true;
}

static int64_t leaf_in_case(Atom *leaf, void *data) {
    const Trial *trial = data;
    const Binding *binding = bindings_find(&trial->test.bindings, leaf->value->name);
    if (binding && binding->kind == BINDING_INT) return binding->integer;
    if (leaf->value->has_example) return leaf->value->example;
    report_fatal(trial->context, trial->test.location, "%s gives no integer for `%s`", trial->title,
                 leaf->value->name);
}

static void add_random_tensor(Trial *trial, const Parameter *parameter) {
    const Shape *shape = &parameter->value->shape;
    int64_t lengths[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        lengths[axis] = max_i64(sym_evaluate(shape->lengths[axis], leaf_in_case, trial), 0);
    HostTensor tensor = aligned_tensor(trial->context, parameter->value->dtype, shape->rank, lengths);
    fill_random(&tensor, seed_from_name(parameter->name));
    bindings_set(trial->context, &trial->arguments, tensor_binding(parameter->name, &tensor));
}

// A launch solves its dimensions from the tensors.
static void drop_dimensions(Bindings *bindings, const Func *func) {
    FOR_EACH(dimension, func->dimensions) {
        Binding *binding = bindings_find(bindings, (*dimension)->name);
        if (binding) *binding = bindings->items[--bindings->count];
    }
}

Trial *trial_create(Command *command, Context *context, const Module *module, const Case *test) {
    Trial *trial = NEW(context, Trial);
    *trial = (Trial){.command = command, .context = context, .module = module};
    trial->test = case_with_defines(command, context, test);
    trial->signature = entry_signature(context, test->entry);
    trial->title = case_title(context, &trial->test);
    trial->arguments = bindings_copy(context, &trial->test.bindings);
    FOR_EACH(parameter, trial->signature->parameters) {
        if (parameter->kind == PARAMETER_TENSOR && !add_keyword_tensor(trial, parameter->name)) return NULL;
    }
    const Func *func = elaborate_for_interp(context, test->entry, &trial->arguments, &command->options);
    if (!func) return NULL;
    FOR_EACH(parameter, func->parameters) {
        const Binding *given = bindings_find(&trial->arguments, parameter->name);
        if (is_tensor(parameter->value) && !(given && given->address)) add_random_tensor(trial, parameter);
    }
    drop_dimensions(&trial->arguments, func);
    return trial;
}

// Attempts

static void fail(const Attempt *attempt, const char *problem) {
    const Trial *trial = attempt->trial;
    report(trial->context, SEVERITY_ERROR, trial->test.location, "%s: %s", attempt->description, problem);
}

static Attempt *attempt_create(Trial *trial, const char *target, const Options *options, int layout_seed) {
    Context *context = trial->context;
    Attempt *attempt = NEW(context, Attempt);
    attempt->trial = trial;
    attempt->arguments = bindings_copy(context, &trial->arguments);
    Text text = {.context = context};
    text_printf(&text, "%s on %s%s", trial->title, target,
                options->size_seed ? ", with other tile sizes" : "");
    FOR_EACH(argument, attempt->arguments) {
        if (argument->kind != BINDING_TENSOR) continue;
        if (!layout_seed && !signature_parameter(trial->signature, argument->name)->is_inout) continue;
        HostTensor original = binding_tensor(argument);
        uint64_t seed = layout_seed ? seed_from_name(argument->name) + (uint64_t)layout_seed : 0;
        Placed placed = place_tensor(context, argument->name, &original, seed);
        PUSH(context, attempt->placed, placed);
        *argument = tensor_binding(argument->name, &placed.tensor);
        char strides[LENGTHS_TEXT_BYTES];
        if (layout_seed)
            text_printf(&text, ", %s%s strided %s", argument->name,
                        argument->address % 16 ? " misaligned and" : "",
                        lengths_text(strides, argument->rank, argument->strides));
    }
    attempt->description = text_string(&text);
    return attempt;
}

static const char *result_name(const Trial *trial, int index) {
    return trial->signature->result_count > 1 ? context_format(trial->context, "result %d", index)
                                              : "the result";
}

static bool all_written(const Attempt *attempt, const InterpResults *results) {
    Context *context = attempt->trial->context;
    for (int i = 0; i < results->count; i++) {
        const InterpResult *result = &results->items[i];
        int64_t first = 0, count = count_unwritten(result, &first);
        if (!count) continue;
        fail(attempt,
             context_format(context, "%s was never written at %s (%lld element%s)",
                            result_name(attempt->trial, i), place_string(context, &result->tensor, first),
                            (long long)count, count == 1 ? "" : "s"));
        return false;
    }
    return true;
}

// The limit is an error to the interpreter, but here only a reason to warn.
static void leave_unchecked(Trial *trial) {
    Diagnostic *limit = trial->context->last_diagnostic;
    limit->severity = SEVERITY_WARNING;
    limit->location = trial->test.location;
    limit->message = context_format(trial->context,
                                    "%s is not checked: even a sample of its results would take "
                                    "the interpreter too long",
                                    trial->title);
    trial->context->error_count--;
    trial->is_unchecked = true;
}

// Whatever `against` leaves alone must stay as it was.
static void expect_inouts(Trial *trial, const Attempt *attempt, const Func *func,
                          const InterpResults *results) {
    FOR_EACH(placed, attempt->placed) {
        Expected expected = {.parameter = placed->name, .result = {.tensor = placed->tensor}};
        expected.name = context_format(trial->context, "`%s`", placed->name);
        for (int i = func->outputs.count; i < results->count; i++)
            if (strcmp(func->parameters.items[results->items[i].parameter].name, placed->name) == 0)
                expected.result = results->items[i];
        PUSH(trial->context, trial->expected, expected);
    }
}

bool trial_expect(Trial *trial, bool sampled) {
    Context *context = trial->context;
    Options options = {.cores = trial->command->options.cores};
    Attempt *attempt = attempt_create(trial, "interp", &options, 0);
    const Definition *against = trial->test.against;
    if (against != trial->test.entry)
        attempt->description = context_format(context, "%s, which %s is checked against",
                                              entry_signature(context, against)->name, trial->title);
    InterpCall call = {.sample_patches = sampled ? SAMPLE_PATCHES : 0,
                       .work_limit = sampled ? SAMPLE_WORK_LIMIT : 0};
    InterpResults results;
    bool shows_progress = sampled && isatty(STDERR_FILENO);
    if (shows_progress) fprintf(stderr, "%s: interpreting a sample...", trial->signature->name);
    const Func *func = interpret(context, against, &attempt->arguments, &options, call, &results);
    if (shows_progress) fputs("\r\033[K", stderr);
    if (results.over_limit) {
        leave_unchecked(trial);
        return true;
    }
    if (!func || !all_written(attempt, &results)) return false;
    if (func->outputs.count != trial->signature->result_count) {
        fail(attempt, context_format(context, "it gives %d results, not %d", func->outputs.count,
                                     trial->signature->result_count));
        return false;
    }
    for (int i = 0; i < func->outputs.count; i++)
        PUSH(context, trial->expected, (Expected){.name = result_name(trial, i), .result = results.items[i]});
    expect_inouts(trial, attempt, func, &results);
    FOR_EACH(expected, trial->expected) expected_measure(expected, trial->test.tolerance);
    return true;
}

Attempt *trial_attempt(Trial *trial, const Target *target, const Options *options, const Bindings *overrides,
                       int layout_seed) {
    Attempt *attempt = attempt_create(trial, target->name, options, layout_seed);
    for (int i = 0; overrides && i < overrides->count; i++)
        bindings_set(trial->context, &attempt->arguments, overrides->items[i]);
    attempt->launch = launch_create(trial->command, trial->context, trial->module, trial->test.entry,
                                    &attempt->arguments, target, options);
    if (!attempt->launch) return NULL;
    for (int i = 0; !trial->is_unchecked && i < attempt->launch->outputs.count; i++) {
        const Expected *expected = &trial->expected.items[i];
        HostTensor output = binding_tensor(&attempt->launch->outputs.items[i]);
        if (host_tensor_bytes(&output) == host_tensor_bytes(&expected->result.tensor) &&
            output.dtype == expected->result.tensor.dtype)
            poison_output(expected, &output);
    }
    return attempt;
}

static bool judge(const Attempt *attempt, const Bindings *outputs) {
    const Trial *trial = attempt->trial;
    for (int i = 0; i < trial->expected.count; i++) {
        const Expected *expected = &trial->expected.items[i];
        HostTensor actual =
            binding_tensor(expected->parameter ? bindings_find(&attempt->arguments, expected->parameter)
                                               : &outputs->items[i]);
        const char *problem = describe_mismatch(trial->context, expected, &actual);
        if (!problem) continue;
        fail(attempt, problem);
        return false;
    }
    return true;
}

bool attempt_judge(Attempt *attempt) { return judge(attempt, &attempt->launch->outputs); }

static bool passes_in_interpreter(Attempt *attempt, const Options *options) {
    Trial *trial = attempt->trial;
    InterpResults results;
    const Func *func =
        interpret(trial->context, trial->test.entry, &attempt->arguments, options, (InterpCall){0}, &results);
    if (!func || !all_written(attempt, &results)) return false;
    Bindings outputs = {0};
    for (int i = 0; i < func->outputs.count; i++)
        PUSH(trial->context, outputs, tensor_binding("", &results.items[i].tensor));
    return judge(attempt, &outputs);
}

bool trial_passes(Trial *trial, const Target *target, const Options *options, int layout_seed) {
    Attempt *attempt;
    if (target->kind == TARGET_INTERP) {
        bool is_the_expected_run =
            trial->test.against == trial->test.entry && !options->size_seed && !layout_seed;
        if (is_the_expected_run) return true;
        attempt = attempt_create(trial, target->name, options, layout_seed);
        if (!passes_in_interpreter(attempt, options)) return false;
    } else {
        attempt = trial_attempt(trial, target, options, NULL, layout_seed);
        if (!attempt || !launch_run(attempt->launch) || !attempt_judge(attempt)) return false;
    }
    FOR_EACH(placed, attempt->placed) {
        if (padding_is_intact(placed)) continue;
        fail(attempt, context_format(trial->context, "it wrote outside `%s`", placed->name));
        return false;
    }
    return true;
}
