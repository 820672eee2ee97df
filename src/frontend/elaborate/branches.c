// Run-time branches. Each side is elaborated and its assignments undone; then every variable that either
// side changed is merged into a result of the IF.
//
// Two objects that cannot merge leave a poison, so that it is an error only if the name is read again.
#include "frontend/elaborate/elaborator.h"

enum { MOST_SPECULATED = 24 }; // scalar operations that may run on the side that is not taken

void set_flag(Elaborator *e, Variable *flag, bool value) {
    if (!flag_is(flag, value)) set_variable(e, flag, bool_object(e, value), e->builder.location);
}

bool flag_is(const Variable *flag, bool value) {
    return flag->object->kind == OBJECT_BOOL && flag->object->integer == value;
}

bool adapts_to(const Object *literal, const Object *other) {
    if (!is_numeric(other)) return false;
    if (literal->kind == OBJECT_BOOL) return true;
    return adapts(literal) && dtype_of(other) != DT_BOOL &&
           (dtype_is_float(dtype_of(other)) || !dtype_is_float(dtype_of(literal)));
}

Object *type_conflict(Elaborator *e, const Variable *variable, Location location, const Object *before,
                      const Object *after, const char *construct) {
    const char *subject =
        variable && variable->name ? context_format(e->context, "`%s`", variable->name) : "the result";
    const char *message = context_format(
        e->context, "%s must keep its type and shape across a run-time %s, but it is %s and then %s", subject,
        construct, describe(e, before), describe(e, after));
    bool types_differ = is_numeric(before) && is_numeric(after) && dtype_of(before) != dtype_of(after);
    const char *fix =
        types_differ ? context_format(e->context, "start it as %s, or convert the new value with `.to(%s)`",
                                      dtype_name(dtype_of(after)), dtype_name(dtype_of(before)))
                     : NULL;
    return poison(e, location, message, fix);
}

Object *ended_name(Elaborator *e, const char *name, const char *construct) {
    return poison(
        e, NO_LOCATION,
        context_format(e->context, "`%s` was bound inside %s, and ended with it", name, construct),
        "assign it before that, with the same type and shape; copy a loop's own variable to another name");
}

typedef struct Merge {
    Elaborator *e;
    Op *op; // NULL once it is flattened into selects
    Value *condition;
    ValueList yields[2]; // the true side's come first
    const Variable *variable;
    Location location;
} Merge;

// A NULL object is a side on which nobody will look at the value.
static Value *side_value(Merge *m, int side, Object *x, const Object *model, DType dtype) {
    Elaborator *e = m->e;
    Block *outer = e->builder.block;
    if (m->op) e->builder.block = m->op->blocks[side];
    Value *value = x ? to_dtype(e, x, dtype) : build_const(&e->builder, dtype, 0);
    if (rank_of(model) > value->shape.rank) value = build_broadcast(&e->builder, value, model->value->shape);
    e->builder.block = outer;
    return value;
}

static Value *select_value(Builder *b, Value *condition, Value *x, Value *y) {
    Scalar constant;
    if (x->dtype == DT_BOOL && is_scalar(x) && value_constant(y, &constant) && !constant)
        return build_binary(b, FN_AND, condition, x);
    if (x->dtype == DT_BOOL && is_scalar(x) && value_constant(x, &constant) && constant)
        return build_binary(b, FN_OR, condition, y);
    return build_select(b, condition, x, y);
}

static Object *merge_numbers(Merge *m, Object *a, Object *b, const Object *model) {
    Elaborator *e = m->e;
    bool adapting = a && b && adapts(a) && adapts(b) && (a->adapts || b->adapts);
    DType dtype = adapting && dtype_is_float(dtype_of(model)) ? DT_F64 : dtype_of(model);
    Value *first = side_value(m, 0, a, model, dtype), *second = side_value(m, 1, b, model, dtype), *merged;
    if (m->op) {
        PUSH(e->context, m->yields[0], first);
        PUSH(e->context, m->yields[1], second);
        merged = op_add_result(e->func, m->op, dtype, shape_of(model));
        merged->name = m->variable ? m->variable->name : NULL;
    } else {
        merged = select_value(&e->builder, m->condition, first, second);
    }
    return make_object(e, (Object){.kind = OBJECT_VALUE, .value = merged, .adapts = adapting});
}

// Whichever gives the merged type and shape; NULL if they do not agree.
static const Object *common_model(const Merge *m, const Object *a, const Object *b) {
    const Object *model = !a ? b : !b ? a : adapts_to(a, b) ? b : adapts_to(b, a) ? a : NULL;
    if (!model && is_numeric(a) && is_numeric(b) && dtype_of(a) == dtype_of(b) && rank_of(a) == rank_of(b) &&
        (!rank_of(a) || prove_same_shape(&a->value->shape, &b->value->shape)))
        model = a;
    return model && is_numeric(model) &&
                   (!m->op || !rank_of(model) || shape_is_outside(&model->value->shape, m->op))
               ? model
               : NULL;
}

static Object *merge(Merge *m, Object *a, Object *b);

static Object *merge_tuples(Merge *m, Object *a, Object *b) {
    Objects items = {0};
    for (int i = 0; i < (a ? a : b)->items.count; i++) {
        Object *item = merge(m, a ? a->items.items[i] : NULL, b ? b->items.items[i] : NULL);
        if (item->kind == OBJECT_POISON) return item;
        PUSH(m->e->context, items, item);
    }
    return tuple_object(m->e, items);
}

