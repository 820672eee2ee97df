// What is known at launch: asserts that become Checks and facts, and the rule that control flow outside the
// grids cannot wait for tensor contents.
#include "frontend/builtins/builtins.h"
#include "ir/rewrite.h"

enum { DEEPEST_CHECK = 200 };

// A copy of `value`'s computation in the builder's block, or NULL if it needs more than launch values.
static Value *copy_for_launch(Builder *b, Value *value, Mapping *copies, int depth) {
    if (is_launch_value(value) || mapped_value(copies, value) != value) return mapped_value(copies, value);
    if (value->origin != ORIGIN_RESULT || !is_scalar(value) || depth > DEEPEST_CHECK) return NULL;
    Op *op = value->op;
    if (op->code != OP_CONST && op->code != OP_MAP && !(op->code == OP_INDEX && sym_is_uniform(op->sym)))
        return NULL;
    for (int i = 0; i < op->operand_count; i++)
        if (!copy_for_launch(b, op->operands[i], copies, depth + 1)) return NULL;
    return op_result(clone_op(b, op, copies));
}

static bool is_exact_integer(const Value *value) {
    return dtype_is_integer(value->dtype) && value->dtype != DT_U64;
}

static bool add_check(Elaborator *e, Value *condition, const char *message, bool always);

// Any remainder by 0 is 0, but only 0 is a multiple of it.
static void learn_multiple(Elaborator *e, Sym *dividend, Sym *divisor, const char *message) {
    Builder *b = &e->builder;
    if (sym_interval(divisor).low < 1) {
        Value *zero = build_int(b, DT_I64, 0),
              *divides = build_binary(b, FN_NE, build_index(b, divisor), zero);
        add_check(e, build_binary(b, FN_OR, divides, build_binary(b, FN_EQ, build_index(b, dividend), zero)),
                  message, true);
    }
    fact_multiple(dividend, divisor);
}

static void learn_equality(Elaborator *e, Value *left, Sym *right, const char *message) {
    const Op *remainder = defined_by_fn(left, FN_MOD);
    Sym *difference = sym_simplify(sym_sub(sym_of(e->func, left), right));
    const Atom *atom = sym_as_atom(sym_as_atom(difference) ? difference : sym_scale(difference, -1));
    if (remainder && sym_equals(right, 0))
        learn_multiple(e, sym_of(e->func, remainder->operands[0]), sym_of(e->func, remainder->operands[1]),
                       message);
    else if (atom && atom->kind == ATOM_MOD)
        learn_multiple(e, atom->left, atom->right, message);
    else
        fact_equal(sym_of(e->func, left), right);
}

static void learn(Elaborator *e, const Value *condition, const char *message, int depth) {
    const Op *op = defined_by(condition, OP_MAP);
    if (!op || depth > 32 || op->operand_count < 2) return;
    Fn fn = op->map.fn;
    Value *left = op->operands[0], *right = op->operands[1];
    if (fn == FN_AND) {
        learn(e, left, message, depth + 1);
        if (right != left) learn(e, right, message, depth + 1);
    }
    if (!is_exact_integer(left)) return;
    Sym *x = sym_of(e->func, left), *y = sym_of(e->func, right);
    if (!sym_is_uniform(x) || !sym_is_uniform(y)) return;
    if (fn == FN_EQ) learn_equality(e, left, y, message);
    if ((fn == FN_LT || fn == FN_LE) && !sym_may_overflow(x) && !sym_may_overflow(y))
        fact_nonnegative(sym_offset(sym_sub(y, x), -(fn == FN_LT)));
}

// The check passes wherever a branch on the way to it is not taken. With `always`, a branch that is not known
// at launch counts as taken.
static bool add_check(Elaborator *e, Value *condition, const char *message, bool always) {
    Builder b = {e->func, NEW(e->context, Block), NULL, e->builder.location};
    Mapping copies = {.func = e->func};
    Value *passes = copy_for_launch(&b, condition, &copies, 0);
    if (!passes) return false;
    bool is_conditional = false;
    for (const Condition *path = e->condition; path; path = path->outer) {
        Value *taken = copy_for_launch(&b, path->value, &copies, 0);
        if (!taken && !always) return false;
        if (taken)
            passes = build_binary(&b, FN_OR, passes, path->holds ? build_unary(&b, FN_NOT, taken) : taken);
        is_conditional |= taken != NULL;
    }
    build_yield(&b, 1, &passes);
    PUSH(e->context, e->func->checks,
         (Check){.location = b.location, .message = message, .parameter = -1, .condition = b.block});
    if (!is_conditional) learn(e, condition, message, 0);
    return true;
}

bool require_at_launch(Elaborator *e, Object *condition, const char *message) {
    condition = truth_of(e, condition, NULL);
    return condition->kind == OBJECT_BOOL ? condition->integer != 0
                                          : add_check(e, condition->value, message, true);
}

