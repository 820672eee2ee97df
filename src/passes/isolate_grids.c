// Makes each grid stand alone, so that only tensors and the launcher's scalars cross into it.
//
// A view of memory is repeated inside the grid. Anything that took work is computed once, into the workspace.
// Effects that only a kernel can have, such as printing a tensor's contents, first get a grid of their own.
#include "passes/pipeline.h"

static bool reads_device(Func *func, Op *op, const ValueSet *set) {
    return op->code == OP_LOAD || op->code == OP_ATOMIC || op_uses_any(func, op, set);
}

static bool mark(ValueSet *set, Value *value, bool on_device) {
    if (is_tensor(value) || set_has(set, value) || !(on_device || is_tile(value))) return false;
    set_add(set, value);
    return true;
}

static bool mark_block(Func *func, Block *block, ValueSet *set);

static bool mark_carried(Func *func, Op *op, ValueSet *set) {
    bool changed = false;
    for (int i = 0; i < op->block_count; i++) changed |= mark_block(func, op->blocks[i], set);
    for (int i = 0; i < op->result_count; i++) {
        bool on_device = op->code == OP_LOOP && set_has(set, op->operands[i]);
        for (int j = 0; j < op->block_count; j++)
            on_device |= set_has(set, block_yield(op->blocks[j])->operands[i]);
        changed |= mark(set, op->results[i], on_device);
        if (op->code == OP_LOOP) changed |= mark(set, op_body(op)->arguments[i], on_device);
    }
    return changed;
}

static bool mark_block(Func *func, Block *block, ValueSet *set) {
    bool changed = false;
    FOR_EACH_OP(op, block) {
        if (op->code == OP_LOOP || op->code == OP_IF)
            changed |= mark_carried(func, op, set);
        else
            for (int i = 0; i < op->result_count; i++)
                changed |= mark(set, op->results[i], reads_device(func, op, set));
    }
    return changed;
}

ValueSet device_values(Func *func) {
    ValueSet set = {.context = func->context};
    while (mark_block(func, func->body, &set)) {
    }
    return set;
}

static OpList ops_outside_grids(Func *func) {
    OpList all = collect_ops(func, func->body), outside = {0};
    FOR_EACH(op, all)
        if (!enclosing_op(*op, OP_GRID) || (*op)->code == OP_GRID) PUSH(func->context, outside, *op);
    return outside;
}

static void spill_carried_tiles(Func *func) {
    ValueSet on_device = device_values(func);
    OpList ops = ops_outside_grids(func);
    FOR_EACH(op, ops)
        if ((*op)->code == OP_LOOP || (*op)->code == OP_IF) spill_carried_values(func, *op, &on_device);
}

// Values with a length from a tensor's contents, and all that is made from them. No grid can span those.
static ValueSet ragged_values(Func *func, const ValueSet *on_device) {
    ValueSet ragged = {.context = func->context};
    OpList ops = ops_outside_grids(func);
    FOR_EACH(op, ops)
        if (op_syms_mention_any(*op, on_device) || op_uses_any(func, *op, &ragged))
            for (int i = 0; i < (*op)->result_count; i++) set_add(&ragged, (*op)->results[i]);
    return ragged;
}

static void wrap_in_grid(Func *func, Op *op) {
    Builder b = builder_before(func, op);
    Value *result = op->result_count ? op_result(op) : NULL;
    if (result) materialize(func, result, "it is the result of an atomic");
    Op *end = op->next;
    if (result) {
        Op *slot = op->next;
        op_remove(slot);
        op_insert(slot, op->parent, op);
        for (end = op; end->code != OP_STORE;) end = end->next;
        end = end->next;
    }
    Domain *once = range_domain(func, sym_int(func, 0), sym_int(func, 1), sym_int(func, 1));
    Op *grid = build_grid(&b, 1, &once);
    while (grid->next != end) {
        Op *moved = grid->next;
        op_remove(moved);
        op_insert(moved, op_body(grid), NULL);
    }
    b = builder_in(&b, op_body(grid));
    build_yield(&b, 0, NULL);
}

