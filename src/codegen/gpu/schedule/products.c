// Plans each DOT: the instruction, the accumulator's layout, and how its factors reach it. The products also
// settle how many threads a block has.
#include "codegen/gpu/schedule/schedule.h"
#include "support/integers.h"

enum { MAX_BLOCK_ELEMENTS = 1 << 15, MAX_CLUSTER = 8 };

// The narrowest type that holds every value of the factors and has an instruction; else the widened one.
static void convert_factors(Schedule *s, Op *dot) {
    DType left = dot->operands[0]->dtype, right = dot->operands[1]->dtype;
    if (s->vendor->matrix_instruction(s->func, left, right)) return;
    DType common = dtype_wide(left);
    if (dtype_bits(left) <= 8 && left != DT_F8E8M0 && right != DT_F8E8M0)
        common = dtype_is_float(left) ? DT_F16 : dtype_bits(left) == 4 || left == DT_BOOL ? DT_I8 : common;
    if (!s->vendor->matrix_instruction(s->func, common, common)) common = dtype_wide(left);
    Builder b = builder_before(s->func, dot);
    for (int side = 0; side < 2; side++) dot->operands[side] = build_convert(&b, dot->operands[side], common);
}

// A load under a REMAP that adds or drops axes becomes a load of rank 2, which can be prefetched.
static void flatten_factor(Schedule *s, Op *dot, int side) {
    Op *remap = defined_by(dot->operands[side], OP_REMAP),
       *load = remap ? defined_by(remap->operands[0], OP_LOAD) : NULL;
    if (!load || load->access.shape.rank == 2 || op_writes_tensor(s->grid, access_source(load))) return;
    Builder b = builder_before(s->func, remap);
    Op *copy = clone_op(&b, load, &(Mapping){.func = s->func});
    Builder before = builder_before(s->func, copy);
    copy->access.shape = op_result(copy)->shape = op_result(remap)->shape;
    for (int i = ACCESS_MASK; i < copy->operand_count; i++) {
        Value *x = copy->operands[i];
        if (is_scalar(x)) continue;
        Shape shape = {.rank = 2};
        for (int axis = 0; axis < 2; axis++)
            shape.lengths[axis] = remap->source_axis[axis] < 0 ? sym_int(s->func, 1)
                                                               : x->shape.lengths[remap->source_axis[axis]];
        copy->operands[i] = build_remap(&before, x, shape, remap->source_axis);
    }
    replace_uses(s->func, op_result(remap), op_result(copy));
}

static int64_t largest_capacity(OpList ops) {
    int64_t largest = 1;
    FOR_EACH(item, ops) {
        const Op *op = *item;
        if (is_access(op))
            largest = max_i64(largest, element_capacity(&op->access.shape));
        else if (op->result_count && is_tile(op_result(op)))
            largest = max_i64(largest, element_capacity(&op_result(op)->shape));
    }
    return largest;
}

// A thread's elements are written out one by one, and past its registers they take ptxas minutes.
static int hinted_warps(const Schedule *s, int64_t elements, int most_threads) {
    enum { THREAD_REGISTERS = 256 };
    int64_t warps = max_i64((int64_t)1 << floor_log2(s->hints.warps), elements / THREAD_REGISTERS / s->lanes);
    return (int)min_i64(warps, most_threads / s->lanes);
}

static int choose_warps(Schedule *s, OpList ops, OpList dots) {
    REQUIRE(s->context, largest_capacity(ops) <= (int64_t)MAX_BLOCK_ELEMENTS * MAX_CLUSTER * 4);
    int64_t elements = next_power_of_two(largest_capacity(ops));
    if (!dots.count && s->func->target->max_row_bytes && elements > MAX_BLOCK_ELEMENTS &&
        s->ambition == AMBITION_FULL) {
        s->cluster = (int)min_i64(MAX_CLUSTER,
                                  s->hints.cluster > 1 ? next_power_of_two(s->hints.cluster) : MAX_CLUSTER);
        return s->cluster * (s->hints.warps > 0 ? hinted_warps(s, elements / s->cluster, 1024)
                                                : (elements > 2 * MAX_BLOCK_ELEMENTS ? 512 : 256) / s->lanes);
    }
    if (s->hints.warps > 0) return hinted_warps(s, elements, dots.count ? 512 : 1024);
    bool all_stream = dots.count;
    FOR_EACH(dot, dots) all_stream &= is_streamed(s, *dot);
    if (all_stream) return STREAMED_WARPS;
    int warps = dots.count && s->vendor->group_warps && s->ambition < AMBITION_SPILL
                    ? s->vendor->group_warps(s, dots)
                    : 0;
    if (warps) return warps;
    return (int)clamp_i64(threads_for_tile(s, ops, elements) / s->lanes, 1,
                          (dots.count ? 256 : 1024) / s->lanes);
}

