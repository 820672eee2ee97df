// mov in its forms (copies, packing and special registers), and the instructions that steer a thread.
#include "simulator/instructions/instructions.h"

// clang-format off
#define SPECIAL_VECTORS(X) \
    X(tid) X(ntid) X(ctaid) X(nctaid) X(clusterid) X(nclusterid) X(cluster_ctaid) X(cluster_nctaid)
#define SPECIAL_SCALARS(X) \
    X(cluster_ctarank) X(cluster_nctarank) X(laneid) X(warpid) X(smid) X(nsmid) X(lanemask_eq) \
    X(lanemask_lt) X(lanemask_le) X(lanemask_gt) X(lanemask_ge) X(dynamic_smem_size) X(clock) X(clock64) \
    X(globaltimer)
// clang-format on

typedef enum Special {
#define X(name) SPECIAL_##name,
    SPECIAL_VECTORS(X) SPECIAL_SCALARS(X)
#undef X
} Special;

static const char *const special_names[] = {
#define X(name) "%" #name,
    SPECIAL_VECTORS(X) SPECIAL_SCALARS(X)
#undef X
};

static uint64_t thread_coordinate(const Warp *warp, int lane, int axis) {
    const uint32_t *extents = warp->launch->shape.block;
    uint32_t thread = (uint32_t)(warp->index * warp->launch->device->warp_size + lane);
    if (axis == 0 && thread < extents[0]) return thread;
    for (int i = 0; i < axis; i++) thread /= extents[i];
    return thread % extents[axis];
}

static uint64_t special_value(const Warp *warp, Special special, int axis, int lane) {
    const LaunchShape *shape = &warp->launch->shape;
    const Block *block = warp->block;
    uint32_t cluster = axis == 0 ? shape->cluster : 1;
    switch (special) {
    case SPECIAL_tid: return thread_coordinate(warp, lane, axis);
    case SPECIAL_ntid: return shape->block[axis];
    case SPECIAL_ctaid: return block->index[axis];
    case SPECIAL_nctaid: return shape->grid[axis];
    case SPECIAL_clusterid: return block->index[axis] / cluster;
    case SPECIAL_nclusterid: return shape->grid[axis] / cluster;
    case SPECIAL_cluster_ctaid:
    case SPECIAL_cluster_ctarank: return block->index[axis] % cluster;
    case SPECIAL_cluster_nctaid:
    case SPECIAL_cluster_nctarank: return cluster;
    case SPECIAL_laneid: return (uint64_t)lane;
    case SPECIAL_warpid: return (uint64_t)warp->index;
    case SPECIAL_smid: return block->index[0] % (uint32_t)warp->launch->device->multiprocessors;
    case SPECIAL_nsmid: return (uint64_t)warp->launch->device->multiprocessors;
    case SPECIAL_lanemask_eq: return 1ULL << lane;
    case SPECIAL_lanemask_lt: return low_bits(lane);
    case SPECIAL_lanemask_le: return low_bits(lane + 1);
    case SPECIAL_lanemask_gt: return ~low_bits(lane + 1);
    case SPECIAL_lanemask_ge: return ~low_bits(lane);
    case SPECIAL_dynamic_smem_size: return shape->dynamic_shared_bytes;
    default: return warp->launch->steps;
    }
}

static Step run_special(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    Special special = (Special)instruction->variant;
    bool varies = special == SPECIAL_tid || special == SPECIAL_laneid ||
                  (special >= SPECIAL_lanemask_eq && special <= SPECIAL_lanemask_ge);
    uint64_t value = special_value(warp, special, instruction->count, 0);
    FOR_EACH_LANE(lane, lanes)
    write_lane(warp, instruction->operands[0], lane,
               varies ? special_value(warp, special, instruction->count, (int)lane) : value);
    return STEP_NEXT;
}

static void decode_special(Decoder *decoder, const char *name) {
    size_t stem = strcspn(name, ".");
    const char *axis = name[stem] ? name + stem + 1 : "x";
    for (int i = 0; i < COUNT_OF(special_names); i++) {
        if (strlen(special_names[i]) != stem || strncmp(special_names[i], name, stem) != 0) continue;
        if (*axis < 'x' || *axis > 'z') break;
        if (strstr(name, "cluster")) require_architecture(decoder, 90);
        decoder->instruction.variant = i;
        decoder->instruction.count = *axis - 'x';
        decoder->instruction.run = run_special;
        return;
    }
    refuse(decoder, "%s is neither declared nor a special register that the simulator knows", name);
}

