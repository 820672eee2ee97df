// Fills buffers (plainly, packed for a product, or transposed).
#include "codegen/x86/emit/generator.h"

enum { MAX_SIDE = 16 };

typedef struct Fill {
    Value *source;
    Buffer *target;
    int axis;
    bool overruns;
    Reg padding; // of a window
    Reg row_end; // of the axis that a packing or transposing fill takes several rows of
} Fill;

// A fill's own result is computed; any other source is read as usual.
static Reg source_at(Generator *g, const Fill *fill, const Point *point) {
    emit_prefetches(g, point);
    fill_guests(g, point);
    Reg x = fill->source == fill->target->value ? compute_element(g, fill->source->op, point)
                                                : element(g, fill->source, point);
    return emit_splat(g->e, x, point->lanes);
}

void hoist_operands(Generator *g, Op *op, const Point *point) {
    Point inner = op->code == OP_REMAP ? remap_point(op, point) : *point;
    for (int i = is_access(op); i < op->operand_count; i++) hoist_elements(g, op->operands[i], &inner);
    note_edges(g, op, point);
}

static void fill_vector(Generator *g, const Point *point, int slot, Reg *carried, void *data) {
    (void)slot, (void)carried;
    write_buffer(g, ((Fill *)data)->target, point, source_at(g, data, point));
}

static void pad_vector(Generator *g, const Point *point, int slot, Reg *carried, void *data) {
    (void)slot, (void)carried;
    const Fill *fill = data;
    write_buffer(g, fill->target, point, fill->padding);
}

static void fill_inside(Generator *g, const Point *point, int slot, Reg *carried, void *data) {
    (void)slot, (void)carried;
    const Fill *fill = data;
    Reg x = source_at(g, fill, point);
    write_buffer(g, fill->target, point, point->mask ? emit_select(g->e, point->mask, x, fill->padding) : x);
}

// The whole row is padded, and then the part inside the tensor is copied over that.
static void fill_window_row(Generator *g, Fill *fill, Sym *length, Point point) {
    Emitter *e = g->e;
    Reg zero = emit_i64(e, 0), end = emit_length(g, length);
    g->interior.is_open = false;
    sweep_range(g, zero, end, point, &(Sweep){.body = pad_vector, .data = fill}, 1, false);
    Reg low = emit_smin(e, emit_smax(e, g->interior.low, zero), end);
    Reg high = emit_smax(e, emit_smin(e, g->interior.high, end), low);
    g->interior.is_entered = true;
    sweep_between(g, low, high, false, point, &(Sweep){.body = fill_inside, .data = fill});
    g->interior.is_entered = false;
}

static void fill_row(Generator *g, Fill *fill, Point point) {
    point.lanes = (int)max_i64(point.lanes, fill->target->depth_unit);
    start_row(g);
    if (fill->source == fill->target->value)
        hoist_operands(g, fill->source->op, &point);
    else
        hoist_elements(g, fill->source, &point);
    Sym *length = fill->target->value->shape.lengths[max_i64(fill->axis, 0)];
    if (fill->padding && g->interior.edges.count && fill->axis == fill->source->shape.rank - 1) {
        fill_window_row(g, fill, length, point);
        return;
    }
    if (fill->overruns && fill->axis != NO_AXIS)
        length = sym_scale(sym_ceil_div(length, sym_int(g->func, point.lanes)), point.lanes);
    sweep_row(g, length, point, &(Sweep){.body = fill_vector, .data = fill});
}

static void fill_plainly(Generator *g, Fill *fill) {
    Point point = origin(g, fill->axis);
    Nest nest = open_loops(g, &fill->target->value->shape, axes_but(fill->axis), &point, 0, NULL);
    fill_row(g, fill, point);
    close_loops(g, &nest, NULL);
}

void emit_fill_rows(Generator *g, Op *op, Reg first, Reg end) {
    Op *root = g->root;
    int known = g->known.count;
    g->root = op;
    Point point = origin(g, 1);
    Loop *loop = emit_for(g->e, first, end, emit_i64(g->e, 1), 0, NULL);
    point.at[0] = loop_index(loop);
    fill_row(g, &(Fill){.source = op_result(op), .target = buffer_of(g, op_result(op)), .axis = 1}, point);
    emit_end_loop(g->e, loop, NULL);
    g->known.count = known;
    g->root = root;
}

