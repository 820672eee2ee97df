// mma.sync: one warp's 16x8 product over 32 bytes of the inner axis.
#include "codegen/nvidia/nvidia.h"

static void emit_mma(Generator *g, const MatrixInstruction *instruction, const DType *types, const Reg *left,
                     const Reg *right, Reg *sums) {
    int bits = dtype_bits(types[0]), per_word = 32 / bits;
    const char *sum = ptx_type_name(dtype_wide(types[0]));
    Reg arguments[10] = {[6] = sums[0], sums[1], sums[2], sums[3]};
    pack_words(g, types[0], bits, 4 * per_word, left, arguments);
    pack_words(g, types[1], bits, 2 * per_word, right, arguments + 4);
    const char *text =
        context_format(g->context,
                       "mma.sync.aligned.m16n8k%d.row.col.%s.%s.%s.%s {$0, $1, $2, $3}, {$4, $5, $6, $7}, "
                       "{$8, $9}, {$10, $11, $12, $13};",
                       instruction->k, sum, ptx_type_name(types[0]), ptx_type_name(types[1]), sum);
    const char *constraints =
        dtype_is_float(types[0]) ? "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f" : "=r,=r,=r,=r,r,r,r,r,r,r,r,r,r,r";
    Type type = sums[0]->type;
    emit_asm_results(g->e, text, constraints, ASM_CONVERGENT, 4, (Type[]){type, type, type, type}, sums,
                     COUNT_OF(arguments), arguments);
}

Layout quad_layout(int inner, int run) {
    Layout layout = {.rank = 2};
    layout_add_registers(&layout, inner, run);
    layout_add_threads(&layout, inner, 4);
    layout_add_threads(&layout, !inner, 8);
    return layout;
}

static bool is_byte_integer(DType dtype) { return dtype == DT_I8 || dtype == DT_U8; }
static bool is_byte_float(DType dtype) { return dtype == DT_F8E4M3 || dtype == DT_F8E5M2; }

const MatrixInstruction *nvidia_matrix_instruction(Func *func, DType left, DType right) {
    bool exists = (left == right && (left == DT_F16 || left == DT_BF16 || left == DT_TF32)) ||
                  (is_byte_integer(left) && is_byte_integer(right)) ||
                  (is_byte_float(left) && is_byte_float(right) && func->target->architecture >= 89);
    if (!exists) return NULL;
    int run = 4 / dtype_bytes(left);
    MatrixInstruction *instruction = NEW(func->context, MatrixInstruction);
    *instruction = (MatrixInstruction){context_format(func->context, "mma.sync m16n8k%d", 8 * run),
                                       16,
                                       8,
                                       8 * run,
                                       quad_layout(1, run),
                                       quad_layout(0, run),
                                       quad_layout(1, 2),
                                       emit_mma};
    layout_add_registers(&instruction->left, 0, 2);
    layout_add_registers(&instruction->left, 1, 2);
    layout_add_registers(&instruction->right, 0, 2);
    layout_add_registers(&instruction->result, 0, 2);
    return instruction;
}
