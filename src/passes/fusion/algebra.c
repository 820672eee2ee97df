// Rewrites sums so that they depend on earlier reductions only in ways that follow.c can repair.
#include "passes/fusion/algebra.h"

#include "ir/specialize.h"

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

static Scores strip_scale(Formula *formula, Node *x) {
    if (x->kind == NODE_PRODUCT) return (Scores){x, node_float(formula, x->dtype, 1)};
    // As round_compared_products left it.
    if (is_map(x, FN_FMA) && node_is_float(x->operands[2], 0))
        x = node_binary(formula, FN_MUL, x->operands[0], x->operands[1]);
    for (int i = 0; i < 2 && x->kind == NODE_MAP; i++) {
        if (x->fn == FN_SELECT && node_is_float(x->operands[2 - i], -INFINITY)) {
            Scores scores = strip_scale(formula, x->operands[1 + i]);
            if (scores.product) scores.product = node_replace(formula, x, x->operands[1 + i], scores.product);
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

// exp(s * c - max(s * c)) takes three multiplies and a subtraction for each score. As
// exp2(s * k - max(s) * k) it takes one fused multiply-add.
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
    if (raw_top != top)
        map_put(context, replacements, top, node_binary(formula, FN_MUL, raw_top, scores.scale));
}

// Factors

typedef struct Factor {
    Fn fn;
    Node *node;
} Factor;

typedef struct Factoring {
    Formula *formula;
    AxisSet bound;
    VEC(Factor) factors;
    int budget;
    bool moves_norms;
    int norm_count;
} Factoring;

// exp(x - max - log(total)), however it is bracketed, as exp(x - max) / total. Anything else is left as it
// is.
static Node *expose_total(Formula *formula, Node *node) {
    if (!is_map(node, FN_EXP) || !is_map(node->operands[0], FN_SUB)) return node;
    Node *difference = node->operands[0]->operands[0], *logarithm = node->operands[0]->operands[1];
    if (is_map(logarithm, FN_ADD)) {
        int place = is_map(logarithm->operands[1], FN_LOG);
        difference = node_binary(formula, FN_SUB, difference, logarithm->operands[1 - place]);
        logarithm = logarithm->operands[place];
    }
    Node like = *node;
    like.source = NULL;
    Node *weight = node_rebuild(formula, &like, &difference);
    if (!is_map(logarithm, FN_LOG) || find_follow(formula, logarithm->operands[0]).weight != weight)
        return node;
    return node_binary(formula, FN_DIV, weight, logarithm->operands[0]);
}

static bool holds_weight(Formula *formula, Node *node) {
    if (node->kind != NODE_MAP) return false;
    node = expose_total(formula, node);
    if (node->fn == FN_SELECT)
        return holds_weight(formula, node->operands[1]) || holds_weight(formula, node->operands[2]);
    if (node->fn == FN_MUL && holds_weight(formula, node->operands[1])) return true;
    if (node->fn == FN_MUL || node->fn == FN_DIV || node->fn == FN_CONVERT)
        return holds_weight(formula, node->operands[0]);
    return match_weight(formula, node, &(Follow){0});
}

static bool is_square(const Node *node) {
    return is_map(node, FN_MUL) && node->operands[0] == node->operands[1];
}

// Whether each reduction that it comes from is a sum of squares.
static bool is_norm(Factoring *factoring, const Node *node) {
    if (!node->has_fold) return true;
    if (--factoring->budget < 0) return false;
    if (node->kind != NODE_MAP)
        return is_sum(node) && node->kind == NODE_FOLD && is_square(node->operands[0]);
    for (int i = 0; i < node->operand_count; i++)
        if (!is_norm(factoring, node->operands[i])) return false;
    return true;
}

// A factor is often what keeps the terms in range, as in m * sqrt(sum((x / m) ** 2)). Softmax weights are in
// range without it. So is a product of two terms whose squares the program has summed already.
static bool may_move(Factoring *factoring, const Node *factor, Node *scaled) {
    if (!factor->has_fold || factor->free & factoring->bound) return false;
    if (holds_weight(factoring->formula, scaled)) return true;
    if (!factoring->moves_norms || !is_norm(factoring, factor)) return false;
    factoring->norm_count++;
    return true;
}

static Node *pull_factors(Factoring *factoring, Node *term) {
    Formula *formula = factoring->formula;
    if (term->kind != NODE_MAP || !term->has_fold || --factoring->budget < 0) return term;
    term = expose_total(formula, term);
    Node *operands[3] = {0};
    for (int i = 0; i < term->operand_count; i++) operands[i] = term->operands[i];
    for (int i = term->fn == FN_MUL ? 0 : 1; i < 2 && (term->fn == FN_MUL || term->fn == FN_DIV); i++) {
        if (!may_move(factoring, operands[i], operands[1 - i])) continue;
        PUSH(formula->func->context, factoring->factors, (Factor){term->fn, operands[i]});
        return pull_factors(factoring, operands[1 - i]);
    }
    if (term->fn == FN_MUL) operands[1] = pull_factors(factoring, operands[1]);
    // Only softmax weights may be rounded before they are scaled.
    if (term->fn == FN_MUL || term->fn == FN_DIV || term->fn == FN_NEG ||
        (term->fn == FN_CONVERT && dtype_is_float(operands[0]->dtype) && holds_weight(formula, operands[0])))
        operands[0] = pull_factors(factoring, operands[0]);
    for (int i = 1; i < 3 && term->fn == FN_SELECT; i++)
        if (node_is_float(term->operands[3 - i], 0) && holds_weight(formula, operands[i]))
            operands[i] = pull_factors(factoring, operands[i]);
    return node_rebuild(formula, term, operands);
}

static Factoring factor_terms(Formula *formula, const Node *sum, bool moves_norms, Node **terms) {
    Factoring factoring = {
        .formula = formula, .bound = bound_axes(sum), .budget = 128, .moves_norms = moves_norms};
    for (int i = 0; i < sum->operand_count; i++) terms[i] = pull_factors(&factoring, sum->operands[i]);
    return factoring;
}

static Node *move_factors_out(Formula *formula, Node *sum) {
    if (!is_sum(sum) || !dtype_is_float(sum->dtype)) return sum;
    Node *terms[2];
    Factoring factoring = factor_terms(formula, sum, true, terms);
    if (factoring.norm_count > 2) factoring = factor_terms(formula, sum, false, terms);
    if (!factoring.factors.count) return sum;
    Node *result = node_rebuild(formula, sum, terms);
    FOR_EACH(factor, factoring.factors)
        result = node_binary(formula, factor->fn, result,
                             node_unary(formula, FN_CONVERT, sum->dtype, factor->node));
    // A sum of nothing is 0, whatever the factors are.
    Sym *count = point_count(formula, factoring.bound);
    if (formula->func->options->portable ? prove_lt(sym_int(formula->func, 0), count)
                                         : assume_at_least(count, 1))
        return result;
    Node *has_terms = node_binary(formula, FN_LT, node_const(formula, DT_I64, 0), node_index(formula, count));
    return node_select(formula, has_terms, result, node_const(formula, sum->dtype, 0));
}

Sinks apply_algebra(Formula *formula, const Sinks *sinks) {
    if (formula->func->options->strict) return *sinks;
    Sinks factored = sinks_rewrite(formula, sinks, &(Map){0}, move_factors_out);
    Map replacements = {0};
    NodeList nodes = sink_nodes(formula, &factored);
    FOR_EACH(node, nodes) fold_scale_into_exp(formula, *node, &replacements);
    return sinks_rewrite(formula, &factored, &replacements, NULL);
}
