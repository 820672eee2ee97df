// Reads a reduction's `where` conditions as inequalities, so that its loop can skip the blocks that they
// hide.
#include "passes/fusion/algebra.h"

#include <math.h>

typedef struct Reader {
    Formula *formula;
    Conditions conditions;
    int budget;
} Reader;

static bool is_plain_index(const Node *node) { return node->dtype == DT_I64 && !node->has_fold; }

// small + gap <= large
static void add_inequality(Reader *reader, Node *small, Node *large, int gap) {
    Formula *formula = reader->formula;
    if (!is_plain_index(small) || !is_plain_index(large)) return;
    Sym *room = sym_offset(node_sym(formula, large), -gap);
    bool is_distance = is_map(small, FN_ABS);
    Sym *taken = node_sym(formula, is_distance ? small->operands[0] : small);
    PUSH(formula->func->context, reader->conditions, sym_sub(room, taken));
    if (is_distance) PUSH(formula->func->context, reader->conditions, sym_add(room, taken));
}

static void read_condition(Reader *reader, Node *condition, bool truth) {
    if (condition->kind != NODE_MAP || --reader->budget < 0) return;
    Node *const *operands = condition->operands;
    Fn fn = condition->fn;
    if (fn == FN_NOT) read_condition(reader, operands[0], !truth);
    for (int i = 0; i < 2 && fn == (truth ? FN_AND : FN_OR); i++) read_condition(reader, operands[i], truth);
    if (fn == FN_LT || fn == FN_LE)
        add_inequality(reader, operands[!truth], operands[truth], (fn == FN_LT) == truth);
}

// Adds what holds wherever `term` is not `hidden`, which is 0 or an infinity.
static void read_term(Reader *reader, Node *term, double hidden) {
    if (term->kind != NODE_MAP || --reader->budget < 0) return;
    Node *const *operands = term->operands;
    Fn fn = term->fn;
    for (int i = 1; i < 3 && fn == FN_SELECT; i++) {
        if (!node_is_float(operands[3 - i], hidden)) continue;
        read_condition(reader, operands[0], i == 1);
        read_term(reader, operands[i], hidden);
    }
    if (fn == FN_CONVERT && dtype_is_float(term->dtype) &&
        (hidden == 0 ? term->dtype != DT_F8E8M0 : dtype_bits(term->dtype) >= 16))
        read_term(reader, operands[0], hidden);
    if (hidden == 0 && (fn == FN_EXP || fn == FN_EXP2)) read_term(reader, operands[0], -INFINITY);
    for (int i = 0; i < 2; i++) {
        bool scales = fn == FN_MUL || (fn == FN_DIV && i == 0),
             shifts = fn == FN_ADD || (fn == FN_SUB && i == 0);
        if (hidden == 0 ? scales : shifts || (scales && is_positive(operands[1 - i])))
            read_term(reader, operands[i], hidden);
    }
}

static Conditions conditions_of(Formula *formula, Node *reduction) {
    Reader reader = {.formula = formula, .budget = 200};
    bool is_float = dtype_is_float(reduction->dtype);
    for (int i = 0; i < reduction->operand_count; i++) {
        if (reduction->combine == COMBINE_SUM) read_term(&reader, reduction->operands[i], 0);
        if (reduction->combine == COMBINE_MAX && is_float)
            read_term(&reader, reduction->operands[i], -INFINITY);
        if (reduction->combine == COMBINE_MIN && is_float)
            read_term(&reader, reduction->operands[i], INFINITY);
    }
    return reader.conditions;
}

static bool has_condition(const Conditions *conditions, const Sym *wanted) {
    FOR_EACH(condition, *conditions)
        if (*condition == wanted) return true;
    return false;
}

static bool counts_a_mate(const Node *fold, const NodeList *mates) {
    FOR_EACH(mate, *mates)
        if (fold->counted && !(*mate)->counted && (*mate)->source == fold->counted) return true;
    return false;
}

Conditions live_conditions(Formula *formula, const NodeList *reductions) {
    if (formula->func->options->strict) return (Conditions){0};
    NodeList nodes = nodes_under(formula, *reductions, NULL);
    FOR_EACH(node, nodes)
        if ((*node)->kind == NODE_SCAN) return (Conditions){0}; // its carry needs every block
    int first = 0;
    while (counts_a_mate(reductions->items[first], reductions)) first++;
    Conditions common = conditions_of(formula, reductions->items[first]);
    for (int i = first + 1; i < reductions->count; i++) {
        if (counts_a_mate(reductions->items[i], reductions)) continue;
        Conditions own = conditions_of(formula, reductions->items[i]), kept = {0};
        FOR_EACH(condition, common)
            if (has_condition(&own, *condition)) PUSH(formula->func->context, kept, *condition);
        common = kept;
    }
    return common;
}
