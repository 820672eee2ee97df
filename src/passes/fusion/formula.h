// A formula says what one element of a tile is, in terms of named axes. It has no shapes and no views.
//
// Expansion pushes indices through the IR's maps, remaps, reshapes and gathers, down to its loads. What is
// left is a graph of interned nodes, each of which knows the axes that it varies along. A schedule then says
// how each axis is covered, and emission turns the graph back into IR on tiles.
#pragma once

#include "passes/analysis.h"

enum { MAX_AXES = 64, MAX_LISTED_AXES = 2 * MAX_RANK };

typedef uint64_t AxisSet;

typedef struct AxisList {
    int count;
    uint8_t ids[MAX_LISTED_AXES];
} AxisList;

typedef struct Axis {
    Sym *length, *variable;
} Axis;

typedef enum NodeKind {
    NODE_CONST,   // `constant`
    NODE_SCALAR,  // `value`, which the IR already has
    NODE_INDEX,   // `sym`; the operands are the nodes that its data leaves stand for
    NODE_MAP,     // `fn`
    NODE_READ,    // (mask, fill, indices...) of `value`, a tensor or a tile that the IR already has
    NODE_ATOMIC,  // `op`'s operands after its source, at each point of `varies`
    NODE_FOLD,    // (terms...) combined along `bound`; a custom step is `op`'s, and so are the other operands
    NODE_PRODUCT, // (left, right): a sum of products along `bound` that has the form of a matrix product
    NODE_SCAN,    // (terms...) along the one axis in `bound`, which it still varies along
    NODE_SORT,    // (keys), likewise
    NODE_PICK,    // (x, index): x where the one axis in `bound` is at `index`
    NODE_PART,    // (x): result `number` of a custom fold or a sort
    NODE_PIECE,   // `piece`, which emission has made
} NodeKind;

enum { READ_MASK, READ_FILL, READ_FIRST_INDEX };

typedef struct Node Node;
typedef VEC(Node *) NodeList;

struct Node {
    NodeKind kind;
    DType dtype;
    int operand_count;
    Node **operands;
    Scalar constant;
    Value *value;
    Op *op; // also tells apart the reads of a tensor that changes
    Sym *sym;
    Fn fn;
    Combine combine;
    bool approximate, reverse;
    bool merges_parts;    // a fold over the parts of a split one, which is cheap enough to repeat
    const Value *counted; // the source of a sum whose terms this fold counts; it may skip what that one skips
    AxisList bound;
    int number;
    Sym *low, *high; // if not NULL, a fold covers only this part of axis `number`
    const struct Piece *piece;
    AxisSet varies; // what the node varies along, beyond what its operands show

    // Derived when it is interned.
    int id; // above those of its operands
    AxisSet free;
    AxisSet slides;         // axes that index memory in a sum with another, as those of a window do
    bool is_costly;         // too much work to repeat
    bool has_fold, gathers; // at any depth; `gathers` is about moving the elements of a tile
    Value *source;          // what it is an element of, if the IR has that
    Sym *leaf;              // stands for it in an index
    int visit;
};

// Where a formula's elements go: into a tensor, or into a tile that replaces `result`.
typedef struct Sink {
    Op *store; // NULL for a tile, and for the compiler's own stores
    Value *tensor, *result;
    Location location;
    AxisList axes;
    Node *value, *mask, *indices[MAX_RANK];
    Value *emitted; // the replacement
} Sink;

typedef VEC(Sink) Sinks;

// A value that has to go through memory before the group can be compiled.
typedef struct Cut {
    Value *value;
    const char *reason;
} Cut;

// Work that is compiled together, in the place just before `position`.
typedef struct Group {
    Op *position;
    OpList effects;
    ValueList results;        // tiles that later operations need
    const ValueSet *deferred; // values that exist only where a group asks for their elements
    int64_t tile_bytes;       // inside a grid: the most that one tile may take
    const Map *long_lengths;  // inside a grid: those to loop over. NULL outside one.
} Group;

typedef struct Formula {
    Func *func;
    const Group *group;
    Axis axes[MAX_AXES];
    int axis_count, node_count, visit;
    NodeList buckets[256];
    Map data_leaves; // from the value in a node's `leaf` to the node
    Sinks sinks;     // as expanded, before any algebra
    ValueList views;
    Cut cut;
} Formula;

// Axes

static inline AxisSet axis_bit(int axis) { return (AxisSet)1 << axis; }
static inline bool has_axis(AxisSet set, int axis) { return set >> axis & 1; }
static inline int count_axes(AxisSet set) { return __builtin_popcountll(set); }
static inline int last_axis(AxisSet set) { return 63 - __builtin_clzll(set); }

