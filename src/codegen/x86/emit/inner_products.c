// A product with its vectors along k, which are summed across their lanes at the end.
#include "codegen/x86/emit/products.h"

enum { MAX_PARTS = 4 };

static Point depth_point(const Multiplication *m, int side, int index, const Point *along) {
    Point point = side == LEFT ? point_at(m->rows[index], along->at[0], 1, along->lanes)
                               : point_at(along->at[0], m->columns[index], 0, along->lanes);
    point.mask = along->mask;
    return point;
}

// The native vectors of one row or column, for one round.
static void depth_parts(Generator *g, const Multiplication *m, int side, int index, const Point *along,
                        Reg *parts) {
    const Product *product = m->product;
    const Buffer *left = buffer_of(g, m->dot->operands[LEFT]);
    Point point = depth_point(m, side, index, along);
    int width = product->lanes * product->group;
    if (product->lookup && side == RIGHT && !along->mask) {
        point = leaf_point(g, m->dot, &point, op_result(product->lookup));
        look_up_parts(g, product->lookup, &point, m->tables[index], parts);
        return;
    }
    Reg x = element_vector(g, m->dot->operands[side], &point);
    // A shuffled left side is already padded with zeros.
    if (along->mask && !(product->lookup && side == LEFT))
        x = emit_select(g->e, along->mask, x, emit_bits(g->e, x->type, 0));
    if (product->lookup && side == RIGHT) x = emit_shuffle(g->e, x, NULL, point.lanes, left->order);
    for (int first = 0; first < point.lanes; first += width) *parts++ = emit_slice(g->e, x, first, width);
}

static void multiply_vectors(Generator *g, const Point *point, int slot, Reg *sums, void *data) {
    const Multiplication *m = data;
    const Product *product = m->product;
    int rows = product->rows, columns = product->columns;
    int parts = point->lanes / (product->lanes * product->group);
    for (int i = 0; slot == 0 && i < (product->streamed == LEFT ? rows : columns); i++) {
        Point streamed = depth_point(m, product->streamed, i, point);
        emit_prefetches(g, &streamed);
    }
    if (slot) finish_sums(g, product->chains * rows * columns, sums);
    Reg lefts[MAX_ROWS][MAX_PARTS], right[MAX_PARTS];
    for (int i = 0; i < rows; i++) depth_parts(g, m, LEFT, i, point, lefts[i]);
    for (int j = 0; j < columns; j++) {
        depth_parts(g, m, RIGHT, j, point, right);
        for (int part = 0; part < parts; part++) {
            int chain = (slot * parts + part) % product->chains;
            for (int i = 0; i < rows; i++) {
                Reg *sum = &sums[(chain * rows + i) * columns + j];
                *sum = multiply_add(g, m, lefts[i][part], right[part], *sum);
            }
        }
    }
}

// Halves the lanes that each of the sums in a and b takes up, and puts them all in one vector.
static Reg fold_pair(Emitter *e, Reg a, Reg b, int width) {
    int count = a->type->lanes / (b ? 1 : 2), low[MAX_LANES], high[MAX_LANES];
    for (int lane = 0; lane < count; lane++) {
        low[lane] = lane / (width / 2) * width + lane % (width / 2);
        high[lane] = low[lane] + width / 2;
    }
    return emit_add(e, emit_shuffle(e, a, b, count, low), emit_shuffle(e, a, b, count, high));
}

// A vector of the sums of the lanes of `count` vectors, a power of two.
static Reg sum_lanes(Emitter *e, int count, Reg *sums) {
    for (int width = sums[0]->type->lanes; width > 1; width /= 2, count = (count + 1) / 2)
        for (int i = 0; i < count; i += 2)
            sums[i / 2] = fold_pair(e, sums[i], count > 1 ? sums[i + 1] : NULL, width);
    return sums[0];
}

// Four neighbours are written together. Past the last column they fall in the buffer's padding.
static void write_inner_products(Generator *g, const Multiplication *m, Reg *sums) {
    int columns = m->product->columns, count = m->product->rows * columns;
    int lanes = columns == 4 ? 4 : 0, step = lanes ? lanes : 1;
    Point points[MAX_ROWS * MAX_COLUMNS];
    for (int i = 0; i < count; i += step) {
        Reg sum = sum_lanes(g->e, step, sums + i);
        sums[i / step] = lanes ? sum : emit_extract(g->e, sum, 0);
        points[i / step] =
            point_at(m->rows[i / columns], m->columns[i % columns], lanes ? 1 : NO_AXIS, lanes);
    }
    write_with_addend(g, m->dot, count / step, points, sums);
}

void emit_inner_products(Generator *g, Multiplication *m) {
    Emitter *e = g->e;
    int rows = m->product->rows, columns = m->product->columns, count = m->product->chains * rows * columns;
    Reg sums[MAX_ROWS * MAX_COLUMNS];
    Point along = point_at(NULL, NULL, 0, m->product->stride);
    Loop *column_loop = emit_for(e, emit_i64(e, 0), m->column_count, emit_i64(e, columns), 0, NULL);
    clamp_indices(e, loop_index(column_loop), m->column_count, columns, m->columns);
    for (int j = 0; m->product->stages_tables && j < columns; j++) {
        Point first = point_at(emit_i64(e, 0), m->columns[j], 0, along.lanes);
        m->tables[j] = stage_tables(g, m->product->lookup,
                                    leaf_point(g, m->dot, &first, op_result(m->product->lookup)), j);
    }
    Loop *row_loop = emit_for(e, emit_i64(e, 0), m->row_count, emit_i64(e, rows), 0, NULL);
    clamp_indices(e, loop_index(row_loop), m->row_count, rows, m->rows);
    for (int i = 0; i < rows + columns; i++) {
        Point point = depth_point(m, i < rows ? LEFT : RIGHT, i < rows ? i : i - rows, &along);
        hoist_elements(g, m->dot->operands[i < rows ? LEFT : RIGHT], &point);
    }
    clear_sums(g, m, count, sums);
    sweep_axis(
        g, m->dot->operands[LEFT]->shape.lengths[1], along,
        &(Sweep){multiply_vectors, m, step_of(g->schedule, m->dot)->unroll, count, sums, false, false});
    for (int i = count - 1; i >= rows * columns; i--)
        sums[i - rows * columns] = emit_add(e, sums[i - rows * columns], sums[i]);
    write_inner_products(g, m, sums);
    emit_end_loop(e, row_loop, NULL);
    emit_end_loop(e, column_loop, NULL);
}
