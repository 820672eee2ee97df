// Emits one kernel from its schedule.
//
// Everything rests on element(): the value of a tile at a point, as one scalar or as a vector along one axis.
// An inline tile is computed there from its operands; a stored one is read from its buffer. Roots are loops
// around it.
#pragma once

#include "codegen/backend.h"
#include "codegen/elementwise/elementwise.h"
#include "codegen/x86/instructions.h"
#include "codegen/x86/schedule/schedule.h"

typedef struct Point {
    Reg at[MAX_RANK]; // i64 scalars. Along `axis` it is the first lane's, a multiple of `lanes`
    int axis, lanes;  // NO_AXIS and 0 for a scalar
    Reg mask;         // the lanes that exist, which include the first; NULL for all
} Point;

typedef struct KnownElement {
    Value *value;
    Point point;
    Reg reg;
} KnownElement;

// A later vector of an unrolled round: `at` is `first` + `lead`.
typedef struct Follower {
    Reg at, first;
    int64_t lead;
} Follower;

// An index of an access, which steps along a row and may leave its tensor.
typedef struct Edge {
    const Op *access;
    int index;
    Point point;
} Edge;

// The places in a row at which every such index is inside.
typedef struct Interior {
    VEC(Edge) edges;
    Reg low, high;
    bool is_open;    // to more edges
    bool is_entered; // by the code that is being emitted
} Interior;

typedef struct Generator {
    Emitter *e;
    Elementwise math;
    Func *func;
    Program *program;
    Kernel *kernel;
    Schedule *schedule;
    bool is_wide; // AVX-512
    Reg slots, scratch, stack;
    Map regs; // of scalars and tensors by Value, of launch values by Atom, and of trips by Domain
    VEC(KnownElement) known; // cut back as each loop ends
    Map shifts;              // by Buffer, the bytes that shift_buffer takes from its addresses
    Map neighbours;          // by the Reg that place_after gave
    Map tails;               // by the mask that tail_mask gave, its count
    Op *root;
    Reg is_fresh; // the root is a product whose sums start from Accumulation.start
    Op *held;     // the loop being emitted, if its tiles are in registers
    Follower follower;
    Interior interior;
    Reg tables;       // on the stack, for whichever product stages them
    Value *table_key; // while a lookup's table is computed, the tile that stands for 0 to 15
} Generator;

// scalars.c
Reg kernel_slot(Generator *g, KernelArgument argument);
Reg reg_of(Generator *g, Value *value); // a scalar, or a tensor's address
void set_reg(Generator *g, Value *value, Reg reg);
Reg sym_reg(Generator *g, Sym *sym);
Reg conceal(Generator *g, Reg x);
Reg emit_length(Generator *g, Sym *length); // never negative

// elements.c. A result is a scalar wherever all lanes are equal.
Reg element(Generator *g, Value *value, const Point *point);
void give_element(Generator *g, Value *value, const Point *point, Reg reg); // that the root computed
void fill_guests(Generator *g, const Point *point);                         // those of the current root
Reg element_vector(Generator *g, Value *value, const Point *point);         // always with the point's lanes
Reg compute_element(Generator *g, Op *op, const Point *point);              // even if its result is stored
void hoist_elements(Generator *g, Value *value, const Point *point); // what does not vary along its axis
Point remap_point(const Op *remap, const Point *point);
Point own_point(Generator *g, Value *value,
                const Point *point); // in a tile that broadcasts to the point's shape
Point leaf_point(Generator *g, Op *op, const Point *point, const Value *leaf); // where `op` reads it
Point scalar_point(const Point *point);
Reg lane_numbers(Generator *g, Type element, int lanes);
Reg lanes_below(Generator *g, Reg count, int lanes);

// shortcuts.c
Reg emit_shortcut(Generator *g, Op *map, const Point *point); // NULL if there is none

