// Emission: from a formula and its schedule to IR on tiles.
//
// A cursor says where an axis stands: at a scalar, or along a lane, which is one axis of the tiles that are
// made. A node is emitted on demand, once for each placing of its axes, in the outermost scope that has them
// all. So whatever a loop does not change, a whole inner loop included, lands before it.
#pragma once

#include "passes/fusion/schedule.h"

typedef struct Lane {
    Sym *length, *variable;
    int order;
} Lane;

// The lane of each axis of a tile; NULL where its length is 1.
typedef struct Frame {
    int rank;
    Lane *lanes[MAX_RANK];
} Frame;

typedef struct Piece {
    Value *value;
    Frame frame;
} Piece;

// The body of a loop, or the place where the group's code goes.
typedef struct Scope {
    struct Scope *parent;
    int depth;
    Builder b;
    Op *loop;
    Op *resume_before; // the parent's place before this loop was opened
    ValueList yields;
    AxisSet axes; // that it steps through
    bool is_closed;
} Scope;

typedef struct Cursor {
    Sym *place; // in terms of the lane's variable
    Lane *lane; // NULL for a point
    Scope *scope;
    bool is_whole, is_reversed;
    bool is_complete; // it visits the whole axis, in order or in reverse, with no other axis
} Cursor;

typedef struct Emitter {
    Formula *formula;
    Func *func;
    const Schedule *schedule;
    Scope *root;
    Block *launches; // where a grid's own tensors go
    Op *grid;
    Cursor *cursors[MAX_AXES], *whole_cursors[MAX_AXES];
    VEC(Lane *) lanes;
    Map emitted;       // from a node to its Results
    NodeList started;  // reductions whose loop is open
    ValueSet products; // the sources of those emitted
    struct Chain *chain;
} Emitter;

// Loops, one inside the other, over the axes of a fold or of a store.
typedef struct Nest {
    Scope *outer, *inner;
    Cursor *saved[MAX_AXES];
} Nest;

// pieces.c: tiles with lanes
Piece scalar_piece(Value *value);
Piece make_piece(Value *value, const Frame *frame);
bool frame_has(const Frame *frame, const Lane *lane);
int count_lanes(const Frame *frame);
void frame_append(Func *func, Frame *frame, const Frame *more); // the lanes that it lacks
Shape frame_shape(Func *func, const Frame *frame);
Value *align_piece(Builder *b, Piece piece, const Frame *frame);  // it broadcasts to the frame
Value *spread_piece(Builder *b, Piece piece, const Frame *frame); // it has the frame's shape
Piece map_pieces(Builder *b, Fn fn, DType dtype, const Piece *operands, bool approximate);
Piece combine_pieces(Builder *b, Fn fn, Piece x, Piece y);
Piece pick_along(Builder *b, Piece piece, const Lane *lane, Piece index);

// nest.c: cursors and loops
Lane *new_lane(Emitter *e, Sym *length, int order);
Lane *lane_of_atom(const Emitter *e, const Atom *atom);
Scope *scope_of(const Emitter *e, AxisSet axes);
Sym *placed_sym(Emitter *e, Sym *sym); // over lanes, in place of axes
void open_root(Emitter *e, Block *block);
void close_root(Emitter *e);
Nest open_nest(Emitter *e, Scope *outer, const AxisList *axes, const NodeList *reductions);
void close_nest(Emitter *e, Nest *nest);
Frame lanes_of(const Emitter *e, const AxisList *axes);

// A value that every loop of a nest carries.
typedef struct Carried {
    Piece current; // in the innermost body
    Piece final;   // after the nest
    int slot;
} Carried;

Carried carry(Emitter *e, Scope *outer, Scope *inner, const Frame *frame, Value *initial);
void carry_on(Scope *inner, const Carried *carried, Piece next);

// emit.c
Piece emit(Emitter *e, Node *node);
Piece emit_sym(Emitter *e, Builder *b, Sym *placed);
Piece *recall(Emitter *e, const Node *node);
void remember(Emitter *e, const Node *node, Scope *scope, const Piece *pieces);
Node *piece_node(Emitter *e, Piece piece, AxisSet varies);

// emit_folds.c
void emit_reduction(Emitter *e, Node *reduction);
// One step of a fold or a scan, on each of its tiles.
void emit_step(Emitter *e, Builder *b, Node *fold, const Piece *earlier, const Piece *later, Piece *results);
// The fold's own operation, as `code`, along `lanes`.
void emit_tile_fold(Emitter *e, Builder *b, Node *fold, Opcode code, const Piece *terms, const Frame *lanes,
                    Piece *results);

// emit_scans.c
typedef struct Scan {
    Emitter *e;
    Node *node;
    Builder *b;
    Lane *lane;
    int count;
    Piece *results; // at first within the tile alone
} Scan;

void emit_ordering(Emitter *e, Node *node);
Piece *new_pieces(const Scan *scan); // one for each term
void scan_tile(const Scan *scan, const Piece *terms);
Piece *last_elements(const Scan *scan, const Piece *tiles);
void prepend(const Scan *scan, const Piece *prefix, Value *is_first, Piece *tiles); // `is_first` may be NULL

// chain.c
Domain *chain_domain(Emitter *e);
void start_chain(Emitter *e, Domain *domain);
void carry_through_chain(const Scan *scan, const Piece *terms); // it scans the tile too
