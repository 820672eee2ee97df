// Emits scans and sorts. A scan along a looped axis carries its last element from one tile to the next.
//
// When there are too few rows to fill the machine, the tiles of a row run in parallel, in one pass: each
// takes a ticket, publishes its own total, and waits for those before it. The last tile of each group
// publishes its whole prefix instead, so a tile combines one fixed window of totals and the result repeats.
#include "passes/fusion/emit.h"

enum { CHAIN_GROUP = 256 };

typedef struct Chain {
    Shape shape;          // of one slot for each tile of each row
    Value *row[MAX_RANK]; // the indices of this block's row
    Value *ticket;        // this tile's number in the row
    Value *flags;         // a row of each: the ticket counter, then whether each scan's slots are ready
    int scans;            // emitted so far
} Chain;

static int64_t chain_tile_size(const Emitter *e) {
    return e->func->target->kind == TARGET_CPU ? 32768 : 8192;
}

Domain *chain_domain(Emitter *e) {
    Sym *length = point_count(e->formula, e->schedule->chained);
    return range_domain(e->func, sym_int(e->func, 0),
                        sym_ceil_div(length, sym_int(e->func, chain_tile_size(e))), sym_int(e->func, 1));
}

static Value *allocate_slots(Emitter *e, DType dtype, Shape shape) {
    Builder b = builder_before(e->func, e->grid);
    Value *slots = build_alloc(&b, dtype, shape);
    slots->op->message = "the tiles of a long scan pass their totals through it";
    return slots;
}

static void clear_flags(Emitter *e, Value *flags) {
    Func *func = e->func;
    Builder b = builder_before(func, e->grid);
    int last = flags->shape.rank - 1;
    Domain *domains[MAX_RANK];
    Value *indices[MAX_RANK];
    for (int i = 0; i < last; i++) {
        domains[i] = range_domain(func, sym_int(func, 0), flags->shape.lengths[i], sym_int(func, 1));
        indices[i] = domains[i]->position;
    }
    domains[last] = tiles_domain(func, sym_int(func, 0), flags->shape.lengths[last], 0);
    b = builder_in(&b, op_body(build_grid(&b, last + 1, domains)));
    indices[last] = build_span(&b, domains[last]);
    build_store(&b, flags, indices, indices[last]->shape, NULL, NULL);
    build_yield(&b, 0, NULL);
}

// An ordered atomic on the slots of this block's row.
static Value *access_slots(Builder *b, const Chain *chain, AtomicKind kind, Value *tensor, Value *slot,
                           Value *value) {
    Value *indices[MAX_RANK];
    for (int i = 0; i < tensor->shape.rank; i++)
        indices[i] = i + 1 < tensor->shape.rank ? chain->row[i] : slot;
    Op *op = build_access(b, OP_ATOMIC, tensor, indices, slot->shape, NULL, value);
    op->access.atomic = kind;
    op->access.ordered = true;
    return op_result(op);
}

void start_chain(Emitter *e, Domain *domain) {
    Func *func = e->func;
    Builder *b = &e->root->b;
    Chain *chain = e->chain = NEW(func->context, Chain);
    const AxisList *rows = &e->schedule->grid;
    for (int i = 0; i < rows->count; i++) {
        chain->shape.lengths[i] = point_count(e->formula, axis_bit(rows->ids[i]));
        chain->row[i] = build_index(b, e->cursors[rows->ids[i]]->place);
    }
    chain->shape.rank = rows->count + 1;
    chain->shape.lengths[rows->count] = domain->high;
    int scan_count = 0;
    FOR_EACH(node, e->schedule->nodes) scan_count += (*node)->kind == NODE_SCAN;
    Shape flags = chain->shape;
    flags.lengths[rows->count] = sym_offset(sym_scale(domain->high, scan_count), 1);
    chain->flags = allocate_slots(e, DT_I32, flags);
    chain->flags->name = "flags";
    clear_flags(e, chain->flags);
    Value *drawn =
        access_slots(b, chain, ATOMIC_ADD, chain->flags, build_int(b, DT_I64, 0), build_int(b, DT_I32, 1));
    // The clamp changes nothing, but shows the prover that the tile is inside the row.
    drawn = build_binary(b, FN_MAX, build_convert(b, drawn, DT_I64), build_int(b, DT_I64, 0));
    chain->ticket = build_binary(b, FN_MIN, drawn, build_index(b, sym_offset(domain->high, -1)));
    chain->ticket->name = "ticket";
    Sym *ticket = sym_value(func, chain->ticket);
    int axis = last_axis(e->schedule->chained);
    Sym *length = e->formula->axes[axis].length, *start = sym_scale(ticket, chain_tile_size(e));
    Lane *lane = new_lane(e, sym_min(sym_sub(length, start), sym_int(func, chain_tile_size(e))), axis);
    if (e->schedule->reversed) start = sym_sub(sym_sub(length, start), lane->length);
    e->cursors[axis] = NEW(func->context, Cursor);
    *e->cursors[axis] = (Cursor){sym_add(start, lane->variable), lane, e->root, .is_complete = true};
}

