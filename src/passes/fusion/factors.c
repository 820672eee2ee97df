// Moves out of a sum the factors that come from other reductions, so that all can share a loop.
#include "ir/specialize.h"
#include "passes/fusion/algebra.h"

#include <math.h>

typedef struct Factor {
    Fn fn; // FN_SELECT: `node` is the condition under which the later factors apply
    Node *node;
} Factor;

typedef struct Factoring {
    Formula *formula;
    AxisSet bound;
    VEC(Factor) factors;
    int budget;
    bool moves_norms;
    int norm_count;
    Node *mask; // of all the selects above the term in hand, or NULL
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

// Whether each reduction that it comes from is a sum of squares.
static bool is_norm(Factoring *factoring, const Node *node) {
    if (!node->has_fold) return true;
    if (--factoring->budget < 0) return false;
    if (node->kind != NODE_MAP) return is_sum(node) && node->kind == NODE_FOLD && squared(node->operands[0]);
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

// The x of `1 - x` or `1 / x`, as `fn` says; or NULL.
static const Value *operand_beside_one(const Value *value, Fn fn) {
    const Op *op = defined_by_fn(value, fn);
    Scalar first;
    bool is_one = op && value_constant(op->operands[0], &first) && scalar_to_double(value->dtype, first) == 1;
    return is_one ? op->operands[1] : NULL;
}

// 1 - rate, which dropout divides by.
static bool is_kept_share(const Value *value) {
    while (defined_by_fn(value, FN_CONVERT)) value = value->op->operands[0];
    return operand_beside_one(value, FN_SUB) != NULL;
}

// A sum of softmax weights that includes the largest, perhaps with a sink or a guard. It is at least 1.
static bool is_total(Factoring *factoring, Node *node) {
    if (!node->has_fold || --factoring->budget < 0) return false;
    if (is_map(node, FN_CONVERT) || is_map(node, FN_ADD) || is_map(node, FN_MAX) || is_map(node, FN_SELECT))
        for (int i = node->fn == FN_SELECT; i < node->operand_count; i++)
            if (is_total(factoring, node->operands[i])) return true;
    Follow follow = node->kind == NODE_FOLD ? find_follow(factoring->formula, node) : (Follow){0};
    if (follow.rule != FOLLOWS_MAXIMUM) return false;
    Node *term = node->operands[0], *scores = follow.leader->operands[0];
    while (is_map(term, FN_CONVERT) ||
           (is_map(term, FN_SELECT) && is_map(scores, FN_SELECT) && term->operands[0] == scores->operands[0]))
        term = term->operands[term->fn == FN_CONVERT ? 0 : node_is_float(term->operands[1], 0) ? 2 : 1];
    return term == follow.weight;
}

// The most that `node` can be, once its factors are moved and its weights reach 1; `divides` asks for that of
// its reciprocal.
static double largest_size(Factoring *factoring, Node *node, bool divides) {
    enum { MOST_DROPOUT_GAIN = 1024 };
    if (node->kind == NODE_CONST)
        return pow(fabs(scalar_to_double(node->dtype, node->constant)), divides ? -1 : 1);
    // Any other factor may be what lifts small weights into the type's range.
    if (divides && node->has_fold) return is_total(factoring, node) ? 1 : INFINITY;
    if (node->kind == NODE_SCALAR) {
        const Value *divisor = divides ? node->value : operand_beside_one(node->value, FN_DIV);
        return divisor && is_kept_share(divisor) ? MOST_DROPOUT_GAIN : INFINITY;
    }
    if (divides || --factoring->budget < 0) return INFINITY;
    node = expose_total(factoring->formula, node);
    if (node->dtype == DT_BOOL || match_weight(factoring->formula, node, &(Follow){0})) return 1;
    Node *const *operands = node->operands;
    if (is_map(node, FN_CONVERT)) return largest_size(factoring, operands[0], false);
    if (is_map(node, FN_SELECT))
        return fmax(largest_size(factoring, operands[1], false), largest_size(factoring, operands[2], false));
    if (!is_map(node, FN_MUL) && !is_map(node, FN_DIV)) return INFINITY;
    return largest_size(factoring, operands[0], false) *
           largest_size(factoring, operands[1], node->fn == FN_DIV);
}

// Only softmax weights may be rounded before they are scaled, and only if the type still holds them.
static bool may_convert_first(Factoring *factoring, const Node *conversion) {
    Node *x = conversion->operands[0];
    DType dtype = conversion->dtype;
    if (!dtype_is_float(x->dtype) || !dtype_is_float(dtype) || !holds_weight(factoring->formula, x))
        return false;
    return dtype == DT_BF16 || dtype == DT_TF32 || dtype_bits(dtype) >= 32 ||
           largest_size(factoring, x, false) <= float_largest(dtype);
}

static Node *pull_factors(Factoring *factoring, Node *term);

static Node *pull_through_mask(Factoring *factoring, Node *term, Node *condition) {
    int count = factoring->factors.count;
    Node *outer = factoring->mask;
    factoring->mask = outer ? node_binary(factoring->formula, FN_AND, outer, condition) : condition;
    PUSH(factoring->formula->func->context, factoring->factors, (Factor){FN_SELECT, factoring->mask});
    term = pull_factors(factoring, term);
    factoring->mask = outer;
    if (factoring->factors.count == count + 1) factoring->factors.count = count;
    return term;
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
    if (term->fn == FN_MUL || term->fn == FN_DIV || term->fn == FN_NEG ||
        (term->fn == FN_CONVERT && may_convert_first(factoring, term)))
        operands[0] = pull_factors(factoring, operands[0]);
    for (int i = 1; i < 3 && term->fn == FN_SELECT; i++)
        if (node_is_float(term->operands[3 - i], 0) && holds_weight(formula, operands[i]))
            operands[i] =
                pull_through_mask(factoring, operands[i],
                                  i == 1 ? operands[0] : node_unary(formula, FN_NOT, DT_BOOL, operands[0]));
    return node_rebuild(formula, term, operands);
}

static Factoring factor_terms(Formula *formula, const Node *sum, bool moves_norms, Node **terms) {
    Factoring factoring = {
        .formula = formula, .bound = bound_axes(sum), .budget = 128, .moves_norms = moves_norms};
    for (int i = 0; i < sum->operand_count; i++) terms[i] = pull_factors(&factoring, sum->operands[i]);
    return factoring;
}

// A row of which a `where` keeps nothing is 0, though its factor may be 0 / 0.
static Node *keeps_a_term(Formula *formula, const Node *sum, Node *condition) {
    if (!(condition->free & bound_axes(sum))) return condition;
    Node *zero = node_const(formula, DT_I32, 0);
    Node *kept = node_select(formula, condition, node_const(formula, DT_I32, 1), zero);
    Node like = {.kind = NODE_FOLD,
                 .dtype = DT_I32,
                 .combine = COMBINE_SUM,
                 .counted = sum->source,
                 .operand_count = 1,
                 .bound = axes_within(&sum->bound, condition->free),
                 .source = sum->source};
    return node_binary(formula, FN_NE, node_rebuild(formula, &like, &kept), zero);
}

Node *move_factors_out(Formula *formula, Node *sum) {
    if (!is_sum(sum) || !dtype_is_float(sum->dtype)) return sum;
    Node *terms[2];
    Factoring factoring = factor_terms(formula, sum, true, terms);
    if (factoring.norm_count > 2) factoring = factor_terms(formula, sum, false, terms);
    if (!factoring.factors.count) return sum;
    Node *result = node_rebuild(formula, sum, terms);
    for (int i = factoring.factors.count - 1; i >= 0; i--) {
        Factor factor = factoring.factors.items[i];
        result = factor.fn == FN_SELECT
                     ? node_select(formula, keeps_a_term(formula, sum, factor.node), result,
                                   node_const(formula, sum->dtype, 0))
                     : node_binary(formula, factor.fn, result,
                                   node_unary(formula, FN_CONVERT, sum->dtype, factor.node));
    }
    // A sum of nothing is 0, whatever the factors are.
    Sym *count = point_count(formula, factoring.bound);
    if (formula->func->options->portable ? prove_lt(sym_int(formula->func, 0), count)
                                         : assume_at_least(count, 1))
        return result;
    Node *has_terms = node_binary(formula, FN_LT, node_const(formula, DT_I64, 0), node_index(formula, count));
    return node_select(formula, has_terms, result, node_const(formula, sum->dtype, 0));
}
