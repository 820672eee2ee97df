// Products of a few rows by a factor that is computed on the way in, such as quantised weights.
//
// Memory bounds them, so nothing passes through a buffer. The weights become the instruction's taller left
// factor. The order of the inner axis is free, so each thread takes a run of it that suits its loads, and the
// warps divide that axis and add up their results.
#include "codegen/gpu/schedule/schedule.h"
#include "support/integers.h"

enum { SPLIT_AXIS = 2, LEAST_DEPTH = 128 };

bool has_computed_weights(const Vendor *vendor, Func *func, const Op *dot) {
    Value *left = dot->operands[0], *right = dot->operands[1];
    return dtype_bits(left->dtype) == 16 && vendor->matrix_instruction(func, left->dtype, right->dtype) &&
           defined_by(factor_source(right, &(bool){false}), OP_MAP) && !depends_on_product(func, left) &&
           !depends_on_product(func, right);
}

bool is_streamed(const Schedule *s, const Op *dot) {
    return extent_of(dot->operands[0], 0) <= STREAMED_ROWS && extent_of(dot->operands[0], 1) >= LEAST_DEPTH &&
           has_computed_weights(s->vendor, s->func, dot);
}

// The instruction's layout, but with `run` consecutive elements of the inner axis in each thread.
static Layout with_runs(const Layout *unit, int inner, int run) {
    Layout layout = *unit;
    layout.register_digit_count = 0;
    for (int i = 0; i < unit->register_digit_count; i++)
        if (unit->registers[i].axis != inner)
            layout.registers[layout.register_digit_count++] = unit->registers[i];
    layout.registers[layout.register_digit_count++] = (Digit){inner, run, 1};
    for (Digit *digit = layout.threads; digit < layout.threads + layout.thread_digit_count; digit++) {
        if (digit->axis != inner) continue;
        digit->stride = run;
        run *= digit->count;
    }
    return layout;
}

static void plan_layouts(const Schedule *s, Product *product, const int *extents) {
    const MatrixInstruction *instruction = product->instruction;
    // Runs of 32 make 16-byte loads of 4-bit weights, but scatter the other factor's loads if it has many
    // rows.
    int run = extents[1] <= instruction->n / 2 && extents[2] >= 4 * LEAST_DEPTH ? 32 : 16,
        warps = s->threads / s->lanes;
    Layout left = with_runs(&instruction->left, 1, run), right = with_runs(&instruction->right, 0, run),
           result = instruction->result;
    result.rank = 3;
    for (; warps % 2 == 0; warps /= 2) {
        bool along_k = layout_coverage(&left, 1) < extents[2],
             along_m = !along_k && layout_coverage(&left, 0) < extents[0];
        layout_add_threads(&left, along_k ? 1 : along_m ? 0 : REPLICATED, 2);
        layout_add_threads(&right, along_k ? 0 : REPLICATED, 2);
        layout_add_threads(&result, along_k ? SPLIT_AXIS : along_m ? 0 : REPLICATED, 2);
    }
    Layout *layouts[] = {&left, &right, &result};
    const int covered[3][2] = {{extents[0], extents[2]}, {extents[2], extents[1]}, {extents[0], extents[1]}};
    for (int i = 0; i < 3; i++) {
        layout_add_threads(layouts[i], REPLICATED, warps);
        for (int axis = 0; axis < 2; axis++) layout_cover(layouts[i], axis, covered[i][axis]);
        *(i < 2 ? &product->factors[i].layout : &product->result) = layout_finish(s->context, layouts[i]);
    }
    product->m = layout_coverage(&result, 0);
    product->n = layout_coverage(&result, 1);
    product->k = product->k_step = layout_coverage(&left, 1);
}

// Whether the product adds to a value that its loop carries, and which nothing else in the loop sees.
static bool only_accumulates(const Schedule *s, const Op *dot) {
    const Op *loop = op_parent(dot);
    const Value *addend = dot->operands[2];
    if (loop->code != OP_LOOP || loop->loop.can_stop || addend->origin != ORIGIN_ARGUMENT ||
        addend->block != dot->parent)
        return false;
    const int *uses = count_uses(s->func, dot->parent);
    return uses[addend->id] == 1 && uses[op_result(dot)->id] == 1 &&
           block_yield(dot->parent)->operands[addend->index] == op_result(dot);
}

static Value *add_parts(Builder *b, Value *parts, Value *addend) {
    Shape shape = shape_2d(parts->shape.lengths[1], parts->shape.lengths[0]);
    return build_binary(
        b, FN_ADD,
        build_remap(b, build_reduce(b, COMBINE_SUM, parts, 1u << SPLIT_AXIS), shape, (int[]){1, 0}), addend);
}

Value *build_streamed_product(Schedule *s, Builder *b, const Op *dot) {
    Value *operands[] = {build_transpose(b, dot->operands[1]), build_transpose(b, dot->operands[0]),
                         build_const(b, op_result(dot)->dtype, 0)};
    Product *product = NEW(s->context, Product);
    product->step = &step_matrix_product;
    product->instruction = s->vendor->matrix_instruction(s->func, operands[0]->dtype, operands[1]->dtype);
    for (int side = 0; side < 2; side++)
        product->factors[side] = (Factor){.dtype = operands[side]->dtype, .in_registers = true};
    plan_layouts(s, product,
                 (int[]){extent_of(operands[0], 0), extent_of(operands[1], 1), extent_of(operands[0], 1)});
    note(s, "product %dx%dx%d: %s, transposed and streamed through registers", product->n, product->m,
         product->k, product->instruction->name);

    const Shape *shape = &op_result(dot)->shape;
    Shape split = {3,
                   {shape->lengths[1], shape->lengths[0],
                    sym_int(s->func, layout_coverage(product->result, SPLIT_AXIS))}};
    Op *step = build_step(b, product->step, product, 3, operands), *loop = op_parent(dot);
    Value *parts = op_add_result(s->func, step, op_result(dot)->dtype, split), *addend = dot->operands[2];
    parts->layout = product->result;
    if (!only_accumulates(s, dot)) return add_parts(b, parts, addend);

    // The warps keep their parts apart until the loop ends, and the old sum just passes through it.
    Builder before = builder_before(s->func, loop), after = builder_after(s->func, loop);
    Value *total = loop->results[addend->index];
    step->operands[2] = loop_add_carried(
        s->func, loop, build_broadcast(&before, build_const(&before, parts->dtype, 0), split));
    op_add_operand(s->func, block_yield(op_body(loop)), parts);
    Value *sum = add_parts(&after, loop->results[loop->result_count - 1], total);
    replace_uses(s->func, total, sum);
    sum->op->operands[1] = total;
    return addend;
}