typedef struct Scan {
    Emitter *e;
    Node *node;
    Builder *b;
    Lane *lane;
    int count;
    Piece *results; // at first within the tile alone
} Scan;

static Piece *new_pieces(const Scan *scan) { return NEW_ARRAY(scan->e->func->context, Piece, scan->count); }

static Piece *last_elements(const Scan *scan, const Piece *tiles) {
    Piece *last = new_pieces(scan);
    Sym *place =
        scan->node->reverse || !scan->lane ? sym_int(scan->e->func, 0) : sym_offset(scan->lane->length, -1);
    for (int i = 0; i < scan->count; i++)
        last[i] = pick_along(scan->b, tiles[i], scan->lane, scalar_piece(build_index(scan->b, place)));
    return last;
}

// A scan has no identity, so its first tile is chosen apart.
static void prepend(const Scan *scan, const Piece *prefix, Value *is_first, Piece *tiles) {
    Piece *joined = new_pieces(scan);
    emit_step(scan->e, scan->b, scan->node, prefix, tiles, joined);
    for (int i = 0; i < scan->count; i++)
        tiles[i] = is_first ? map_pieces(scan->b, FN_SELECT, joined[i].value->dtype,
                                         (Piece[]){scalar_piece(is_first), tiles[i], joined[i]}, false)
                            : joined[i];
}

static void carry_through_loop(const Scan *scan, Scope *scope) {
    Emitter *e = scan->e;
    const Node *node = scan->node;
    Frame frame = {0};
    for (int i = 0; i < scan->count; i++)
        for (int axis = 0; axis < scan->results[i].frame.rank; axis++)
            if (scan->results[i].frame.lanes[axis] != scan->lane)
                frame_append(e->func, &frame, &(Frame){1, {scan->results[i].frame.lanes[axis]}});
    Carried *carried = NEW_ARRAY(e->func->context, Carried, scan->count);
    Piece *prefix = new_pieces(scan);
    Builder before = builder_before(e->func, scope->loop);
    for (int i = 0; i < scan->count; i++) {
        DType dtype = scan->results[i].value->dtype;
        carried[i] =
            carry(e, scope->parent, scope, &frame,
                  build_const(&before, dtype, node->op ? 0 : combine_identity(node->combine, dtype)));
        prefix[i] = carried[i].current;
    }
    Value *position = scope->loop->loop.domains[0]->position;
    prepend(scan, prefix,
            node->op ? build_binary(scan->b, FN_EQ, position, build_int(scan->b, DT_I64, 0)) : NULL,
            scan->results);
    const Piece *last = last_elements(scan, scan->results);
    for (int i = 0; i < scan->count; i++) carry_on(scope, &carried[i], last[i]);
}

static Value *flag_index(Builder *b, const Chain *chain, Value *slot) {
    Sym *first = sym_offset(sym_scale(chain->shape.lengths[chain->shape.rank - 1], chain->scans), 1);
    return build_binary(b, FN_ADD, build_index(b, first), slot);
}

static void publish_if(const Scan *scan, Value *condition, Value *const *slots, const Piece *totals) {
    const Chain *chain = scan->e->chain;
    Op *branch = build_if(scan->b, condition);
    Builder b = builder_in(scan->b, branch->blocks[0]);
    for (int i = 0; i < scan->count; i++)
        access_slots(&b, chain, ATOMIC_STORE, slots[i], chain->ticket,
                     spread_piece(&b, totals[i], &(Frame){0}));
    access_slots(&b, chain, ATOMIC_STORE, chain->flags, flag_index(&b, chain, chain->ticket),
                 build_int(&b, DT_I32, 1));
    build_yield(&b, 0, NULL);
    b = builder_in(scan->b, branch->blocks[1]);
    build_yield(&b, 0, NULL);
}

static void wait_for(const Scan *scan, Value *window) {
    const Chain *chain = scan->e->chain;
    Op *loop = build_loop(scan->b, NULL, 0, NULL);
    loop->loop.can_stop = true;
    Builder b = builder_in(scan->b, op_body(loop));
    Value *flags = access_slots(&b, chain, ATOMIC_LOAD, chain->flags, flag_index(&b, chain, window), NULL);
    Value *ready = build_reduce(&b, COMBINE_AND, build_binary(&b, FN_NE, flags, build_int(&b, DT_I32, 0)), 1);
    Value *done = build_drop_axes(&b, ready, 1);
    build_yield(&b, 1, &done);
}

