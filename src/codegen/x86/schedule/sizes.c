// Picks tile sizes, as cache blocks.
//
// Around a product, the packed right side fills part of L2, and the rows are as many as make packing it
// cheap. Elsewhere the largest tile fills part of L1, with the contiguous axis grown first. Then tiles shrink
// until every thread has work. Extents are known only through assume_*, so each question here may split the
// variants.
#include "codegen/x86/schedule/products.h"

#include "ir/specialize.h"

enum { ROLE_ROWS = 1, ROLE_COLUMNS = 2, ROLE_DEPTH = 4, ROLE_INNER = 8, ROLE_TILE_ROWS = 16 };
enum {
    CHAINED_ROWS = 144,
    MOST_ROWS = 1056,
    THIN_COLUMNS = 576,
    WIDE_COLUMNS = 512,
    SHALLOW_DEPTH = 64,
    ROW_UNIT = 24,
    COLUMN_UNIT = 64,
    TRANSPOSED_SIDE = 64,
    SHORTEST_RUN = 256,
    STREAMED_SIZE = 4096
};

// Most tiles are never stored, so this may pass the target's own limit.
enum { MAX_TILE_BYTES = 4 << 20 };

typedef struct Axis {
    Domain *domain;
    Sym *extent;
    unsigned roles;
} Axis;

typedef struct Picker {
    Func *func;
    Op *grid;
    OpList ops;
    VEC(Axis) axes;
} Picker;

static void set_size(Picker *picker, const Axis *axis, int64_t size) {
    Domain *domain = axis->domain;
    size = round_up(min_i64(size, sym_capacity(axis->extent)), domain->multiple);
    if (domain->max_size && size > domain->max_size)
        size = max_i64(domain->max_size / domain->multiple, 1) * domain->multiple;
    domain_set_size(picker->func, domain, size);
}

static void collect_axes(Picker *picker, Op *op) {
    for (int i = 0; (op->code == OP_GRID || op->code == OP_LOOP) && i < op->loop.domain_count; i++) {
        Domain *domain = op->loop.domains[i];
        if (domain->step || domain->size) continue;
        PUSH(picker->func->context, picker->axes, (Axis){domain, sym_sub(domain->high, domain->low), 0});
    }
}

static void add_role(Picker *picker, Sym *length, unsigned role) {
    FOR_EACH(axis, picker->axes)
        if (sym_mentions_value(length, axis->domain->length)) axis->roles |= role;
}

static Axis *axis_of(Picker *picker, Sym *length) {
    FOR_EACH(axis, picker->axes)
        if (sym_mentions_value(length, axis->domain->length)) return axis;
    return NULL;
}

// The axis of an access's tile along which memory is contiguous.
static int contiguous_axis(Op *access) {
    Value *tensor = access_source(access);
    for (int i = tensor->shape.rank - 1; i >= 0; i--) {
        if (!sym_equals(sym_simplify(tensor->strides[i]), 1)) continue;
        Value *index = access_indices(access)[i];
        for (int axis = index->shape.rank - 1; axis >= 0; axis--)
            if (varies_along(index, axis)) return axis;
    }
    return NO_AXIS;
}

// Only the accesses with the most axes count: a tile of labels says nothing about the rows beside it.
static void find_roles(Picker *picker) {
    int most_axes = 0;
    FOR_EACH(op, picker->ops)
        if (is_access(*op))
            most_axes = (int)max_i64(most_axes, __builtin_popcount(long_axes_of(&(*op)->access.shape)));
    FOR_EACH(place, picker->ops) {
        Op *op = *place;
        bool counts = is_access(op) && op->code != OP_GATHER &&
                      __builtin_popcount(long_axes_of(&op->access.shape)) >= min_i64(most_axes, 2);
        if (counts && contiguous_axis(op) != NO_AXIS)
            add_role(picker, op->access.shape.lengths[contiguous_axis(op)], ROLE_INNER);
        if (op->code != OP_DOT) continue;
        bool uses_tiles = has_tiles_for(picker->func, op->operands[LEFT]->dtype);
        add_role(picker, op->operands[LEFT]->shape.lengths[0], ROLE_ROWS | (uses_tiles ? ROLE_TILE_ROWS : 0));
        add_role(picker, op->operands[LEFT]->shape.lengths[1], ROLE_DEPTH);
        add_role(picker, op->operands[RIGHT]->shape.lengths[1], ROLE_COLUMNS);
    }
}

