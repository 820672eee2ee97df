// Stores a tile, together with the stores that it leads.
#include "codegen/x86/emit/generator.h"

enum { MAX_UNROLLED_COST = 16 };

static Op *member(const Step *step, Op *leader, int i) {
    return i < step->followers.count ? step->followers.items[i] : leader;
}

// Lane i of values[j] goes to place i * count + j.
static void write_woven(Generator *g, Op *first, const Point *point, int count, const Reg *values) {
    Emitter *e = g->e;
    DType dtype = access_source(first)->dtype;
    Place place = locate(g, first, point);
    int lanes = point->lanes, picks[MAX_LANES];
    for (int part = 0; part < count; part++) {
        Reg woven = values[0];
        for (int j = 1; j < count; j++) {
            for (int lane = 0; lane < lanes; lane++) {
                int source = (part * lanes + lane) / count, from = (part * lanes + lane) % count;
                picks[lane] = from == j ? lanes + source : from > j ? -1 : j == 1 ? source : lane;
            }
            woven = emit_shuffle(e, woven, values[j], lanes, picks);
        }
        Reg address =
            emit_offset_int(e, place_address(g, &place, dtype), (int64_t)part * lanes * dtype_bytes(dtype));
        emit_store(e, woven, address, ALIGNED(1));
    }
}

// A value may come from a place that a store overwrites, so all values come first.
static void store_vector(Generator *g, const Point *point, int slot, Reg *carried, void *leader) {
    (void)slot;
    const Step *step = step_of(g->schedule, leader);
    if (step->scan) step_hosted_scan(g, step->scan, point, carried);
    fill_guests(g, point);
    int count = step->followers.count + 1;
    Reg *values = NEW_ARRAY(g->func->context, Reg, count);
    for (int i = 0; i < count; i++) {
        Op *store = member(step, leader, i);
        values[i] =
            emit_to_memory(g->e, access_source(store)->dtype, element_vector(g, access_value(store), point));
    }
    emit_prefetches(g, point);
    for (int i = 0, woven; i < count; i += woven) {
        Op *store = member(step, leader, i);
        woven = point->mask ? 1 : step_of(g->schedule, store)->woven;
        if (woven > 1)
            write_woven(g, store, point, woven, values + i);
        else
            emit_write(g, store, point, values[i]);
    }
}

static void hoist_stores(Generator *g, Op *leader, const Point *point) {
    const Step *step = step_of(g->schedule, leader);
    for (int i = 0; i <= step->followers.count; i++) hoist_operands(g, member(step, leader, i), point);
}

// A streaming store needs aligned vectors, so a first turn takes the elements before the first of those.
static void sweep_aligned(Generator *g, Op *store, Sym *length, Point point, const Sweep *sweep) {
    Emitter *e = g->e;
    int64_t bytes = dtype_bytes(access_source(store)->dtype);
    Place place = locate(g, store, &point);
    Reg address =
        emit_pointer_to_int(e, place_address(g, &place, access_source(store)->dtype), type_int(e, 64));
    Reg end = emit_length(g, length);
    Reg head = emit_and_int(e, emit_neg(e, emit_udiv(e, address, emit_i64(e, bytes))), point.lanes - 1);
    head = emit_smin(e, head, end);
    Loop *turns = emit_for(e, emit_i64(e, 0), emit_i64(e, 2), emit_i64(e, 1), sweep->count, sweep->carried);
    Reg is_head = emit_compare_int(e, CMP_EQ, loop_index(turns), 0);
    sweep_between(g, emit_select(e, is_head, emit_i64(e, 0), head), emit_select(e, is_head, head, end), false,
                  point, sweep);
    emit_end_loop(e, turns, sweep->carried);
}

void emit_tile_store(Generator *g, Op *store) {
    const Shape *shape = &store->access.shape;
    const Step *step = step_of(g->schedule, store);
    Reg carry = step->scan ? start_hosted_scan(g, step->scan) : NULL;
    const Sweep sweep = {.body = store_vector, .data = store, .count = carry != NULL, .carried = &carry};
    Point point = origin(g, step->axis);
    Nest nest = open_loops(g, shape, axes_but(point.axis), &point, 0, NULL);
    if (!step->realigns) start_row(g);
    hoist_stores(g, store, &point);
    if (step->realigns)
        sweep_aligned(g, store, shape->lengths[point.axis], point, &sweep);
    else
        sweep_row(g, shape->lengths[max_i64(point.axis, 0)], point, &sweep);
    close_loops(g, &nest, NULL);
}

// `vectors` is how many fill each row, or 0 if that is not known.
static void store_rows(Generator *g, Op *store, const Reg *firsts, const Reg *ends, int vectors) {
    Emitter *e = g->e;
    int known = g->known.count;
    Point point = origin(g, 1);
    const Sweep sweep = {.body = store_vector, .data = store};
    Loop *rows = emit_for(e, firsts[0], ends[0], emit_i64(e, 1), 0, NULL);
    point.at[0] = loop_index(rows);
    hoist_stores(g, store, &point);
    if (vectors && step_of(g->schedule, store)->cost * vectors <= MAX_UNROLLED_COST) {
        VectorBlock block = vector_block(g, point, firsts[1], vectors, NULL);
        for (int slot = 0; slot < vectors; slot++)
            store_vector(g, enter_slot(g, &block, slot), slot, NULL, store);
    } else {
        sweep_range(g, firsts[1], ends[1], point, &sweep, 1,
                    !vectors && !prove_multiple(store->access.shape.lengths[1], point.lanes));
    }
    emit_end_loop(e, rows, NULL);
    g->known.count = known;
}

void emit_vector_store(Generator *g, Op *store, const Point *point) {
    Op *root = g->root;
    g->root = store;
    store_vector(g, point, 0, NULL, store);
    g->root = root;
}

void emit_block_store(Generator *g, Op *store, Reg first_row, Reg end_row, Reg column, int64_t width) {
    Emitter *e = g->e;
    Op *root = g->root;
    g->root = store;
    Sym *length = store->access.shape.lengths[1];
    Reg firsts[] = {first_row, column}, end = emit_add_int(e, column, width), last = emit_length(g, length);
    Branch *branch = prove_multiple(length, width) ? NULL : emit_if(e, emit_compare(e, CMP_LE, end, last));
    store_rows(g, store, firsts, (Reg[]){end_row, end}, (int)(width / g->schedule->lanes));
    if (branch) {
        emit_else(e, branch, 0, NULL);
        store_rows(g, store, firsts, (Reg[]){end_row, last}, 0);
        emit_end_if(e, branch, NULL);
    }
    g->root = root;
}
