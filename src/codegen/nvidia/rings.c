// Emits rings and the copies that fill them.
//
// A role counts its way around each ring in private variables, which run through any nest of loops. A
// barrier's phase flips on each lap. The producer waits on the opposite phase, so that its first lap finds
// empty slots.
#include "codegen/nvidia/nvidia.h"

typedef enum Counter { COUNTER_SLOT, COUNTER_PHASE, COUNTER_RELEASED, COUNTER_COUNT } Counter;
typedef enum Signal { SIGNAL_FULL, SIGNAL_EMPTY } Signal;

static Ring *ring_of(const Op *op) { return (Ring *)op->machine.data; }
static Reg counter_place(Generator *g, const Ring *ring, Counter counter) {
    return emit_offset_int(g->e, ring->counters, 4 * (int64_t)counter);
}
static Reg read_counter(Generator *g, const Ring *ring, Counter counter) {
    return emit_load(g->e, type_int(g->e, 32), counter_place(g, ring, counter), ALIGNED(4));
}
static void write_counter(Generator *g, const Ring *ring, Counter counter, Reg value) {
    emit_store(g->e, value, counter_place(g, ring, counter), ALIGNED(4));
}

static Reg barrier_address(Generator *g, const Ring *ring, Reg slot, Signal signal) {
    Emitter *e = g->e;
    return emit_add_int(e, emit_add(e, shared_address(g, g->shared), emit_shl_int(e, slot, 3)),
                        ring->barriers + (int64_t)8 * signal * ring->stages);
}

static Reg next_slot(Emitter *e, const Ring *ring, Reg slot) {
    return emit_select(e, emit_compare_int(e, CMP_EQ, slot, ring->stages - 1), emit_i32(e, 0),
                       emit_add_int(e, slot, 1));
}

void initialise_rings(Generator *g) {
    Emitter *e = g->e;
    const Pipeline *pipeline = pipeline_of(g->s);
    if (!pipeline->rings.count) return;
    Branch *branch = emit_if(e, emit_compare_int(e, CMP_EQ, g->vendor->thread_index(e), g->s->threads));
    FOR_EACH(transfer, pipeline->transfers)
        if ((*transfer)->map)
            emit_ptx(g, "prefetch.tensormap [$0];", "l", REGS(tensor_map_address(g, (*transfer)->map)));
    FOR_EACH(item, pipeline->rings) {
        const Ring *ring = *item;
        int arrivals[] = {ring->has_tma + (ring->has_async_copies + ring->has_stores) * WARPGROUP,
                          g->s->threads / WARP * (ring->is_shared ? 2 : 1)};
        for (int i = 0; i < 2 * ring->stages; i++)
            emit_ptx(g, "mbarrier.init.shared.b64 [$0], $1;", "r,r",
                     REGS(barrier_address(g, ring, emit_i32(e, i / 2), (Signal)(i % 2)),
                          emit_i32(e, arrivals[i % 2])));
    }
    if (is_hopper(g->func)) emit_ptx(g, "fence.proxy.async.shared::cta;", "", 0, NULL);
    if (g->s->walk.paired >= 0) emit_ptx(g, "fence.mbarrier_init.release.cluster;", "", 0, NULL);
    emit_end_if(e, branch, NULL);
    if (g->s->walk.paired >= 0)
        cluster_rendezvous(g);
    else
        emit_ptx(g, "bar.sync 0;", "", 0, NULL);
}

void start_ring_counters(Generator *g) {
    FOR_EACH(ring, pipeline_of(g->s)->rings) {
        (*ring)->counters = emit_alloca(g->e, 4 * (int64_t)COUNTER_COUNT, 4, 0);
        for (Counter counter = 0; counter < COUNTER_COUNT; counter++)
            write_counter(g, *ring, counter, emit_i32(g->e, counter == COUNTER_PHASE && g->role->is_helper));
    }
}

