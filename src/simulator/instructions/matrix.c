// ldmatrix, stmatrix and mma, and the product that wgmma shares.
//
// A register of a fragment holds an 8-row by 16-byte matrix: row r is in lanes 4r to 4r + 3. Since a register
// is an array by lane, that matrix is simply its bytes in row-major order.
#include "simulator/instructions/instructions.h"
#include "support/integers.h"

#include <immintrin.h>

enum { FRAGMENT_ROWS = 8, ROW_BYTES = 16, FRAGMENT_BYTES = FRAGMENT_ROWS * ROW_BYTES, WARP = 32 };

typedef struct Fragment {
    uint16_t halves[FRAGMENT_ROWS][ROW_BYTES / 2];
} Fragment;

typedef struct MmaShape {
    Type left, right;
    int depth;
    int left_registers, right_registers, result_registers;
} MmaShape;

void require_whole_warp(const Warp *warp, const Instruction *instruction, LaneMask lanes) {
    if (lanes != low_bits(WARP))
        fault(warp, instruction, -1, "every thread of the warp must run this instruction");
}

static Fragment transposed(const Fragment *fragment) {
    Fragment result;
    for (int row = 0; row < FRAGMENT_ROWS; row++)
        for (int column = 0; column < FRAGMENT_ROWS; column++)
            result.halves[column][row] = fragment->halves[row][column];
    return result;
}

// The operands are the address and the registers. The variant says whether to transpose.
static Step run_move_matrices(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    require_whole_warp(warp, instruction, lanes);
    bool loads = instruction->operands[1].written;
    Request request = {warp, instruction, instruction->space, ROW_BYTES, ROW_BYTES};
    Access access = warp_access(warp, instruction, loads ? ACCESS_READ : ACCESS_WRITE);
    Fragment fragments[4];
    for (int i = 0; i < instruction->count && !loads; i++) {
        const Fragment *source = operand_data(warp, instruction->operands[1 + i]);
        fragments[i] = instruction->variant ? transposed(source) : *source;
    }
    for (uint64_t lane = 0; lane < (uint64_t)instruction->count * FRAGMENT_ROWS; lane++) {
        Place place = locate(&request, lane,
                             lane_address(warp, instruction->operands[0], instruction->displacement, lane));
        if (!place.block) fault(warp, instruction, (int)lane, "the address is not in shared memory");
        void *row = fragments[lane / FRAGMENT_ROWS].halves[lane % FRAGMENT_ROWS];
        check_access(&access, place.block, place.offset, ROW_BYTES, loads ? NULL : row);
        memcpy(loads ? row : place.bytes, loads ? place.bytes : row, ROW_BYTES);
    }
    for (int i = 0; i < instruction->count && loads; i++)
        *(Fragment *)operand_data(warp, instruction->operands[1 + i]) =
            instruction->variant ? transposed(&fragments[i]) : fragments[i];
    tick(warp);
    return STEP_NEXT;
}

void take_sync_aligned(Decoder *decoder) {
    expect_one_of(decoder, "sync");
    expect_one_of(decoder, "aligned");
    decoder->instruction.control = CONTROL_WARP;
}

static void decode_move_matrices(Decoder *decoder) {
    Instruction *instruction = &decoder->instruction;
    bool loads = decoder->name[0] == 'l';
    take_sync_aligned(decoder);
    expect_one_of(decoder, "m8n8");
    expect_one_of(decoder, "b16");
    instruction->count = 1 << expect_one_of(decoder, "x1 x2 x4");
    instruction->variant = take(decoder, "trans");
    instruction->space = take_space(decoder);
    decoder->next_argument = loads;
    instruction->displacement = next_address(decoder);
    decoder->next_argument = !loads;
    (loads ? next_results : next_sources)(decoder, TYPE_B32, instruction->count);
    decoder->next_argument = 2;
    instruction->run = run_move_matrices;
}

static Step run_movmatrix(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    require_whole_warp(warp, instruction, lanes);
    *(Fragment *)operand_data(warp, instruction->operands[0]) =
        transposed(operand_data(warp, instruction->operands[1]));
    return STEP_NEXT;
}