// Indices are left out, since they are seldom stored.
static int64_t largest_tile_bytes(const Picker *picker) {
    double largest = 0;
    for (int i = 0; i < picker->ops.count; i++) {
        const Op *op = picker->ops.items[i];
        if (op->code != OP_STORE && (!op->result_count || !is_tile(op_result(op)))) continue;
        const Shape *shape = loop_shape(op);
        double bytes = op->result_count && op_result(op)->dtype == DT_F64 ? 8 : 4;
        for (int axis = 0; axis < shape->rank; axis++) bytes *= (double)sym_capacity(shape->lengths[axis]);
        if (bytes > largest) largest = bytes;
    }
    return largest < 0x1p60 ? (int64_t)largest : INT64_MAX;
}

// Products

// A length that is known to be exactly 1 needs no bounds checks.
static bool is_few(Sym *extent) {
    if (!assume_at_most(extent, FEW_ROWS)) return false;
    assume_equal(extent, 1);
    return true;
}

// Whether the load that has the most axes under `value` is contiguous along `axis`.
static bool lies_along(Value *value, int axis) {
    if (axis == NO_AXIS || value->origin != ORIGIN_RESULT || !varies_along(value, axis)) return false;
    Op *op = value->op;
    if (op->code == OP_REMAP) return lies_along(op->operands[0], op->source_axis[axis]);
    if (op->code == OP_LOAD) return contiguous_axis(op) == axis;
    for (int i = 0; op->code == OP_MAP && i < op->operand_count; i++)
        if (long_axes_of(&op->operands[i]->shape) == long_axes_of(&value->shape))
            return lies_along(op->operands[i], axis);
    return false;
}

static Sym *extent_of(Picker *picker, Sym *length) {
    const Axis *axis = axis_of(picker, length);
    return axis ? axis->extent : length;
}

static void limit_size(Picker *picker, Sym *length, int64_t size) {
    Axis *axis = axis_of(picker, length);
    if (axis && (!axis->domain->size || size < axis->domain->size)) set_size(picker, axis, size);
}

typedef struct BlockSizes {
    int64_t rows, columns, depth;
} BlockSizes;

// Of one packed element.
static int64_t packed_bytes(const Target *target, DType dtype) {
    if (is_small_float(dtype)) return target->features & FEATURE_AVX512_BF16 ? 2 : 4;
    bool is_grouped = dtype == DT_BF16 ? target->features & FEATURE_AVX512_BF16
                                       : !dtype_is_float(dtype) && dtype_bits(dtype) < 32;
    bool has_quads =
        target->features & (target->features & FEATURE_AVX512 ? FEATURE_AVX512_VNNI : FEATURE_AVX_VNNI);
    return !is_grouped ? dtype_bytes(dtype_wide(dtype)) : has_quads ? dtype_bytes(dtype) : 2;
}

// With few rows or columns, the large operand streams past once, and should do so in long runs.
static BlockSizes streaming_sizes(Op *dot, bool has_few_rows, bool has_few_columns) {
    bool runs_across = has_few_rows ? lies_along(dot->operands[1], 1) : lies_along(dot->operands[0], 0);
    int64_t size = runs_across ? STREAMED_SIZE : COLUMN_UNIT;
    return (BlockSizes){has_few_rows ? FEW_ROWS : size, has_few_columns ? FEW_ROWS : size,
                        runs_across ? COLUMN_UNIT : STREAMED_SIZE};
}

bool is_packed_as_it_is(const Func *func, DType dtype) {
    return packed_bytes(func->target, dtype) == dtype_bytes(dtype) && !has_tiles_for(func, dtype);
}

