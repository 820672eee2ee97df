// Chooses the axis of each root's vectors and the layout of each buffer, going forward, and puts in a
// transposing copy wherever a reader needs another axis than its operand offers.
#include "codegen/x86/schedule/schedule.h"

enum { SMALL_BODY_COST = 6, SCAN_COST = 10, MAX_DEPTH = 6, SHORT_ROW = 256 };

static unsigned good_axes(Schedule *schedule, Value *value) { return plan_of(schedule, value)->good_axes; }

// The axes along which an access is not a gather. If there is none, any is as good as another.
static unsigned dense_axes(Schedule *schedule, Op *access) {
    unsigned long_axes = long_axes_of(&access->access.shape), dense = 0;
    bool moves = false;
    for (int axis = 0; axis < access->access.shape.rank; axis++) {
        if (!has_axis(long_axes, axis)) continue;
        const Pattern *offset = &access_pattern(schedule, access, axis, schedule->lanes)->offset;
        if (offset->is_known && !(offset->is_uniform && access->code == OP_STORE)) dense |= 1u << axis;
        moves |= offset->is_known && !offset->is_uniform;
    }
    return moves ? dense | ~long_axes : ~0u;
}

static void find_good_axes(Schedule *schedule, Value *value) {
    Op *op = value->op;
    unsigned good = is_access(op) ? dense_axes(schedule, op) : ~0u;
    if (op->code == OP_REMAP) {
        for (int axis = 0; axis < value->shape.rank; axis++)
            if (op->source_axis[axis] >= 0 &&
                !has_axis(good_axes(schedule, op->operands[0]), op->source_axis[axis]))
                good &= ~(1u << axis);
    } else {
        for (int i = is_access(op); i < (is_access(op) ? ACCESS_FIRST_INDEX : op->operand_count); i++)
            good &= good_axes(schedule, op->operands[i]);
    }
    plan_of(schedule, value)->good_axes = good | ~plan_of(schedule, value)->long_axes;
}

void plan_inline(Schedule *schedule, Value *value) {
    if (!is_inline(schedule, value)) return;
    measure_tile(schedule, value);
    find_good_axes(schedule, value);
}

// The last of the `preferred` axes, unless it is too short to fill vectors and another is not.
static int best_axis(const Shape *shape, unsigned preferred) {
    unsigned axes = long_axes_of(shape), roomy = 0, full = 0;
    if (axes & preferred) axes &= preferred;
    for (int axis = 0; axis < shape->rank; axis++) {
        roomy |= (unsigned)(sym_capacity(shape->lengths[axis]) >= TINY_AXIS) << axis;
        full |= (unsigned)(sym_capacity(shape->lengths[axis]) > TINY_AXIS) << axis;
    }
    return last_axis(axes & full ? axes & full : axes & roomy ? axes & roomy : axes);
}

// Work on a value from outside the reader's loop is done once, where that value is made.
Builder builder_near(Schedule *schedule, Value *value, Op *reader) {
    Op *loop = enclosing_op(reader, OP_LOOP);
    bool is_outside = loop && value->origin == ORIGIN_RESULT && !value_is_inside(value, loop);
    return is_outside ? builder_after(schedule->func, value->op) : builder_before(schedule->func, reader);
}

static void make_operands_good(Schedule *schedule, Op *reader, Op *op, int axis) {
    if (op->code == OP_REMAP) {
        make_good(schedule, reader, &op->operands[0], axis == NO_AXIS ? axis : op->source_axis[axis]);
        return;
    }
    for (int i = is_access(op); i < (is_access(op) ? ACCESS_FIRST_INDEX : op->operand_count); i++)
        make_good(schedule, reader, &op->operands[i], axis);
}

static Value *build_copy(Schedule *schedule, Builder *b, Value *value) {
    Op *op = build_op(b, OP_REMAP, 1, &value);
    for (int axis = 0; axis < value->shape.rank; axis++) op->source_axis[axis] = axis;
    Value *copy = op_add_result(schedule->func, op, value->dtype, value->shape);
    plan_of(schedule, copy)->is_stored = true;
    return copy;
}

