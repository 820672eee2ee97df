// Runs a loop with its tiles in registers, a block of vectors at a time: see schedule/held_loops.c. Every
// tile that is made inside it is inline, and those that it carries are known elements.
#include "codegen/x86/emit/generator.h"

VectorBlock vector_block(Generator *g, Point point, Reg start, int count, Reg end) {
    VectorBlock block = {
        .count = count, .columns = count, .points = NEW_ARRAY(g->func->context, Point, count)};
    for (int slot = 0; slot < count; slot++) {
        point.at[point.axis] = place_after(g, start, (int64_t)slot * point.lanes);
        if (end && slot == count - 1)
            point.mask = lanes_below(g, emit_sub(g->e, end, point.at[point.axis]), point.lanes);
        block.points[slot] = point;
    }
    return block;
}

const Point *enter_slot(Generator *g, const VectorBlock *block, int slot) {
    const Point *point = &block->points[slot];
    int column = slot % block->columns;
    g->follower = column ? (Follower){point->at[point->axis], block->points->at[point->axis],
                                      (int64_t)column * point->lanes}
                         : (Follower){0};
    return point;
}

static void bind_tiles(Generator *g, const VectorBlock *block, int count, Value *const *tiles,
                       const Reg *regs) {
    for (int i = 0; i < count; i++)
        for (int slot = 0; slot < block->count; slot++)
            PUSH(g->func->context, g->known,
                 (KnownElement){tiles[i], own_point(g, tiles[i], &block->points[slot]), *regs++});
}

static Reg *evaluate_tiles(Generator *g, const VectorBlock *block, int count, Value *const *tiles) {
    Reg *regs = NEW_ARRAY(g->func->context, Reg, count * block->count);
    for (int slot = 0; slot < block->count; slot++) {
        const Point *point = enter_slot(g, block, slot);
        for (int i = 0; i < count; i++) regs[i * block->count + slot] = element_vector(g, tiles[i], point);
    }
    g->follower = (Follower){0};
    return regs;
}

// A block that is clear of every edge takes a path of its own.
static Reg *evaluate_next(Generator *g, Op *loop, const VectorBlock *block) {
    Emitter *e = g->e;
    Value *const *tiles = block_yield(op_body(loop))->operands;
    const Point *first = block->points;
    start_row(g);
    for (int i = 0;
         block->count > 1 && !step_of(g->schedule, g->held)->held.vectors && i < loop->result_count; i++)
        hoist_elements(g, tiles[i], first);
    g->interior.is_open = false;
    if (!g->interior.edges.count) return evaluate_tiles(g, block, loop->result_count, tiles);
    Reg start = first->at[first->axis], end = emit_add_int(e, start, (int64_t)block->count * first->lanes);
    Branch *branch = emit_if(e, emit_and(e, emit_compare(e, CMP_LE, g->interior.low, start),
                                         emit_compare(e, CMP_LE, end, g->interior.high)));
    int known = g->known.count;
    g->interior.is_entered = true;
    emit_else(e, branch, loop->result_count * block->count,
              evaluate_tiles(g, block, loop->result_count, tiles));
    g->interior.is_entered = false;
    g->known.count = known;
    Reg *next = evaluate_tiles(g, block, loop->result_count, tiles);
    emit_end_if(e, branch, next);
    g->known.count = known;
    return next;
}

static void fetch_rows(Generator *g, Op *loop, const VectorBlock *block) {
    FOR_EACH(load, step_of(g->schedule, loop)->held.fetched) {
        DType dtype = op_result(*load)->dtype;
        Point first = scalar_point(block->points);
        Place place = locate(g, *load, &first);
        Reg address = place_address(g, &place, dtype);
        int bytes = block->count * block->points->lanes * dtype_bits(dtype) / 8;
        for (int byte = 0; byte < bytes; byte += CACHE_LINE)
            emit_prefetch(g, emit_offset_int(g->e, address, byte), false);
    }
}

