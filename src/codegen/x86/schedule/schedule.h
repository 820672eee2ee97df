// Every decision about how one grid runs on a CPU. Emission only follows it.
//
// A tile is either stored, in a buffer in the thread's scratch, or inline: recomputed one vector at a time in
// the loops of whatever reads it. An operation with loops of its own is a root: a store, a fold, a product,
// or the fill of a buffer. Each root runs its vectors along one axis, chosen so that what it reads is
// contiguous; where no axis suits everything, a copy that transposes is put in between.
#pragma once

#include "ir/build.h"
#include "ir/prover.h"
#include "support/integers.h"

enum { NO_AXIS = -1, MAX_LANES = 64, MAX_WINDOW_VECTORS = 8, CACHE_LINE = 64 };
enum { MAX_ROWS = 8, MAX_COLUMNS = 8 };           // of a register block, in accumulators
enum { STREAMED_ROWS = 8 };                       // of a product's right side, that are read together
enum { AMX_TILE = 16, AMX_BLOCK = 2 * AMX_TILE }; // rows or columns of sums
enum { TINY_AXIS = 4 };  // as of pixels or points: vectors run along another where they can
enum { CHEAP_COST = 3 }; // of a tile that is better recomputed than stored

// When a buffer holds `content`. The operation at time t reads at 2t, and writes at 2t + 1.
typedef struct Lifetime {
    int begin, end;
    const Value *content;
} Lifetime;

typedef struct Buffer {
    Value *value;
    int inner;                 // the contiguous axis, padded to whole vectors; NO_AXIS for one element
    int64_t strides[MAX_RANK]; // in elements
    // The right side of a product is packed as [n / panel][k / group][panel][group].
    int panel, group;
    int64_t panel_stride;
    int depth_unit;   // if not 0, an operand of a product is padded with zeros to a multiple of this along k
    const int *order; // if not NULL, the element in each place of every such unit. Only its product reads it
    int64_t bytes, offset;
    struct Buffer *owner; // whose place in scratch it shares, or NULL
    VEC(Lifetime) lifetimes;
} Buffer;

// What is known and decided about one tile.
typedef struct Plan {
    unsigned long_axes; // those with a capacity above 1
    unsigned good_axes; // along which a vector of it is cheap to get
    int cost;           // in instructions for one vector, with everything inline under it

    Op *reader; // the first root that evaluates it
    bool has_many_readers, is_repeated, is_stored;
    bool has_nibbles; // there is a load of 4-bit elements under it
    int planes;       // see lookup_planes; 0 until that is asked
    bool has_access;  // an inline load or gather, which must stop at the tile's edge
    Buffer *buffer;
    Op *host;          // a later root that fills the buffer on its way, or NULL
    bool is_transient; // only its host reads it, so the buffer is not written
    int visit;
} Plan;

enum { LEFT, RIGHT, ADDEND }; // a product's operands

typedef enum ProductForm {
    PRODUCT_BLOCKS, // register blocks of broadcast rows times a packed right side
    PRODUCT_STREAM, // the same for so few rows that the right side is used once, and so not packed
    PRODUCT_INNER,  // vectors along k, summed across lanes at the end
    PRODUCT_TILES,  // AMX
} ProductForm;

typedef enum Multiplier {
    MULTIPLY_PLAIN,
    MULTIPLY_BF16_PAIRS,
    MULTIPLY_I16_PAIRS,
    MULTIPLY_I8_QUADS
} Multiplier;

typedef struct Product {
    ProductForm form;
    Multiplier multiplier;
    int group;          // steps of k that one instruction takes in each lane
    int lanes;          // of an accumulator
    int rows, columns;  // of a register block, in accumulators
    int unroll;         // steps of k in each trip of a whole block's loop
    Sym *left_stride;   // along k, of a transposed left side that blocks read where it lies; else NULL
    int fetched_rows;   // of the left side's next block, during each panel
    int stride;         // steps of k in each round of an inner product
    bool has_fields;    // the rows of the right side are bit fields, masked where they lie
    bool has_passes;    // a stream has more rows than its block, so each few of them take a pass
    int streamed;       // the operand that a thin product uses once
    bool ends_in_half;  // a row of the left side may end within a pair, and is not padded
    bool stores_tiles;  // AMX sums have no addend, and the result has room for whole tiles
    int chains;         // accumulators that take turns for each inner product
    bool stages_tables; // a column's computed tables are all made before its sums
    Op *lookup;         // the right side, if that is one. The left is then stored in its order
} Product;

