// The typed functions of an object, as LLVM IR, and their declarations in C. Both come from one list of each
// function's parameters.
#include "libtile/bindings.h"
#include "runtime/ahead_of_time.h"
#include "tilecc/object/object.h"

#include <ctype.h>
#include <string.h>

typedef struct Formal {
    const char *c_type, *llvm_type, *name;
    int place; // among the entry's parameters, or -1
} Formal;

typedef VEC(Formal) Formals;

static const struct {
    Goal goal;
    const char *suffix;
} FUNCTIONS_OF_ENTRY[] = {{GOAL_SHAPES, "shapes"}, {GOAL_PREPARE, "prepare"}, {GOAL_LAUNCH, "launch"}};

// Narrow floats are passed as floats, and 4-bit integers as bytes.
static Formal scalar_formal(Context *context, DType dtype) {
    if (dtype_is_float(dtype))
        return dtype == DT_F64 ? (Formal){"double ", "double", NULL, 0}
                               : (Formal){"float ", "float", NULL, 0};
    int bits = 8 * dtype_bytes(dtype);
    return (Formal){dtype == DT_BOOL
                        ? "bool "
                        : context_format(context, "%sint%d_t ", dtype_is_signed(dtype) ? "" : "u", bits),
                    context_format(context, "i%d", bits), NULL, 0};
}

// A suffix keeps every name clear of C's keywords and macros, and of the names that follow.
static Formals formals_of(Context *context, const Plan *plan, Goal goal) {
    static const char tensor[] = "const tile_tensor *";
    Formals formals = {0};
    for (uint32_t i = 0; i < plan->parameters.count; i++) {
        const PlanParameter *parameter = PLAN_ITEMS(plan, PlanParameter, plan->parameters) + i;
        if (parameter->role != ROLE_TENSOR && parameter->role != ROLE_SCALAR) continue;
        Formal formal = parameter->role == ROLE_SCALAR ? scalar_formal(context, parameter->dtype)
                                                       : (Formal){tensor, "ptr", NULL, 0};
        formal.name =
            context_format(context, "%s_%s", c_identifier(context, plan_string(plan, parameter->name)),
                           parameter->is_written ? "inout" : "in");
        formal.place = (int)i;
        PUSH(context, formals, formal);
    }
    for (uint32_t i = 0; goal != GOAL_SHAPES && i < plan->results.count; i++)
        PUSH(context, formals, (Formal){tensor, "ptr", context_format(context, "result%u", i), -1});
    if (goal == GOAL_SHAPES) PUSH(context, formals, (Formal){"tile_shape *", "ptr", "shapes", -1});
    if (goal == GOAL_PREPARE) PUSH(context, formals, (Formal){"size_t *", "ptr", "workspace_bytes", -1});
    if (goal == GOAL_LAUNCH) {
        PUSH(context, formals, (Formal){"void *", "ptr", "workspace", -1});
        PUSH(context, formals, (Formal){"size_t ", "i64", "workspace_bytes", -1});
        PUSH(context, formals, (Formal){"void *", "ptr", "stream", -1});
    }
    return formals;
}

const char *c_identifier(Context *context, const char *name) {
    Text text = {.context = context};
    for (const unsigned char *at = (const unsigned char *)name; *at; at++)
        text_printf(&text, *at >= 0x80 ? "x%02x" : isalnum(*at) ? "%c" : "_", *at);
    return context_format(context, "%s%s", isalpha((unsigned char)*text_string(&text)) ? "" : "k",
                          text_string(&text));
}

// LLVM IR

