// Moves the work behind factors into rings, and gives it to a producer role.
//
// The producer is a copy of the computing role with everything removed but the control flow and arithmetic
// that its loads need. Both meet each ring in the same order, so they cannot wait for each other in a cycle.
#include "codegen/nvidia/nvidia.h"
#include "support/integers.h"

enum { MAX_STAGES = 8, BARRIER_BYTES = 16, SLOT_ALIGNMENT = 1024, MAX_COMPUTED_BYTES = 32 << 10 };

static bool can_produce(Reach *reach, const Op *source) {
    return !reach->barred[op_result(source)->id] && !is_under_barred_control(reach, source);
}

// Computing a factor takes registers, which a chain of products cannot spare.
static bool can_compute_factors(OpList ops) {
    FOR_EACH(op, ops)
        if (has_product(*op) &&
            (!is_step(*op, &step_group_product) || product_of(*op)->factors[0].in_registers))
            return false;
    return true;
}

static bool same_format(const Value *a, const Value *b) {
    return a->dtype == b->dtype && shape_identical(&a->shape, &b->shape) &&
           buffer_of(a)->inner_axis == buffer_of(b)->inner_axis &&
           buffer_of(a)->swizzle == buffer_of(b)->swizzle;
}

static bool choose_copy(Schedule *s, Transfer *transfer) {
    const Buffer *buffer = buffer_of(transfer->slot);
    int natural = natural_inner_axis(op_result(transfer->source));
    if (transfer->is_computed)
        return (natural < 0 || natural == buffer->inner_axis) && buffer->bytes <= MAX_COMPUTED_BYTES &&
               s->threads <= 2 * WARPGROUP;
    const Access *access = access_of(transfer->source);
    Scalar fill;
    if (!value_constant(access_value(transfer->source), &fill) || fill ||
        element_bits(access_source(transfer->source)) < 8)
        return false;
    int bytes = dtype_bytes(transfer->slot->dtype), inner = buffer->inner_axis, box[2];
    if (natural != inner) return false;
    box[inner] = buffer->swizzle / bytes;
    box[!inner] = extent_of(transfer->slot, !inner);
    transfer->map = tensor_map_for(s, transfer->source, inner, box, buffer->swizzle, transfer->start);
    return transfer->map || (access->width * bytes >= 4 && !access->is_ragged);
}

static Transfer *transfer_for(Schedule *s, Op *product, int side, Op *source, bool transposed) {
    Pipeline *pipeline = pipeline_of(s);
    Op *user = product;
    while (user->parent != source->parent) user = op_parent(user);
    Builder b = builder_before(s->func, user);
    Transfer wanted = {
        source, !has_access(source),
        build_factor_buffer(&b, product_of(product), side, transposed, natural_inner_axis(op_result(source))),
        .first_user = user, .last_user = user};
    op_remove(wanted.slot->op);
    FOR_EACH(known, pipeline->transfers) {
        if ((*known)->source != source || !same_format((*known)->slot, wanted.slot)) continue;
        (*known)->last_user = user;
        buffer_of((*known)->slot)->read_async |= buffer_of(wanted.slot)->read_async;
        return *known;
    }
    if (!choose_copy(s, &wanted)) return NULL;
    PUSH(s->context, pipeline->transfers, context_copy(s->context, &wanted, sizeof wanted));
    return pipeline->transfers.items[pipeline->transfers.count - 1];
}

static bool are_nested(const Op *a, const Op *b) {
    return a->parent == b->parent || op_is_inside(a, op_parent(b)) || op_is_inside(b, op_parent(a));
}

// The two parts of a split loop never hold slots together, so they can share a ring.
static Ring *ring_for(Schedule *s, const Ring *wanted, const Op *user) {
    Pipeline *pipeline = pipeline_of(s);
    FOR_EACH(known, pipeline->rings) {
        Ring *ring = *known;
        bool is_free = ring->slot_bytes == wanted->slot_bytes && ring->tma_bytes == wanted->tma_bytes &&
                       ring->has_async_copies == wanted->has_async_copies &&
                       ring->has_stores == wanted->has_stores && ring->is_shared == wanted->is_shared;
        FOR_EACH(other, pipeline->transfers)
            is_free &=
                !(*other)->wait || (*other)->wait->machine.data != ring || !are_nested((*other)->wait, user);
        if (!is_free) continue;
        ring->in_loop |= wanted->in_loop;
        return ring;
    }
    Ring *ring = context_copy(s->context, wanted, sizeof *wanted);
    ring->index = pipeline->rings.count;
    PUSH(s->context, pipeline->rings, ring);
    return ring;
}