static inline bool is_packed(const Product *product) {
    return product->form == PRODUCT_BLOCKS || product->form == PRODUCT_TILES;
}

// An element of `tensor` for each point of a root's loops: at start + slopes . (point >> shifts). A NULL
// slope is 0.
typedef struct Prefetch {
    Value *tensor;
    Sym *start, *slopes[MAX_RANK];
    int shifts[MAX_RANK];
    bool writes;
} Prefetch;

// A load under `top` whose rows are gathered. Each is fetched some `rows` early, along the axis `across`.
typedef struct GatheredRows {
    Op *top, *load;
    int across, rows;
} GatheredRows;

enum { QUEUED_ROUNDS = 64, ROWS_PAST_QUEUE = 16 };

// Rounds of a product that wait, to be multiplied together. Its lists lie at the product's Step.offset.
typedef struct Queue {
    int64_t depth; // that they may reach between them; 0 for no queue
    int64_t round_bytes;
    bool holds_left; // in its buffer, after that of the round before
} Queue;

// What a product takes over from around the loops that add it up.
typedef struct Accumulation {
    OpList loops; // innermost first
    Value *sum;   // if not NULL, it stands for `start` in the first round, and its buffer is not filled
    Scalar start;
    Op *store;           // of each block in the last round, or NULL
    Value *stored_alone; // the final sums, if nothing but that store reads them
    bool skips_buffer;   // a whole block that is finished at once goes from its registers to that store
    Queue queue;
} Accumulation;

// A loop whose tiles stay in registers.
typedef struct HeldLoop {
    bool is_held;
    int vectors;    // in its one row, if that is known
    bool overruns;  // it reads only buffers, so its last block need not stop at the row's end
    int rows;       // that it then takes at once, since a short row has too few sums to hide their latency
    int across;     // the axis of those
    OpList fetched; // loads for a later trip, which are only prefetched
} HeldLoop;

// How one root runs.
typedef struct Step {
    int axis;              // of its vectors; NO_AXIS for scalar code
    int unroll;            // vectors in flight
    OpList guests;         // whose buffers it fills on its way: see Plan.host
    bool crosses_together; // a reduction that takes a vector's worth of rows across lanes at once
    bool adds_in_runs;     // a sum along its vectors that starts again from 0 after each RUN_STEPS
    bool overruns;         // a fill whose last vector may run on into its buffer's padding
    int cost;              // for one vector
    VEC(Prefetch) prefetches;
    GatheredRows gathered;
    bool is_fetched;    // an access, a tile ahead
    bool streams;       // a store that bypasses the caches
    bool realigns;      // and whose vectors start wherever they are aligned
    OpList followers;   // earlier stores that run in this one's loop
    Op *leader;         // of such a store
    int woven;          // stores, from this one, that take turns along one run
    Op *product_before; // that runs this store
    Op *scan;           // that this store hosts, along its vectors
    bool is_replaced;   // a load that a wider one serves
    bool is_tap;        // a gather from a window
    bool is_kept;       // a tile that is stored, whatever it costs
    bool is_remade;     // or that is not
    bool has_flat_rows; // a load whose mask alone bounds its first index
    Value *padding;     // a fill of a window: the constant that it has outside its tensor
    bool is_tallied;    // an atomic that counts in a private table
    bool is_fallback;   // a copy of a left side, for when its rows cannot be read in place
    bool skips_start;   // a loop whose first values are not copied in
    Op *queued;         // the product whose queue this loop starts, or this fill adds to
    Accumulation accumulation;
    bool is_thin; // a product that runs only when it has few rows
    Product product;
    HeldLoop held;
    Sym *offset; // in scratch, of a private tensor, a print record, a queue or a tally
    int time;
} Step;