static void wait_for_next_slot(Generator *g, Ring *ring, Signal signal) {
    Emitter *e = g->e;
    Reg slot = ring->slot = read_counter(g, ring, COUNTER_SLOT), phase = read_counter(g, ring, COUNTER_PHASE);
    // A thread that does not help to fill a slot could fall two phases behind, and then wait for ever.
    bool only_leader =
        signal == SIGNAL_EMPTY && !g->role->is_one_thread && !ring->has_async_copies && !ring->has_stores;
    enter_scope(g);
    Branch *branch = only_leader ? emit_if(e, is_leader(g)) : NULL;
    wait_for_phase(g, barrier_address(g, ring, slot, signal), phase);
    if (branch) emit_end_if(e, branch, NULL);
    leave_scope(g);
    write_counter(g, ring, COUNTER_SLOT, next_slot(e, ring, slot));
    write_counter(
        g, ring, COUNTER_PHASE,
        emit_xor(e, phase, emit_zext(e, emit_compare_int(e, CMP_EQ, slot, ring->stages - 1), phase->type)));
}

// One thread issues the TMA's work. NULL if the role has no others.
static Branch *begin_issuing(Generator *g) {
    enter_scope(g);
    return g->role->is_one_thread ? NULL : emit_if(g->e, is_leader(g));
}

static void end_issuing(Generator *g, Branch *branch) {
    if (branch) emit_end_if(g->e, branch, NULL);
    leave_scope(g);
}

static void generate_acquire(Generator *g, Op *op) {
    Ring *ring = ring_of(op);
    wait_for_next_slot(g, ring, SIGNAL_EMPTY);
    if (!ring->has_tma) return;
    Branch *branch = begin_issuing(g);
    expect_bytes(g, barrier_address(g, ring, ring->slot, SIGNAL_FULL), op->machine.syms[0]->constant,
                 emit_bool(g->e, true));
    end_issuing(g, branch);
}

static void generate_commit(Generator *g, Op *op) {
    const Ring *ring = ring_of(op);
    if (ring->has_stores)
        emit_ptx(g, "fence.proxy.async.shared::cta;\nmbarrier.arrive.shared.b64 _, [$0];", "r",
                 REGS(barrier_address(g, ring, ring->slot, SIGNAL_FULL)));
    if (ring->has_async_copies)
        emit_ptx(g, "cp.async.mbarrier.arrive.noinc.shared.b64 [$0];", "r",
                 REGS(barrier_address(g, ring, ring->slot, SIGNAL_FULL)));
}

static void generate_wait(Generator *g, Op *op) {
    wait_for_next_slot(g, ring_of(op), SIGNAL_FULL);
    if (ring_of(op)->has_async_copies && pipeline_of(g->s)->has_group_products)
        emit_ptx(g, "fence.proxy.async.shared::cta;", "", 0, NULL);
}

// For each block that must hear of it, one lane speaks for its warp.
static void generate_release(Generator *g, Op *op) {
    Emitter *e = g->e;
    const Ring *ring = ring_of(op);
    Reg slot = read_counter(g, ring, COUNTER_RELEASED), wanted = scalar_register(g, op->operands[0]),
        lane = emit_and_int(e, g->thread, WARP - 1);
    Reg speaks = emit_and(e, wanted, emit_compare_int(e, CMP_ULT, lane, ring->is_shared ? 2 : 1)),
        barrier = barrier_address(g, ring, slot, SIGNAL_EMPTY);
    if (ring->read_by_threads) emit_ptx(g, "bar.warp.sync -1;", "", 0, NULL);
    if (ring->is_shared) barrier = address_in_block(g, barrier, emit_and_int(e, lane, 1));
    emit_ptx(g,
             context_format(g->context, "@$1 mbarrier.arrive.shared%s.b64 _, [$0];",
                            ring->is_shared ? "::cluster" : ""),
             "r,b", REGS(barrier, speaks));
    write_counter(g, ring, COUNTER_RELEASED, emit_select(e, wanted, next_slot(e, ring, slot), slot));
}

static void generate_slot(Generator *g, Op *op) {
    const Slot *slot = op->machine.data;
    Reg start = emit_offset(g->e, g->shared, emit_mul_int(g->e, slot->ring->slot, slot->ring->slot_bytes));
    bind_scalar(g, op_result(op), emit_offset_int(g->e, start, slot->ring->offset + slot->buffer.offset));
}

