// mbarriers. Their state lives beside the block; the word in shared memory holds a mark that finds it, so
// that overwriting the word is noticed.
#include "simulator/instructions/instructions.h"

enum { MBARRIER_BYTES = 8, LARGEST_COUNT = (1 << 20) - 1 };
#define MBARRIER_MARK 0x7FFFBA7700000000ULL

typedef enum Arrival { ARRIVE_COUNTED, ARRIVE_EXPECTING } Arrival;

Place locate_mbarrier(Warp *warp, const Instruction *instruction, int lane, int index, int64_t displacement) {
    Request request = {warp, instruction, instruction->space, MBARRIER_BYTES, MBARRIER_BYTES};
    Place place = locate(&request, (uint64_t)lane,
                         lane_address(warp, instruction->operands[index], displacement, (uint64_t)lane));
    if (!place.block) fault(warp, instruction, lane, "an mbarrier must be in shared memory");
    return place;
}

Mbarrier *find_mbarrier(Warp *warp, const Instruction *instruction, int lane, Place place) {
    Access access = warp_access(warp, instruction, ACCESS_STRONG_READ);
    access.stamp.lane = (uint8_t)lane;
    check_access(&access, place.block, place.offset, MBARRIER_BYTES, NULL);
    uint64_t index = *(const uint64_t *)place.bytes - MBARRIER_MARK;
    if (index >= (uint64_t)place.block->mbarriers.count ||
        place.block->mbarriers.items[index].offset != place.offset)
        fault(warp, instruction, lane, "there is no initialised mbarrier at byte %u of shared memory",
              place.offset - SHARED_START);
    return &place.block->mbarriers.items[index];
}

static Mbarrier *lane_mbarrier(Warp *warp, const Instruction *instruction, uint64_t lane) {
    return find_mbarrier(warp, instruction, (int)lane,
                         locate_mbarrier(warp, instruction, (int)lane, 0, instruction->displacement));
}

static void advance_if_complete(Warp *warp, Mbarrier *barrier) {
    Cluster *cluster = warp->block->cluster;
    note_progress(warp->launch);
    if (barrier->pending || barrier->pending_bytes) return;
    barrier->pending = barrier->expected;
    barrier->phase++;
    barrier->epoch++;
    join_clocks(cluster, need_clock(cluster, &barrier->completed), need_clock(cluster, &barrier->gathering));
    if (barrier->agent) barrier->completed[barrier->agent].seen = barrier->epoch;
}

void mbarrier_complete_bytes(Warp *warp, const Instruction *instruction, Mbarrier *barrier, int64_t bytes) {
    barrier->pending_bytes -= bytes;
    if (barrier->pending_bytes > LARGEST_COUNT || barrier->pending_bytes < -LARGEST_COUNT)
        fault(warp, instruction, -1, "the mbarrier's count of bytes overflows");
    advance_if_complete(warp, barrier);
}

void mbarrier_arrive(Warp *warp, const Instruction *instruction, Mbarrier *barrier, int count) {
    if (count < 1 || count > barrier->pending)
        fault(warp, instruction, -1, "%d arrive at an mbarrier that awaits %d more of %d", count,
              barrier->pending, barrier->expected);
    barrier->pending -= count;
    advance_if_complete(warp, barrier);
}

// The operands of these are the address, a number, and then any result.

static Step run_init(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    FOR_EACH_LANE(lane, lanes) {
        Place place = locate_mbarrier(warp, instruction, (int)lane, 0, instruction->displacement);
        uint64_t count = read_lane(warp, instruction->operands[1], lane);
        if (count < 1 || count > LARGEST_COUNT)
            fault(warp, instruction, (int)lane, "the count is out of range");
        Block *block = place.block;
        int index = 0;
        while (index < block->mbarriers.count && block->mbarriers.items[index].offset != place.offset)
            index++;
        if (index == block->mbarriers.count)
            PUSH(warp->launch->context, block->mbarriers, (Mbarrier){.offset = place.offset});
        Mbarrier *barrier = &block->mbarriers.items[index];
        barrier->expected = barrier->pending = (int)count;
        barrier->pending_bytes = barrier->phase = 0;
        uint64_t mark = MBARRIER_MARK + (uint64_t)index;
        Access access = warp_access(warp, instruction, ACCESS_WRITE);
        access.stamp.lane = (uint8_t)lane;
        check_access(&access, block, place.offset, MBARRIER_BYTES, &mark);
        *(uint64_t *)place.bytes = mark;
    }
    return STEP_NEXT;
}

static Step run_invalidate(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    FOR_EACH_LANE(lane, lanes)
    fill_with_poison(locate_mbarrier(warp, instruction, (int)lane, 0, instruction->displacement).bytes,
                     MBARRIER_BYTES);
    return STEP_NEXT;
}