static void write_variants(Text *text, const ObjectEntry *entry) {
    for (int i = 0; i < entry->plans.count; i++) {
        const Plan *plan = entry->plans.items[i];
        text_printf(text, "@%s.plan%d = private constant [%u x i8] c\"", entry->symbol, i, plan->size);
        for (const unsigned char *byte = (const void *)plan; byte < (const unsigned char *)plan + plan->size;
             byte++)
            text_append(text, (char[]){'\\', "0123456789ABCDEF"[*byte / 16], "0123456789ABCDEF"[*byte % 16]},
                        3);
        text_printf(text, "\", align %d\n", PLAN_ALIGNMENT);
    }
    text_printf(text, "@%s.variants = internal global [%d x [3 x ptr]] [", entry->symbol, entry->plans.count);
    for (int i = 0; i < entry->plans.count; i++)
        text_printf(text, "%s[3 x ptr] [ptr @%s.plan%d, ptr null, ptr null]", i ? ", " : "", entry->symbol,
                    i);
    text_printf(text, "]\n");
}

static void store_argument(Text *text, const Plan *plan, const Formal *formal, int number) {
    const PlanParameter *parameter = PLAN_ITEMS(plan, PlanParameter, plan->parameters) + formal->place;
    bool is_float = parameter->value_kind == TILE_VALUE_FLOAT, is_tensor = parameter->role == ROLE_TENSOR;
    const char *wide = is_tensor ? "ptr" : is_float ? "double" : "i64";
    const char *widening = strcmp(wide, formal->llvm_type) == 0 ? "bitcast"
                           : is_float                           ? "fpext"
                           : dtype_is_signed(parameter->dtype)  ? "sext"
                                                                : "zext";
    text_printf(text,
                "  %%wide%1$d = %2$s %3$s %%p%1$d to %4$s\n"
                "  %%kind%1$d = getelementptr {i32, i64}, ptr %%values, i64 %5$d, i32 0\n"
                "  %%value%1$d = getelementptr {i32, i64}, ptr %%values, i64 %5$d, i32 1\n"
                "  store i32 %6$d, ptr %%kind%1$d\n"
                "  store %4$s %%wide%1$d, ptr %%value%1$d\n",
                number, widening, formal->llvm_type, wide, formal->place, parameter->value_kind);
}

static void define_function(Text *text, const ObjectEntry *entry, Goal goal, const char *suffix) {
    const Plan *plan = fullest_plan(entry);
    Formals formals = formals_of(text->context, plan, goal);
    text_printf(text, "define ptr @%s_%s(", entry->symbol, suffix);
    for (int i = 0; i < formals.count; i++)
        text_printf(text, "%s%s %%p%d", i ? ", " : "", formals.items[i].llvm_type, i);
    text_printf(text,
                ") nounwind {\n"
                "  %%values = alloca [%1$u x {i32, i64}], align 8\n"
                "  %%results = alloca [%2$u x ptr]\n",
                plan->parameters.count, plan->results.count);
    // Constants are left out, and so stand for the values that were compiled in.
    for (uint32_t i = 0; i < plan->parameters.count; i++)
        text_printf(text,
                    "  %%blank%1$u = getelementptr {i32, i64}, ptr %%values, i64 %1$u\n  store i32 0, ptr "
                    "%%blank%1$u\n",
                    i);
    int next = 0;
    for (; formals.items[next].place >= 0; next++) store_argument(text, plan, &formals.items[next], next);
    for (uint32_t i = 0; goal != GOAL_SHAPES && i < plan->results.count; i++)
        text_printf(text,
                    "  %%result%1$u = getelementptr ptr, ptr %%results, i64 %1$u\n  store ptr %%p%2$d, ptr "
                    "%%result%1$u\n",
                    i, next++);
    const char *rest = goal == GOAL_LAUNCH
                           ? context_format(text->context, "i64 %%p%d, ptr %%p%d", next + 1, next + 2)
                           : "i64 0, ptr null";
    text_printf(text, "  %%status = call ptr @%s(i32 %d, ptr @%s.variants, i32 %d, ", AHEAD_OF_TIME_ENTRY,
                (int)goal, entry->symbol, entry->plans.count);
    text_printf(text, "ptr %%values, ptr %%results, ptr %%p%d, %s)\n  ret ptr %%status\n}\n", next, rest);
}