// One copy for each panel.
static void generate_tma_load(Generator *g, Op *op) {
    Emitter *e = g->e;
    const TensorMap *map = op->machine.data;
    const Slot *slot = (const Slot *)buffer_of(op->operands[0]);
    int sharers = is_step(op, &step_tma_multicast) ? 2 : 1;
    int64_t box_bytes = (int64_t)map->box[1] * map->box[0] * map->element_bytes;
    const char *text = context_format(g->context,
                                      "cp.async.bulk.tensor.%dd.shared::cluster.global.mbarrier::complete_tx:"
                                      ":bytes%s [$0], [$1, {%.*s}], [$2]%s;",
                                      map->rank, sharers > 1 ? ".multicast::cluster" : "", 4 * map->rank - 2,
                                      "$3, $4, $5, $6, $7", sharers > 1 ? ", 3" : "");
    Branch *branch = begin_issuing(g);
    Reg part = sharers > 1 ? rank_in_cluster(g) : emit_i32(e, 0);
    Reg start =
        emit_add(e, shared_address(g, scalar_register(g, op->operands[0])), emit_mul_int(e, part, box_bytes));
    for (int64_t panel = 0; panel < slot->buffer.bytes / box_bytes / sharers; panel++) {
        Reg arguments[8] = {emit_add_int(e, start, panel * sharers * box_bytes), tensor_map_address(g, map),
                            barrier_address(g, slot->ring, slot->ring->slot, SIGNAL_FULL)};
        for (int i = 0; i < map->rank; i++)
            arguments[3 + i] =
                box_coordinate(g, sym_offset(op->machine.syms[i], i ? 0 : panel * map->box[0]));
        arguments[4] = emit_add(e, arguments[4], emit_mul_int(e, part, map->box[1]));
        emit_ptx(g, text, context_format(g->context, "r,l,r%.*s", 2 * map->rank, ",r,r,r,r,r"), 3 + map->rank,
                 arguments);
    }
    end_issuing(g, branch);
}

// What is not wanted is filled with zeros, by copying no bytes.
static void generate_async_copy(Generator *g, Op *op) {
    Emitter *e = g->e;
    Value *slot = op->operands[op->operand_count - 1];
    Sym *syms[4];
    shape_coordinates(g->func, &slot->shape, syms);
    for (int axis = 0; axis < 2; axis++)
        syms[2 + axis] = sym_sub(sym_offset(slot->shape.lengths[axis], -1), syms[axis]);
    Addresses from = addresses_of(g, op), to = addresses_in(g, slot, COUNT_OF(syms), syms, from.layout);
    int width = vector_width(op), bytes = width * element_bits(slot) / 8, registers[32];
    const char *text =
        context_format(g->context, "@$3 cp.async.%s.shared.global.L2::128B [$0], [$1], %d, $2;",
                       bytes == 16 ? "cg" : "ca", bytes);
    Reg owner = is_first_holder(g, from.layout);
    for (int reg = 0; reg < layout_register_count(from.layout); reg++) {
        if (!vector_at(op, reg, width, registers)) continue;
        Reg wanted = wanted_at(g, &from, reg),
            size = emit_select(e, wanted, emit_i32(e, bytes), emit_i32(e, 0));
        emit_ptx(g, text, "r,l,r,b",
                 REGS(address_at(g, &to, reg), address_at(g, &from, reg), size,
                      emit_and(e, owner, wanted_at(g, &to, reg))));
    }
}

static void print_ring(Text *text, const Op *op) { text_printf(text, " ring %d", ring_of(op)->index); }

const Step step_acquire = {{"acquire", TRAIT_WRITES, print_ring}, .emit = generate_acquire};
const Step step_commit = {{"commit", TRAIT_WRITES, print_ring}, .emit = generate_commit};
const Step step_wait = {{"wait", TRAIT_WRITES, print_ring}, .emit = generate_wait};
const Step step_release = {{"release", TRAIT_WRITES, print_ring}, .emit = generate_release};
const Step step_slot = {{"slot", TRAIT_READS, NULL}, .emit = generate_slot};
const Step step_tma_load = {{"tma_load", TRAIT_WRITES, NULL}, .emit = generate_tma_load};
const Step step_tma_multicast = {{"tma_multicast", TRAIT_WRITES, NULL}, .emit = generate_tma_load};
const Step step_async_copy = {
    {"async_copy", TRAIT_WRITES, NULL}, generate_async_copy, .has_access = true, .needs_whole_vectors = true};
