// Axes, and the interned nodes of a formula.
#include "passes/fusion/formula.h"

#include "ir/specialize.h"

#include <string.h>

// Clear of the tags that the prover's own coordinates take.
enum { FIRST_AXIS_TAG = 64 };

AxisSet axis_set(const AxisList *list) {
    AxisSet set = 0;
    for (int i = 0; i < list->count; i++) set |= axis_bit(list->ids[i]);
    return set;
}

AxisList axes_within(const AxisList *list, AxisSet set) {
    AxisList kept = {0};
    for (int i = 0; i < list->count; i++)
        if (has_axis(set, list->ids[i])) kept.ids[kept.count++] = list->ids[i];
    return kept;
}

// Reusing the first free axis of a length is what makes a row's maximum and its output share their loads.
int formula_axis(Formula *formula, Sym *length, AxisSet taken) {
    for (int axis = 0; axis < formula->axis_count; axis++)
        if (!has_axis(taken, axis) && prove_equal(formula->axes[axis].length, length)) return axis;
    if (formula->axis_count == MAX_AXES) return -1;
    int axis = formula->axis_count++;
    formula->axes[axis] = (Axis){length, sym_variable(formula->func, FIRST_AXIS_TAG + axis, length)};
    return axis;
}

int axis_of_atom(const Atom *atom) {
    bool is_axis =
        atom->kind == ATOM_VARIABLE && atom->tag >= FIRST_AXIS_TAG && atom->tag < FIRST_AXIS_TAG + MAX_AXES;
    return is_axis ? atom->tag - FIRST_AXIS_TAG : -1;
}

int axis_of_variable(const Formula *formula, const Sym *sym) {
    int axis = sym_as_atom(sym) ? axis_of_atom(sym_as_atom(sym)) : -1;
    return axis < formula->axis_count ? axis : -1;
}

Node *data_leaf_node(const Formula *formula, const Atom *atom) {
    return atom->kind == ATOM_VALUE ? map_get(&formula->data_leaves, atom->value) : NULL;
}

typedef struct Leaves {
    Formula *formula;
    AxisSet axes;
    NodeList nodes;
} Leaves;

static bool note_leaf(Atom *leaf, void *data) {
    Leaves *leaves = data;
    Node *node = data_leaf_node(leaves->formula, leaf);
    if (axis_of_atom(leaf) >= 0) leaves->axes |= axis_bit(axis_of_atom(leaf));
    if (node) leaves->axes |= node->free;
    if (node && !node_list_has(&leaves->nodes, node))
        PUSH(leaves->formula->func->context, leaves->nodes, node);
    return false;
}

static Leaves leaves_of(Formula *formula, const Sym *sym) {
    Leaves leaves = {.formula = formula};
    sym_any_leaf(sym, note_leaf, &leaves);
    return leaves;
}

AxisSet sym_axes(Formula *formula, const Sym *sym) { return leaves_of(formula, sym).axes; }

Sym *point_count(const Formula *formula, AxisSet axes) {
    Sym *count = sym_int(formula->func, 1);
    FOR_EACH_AXIS(axis, axes)
        count = sym_mul(count, sym_simplify(sym_max(formula->axes[axis].length, sym_int(formula->func, 0))));
    return count;
}

static bool same_node(const Node *a, const Node *b) {
    return a->kind == b->kind && a->dtype == b->dtype && a->constant == b->constant && a->value == b->value &&
           a->op == b->op && a->sym == b->sym && a->fn == b->fn && a->combine == b->combine &&
           a->approximate == b->approximate && a->reverse == b->reverse &&
           a->merges_parts == b->merges_parts && a->counted == b->counted && bound_axes(a) == bound_axes(b) &&
           a->number == b->number && a->low == b->low && a->high == b->high && a->piece == b->piece &&
           a->varies == b->varies && a->operand_count == b->operand_count &&
           (!a->operand_count ||
            !memcmp((void *)a->operands, (void *)b->operands, sizeof(Node *) * (size_t)a->operand_count));
}