// The layout of a factor's fragments: the instruction's, spread over the warps as the result is.
static const Layout *fragment_layout(Context *context, const Layout *unit, int side, const int *warp_axes,
                                     int warp_digits, int extent, int k) {
    Layout layout = *unit;
    for (int i = 0; i < warp_digits; i++)
        layout_add_threads(&layout, side < 0 || warp_axes[i] == side ? warp_axes[i] : REPLICATED, 2);
    layout_cover(&layout, side == 1, extent);
    layout_cover(&layout, side != 1, k);
    return layout_finish(context, &layout);
}

static bool is_resident(const Schedule *s, const Op *dot) {
    const Op *loop = enclosing_op(dot, OP_LOOP);
    const Value *left = dot->operands[0];
    return loop && !value_is_inside(left, loop) &&
           may_stay_in_registers(s->vendor, s->func,
                                 element_capacity(&left->shape) * dtype_bytes(left->dtype));
}

static void plan_matrix_product(Schedule *s, Op *dot, Product *product, bool by_rows) {
    const MatrixInstruction *instruction = product->instruction;
    int warp_axes[MAX_THREAD_DIGITS], digits = 0, covered[2] = {instruction->m, instruction->n};
    int extents[2] = {extent_of(op_result(dot), 0), extent_of(op_result(dot), 1)};
    int warps = s->threads / s->lanes;
    for (; warps % 2 == 0; warps /= 2) {
        int64_t rows = ceil_div(extents[0], covered[0]), columns = ceil_div(extents[1], covered[1]);
        int axis = rows > 1 && (by_rows || rows * instruction->m >= columns * instruction->n) ? 0
                   : columns > 1                                                              ? 1
                   : rows > 1                                                                 ? 0
                                                                                              : REPLICATED;
        if (axis != REPLICATED) covered[axis] *= 2;
        warp_axes[digits++] = axis;
    }
    product->step = &step_matrix_product;
    product->m = (int)round_up(extents[0], covered[0]);
    product->n = (int)round_up(extents[1], covered[1]);
    product->k = (int)round_up(extent_of(dot->operands[0], 1), instruction->k);
    // No result is laid out like a factor that lanes must repeat.
    product->factors[0].in_registers = !layout_is_replicated(&instruction->left) &&
                                       (product->is_chained || (by_rows && is_resident(s, dot)));
    product->k_step =
        product->factors[0].in_registers ? product->k : (int)gcd_i64(product->k, 2 * (int64_t)instruction->k);
    const Layout *layouts[3] = {
        fragment_layout(s->context, &instruction->left, 0, warp_axes, digits, product->m, product->k_step),
        fragment_layout(s->context, &instruction->right, 1, warp_axes, digits, product->n, product->k_step),
        fragment_layout(s->context, &instruction->result, -1, warp_axes, digits, product->m, product->n)};
    for (int i = 0; i < 3; i++) {
        Layout whole = *layouts[i];
        layout_add_threads(&whole, REPLICATED, warps);
        *(i < 2 ? &product->factors[i].layout : &product->result) = layout_finish(s->context, &whole);
    }
    note(s, "product %dx%dx%d: %s", product->m, product->n, product->k, instruction->name);
}

// Whether the factor's memory runs along the result's axis, and not along the inner one.
static bool lies_across_depth(Func *func, const Op *dot, int side) {
    bool transposed;
    Value *source = factor_source(dot->operands[side], &transposed);
    while (defined_by_fn(source, FN_CONVERT)) source = source->op->operands[0];
    int axis = defined_by(source, OP_LOAD) ? contiguous_axis(func, source->op) : -1;
    return axis < 0 ? side == 1 : axis != contracted_axis(side, transposed);
}