// A fill transposes if its value is contiguous along another axis than its buffer is to be.
static void plan_fill(Schedule *schedule, Op *fill, int inner) {
    Value *value = op_result(fill);
    measure_tile(schedule, value);
    find_good_axes(schedule, value);
    unsigned good = good_axes(schedule, value);
    int axis = best_axis(&value->shape, good);
    if (inner == NO_AXIS) inner = axis;
    if (axis == NO_AXIS || has_axis(good, inner) || !has_axis(good, axis) ||
        min_i64(capacity_of(value, axis), capacity_of(value, inner)) < TINY_AXIS)
        axis = inner;
    make_operands_good(schedule, fill, fill, axis);
    step_of(schedule, fill)->axis = axis;
    step_of(schedule, fill)->overruns = has_axis(good, axis) && !plan_of(schedule, value)->has_access;
    step_of(schedule, fill)->cost = plan_of(schedule, value)->cost;
    Buffer *buffer = add_buffer(schedule, value, inner, axis);
    // The vectors of a window's row start anywhere, so its last may pass the end.
    if (step_of(schedule, fill)->padding)
        buffer->bytes += round_up((int64_t)schedule->lanes * dtype_bytes(value->dtype), CACHE_LINE);
}

Value *insert_copy(Schedule *schedule, Op *reader, Value *value, int inner) {
    Builder b = builder_near(schedule, value, reader);
    Value *copy = build_copy(schedule, &b, value);
    plan_fill(schedule, copy->op, inner);
    return copy;
}

// Whether all that lies the wrong way under `value` comes from outside the loop, and so can be turned once.
static bool is_spoiled_from_outside(Schedule *schedule, Value *value, int axis, const Op *loop, int depth) {
    if (axis == NO_AXIS || has_axis(good_axes(schedule, value), axis) || !value_is_inside(value, loop))
        return true;
    if (!depth || !is_inline(schedule, value) || is_access(value->op)) return false;
    const Op *op = value->op;
    bool found = true;
    for (int i = 0; found && i < op->operand_count; i++)
        found = is_spoiled_from_outside(schedule, op->operands[i],
                                        op->code == OP_REMAP ? op->source_axis[axis] : axis, loop, depth - 1);
    return found;
}

void make_good(Schedule *schedule, Op *reader, Value **operand, int axis) {
    Value *value = *operand;
    const Plan *plan = plan_of(schedule, value);
    if (axis == NO_AXIS || has_axis(plan->good_axes, axis)) return;
    int other = best_axis(&value->shape, plan->good_axes);
    const Op *loop = enclosing_op(reader, OP_LOOP);
    bool goes_deeper = loop && value_is_inside(value, loop) &&
                       is_spoiled_from_outside(schedule, value, axis, loop, MAX_DEPTH);
    if (has_axis(plan->good_axes, other) && !goes_deeper) {
        if (min_i64(capacity_of(value, axis), capacity_of(value, other)) >= TINY_AXIS)
            *operand = insert_copy(schedule, reader, value, axis);
    } else if (!plan->is_stored && plan->visit != -1 - axis) {
        // The copies go just before this value, since it may have other readers.
        plan_of(schedule, value)->visit = -1 - axis;
        make_operands_good(schedule, value->op, value->op, axis);
        find_good_axes(schedule, value);
    }
}

static void plan_store(Schedule *schedule, Op *store) {
    unsigned dense = dense_axes(schedule, store), both = dense & good_axes(schedule, access_value(store));
    int axis = best_axis(&store->access.shape, both & long_axes_of(&store->access.shape) ? both : dense);
    step_of(schedule, store)->axis = axis;
    step_of(schedule, store)->cost = plan_of(schedule, access_value(store))->cost + 1;
    make_operands_good(schedule, store, store, axis);
}

static void plan_fold(Schedule *schedule, Op *fold) {
    unsigned good = ~0u;
    int cost = 0;
    for (int i = 0; i < fold->result_count; i++) {
        good &= good_axes(schedule, fold->operands[i]);
        cost += plan_of(schedule, fold->operands[i])->cost;
    }
    Step *step = step_of(schedule, fold);
    step->axis = best_axis(loop_shape(fold), good);
    step->cost = cost + (fold->code == OP_SCAN ? SCAN_COST : 1);
    bool is_across_lanes = fold->code == OP_REDUCE && has_axis(fold->fold.axes, step->axis);
    if (is_across_lanes && fold->fold.commutes) {
        int64_t vectors = capacity_of(fold->operands[0], step->axis) / schedule->lanes;
        step->unroll = vectors < 8 ? 1 : cost <= SMALL_BODY_COST ? 4 : 2;
    }
    Op *rounding = shorten_sum(schedule, fold);
    int across = best_axis(&op_result(fold)->shape, ~0u);
    step->crosses_together = is_across_lanes && fold->fold.commutes && across != NO_AXIS &&
                             capacity_of(op_result(fold), across) >= schedule->lanes &&
                             capacity_of(fold->operands[0], step->axis) <= SHORT_ROW;
    for (int i = 0; i < fold->result_count; i++) {
        Value *result = fold->results[i];
        step->crosses_together &= result->dtype != DT_BOOL;
        make_good(schedule, fold, &fold->operands[i], step->axis);
        add_buffer(schedule, result, is_across_lanes ? across : step->axis, NO_AXIS);
    }
    if (rounding) plan_fill(schedule, rounding, NO_AXIS);
}

