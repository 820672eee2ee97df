// Built-in functions that move elements without changing them.
#include "frontend/builtins/builtins.h"

Value *gather_along(Elaborator *e, Value *x, int axis, Value *index, Value *fill) {
    Shape shape = x->shape;
    shape.lengths[axis] = index->shape.lengths[0];
    Value *indices[MAX_RANK] = {0};
    for (int i = 0; i < shape.rank; i++)
        indices[i] = i == axis ? build_place(&e->builder, index, shape.rank, axis)
                               : build_coordinate(&e->builder, &shape, i);
    Value *result = build_gather(&e->builder, x, indices, shape, NULL, fill);
    result->op->access.fill_given = true;
    return result;
}

// `x.reshape(a, b)` is `x.reshape((a, b))`.
static Object *tuple_argument(const Call *call) {
    if (call->rest.count == 0) return call->arguments[1];
    Objects items = {0};
    PUSH(call->e->context, items, call->arguments[1]);
    FOR_EACH(argument, call->rest) PUSH(call->e->context, items, argument->object);
    return tuple_object(call->e, items);
}

// Equal lengths cancel first, so that the result is right even where one of them is 0.
static Sym *missing_length(Elaborator *e, const Shape *from, const Shape *to, int missing) {
    Shape numerator = *from;
    Sym *one = sym_int(e->func, 1), *divisor = one;
    for (int axis = 0; axis < to->rank; axis++) {
        int match = 0;
        while (match < from->rank && numerator.lengths[match] != to->lengths[axis]) match++;
        if (axis != missing && match < from->rank) numerator.lengths[match] = one;
        if (axis != missing && match == from->rank) divisor = sym_mul(divisor, to->lengths[axis]);
    }
    return sym_floor_div(shape_size(e->func, &numerator), divisor);
}

static Object *element_count(Elaborator *e, const Shape *shape) {
    Sym *count = sym_int(e->func, 1);
    for (int axis = 0; axis < shape->rank; axis++)
        count = sym_mul(count, sym_max(shape->lengths[axis], sym_int(e->func, 0)));
    return size_object(e, count);
}

static int count_doubtful_lengths(const Shape *shape) {
    int count = 0;
    for (int axis = 0; axis < shape->rank; axis++) count += !prove_nonnegative(shape->lengths[axis]);
    return count;
}

// Two negative lengths each count as 0, though their product does not.
Value *reshape_to_equal_size(Elaborator *e, Value *x, Shape shape) {
    if (count_doubtful_lengths(&x->shape) > 1)
        require_at_launch(
            e, apply_pair(e, FN_LE, element_count(e, &shape), element_count(e, &x->shape)),
            context_format(e->context, "cannot reshape %s to %s: it has negative lengths, and so no elements",
                           shape_string(e->context, &x->shape), shape_string(e->context, &shape)));
    return build_reshape(&e->builder, x, shape);
}

static Object *run_reshape(const Call *call) {
    Elaborator *e = call->e;
    Value *x = to_value(e, call->arguments[0]);
    Shape shape = to_shape(e, tuple_argument(call), call->locations[1]);
    int missing = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!sym_is_int(shape.lengths[axis]) || shape.lengths[axis]->constant >= 0) continue;
        if (missing >= 0 || shape.lengths[axis]->constant != -1)
            reject(e, "`reshape` takes one -1, and no other negative length");
        missing = axis;
    }
    if (missing >= 0) shape.lengths[missing] = missing_length(e, &x->shape, &shape, missing);
    Sym *before = shape_size(e->func, &x->shape), *after = shape_size(e->func, &shape);
    if (prove_equal(before, after)) return value_object(e, reshape_to_equal_size(e, x, shape));
    const char *message =
        context_format(e->context, "cannot reshape %s to %s: the numbers of elements differ",
                       shape_string(e->context, &x->shape), shape_string(e->context, &shape));
    if (!require_at_launch(e, apply_pair(e, FN_EQ, element_count(e, &x->shape), element_count(e, &shape)),
                           message))
        reject(e, "%s", message);
    return value_object(e, build_reshape(&e->builder, x, shape));
}

