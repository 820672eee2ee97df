// On a GPU, takes one slice of a tile, such as a scan's last column, by a masked sum of its bits.
//
// A gather would put the whole tile through shared memory, where a reduction moves one value for each warp.
#include "passes/pipeline.h"

// The one axis that `gather` indexes with an in-range scalar, leaving the others in place and in order; or
// -1.
static int picked_axis(Func *func, Op *gather, int *source_axis) {
    const Shape *from = &access_source(gather)->shape, *to = &gather->access.shape;
    Sym *coordinates[MAX_RANK];
    shape_coordinates(func, to, coordinates);
    for (int axis = 0; axis < to->rank; axis++) source_axis[axis] = -1;
    int picked = -1;
    for (int i = 0; i < from->rank; i++) {
        Value *index = access_indices(gather)[i];
        Sym *element = sym_of_element(func, index, coordinates);
        if (!element || !prove_in_range(element, from->lengths[i])) return -1;
        int axis = 0;
        while (axis < to->rank && element != coordinates[axis]) axis++;
        if (axis < to->rank && source_axis[axis] < 0 && prove_equal(to->lengths[axis], from->lengths[i]))
            source_axis[axis] = i;
        else if (!sym_equals(from->lengths[i], 1) && (picked >= 0 || !is_scalar(index)))
            return -1;
        else if (!sym_equals(from->lengths[i], 1))
            picked = i;
    }
    return picked;
}

static void reduce_pick(Func *func, Op *gather) {
    Value *tile = access_source(gather);
    int source_axis[MAX_RANK], bits = dtype_bits(tile->dtype);
    if (bits < 32 || !(defined_by(tile, OP_SCAN) || defined_by(tile, OP_MAP)) ||
        tile->op->parent != gather->parent || !is_constant_bool(access_mask(gather), true))
        return;
    int axis = picked_axis(func, gather, source_axis);
    if (axis < 0) return;
    Builder b = builder_before(func, gather);
    DType integer = bits == 32 ? DT_I32 : DT_I64;
    Value *is_wanted =
        build_binary(&b, FN_EQ, build_coordinate(&b, &tile->shape, axis), access_indices(gather)[axis]);
    Value *only = build_select(&b, is_wanted, build_bitcast(&b, tile, integer), build_int(&b, integer, 0));
    Value *slice = build_bitcast(&b, build_reduce(&b, COMBINE_SUM, only, 1U << axis), tile->dtype);
    replace_uses(func, op_result(gather), build_remap(&b, slice, gather->access.shape, source_axis));
}

void reduce_picks(Func *func) {
    if (func->target->kind == TARGET_CPU) return;
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(op, ops) {
        if ((*op)->code != OP_GATHER) continue;
        int gathers = 0;
        FOR_EACH(other, ops)
            gathers += (*other)->code == OP_GATHER && access_source(*other) == access_source(*op);
        // Several gathers share one trip through shared memory.
        if (gathers <= 2) reduce_pick(func, *op);
    }
}
