// A product in register blocks, with a packed right side.
//
// A block that overhangs the last row repeats that row, so edges need no code of their own. Columns beyond
// the last whole panel go one vector at a time.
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

static Reg row_in_place(Generator *g, Value *left, Point point) {
    int axis = 1, unproved;
    Op *load = rows_in_place(g->schedule, left, &axis, &unproved);
    for (Op *op = left->op; op != load; op = op->operands[0]->op) point = remap_point(op, &point);
    Place place = locate(g, load, &point);
    Reg address = place_address(g, &place, left->dtype);
    if (reg_equals(place.valid, 1)) return address;
    size_t bytes = (size_t)(capacity_of(left, 1) * dtype_bytes(left->dtype));
    return emit_select(g->e, place.valid, address,
                       emit_table(g->e, context_alloc(g->func->context, bytes), bytes, CACHE_LINE, 0));
}

static Reg row_address(Generator *g, const Multiplication *m, Reg row) {
    Value *left = m->dot->operands[LEFT];
    Point point = point_at(row, emit_i64(g->e, 0), NO_AXIS, 0);
    if (!buffer_of(g, left)) return row_in_place(g, left, point);
    Reg copied = buffer_address(g, buffer_of(g, left), point.at);
    if (!m->rows_are_inside) return copied;
    return emit_select(g->e, m->rows_are_inside, row_in_place(g, left->op->operands[0], point), copied);
}

// The rows of the next block are shared out among this block's panels, to be fetched during their loops.
static int rows_to_fetch(Generator *g, const Multiplication *m, Reg column, Reg *addresses) {
    Emitter *e = g->e;
    const Product *product = m->product;
    int64_t width = (int64_t)product->columns * product->lanes;
    for (int i = 0; i < product->fetched_rows; i++) {
        Reg turn = emit_add_int(
            e, emit_mul_int(e, emit_udiv(e, column, emit_i64(e, width)), product->fetched_rows), i);
        Reg row =
            emit_add(e, m->rows[0],
                     emit_add_int(e, emit_smin(e, turn, emit_i64(e, product->rows - 1)), product->rows));
        addresses[i] = conceal(g, row_address(g, m, emit_smin(e, row, emit_add_int(e, m->row_count, -1))));
    }
    return product->fetched_rows;
}

// Successive blocks of rows take turns at the two halves of a panel.
static void fetch_right_side(Generator *g, const Multiplication *m, Reg k, Reg column, int columns) {
    Emitter *e = g->e;
    if (!step_of(g->schedule, m->dot)->prefetches.count) return;
    int half = (columns + 1) / 2 * m->product->lanes;
    Reg turn = emit_and_int(e, emit_udiv(e, m->rows[0], emit_i64(e, m->product->rows)), 1);
    for (int i = 0; i < m->product->group; i++) {
        Point point =
            point_at(emit_add_int(e, k, i), emit_add(e, column, emit_mul_int(e, turn, half)), 1, half);
        emit_prefetches(g, &point);
    }
}

static void multiply_block(Generator *g, const Multiplication *m, Reg column, int columns) {
    Emitter *e = g->e;
    const Product *product = m->product;
    Buffer *packed = buffer_of(g, m->dot->operands[RIGHT]);
    int count = product->rows * columns;
    int64_t bytes = dtype_bytes(packed->value->dtype), vector_bytes = 4L * g->schedule->lanes;
    Reg sums[MAX_ROWS * MAX_COLUMNS], rights[MAX_COLUMNS];
    Point points[MAX_ROWS * MAX_COLUMNS];
    for (int i = 0; i < count; i++) {
        points[i] =
            point_at(m->rows[i / columns], emit_add_int(e, column, (int64_t)(i % columns) * product->lanes),
                     1, product->lanes);
        if (i % columns * vector_bytes % CACHE_LINE == 0) fetch_sums(g, m, points[i].at[0], points[i].at[1]);
    }
    clear_sums(g, m, count, sums);
    Reg panel = buffer_address(g, packed, (Reg[]){emit_i64(e, 0), column});
    Reg fetched[MAX_ROWS];
    int known = g->known.count, fetched_count = rows_to_fetch(g, m, column, fetched);
    g->known.count = known;
    Loop *loop = emit_for(e, emit_i64(e, 0), m->depth, emit_i64(e, product->group), count, sums);
    Reg k = loop_index(loop), right = emit_offset(e, panel, emit_mul_int(e, k, packed->panel * bytes));
    for (int i = 0; i < fetched_count; i++)
        emit_prefetch(g, emit_offset(e, fetched[i], emit_mul_int(e, k, bytes)), false);
    fetch_right_side(g, m, k, column, columns);
    Type type = product->group > 1 ? type_of(e, DT_I32, product->lanes) : m->sum_type;
    for (int j = 0; j < columns; j++)
        rights[j] =
            emit_load(e, type, emit_offset_int(e, right, j * vector_bytes), ALIGNED((int)vector_bytes));
    for (int i = 0; i < product->rows; i++) {
        Reg left = emit_load(e, type->element, emit_offset(e, m->row_addresses[i], emit_mul_int(e, k, bytes)),
                             ALIGNED(1));
        left = emit_splat(e, left, product->lanes);
        for (int j = 0; j < columns; j++)
            sums[i * columns + j] = multiply_add(g, m, left, rights[j], sums[i * columns + j]);
    }
    emit_end_loop(e, loop, sums);
    write_with_addend(g, m->dot, count, points, sums);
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

void emit_blocks(Generator *g, Multiplication *m) {
    Emitter *e = g->e;
    Op *copy = defined_by(m->dot->operands[LEFT], OP_REMAP);
    if (copy && step_of(g->schedule, copy)->is_fallback)
        m->rows_are_inside = rows_are_inside(g, copy->operands[0]);
    Loop *loop = emit_for(e, emit_i64(e, 0), m->row_count, emit_i64(e, m->product->rows), 0, NULL);
    clamp_indices(e, loop_index(loop), m->row_count, m->product->rows, m->rows);
    for (int i = 0; i < m->product->rows; i++)
        m->row_addresses[i] = conceal(g, row_address(g, m, m->rows[i]));
    int64_t width = (int64_t)m->product->columns * m->product->lanes;
    Loop *panels = emit_for(e, emit_i64(e, 0), m->column_count, emit_i64(e, width), 0, NULL);
    enter_block(g, m, m->rows[0], loop_index(panels));
    multiply_panel(g, m, loop_index(panels));
    store_finished(g, m, m->rows[0],
                   emit_smin(e, emit_add_int(e, m->rows[0], m->product->rows), m->row_count),
                   loop_index(panels));
    emit_end_loop(e, panels, NULL);
    emit_end_loop(e, loop, NULL);
}
