// Emits reductions and products. Those along the same looped axes share one loop, with a running value each.
//
// A follower (follow.c) reads its leader's running value in place of the final one, and repairs its own
// running value by the difference. With a maximum as the leader, this is online softmax and flash attention.
#include "ir/specialize.h"
#include "passes/fusion/emit.h"

#include <math.h>

typedef struct Member {
    Node *node;
    Follow follow;        // only if the leader is in the same loop
    Carried *carried;     // for each term
    Piece partial;        // of the first term, over this tile
    Node *before, *after; // the first term's running value
} Member;

typedef struct Loop {
    Emitter *e;
    Nest nest;
    Frame lanes; // that are reduced
    AxisSet bound;
    int count;
    Member *members;
    Carried seen;   // how many terms came before this tile
    Value *in_tile; // how many are in it
} Loop;

// Custom steps

static Mapping capture_mapping(Emitter *e, Builder *b, const Node *fold) {
    Mapping mapping = {.func = e->func};
    ValueList captured = step_captures(e->func, fold->op);
    for (int i = 0; i < captured.count; i++) {
        Piece piece = emit(e, fold->operands[fold->op->operand_count + i]);
        mapping_set(&mapping, captured.items[i], spread_piece(b, piece, &(Frame){0}));
    }
    return mapping;
}

static Piece step_operand(Mapping *captures, const Map *pieces, Value *value) {
    const Piece *piece = map_get(pieces, value);
    return piece ? *piece : scalar_piece(mapped_value(captures, value));
}

void emit_step(Emitter *e, Builder *b, Node *fold, const Piece *earlier, const Piece *later, Piece *results) {
    if (!fold->op) {
        results[0] = combine_pieces(b, combine_fn(fold->combine), earlier[0], later[0]);
        return;
    }
    Context *context = e->func->context;
    const Block *step = op_body(fold->op);
    int count = term_count(fold);
    Mapping captures = capture_mapping(e, b, fold);
    Map pieces = {0};
    for (int i = 0; i < 2 * count; i++)
        map_put(context, &pieces, step->arguments[i],
                context_copy(context, i < count ? &earlier[i] : &later[i - count], sizeof(Piece)));
    for (Op *op = step->first; op->code != OP_YIELD; op = op->next) {
        if (op->code != OP_MAP) {
            clone_op(b, op, &captures);
            continue;
        }
        Piece operands[3] = {0};
        for (int i = 0; i < op->operand_count; i++)
            operands[i] = step_operand(&captures, &pieces, op->operands[i]);
        Piece result = map_pieces(b, op->map.fn, op_result(op)->dtype, operands, op->map.approximate);
        map_put(context, &pieces, op_result(op), context_copy(context, &result, sizeof result));
    }
    for (int i = 0; i < count; i++)
        results[i] = step_operand(&captures, &pieces, block_yield(step)->operands[i]);
}

static Value *emit_identity(Emitter *e, Builder *b, const Node *fold, int term) {
    if (!fold->op) return build_const(b, fold->dtype, combine_identity(fold->combine, fold->dtype));
    return spread_piece(b, emit(e, fold->operands[term_count(fold) + term]), &(Frame){0});
}

static Op *build_custom(Emitter *e, Builder *b, const Node *fold, Opcode code, Value *const *terms,
                        unsigned axes) {
    int count = term_count(fold);
    Value **identities = NEW_ARRAY(e->func->context, Value *, count);
    for (int i = 0; i < count && code == OP_REDUCE; i++) identities[i] = emit_identity(e, b, fold, i);
    Mapping mapping = capture_mapping(e, b, fold);
    Op *op = build_custom_fold(b, code, count, terms, identities, axes);
    op->fold.commutes = fold->op->fold.commutes;
    const Block *step = op_body(fold->op);
    for (int i = 0; i < 2 * count; i++) mapping_set(&mapping, step->arguments[i], op_body(op)->arguments[i]);
    Builder inside = builder_in(b, op_body(op));
    FOR_EACH_OP(inner, step) clone_op(&inside, inner, &mapping);
    return op;
}

