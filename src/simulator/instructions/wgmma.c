// wgmma. The four warps of a warpgroup meet at the instruction, and the last to come computes it for all.
//
// The results are there at once. What keeps a kernel honest is the hazard check: shared memory counts as
// being read, and the registers as being in use, until the wait_group that covers the instruction.
#include "simulator/instructions/instructions.h"

#include <stdlib.h>

enum { DEPTH_BYTES = 32, CHUNK = 16, CORE_ROWS = 8, LEFT_REGISTERS = 4 };

// The operands are the accumulators, A's registers or descriptor, B's descriptor, and whether to accumulate.
typedef struct Wgmma {
    Type left, right;
    int columns, accumulators;
    bool left_in_registers, negates, left_transposed, right_transposed;
} Wgmma;

typedef struct Descriptor {
    uint32_t start, leading_bytes, stride_bytes, base_row;
    uint32_t span; // of the swizzle; 16 for none
} Descriptor;

// An operand in shared memory. Its lines are the rows of A or the columns of B.
typedef struct SharedOperand {
    Descriptor descriptor;
    Type type;
    bool transposed; // lines are contiguous, rather than depth
    int first_line, lines;
    float *elements;
    ptrdiff_t line_stride, depth_stride;
} SharedOperand;

static uint64_t uniform_value(const Warp *group, const Instruction *instruction, Operand operand) {
    uint64_t value = read_lane(group, operand, 0);
    for (const Warp *warp = group; warp < group + WARPGROUP_WARPS; warp++) FOR_EACH_LANE(lane, warp->live)
    if (read_lane(warp, operand, lane) != value)
        fault(warp, instruction, (int)lane, "a descriptor or scale differs within the warpgroup");
    return value;
}

static Descriptor read_descriptor(const Warp *group, const Instruction *instruction, Operand operand) {
    static const uint32_t spans[] = {16, 128, 64, 32};
    uint64_t bits = uniform_value(group, instruction, operand);
    return (Descriptor){.start = (uint32_t)(bits & 0x3FFF) << 4,
                        .leading_bytes = (uint32_t)(bits >> 16 & 0x3FFF) << 4,
                        .stride_bytes = (uint32_t)(bits >> 32 & 0x3FFF) << 4,
                        .base_row = bits >> 49 & 7,
                        .span = spans[bits >> 62]};
}

// `row` counts along the strided axis, and `byte` along the contiguous one.
static uint32_t chunk_address(const SharedOperand *operand, uint32_t row, uint32_t byte) {
    const Descriptor *descriptor = &operand->descriptor;
    bool swaps = operand->transposed && descriptor->span == CHUNK;
    uint32_t between_rows = swaps ? descriptor->leading_bytes : descriptor->stride_bytes;
    uint32_t between_spans = swaps ? descriptor->stride_bytes : descriptor->leading_bytes;
    uint32_t address =
        descriptor->start + row / CORE_ROWS * between_rows + row % CORE_ROWS * descriptor->span +
        (byte >> __builtin_ctz(descriptor->span)) * between_spans + (byte & (descriptor->span - 1));
    return swizzle_address(address, descriptor->span, descriptor->base_row);
}

static void read_shared_operand(const Access *access, const Instruction *instruction,
                                const SharedOperand *operand) {
    Request request = {access->warp, instruction, SPACE_SHARED, CHUNK, CHUNK};
    int size = type_bytes(operand->type), per_chunk = CHUNK / size, depth = DEPTH_BYTES / size;
    bool transposed = operand->transposed;
    ptrdiff_t stride = transposed ? operand->line_stride : operand->depth_stride;
    for (int line = 0; line < operand->lines; line += transposed ? per_chunk : 1) {
        for (int step = 0; step < depth; step += transposed ? 1 : per_chunk) {
            int whole_line = operand->first_line + line;
            Place place = locate(&request, 0,
                                 chunk_address(operand, (uint32_t)(transposed ? step : whole_line),
                                               (uint32_t)((transposed ? whole_line : step) * size)));
            check_access(access, place.block, place.offset, CHUNK, NULL);
            float chunk[CHUNK],
                *first = operand->elements + line * operand->line_stride + step * operand->depth_stride;
            decode_elements(operand->type, place.bytes, CHUNK, chunk);
            for (int i = 0; i < per_chunk; i++) first[i * stride] = chunk[i];
        }
    }
}

static RegisterTag *tag_of(const Warp *warp, Operand operand) {
    return &warp->tags[operand.offset / SLOT_BYTES];
}

