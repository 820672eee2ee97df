// Finds the first few elements of a sort by repeated maxima, where nothing else of the sort is used.
//
// Each element becomes one i64 that orders as the sort does: its key above, and its place, reversed, below.
// The next element is then the largest of those under the last, which is a plain reduction that fuses.
#include "ir/specialize.h"
#include "passes/pipeline.h"

enum { MAX_ROUNDS = 16, PLACE_MASK = INT32_MAX };

// How many leading elements the sort's users can reach; more than MAX_ROUNDS if any is not a gather.
static int64_t rounds_needed(Func *func, const Op *sort, OpList *gathers) {
    int64_t rounds = 1;
    OpList ops = collect_ops(func, sort->parent);
    FOR_EACH(item, ops)
        for (int i = 0; i < (*item)->operand_count; i++) {
            Op *user = *item;
            if (defined_by(user->operands[i], OP_SORT) != sort) continue;
            if (user->code != OP_GATHER || i != ACCESS_SOURCE) return INT64_MAX;
            Sym *coordinates[MAX_RANK];
            shape_coordinates(func, &user->access.shape, coordinates);
            Sym *index = sym_of_element(func, access_indices(user)[sort->sort.axis], coordinates);
            int64_t last = index ? sym_interval(index).high : INT64_MAX;
            if (last >= MAX_ROUNDS) return INT64_MAX;
            if (last >= rounds) rounds = last + 1;
            PUSH(func->context, *gathers, user);
        }
    return rounds;
}

static Value *with_constant(Builder *b, Fn fn, Value *x, int64_t constant) {
    return build_binary(b, fn, x, build_int(b, x->dtype, constant));
}

// Between a float's bits and an integer of the same order, in either direction.
static Value *flip_negatives(Builder *b, Value *bits) {
    return build_binary(b, FN_XOR, bits,
                        with_constant(b, FN_AND, with_constant(b, FN_SHR, bits, 31), INT32_MAX));
}

static Value *in_direction(Builder *b, const Op *sort, Value *key) {
    return sort->sort.descending ? key : build_unary(b, FN_NOT, key);
}

// The lowest bit remembers a negative zero, which must tie with the positive one.
static Value *pack(Builder *b, const Op *sort) {
    Value *x = sort->operands[0], *key = build_convert(b, x, dtype_wide(x->dtype));
    Value *place = with_constant(b, FN_XOR, build_coordinate(b, &x->shape, sort->sort.axis), PLACE_MASK);
    Value *low = with_constant(b, FN_SHL, place, 1);
    if (dtype_is_float(x->dtype)) {
        Value *bits = build_bitcast(b, key, DT_I32),
              *is_negative_zero = with_constant(b, FN_EQ, bits, INT32_MIN);
        Value *ordered = build_select(b, is_negative_zero, build_int(b, DT_I32, 0), flip_negatives(b, bits));
        key = build_select(b, build_binary(b, FN_NE, key, key), build_int(b, DT_I32, INT32_MAX), ordered);
        low = build_binary(b, FN_OR, low, build_convert(b, is_negative_zero, DT_I64));
    }
    return build_binary(
        b, FN_OR, with_constant(b, FN_SHL, build_convert(b, in_direction(b, sort, key), DT_I64), 32), low);
}

static Value *unpack_key(Builder *b, const Op *sort, Value *packed) {
    DType dtype = sort->operands[0]->dtype;
    Value *key = in_direction(b, sort, build_convert(b, with_constant(b, FN_SHR, packed, 32), DT_I32));
    if (!dtype_is_float(dtype)) return build_convert(b, key, dtype);
    Value *sign = with_constant(b, FN_SHL, build_convert(b, packed, DT_I32), 31);
    return build_convert(b, build_bitcast(b, build_binary(b, FN_OR, flip_negatives(b, key), sign), DT_F32),
                         dtype);
}

static Value *select_leaders(Builder *b, const Op *sort, int64_t rounds) {
    int axis = sort->sort.axis;
    Shape shape = sort->operands[0]->shape;
    shape.lengths[axis] = sym_int(b->func, rounds);
    Value *packed = pack(b, sort), *rank = build_coordinate(b, &shape, axis);
    Value *last = build_reduce(b, COMBINE_MAX, packed, 1U << axis), *leaders = last;
    for (int64_t i = 1; i < rounds; i++) {
        Value *rest =
            build_select(b, build_binary(b, FN_LT, packed, last), packed, build_int(b, DT_I64, INT64_MIN));
        last = build_reduce(b, COMBINE_MAX, rest, 1U << axis);
        leaders = build_select(b, with_constant(b, FN_LT, rank, i), leaders, last);
    }
    return build_broadcast(b, leaders, shape);
}

static void select_top(Func *func, Op *sort) {
    Sym *length = sort->operands[0]->shape.lengths[sort->sort.axis];
    DType wide = dtype_wide(sort->operands[0]->dtype);
    OpList gathers = {0};
    int64_t rounds = rounds_needed(func, sort, &gathers);
    if (rounds > MAX_ROUNDS || (wide != DT_F32 && wide != DT_I32) || func->options->portable ||
        !assume_at_most(length, PLACE_MASK))
        return;
    Builder b = builder_before(func, sort);
    Value *leaders = select_leaders(&b, sort, rounds);
    Value *place = with_constant(&b, FN_AND, with_constant(&b, FN_SHR, leaders, 1), PLACE_MASK);
    Value *results[] = {unpack_key(&b, sort, leaders), with_constant(&b, FN_XOR, place, PLACE_MASK)};
    FOR_EACH(item, gathers) {
        Op *gather = *item;
        b = builder_before(func, gather);
        Value *exists =
            build_binary(&b, FN_LT, access_indices(gather)[sort->sort.axis], build_index(&b, length));
        gather->operands[ACCESS_MASK] = build_binary(&b, FN_AND, access_mask(gather), exists);
        gather->operands[ACCESS_SOURCE] = results[access_source(gather)->index];
    }
}

void select_top_k(Func *func) {
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(op, ops)
        if ((*op)->code == OP_SORT) select_top(func, *op);
    remove_dead_code(func, func->body);
}
