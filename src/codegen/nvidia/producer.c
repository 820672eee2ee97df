// Gives the transfers to a producer role.
//
// The producer is a copy of the computing role with everything removed but the control flow and arithmetic
// that its loads need. Both meet each ring in the same order, so they cannot wait for each other in a cycle.
#include "codegen/nvidia/nvidia.h"
#include "support/integers.h"

enum { MAX_BLOCKS_PER_CORE = 4 };

static void build_copy(Schedule *s, Builder *b, const Transfer *transfer, Mapping *mapping) {
    Func *func = s->func;
    Value *slot = mapped_value(mapping, transfer->slot),
          *source = mapped_value(mapping, op_result(transfer->source));
    const Value *tensor = has_access(transfer->source) ? tensor_root(access_source(transfer->source)) : NULL;
    note(s, "prefetch %s: %s",
         !tensor        ? "a computed factor"
         : tensor->name ? tensor->name
                        : "workspace",
         transfer->is_computed ? "through the producer's registers"
         : transfer->is_shared ? "TMA, multicast"
         : transfer->map       ? "TMA"
                               : "cp.async");
    if (tensor && !transfer->map && is_hopper(func) && s->hints.tma >= 0)
        add_miss(s->context, &s->kernel->misses, transfer->source->location,
                 "this factor is not loaded by the TMA",
                 "unless its rows must be gathered, index it with spans or slices, with no mask, from rows "
                 "that start at multiples of 16 bytes");
    if (transfer->is_computed) {
        write_factor(b, slot, source, transfer->contracted_axes);
        return;
    }
    if (transfer->map) {
        Op *op = build_step(b, transfer->is_shared ? &step_tma_multicast : &step_tma_load, transfer->map, 1,
                            &slot);
        step_set_syms(func, op, transfer->map->rank, transfer->start);
        op_apply_mapping(op, mapping);
        return;
    }
    Op *op = clone_op(b, source->op, &(Mapping){.func = func});
    op->machine.info = &step_async_copy.info;
    op_add_operand(func, op, slot);
    Access *access = access_edit(func, op);
    for (int axis = 0; axis < 2; axis++) access->cover[axis] = extent_of(slot, axis);
}

static bool holds_ring_step(Func *func, Op *op) {
    OpList inner = collect_ops(func, op_body(op));
    FOR_EACH(item, inner)
        if (is_step(*item, &step_wait)) return true;
    return false;
}

// Turns the computing role's copy into the producer.
static void strip_to_producer(Schedule *s, Op *role, Mapping *mapping) {
    Func *func = s->func;
    Pipeline *pipeline = pipeline_of(s);
    OpList ops = collect_ops(func, op_body(role));
    Reach reach = find_reach(func, ops, NULL);
    FOR_EACH(item, ops) {
        Op *op = *item;
        bool is_effect = !op->block_count && op->code != OP_YIELD && !is_step(op, &step_wait) &&
                         (op_traits(op) & TRAIT_WRITES);
        if (is_effect ||
            (op->code == OP_LOOP && has_barred_control(&reach, op) && !holds_ring_step(func, op)))
            op_remove(op);
    }
    FOR_EACH(item, pipeline->transfers) {
        Op *last = mapped_value(mapping, (*item)->slot)->op, *wait = last;
        while (is_step(wait, &step_slot)) wait = wait->previous;
        while (is_step(last->next, &step_slot)) last = last->next;
        Builder b = builder_after(func, last);
        if (is_step(wait, &step_wait)) b.before = build_step(&b, &step_commit, wait->machine.data, 0, NULL);
        wait->machine.info = &step_acquire.info;
        build_copy(s, &b, *item, mapping);
    }
}

// For one thread's part of the products that are alive together.
static int product_registers(const Block *block) {
    int own = 0, nested = 0;
    for (const Op *op = block->first; op; op = op->next) {
        for (int i = 0; i < op->block_count; i++)
            nested = (int)max_i64(nested, product_registers(op->blocks[i]));
        if (!has_product(op)) continue;
        const Product *product = product_of(op);
        if (op->operands[2]->origin == ORIGIN_RESULT && has_product(op->operands[2]->op)) continue;
        own += layout_register_count(product->result) * (1 + product->adds_apart) *
               dtype_bytes(op_result(op)->dtype) / 4;
        for (const Factor *factor = product->factors; factor < product->factors + 2; factor++)
            own +=
                factor->layout ? layout_register_count(factor->layout) * dtype_bytes(factor->dtype) / 4 : 0;
    }
    return own + nested;
}