static Object *run_permute(const Call *call) {
    Elaborator *e = call->e;
    Value *x = to_value(e, call->arguments[0]);
    Object *order = tuple_argument(call);
    Objects items = {0};
    append_items(e, &items, order);
    if (to_axes(e, order, x->shape.rank) != to_axes(e, NULL, x->shape.rank))
        reject(e, "`permute` must name each of the %d axes", x->shape.rank);
    int axes[MAX_RANK] = {0};
    for (int axis = 0; axis < items.count; axis++) axes[axis] = to_axis(e, items.items[axis], x->shape.rank);
    return value_object(e, build_permute(&e->builder, x, axes));
}

static Object *run_flip(const Call *call) {
    Elaborator *e = call->e;
    Builder *b = &e->builder;
    Value *x = to_value(e, call->arguments[0]), *indices[MAX_RANK] = {0};
    unsigned axes = to_axes(e, call->arguments[1], x->shape.rank);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        indices[axis] = build_coordinate(b, &x->shape, axis);
        if (axes >> axis & 1)
            indices[axis] = build_binary(b, FN_SUB, build_index(b, sym_offset(x->shape.lengths[axis], -1)),
                                         indices[axis]);
    }
    return value_object(e, axes ? build_gather(b, x, indices, x->shape, NULL, NULL) : x);
}

static Object *run_broadcast_to(const Call *call) {
    Elaborator *e = call->e;
    Value *x = to_value(e, call->arguments[0]);
    Shape shape = to_shape(e, call->arguments[1], call->locations[1]);
    for (int axis = 0; axis < shape.rank; axis++)
        if (sym_is_int(shape.lengths[axis]) && shape.lengths[axis]->constant < 0)
            reject(e, "a length cannot be negative");
    if (x->shape.rank > shape.rank || !fits_shape(e, &x, &shape))
        reject(e, "the shape %s does not broadcast to %s", shape_string(e->context, &x->shape),
               shape_string(e->context, &shape));
    return value_object(e, build_broadcast(&e->builder, x, shape));
}

static ValueList common_values(Elaborator *e, Objects items) {
    if (items.count == 0) reject(e, "there is nothing to join");
    DType dtype = promote(e, items.count, items.items, false);
    ValueList values = {0};
    FOR_EACH(item, items) {
        descend(e);
        PUSH(e->context, values, to_dtype(e, *item, dtype));
        e->depth--;
    }
    return values;
}

static Objects tiles_argument(const Call *call) {
    if (call->arguments[0]->kind != OBJECT_TUPLE)
        reject_with_fix(call->e,
                        context_format(call->e->context, "write `%s([a, b], axis=0)`", call->builtin->name),
                        "`%s` takes a list or a tuple of tiles", call->builtin->name);
    return call->arguments[0]->items;
}

static void expect_joinable(Elaborator *e, const Value *first, const Value *other, int free_axis) {
    descend(e);
    bool same = first->shape.rank == other->shape.rank;
    for (int axis = 0; same && axis < first->shape.rank; axis++)
        same = axis == free_axis || prove_equal(first->shape.lengths[axis], other->shape.lengths[axis]);
    if (!same)
        reject(e, "cannot join the shapes %s and %s", shape_string(e->context, &first->shape),
               shape_string(e->context, &other->shape));
    e->depth--;
}

// A negative length makes the total too short for the other parts. That is just what a shift or a padding
// wants, where it cancels. Anywhere else it would lose elements.
static Sym *room_for_part(Elaborator *e, Sym *length, Sym *total, Sym *longest) {
    if (prove_nonnegative(length)) return length;
    if (!prove_nonnegative(total))
        require_at_launch(
            e,
            apply_pair(e, FN_LE, int_object(e, 0), size_object(e, sym_max(length, sym_scale(longest, -1)))),
            context_format(e->context, "cannot join a part whose length, %s, is negative",
                           sym_string(length)));
    return sym_max(length, sym_int(e->func, 0));
}