bool can_turn(Func *func, Op *dot) {
    Value *right = dot->operands[RIGHT];
    while (defined_by(right, OP_REMAP)) right = right->op->operands[0];
    return defined_by(right, OP_LOAD) && lies_along(dot->operands[RIGHT], 0) &&
           dtype_is_float(right->dtype) && is_packed_as_it_is(func, right->dtype);
}

bool can_stream_left(const Func *func, Op *dot) {
    return lies_along(dot->operands[LEFT], 0) && can_stream_in_passes(func, dot, LEFT);
}

// The class of the rows if they are to become the columns of register blocks, and otherwise 0.
static int64_t turned_rows(Picker *picker, Op *dot) {
    static const int64_t heights[] = {SOME_ROWS, 48, 64, THIN_ROWS, 128, TURNED_ROWS};
    Sym *const *lengths = dot->operands[LEFT]->shape.lengths;
    if (!can_turn(picker->func, dot) || !axis_of(picker, lengths[1]) ||
        !assume_at_least(extent_of(picker, lengths[1]), DEEP) ||
        !assume_at_least(extent_of(picker, op_result(dot)->shape.lengths[1]), 2L * TURNED_ROWS))
        return 0;
    int64_t rows = assume_class(extent_of(picker, lengths[0]), COUNT_OF(heights), heights);
    return rows > SOME_ROWS && rows <= TURNED_ROWS ? rows : 0;
}

// As a convolution has, around its loop along k.
static bool has_outer_rounds(Picker *picker, Op *dot) {
    Op *loop = enclosing_op(dot, OP_LOOP);
    if (loop && axis_of(picker, dot->operands[LEFT]->shape.lengths[1])) loop = enclosing_op(loop, OP_LOOP);
    return loop && op_is_inside(loop, picker->grid);
}

static BlockSizes many_row_sizes(Picker *picker, Op *dot, int64_t width, int64_t depth) {
    Value *left = dot->operands[LEFT];
    bool uses_tiles = has_tiles_for(picker->func, left->dtype);
    // Writing the result is then most of the work, and wants long runs.
    if (!has_outer_rounds(picker, dot) && !uses_tiles &&
        assume_at_most(extent_of(picker, left->shape.lengths[1]), SHALLOW_DEPTH))
        return (BlockSizes){MOST_ROWS / 2, WIDE_COLUMNS, SHALLOW_DEPTH};
    if (assume_at_most(extent_of(picker, dot->operands[RIGHT]->shape.lengths[1]),
                       2L * picker->func->target->lanes))
        return (BlockSizes){MOST_ROWS / 4, width, 8 * depth};
    // A block of staged rows stays in L1.
    if (uses_tiles) return (BlockSizes){MOST_ROWS, width, depth / 2};
    // A left side that must be copied shares L2 with the right, and is copied once for each tile of columns.
    bool is_copied =
        !lies_along(left, 1) || packed_bytes(picker->func->target, left->dtype) != dtype_bytes(left->dtype);
    if (is_copied) return (BlockSizes){MOST_ROWS / 2, 2 * width, depth / 2};
    // A narrow right side leaves room to queue many rounds of the loops around the one along k.
    if (has_outer_rounds(picker, dot)) return (BlockSizes){MOST_ROWS, COLUMN_UNIT, depth};
    return dtype_bits(left->dtype) < 32 ? (BlockSizes){MOST_ROWS, 2 * width, depth / 2}
                                        : (BlockSizes){MOST_ROWS, width, depth};
}

// More rows share each packing, which is dearer on AVX2. A loop that ends at a diagonal would waste more.
static int64_t chained_rows(Picker *picker, Sym *rows, const Axis *columns) {
    if (assume_at_most(extent_of(picker, rows), SOME_ROWS)) return SOME_ROWS;
    return !has_feature(picker->func, FEATURE_AVX512) && sym_is_uniform(columns->extent) ? 2 * CHAINED_ROWS
                                                                                         : CHAINED_ROWS;
}

