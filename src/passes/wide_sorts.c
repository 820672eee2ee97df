// Sorts keys that sorts.c cannot pack beside their places by two stable sorts of i32: on the low halves, and
// then on the high. The first few of a long row take two selections instead.
#include "ir/specialize.h"
#include "passes/pipeline.h"
#include "passes/stages.h"

// What is left of 64 bits beside a low half, a flag and the unused lowest bit.
enum { PLACE_BITS = 30, PLACE_MASK = (1 << PLACE_BITS) - 1 };

// An i64 that orders as the key does. NaN is the largest, and the zeros tie.
static Value *ordered_bits(Builder *b, Value *x) {
    if (x->dtype == DT_I64) return x;
    if (x->dtype == DT_U32) return build_convert(b, x, DT_I64);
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
    return take_along(b, x, &places->shape, sort->sort.axis, places, NULL);
}

static Value *sorted_places(Builder *b, const Op *sort) {
    Value *x = sort->operands[0];
    if (x->dtype == DT_U32) return places_by_low_half(b, sort, x);
    Value *bits = ordered_bits(b, x), *first = places_by_low_half(b, sort, bits);
    Value *high = build_convert(b, with_constant(b, FN_SHR, bits, 32), DT_I32);
    return in_order(b, sort, first, places_by(b, sort, in_order(b, sort, high, first)));
}

// Of `packed`, which has at least that many.
static Value *largest(Builder *b, Value *packed, int axis, int64_t count, int64_t first) {
    Shape shape = with_length(packed->shape, axis, sym_int(b->func, count - first));
    return take_along(b, largest_distinct(b, packed, axis, count, PLACE_MASK), &shape, axis,
                      with_constant(b, FN_ADD, build_coordinate(b, &shape, axis), first), NULL);
}

// The last high half that is needed is the edge. Every key above it is taken, and of those on it, the ones
// with the largest low halves. A stable sort on the high halves then orders them.
static Value *leading_places(Builder *b, const Op *sort, int64_t count) {
    int axis = sort->sort.axis;
    Value *bits = ordered_bits(b, sort->operands[0]);
    if (!sort->sort.descending) bits = build_unary(b, FN_NOT, bits);
    Value *place = packed_place(b, &bits->shape, axis, PLACE_MASK);
    Value *high = with_constant(b, FN_AND, bits, ~(int64_t)UINT32_MAX);
    Value *edge = largest(b, build_binary(b, FN_OR, high, place), axis, count, count - 1);
    edge = with_constant(b, FN_AND, edge, ~(int64_t)UINT32_MAX);

    Value *low = with_constant(b, FN_SHL, with_constant(b, FN_AND, bits, UINT32_MAX), PLACE_BITS + 1);
    low = build_binary(b, FN_OR, low, place);
    Value *others = build_select(b, build_binary(b, FN_EQ, high, edge),
                                 with_constant(b, FN_OR, low, INT64_MIN), build_int(b, DT_I64, INT64_MIN));
    Value *chosen = build_select(b, build_binary(b, FN_LT, edge, high), low, others);
    Value *places = place_of_packed(b, largest(b, chosen, axis, count, 0), PLACE_MASK);
    Value *keys = with_constant(b, FN_SHR, in_order(b, sort, bits, places), 32);
    return in_order(b, sort, places, build_sort(b, build_convert(b, keys, DT_I32), axis, true)->results[1]);
}

// How many leading elements are used, if they are a small part of the row; else 0.
static int64_t short_head(Func *func, const Op *sort) {
    enum { LEAST_RATIO = 16 };
    Sym *length = sort->operands[0]->shape.lengths[sort->sort.axis];
    int64_t head = func->options->portable ? INT64_MAX : head_needed(func, sort, &(OpList){0});
    bool is_short = head != INT64_MAX && assume_at_least(length, LEAST_RATIO * head) &&
                    assume_at_most(length, PLACE_MASK);
    return is_short ? head : 0;
}

// On chip, a GPU's one network beats two, and a CPU's radix sort takes an i64 that needs no places.
static bool is_better_in_halves(const Builder *b, const Op *sort) {
    const Target *target = b->func->target;
    Value *x = sort->operands[0];
    if (is_longer(b, x, sort->sort.axis, longest_sort(target))) return true;
    return target->kind == TARGET_CPU && !b->func->options->portable && !sorts_bare_integers(b->func, sort) &&
           bound_length(x->shape.lengths[sort->sort.axis], longest_sort(target)) != INT64_MAX;
}

void split_wide_sorts(Func *func) {
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(item, ops) {
        Op *sort = *item;
        Builder b = builder_before(func, sort);
        if (sort->code != OP_SORT) continue;
        DType dtype = sort->operands[0]->dtype;
        if (dtype != DT_U32 && dtype_bits(dtype) != 64) continue;
        int64_t head = short_head(func, sort);
        if (!head && !is_better_in_halves(&b, sort)) continue;
        Value *places = head ? leading_places(&b, sort, head) : sorted_places(&b, sort);
        replace_uses(func, sort->results[0], in_order(&b, sort, sort->operands[0], places));
        replace_uses(func, sort->results[1], places);
        op_remove(sort);
    }
}
