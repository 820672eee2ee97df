// Barriers that count warps, for a block and for a cluster, and the pool of registers that setmaxnreg shares.
//
// A blocking barrier decodes to two instructions: one arrives, and the next blocks until the warp is
// released.
#include "simulator/instructions/instructions.h"
#include "support/integers.h"

typedef enum BarrierUse { BARRIER_ARRIVE, BARRIER_SYNC, BARRIER_COUNT, BARRIER_ALL, BARRIER_ANY } BarrierUse;

enum { REGISTERS_PER_MULTIPROCESSOR = 65536, MOST_REGISTERS = 256, FEWEST_REGISTERS = 24 };

static void release_if_complete(Block *block, NamedBarrier *barrier) {
    if (!barrier->arrived || barrier->arrived < (barrier->expected ? barrier->expected : block->live_warps))
        return;
    FOR_EACH_LANE(index, barrier->waiting) {
        Warp *warp = &block->warps[index];
        warp->at_barrier = false;
        warp->barrier_result = barrier->true_count | (barrier->true_count == barrier->thread_count) << 16;
        acquire_from(warp, barrier->clock);
    }
    memset(barrier->clock, 0, sizeof(Clock) * (size_t)block->cluster->agents.count);
    *barrier = (NamedBarrier){.clock = barrier->clock};
    block->cluster->launch->idle_rounds = 0;
}

// The operands are the barrier's number, its count of threads or 0, and the predicate of a reduction.
static Step run_arrive(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    uint64_t lane = (uint64_t)first_lane(lanes), warp_size = (uint64_t)warp->launch->device->warp_size;
    uint64_t number = read_lane(warp, instruction->operands[0], lane);
    uint64_t threads = read_lane(warp, instruction->operands[1], lane);
    if (number >= NAMED_BARRIERS) fault(warp, instruction, -1, "there is no barrier %u", (unsigned)number);
    if (threads % warp_size)
        fault(warp, instruction, -1, "%u threads are not whole warps", (unsigned)threads);
    if (lanes != warp->live) fault(warp, instruction, -1, "only some threads of the warp reach the barrier");
    NamedBarrier *barrier = &warp->block->barriers[number];
    int expected = (int)(threads / warp_size), everyone = warp->launch->warps;
    if (barrier->arrived &&
        (barrier->expected ? barrier->expected : everyone) != (expected ? expected : everyone))
        fault(warp, instruction, -1, "warps disagree on the count of barrier %u", (unsigned)number);
    barrier->expected = expected;
    barrier->arrived++;
    if (instruction->variant != BARRIER_ARRIVE) {
        barrier->waiting |= 1U << warp->index;
        warp->at_barrier = true;
    }
    if (instruction->variant >= BARRIER_COUNT) {
        barrier->true_count +=
            (uint32_t)__builtin_popcountll(true_lanes(warp, instruction->operands[2]) & lanes);
        barrier->thread_count += (uint32_t)__builtin_popcountll(lanes);
    }
    release_into(warp, &barrier->clock);
    release_if_complete(warp->block, barrier);
    return STEP_NEXT;
}

static Step run_await_release(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    if (warp->at_barrier) return STEP_BLOCKED;
    if (instruction->variant == BARRIER_SYNC) return STEP_NEXT;
    uint32_t count = warp->barrier_result & 0xFFFF;
    uint64_t results[] = {count, predicate_of(warp->barrier_result >> 16), predicate_of(count)};
    FOR_EACH_LANE(lane, lanes)
    write_lane(warp, instruction->operands[0], lane, results[instruction->variant - BARRIER_COUNT]);
    return STEP_NEXT;
}

static void arrive_and_await(Decoder *decoder, BarrierUse use) {
    decoder->instruction.variant = (int)use;
    decoder->instruction.control = CONTROL_WARP;
    decoder->instruction.run = run_arrive;
    if (use == BARRIER_ARRIVE) return;
    finish_instruction(decoder);
    decoder->instruction.variant = (int)use;
    decoder->instruction.run = run_await_release;
}

static void decode_block_barrier(Decoder *decoder) {
    take(decoder, "cta");
    BarrierUse use = (BarrierUse)expect_one_of(decoder, "arrive sync red");
    bool reduces = use == BARRIER_COUNT;
    if (reduces) use += expect_one_of(decoder, "popc and or");
    const Argument *result = reduces ? next_argument(decoder) : NULL;
    next_source(decoder, TYPE_U32);
    if (use == BARRIER_ARRIVE || decoder->argument_count - decoder->next_argument > reduces)
        next_source(decoder, TYPE_U32);
    else
        add_constant(decoder, 0, TYPE_U32);
    if (reduces) next_source(decoder, TYPE_PRED);
    arrive_and_await(decoder, use);
    if (reduces) add_result(decoder, result, take_type(decoder));
}