static bool reads_in_place(const Formula *formula, const Node *read) {
    AxisSet seen = 0;
    for (int i = 0; i < read->value->shape.rank; i++) {
        const Node *index = read->operands[READ_FIRST_INDEX + i];
        Sym *length = read->value->shape.lengths[i];
        if (index->kind != NODE_INDEX) return false;
        if (sym_equals(index->sym, 0) && prove_equal(length, sym_int(formula->func, 1))) continue;
        int axis = axis_of_variable(formula, index->sym);
        if (axis < 0 || has_axis(seen, axis) || !prove_equal(formula->axes[axis].length, length))
            return false;
        seen |= axis_bit(axis);
    }
    return true;
}

// A pooling window, or a sum of three coordinates, is like elementwise work. A short row that is normalised
// is not.
static bool has_few_terms(const Formula *formula, const Node *fold) {
    enum { FEW_TERMS = 16, WIDEST_WINDOW = 15, LARGEST_WINDOW = 128 };
    AxisSet bound = bound_axes(fold);
    FOR_EACH(sink, formula->sinks)
        if (axis_set(&sink->axes) & bound) return false;
    if (fold->kind != NODE_FOLD || fold->low) return false;
    Sym *count = point_count(formula, bound);
    if (bound & ~fold->slides) return sym_capacity(count) <= FEW_TERMS;
    // A group of a reshaped row also slides, but is wide enough to be a row of its own.
    FOR_EACH_AXIS(axis, bound)
        if (!assume_at_most(formula->axes[axis].length, WIDEST_WINDOW)) return false;
    return assume_at_most(count, LARGEST_WINDOW);
}

static void derive(Formula *formula, Node *node) {
    node->id = formula->node_count++;
    node->free = node->varies;
    node->has_fold = is_reduction(node) || is_ordering(node);
    node->gathers = node->kind == NODE_READ && !is_tensor(node->value) && !reads_in_place(formula, node);
    node->leaf = NULL;
    node->slides = 0;
    for (int i = 0; i < node->operand_count; i++) {
        node->free |= node->operands[i]->free;
        node->slides |= node->operands[i]->slides;
        if (node->kind == NODE_READ && i >= READ_FIRST_INDEX && count_axes(node->operands[i]->free) > 1)
            node->slides |= node->operands[i]->free;
        node->has_fold |= node->operands[i]->has_fold;
        node->gathers |= node->operands[i]->gathers;
    }
    node->free = is_ordering(node) ? node->free | bound_axes(node) : node->free & ~bound_axes(node);
    if (node->kind == NODE_PICK) node->free |= node->operands[1]->free;
    if (node->sym) node->free |= sym_axes(formula, node->sym);
    if (node->low) node->free |= sym_axes(formula, node->low);
    node->is_costly =
        (is_reduction(node) || is_ordering(node)) && !node->merges_parts && !has_few_terms(formula, node);
}

Node *intern_node(Formula *formula, Node node) {
    Context *context = formula->func->context;
    uint64_t hash = node.kind + node.constant + (uint64_t)(node.sym ? node.sym->id : 0);
    for (int i = 0; i < node.operand_count; i++) hash = hash * 31 + (uint64_t)node.operands[i]->id;
    NodeList *bucket = &formula->buckets[hash % COUNT_OF(formula->buckets)];
    FOR_EACH(known, *bucket)
        if (same_node(*known, &node)) return *known;
    Node *copy = context_copy(context, &node, sizeof node);
    copy->operands =
        (Node **)context_copy(context, (void *)node.operands, sizeof(Node *) * (size_t)node.operand_count);
    derive(formula, copy);
    PUSH(context, *bucket, copy);
    return copy;
}

Node *node_const(Formula *formula, DType dtype, Scalar constant) {
    if (dtype == DT_I64) return node_index(formula, sym_int(formula->func, (int64_t)constant));
    return intern_node(formula, (Node){.kind = NODE_CONST, .dtype = dtype, .constant = constant});
}

Node *node_float(Formula *formula, DType dtype, double value) {
    return node_const(formula, dtype, scalar_from_double(dtype, value));
}

Node *node_index(Formula *formula, Sym *sym) {
    NodeList data = leaves_of(formula, sym).nodes;
    if (data.count == 1 && data.items[0]->leaf == sym) return data.items[0];
    return intern_node(formula, (Node){.kind = NODE_INDEX,
                                       .dtype = DT_I64,
                                       .sym = sym,
                                       .operand_count = data.count,
                                       .operands = data.items});
}

