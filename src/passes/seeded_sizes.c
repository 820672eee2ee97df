// Picks small, odd tile sizes from Options.size_seed, to test that a program is right for every size.
#include "passes/pipeline.h"
#include "support/integers.h"

static bool all_fit(const Func *func, const OpList *ops) {
    FOR_EACH(op, *ops)
        if (!op_fits(func->target, *op)) return false;
    return true;
}

static void pick_size(Func *func, const OpList *ops, Domain *domain, int ordinal) {
    static const int64_t factors[] = {3, 5, 7, 11, 13, 19, 23, 37};
    uint64_t mixed = ((uint64_t)func->options->size_seed * 64 + (uint64_t)ordinal) * 0x9E3779B97F4A7C15U;
    int64_t factor = factors[(mixed >> 40) % COUNT_OF(factors)];
    if (domain->max_size) factor = clamp_i64(domain->max_size / domain->multiple, 1, factor);
    for (;; factor = (factor / 2) | 1) {
        domain_set_size(func, domain, factor * domain->multiple);
        if (factor == 1 || all_fit(func, ops)) return;
    }
}

void pick_seeded_sizes(Func *func, Op *grid) {
    OpList ops = collect_ops(func, op_body(grid));
    int ordinal = 0;
    for (int i = -1; i < ops.count; i++) {
        Op *op = i < 0 ? grid : ops.items[i];
        if (op->code != OP_GRID && op->code != OP_LOOP) continue;
        for (int j = 0; j < op->loop.domain_count; j++) {
            Domain *domain = op->loop.domains[j];
            if (!domain->step && !domain->size) pick_size(func, &ops, domain, ordinal++);
        }
    }
}
