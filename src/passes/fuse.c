// Turns the whole-tensor work outside grids into launches.
//
// Every store starts out with all that it depends on fused into it, and neighbouring stores that share work
// are compiled together. Where that is impossible or wasteful, compiling names a value to cut at. The value
// moves to the workspace, which adds a store, and the search starts again.
#include "passes/fusion/group.h"

#include "ir/specialize.h"
#include "passes/pipeline.h"
#include "passes/stages.h"

typedef struct Fuser {
    Func *func;
    ValueSet deferred;
    VEC(Compiled *) launches;
    Cut cut;
} Fuser;

static Compiled *compile_stores(const Fuser *fuser, const OpList *earlier, Op *store) {
    Context *context = fuser->func->context;
    Group group = {.position = store->next, .deferred = &fuser->deferred};
    FOR_EACH(effect, *earlier) PUSH(context, group.effects, *effect);
    if (anchored_atomic(store)) PUSH(context, group.effects, anchored_atomic(store));
    PUSH(context, group.effects, store);
    return compile_group(fuser->func, group);
}

static bool may_join(const Fuser *fuser, const Compiled *current, Op *store) {
    enum { MAX_STORES = 8 };
    if (!current || fuser->func->options->no_fusion || anchored_atomic(store) ||
        current->group.effects.count >= MAX_STORES)
        return false;
    FOR_EACH(effect, current->group.effects)
        if ((*effect)->code == OP_ATOMIC || is_stage(access_source(*effect)) ||
            (op_writes_tensor(*effect, access_source(store)) &&
             !stores_are_disjoint(fuser->func, *effect, store)))
            return false;
    return true;
}

// Whether the last sink gains enough from the others to share their launch.
static bool is_worth_joining(const Compiled *joined) {
    enum { MAX_PRODUCTS = 3 };
    Formula *formula = joined->formula;
    const Sink *sinks = formula->sinks.items, *last = sinks + formula->sinks.count - 1;
    NodeList earlier = nodes_under(formula, sink_roots(formula, sinks, formula->sinks.count - 1), NULL);
    NodeList own = nodes_under(formula, sink_roots(formula, last, 1), NULL);
    AxisSet common = axis_set(&last->axes), any = common;
    FOR_EACH(sink, formula->sinks) common &= axis_set(&sink->axes), any |= axis_set(&sink->axes);
    bool shares_reads = false, shares_folds = false;
    int products = 0, new_products = 0;
    FOR_EACH(node, earlier) products += (*node)->kind == NODE_PRODUCT;
    FOR_EACH(node, own) {
        bool is_shared = node_list_has(&earlier, *node);
        shares_reads |=
            is_shared && (*node)->kind == NODE_READ && count_axes((*node)->free) >= count_axes(common);
        shares_folds |= is_shared && (*node)->is_costly;
        new_products += !is_shared && (*node)->kind == NODE_PRODUCT;
    }
    if (new_products && products + new_products > MAX_PRODUCTS) return false;
    if (common == any) return shares_reads || shares_folds || !(products + new_products);
    return !joined->launches.ends_starved && common &&
           (shares_folds || (shares_reads && !joined->launches.was_starved && !(products + new_products)));
}

static Compiled *add_store(Fuser *fuser, Compiled *current, Op *store) {
    Compiled *joined =
        may_join(fuser, current, store) ? compile_stores(fuser, &current->group.effects, store) : NULL;
    if (joined && !joined->formula->cut.value && is_worth_joining(joined))
        return fuser->launches.items[fuser->launches.count - 1] = joined;
    Compiled *alone = compile_stores(fuser, &(OpList){0}, store);
    fuser->cut = alone->formula->cut;
    PUSH(fuser->func->context, fuser->launches, alone);
    return alone;
}

static void plan_block(Fuser *fuser, Block *block) {
    Compiled *current = NULL;
    for (Op *op = block->first; op && !fuser->cut.value; op = op->next) {
        if (op->code == OP_STORE) current = add_store(fuser, current, op);
        if (op->code == OP_GRID || op->code == OP_LOOP || op->code == OP_IF || op->code == OP_ATOMIC)
            current = NULL;
        for (int i = 0; i < op->block_count && (op->code == OP_LOOP || op->code == OP_IF); i++)
            plan_block(fuser, op->blocks[i]);
    }
}

static bool is_stored_by(const Compiled *launch, const Op *fold) {
    FOR_EACH(effect, launch->group.effects)
        if (access_value(*effect)->origin == ORIGIN_RESULT && access_value(*effect)->op == fold &&
            defined_by(access_source(*effect), OP_ALLOC) && access_source(*effect)->op->message)
            return true;
    return false;
}