void emit_tile_fold(Emitter *e, Builder *b, Node *fold, Opcode code, const Piece *terms, const Frame *lanes,
                    Piece *results) {
    int count = term_count(fold);
    Frame frame = {0};
    for (int i = 0; i < count; i++) {
        frame_append(e->func, &frame, &terms[i].frame);
        results[i] = terms[i];
    }
    frame_append(e->func, &frame, lanes);
    unsigned axes = 0;
    for (int axis = 0; axis < frame.rank; axis++)
        axes |= (unsigned)frame_has(lanes, frame.lanes[axis]) << axis;
    if (!axes) return;
    Value **tiles = NEW_ARRAY(e->func->context, Value *, count);
    for (int i = 0; i < count; i++) tiles[i] = spread_piece(b, terms[i], &frame);
    if (fold->op) {
        Op *op = build_custom(e, b, fold, code, tiles, axes);
        op->fold.reverse = fold->reverse;
        for (int i = 0; i < count; i++) results[i] = make_piece(op->results[i], &frame);
    } else {
        results[0] = make_piece(
            code == OP_SCAN ? build_scan(b, fold->combine, tiles[0], __builtin_ctz(axes), fold->reverse)
                            : build_reduce(b, fold->combine, tiles[0], axes),
            &frame);
    }
}

// Products

static Frame lanes_outside(Func *func, const Frame *frame, const Frame *excluded) {
    Frame rest = {0};
    for (int axis = 0; axis < frame->rank; axis++)
        if (!frame_has(excluded, frame->lanes[axis]))
            frame_append(func, &rest, &(Frame){1, {frame->lanes[axis]}});
    return rest;
}

static void refuse_second_product(Emitter *e, const Node *product) {
    if (!product->source) return;
    if (set_has(&e->products, product->source))
        request_cut_near(e->formula, product, "it is needed in more than one pass");
    set_add(&e->products, product->source);
}

// A DOT adds to the running value through accumulate_in_dots, as one in source does.
static Piece emit_tile_product(Emitter *e, Builder *b, Node *product, const Piece *operands,
                               const Frame *depth) {
    Frame rows = lanes_outside(e->func, &operands[0].frame, depth),
          columns = lanes_outside(e->func, &operands[1].frame, depth);
    if (depth->rank != 1 || rows.rank != 1 || columns.rank != 1 || rows.lanes[0] == columns.lanes[0]) {
        Piece wide[2], sum;
        for (int i = 0; i < 2; i++)
            wide[i] = map_pieces(b, FN_CONVERT, product->dtype, (Piece[3]){operands[i]}, false);
        Piece terms = combine_pieces(b, FN_MUL, wide[0], wide[1]);
        emit_tile_fold(e, b, product, OP_REDUCE, &terms, depth, &sum);
        return sum;
    }
    // The lane that is stored along rows of memory becomes the columns.
    const AxisList *stored = &e->schedule->sinks.items[0].axes;
    // A gathered operand stays on the left, whose rows may be anywhere.
    bool is_gathered = product->operands[0]->slides & bound_axes(product);
    bool swaps = stored->count && !is_gathered && rows.lanes[0]->order == stored->ids[stored->count - 1] &&
                 has_axis(axis_set(stored), columns.lanes[0]->order);
    swaps |= !is_gathered && (product->operands[1]->slides & bound_axes(product)) &&
             has_axis(axis_set(stored), columns.lanes[0]->order) &&
             rows.lanes[0]->order < columns.lanes[0]->order;
    Frame result = {2, {(swaps ? columns : rows).lanes[0], (swaps ? rows : columns).lanes[0]}};
    Value *left = spread_piece(b, operands[swaps], &(Frame){2, {result.lanes[0], depth->lanes[0]}});
    Value *right = spread_piece(b, operands[!swaps], &(Frame){2, {depth->lanes[0], result.lanes[1]}});
    return make_piece(build_dot(b, left, right, NULL), &result);
}

// Loops

static bool is_looping(const Loop *loop) { return loop->nest.inner != loop->nest.outer; }

static const Member *leader_of(const Loop *loop, const Member *member) {
    for (const Member *other = loop->members; other < member; other++)
        if (member->follow.rule && other->node == member->follow.leader) return other;
    return NULL;
}

static Node *running_node(const Loop *loop, const Member *member, Piece piece) {
    return piece_node(loop->e, piece, member->node->free | loop->bound);
}