// `regs` has the first values, and is left with the last.
static void run_loop(Generator *g, Op *loop, const VectorBlock *block, Reg *regs) {
    Emitter *e = g->e;
    Domain *domain = loop->loop.domains[0];
    int known = g->known.count, count = loop->result_count * block->count;
    Loop *trips = emit_for(e, emit_i64(e, 0), emit_trips(g, domain), emit_i64(e, 1), count, regs);
    enter_domain(g, domain, loop_index(trips));
    bind_tiles(g, block, loop->result_count, op_body(loop)->arguments, regs);
    Point scalar = origin(g, NO_AXIS);
    FOR_EACH_OP(op, op_body(loop)) {
        if (op->code == OP_LOOP) {
            Reg *inner = evaluate_tiles(g, block, op->result_count, op->operands);
            run_loop(g, op, block, inner);
            bind_tiles(g, block, op->result_count, op->results, inner);
        } else if (op->result_count && !is_tile(op_result(op))) {
            set_reg(g, op_result(op), compute_element(g, op, &scalar));
        }
    }
    fetch_rows(g, loop, block);
    const Reg *next = evaluate_next(g, loop, block);
    for (int i = 0; i < count; i++) regs[i] = next[i];
    emit_end_loop(e, trips, regs);
    g->known.count = known;
}

// Past the tile's last row, that row is repeated.
static void add_rows(Generator *g, Op *loop, VectorBlock *block) {
    Emitter *e = g->e;
    const HeldLoop *held = &step_of(g->schedule, loop)->held;
    Reg last = emit_add_int(e, emit_length(g, op_result(loop)->shape.lengths[held->across]), -1);
    Point *points = NEW_ARRAY(g->func->context, Point, held->rows * block->columns);
    for (int i = 0; i < held->rows; i++) {
        Reg row = emit_smin(e, emit_add_int(e, block->points->at[held->across], i), last);
        for (int j = 0; j < block->columns; j++) {
            points[i * block->columns + j] = block->points[j];
            points[i * block->columns + j].at[held->across] = row;
        }
    }
    block->points = points;
    block->count = held->rows * block->columns;
}

static void run_block(Generator *g, Op *loop, Point point, Reg start, int columns, Reg end) {
    VectorBlock block = vector_block(g, point, start, columns, end);
    if (step_of(g->schedule, loop)->held.rows > 1) add_rows(g, loop, &block);
    int known = g->known.count, count = block.count;
    Reg *regs = evaluate_tiles(g, &block, loop->result_count,
                               step_of(g->schedule, loop)->skips_start ? loop->operands : loop->results);
    run_loop(g, loop, &block, regs);
    for (int i = 0; i < loop->result_count * count; i++)
        write_buffer(g, buffer_of(g, loop->results[i / count]), &block.points[i % count], regs[i]);
    g->known.count = known;
}

static void run_blocks(Generator *g, Op *loop, const Point *point, Reg low, Reg high, int count, Reg end) {
    Loop *blocks = emit_for(g->e, low, high, emit_i64(g->e, (int64_t)count * point->lanes), 0, NULL);
    run_block(g, loop, *point, loop_index(blocks), count, end);
    emit_end_loop(g->e, blocks, NULL);
}

void emit_held_loop(Generator *g, Op *loop) {
    Emitter *e = g->e;
    const Step *step = step_of(g->schedule, loop);
    const Shape *shape = &op_result(loop)->shape;
    Point point = origin(g, step->axis);
    g->known.count = 0;
    g->held = loop;
    int across = step->held.rows > 1 ? step->held.across : step->axis;
    Nest nest = open_loops(g, shape, axes_but(step->axis) & axes_but(across), &point, 0, NULL);
    Loop *rows = NULL;
    if (step->held.rows > 1) {
        rows = emit_for(e, emit_i64(e, 0), emit_length(g, shape->lengths[across]),
                        emit_i64(e, step->held.rows), 0, NULL);
        point.at[across] = loop_index(rows);
    }
    Sym *length = shape->lengths[step->axis];
    Reg end = emit_length(g, length), edge = prove_multiple(length, point.lanes) ? NULL : end;
    for (int first = 0; first < step->held.vectors; first += step->unroll) {
        int count = (int)min_i64(step->unroll, step->held.vectors - first);
        run_block(g, loop, point, emit_i64(e, (int64_t)first * point.lanes), count,
                  first + count == step->held.vectors ? edge : NULL);
    }
    if (step->held.overruns) {
        run_blocks(g, loop, &point, emit_i64(e, 0), end, step->unroll, NULL);
    } else if (!step->held.vectors) {
        int64_t width = (int64_t)step->unroll * point.lanes;
        Reg whole = sym_capacity(length) < width ? emit_i64(e, 0) : emit_and_int(e, end, -width);
        if (sym_capacity(length) >= width)
            run_blocks(g, loop, &point, emit_i64(e, 0), whole, step->unroll, NULL);
        if (!prove_multiple(length, width)) run_blocks(g, loop, &point, whole, end, 1, edge);
    }
    if (rows) emit_end_loop(e, rows, NULL);
    close_loops(g, &nest, NULL);
    g->held = NULL;
}
