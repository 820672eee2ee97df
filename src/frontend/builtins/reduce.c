// Reductions, scans and sorting.
#include "frontend/builtins/builtins.h"

#include "ir/specialize.h"

// Reductions

static Object *reduced_object(const Call *call, Value *kept, unsigned axes, int keepdims_index) {
    return value_object(
        call->e, flag_argument(call, keepdims_index) ? kept : build_drop_axes(&call->e->builder, kept, axes));
}

Value *reduce_all(Elaborator *e, Combine combine, Value *x) {
    unsigned axes = to_axes(e, NULL, x->shape.rank);
    return build_drop_axes(&e->builder, build_reduce(&e->builder, combine, x, axes), axes);
}

static Object *run_reduction(const Call *call) {
    Elaborator *e = call->e;
    Combine combine = (Combine)call->builtin->variant;
    Value *x = combine == COMBINE_AND || combine == COMBINE_OR ? to_dtype(e, call->arguments[0], DT_BOOL)
                                                               : to_wide(e, call->arguments[0]);
    unsigned axes = to_axes(e, call->arguments[1], x->shape.rank);
    return reduced_object(call, build_reduce(&e->builder, combine, x, axes), axes, 2);
}

// `max` and `min` are Python's on several scalars, and NumPy's on one tile.
static Object *run_extreme(const Call *call) {
    Elaborator *e = call->e;
    bool is_max = call->builtin->variant == COMBINE_MAX, is_tuple = call->arguments[0]->kind == OBJECT_TUPLE;
    if (call->rest.count == 0 && !is_tuple) return run_reduction(call);
    // Only the function could mean a comparison: `x.max(1)` names an axis, as `x.sum(1)` does.
    bool is_method_call = call->expr && call->expr->left->kind == EXPR_ATTRIBUTE;
    if (is_method_call && call->rest.count == 1 && !call->arguments[1] && rank_of(call->arguments[0])) {
        Call along = *call;
        along.arguments[1] =
            call->rest.items[0].object->kind == OBJECT_NONE ? NULL : call->rest.items[0].object;
        return run_reduction(&along);
    }
    Objects items = {0};
    append_items(e, &items, call->arguments[0]);
    FOR_EACH(argument, call->rest) PUSH(e->context, items, argument->object);
    if (items.count == 0 || call->arguments[1] || call->arguments[2])
        reject(e, "`%s` takes either one tile with `axis=`, or several scalars", call->builtin->name);
    Object *result = items.items[0];
    FOR_EACH(item, items) {
        if (rank_of(expect_numeric(e, *item)))
            reject(e,
                   "`%s` of a tile and a second value is ambiguous: write `axis=%s` to reduce, or `%s` to "
                   "compare elements",
                   call->builtin->name,
                   items.count > 1 && items.items[1]->kind == OBJECT_INT ? constant_text(e, items.items[1])
                                                                         : "0",
                   is_max ? "maximum" : "minimum");
        if (item > items.items) result = apply_pair(e, is_max ? FN_MAX : FN_MIN, result, *item);
    }
    return result;
}

static Object *run_mean(const Call *call) {
    Elaborator *e = call->e;
    Builder *b = &e->builder;
    DType dtype = dtype_of(expect_numeric(e, call->arguments[0])) == DT_F64 ? DT_F64 : DT_F32;
    Value *x = to_dtype(e, call->arguments[0], dtype);
    unsigned axes = to_axes(e, call->arguments[1], x->shape.rank);
    Object *count = int_object(e, 1);
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axes >> axis & 1) count = apply_pair(e, FN_MUL, count, length_object(e, x->shape.lengths[axis]));
    Value *total = build_reduce(b, COMBINE_SUM, x, axes);
    return reduced_object(call, build_binary(b, FN_DIV, total, to_dtype(e, count, dtype)), axes, 2);
}

// A fused formula's loops correct their own drift, unless `strict` forbids it. A row is added up in many
// lanes.
static Object *run_mean_may_drift(const Call *call) {
    enum { SHORT_COLUMN = 64, SHORT_ROW = 32768 };
    Elaborator *e = call->e;
    if (!e->in_grid && !e->func->options->strict && !e->func->options->no_fusion)
        return bool_object(e, false);
    const Shape *shape = &to_wide(e, call->arguments[0])->shape;
    unsigned axes = to_axes(e, call->arguments[1], shape->rank);
    Sym *count = sym_int(e->func, 1);
    for (int axis = 0; axis < shape->rank; axis++)
        if (axes >> axis & 1) count = sym_mul(count, shape->lengths[axis]);
    bool is_row = axes << 1 == 1u << shape->rank;
    return bool_object(e, !assume_at_most(count, is_row ? SHORT_ROW : SHORT_COLUMN));
}

