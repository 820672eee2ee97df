// Chooses the form and instruction of each product, and prepares the operands of the thin forms.
#include "codegen/x86/schedule/products.h"

enum { CHEAP_ADDEND = 3 };

bool can_use_quads(const Func *func, Op *dot) {
    unsigned vnni = has_feature(func, FEATURE_AVX512) ? FEATURE_AVX512_VNNI : FEATURE_AVX_VNNI;
    return has_feature(func, vnni) && is_byte(dot->operands[LEFT]->dtype) &&
           capacity_of(dot->operands[LEFT], 1) >= SHORTEST_GROUPED;
}

// Each pass reads that side again, so it must be a plain read. AVX-512 has room for taller blocks.
bool can_stream_in_passes(const Func *func, Op *dot, int side) {
    Value *read = dot->operands[side];
    if (has_feature(func, FEATURE_AVX512) || !dtype_is_float(read->dtype)) return false;
    while (defined_by(read, OP_REMAP) || (defined_by_fn(read, FN_CONVERT) && read->dtype == DT_F32))
        read = read->op->operands[0];
    return defined_by(read, OP_LOAD) && read->op->parent == dot->parent && dtype_bits(read->dtype) >= 16;
}

static bool is_good(Schedule *schedule, Value *value, int axis) {
    return has_axis(plan_of(schedule, value)->good_axes, axis);
}

static ProductForm choose_form(Schedule *schedule, Op *dot) {
    Value *left = dot->operands[LEFT], *right = dot->operands[RIGHT];
    bool is_thin = step_of(schedule, dot)->is_thin;
    if (!is_thin && can_use_tiles(schedule->func, dot)) return PRODUCT_TILES;
    bool is_deep = capacity_of(left, 1) >= schedule->lanes;
    int64_t rows = capacity_of(left, 0), columns = capacity_of(right, 1);
    if (is_deep && columns <= FEW_ROWS && (rows <= FEW_ROWS || is_good(schedule, left, 1)))
        return PRODUCT_INNER;
    if (rows <= SOME_ROWS && capacity_of(left, 1) >= DEEP && !is_good(schedule, right, 1) &&
        is_good(schedule, right, 0))
        return PRODUCT_INNER;
    bool takes_passes = rows <= PASSED_ROWS && columns >= PASSED_COLUMNS && is_good(schedule, right, 1) &&
                        can_stream_in_passes(schedule->func, dot, RIGHT);
    if (rows > FEW_ROWS && !is_thin && !takes_passes) return PRODUCT_BLOCKS;
    if (is_good(schedule, right, 1)) return PRODUCT_STREAM;
    return is_deep && is_good(schedule, right, 0) ? PRODUCT_INNER : PRODUCT_BLOCKS;
}

static Multiplier choose_multiplier(Func *func, Op *dot, ProductForm form) {
    DType dtype = dot->operands[LEFT]->dtype;
    if (form == PRODUCT_TILES) return dtype == DT_BF16 ? MULTIPLY_BF16_PAIRS : MULTIPLY_I8_QUADS;
    if (capacity_of(dot->operands[LEFT], 1) < SHORTEST_GROUPED) return MULTIPLY_PLAIN;
    if (form == PRODUCT_STREAM && !prove_multiple(dot->operands[LEFT]->shape.lengths[1], 2))
        return MULTIPLY_PLAIN;
    if (dtype == DT_BF16 && has_feature(func, FEATURE_AVX512_BF16)) return MULTIPLY_BF16_PAIRS;
    if (form != PRODUCT_STREAM && can_use_quads(func, dot) && dtype != dot->operands[RIGHT]->dtype)
        return MULTIPLY_I8_QUADS;
    return !dtype_is_float(dtype) && (dtype_bits(dtype) < 16 || dtype == DT_I16) ? MULTIPLY_I16_PAIRS
                                                                                 : MULTIPLY_PLAIN;
}

static void choose_thin_block(const Func *func, Op *dot, bool is_thin, bool has_nibbles, Product *product) {
    bool is_wide = has_feature(func, FEATURE_AVX512);
    int64_t rows = capacity_of(op_result(dot), 0), columns = capacity_of(op_result(dot), 1);
    if (product->form == PRODUCT_INNER) {
        product->rows = (int)min_i64(rows, !is_thin ? FEW_ROWS : has_nibbles ? 1 : 2);
        product->columns = (int)min_i64(columns, is_wide || product->rows <= 2 ? 4 : 2);
        if (rows > FEW_ROWS && !is_thin && !has_nibbles)
            product->columns = (int)min_i64(columns, is_wide ? 6 : 2);
    } else {
        product->rows = (int)min_i64(rows, FEW_ROWS);
        product->has_passes = rows > FEW_ROWS && !is_thin;
        // Each sum waits for its own last step, and with fields there is little else to do meanwhile.
        int chains = is_wide || rows == 1 ? 4 : rows == 2 ? 2 : 1;
        int in_a_line = is_wide ? 1 : 2;
        int vectors = product->has_fields ? chains : (int)max_i64(product->group, in_a_line);
        product->columns = (int)min_i64(ceil_div(columns, product->lanes), vectors);
    }
}

static void convert_operand(Schedule *schedule, Op *dot, int side) {
    Multiplier multiplier = step_of(schedule, dot)->product.multiplier;
    Value *value = dot->operands[side];
    DType dtype = multiplier == MULTIPLY_PLAIN       ? op_result(dot)->dtype
                  : multiplier == MULTIPLY_I16_PAIRS ? DT_I16
                                                     : value->dtype;
    if (value->dtype == dtype || value->dtype == DT_TF32) return;
    Builder b = builder_near(schedule, value, dot);
    dot->operands[side] = build_convert(&b, value, dtype);
    plan_inline(schedule, dot->operands[side]);
}

