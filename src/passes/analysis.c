// Small questions about operations, and about the order of their memory effects.
#include "passes/analysis.h"

bool op_list_has(const OpList *list, const Op *op) {
    FOR_EACH(item, *list)
        if (*item == op) return true;
    return false;
}

typedef struct Inputs {
    Context *context;
    ValueList values;
} Inputs;

static void add_input(Value *input, void *data) {
    Inputs *inputs = data;
    PUSH(inputs->context, inputs->values, input);
}

ValueList op_inputs(Func *func, Op *op) {
    Inputs inputs = {.context = func->context};
    op_visit_inputs(op, add_input, &inputs);
    return inputs.values;
}

bool op_uses_any(Func *func, Op *op, const ValueSet *set) {
    ValueList inputs = op->block_count ? captured_values(func, op) : op_inputs(func, op);
    FOR_EACH(input, inputs)
        if (set_has(set, *input)) return true;
    return false;
}

static bool leaf_is_in_set(Atom *leaf, void *set) {
    return leaf->kind == ATOM_VALUE && set_has(set, leaf->value);
}

bool sym_mentions_any(const Sym *sym, const ValueSet *set) {
    return sym_any_leaf(sym, leaf_is_in_set, (void *)set);
}

typedef struct Mentions {
    const ValueSet *set;
    bool found;
} Mentions;

static void note_mention(Sym **place, void *data) {
    Mentions *mentions = data;
    mentions->found |= *place && sym_mentions_any(*place, mentions->set);
}

bool op_syms_mention_any(Op *op, const ValueSet *set) {
    Mentions mentions = {.set = set};
    op_visit_syms(op, note_mention, &mentions);
    return mentions.found;
}

OpList collect_grids(Func *func) {
    OpList ops = collect_ops(func, func->body), grids = {0};
    FOR_EACH(op, ops)
        if ((*op)->code == OP_GRID) PUSH(func->context, grids, *op);
    return grids;
}

bool is_constant_bool(const Value *value, bool truth) {
    Scalar constant;
    return value->dtype == DT_BOOL && value_constant(value, &constant) && constant == truth;
}

bool is_zero(const Value *value) {
    Scalar constant;
    return value_constant(value, &constant) && constant == 0;
}

bool is_fold(const Op *op) {
    return op->code == OP_REDUCE || op->code == OP_SCAN || op->code == OP_SORT || op->code == OP_DOT ||
           op->code == OP_CONTRACT;
}

// The budget bounds the walk over a graph with much sharing.
static bool index_only_within(Value *value, int *budget) {
    if (is_scalar(value) || defined_by(value, OP_IOTA)) return true;
    if (!defined_by(value, OP_MAP) && !defined_by(value, OP_REMAP) && !defined_by(value, OP_RESHAPE))
        return false;
    if (--*budget < 0) return false;
    for (int i = 0; i < value->op->operand_count; i++)
        if (!index_only_within(value->op->operands[i], budget)) return false;
    return true;
}

bool is_index_only(Value *value) {
    int budget = 200;
    return index_only_within(value, &budget);
}

bool is_whole_access(Func *func, Op *op) {
    const Shape *shape = &op->access.shape;
    if (!is_constant_bool(access_mask(op), true) || !prove_same_shape(shape, &access_source(op)->shape))
        return false;
    Sym *coordinates[MAX_RANK];
    shape_coordinates(func, shape, coordinates);
    for (int axis = 0; axis < shape->rank; axis++) {
        Sym *index = sym_of_element(func, access_indices(op)[axis], coordinates);
        if (!index || !prove_equal(index, coordinates[axis])) return false;
    }
    return true;
}

static bool holds_atomic(const Op *op) {
    for (int i = 0; i < op->block_count; i++)
        FOR_EACH_OP(inner, op->blocks[i])
            if (holds_atomic(inner)) return true;
    return op->code == OP_ATOMIC;
}

