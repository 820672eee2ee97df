// Reductions and scans, of any number of tiles at once and with any combining function.
//
// Along the vectors' axis, partial results stay in registers and cross lanes by shuffles. Along another axis,
// each lane folds by itself: into the result's buffer, or for a short row in registers.
#include "codegen/x86/emit/generator.h"

typedef struct Fold {
    Op *op;
    int count;
} Fold;

static Reg *new_regs(Generator *g, int count) { return NEW_ARRAY(g->func->context, Reg, count); }

// `result` may be either of the others.
static void combine(Generator *g, const Fold *fold, const Reg *earlier, const Reg *later, Reg *result) {
    Op *op = fold->op;
    if (op->fold.combine != COMBINE_CUSTOM) {
        result[0] =
            emit_binary(&g->math, combine_fn(op->fold.combine), op_result(op)->dtype, earlier[0], later[0]);
        return;
    }
    Block *block = op_body(op);
    int lanes = later[0]->type->lanes;
    Point point = origin(g, NO_AXIS);
    for (int i = 0; i < fold->count; i++) {
        set_reg(g, block->arguments[i], earlier[i]);
        set_reg(g, block->arguments[fold->count + i], later[i]);
    }
    FOR_EACH_OP(step, block)
        if (step->code != OP_YIELD) set_reg(g, op_result(step), compute_element(g, step, &point));
    for (int i = 0; i < fold->count; i++)
        result[i] = emit_splat(g->e, reg_of(g, block_yield(block)->operands[i]), lanes);
}

static Reg identity(Generator *g, const Fold *fold, int i, int lanes) {
    Op *op = fold->op;
    DType dtype = op->results[i]->dtype;
    Reg value = op->fold.combine == COMBINE_CUSTOM
                    ? reg_of(g, op->operands[fold->count + i])
                    : emit_scalar(g->e, dtype, combine_identity(op->fold.combine, dtype));
    return emit_splat(g->e, value, lanes);
}

static Reg *inputs_at(Generator *g, const Fold *fold, const Point *point) {
    Reg *inputs = new_regs(g, fold->count);
    if (g->root == fold->op) emit_prefetches(g, point), fill_guests(g, point);
    for (int i = 0; i < fold->count; i++) inputs[i] = element_vector(g, fold->op->operands[i], point);
    return inputs;
}

static Reg *results_at(Generator *g, const Fold *fold, const Point *point) {
    Reg *results = new_regs(g, fold->count);
    for (int i = 0; i < fold->count; i++)
        results[i] = read_buffer(g, buffer_of(g, fold->op->results[i]), point);
    return results;
}

static void write_results(Generator *g, const Fold *fold, const Point *point, const Reg *values) {
    for (int i = 0; i < fold->count; i++)
        write_buffer(g, buffer_of(g, fold->op->results[i]), point, values[i]);
}

static void choose(Generator *g, const Fold *fold, Reg condition, const Reg *a, const Reg *b, Reg *result) {
    for (int i = 0; i < fold->count; i++) result[i] = emit_select(g->e, condition, a[i], b[i]);
}

static void sweep_inputs(Generator *g, const Fold *fold, const Point *point, const Sweep *sweep) {
    start_row(g);
    for (int i = 0; i < fold->count; i++) hoist_elements(g, fold->op->operands[i], point);
    sweep_row(g, fold->op->operands[0]->shape.lengths[max_i64(point->axis, 0)], *point, sweep);
}

// Across lanes

// A sum's is -0, which keeps the sign of a zero.
static Reg scan_identity(Generator *g, const Fold *fold, int lanes) {
    Reg value = identity(g, fold, 0, lanes);
    return fold->op->fold.combine == COMBINE_SUM ? emit_neg(g->e, value) : value;
}

