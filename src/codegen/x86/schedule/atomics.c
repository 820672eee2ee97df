// Finds the atomics that can go a vector at a time, under locks.
#include "codegen/x86/schedule/schedule.h"

#include "ir/rewrite.h"

static int locked_axis(Schedule *schedule, Op *op, const int *uses) {
    if (op->code != OP_ATOMIC || op->access.ordered || op->access.atomic > ATOMIC_MAX ||
        access_source(op)->dtype == DT_BOOL || (op->result_count && uses[op_result(op)->id]))
        return NO_AXIS;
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
    FOR_EACH(op, ops) {
        bool is_same_tensor = is_access(*op) && (*op)->code != OP_GATHER &&
                              tensor_root(access_source(*op)) == tensor_root(access_source(atomic));
        if (is_same_tensor && locked_axis(schedule, *op, uses) == NO_AXIS) return NO_AXIS;
    }
    return locked_axis(schedule, atomic, uses);
}
