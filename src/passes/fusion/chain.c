// Scans a long row in one pass with all its tiles in parallel, by decoupled look-back.
//
// Each tile takes a ticket, publishes its own total, and waits for those before it. The last tile of each
// group publishes its whole prefix instead, so a tile combines one fixed window of totals and the result
// repeats. A slot holds 32 bits of a total together with a ready bit, so no access needs a fence.
#include "passes/fusion/emit.h"

enum { GROUP_TILES = 256, SLOT_BITS = 32, LIGHT_WARPS = 4 };

typedef struct Chain {
    Value *slots;         // for each row: the ticket counter, then a run of slots for each word of the totals
    Value *row[MAX_RANK]; // the indices of this block's row
    Value *ticket;        // this tile's number in the row
    Sym *tiles;           // in a row
    int words;            // taken by the scans so far
} Chain;

static int words_in(DType dtype) { return dtype_bits(dtype) / SLOT_BITS; }

static int words_of(const Node *scan) {
    int words = 0;
    for (int i = 0; i < term_count(scan); i++) words += words_in(scan->operands[i]->dtype);
    return words;
}

static int words_in_all(const Emitter *e) {
    int words = 0;
    FOR_EACH(node, e->schedule->nodes) words += (*node)->kind == NODE_SCAN ? words_of(*node) : 0;
    return words;
}

// A block that waits loads nothing, so a GPU does best with few threads that each hold many elements.
static bool has_light_blocks(const Emitter *e) {
    FOR_EACH(node, e->schedule->nodes)
        if ((*node)->kind == NODE_SCAN && (*node)->op) return false;
    return e->func->target->kind == TARGET_CUDA && words_in_all(e) == 1;
}
static int64_t tile_size(const Emitter *e) {
    return least_block_elements(e->func->target) * (has_light_blocks(e) ? 2 : 1);
}

Domain *chain_domain(Emitter *e) {
    Sym *tiles = sym_ceil_div(point_count(e->formula, e->schedule->chained), sym_int(e->func, tile_size(e)));
    return range_domain(e->func, sym_int(e->func, 0), tiles, sym_int(e->func, 1));
}

static Value *zeroed_slots(Emitter *e, Shape shape) {
    Func *func = e->func;
    Builder b = builder_before(func, e->grid);
    Value *slots = build_alloc(&b, DT_I64, shape), *indices[MAX_RANK];
    slots->name = "slots";
    int last = shape.rank - 1;
    Domain *domains[MAX_RANK];
    for (int i = 0; i < last; i++) {
        domains[i] = range_domain(func, sym_int(func, 0), shape.lengths[i], sym_int(func, 1));
        indices[i] = domains[i]->position;
    }
    domains[last] = tiles_domain(func, sym_int(func, 0), shape.lengths[last], 0);
    b = builder_in(&b, op_body(build_grid(&b, shape.rank, domains)));
    indices[last] = build_span(&b, domains[last]);
    build_store(&b, slots, indices, indices[last]->shape, NULL, NULL);
    build_yield(&b, 0, NULL);
    return slots;
}

static Value *access_slots(Builder *b, const Chain *chain, AtomicKind kind, Value *place, Value *mask,
                           Value *value) {
    Value *indices[MAX_RANK];
    for (int i = 0; i < chain->slots->shape.rank; i++)
        indices[i] = i + 1 < chain->slots->shape.rank ? chain->row[i] : place;
    Op *op = build_access(b, OP_ATOMIC, chain->slots, indices, place->shape, mask, value);
    op->access.atomic = kind;
    return op_result(op);
}

static Value *slot_of(Builder *b, const Chain *chain, int word, Value *tile) {
    return build_binary(b, FN_ADD,
                        build_index(b, sym_offset(sym_scale(chain->tiles, chain->words + word), 1)), tile);
}

static void place_ticket(Emitter *e, Sym *ticket) {
    int axis = last_axis(e->schedule->chained);
    Sym *length = e->formula->axes[axis].length, *start = sym_scale(ticket, tile_size(e));
    Lane *lane = new_lane(e, sym_min(sym_sub(length, start), sym_int(e->func, tile_size(e))), axis);
    if (e->schedule->reversed) start = sym_sub(sym_sub(length, start), lane->length);
    e->cursors[axis] = NEW(e->func->context, Cursor);
    *e->cursors[axis] = (Cursor){sym_add(start, lane->variable), lane, e->root, .is_complete = true};
}

void start_chain(Emitter *e, Domain *domain) {
    Builder *b = &e->root->b;
    Chain *chain = e->chain = NEW(e->func->context, Chain);
    chain->tiles = domain->high;
    Shape shape = {0};
    for (const AxisList *rows = &e->schedule->grid; shape.rank < rows->count; shape.rank++) {
        shape.lengths[shape.rank] = point_count(e->formula, axis_bit(rows->ids[shape.rank]));
        chain->row[shape.rank] = build_index(b, e->cursors[rows->ids[shape.rank]]->place);
    }
    if (has_light_blocks(e)) e->grid->loop.hints.warps = LIGHT_WARPS;
    shape.lengths[shape.rank++] = sym_offset(sym_scale(chain->tiles, words_in_all(e)), 1);
    chain->slots = zeroed_slots(e, shape);
    Value *zero = build_int(b, DT_I64, 0),
          *drawn = access_slots(b, chain, ATOMIC_ADD, zero, NULL, build_int(b, DT_I64, 1));
    // The clamp changes nothing, but shows the prover that the tile is inside the row.
    chain->ticket = build_binary(b, FN_MIN, build_binary(b, FN_MAX, drawn, zero),
                                 build_index(b, sym_offset(chain->tiles, -1)));
    chain->ticket->name = "ticket";
    place_ticket(e, sym_value(e->func, chain->ticket));
}

