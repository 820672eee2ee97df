// Reads many columns of one matrix, as of the fields of records, through one transposition. Each by itself
// would be a gather.
#include "codegen/x86/schedule/schedule.h"

#include "ir/rewrite.h"
#include "ir/specialize.h"

enum { LEAST_COLUMNS = 6, MOST_COLUMNS = 256 };

// The contiguous axis of the tensor, if `op` takes one constant place along it, and does not step by little.
static int column_axis(Schedule *schedule, Op *op) {
    if (op->code != OP_LOAD || __builtin_popcount(long_axes_of(&op->access.shape)) != 1 ||
        op->access.shape.rank == MAX_RANK || dtype_bits(access_source(op)->dtype) < 8)
        return NO_AXIS;
    Value *tensor = access_source(op);
    int axis = tensor->shape.rank - 1, along = last_axis(long_axes_of(&op->access.shape));
    Scalar place;
    bool is_column = axis > 0 && value_constant(access_indices(op)[axis], &place) && place < MOST_COLUMNS &&
                     capacity_of(op_result(op), along) >= schedule->lanes &&
                     access_is_whole(schedule->func, op) &&
                     !access_pattern(schedule, op, along, schedule->lanes)->offset.is_known;
    return is_column ? axis : NO_AXIS;
}

static bool has_same_rows(Op *a, Op *b, int axis) {
    bool is_same =
        access_source(a) == access_source(b) && prove_same_shape(&a->access.shape, &b->access.shape);
    for (int i = 0; is_same && i < axis; i++) is_same = access_indices(a)[i] == access_indices(b)[i];
    return is_same;
}

static void read_together(Schedule *schedule, OpList columns, int axis, int64_t width) {
    Op *first = columns.items[0];
    Builder b = builder_before(schedule->func, first);
    Shape shape = first->access.shape;
    int last = shape.rank++;
    shape.lengths[last] = sym_int(schedule->func, width);
    Value *indices[MAX_RANK];
    for (int i = 0; i < axis; i++) {
        indices[i] = access_indices(first)[i];
        if (is_tile(indices[i])) indices[i] = build_place(&b, indices[i], shape.rank, 0);
    }
    indices[axis] = build_coordinate(&b, &shape, last);
    Op *block = build_access(&b, OP_LOAD, access_source(first), indices, shape, NULL, NULL);
    step_of(schedule, block)->axis = last_axis(long_axes_of(&first->access.shape));
    FOR_EACH(item, columns) {
        Op *column = *item;
        b = builder_before(schedule->func, column);
        for (int i = 0; i < last; i++) indices[i] = build_coordinate(&b, &column->access.shape, i);
        indices[last] = access_indices(column)[axis];
        replace_uses(schedule->func, op_result(column),
                     build_gather(&b, op_result(block), indices, column->access.shape, NULL, NULL));
        step_of(schedule, column)->is_replaced = true;
    }
}

void merge_columns(Schedule *schedule, Op *load) {
    int axis = step_of(schedule, load)->is_replaced ? NO_AXIS : column_axis(schedule, load);
    if (axis == NO_AXIS) return;
    OpList columns = {0};
    int64_t width = 0;
    for (Op *op = load; op && !op_writes_tensor(op, access_source(load)); op = op->next) {
        Scalar place;
        if (op->code != OP_LOAD || !has_same_rows(load, op, axis) || column_axis(schedule, op) != axis ||
            !value_constant(access_indices(op)[axis], &place))
            continue;
        width = max_i64(width, (int64_t)place + 1);
        PUSH(schedule->func->context, columns, op);
    }
    if (columns.count >= LEAST_COLUMNS && 2L * columns.count >= width &&
        assume_equal(access_source(load)->strides[axis], 1))
        read_together(schedule, columns, axis, width);
}
