// Rewrites the operations whose order matters into forms that every back end has.
//
// A sort becomes a bitonic network in which every comparator points the same way. Partners past the end are
// then skipped, so any length works; ties go by original place, so it is stable. Each stage is elementwise
// over a gather, which lets the same code serve on chip, in private memory and across launches.
#include "passes/pipeline.h"

static void replace_results(Func *func, Op *op, Value *const *values) {
    for (int i = 0; i < op->result_count; i++) replace_uses(func, op->results[i], values[i]);
    op_remove(op);
}

static Value *gather_along(Builder *b, Value *x, int axis, Value *index) {
    Value *indices[MAX_RANK];
    for (int i = 0; i < x->shape.rank; i++)
        indices[i] = i == axis ? index : build_coordinate(b, &x->shape, i);
    return build_gather(b, x, indices, x->shape, NULL, NULL);
}

// NaN is the largest key.
static Value *is_smaller(Builder *b, Value *x, Value *y) {
    Value *less = build_binary(b, FN_LT, x, y);
    if (!dtype_is_float(x->dtype)) return less;
    Value *only_y_is_nan =
        build_binary(b, FN_AND, build_binary(b, FN_EQ, x, x), build_binary(b, FN_NE, y, y));
    return build_binary(b, FN_OR, less, only_y_is_nan);
}

enum { KEYS, PLACES, SORTED_TILES };

// Equal integers cannot be told apart, so their places matter only if they are asked for.
bool sorts_bare_integers(Func *func, const Op *sort) {
    DType dtype = op_result(sort)->dtype;
    return (dtype == DT_I32 || dtype == DT_I64) && !count_uses(func, sort->parent)[sort->results[PLACES]->id];
}

// Orders each element against the one at its position xor `pattern`.
static void compare_and_swap(Builder *b, const Op *sort, Value **tiles, Value *pattern) {
    int axis = sort->sort.axis;
    const Shape *shape = &tiles[KEYS]->shape;
    Value *own = build_coordinate(b, shape, axis), *partner = build_binary(b, FN_XOR, own, pattern);
    Value *other[] = {gather_along(b, tiles[KEYS], axis, partner),
                      gather_along(b, tiles[PLACES], axis, partner)};
    DType wide = dtype_wide(tiles[KEYS]->dtype);
    Value *key = build_convert(b, tiles[KEYS], wide), *other_key = build_convert(b, other[KEYS], wide);
    Value *smaller = is_smaller(b, key, other_key), *larger = is_smaller(b, other_key, key);
    Value *wins = sort->sort.descending ? larger : smaller, *loses = sort->sort.descending ? smaller : larger;
    Value *wins_tie = build_binary(b, FN_AND, build_unary(b, FN_NOT, loses),
                                   build_binary(b, FN_LT, tiles[PLACES], other[PLACES]));
    Value *goes_first = sorts_bare_integers(b->func, sort) ? wins : build_binary(b, FN_OR, wins, wins_tie);
    Value *misplaced = build_binary(b, FN_XOR, goes_first, build_binary(b, FN_LT, own, partner));
    Value *exists = build_binary(b, FN_LT, partner, build_index(b, shape->lengths[axis]));
    Value *swaps = build_binary(b, FN_AND, misplaced, exists);
    for (int i = 0; i < SORTED_TILES; i++) tiles[i] = build_select(b, swaps, other[i], tiles[i]);
}

// The stages that merge sorted runs of 2^level: first a mirror, then ever nearer neighbours.
static Op *merge_runs(Builder *outer, const Op *sort, Value *const *tiles, Value *level) {
    Func *func = outer->func;
    Domain *stages = range_domain(func, sym_value(func, level), sym_int(func, -1), sym_int(func, -1));
    Op *loop = build_loop(outer, stages, SORTED_TILES, tiles);
    Builder b = builder_in(outer, op_body(loop));
    Value *one = build_int(&b, DT_I64, 1), *distance = build_binary(&b, FN_SHL, one, stages->position);
    Value *mirror = build_binary(&b, FN_SUB, build_binary(&b, FN_ADD, distance, distance), one);
    Value *next[] = {op_body(loop)->arguments[KEYS], op_body(loop)->arguments[PLACES]};
    compare_and_swap(&b, sort, next,
                     build_select(&b, build_binary(&b, FN_EQ, stages->position, level), mirror, distance));
    build_yield(&b, SORTED_TILES, next);
    return loop;
}