// lookups.c
Reg emit_lookup(Generator *g, Op *map, const Point *point); // NULL if it is not one
// Computes the planes for all whole vectors along the point's axis, onto the stack.
Reg stage_tables(Generator *g, Op *map, Point point, int column);
// Gives native vectors, in lookup_order. `staged` is from stage_tables, or NULL.
void look_up_parts(Generator *g, Op *map, const Point *point, Reg staged, Reg *parts);

// lanes.c: vectors in memory. A NULL mask is all lanes, and other lanes are read as 0.
Reg stack_space(Generator *g);
Reg tail_mask(Generator *g, Reg count, int lanes); // lanes_below, of a count that is at least 1
Reg load_lanes(Generator *g, Type type, Reg address, Reg mask);
void store_lanes(Generator *g, Reg value, Reg address, Reg mask);
Reg gather_lanes(Generator *g, Type type, Reg addresses, Reg mask);
void scatter_lanes(Generator *g, Reg value, Reg addresses, Reg mask);
Reg load_pattern(Generator *g, Type type, Reg address, const Pattern *pattern, Reg mask);
bool store_pattern(Generator *g, Reg value, Reg address, const Pattern *pattern,
                   Reg mask);                                // false if it must scatter
Reg choose_whole(Generator *g, Reg condition, Reg a, Reg b); // by a scalar, with no branch
void emit_prefetch(Generator *g, Reg address, bool writes);

// accesses.c
typedef struct Place {
    const AccessPattern *pattern;
    Reg base;
    Reg offset;   // in elements: of the first lane if the pattern is known, and otherwise of each
    int64_t lead; // in bytes, beyond that
    Reg valid;    // a scalar condition on all lanes
    Reg mask;     // a condition on each; NULL for none
    Reg counts;   // a scalar; where it is false, the place may be read but is not the one that was asked for
} Place;

Place locate(Generator *g, Op *access, const Point *point);
Place locate_readable(Generator *g, Op *load, const Point *point); // moves what it can from valid to counts
Reg place_address(Generator *g, const Place *place, DType dtype);
// Lanes outside the tensor give `outside`.
Reg addresses_of_lanes(Generator *g, Op *load, const Point *point, Reg outside);
Reg emit_read(Generator *g, Op *access, const Point *point);
void emit_write(Generator *g, Op *store, const Point *point, Reg value); // in its memory form
void emit_prefetches(Generator *g, const Point *point);                  // those of the current root
void prefetch_run(Generator *g, const Prefetch *run, const Point *point);
Reg gathered_row_ahead(Generator *g, Point point);
// first + distance. Addresses in buffers then differ by a constant, and so share a register.
Reg place_after(Generator *g, Reg first, int64_t distance);
Reg buffer_address(Generator *g, Buffer *buffer, const Reg *at);
// From here to the end of the root, the element at `start` lies in the first place.
void shift_buffer(Generator *g, Buffer *buffer, const Reg *start);
Reg read_buffer(Generator *g, Buffer *buffer, const Point *point);
void write_buffer(Generator *g, Buffer *buffer, const Point *point, Reg value);
// With the steps of zeros that complete the last unit along k. `unit` is a power of two, or 0 for none.
static inline Reg padded_depth(Emitter *e, Reg depth, int unit) {
    return unit ? emit_and_int(e, emit_add_int(e, depth, unit - 1), -unit) : depth;
}

static inline Buffer *buffer_of(Generator *g, Value *value) { return plan_of(g->schedule, value)->buffer; }

// loops.c
typedef struct Nest {
    Loop *loops[MAX_RANK];
    int count, known;
} Nest;

Point origin(Generator *g, int axis);
Nest open_loops(Generator *g, const Shape *shape, unsigned axes, Point *point, int count, Reg *carried);
void close_loops(Generator *g, const Nest *nest, Reg *carried);
static inline unsigned axes_but(int axis) { return axis == NO_AXIS ? ~0u : ~(1u << axis); }

