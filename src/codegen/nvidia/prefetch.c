// Moves the work behind factors into rings, which a producer fills ahead of their use.
#include "codegen/nvidia/nvidia.h"
#include "support/integers.h"

enum { MAX_COMPUTED_BYTES = 32 << 10 };

// Computing a factor takes registers, which a chain of products can spare only if it has few threads.
static bool can_compute_factors(const Schedule *s) {
    OpList ops = collect_ops(s->func, op_body(s->grid));
    FOR_EACH(op, ops)
        if (has_product(*op) && !is_step(*op, &step_group_product)) return false;
    return s->threads <= (s->has_chain ? 1 : 2) * WARPGROUP;
}

static bool same_format(const Value *a, const Value *b) {
    return a->dtype == b->dtype && shape_identical(&a->shape, &b->shape) &&
           buffer_of(a)->inner_axis == buffer_of(b)->inner_axis &&
           buffer_of(a)->swizzle == buffer_of(b)->swizzle;
}

static bool choose_copy(Schedule *s, Transfer *transfer) {
    const Buffer *buffer = buffer_of(transfer->slot);
    const Access *access = access_of(transfer->source);
    int bits = element_bits(transfer->slot), inner = buffer->inner_axis, box[2];
    Scalar fill;
    if (!value_constant(access_value(transfer->source), &fill) || fill ||
        element_bits(access_source(transfer->source)) != bits || access->inner_axis != inner)
        return false;
    box[inner] = buffer->swizzle ? 8 * buffer->swizzle / bits : extent_of(transfer->slot, inner);
    box[!inner] = extent_of(transfer->slot, !inner);
    transfer->map = tensor_map_for(s, transfer->source, inner, box, buffer->swizzle, transfer->start);
    return transfer->map || (access->width * bits >= 32 && !access->is_ragged);
}

static bool can_compute(Schedule *s, const Transfer *transfer) {
    const Buffer *buffer = buffer_of(transfer->slot);
    int natural = natural_inner_axis(op_result(transfer->source));
    return pipeline_of(s)->computes_factors && is_in_loop(s, transfer->source) &&
           buffer->bytes <= MAX_COMPUTED_BYTES &&
           (natural < 0 || natural == buffer->inner_axis || transfer->is_box);
}

Transfer *add_transfer(Schedule *s, Transfer *wanted) {
    wanted->is_computed = !has_access(wanted->source) || !choose_copy(s, wanted);
    if (wanted->is_computed && !can_compute(s, wanted)) return NULL;
    Transfer *transfer = context_copy(s->context, wanted, sizeof *wanted);
    PUSH(s->context, pipeline_of(s)->transfers, transfer);
    return transfer;
}

static Transfer *transfer_for(Schedule *s, Op *product, int side, Op *source, bool transposed) {
    Pipeline *pipeline = pipeline_of(s);
    Op *user = ancestor_in(source->parent, product);
    Builder b = builder_before(s->func, user);
    Transfer wanted = {source,
                       .slot = build_factor_buffer(&b, product_of(product), side, transposed,
                                                   natural_inner_axis(op_result(source))),
                       .first_user = user, .last_user = user};
    op_remove(wanted.slot->op);
    FOR_EACH(known, pipeline->transfers) {
        if ((*known)->source != source || !same_format((*known)->slot, wanted.slot)) continue;
        (*known)->last_user = user;
        buffer_of((*known)->slot)->read_async |= buffer_of(wanted.slot)->read_async;
        return *known;
    }
    return add_transfer(s, &wanted);
}

static bool are_nested(const Op *a, const Op *b) {
    return a->parent == b->parent || op_is_inside(a, op_parent(b)) || op_is_inside(b, op_parent(a));
}