typedef struct Schedule {
    Func *func;
    Op *grid;
    int lanes;
    Map plans, steps, patterns;
    VEC(Buffer *) buffers;
    OpList tallies;
    Sym *scratch_bytes;
    bool streams; // some store does
    bool uses_amx;
    int visit;
} Schedule;

void pick_cpu_sizes(Func *func, Op *grid);
Schedule *schedule_grid(Func *func, Op *grid);
void print_schedule(Text *text, Schedule *schedule);
const char *describe_product(Context *context, const Product *product);
int64_t estimate_cycles(Schedule *schedule, Block *block);

Plan *plan_of(Schedule *schedule, Value *value);
Step *step_of(Schedule *schedule, Op *op);
bool is_inline(Schedule *schedule, Value *value);
bool is_root(Schedule *schedule, Op *op);
unsigned long_axes_of(const Shape *shape);
static inline bool has_axis(unsigned axes, int axis) { return axis >= 0 && (axes >> axis & 1); }
static inline int last_axis(unsigned axes) { return axes ? floor_log2(axes) : NO_AXIS; }
static inline int64_t capacity_of(const Value *value, int axis) {
    return sym_capacity(value->shape.lengths[axis]);
}
static inline Buffer *owner_of(Buffer *buffer) { return buffer->owner ? owner_of(buffer->owner) : buffer; }
const Shape *loop_shape(const Op *root);

// accesses.c: what the lanes of a vector touch.

// How far each lane is from the first, in any vector that starts at a multiple of its lanes.
typedef struct Pattern {
    bool is_known, is_uniform, is_contiguous;
    int64_t lowest, highest;
    int64_t steps[MAX_LANES];
} Pattern;

typedef struct AccessPattern {
    Pattern indices[MAX_RANK];
    int runs[MAX_RANK][MAX_RANK]; // [index][axis]: it is the same over each aligned run this long; 0 for all
    Pattern offset;               // known only where it fits a few vectors
    bool starts_even;             // the first lane's offset, in a tensor of 4-bit elements
} AccessPattern;

void classify_pattern(Pattern *pattern, int lanes); // from its steps
const AccessPattern *access_pattern(Schedule *schedule, Op *access, int axis, int lanes);
bool may_be_run(Schedule *schedule, Op *access, const AccessPattern *pattern); // though that is not known
// How many places along `axis` share an element, as the rows of a packed word do.
int repeats_along(Schedule *schedule, Op *access, int axis);
Sym *source_stride(Schedule *schedule, Value *source, int axis);
Sym *index_sym(Func *func, Op *access, int index); // NULL if it depends on a tile's data
// The constant by which an index changes with each step along the whole axis.
bool index_slope(Func *func, Op *access, int index, int axis, int64_t *slope);
// The constant by which an index changes over `lead` places from the start of any vector.
bool index_advance(Func *func, Op *access, int index, int axis, int lanes, int64_t lead, int64_t *advance);
bool index_is_in_range(Func *func, Op *access, int index);
bool varies_along(Value *value, int axis);
bool lane_slope(Func *func, Value *value, int axis, int64_t *slope); // of an i64 that is far from wrapping
void assume_unit_strides(Func *func, Op *grid);
void assume_ranges(Func *func, Op *grid);

// The load under `value`, and its axis that `axis` is, if rows along that axis can be read where they lie.
// That may hold only while the index `unproved` is in range, which is then the same for all rows.
Op *rows_in_place(Schedule *schedule, Value *value, int *axis, int *unproved);

// homes.c: which tiles are stored.
int own_cost(const Op *op); // of one that can be inline, for one vector
void measure_tile(Schedule *schedule, Value *value);
void choose_homes(Schedule *schedule);
bool can_be_inline(const Op *op);

