// Makes the lanes past a tile's length harmless where they would be combined with valid ones, and gives folds
// that cross warps a buffer to meet in. Both depend on the layouts.
#include "codegen/gpu/schedule/schedule.h"
#include "support/integers.h"

// A global load gives its fill past the edge, in every lane that it covers.
static bool holds_past_edge(const Value *x, const Value *wanted, const Layout *layout) {
    const Op *load = defined_by_step(x, &step_load);
    Scalar fill, constant;
    return load && !buffer_of(access_source(load)) &&
           layout_register_count(x->layout) >= layout_register_count(layout) &&
           value_constant(access_value(load), &fill) && value_constant(wanted, &constant) && fill == constant;
}

static Value *with_padding(Builder *b, Value *x, const Layout *layout, unsigned axes, Value *padding) {
    if (holds_past_edge(x, padding, layout)) return x;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        Sym *length = x->shape.lengths[axis];
        if (!(axes >> axis & 1) || sym_interval(length).low >= layout_coverage(layout, axis)) continue;
        Value *valid =
            build_test(b, x->shape, sym_sub(sym_offset(length, -1), sym_variable(b->func, axis, length)));
        Op *select = build_op(b, OP_MAP, 3, (Value *[]){valid, x, padding});
        select->map.fn = FN_SELECT;
        x = op_add_result(b->func, select, x->dtype, x->shape);
        x->layout = valid->layout = layout;
    }
    return x;
}

static void mask_reduction(Builder *b, Op *op) {
    const Layout *layout = op->operands[0]->layout;
    for (int i = 0; i < op->result_count; i++) {
        DType dtype = op->operands[i]->dtype;
        Value *identity = op->block_count ? op->operands[op->result_count + i]
                                          : build_const(b, dtype, combine_identity(op->fold.combine, dtype));
        op->operands[i] = with_padding(b, op->operands[i], layout, op->fold.axes, identity);
    }
}

static void mask_sort(Builder *b, Op *op) {
    DType dtype = op_result(op)->dtype;
    Value *last =
        build_const(b, dtype, combine_identity(op->sort.descending ? COMBINE_MAX : COMBINE_MIN, dtype));
    op->operands[0] = with_padding(b, op->operands[0], op_result(op)->layout, 1u << op->sort.axis, last);
}

static void mask_with_zeros(Builder *b, Value **operand, const Layout *layout, unsigned axes) {
    if (axes && is_tile(*operand))
        *operand = with_padding(b, *operand, layout, axes, build_const(b, (*operand)->dtype, 0));
}

void mask_edges(Schedule *s) {
    OpList ops = collect_ops(s->func, op_body(s->grid));
    FOR_EACH(item, ops) {
        Op *op = *item;
        Builder b = builder_before(s->func, op);
        if (op->code == OP_REDUCE)
            mask_reduction(&b, op);
        else if (op->code == OP_SORT)
            mask_sort(&b, op);
        else if (is_step(op, &step_store))
            mask_with_zeros(&b, &op->operands[ACCESS_VALUE], op_result(op)->layout,
                            access_of(op)->zeroed_axes);
        else if (has_product(op))
            for (int side = 0; side < 2; side++)
                mask_with_zeros(&b, &op->operands[side], product_of(op)->factors[side].layout, 1u << !side);
    }
}

Value *fold_buffer(const Op *op) {
    Value *last = op->operands[op->operand_count - 1];
    return is_tensor(last) ? last : NULL;
}

// Room for every partial result that can be in flight: one for each register and thread that differ in
// something other than the lanes which have been combined.
static int64_t exchanged_bytes(const Op *op, int lanes, bool spread) {
    const Layout *layout = op->code == OP_REDUCE ? op->operands[0]->layout : op_result(op)->layout;
    int64_t slots = 1, first_warp_stride = INT64_MAX, bytes = 0;
    for (int i = 0, below = 1; i < layout->thread_digit_count; below *= layout->threads[i++].count) {
        const Digit *digit = &layout->threads[i];
        bool folds = digit->axis != REPLICATED && op->fold.axes >> digit->axis & 1;
        if (folds && below >= lanes) first_warp_stride = min_i64(first_warp_stride, digit->stride);
    }
    if (first_warp_stride == INT64_MAX) return 0;
    bool in_order = op->code == OP_SCAN || !op->fold.commutes;
    for (int i = 0, below = 1; i < layout->thread_digit_count; below *= layout->threads[i++].count) {
        const Digit *digit = &layout->threads[i];
        if (digit->axis == REPLICATED) continue;
        if (!(op->fold.axes >> digit->axis & 1) || below >= lanes ||
            (in_order && digit->stride > first_warp_stride))
            slots *= digit->count;
    }
    for (const Digit *digit = layout->registers; digit < layout->registers + layout->register_digit_count;
         digit++)
        if (!(op->fold.axes >> digit->axis & 1) || (in_order && digit->stride > first_warp_stride))
            slots *= digit->count;
    for (int i = 0; i < op->result_count; i++)
        bytes += round_up(slots * dtype_bytes(op->results[i]->dtype), 16);
    // In order, or in a cluster, warps meet more than once; each later meeting needs at most half the room.
    return in_order || spread ? 2 * bytes + (int64_t)64 * op->result_count : bytes;
}

// A sort that crosses warps passes the whole tile through its buffer.
static void add_sort_buffer(Schedule *s, Op *op) {
    const Value *keys = op_result(op);
    if (layout_run(keys->layout, op->sort.axis, s->lanes) >= extent_of(keys, op->sort.axis)) return;
    Builder b = builder_before(s->func, op);
    int count = layout_register_count(keys->layout) * layout_thread_count(keys->layout);
    op_add_operand(s->func, op, build_buffer(&b, keys->dtype, 1, &count, 0, 0));
}

void add_fold_buffers(Schedule *s) {
    OpList ops = collect_ops(s->func, op_body(s->grid));
    FOR_EACH(item, ops) {
        Op *op = *item;
        if (op->code == OP_SORT) add_sort_buffer(s, op);
        int bytes = op->code == OP_REDUCE || op->code == OP_SCAN
                        ? (int)exchanged_bytes(op, s->lanes, is_spread(s))
                        : 0;
        Builder b = builder_before(s->func, op);
        if (!bytes) continue;
        bool has_mailbox = is_spread(s) && !is_in_loop(s, op);
        for (int i = 0; i < op->result_count; i++) has_mailbox &= dtype_bytes(op->results[i]->dtype) >= 4;
        op_add_operand(s->func, op,
                       build_buffer(&b, DT_U8, 1, (int[]){bytes + (has_mailbox ? 16 : 0)}, 0, 0));
        buffer_of(fold_buffer(op))->is_meeting = true;
        buffer_of(fold_buffer(op))->mailbox = has_mailbox ? bytes : 0;
    }
}
