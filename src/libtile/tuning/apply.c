// Finds the tuning for a compilation, and applies it.
//
// Each size class that is tried leaves guards, whether it fits or not. So which variant serves a call does
// not depend on the calls before it.
#include "ir/specialize.h"
#include "libtile/bindings.h"
#include "libtile/tuning/tuning.h"

#include <string.h>

static Sym *dimension_named(Func *func, const char *name) {
    FOR_EACH(dimension, func->dimensions)
        if (strcmp((*dimension)->name, name) == 0) return sym_value(func, *dimension);
    return NULL;
}

// guard_at_most leaves out a bound that the example does not satisfy.
static void guard_between(Sym *length, int64_t low, int64_t high) {
    if (high < INT64_MAX) guard_at_most(length, high);
    if (low > 0) guard_at_most(sym_scale(length, -1), -low);
}

static bool is_in_class(Func *func, const SizeClass *size_class) {
    FOR_EACH(range, *size_class) {
        Sym *length = dimension_named(func, range->name);
        int64_t example;
        if (!length || !sym_example(length, &example)) return false;
        if (range->low <= example && example <= range->high) continue;
        if (example < range->low)
            guard_between(length, 0, range->low - 1);
        else
            guard_between(length, range->high + 1, INT64_MAX);
        return false;
    }
    FOR_EACH(range, *size_class) guard_between(dimension_named(func, range->name), range->low, range->high);
    return true;
}

const Tuning *tuning_find(const Tunings *tunings, Func *func, const char *device, const char *program) {
    FOR_EACH(tuning, *tunings)
        if (strcmp(tuning->kernel, func->name) == 0 && strcmp(tuning->program, program) == 0 &&
            strcmp(tuning->target, func->target->name) == 0 &&
            (!device || strcmp(tuning->device, device) == 0) && is_in_class(func, &tuning->size_class))
            return tuning;
    return NULL;
}

Bindings tuned_bindings(Context *context, const Bindings *bindings, const Tuning *tuning) {
    Bindings all = {0};
    FOR_EACH(binding, *bindings) PUSH(context, all, *binding);
    FOR_EACH(constant, tuning->constants) bindings_set(context, &all, *constant);
    return all;
}

Options tuned_options(const Options *options, const Tuning *tuning) {
    Options all = *options;
    all.hints = hints_merge(options->hints, tuning->options.hints);
    if (options->size_count) return all;
    all.has_tuned_sizes = true;
    all.size_count = tuning->options.size_count;
    memcpy(all.sizes, tuning->options.sizes, sizeof all.sizes);
    return all;
}

// A file may choose only among the values that the source offers, and never against the caller's own.
static bool is_on_offer(Context *context, const Tunables *tunables, const Bindings *bindings,
                        const Binding *constant) {
    FOR_EACH(tunable, *tunables) {
        if (strcmp(tunable->name, constant->name) != 0 || bindings_find(bindings, constant->name)) continue;
        FOR_EACH(choice, tunable->choices)
            if (strcmp(binding_string(context, choice), binding_string(context, constant)) == 0) return true;
    }
    return false;
}

Func *elaborate_tuned(Context *context, const Definition *entry, const Bindings *bindings,
                      const Target *target, const Options *options, TunedElaboration *tuned) {
    Tunables tunables = {0};
    Func *func = elaborate(context, entry, bindings, target, options, &tunables);
    if (!func || !tuned->tunings->count || options->untuned || options->size_seed) return func;
    const char *program = tuning_program(entry, bindings, &tunables, func);
    const Tuning *tuning = tuning_find(tuned->tunings, func, tuned->device, program);
    if (!tuning || tuned->passes_over) return func;
    FOR_EACH(constant, tuning->constants)
        if (!is_on_offer(context, &tunables, bindings, constant)) return func;
    tuned->used = tuning;
    Bindings all = tuned_bindings(context, bindings, tuning);
    Options *chosen = NEW(context, Options);
    *chosen = tuned_options(options, tuning);
    func = elaborate(context, entry, &all, target, chosen, NULL);
    if (func) tuning_find(tuned->tunings, func, tuned->device, program);
    return func;
}