// A row past the end repeats the last one.
static Point row_point(Generator *g, const Point *point, int axis, Reg row, Reg end) {
    Point clamped = *point;
    clamped.at[axis] = emit_smin(g->e, row, emit_add_int(g->e, end, -1));
    return clamped;
}

static Reg zero_unless(Emitter *e, Reg condition, Reg x) {
    return emit_select(e, condition, x, emit_bits(e, x->type, 0));
}

// Lanes of a and b in turn, as lanes of twice the width.
static Reg interleave(Emitter *e, Reg a, Reg b) {
    int lanes = a->type->lanes, picks[2 * MAX_LANES];
    for (int lane = 0; lane < 2 * lanes; lane++) picks[lane] = lane / 2 + lane % 2 * lanes;
    return emit_bitcast(e, emit_shuffle(e, a, b, 2 * lanes, picks),
                        type_vector(e, type_int(e, 2 * a->type->bits), lanes));
}

// Puts a group of rows side by side in each 32-bit lane.
static void interleave_rows(Generator *g, const Point *point, int slot, Reg *carried, void *data) {
    (void)slot, (void)carried;
    Emitter *e = g->e;
    const Fill *fill = data;
    Reg rows[4] = {0};
    for (int i = 0; i < fill->target->group; i++) {
        Reg row = emit_add_int(e, point->at[0], i);
        Point at = row_point(g, point, 0, row, fill->row_end);
        if (!fill->target->depth_unit) at.at[0] = row;
        rows[i] = source_at(g, fill, &at);
        if (fill->target->depth_unit)
            rows[i] = zero_unless(e, emit_compare(e, CMP_LT, row, fill->row_end), rows[i]);
    }
    for (int count = fill->target->group; count > 1; count /= 2)
        for (int i = 0; i < count; i += 2) rows[i / 2] = interleave(e, rows[i], rows[i + 1]);
    emit_store(e, rows[0], buffer_address(g, fill->target, point->at), ALIGNED(4));
}

static void fill_interleaved(Generator *g, Fill *fill) {
    Emitter *e = g->e;
    const Shape *shape = &fill->source->shape;
    Point point = origin(g, 1);
    fill->row_end = emit_length(g, shape->lengths[0]);
    if (fill->target->panel % (point.lanes * fill->target->group) == 0) point.lanes *= fill->target->group;
    Loop *loop = emit_for(e, emit_i64(e, 0), padded_depth(e, fill->row_end, fill->target->depth_unit),
                          emit_i64(e, fill->target->group), 0, NULL);
    point.at[0] = loop_index(loop);
    sweep_axis(g, shape->lengths[1], point, &(Sweep){.body = interleave_rows, .data = fill});
    emit_end_loop(e, loop, NULL);
}

// Each stage swaps the off-diagonal blocks of one size.
static void transpose_vectors(Emitter *e, int side, Reg *rows) {
    for (int block = 1; block < side; block *= 2) {
        int low[MAX_SIDE], high[MAX_SIDE];
        for (int lane = 0; lane < side; lane++) {
            low[lane] = lane & block ? side + lane - block : lane;
            high[lane] = lane & block ? side + lane : lane + block;
        }
        for (int i = 0; i < side; i++) {
            if (i & block) continue;
            Reg a = rows[i], b = rows[i + block];
            rows[i] = emit_shuffle(e, a, b, side, low);
            rows[i + block] = emit_shuffle(e, a, b, side, high);
        }
    }
}