// The TMA stops at the tensor's edge, not at the tile's. What it read past that may be NaN, which a zero in
// the other factor would not cancel.
static void zero_past_edge(Builder *b, const Transfer *transfer, int axis) {
    Func *func = b->func;
    Value *slot = transfer->slot;
    Sym *length = op_result(transfer->source)->shape.lengths[axis];
    Op *branch = build_if(
        b, build_binary(b, FN_LT, build_index(b, length), build_index(b, slot->shape.lengths[axis])));
    Builder inside = builder_in(b, branch->blocks[0]), otherwise = builder_in(b, branch->blocks[1]);
    Op *store = build_buffer_access(&inside, &step_store, slot, slot->shape, NULL, NULL);
    access_add_condition(func, store, sym_sub(sym_variable(func, axis, slot->shape.lengths[axis]), length));
    Access *access = access_edit(func, store);
    access->is_ragged = axis == access->inner_axis && !prove_multiple(length, access->width);
    build_step(&inside, buffer_of(slot)->read_async ? &step_async_barrier : &step_barrier, NULL, 0, NULL);
    build_yield(&inside, 0, NULL);
    build_yield(&otherwise, 0, NULL);
}

static bool travel_together(const Transfer *a, const Transfer *b) {
    return a->first_user == b->first_user && a->last_user == b->last_user;
}

static void form_ring(Schedule *s, const Transfer *first) {
    Pipeline *pipeline = pipeline_of(s);
    Ring wanted = {.least_stages = 1, .in_loop = is_in_loop(s, first->source)};
    FOR_EACH(item, pipeline->transfers) {
        if (!travel_together(first, *item)) continue;
        Buffer *buffer = buffer_of((*item)->slot);
        buffer->offset = wanted.slot_bytes;
        wanted.slot_bytes += round_up(buffer->bytes, SLOT_ALIGNMENT);
        wanted.tma_bytes += (*item)->map ? buffer->bytes : 0;
        wanted.has_async_copies |= !(*item)->map && !(*item)->is_computed;
        wanted.has_stores |= (*item)->is_computed;
        wanted.is_shared |= (*item)->is_shared;
    }
    Ring *ring = ring_for(s, &wanted, first->first_user);
    Builder before = builder_before(s->func, first->first_user),
            after = builder_after(s->func, first->last_user);
    Op *wait = build_step(&before, &step_wait, ring, 0, NULL);
    build_step(&after, &step_release, ring, 1, (Value *[]){build_bool(&before, true)});
    FOR_EACH(item, pipeline->transfers) {
        Transfer *transfer = *item;
        if (!travel_together(first, transfer)) continue;
        Op *op = transfer->slot->op;
        Slot slot = {*buffer_of(transfer->slot), ring};
        slot.buffer.is_slot = true;
        op->machine.info = &step_slot.info;
        op->machine.data = context_copy(s->context, &slot, sizeof slot);
        op_insert(op, wait->parent, wait->next);
        transfer->wait = wait;
        ring->read_by_threads |= transfer->read_by_threads;
        for (int axis = 0; axis < 2 && transfer->map; axis++)
            if (transfer->contracted_axes >> axis & 1 &&
                !ends_with_tensor(s->func, transfer->source, axis, extent_of(transfer->slot, axis)))
                zero_past_edge(&before, transfer, axis);
    }
}

void prefetch_factors(Schedule *s) {
    Pipeline *pipeline = pipeline_of(s);
    OpList ops = collect_ops(s->func, op_body(s->grid));
    Reach reach = find_reach(s->func, ops, NULL);
    bool computes = can_compute_factors(ops);
    FOR_EACH(item, ops) {
        Op *op = *item;
        // Outside a loop, only the TMA makes a producer worth its threads.
        if (!has_product(op) || (!is_step(op, &step_group_product) && !is_in_loop(s, op))) continue;
        for (int side = 0; side < 2; side++) {
            bool transposed;
            Value *source = factor_source(op->operands[side], &transposed);
            bool is_wanted = defined_by_step(source, &step_load) ||
                             (computes && defined_by(source, OP_MAP) && is_in_loop(s, source->op));
            if (!is_wanted || product_of(op)->factors[side].in_registers || !can_produce(&reach, source->op))
                continue;
            Transfer *transfer = transfer_for(s, op, side, source->op, transposed);
            if (!transfer) continue;
            transfer->contracted_axes |= 1u << contracted_axis(side, transposed);
            transfer->read_by_threads |= !is_step(op, &step_group_product);
            ((Product *)product_of(op))->factors[side].transposed = transposed;
            op->operands[side] = transfer->slot;
        }
    }
    share_between_blocks(s, ops);
    FOR_EACH(transfer, pipeline->transfers)
        if (!(*transfer)->wait) form_ring(s, *transfer);
}

