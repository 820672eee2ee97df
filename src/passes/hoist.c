// Moves what a loop does not change to before the loop. Nothing leaves a grid or a branch.
//
// Every operation that moves is total, loads included, so it may run although the loop never does.
#include "passes/pipeline.h"

static bool can_leave(Func *func, Op *op, Op *loop) {
    if (op->code == OP_LOAD ? op_may_change(func, loop, access_source(op)) : op_traits(op) != TRAIT_PURE)
        return false;
    if (op->code == OP_LOOP || op->code == OP_IF || op->code == OP_GRID) return false;
    ValueList inputs = op->block_count ? captured_values(func, op) : op_inputs(func, op);
    FOR_EACH(input, inputs)
        if (value_is_inside(*input, loop)) return false;
    return true;
}

static void hoist_in_block(Func *func, Block *block) {
    Op *outer = block->parent;
    FOR_EACH_OP(op, block)
        for (int i = 0; i < op->block_count; i++) hoist_in_block(func, op->blocks[i]);
    if (!outer || outer->code == OP_GRID || outer->code == OP_IF) return;
    FOR_EACH_OP(op, block) {
        bool belongs_in_fold = outer->code != OP_LOOP && (op->code == OP_CONST || op->code == OP_MAP);
        if (belongs_in_fold || !can_leave(func, op, outer)) continue;
        op_remove(op);
        op_insert(op, outer->parent, outer);
    }
}

void hoist_invariants(Func *func) { hoist_in_block(func, func->body); }