// The addend is evaluated once for each accumulator, and past the edge.
static void prepare_addend(Schedule *schedule, Op *dot) {
    Value **addend = &dot->operands[ADDEND];
    if (plan_of(schedule, *addend)->cost > CHEAP_ADDEND ||
        (is_inline(schedule, *addend) && plan_of(schedule, *addend)->has_access) ||
        !is_good(schedule, *addend, 1))
        *addend = insert_copy(schedule, dot, *addend, 1);
}

// The operation under `value` that looks up a round of an inner product at once, if there is one.
static Op *lookup_under(Schedule *schedule, Value *value, int axis, Lookup *lookup) {
    if (!is_inline(schedule, value) || axis == NO_AXIS) return NULL;
    Op *op = value->op;
    if (op->code == OP_REMAP) return lookup_under(schedule, op->operands[0], op->source_axis[axis], lookup);
    if (op->code != OP_MAP) return NULL;
    *lookup = find_lookup(schedule, op, axis, LOOKUP_LANES);
    return lookup->key ? op : NULL;
}

// The left side is shuffled once, so that no weight need be.
static void prepare_lookup(Schedule *schedule, Op *dot, Product *product, const Lookup *lookup) {
    Value **left = &dot->operands[LEFT];
    // A copy that transposes cannot shuffle too.
    do *left = insert_copy(schedule, dot, *left, 1);
    while (step_of(schedule, (*left)->op)->axis != 1);
    Buffer *buffer = plan_of(schedule, *left)->buffer;
    buffer->depth_unit = product->stride;
    buffer->order = lookup_order(schedule, product->lookup, lookup, product->stride);
    resize_rows(buffer, capacity_of(*left, 0), product->stride);
    bool is_wide = has_feature(schedule->func, FEATURE_AVX512);
    // Splitting a computed table into planes is a long chain, which the multiplies would wait behind.
    product->stages_tables = !is_wide && !lookup->selector && lookup->period >= LOOKUP_LANES &&
                             capacity_of(*left, 1) <= (int64_t)STAGED_TABLES * lookup->period;
    bool reads_tables = lookup->selector || product->stages_tables;
    // A cache line of keys at a time, so that a group's table is made once.
    if (product->rows <= 2 || !reads_tables) step_of(schedule, dot)->unroll = 2 * CACHE_LINE / LOOKUP_LANES;
    // AVX2 has registers for one column's planes. More columns spill, which pays only if they share a left
    // side that overflows L1.
    if (is_wide || (product->rows > 1 && reads_tables && capacity_of(*left, 0) > FEW_ROWS)) return;
    product->columns = 1;
    product->chains = product->rows <= 2 ? 4 : 2;
}

// One side is used once, and streams past. The other is used often, so it must be a plain read.
static void prepare_skinny(Schedule *schedule, Op *dot, Product *product) {
    bool right_streams =
        capacity_of(op_result(dot), 0) <= FEW_ROWS || capacity_of(op_result(dot), 1) > FEW_ROWS;
    Value **reused = &dot->operands[right_streams ? LEFT : RIGHT];
    int depth_axis = right_streams ? 1 : 0;
    product->streamed = right_streams ? RIGHT : LEFT;
    product->chains = 1;
    Lookup lookup;
    if (product->form == PRODUCT_INNER && right_streams && product->stride == LOOKUP_LANES)
        product->lookup = lookup_under(schedule, dot->operands[RIGHT], 0, &lookup);
    if (product->lookup) {
        prepare_lookup(schedule, dot, product, &lookup);
        return;
    }
    if (plan_of(schedule, *reused)->cost > 1 || !is_good(schedule, *reused, depth_axis))
        *reused = insert_copy(schedule, dot, *reused, depth_axis);
    if (product->form == PRODUCT_INNER)
        make_good(schedule, dot, &dot->operands[right_streams ? RIGHT : LEFT], 1 - depth_axis);
}

void plan_product(Schedule *schedule, Op *dot) {
    Step *step = step_of(schedule, dot);
    Product *product = &step->product;
    step->axis = 1;
    product->form = choose_form(schedule, dot);
    product->multiplier = choose_multiplier(schedule->func, dot, product->form);
    product->group = product->multiplier == MULTIPLY_PLAIN      ? 1
                     : product->multiplier == MULTIPLY_I8_QUADS ? 4
                                                                : 2;
    product->lanes = schedule->lanes * 4 / dtype_bytes(op_result(dot)->dtype);
    if (product->form == PRODUCT_INNER || product->form == PRODUCT_STREAM)
        choose_thin_block(schedule->func, dot, step->is_thin,
                          plan_of(schedule, dot->operands[RIGHT])->has_nibbles, product);
    product->stride = product->lanes * product->group;
    if (plan_of(schedule, dot->operands[RIGHT])->has_nibbles && product->lanes >= schedule->lanes)
        product->stride = (int)max_i64(product->stride, LOOKUP_LANES);
    convert_operand(schedule, dot, LEFT);
    convert_operand(schedule, dot, RIGHT);
    (product->form == PRODUCT_BLOCKS  ? prepare_blocks
     : product->form == PRODUCT_TILES ? prepare_tiles
                                      : prepare_skinny)(schedule, dot, product);
    prepare_addend(schedule, dot);
    add_buffer(schedule, op_result(dot), 1, product->stores_tiles ? 0 : NO_AXIS);
}
