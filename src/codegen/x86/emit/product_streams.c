// A product of few rows. A few rows of the right side are read together, each from end to end, as memory
// likes.
#include "codegen/x86/emit/products.h"

// Takes one row of the right side, or a pair side by side.
static void stream_row(Generator *g, const Multiplication *m, Point point, const Reg *steps, Reg *sums) {
    Emitter *e = g->e;
    int group = m->product->group, lanes = m->product->lanes, columns = point.lanes / lanes, picks[MAX_LANES];
    Reg rights[2];
    for (int i = 0; i < group; i++) {
        point.at[0] = steps[i];
        rights[i] = element_vector(g, m->dot->operands[RIGHT], &point);
    }
    for (int j = 0; j < columns; j++) {
        for (int lane = 0; lane < group * lanes; lane++)
            picks[lane] = j * lanes + lane / group + lane % group * point.lanes;
        Reg right = emit_shuffle(e, rights[0], rights[group - 1], group * lanes, picks);
        for (int i = 0; i < m->product->rows; i++) {
            Point at = group > 1 ? point_at(m->rows[i], steps[0], 1, group)
                                 : point_at(m->rows[i], steps[0], NO_AXIS, 0);
            Reg left = element_vector(g, m->dot->operands[LEFT], &at);
            if (group > 1) left = emit_splat(e, emit_bitcast(e, left, type_int(e, 32)), lanes);
            sums[i * columns + j] = multiply_add(g, m, left, right, sums[i * columns + j]);
        }
    }
}

static void fetch_streamed_rows(Generator *g, const Multiplication *m, Point point) {
    const Step *step = step_of(g->schedule, m->dot);
    const Op *gathered = step->gathered.load;
    for (int k = 0; k < STREAMED_ROWS; k++) {
        point.at[0] = m->steps[k];
        // Several rows may come from one packed row in memory.
        FOR_EACH(run, step->prefetches)
            if (k % (1 << run->shifts[0]) == 0) prefetch_run(g, run, &point);
        if (!gathered) continue;
        Reg bytes =
            emit_lshr_int(g->e, emit_mul_int(g->e, point.at[1], dtype_bits(op_result(gathered)->dtype)), 3);
        emit_prefetch(g, emit_offset(g->e, m->rows_ahead[k], bytes), false);
    }
}

// Written out, the rows share whatever a group of them has in common: a packed word, a scale.
static void stream_vector(Generator *g, const Point *point, int slot, Reg *carried, void *data) {
    (void)slot, (void)carried;
    Emitter *e = g->e;
    const Multiplication *m = data;
    const Product *product = m->product;
    int columns = point->lanes / product->lanes, count = product->rows * columns;
    Reg sums[MAX_ROWS * MAX_COLUMNS];
    Point points[MAX_ROWS * MAX_COLUMNS];
    for (int i = 0; i < count; i++) {
        points[i] = point_at(m->rows[i / columns],
                             emit_add_int(e, point->at[1], (int64_t)(i % columns) * product->lanes), 1,
                             product->lanes);
        sums[i] = read_buffer(g, m->result, &points[i]);
    }
    if (!point->mask && columns == product->columns && !m->is_rest) {
        fetch_streamed_rows(g, m, *point);
        for (int k = 0; k < STREAMED_ROWS; k += product->group) stream_row(g, m, *point, m->steps + k, sums);
    } else {
        Loop *loop = emit_for(e, m->first_step, m->last_step, emit_i64(e, product->group), count, sums);
        Point row = *point;
        row.at[0] = loop_index(loop);
        emit_prefetches(g, &row);
        stream_row(g, m, row, (Reg[]){row.at[0], emit_add_int(e, row.at[0], 1)}, sums);
        emit_end_loop(e, loop, sums);
    }
    for (int i = 0; i < count; i++) write_buffer(g, m->result, &points[i], sums[i]);
}

static void stream_steps(Generator *g, Multiplication *m, Reg first, Reg end) {
    Emitter *e = g->e;
    Loop *loop = emit_for(e, first, end, emit_i64(e, STREAMED_ROWS), 0, NULL);
    m->first_step = loop_index(loop);
    m->last_step = m->is_rest ? end : emit_add_int(e, m->first_step, STREAMED_ROWS);
    int known = g->known.count;
    Point point = point_at(NULL, emit_i64(e, 0), 1, m->product->lanes);
    // LLVM cannot take the loads of gathered rows' indices out of a loop that may not run.
    for (int k = 0; !m->is_rest && k < STREAMED_ROWS; k++) {
        point.at[0] = m->steps[k] = emit_add_int(e, m->first_step, k);
        if (!step_of(g->schedule, m->dot)->gathered.load) continue;
        hoist_elements(g, m->dot->operands[RIGHT], &point);
        m->rows_ahead[k] = gathered_row_ahead(g, point);
    }
    Sweep sweep = {
        .body = stream_vector, .data = m, .unroll = m->is_rest ? 1 : m->product->columns, .widens = true};
    Loop *passes = NULL;
    if (m->product->has_passes) {
        passes = emit_for(e, emit_i64(e, 0), m->row_count, emit_i64(e, m->product->rows), 0, NULL);
        clamp_indices(e, loop_index(passes), m->row_count, m->product->rows, m->rows);
    }
    sweep_axis(g, op_result(m->dot)->shape.lengths[1], point, &sweep);
    if (passes) emit_end_loop(e, passes, NULL);
    emit_end_loop(e, loop, NULL);
    g->known.count = known;
}

void emit_stream(Generator *g, Multiplication *m) {
    Emitter *e = g->e;
    emit_copy(g, m->dot->operands[ADDEND], m->result);
    Branch *branch = emit_if(e, emit_compare_int(e, CMP_GT, m->row_count, 0));
    clamp_indices(e, emit_i64(e, 0), m->row_count, m->product->rows, m->rows);
    Sym *depth = m->dot->operands[LEFT]->shape.lengths[1];
    Reg whole = emit_and_int(e, m->depth, -STREAMED_ROWS);
    if (sym_capacity(depth) >= STREAMED_ROWS) stream_steps(g, m, emit_i64(e, 0), whole);
    m->is_rest = true;
    if (!prove_multiple(depth, STREAMED_ROWS)) stream_steps(g, m, whole, m->depth);
    emit_end_if(e, branch, NULL);
}
