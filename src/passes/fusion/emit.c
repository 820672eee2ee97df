// Emits the nodes that work element by element, and the sinks.
#include "passes/fusion/emit.h"

typedef struct Result {
    Cursor **cursors; // of the node's axes
    Scope *scope;
    Piece *pieces;
} Result;

typedef VEC(Result) Results;

Piece *recall(Emitter *e, const Node *node) {
    const Results *results = map_get(&e->emitted, node);
    for (int i = 0; results && i < results->count; i++) {
        const Result *result = &results->items[i];
        bool matches = !result->scope->is_closed;
        int place = 0;
        FOR_EACH_AXIS(axis, node->free) matches &= result->cursors[place++] == e->cursors[axis];
        if (matches) return result->pieces;
    }
    return NULL;
}

static int piece_count(const Node *node) {
    return is_reduction(node) || is_ordering(node) ? term_count(node) : 1;
}

void remember(Emitter *e, const Node *node, Scope *scope, const Piece *pieces) {
    Context *context = e->func->context;
    Results *results = map_get(&e->emitted, node);
    if (!results) map_put(context, &e->emitted, node, results = NEW(context, Results));
    Result result = {NEW_ARRAY(context, Cursor *, count_axes(node->free) + 1), scope,
                     context_copy(context, pieces, sizeof(Piece) * (size_t)piece_count(node))};
    int place = 0;
    FOR_EACH_AXIS(axis, node->free) result.cursors[place++] = e->cursors[axis];
    PUSH(context, *results, result);
    Value *value = pieces[0].value;
    if (node->source && !value->name && !is_launch_value(value) && !defined_by(value, OP_CONST))
        value->name = node->source->name;
}

Node *piece_node(Emitter *e, Piece piece, AxisSet varies) {
    return intern_node(e->formula, (Node){.kind = NODE_PIECE,
                                          .dtype = piece.value->dtype,
                                          .varies = varies,
                                          .piece = context_copy(e->func->context, &piece, sizeof piece)});
}

// Indices

static bool is_lane_or_data(Atom *leaf, void *emitter) {
    const Emitter *e = emitter;
    return lane_of_atom(e, leaf) || data_leaf_node(e->formula, leaf);
}

static Piece emit_atom(Emitter *e, Builder *b, Atom *atom) {
    static const Fn functions[] = {[ATOM_FLOOR_DIV] = FN_FLOOR_DIV,
                                   [ATOM_CEIL_DIV] = FN_CEIL_DIV,
                                   [ATOM_MOD] = FN_MOD,
                                   [ATOM_MIN] = FN_MIN,
                                   [ATOM_MAX] = FN_MAX};
    Lane *lane = lane_of_atom(e, atom);
    if (lane) return make_piece(build_iota(b, lane->length), &(Frame){1, {lane}});
    if (atom_is_leaf(atom)) return emit(e, data_leaf_node(e->formula, atom));
    Piece left = emit_sym(e, b, atom->left);
    return combine_pieces(b, functions[atom->kind], left, emit_sym(e, b, atom->right));
}

static Piece emit_term(Emitter *e, Builder *b, const Term *term, int64_t coefficient) {
    Sym *uniform = sym_int(e->func, coefficient);
    Piece product = {0};
    for (int i = 0; i < term->degree; i++) {
        Sym *factor = sym_atom(e->func, term->factors[i]);
        if (!sym_any_leaf(factor, is_lane_or_data, e)) {
            uniform = sym_mul(uniform, factor);
            continue;
        }
        Piece piece = emit_atom(e, b, term->factors[i]);
        product = product.value ? combine_pieces(b, FN_MUL, product, piece) : piece;
    }
    return combine_pieces(b, FN_MUL, product, scalar_piece(build_index(b, uniform)));
}

// The scalar part joins the first term, so that a span is its start plus an iota, as it is in source.
Piece emit_sym(Emitter *e, Builder *b, Sym *placed) {
    Sym *scalar = sym_int(e->func, placed->constant);
    for (int i = 0; i < placed->term_count; i++) {
        Sym *term = sym_term(e->func, &placed->terms[i]);
        if (!sym_any_leaf(term, is_lane_or_data, e)) scalar = sym_add(scalar, term);
    }
    Piece sum = scalar_piece(build_index(b, scalar));
    for (const Term *term = placed->terms; term < placed->terms + placed->term_count; term++) {
        if (!sym_any_leaf(sym_term(e->func, term), is_lane_or_data, e)) continue;
        bool subtracts = term->coefficient == -1;
        sum = combine_pieces(b, subtracts ? FN_SUB : FN_ADD, sum,
                             emit_term(e, b, term, subtracts ? 1 : term->coefficient));
    }
    return sum;
}

