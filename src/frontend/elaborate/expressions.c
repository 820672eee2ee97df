// Evaluates expressions, in Python's order.
#include "frontend/builtins/builtins.h"

#include <string.h>

static const char LOGICAL_FIX[] = "on tiles use `&` and `|`, with each comparison in brackets";

Objects evaluate_items(Elaborator *e, Exprs items) {
    Objects objects = {0};
    FOR_EACH(item, items) {
        if ((*item)->kind != EXPR_STARRED) {
            PUSH(e->context, objects, evaluate_expr(e, *item));
        } else if (!append_items(e, &objects, evaluate_expr(e, (*item)->left))) {
            reject(e, "`*` unpacks a tuple, but this is %s", describe(e, objects.items[objects.count - 1]));
        }
    }
    return objects;
}

static Object *truth_arm(Elaborator *e, bool side, const void *data) {
    const Expr *expr = data;
    return side == (expr->op == OPERATOR_OR) ? bool_object(e, side)
                                             : evaluate_truth(e, expr->right, LOGICAL_FIX);
}

// Only the truth of each operand of `and` and `or` counts here, so their types need not agree.
Object *evaluate_truth(Elaborator *e, const Expr *expr, const char *fix) {
    Location whole = blame(e, expr->location);
    descend(e);
    Object *truth = expr->kind == EXPR_LOGICAL
                        ? branch(e, evaluate_truth(e, expr->left, LOGICAL_FIX), truth_arm, expr)
                        : truth_of(e, evaluate_expr(e, expr), fix);
    e->depth--;
    blame(e, whole);
    return truth;
}

typedef struct Logical {
    const Expr *expr;
    Object *decided; // the result where the left operand decides
} Logical;

// As in Python, the result is the operand that decides, and a bool beside a number is 0 or 1.
static Object *logical_arm(Elaborator *e, bool side, const void *data) {
    const Logical *logical = data;
    Object *decided = logical->decided;
    if (side == (logical->expr->op == OPERATOR_OR)) return decided;
    Object *right = evaluate_expr(e, logical->expr->right);
    if (!is_numeric(right)) return right;
    if (rank_of(right)) return truth_of(e, right, LOGICAL_FIX);
    if (decided->kind == OBJECT_BOOL && dtype_of(right) != DT_BOOL)
        *decided = *int_object(e, decided->integer);
    bool is_number = is_numeric(decided) && !is_constant(decided);
    return is_number && dtype_of(right) == DT_BOOL ? convert(e, right, dtype_of(decided)) : right;
}

static Object *evaluate_logical(Elaborator *e, const Expr *expr) {
    Object *left = snapshot(e, evaluate_expr(e, expr->left));
    bool is_bool = left->kind == OBJECT_BOOL || (left->kind == OBJECT_VALUE && dtype_of(left) == DT_BOOL);
    Object *decided = is_bool ? bool_object(e, expr->op == OPERATOR_OR) : left;
    return branch(e, truth_of(e, left, LOGICAL_FIX), logical_arm, &(Logical){expr, decided});
}

typedef struct Comparison {
    Exprs links;
    int next;
    Object *left;
} Comparison;

static Object *comparison_arm(Elaborator *e, bool side, const void *data) {
    const Comparison *chain = data;
    if (!side) return bool_object(e, false);
    const Expr *link = chain->links.items[chain->next];
    Object *right = evaluate_expr(e, link->left), *result = apply_binary(e, link->op, chain->left, right);
    if (chain->links.count > 1) result = truth_of(e, result, LOGICAL_FIX);
    if (chain->next + 1 == chain->links.count) return result;
    descend(e);
    result = branch(e, result, comparison_arm, &(Comparison){chain->links, chain->next + 1, right});
    e->depth--;
    return result;
}

static Object *conditional_arm(Elaborator *e, bool side, const void *data) {
    const Expr *expr = data;
    return evaluate_expr(e, side ? expr->left : expr->right);
}

static Object *target_attribute(Elaborator *e, const char *name) {
    TargetKind kind = e->func->target->kind;
    if (strcmp(name, "kind") == 0)
        return string_object(e, target_kind_name(kind == TARGET_INTERP ? TARGET_CPU : kind));
    if (strcmp(name, "cores") == 0) return size_object(e, sym_value(e->func, e->func->cores));
    reject_with_fix(e, "it has `kind` and `cores`", "the target has no attribute `%s`", name);
}

