// A product in register blocks, with a packed right side.
//
// A block that overhangs the last row repeats that row into its buffer's padding, so edges need no code of
// their own. Columns beyond the last whole panel go one vector at a time.
#include "codegen/x86/emit/products.h"

Reg rows_are_inside(Generator *g, Value *left) {
    Emitter *e = g->e;
    int axis = 1, index, known = g->known.count;
    Op *load = rows_in_place(g->schedule, left, &axis, &index);
    Point start = origin(g, NO_AXIS);
    Reg first = element(g, access_indices(load)[index], &start);
    Reg length = emit_length(g, access_source(load)->shape.lengths[index]);
    g->known.count = known;
    return emit_and(
        e, emit_compare(e, CMP_ULE, first, length),
        emit_compare(e, CMP_LE, emit_length(g, left->shape.lengths[1]), emit_sub(e, length, first)));
}

Reg row_of_zeros(Generator *g, const Multiplication *m) {
    Value *left = m->dot->operands[LEFT];
    size_t bytes = (size_t)round_up(capacity_of(left, 1) * dtype_bytes(left->dtype), CACHE_LINE);
    return emit_table(g->e, context_alloc(g->func->context, bytes), bytes, CACHE_LINE, 0);
}

static Reg row_in_place(Generator *g, const Multiplication *m, Value *left, Point point) {
    int axis = 1, unproved;
    Op *load = m->product->left_stride ? left->op : rows_in_place(g->schedule, left, &axis, &unproved);
    for (Op *op = left->op; op != load; op = op->operands[0]->op) point = remap_point(op, &point);
    if (point.axis == NO_AXIS) point = scalar_point(&point);
    return addresses_of_lanes(g, load, &point, row_of_zeros(g, m));
}

Reg row_addresses(Generator *g, const Multiplication *m, Point point) {
    Emitter *e = g->e;
    Value *left = m->dot->operands[LEFT];
    Buffer *buffer = buffer_of(g, left);
    if (!buffer) return row_in_place(g, m, left, point);
    Reg copied = buffer_address(g, buffer, point.at);
    if (point.lanes)
        copied = emit_offset(e, copied,
                             emit_mul_int(e, lane_numbers(g, type_int(e, 64), point.lanes),
                                          buffer->strides[0] * dtype_bytes(left->dtype)));
    if (!m->rows_are_inside) return copied;
    return emit_select(e, m->rows_are_inside,
                       emit_splat(e, row_in_place(g, m, left->op->operands[0], point), point.lanes), copied);
}

// `round` is in the queue, or NULL if there is none.
static Reg row_address(Generator *g, const Multiplication *m, Reg round, Reg row) {
    if (round) return queued_row(g, round, row);
    return conceal(g, row_addresses(g, m, point_at(row, emit_i64(g->e, 0), NO_AXIS, 0)));
}

// The rows of the next block are shared out among this block's panels, to be fetched during their loops.
static void rows_to_fetch(Generator *g, const Multiplication *m, Reg round, Reg column, Reg *addresses) {
    Emitter *e = g->e;
    const Product *product = m->product;
    int64_t width = (int64_t)product->columns * product->lanes;
    int known = g->known.count;
    for (int i = 0; i < product->fetched_rows; i++) {
        Reg turn = emit_add_int(
            e, emit_mul_int(e, emit_udiv(e, column, emit_i64(e, width)), product->fetched_rows), i);
        Reg row =
            emit_add(e, m->rows[0],
                     emit_add_int(e, emit_smin(e, turn, emit_i64(e, product->rows - 1)), product->rows));
        addresses[i] =
            row_address(g, m, round, round ? row : emit_smin(e, row, emit_add_int(e, m->row_count, -1)));
    }
    g->known.count = known;
}

// The blocks of rows take turns at the rows of the right side's next tile, so that memory is never idle.
void fetch_right_side(Generator *g, const Multiplication *m, Reg row, Point first, Reg depth) {
    Emitter *e = g->e;
    if (!step_of(g->schedule, m->dot)->prefetches.count) return;
    Reg turn = emit_udiv(e, row, emit_i64(e, m->product->rows));
    Loop *loop = emit_for(e, turn, depth, count_of(e, m->row_count, m->product->rows), 0, NULL);
    first.at[0] = emit_add(e, first.at[0], loop_index(loop));
    emit_prefetches(g, &first);
    emit_end_loop(e, loop, NULL);
}

typedef struct RegisterBlock {
    Reg column;
    int columns;
    Reg lefts[MAX_ROWS];
    Reg carried[MAX_ROWS * MAX_COLUMNS + 1]; // the sums, and then the place in the right side's panel
} RegisterBlock;

