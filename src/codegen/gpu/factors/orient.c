// Transposes products where that suits a group's instruction, which takes many rows, any number of columns,
// and only its left factor from registers: a @ b becomes (b.T @ a.T).T.
#include "codegen/gpu/factors/factors.h"
#include "passes/analysis.h"

typedef struct Length {
    Sym *sym;
    const Domain *open; // the tiles whose size, yet to be picked, it is
} Length;

static Length length_along(const Op *dot, int axis) {
    Sym *sym = sym_simplify(op_result(dot)->shape.lengths[axis]);
    const Value *span = sym_as_atom(sym) ? sym_as_atom(sym)->value : NULL;
    return (Length){sym, span && span->origin == ORIGIN_SPAN && !span->domain->size ? span->domain : NULL};
}

static bool is_at_most(Length length, int64_t bound) {
    if (length.open) return assume_at_most(sym_sub(length.open->high, length.open->low), bound);
    return !has_unpicked_size(length.sym) && sym_capacity(length.sym) <= bound;
}

static bool gains_from_transposing(const Vendor *vendor, Func *func, const Op *dot) {
    int rows = vendor->group_rows(func, dot->operands[0]->dtype, dot->operands[1]->dtype);
    if (!rows || !enclosing_op(dot, OP_LOOP)) return false;
    Length columns = length_along(dot, 1);
    if (!columns.open && is_at_most(columns, rows / 2)) return false;
    bool needs[] = {needs_threads(func, dot, 0), needs_threads(func, dot, 1)};
    return needs[0] != needs[1] ? needs[1] : is_at_most(length_along(dot, 0), rows / 2);
}

static Value *transposed(Builder *b, Value *x) { return is_tile(x) ? build_transpose(b, x) : x; }

static void transpose_dot(Func *func, Op *dot) {
    Builder b = builder_before(func, dot);
    Value *left = transposed(&b, dot->operands[1]), *right = transposed(&b, dot->operands[0]);
    Value *product = build_dot(&b, left, right, transposed(&b, dot->operands[2]));
    product->name = op_result(dot)->name;
    replace_uses(func, op_result(dot), build_transpose(&b, product));
    op_remove(dot);
}

// Gives `value` the transposed shape, and its users a transposition.
static void transpose_in_place(Builder *b, Value *value) {
    Value *before = context_copy(b->func->context, value, sizeof *value);
    before->shape = shape_2d(value->shape.lengths[1], value->shape.lengths[0]);
    Value *restored = build_transpose(b, before);
    replace_uses(b->func, value, restored);
    value->shape = before->shape;
    restored->op->operands[0] = value;
}

// A sum goes round its loop as the product makes it, so that the product can accumulate in place.
static void carry_transposed(Func *func, Op *loop) {
    Op *yield = block_yield(op_body(loop));
    for (int i = 0; i < loop->result_count; i++) {
        bool is_transposed;
        Value *sum = factor_source(yield->operands[i], &is_transposed);
        if (!is_transposed || !(defined_by(sum, OP_DOT) || defined_by(sum, OP_LOOP))) continue;
        Builder before = builder_before(func, loop), inside = builder_before(func, op_body(loop)->first),
                after = builder_after(func, loop);
        yield->operands[i] = sum;
        loop->operands[i] = transposed(&before, loop->operands[i]);
        transpose_in_place(&inside, op_body(loop)->arguments[i]);
        transpose_in_place(&after, loop->results[i]);
    }
}

// The products of a grid turn together or not at all, since they tend to share factors and sums.
static void orient_grid(const Vendor *vendor, Func *func, Op *grid) {
    OpList dots = collect_dots(func, grid);
    if (!dots.count || has_chained_products(func, dots)) return;
    FOR_EACH(dot, dots)
        if (!gains_from_transposing(vendor, func, *dot)) return;
    FOR_EACH(dot, dots) transpose_dot(func, *dot);
    OpList ops = collect_ops(func, op_body(grid));
    for (int i = ops.count - 1; i >= 0; i--)
        if (ops.items[i]->code == OP_LOOP) carry_transposed(func, ops.items[i]);
}

void orient_products(const Vendor *vendor, Func *func) {
    OpList grids = collect_grids(func);
    FOR_EACH(grid, grids) orient_grid(vendor, func, *grid);
}