// A sort works in a copy of its own.
static void plan_sort(Schedule *schedule, Op *sort) {
    Builder b = builder_before(schedule->func, sort);
    int inner = sort->sort.axis;
    sort->operands[0] = build_copy(schedule, &b, sort->operands[0]);
    plan_fill(schedule, sort->operands[0]->op, inner);
    add_buffer(schedule, op_result(sort), inner, NO_AXIS);
}

static int usual_inner(Value *value) { return best_axis(&value->shape, ~0u); }

static void plan_atomic(Schedule *schedule, Op *atomic) {
    int axis = step_of(schedule, atomic)->axis = choose_atomic_axis(schedule, atomic);
    if (axis == NO_AXIS) plan_tally(schedule, atomic);
    make_operands_good(schedule, atomic, atomic, axis);
    if (atomic->result_count && is_tile(op_result(atomic)))
        add_buffer(schedule, op_result(atomic), usual_inner(op_result(atomic)), NO_AXIS);
}

// A loop's next values must be in buffers of its body before any of them is copied over the current ones.
static void plan_loop_yield(Schedule *schedule, Op *yield, int i) {
    Value *value = yield->operands[i], *argument = yield->parent->arguments[i];
    if (value == argument) return;
    const Plan *plan = plan_of(schedule, value);
    if (plan->is_stored && value->origin == ORIGIN_RESULT && plan->buffer->inner == usual_inner(argument))
        return;
    Builder b = builder_before(schedule->func, yield);
    yield->operands[i] = build_copy(schedule, &b, value);
    plan_fill(schedule, yield->operands[i]->op, usual_inner(argument));
}

static void plan_control(Schedule *schedule, Op *op) {
    for (int i = 0; i < op->result_count; i++) {
        if (!is_tile(op->results[i])) continue;
        int inner = usual_inner(op->results[i]);
        add_buffer(schedule, op->results[i], inner, NO_AXIS);
        if (op->code != OP_LOOP) continue;
        Buffer *argument = add_buffer(schedule, op_body(op)->arguments[i], inner, NO_AXIS);
        REQUIRE(schedule->func->context, argument->bytes == plan_of(schedule, op->results[i])->buffer->bytes);
        argument->owner = plan_of(schedule, op->results[i])->buffer;
        make_good(schedule, op, &op->operands[i], inner);
    }
    for (int b = 0; b < op->block_count; b++) {
        choose_axes(schedule, op->blocks[b]);
        Op *yield = block_yield(op->blocks[b]);
        for (int i = 0; i < op->result_count; i++) {
            if (!is_tile(op->results[i])) continue;
            if (op->code == OP_LOOP)
                plan_loop_yield(schedule, yield, i);
            else
                make_good(schedule, yield, &yield->operands[i], usual_inner(op->results[i]));
        }
    }
}

void choose_axes(Schedule *schedule, Block *block) {
    FOR_EACH_OP(op, block) {
        schedule->func->context->current = op->location;
        Value *tile = op->result_count && is_tile(op_result(op)) ? op_result(op) : NULL;
        if (op->code == OP_LOOP || op->code == OP_IF)
            plan_control(schedule, op);
        else if (op->code == OP_STORE)
            plan_store(schedule, op);
        else if (op->code == OP_REDUCE || op->code == OP_SCAN)
            plan_fold(schedule, op);
        else if (op->code == OP_SORT)
            plan_sort(schedule, op);
        else if (op->code == OP_DOT)
            plan_product(schedule, op);
        else if (op->code == OP_ATOMIC)
            plan_atomic(schedule, op);
        else if (tile && op->code == OP_ARRAY)
            add_buffer(schedule, tile, usual_inner(tile), NO_AXIS);
        else if (tile && is_inline(schedule, tile))
            plan_inline(schedule, tile);
        else if (tile)
            plan_fill(schedule, op, step_of(schedule, op)->axis);
    }
}