// Whether `own` beats `other` when it has the lower place.
static Value *wins_from_ahead(Builder *b, bool is_max, Value *own, Value *other) {
    Value *at_least = is_max ? build_binary(b, FN_LE, other, own) : build_binary(b, FN_LE, own, other);
    return dtype_is_float(own->dtype) ? build_binary(b, FN_OR, at_least, build_binary(b, FN_NE, own, own))
                                      : at_least;
}

// Places are compared as unsigned, so that the identity's -1 loses every tie.
static Object *run_argument_extreme(const Call *call) {
    Elaborator *e = call->e;
    Builder *b = &e->builder;
    bool is_max = call->builtin->variant == COMBINE_MAX;
    Value *x = to_wide(e, call->arguments[0]);
    unsigned axes = to_axes(e, call->arguments[1], x->shape.rank);
    if (axes == 0) return value_object(e, build_broadcast(b, build_int(b, DT_I64, 0), x->shape));
    Value *places = build_broadcast(b, build_convert(b, flat_index(e, &x->shape, axes), DT_U64), x->shape);
    Value *identities[] = {
        build_const(b, x->dtype, combine_identity((Combine)call->builtin->variant, x->dtype)), NULL};
    identities[1] = build_int(b, DT_U64, -1);
    Op *fold = build_custom_fold(b, OP_REDUCE, 2, (Value *[]){x, places}, identities, axes);
    fold->fold.commutes = true;

    Builder step = builder_in(b, op_body(fold));
    Value **pair = op_body(fold)->arguments;
    Value *is_ahead = build_binary(&step, FN_LT, pair[1], pair[3]),
          *holds = wins_from_ahead(&step, is_max, pair[0], pair[2]);
    Value *overtakes = build_unary(&step, FN_NOT, wins_from_ahead(&step, is_max, pair[2], pair[0]));
    Value *wins = build_select(&step, is_ahead, holds, overtakes), *winner[2];
    for (int i = 0; i < 2; i++) winner[i] = build_select(&step, wins, pair[i], pair[2 + i]);
    build_yield(&step, 2, winner);
    return reduced_object(call, build_convert(b, fold->results[1], DT_I64), axes, 2);
}

// Scans

static int scan_axis(const Call *call, Object *axis, int rank) {
    if (axis) return to_axis(call->e, axis, rank);
    if (rank != 1) reject(call->e, "`%s` of a tile of rank %d needs `axis=`", call->builtin->name, rank);
    return 0;
}

static Object *run_cumulative(const Call *call) {
    Value *x = to_wide(call->e, call->arguments[0]);
    int axis = scan_axis(call, call->arguments[1], x->shape.rank);
    return value_object(call->e, build_scan(&call->e->builder, (Combine)call->builtin->variant, x, axis,
                                            flag_argument(call, 2)));
}

// The user's own step

static ValueList fold_operands(Elaborator *e, Object *xs) {
    Objects items = {0};
    append_items(e, &items, xs);
    if (items.count == 0 || items.count > LIMIT_PARAMETERS)
        reject(e, "expected a tile, or a tuple of 1 to %d tiles", LIMIT_PARAMETERS);
    ValueList values = {0};
    FOR_EACH(item, items) PUSH(e->context, values, to_wide(e, *item));
    Shape shape = broadcast_together(e, values.count, values.items);
    FOR_EACH(value, values) *value = build_broadcast(&e->builder, *value, shape);
    return values;
}

static Object *packed_like(Elaborator *e, const Object *xs, Value *const *values, int count) {
    Objects items = {0};
    for (int i = 0; i < count; i++) PUSH(e->context, items, value_object(e, values[i]));
    return xs->kind == OBJECT_TUPLE ? tuple_object(e, items) : items.items[0];
}

// One scalar for each operand, of its type.
static Value **scalars_for(Elaborator *e, Object *given, ValueList operands, const char *role) {
    Objects items = {0};
    append_items(e, &items, given);
    if (items.count != operands.count)
        reject(e, "%s must give %d values, one for each tile, but gives %d", role, operands.count,
               items.count);
    Value **scalars = NEW_ARRAY(e->context, Value *, items.count);
    for (int i = 0; i < items.count; i++) {
        scalars[i] = to_stored(e, items.items[i], operands.items[i]->dtype);
        if (!is_scalar(scalars[i]))
            reject(e, "%s must give scalars, but gives %s", role, describe(e, items.items[i]));
    }
    return scalars;
}

static void build_step(const Call *call, Op *fold, ValueList operands) {
    Elaborator *e = call->e;
    Block *outer = e->builder.block, *block = op_body(fold);
    bool was_in_fold = e->in_fold;
    e->builder.block = block;
    e->in_fold = true;
    Arguments arguments = {0};
    for (int first = 0; first < block->argument_count; first += operands.count)
        PUSH(e->context, arguments,
             (Argument){NULL, packed_like(e, call->arguments[1], block->arguments + first, operands.count),
                        call->locations[0]});
    Value **results = scalars_for(e, call_object(e, call->arguments[0], arguments), operands, "the step");
    FOR_EACH_OP(op, block) {
        if (op->code == OP_CONST || op->code == OP_INDEX || (op->code == OP_MAP && is_scalar(op_result(op))))
            continue;
        reject_with_fix(e, "read what it needs before the call, and use `unroll` for a loop",
                        "the step of `%s` can hold only arithmetic on scalars", call->builtin->name);
    }
    build_yield(&e->builder, operands.count, results);
    e->in_fold = was_in_fold;
    e->builder.block = outer;
}

