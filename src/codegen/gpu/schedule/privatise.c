// Adds a tile's many terms for a few places, as a histogram has, in shared memory first. Global memory then
// takes one addition for each place.
#include "codegen/gpu/schedule/schedule.h"
#include "passes/analysis.h"

enum { TERMS_PER_PLACE = 4, FEWEST_TERMS = 1024 };

static bool is_crowded(Func *func, const Op *op, const int *uses) {
    if (op->code != OP_ATOMIC || op->access.atomic != ATOMIC_ADD || op->access.ordered ||
        uses[op_result(op)->id] || !has_index_from_data(func, op))
        return false;
    const Value *tensor = access_source(op);
    int64_t terms = element_capacity(&op->access.shape);
    if (dtype_bits(tensor->dtype) < 32 || terms < FEWEST_TERMS ||
        value_is_inside(tensor, enclosing_op(op, OP_GRID)) ||
        !assume_at_most(shape_size(func, &tensor->shape), terms / TERMS_PER_PLACE))
        return false;
    for (int axis = 0; axis < tensor->shape.rank; axis++) bound_length(tensor->shape.lengths[axis], terms);
    return element_capacity(&tensor->shape) <= terms;
}

static void privatise(Func *func, Op *op) {
    Value *tensor = access_source(op);
    Builder b = builder_before(func, op);
    Value *sums = op->operands[ACCESS_SOURCE] = build_alloc(&b, tensor->dtype, tensor->shape);
    Value *zero = build_const(&b, tensor->dtype, 0);
    build_store_all(&b, sums, zero);
    b = builder_after(func, op);
    Value *totals = build_load_all(&b, sums), *places[MAX_RANK];
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        places[axis] = build_coordinate(&b, &tensor->shape, axis);
    build_access(&b, OP_ATOMIC, tensor, places, tensor->shape, build_binary(&b, FN_NE, totals, zero), totals)
        ->access.atomic = ATOMIC_ADD;
}

void privatise_additions(Schedule *s) {
    OpList ops = collect_ops(s->func, op_body(s->grid));
    const int *uses = count_uses(s->func, op_body(s->grid));
    FOR_EACH(op, ops)
        if (is_crowded(s->func, *op, uses)) privatise(s->func, *op);
}
