// Products whose factors are in registers: by a warp's matrix instruction, or by each thread on its own.
#include "codegen/gpu/emit/generator.h"

enum { MAX_FRAGMENT = 64 };

static Reg *begin_accumulating(Generator *g, Op *op) {
    const Layout *layout = product_of(op)->result;
    Reg *sums = context_copy(g->context, (const void *)registers_in(g, op->operands[2], layout),
                             (size_t)layout_register_count(layout) * sizeof(Reg));
    bind_value(g, op_result(op), sums);
    return sums;
}

// The registers of `whole` that make up the instruction's operand `unit` at (row, column).
static int find_fragment(const Layout *whole, const Layout *unit, int row, int column, int *registers) {
    int count = layout_register_count(unit), offsets[MAX_RANK];
    for (int i = 0; i < count; i++) {
        layout_offsets(unit, i, offsets);
        offsets[0] += row;
        offsets[1] += column;
        registers[i] = layout_find(whole, offsets);
    }
    return count;
}

static void take_fragment(const Layout *whole, const Layout *unit, int row, int column, const Reg *held,
                          Reg *fragment) {
    int registers[MAX_FRAGMENT], count = find_fragment(whole, unit, row, column, registers);
    for (int i = 0; i < count; i++) fragment[i] = held[registers[i]];
}

void generate_matrix_product(Generator *g, Op *op) {
    const Product *product = product_of(op);
    const MatrixInstruction *instruction = product->instruction;
    const Factor *factors = product->factors;
    const Reg *left = registers_in(g, op->operands[0], factors[0].layout),
              *right = registers_in(g, op->operands[1], factors[1].layout);
    Reg *sums = begin_accumulating(g, op), a[MAX_FRAGMENT], b[MAX_FRAGMENT], c[MAX_FRAGMENT];
    int offsets[MAX_RANK], registers[MAX_FRAGMENT];
    for (int k = 0; k < product->k_step; k += instruction->k)
        for (int reg = 0; reg < layout_register_count(product->result); reg++) {
            layout_offsets(product->result, reg, offsets);
            if (offsets[0] % instruction->m || offsets[1] % instruction->n) continue;
            take_fragment(factors[0].layout, &instruction->left, offsets[0], k, left, a);
            take_fragment(factors[1].layout, &instruction->right, k, offsets[1], right, b);
            int count =
                find_fragment(product->result, &instruction->result, offsets[0], offsets[1], registers);
            for (int i = 0; i < count; i++) c[i] = sums[registers[i]];
            instruction->emit(g, instruction, (DType[]){factors[0].dtype, factors[1].dtype}, a, b, c);
            for (int i = 0; i < count; i++) sums[registers[i]] = c[i];
        }
}

void generate_scalar_product(Generator *g, Op *op) {
    const Product *product = product_of(op);
    const Factor *factors = product->factors;
    const Reg *left = registers_in(g, op->operands[0], factors[0].layout),
              *right = registers_in(g, op->operands[1], factors[1].layout);
    Reg *sums = begin_accumulating(g, op);
    int offsets[MAX_RANK];
    for (int k = 0; k < product->k_step; k++)
        for (int reg = 0; reg < layout_register_count(product->result); reg++) {
            layout_offsets(product->result, reg, offsets);
            Reg a = left[layout_find(factors[0].layout, (int[MAX_RANK]){offsets[0], k})];
            Reg b = right[layout_find(factors[1].layout, (int[MAX_RANK]){k, offsets[1]})];
            sums[reg] = dtype_is_float(op_result(op)->dtype)
                            ? emit_fma(g->e, a, b, sums[reg])
                            : emit_add(g->e, emit_mul(g->e, a, b), sums[reg]);
        }
}