bool op_may_change(Func *func, Op *op, Value *tensor) {
    if (tensor_is_read_only(func, tensor)) return false;
    if (op_writes_tensor(op, tensor)) return true;
    Op *grid = enclosing_op(op, OP_GRID);
    return grid && !value_is_inside(tensor_root(tensor), grid) && holds_atomic(op) &&
           op_writes_tensor(grid, tensor);
}

static bool changes_in_run(Func *func, Op *first, Op *end, Value *tensor, const OpList *ignored) {
    for (Op *op = first; op && op != end; op = op->next)
        if (!(ignored && op_list_has(ignored, op)) && op_may_change(func, op, tensor)) return true;
    return false;
}

bool changes_between(Func *func, Op *from, Op *to, Value *tensor, const OpList *ignored) {
    if (from == to || tensor_is_read_only(func, tensor)) return false;
    while (to->parent != from->parent) {
        Op *outer = op_parent(to);
        if (outer->code == OP_IF ? changes_in_run(func, to->parent->first, to, tensor, ignored)
                                 : op_may_change(func, outer, tensor))
            return true;
        to = outer;
    }
    return changes_in_run(func, from->next, to, tensor, ignored);
}

bool repeats_between(const Value *value, const Op *use) {
    for (Op *outer = op_parent(use); outer && !value_is_inside(value, outer); outer = op_parent(outer))
        if (outer->code != OP_IF) return true;
    return false;
}

bool remap_keeps_order(const Op *remap) {
    const Shape *from = &remap->operands[0]->shape, *to = &op_result(remap)->shape;
    int last = -1;
    for (int axis = 0; axis < to->rank; axis++) {
        if (sym_equals(to->lengths[axis], 1)) continue;
        int source = remap->source_axis[axis];
        if (source <= last || sym_equals(from->lengths[source], 1)) return false;
        last = source;
    }
    return true;
}

bool sym_cannot_wrap(Sym *sym) {
    Interval interval = sym_interval(sym);
    return sym_as_atom(sym) || (interval.low != INT64_MIN && interval.high != INT64_MAX);
}

ValueList step_captures(Func *func, Op *fold) {
    ValueList captures = {0};
    ValueSet seen = {.context = func->context};
    FOR_EACH_OP(op, op_body(fold)) {
        ValueList inputs = captured_values(func, op);
        FOR_EACH(input, inputs) {
            if (value_is_inside(*input, fold) || set_has(&seen, *input)) continue;
            set_add(&seen, *input);
            PUSH(func->context, captures, *input);
        }
    }
    return captures;
}

bool stores_are_disjoint(Func *func, Op *first, Op *second) {
    if (first->code != OP_STORE || second->code != OP_STORE || access_source(first) != access_source(second))
        return false;
    Sym *own[MAX_RANK], *other[MAX_RANK];
    shape_coordinates(func, &first->access.shape, own);
    for (int axis = 0; axis < second->access.shape.rank; axis++)
        other[axis] = sym_variable(func, MAX_RANK + axis, second->access.shape.lengths[axis]);
    for (int i = 0; i < access_source(first)->shape.rank; i++) {
        Sym *a = sym_of_element(func, access_indices(first)[i], own),
            *b = sym_of_element(func, access_indices(second)[i], other);
        if (a && b && sym_cannot_wrap(a) && sym_cannot_wrap(b) && (prove_lt(a, b) || prove_lt(b, a)))
            return true;
    }
    return false;
}

bool decide_comparison(Fn fn, Sym *left, Sym *right, bool *holds) {
    if (!sym_cannot_wrap(left) || !sym_cannot_wrap(right)) return false;
    if (fn == FN_LT || fn == FN_LE) {
        *holds = fn == FN_LT ? prove_lt(left, right) : prove_le(left, right);
        return *holds || (fn == FN_LT ? prove_le(right, left) : prove_lt(right, left));
    }
    bool equal = prove_equal(left, right);
    *holds = equal == (fn == FN_EQ);
    return equal || prove_lt(left, right) || prove_lt(right, left);
}