void decode_plain_barrier(Decoder *decoder) {
    add_constant(decoder, 0, TYPE_U32);
    add_constant(decoder, 0, TYPE_U32);
    arrive_and_await(decoder, BARRIER_SYNC);
}

// A warp that has arrived and then exited must not be counted twice, so this asks each live warp.
static void release_cluster_if_complete(Cluster *cluster) {
    if (!cluster->barrier_arrivals) return;
    const Launch *launch = cluster->launch;
    for (const Block *block = cluster->blocks; block < cluster->blocks + launch->shape.cluster; block++)
        for (const Warp *warp = block->warps; warp < block->warps + launch->warps; warp++)
            if (warp->live && warp->cluster_arrivals <= cluster->barrier_phase) return;
    cluster->barrier_arrivals = 0;
    cluster->barrier_phase++;
    cluster->launch->idle_rounds = 0;
    join_clocks(cluster, need_clock(cluster, &cluster->barrier_completed), cluster->barrier_gathering);
}

static Step run_cluster_arrive(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    (void)lanes;
    Cluster *cluster = warp->block->cluster;
    if (warp->cluster_arrivals++ > cluster->barrier_phase)
        fault(warp, instruction, -1, "the warp arrives twice at the cluster's barrier with no wait between");
    cluster->barrier_arrivals++;
    release_into(warp, &cluster->barrier_gathering);
    release_cluster_if_complete(cluster);
    return STEP_NEXT;
}

static Step run_cluster_wait(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    (void)lanes;
    const Cluster *cluster = warp->block->cluster;
    if (!warp->cluster_arrivals) fault(warp, instruction, -1, "the warp waits without having arrived");
    if (warp->cluster_arrivals > cluster->barrier_phase) return STEP_BLOCKED;
    acquire_from(warp, cluster->barrier_completed);
    return STEP_NEXT;
}

void release_barriers_after_exit(Warp *warp) {
    for (int i = 0; i < NAMED_BARRIERS; i++) release_if_complete(warp->block, &warp->block->barriers[i]);
    release_cluster_if_complete(warp->block->cluster);
}

static void decode_barrier(Decoder *decoder) {
    Instruction *instruction = &decoder->instruction;
    take(decoder, "aligned");
    if (take(decoder, "warp")) {
        expect_one_of(decoder, "sync");
        next_source(decoder, TYPE_B32);
        instruction->control = CONTROL_MEMBERS;
        instruction->run = do_nothing;
    } else if (take(decoder, "cluster")) {
        require_architecture(decoder, 90);
        take_ordering(decoder);
        instruction->control = CONTROL_WARP;
        instruction->run = expect_one_of(decoder, "arrive wait") ? run_cluster_wait : run_cluster_arrive;
    } else {
        decode_block_barrier(decoder);
    }
}

// What ptxas gives each thread at launch, when a kernel uses setmaxnreg.
static int launch_registers(const Function *function) {
    if (function->max_registers) return function->max_registers;
    const int *required = function->required_threads;
    int64_t threads = required[0] ? (int64_t)required[0] * required[1] * required[2] : function->max_threads;
    if (!threads) return 0;
    int64_t share =
        REGISTERS_PER_MULTIPROCESSOR / (round_up(threads, 128) * max_i64(function->min_blocks, 1));
    return (int)min_i64(share / 8 * 8, MOST_REGISTERS);
}

static Step run_setmaxnreg(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    (void)lanes;
    int present = warp->registers ? warp->registers : launch_registers(warp->launch->function);
    int gain = instruction->count - present;
    if (instruction->variant ? gain < 0 : gain > 0)
        fault(warp, instruction, -1,
              "the warp has %d registers for each thread, so the change goes the wrong way", present);
    if (gain > warp->block->spare_registers) return STEP_BLOCKED;
    warp->block->spare_registers -= gain;
    warp->registers = instruction->count;
    return STEP_NEXT;
}

static void decode_setmaxnreg(Decoder *decoder) {
    require_sm_90a(decoder);
    decoder->instruction.variant = expect_one_of(decoder, "dec inc");
    expect_one_of(decoder, "sync");
    expect_one_of(decoder, "aligned");
    take_type(decoder);
    int64_t count = next_immediate(decoder);
    if (count < FEWEST_REGISTERS || count > MOST_REGISTERS || count % 8)
        refuse(decoder, "the count must be a multiple of 8 from 24 to 256");
    if (!launch_registers(decoder->function))
        refuse(decoder, "the kernel needs .maxntid, .reqntid or .maxnreg");
    decoder->instruction.count = (int)count;
    decoder->instruction.control = CONTROL_WARP;
    decoder->instruction.run = run_setmaxnreg;
}

const Opcode barrier_opcodes[] = {
    {"bar", decode_barrier, 0}, {"barrier", decode_barrier, 0}, {"setmaxnreg", decode_setmaxnreg, 90}, {0}};
