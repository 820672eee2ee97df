// Rewrites products, reductions and sorts in the IR, before anything is scheduled.
#include "codegen/x86/schedule/products.h"

#include "ir/rewrite.h"

// A product with one column becomes one with one row, and a transposed left side beside few columns streams
// past as the right. Weights that lie along k become the left side, which is not packed.
static bool is_better_turned(Func *func, Op *dot) {
    int64_t rows = capacity_of(op_result(dot), 0);
    return long_axes_of(&op_result(dot)->shape) == 1u << 0 ||
           (rows >= PASSED_COLUMNS && capacity_of(op_result(dot), 1) <= PASSED_ROWS &&
            capacity_of(dot->operands[LEFT], 1) > FEW_STREAMS && can_stream_left(func, dot)) ||
           (rows > SOME_ROWS && rows <= TURNED_ROWS && capacity_of(op_result(dot), 1) >= rows &&
            capacity_of(dot->operands[LEFT], 1) >= DEEP && can_turn(func, dot));
}

static void transpose_product(Func *func, Op *dot) {
    Builder b = builder_before(func, dot);
    Value **operands = dot->operands;
    Value *addend = is_tile(operands[ADDEND]) ? build_transpose(&b, operands[ADDEND]) : operands[ADDEND];
    Value *row =
        build_dot(&b, build_transpose(&b, operands[RIGHT]), build_transpose(&b, operands[LEFT]), addend);
    replace_uses(func, op_result(dot), build_transpose(&b, row));
    op_remove(dot);
}

// Points times a tiny matrix fill vectors only along the points, so that is a plain sum of products.
static bool is_tiny_product(Schedule *schedule, Op *dot) {
    Value *left = dot->operands[LEFT];
    return capacity_of(left, 0) >= schedule->lanes && capacity_of(left, 1) <= TINY_AXIS &&
           capacity_of(op_result(dot), 1) <= TINY_AXIS;
}

static void spell_out_product(Func *func, Op *dot) {
    Builder b = builder_before(func, dot);
    Value *factors[2], *result = op_result(dot);
    for (int side = LEFT; side <= RIGHT; side++)
        factors[side] = build_place(&b, build_convert(&b, dot->operands[side], result->dtype), 3, side);
    Value *sums =
        build_reduce(&b, COMBINE_SUM, build_binary(&b, FN_MUL, factors[LEFT], factors[RIGHT]), 1u << 1);
    replace_uses(func, result,
                 build_binary(&b, FN_ADD, dot->operands[ADDEND], build_drop_axes(&b, sums, 1u << 1)));
    op_remove(dot);
}

// vpdpbusd wants one signed side and one unsigned. Flipping the right side's top bits shifts it by 128, and
// the product with a flipped column of zeros undoes that.
static void give_opposite_signs(Func *func, Op *dot) {
    Builder b = builder_before(func, dot);
    Value **operands = dot->operands;
    DType from = operands[RIGHT]->dtype, to = from == DT_I8 ? DT_U8 : DT_I8;
    operands[RIGHT] =
        build_bitcast(&b, build_binary(&b, FN_XOR, operands[RIGHT], build_int(&b, from, 128)), to);
    Value *shifts = build_broadcast(&b, build_int(&b, to, 128),
                                    shape_2d(sym_int(func, 1), operands[LEFT]->shape.lengths[1]));
    Value *excess = build_transpose(&b, build_dot(&b, shifts, build_transpose(&b, operands[LEFT]), NULL));
    operands[ADDEND] = build_binary(&b, FN_SUB, operands[ADDEND], excess);
}

// bf16 holds every 8-bit float exactly, and its pairs multiply twice as fast as f32.
static void widen_small_floats(Func *func, Op *dot) {
    if (!(func->target->features & FEATURE_AVX512_BF16) || capacity_of(op_result(dot), 0) <= FEW_ROWS) return;
    Builder b = builder_before(func, dot);
    for (int side = LEFT; side <= RIGHT; side++)
        if (is_small_float(dot->operands[side]->dtype))
            dot->operands[side] = build_convert(&b, dot->operands[side], DT_BF16);
}

