// Finds the values that a producer cannot compute for itself: those that come from products, from folds, or
// from memory that the kernel writes.
#include "codegen/nvidia/nvidia.h"

static void look_at(Value *value, void *data) {
    Reach *reach = data;
    reach->found |= reach->barred[value->id];
}

static bool has_barred_input(Reach *reach, Op *op) {
    reach->found = false;
    op_visit_inputs(op, look_at, reach);
    return reach->found;
}

static void bar(Reach *reach, const Value *value, bool barred) {
    if (!value || !barred || reach->barred[value->id]) return;
    reach->barred[value->id] = reach->changed = true;
}

static bool is_barred_leaf(Atom *leaf, void *reach) {
    return leaf->value && ((Reach *)reach)->barred[leaf->value->id];
}

bool has_barred_control(Reach *reach, const Op *op) {
    if (op->code == OP_IF) return reach->barred[op->operands[0]->id];
    if (op->code != OP_LOOP) return false;
    if (op->loop.can_stop && reach->barred[block_yield(op_body(op))->operands[op->result_count]->id])
        return true;
    const Domain *domain = op->loop.domain_count ? op->loop.domains[0] : NULL;
    return domain && (sym_any_leaf(domain->low, is_barred_leaf, reach) ||
                      sym_any_leaf(domain->high, is_barred_leaf, reach) ||
                      (domain->step && sym_any_leaf(domain->step, is_barred_leaf, reach)));
}

static void bar_control_results(Reach *reach, const Op *op) {
    bool control = has_barred_control(reach, op), is_loop = op->code == OP_LOOP;
    for (int i = 0; i < op->result_count; i++) {
        bool barred = control || is_tile(op->results[i]) || (is_loop && reach->barred[op->operands[i]->id]);
        for (int j = 0; j < op->block_count; j++)
            barred |= reach->barred[block_yield(op->blocks[j])->operands[i]->id];
        bar(reach, op->results[i], barred);
        if (is_loop) bar(reach, op_body(op)->arguments[i], barred);
    }
    if (is_loop && op->loop.domain_count)
        bar(reach, op->loop.domains[0]->position, control), bar(reach, op->loop.domains[0]->length, control);
}

Reach find_reach(Func *func, OpList ops, const Domain *unknown) {
    Reach reach = {.barred = NEW_ARRAY(func->context, bool, func->value_count), .changed = true};
    if (unknown) bar(&reach, unknown->position, true), bar(&reach, unknown->length, true);
    while (reach.changed) {
        reach.changed = false;
        FOR_EACH(item, ops) {
            Op *op = *item;
            if (op->code == OP_LOOP || op->code == OP_IF) {
                bar_control_results(&reach, op);
                continue;
            }
            bool repeatable = is_step(op, &step_load) ? access_of(op)->is_read_only
                                                      : op_traits(op) == TRAIT_PURE && !has_product(op) &&
                                                            op->code != OP_REDUCE && op->code != OP_SCAN;
            for (int i = 0; i < op->result_count; i++)
                bar(&reach, op->results[i], !repeatable || has_barred_input(&reach, op));
        }
    }
    return reach;
}

bool is_barred_sym(Reach *reach, const Sym *a) { return sym_any_leaf(a, is_barred_leaf, reach); }

bool is_under_barred_control(Reach *reach, const Op *op) {
    for (const Op *outer = op_parent(op); !is_step(outer, &step_role); outer = op_parent(outer))
        if (has_barred_control(reach, outer)) return true;
    return false;
}

bool can_produce(Reach *reach, const Op *source) {
    return !reach->barred[op_result(source)->id] && !is_under_barred_control(reach, source);
}