static Step run_pack(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    int bits = type_bits(instruction->source_type);
    FOR_EACH_LANE(lane, lanes) {
        uint64_t whole = 0;
        for (int i = 0; i < instruction->count; i++)
            whole |= (read_lane(warp, instruction->operands[1 + i], lane) & low_bits(bits)) << i * bits;
        write_lane(warp, instruction->operands[0], lane, whole);
    }
    return STEP_NEXT;
}

static Step run_unpack(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    int bits = type_bits(instruction->source_type);
    FOR_EACH_LANE(lane, lanes) {
        uint64_t whole = read_lane(warp, instruction->operands[instruction->count], lane);
        for (int i = 0; i < instruction->count; i++)
            write_lane(warp, instruction->operands[i], lane, whole >> i * bits);
    }
    return STEP_NEXT;
}

static void decode_packing(Decoder *decoder, Type whole, const Argument *parts) {
    Instruction *instruction = &decoder->instruction;
    int bits = type_bits(whole) / parts->count;
    if (bits < 8 || (parts->count != 2 && parts->count != 4))
        refuse(decoder, "the parts do not fill the type");
    Type part = instruction->source_type = bits == 8 ? TYPE_B8 : bits == 16 ? TYPE_B16 : TYPE_B32;
    instruction->count = parts->count;
    bool unpacks = parts == decoder->arguments;
    next_results(decoder, unpacks ? part : whole, unpacks ? parts->count : 1);
    next_sources(decoder, unpacks ? whole : part, unpacks ? 1 : parts->count);
    instruction->run = unpacks ? run_unpack : run_pack;
}

static uint64_t copy_value(const Instruction *instruction, const uint64_t *sources) {
    (void)instruction;
    return sources[0];
}

static void decode_mov(Decoder *decoder) {
    Type type = take_type(decoder);
    if (decoder->argument_count != 2) refuse(decoder, "this takes two operands");
    for (const Argument *argument = decoder->arguments; argument < decoder->arguments + 2; argument++) {
        if (argument->kind != ARGUMENT_LIST || argument->count == 1) continue;
        decode_packing(decoder, type, argument);
        return;
    }
    if (decoder->arguments[1].kind == ARGUMENT_NAME) {
        next_result(decoder, type);
        decode_special(decoder, next_argument(decoder)->name);
        return;
    }
    decoder->instruction.flags |= FLAG_COPY;
    decode_lanewise(decoder, type, 1, copy_value);
}

static void decode_bra(Decoder *decoder) {
    take(decoder, "uni");
    const Argument *label = next_argument(decoder);
    if (label->kind != ARGUMENT_NAME) refuse(decoder, "the target must be a label");
    decoder->label = label->name;
    decoder->instruction.control = CONTROL_BRANCH;
}

static void decode_exit(Decoder *decoder) {
    take(decoder, "uni");
    decoder->instruction.control = CONTROL_EXIT;
}

static Step run_trap(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    fault(warp, instruction, first_lane(lanes), "the kernel trapped");
}

static void decode_trap(Decoder *decoder) { decoder->instruction.run = run_trap; }

static Step run_sleep(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    (void)warp, (void)instruction, (void)lanes;
    return STEP_YIELD;
}

static void decode_nanosleep(Decoder *decoder) {
    next_source(decoder, take_type(decoder));
    decoder->instruction.run = run_sleep;
}

// Launches never overlap here, so there is nothing to wait for.
static void decode_griddepcontrol(Decoder *decoder) {
    expect_one_of(decoder, "wait launch_dependents");
    decoder->instruction.run = do_nothing;
}

const Opcode move_opcodes[] = {{"mov", decode_mov, 0},
                               {"bra", decode_bra, 0},
                               {"ret", decode_exit, 0},
                               {"exit", decode_exit, 0},
                               {"trap", decode_trap, 0},
                               {"nanosleep", decode_nanosleep, 0},
                               {"griddepcontrol", decode_griddepcontrol, 90},
                               {0}};