// A block starts with equal shares of the 65,536 registers; the producer then gives most of its own away. One
// that gathers keeps, for its addresses, what the products can spare.
static void share_registers(Op *computing, Role *producer, bool computes_factors) {
    enum { ONE_THREAD = 24, FEWEST = 72, MOST = 120, BESIDE_PRODUCTS = 72 };
    Role *compute = role_of(computing);
    int64_t groups = compute->threads / WARPGROUP, pool = 512 / (groups + 1) / 8 * 8 * (groups + 1);
    if (groups < 2) return;
    int64_t spare = pool - groups * (product_registers(op_body(computing)) + BESIDE_PRODUCTS);
    int64_t wanted = producer->is_one_thread ? ONE_THREAD
                     : computes_factors      ? MOST
                                             : clamp_i64(spare, FEWEST, MOST);
    int64_t raised = min_i64(240, (pool - wanted) / groups / 8 * 8);
    if (raised * (groups + 1) <= pool) return; // among so many groups, the producer has none to give
    compute->registers = (int)raised;
    producer->registers = (int)(pool - groups * compute->registers);
}

// One warpgroup with small tiles spends most of its time waiting for itself.
static int wanted_blocks(Schedule *s) {
    enum { SMALL_TRIP_BYTES = 16 << 10 };
    if (s->hints.occupancy > 0) return (int)min_i64(s->hints.occupancy, MAX_BLOCKS_PER_CORE);
    int64_t bytes = 0;
    FOR_EACH(ring, pipeline_of(s)->rings) bytes += (*ring)->slot_bytes;
    return s->threads <= WARPGROUP && bytes <= SMALL_TRIP_BYTES ? MAX_BLOCKS_PER_CORE : 1;
}

// As many of those blocks as leave each thread its registers.
static int affordable_blocks(Schedule *s, int producer_threads) {
    enum { SPARE_REGISTERS = 32, SCHEDULERS = 4, SCHEDULER_REGISTERS = 512 };
    int needed = SPARE_REGISTERS + product_registers(op_body(s->grid)), blocks = wanted_blocks(s);
    int64_t warps = (s->threads + producer_threads) / WARP;
    while (blocks > 1 && SCHEDULER_REGISTERS / ceil_div(blocks * warps, SCHEDULERS) / 8 * 8 < needed)
        blocks--;
    return blocks;
}

void split_off_producer(Schedule *s) {
    Pipeline *pipeline = pipeline_of(s);
    if (!pipeline->transfers.count) {
        // A product needs all of its sums in registers at once, whatever the hint asks for.
        if (s->hints.occupancy > 0 && pipeline->has_group_products)
            s->hints.occupancy = affordable_blocks(s, 0);
        return;
    }
    Op *compute = op_body(s->grid)->first;
    Role producer = {.name = "producer",
                     .first_thread = s->threads,
                     .threads = WARPGROUP,
                     .is_one_thread = true,
                     .is_helper = true};
    bool computes = false;
    FOR_EACH(transfer, pipeline->transfers) {
        computes |= (*transfer)->is_computed && !(*transfer)->is_box;
        producer.is_one_thread &= (*transfer)->map != NULL;
    }
    s->blocks_per_core = affordable_blocks(s, producer.is_one_thread ? WARP : WARPGROUP);
    if (pipeline->has_group_products && s->blocks_per_core == 1)
        share_registers(compute, &producer, computes);
    if (producer.is_one_thread && !producer.registers) producer.threads = WARP;
    Op *role = add_role(s, producer);
    Builder b = builder_before(s->func, block_yield(op_body(role)));
    Mapping mapping = {.func = s->func};
    clone_block_ops(&b, op_body(compute), &mapping);
    strip_to_producer(s, role, &mapping);
}
