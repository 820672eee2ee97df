// Prepares the products that pack their right side: register blocks, and AMX tiles.
//
// A register block keeps rows x columns accumulators. Each step of k loads `columns` vectors of the right
// side and broadcasts one element of the left for each row, so that loads are fewer than multiplies.
#include "codegen/x86/schedule/products.h"

enum { MAX_FETCHED_ROWS = 3, UNROLLED_STEPS = 4 };

int64_t packing_budget(const Target *target) {
    return (int64_t)1 << floor_log2(clamp_i64(target->l2_bytes / 2, 128 << 10, 1 << 20));
}

bool has_tiles_for(const Func *func, DType dtype) {
    return has_feature(func, FEATURE_AMX) && (dtype == DT_BF16 || is_byte(dtype));
}

bool can_use_tiles(const Func *func, Op *dot) {
    Value *left = dot->operands[LEFT];
    return has_tiles_for(func, left->dtype) && capacity_of(left, 0) > FEW_ROWS &&
           capacity_of(left, 1) >= SHORTEST_GROUPED && capacity_of(op_result(dot), 1) > FEW_ROWS;
}

// The most rows, from `most` down to about two thirds of that, that waste the least of the last block.
static int fit_rows(int64_t rows, int most) {
    if (rows <= most) return (int)rows;
    int best = most;
    for (int count = most - 1; 3 * count >= 2 * most && rows < 16L * most; count--)
        if (round_up(rows, count) < round_up(rows, best)) best = count;
    return best;
}

// Then a block should write whole lines, in few rows.
static bool is_mostly_stores(Op *dot) {
    for (Op *loop = op_parent(dot); loop->code != OP_GRID; loop = op_parent(loop))
        if (loop->code != OP_LOOP || !loop->loop.domain_count || !has_one_round(loop)) return false;
    return capacity_of(dot->operands[LEFT], 1) <= TINY_AXIS;
}

static void choose_block(const Func *func, Op *dot, Product *product) {
    bool is_wide = has_feature(func, FEATURE_AVX512);
    int registers = (is_wide ? 32 : 16) - 1 - (product->multiplier == MULTIPLY_I16_PAIRS);
    int64_t vectors = ceil_div(capacity_of(op_result(dot), 1), product->lanes);
    product->columns = (int)(vectors <= (is_wide ? 5 : 3) ? vectors : !is_wide ? 2 : vectors == 6 ? 3 : 4);
    // Few rows are often a multiple of eight, and would waste much of a block of six.
    if (is_wide && capacity_of(op_result(dot), 0) <= THIN_ROWS && vectors > 16) product->columns = 3;
    if (!is_wide && vectors >= 8 && is_mostly_stores(dot)) product->columns = 4;
    product->rows =
        fit_rows(capacity_of(op_result(dot), 0), (int)min_i64(registers / product->columns - 1, MAX_ROWS));
    // AVX2's steps are half as long, so a loop's own instructions count for more.
    bool is_deep = capacity_of(dot->operands[LEFT], 1) >= 2L * UNROLLED_STEPS * product->group;
    product->unroll = !is_wide && is_deep ? UNROLLED_STEPS : 1;
}

// A shallow transposed left side beside one panel is read once, and its few rows each from end to end.
static Sym *stride_of_columns(Schedule *schedule, Op *dot, const Product *product) {
    Value *left = dot->operands[LEFT];
    Op *load = defined_by(left, OP_LOAD);
    if (!load || !is_inline(schedule, left) || product->group > 1 || capacity_of(left, 1) > FEW_STREAMS ||
        capacity_of(op_result(dot), 1) > (int64_t)product->columns * product->lanes ||
        !access_is_whole(schedule->func, load))
        return NULL;
    Sym *steps[2] = {sym_int(schedule->func, 0), sym_int(schedule->func, 0)};
    for (int i = 0; i < 2 * access_source(load)->shape.rank; i++) {
        int64_t slope;
        if (!index_slope(schedule->func, load, i / 2, i % 2, &slope)) return NULL;
        steps[i % 2] =
            sym_add(steps[i % 2], sym_scale(source_stride(schedule, access_source(load), i / 2), slope));
    }
    return sym_equals(steps[0], 1) && !sym_equals(steps[1], 1) ? steps[1] : NULL;
}