// AVX2 is slow to shuffle across a register's halves. So each is scanned apart, and the last step adds the
// first one's total to the second. A pick under `lanes` is the filler.
static void keep_to_halves(int *picks, int lanes, int distance) {
    int half = lanes / 2;
    for (int lane = 0; lane < lanes; lane++) {
        if (distance == half)
            picks[lane] = lane < half ? lane : lanes + half - 1;
        else if (lane % half < distance)
            picks[lane] = lane + half - distance;
    }
}

static void scan_lanes(Generator *g, const Fold *fold, Reg *values) {
    Emitter *e = g->e;
    int lanes = values[0]->type->lanes, picks[MAX_LANES];
    bool has_identity = fold->op->fold.combine != COMBINE_CUSTOM;
    Reg filler = has_identity ? scan_identity(g, fold, lanes) : NULL;
    Reg *earlier = new_regs(g, fold->count);
    for (int distance = 1; distance < lanes; distance *= 2) {
        for (int lane = 0; lane < lanes; lane++) picks[lane] = lanes + lane - distance;
        if (has_identity && !g->is_wide) keep_to_halves(picks, lanes, distance);
        for (int i = 0; i < fold->count; i++)
            earlier[i] = emit_shuffle(e, filler ? filler : values[i], values[i], lanes, picks);
        combine(g, fold, earlier, values, has_identity ? values : earlier);
        if (!has_identity)
            choose(g, fold, lanes_below(g, emit_i64(e, distance), lanes), values, earlier, values);
    }
}

static Reg *last_lanes(Generator *g, const Fold *fold, const Reg *values) {
    int lanes = values[0]->type->lanes, picks[MAX_LANES];
    for (int lane = 0; lane < lanes; lane++) picks[lane] = lanes - 1;
    Reg *last = new_regs(g, fold->count);
    for (int i = 0; i < fold->count; i++) last[i] = emit_shuffle(g->e, values[i], NULL, lanes, picks);
    return last;
}

// Vectors of under four lanes have few instructions, so the last steps keep four.
static void reduce_lanes(Generator *g, const Fold *fold, Reg *values) {
    enum { LEAST_LANES = 4 };
    Reg *high = new_regs(g, fold->count);
    for (int half = values[0]->type->lanes / 2, picks[MAX_LANES]; half; half /= 2) {
        int lanes = (int)max_i64(half, LEAST_LANES);
        for (int lane = 0; lane < lanes; lane++) picks[lane] = lane ^ half;
        for (int i = 0; i < fold->count; i++) {
            high[i] = emit_shuffle(g->e, values[i], NULL, lanes, picks);
            values[i] = emit_slice(g->e, values[i], 0, lanes);
        }
        combine(g, fold, values, high, values);
    }
}

// Reductions

// Where order matters, every lane holds the whole running result.
static void accumulate(Generator *g, const Point *point, int slot, Reg *carried, void *data) {
    const Fold *fold = data;
    Reg *partial = carried + (ptrdiff_t)slot * fold->count, *inputs = inputs_at(g, fold, point);
    if (fold->op->fold.commutes || !point->lanes) {
        combine(g, fold, partial, inputs, inputs);
        choose(g, fold, point->mask ? point->mask : emit_bool(g->e, true), inputs, partial, partial);
        return;
    }
    for (int i = 0; point->mask && i < fold->count; i++)
        inputs[i] = emit_select(g->e, point->mask, inputs[i], identity(g, fold, i, 0));
    scan_lanes(g, fold, inputs);
    combine(g, fold, partial, last_lanes(g, fold, inputs), partial);
}

static Point result_point(Generator *g, const Fold *fold, const Point *point) {
    Point result = has_axis(fold->op->fold.axes, point->axis) ? scalar_point(point) : *point;
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (has_axis(fold->op->fold.axes, axis)) result.at[axis] = emit_i64(g->e, 0);
    return result;
}