// Each thread takes a block of the result that is as square as it can be, to load the least. It holds
// neighbours where one load gives them. Elsewhere neighbours go to neighbouring lanes, and so to other banks.
static void plan_scalar_product(Schedule *s, Op *dot, Product *product) {
    int extents[2] = {extent_of(op_result(dot), 0), extent_of(op_result(dot), 1)},
        vector = 16 / dtype_bytes(op_result(dot)->dtype);
    Layout layout = {.rank = 2};
    int runs[] = {1, 1};
    int64_t held = next_power_of_two((int64_t)extents[0] * extents[1]) / s->threads;
    for (int side = 1; side >= 0; side--) {
        if (!lies_across_depth(s->func, dot, side)) continue;
        runs[side] = (int)clamp_i64(held, 1, min_i64(vector, next_power_of_two(extents[side])));
        layout_add_registers(&layout, side, runs[side]);
        held /= runs[side];
    }
    int threads = s->threads;
    for (; threads % 2 == 0; threads /= 2) {
        int64_t rows = ceil_div(extents[0], layout_coverage(&layout, 0)),
                columns = ceil_div(extents[1], layout_coverage(&layout, 1));
        bool is_early_lane = layout_thread_count(&layout) < 8;
        layout_add_threads(&layout,
                           columns > 1 && (is_early_lane || columns * runs[1] > rows * runs[0]) ? 1
                           : rows > 1                                                           ? 0
                           : columns > 1                                                        ? 1
                                                                                                : REPLICATED,
                           2);
    }
    layout_add_threads(&layout, REPLICATED, threads);
    for (int axis = 0; axis < 2; axis++) layout_cover(&layout, axis, extents[axis]);
    product->step = &step_scalar_product;
    product->result = layout_finish(s->context, &layout);
    product->m = layout_coverage(&layout, 0);
    product->n = layout_coverage(&layout, 1);
    product->k_step = vector;
    product->k = (int)round_up(extent_of(dot->operands[0], 1), vector);
    for (int side = 0; side < 2; side++) {
        Layout fragment = *layout_drop(s->context, &layout, 1u << !side);
        layout_cover(&fragment, !side, vector);
        product->factors[side].layout = layout_finish(s->context, &fragment);
    }
    note(s, "product %dx%dx%d: scalar multiply-adds", product->m, product->n, product->k);
    add_miss(s->context, &s->kernel->misses, dot->location,
             context_format(s->context, "a product of %s has no matrix instruction here",
                            dtype_name(product->factors[0].dtype)),
             dtype_is_float(product->factors[0].dtype)
                 ? "where the precision allows, convert both sides with .to(bf16), .to(f16) or .to(tf32)"
                 : "where the range allows, convert both sides with .to(i8)");
}

static Value *build_product(Schedule *s, Builder *b, Op *dot, bool by_rows) {
    Product *product = NEW(s->context, Product);
    for (int side = 0; side < 2; side++)
        product->factors[side] =
            (Factor){.dtype = dot->operands[side]->dtype, .any_major = true, .max_swizzle = 128};
    product->is_chained = depends_on_product(s->func, dot->operands[0]);
    product->instruction =
        s->vendor->matrix_instruction(s->func, product->factors[0].dtype, product->factors[1].dtype);
    bool by_group = s->vendor->plan_group_product && s->ambition < AMBITION_SPILL &&
                    s->vendor->plan_group_product(s, dot, product);
    if (!by_group && product->instruction)
        plan_matrix_product(s, dot, product, by_rows);
    else if (!by_group)
        plan_scalar_product(s, dot, product);

    Value *addend = dot->operands[2], *old = op_result(dot);
    Value *operands[] = {dot->operands[0], dot->operands[1],
                         product->adds_apart ? build_const(b, old->dtype, 0) : addend};
    Value *result =
        op_add_result(s->func, build_step(b, product->step, product, 3, operands), old->dtype, old->shape);
    result->layout = product->result;
    Scalar constant;
    return product->adds_apart && !(value_constant(addend, &constant) && !constant)
               ? build_binary(b, FN_ADD, result, addend)
               : result;
}

void plan_products(Schedule *s) {
    OpList ops = collect_ops(s->func, op_body(s->grid)), dots = {0};
    // Whole rows in a warp keep a chain of products, and the reductions between them, in registers.
    bool by_rows = false;
    FOR_EACH(op, ops) {
        if ((*op)->code != OP_DOT) continue;
        convert_factors(s, *op);
        for (int side = 0; side < 2; side++) flatten_factor(s, *op, side);
        by_rows |= depends_on_product(s->func, (*op)->operands[0]);
        PUSH(s->context, dots, *op);
    }
    s->has_chain = has_chained_products(s->func, dots);
    s->threads = choose_warps(s, ops, dots) * s->lanes;
    FOR_EACH(dot, dots) {
        Builder b = builder_before(s->func, *dot);
        Value *result =
            is_streamed(s, *dot) ? build_streamed_product(s, &b, *dot) : build_product(s, &b, *dot, by_rows);
        result->name = op_result(*dot)->name;
        replace_uses(s->func, op_result(*dot), result);
        op_remove(*dot);
    }
}
