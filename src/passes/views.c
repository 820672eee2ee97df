// Folds gathers, reshapes and repacks inside grids into the loads that feed them.
//
// `x.T[m, :]` becomes one load of x, and a narrowing bitcast of a tensor becomes a load of a view. What
// cannot be folded moves elements within a tile, and in the end is a GATHER.
#include "passes/fusion/group.h"
#include "passes/pipeline.h"

static bool changes_shape(const Op *op) { return op->code == OP_RESHAPE || op->code == OP_REPACK; }

void fold_views(Func *func) {
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(op, ops) {
        if (!enclosing_op(*op, OP_GRID) || !(changes_shape(*op) || (*op)->code == OP_GATHER)) continue;
        const Compiled *compiled = compile_view(func, *op);
        if (!compiled->launches.sinks.items[0].value->gathers) commit_group(compiled);
    }
    remove_dead_code(func, func->body);
}

void lower_reshapes(Func *func) {
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(op, ops)
        if (changes_shape(*op)) commit_group(compile_view(func, *op));
    remove_dead_code(func, func->body);
}