void lower_sort(Func *func, Op *sort) {
    enum { MAX_LEVELS = 62 };
    Builder outer = builder_before(func, sort);
    Value *x = sort->operands[0];
    Sym *length = x->shape.lengths[sort->sort.axis];
    DType place_type = least_capacity(length) <= INT32_MAX ? DT_I32 : DT_I64;
    Value *places = build_convert(&outer, build_coordinate(&outer, &x->shape, sort->sort.axis), place_type);
    Value *initial[] = {x, build_broadcast(&outer, places, x->shape)};
    Domain *levels = range_domain(func, sym_int(func, 0), sym_int(func, MAX_LEVELS), sym_int(func, 1));
    Op *loop = build_loop(&outer, levels, SORTED_TILES, initial);
    loop->loop.can_stop = true;
    Builder b = builder_in(&outer, op_body(loop));
    Op *merge = merge_runs(&b, sort, op_body(loop)->arguments, levels->position);
    Value *run = build_binary(&b, FN_SHL, build_int(&b, DT_I64, 2), levels->position);
    Value *done = build_binary(&b, FN_LE, build_index(&b, length), run);
    build_yield(&b, SORTED_TILES + 1, (Value *[]){merge->results[KEYS], merge->results[PLACES], done});
    replace_results(func, sort,
                    (Value *[]){loop->results[KEYS], build_convert(&outer, loop->results[PLACES], DT_I64)});
}

// Sorts inside a grid wait for loop_over_long_axes, which knows what is long there.
void lower_long_sorts(Func *func) {
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(item, ops) {
        Op *op = *item;
        if (op->code != OP_SORT || enclosing_op(op, OP_GRID)) continue;
        Sym *length = op->operands[0]->shape.lengths[op->sort.axis];
        if (bound_length(length, longest_sort(func->target)) == INT64_MAX) lower_sort(func, op);
    }
}

static Value *flip(Builder *b, Value *x, int axis) {
    Value *last = build_index(b, sym_offset(x->shape.lengths[axis], -1));
    return gather_along(b, x, axis, build_binary(b, FN_SUB, last, build_coordinate(b, &x->shape, axis)));
}

static void lower_reverse_scan(Func *func, Op *scan) {
    int axis = __builtin_ctz(scan->fold.axes);
    Builder b = builder_before(func, scan);
    Mapping mapping = {.func = func};
    Op *forward = clone_op(&b, scan, &mapping);
    forward->fold.reverse = false;
    Builder before = builder_before(func, forward);
    Value **results = NEW_ARRAY(func->context, Value *, scan->result_count);
    for (int i = 0; i < scan->result_count; i++) {
        forward->operands[i] = flip(&before, scan->operands[i], axis);
        results[i] = flip(&b, forward->results[i], axis);
    }
    replace_results(func, scan, results);
}

static bool stays_a_sort(Func *func, const Op *sort) {
    OpList ops = collect_ops(func, op_body(enclosing_op(sort, OP_GRID)));
    FOR_EACH(op, ops)
        if ((*op)->code == OP_DOT && func->target->kind != TARGET_CPU) return false;
    return sorts_bare_integers(func, sort);
}

void lower_orderings(Func *func) {
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(op, ops) {
        if ((*op)->code == OP_SORT && !stays_a_sort(func, *op)) lower_sort(func, *op);
        if ((*op)->code == OP_SCAN && (*op)->fold.reverse) lower_reverse_scan(func, *op);
    }
}

// Reducing the last axis first keeps row-major order.
static void split_reduction(Func *func, Op *reduce) {
    while (__builtin_popcount(reduce->fold.axes) > 1) {
        int last = 31 - __builtin_clz(reduce->fold.axes);
        Builder b = builder_before(func, reduce);
        Mapping mapping = {.func = func};
        Op *inner = clone_op(&b, reduce, &mapping);
        inner->fold.axes = 1U << last;
        reduce->fold.axes &= ~inner->fold.axes;
        for (int i = 0; i < reduce->result_count; i++) {
            inner->results[i]->shape = inner->operands[i]->shape;
            inner->results[i]->shape.lengths[last] = sym_int(func, 1);
            reduce->operands[i] = inner->results[i];
        }
    }
}

void split_ordered_reductions(Func *func) {
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(op, ops)
        if ((*op)->code == OP_REDUCE && !(*op)->fold.commutes) split_reduction(func, *op);
}