// A vector of partial results for each input.
static Reg *reduce_to_vectors(Generator *g, Fold *fold, Point point, int unroll) {
    int count = unroll * fold->count;
    Reg *partial = new_regs(g, count);
    for (int i = 0; i < count; i++) partial[i] = identity(g, fold, i % fold->count, point.lanes);
    Nest folded = open_loops(g, loop_shape(fold->op), fold->op->fold.axes & axes_but(point.axis), &point,
                             count, partial);
    sweep_inputs(g, fold, &point,
                 &(Sweep){accumulate, fold, unroll, count, partial,
                          .adds_in_runs = step_of(g->schedule, fold->op)->adds_in_runs});
    close_loops(g, &folded, partial);
    for (int half = count / 2; half >= fold->count; half /= 2)
        for (int i = 0; i < half; i += fold->count)
            combine(g, fold, partial + i, partial + half + i, partial + i);
    return partial;
}

static void reduce_in_registers(Generator *g, Fold *fold, Point point, int unroll) {
    Nest kept = open_loops(g, loop_shape(fold->op), ~fold->op->fold.axes, &point, 0, NULL);
    Reg *partial = reduce_to_vectors(g, fold, point, unroll);
    if (point.lanes && fold->op->fold.commutes) reduce_lanes(g, fold, partial);
    for (int i = 0; partial[fold->count - 1]->type->lanes; i++)
        partial[i] = emit_extract(g->e, partial[i], 0);
    Point result = result_point(g, fold, &point);
    write_results(g, fold, &result, partial);
    close_loops(g, &kept, NULL);
}

// `heap` starts with one vector for each lane. Each step appends the neighbouring lanes of the next two,
// combined, so that lane i of the last vector is all of vector i.
static Reg *reduce_heap(Generator *g, const Fold *fold, Reg heap, const Reg *like, int64_t slot_bytes) {
    Emitter *e = g->e;
    int lanes = like[0]->type->lanes, evens[MAX_LANES], odds[MAX_LANES];
    int64_t step = slot_bytes * fold->count;
    for (int lane = 0; lane < lanes; lane++) evens[lane] = 2 * lane, odds[lane] = 2 * lane + 1;
    Reg *low = new_regs(g, fold->count), *high = new_regs(g, fold->count), *last = new_regs(g, fold->count);
    for (int i = 0; i < fold->count; i++) last[i] = emit_undef(e, like[i]->type);
    Loop *loop =
        emit_for(e, emit_i64(e, 0), emit_i64(e, (lanes - 1) * step), emit_i64(e, step), fold->count, last);
    Reg pair = emit_offset(e, heap, emit_mul_int(e, loop_index(loop), 2));
    for (int i = 0; i < fold->count; i++) {
        Reg a = emit_load(e, like[i]->type, emit_offset_int(e, pair, i * slot_bytes), ALIGNED(1));
        Reg b = emit_load(e, like[i]->type, emit_offset_int(e, pair, step + i * slot_bytes), ALIGNED(1));
        low[i] = emit_shuffle(e, a, b, lanes, evens);
        high[i] = emit_shuffle(e, a, b, lanes, odds);
    }
    combine(g, fold, low, high, last);
    for (int i = 0; i < fold->count; i++)
        emit_store(e, last[i],
                   emit_offset_int(e, emit_offset(e, heap, loop_index(loop)), lanes * step + i * slot_bytes),
                   ALIGNED(1));
    emit_end_loop(e, loop, last);
    return last;
}