Sym *node_sym(Formula *formula, Node *index) {
    if (index->kind == NODE_INDEX) return index->sym;
    if (!index->leaf) {
        Value *unknown = value_create(formula->func, DT_I64, SCALAR_SHAPE, ORIGIN_ARGUMENT);
        map_put(formula->func->context, &formula->data_leaves, unknown, index);
        index->leaf = sym_value(formula->func, unknown);
    }
    return index->leaf;
}

static bool constant_of(const Node *node, Scalar *constant) {
    if (node->kind == NODE_CONST) *constant = node->constant;
    if (node->kind == NODE_INDEX) *constant = (Scalar)node->sym->constant;
    return node->kind == NODE_CONST || (node->kind == NODE_INDEX && sym_is_int(node->sym));
}

bool node_is_float(const Node *node, double value) {
    Scalar constant;
    return constant_of(node, &constant) && scalar_to_double(node->dtype, constant) == value;
}

static Node *fold_map(Formula *formula, const Node *map) {
    Scalar constants[3];
    int known = 0;
    Node *const *operands = map->operands;
    while (known < map->operand_count && constant_of(operands[known], &constants[known])) known++;
    if (known == map->operand_count)
        return node_const(formula, map->dtype,
                          scalar_apply(map->fn, map->dtype, operands[known - 1]->dtype, constants));
    bool holds;
    if (fn_is_comparison(map->fn) && operands[0]->kind == NODE_INDEX && operands[1]->kind == NODE_INDEX &&
        decide_comparison(map->fn, operands[0]->sym, operands[1]->sym, &holds))
        return node_const(formula, DT_BOOL, holds);
    if (map->fn == FN_SELECT && known) return operands[constants[0] ? 1 : 2];
    if ((map->fn == FN_CONVERT || map->fn == FN_BITCAST) && operands[0]->dtype == map->dtype)
        return operands[0];
    for (int i = 0; i < 2 && map->fn == FN_AND && map->dtype == DT_BOOL; i++)
        if (node_is_true(operands[i])) return operands[1 - i];
    return NULL;
}

Node *node_map(Formula *formula, Fn fn, DType dtype, Node *const *operands) {
    Node like = {.kind = NODE_MAP, .dtype = dtype, .fn = fn, .operand_count = fn_arity(fn)};
    return node_rebuild(formula, &like, operands);
}

Node *node_unary(Formula *formula, Fn fn, DType dtype, Node *x) {
    return node_map(formula, fn, dtype, (Node *[3]){x});
}

Node *node_binary(Formula *formula, Fn fn, Node *x, Node *y) {
    return node_map(formula, fn, fn_is_comparison(fn) ? DT_BOOL : x->dtype, (Node *[3]){x, y});
}

Node *node_select(Formula *formula, Node *condition, Node *x, Node *y) {
    return node_map(formula, FN_SELECT, x->dtype, (Node *[3]){condition, x, y});
}

Node *node_read(Formula *formula, Value *source, Sym *const *indices) {
    Node *operands[READ_FIRST_INDEX + MAX_RANK] = {node_const(formula, DT_BOOL, 1),
                                                   node_const(formula, source->dtype, 0)};
    for (int i = 0; i < source->shape.rank; i++)
        operands[READ_FIRST_INDEX + i] = node_index(formula, indices[i]);
    return intern_node(formula, (Node){.kind = NODE_READ,
                                       .dtype = source->dtype,
                                       .value = source,
                                       .operand_count = READ_FIRST_INDEX + source->shape.rank,
                                       .operands = operands});
}

Node *node_part(Formula *formula, Node *tuple, int number) {
    if (!tuple->op) return tuple;
    Value *result = tuple->op->results[number];
    return intern_node(formula, (Node){.kind = NODE_PART,
                                       .dtype = result->dtype,
                                       .number = number,
                                       .operand_count = 1,
                                       .operands = &tuple,
                                       .source = tuple->source ? result : NULL});
}

Node *node_product(Formula *formula, Node like) {
    if (like.bound.count && product_side(&like, 0) && product_side(&like, 1))
        return intern_node(formula, like);
    Node *term = node_binary(formula, FN_MUL, node_unary(formula, FN_CONVERT, like.dtype, like.operands[0]),
                             node_unary(formula, FN_CONVERT, like.dtype, like.operands[1]));
    like.kind = NODE_FOLD;
    like.operand_count = 1;
    like.operands = &term;
    return like.bound.count ? intern_node(formula, like) : term;
}

