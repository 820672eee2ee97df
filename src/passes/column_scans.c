// On a GPU, spreads a long scan down a few columns over the machine.
//
// One launch reduces each group of rows, a small one scans those totals, and a third scans each group from
// the total before it. That reads the operand twice, where a few blocks would otherwise do all the work.
#include "ir/specialize.h"
#include "passes/pipeline.h"
#include "passes/stages.h"

enum { GROUP_ROWS = 64, FEWEST_GROUPS = 32, COLUMNS_PER_CORE = 16 };

static bool is_starved_scan(const Builder *b, const Op *scan, int axis) {
    const Value *x = scan->operands[0];
    Shape across = with_length(x->shape, axis, sym_int(b->func, 1));
    bool has_columns = false;
    for (int i = axis + 1; i < x->shape.rank; i++) has_columns |= !sym_equals(x->shape.lengths[i], 1);
    return has_columns && is_longer(b, x, axis, (int64_t)FEWEST_GROUPS * GROUP_ROWS - 1) &&
           assume_at_most(shape_size(b->func, &across), (int64_t)COLUMNS_PER_CORE * b->func->target->cores);
}

static Value *scan_in_groups(Builder *b, const Op *scan, Value *x, int axis);

static Value *scan_somehow(Builder *b, const Op *scan, Value *x, int axis) {
    return is_longer(b, x, axis, (int64_t)FEWEST_GROUPS * GROUP_ROWS - 1)
               ? scan_in_groups(b, scan, x, axis)
               : kept(b, build_scan(b, scan->fold.combine, x, axis, scan->fold.reverse), axis);
}

static Value *scan_in_groups(Builder *b, const Op *scan, Value *x, int axis) {
    Combine combine = scan->fold.combine;
    unsigned within = 2U << axis;
    Value *identity = build_const(b, x->dtype, combine_identity(combine, x->dtype)), *place;
    Value *groups = in_groups(b, x, axis, GROUP_ROWS, identity, &place);
    Value *totals = kept(b, build_drop_axes(b, build_reduce(b, combine, groups, within), within), axis);
    Value *running = scan_somehow(b, scan, totals, axis);
    Shape one_each = with_length(groups->shape, axis + 1, sym_int(b->func, 1));
    Value *neighbour =
        with_constant(b, FN_ADD, build_coordinate(b, &one_each, axis), scan->fold.reverse ? 1 : -1);
    Value *scanned =
        build_binary(b, combine_fn(combine), take_along(b, running, &one_each, axis, neighbour, identity),
                     build_scan(b, combine, groups, axis + 1, scan->fold.reverse));
    return build_load_all(b, store_stage(b, scanned, &x->shape, axis, place));
}

void split_column_scans(Func *func) {
    if (func->target->kind == TARGET_CPU || func->options->portable || func->options->no_fusion) return;
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(item, ops) {
        Op *op = *item;
        if (op->code != OP_SCAN || op->block_count) continue;
        Builder b = builder_before(func, op);
        int axis = __builtin_ctz(op->fold.axes);
        if (is_starved_scan(&b, op, axis))
            replace_uses(func, op_result(op), scan_in_groups(&b, op, op->operands[0], axis));
    }
    remove_dead_code(func, func->body);
}
