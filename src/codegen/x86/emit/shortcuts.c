// Elementwise operations that have a shorter form, given what is known about their operands.
#include "codegen/x86/emit/generator.h"

#include <math.h>

enum { MAX_DEPTH = 6 };

// Two indices that each step by a constant, as in a causal mask, are compared by their distance in 32 bits.
static Reg compare_indices(Generator *g, Op *op, const Point *point) {
    enum { FAR = 1 << 30 };
    Emitter *e = g->e;
    int64_t left, right;
    if (!fn_is_comparison(op->map.fn) || point->axis == NO_AXIS ||
        !lane_slope(g->func, op->operands[0], point->axis, &left) ||
        !lane_slope(g->func, op->operands[1], point->axis, &right))
        return NULL;
    Point first = scalar_point(point);
    Reg distance = emit_sub(e, element(g, op->operands[1], &first), element(g, op->operands[0], &first));
    distance = emit_trunc(e, emit_smin(e, emit_smax(e, distance, emit_i64(e, -FAR)), emit_i64(e, FAR)),
                          type_int(e, 32));
    Reg gains = emit_mul_int(e, lane_numbers(g, distance->type, point->lanes), left - right);
    return emit_binary(&g->math, op->map.fn, DT_I32, gains, distance);
}

enum { SMALL_INTEGER = 1 << 21 };

static bool is_masked_small(Value *value) {
    Op *op = defined_by_fn(value, FN_AND);
    Scalar mask;
    return op && value_constant(op->operands[1], &mask) && mask < SMALL_INTEGER;
}

static bool is_small(Value *value) {
    Op *op = defined_by_fn(value, FN_CONVERT);
    Scalar constant;
    if (value_constant(value, &constant)) return constant < SMALL_INTEGER;
    if (defined_by(value, OP_REMAP)) return is_small(value->op->operands[0]);
    return op ? !dtype_is_float(op->operands[0]->dtype) && dtype_bits(op->operands[0]->dtype) <= 16
              : is_masked_small(value);
}

// A bit field less a zero point, as a float. Both go into the fraction of 1.5 * 2^23, which for the field is
// part of the instruction that masks it, and the difference of those needs no conversion.
static Reg convert_difference(Generator *g, Op *op, const Point *point) {
    enum { SHIFTER = 0x4B400000 };
    Emitter *e = g->e;
    Op *difference = op->map.fn == FN_CONVERT ? defined_by_fn(op->operands[0], FN_SUB) : NULL;
    if (!difference || op_result(op)->dtype != DT_F32 || op_result(difference)->dtype != DT_I32 ||
        !is_inline(g->schedule, op_result(difference)) || !is_masked_small(difference->operands[0]) ||
        !is_small(difference->operands[1]))
        return NULL;
    Reg field = emit_or_int(e, element(g, difference->operands[0], point), SHIFTER);
    Reg zero = emit_add_int(e, element(g, difference->operands[1], point), SHIFTER);
    return emit_sub(e, emit_reinterpret(e, field, type_float(e, 32)),
                    emit_reinterpret(e, zero, type_float(e, 32)));
}

// An i32 reaches bf16 through f64, so that it rounds once. A small one needs no more than f32.
static Reg convert_small_integer(Generator *g, Op *op, const Point *point) {
    Value *x = op->operands[0];
    Op *difference = defined_by_fn(x, FN_SUB);
    if (op->map.fn != FN_CONVERT || x->dtype != DT_I32 || op_result(op)->dtype != DT_BF16 ||
        !(difference ? is_small(difference->operands[0]) && is_small(difference->operands[1]) : is_small(x)))
        return NULL;
    return emit_convert(&g->math, emit_convert(&g->math, element(g, x, point), DT_I32, DT_F32), DT_F32,
                        DT_BF16);
}

// Plain arithmetic passes on an operand's NaN, or makes one with an empty payload.
static bool may_be_long_nan(Value *value, int depth) {
    Scalar constant;
    if (value->dtype != DT_F32) return dtype_is_float(value->dtype) && value->dtype != DT_BF16;
    if (value_constant(value, &constant)) return (constant & INT32_MAX) > 0x7F800000;
    if (!depth || (!defined_by(value, OP_MAP) && !defined_by(value, OP_REMAP))) return true;
    const Op *op = value->op;
    bool found = op->code == OP_MAP && op->map.fn > FN_MUL && op->map.fn != FN_CONVERT;
    for (int i = 0; !found && i < op->operand_count; i++) found = may_be_long_nan(op->operands[i], depth - 1);
    return found;
}

static Reg round_short_nans(Generator *g, Op *op, const Point *point) {
    if (op->map.fn != FN_CONVERT || op_result(op)->dtype != DT_BF16 || op->operands[0]->dtype != DT_F32 ||
        g->func->target->features & FEATURE_AVX512_BF16 || may_be_long_nan(op->operands[0], MAX_DEPTH))
        return NULL;
    return emit_bf16_by_integers(&g->math, element(g, op->operands[0], point), false);
}

// Gives m for `where(m == -inf, anything, m)`, which is how a running maximum is guarded.
static Value *unguarded(Value *bound) {
    Op *choice = defined_by_fn(bound, FN_SELECT);
    Op *test = choice ? defined_by_fn(choice->operands[0], FN_EQ) : NULL;
    Scalar constant;
    return test && test->operands[0] == choice->operands[2] && value_constant(test->operands[1], &constant) &&
                   scalar_to_double(bound->dtype, constant) == -INFINITY
               ? choice->operands[2]
               : bound;
}

// Whether no element of `x` exceeds `bound` at the same point.
static bool is_maximum_of(Value *bound, const Value *x, int depth) {
    Op *reduce = defined_by(bound, OP_REDUCE), *larger = defined_by_fn(bound, FN_MAX);
    if (reduce && reduce->fold.combine == COMBINE_MAX && reduce->operands[0] == x) return true;
    return bound == x || (larger && depth &&
                          (is_maximum_of(larger->operands[0], x, depth - 1) ||
                           is_maximum_of(larger->operands[1], x, depth - 1)));
}

// A product that is fused with the subtraction is not rounded, and so may exceed its own maximum.
static bool may_be_fused(Generator *g, Value *x) {
    return is_inline(g->schedule, x) &&
           (defined_by_fn(x, FN_MUL) || defined_by_fn(x, FN_NEG) || defined_by(x, OP_REMAP));
}

// As in a softmax, where nothing can overflow. AVX-512 handles any range at no cost.
static Reg exp_below_maximum(Generator *g, Op *op, const Point *point) {
    Emitter *e = g->e;
    Op *difference = defined_by_fn(op->operands[0], FN_SUB);
    if ((op->map.fn != FN_EXP && op->map.fn != FN_EXP2) || op_result(op)->dtype != DT_F32 || g->is_wide ||
        !difference || may_be_fused(g, difference->operands[0]) ||
        !is_maximum_of(unguarded(difference->operands[1]), difference->operands[0], MAX_DEPTH))
        return NULL;
    Reg x = element(g, op->operands[0], point);
    return emit_exp2_of_nonpositive(e, op->map.fn == FN_EXP ? emit_mul(e, x, emit_float(e, x->type, M_LOG2E))
                                                            : x);
}

Reg emit_shortcut(Generator *g, Op *map, const Point *point) {
    static Reg (*const shortcuts[])(Generator *, Op *, const Point *) = {
        compare_indices, convert_difference, convert_small_integer, round_short_nans, exp_below_maximum};
    Reg result = NULL;
    for (int i = 0; !result && i < COUNT_OF(shortcuts); i++) result = shortcuts[i](g, map, point);
    return result;
}
