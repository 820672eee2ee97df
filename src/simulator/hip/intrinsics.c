// Models of the amdgcn intrinsics that the compiler uses, as the instruction `amd`.
//
// Those that cross lanes wait for the whole wave. The compiler uses them only where control flow is uniform.
#include "simulator/hip/matrix_cores.h"
#include "simulator/instructions/instructions.h"

#include <math.h>

// Gives one lane's result.
typedef uint32_t (*WaveFunction)(const Warp *warp, const Instruction *instruction, int lane);

typedef struct Intrinsic {
    const char *name;
    int sources;
    WaveFunction function;
    Control control;
} Intrinsic;

static uint32_t source(const Warp *warp, const Instruction *instruction, int index, int lane) {
    return (uint32_t)read_lane(warp, instruction->operands[1 + index], (uint64_t)lane);
}

static uint32_t thread_index(const Warp *warp, const Instruction *instruction, int lane) {
    (void)instruction;
    return (uint32_t)(warp->index * warp->launch->device->warp_size + lane);
}

static uint32_t block_index(const Warp *warp, const Instruction *instruction, int lane) {
    (void)instruction, (void)lane;
    return warp->block->index[0];
}

// The first operand is four times the lane to read.
static uint32_t backward_permute(const Warp *warp, const Instruction *instruction, int lane) {
    uint32_t other = source(warp, instruction, 0, lane) / 4 % (uint32_t)warp->launch->device->warp_size;
    return source(warp, instruction, 1, (int)other);
}

// Within 32 lanes, by masks to and, or and xor with.
static uint32_t swizzle(const Warp *warp, const Instruction *instruction, int lane) {
    int pattern = (int)source(warp, instruction, 1, lane);
    if (pattern >> 15) fault(warp, instruction, lane, "the simulator has only ds_swizzle's mode of masks");
    return source(warp, instruction, 0,
                  (lane & 32) | (((lane & pattern & 31) | (pattern >> 5 & 31)) ^ (pattern >> 10 & 31)));
}

// The operands are the old value, the source, the control, the row and bank masks, and bound_ctrl.
static uint32_t data_parallel_move(const Warp *warp, const Instruction *instruction, int lane) {
    int control = (int)source(warp, instruction, 2, lane);
    if (control > 0xFF || source(warp, instruction, 3, lane) != 0xF ||
        source(warp, instruction, 4, lane) != 0xF)
        fault(warp, instruction, lane, "the simulator has only DPP's unmasked quad_perm");
    return source(warp, instruction, 1, (lane & ~3) | (control >> 2 * (lane & 3) & 3));
}

// The hardware's functions flush subnormals, on the way in and on the way out.
#define FLUSHING_FUNCTION(name, expression)                                                               \
    static uint32_t name(const Warp *warp, const Instruction *instruction, int lane) {                    \
        double x = float_decode(TYPE_F32, flush_subnormal(TYPE_F32, source(warp, instruction, 0, lane))); \
        return (uint32_t)flush_subnormal(TYPE_F32, bits_of_float((float)(expression)));                   \
    }

FLUSHING_FUNCTION(power_of_two, exp2(x))
FLUSHING_FUNCTION(logarithm, log2(x))
FLUSHING_FUNCTION(reciprocal, 1 / x)
FLUSHING_FUNCTION(reciprocal_root, 1 / sqrt(x))
FLUSHING_FUNCTION(square_root, sqrt(x))

static const Intrinsic intrinsics[] = {
    {"workitem.id.x", 0, thread_index, CONTROL_NONE},
    {"workgroup.id.x", 0, block_index, CONTROL_NONE},

    {"ds.bpermute", 2, backward_permute, CONTROL_WARP},
    {"ds.swizzle", 2, swizzle, CONTROL_WARP},
    {"update.dpp.i32", 6, data_parallel_move, CONTROL_WARP},
    {"exp2.f32", 1, power_of_two, CONTROL_NONE},
    {"log.f32", 1, logarithm, CONTROL_NONE},
    {"rcp.f32", 1, reciprocal, CONTROL_NONE},
    {"rsq.f32", 1, reciprocal_root, CONTROL_NONE},
    {"sqrt.f32", 1, square_root, CONTROL_NONE},

};

static Step run_intrinsic(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    const Intrinsic *intrinsic = instruction->details;
    uint32_t results[LANES];
    FOR_EACH_LANE(lane, lanes) results[lane] = intrinsic->function(warp, instruction, (int)lane);
    FOR_EACH_LANE(lane, lanes) write_lane(warp, instruction->operands[0], lane, results[lane]);
    return STEP_NEXT;
}

static void decode_intrinsic(Decoder *decoder) {
    const char *name = decoder->opcode + strlen("amd.");
    decoder->modifier_count = 0;
    if (decode_matrix_core(decoder, name)) return;
    if (strcmp(name, "s.barrier") == 0) {
        decode_plain_barrier(decoder);
        return;
    }
    if (strcmp(name, "sched.barrier") == 0) {
        next_source(decoder, TYPE_B32);
        decoder->instruction.run = do_nothing;
        return;
    }
    const Intrinsic *intrinsic = intrinsics;
    while (strcmp(intrinsic->name, name) != 0)
        if (++intrinsic == intrinsics + COUNT_OF(intrinsics))
            refuse(decoder, "the simulator has no model of this intrinsic");
    next_result(decoder, TYPE_B32);
    if (intrinsic->sources) next_sources(decoder, TYPE_B32, intrinsic->sources);
    decoder->instruction.details = intrinsic;
    decoder->instruction.control = intrinsic->control;
    decoder->instruction.run = run_intrinsic;
}

const Opcode extension_opcodes[] = {{"amd", decode_intrinsic, 0}, {0}};
