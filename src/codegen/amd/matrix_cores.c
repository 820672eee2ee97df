// MFMA and WMMA, as 16x16 products.
//
// Each is issued with its factors exchanged, which gives the transposed result: a lane then holds part of one
// row. Rows store as vectors and reduce mostly within a lane, and MFMA's result is already laid out as the
// left factor of the next product.
//
// Lanes pair up their elements along the inner axis in any order, so several MFMAs in a row act as one
// deeper instruction whose lanes each read a longer run from LDS.
#include "codegen/amd/amd.h"

enum { SIDE = 16, LANE_GROUPS = 4, RESULT_RUN = 4, MAX_WORDS = 8 };

typedef struct Form {
    DType dtype;
    int architecture; // 0 for both gfx90a and gfx942
    int run;          // of the inner axis in a lane
    const char *name;
} Form;

static const Form mfma_forms[] = {
    {DT_F16, 0, 4, "mfma.f32.16x16x16f16"},    {DT_BF16, 0, 4, "mfma.f32.16x16x16bf16.1k"},
    {DT_F32, 0, 1, "mfma.f32.16x16x4f32"},     {DT_TF32, GFX942, 2, "mfma.f32.16x16x8.xf32"},
    {DT_I8, GFX90A, 4, "mfma.i32.16x16x16i8"}, {DT_I8, GFX942, 8, "mfma.i32.16x16x32.i8"},
};

static const Form *mfma_form(const Func *func, DType dtype) {
    for (const Form *form = mfma_forms; form < mfma_forms + COUNT_OF(mfma_forms); form++)
        if (form->dtype == dtype && (!form->architecture || form->architecture == func->target->architecture))
            return form;
    return NULL;
}

static Type operand_type(const Generator *g, DType dtype, int count) {
    Emitter *e = g->e;
    if (dtype_is_integer(dtype))
        return has_wmma(g->func) ? type_vector(e, type_int(e, 32), count / 4) : type_int(e, 8 * count);
    Type element = dtype == DT_BF16 ? type_int(e, 16) : type_float(e, dtype_bits(dtype));
    return type_vector(e, element, count > 1 ? count : 0);
}

static Reg pack_operand(Generator *g, DType dtype, int count, const Reg *elements) {
    Reg words[MAX_WORDS];
    int made = pack_words(g, dtype, dtype_bits(dtype), count, elements, words);
    return emit_bitcast(g->e, made > 1 ? emit_vector(g->e, made, words) : words[0],
                        operand_type(g, dtype, count));
}

static Reg call(Generator *g, const char *name, Type result, int count, const Reg *arguments) {
    return emit_intrinsic(g->e, context_format(g->context, "llvm.amdgcn.%s", name), result, count, arguments);
}

static void emit_mfma(Generator *g, const MatrixInstruction *instruction, const DType *types, const Reg *left,
                      const Reg *right, Reg *sums) {
    const Form *form = mfma_form(g->func, types[0]);
    Reg sum = emit_vector(g->e, RESULT_RUN, sums), no_broadcast = emit_i32(g->e, 0);
    for (int first = 0; first < instruction->k / LANE_GROUPS; first += form->run)
        sum = call(g, form->name, sum->type,
                   REGS(pack_operand(g, form->dtype, form->run, right + first),
                        pack_operand(g, form->dtype, form->run, left + first), sum, no_broadcast,
                        no_broadcast, no_broadcast));
    for (int i = 0; i < RESULT_RUN; i++) sums[i] = emit_extract(g->e, sum, i);
}

// Sixteen lanes go along the other axis, and four groups of them hold runs along `inner`.
static Layout mfma_layout(int inner, int run) {
    Layout layout = {.rank = 2};
    layout_add_registers(&layout, inner, run);
    layout_add_threads(&layout, !inner, SIDE);
    layout_add_threads(&layout, inner, LANE_GROUPS);
    return layout;
}

static const MatrixInstruction *mfma(Func *func, const Form *form, int run) {
    MatrixInstruction instruction = {form->name,
                                     SIDE,
                                     SIDE,
                                     LANE_GROUPS * run,
                                     mfma_layout(1, run),
                                     mfma_layout(0, run),
                                     mfma_layout(1, RESULT_RUN),
                                     emit_mfma};
    return context_copy(func->context, &instruction, sizeof instruction);
}

static void emit_wmma(Generator *g, const MatrixInstruction *instruction, const DType *types, const Reg *left,
                      const Reg *right, Reg *sums) {
    Emitter *e = g->e;
    Reg sum = emit_vector(e, SIDE / 2, sums);
    Reg first = pack_operand(g, types[1], SIDE, right), second = pack_operand(g, types[0], SIDE, left);
    if (dtype_is_float(types[0]))
        sum = call(g, instruction->name, sum->type, REGS(first, second, sum));
    else
        sum = call(g, instruction->name, sum->type,
                   REGS(emit_bool(e, dtype_is_signed(types[1])), first,
                        emit_bool(e, dtype_is_signed(types[0])), second, sum, emit_bool(e, false)));
    for (int i = 0; i < SIDE / 2; i++) sums[i] = emit_extract(e, sum, i);
}

// A lane has the whole inner axis, and the two halves of the wave must hold the same.
static Layout wmma_factor_layout(int inner) {
    Layout layout = {.rank = 2};
    layout_add_registers(&layout, inner, SIDE);
    layout_add_threads(&layout, !inner, SIDE);
    layout_add_threads(&layout, REPLICATED, 2);
    return layout;
}

static const MatrixInstruction *wmma(Func *func, DType left, DType right) {
    bool has_bytes = (left == DT_I8 || left == DT_U8) && (right == DT_I8 || right == DT_U8);
    if (!has_bytes && (left != right || (left != DT_F16 && left != DT_BF16))) return NULL;
    const char *name = has_bytes        ? "wmma.i32.16x16x16.iu8"
                       : left == DT_F16 ? "wmma.f32.16x16x16.f16"
                                        : "wmma.f32.16x16x16.bf16";
    MatrixInstruction instruction = {
        name, SIDE, SIDE, SIDE, wmma_factor_layout(1), wmma_factor_layout(0), {.rank = 2}, emit_wmma};
    layout_add_threads(&instruction.result, 0, SIDE);
    layout_add_threads(&instruction.result, 1, 2);
    layout_add_registers(&instruction.result, 1, SIDE / 2);
    return context_copy(func->context, &instruction, sizeof instruction);
}

// gfx942's fp8 is another encoding than the language's, so fp8 factors are widened to f16.
const MatrixInstruction *amd_matrix_instruction(Func *func, DType left, DType right) {
    if (has_wmma(func)) return wmma(func, left, right);
    const Form *form = left == right ? mfma_form(func, left) : NULL;
    return form ? mfma(func, form, form->run > RESULT_RUN ? form->run : RESULT_RUN) : NULL;
}

// There are no products by groups of waves. This only lets factors that both come from LDS be read 16 bytes
// at a time.
bool deepen_instruction(Schedule *s, Op *dot, Product *product) {
    DType dtype = product->factors[0].dtype;
    int run = VECTOR_BYTES / dtype_bytes(dtype);
    if (product->instruction && !has_wmma(s->func) &&
        extent_of(dot->operands[0], 1) % (LANE_GROUPS * run) == 0 &&
        !depends_on_product(s->func, dot->operands[0]))
        product->instruction = mfma(s->func, mfma_form(s->func, dtype), run);
    return false;
}