static Object *merge(Merge *m, Object *a, Object *b) {
    Elaborator *e = m->e;
    Object *some = a ? a : b, *other = b ? b : a;
    if (same_object(a, b) || (some == other && is_constant(some))) return some;
    if (some->kind == OBJECT_POISON || other->kind == OBJECT_POISON)
        return some->kind == OBJECT_POISON ? some : other;
    if (some->kind == OBJECT_TUPLE && other->kind == OBJECT_TUPLE && some->items.count == other->items.count)
        return merge_tuples(m, a, b);
    if (some->kind == OBJECT_BOOL && other->kind == OBJECT_BOOL)
        return value_object(e, some->integer ? m->condition : build_unary(&e->builder, FN_NOT, m->condition));
    const Object *model = common_model(m, a, b);
    return model ? merge_numbers(m, a, b, model)
                 : type_conflict(e, m->variable, m->location, other, some, "branch");
}

static void merge_variable(Merge *m, Variable *variable, const Change *on_true, const Change *on_false) {
    Elaborator *e = m->e;
    Object *a = on_true ? on_true->object : variable->object,
           *b = on_false ? on_false->object : variable->object;
    m->variable = variable;
    m->location = (on_true ? on_true : on_false)->binding;
    Object *merged = variable->name && (!a || !b)
                         ? ended_name(e, variable->name, "one side of a run-time branch")
                         : merge(m, a, b);
    set_variable(e, variable, merged, m->location);
}

static void merge_variables(Merge *m, Changes on_true, Changes on_false) {
    Map false_side = {0}, done = {0};
    FOR_EACH(change, on_false) map_put(m->e->context, &false_side, change->variable, change);
    FOR_EACH(change, on_true) {
        map_put(m->e->context, &done, change->variable, change);
        merge_variable(m, change->variable, change, map_get(&false_side, change->variable));
    }
    FOR_EACH(change, on_false)
        if (!map_get(&done, change->variable)) merge_variable(m, change->variable, NULL, change);
}

// Nothing reads the names of a side that has returned.
static Changes run_side(Elaborator *e, Op *op, bool side, Arm arm, const void *data, Object **result) {
    Block *outer = e->builder.block;
    Condition path = {e->condition, op->operands[0], side};
    int mark = e->frame->trail.count;
    e->builder.block = op->blocks[!side];
    e->condition = &path;
    *result = arm(e, side, data);
    e->condition = path.outer;
    e->builder.block = outer;
    bool returned = flag_is(&e->frame->returned, true);
    Changes changes = undo_changes(e, mark), kept = {0};
    FOR_EACH(change, changes)
        if (!returned || !change->variable->name) PUSH(e->context, kept, *change);
    return kept;
}

// A fold's step can hold no branch, and outside the grids there can be none on tensor contents.
static bool can_flatten(const Elaborator *e, const Op *op) {
    int count = 0;
    for (int side = 0; side < 2; side++)
        FOR_EACH_OP(inner, op->blocks[side]) {
            bool is_read = inner->code == OP_LOAD && !e->in_grid;
            if ((op_traits(inner) != TRAIT_PURE && !is_read) || inner->block_count ||
                !is_scalar(op_result(inner)))
                return false;
            count += inner->code != OP_CONST;
        }
    return count <= MOST_SPECULATED || e->in_fold || !e->in_grid;
}

static void flatten(Op *op) {
    for (int side = 0; side < 2; side++)
        FOR_EACH_OP(inner, op->blocks[side]) {
            op_remove(inner);
            op_insert(inner, op->parent, op);
        }
    op_remove(op);
}

Object *branch(Elaborator *e, Object *condition, Arm arm, const void *data) {
    if (condition->kind == OBJECT_BOOL) return arm(e, condition->integer, data);
    descend(e);
    Merge m = {.e = e, .op = build_if(&e->builder, condition->value), .condition = condition->value};
    Object *a, *b, *result = NULL;
    Changes on_true = run_side(e, m.op, true, arm, data, &a),
            on_false = run_side(e, m.op, false, arm, data, &b);
    if ((a || e->in_fold) && can_flatten(e, m.op)) {
        flatten(m.op);
        m.op = NULL;
    }
    m.location = e->builder.location;
    if (a) result = expect_readable(e, merge(&m, a, b));
    merge_variables(&m, on_true, on_false);
    for (int side = 0; m.op && side < 2; side++) {
        Builder end = builder_in(&e->builder, m.op->blocks[side]);
        build_yield(&end, m.yields[side].count, m.yields[side].items);
    }
    e->depth--;
    return result;
}

typedef struct Guarded {
    void (*work)(Elaborator *, const void *);
    const void *data;
} Guarded;

// Each side knows more about the flags than their merged values say.
static Object *guarded_arm(Elaborator *e, bool runs, const void *data) {
    const Guarded *guarded = data;
    Frame *frame = e->frame;
    set_flag(e, &frame->skip, !runs);
    if (runs) set_flag(e, &frame->stop, false);
    if (runs || frame->loop == IN_NO_LOOP) set_flag(e, &frame->returned, !runs);
    if (runs) guarded->work(e, guarded->data);
    return NULL;
}

void run_unless_skipped(Elaborator *e, void (*work)(Elaborator *, const void *), const void *data) {
    branch(e, truth_of(e, apply_unary(e, OPERATOR_NOT, e->frame->skip.object), NULL), guarded_arm,
           &(Guarded){work, data});
}
