// Any bytes, taken as Tile source, give verified IR or a diagnostic that is not an internal error. What
// elaborates is also interpreted, whole and sampled, on tensors of zeros.
#include "frontend/frontend.h"
#include "ir/interp/interp.h"
#include "ir/verify.h"
#include "support/diagnostics.h"
#include "support/integers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CASES_TRIED = 2, LONGEST_AXIS = 40, MOST_ELEMENTS = 1 << 14, WORK_LIMIT = 1000000 };

typedef struct Input {
    Context *context;
    const char *text;
    size_t size;
    Case test;
} Input;

static int64_t small_example(Atom *leaf, void *data) {
    (void)data;
    return leaf->value->has_example ? clamp_i64(leaf->value->example, 0, LONGEST_AXIS) : 3;
}

static void ignore_line(const char *line, void *data) { (void)line, (void)data; }

static void interpret(Context *context, const Func *func) {
    InterpArgument *arguments = NEW_ARRAY(context, InterpArgument, func->parameters.count);
    for (int i = 0; i < func->parameters.count; i++) {
        const Value *value = func->parameters.items[i].value;
        int64_t lengths[MAX_RANK];
        for (int axis = 0; axis < value->shape.rank; axis++)
            lengths[axis] = max_i64(sym_evaluate(value->shape.lengths[axis], small_example, NULL), 0);
        HostTensor layout = host_tensor_layout(value->dtype, value->shape.rank, lengths);
        if (host_tensor_count(&layout) > MOST_ELEMENTS) return;
        arguments[i] = (InterpArgument){host_tensor_create(context, value->dtype, layout.rank, lengths), 1};
    }
    HostTensor *outputs = NEW_ARRAY(context, HostTensor, func->outputs.count);
    if (!interp_output_shapes(context, func, arguments, outputs)) return;
    for (int i = 0; i < func->outputs.count; i++)
        if (host_tensor_count(&outputs[i]) > MOST_ELEMENTS) return;
    InterpCall call = {.arguments = arguments, .print = ignore_line, .work_limit = WORK_LIMIT};
    for (; call.sample_patches < 2; call.sample_patches++)
        interp_run(context, func, &call, &(InterpResults){0});
}

static void try_case(void *data) {
    Input *input = data;
    Context *context = input->context;
    Target target;
    target_from_name("interp", &target);
    Options options = {.debug = true, .size_seed = (int)input->size % 3};
    Func *func = elaborate(context, input->test.entry, &input->test.bindings, &target, &options, NULL);
    if (!func) return;
    verify_func(func, "elaboration");
    interpret(context, func);
    FOR_EACH(parameter, func->parameters) {
        Func *maker = input->test.decorator && is_tensor(parameter->value)
                          ? case_tensor(context, &input->test, parameter->name, 1)
                          : NULL;
        if (maker) interpret(context, maker);
    }
}

static void try_module(void *data) {
    Input *input = data;
    Module *module = parse_module(input->context, "fuzz/input.tile", input->text, input->size, 0, NULL);
    for (int i = 0; module && i < module_entry_count(module); i++) {
        const Definition *entry = module_entry(module, i);
        Cases cases = entry_cases(input->context, entry, CASE_CHECK);
        if (!cases.count) PUSH(input->context, cases, (Case){.entry = entry});
        for (int k = 0; k < min_i64(cases.count, CASES_TRIED); k++) {
            input->test = cases.items[k];
            context_run(input->context, try_case, input);
        }
    }
}

static void render(void *data) {
    Context *context = data;
    Text text = {.context = context};
    render_diagnostics(&text, context->diagnostics, false);
    for (const Diagnostic *each = context->diagnostics; each; each = each->next) {
        if (strncmp(each->message, "internal error", strlen("internal error")) != 0) continue;
        fputs(text_string(&text), stderr);
        abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Input input = {.context = context_create(), .text = (const char *)data, .size = size};
    context_run(input.context, try_module, &input);
    context_run(input.context, render, input.context);
    context_destroy(input.context);
    return 0;
}