// For few rows, unpacking `word >> shift & mask` is most of the work. So the field is masked where it lies in
// its half of the word, and the left side is divided instead, which for a 16-bit float is exact in f32.
static void leave_fields_in_place(Schedule *schedule, Op *dot) {
    enum { HALF_WORD = 16, LARGEST_MASK = 255, F32_BIAS = 127, F32_FRACTION_BITS = 23 };
    Value **operands = dot->operands;
    Op *convert = defined_by_fn(operands[RIGHT], FN_CONVERT);
    Op *field = convert ? defined_by_fn(convert->operands[0], FN_AND) : NULL;
    Op *shifted = field ? defined_by_fn(field->operands[0], FN_SHR) : NULL;
    Scalar mask;
    if (!shifted || (operands[LEFT]->dtype != DT_BF16 && operands[LEFT]->dtype != DT_F16) ||
        capacity_of(op_result(dot), 0) > FEW_ROWS || !value_constant(field->operands[1], &mask) ||
        mask > LARGEST_MASK)
        return;
    Value *word = shifted->operands[0], *shift = shifted->operands[1];
    if (dtype_bits(word->dtype) != 32 || !is_tile(shift) || long_axes_of(&shift->shape) != 1u << 0) return;
    Builder b = builder_before(schedule->func, dot);
    Value *place = build_binary(&b, FN_AND, shift, build_int(&b, word->dtype, HALF_WORD - 1));
    Value *half = build_binary(&b, FN_SHR, word,
                               build_binary(&b, FN_AND, shift, build_int(&b, word->dtype, -HALF_WORD)));
    operands[RIGHT] = build_convert(
        &b, build_binary(&b, FN_AND, half, build_binary(&b, FN_SHL, field->operands[1], place)), DT_F32);
    Value *exponent = build_binary(&b, FN_SUB, build_int(&b, word->dtype, F32_BIAS), place);
    Value *factor = build_bitcast(
        &b, build_binary(&b, FN_SHL, exponent, build_int(&b, word->dtype, F32_FRACTION_BITS)), DT_F32);
    operands[LEFT] =
        build_binary(&b, FN_MUL, build_convert(&b, operands[LEFT], DT_F32), build_transpose(&b, factor));
    step_of(schedule, dot)->product.has_fields = true;
}

static bool is_data(Atom *leaf, void *grid) {
    const Value *value = leaf->value;
    if (value->origin != ORIGIN_SPAN) return value->origin <= ORIGIN_ARGUMENT && value_is_inside(value, grid);
    return sym_any_leaf(sym_simplify(sym_sub(value->domain->high, value->domain->low)), is_data, grid);
}

bool depends_on_data(Op *grid, Sym *length) { return sym_any_leaf(sym_simplify(length), is_data, grid); }

// Copies the elementwise work and the loads that make `value` in the product's own block.
static Value *clone_operand(Schedule *schedule, Builder *b, Op *dot, Value *value, Mapping *mapping) {
    if (!is_tile(value) || value->origin != ORIGIN_RESULT || value->op->parent != dot->parent ||
        mapped_value(mapping, value) != value)
        return mapped_value(mapping, value);
    Op *op = value->op;
    bool is_steady_load = op->code == OP_LOAD && !op_writes_tensor(schedule->grid, access_source(op));
    if (op->code != OP_MAP && op->code != OP_REMAP && !is_steady_load) return value;
    for (int i = 0; i < op->operand_count; i++) clone_operand(schedule, b, dot, op->operands[i], mapping);
    return op_result(clone_op(b, op, mapping));
}