static void wrap_effects(Func *func, const ValueSet *on_device, const ValueSet *ragged) {
    OpList ops = ops_outside_grids(func);
    FOR_EACH(item, ops) {
        Op *op = *item;
        bool writes = op->code == OP_STORE || op->code == OP_ATOMIC;
        if (op->code == OP_PRINT || op->code == OP_ASSERT ||
            (writes && (op_syms_mention_any(op, on_device) || op_uses_any(func, op, ragged))))
            wrap_in_grid(func, op);
    }
}

typedef struct Importer {
    Func *func;
    Op *grid;
    Builder b; // at the start of the grid's body
    Mapping mapping;
    ValueSet *on_device;
    const ValueSet *ragged;
} Importer;

static bool is_cheap(const Importer *importer, Value *value) {
    Op *op = value->op;
    if (op->code == OP_LOAD)
        return !changes_between(importer->func, op, op_body(importer->grid)->first, access_source(op), NULL);
    if (op->code == OP_ATOMIC) return false;
    if (set_has(importer->ragged, value)) return true;
    if (op->code != OP_MAP) return !is_fold(op);
    return op->map.fn == FN_BITCAST || op->map.fn == FN_CONVERT || is_index_only(value);
}

// The first value under `value` that must be in memory before the grid starts; or NULL.
static Value *find_costly(const Importer *importer, Value *value, ValueSet *visited) {
    if (!set_has(importer->on_device, value) || set_has(visited, value)) return NULL;
    set_add(visited, value);
    if (!is_cheap(importer, value)) return value;
    ValueList inputs = captured_values(importer->func, value->op);
    FOR_EACH(input, inputs) {
        Value *costly = find_costly(importer, *input, visited);
        if (costly) return costly;
    }
    return NULL;
}

static void import(Importer *importer, Value *value) {
    if (!set_has(importer->on_device, value) || mapped_value(&importer->mapping, value) != value) return;
    ValueList inputs = captured_values(importer->func, value->op);
    FOR_EACH(input, inputs) import(importer, *input);
    clone_op(&importer->b, value->op, &importer->mapping);
}

static bool materialize_costly_capture(Importer *importer) {
    ValueSet visited = {.context = importer->func->context};
    ValueList captured = captured_values(importer->func, importer->grid);
    FOR_EACH(value, captured) {
        Value *costly = find_costly(importer, *value, &visited);
        if (!costly) continue;
        materialize(importer->func, costly, "a grid loop uses it");
        *importer->on_device = device_values(importer->func);
        return true;
    }
    return false;
}

static void import_captures(Importer *importer) {
    while (materialize_costly_capture(importer)) {
    }
    ValueList captured = captured_values(importer->func, importer->grid);
    FOR_EACH(value, captured) import(importer, *value);
    block_apply_mapping(op_body(importer->grid), &importer->mapping);
}

// A view's lengths are those of its tensor, which is from outside.
static void hoist_views(Func *func, Op *grid) {
    OpList ops = collect_ops(func, op_body(grid));
    FOR_EACH(op, ops) {
        if ((*op)->code != OP_VIEW) continue;
        op_remove(*op);
        op_insert(*op, grid->parent, grid);
    }
}

void isolate_grids(Func *func) {
    spill_carried_tiles(func);
    ValueSet on_device = device_values(func), ragged = ragged_values(func, &on_device);
    wrap_effects(func, &on_device, &ragged);
    on_device = device_values(func);
    OpList grids = collect_grids(func);
    FOR_EACH(grid, grids) {
        hoist_views(func, *grid);
        Importer importer = {.func = func,
                             .grid = *grid,
                             .b = builder_before(func, op_body(*grid)->first),
                             .mapping = {.func = func},
                             .on_device = &on_device,
                             .ragged = &ragged};
        import_captures(&importer);
    }
    remove_dead_code(func, func->body);
}
