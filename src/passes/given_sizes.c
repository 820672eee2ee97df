// Replaces the tile sizes that a back end picked with those of `--set sizes=`, or of a tuning file.
//
// Sizes change only speed, so a list that does not suit the program is left out whole, with a warning.
// A tuning's list gives an error, on which the caller compiles again without that tuning.
#include "passes/pipeline.h"
#include "support/integers.h"

static void add_unsized(Func *func, const Op *op) {
    for (int i = 0; (op->code == OP_GRID || op->code == OP_LOOP) && i < op->loop.domain_count; i++) {
        Domain *domain = op->loop.domains[i];
        if (!domain->step && !domain->size) PUSH(func->context, func->picked, domain);
    }
}

void list_picked_domains(Func *func) {
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(op, ops)
        if ((*op)->code == OP_GRID || enclosing_op(*op, OP_GRID)) add_unsized(func, *op);
}

static int count_misfits(Func *func) {
    OpList ops = collect_ops(func, func->body);
    int count = 0;
    FOR_EACH(op, ops) count += enclosing_op(*op, OP_GRID) && !op_fits(func->target, *op);
    return count;
}

// Gives what is wrong with the sizes, or NULL.
static const char *set_sizes(Func *func, int count) {
    Context *context = func->context;
    const Options *options = func->options;
    if (options->size_count != count)
        return context_format(context, "it has %d to give, not %d", count, options->size_count);
    int misfits = count_misfits(func);
    for (int i = 0; i < count; i++) {
        Domain *domain = func->picked.items[i];
        int size = options->sizes[i];
        if (!size || size == domain->size) continue;
        if (size % domain->multiple)
            return context_format(context, "%d is no multiple of %lld", size, (long long)domain->multiple);
        if (domain->max_size && size > domain->max_size)
            return context_format(context, "%d is more than %lld", size, (long long)domain->max_size);
        domain_set_size(func, domain, size);
    }
    return count_misfits(func) > misfits ? "the tiles would not fit on chip" : NULL;
}

void apply_given_sizes(Func *func) {
    if (!func->options->size_count || func->options->size_seed) return;
    int count = (int)min_i64(func->picked.count, MAX_GIVEN_SIZES);
    int64_t picked[MAX_GIVEN_SIZES];
    for (int i = 0; i < count; i++) picked[i] = func->picked.items[i]->size;
    const char *problem = set_sizes(func, count);
    if (!problem) return;
    if (func->options->has_tuned_sizes)
        report_fatal(func->context, func->location, "the tile sizes do not suit: %s", problem);
    for (int i = 0; i < count; i++) domain_set_size(func, func->picked.items[i], picked[i]);
    report(func->context, SEVERITY_WARNING, func->location, "`%s` keeps the compiler's tile sizes: %s",
           func->name, problem)
        ->fix = "`tilecc explain` shows the list that --set sizes= replaces";
}