static Piece count_as(Builder *b, Value *count, DType dtype) {
    return scalar_piece(build_convert(b, count, dtype));
}

// Not through the reciprocal, which would give equal terms a spread.
static Piece mean_of(Builder *b, Piece sum, Value *count) {
    return combine_pieces(b, FN_DIV, sum, count_as(b, count, sum.value->dtype));
}

static void count_terms(Loop *loop) {
    if (loop->in_tile) return;
    Scope *inner = loop->nest.inner;
    Shape shape = frame_shape(loop->e->func, &loop->lanes);
    // At least 1, so that the mean of an empty tile is 0 and adds nothing.
    loop->in_tile = build_index(
        &inner->b, sym_simplify(sym_max(shape_size(loop->e->func, &shape), sym_int(loop->e->func, 1))));
    loop->seen =
        carry(loop->e, loop->nest.outer, inner, &(Frame){0}, build_int(&loop->nest.outer->b, DT_I64, 0));
    carry_on(inner, &loop->seen,
             combine_pieces(&inner->b, FN_ADD, loop->seen.current, scalar_piece(loop->in_tile)));
}

// What a follower subtracts within this tile.
static Node *shift_in_loop(Loop *loop, const Member *member, const Member *leader) {
    if (member->follow.rule == FOLLOWS_MAXIMUM)
        return running_shift(loop->e->formula, &member->follow, leader->after);
    count_terms(loop);
    Builder *b = &loop->nest.inner->b;
    return running_node(loop, leader, mean_of(b, leader->partial, loop->in_tile));
}

// Chan's rule: two sums of squares differ from the joint one by (mean_a - mean_b)^2 * a * b / (a + b).
static Piece spread_between(Loop *loop, const Member *leader) {
    Builder *b = &loop->nest.inner->b;
    DType dtype = leader->node->dtype;
    Value *seen = loop->seen.current.value, *one = build_int(b, DT_I64, 1);
    Piece before = count_as(b, seen, dtype), here = count_as(b, loop->in_tile, dtype);
    Piece old_mean = mean_of(b, leader->carried->current, build_binary(b, FN_MAX, seen, one));
    Piece gap = combine_pieces(b, FN_SUB, mean_of(b, leader->partial, loop->in_tile), old_mean);
    Piece weight = combine_pieces(b, FN_DIV, combine_pieces(b, FN_MUL, before, here),
                                  combine_pieces(b, FN_ADD, before, here));
    return combine_pieces(b, FN_MUL, combine_pieces(b, FN_MUL, gap, weight), gap);
}

static Piece repaired(Loop *loop, const Member *member, const Member *leader) {
    Builder *b = &loop->nest.inner->b;
    Piece sum = member->carried->current;
    if (member->follow.rule == FOLLOWS_MEAN)
        return combine_pieces(b, FN_ADD, sum, spread_between(loop, leader));
    return emit(loop->e, rescaled(loop->e->formula, &member->follow, running_node(loop, member, sum),
                                  leader->before, leader->after));
}

static bool centres_a_variance(const Loop *loop, const Member *member) {
    for (const Member *other = member + 1; other < loop->members + loop->count; other++)
        if (other->follow.rule == FOLLOWS_MEAN && other->follow.leader == member->node) return true;
    return false;
}

// One CPU thread may take all of a sum's tiles in turn, and a layout can make them tiny. Down columns,
// the correction would cost as much as the sum.
static bool is_long_chain(const Loop *loop, const Member *member) {
    enum { LONG = 8192 };
    Node *node = member->node;
    const Func *func = loop->e->func;
    return func->target->kind == TARGET_CPU && !func->options->strict && node->kind == NODE_FOLD &&
           is_sum(node) && node->is_costly && node->dtype == DT_F32 &&
           member->follow.rule != FOLLOWS_MAXIMUM && !runs_down_columns(loop->e->schedule) &&
           !assume_at_most(reduced_count(loop->e->formula, node), LONG);
}

