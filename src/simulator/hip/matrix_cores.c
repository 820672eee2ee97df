// In both families, lane l holds consecutive elements of row l % size of A, and likewise of a column of B.
// MFMA spreads the depth over the groups of `size` lanes. WMMA has it all in each lane, and wants the upper
// half of the wave to repeat the lower.
#include "simulator/hip/matrix_cores.h"

#include "simulator/instructions/instructions.h"

enum { LARGEST_SIZE = 32, LARGEST_DEPTH = 32, LARGEST_WORDS = 8 };

typedef struct MatrixCore {
    const char *name;
    int size, depth;
    Type type;
    bool is_wmma;
} MatrixCore;

static const MatrixCore cores[] = {
    {"mfma.f32.32x32x8f16", 32, 8, TYPE_F16, false},
    {"mfma.f32.16x16x16f16", 16, 16, TYPE_F16, false},
    {"mfma.f32.32x32x8bf16.1k", 32, 8, TYPE_BF16, false},
    {"mfma.f32.16x16x16bf16.1k", 16, 16, TYPE_BF16, false},
    {"mfma.f32.32x32x2f32", 32, 2, TYPE_F32, false},
    {"mfma.f32.16x16x4f32", 16, 4, TYPE_F32, false},
    {"mfma.f32.32x32x4.xf32", 32, 4, TYPE_TF32, false},
    {"mfma.f32.16x16x8.xf32", 16, 8, TYPE_TF32, false},
    {"mfma.i32.32x32x8i8", 32, 8, TYPE_S8, false},
    {"mfma.i32.16x16x16i8", 16, 16, TYPE_S8, false},
    {"mfma.i32.32x32x16.i8", 32, 16, TYPE_S8, false},
    {"mfma.i32.16x16x32.i8", 16, 32, TYPE_S8, false},
    {"wmma.f32.16x16x16.f16", 16, 16, TYPE_F16, true},
    {"wmma.f32.16x16x16.bf16", 16, 16, TYPE_BF16, true},
    {"wmma.i32.16x16x16.iu8", 16, 16, TYPE_S8, true},
};

// By depth, and then by row of A or column of B.
typedef float Factor[LARGEST_DEPTH][LARGEST_SIZE];

static int wave_of(const MatrixCore *core) { return core->is_wmma ? 32 : 64; }
static int elements_per_lane(const MatrixCore *core) {
    return core->is_wmma ? core->depth : core->depth * core->size / 64;
}
static int factor_words(const MatrixCore *core) {
    return elements_per_lane(core) * type_bytes(core->type) / 4;
}
static int result_words(const MatrixCore *core) { return core->size * core->size / wave_of(core); }
static bool has_sign_flags(const MatrixCore *core) { return core->is_wmma && core->type == TYPE_S8; }
static int modifier_words(const MatrixCore *core) { return core->is_wmma ? has_sign_flags(core) : 3; }

static int result_row(const MatrixCore *core, int lane, int element) {
    if (core->is_wmma) return 2 * element + lane / 16;
    return core->size == 16 ? 4 * (lane / 16) + element : 8 * (element / 4) + 4 * (lane / 32) + element % 4;
}

// gfx90a flushes subnormal 16-bit floats on their way in.
static void flush_halves(Type type, uint32_t *words, int count) {
    for (int i = 0; i < count; i++)
        words[i] = (uint32_t)(flush_subnormal(type, words[i] & 0xFFFF) | flush_subnormal(type, words[i] >> 16)
                                                                             << 16);
}

// Returns the operand that follows the factor.
static const Operand *read_factor(const Warp *warp, const Instruction *instruction, const Operand *operand,
                                  Factor factor) {
    const MatrixCore *core = instruction->details;
    Type type = has_sign_flags(core) && !read_lane(warp, *operand++, 0) ? TYPE_U8 : core->type;
    int count = factor_words(core), per_lane = elements_per_lane(core);
    for (int lane = 0; lane < (core->is_wmma ? core->size : wave_of(core)); lane++) {
        uint32_t words[LARGEST_WORDS] = {0};
        for (int i = 0; i < count; i++) {
            words[i] = (uint32_t)read_lane(warp, operand[i], (uint64_t)lane);
            if (core->is_wmma && words[i] != read_lane(warp, operand[i], (uint64_t)lane + 16))
                fault(warp, instruction, lane + 16,
                      "a WMMA operand in lanes 16 to 31 does not repeat lanes 0 to 15");
        }
        if (type_bits(type) == 16 && warp->launch->device->architecture == GFX90A)
            flush_halves(type, words, count);
        float elements[4 * LARGEST_WORDS];
        decode_elements(type, words, 4 * count, elements);
        for (int i = 0; i < per_lane; i++)
            factor[lane / core->size * per_lane + i][lane % core->size] = elements[i];
    }
    return operand + count;
}

// The operands are D, A, B, C and modifiers.
static Step run_matrix_core(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    const MatrixCore *core = instruction->details;
    if (lanes != low_bits(wave_of(core)))
        fault(warp, instruction, -1, "every lane of the wave must run this instruction");
    Factor left, right;
    int count = result_words(core), size = core->size;
    const Operand *addends = read_factor(warp, instruction, instruction->operands + count, left);
    addends = read_factor(warp, instruction, addends, right);
    for (int i = 0; i < modifier_words(core); i++)
        if (read_lane(warp, addends[count + i], 0))
            fault(warp, instruction, -1, "the simulator lacks broadcasts and clamping");
    uint32_t results[LARGEST_SIZE / 2][LANES];
    for (int element = 0; element < count; element++) {
        const uint32_t *addend = operand_data(warp, addends[element]);
        for (int first = 0; first < wave_of(core); first += size) {
            float sums[LARGEST_SIZE] = {0};
            int row = result_row(core, first, element);
            for (int step = 0; step < core->depth; step++)
                for (int column = 0; column < size; column++)
                    sums[column] += left[step][row] * right[step][column];
            for (int lane = first; lane < first + size; lane++)
                results[element][lane] =
                    core->type == TYPE_S8 ? addend[lane] + (uint32_t)(int32_t)sums[lane - first]
                                          : bits_of_float(float_from_bits(addend[lane]) + sums[lane - first]);
        }
    }
    for (int element = 0; element < count; element++)
        memcpy(operand_data(warp, instruction->operands[element]), results[element],
               sizeof(uint32_t) * (size_t)wave_of(core));
    return STEP_NEXT;
}

bool decode_matrix_core(Decoder *decoder, const char *intrinsic) {
    for (const MatrixCore *core = cores; core < cores + COUNT_OF(cores); core++) {
        if (strncmp(intrinsic, core->name, strlen(core->name)) != 0) continue;
        next_results(decoder, TYPE_B32, result_words(core));
        next_sources(decoder, TYPE_B32,
                     2 * (factor_words(core) + has_sign_flags(core)) + result_words(core) +
                         modifier_words(core));
        decoder->instruction.details = core;
        decoder->instruction.control = CONTROL_WARP;
        decoder->instruction.run = run_matrix_core;
        return true;
    }
    return false;
}