#define FOR_EACH_AXIS(axis, set)                                                                        \
    for (AxisSet rest_##axis = (set), axis; rest_##axis && (axis = __builtin_ctzll(rest_##axis), true); \
         rest_##axis &= rest_##axis - 1)

AxisSet axis_set(const AxisList *list);
AxisList axes_within(const AxisList *list, AxisSet set);
int formula_axis(Formula *formula, Sym *length, AxisSet taken); // the first of that length; -1 if too many
int axis_of_variable(const Formula *formula, const Sym *sym);   // -1 unless it is exactly one
int axis_of_atom(const Atom *atom);
AxisSet sym_axes(Formula *formula, const Sym *sym);
Sym *point_count(const Formula *formula, AxisSet axes);

// Nodes

Node *intern_node(Formula *formula, Node node);
Node *node_const(Formula *formula, DType dtype, Scalar constant);
Node *node_float(Formula *formula, DType dtype, double value);
Node *node_index(Formula *formula, Sym *sym);
Node *node_map(Formula *formula, Fn fn, DType dtype, Node *const *operands);
Node *node_unary(Formula *formula, Fn fn, DType dtype, Node *x);
Node *node_binary(Formula *formula, Fn fn, Node *x, Node *y);
Node *node_select(Formula *formula, Node *condition, Node *x, Node *y);
Node *node_read(Formula *formula, Value *source, Sym *const *indices); // unmasked
Node *node_part(Formula *formula, Node *tuple, int number);
Node *node_product(Formula *formula, Node like); // a FOLD, if it is no matrix product
Node *node_rebuild(Formula *formula, const Node *like, Node *const *operands);
Sym *node_sym(Formula *formula, Node *index);
Node *data_leaf_node(const Formula *formula, const Atom *atom);

static inline bool is_map(const Node *node, Fn fn) { return node->kind == NODE_MAP && node->fn == fn; }
static inline bool is_reduction(const Node *node) {
    return node->kind == NODE_FOLD || node->kind == NODE_PRODUCT;
}
static inline bool is_ordering(const Node *node) {
    return node->kind == NODE_SCAN || node->kind == NODE_SORT;
}
static inline bool is_sum(const Node *node) { return is_reduction(node) && node->combine == COMBINE_SUM; }
static inline bool node_is_true(const Node *node) { return node->kind == NODE_CONST && node->constant == 1; }
static inline AxisSet bound_axes(const Node *node) { return axis_set(&node->bound); }
static inline int term_count(const Node *fold) { return fold->op ? fold->op->result_count : 1; }
bool node_is_float(const Node *node, double value);

// The axes of a product that only its left (0) or right (1) operand varies along.
static inline AxisSet product_side(const Node *product, int side) {
    return product->operands[side]->free & ~product->operands[1 - side]->free & ~bound_axes(product);
}

// Walks

NodeList sink_roots(Formula *formula, const Sink *sinks, int count);
NodeList nodes_under(Formula *formula, NodeList roots, const Node *barrier); // operands first
NodeList sink_nodes(Formula *formula, const Sinks *sinks);
bool node_list_has(const NodeList *list, const Node *node);
bool node_reaches(Formula *formula, Node *from, const Node *to);

// Rebuilds bottom up. `done` maps nodes to their results, and may be seeded; `rule` may be NULL.
typedef Node *(*NodeRule)(Formula *formula, Node *node);
Node *node_rewrite(Formula *formula, Node *node, Map *done, NodeRule rule);
Node *node_replace(Formula *formula, Node *node, Node *from, Node *to);
Sinks sinks_rewrite(Formula *formula, const Sinks *sinks, Map *done, NodeRule rule);

// cut.c
bool is_only_way_to(Formula *formula, Node *user, const Node *node);  // from the sinks
bool is_the_stored_value(const Formula *formula, const Value *value); // so a cut there would gain nothing
// Records the first cut only.
void request_cut(Formula *formula, Value *value, const char *reason);
void request_cut_near(Formula *formula, const Node *costly, const char *reason); // if one helps

// expand.c
void expand_group(Formula *formula);

// reindex.c
void reshape_indices(Func *func, const Shape *from, Sym *const *indices, const Shape *to, Sym **result);
Sym *join_indices(Sym *major, Sym *minor, Sym *length); // NULL unless they were split from one index
bool axes_are_contiguous(const Value *tensor, int axis);
Value *collapse_access(Formula *formula, Value *tensor, Sym **indices);
Value *narrowed_view(Formula *formula, Value *tensor, DType dtype);
