// Finds the atomics that can go a vector at a time, under locks, and those that can count in private.
#include "codegen/x86/schedule/schedule.h"

#include "ir/rewrite.h"
#include "ir/specialize.h"

static bool only_updates(const Op *op, const int *uses) {
    return op->code == OP_ATOMIC && !op->access.ordered && access_source(op)->dtype != DT_BOOL &&
           !(op->result_count && uses[op_result(op)->id]);
}

static bool touches_tensor_of(const Op *op, const Op *atomic) {
    return is_access(op) && op->code != OP_GATHER &&
           tensor_root(access_source(op)) == tensor_root(access_source(atomic));
}

static int locked_axis(Schedule *schedule, Op *op, const int *uses) {
    if (!only_updates(op, uses) || op->access.atomic > ATOMIC_MAX) return NO_AXIS;
    for (int axis = op->access.shape.rank - 1; axis >= 0; axis--) {
        if (sym_capacity(op->access.shape.lengths[axis]) < TINY_AXIS) continue;
        const Pattern *offset = &access_pattern(schedule, op, axis, schedule->lanes)->offset;
        if (offset->is_known && offset->is_contiguous) return axis;
    }
    return NO_AXIS;
}

int choose_atomic_axis(Schedule *schedule, Op *atomic) {
    const int *uses = count_uses(schedule->func, op_body(schedule->grid));
    OpList ops = collect_ops(schedule->func, op_body(schedule->grid));
    FOR_EACH(op, ops)
        if (touches_tensor_of(*op, atomic) && locked_axis(schedule, *op, uses) == NO_AXIS) return NO_AXIS;
    return locked_axis(schedule, atomic, uses);
}

static bool is_small_and_dense(Func *func, Value *tensor) {
    if (!assume_at_most(shape_size(func, &tensor->shape), MOST_TALLIES)) return false;
    Sym **dense = contiguous_strides(func, &tensor->shape);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (!assume_equal(sym_sub(tensor->strides[axis], dense[axis]), 0)) return false;
    return true;
}

// As in a histogram. Integers add up the same in any grouping, and nothing in the grid sees the counts.
void plan_tally(Schedule *schedule, Op *atomic) {
    Value *tensor = access_source(atomic);
    if (!dtype_is_integer(tensor->dtype) || !long_axes_of(&atomic->access.shape) ||
        value_is_inside(tensor, schedule->grid))
        return;
    const int *uses = count_uses(schedule->func, op_body(schedule->grid));
    OpList ops = collect_ops(schedule->func, op_body(schedule->grid));
    FOR_EACH(op, ops)
        if (touches_tensor_of(*op, atomic) &&
            (!only_updates(*op, uses) || (*op)->access.atomic != ATOMIC_ADD ||
             access_source(*op)->dtype != tensor->dtype))
            return;
    if (!is_small_and_dense(schedule->func, tensor)) return;
    step_of(schedule, atomic)->is_tallied = true;
    PUSH(schedule->func->context, schedule->tallies, atomic);
}