static BlockSizes blocked_sizes(Picker *picker, Op *dot) {
    const Target *target = picker->func->target;
    Sym *const *lengths = dot->operands[0]->shape.lengths;
    const Axis *columns = axis_of(picker, dot->operands[1]->shape.lengths[1]);
    int64_t bytes = packed_bytes(target, dot->operands[0]->dtype);
    int64_t packed = packing_budget(target);
    int64_t width = packed > 512 << 10 ? 512 : packed > 128 << 10 ? 256 : 128, depth = packed / width / bytes;
    // A result that is made afresh in each round of a loop, as attention's scores are, must stay in L2 too.
    if (columns && columns->domain->op != picker->grid)
        return (BlockSizes){chained_rows(picker, lengths[0], columns), min_i64(width, 256), depth};
    if (depends_on_data(picker->grid, lengths[0]) && lies_along(dot->operands[1], 0)) {
        // Inner products pack nothing, and read the right side best in long runs.
        int64_t least = sym_capacity(lengths[0]) <= SOME_ROWS ? STREAMED_SIZE : 0;
        return (BlockSizes){MOST_ROWS / 4, width / 4, max_i64(4 * depth, least)};
    }
    int64_t turned = columns ? turned_rows(picker, dot) : 0;
    if (turned)
        return (BlockSizes){turned, MOST_ROWS / 2, min_i64(packed / next_power_of_two(turned), 4096) / bytes};
    bool has_few_streams =
        lies_along(dot->operands[LEFT], 0) && assume_at_most(extent_of(picker, lengths[1]), FEW_STREAMS);
    if (columns && !has_few_streams && can_stream_left(picker->func, dot) &&
        assume_at_most(columns->extent, PASSED_ROWS) &&
        assume_at_least(extent_of(picker, lengths[0]), PASSED_COLUMNS))
        return (BlockSizes){STREAMED_SIZE, PASSED_ROWS, COLUMN_UNIT};
    if (!axis_of(picker, lengths[1]) || !assume_at_most(extent_of(picker, lengths[0]), THIN_ROWS))
        return many_row_sizes(picker, dot, width, depth);
    // Reading the right side now takes as long as multiplying.
    if (lies_along(dot->operands[1], 1) && can_stream_in_passes(picker->func, dot, RIGHT) &&
        assume_at_most(extent_of(picker, lengths[0]), PASSED_ROWS) &&
        assume_at_least(extent_of(picker, op_result(dot)->shape.lengths[1]), PASSED_COLUMNS))
        return (BlockSizes){PASSED_ROWS, STREAMED_SIZE, COLUMN_UNIT};
    if (lies_along(dot->operands[1], 1)) return (BlockSizes){THIN_ROWS, THIN_COLUMNS, depth * width / 2048};
    if (assume_at_most(extent_of(picker, lengths[0]), SOME_ROWS))
        return (BlockSizes){SOME_ROWS, 96, 4096 / bytes};
    return (BlockSizes){THIN_ROWS, COLUMN_UNIT, 2 * depth};
}

// Inner products would sum across lanes in each short round, which costs more than a block's idle lanes.
static bool queues_narrow_rounds(Picker *picker, Op *dot) {
    return has_outer_rounds(picker, dot) &&
           assume_at_least(extent_of(picker, op_result(dot)->shape.lengths[1]), 2) &&
           assume_at_most(extent_of(picker, dot->operands[LEFT]->shape.lengths[1]), 2L * SHALLOW_DEPTH);
}

// So shallow a round, as an image's few channels make, is better written out.
static void fix_few_channels(Sym *depth) {
    if (guard_nonnegative(sym_min(sym_offset(depth, -1), sym_offset(sym_scale(depth, -1), TINY_AXIS))))
        assume_exact(depth, &(int64_t){0});
}

