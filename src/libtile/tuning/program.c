// What a tuning is for, in terms of the source and the call alone. Tuning files keep this text, so nothing
// that a later compiler could do differently may enter it.
#include "ir/specialize.h"
#include "libtile/bindings.h"
#include "libtile/tuning/tuning.h"

#include <string.h>

// FNV-1a, with the closing NUL.
uint64_t hash_more(uint64_t hash, const char *text) {
    if (!hash) hash = 0xCBF29CE484222325U;
    do hash = (hash ^ (uint8_t)*text) * 0x100000001B3U;
    while (*text++);
    return hash;
}

const char *hash_digits(Context *context, uint64_t hash) {
    return context_format(context, "%016llx", (unsigned long long)hash);
}

static const char *source_hash(Context *context, const Definition *entry) {
    return hash_digits(context, hash_more(0, definition_essence(context, entry)));
}

static void add_word(Text *text, const char *name, const char *value) {
    text_printf(text, " %s=", name);
    for (const uint8_t *byte = (const uint8_t *)value; *byte; byte++)
        text_printf(text, *byte <= ' ' || *byte == '%' ? "%%%02X" : "%c", *byte);
}

static const char *describe_value(Context *context, const Value *value) {
    if (!is_tensor(value)) return dtype_name(value->dtype);
    int rank = value->shape.rank;
    int64_t stride;
    bool is_strided = rank && sym_example(value->strides[rank - 1], &stride) && stride != 1;
    return context_format(context, "%s[%dd%s]", dtype_name(value->dtype), rank, is_strided ? ",strided" : "");
}

static void add_parameters(Text *text, const Definition *entry, const Bindings *bindings, const Func *func) {
    Context *context = text->context;
    const Signature *signature = entry_signature(context, entry);
    FOR_EACH(info, signature->parameters) {
        FOR_EACH(parameter, func->parameters)
            if (strcmp(parameter->name, info->name) == 0)
                add_word(text, info->name, describe_value(context, parameter->value));
        if (info->kind != PARAMETER_CONSTANT) continue;
        const Binding *given = bindings_find(bindings, info->name);
        Binding value = given ? *given : info->default_value;
        if (value.kind == BINDING_BOOL || value.kind == BINDING_INT)
            value.kind = info->constant_kind == BINDING_BOOL ? BINDING_BOOL : BINDING_INT;
        add_word(text, info->name, binding_string(context, &value));
    }
    FOR_EACH(output, func->outputs) add_word(text, "return", dtype_name((*output)->dtype));
}

// Those that the caller has moved from their defaults, in the order of their names.
static void add_bound_constants(Text *text, const Tunables *tunables, const Bindings *bindings) {
    for (const char *last = "";;) {
        const Tunable *next = NULL;
        FOR_EACH(tunable, *tunables)
            if (strcmp(tunable->name, last) > 0 && (!next || strcmp(tunable->name, next->name) < 0))
                next = tunable;
        if (!next) return;
        last = next->name;
        const Binding *given = bindings_find(bindings, next->name);
        const char *first = binding_string(text->context, next->choices.items),
                   *value = given ? binding_string(text->context, given) : first;
        if (strcmp(value, first) != 0) add_word(text, next->name, value);
    }
}

const char *tuning_program(const Definition *entry, const Bindings *bindings, const Tunables *tunables,
                           const Func *func) {
    const Options *options = func->options;
    Text text = {.context = func->context};
    text_printf(&text, "%s", source_hash(text.context, entry));
    add_parameters(&text, entry, bindings, func);
    add_bound_constants(&text, tunables, bindings);
    const char *settings = tuning_choice_text(text.context, &(Tuning){.options = *options});
    text_printf(&text, "%s%s%s%s", *settings ? " " : "", settings, options->strict ? " strict=1" : "",
                options->no_fusion ? " fuse=0" : "");
    if (options->cores) text_printf(&text, " cores=%d", options->cores);
    return text.data;
}

static const char *staleness(Context *context, const Tunings *tunings, const Module *module,
                             const char *name) {
    const Definition *entry = module_find(module, name);
    if (!entry) return context_format(context, "there is no `%s` any more: delete its lines", name);
    const char *hash = source_hash(context, entry);
    const Tuning *example = NULL;
    int count = 0;
    FOR_EACH(tuning, *tunings) {
        if (strcmp(tuning->kernel, name) != 0 || same_source(tuning->program, hash)) continue;
        example = tuning;
        count++;
    }
    if (!example) return NULL;
    return context_format(context,
                          "`%s` has changed since it was tuned for %s on %s, so %d of its tunings no longer "
                          "appl%s: tune it again there, or delete %s",
                          name, example->target, example->device, count, count == 1 ? "ies" : "y",
                          count == 1 ? "that line" : "those lines");
}

Messages tuning_warnings(Context *context, const char *path, const Module *module, const char *kernel) {
    Messages warnings = {0};
    Tunings tunings;
    const char *problem = tunings_read(context, path, &tunings);
    if (problem) PUSH(context, warnings, context_format(context, "'%s' is not used: %s", path, problem));
    FOR_EACH(tuning, tunings) {
        const Tuning *first = tunings.items;
        while (strcmp(first->kernel, tuning->kernel) != 0) first++;
        if (first != tuning || (kernel && strcmp(kernel, tuning->kernel) != 0)) continue;
        problem = staleness(context, &tunings, module, tuning->kernel);
        if (problem) PUSH(context, warnings, context_format(context, "in '%s', %s", path, problem));
    }
    return warnings;
}