void check_wgmma_registers(Warp *warp, const Instruction *instruction) {
    const Operand *operands = instruction->operands;
    if (!warp->launch->device->check_hazards) return;
    if (instruction->flags & FLAG_COPY) {
        RegisterTag source =
            operands[1].bank == BANK_REGISTERS ? *tag_of(warp, operands[1]) : (RegisterTag){0};
        *tag_of(warp, operands[0]) =
            source.accumulates ? source : (RegisterTag){.needs_fence = source.needs_fence};
        return;
    }
    for (const Operand *operand = operands; operand < operands + instruction->operand_count; operand++) {
        if (operand->bank != BANK_REGISTERS) continue;
        RegisterTag *tag = tag_of(warp, *operand);
        if (tag->busy_until > warp->wgmmas_done && (operand->written || tag->accumulates))
            fault(warp, instruction, -1, "this %s %s of a wgmma before the wgmma.wait_group that covers it",
                  operand->written ? "writes" : "reads", tag->accumulates ? "an accumulator" : "an operand");
        if (operand->written) *tag = (RegisterTag){.needs_fence = true};
    }
}

static void claim_registers(Warp *warp, const Instruction *instruction, uint32_t number) {
    const Wgmma *wgmma = instruction->details;
    if (!warp->launch->device->check_hazards) return;
    for (int i = 0; i < wgmma->accumulators + (wgmma->left_in_registers ? LEFT_REGISTERS : 0); i++) {
        if (instruction->operands[i].bank != BANK_REGISTERS) continue;
        RegisterTag *tag = tag_of(warp, instruction->operands[i]);
        bool accumulates = i < wgmma->accumulators;
        if ((tag->needs_fence || number == 1) && !warp->wgmma_fenced)
            fault(warp, instruction, -1, "no wgmma.fence comes between this and other uses of its registers");
        if (tag->busy_until > warp->wgmmas_done && tag->accumulates != accumulates)
            fault(warp, instruction, -1, "a register is still in use by an earlier wgmma");
        *tag = (RegisterTag){number, .accumulates = accumulates};
    }
}

static void multiply_for_warp(Warp *warp, const Instruction *instruction, Factors *factors,
                              bool accumulates) {
    static const uint32_t zeros[LANES];
    const Wgmma *wgmma = instruction->details;
    const uint32_t *addends[PRODUCT_COLUMNS / 2];
    for (int i = 0; i < wgmma->accumulators; i++)
        addends[i] = accumulates ? operand_data(warp, instruction->operands[i]) : zeros;
    for (int row = 0; row < PRODUCT_ROWS && wgmma->negates; row++)
        for (int step = 0; step < factors->depth; step++) factors->left[row][step] *= -1;
    accumulate_product(warp, instruction, factors, addends);
}

// Every warp reads all of B, so only what all four have seen is safe there.
static void intersect_clocks(const Warp *group, Clock *common) {
    for (int agent = 0; agent < group->block->cluster->agents.count; agent++) {
        Clock least = group->clock[agent];
        for (const Warp *warp = group + 1; warp < group + WARPGROUP_WARPS; warp++) {
            if (warp->clock[agent].seen < least.seen) least.seen = warp->clock[agent].seen;
            if (warp->clock[agent].fenced < least.fenced) least.fenced = warp->clock[agent].fenced;
        }
        common[agent] = least;
    }
}

static void run_for_warpgroup(Warp *group, const Instruction *instruction, Warpgroup *state) {
    const Wgmma *wgmma = instruction->details;
    const Operand *left = instruction->operands + wgmma->accumulators;
    const Operand *right = left + (wgmma->left_in_registers ? LEFT_REGISTERS : 1);
    bool accumulates = predicate_holds(uniform_value(group, instruction, right[1])) != right[1].negated;
    Factors factors;
    factors.depth = DEPTH_BYTES / type_bytes(wgmma->left);
    factors.columns = wgmma->columns;
    intersect_clocks(group, need_clock(group->block->cluster, &state->common_clock));
    Access access = async_access(group, instruction, ACCESS_PROXY_READ, state->agent, group->wgmmas.issued);
    access.clock = state->common_clock;
    read_shared_operand(&access, instruction,
                        &(SharedOperand){read_descriptor(group, instruction, *right), wgmma->right,
                                         wgmma->right_transposed, 0, wgmma->columns, &factors.right[0][0], 1,
                                         COUNT_OF(factors.right[0])});
    SharedOperand rows = {.type = wgmma->left,
                          .transposed = wgmma->left_transposed,
                          .lines = PRODUCT_ROWS,
                          .elements = &factors.left[0][0],
                          .line_stride = PRODUCT_DEPTH,
                          .depth_stride = 1};
    if (!wgmma->left_in_registers) rows.descriptor = read_descriptor(group, instruction, *left);
    for (Warp *warp = group; warp < group + WARPGROUP_WARPS; warp++, rows.first_line += PRODUCT_ROWS) {
        access.warp = warp;
        access.clock = warp->clock;
        if (wgmma->left_in_registers)
            read_left_fragment(warp, left, LEFT_REGISTERS, wgmma->left, &factors);
        else
            read_shared_operand(&access, instruction, &rows);
        multiply_for_warp(warp, instruction, &factors, accumulates);
        warp->at_wgmma = false;
    }
}

static Warpgroup *warpgroup_of(const Warp *warp) {
    return &warp->block->warpgroups[warp->index / WARPGROUP_WARPS];
}

