// Emits scans and sorts. A scan along a looped axis carries its last element from one tile to the next.
#include "passes/fusion/emit.h"

Piece *new_pieces(const Scan *scan) { return NEW_ARRAY(scan->e->func->context, Piece, scan->count); }

Piece *last_elements(const Scan *scan, const Piece *tiles) {
    Piece *last = new_pieces(scan);
    Sym *place =
        scan->node->reverse || !scan->lane ? sym_int(scan->e->func, 0) : sym_offset(scan->lane->length, -1);
    for (int i = 0; i < scan->count; i++)
        last[i] = pick_along(scan->b, tiles[i], scan->lane, scalar_piece(build_index(scan->b, place)));
    return last;
}

// A scan has no identity, so its first tile is chosen apart.
void prepend(const Scan *scan, const Piece *prefix, Value *is_first, Piece *tiles) {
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

void scan_tile(const Scan *scan, const Piece *terms) {
    emit_tile_fold(scan->e, scan->b, scan->node, OP_SCAN, terms, &(Frame){scan->lane != NULL, {scan->lane}},
                   scan->results);
}

static void emit_scan(const Scan *scan, const Piece *terms, const Cursor *cursor, Scope *scope) {
    scan_tile(scan, terms);
    if (cursor->is_complete && scan->node->reverse == cursor->is_reversed && scope == cursor->scope &&
        scope->loop)
        carry_through_loop(scan, scope);
    else if (!cursor->is_whole)
        refuse_scan(scan->e, scan->node);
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
    else if (has_axis(e->schedule->chained, axis))
        carry_through_chain(&scan, terms);
    else
        emit_scan(&scan, terms, cursor, scope);
    remember(e, node, scope, scan.results);
}
