// Recognises the sums that can run in the same loop as the reduction that they depend on.
//
// A term that is linear in exp(x - m) is off by one known factor when the maximum m changes, so the running
// sum can be rescaled. A sum of squares about the mean is off by one known amount. The same repairs merge
// the parts of a reduction that was split across blocks.
#include "passes/fusion/algebra.h"

#include <math.h>

static bool is_maximum(const Node *node) {
    return node->kind == NODE_FOLD && node->combine == COMBINE_MAX && dtype_is_float(node->dtype);
}

static bool passes(Formula *formula, Node *select, Node *inner, double value) {
    for (int sign = -1; sign <= 1 && isfinite(value); sign += 2) {
        Node *sample = node_float(formula, inner->dtype, sign * value);
        if (node_replace(formula, select, inner, sample) != sample) return false;
    }
    return true;
}

// Whether the select replaces an `inner` of -inf, and no finite one. A condition can change only at its own
// constants.
static bool passes_finite_values(Formula *formula, Node *select, Node *inner) {
    Node *lowest = node_float(formula, inner->dtype, -INFINITY);
    if (node_replace(formula, select, inner, lowest) == lowest) return false;
    NodeList nodes = nodes_under(formula, (NodeList){select->operands, 1, 1}, inner);
    FOR_EACH(node, nodes)
        if ((*node)->kind == NODE_CONST && (*node)->dtype == inner->dtype &&
            !passes(formula, select, inner, scalar_to_double(inner->dtype, (*node)->constant)))
            return false;
    return passes(formula, select, inner, 0) && passes(formula, select, inner, float_largest(inner->dtype));
}

// The maximum of `x` that `shift` is never below; or NULL.
static Node *maximum_under(Formula *formula, Node *shift, const Node *x) {
    if (is_maximum(shift)) return shift->operands[0] == x ? shift : NULL;
    for (int i = 0; i < 2 && shift->kind == NODE_MAP; i++) {
        Node *top = NULL;
        if (shift->fn == FN_MAX) top = maximum_under(formula, shift->operands[i], x);
        if (top && !node_reaches(formula, shift->operands[1 - i], top)) return top;
        if (shift->fn != FN_SELECT || shift->operands[2 - i]->kind != NODE_CONST) continue;
        top = maximum_under(formula, shift->operands[1 + i], x);
        if (top && passes_finite_values(formula, shift, shift->operands[1 + i])) return top;
    }
    return NULL;
}

bool match_weight(Formula *formula, Node *weight, Follow *follow) {
    if (!is_map(weight, FN_EXP) && !is_map(weight, FN_EXP2)) return false;
    Follow found = {.rule = FOLLOWS_MAXIMUM, .weight = weight};
    Node *difference = weight->operands[0];
    if (is_map(difference, FN_MUL) || is_map(difference, FN_DIV)) {
        int place = difference->fn == FN_MUL && !is_map(difference->operands[0], FN_SUB);
        found.divides = difference->fn == FN_DIV;
        found.scale = difference->operands[1 - place];
        difference = difference->operands[place];
    }
    if (!is_map(difference, FN_SUB)) return false;
    Node *x = difference->operands[0];
    found.shift = difference->operands[1];
    if (!found.scale && is_map(x, FN_MUL) && is_map(found.shift, FN_MUL) &&
        x->operands[1] == found.shift->operands[1] && is_positive(x->operands[1])) {
        found.scale = x->operands[1];
        found.shift = found.shift->operands[0];
        x = x->operands[0];
    }
    found.leader = maximum_under(formula, found.shift, x);
    if (!found.leader || (found.shift->free & bound_axes(found.leader))) return false;
    if (found.scale && (found.scale->has_fold || (found.scale->free & bound_axes(found.leader))))
        return false;
    *follow = found;
    return true;
}