static Object *run_reduce(const Call *call) {
    Elaborator *e = call->e;
    ValueList operands = fold_operands(e, call->arguments[1]);
    unsigned axes = to_axes(e, call->arguments[3], operands.items[0]->shape.rank);
    Value **identities = scalars_for(e, call->arguments[2], operands, "`init`");
    if (axes == 0) return packed_like(e, call->arguments[1], operands.items, operands.count);
    Op *fold = build_custom_fold(&e->builder, OP_REDUCE, operands.count, operands.items, identities, axes);
    build_step(call, fold, operands);
    for (int i = 0; i < operands.count; i++)
        operands.items[i] = reduced_object(call, fold->results[i], axes, 4)->value;
    return packed_like(e, call->arguments[1], operands.items, operands.count);
}

static Object *run_scan(const Call *call) {
    Elaborator *e = call->e;
    ValueList operands = fold_operands(e, call->arguments[1]);
    int axis = scan_axis(call, call->arguments[2], operands.items[0]->shape.rank);
    Op *fold = build_custom_fold(&e->builder, OP_SCAN, operands.count, operands.items, NULL, 1U << axis);
    fold->fold.reverse = flag_argument(call, 3);
    build_step(call, fold, operands);
    return packed_like(e, call->arguments[1], fold->results, operands.count);
}

// Order. Widening is exact, so the values come back in their own type.

static Op *sort_along(const Call *call, int axis_place, bool descending) {
    Elaborator *e = call->e;
    Object *axis = call->arguments[axis_place];
    Value *x = to_wide(e, call->arguments[0]);
    if (call->nones >> axis_place & 1)
        x = reshape_to_equal_size(e, x, shape_1d(shape_size(e->func, &x->shape)));
    return build_sort(&e->builder, x, to_axis(e, axis ? axis : int_object(e, -1), x->shape.rank), descending);
}

static Object *run_sort(const Call *call) {
    Op *sort = sort_along(call, 1, flag_argument(call, 2));
    Object *result = value_object(call->e, sort->results[call->builtin->variant]);
    return call->builtin->variant ? result : convert(call->e, result, dtype_of(call->arguments[0]));
}

static Object *run_topk(const Call *call) {
    Elaborator *e = call->e;
    Builder *b = &e->builder;
    Sym *count = to_length(e, call->arguments[1], call->locations[1]);
    if (sym_is_int(count) && count->constant < 0) reject(e, "`k` cannot be negative");
    Op *sort = sort_along(call, 2, true);
    DType wide = sort->results[0]->dtype, own = dtype_of(call->arguments[0]);
    Value *first = build_iota(b, count),
          *lowest = build_convert(b, build_const(b, own, scalar_lowest(own)), wide);
    Object *values = value_object(e, gather_along(e, sort->results[0], sort->sort.axis, first, lowest));
    Object *places =
        value_object(e, gather_along(e, sort->results[1], sort->sort.axis, first, build_int(b, DT_I64, -1)));
    return pair_object(e, convert(e, values, own), places);
}

const Builtin REDUCE_BUILTINS[] = {
    {"sum", "x axis? keepdims?", run_reduction, COMBINE_SUM},
    {"prod", "x axis? keepdims?", run_reduction, COMBINE_PROD},
    {"any", "x axis? keepdims?", run_reduction, COMBINE_OR},
    {"all", "x axis? keepdims?", run_reduction, COMBINE_AND},
    {"max", "x * axis? keepdims?", run_extreme, COMBINE_MAX},
    {"min", "x * axis? keepdims?", run_extreme, COMBINE_MIN},
    {"mean", "x axis? keepdims?", run_mean, 0},
    {"_mean_may_drift", "x axis?", run_mean_may_drift, 0},
    {"argmax", "x axis? keepdims?", run_argument_extreme, COMBINE_MAX},
    {"argmin", "x axis? keepdims?", run_argument_extreme, COMBINE_MIN},
    {"reduce", "f xs init axis? keepdims?", run_reduce, 0},
    {"cumsum", "x axis? reverse?", run_cumulative, COMBINE_SUM},
    {"cumprod", "x axis? reverse?", run_cumulative, COMBINE_PROD},
    {"scan", "f xs axis? reverse?", run_scan, 0},
    {"sort", "x axis? descending?", run_sort, 0},
    {"argsort", "x axis? descending?", run_sort, 1},
    {"topk", "x k axis?", run_topk, 0},
    {0},
};