static const char *assert_message(Elaborator *e, const Stmt *statement) {
    const Object *text = statement->target ? evaluate_expr(e, statement->target) : NULL;
    if (text && text->kind != OBJECT_STRING)
        reject(e, "an assert's message must be a string, but this is %s", describe(e, text));
    if (text && e->frame->file == e->module->prelude) return text->string;
    return context_format(e->context, "`%s` does not hold%s%s",
                          source_excerpt(e->context, statement->value->location), text ? ": " : "",
                          text ? text->string : "");
}

void run_assert(Elaborator *e, const Stmt *statement) {
    if (statement->value->kind == EXPR_TUPLE)
        reject_with_fix(e, "drop the brackets", "an assert of a tuple is always true");
    Object *condition = statement->value->kind == EXPR_LOGICAL ? evaluate_truth(e, statement->value, NULL)
                                                               : evaluate_expr(e, statement->value);
    if (rank_of(condition))
        condition = value_object(e, reduce_all(e, COMBINE_AND, to_dtype(e, condition, DT_BOOL)));
    condition = truth_of(e, condition, NULL);
    if (condition->kind == OBJECT_BOOL && condition->integer) return;
    const char *message = assert_message(e, statement);
    if (condition->kind == OBJECT_BOOL && (!e->condition || e->frame->file == e->module->prelude))
        reject(e, "%s", message);
    Value *value = to_value(e, condition);
    if (!add_check(e, value, message, false)) build_op(&e->builder, OP_ASSERT, 1, &value)->message = message;
}

// Control flow outside the grids

typedef struct Taint {
    Elaborator *e;
    bool *from_data; // by value id
    bool found, changed;
} Taint;

static void look_at(Value *input, void *data) {
    Taint *taint = data;
    taint->found |= taint->from_data[input->id] || !is_scalar(input);
}

static void taint_value(Taint *taint, const Value *value, const Value *source) {
    bool is_new = !taint->from_data[value->id] && (!source || taint->from_data[source->id]);
    taint->changed |= is_new;
    taint->from_data[value->id] |= is_new;
}

static bool uses_data(Taint *taint, Op *op) {
    taint->found = false;
    op_visit_inputs(op, look_at, taint);
    return taint->found;
}

static void spread_taint(Taint *taint, Block *block) {
    FOR_EACH_OP(op, block) {
        if (op->code != OP_LOOP && op->code != OP_IF) {
            for (int i = 0; i < op->result_count && uses_data(taint, op); i++)
                taint_value(taint, op->results[i], NULL);
            continue;
        }
        for (int i = 0; op->code == OP_LOOP && i < op->result_count; i++) {
            taint_value(taint, op->results[i], op->operands[i]);
            taint_value(taint, op_body(op)->arguments[i], op->results[i]);
        }
        for (int side = 0; side < op->block_count; side++) {
            spread_taint(taint, op->blocks[side]);
            for (int i = 0; i < op->result_count; i++)
                taint_value(taint, op->results[i], block_yield(op->blocks[side])->operands[i]);
        }
    }
}

static bool leaf_is_data(Atom *leaf, void *data) {
    return leaf->value && ((Taint *)data)->from_data[leaf->value->id];
}

static bool steers_by_data(Taint *taint, const Op *op) {
    if (op->code == OP_IF) return taint->from_data[op->operands[0]->id];
    for (int i = 0; i < op->loop.domain_count; i++) {
        const Domain *domain = op->loop.domains[i];
        if (sym_any_leaf(domain->low, leaf_is_data, taint) ||
            sym_any_leaf(domain->high, leaf_is_data, taint) ||
            (domain->step && sym_any_leaf(domain->step, leaf_is_data, taint)))
            return true;
    }
    return op->loop.can_stop && taint->from_data[block_yield(op_body(op))->operands[op->result_count]->id];
}

static void refuse_data_control(Taint *taint, Block *block) {
    FOR_EACH_OP(op, block) {
        if (op->code != OP_GRID && op->code != OP_LOOP && op->code != OP_IF) continue;
        if (steers_by_data(taint, op)) {
            blame(taint->e, op->location);
            if (op->code == OP_GRID)
                reject_with_fix(
                    taint->e, "launch enough iterations for any contents, and skip the spare ones with `if`",
                    "the extent of a grid cannot depend on tensor contents");
            reject_with_fix(taint->e,
                            "choose with `where`, or move this into a grid, such as `for _ in grid(1):`",
                            "control flow outside a grid cannot depend on tensor contents");
        }
        for (int i = 0; op->code != OP_GRID && i < op->block_count; i++)
            refuse_data_control(taint, op->blocks[i]);
    }
}

void check_host_control(Elaborator *e) {
    Taint taint = {e, NEW_ARRAY(e->context, bool, e->func->value_count), false, true};
    while (taint.changed) {
        taint.changed = false;
        spread_taint(&taint, e->func->body);
    }
    refuse_data_control(&taint, e->func->body);
}