static Object *run_concat(const Call *call) {
    Elaborator *e = call->e;
    Builder *b = &e->builder;
    ValueList parts = common_values(e, tiles_argument(call));
    int rank = parts.items[0]->shape.rank,
        axis = to_axis(e, call->arguments[1] ? call->arguments[1] : int_object(e, 0), rank);
    Sym *total = sym_int(e->func, 0), *offset = total, *longest = total;
    FOR_EACH(part, parts) {
        expect_joinable(e, parts.items[0], *part, axis);
        total = sym_add(total, (*part)->shape.lengths[axis]);
        longest = sym_max(longest, (*part)->shape.lengths[axis]);
    }
    Value *places = build_iota(b, total), *result = NULL;
    FOR_EACH(part, parts) {
        Value *start = build_index(b, offset),
              *own = gather_along(e, *part, axis, build_binary(b, FN_SUB, places, start), NULL);
        result = result ? build_select(b, build_place(b, build_binary(b, FN_LT, places, start), rank, axis),
                                       result, own)
                        : own;
        offset = sym_add(offset, room_for_part(e, (*part)->shape.lengths[axis], total, longest));
    }
    return value_object(e, result);
}

Value *insert_axis(Elaborator *e, Value *x, int new_axis) {
    Shape shape = SCALAR_SHAPE;
    int axes[MAX_RANK + 1] = {0};
    for (int axis = 0; axis <= x->shape.rank; axis++) {
        axes[axis] = axis == new_axis ? -1 : axis - (axis > new_axis);
        append_length(e, &shape, axis == new_axis ? sym_int(e->func, 1) : x->shape.lengths[axes[axis]]);
    }
    return build_remap(&e->builder, x, shape, axes);
}

Object *stack_objects(Elaborator *e, Objects items, Object *axis_object) {
    Builder *b = &e->builder;
    ValueList parts = common_values(e, items);
    int rank = parts.items[0]->shape.rank + 1, axis = axis_object ? to_axis(e, axis_object, rank) : 0;
    Value *result = insert_axis(e, parts.items[0], axis);
    Value *places = build_place(b, build_iota(b, sym_int(e->func, parts.count)), rank, axis);
    for (int i = 1; i < parts.count; i++) {
        expect_joinable(e, parts.items[0], parts.items[i], -1);
        Value *is_own = build_binary(b, FN_EQ, places, build_int(b, DT_I64, i));
        result = build_select(b, is_own, insert_axis(e, parts.items[i], axis), result);
    }
    Shape shape = result->shape;
    shape.lengths[axis] = sym_int(e->func, parts.count);
    return value_object(e, build_broadcast(b, result, shape));
}

static Object *run_stack(const Call *call) {
    return stack_objects(call->e, tiles_argument(call), call->arguments[1]);
}

static Object *run_len(const Call *call) {
    const Object *x = call->arguments[0];
    if (x->kind == OBJECT_TUPLE) return int_object(call->e, x->items.count);
    if (rank_of(x) == 0) reject(call->e, "%s has no length", describe(call->e, x));
    return length_object(call->e, x->value->shape.lengths[0]);
}

const Builtin SHAPE_BUILTINS[] = {
    {"reshape", "x shape *", run_reshape, 0},
    {"permute", "x axes *", run_permute, 0},
    {"flip", "x axis?", run_flip, 0},
    {"broadcast_to", "x shape", run_broadcast_to, 0},
    {"concat", "arrays axis?", run_concat, 0},
    {"stack", "arrays axis?", run_stack, 0},
    {"len", "x", run_len, 0},
    {0},
};
