// Sorts keys that sorts.c cannot pack beside their places by two stable sorts of i32: on the low halves, and
// then on the high.
#include "passes/pipeline.h"
#include "passes/stages.h"

// An i64 that orders as the key does. NaN is the largest, and the zeros tie.
static Value *ordered_bits(Builder *b, Value *x) {
    if (x->dtype == DT_I64) return x;
    Value *bits = build_bitcast(b, x, DT_I64);
    if (x->dtype == DT_U64) return with_constant(b, FN_XOR, bits, INT64_MIN);
    Value *size = with_constant(b, FN_AND, bits, INT64_MAX);
    Value *ordered = build_select(b, with_constant(b, FN_LT, bits, 0), build_unary(b, FN_NEG, size), size);
    return build_select(b, build_binary(b, FN_NE, x, x), build_int(b, DT_I64, INT64_MAX), ordered);
}

static Value *places_by(Builder *b, const Op *sort, Value *keys) {
    return build_sort(b, keys, sort->sort.axis, sort->sort.descending)->results[1];
}

static Value *places_by_low_half(Builder *b, const Op *sort, Value *bits) {
    return places_by(b, sort, with_constant(b, FN_XOR, build_convert(b, bits, DT_I32), INT32_MIN));
}

static Value *in_order(Builder *b, const Op *sort, Value *x, Value *places) {
    return take_along(b, x, &x->shape, sort->sort.axis, places, NULL);
}

static Value *sorted_places(Builder *b, const Op *sort) {
    Value *x = sort->operands[0];
    if (x->dtype == DT_U32) return places_by_low_half(b, sort, x);
    Value *bits = ordered_bits(b, x), *first = places_by_low_half(b, sort, bits);
    Value *high = build_convert(b, with_constant(b, FN_SHR, bits, 32), DT_I32);
    return in_order(b, sort, first, places_by(b, sort, in_order(b, sort, high, first)));
}

// On chip, a GPU's one network beats two, and a CPU's radix sort takes an i64 that needs no places.
static bool is_better_in_halves(const Builder *b, const Op *sort) {
    const Target *target = b->func->target;
    Value *x = sort->operands[0];
    if (x->dtype != DT_U32 && dtype_bits(x->dtype) != 64) return false;
    if (is_longer(b, x, sort->sort.axis, longest_sort(target))) return true;
    return target->kind == TARGET_CPU && !b->func->options->portable && !sorts_bare_integers(b->func, sort) &&
           bound_length(x->shape.lengths[sort->sort.axis], longest_sort(target)) != INT64_MAX;
}

void split_wide_sorts(Func *func) {
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(item, ops) {
        Op *sort = *item;
        Builder b = builder_before(func, sort);
        if (sort->code != OP_SORT || !is_better_in_halves(&b, sort)) continue;
        Value *places = sorted_places(&b, sort);
        replace_uses(func, sort->results[0], in_order(&b, sort, sort->operands[0], places));
        replace_uses(func, sort->results[1], places);
        op_remove(sort);
    }
}
