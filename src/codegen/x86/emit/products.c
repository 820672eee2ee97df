// The three forms of a product: see schedule/products.c.
//
// A block that overhangs the last row repeats that row, so edges need no code of their own. Columns beyond
// the last whole panel go one vector at a time.
#include "codegen/x86/emit/generator.h"

enum { MAX_ROWS = 8, MAX_COLUMNS = 8 };

typedef struct Multiplication {
    Op *dot;
    const Product *product;
    Buffer *result;
    Type sum_type;
    Reg row_count, column_count, depth;
    Reg rows[MAX_ROWS];
    Reg row_addresses[MAX_ROWS]; // blocks
    Reg rows_are_inside;         // blocks whose left side is copied only if they are not
    Reg columns[MAX_COLUMNS];    // inner products
    Reg first_step, last_step;   // streams
    Reg steps[STREAMED_ROWS], rows_ahead[STREAMED_ROWS];
    bool is_rest; // of fewer than STREAMED_ROWS steps
} Multiplication;

static Reg multiply_add(Generator *g, const Multiplication *m, Reg left, Reg right, Reg sum) {
    Emitter *e = g->e;
    const Product *product = m->product;
    if (product->multiplier == MULTIPLY_PLAIN)
        return sum->type->kind == TYPE_FLOAT ? emit_fma(e, left, right, sum)
                                             : emit_add(e, sum, emit_mul(e, left, right));
    Type element =
        product->multiplier == MULTIPLY_BF16_PAIRS ? type_bfloat(e) : type_int(e, 32 / product->group);
    left = emit_bitcast(e, left, type_vector(e, element, product->lanes * product->group));
    right = emit_bitcast(e, right, left->type);
    if (product->multiplier == MULTIPLY_BF16_PAIRS)
        return emit_intrinsic(e, "llvm.x86.avx512bf16.dpbf16ps.512", sum->type, REGS(sum, right, left));
    if (product->multiplier == MULTIPLY_I16_PAIRS) {
        const char *name = g->is_wide ? "llvm.x86.avx512.pmaddw.d.512" : "llvm.x86.avx2.pmadd.wd";
        return emit_add(e, sum, emit_intrinsic(e, name, sum->type, REGS(left, right)));
    }
    bool left_is_signed = dtype_is_signed(m->dot->operands[LEFT]->dtype);
    return emit_intrinsic(e, g->is_wide ? "llvm.x86.avx512.vpdpbusd.512" : "llvm.x86.avx512.vpdpbusd.256",
                          sum->type, REGS(sum, left_is_signed ? right : left, left_is_signed ? left : right));
}

static Point point_at(Reg first, Reg second, int axis, int lanes) {
    return (Point){.at = {first, second}, .axis = axis, .lanes = lanes};
}

// Indices from `first` that stop at the last one.
static void clamp_indices(Emitter *e, Reg first, Reg end, int count, Reg *indices) {
    indices[0] = first;
    for (int i = 1; i < count; i++)
        indices[i] = emit_smin(e, emit_add_int(e, first, i), emit_add_int(e, end, -1));
}

static void clear(Generator *g, const Multiplication *m, int count, Reg *sums) {
    for (int i = 0; i < count; i++) sums[i] = emit_bits(g->e, m->sum_type, 0);
}

// Every addend is read before any result is written, since they may share a buffer and rows may repeat.
void write_with_addend(Generator *g, Op *dot, int count, const Point *points, Reg *sums) {
    int known = g->known.count;
    for (int i = 0; i < count; i++) {
        Reg addend = element(g, dot->operands[ADDEND], &points[i]);
        if (!addend->is_constant || addend->bits)
            sums[i] = emit_binary(&g->math, FN_ADD, op_result(dot)->dtype, addend, sums[i]);
    }
    for (int i = 0; i < count; i++) write_buffer(g, buffer_of(g, op_result(dot)), &points[i], sums[i]);
    g->known.count = known;
}

// Blocks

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
        if (i % columns * vector_bytes % CACHE_LINE == 0)
            emit_prefetch(g, buffer_address(g, m->result, points[i].at), false);
    }
    clear(g, m, count, sums);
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

static void store_block(Generator *g, const Multiplication *m, Reg column, int64_t width) {
    Emitter *e = g->e;
    const Accumulation *accumulation = &step_of(g->schedule, m->dot)->accumulation;
    if (!accumulation->store) return;
    Branch *branch = emit_if(e, is_last_round(g, accumulation->loops));
    Reg ends[] = {emit_smin(e, emit_add_int(e, m->rows[0], m->product->rows), m->row_count),
                  emit_smin(e, emit_add_int(e, column, width), m->column_count)};
    emit_block_store(g, accumulation->store, (Reg[]){m->rows[0], column}, ends);
    emit_end_if(e, branch, NULL);
}

static void emit_blocks(Generator *g, Multiplication *m) {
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
    multiply_panel(g, m, loop_index(panels));
    store_block(g, m, loop_index(panels), width);
    emit_end_loop(e, panels, NULL);
    emit_end_loop(e, loop, NULL);
}

