// Reshapes the loops outside grids, each trip of which would be a launch of its own.
#include "passes/pipeline.h"

#include "ir/specialize.h"

// No back end picks a size out here, and the fewest launches come of one tile that covers the range.
static void take_range_whole(Func *func, Op *loop) {
    Domain *tiles = loop->loop.domains[0];
    Sym *zero = sym_int(func, 0), *one = sym_int(func, 1), *length = sym_sub(tiles->high, tiles->low);
    Builder b = builder_before(func, loop);
    Mapping mapping = {.func = func};
    mapping_set(&mapping, tiles->position, build_index(&b, tiles->low));
    mapping_set(&mapping, tiles->length, build_index(&b, length));
    mapping_set_sym(&mapping, tiles->position, tiles->low);
    mapping_set_sym(&mapping, tiles->length, length);
    block_apply_mapping(op_body(loop), &mapping);
    loop->loop.domains[0] = range_domain(func, zero, sym_min(length, one), one);
    loop->loop.domains[0]->op = loop;
}

// The count of operations on tiles, if what the loop carries only passes through maps; or 0.
static int64_t pointwise_size(Func *func, Op *loop) {
    ValueSet carried = {.context = func->context};
    for (int i = 0; i < loop->result_count; i++)
        if (is_tile(loop->results[i])) set_add(&carried, op_body(loop)->arguments[i]);
    int64_t size = 0;
    bool updates_tile = false;
    FOR_EACH_OP(op, op_body(loop)) {
        if (op->code == OP_YIELD) continue;
        if (op->block_count || is_fold(op) || (op_traits(op) != TRAIT_PURE && op->code != OP_LOAD)) return 0;
        size += is_tile(op_result(op)) && !is_index_only(op_result(op));
        if (!op_uses_any(func, op, &carried)) continue;
        if (op->code != OP_MAP) return 0;
        set_add(&carried, op_result(op));
        updates_tile = true;
    }
    return updates_tile ? size : 0;
}

static bool find_trips(Func *func, const Domain *range, int64_t *trips) {
    enum { WIDEST_FILTER = 7 };
    Sym *count = domain_trips(range);
    return sym_constant(count, trips) ||
           (!func->options->portable && assume_at_most(count, WIDEST_FILTER) && assume_exact(count, trips));
}

// Written out, such a loop is one formula: a filter's taps, or the steps of Newton's method.
static void unroll_if_pointwise(Func *func, Op *loop) {
    enum { MOST_OPERATIONS = 512 };
    const Domain *range = loop->loop.domains[0];
    int64_t size = pointwise_size(func, loop), trips;
    if (!size || !find_trips(func, range, &trips) || trips > MOST_OPERATIONS / size) return;
    Builder b = builder_before(func, loop);
    Block *body = op_body(loop);
    Value **carried = (Value **)context_copy(func->context, (void *)loop->operands,
                                             sizeof(Value *) * (size_t)loop->result_count);
    for (int64_t trip = 0; trip < trips; trip++) {
        Mapping mapping = {.func = func};
        Sym *position = sym_add(range->low, sym_scale(range->step, trip));
        mapping_set(&mapping, range->position, build_index(&b, position));
        mapping_set_sym(&mapping, range->position, position);
        for (int i = 0; i < loop->result_count; i++) mapping_set(&mapping, body->arguments[i], carried[i]);
        clone_block_ops(&b, body, &mapping);
        for (int i = 0; i < loop->result_count; i++)
            carried[i] = mapped_value(&mapping, block_yield(body)->operands[i]);
    }
    for (int i = 0; i < loop->result_count; i++) replace_uses(func, loop->results[i], carried[i]);
    op_remove(loop);
}

void reshape_outer_loops(Func *func) {
    OpList ops = collect_ops(func, func->body);
    for (int i = ops.count - 1; i >= 0; i--) {
        Op *loop = ops.items[i];
        if (loop->code != OP_LOOP || !loop->loop.domain_count || enclosing_op(loop, OP_GRID)) continue;
        const Domain *domain = loop->loop.domains[0];
        if (!domain->step && !domain->size)
            take_range_whole(func, loop);
        else if (domain->step && !loop->loop.can_stop && !func->options->no_fusion)
            unroll_if_pointwise(func, loop);
    }
}