// Visits each stored tile that `root` reads. A pointwise read is at the place that the root then writes.
typedef void (*ReadVisitor)(Value *stored, bool is_pointwise, void *data);
void visit_reads(Schedule *schedule, Op *root, ReadVisitor visit, void *data);

// overlaps.c
bool accesses_are_apart(Func *func, Op *a, Op *b);
bool accesses_coincide(Func *func, Op *a, Op *b); // at each point, in a place that no other point has
bool access_distance(Func *func, Op *a, Op *b, int64_t *distance); // in elements, the same at every point
bool access_is_whole(Func *func, Op *access);                      // with no mask, and nothing outside

// shared_loops.c
void share_loops(Schedule *schedule);

// accumulators.c
void plan_accumulators(Schedule *schedule);
bool has_one_round(const Op *loop); // at most

// axes.c: the axis of each root's vectors and of each buffer.
void choose_axes(Schedule *schedule, Block *block);
void plan_inline(Schedule *schedule, Value *value);
void make_good(Schedule *schedule, Op *reader, Value **operand, int axis);
Builder builder_near(Schedule *schedule, Value *value, Op *reader);
Value *insert_copy(Schedule *schedule, Op *reader, Value *value, int inner);

// sums.c. Where the sum becomes one of doubles, this gives the fill that rounds it; otherwise NULL.
enum { RUN_STEPS = 32 };
Op *shorten_sum(Schedule *schedule, Op *fold);

// held_loops.c
void hold_loops(Schedule *schedule, Block *block);

// lookups.c
enum { LOOKUP_KEYS = 16, LOOKUP_SELECTORS = 256, LOOKUP_LANES = 32 };

enum { STAGED_TABLES = 128 }; // at most, for each column

typedef struct Lookup {
    Value *key;      // the 4-bit load; NULL if there is no lookup
    Value *selector; // the 8-bit load that picks a row of a constant table, or NULL
    int period;      // elements that share a table; 0 if all do
} Lookup;

Lookup find_lookup(Schedule *schedule, Op *map, int axis, int lanes);
void tabulate(Op *map, const Lookup *lookup, void *table); // [selector][key]
// How many bytes of each value, from the top, are looked up apart; 0 if whole values are permuted.
int lookup_planes(Schedule *schedule, Op *map, const Lookup *lookup, int lanes);
// The element that a lookup leaves in each of its lanes.
const int *lookup_order(Schedule *schedule, Op *map, const Lookup *lookup, int lanes);
bool depends_on(Schedule *schedule, Value *value, const Value *leaf);

// atomics.c
int choose_atomic_axis(Schedule *schedule, Op *atomic); // NO_AXIS if it must go an element at a time
enum { MOST_TALLIES = 4096 };
void plan_tally(Schedule *schedule, Op *atomic); // of one that must

// columns.c
void merge_columns(Schedule *schedule, Op *load); // with the later loads of other columns of its rows

// windows.c
void copy_window(Schedule *schedule, Op *load); // for it and its neighbours, if they overlap
bool is_free_tap(Schedule *schedule, Op *access, int axis, int lanes); // so it needs no mask

// flat_rows.c
void flatten_rows(Schedule *schedule, Op *dot); // of its left side, if loops move them

// rewrites.c
void rewrite_grid(Schedule *schedule);

// products.c
void plan_product(Schedule *schedule, Op *dot);

// traffic.c
void plan_traffic(Schedule *schedule);

// buffers.c
Buffer *add_buffer(Schedule *schedule, Value *value, int inner, int transposed_from);
void pack_buffer(Buffer *buffer, int panel, int group, int lanes);
void resize_rows(Buffer *buffer, int64_t count, int length_multiple); // of a matrix
// Makes room for `depth` more steps of k in an operand of a product, and keeps them all through `loop`.
void deepen_buffer(Schedule *schedule, Buffer *buffer, int64_t depth, Op *loop);
void share_buffers(Schedule *schedule);
void place_buffers(Schedule *schedule);