// With `is_half`, only the first of a pair exists on the left.
static void multiply_step(Generator *g, const Multiplication *m, RegisterBlock *block, Reg k, bool is_half) {
    Emitter *e = g->e;
    const Product *product = m->product;
    const Buffer *packed = buffer_of(g, m->dot->operands[RIGHT]);
    int64_t bytes = dtype_bytes(packed->value->dtype), vector_bytes = 4L * g->schedule->lanes;
    Reg *sums = block->carried, rights[MAX_COLUMNS];
    Reg right =
        emit_offset(e, sums[product->rows * block->columns], emit_mul_int(e, k, packed->panel * bytes));
    Type type = product->group > 1 ? type_of(e, DT_I32, product->lanes) : m->sum_type;
    for (int j = 0; j < block->columns; j++)
        rights[j] =
            emit_load(e, type, emit_offset_int(e, right, j * vector_bytes), ALIGNED((int)vector_bytes));
    Reg along =
        emit_mul_int(e, product->left_stride ? emit_mul(e, k, sym_reg(g, product->left_stride)) : k, bytes);
    for (int i = 0; i < product->rows; i++) {
        Reg address = emit_offset(e, block->lefts[i], along);
        Reg left = emit_splat(e, emit_load(e, is_half ? type_int(e, 16) : type->element, address, ALIGNED(1)),
                              product->lanes * (1 + is_half));
        if (is_half) left = emit_and_int(e, emit_bitcast(e, left, type), UINT16_MAX);
        for (int j = 0; j < block->columns; j++, sums++) *sums = multiply_add(g, m, left, rights[j], *sums);
    }
}

// `fetched` is the rows to prefetch meanwhile, or NULL.
static void multiply_steps(Generator *g, const Multiplication *m, RegisterBlock *block, Reg first, Reg end,
                           int unroll, const Reg *fetched) {
    Emitter *e = g->e;
    const Product *product = m->product;
    int count = product->rows * block->columns;
    int64_t bytes = dtype_bytes(m->dot->operands[RIGHT]->dtype), group = product->group;
    Loop *loop = emit_for(e, first, end, emit_i64(e, unroll * group), count, block->carried);
    for (int i = 0; fetched && i < product->fetched_rows; i++)
        emit_prefetch(g, emit_offset(e, fetched[i], emit_mul_int(e, loop_index(loop), bytes)), false);
    for (int slot = 0; slot < unroll; slot++) {
        if (slot) finish_sums(g, count, block->carried);
        multiply_step(g, m, block, emit_add_int(e, loop_index(loop), slot * group), false);
    }
    emit_end_loop(e, loop, block->carried);
}

// False unless the round is so short that it is written out.
static bool multiply_few_steps(Generator *g, const Multiplication *m, RegisterBlock *block) {
    const Buffer *packed = buffer_of(g, m->dot->operands[RIGHT]);
    int count = m->product->rows * block->columns;
    int64_t steps;
    if (m->product->group > 1 || !sym_constant(m->dot->operands[LEFT]->shape.lengths[1], &steps) ||
        steps < 1 || steps > TINY_AXIS)
        return false;
    for (int k = 0; k < steps; k++) {
        if (k) finish_sums(g, count, block->carried);
        multiply_step(g, m, block, emit_i64(g->e, k), false);
    }
    block->carried[count] = emit_offset_int(g->e, block->carried[count],
                                            steps * packed->panel * dtype_bytes(packed->value->dtype));
    return true;
}

static void multiply_round(Generator *g, const Multiplication *m, RegisterBlock *block, Reg round) {
    Emitter *e = g->e;
    const Product *product = m->product;
    const Buffer *packed = buffer_of(g, m->dot->operands[RIGHT]);
    int count = product->rows * block->columns;
    int64_t bytes = dtype_bytes(packed->value->dtype);
    Reg *carried = block->carried, fetched[MAX_ROWS], group = emit_i64(e, product->group);
    for (int i = 0; i < product->rows; i++)
        block->lefts[i] = round ? queued_row(g, round, emit_add_int(e, m->rows[0], i)) : m->row_addresses[i];
    if (multiply_few_steps(g, m, block)) return;
    rows_to_fetch(g, m, round, block->column, fetched);
    Reg depth = round ? queued_depth(g, round) : m->depth;
    Reg whole = product->ends_in_half ? emit_and_int(e, depth, -2) : depth;
    int unroll = block->columns == product->columns ? product->unroll : 1;
    Reg unrolled = unroll > 1 ? emit_and_int(e, depth, -(int64_t)unroll * product->group) : whole;
    multiply_steps(g, m, block, emit_i64(e, 0), unrolled, unroll, fetched);
    if (unroll > 1) multiply_steps(g, m, block, unrolled, whole, 1, NULL);
    if (product->ends_in_half) {
        Loop *loop = emit_for(e, whole, depth, group, count, carried);
        multiply_step(g, m, block, loop_index(loop), true);
        emit_end_loop(e, loop, carried);
    }
    if (round)
        carried[count] =
            emit_offset(e, carried[count],
                        emit_mul_int(e, padded_depth(e, depth, product->group), packed->panel * bytes));
}

