// Marks what effects need, and removes the rest. A value that a loop carries only for itself is dead too.
#include "ir/prover.h"
#include "ir/rewrite.h"

typedef struct Liveness {
    Func *func;
    Block *scope;
    bool *live; // by value id
    Map live_ops;
    ValueList pending;
} Liveness;

static bool carries_values(const Op *op) { return op->code == OP_LOOP || op->code == OP_IF; }

static void mark_value(Value *value, void *data) {
    Liveness *liveness = data;
    if (liveness->live[value->id]) return;
    liveness->live[value->id] = true;
    PUSH(liveness->func->context, liveness->pending, value);
}

static void mark_op(Liveness *liveness, Op *op) {
    if (!op || !op->parent || op == liveness->scope->parent || map_get(&liveness->live_ops, op)) return;
    map_put(liveness->func->context, &liveness->live_ops, op, op);
    mark_op(liveness, op_parent(op));
    // A loop's initial values are live only with what they start.
    int operand_count = op->operand_count;
    if (op->code == OP_LOOP) op->operand_count = 0;
    op_visit_inputs(op, mark_value, liveness);
    op->operand_count = operand_count;
    for (int i = 0; i < op->block_count; i++) {
        Op *yield = block_yield(op->blocks[i]);
        for (int j = carries_values(op) ? op->result_count : 0; j < yield->operand_count; j++)
            mark_value(yield->operands[j], liveness);
    }
}

static void follow(Liveness *liveness, Value *value) {
    Op *op = value->origin == ORIGIN_RESULT     ? value->op
             : value->origin == ORIGIN_ARGUMENT ? value->block->parent
                                                : NULL;
    if (!op || (liveness->scope->parent && !op_is_inside(op, liveness->scope->parent))) return;
    mark_op(liveness, op);
    if (!carries_values(op)) return;
    mark_value(op->results[value->index], liveness);
    if (op->code == OP_LOOP) mark_value(op->operands[value->index], liveness);
    for (int i = 0; i < op->block_count; i++)
        mark_value(block_yield(op->blocks[i])->operands[value->index], liveness);
}

static void mark_effects(Liveness *liveness, Block *block) {
    for (Op *op = block->first; op; op = op->next) {
        bool is_effect = op->code == OP_YIELD     ? block == liveness->scope
                         : op->code == OP_MACHINE ? op->machine.info->traits & TRAIT_WRITES
                                                  : !op->block_count && (op_traits(op) & TRAIT_WRITES);
        // An endless loop may be waiting for another iteration.
        if (is_effect || (op->code == OP_LOOP && !op->loop.domain_count)) mark_op(liveness, op);
        for (int i = 0; i < op->block_count; i++) mark_effects(liveness, op->blocks[i]);
    }
}

// Items past the results, such as a loop's stop flag, stay.
static void keep_live(const Liveness *liveness, const Op *op, Value **items, int *count, bool renumber) {
    int kept = 0;
    for (int i = 0; i < *count; i++) {
        if (i < op->result_count && !liveness->live[op->results[i]->id]) continue;
        if (renumber) items[i]->index = kept;
        items[kept++] = items[i];
    }
    *count = kept;
}

static void drop_dead_results(const Liveness *liveness, Op *op) {
    for (int i = 0; i < op->block_count; i++) {
        Block *block = op->blocks[i];
        keep_live(liveness, op, block->last->operands, &block->last->operand_count, false);
        keep_live(liveness, op, block->arguments, &block->argument_count, true);
    }
    if (op->code == OP_LOOP) keep_live(liveness, op, op->operands, &op->operand_count, false);
    keep_live(liveness, op, op->results, &op->result_count, true);
}

static void sweep(const Liveness *liveness, Block *block) {
    FOR_EACH_OP(op, block) {
        if (op->code == OP_YIELD) continue;
        if (!map_get(&liveness->live_ops, op)) {
            op_remove(op);
            continue;
        }
        if (carries_values(op)) drop_dead_results(liveness, op);
        for (int i = 0; i < op->block_count; i++) sweep(liveness, op->blocks[i]);
    }
}

void remove_dead_code(Func *func, Block *block) {
    Liveness liveness = {
        .func = func, .scope = block, .live = NEW_ARRAY(func->context, bool, func->value_count)};
    mark_effects(&liveness, block);
    while (liveness.pending.count) follow(&liveness, liveness.pending.items[--liveness.pending.count]);
    sweep(&liveness, block);
    prover_forget(func); // it may remember a Sym that mentions a removed value
}
