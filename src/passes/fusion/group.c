// From a group to its code: expand, rewrite, schedule, emit. Any step may instead ask for a cut, after which
// the caller changes the IR and starts again.
#include "passes/fusion/group.h"

#include "ir/specialize.h"

static Compiled *expand_new(Func *func, Group group) {
    Compiled *compiled = NEW(func->context, Compiled);
    compiled->group = group;
    compiled->code = NEW(func->context, Block);
    compiled->formula = NEW(func->context, Formula);
    compiled->formula->func = func;
    compiled->formula->group = &compiled->group;
    func->context->current = group.position->location;
    expand_group(compiled->formula);
    return compiled;
}

static void finish(Formula *formula, Schedule *schedule, Block *block) {
    if (!formula->cut.value) choose_tiling(formula, schedule);
    if (!formula->cut.value) check_memory_order(formula, schedule);
    if (!formula->cut.value) emit_schedule(formula, schedule, block);
}

void emit_launch(Formula *formula, const Sinks *sinks, Block *block) {
    Schedule schedule = start_schedule(formula, sinks);
    choose_grid(formula, &schedule);
    finish(formula, &schedule, block);
}

// A gather or a window may ask for the same element of a costly value many times over.
static void refuse_repeated_work(Formula *formula) {
    NodeList nodes = sink_nodes(formula, &formula->sinks);
    for (int i = nodes.count - 1; i >= 0 && !formula->cut.value; i--) {
        const Node *node = nodes.items[i];
        if (node->is_costly && !is_within_size(point_count(formula, node->free), &node->source->shape))
            request_cut_near(formula, node, "its elements are read more than once");
    }
}

// As a pooling does. A table of distances is instead larger than anything that it reads.
static bool shrinks_a_tensor(Formula *formula, Node *fold) {
    enum { FEW_TERMS = 4 };
    NodeList inputs = nodes_under(formula, (NodeList){&fold, 1, 1}, NULL);
    FOR_EACH(input, inputs)
        if ((*input)->kind == NODE_READ && !(fold->free & ~(*input)->free) &&
            ((*input)->free & bound_axes(fold)))
            return !assume_at_most(point_count(formula, bound_axes(fold)), FEW_TERMS);
    return false;
}

// Even a short fold is too much for a factor: a GPU would write it out for each element that a thread holds.
static void refuse_folds_in_factors(Formula *formula) {
    NodeList nodes = sink_nodes(formula, &formula->sinks);
    FOR_EACH(product, nodes) {
        if ((*product)->kind != NODE_PRODUCT) continue;
        NodeList inputs = nodes_under(formula, (NodeList){product, 1, 1}, NULL);
        for (int i = inputs.count - 1; i >= 0 && !formula->cut.value; i--) {
            Node *node = inputs.items[i];
            if (node->kind == NODE_FOLD && !node->is_costly && (node->free & bound_axes(*product)) &&
                ((*product)->free & ~node->free) && shrinks_a_tensor(formula, node))
                request_cut_near(formula, node,
                                 "every tile of the product that uses it would compute it again");
        }
    }
}

// A sum that is made twice may be added up in two orders, so `y > y.at[label]` could count the label itself.
static void refuse_two_sums_compared(Formula *formula) {
    NodeList nodes = sink_nodes(formula, &formula->sinks);
    FOR_EACH(comparison, nodes) {
        if ((*comparison)->kind != NODE_MAP || !fn_is_comparison((*comparison)->fn) ||
            !(*comparison)->has_fold)
            continue;
        NodeList inputs = nodes_under(formula, (NodeList){comparison, 1, 1}, NULL);
        Map seen = {0};
        FOR_EACH(input, inputs) {
            Node *sum = *input;
            if (!is_sum(sum) || !dtype_is_float(sum->dtype) || !sum->source) continue;
            const Node *other = map_get(&seen, sum->source);
            if (other && count_axes(other->free) != count_axes(sum->free))
                request_cut(formula, sum->source, "it is compared with its own elements");
            map_put(formula->func->context, &seen, sum->source, sum);
        }
    }
}