// Whether `term` is its weight times something that does not depend on the leader.
static bool is_linear(Formula *formula, Node *term, Follow *follow, int depth) {
    if (term == follow->weight) return true;
    if (term->kind != NODE_MAP || depth == 0) return false;
    Node *const *operands = term->operands;
    for (int i = 0; i < 2; i++) {
        if ((term->fn == FN_MUL || (term->fn == FN_DIV && i == 0)) &&
            !node_reaches(formula, operands[1 - i], follow->leader)) {
            AxisSet varies = operands[1 - i]->free;
            follow->may_overflow |= varies && !(varies & ~follow->weight->free);
            return is_linear(formula, operands[i], follow, depth - 1);
        }
        if (term->fn == FN_SELECT && node_is_float(operands[2 - i], 0)) {
            follow->is_masked = true;
            return !node_reaches(formula, operands[0], follow->leader) &&
                   is_linear(formula, operands[1 + i], follow, depth - 1);
        }
    }
    if (term->fn == FN_ADD || term->fn == FN_SUB)
        return is_linear(formula, operands[0], follow, depth - 1) &&
               is_linear(formula, operands[1], follow, depth - 1);
    return (term->fn == FN_NEG || (term->fn == FN_CONVERT && dtype_is_float(term->dtype))) &&
           is_linear(formula, operands[0], follow, depth - 1);
}

static bool same_range(const Node *a, const Node *b) {
    return bound_axes(a) == bound_axes(b) && a->low == b->low && a->high == b->high && a->number == b->number;
}

static Follow follow_maximum(Formula *formula, Node *sum) {
    enum { MAX_DEPTH = 12 };
    NodeList nodes = nodes_under(formula, (NodeList){&sum, 1, 1}, NULL);
    FOR_EACH(node, nodes) {
        Follow follow;
        if (!match_weight(formula, *node, &follow) || !same_range(sum, follow.leader)) continue;
        for (int i = 0; i < sum->operand_count; i++) {
            bool other_is_free =
                sum->operand_count == 1 || !node_reaches(formula, sum->operands[1 - i], follow.leader);
            if (other_is_free && is_linear(formula, sum->operands[i], &follow, MAX_DEPTH)) return follow;
        }
    }
    return (Follow){0};
}

static Sym *integer_under(Formula *formula, const Node *node) {
    if (is_map(node, FN_CONVERT)) return integer_under(formula, node->operands[0]);
    if (node->kind == NODE_INDEX) return node->sym;
    if (node->kind == NODE_CONST) {
        double real = scalar_to_double(node->dtype, node->constant);
        return fabs(real) < 0x1p24 && real == floor(real) ? sym_int(formula->func, (int64_t)real) : NULL;
    }
    Value *value = node->kind == NODE_SCALAR ? node->value : NULL;
    while (value && dtype_is_float(value->dtype))
        value = defined_by_fn(value, FN_CONVERT) ? value->op->operands[0] : NULL;
    return value ? sym_of(formula->func, value) : NULL;
}

Node *squared(Node *term) {
    if (is_map(term, FN_MUL) && term->operands[0] == term->operands[1]) return term->operands[0];
    return is_map(term, FN_POW) && node_is_float(term->operands[1], 2) ? term->operands[0] : NULL;
}

static Follow follow_mean(Formula *formula, Node *sum) {
    Node *centred = sum->kind == NODE_FOLD ? squared(sum->operands[0]) : NULL;
    if (!centred || !is_map(centred, FN_SUB) || !is_map(centred->operands[1], FN_DIV)) return (Follow){0};
    Node *mean = centred->operands[1], *total = mean->operands[0];
    if (total->kind != NODE_FOLD || !is_sum(total) || total->operands[0] != centred->operands[0] ||
        !same_range(sum, total))
        return (Follow){0};
    Sym *divisor = integer_under(formula, mean->operands[1]);
    Sym *count = reduced_count(formula, sum);
    if (!divisor ||
        !(prove_equal(divisor, count) || prove_equal(divisor, sym_max(count, sym_int(formula->func, 1)))))
        return (Follow){0};
    return (Follow){.rule = FOLLOWS_MEAN, .leader = total, .shift = mean};
}

Sym *reduced_count(Formula *formula, const Node *reduction) {
    if (!reduction->low) return point_count(formula, bound_axes(reduction));
    return sym_mul(sym_sub(reduction->high, reduction->low),
                   point_count(formula, bound_axes(reduction) & ~axis_bit(reduction->number)));
}