static void size_product(Picker *picker, Op *dot) {
    Sym *rows = dot->operands[0]->shape.lengths[0], *depth = dot->operands[0]->shape.lengths[1];
    Sym *columns = dot->operands[1]->shape.lengths[1];
    int bits = dtype_bits(dot->operands[0]->dtype);
    bool has_few_rows = is_few(extent_of(picker, rows));
    bool has_few_columns = assume_at_most(extent_of(picker, columns), 2L * picker->func->target->lanes) &&
                           (has_few_rows || !queues_narrow_rounds(picker, dot)) &&
                           is_few(extent_of(picker, columns));
    if (has_few_columns && assume_at_most(extent_of(picker, depth), TINY_AXIS)) {
        limit_size(picker, rows, SHORTEST_RUN);
        limit_size(picker, columns, TINY_AXIS);
        limit_size(picker, depth, TINY_AXIS);
        return;
    }
    if (has_outer_rounds(picker, dot) || !(has_few_rows || has_few_columns))
        fix_few_channels(extent_of(picker, depth));
    if (bits < 32) assume_multiple(extent_of(picker, depth), bits == 16 ? 2 : 4);
    if (has_few_rows || has_few_columns) assume_multiple(extent_of(picker, depth), STREAMED_ROWS);
    // A register block is then as wide as the whole.
    int64_t lanes = picker->func->target->lanes, widths[] = {3 * lanes, 4 * lanes, 5 * lanes, 6 * lanes};
    if (!has_few_rows && !has_few_columns && axis_of(picker, columns) &&
        axis_of(picker, columns)->domain->op == picker->grid) {
        assume_class(extent_of(picker, columns), COUNT_OF(widths), widths);
        if (guard_nonnegative(sym_offset(extent_of(picker, columns), -FEW_ROWS - 1)))
            assume_at_most(extent_of(picker, columns), lanes);
    }
    BlockSizes sizes = has_few_rows || has_few_columns ? streaming_sizes(dot, has_few_rows, has_few_columns)
                                                       : blocked_sizes(picker, dot);
    limit_size(picker, rows, sizes.rows);
    limit_size(picker, columns, sizes.columns);
    limit_size(picker, depth, sizes.depth);
}

// Other tiles

static void grow(Picker *picker, Axis *axis, int64_t budget, int64_t most) {
    for (int64_t size = axis->domain->size; size < most;) {
        int64_t before = largest_tile_bytes(picker);
        set_size(picker, axis, 2 * size);
        if (axis->domain->size == size) return;
        if (largest_tile_bytes(picker) > max_i64(budget, before)) {
            domain_set_size(picker->func, axis->domain, size);
            return;
        }
        size = axis->domain->size;
    }
}

static bool is_in_product(const Axis *axis) { return axis->roles & (ROLE_ROWS | ROLE_COLUMNS | ROLE_DEPTH); }

static void size_the_rest(Picker *picker) {
    static const int64_t classes[] = {TINY_AXIS, 16, 128, 1024};
    int64_t budget = picker->func->target->l1_bytes / 2;
    int inner_count = 0, outer_count = 0;
    FOR_EACH(axis, picker->axes)
        if (!is_in_product(axis)) ++*(axis->roles & ROLE_INNER ? &inner_count : &outer_count);
    for (int i = picker->axes.count - 1; i >= 0; i--) {
        Axis *axis = &picker->axes.items[i];
        if (is_in_product(axis) || !(axis->roles & ROLE_INNER)) continue;
        // Short rows leave room for more of them.
        if (outer_count || inner_count > 1)
            assume_class(axis->extent, outer_count ? COUNT_OF(classes) : 1, classes);
        set_size(picker, axis, inner_count > 1 ? picker->func->target->lanes : SHORTEST_RUN);
        // The last axis of a transposition is its result's, where long runs matter more.
        if (inner_count == 2 && !outer_count)
            set_size(picker, axis, (i == picker->axes.count - 1 ? 2L : 1L) * TRANSPOSED_SIDE);
        else
            grow(picker, axis, budget, inner_count > 1 && !outer_count ? TRANSPOSED_SIDE : STREAMED_SIZE);
    }
    for (int i = picker->axes.count - 1; i >= 0; i--)
        if (!is_in_product(&picker->axes.items[i]))
            grow(picker, &picker->axes.items[i], budget, STREAMED_SIZE);
}