// Where the count of rows is data, as an expert's tokens are, both forms are compiled and the count chooses.
static Op *add_thin_form(Schedule *schedule, Op *dot) {
    Func *func = schedule->func;
    Builder b = builder_before(func, dot);
    Value *result = op_result(dot), **operands = dot->operands;
    Op *branch = build_if(&b, build_binary(&b, FN_LE, build_index(&b, result->shape.lengths[0]),
                                           build_int(&b, DT_I64, FEW_ROWS)));
    Op *general = NULL;
    for (int i = 0; i < 2; i++) {
        Builder inner = builder_in(&b, branch->blocks[i]);
        Mapping mapping = {.func = func};
        Value *right = clone_operand(schedule, &inner, dot, operands[RIGHT], &mapping);
        Value *product = build_dot(&inner, operands[LEFT], right, operands[ADDEND]);
        build_yield(&inner, 1, &product);
        general = product->op;
        step_of(schedule, general)->is_thin = i == 0;
    }
    replace_uses(func, result, op_add_result(func, branch, result->dtype, result->shape));
    op_remove(dot);
    return general;
}

static bool may_be_thin(Schedule *schedule, Op *dot) {
    Sym *rows = sym_simplify(op_result(dot)->shape.lengths[0]);
    Value *right = dot->operands[RIGHT];
    return sym_capacity(rows) > FEW_ROWS && depends_on_data(schedule->grid, rows) &&
           right->origin == ORIGIN_RESULT && right->op->parent == dot->parent;
}

// To i64 and largest first. An i32 goes in the high half, so that the low halves need no sorting.
static void standardize_sort(Func *func, Op *sort) {
    Value *keys = sort->operands[0];
    if (capacity_of(keys, sort->sort.axis) == 1) {
        replace_uses(func, op_result(sort), keys);
        return;
    }
    if (keys->dtype == DT_I64 && sort->sort.descending) return;
    Builder b = builder_before(func, sort);
    Value *shift = build_int(&b, DT_I64, 64 - dtype_bits(keys->dtype));
    Value *wide = build_binary(&b, FN_SHL, build_convert(&b, keys, DT_I64), shift);
    if (!sort->sort.descending) wide = build_unary(&b, FN_NOT, wide);
    wide = op_result(build_sort(&b, wide, sort->sort.axis, true));
    if (!sort->sort.descending) wide = build_unary(&b, FN_NOT, wide);
    replace_uses(func, op_result(sort),
                 build_convert(&b, build_binary(&b, FN_SHR, wide, shift), keys->dtype));
    op_remove(sort);
}

// Tiles of size 1 leave reductions with nothing to do.
static void drop_if_trivial(Func *func, Op *reduce) {
    Value *x = reduce->operands[0];
    int axes[MAX_RANK];
    for (int axis = 0; axis < x->shape.rank; axis++) {
        axes[axis] = has_axis(reduce->fold.axes, axis) ? -1 : axis;
        if (axes[axis] < 0 && !sym_equals(sym_simplify(x->shape.lengths[axis]), 1)) return;
    }
    Builder b = builder_before(func, reduce);
    replace_uses(func, op_result(reduce), build_remap(&b, x, op_result(reduce)->shape, axes));
}

void rewrite_grid(Schedule *schedule) {
    Func *func = schedule->func;
    OpList ops = collect_ops(func, op_body(schedule->grid));
    FOR_EACH(place, ops) {
        Op *op = *place;
        if (op->code == OP_REDUCE && op->fold.combine != COMBINE_CUSTOM) drop_if_trivial(func, op);
        if (op->code == OP_LOAD) merge_columns(schedule, op);
        if (op->code == OP_LOAD) copy_window(schedule, op);
        if (op->code == OP_SORT) standardize_sort(func, op);
        if (op->code != OP_DOT) continue;
        if (is_tiny_product(schedule, op)) {
            spell_out_product(func, op);
            continue;
        }
        if (is_better_turned(func, op)) {
            transpose_product(func, op);
            continue;
        }
        widen_small_floats(func, op);
        flatten_rows(schedule, op);
        leave_fields_in_place(schedule, op);
        if (may_be_thin(schedule, op)) op = add_thin_form(schedule, op);
        if (!can_use_tiles(func, op) && can_use_quads(func, op) && capacity_of(op_result(op), 0) > FEW_ROWS &&
            op->operands[LEFT]->dtype == op->operands[RIGHT]->dtype)
            give_opposite_signs(func, op);
    }
}
