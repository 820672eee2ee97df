// Turns each sort of keys up to 32 bits into one of distinct integers, and does no more of it than is used.
//
// Each element becomes one i64 that is larger if it comes earlier: its key above, and its place, reversed,
// below. distinct.c then orders those.
#include "ir/specialize.h"
#include "passes/pipeline.h"
#include "passes/stages.h"
enum { PLACE_MASK = INT32_MAX, LONGEST_HEAD = 1024 };

int64_t head_needed(Func *func, const Op *sort, OpList *gathers) {
    int64_t head = 1;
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
            if (last >= LONGEST_HEAD) return INT64_MAX;
            if (last >= head) head = last + 1;
            PUSH(func->context, *gathers, user);
        }
    return head;
}

// Between a float's bits and an integer of the same order, in either direction.
static Value *flip_negatives(Builder *b, Value *bits) {
    return build_binary(b, FN_XOR, bits,
                        with_constant(b, FN_AND, with_constant(b, FN_SHR, bits, 31), INT32_MAX));
}

static Value *in_direction(Builder *b, const Op *sort, Value *key) {
    return sort->sort.descending ? key : build_unary(b, FN_NOT, key);
}

Value *packed_place(Builder *b, const Shape *shape, int axis, int64_t place_mask) {
    return with_constant(b, FN_SHL, with_constant(b, FN_XOR, build_coordinate(b, shape, axis), place_mask),
                         1);
}

// The lowest bit remembers a negative zero, which must tie with the positive one.
static Value *pack(Builder *b, const Op *sort) {
    Value *x = sort->operands[0], *key = build_convert(b, x, dtype_wide(x->dtype));
    Value *low = packed_place(b, &x->shape, sort->sort.axis, PLACE_MASK);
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

Value *place_of_packed(Builder *b, Value *packed, int64_t place_mask) {
    return with_constant(b, FN_XOR, with_constant(b, FN_AND, with_constant(b, FN_SHR, packed, 1), place_mask),
                         place_mask);
}

static void simplify_sort(Func *func, Op *sort) {
    int axis = sort->sort.axis;
    Sym *length = sort->operands[0]->shape.lengths[axis];
    DType wide = dtype_wide(sort->operands[0]->dtype);
    if ((wide != DT_F32 && wide != DT_I32) || func->options->portable || !assume_at_most(length, PLACE_MASK))
        return;
    OpList gathers = {0};
    int64_t head = head_needed(func, sort, &gathers);
    Builder b = builder_before(func, sort);
    Value *packed = pack(&b, sort);
    packed = head == INT64_MAX ? sort_distinct(&b, packed, axis)
                               : largest_distinct(&b, packed, axis, head, PLACE_MASK);
    replace_uses(func, sort->results[0], unpack_key(&b, sort, packed));
    replace_uses(func, sort->results[1], place_of_packed(&b, packed, PLACE_MASK));
    for (int i = 0; i < gathers.count && head != INT64_MAX; i++) {
        Op *gather = gathers.items[i];
        b = builder_before(func, gather);
        Value *exists = build_binary(&b, FN_LT, access_indices(gather)[axis], build_index(&b, length));
        gather->operands[ACCESS_MASK] = build_binary(&b, FN_AND, access_mask(gather), exists);
    }
}

void simplify_sorts(Func *func) {
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(op, ops)
        if ((*op)->code == OP_SORT) simplify_sort(func, *op);
    remove_dead_code(func, func->body);
}