static void build_copy(Schedule *s, Builder *b, const Transfer *transfer, Mapping *mapping) {
    Func *func = s->func;
    Value *slot = mapped_value(mapping, transfer->slot),
          *source = mapped_value(mapping, op_result(transfer->source));
    if (transfer->is_computed) {
        note(s, "prefetch a computed factor: through the producer's registers");
        write_factor(b, slot, source, transfer->contracted_axes);
        return;
    }
    Value *tensor = tensor_root(access_source(transfer->source));
    note(s, "prefetch %s: %s", tensor->name ? tensor->name : "workspace",
         transfer->is_shared ? "TMA, multicast"
         : transfer->map     ? "TMA"
                             : "cp.async");
    if (!transfer->map && is_hopper(func) && s->hints.tma >= 0)
        add_miss(
            s->context, &s->kernel->misses, transfer->source->location,
            "this factor is not loaded by the TMA",
            "index it with spans or slices, with no mask, from rows that start at multiples of 16 bytes");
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

// A block starts with equal shares of the 65,536 registers; the producer then gives most of its own away.
static void share_registers(Role *compute, Role *producer, bool computes) {
    int groups = compute->threads / WARPGROUP, pool = 512 / (groups + 1) / 8 * 8 * (groups + 1);
    if (groups < 2) return;
    int wanted = producer->is_one_thread ? 24 : computes ? 120 : 72;
    compute->registers = (int)min_i64(240, (int64_t)(pool - wanted) / groups / 8 * 8);
    producer->registers = pool - groups * compute->registers;
}

void split_off_producer(Schedule *s) {
    Pipeline *pipeline = pipeline_of(s);
    if (!pipeline->transfers.count) return;
    Op *compute = op_body(s->grid)->first;
    Role producer = {.name = "producer",
                     .first_thread = s->threads,
                     .threads = WARPGROUP,
                     .is_one_thread = true,
                     .is_helper = true};
    bool computes = false;
    FOR_EACH(ring, pipeline->rings) {
        computes |= (*ring)->has_stores;
        producer.is_one_thread &= !(*ring)->has_async_copies && !(*ring)->has_stores;
    }
    if (pipeline->has_group_products) share_registers(role_of(compute), &producer, computes);
    if (producer.is_one_thread && !producer.registers) producer.threads = WARP;
    Op *role = add_role(s, producer);
    Builder b = builder_before(s->func, block_yield(op_body(role)));
    Mapping mapping = {.func = s->func};
    clone_block_ops(&b, op_body(compute), &mapping);
    strip_to_producer(s, role, &mapping);
    s->blocks_per_core = 1;
}

bool claim_rings(Schedule *s, int64_t spare) {
    Pipeline *pipeline = pipeline_of(s);
    if (!pipeline->rings.count) return true;
    int64_t start = round_up(s->shared_bytes, SLOT_ALIGNMENT);
    spare -= start - s->shared_bytes;
    FOR_EACH(ring, pipeline->rings) {
        (*ring)->stages = (*ring)->least_stages;
        spare -= (*ring)->stages * ((*ring)->slot_bytes + BARRIER_BYTES);
    }
    if (spare < 0) return false;
    // Loops get depth first, but a second slot for the others, which spans iterations, comes early if it is
    // small.
    int64_t trip_bytes = 0;
    FOR_EACH(ring, pipeline->rings) trip_bytes += (*ring)->in_loop ? (*ring)->slot_bytes : 0;
    int most = s->hints.stages > 0 ? (int)min_i64(s->hints.stages, 2 * (int64_t)MAX_STAGES) : MAX_STAGES;
    for (int depth = 1; depth <= most + 1; depth++)
        FOR_EACH(item, pipeline->rings) {
            Ring *ring = *item;
            // A slot that is released a trip late does not count against the hint.
            int wanted = ring->in_loop
                             ? (int)min_i64(depth, most + (s->hints.stages > 0 ? ring->least_stages - 1 : 0))
                         : depth >= (ring->slot_bytes <= trip_bytes ? 3 : 5) || depth > most ? 2
                                                                                             : 1;
            if (ring->stages >= wanted || spare < ring->slot_bytes + BARRIER_BYTES) continue;
            ring->stages++;
            spare -= ring->slot_bytes + BARRIER_BYTES;
        }
    FOR_EACH(ring, pipeline->rings) {
        (*ring)->offset = start;
        start += (*ring)->stages * (*ring)->slot_bytes;
        note(s, "ring %d: %d stages of %d bytes", (*ring)->index, (*ring)->stages, (int)(*ring)->slot_bytes);
    }
    FOR_EACH(ring, pipeline->rings) {
        (*ring)->barriers = start;
        start += (int64_t)(*ring)->stages * BARRIER_BYTES;
    }
    s->shared_bytes = start;
    return true;
}