// Kahan's sum. Terms that are nearly equal all round one way, and the mean's drift would count as spread.
static Piece add_without_drift(Loop *loop, Piece sum, Piece term) {
    Builder *b = &loop->nest.inner->b;
    DType dtype = sum.value->dtype;
    Value *zero = build_const(&loop->nest.outer->b, dtype, 0);
    Carried lost = carry(loop->e, loop->nest.outer, loop->nest.inner, &sum.frame, zero);
    Piece owed = combine_pieces(b, FN_ADD, term, lost.current), next = combine_pieces(b, FN_ADD, sum, owed);
    Piece rest = combine_pieces(b, FN_SUB, owed, combine_pieces(b, FN_SUB, next, sum));
    Piece is_finite = combine_pieces(b, FN_LT, map_pieces(b, FN_ABS, dtype, (Piece[3]){rest}, false),
                                     scalar_piece(build_float(b, dtype, INFINITY)));
    carry_on(loop->nest.inner, &lost,
             map_pieces(b, FN_SELECT, dtype, (Piece[3]){is_finite, rest, scalar_piece(zero)}, false));
    return next;
}

static void accumulate(Loop *loop, Member *member, Piece *partials) {
    Emitter *e = loop->e;
    int count = term_count(member->node);
    Scope *outer = loop->nest.outer, *inner = loop->nest.inner;
    Frame frame = partials[0].frame;
    for (int i = 1; i < count; i++) frame_append(e->func, &frame, &partials[i].frame);
    Piece *running = NEW_ARRAY(e->func->context, Piece, count);
    member->carried = NEW_ARRAY(e->func->context, Carried, count);
    for (int i = 0; i < count; i++) {
        member->carried[i] = carry(e, outer, inner, &frame, emit_identity(e, &outer->b, member->node, i));
        running[i] = member->carried[i].current;
    }
    if (member->node->source) running[0].value->name = member->node->source->name;
    const Member *leader = leader_of(loop, member);
    if (leader) running[0] = repaired(loop, member, leader);
    member->partial = partials[0];
    if (centres_a_variance(loop, member) || is_long_chain(loop, member))
        running[0] = add_without_drift(loop, running[0], partials[0]);
    else
        emit_step(e, &inner->b, member->node, running, partials, running);
    for (int i = 0; i < count; i++) carry_on(inner, &member->carried[i], running[i]);
    member->before = running_node(loop, member, member->carried->current);
    member->after = running_node(loop, member, running[0]);
}

static Piece *reduce_tile(Loop *loop, Member *member) {
    Emitter *e = loop->e;
    Node *node = member->node;
    const Member *leader = leader_of(loop, member);
    Node *shift = leader ? shift_in_loop(loop, member, leader) : NULL;
    int count = node->kind == NODE_PRODUCT ? 2 : term_count(node);
    Piece *terms = NEW_ARRAY(e->func->context, Piece, count),
          *partials = NEW_ARRAY(e->func->context, Piece, count);
    for (int i = 0; i < count; i++)
        terms[i] = emit(e, shift ? node_replace(e->formula, node->operands[i], member->follow.shift, shift)
                                 : node->operands[i]);
    Builder *b = &loop->nest.inner->b;
    if (node->source) b->location = node->source->op->location;
    if (node->kind == NODE_PRODUCT) {
        refuse_second_product(e, node);
        partials[0] = emit_tile_product(e, b, node, terms, &loop->lanes);
    } else {
        emit_tile_fold(e, b, node, OP_REDUCE, terms, &loop->lanes, partials);
    }
    return partials;
}

// Whether a sum is only ever divided by another follower of its maximum, which then brings the NaN.
static bool is_only_normalised(const Loop *loop, const Member *member) {
    const Schedule *schedule = loop->e->schedule;
    FOR_EACH(sink, schedule->sinks)
        if (sink->value == member->node) return false;
    FOR_EACH(user, schedule->nodes) {
        bool is_quotient = false;
        for (const Member *other = loop->members;
             other < loop->members + loop->count && is_map(*user, FN_DIV); other++)
            is_quotient |= other != member && other->node == (*user)->operands[1] &&
                           other->follow.shift == member->follow.shift && !other->follow.is_masked;
        for (int i = 0; i < (*user)->operand_count; i++)
            if ((*user)->operands[i] == member->node && !is_quotient) return false;
    }
    return true;
}