// Short rows would spend most of their time crossing lanes, so a vector's worth of rows cross together.
static void reduce_rows_together(Generator *g, Fold *fold, Point point, int unroll) {
    Emitter *e = g->e;
    const Shape *shape = loop_shape(fold->op);
    int across = buffer_of(g, op_result(fold->op))->inner, known = g->known.count;
    int64_t slot_bytes = 8L * point.lanes, step = slot_bytes * fold->count;
    Reg heap = emit_alloca(e, 2L * point.lanes * step, CACHE_LINE, 0),
        end = emit_length(g, shape->lengths[across]);
    Nest kept = open_loops(g, shape, ~fold->op->fold.axes & axes_but(across), &point, 0, NULL);
    Loop *groups = emit_for(e, emit_i64(e, 0), end, emit_i64(e, point.lanes), 0, NULL);
    Reg count = emit_smin(e, emit_sub(e, end, loop_index(groups)), emit_i64(e, point.lanes));
    Loop *rows = emit_for(e, emit_i64(e, 0), count, emit_i64(e, 1), 0, NULL);
    point.at[across] = emit_add(e, loop_index(groups), loop_index(rows));
    Reg *partial = reduce_to_vectors(g, fold, point, unroll);
    for (int i = 0; i < fold->count; i++)
        emit_store(
            e, partial[i],
            emit_offset_int(e, emit_offset(e, heap, emit_mul_int(e, loop_index(rows), step)), i * slot_bytes),
            ALIGNED(1));
    emit_end_loop(e, rows, NULL);
    g->known.count = known;
    Point result = result_point(g, fold, &point);
    result.at[across] = loop_index(groups), result.axis = across, result.lanes = point.lanes;
    write_results(g, fold, &result, reduce_heap(g, fold, heap, partial, slot_bytes));
    emit_end_loop(e, groups, NULL);
    close_loops(g, &kept, NULL);
}

static void fold_into_buffers(Generator *g, const Point *point, int slot, Reg *carried, void *data) {
    (void)slot, (void)carried;
    const Fold *fold = data;
    Point result = result_point(g, fold, point);
    Reg *inputs = inputs_at(g, fold, point);
    combine(g, fold, results_at(g, fold, &result), inputs, inputs);
    write_results(g, fold, &result, inputs);
}

static void write_identities(Generator *g, const Point *point, int slot, Reg *carried, void *data) {
    (void)slot, (void)carried;
    const Fold *fold = data;
    for (int i = 0; i < fold->count; i++)
        write_buffer(g, buffer_of(g, fold->op->results[i]), point, identity(g, fold, i, 0));
}

static void reduce_held_row(Generator *g, Fold *fold, Point point, int vectors) {
    const Shape *shape = loop_shape(fold->op);
    Sym *length = shape->lengths[point.axis];
    Reg start = emit_i64(g->e, 0), end = prove_multiple(length, point.lanes) ? NULL : emit_length(g, length);
    int count = vectors * fold->count;
    Nest kept = open_loops(g, shape, ~fold->op->fold.axes & axes_but(point.axis), &point, 0, NULL);
    Reg *partial = new_regs(g, count);
    for (int i = 0; i < count; i++) partial[i] = identity(g, fold, i % fold->count, point.lanes);
    VectorBlock results = vector_block(g, point, start, vectors, NULL);
    Nest folded = open_loops(g, shape, fold->op->fold.axes, &point, count, partial);
    VectorBlock row = vector_block(g, point, start, vectors, end);
    for (int slot = 0; slot < vectors; slot++) {
        Reg *own = partial + (ptrdiff_t)slot * fold->count;
        combine(g, fold, own, inputs_at(g, fold, enter_slot(g, &row, slot)), own);
    }
    g->follower = (Follower){0};
    close_loops(g, &folded, partial);
    for (int slot = 0; slot < vectors; slot++)
        write_results(g, fold, &results.points[slot], partial + (ptrdiff_t)slot * fold->count);
    close_loops(g, &kept, NULL);
}