Launches emit_launches(Formula *formula, const Sinks *sinks, Block *block) {
    Launches launches = {.sinks = *sinks};
    bool makes_grid = !formula->group->long_lengths;
    Schedule schedule;
    do {
        schedule = start_schedule(formula, &launches.sinks);
        if (makes_grid) choose_grid(formula, &schedule);
        launches.ends_starved = makes_grid && !formula->cut.value && is_starved(formula, &schedule);
        launches.was_starved |= launches.ends_starved;
        if (launches.ends_starved && can_chain_scans(&schedule)) schedule.chained = schedule.scanned;
    } while (launches.ends_starved && !schedule.chained &&
             split_reductions(formula, &schedule, block, &launches.sinks) && !formula->cut.value);
    finish(formula, &schedule, block);
    return launches;
}

Compiled *compile_group(Func *func, Group group) {
    Compiled *compiled = expand_new(func, group);
    Formula *formula = compiled->formula;
    if (!formula->cut.value) refuse_repeated_work(formula);
    if (!formula->cut.value && !group.long_lengths) refuse_folds_in_factors(formula);
    if (!formula->cut.value && !group.long_lengths) refuse_two_sums_compared(formula);
    if (formula->cut.value) return compiled;
    if (!group.long_lengths) flatten_folds(formula);
    Sinks sinks = apply_algebra(formula, &formula->sinks);
    if (!group.long_lengths && !func->options->no_fusion)
        sinks = repack_operands(formula, &sinks, compiled->code);
    compiled->launches = emit_launches(formula, &sinks, compiled->code);
    return compiled;
}

Compiled *compile_view(Func *func, Op *view) {
    ValueSet *deferred = NEW(func->context, ValueSet);
    deferred->context = func->context;
    set_add(deferred, op_result(view));
    Group group = {.position = view, .deferred = deferred, .long_lengths = NEW(func->context, Map)};
    PUSH(func->context, group.results, op_result(view));
    Compiled *compiled = expand_new(func, group);
    REQUIRE(func->context, !compiled->formula->cut.value);
    Schedule schedule = start_schedule(compiled->formula, &compiled->formula->sinks);
    schedule.whole = ~(AxisSet)0;
    emit_schedule(compiled->formula, &schedule, compiled->code);
    compiled->launches.sinks = schedule.sinks;
    return compiled;
}

void commit_group(const Compiled *compiled) {
    Op *position = compiled->group.position;
    Mapping mapping = {.func = compiled->formula->func};
    // The operation at `position` may have been the next group's, and be gone.
    if (!compiled->group.long_lengths)
        position = compiled->group.effects.items[compiled->group.effects.count - 1];
    FOR_EACH_OP(op, compiled->code) {
        op_remove(op);
        op_insert(op, position->parent, position);
    }
    FOR_EACH(effect, compiled->group.effects) op_remove(*effect);
    FOR_EACH(sink, compiled->launches.sinks) {
        if (!sink->result) continue;
        if (!sink->emitted->name && !is_launch_value(sink->emitted)) sink->emitted->name = sink->result->name;
        mapping_set(&mapping, sink->result, sink->emitted);
    }
    if (compiled->group.results.count) block_apply_mapping(position->parent, &mapping);
}

void apply_cut(Func *func, Cut cut) {
    const Op *op = cut.value->op;
    const int *uses = count_uses(func, op->parent);
    for (int i = 0; i < op->result_count; i++)
        if (uses[op->results[i]->id]) materialize(func, op->results[i], cut.reason);
}

void anchor_atomic(Func *func, Op *atomic) {
    materialize(func, op_result(atomic), "it is the result of an atomic");
}

Op *anchored_atomic(const Op *store) {
    return store->code == OP_STORE ? defined_by(access_value(store), OP_ATOMIC) : NULL;
}