Follow find_follow(Formula *formula, Node *sum) {
    if (formula->func->options->strict || !is_sum(sum) || !dtype_is_float(sum->dtype)) return (Follow){0};
    Follow follow = follow_maximum(formula, sum);
    return follow.rule ? follow : follow_mean(formula, sum);
}

static Node *is_minus_infinity(Formula *formula, Node *x) {
    return node_binary(formula, FN_EQ, x, node_float(formula, x->dtype, -INFINITY));
}

Node *running_shift(Formula *formula, const Follow *follow, Node *top) {
    Node *shift = node_replace(formula, follow->shift, follow->leader, top);
    if (is_map(shift, FN_SELECT)) return shift;
    return node_select(formula, is_minus_infinity(formula, shift), node_const(formula, shift->dtype, 0),
                       shift);
}

static Node *rescale_factor(Formula *formula, const Follow *follow, Node *old, Node *top) {
    Node *drop = node_binary(formula, FN_SUB, node_replace(formula, follow->shift, follow->leader, old),
                             running_shift(formula, follow, top));
    if (follow->scale) drop = node_binary(formula, follow->divides ? FN_DIV : FN_MUL, drop, follow->scale);
    Node like = *follow->weight;
    like.source = NULL;
    Node *factor = node_rebuild(formula, &like, &drop);
    if (follow->shift == follow->leader && (!follow->scale || is_positive(follow->scale))) return factor;
    // Until the first finite term the sum is 0, and its factor must not be infinite.
    return node_select(formula, is_minus_infinity(formula, old), node_const(formula, factor->dtype, 0),
                       factor);
}

// Terms such as weight * x, with x the lowest float as a mask, overflow while the mask is the maximum.
Node *rescaled(Formula *formula, const Follow *follow, Node *sum, Node *old, Node *top) {
    Node *factor = node_unary(formula, FN_CONVERT, sum->dtype, rescale_factor(formula, follow, old, top));
    Node *product = node_binary(formula, FN_MUL, sum, factor), *zero = node_const(formula, sum->dtype, 0);
    if (!follow->may_overflow) return product;
    Node *vanishes = node_binary(formula, FN_AND, node_binary(formula, FN_EQ, factor, zero),
                                 node_binary(formula, FN_EQ, sum, sum));
    return node_select(formula, vanishes, zero, product);
}

Node *restore_nan(Formula *formula, const Follow *follow, Node *sum, Node *top) {
    if (follow->is_masked || is_map(follow->shift, FN_SELECT)) return sum;
    Node *count = node_index(formula, reduced_count(formula, follow->leader));
    Node *sees_nothing =
        is_minus_infinity(formula, node_replace(formula, follow->shift, follow->leader, top));
    Node *has_terms = node_binary(formula, FN_LT, node_const(formula, DT_I64, 0), count);
    return node_select(formula, node_binary(formula, FN_AND, sees_nothing, has_terms),
                       node_float(formula, sum->dtype, NAN), sum);
}

static bool can_share_loop(Formula *formula, Node *a, Node *b) {
    Node *later = a->id > b->id ? a : b, *earlier = a->id > b->id ? b : a;
    return !node_reaches(formula, later, earlier) || find_follow(formula, later).leader == earlier;
}

static void join_if_possible(Formula *formula, NodeList *mates, Node *candidate) {
    FOR_EACH(mate, *mates)
        if (*mate == candidate || !same_range(*mate, candidate) || !can_share_loop(formula, *mate, candidate))
            return;
    PUSH(formula->func->context, *mates, candidate);
    for (Node **at = mates->items + mates->count - 1; at > mates->items && at[-1]->id > candidate->id; at--) {
        at[0] = at[-1];
        at[-1] = candidate;
    }
}

NodeList loop_mates(Formula *formula, Node *first, const NodeList *candidates) {
    NodeList mates = {0};
    join_if_possible(formula, &mates, first);
    Node *leader = find_follow(formula, first).leader;
    if (leader && node_list_has(candidates, leader)) join_if_possible(formula, &mates, leader);
    FOR_EACH(candidate, *candidates) join_if_possible(formula, &mates, *candidate);
    return mates;
}
