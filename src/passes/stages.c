#include "passes/stages.h"

#include "ir/specialize.h"

static const char STAGE_REASON[] = "a long axis is worked on in stages";

bool is_stage(const Value *tensor) {
    return defined_by(tensor, OP_ALLOC) && tensor->op->message == STAGE_REASON;
}

// Indices into something of rank `rank`: `index` along `axis`, and the coordinates of `shape` elsewhere.
static void index_along(Builder *b, int rank, const Shape *shape, int axis, Value *index, Value **indices) {
    for (int i = 0; i < rank; i++)
        indices[i] = i == axis ? index : build_coordinate(b, shape, i < axis ? i : i + shape->rank - rank);
}

Value *take_along(Builder *b, Value *x, const Shape *shape, int axis, Value *index, Value *fill) {
    Value *indices[MAX_RANK];
    index_along(b, x->shape.rank, shape, axis, index, indices);
    return build_gather(b, x, indices, *shape, NULL, fill);
}

Value *build_stage(Builder *b, DType dtype, const Shape *shape) {
    Value *memory = build_alloc(b, dtype, *shape);
    memory->op->message = STAGE_REASON;
    return memory;
}

Value *store_stage(Builder *b, Value *x, const Shape *shape, int axis, Value *index) {
    Value *memory = build_stage(b, x->dtype, shape), *indices[MAX_RANK];
    index_along(b, shape->rank, &x->shape, axis, index, indices);
    build_store(b, memory, indices, x->shape, NULL, x);
    return memory;
}

Value *kept(Builder *b, Value *x, int axis) {
    return build_load_all(b, store_stage(b, x, &x->shape, axis, build_coordinate(b, &x->shape, axis)));
}

Shape with_length(Shape shape, int axis, Sym *length) {
    shape.lengths[axis] = length;
    return shape;
}

Value *in_groups(Builder *b, Value *x, int axis, int64_t size, Value *fill, Value **place) {
    Shape shape = with_length(x->shape, axis, sym_ceil_div(x->shape.lengths[axis], sym_int(b->func, size)));
    for (int i = shape.rank++; i > axis + 1; i--) shape.lengths[i] = shape.lengths[i - 1];
    shape.lengths[axis + 1] = sym_int(b->func, size);
    *place = build_binary(b, FN_ADD, with_constant(b, FN_MUL, build_coordinate(b, &shape, axis), size),
                          build_coordinate(b, &shape, axis + 1));
    return take_along(b, x, &shape, axis, *place, fill);
}

bool is_longer(const Builder *b, const Value *x, int axis, int64_t bound) {
    return !enclosing_op(b->before, OP_GRID) && x->shape.rank < MAX_RANK &&
           assume_at_least(x->shape.lengths[axis], bound + 1);
}

Value *with_constant(Builder *b, Fn fn, Value *x, int64_t constant) {
    return build_binary(b, fn, x, build_int(b, x->dtype, constant));
}