const char *wrappers_as_llvm(Context *context, const ObjectEntries *entries) {
    Text text = {.context = context};
    text_printf(&text, "declare ptr @" AHEAD_OF_TIME_ENTRY "(i32, ptr, i32, ptr, ptr, ptr, i64, ptr)\n");
    FOR_EACH(entry, *entries) {
        write_variants(&text, entry);
        for (int i = 0; i < COUNT_OF(FUNCTIONS_OF_ENTRY); i++)
            define_function(&text, entry, FUNCTIONS_OF_ENTRY[i].goal, FUNCTIONS_OF_ENTRY[i].suffix);
    }
    return text_string(&text);
}

// The header

// The user's text as line comments. A backslash or its trigraph could join the next line on, so neither is
// kept.
static void write_comment(Text *text, const char *comment) {
    text_printf(text, "// ");
    for (const char *at = comment; *at; at++) {
        if (*at == '\n') {
            at += strspn(at + 1, " \t");
            if (at[1]) text_printf(text, at[1] == '\n' ? "\n//" : "\n// ");
        } else {
            bool is_safe = (unsigned char)*at >= ' ' && *at != '\\' && !(at[0] == '?' && at[1] == '?');
            text_append(text, is_safe ? at : " ", 1);
        }
    }
    text_printf(text, "\n");
}

static void describe_entry(Text *header, const ObjectEntry *entry) {
    Text text = {.context = header->context};
    const Plan *plan = fullest_plan(entry);
    text_printf(&text, "%s(", entry->signature->name);
    FOR_EACH(info, entry->signature->parameters)
        text_printf(&text, "%s%s: %s", info == entry->signature->parameters.items ? "" : ", ", info->name,
                    info->annotation);
    text_printf(&text, ")\nCompiled for %s", plan_string(plan, plan->target));
    FOR_EACH(binding, entry->fixed)
        text_printf(&text, ", %s=%s", binding->name, binding_string(text.context, binding));
    FOR_EACH(info, entry->signature->parameters)
        if (info->kind == PARAMETER_CONSTANT && !bindings_find(&entry->fixed, info->name))
            text_printf(&text, ", %s=%s", info->name, binding_string(text.context, &info->default_value));
    text_printf(&text, ".%s%s", entry->signature->docstring ? "\n" : "",
                entry->signature->docstring ? entry->signature->docstring : "");
    write_comment(header, text_string(&text));
}

const char *wrappers_as_header(Context *context, const ObjectEntries *entries, const char *prefix) {
    Text text = {.context = context};
    text_printf(&text,
                "// Made by tilecc " TILE_VERSION
                ". Each entry has the functions tile_kernel_shapes, _prepare and _launch\n"
                "// of tile.h, with typed arguments. Pass NULL to leave an optional tensor out.\n"
                "#ifndef TILE_KERNELS_%1$s_H\n#define TILE_KERNELS_%1$s_H\n\n#include <tile.h>\n\n"
                "#ifdef __cplusplus\nextern \"C\" {\n#endif\n",
                prefix);
    FOR_EACH(entry, *entries) {
        text_printf(&text, "\n");
        describe_entry(&text, entry);
        for (int i = 0; i < COUNT_OF(FUNCTIONS_OF_ENTRY); i++) {
            Formals formals = formals_of(context, fullest_plan(entry), FUNCTIONS_OF_ENTRY[i].goal);
            text_printf(&text, "TILE_MUST_CHECK tile_status %s_%s(", entry->symbol,
                        FUNCTIONS_OF_ENTRY[i].suffix);
            FOR_EACH(formal, formals)
                text_printf(&text, "%s%s%s", formal == formals.items ? "\n    " : ", ", formal->c_type,
                            formal->name);
            text_printf(&text, ");\n");
        }
    }
    text_printf(&text, "\n#ifdef __cplusplus\n}\n#endif\n#endif\n");
    return text_string(&text);
}
