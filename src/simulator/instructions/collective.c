// Instructions among the lanes of a warp. The machine has gathered the members before any of these runs.
#include "simulator/instructions/instructions.h"

typedef enum Shuffle { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BUTTERFLY, SHUFFLE_INDEX } Shuffle;
typedef enum Vote { VOTE_ALL, VOTE_ANY, VOTE_UNIFORM, VOTE_BALLOT } Vote;
typedef enum Reduction { REDUCE_ADD, REDUCE_MIN, REDUCE_MAX, REDUCE_AND, REDUCE_OR, REDUCE_XOR } Reduction;

static LaneMask members_of(const Warp *warp, const Instruction *instruction, uint64_t lane, LaneMask lanes) {
    return read_lane(warp, instruction->operands[instruction->operand_count - 1], lane) & lanes;
}

static void end_with_members(Decoder *decoder, Handler run) {
    next_source(decoder, TYPE_B32);
    decoder->instruction.control = CONTROL_MEMBERS;
    decoder->instruction.run = run;
}

// Takes `value|predicate`, or a lone value.
static void next_result_pair(Decoder *decoder) {
    const Argument *results = next_argument(decoder);
    bool is_pair = results->kind == ARGUMENT_PAIR;
    Argument unused = new_register(decoder, TYPE_PRED);
    add_result(decoder, is_pair ? &results->items[0] : results, TYPE_B32);
    add_result(decoder, is_pair ? &results->items[1] : &unused, TYPE_PRED);
}

// The lane to read, or -1 if that is out of range.
static int shuffle_source(Shuffle shuffle, int lane, int amount, uint32_t limits) {
    int segment = limits >> 8 & 31, first = lane & segment, bound = first | (int)(limits & 31 & ~segment);
    int source = shuffle == SHUFFLE_UP          ? lane - amount
                 : shuffle == SHUFFLE_DOWN      ? lane + amount
                 : shuffle == SHUFFLE_BUTTERFLY ? lane ^ amount
                                                : first | (amount & ~segment);
    return (shuffle == SHUFFLE_UP ? source >= bound : source <= bound) ? source : -1;
}

static Step run_shuffle(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    const Operand *operands = instruction->operands;
    uint32_t values[LANES];
    memcpy(values, operand_data(warp, operands[2]), sizeof values);
    uint32_t *results = operand_data(warp, operands[0]), *in_range = operand_data(warp, operands[1]);
    const uint32_t *amounts = operand_data(warp, operands[3]), *limits = operand_data(warp, operands[4]);
    FOR_EACH_LANE(lane, lanes) {
        int source =
            shuffle_source((Shuffle)instruction->variant, (int)lane, amounts[lane] & 31, limits[lane]);
        in_range[lane] = (uint32_t)predicate_of(source >= 0);
        results[lane] = source < 0 ? values[lane] : lanes >> source & 1 ? values[source] : POISON;
    }
    return STEP_NEXT;
}

static void decode_shfl(Decoder *decoder) {
    expect_one_of(decoder, "sync");
    expect_one_of(decoder, "b32");
    decoder->instruction.variant = expect_one_of(decoder, "up down bfly idx");
    next_result_pair(decoder);
    for (int i = 0; i < 3; i++) next_source(decoder, TYPE_B32);
    end_with_members(decoder, run_shuffle);
}

static Step run_vote(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    LaneMask ayes = true_lanes(warp, instruction->operands[1]);
    FOR_EACH_LANE(lane, lanes) {
        LaneMask members = members_of(warp, instruction, lane, lanes), votes = ayes & members;
        uint64_t results[] = {predicate_of(votes == members), predicate_of(votes != 0),
                              predicate_of(votes == members || !votes), votes};
        write_lane(warp, instruction->operands[0], lane, results[instruction->variant]);
    }
    return STEP_NEXT;
}

static void decode_vote(Decoder *decoder) {
    expect_one_of(decoder, "sync");
    decoder->instruction.variant = expect_one_of(decoder, "all any uni ballot");
    next_result(decoder, take_type(decoder));
    next_source(decoder, TYPE_PRED);
    end_with_members(decoder, run_vote);
}

static int64_t reduce_pair(Reduction reduction, int64_t a, int64_t b) {
    int64_t results[] = {a + b, a < b ? a : b, a > b ? a : b, a & b, a | b, a ^ b};
    return results[reduction];
}

static Step run_redux(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    for (LaneMask members; lanes; lanes &= ~members) {
        members = members_of(warp, instruction, (uint64_t)first_lane(lanes), lanes);
        int64_t total = 0;
        FOR_EACH_LANE(lane, members) {
            int64_t value =
                (int64_t)extend(instruction->type, read_lane(warp, instruction->operands[1], lane));
            total = (int)lane == first_lane(members)
                        ? value
                        : reduce_pair((Reduction)instruction->variant, total, value);
        }
        FOR_EACH_LANE(lane, members) write_lane(warp, instruction->operands[0], lane, (uint64_t)total);
    }
    return STEP_NEXT;
}

static void decode_redux(Decoder *decoder) {
    expect_one_of(decoder, "sync");
    decoder->instruction.variant = expect_one_of(decoder, "add min max and or xor");
    decoder->instruction.type = expect_one_of(decoder, "s32 u32 b32") ? TYPE_U32 : TYPE_S32;
    next_result(decoder, TYPE_B32);
    next_source(decoder, TYPE_B32);
    end_with_members(decoder, run_redux);
}

static Step run_elect(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    FOR_EACH_LANE(lane, lanes) {
        uint64_t leader = (uint64_t)first_lane(members_of(warp, instruction, lane, lanes));
        write_lane(warp, instruction->operands[0], lane, leader);
        write_lane(warp, instruction->operands[1], lane, predicate_of(lane == leader));
    }
    return STEP_NEXT;
}

static void decode_elect(Decoder *decoder) {
    expect_one_of(decoder, "sync");
    next_result_pair(decoder);
    end_with_members(decoder, run_elect);
}

static Step run_activemask(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    FOR_EACH_LANE(lane, lanes) write_lane(warp, instruction->operands[0], lane, lanes);
    return STEP_NEXT;
}

static void decode_activemask(Decoder *decoder) {
    next_result(decoder, take_type(decoder));
    decoder->instruction.run = run_activemask;
}

const Opcode warp_opcodes[] = {{"shfl", decode_shfl, 0},
                               {"vote", decode_vote, 0},
                               {"redux", decode_redux, 80},
                               {"elect", decode_elect, 90},
                               {"activemask", decode_activemask, 0},
                               {0}};