// The last value that both launches make from `costly`, point for point.
static Value *latest_shared_value(const Compiled *first, const Compiled *second, Node *costly) {
    ValueSet in_first = {.context = first->formula->func->context};
    NodeList nodes = sink_nodes(first->formula, &first->formula->sinks);
    FOR_EACH(node, nodes)
        if ((*node)->source) set_add(&in_first, (*node)->source);
    Value *latest = costly->source;
    nodes = sink_nodes(second->formula, &second->formula->sinks);
    FOR_EACH(item, nodes) {
        Node *node = *item;
        if (node->kind == NODE_MAP && node->source && set_has(&in_first, node->source) &&
            node->free == costly->free && !is_stored_by(first, node->source->op) &&
            is_only_way_to(second->formula, node, costly))
            latest = node->source;
    }
    return latest;
}

// Costly work that two launches need is done once.
static void cut_shared_work(Fuser *fuser) {
    Map owners = {0};
    FOR_EACH(launch, fuser->launches) {
        Formula *formula = (*launch)->formula;
        NodeList nodes = sink_nodes(formula, &formula->sinks);
        for (int i = nodes.count - 1; i >= 0; i--) {
            Node *node = nodes.items[i];
            if (!node->is_costly || is_stored_by(*launch, node->source->op)) continue;
            const Compiled *owner = map_get(&owners, node->source->op);
            map_put(fuser->func->context, &owners, node->source->op, *launch);
            if (!owner || owner == *launch) continue;
            fuser->cut = (Cut){latest_shared_value(owner, *launch, node), "more than one launch uses it"};
            return;
        }
    }
}

static bool is_only_stored(Func *func, const Value *value, const int *uses) {
    OpList ops = collect_ops(func, value->op->parent);
    FOR_EACH(op, ops) {
        if (!(*op)->operand_count || uses[value->id] != 1) continue;
        if ((*op)->code == OP_STORE && access_value(*op) == value) return true;
        bool passes_on = (*op)->code == OP_REMAP || (*op)->code == OP_RESHAPE ||
                         ((*op)->code == OP_MAP && (*op)->map.fn == FN_CONVERT);
        if (passes_on && (*op)->operands[0] == value) return is_only_stored(func, op_result(*op), uses);
    }
    return false;
}

// With fuse=0 each operation is a launch, as in an eager framework. Views and conversions are not operations.
static void cut_everywhere(Func *func) {
    OpList ops = collect_ops(func, func->body), chosen = {0};
    const int *uses = count_uses(func, func->body);
    FOR_EACH(item, ops) {
        Op *op = *item;
        if (enclosing_op(op, OP_GRID) || !(op->code == OP_MAP || is_fold(op)) || !is_tile(op_result(op)))
            continue;
        if (op->code == OP_MAP &&
            (op->map.fn == FN_CONVERT || op->map.fn == FN_BITCAST || is_index_only(op_result(op))))
            continue;
        if (op->result_count > 1 || !is_only_stored(func, op_result(op), uses))
            PUSH(func->context, chosen, op);
    }
    FOR_EACH(op, chosen) apply_cut(func, (Cut){op_result(*op), "fusion is turned off"});
}

// A convolution with one channel and one filter in each group is a stencil, and no product. Once both are
// known to be 1, they get no axes.
static void notice_depthwise(Op *contract) {
    if (__builtin_popcount(contract->fold.axes) < 2) return;
    const Shape *left = &contract->operands[0]->shape, *right = &contract->operands[1]->shape;
    for (int filters = 0; filters < right->rank; filters++) {
        if (contract->fold.axes >> filters & 1 || !sym_equals(left->lengths[filters], 1)) continue;
        for (int channels = 0; channels < right->rank; channels++)
            if (contract->fold.axes >> channels & 1 &&
                assume_equal(sym_mul(right->lengths[filters], right->lengths[channels]), 1)) {
                assume_equal(right->lengths[filters], 1);
                assume_equal(right->lengths[channels], 1);
            }
    }
}

// A CPU's vectors would run along such a row, one lane at a time.
static void notice_rows_of_one(Func *func, Op *reduce) {
    const Shape *shape = &reduce->operands[0]->shape;
    if (func->target->kind == TARGET_CPU && shape->rank > 1) assume_equal(shape->lengths[shape->rank - 1], 1);
}

void fuse_formulas(Func *func) {
    if (func->options->no_fusion) cut_everywhere(func);
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(op, ops) {
        if (enclosing_op(*op, OP_GRID)) continue;
        if ((*op)->code == OP_ATOMIC) anchor_atomic(func, *op);
        if ((*op)->code == OP_CONTRACT) notice_depthwise(*op);
        if ((*op)->code == OP_REDUCE) notice_rows_of_one(func, *op);
    }
    Fuser fuser;
    for (int attempts = 0;; attempts++) {
        REQUIRE(func->context, attempts <= 2 * ops.count);
        fuser = (Fuser){.func = func, .deferred = device_values(func)};
        plan_block(&fuser, func->body);
        if (!fuser.cut.value) cut_shared_work(&fuser);
        if (!fuser.cut.value) break;
        apply_cut(func, fuser.cut);
        forward_outputs(func);
    }
    FOR_EACH(launch, fuser.launches) commit_group(*launch);
    remove_dead_code(func, func->body);
}