static Object *transposed(Elaborator *e, Object *x, bool any_rank) {
    if (rank_of(x) < 2 || (rank_of(x) > 2 && !any_rank))
        reject_with_fix(e,
                        rank_of(x) > 2 ? "`.mT` swaps the last two axes, and `permute` any"
                                       : "add an axis with `[:, None]`",
                        "`.%s` needs a matrix, but this is %s", any_rank ? "mT" : "T", describe(e, x));
    return value_object(e, build_transpose(&e->builder, to_value(e, x)));
}

static Object *tile_attribute(Elaborator *e, Object *x, const char *name) {
    Shape shape = shape_of(x);
    if (strcmp(name, "shape") == 0) return shape_object(e, &shape);
    if (strcmp(name, "dtype") == 0) return dtype_object(e, dtype_of(x));
    if (strcmp(name, "ndim") == 0) return int_object(e, shape.rank);
    if (strcmp(name, "T") == 0 || strcmp(name, "mT") == 0) return transposed(e, x, name[0] == 'm');
    if (strcmp(name, "start") == 0 || strcmp(name, "stop") == 0) {
        if (!x->start) reject(e, "only a span has `.%s`, but this is %s", name, describe(e, x));
        return strcmp(name, "start") == 0
                   ? x->start
                   : apply_pair(e, FN_ADD, x->start, length_object(e, shape.lengths[0]));
    }
    if (strcmp(name, "at") == 0) reject(e, "`.at` must be indexed: `x.at[i, j]`");
    if (find_builtin_object(e, name, false)) reject(e, "`.%s` is a method, so it must be called", name);
    return NULL;
}

static Object *evaluate_attribute(Elaborator *e, const Expr *expr) {
    Object *x = evaluate_expr(e, expr->left);
    if (x->kind == OBJECT_TARGET) return target_attribute(e, expr->name);
    Object *attribute = is_numeric(x) ? tile_attribute(e, x, expr->name) : NULL;
    if (!attribute) reject(e, "%s has no attribute `%s`", describe(e, x), expr->name);
    return attribute;
}

static Object *evaluate_binary(Elaborator *e, const Expr *expr) {
    Object *left = evaluate_expr(e, expr->left);
    if (is_writable(left)) left = snapshot(e, left); // the right side may store to it
    return apply_binary(e, expr->op, left, evaluate_expr(e, expr->right));
}

static Object *evaluate_sequence(Elaborator *e, const Expr *expr) {
    Object *tuple = tuple_object(e, evaluate_items(e, expr->items));
    tuple->is_list = expr->kind == EXPR_LIST;
    return tuple;
}

static Object *evaluate_kind(Elaborator *e, const Expr *expr) {
    switch (expr->kind) {
    case EXPR_NAME: return look_up(e, expr->name);
    case EXPR_INT: return int_object(e, expr->integer);
    case EXPR_FLOAT: return float_object(e, expr->real);
    case EXPR_STRING: return string_object(e, expr->name);
    case EXPR_BOOL: return bool_object(e, expr->integer);
    case EXPR_NONE: return none_object(e);
    case EXPR_ELLIPSIS: return make_object(e, (Object){.kind = OBJECT_ELLIPSIS});
    case EXPR_TUPLE:
    case EXPR_LIST: return evaluate_sequence(e, expr);
    case EXPR_UNARY:
        return apply_unary(e, expr->op,
                           expr->op == OPERATOR_NOT ? evaluate_truth(e, expr->left, "use `~` on a tile")
                                                    : evaluate_expr(e, expr->left));
    case EXPR_BINARY: return evaluate_binary(e, expr);
    case EXPR_LOGICAL: return evaluate_logical(e, expr);
    case EXPR_COMPARE:
        return comparison_arm(e, true, &(Comparison){expr->items, 0, evaluate_expr(e, expr->left)});
    case EXPR_CONDITIONAL:
        return branch(e, evaluate_truth(e, expr->third, "choose between elements with `where`"),
                      conditional_arm, expr);
    case EXPR_LAMBDA: return function_object(e, expr->definition);
    case EXPR_CALL: return evaluate_call(e, expr);
    case EXPR_ATTRIBUTE: return evaluate_attribute(e, expr);
    case EXPR_SUBSCRIPT: return evaluate_subscript(e, expr);
    default: reject(e, "`%s` cannot be used here", excerpt(e, expr->location));
    }
}

Object *evaluate_expr(Elaborator *e, const Expr *expr) {
    Location outer = blame(e, expr->location);
    descend(e);
    Object *result = evaluate_kind(e, expr);
    e->depth--;
    blame(e, outer);
    return result;
}