// Evaluates a square block row by row onto the stack, so that the source's code appears once. A group of k
// counts as one 32-bit element.
static void transpose_block(Generator *g, const Point *point, int slot, Reg *carried, void *data) {
    (void)slot, (void)carried;
    Emitter *e = g->e;
    const Fill *fill = data;
    Buffer *target = fill->target;
    int side = point->lanes / target->group, known = g->known.count;
    Type type = target->group > 1 ? type_of(e, DT_I32, side) : memory_type_of(e, target->value->dtype, side);
    int64_t row_bytes = (int64_t)side * type->bits / 8;
    Reg staging = emit_alloca(e, side * row_bytes, CACHE_LINE, 0), rows[MAX_SIDE];

    Loop *loop = emit_for(e, emit_i64(e, 0), emit_i64(e, side), emit_i64(e, 1), 0, NULL);
    Reg row = emit_add(e, point->at[target->inner], loop_index(loop));
    Point at = row_point(g, point, target->inner, row, fill->row_end);
    Reg x = emit_to_memory(e, target->value->dtype, source_at(g, fill, &at));
    Reg exists = target->panel ? point->mask : emit_compare(e, CMP_LT, row, fill->row_end);
    if (target->depth_unit && exists) x = zero_unless(e, exists, x);
    emit_store(e, x, emit_offset(e, staging, emit_mul_int(e, loop_index(loop), row_bytes)), ALIGNED(1));
    emit_end_loop(e, loop, NULL);
    g->known.count = known;

    for (int i = 0; i < side; i++)
        rows[i] = emit_load(e, type, emit_offset_int(e, staging, i * row_bytes), ALIGNED(1));
    transpose_vectors(e, side, rows);
    Reg address = buffer_address(g, target, point->at);
    int64_t step = target->strides[point->axis] * type->bits / 8;
    for (int i = 0; i < side; i++) emit_store(e, rows[i], emit_offset_int(e, address, i * step), ALIGNED(1));
}

static void fill_transposed(Generator *g, Fill *fill) {
    Emitter *e = g->e;
    const Shape *shape = &fill->source->shape;
    const Buffer *target = fill->target;
    Point point = origin(g, fill->axis);
    int side = target->panel ? (int)min_i64(point.lanes, point.lanes * 4 / dtype_bytes(fill->source->dtype))
                             : point.lanes;
    point.lanes = side * target->group;
    Nest nest = open_loops(g, shape, axes_but(fill->axis) & axes_but(target->inner), &point, 0, NULL);
    fill->row_end = emit_length(g, shape->lengths[target->inner]);
    Loop *loop =
        emit_for(e, emit_i64(e, 0), padded_depth(e, fill->row_end, target->panel ? 0 : target->depth_unit),
                 emit_i64(e, side), 0, NULL);
    point.at[target->inner] = loop_index(loop);
    sweep_axis(g, shape->lengths[fill->axis], point, &(Sweep){.body = transpose_block, .data = fill});
    emit_end_loop(e, loop, NULL);
    close_loops(g, &nest, NULL);
}

// A panel of f64 may be narrower than the usual vector.
static void fill_panels(Generator *g, Fill *fill) {
    const Shape *shape = &fill->source->shape;
    Point point = origin(g, 1);
    point.lanes = (int)min_i64(point.lanes, point.lanes * 4 / dtype_bytes(fill->source->dtype));
    Nest nest = open_loops(g, shape, axes_but(1), &point, 0, NULL);
    hoist_operands(g, fill->source->op, &point);
    sweep_axis(g, shape->lengths[1], point, &(Sweep){.body = fill_vector, .data = fill});
    close_loops(g, &nest, NULL);
}

void emit_fill(Generator *g, Op *op) {
    Fill fill = {.source = op_result(op),
                 .target = buffer_of(g, op_result(op)),
                 .axis = step_of(g->schedule, op)->axis};
    fill.overruns = step_of(g->schedule, op)->overruns && !fill.target->depth_unit;
    Value *padding = step_of(g->schedule, op)->padding;
    if (padding) fill.padding = emit_scalar(g->e, padding->dtype, padding->op->constant);
    Op *dot = step_of(g->schedule, op)->queued;
    if (dot) shift_to_queue_end(g, dot, dot->operands[LEFT] == fill.source ? LEFT : RIGHT);
    Branch *branch = step_of(g->schedule, op)->is_fallback
                         ? emit_if(g->e, emit_not(g->e, rows_are_inside(g, op->operands[0])))
                         : NULL;
    if (fill.axis != fill.target->inner)
        fill_transposed(g, &fill);
    else if (fill.target->group > 1)
        fill_interleaved(g, &fill);
    else if (fill.target->panel)
        fill_panels(g, &fill);
    else
        fill_plainly(g, &fill);
    if (branch) emit_end_if(g->e, branch, NULL);
}

void emit_copy(Generator *g, Value *source, Buffer *target) {
    const Plan *plan = plan_of(g->schedule, source);
    if (plan->buffer && owner_of(plan->buffer) == owner_of(target)) return;
    bool overruns = (plan->buffer || !plan->has_access) && has_axis(plan->good_axes, target->inner);
    fill_plainly(g, &(Fill){.source = source, .target = target, .axis = target->inner, .overruns = overruns});
}