static void decode_movmatrix(Decoder *decoder) {
    take_sync_aligned(decoder);
    expect_one_of(decoder, "m8n8");
    expect_one_of(decoder, "trans");
    expect_one_of(decoder, "b16");
    next_result(decoder, TYPE_B32);
    next_source(decoder, TYPE_B32);
    decoder->instruction.run = run_movmatrix;
}

void decode_elements(Type type, const void *bytes, int size, float *elements) {
    const uint8_t *narrow = bytes;
    const uint16_t *halves = bytes;
    const uint32_t *words = bytes;
    switch (type) {
    case TYPE_F16:
        for (int i = 0; i < size / 2; i += 8)
            _mm256_storeu_ps(elements + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(halves + i))));
        break;
    case TYPE_BF16:
        for (int i = 0; i < size / 2; i++) elements[i] = float_from_bits((uint32_t)halves[i] << 16);
        break;
    case TYPE_F32: memcpy(elements, bytes, (size_t)size); break;
    case TYPE_TF32:
        for (int i = 0; i < size / 4; i++) elements[i] = float_from_bits(words[i] & 0xFFFFE000);
        break;
    case TYPE_S8:
        for (int i = 0; i < size; i++) elements[i] = (int8_t)narrow[i];
        break;
    case TYPE_U8:
        for (int i = 0; i < size; i++) elements[i] = narrow[i];
        break;
    default:
        for (int i = 0; i < size; i++) elements[i] = (float)float_decode(type, narrow[i]);
    }
}

void read_left_fragment(const Warp *warp, const Operand *registers, int count, Type type, Factors *factors) {
    int per_row = ROW_BYTES / type_bytes(type);
    for (int i = 0; i < count; i++) {
        const Fragment *fragment = operand_data(warp, registers[i]);
        for (int row = 0; row < FRAGMENT_ROWS; row++)
            decode_elements(type, fragment->halves[row], ROW_BYTES,
                            &factors->left[i % 2 * FRAGMENT_ROWS + row][(ptrdiff_t)(i / 2) * per_row]);
    }
}

// Eight rows by eight columns, in row-major order: lane l holds elements 2l and 2l + 1.
static void multiply_block(const Factors *factors, int first_row, int first_column, float *sums) {
    __m256 rows[FRAGMENT_ROWS];
    for (int row = 0; row < FRAGMENT_ROWS; row++) rows[row] = _mm256_setzero_ps();
    for (int step = 0; step < factors->depth; step++) {
        __m256 right = _mm256_loadu_ps(&factors->right[step][first_column]);
        for (int row = 0; row < FRAGMENT_ROWS; row++)
            rows[row] =
                _mm256_fmadd_ps(_mm256_set1_ps(factors->left[first_row + row][step]), right, rows[row]);
    }
    memcpy(sums, rows, sizeof rows);
}

static void add_to_register(const Instruction *instruction, const float *sums, const uint32_t *addends,
                            uint32_t *results) {
    if (instruction->type == TYPE_F32) {
        for (size_t lane = 0; lane < WARP; lane++) {
            float sum = sums[2 * lane] + float_from_bits(addends[lane]);
            results[lane] = sum != sum ? INT32_MAX : bits_of_float(sum);
        }
    } else if (instruction->type == TYPE_S32) {
        for (size_t lane = 0; lane < WARP; lane++) {
            int64_t sum = (int64_t)sums[2 * lane] + (int32_t)addends[lane];
            results[lane] =
                (uint32_t)(instruction->flags & FLAG_FINITE ? clamp_i64(sum, INT32_MIN, INT32_MAX) : sum);
        }
    } else {
        for (int i = 0; i < 2 * WARP; i++)
            ((uint16_t *)results)[i] = (uint16_t)float_encode(
                TYPE_F16, sums[i] + float_decode(TYPE_F16, ((const uint16_t *)addends)[i]), ROUND_NEAREST);
    }
}