// Shrinking

static int64_t unit_of(const Axis *axis) {
    int64_t unit = axis->roles & (ROLE_COLUMNS | ROLE_DEPTH | ROLE_INNER) ? COLUMN_UNIT
                   : axis->roles & ROLE_TILE_ROWS                         ? AMX_BLOCK
                   : axis->roles                                          ? ROW_UNIT
                                                                          : 1;
    return axis->domain->size > unit ? unit : 1;
}

static bool halve(Picker *picker, Axis *axis) {
    int64_t size = axis->domain->size, unit = unit_of(axis);
    set_size(picker, axis, max_i64(min_i64(round_up(size / 2, unit), size - unit), 1));
    return axis->domain->size < size;
}

static void fit_limits(Picker *picker) {
    for (bool shrunk = true; shrunk && largest_tile_bytes(picker) > MAX_TILE_BYTES;) {
        Axis *largest = NULL;
        FOR_EACH(axis, picker->axes)
            if (axis->domain->size > axis->domain->multiple &&
                (!largest || axis->domain->size > largest->domain->size))
                largest = axis;
        shrunk = largest && halve(picker, largest);
    }
}

static Sym *task_count(const Picker *picker) {
    Sym *tasks = sym_int(picker->func, 1);
    for (int i = 0; i < picker->grid->loop.domain_count; i++)
        tasks = sym_mul(tasks, domain_trips(picker->grid->loop.domains[i]));
    return tasks;
}

static void spread_over_threads(Picker *picker) {
    int64_t cores = picker->func->target->cores, example;
    while (cores > 1 && sym_example(task_count(picker), &example)) {
        Axis *widest = NULL;
        FOR_EACH(axis, picker->axes) {
            if (axis->domain->op != picker->grid || !is_in_product(axis) ||
                axis->domain->size <= 2L * COLUMN_UNIT)
                continue;
            if (!widest || axis->domain->size > widest->domain->size) widest = axis;
        }
        if (!widest) return;
        // Halving so many rows costs almost nothing, and evens out the last round of tasks.
        int64_t each = widest->roles & ROLE_ROWS && widest->domain->size > MOST_ROWS / 4 ? 6 : 2;
        if (assume_at_least(task_count(picker), each * cores) || !halve(picker, widest)) return;
    }
}

// Narrow tiles are a little slower, but a small result with a long sum would leave threads with nothing.
static void spread_deep_products(Picker *picker) {
    int64_t cores = picker->func->target->cores, example;
    if (cores == 1 || !sym_example(task_count(picker), &example)) return;
    Sym *depth = NULL;
    FOR_EACH(axis, picker->axes)
        if ((axis->roles & ~ROLE_INNER) == ROLE_DEPTH) depth = axis->extent;
    if (!depth) return;
    for (int role = ROLE_COLUMNS; role; role = role == ROLE_COLUMNS ? ROLE_ROWS : 0)
        FOR_EACH(axis, picker->axes)
            while (
                axis->domain->op == picker->grid && (axis->roles & role) &&
                axis->domain->size >= 2L * SOME_ROWS &&
                guard_nonnegative(sym_min(sym_offset(depth, -2L * DEEP),
                                          sym_sub(sym_int(picker->func, cores - 1), task_count(picker)))) &&
                halve(picker, axis))
                continue;
}

void pick_cpu_sizes(Func *func, Op *grid) {
    Picker picker = {.func = func, .grid = grid, .ops = collect_ops(func, op_body(grid))};
    collect_axes(&picker, grid);
    FOR_EACH(op, picker.ops) collect_axes(&picker, *op);
    assume_unit_strides(func, grid);
    find_roles(&picker);
    FOR_EACH(op, picker.ops)
        if ((*op)->code == OP_DOT) size_product(&picker, *op);
    FOR_EACH(axis, picker.axes)
        if (!axis->domain->size) set_size(&picker, axis, 1);
    size_the_rest(&picker);
    fit_limits(&picker);
    spread_over_threads(&picker);
    spread_deep_products(&picker);
}
