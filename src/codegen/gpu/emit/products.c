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

// Along the inner axis, a thread's nth element stands for the instruction's nth. Both factors agree on that.
static int nth_offset(const Layout *layout, int axis, int n) {
    int offset = 0;
    for (const Digit *digit = layout->registers; digit < layout->registers + layout->register_digit_count;
         digit++) {
        if (digit->axis != axis) continue;
        offset += n % digit->count * digit->stride;
        n /= digit->count;
    }
    return offset;
}

static int held_along(const Layout *layout, int axis) {
    int count = 1;
    for (int i = 0; i < layout->register_digit_count; i++)
        count *= layout->registers[i].axis == axis ? layout->registers[i].count : 1;
    return count;
}

// The instruction's operand `unit`, for its `step` along the axis `inner`, and from `start` along the other.
static void take_fragment(const Layout *whole, const Layout *unit, int inner, int step, int start,
                          const Reg *held, Reg *fragment) {
    for (int i = 0, offsets[MAX_RANK]; i < layout_register_count(unit); i++) {
        layout_offsets(unit, i, offsets);
        int n = 0;
        while (nth_offset(unit, inner, n) != offsets[inner]) n++;
        offsets[inner] = nth_offset(whole, inner, step * held_along(unit, inner) + n);
        offsets[!inner] += start;
        fragment[i] = held[layout_find(whole, offsets)];
    }
}

static int find_sums(const Layout *whole, const Layout *unit, const int *start, int *registers) {
    int count = layout_register_count(unit), offsets[MAX_RANK];
    for (int i = 0; i < count; i++) {
        layout_offsets(unit, i, offsets);
        for (int axis = 0; axis < 2; axis++) offsets[axis] += start[axis];
        registers[i] = layout_find(whole, offsets);
    }
    return count;
}

void generate_matrix_product(Generator *g, Op *op) {
    const Product *product = product_of(op);
    const MatrixInstruction *instruction = product->instruction;
    const Factor *factors = product->factors;
    const Reg *left = registers_in(g, op->operands[0], factors[0].layout),
              *right = registers_in(g, op->operands[1], factors[1].layout);
    Reg *sums = begin_accumulating(g, op), a[MAX_FRAGMENT], b[MAX_FRAGMENT], c[MAX_FRAGMENT];
    int offsets[MAX_RANK], registers[MAX_FRAGMENT];
    for (int step = 0; step < held_along(factors[0].layout, 1) / held_along(&instruction->left, 1); step++)
        for (int reg = 0; reg < layout_register_count(product->result); reg++) {
            layout_offsets(product->result, reg, offsets);
            if (offsets[0] % instruction->m || offsets[1] % instruction->n) continue;
            take_fragment(factors[0].layout, &instruction->left, 1, step, offsets[0], left, a);
            take_fragment(factors[1].layout, &instruction->right, 0, step, offsets[1], right, b);
            int count = find_sums(product->result, &instruction->result, offsets, registers);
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