// Accesses

typedef struct Access {
    Value *source;
    Frame frame;
    Sym *places[MAX_RANK];
    Piece indices[MAX_RANK];
} Access;

static void place_access(Emitter *e, Access *access, Value *source, Node *const *indices) {
    for (int i = 0; i < source->shape.rank; i++)
        access->places[i] = placed_sym(e, node_sym(e->formula, indices[i]));
    access->source = collapse_access(e->formula, source, access->places);
}

// The tile's axes come in the order of the source's.
static void emit_indices(Emitter *e, Builder *b, Access *access) {
    for (int i = 0; i < access->source->shape.rank; i++) {
        access->indices[i] = emit_sym(e, b, access->places[i]);
        frame_append(e->func, &access->frame, &access->indices[i].frame);
    }
}

static Op *build_placed_access(Builder *b, Opcode code, Access *access, Piece mask, Piece value) {
    frame_append(b->func, &access->frame, &value.frame);
    frame_append(b->func, &access->frame, &mask.frame);
    Value *indices[MAX_RANK];
    for (int i = 0; i < access->source->shape.rank; i++)
        indices[i] = align_piece(b, access->indices[i], &access->frame);
    Value *aligned_mask = align_piece(b, mask, &access->frame),
          *aligned = align_piece(b, value, &access->frame);
    return build_access(b, code, access->source, indices, frame_shape(b->func, &access->frame), aligned_mask,
                        aligned);
}

static bool is_whole_tile(const Emitter *e, const Node *read, Frame *frame) {
    if (is_tensor(read->value) || read->gathers || !node_is_true(read->operands[READ_MASK])) return false;
    frame->rank = read->value->shape.rank;
    for (int i = 0; i < frame->rank; i++) {
        int axis = axis_of_variable(e->formula, read->operands[READ_FIRST_INDEX + i]->sym);
        if (axis >= 0 && !e->cursors[axis]->is_whole) return false;
        frame->lanes[i] = axis < 0 ? NULL : e->cursors[axis]->lane;
    }
    return true;
}

static Piece emit_read(Emitter *e, Builder *b, const Node *read) {
    Frame frame;
    if (is_whole_tile(e, read, &frame)) {
        bool is_deferred = set_has(e->formula->group->deferred, read->value); // an array of constants
        Value *tile =
            is_deferred ? op_result(clone_op(b, read->value->op, &(Mapping){.func = e->func})) : read->value;
        return make_piece(tile, &frame);
    }
    Access access = {0};
    place_access(e, &access, read->value, read->operands + READ_FIRST_INDEX);
    if (set_has(e->formula->group->deferred, read->value))
        access.source = op_result(clone_op(&e->root->b, read->value->op, &(Mapping){.func = e->func}));
    emit_indices(e, b, &access);
    Piece mask = emit(e, read->operands[READ_MASK]), fill = emit(e, read->operands[READ_FILL]);
    Op *op = build_placed_access(b, is_tensor(read->value) ? OP_LOAD : OP_GATHER, &access, mask, fill);
    op->access.fill_given = true; // the interpreter has warned about the source program
    return make_piece(op_result(op), &access.frame);
}

static Piece emit_atomic(Emitter *e, Builder *b, const Node *atomic) {
    Value *tensor = access_source(atomic->op);
    Access access = {0};
    place_access(e, &access, tensor, atomic->operands + READ_FIRST_INDEX);
    emit_indices(e, b, &access);
    Frame every_point = lanes_of(e, &e->schedule->sinks.items[0].axes);
    frame_append(e->func, &access.frame, &every_point);
    Value *expected = NULL;
    if (atomic->op->access.atomic == ATOMIC_CAS)
        expected = align_piece(b, emit(e, atomic->operands[atomic->operand_count - 1]), &access.frame);
    Piece mask = emit(e, atomic->operands[READ_MASK]), value = emit(e, atomic->operands[READ_FILL]);
    Op *op = build_placed_access(b, OP_ATOMIC, &access, mask, value);
    op->access.atomic = atomic->op->access.atomic;
    op->access.ordered = atomic->op->access.ordered;
    if (expected) op_add_operand(e->func, op, expected);
    return make_piece(op_result(op), &access.frame);
}

// Nodes

static Piece emit_pick(Emitter *e, Scope *scope, Node *pick) {
    Piece index = emit(e, pick->operands[1]);
    Nest nest = open_nest(e, scope, &pick->bound, NULL);
    Piece whole = emit(e, pick->operands[0]);
    const Lane *lane = e->cursors[pick->bound.ids[0]]->lane;
    close_nest(e, &nest);
    return pick_along(&scope->b, whole, lane, index);
}

