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

// An optional parameter that was left out is gone, and a constant is held to its value.
static bool describe_parameter(Text *assertions, const ParameterInfo *info, const Bindings *bindings,
                               const Func *func, SourceParameter *parameter) {
    Context *context = assertions->context;
    const Binding *bound = bindings_find(bindings, info->name);
    *parameter =
        (SourceParameter){info->name, info->annotation,
                          info->has_default ? literal_of(context, &info->default_value) : NULL, false};
    if (info->kind == PARAMETER_CONSTANT) {
        if (bound) parameter->default_value = literal_of(context, bound);
        text_printf(assertions, "    assert %s %s %s, \"this kernel was made for that value\"\n", info->name,
                    strcmp(parameter->default_value, "None") == 0 ? "is" : "==", parameter->default_value);
        return true;
    }
    parameter->is_optional = info->is_optional;
    if (info->is_optional && is_run_time_name(func, info->name))
        text_printf(assertions, "    assert %s is not None, \"this kernel was made to take it\"\n",
                    info->name);
    return is_run_time_name(func, info->name);
}

void emit_source(const Definition *entry, const Bindings *bindings, Func *func, Text *text) {
    Context *context = func->context;
    Text decorators = {.context = context}, assertions = {.context = context},
         constants = {.context = context};
    const Signature *signature = entry_signature(context, entry);
    SourceParameter *parameters = NEW_ARRAY(context, SourceParameter, signature->parameters.count + 1);
    int count = 0;
    FOR_EACH(info, signature->parameters)
        count += describe_parameter(&assertions, info, bindings, func, &parameters[count]);
    // A default cannot come before a parameter that has none, so such a constant is bound by the cases.
    bool may_default = true;
    for (SourceParameter *parameter = parameters + count; parameter-- > parameters;) {
        may_default &= parameter->default_value != NULL;
        if (may_default || !parameter->default_value) continue;
        text_printf(&constants, ", %s=%s", parameter->name, parameter->default_value);
        parameter->default_value = NULL;
    }
    print_cases(&decorators, entry, CASE_CHECK, func, text_string(&constants));
    print_cases(&decorators, entry, CASE_BENCH, func, text_string(&constants));
    tile_as_source(text, func,
                   &(SourceHeader){text_string(&decorators), text_string(&assertions), count, parameters});
}