// The warp's time advances once, after the last lane, so that each lane's release covers its own access.
static Step run_arrive(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    Cluster *cluster = warp->block->cluster;
    FOR_EACH_LANE(lane, lanes) {
        Mbarrier *barrier = lane_mbarrier(warp, instruction, lane);
        int64_t number = (int64_t)read_lane(warp, instruction->operands[1], lane);
        write_lane(warp, instruction->operands[2], lane, barrier->phase);
        join_clocks(cluster, need_clock(cluster, &barrier->gathering), warp->clock);
        if (instruction->variant == ARRIVE_EXPECTING) barrier->pending_bytes += number;
        mbarrier_arrive(warp, instruction, barrier,
                        instruction->variant == ARRIVE_EXPECTING ? 1 : (int)number);
    }
    tick(warp);
    return STEP_NEXT;
}

static Step run_change_bytes(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    FOR_EACH_LANE(lane, lanes) {
        int64_t bytes = (int64_t)read_lane(warp, instruction->operands[1], lane);
        mbarrier_complete_bytes(warp, instruction, lane_mbarrier(warp, instruction, lane),
                                instruction->variant ? bytes : -bytes);
    }
    return STEP_NEXT;
}

// A state from an arrival is its phase, so its low bit serves as the parity.
static Step run_wait(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    Step step = STEP_NEXT;
    Mbarrier *barrier = NULL, *acquired = NULL;
    uint64_t previous_address = 0;
    FOR_EACH_LANE(lane, lanes) {
        uint64_t address = read_lane(warp, instruction->operands[0], lane);
        if (!barrier || address != previous_address) barrier = lane_mbarrier(warp, instruction, lane);
        previous_address = address;
        bool complete = (read_lane(warp, instruction->operands[1], lane) ^ barrier->phase) & 1;
        write_lane(warp, instruction->operands[2], lane, predicate_of(complete));
        if (!complete) step = STEP_YIELD;
        if (!complete || barrier == acquired) continue;
        acquire_from(warp, barrier->completed);
        acquired = barrier;
    }
    return step;
}

static void decode_arrive(Decoder *decoder) {
    bool expects = take(decoder, "expect_tx");
    if (expects || (has_argument(decoder) && !take(decoder, "noComplete"))) require_architecture(decoder, 90);
    if (expects || has_argument(decoder))
        next_source(decoder, TYPE_U32);
    else
        add_constant(decoder, 1, TYPE_U32);
    if (decoder->instruction.space == SPACE_CLUSTER && decoder->arguments[0].kind != ARGUMENT_NAME)
        refuse(decoder, "a remote arrival has no result: write _");
    add_result(decoder, &decoder->arguments[0], TYPE_B64);
    decoder->instruction.variant = expects ? ARRIVE_EXPECTING : ARRIVE_COUNTED;
    decoder->instruction.run = run_arrive;
}

static void decode_wait(Decoder *decoder) {
    if (decoder->instruction.space == SPACE_CLUSTER)
        refuse(decoder, "a block waits only on its own mbarriers");
    next_source(decoder, take(decoder, "parity") ? TYPE_U32 : TYPE_B64);
    add_result(decoder, &decoder->arguments[0], TYPE_PRED);
    if (has_argument(decoder)) next_source(decoder, TYPE_U32);
    decoder->instruction.flags |= FLAG_STRONG;
    decoder->instruction.run = run_wait;
}

static void decode_mbarrier(Decoder *decoder) {
    enum { ARRIVE, TEST_WAIT, TRY_WAIT, INIT, INVALIDATE, EXPECT_BYTES, COMPLETE_BYTES };
    Instruction *instruction = &decoder->instruction;
    int operation = expect_one_of(decoder, "arrive test_wait try_wait init inval expect_tx complete_tx");
    if (operation == TRY_WAIT || operation >= EXPECT_BYTES) require_architecture(decoder, 90);
    take_ordering(decoder);
    expect_one_of(decoder, "b64");
    instruction->space = take_space(decoder);
    decoder->next_argument = operation <= TRY_WAIT;
    instruction->displacement = next_address(decoder);
    if (operation <= TRY_WAIT) {
        (operation == ARRIVE ? decode_arrive : decode_wait)(decoder);
        return;
    }
    if (operation != INVALIDATE) next_source(decoder, TYPE_U32);
    instruction->variant = operation == COMPLETE_BYTES;
    instruction->run = operation == INIT         ? run_init
                       : operation == INVALIDATE ? run_invalidate
                                                 : run_change_bytes;
}

const Opcode mbarrier_opcodes[] = {{"mbarrier", decode_mbarrier, 80}, {0}};
