// Built-in functions that make tiles from nothing.
#include "frontend/builtins/builtins.h"

enum { FILL_EMPTY = -1 }; // the other variants are the fill itself

static DType dtype_argument(const Call *call, int index, DType absent) {
    return call->arguments[index] ? expect_dtype(call->e, call->arguments[index]) : absent;
}

static Object *filled_object(const Call *call, Value *fill, Freshness freshness) {
    Elaborator *e = call->e;
    Shape shape = to_shape(e, call->arguments[0], call->locations[0]);
    for (int axis = 0; axis < shape.rank; axis++)
        if (sym_is_int(shape.lengths[axis]) && shape.lengths[axis]->constant < 0)
            shape.lengths[axis] = sym_int(e->func, 0);
    if (!fits_shape(e, &fill, &shape))
        reject(e, "the shape %s does not broadcast to %s", shape_string(e->context, &fill->shape),
               shape_string(e->context, &shape));
    return make_object(e, (Object){.kind = OBJECT_VALUE,
                                   .value = build_broadcast(&e->builder, fill, shape),
                                   .freshness = freshness});
}

static Object *run_uniform(const Call *call) {
    int variant = call->builtin->variant;
    if (call->arguments[1] && call->arguments[1]->kind != OBJECT_DTYPE && is_numeric(call->arguments[1]))
        reject_with_fix(call->e, context_format(call->e->context, "write `%s((M, N))`", call->builtin->name),
                        "a shape is one tuple");
    Value *fill =
        build_int(&call->e->builder, dtype_argument(call, 1, DT_F32), variant == FILL_EMPTY ? 0 : variant);
    return filled_object(call, fill, variant == FILL_EMPTY ? FRESH_EMPTY : FRESH_FILLED);
}

static Object *run_full(const Call *call) {
    Object *fill = expect_numeric(call->e, call->arguments[1]);
    DType dtype = dtype_argument(call, 2, dtype_of(fill) == DT_BOOL ? DT_BOOL : DT_F32);
    return filled_object(call, to_dtype(call->e, fill, dtype), FRESH_FILLED);
}

static Object *run_arange(const Call *call) {
    Elaborator *e = call->e;
    Object *start = call->arguments[1] ? call->arguments[0] : NULL, *stop = call->arguments[start ? 1 : 0],
           *step = call->arguments[2];
    for (int i = 0; i < 3; i++)
        if (call->arguments[i]) to_bound(e, call->arguments[i], "an argument of `arange`");
    Object *count = start ? apply_pair(e, FN_SUB, stop, start) : stop;
    if (step) count = apply_pair(e, FN_CEIL_DIV, count, step);
    if (count->kind == OBJECT_INT && count->integer < 0) count = int_object(e, 0);
    Object *result = value_object(e, build_iota(&e->builder, to_length(e, count, e->builder.location)));
    if (step) result = apply_pair(e, FN_MUL, result, step);
    if (start) result = apply_pair(e, FN_ADD, start, result);
    return convert(e, result, dtype_argument(call, 3, DT_I64));
}

static void collect_elements(Elaborator *e, Object *x, const Shape *shape, int axis, Objects *elements) {
    if ((x->kind == OBJECT_TUPLE) != (axis < shape->rank) ||
        (x->kind == OBJECT_TUPLE && x->items.count != shape->lengths[axis]->constant))
        reject(e, "the lists of an `array` must all have one length");
    if (x->kind != OBJECT_TUPLE) {
        PUSH(e->context, *elements, expect_numeric(e, x));
        return;
    }
    FOR_EACH(item, x->items) collect_elements(e, *item, shape, axis + 1, elements);
}

static Object *stack_nested(Elaborator *e, Object *x, DType dtype) {
    if (x->kind != OBJECT_TUPLE) return value_object(e, to_dtype(e, x, dtype));
    Objects items = {0};
    FOR_EACH(item, x->items) PUSH(e->context, items, stack_nested(e, *item, dtype));
    return stack_objects(e, items, NULL);
}

static Object *run_array(const Call *call) {
    Elaborator *e = call->e;
    Object *nested = call->arguments[0];
    Shape shape = SCALAR_SHAPE;
    for (const Object *level = nested; level && level->kind == OBJECT_TUPLE;
         level = level->items.count ? level->items.items[0] : NULL)
        append_length(e, &shape, sym_int(e->func, level->items.count));
    Objects elements = {0};
    collect_elements(e, nested, &shape, 0, &elements);
    bool all_bool = elements.count > 0;
    FOR_EACH(element, elements) all_bool &= dtype_of(*element) == DT_BOOL;
    DType dtype = dtype_argument(call, 1, all_bool ? DT_BOOL : DT_F32);
    if (!is_constant(nested)) return stack_nested(e, nested, dtype);
    Scalar *scalars = NEW_ARRAY(e->context, Scalar, elements.count + 1);
    for (int i = 0; i < elements.count; i++) scalars[i] = constant_scalar(e, elements.items[i], dtype);
    e->steps += elements.count / 4;
    return value_object(e, build_array(&e->builder, dtype, shape, scalars));
}

Value *flat_index(Elaborator *e, const Shape *shape, unsigned axes) {
    Builder *b = &e->builder;
    Value *index = NULL;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!(axes >> axis & 1)) continue;
        Value *own = build_coordinate(b, shape, axis);
        index = index
                    ? build_binary(b, FN_ADD,
                                   build_binary(b, FN_MUL, index, build_index(b, shape->lengths[axis])), own)
                    : own;
    }
    return index ? index : build_int(b, DT_I64, 0);
}

static Object *run_numbered(const Call *call) {
    Shape shape = to_shape(call->e, call->arguments[0], call->locations[0]);
    return value_object(call->e, flat_index(call->e, &shape, ~0U));
}

static Object *run_next_seed(const Call *call) {
    Elaborator *e = call->e;
    if (!e->makes_test_tensor)
        reject_with_fix(e, "in a kernel, use `rand(seed, index)`",
                        "`randn`, `randint` and `randperm` work only in `@check` and `@bench`");
    uint64_t key[] = {e->seed, e->stream++};
    return int_object(e, hash_text((const char *)key, sizeof key));
}

const Builtin CREATE_BUILTINS[] = {
    {"empty", "shape dtype?", run_uniform, FILL_EMPTY},
    {"zeros", "shape dtype?", run_uniform, 0},
    {"ones", "shape dtype?", run_uniform, 1},
    {"full", "shape fill_value dtype?", run_full, 0},
    {"arange", "start stop? step? dtype?", run_arange, 0},
    {"array", "object dtype?", run_array, 0},
    {"_numbered", "shape", run_numbered, 0},
    {"_next_seed", "", run_next_seed, 0},
    {0},
};