static void remember_finals(Loop *loop, const Member *member) {
    Emitter *e = loop->e;
    int count = term_count(member->node);
    Piece *finals = NEW_ARRAY(e->func->context, Piece, count);
    for (int i = 0; i < count; i++) finals[i] = member->carried[i].final;
    if (leader_of(loop, member) && member->follow.rule == FOLLOWS_MAXIMUM &&
        !is_only_normalised(loop, member))
        finals[0] = emit(e, restore_nan(e->formula, &member->follow,
                                        piece_node(e, finals[0], member->node->free), member->follow.leader));
    remember(e, member->node, loop->nest.outer, finals);
}

static bool is_ready(Emitter *e, const Node *candidate, const Scope *scope) {
    FOR_EACH_AXIS(axis, candidate->free)
        if (!e->cursors[axis]) return false;
    return scope_of(e, candidate->free) == scope && !recall(e, candidate) &&
           !node_list_has(&e->started, candidate);
}

static NodeList find_mates(Emitter *e, Node *reduction, const Scope *scope) {
    NodeList candidates = {0};
    FOR_EACH(node, e->schedule->nodes)
        if (is_reduction(*node) && (bound_axes(reduction) & ~e->schedule->whole) && is_ready(e, *node, scope))
            PUSH(e->func->context, candidates, *node);
    return loop_mates(e->formula, reduction, &candidates);
}

// The terms of a small window, written out, stay in registers where a loop would carry a whole tile.
static bool emit_unrolled(Emitter *e, Node *fold, Scope *scope) {
    enum { MOST_TERMS = 32 };
    int64_t lengths[MAX_LISTED_AXES], count = 1;
    if (fold->kind != NODE_FOLD || fold->is_costly || fold->merges_parts || fold->op ||
        fold->operands[0]->has_fold || (bound_axes(fold) & ~e->schedule->points))
        return false;
    for (int i = 0; i < fold->bound.count; i++) {
        Sym *length = e->formula->axes[fold->bound.ids[i]].length;
        if (!sym_constant(length, &lengths[i]) &&
            (e->func->options->portable || !assume_exact(length, &lengths[i])))
            return false;
        if (lengths[i] < 1 || lengths[i] > MOST_TERMS || (count *= lengths[i]) > MOST_TERMS) return false;
    }
    Nest nest = open_nest(e, scope, &(AxisList){0}, NULL);
    Piece total = {0};
    for (int64_t term = 0; term < count; term++) {
        int64_t rest = term;
        for (int i = fold->bound.count - 1; i >= 0; rest /= lengths[i--]) {
            e->cursors[fold->bound.ids[i]] = NEW(e->func->context, Cursor);
            *e->cursors[fold->bound.ids[i]] =
                (Cursor){.place = sym_int(e->func, rest % lengths[i]), .scope = e->root};
        }
        Piece piece = emit(e, fold->operands[0]);
        total = term ? combine_pieces(&scope->b, combine_fn(fold->combine), total, piece) : piece;
    }
    close_nest(e, &nest);
    remember(e, fold, scope, &total);
    return true;
}

void emit_reduction(Emitter *e, Node *reduction) {
    Scope *scope = scope_of(e, reduction->free);
    if (emit_unrolled(e, reduction, scope)) return;
    NodeList mates = find_mates(e, reduction, scope);
    Loop loop = {.e = e,
                 .bound = bound_axes(reduction),
                 .count = mates.count,
                 .members = NEW_ARRAY(e->func->context, Member, mates.count)};
    FOR_EACH(mate, mates) PUSH(e->func->context, e->started, *mate);
    loop.nest = open_nest(e, scope, &reduction->bound, &mates);
    loop.lanes = lanes_of(e, &reduction->bound);
    Piece *partials = NULL;
    for (int i = 0; i < mates.count; i++)
        loop.members[i] =
            (Member){.node = mates.items[i],
                     .follow = mates.count > 1 ? find_follow(e->formula, mates.items[i]) : (Follow){0}};
    for (int i = 0; i < mates.count; i++) {
        partials = reduce_tile(&loop, &loop.members[i]);
        if (is_looping(&loop)) accumulate(&loop, &loop.members[i], partials);
    }
    close_nest(e, &loop.nest);
    e->started.count -= mates.count;
    if (!is_looping(&loop)) remember(e, reduction, scope, partials);
    for (int i = 0; i < mates.count && is_looping(&loop); i++) remember_finals(&loop, &loop.members[i]);
}