// The two parts of a split loop never hold slots together, so they can share a ring.
static Ring *ring_for(Schedule *s, const Ring *wanted, const Op *user) {
    Pipeline *pipeline = pipeline_of(s);
    FOR_EACH(known, pipeline->rings) {
        Ring *ring = *known;
        bool is_free = ring->slot_bytes >= wanted->slot_bytes && ring->has_tma == wanted->has_tma &&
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
    int64_t tma_bytes = 0;
    FOR_EACH(item, pipeline->transfers) {
        if (!travel_together(first, *item)) continue;
        Buffer *buffer = buffer_of((*item)->slot);
        buffer->offset = wanted.slot_bytes;
        wanted.slot_bytes += round_up(buffer->bytes, SLOT_ALIGNMENT);
        tma_bytes += (*item)->map ? buffer->bytes : 0;
        wanted.has_tma |= (*item)->map != NULL;
        wanted.has_async_copies |= !(*item)->map && !(*item)->is_computed;
        wanted.has_stores |= (*item)->is_computed;
        wanted.is_shared |= (*item)->is_shared;
    }
    Ring *ring = ring_for(s, &wanted, first->first_user);
    Builder before = builder_before(s->func, first->first_user),
            after = builder_after(s->func, first->last_user);
    Op *wait = build_step(&before, &step_wait, ring, 0, NULL);
    step_set_syms(s->func, wait, 1, (Sym *[]){sym_int(s->func, tma_bytes)});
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

static bool is_ready_at(Func *func, Op *op, const Op *place) {
    ValueList inputs = captured_values(func, op);
    FOR_EACH(input, inputs)
        if ((*input)->origin == ORIGIN_RESULT && (*input)->op->code != OP_CONST &&
            precedes(place, (*input)->op))
            return false;
    return true;
}

// With copies of its constants, which may lie between.
static void move_before(Func *func, Op *op, Op *place) {
    Builder b = builder_before(func, place);
    for (int i = 0; i < op->operand_count; i++)
        if (defined_by(op->operands[i], OP_CONST))
            op->operands[i] = build_const(&b, op->operands[i]->dtype, op->operands[i]->op->constant);
    op_remove(op);
    op_insert(op, place->parent, place);
}

// What one product needs takes one slot, from the first use of any of it.
static void join_transfers(Schedule *s) {
    FOR_EACH(first, pipeline_of(s)->transfers)
        FOR_EACH(item, pipeline_of(s)->transfers) {
            Transfer *transfer = *item;
            Op *place = (*first)->first_user;
            if (!(*first)->is_box || transfer->last_user != (*first)->last_user ||
                !precedes(place, transfer->first_user))
                continue;
            if (precedes(place, transfer->source)) {
                if (!is_ready_at(s->func, transfer->source, place)) continue;
                move_before(s->func, transfer->source, place);
            }
            transfer->first_user = place;
        }
}

// Moves `op` up to `place`, with the loads and transpositions behind it. False if it needs anything else that
// comes later.
static bool hoist_with_loads(Func *func, Op *op, Op *place) {
    for (int i = 0; i < op->operand_count; i++) {
        Op *source =
            is_tile(op->operands[i]) && op->operands[i]->origin == ORIGIN_RESULT ? op->operands[i]->op : NULL;
        if (!source || !precedes(place, source)) continue;
        bool is_movable =
            source->code == OP_REMAP || (is_step(source, &step_load) && access_of(source)->is_read_only);
        if (source == place || !is_movable || !hoist_with_loads(func, source, place)) return false;
    }
    if (op == place || !is_ready_at(func, op, place)) return false;
    move_before(func, op, place);
    return true;
}

// In a chain, the products that wait for no other start together, and run beside the arithmetic on the first.
static void start_products_together(Schedule *s) {
    OpList ops = collect_ops(s->func, op_body(s->grid));
    Op *previous = NULL;
    FOR_EACH(item, ops) {
        Op *op = *item;
        if (!is_step(op, &step_group_product) || product_of(op)->is_chained) continue;
        if (previous && previous->parent == op->parent) hoist_with_loads(s->func, op, previous->next);
        previous = op;
    }
}

void prefetch_factors(Schedule *s) {
    Pipeline *pipeline = pipeline_of(s);
    if (s->has_chain && s->ambition == AMBITION_FULL) start_products_together(s);
    pipeline->computes_factors = can_compute_factors(s);
    prefetch_ingredients(s);
    OpList ops = collect_ops(s->func, op_body(s->grid));
    Reach reach = find_reach(s->func, ops, NULL);
    FOR_EACH(item, ops) {
        Op *op = *item;
        // Outside a loop, only the TMA makes a producer worth its threads.
        if (!has_product(op) || (!is_step(op, &step_group_product) && !is_in_loop(s, op))) continue;
        for (int side = 0; side < 2; side++) {
            bool transposed;
            Value *source = factor_source(op->operands[side], &transposed);
            bool is_wanted = defined_by_step(source, &step_load) || defined_by(source, OP_MAP);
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
    join_transfers(s);
    share_between_blocks(s, collect_ops(s->func, op_body(s->grid)));
    FOR_EACH(transfer, pipeline->transfers)
        if (!(*transfer)->wait) form_ring(s, *transfer);
}
