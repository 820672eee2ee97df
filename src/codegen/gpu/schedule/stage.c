// Puts the factors of products in buffers, and loads fragments from there for instructions that want them in
// registers. Factors that a vendor has prefetched are in buffers already.
#include "codegen/gpu/schedule/schedule.h"
#include "support/integers.h"

enum { MATRIX_INSTRUCTION_WEIGHT = 8 };

Value *build_factor_buffer(Builder *b, const Product *product, int side, bool transposed, int inner_axis) {
    const Factor *factor = &product->factors[side];
    int contracted = contracted_axis(side, transposed), extents[2], bytes = dtype_bytes(factor->dtype);
    extents[contracted] = product->k;
    extents[!contracted] = side ? product->n : product->m;
    if (inner_axis < 0 || !factor->any_major) inner_axis = contracted;
    extents[inner_axis] = (int)round_up(extents[inner_axis], 32 / bytes);
    extents[!inner_axis] = (int)round_up(extents[!inner_axis], 8);
    int swizzle = (int)gcd_i64((int64_t)extents[inner_axis] * bytes,
                               inner_axis == contracted ? 128 : factor->max_swizzle);
    Value *buffer = build_buffer(b, factor->dtype, 2, extents, inner_axis, swizzle);
    buffer_of(buffer)->read_async = !factor->layout;
    return buffer;
}

// The axis along which the largest load behind `value` is contiguous.
static int inner_axis_within(const Value *value, int depth) {
    const Op *op = value->origin == ORIGIN_RESULT && is_tile(value) ? value->op : NULL;
    if (op && has_access(op)) return access_of(op)->inner_axis;
    for (int i = 0; op && op->code == OP_MAP && depth && i < op->operand_count; i++) {
        int axis = shape_identical(&op->operands[i]->shape, &value->shape)
                       ? inner_axis_within(op->operands[i], depth - 1)
                       : -1;
        if (axis >= 0) return axis;
    }
    return op && has_product(op) ? 1 : -1;
}

int natural_inner_axis(const Value *value) { return inner_axis_within(value, 8); }

void write_factor(Builder *b, Value *buffer, Value *source, unsigned contracted_axes) {
    Access *access =
        access_edit(b->func, build_buffer_access(b, &step_store, buffer, source->shape, NULL, source));
    for (int axis = 0; axis < 2; axis++)
        if (contracted_axes >> axis & 1) access->cover[axis] = extent_of(buffer, axis);
    access->zeroed_axes = contracted_axes;
}

// Where the source is made, so that a factor from outside a loop is staged once.
static Builder builder_at_source(Func *func, Value *source, Op *user) {
    while (user->parent != value_block(source) && !is_step(op_parent(user), &step_role))
        user = op_parent(user);
    return builder_before(func, user);
}

static void stage_factor(Schedule *s, Op *op, Product *product, int side) {
    Factor *factor = &product->factors[side];
    Value *source = factor_source(op->operands[side], &factor->transposed);
    Builder b = builder_at_source(s->func, source, op);
    Value *buffer = build_factor_buffer(&b, product, side, factor->transposed, natural_inner_axis(source));
    write_factor(&b, buffer, source, 1u << contracted_axis(side, factor->transposed));
    op->operands[side] = buffer;
}

static Value *load_fragment(Builder *b, const Op *op, int side, Sym *k) {
    const Product *product = product_of(op);
    const Factor *factor = &product->factors[side];
    int contracted = contracted_axis(side, factor->transposed);
    Shape shape = {.rank = 2};
    Sym *start[2];
    shape.lengths[contracted] = sym_int(b->func, product->k_step);
    shape.lengths[!contracted] = sym_int(b->func, side ? product->n : product->m);
    start[contracted] = k;
    start[!contracted] = sym_int(b->func, 0);
    Value *fragment = op_result(build_buffer_access(b, &step_load, op->operands[side], shape, start, NULL));
    access_edit(b->func, fragment->op)->is_right_factor = side == 1;
    fragment->layout = factor->transposed ? layout_rename(b->func->context, factor->layout, 2, (int[]){1, 0})
                                          : factor->layout;
    if (factor->transposed) fragment = build_transpose(b, fragment);
    fragment->layout = factor->layout;
    return fragment;
}

// Steps that are written out let the assembler load the next one's fragments during this one's product.
static int steps_per_trip(const Schedule *s, const Product *product) {
    const MatrixInstruction *unit = product->instruction;
    int64_t work = (int64_t)layout_register_count(product->result) * product->k_step;
    if (unit) work /= (int64_t)layout_register_count(&unit->result) * unit->k / MATRIX_INSTRUCTION_WEIGHT;
    int steps = product->k / product->k_step,
        count = (int)clamp_i64(s->vendor->unrolled_work / work, 1, steps);
    while (steps % count) count--;
    return count;
}

// Cuts the product into steps along the inner axis, each of which loads its fragments.
static void load_fragments(Schedule *s, Op *op) {
    Func *func = s->func;
    const Product *product = product_of(op);
    Builder b = builder_before(func, op);
    Sym *k = sym_int(func, 0);
    Value *sum = op->operands[2];
    int depth = steps_per_trip(s, product) * product->k_step;
    Op *loop = NULL;
    if (depth < product->k) {
        Domain *domain = range_domain(func, k, sym_int(func, product->k), sym_int(func, depth));
        sum = build_broadcast(&b, sum, op_result(op)->shape);
        loop = build_loop(&b, domain, 1, &sum);
        b = builder_in(&b, op_body(loop));
        sum = op_body(loop)->arguments[0];
        k = sym_value(func, domain->position);
    }
    for (int done = 0; done < depth; done += product->k_step) {
        Value *fragments[2];
        for (int side = 0; side < 2; side++)
            fragments[side] = is_tensor(op->operands[side]) ? load_fragment(&b, op, side, sym_offset(k, done))
                                                            : op->operands[side];
        Op *step = clone_op(&b, op, &(Mapping){.func = func});
        for (int side = 0; side < 2; side++) step->operands[side] = fragments[side];
        step->operands[2] = sum;
        sum = op_result(step);
    }
    if (loop) build_yield(&b, 1, &sum);
    replace_uses(func, op_result(op), loop ? op_result(loop) : sum);
    op_remove(op);
}

void stage_factors(Schedule *s) {
    OpList ops = collect_ops(s->func, op_body(s->grid));
    FOR_EACH(item, ops) {
        Op *op = *item;
        if (!has_product(op)) continue;
        Product *product = (Product *)product_of(op);
        for (int side = 0; side < 2; side++)
            if (!is_tensor(op->operands[side]) && !product->factors[side].in_registers)
                stage_factor(s, op, product, side);
        if (product->factors[1].layout) load_fragments(s, op);
    }
}
