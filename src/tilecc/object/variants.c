// Chooses the variants of an object. For each way to leave out its optional tensors there is one for the size
// class of each @bench, one for dense rows of any size, and one that assumes nothing.
#include "ir/specialize.h"
#include "libtile/bindings.h"
#include "libtile/generality.h"
#include "libtile/tooling.h"
#include "tilecc/object/object.h"

#include <string.h>

enum { MOST_BENCH_VARIANTS = 4, MOST_OPTIONAL_TENSORS = 4 };

typedef struct Choosing {
    Command *command;
    KernelRecipe recipe;
    ObjectEntry *compiled;
} Choosing;

static bool is_dimension(const Func *func, const char *name) {
    FOR_EACH(dimension, func->dimensions)
        if (strcmp((*dimension)->name, name) == 0) return true;
    return false;
}

// `func` shows which names are only examples: its dimensions and its run-time scalars.
static Bindings fixed_bindings(Command *command, const Func *func, const Bindings *example) {
    Bindings fixed = {0};
    FOR_EACH(binding, *example) {
        bool is_example =
            is_dimension(func, binding->name) && !bindings_find(&command->defines, binding->name);
        FOR_EACH(parameter, func->parameters) is_example |= strcmp(parameter->name, binding->name) == 0;
        if (!is_example) PUSH(command->context, fixed, *binding);
    }
    return fixed;
}

// A dimension from -D is a check, not a guard, so that a call which misses it is told why.
static void pin_dimensions(Func *func, const Bindings *fixed) {
    FOR_EACH(dimension, func->dimensions) {
        const char *name = (*dimension)->name;
        Sym *actual = sym_value(func, *dimension);
        int guard_count = func->guards.count;
        int64_t length;
        if (!bindings_find(fixed, name) || !assume_exact(actual, &length)) continue;
        func->guards.count = guard_count;
        const char *message =
            context_format(func->context, "it was compiled only for %s=%lld", name, (long long)length);
        PUSH(func->context, func->checks,
             (Check){func->location, message, -1, -1, actual, sym_int(func, length), NULL});
    }
}

static Func *start_variant(const Choosing *choosing, const Bindings *bindings) {
    Func *func = elaborate_entry(choosing->command, choosing->recipe.entry, bindings);
    pin_dimensions(func, &choosing->compiled->fixed);
    return func;
}

static void finish_variant(const Choosing *choosing, const Bindings *bindings, Func *func) {
    Command *command = choosing->command;
    tile_tool_tile(func);
    stop_on_error(command);
    tile_tool_lower(func);
    stop_on_error(command);
    const Program *program = tile_tool_generate(func, STAGE_BINARY);
    stop_on_error(command);
    const Plan *plan = tile_tool_plan(&choosing->recipe, bindings, func, program);
    FOR_EACH(earlier, choosing->compiled->plans)
        if ((*earlier)->size == plan->size && memcmp(*earlier, plan, plan->size) == 0) return;
    PUSH(command->context, choosing->compiled->plans, plan);
}

// A case gives only its sizes: types and constants stay those of the object.
static void add_bench_variant(const Choosing *choosing, const Func *example, const Case *test,
                              const Bindings *fixed) {
    Context *context = choosing->command->context;
    Bindings bindings = {0};
    FOR_EACH(binding, test->bindings)
        if (is_dimension(example, binding->name)) PUSH(context, bindings, *binding);
    FOR_EACH(binding, *fixed) bindings_set(context, &bindings, *binding);
    Func *func = start_variant(choosing, &bindings);
    // A GPU's name suggests its cores, but this machine's say nothing of the CPU that will run the object.
    func->cores->has_example &= func->target->kind != TARGET_CPU;
    finish_variant(choosing, &bindings, func);
}

static void add_variants(const Choosing *choosing, const Func *example, const Bindings *fixed) {
    Cases cases = entry_cases(choosing->command->context,
                              source_of_examples(choosing->command, choosing->recipe.entry), CASE_BENCH);
    for (int i = 0; i < cases.count && i < MOST_BENCH_VARIANTS; i++)
        add_bench_variant(choosing, example, &cases.items[i], fixed);
    for (int generality = GENERAL_IN_SIZE; generality <= GENERAL_IN_ALL; generality++) {
        Func *func = start_variant(choosing, fixed);
        suppose_dense_rows(func);
        generalize(func, generality);
        finish_variant(choosing, fixed, func);
    }
}

void compile_variants(Command *command, const Module *module, const Definition *entry,
                      ObjectEntry *compiled) {
    Context *context = command->context;
    Bindings example = example_bindings(command, entry);
    Strings optional = {0};
    FOR_EACH(info, compiled->signature->parameters) {
        if (!info->is_optional || info->kind != PARAMETER_TENSOR ||
            bindings_find(&command->defines, info->name))
            continue;
        Binding *absent = bindings_find(&example, info->name);
        if (absent) *absent = example.items[--example.count];
        PUSH(context, optional, info->name);
    }
    if (optional.count > MOST_OPTIONAL_TENSORS)
        report_fatal(context, compiled->signature->location,
                     "an object takes at most %d optional tensors: leave some out, as with -D %s=None",
                     MOST_OPTIONAL_TENSORS, optional.items[0]);
    const Func *func = elaborate_entry(command, entry, &example);
    compiled->fixed = fixed_bindings(command, func, &example);

    Choosing choosing = {command, {.module = module, .entry = entry, .defines = compiled->fixed}, compiled};
    for (int left_out = (1 << optional.count) - 1; left_out >= 0; left_out--) {
        Bindings fixed = {0};
        FOR_EACH(binding, compiled->fixed) PUSH(context, fixed, *binding);
        for (int i = 0; i < optional.count; i++)
            if (left_out >> i & 1)
                PUSH(context, fixed, (Binding){.name = optional.items[i], .kind = BINDING_NONE});
        add_variants(&choosing, func, &fixed);
    }
}