static Piece emit_simple(Emitter *e, Scope *scope, Node *node) {
    Builder *b = &scope->b;
    Piece operands[3] = {0};
    switch (node->kind) {
    case NODE_CONST: return scalar_piece(build_const(b, node->dtype, node->constant));
    case NODE_SCALAR: return scalar_piece(node->value);
    case NODE_INDEX: return emit_sym(e, b, placed_sym(e, node->sym));
    case NODE_READ: return emit_read(e, b, node);
    case NODE_ATOMIC: return emit_atomic(e, b, node);
    case NODE_PICK: return emit_pick(e, scope, node);
    case NODE_PART: emit(e, node->operands[0]); return recall(e, node->operands[0])[node->number];
    case NODE_PIECE: return *node->piece;
    default:
        for (int i = 0; i < node->operand_count; i++) operands[i] = emit(e, node->operands[i]);
        return map_pieces(b, node->fn, node->dtype, operands, node->approximate);
    }
}

static void refuse_repetition(Emitter *e, const Scope *scope, const Node *node) {
    if (!node->is_costly || !node->source) return;
    for (; scope->parent; scope = scope->parent)
        if (scope->axes & ~node->free)
            request_cut_near(e->formula, node, "a loop would compute it again in each iteration");
}

Piece emit(Emitter *e, Node *node) {
    Piece *known = recall(e, node);
    if (known) return *known;
    Scope *scope = scope_of(e, node->free);
    Location outer_location = scope->b.location;
    if (node->source) scope->b.location = node->source->op->location;
    refuse_repetition(e, scope, node);
    if (is_reduction(node)) {
        emit_reduction(e, node);
    } else if (is_ordering(node)) {
        emit_ordering(e, node);
    } else {
        Piece piece = emit_simple(e, scope, node);
        remember(e, node, scope, &piece);
    }
    scope->b.location = outer_location;
    return *recall(e, node);
}

// Sinks

static void emit_result(Emitter *e, Sink *sink) {
    Frame frame = {.rank = sink->result->shape.rank};
    for (int i = 0; i < frame.rank; i++) {
        int axis = axis_of_variable(e->formula, sink->indices[i]->sym);
        frame.lanes[i] = axis < 0 ? NULL : e->cursors[axis]->lane;
    }
    Value *tile = spread_piece(&e->root->b, emit(e, sink->value), &frame);
    sink->emitted = build_broadcast(&e->root->b, tile, sink->result->shape);
}

static void emit_store(Emitter *e, const Sink *sink) {
    Builder *b = &scope_of(e, axis_set(&sink->axes))->b;
    b->location = sink->location;
    Access access = {0};
    place_access(e, &access, sink->tensor, sink->indices);
    emit_indices(e, b, &access);
    // An axis that nothing varies along may still be empty.
    Frame every_point = lanes_of(e, &sink->axes);
    frame_append(e->func, &access.frame, &every_point);
    Piece mask = emit(e, sink->mask), value = emit(e, sink->value);
    build_placed_access(b, OP_STORE, &access, mask, value);
}

// Sinks that loop over the same axes share the loops, and all their loads come before any of their stores.
static void emit_nest_of_sinks(Emitter *e, Sinks *sinks, const Sink *first) {
    AxisSet looped = looped_axes(e->schedule, first);
    AxisList axes = axes_within(&first->axes, looped);
    Nest nest = open_nest(e, e->root, &axes, NULL);
    FOR_EACH(sink, *sinks) {
        if (looped_axes(e->schedule, sink) != looped) continue;
        NodeList roots = sink_roots(e->formula, sink, 1);
        FOR_EACH(root, roots) emit(e, *root);
        if (sink->result) emit_result(e, sink);
    }
    FOR_EACH(sink, *sinks)
        if (sink->tensor && looped_axes(e->schedule, sink) == looped) emit_store(e, sink);
    close_nest(e, &nest);
}

void emit_schedule(Formula *formula, Schedule *schedule, Block *block) {
    Emitter e = {.formula = formula,
                 .func = formula->func,
                 .schedule = schedule,
                 .products = {.context = formula->func->context}};
    open_root(&e, block);
    FOR_EACH(sink, schedule->sinks) {
        bool is_first = true;
        for (const Sink *earlier = schedule->sinks.items; earlier < sink; earlier++)
            is_first &= looped_axes(schedule, earlier) != looped_axes(schedule, sink);
        if (is_first) emit_nest_of_sinks(&e, &schedule->sinks, sink);
    }
    close_root(&e);
}