// Streams. A few rows of the right side are read together, each from end to end, as memory likes.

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
    const Op *gathered = step_of(g->schedule, m->dot)->gathered.load;
    for (int k = 0; k < STREAMED_ROWS; k += m->product->shared_rows) {
        point.at[0] = m->steps[k];
        prefetch_runs(g, &point);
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
    sweep_axis(g, op_result(m->dot)->shape.lengths[1], point, &sweep);
    emit_end_loop(e, loop, NULL);
    g->known.count = known;
}

static void emit_stream(Generator *g, Multiplication *m) {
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

// Inner products

static Point depth_point(const Multiplication *m, int side, int index, const Point *along) {
    Point point = side == LEFT ? point_at(m->rows[index], along->at[0], 1, along->lanes)
                               : point_at(along->at[0], m->columns[index], 0, along->lanes);
    point.mask = along->mask;
    return point;
}

static Reg depth_vector(Generator *g, const Multiplication *m, int side, int index, const Point *along) {
    Point point = depth_point(m, side, index, along);

    Reg x = element_vector(g, m->dot->operands[side], &point);
    return along->mask ? emit_select(g->e, along->mask, x, emit_bits(g->e, x->type, 0)) : x;
}

static Reg depth_part(Generator *g, const Multiplication *m, Reg x, int first) {
    x = emit_slice(g->e, x, first, m->product->lanes * m->product->group);
    return m->product->shuffles ? in_lookup_order(g, x) : x;
}

static void multiply_vectors(Generator *g, const Point *point, int slot, Reg *sums, void *data) {
    const Multiplication *m = data;
    int rows = m->product->rows, columns = m->product->columns, width = m->product->lanes * m->product->group;
    for (int i = 0; slot == 0 && i < (m->product->streamed == LEFT ? rows : columns); i++) {
        Point streamed = depth_point(m, m->product->streamed, i, point);
        emit_prefetches(g, &streamed);
    }
    // Or LLVM would put the whole round's loads first, and run out of registers.
    for (int i = 0; slot && i < rows * columns; i++)
        sums[i] = emit_asm(g->e, "", "=v,0", ASM_SIDE_EFFECTS, sums[i]->type, REGS(sums[i]));
    Reg lefts[MAX_ROWS];
    for (int i = 0; i < rows; i++) lefts[i] = depth_vector(g, m, LEFT, i, point);
    for (int j = 0; j < columns; j++) {
        Reg right = depth_vector(g, m, RIGHT, j, point);
        for (int first = 0; first < point->lanes; first += width)
            for (int i = 0; i < rows; i++)
                sums[i * columns + j] = multiply_add(g, m, depth_part(g, m, lefts[i], first),
                                                     depth_part(g, m, right, first), sums[i * columns + j]);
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

static void emit_inner_products(Generator *g, Multiplication *m) {
    Emitter *e = g->e;
    int rows = m->product->rows, columns = m->product->columns, count = rows * columns;
    Reg sums[MAX_ROWS * MAX_COLUMNS];
    Point along = point_at(NULL, NULL, 0, m->product->stride);
    Loop *column_loop = emit_for(e, emit_i64(e, 0), m->column_count, emit_i64(e, columns), 0, NULL);
    Loop *row_loop = emit_for(e, emit_i64(e, 0), m->row_count, emit_i64(e, rows), 0, NULL);
    clamp_indices(e, loop_index(row_loop), m->row_count, rows, m->rows);
    clamp_indices(e, loop_index(column_loop), m->column_count, columns, m->columns);
    for (int i = 0; i < rows + columns; i++) {
        Point point = depth_point(m, i < rows ? LEFT : RIGHT, i < rows ? i : i - rows, &along);
        hoist_elements(g, m->dot->operands[i < rows ? LEFT : RIGHT], &point);
    }
    clear(g, m, count, sums);
    sweep_axis(g, m->dot->operands[LEFT]->shape.lengths[1], along,
               &(Sweep){multiply_vectors, m, step_of(g->schedule, m->dot)->unroll, count, sums, false});
    write_inner_products(g, m, sums);
    emit_end_loop(e, row_loop, NULL);
    emit_end_loop(e, column_loop, NULL);
}

void emit_product(Generator *g, Op *dot) {
    const Product *product = &step_of(g->schedule, dot)->product;
    Multiplication m = {.dot = dot,
                        .product = product,
                        .result = buffer_of(g, op_result(dot)),
                        .sum_type = type_of(g->e, op_result(dot)->dtype, product->lanes),
                        .row_count = emit_length(g, op_result(dot)->shape.lengths[0]),
                        .column_count = emit_length(g, op_result(dot)->shape.lengths[1]),
                        .depth = emit_length(g, dot->operands[LEFT]->shape.lengths[1])};
    PUSH(g->func->context, g->kernel->notes, describe_product(g->func->context, product));
    if (product->form == PRODUCT_BLOCKS)
        emit_blocks(g, &m);
    else if (product->form == PRODUCT_TILES)
        emit_tile_product(g, dot);
    else if (product->form == PRODUCT_STREAM)
        emit_stream(g, &m);
    else
        emit_inner_products(g, &m);
}
