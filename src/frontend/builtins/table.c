// Finds built-in names, and matches a call's arguments to a built-in function's parameters.
#include "frontend/builtins/builtins.h"

#include <math.h>
#include <string.h>

static const Builtin *const GROUPS[] = {CREATE_BUILTINS, ELEMENTWISE_BUILTINS, REDUCE_BUILTINS,
                                        SHAPE_BUILTINS,  CONTRACT_BUILTINS,    MEMORY_BUILTINS,
                                        CONTROL_BUILTINS};

Object *native_object(Elaborator *e, const char *name) {
    DType dtype;
    if (dtype_from_name(name, &dtype)) return dtype_object(e, dtype);
    if (strcmp(name, "int") == 0) return dtype_object(e, DT_I64);
    if (strcmp(name, "float") == 0) return dtype_object(e, DT_F32);
    if (strcmp(name, "inf") == 0) return float_object(e, INFINITY);
    if (strcmp(name, "nan") == 0) return float_object(e, NAN);
    if (strcmp(name, "pi") == 0) return float_object(e, M_PI);
    if (strcmp(name, "target") == 0) return make_object(e, (Object){.kind = OBJECT_TARGET});
    for (int group = 0; group < COUNT_OF(GROUPS); group++)
        for (const Builtin *builtin = GROUPS[group]; builtin->name; builtin++)
            if (strcmp(builtin->name, name) == 0)
                return make_object(e, (Object){.kind = OBJECT_BUILTIN, .builtin = builtin});
    return NULL;
}

void consider_builtins(Elaborator *e, Suggestion *suggestion) {
    static const char *const synonyms[][2] = {
        {"clamp", "clip"},  {"cat", "concat"},    {"concatenate", "concat"},
        {"astype", "to"},   {"view", "reshape"},  {"transpose", "permute"},
        {"amax", "max"},    {"amin", "min"},      {"float32", "f32"},
        {"float16", "f16"}, {"bfloat16", "bf16"}, {"float64", "f64"},
        {"int32", "i32"},   {"int64", "i64"},     {"int8", "i8"},
        {"uint8", "u8"},    {"arctan2", "atan2"},
    };
    for (int i = 0; i < COUNT_OF(synonyms); i++)
        if (strcmp(suggestion->wanted, synonyms[i][0]) == 0)
            *suggestion = (Suggestion){suggestion->wanted, synonyms[i][1], 0};
    FOR_EACH(global, e->module->prelude->global_list) consider_name(suggestion, (*global)->name);
    for (int group = 0; group < COUNT_OF(GROUPS); group++)
        for (const Builtin *builtin = GROUPS[group]; builtin->name; builtin++)
            consider_name(suggestion, builtin->name);
}

bool is_method(const Object *function) {
    if (function->kind == OBJECT_FUNCTION)
        return strcmp(function->definition->formals.items[0].name, "x") == 0;
    const char *parameters = function->kind == OBJECT_BUILTIN ? function->builtin->parameters : "";
    return parameters[0] == 'x' || strncmp(parameters, "condition", strlen("condition")) == 0;
}

bool takes_place(const Builtin *builtin) {
    return strncmp(builtin->parameters, "place", strlen("place")) == 0;
}

typedef struct Parameters {
    const char *names[MOST_BUILTIN_PARAMETERS];
    bool is_optional[MOST_BUILTIN_PARAMETERS];
    int count, positional; // the second is -1 where there is no `*`
} Parameters;

static Parameters read_parameters(Context *context, const char *text) {
    Parameters parameters = {.positional = -1};
    for (size_t size; *text; text += size + (text[size] == ' ')) {
        size = strcspn(text, " ");
        if (*text == '*') {
            parameters.positional = parameters.count;
            continue;
        }
        bool is_optional = parameters.is_optional[parameters.count] = text[size - 1] == '?';
        parameters.names[parameters.count++] = context_strndup(context, text, size - is_optional);
    }
    return parameters;
}

Object *call_builtin(Elaborator *e, const Builtin *builtin, Arguments arguments, const Expr *expr) {
    Parameters parameters = read_parameters(e->context, builtin->parameters);
    Call call = {.e = e, .builtin = builtin, .expr = expr};
    Arguments named = {0};
    for (int i = 0; i < arguments.count; i++) {
        bool is_rest = parameters.positional >= 0 && i >= parameters.positional && !arguments.items[i].name;
        Arguments *list = is_rest ? &call.rest : &named;
        PUSH(e->context, *list, arguments.items[i]);
    }
    Argument slots[MOST_BUILTIN_PARAMETERS] = {0};
    match_arguments(e, builtin->name, parameters.count, parameters.names, named, slots);
    for (int i = 0; i < parameters.count; i++) {
        if (!slots[i].object && !parameters.is_optional[i])
            reject(e, "`%s` needs its argument `%s`", builtin->name, parameters.names[i]);
        bool is_absent =
            !slots[i].object || (parameters.is_optional[i] && slots[i].object->kind == OBJECT_NONE);
        call.arguments[i] = is_absent ? NULL : slots[i].object;
        call.nones |= (unsigned)(is_absent && slots[i].object) << i;
        call.locations[i] = slots[i].location;
    }
    return builtin->run(&call);
}

bool flag_argument(const Call *call, int index) {
    const Object *flag = call->arguments[index];
    if (!flag) return false;
    if (flag->kind == OBJECT_BOOL || flag->kind == OBJECT_INT) return flag->integer != 0;
    blame(call->e, call->locations[index]);
    reject_with_fix(call->e, "a parameter can be a `const[bool]`",
                    "expected the constant True or False, but this is %s", describe(call->e, flag));
}