static Step run_issue(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    require_whole_warp(warp, instruction, lanes);
    Warpgroup *state = warpgroup_of(warp);
    if (state->arrived && state->instruction != instruction)
        fault(warp, instruction, -1, "another warp of the warpgroup is at the wgmma on PTX line %d",
              state->instruction->line);
    state->instruction = instruction;
    warp->wgmmas.agent = need_agent(warp->block->cluster, &state->agent);
    claim_registers(warp, instruction, queue_issue(&warp->wgmmas, 1));
    release_into(warp, &state->issue_clock);
    warp->at_wgmma = true;
    note_progress(warp->launch);
    if (++state->arrived < WARPGROUP_WARPS) return STEP_NEXT;
    state->arrived = 0;
    run_for_warpgroup(warp - warp->index % WARPGROUP_WARPS, instruction, state);
    return STEP_NEXT;
}

static Step run_await_warpgroup(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    (void)instruction, (void)lanes;
    return warp->at_wgmma ? STEP_BLOCKED : STEP_NEXT;
}

static Step run_fence(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    require_whole_warp(warp, instruction, lanes);
    warp->wgmma_fenced = true;
    return STEP_NEXT;
}

static Step run_commit(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    require_whole_warp(warp, instruction, lanes);
    warp->wgmma_fenced = false;
    queue_commit(warp, &warp->wgmmas, 1);
    return STEP_NEXT;
}

// A finished wgmma was issued by all four warps, so one thread may release a buffer for them all.
static Step run_wait(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    require_whole_warp(warp, instruction, lanes);
    uint32_t last = queue_wait(warp, &warp->wgmmas, 1, instruction->count);
    if (last <= warp->wgmmas_done) return STEP_NEXT;
    warp->wgmmas_done = last;
    acquire_from(warp, warpgroup_of(warp)->issue_clock);
    return STEP_NEXT;
}

static void decode_shape(Decoder *decoder, Wgmma *wgmma) {
    const char *shape = take_prefixed(decoder, "m64n");
    char *rest = NULL;
    long columns = shape ? strtol(shape, &rest, 10) : 0,
         depth = rest && *rest == 'k' ? strtol(rest + 1, NULL, 10) : 0;
    Type result = decoder->instruction.type = take_type(decoder);
    wgmma->left = take_type(decoder);
    wgmma->right = take_type(decoder);
    check_product_types(decoder, result, wgmma->left, wgmma->right);
    int multiple = result == TYPE_S32 && columns > 32 ? 16 : 8;
    if (depth != DEPTH_BYTES / type_bytes(wgmma->left) || columns < 8 || columns > PRODUCT_COLUMNS ||
        columns % multiple)
        refuse(decoder, "there is no such shape for these types");
    wgmma->columns = (int)columns;
    wgmma->accumulators = wgmma->columns / (result == TYPE_F16 ? 4 : 2);
}

static bool next_is_minus_one(Decoder *decoder) {
    int64_t scale = next_immediate(decoder);
    if (scale != 1 && scale != -1) refuse(decoder, "a scale must be 1 or -1");
    return scale < 0;
}

static void decode_product(Decoder *decoder) {
    Instruction *instruction = &decoder->instruction;
    Wgmma *wgmma = NEW(decoder->context, Wgmma);
    take_flag(decoder, "satfinite", FLAG_FINITE);
    decode_shape(decoder, wgmma);
    next_results(decoder, TYPE_B32, wgmma->accumulators);
    wgmma->left_in_registers = peek_argument(decoder)->kind == ARGUMENT_LIST;
    next_sources(decoder, wgmma->left_in_registers ? TYPE_B32 : TYPE_B64,
                 wgmma->left_in_registers ? LEFT_REGISTERS : 1);
    next_source(decoder, TYPE_B64);
    next_source(decoder, TYPE_PRED);
    for (int i = 0; i < 2 && instruction->type != TYPE_S32; i++) wgmma->negates ^= next_is_minus_one(decoder);
    if (type_bits(wgmma->left) == 16) {
        wgmma->left_transposed = !wgmma->left_in_registers && next_immediate(decoder);
        wgmma->right_transposed = next_immediate(decoder);
    }
    instruction->flags |= FLAG_WGMMA;
    instruction->details = wgmma;
    instruction->run = run_issue;
    finish_instruction(decoder);
    instruction->run = run_await_warpgroup;
}

static void decode_wgmma(Decoder *decoder) {
    static const Handler handlers[] = {NULL, run_fence, run_commit, run_wait};
    require_sm_90a(decoder);
    take_sync_aligned(decoder);
    decoder->instruction.run = handlers[expect_one_of(decoder, "mma_async fence commit_group wait_group")];
    if (decoder->instruction.run == run_wait) decoder->instruction.count = take_pending_groups(decoder);
    if (!decoder->instruction.run) decode_product(decoder);
}

const Opcode wgmma_opcodes[] = {{"wgmma", decode_wgmma, 90}, {0}};