// A pass along the point's axis, in whole vectors and then a masked rest. `slot` counts up to `unroll`.
typedef struct Sweep {
    void (*body)(Generator *g, const Point *point, int slot, Reg *carried, void *data);
    void *data;
    int unroll, count;
    Reg *carried;
    bool adds_in_runs; // what it carries are float sums, too long to take one term after another
    bool widens;       // the unrolled vectors come as one, with as many times the lanes
} Sweep;

void sweep_range(Generator *g, Reg low, Reg high, Point point, const Sweep *sweep, int unroll,
                 bool is_masked);
void sweep_steps(Generator *g, Reg low, Reg high, Point point, const Sweep *sweep, int unroll); // whole ones
void sweep_axis(Generator *g, Sym *length, Point point, const Sweep *sweep);
void sweep_between(Generator *g, Reg low, Reg high, bool is_whole, Point point, const Sweep *sweep);

// edges.c. Hoisting comes between start_row and sweep_row, which is otherwise sweep_axis.
void start_row(Generator *g);
void note_edges(Generator *g, Op *access, const Point *point);
bool is_in_interior(const Generator *g, const Op *access, int index, const Point *point);
void sweep_row(Generator *g, Sym *length, Point point, const Sweep *sweep);

// fills.c
void emit_fill(Generator *g, Op *op);
void emit_fill_rows(Generator *g, Op *op, Reg first, Reg end); // of a matrix
void emit_copy(Generator *g, Value *source, Buffer *target);   // nothing if they share a place
void hoist_operands(Generator *g, Op *op, const Point *point);

// stores.c
void emit_tile_store(Generator *g, Op *store);
void emit_vector_store(Generator *g, Op *store, const Point *point);
void emit_block_store(Generator *g, Op *store, Reg first_row, Reg end_row, Reg column, int64_t width);

// folds.c
void emit_reduce(Generator *g, Op *reduce);
void emit_scan(Generator *g, Op *scan);
Reg start_hosted_scan(Generator *g, Op *scan); // the carry at the start of a row
void step_hosted_scan(Generator *g, Op *scan, const Point *point, Reg *carry);

// sorts.c
void emit_sort(Generator *g, Op *sort);

// products.c
void emit_product(Generator *g, Op *dot);
void write_with_addend(Generator *g, Op *dot, int count, const Point *points, Reg *sums);

// product_blocks.c
Reg rows_are_inside(Generator *g, Value *left); // see rows_in_place

// product_queues.c
void empty_queue(Generator *g, Op *dot, bool has_sums);
void shift_to_queue_end(Generator *g, Op *dot, int side);

// amx.c
void configure_tiles(Generator *g);
void release_tiles(Generator *g);

// locks.c
void emit_locked_atomic(Generator *g, Op *atomic);

// tallies.c
void clear_tallies(Generator *g);
void add_to_tally(Generator *g, Op *atomic, Place place, Reg value);
void hand_in_tallies(Generator *g);

// effects.c
Fn atomic_fn(AtomicKind kind); // of the first three kinds
void emit_atomic(Generator *g, Op *atomic);
void emit_print(Generator *g, Op *print);
void emit_assert(Generator *g, Op *assertion);

// held_loops.c
typedef struct VectorBlock {
    int count, columns; // in all, and in each row
    Point *points;
} VectorBlock;

// Vectors side by side from `start`. The last stops at `end`, unless that is NULL.
VectorBlock vector_block(Generator *g, Point point, Reg start, int count, Reg end);
const Point *enter_slot(Generator *g, const VectorBlock *block, int slot); // makes it follow the first
void emit_held_loop(Generator *g, Op *loop); // from its results' buffers, and back into them

// control.c
Reg emit_trips(Generator *g, const Domain *domain);
Reg is_first_round(Generator *g, OpList loops);
Reg is_last_round(Generator *g, OpList loops);
void enter_domain(Generator *g, Domain *domain, Reg trip);
void emit_kernel(Generator *g);