static void multiply_block(Generator *g, const Multiplication *m, Reg column, int columns) {
    Emitter *e = g->e;
    const Product *product = m->product;
    int count = product->rows * columns;
    RegisterBlock block = {.column = column, .columns = columns};
    Reg row = conceal(g, m->rows[0]), rows[MAX_ROWS], places[MAX_COLUMNS];
    for (int i = 0; i < product->rows; i++) rows[i] = place_after(g, row, i);
    places[0] = conceal(g, column);
    for (int j = 1; j < columns; j++) places[j] = place_after(g, places[0], (int64_t)j * product->lanes);
    fetch_sums(g, m, rows[0], places[0], product->rows, columns);
    fetch_right_side(g, m, m->rows[0], point_at(emit_i64(e, 0), column, 1, columns * product->lanes),
                     m->depth);
    clear_sums(g, m, count, block.carried);
    block.carried[count] =
        buffer_address(g, buffer_of(g, m->dot->operands[RIGHT]), (Reg[]){emit_i64(e, 0), column});
    Loop *rounds =
        m->rounds ? emit_for(e, emit_i64(e, 0), m->rounds, emit_i64(e, 1), count + 1, block.carried) : NULL;
    multiply_round(g, m, &block, rounds ? queued_round(g, m->dot, loop_index(rounds)) : NULL);
    if (rounds) emit_end_loop(e, rounds, block.carried);
    Point points[MAX_ROWS * MAX_COLUMNS];
    for (int i = 0; i < count; i++)
        points[i] = point_at(rows[i / columns], places[i % columns], 1, product->lanes);
    Branch *skips = m->skips_buffer && columns == product->columns ? emit_if(e, m->skips_buffer) : NULL;
    if (skips) {
        store_sums(g, m, count, points, block.carried);
        emit_else(e, skips, 0, NULL);
    }
    for (int i = 0; i < count; i++) write_with_addend(g, m->dot, 1, &points[i], &block.carried[i]);
    if (skips) emit_end_if(e, skips, NULL);
}

static bool fills_its_panels(const Multiplication *m) {
    Sym *length = op_result(m->dot)->shape.lengths[1];
    int64_t count, lanes = m->product->lanes, width = m->product->columns * lanes;
    return width == lanes || prove_multiple(length, width) ||
           (sym_constant(length, &count) && round_up(count, lanes) % width == 0);
}

// A panel whose last vector has no column in it goes one vector at a time.
static void multiply_panel(Generator *g, const Multiplication *m, Reg column) {
    Emitter *e = g->e;
    int columns = m->product->columns, lanes = m->product->lanes;
    if (fills_its_panels(m)) {
        multiply_block(g, m, column, columns);
        return;
    }
    Branch *branch =
        emit_if(e, emit_compare(e, CMP_LT, emit_add_int(e, column, (columns - 1L) * lanes), m->column_count));
    multiply_block(g, m, column, columns);
    emit_else(e, branch, 0, NULL);
    Loop *loop = emit_for(e, column, m->column_count, emit_i64(e, lanes), 0, NULL);
    multiply_block(g, m, loop_index(loop), 1);
    emit_end_loop(e, loop, NULL);
    emit_end_if(e, branch, NULL);
}

static void multiply_blocks(Generator *g, Multiplication *m) {
    Emitter *e = g->e;
    Loop *loop = emit_for(e, emit_i64(e, 0), m->row_count, emit_i64(e, m->product->rows), 0, NULL);
    clamp_indices(e, loop_index(loop), m->row_count, m->product->rows, m->rows);
    for (int i = 0; !m->rounds && i < m->product->rows; i++)
        m->row_addresses[i] = row_address(g, m, NULL, m->rows[i]);
    int64_t width = (int64_t)m->product->columns * m->product->lanes;
    Loop *panels = emit_for(e, emit_i64(e, 0), m->column_count, emit_i64(e, width), 0, NULL);
    enter_block(g, m, m->rows[0], loop_index(panels));
    m->skips_buffer = can_skip_buffer(g, m, loop_index(panels));
    multiply_panel(g, m, loop_index(panels));
    store_finished(g, m, m->rows[0],
                   emit_smin(e, emit_add_int(e, m->rows[0], m->product->rows), m->row_count),
                   loop_index(panels));
    emit_end_loop(e, panels, NULL);
    emit_end_loop(e, loop, NULL);
}

void emit_blocks(Generator *g, Multiplication *m) {
    Op *copy = defined_by(m->dot->operands[LEFT], OP_REMAP);
    if (copy && step_of(g->schedule, copy)->is_fallback)
        m->rows_are_inside = rows_are_inside(g, copy->operands[0]);
    if (!step_of(g->schedule, m->dot)->accumulation.queue.depth) {
        multiply_blocks(g, m);
        return;
    }
    Branch *branch = emit_if(g->e, enqueue_round(g, m));
    multiply_blocks(g, m);
    empty_queue(g, m->dot, true);
    emit_end_if(g->e, branch, NULL);
}