// The combined totals of the tiles before this one.
static Piece *look_back(const Scan *scan, Value *const *slots) {
    Emitter *e = scan->e;
    Func *func = e->func;
    Sym *ticket = sym_value(func, e->chain->ticket), *group = sym_int(func, CHAIN_GROUP);
    Sym *count = sym_min(sym_offset(sym_mod(ticket, group), 1), ticket);
    Lane *lane = new_lane(e, count, MAX_AXES);
    Value *window = build_binary(scan->b, FN_ADD, build_index(scan->b, sym_sub(ticket, count)),
                                 build_iota(scan->b, count));
    wait_for(scan, window);
    Piece *totals = new_pieces(scan), *running = new_pieces(scan);
    for (int i = 0; i < scan->count; i++)
        totals[i] =
            (Piece){access_slots(scan->b, e->chain, ATOMIC_LOAD, slots[i], window, NULL), {1, {lane}}};
    Node forward = *scan->node;
    forward.reverse = false;
    emit_tile_fold(e, scan->b, &forward, forward.op ? OP_SCAN : OP_REDUCE, totals, &(Frame){1, {lane}},
                   running);
    return last_elements(&(Scan){e, &forward, scan->b, lane, scan->count, NULL}, running);
}

static void carry_through_chain(const Scan *scan) {
    Builder *b = scan->b;
    Chain *chain = scan->e->chain;
    Value **slots = NEW_ARRAY(b->func->context, Value *, scan->count);
    for (int i = 0; i < scan->count; i++)
        slots[i] = allocate_slots(scan->e, scan->results[i].value->dtype, chain->shape);
    Value *place = build_binary(b, FN_MOD, chain->ticket, build_int(b, DT_I64, CHAIN_GROUP));
    Value *ends_group = build_binary(b, FN_EQ, place, build_int(b, DT_I64, CHAIN_GROUP - 1));
    Piece *totals = last_elements(scan, scan->results);
    publish_if(scan, build_unary(b, FN_NOT, ends_group), slots, totals);
    const Piece *prefix = look_back(scan, slots);
    prepend(scan, prefix, NULL, totals);
    publish_if(scan, ends_group, slots, totals);
    prepend(scan, prefix,
            scan->node->op ? build_binary(b, FN_EQ, chain->ticket, build_int(b, DT_I64, 0)) : NULL,
            scan->results);
    chain->scans++;
}

static void emit_sort(const Scan *scan, Piece keys) {
    Frame frame = {0};
    frame_append(scan->e->func, &frame, &keys.frame);
    frame_append(scan->e->func, &frame, &(Frame){1, {scan->lane}});
    int axis = 0;
    while (frame.lanes[axis] != scan->lane) axis++;
    Op *sort = build_sort(scan->b, spread_piece(scan->b, keys, &frame), axis, scan->node->reverse);
    for (int i = 0; i < scan->count; i++) scan->results[i] = make_piece(sort->results[i], &frame);
}

// A scan that is stored as it is can always set the order of the loops, once the others are out of its way.
static void refuse_scan(Emitter *e, const Node *scan) {
    FOR_EACH(other, e->schedule->nodes)
        if (is_ordering(*other) && is_the_stored_value(e->formula, scan->source)) scan = *other;
    request_cut(e->formula, scan->source,
                "its axis is too long to stay on chip, and is not visited in its order");
}

void emit_ordering(Emitter *e, Node *node) {
    int axis = node->bound.ids[0];
    const Cursor *cursor = e->cursors[axis];
    Scope *scope = scope_of(e, node->free);
    Scan scan = {e, node, &scope->b, cursor->lane, term_count(node), NULL};
    Piece *terms = new_pieces(&scan);
    scan.results = new_pieces(&scan);
    for (int i = 0; i < (node->kind == NODE_SORT ? 1 : scan.count); i++)
        terms[i] = emit(e, node->operands[i]);
    if (node->kind == NODE_SORT)
        emit_sort(&scan, terms[0]);
    else
        emit_tile_fold(e, scan.b, node, OP_SCAN, terms, &(Frame){cursor->lane != NULL, {cursor->lane}},
                       scan.results);
    bool in_order = cursor->is_complete && node->reverse == cursor->is_reversed;
    if (has_axis(e->schedule->chained, axis))
        carry_through_chain(&scan);
    else if (in_order && scope == cursor->scope && scope->loop)
        carry_through_loop(&scan, scope);
    else if (!cursor->is_whole)
        refuse_scan(e, node);
    remember(e, node, scope, scan.results);
}
