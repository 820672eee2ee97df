// Tiles whose axes are known by their lanes, and the remaps that line them up.
#include "passes/fusion/emit.h"

Piece scalar_piece(Value *value) { return (Piece){.value = value}; }

Piece make_piece(Value *value, const Frame *frame) {
    Piece piece = {value, {.rank = value->shape.rank}};
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (!sym_equals(value->shape.lengths[axis], 1)) piece.frame.lanes[axis] = frame->lanes[axis];
    return piece;
}

static int place_in(const Frame *frame, const Lane *lane) {
    for (int axis = 0; lane && axis < frame->rank; axis++)
        if (frame->lanes[axis] == lane) return axis;
    return -1;
}

bool frame_has(const Frame *frame, const Lane *lane) { return place_in(frame, lane) >= 0; }

int count_lanes(const Frame *frame) {
    int count = 0;
    for (int axis = 0; axis < frame->rank; axis++) count += frame->lanes[axis] != NULL;
    return count;
}

static void insert_lane(Func *func, Frame *frame, int place, Lane *lane) {
    if (frame->rank == MAX_RANK)
        report_fatal(func->context, func->context->current, "a tile would have more than %d axes", MAX_RANK);
    for (int axis = frame->rank++; axis > place; axis--) frame->lanes[axis] = frame->lanes[axis - 1];
    frame->lanes[place] = lane;
}

void frame_append(Func *func, Frame *frame, const Frame *more) {
    for (int axis = 0; axis < more->rank; axis++)
        if (more->lanes[axis] && !frame_has(frame, more->lanes[axis]))
            insert_lane(func, frame, frame->rank, more->lanes[axis]);
}

Shape frame_shape(Func *func, const Frame *frame) {
    Shape shape = {.rank = frame->rank};
    for (int axis = 0; axis < frame->rank; axis++)
        shape.lengths[axis] = frame->lanes[axis] ? frame->lanes[axis]->length : sym_int(func, 1);
    return shape;
}

static Value *remap_piece(Builder *b, Piece piece, const Frame *frame, bool stretch) {
    Shape shape = frame_shape(b->func, frame);
    int source_axis[MAX_RANK];
    for (int axis = 0; axis < frame->rank; axis++) {
        source_axis[axis] = place_in(&piece.frame, frame->lanes[axis]);
        if (source_axis[axis] >= 0) shape.lengths[axis] = piece.value->shape.lengths[source_axis[axis]];
        if (source_axis[axis] < 0 && !stretch) shape.lengths[axis] = sym_int(b->func, 1);
    }
    return build_remap(b, piece.value, shape, source_axis);
}

Value *align_piece(Builder *b, Piece piece, const Frame *frame) {
    return is_scalar(piece.value) ? piece.value : remap_piece(b, piece, frame, false);
}

Value *spread_piece(Builder *b, Piece piece, const Frame *frame) {
    return remap_piece(b, piece, frame, true);
}

static int weight_of(Piece piece) {
    return 4 * count_lanes(&piece.frame) + 2 * !is_index_only(piece.value) + (piece.frame.rank > 0);
}

// The widest operand keeps its order, so that the tile which took the most work is never transposed.
static Frame common_frame(Func *func, const Piece *pieces, int count) {
    int widest = 0;
    for (int i = 1; i < count; i++)
        if (weight_of(pieces[i]) > weight_of(pieces[widest])) widest = i;
    Frame frame = {0}, missing = {0};
    frame_append(func, &frame, &pieces[widest].frame);
    for (int i = 0; i < count; i++) frame_append(func, &missing, &pieces[i].frame);
    if (missing.rank == frame.rank) return pieces[widest].frame;
    for (int i = 0; i < missing.rank; i++) {
        if (frame_has(&frame, missing.lanes[i])) continue;
        int place = 0;
        while (place < frame.rank && frame.lanes[place]->order < missing.lanes[i]->order) place++;
        insert_lane(func, &frame, place, missing.lanes[i]);
    }
    return frame;
}

Piece map_pieces(Builder *b, Fn fn, DType dtype, const Piece *operands, bool approximate) {
    Frame frame = common_frame(b->func, operands, fn_arity(fn));
    Value *values[3] = {0};
    for (int i = 0; i < fn_arity(fn); i++) values[i] = align_piece(b, operands[i], &frame);
    return make_piece(build_map(b, fn, dtype, values, approximate), &frame);
}

Piece combine_pieces(Builder *b, Fn fn, Piece x, Piece y) {
    return map_pieces(b, fn, fn_is_comparison(fn) ? DT_BOOL : x.value->dtype, (Piece[3]){x, y}, false);
}

Piece pick_along(Builder *b, Piece piece, const Lane *lane, Piece index) {
    int along = place_in(&piece.frame, lane);
    if (along < 0) return piece;
    Frame frame = {0};
    for (int axis = 0; axis < piece.frame.rank; axis++)
        frame_append(b->func, &frame, axis == along ? &index.frame : &(Frame){1, {piece.frame.lanes[axis]}});
    Value *indices[MAX_RANK];
    for (int axis = 0; axis < piece.frame.rank; axis++) {
        Lane *own = piece.frame.lanes[axis];
        Piece coordinate = axis == along ? index
                           : own         ? (Piece){build_iota(b, own->length), {1, {own}}}
                                         : scalar_piece(build_int(b, DT_I64, 0));
        indices[axis] = align_piece(b, coordinate, &frame);
    }
    return make_piece(build_gather(b, piece.value, indices, frame_shape(b->func, &frame), NULL, NULL),
                      &frame);
}
