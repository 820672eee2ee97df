// --emit tile: keeps the entry's parameters and its cases, so that the result can take the entry's place.
#include "libtile/bindings.h"
#include "passes/source/source.h"
#include "tilecc/compile.h"

#include <string.h>

static const char *literal_of(Context *context, const Binding *binding) {
    if (binding->kind == BINDING_STRING) return context_format(context, "\"%s\"", binding->string);
    if (binding->kind == BINDING_BOOL) return binding->integer ? "True" : "False";
    return binding->kind == BINDING_NONE ? "None" : binding_string(context, binding);
}

static bool is_run_time_name(const Func *func, const char *name) {
    FOR_EACH(dimension, func->dimensions)
        if (strcmp((*dimension)->name, name) == 0) return true;
    FOR_EACH(parameter, func->parameters)
        if (strcmp(parameter->name, name) == 0) return true;
    return false;
}

// Each case keeps its sizes and scalars. Its types and constants are now part of the program.
static void print_cases(Text *text, const Definition *entry, CaseKind kind, const Func *func,
                        const char *constants) {
    Cases cases = func->guards.count ? (Cases){0} : entry_cases(text->context, entry, kind);
    FOR_EACH(test, cases) {
        Text keywords = {.context = text->context};
        FOR_EACH(binding, test->bindings)
            if (binding->kind != BINDING_NONE && is_run_time_name(func, binding->name))
                text_printf(&keywords, ", %s=%s", binding->name, literal_of(text->context, binding));
        if (test->tolerance >= 0) text_printf(&keywords, ", tol=%g", test->tolerance);
        text_printf(&keywords, "%s", constants);
        const char *line = context_format(text->context, "@%s(%s)\n", kind == CASE_CHECK ? "check" : "bench",
                                          keywords.size ? keywords.data + 2 : "");
        bool has_made_inputs = false;
        FOR_EACH(parameter, func->parameters)
            has_made_inputs |=
                is_tensor(parameter->value) && case_tensor(text->context, test, parameter->name, 0);
        if (!has_made_inputs && !strstr(text_string(text), line)) text_printf(text, "%s", line);
    }
}

void emit_source(Command *command, const Definition *entry, const Bindings *bindings, Func *func,
                 Text *text) {
    Context *context = command->context;
    if (func->target->kind == TARGET_INTERP) usage_error(command, "--emit tile needs a target to tile for");
    Text decorators = {.context = context}, assertions = {.context = context},
         constants = {.context = context};
    VEC(SourceParameter) parameters = {0};
    const Signature *signature = entry_signature(context, entry);
    FOR_EACH(info, signature->parameters) {
        const Binding *bound = bindings_find(bindings, info->name);
        if (info->kind == PARAMETER_TENSOR && !is_run_time_name(func, info->name)) continue;
        bool has_default = info->has_default;
        SourceParameter parameter = {info->name, info->annotation,
                                     has_default ? literal_of(context, &info->default_value) : NULL, false};
        if (info->is_optional) {
            text_printf(&assertions, "    assert %s is not None, \"this kernel was made to take it\"\n",
                        info->name);
            parameter.is_optional = true;
        }
        if (info->kind == PARAMETER_CONSTANT) {
            const char *value = bound ? literal_of(context, bound) : parameter.default_value;
            text_printf(&assertions, "    assert %s == %s, \"this kernel was made for that value\"\n",
                        info->name, value);
            if (has_default) parameter.default_value = value;
            if (!has_default) text_printf(&constants, ", %s=%s", info->name, value);
        }
        PUSH(context, parameters, parameter);
    }
    print_cases(&decorators, entry, CASE_CHECK, func, text_string(&constants));
    print_cases(&decorators, entry, CASE_BENCH, func, text_string(&constants));
    tile_as_source(text, func,
                   &(SourceHeader){text_string(&decorators), text_string(&assertions), parameters.count,
                                   parameters.items});
}
