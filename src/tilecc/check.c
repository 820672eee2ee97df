// tilecc check: elaborates each entry point under each binding of its @checks and @benches.
//
// An entry point with neither has its open types and constants guessed, and passes if any guess does.
#include "libtile/bindings.h"
#include "tilecc/each_file.h"
#include "tilecc/trial.h"

typedef struct Checking {
    const Target *target;
    int bindings_checked;
} Checking;

typedef struct CaseCheck {
    FileVisit *file;
    Context *context;
    Case test;
} CaseCheck;

static void elaborate_case(void *data) {
    CaseCheck *check = data;
    Command *command = check->file->command;
    Context *context = check->context;
    const Checking *checking = check->file->data;
    const Case *test = &check->test;
    Bindings bindings = bindings_copy(context, &test->bindings);
    const Signature *signature = entry_signature(context, test->entry);
    FOR_EACH(parameter, signature->parameters) {
        if (!test->decorator || parameter->kind != PARAMETER_TENSOR) continue;
        const Func *maker = case_tensor(context, test, parameter->name, 0);
        HostTensor layout;
        if (maker && interp_output_shapes(context, maker, NULL, &layout))
            bindings_set(context, &bindings, tensor_binding(parameter->name, &layout));
    }
    if (context->error_count) return;
    if (!elaborate(context, test->entry, &bindings, checking->target, &command->options, NULL)) return;
    if (test->against != test->entry)
        elaborate_for_interp(context, test->against, &bindings, &command->options);
}

static void explain_bindings(void *data) {
    CaseCheck *check = data;
    const Case *test = &check->test;
    if (!test->bindings.count) return;
    Diagnostic *remark = report(check->context, SEVERITY_REMARK, test->location, "while checking %s",
                                case_title(check->context, test));
    if (!test->decorator) remark->fix = "to check it with other types and constants, add a @check or pass -D";
}

// Says whether it passed. A failure that is only `tried` is not reported.
static bool check_case(FileVisit *file, const Case *test, bool tried) {
    CaseCheck check = {file, NULL, case_with_defines(file->command, file->context, test)};
    check.context = create_context_or_abort(file->context);
    bool passed = context_run(check.context, elaborate_case, &check);
    if (!passed) context_run(check.context, explain_bindings, &check);
    if (passed || !tried) report_new(file, check.context);
    context_destroy(check.context);
    return passed;
}

static Case guessed_case(FileVisit *file, DType dtype) {
    const Signature *signature = entry_signature(file->context, file->entry);
    Case test = {.location = signature->location, .entry = file->entry, .against = file->entry};
    FOR_EACH(parameter, signature->parameters) {
        if (parameter->type_variable && !signature_parameter(signature, parameter->type_variable))
            bindings_set(file->context, &test.bindings,
                         (Binding){.name = parameter->type_variable, .kind = BINDING_DTYPE, .dtype = dtype});
        if (parameter->kind != PARAMETER_CONSTANT || parameter->has_default) continue;
        Binding guess = {parameter->name, parameter->constant_kind, .integer = 1, .real = 1, .string = "",
                         .dtype = dtype};
        if (guess.kind == BINDING_INT) guess.integer = 16;
        bindings_set(file->context, &test.bindings, guess);
    }
    return test;
}

static void check_entry(FileVisit *file) {
    Checking *checking = file->data;
    int before = checking->bindings_checked, errors = file->context->error_count;
    for (CaseKind kind = CASE_CHECK; kind <= CASE_BENCH; kind++) {
        Cases cases = entry_cases(file->context, file->entry, kind);
        FOR_EACH(test, cases) check_case(file, test, false);
        checking->bindings_checked += cases.count;
    }
    if (checking->bindings_checked > before || file->context->error_count > errors) return;
    checking->bindings_checked++;
    Case real = guessed_case(file, DT_F32), whole = guessed_case(file, DT_I32);
    if (!real.bindings.count || (!check_case(file, &real, true) && !check_case(file, &whole, true)))
        check_case(file, &real, false);
}

void command_check(Command *command) {
    Checking checking = {.target = command_target(command, 0)};
    visit_entries(command, check_entry, &checking);
    cJSON_AddNumberToObject(command->document, "checked", checking.bindings_checked);
    if (command->verbose && !command->failed) command_say(command, "%d checked", checking.bindings_checked);
}
