// Rewrites sums so that they depend on earlier reductions only in ways that follow.c can repair.
#include "passes/fusion/algebra.h"

#include <math.h>

static bool is_positive_value(const Value *value) {
    Scalar constant;
    if (value_constant(value, &constant)) {
        double real = scalar_to_double(value->dtype, constant);
        return real > 0 && isfinite(real);
    }
    const Op *op = defined_by(value, OP_MAP);
    if (!op) return false;
    Value *x = op->operands[0];
    switch (op->map.fn) {
    case FN_CONVERT:
        if (dtype_bits(value->dtype) < 32 || !dtype_is_float(value->dtype)) return false;
        return dtype_is_float(x->dtype) ? is_positive_value(x) : x->origin == ORIGIN_DIMENSION;
    case FN_SQRT:
    case FN_RSQRT:
    case FN_POW: return is_positive_value(x);
    case FN_MUL:
    case FN_DIV: return is_positive_value(x) && is_positive_value(op->operands[1]);
    default: return false;
    }
}

// A dimension counts, for a scale such as rsqrt(D): where it is 0, every score is NaN with either form.
bool is_positive(const Node *node) {
    if (node->kind == NODE_CONST) {
        double real = scalar_to_double(node->dtype, node->constant);
        return real > 0 && isfinite(real);
    }
    if (is_map(node, FN_MUL) || is_map(node, FN_DIV))
        return is_positive(node->operands[0]) && is_positive(node->operands[1]);
    return node->kind == NODE_SCALAR && is_positive_value(node->value);
}

// Scores

// Scores as a matrix product, perhaps masked with -inf, times `scale`.
typedef struct Scores {
    Node *product, *scale;
} Scores;

static Node *with_operand(Formula *formula, const Node *map, int place, Node *operand) {
    Node *operands[3];
    for (int i = 0; i < map->operand_count; i++) operands[i] = i == place ? operand : map->operands[i];
    return node_rebuild(formula, map, operands);
}

static Scores strip_scale(Formula *formula, Node *x) {
    if (x->kind == NODE_PRODUCT) {
        DType dtype = x->operands[0]->dtype;
        return dtype == DT_F32 || dtype == DT_F64 ? (Scores){0}
                                                  : (Scores){x, node_float(formula, x->dtype, 1)};
    }
    // As round_compared_products left it.
    if (is_map(x, FN_FMA) && node_is_float(x->operands[2], 0))
        x = node_binary(formula, FN_MUL, x->operands[0], x->operands[1]);
    for (int i = 0; i < 2 && x->kind == NODE_MAP; i++) {
        if (x->fn == FN_SELECT && node_is_float(x->operands[2 - i], -INFINITY)) {
            Scores scores = strip_scale(formula, x->operands[1 + i]);
            if (scores.product) scores.product = with_operand(formula, x, 1 + i, scores.product);
            return scores;
        }
        if ((x->fn == FN_MUL || (x->fn == FN_DIV && i == 0)) && is_positive(x->operands[1 - i])) {
            Scores scores = strip_scale(formula, x->operands[i]);
            if (!scores.product) return scores;
            bool is_first = x->fn == FN_MUL && node_is_float(scores.scale, 1);
            scores.scale =
                is_first ? x->operands[1 - i] : node_binary(formula, x->fn, scores.scale, x->operands[1 - i]);
            return scores;
        }
    }
    return (Scores){0};
}

// Scales `top` by the very steps that strip_scale found in `x`, so that it equals the largest score.
static Node *scaled_like(Formula *formula, Node *x, Node *top) {
    if (x->kind == NODE_PRODUCT) return top;
    if (x->fn == FN_SELECT)
        return scaled_like(formula, x->operands[node_is_float(x->operands[2], -INFINITY) ? 1 : 2], top);
    int place = !is_positive(x->operands[1]);
    Node like = *x;
    like.source = NULL;
    return with_operand(formula, &like, place, scaled_like(formula, x->operands[place], top));
}

// exp(s * c - max(s * c)) takes three multiplies and a subtraction for each score. As
// exp2(s * k - max(s) * k) it takes one fused multiply-add. But the top weight is then off by the
// rounding of max(s) * k, which is worth it only beside the cheap products of narrow types.
static void fold_scale_into_exp(Formula *formula, Node *weight, Map *replacements) {
    Follow follow = {0};
    if (!is_map(weight, FN_EXP) || !match_weight(formula, weight, &follow) || follow.scale) return;
    Node *shift = follow.shift, *top = follow.leader;
    bool is_guard = is_map(shift, FN_SELECT) && (shift->operands[1] == top || shift->operands[2] == top);
    Scores scores = shift == top || is_guard ? strip_scale(formula, top->operands[0]) : (Scores){0};
    if (!scores.product) return;
    Node *raw_top = node_rebuild(formula, top, &scores.product);
    Node *factor = node_binary(formula, FN_MUL, scores.scale, node_float(formula, weight->dtype, M_LOG2E));
    Node *exponent =
        node_binary(formula, FN_SUB, node_binary(formula, FN_MUL, scores.product, factor),
                    node_binary(formula, FN_MUL, node_replace(formula, shift, top, raw_top), factor));
    Node like = *weight;
    like.fn = FN_EXP2;
    Context *context = formula->func->context;
    map_put(context, replacements, weight, node_rebuild(formula, &like, &exponent));
    if (raw_top != top) map_put(context, replacements, top, scaled_like(formula, top->operands[0], raw_top));
}

// The reverse, for a program that writes exp2(s * k - max(s) * k) of any other scores. While a huge mask is
// the running maximum, that rounding would overflow the weights.
static Node *subtract_before_scaling(Formula *formula, Node *weight) {
    Follow follow = {0};
    if (!match_weight(formula, weight, &follow) || !follow.scale || !is_map(weight->operands[0], FN_SUB))
        return weight;
    Node *scores = follow.leader->operands[0];
    if (strip_scale(formula, scores).product) return weight;
    return with_operand(
        formula, weight, 0,
        node_binary(formula, FN_MUL, node_binary(formula, FN_SUB, scores, follow.shift), follow.scale));
}

Sinks apply_algebra(Formula *formula, const Sinks *sinks) {
    if (formula->func->options->strict) return *sinks;
    Sinks factored = sinks_rewrite(formula, sinks, &(Map){0}, subtract_before_scaling);
    factored = sinks_rewrite(formula, &factored, &(Map){0}, move_factors_out);
    Map replacements = {0};
    NodeList nodes = sink_nodes(formula, &factored);
    FOR_EACH(node, nodes) fold_scale_into_exp(formula, *node, &replacements);
    return sinks_rewrite(formula, &factored, &replacements, NULL);
}
