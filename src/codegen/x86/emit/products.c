// What the forms of a product share, and the dispatch to each: see schedule/products.c.
#include "codegen/x86/emit/products.h"

Reg multiply_add(Generator *g, const Multiplication *m, Reg left, Reg right, Reg sum) {
    Emitter *e = g->e;
    const Product *product = m->product;
    if (product->multiplier == MULTIPLY_PLAIN)
        return sum->type->kind == TYPE_FLOAT ? emit_fma(e, left, right, sum)
                                             : emit_add(e, sum, emit_mul(e, left, right));
    Type element = product->multiplier == MULTIPLY_BF16_PAIRS ? type_bf16_operand(&g->math)
                                                              : type_int(e, 32 / product->group);
    left = emit_bitcast(e, left, type_vector(e, element, product->lanes * product->group));
    right = emit_bitcast(e, right, left->type);
    if (product->multiplier == MULTIPLY_BF16_PAIRS)
        return emit_newer_intrinsic(&g->math, "llvm.x86.avx512bf16.dpbf16ps.512", sum->type,
                                    REGS(sum, right, left));
    if (product->multiplier == MULTIPLY_I16_PAIRS) {
        Reg pairs = g->is_wide ? emit_newer_intrinsic(&g->math, "llvm.x86.avx512.pmaddw.d.512", sum->type,
                                                      REGS(left, right))
                               : emit_intrinsic(e, "llvm.x86.avx2.pmadd.wd", sum->type, REGS(left, right));
        return emit_add(e, sum, pairs);
    }
    bool left_is_signed = dtype_is_signed(m->dot->operands[LEFT]->dtype);
    return emit_newer_intrinsic(
        &g->math, g->is_wide ? "llvm.x86.avx512.vpdpbusd.512" : "llvm.x86.avx512.vpdpbusd.256", sum->type,
        REGS(sum, left_is_signed ? right : left, left_is_signed ? left : right));
}

// Indices from `first` that stop at the last one.
void clamp_indices(Emitter *e, Reg first, Reg end, int count, Reg *indices) {
    indices[0] = first;
    for (int i = 1; i < count; i++)
        indices[i] = emit_smin(e, emit_add_int(e, first, i), emit_add_int(e, end, -1));
}

void clear_sums(Generator *g, const Multiplication *m, int count, Reg *sums) {
    for (int i = 0; i < count; i++) sums[i] = emit_bits(g->e, m->sum_type, 0);
}

Reg with_addend(Generator *g, Op *dot, const Point *point, Reg sum) {
    Reg addend = element(g, dot->operands[ADDEND], point);
    if (addend->is_constant && !addend->bits) return sum;
    return emit_binary(&g->math, FN_ADD, op_result(dot)->dtype, addend, sum);
}

// Every addend is read before any result is written, since they may share a buffer and rows may repeat.
void write_with_addend(Generator *g, Op *dot, int count, const Point *points, Reg *sums) {
    int known = g->known.count;
    for (int i = 0; i < count; i++) sums[i] = with_addend(g, dot, &points[i], sums[i]);
    for (int i = 0; i < count; i++) write_buffer(g, buffer_of(g, op_result(dot)), &points[i], sums[i]);
    g->known.count = known;
}

void emit_product(Generator *g, Op *dot) {
    const Product *product = &step_of(g->schedule, dot)->product;
    Multiplication m = {.dot = dot,
                        .product = product,
                        .result = buffer_of(g, op_result(dot)),
                        .sum_type = type_of(g->e, op_result(dot)->dtype, product->lanes),
                        .row_count = emit_length(g, op_result(dot)->shape.lengths[0]),
                        .column_count = emit_length(g, op_result(dot)->shape.lengths[1]),
                        .depth = emit_length(g, dot->operands[LEFT]->shape.lengths[1])};
    PUSH(g->func->context, g->kernel->notes, describe_product(g->func->context, product));
    g->is_fresh = is_first_round(g, step_of(g->schedule, dot)->accumulation.loops);
    if (product->form == PRODUCT_BLOCKS)
        emit_blocks(g, &m);
    else if (product->form == PRODUCT_TILES)
        emit_tiles(g, &m);
    else if (product->form == PRODUCT_STREAM)
        emit_stream(g, &m);
    else
        emit_inner_products(g, &m);
}