static void publish(const Scan *scan, Value *condition, const Piece *totals) {
    Builder *b = scan->b;
    const Chain *chain = scan->e->chain;
    Value *ready = build_int(b, DT_I64, (int64_t)1 << SLOT_BITS);
    for (int i = 0, word = 0; i < scan->count; i++) {
        Value *total = spread_piece(b, totals[i], &(Frame){0});
        Value *bits = build_bitcast(b, total, words_in(total->dtype) == 1 ? DT_U32 : DT_U64);
        for (int part = 0; part < words_in(total->dtype); part++) {
            Value *low = build_convert(
                b, build_binary(b, FN_SHR, bits, build_int(b, bits->dtype, (int64_t)part * SLOT_BITS)),
                DT_U32);
            access_slots(b, chain, ATOMIC_STORE, slot_of(b, chain, word++, chain->ticket), condition,
                         build_binary(b, FN_OR, build_convert(b, low, DT_I64), ready));
        }
    }
}

// Gives a loop whose results are the window's slots, once all are ready.
static Op *wait_for(const Scan *scan, Value *window) {
    const Chain *chain = scan->e->chain;
    int words = words_of(scan->node);
    Value *nothing = build_broadcast(scan->b, build_int(scan->b, DT_I64, 0), window->shape),
          *ready = build_bool(scan->b, true);
    Op *loop = build_loop(scan->b, NULL, 0, NULL);
    loop->loop.can_stop = true;
    Builder b = builder_in(scan->b, op_body(loop));
    Value **yields = NEW_ARRAY(b.func->context, Value *, words + 1);
    for (int word = 0; word < words; word++) {
        loop_add_carried(b.func, loop, nothing)->name = "seen";
        yields[word] = access_slots(&b, chain, ATOMIC_LOAD, slot_of(&b, chain, word, window), NULL, NULL);
        ready =
            build_binary(&b, FN_AND, ready, build_binary(&b, FN_NE, yields[word], build_int(&b, DT_I64, 0)));
    }
    yields[words] = build_drop_axes(&b, build_reduce(&b, COMBINE_AND, ready, 1), 1);
    build_yield(&b, words + 1, yields);
    return loop;
}

static Value *total_from(Builder *b, Value *const *words, DType dtype) {
    Value *bits = build_convert(b, words[0], DT_U32);
    if (words_in(dtype) == 2)
        bits = build_binary(b, FN_OR, build_convert(b, bits, DT_I64),
                            build_binary(b, FN_SHL, words[1], build_int(b, DT_I64, SLOT_BITS)));
    return build_bitcast(b, bits, dtype);
}

// The combined totals of the tiles before this one.
static Piece *look_back(const Scan *scan) {
    Emitter *e = scan->e;
    Sym *ticket = sym_value(e->func, e->chain->ticket);
    Sym *count = sym_min(sym_offset(sym_mod(ticket, sym_int(e->func, GROUP_TILES)), 1), ticket);
    Lane *lane = new_lane(e, count, MAX_AXES);
    Value *first = build_index(scan->b, sym_sub(ticket, count));
    const Op *wait = wait_for(scan, build_binary(scan->b, FN_ADD, first, build_iota(scan->b, count)));
    Piece *totals = new_pieces(scan), *running = new_pieces(scan);
    for (int i = 0, word = 0; i < scan->count; i++) {
        DType dtype = scan->node->operands[i]->dtype;
        totals[i] = (Piece){total_from(scan->b, wait->results + word, dtype), {1, {lane}}};
        word += words_in(dtype);
    }
    Node forward = *scan->node;
    forward.reverse = false;
    emit_tile_fold(e, scan->b, &forward, forward.op ? OP_SCAN : OP_REDUCE, totals, &(Frame){1, {lane}},
                   running);
    return last_elements(&(Scan){e, &forward, scan->b, lane, scan->count, NULL}, running);
}

void carry_through_chain(const Scan *scan, const Piece *terms) {
    Builder *b = scan->b;
    Chain *chain = scan->e->chain;
    Value *place = build_binary(b, FN_MOD, chain->ticket, build_int(b, DT_I64, GROUP_TILES));
    Value *ends_group = build_binary(b, FN_EQ, place, build_int(b, DT_I64, GROUP_TILES - 1));
    // A reduction gives the total sooner than the scan does, but a custom step has no identity for one.
    Piece *totals = new_pieces(scan);
    if (scan->node->op) {
        scan_tile(scan, terms);
        totals = last_elements(scan, scan->results);
    } else {
        emit_tile_fold(scan->e, b, scan->node, OP_REDUCE, terms, &(Frame){1, {scan->lane}}, totals);
    }
    publish(scan, build_unary(b, FN_NOT, ends_group), totals);

    const Piece *prefix = look_back(scan);
    prepend(scan, prefix, NULL, totals);
    publish(scan, ends_group, totals);
    // Scanning last keeps fewer registers live through the wait.
    if (!scan->node->op) scan_tile(scan, terms);
    Value *is_first = scan->node->op ? build_binary(b, FN_EQ, chain->ticket, build_int(b, DT_I64, 0)) : NULL;
    prepend(scan, prefix, is_first, scan->results);
    chain->words += words_of(scan->node);
}