static void prepare_rows(Schedule *schedule, Op *dot, Product *product) {
    Value **operands = dot->operands;
    bool is_ragged = !prove_multiple(operands[LEFT]->shape.lengths[1], product->group);
    const Buffer *stored = plan_of(schedule, operands[LEFT])->buffer;
    int axis = 1, unproved = NO_AXIS;
    bool is_in_place =
        (!is_ragged || product->group == 2) &&
        (stored ? stored->inner == 1 : rows_in_place(schedule, operands[LEFT], &axis, &unproved) != NULL);
    bool is_in_memory = is_in_place && !stored;
    product->ends_in_half = is_ragged && is_in_place;
    if (!is_in_place || unproved != NO_AXIS) {
        operands[LEFT] = insert_copy(schedule, dot, operands[LEFT], 1);
        plan_of(schedule, operands[LEFT])->buffer->depth_unit = is_ragged ? product->group : 0;
        // A copy from outside the loop is made once, and is closer together than the tensor's rows.
        is_in_memory &= operands[LEFT]->op->parent == dot->parent;
        step_of(schedule, operands[LEFT]->op)->is_fallback = is_in_memory;
    }
    int64_t panels = ceil_div(capacity_of(operands[RIGHT], 1), (int64_t)product->columns * product->lanes);
    // Beside a narrow panel the loop has no loads to spare, and the rows are long enough for the hardware.
    if (is_in_memory && panels * product->columns > 2)
        product->fetched_rows = (int)min_i64(ceil_div(product->rows, panels), MAX_FETCHED_ROWS);
}

void prepare_blocks(Schedule *schedule, Op *dot, Product *product) {
    choose_block(schedule->func, dot, product);
    product->left_stride = stride_of_columns(schedule, dot, product);
    if (!product->left_stride) prepare_rows(schedule, dot, product);
    Value *right = dot->operands[RIGHT] = insert_copy(schedule, dot, dot->operands[RIGHT], 1);
    Buffer *packed = plan_of(schedule, right)->buffer;
    pack_buffer(packed, product->columns * product->lanes, product->group, product->lanes);
    packed->depth_unit = prove_multiple(right->shape.lengths[0], product->group) ? 0 : product->group;
}

// Rows that are made beside the product are made by it, a block at a time, and so are still in L1.
static void prepare_tile_rows(Schedule *schedule, Op *dot, const Product *product) {
    Value *left = dot->operands[LEFT] = insert_copy(schedule, dot, dot->operands[LEFT], 1);
    Plan *plan = plan_of(schedule, left);
    plan->buffer->depth_unit = AMX_TILE * product->group;
    bool is_staged = left->op->parent == dot->parent && step_of(schedule, left->op)->axis == 1;
    resize_rows(plan->buffer, is_staged ? product->rows : round_up(capacity_of(left, 0), AMX_TILE),
                plan->buffer->depth_unit);
    if (is_staged) plan->host = dot;
}

void prepare_tiles(Schedule *schedule, Op *dot, Product *product) {
    product->rows = capacity_of(op_result(dot), 0) > AMX_TILE ? AMX_BLOCK : AMX_TILE;
    product->columns = capacity_of(op_result(dot), 1) > AMX_TILE ? 2 : 1;
    Scalar addend;
    product->stores_tiles = value_constant(dot->operands[ADDEND], &addend) && addend == 0;
    prepare_tile_rows(schedule, dot, product);
    Value *right = dot->operands[RIGHT] = insert_copy(schedule, dot, dot->operands[RIGHT], 1);
    Buffer *packed = plan_of(schedule, right)->buffer;
    int unit = AMX_TILE * product->group;
    packed->depth_unit = prove_multiple(right->shape.lengths[0], unit) ? 0 : unit;
    pack_buffer(packed, product->columns * AMX_TILE, product->group, product->lanes);
    schedule->uses_amx = true;
}