void accumulate_product(Warp *warp, const Instruction *instruction, const Factors *factors,
                        const uint32_t *const *addends) {
    int registers_per_block = instruction->type == TYPE_F16 ? 1 : 2, index = 0;
    for (int column = 0; column < factors->columns; column += 8) {
        for (int row = 0; row < PRODUCT_ROWS; row += FRAGMENT_ROWS) {
            float sums[2 * WARP + 1] = {0};
            multiply_block(factors, row, column, sums);
            for (int i = 0; i < registers_per_block; i++, index++)
                add_to_register(instruction, sums + i, addends[index],
                                operand_data(warp, instruction->operands[index]));
        }
    }
}

// The operands are the registers of D, A, B and C.
static Step run_mma(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    require_whole_warp(warp, instruction, lanes);
    const MmaShape *shape = instruction->details;
    const Operand *left = instruction->operands + shape->result_registers,
                  *right = left + shape->left_registers;
    Factors factors;
    factors.depth = shape->depth;
    factors.columns = 8;
    read_left_fragment(warp, left, shape->left_registers, shape->left, &factors);
    int per_row = ROW_BYTES / type_bytes(shape->right);
    for (int i = 0; i < shape->right_registers; i++) {
        float elements[FRAGMENT_BYTES];
        decode_elements(shape->right, operand_data(warp, right[i]), FRAGMENT_BYTES, elements);
        for (int step = 0; step < per_row; step++)
            for (int column = 0; column < 8; column++)
                factors.right[i * per_row + step][column] = elements[column * per_row + step];
    }
    // D may name C's registers in another order, so C is copied first.
    uint32_t copies[4][WARP];
    const uint32_t *addends[4];
    for (int i = 0; i < shape->result_registers; i++)
        addends[i] =
            memcpy(copies[i], operand_data(warp, right[shape->right_registers + i]), sizeof copies[i]);
    accumulate_product(warp, instruction, &factors, addends);
    return STEP_NEXT;
}

void check_product_types(const Decoder *decoder, Type result, Type left, Type right) {
    bool fp8 = (left == TYPE_E4M3 || left == TYPE_E5M2) && (right == TYPE_E4M3 || right == TYPE_E5M2);
    bool integers = (left == TYPE_S8 || left == TYPE_U8) && (right == TYPE_S8 || right == TYPE_U8);
    bool floats = fp8 || (left == right && (left == TYPE_F16 || left == TYPE_BF16 || left == TYPE_TF32));
    bool valid = result == TYPE_S32   ? integers
                 : result == TYPE_F32 ? floats
                                      : result == TYPE_F16 && floats && (fp8 || left == TYPE_F16);
    if (!valid) refuse(decoder, "the simulator knows no product of these types");
    if (fp8) require_architecture(decoder, 89);
}

static void decode_mma(Decoder *decoder) {
    Instruction *instruction = &decoder->instruction;
    MmaShape *shape = NEW(decoder->context, MmaShape);
    take_sync_aligned(decoder);
    expect_one_of(decoder, "row");
    expect_one_of(decoder, "col");
    take_flag(decoder, "satfinite", FLAG_FINITE);
    shape->depth = 4 << expect_one_of(decoder, "m16n8k4 m16n8k8 m16n8k16 m16n8k32");
    instruction->type = take_type(decoder);
    shape->left = take_type(decoder);
    shape->right = take_type(decoder);
    check_product_types(decoder, instruction->type, shape->left, shape->right);
    int bytes = shape->depth * type_bytes(shape->left);
    if (take_type(decoder) != instruction->type || (bytes != 16 && bytes != 32))
        refuse(decoder, "the simulator knows no product of this shape");
    shape->right_registers = bytes / ROW_BYTES;
    shape->left_registers = 2 * shape->right_registers;
    shape->result_registers = instruction->type == TYPE_F16 ? 2 : 4;
    next_results(decoder, TYPE_B32, shape->result_registers);
    next_sources(decoder, TYPE_B32, shape->left_registers);
    next_sources(decoder, TYPE_B32, shape->right_registers);
    next_sources(decoder, TYPE_B32, shape->result_registers);
    instruction->details = shape;
    instruction->run = run_mma;
}

const Opcode matrix_opcodes[] = {{"mma", decode_mma, 80},
                                 {"ldmatrix", decode_move_matrices, 75},
                                 {"stmatrix", decode_move_matrices, 90},
                                 {"movmatrix", decode_movmatrix, 75},
                                 {0}};