void emit_reduce(Generator *g, Op *reduce) {
    Fold fold = {reduce, reduce->result_count};
    const Step *step = step_of(g->schedule, reduce);
    Point point = origin(g, step->axis);
    if (step->axis == NO_AXIS || has_axis(reduce->fold.axes, step->axis)) {
        (step->crosses_together ? reduce_rows_together : reduce_in_registers)(g, &fold, point, step->unroll);
        return;
    }
    if (step->held.is_held) {
        reduce_held_row(g, &fold, point, step->held.vectors);
        return;
    }
    const Shape *shape = loop_shape(reduce);
    Nest nest = open_loops(g, &op_result(reduce)->shape, axes_but(step->axis), &point, 0, NULL);
    sweep_axis(g, shape->lengths[step->axis], point, &(Sweep){.body = write_identities, .data = &fold});
    close_loops(g, &nest, NULL);
    point = origin(g, step->axis);
    nest = open_loops(g, shape, axes_but(step->axis), &point, 0, NULL);
    sweep_inputs(g, &fold, &point, &(Sweep){.body = fold_into_buffers, .data = &fold});
    close_loops(g, &nest, NULL);
}

// Scans

// The carry steps by each vector's own total, so that only one combination lies between two vectors.
static Reg *scan_step(Generator *g, const Fold *fold, const Point *point, Reg *local, Reg *carried) {
    Reg *whole = new_regs(g, fold->count);
    scan_lanes(g, fold, local);
    Reg *total = last_lanes(g, fold, local);
    combine(g, fold, carried, local, whole);
    combine(g, fold, carried, total, carried);
    if (fold->op->fold.combine == COMBINE_CUSTOM) {
        Reg is_first = emit_compare_int(g->e, CMP_EQ, point->at[point->axis], 0);
        choose(g, fold, is_first, local, whole, whole);
        choose(g, fold, is_first, total, carried, carried);
    }
    return whole;
}

static void scan_vector(Generator *g, const Point *point, int slot, Reg *carried, void *data) {
    (void)slot;
    write_results(g, data, point, scan_step(g, data, point, inputs_at(g, data, point), carried));
}

Reg start_hosted_scan(Generator *g, Op *scan) {
    return scan_identity(g, &(Fold){scan, 1}, g->schedule->lanes);
}

// A masked vector need not be the row's last.
void step_hosted_scan(Generator *g, Op *scan, const Point *point, Reg *carry) {
    const Fold fold = {scan, 1};
    Reg *local = inputs_at(g, &fold, point);
    if (point->mask) *local = emit_select(g->e, point->mask, *local, start_hosted_scan(g, scan));
    give_element(g, op_result(scan), point, *scan_step(g, &fold, point, local, carry));
}

static void scan_from_previous_row(Generator *g, const Point *point, int slot, Reg *carried, void *data) {
    (void)slot, (void)carried;
    Emitter *e = g->e;
    const Fold *fold = data;
    int axis = last_axis(fold->op->fold.axes);
    Point previous = *point;
    previous.at[axis] = emit_smax(e, emit_add_int(e, point->at[axis], -1), emit_i64(e, 0));
    Reg *inputs = inputs_at(g, fold, point), *whole = results_at(g, fold, &previous);
    combine(g, fold, whole, inputs, whole);
    choose(g, fold, emit_compare_int(e, CMP_EQ, point->at[axis], 0), inputs, whole, whole);
    write_results(g, fold, point, whole);
}

void emit_scan(Generator *g, Op *scan) {
    Fold fold = {scan, scan->result_count};
    Point point = origin(g, step_of(g->schedule, scan)->axis);
    Nest nest = open_loops(g, loop_shape(scan), axes_but(point.axis), &point, 0, NULL);
    Sweep sweep = {.body = scan_from_previous_row, .data = &fold};
    if (has_axis(scan->fold.axes, point.axis)) {
        sweep = (Sweep){scan_vector, &fold, 1, fold.count, new_regs(g, fold.count), false, false};
        for (int i = 0; i < fold.count; i++)
            sweep.carried[i] = emit_bits(g->e, type_of(g->e, scan->results[i]->dtype, point.lanes), 0);
        if (scan->fold.combine != COMBINE_CUSTOM) sweep.carried[0] = scan_identity(g, &fold, point.lanes);
    }
    sweep_inputs(g, &fold, &point, &sweep);
    close_loops(g, &nest, NULL);
}
