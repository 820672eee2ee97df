// Finds the operations of a grid that decide where it writes, so that a survey can run those alone.
#include "ir/interp/state.h"

#include "ir/rewrite.h"

typedef struct Slice {
    Interp *interp;
    const Op *grid;
    Map *kept, needed;
    VEC(const Value *) queue;
    bool failed;
} Slice;

bool writes_memory(const Op *op) {
    return op->code == OP_STORE || (op->code == OP_ATOMIC && op->access.atomic != ATOMIC_LOAD);
}

static void need(Slice *slice, const Value *value) {
    if (!value_is_inside(value, slice->grid) || map_get(&slice->needed, value)) return;
    map_put(slice->interp->context, &slice->needed, value, slice);
    PUSH(slice->interp->context, slice->queue, value);
}

static bool need_leaf(Atom *leaf, void *data) {
    if (leaf->kind == ATOM_VALUE) need(data, leaf->value);
    return false;
}

static void need_sym(Sym **place, void *data) { sym_any_leaf(*place, need_leaf, data); }

// Keeps `op` and the control flow around it.
static void keep(Slice *slice, const Op *op) {
    for (; op != slice->grid && !map_get(slice->kept, op); op = op_parent(op)) {
        map_put(slice->interp->context, slice->kept, op, slice);
        op_visit_syms((Op *)op, need_sym, slice);
        if (op->code == OP_IF) need(slice, op->operands[0]);
        if (op->code != OP_LOOP || !op->loop.can_stop) continue;
        const Op *yield = block_yield(op_body(op));
        need(slice, yield->operands[yield->operand_count - 1]);
    }
}

static void keep_with_operands(const Op *op, void *data) {
    Slice *slice = data;
    keep(slice, op);
    for (int i = 0; i < op->operand_count; i++) need(slice, op->operands[i]);
    // A survey writes nothing, so it would read the wrong values back.
    if (op->code == OP_LOAD && op_writes_tensor(slice->grid, tensor_root(access_source(op))))
        slice->failed = true;
}

static void keep_definition(Slice *slice, const Value *value) {
    if (value->origin != ORIGIN_RESULT && value->origin != ORIGIN_ARGUMENT) return;
    const Op *op = value->origin == ORIGIN_RESULT ? value->op : value->block->parent;
    if (op->code != OP_LOOP && op->code != OP_IF) {
        visit_ops(op, keep_with_operands, slice);
        return;
    }
    keep(slice, op);
    if (op->code == OP_LOOP) need(slice, op->operands[value->index]);
    for (int i = 0; i < op->block_count; i++) need(slice, block_yield(op->blocks[i])->operands[value->index]);
}

static void keep_write(const Op *op, void *data) {
    Slice *slice = data;
    // What an atomic returns depends on the iterations before it.
    if (op->code == OP_ATOMIC && op->result_count && slice->interp->slots[op_result(op)->id].uses)
        slice->failed = true;
    if (!writes_memory(op) || value_is_inside(tensor_root(access_source(op)), slice->grid)) return;
    keep(slice, op);
    need(slice, access_source(op));
    for (int axis = 0; axis < access_source(op)->shape.rank; axis++) need(slice, access_indices(op)[axis]);
}

bool slice_addresses(Interp *interp, const Op *grid, Map *kept) {
    Slice slice = {.interp = interp, .grid = grid, .kept = kept};
    visit_ops(grid, keep_write, &slice);
    while (slice.queue.count) keep_definition(&slice, slice.queue.items[--slice.queue.count]);
    return !slice.failed;
}