typedef struct LeafSwap {
    Formula *formula;
    const Node *index;
    Node *const *operands;
} LeafSwap;

static Sym *swap_leaf(Atom *atom, void *data) {
    const LeafSwap *swap = data;
    for (int i = 0; i < swap->index->operand_count; i++)
        if (sym_as_atom(swap->index->operands[i]->leaf) == atom)
            return node_sym(swap->formula, swap->operands[i]);
    return NULL;
}

Node *node_rebuild(Formula *formula, const Node *like, Node *const *operands) {
    if (like->kind == NODE_INDEX)
        return node_index(formula, sym_rewrite(like->sym, swap_leaf, &(LeafSwap){formula, like, operands}));
    Node node = *like;
    node.operands = (Node **)operands;
    if (node.kind == NODE_PRODUCT) return node_product(formula, node);
    Node *folded = node.kind == NODE_MAP ? fold_map(formula, &node) : NULL;
    return folded ? folded : intern_node(formula, node);
}

bool node_list_has(const NodeList *list, const Node *node) {
    FOR_EACH(item, *list)
        if (*item == node) return true;
    return false;
}

NodeList sink_roots(Formula *formula, const Sink *sinks, int count) {
    NodeList roots = {0};
    Context *context = formula->func->context;
    for (const Sink *sink = sinks; sink < sinks + count; sink++) {
        PUSH(context, roots, sink->value);
        if (!sink->tensor) continue;
        PUSH(context, roots, sink->mask);
        for (int i = 0; i < sink->tensor->shape.rank; i++) PUSH(context, roots, sink->indices[i]);
    }
    return roots;
}

static void collect(Formula *formula, Node *node, const Node *barrier, NodeList *nodes) {
    if (node == barrier || node->visit == formula->visit) return;
    node->visit = formula->visit;
    for (int i = 0; i < node->operand_count; i++) collect(formula, node->operands[i], barrier, nodes);
    PUSH(formula->func->context, *nodes, node);
}

NodeList nodes_under(Formula *formula, NodeList roots, const Node *barrier) {
    NodeList nodes = {0};
    formula->visit++;
    FOR_EACH(root, roots) collect(formula, *root, barrier, &nodes);
    return nodes;
}

NodeList sink_nodes(Formula *formula, const Sinks *sinks) {
    return nodes_under(formula, sink_roots(formula, sinks->items, sinks->count), NULL);
}

static bool search(int visit, Node *from, const Node *to) {
    if (from == to) return true;
    if (from->id < to->id || from->visit == visit) return false;
    from->visit = visit;
    for (int i = 0; i < from->operand_count; i++)
        if (search(visit, from->operands[i], to)) return true;
    return false;
}

bool node_reaches(Formula *formula, Node *from, const Node *to) { return search(++formula->visit, from, to); }

Node *node_rewrite(Formula *formula, Node *node, Map *done, NodeRule rule) {
    Node *result = map_get(done, node);
    if (result) return result;
    Node **operands = NEW_ARRAY(formula->func->context, Node *, node->operand_count + 1);
    bool changed = false;
    for (int i = 0; i < node->operand_count; i++) {
        operands[i] = node_rewrite(formula, node->operands[i], done, rule);
        changed |= operands[i] != node->operands[i];
    }
    result = changed ? node_rebuild(formula, node, operands) : node;
    if (rule) result = rule(formula, result);
    map_put(formula->func->context, done, node, result);
    return result;
}

Node *node_replace(Formula *formula, Node *node, Node *from, Node *to) {
    Map done = {0};
    map_put(formula->func->context, &done, from, to);
    return node_rewrite(formula, node, &done, NULL);
}

Sinks sinks_rewrite(Formula *formula, const Sinks *sinks, Map *done, NodeRule rule) {
    Sinks result = {0};
    FOR_EACH(old, *sinks) {
        Sink sink = *old;
        sink.value = node_rewrite(formula, sink.value, done, rule);
        if (sink.tensor) sink.mask = node_rewrite(formula, sink.mask, done, rule);
        for (int i = 0; sink.tensor && i < sink.tensor->shape.rank; i++)
            sink.indices[i] = node_rewrite(formula, sink.indices[i], done, rule);
        PUSH(formula->func->context, result, sink);
    }
    return result;
}
