// Turns one grid into scheduled IR (gpu/steps.h). Every decision is made here; emission makes none.
#pragma once

#include "codegen/gpu/factors/factors.h"

// The order in which blocks take the grid's iterations. The last domain runs fastest.
typedef struct Walk {
    Sym *iterations, *blocks; // a cluster counts as one block
    int paired; // the domain along which the two blocks of a cluster take neighbouring iterations, or -1
    int parts;  // above 0: the blocks of a cluster take one iteration, and each a part of its inner loop
    bool loops; // a block takes several iterations
    int band;   // above 1: the last two domains run down bands of this many rows, which share operands in L2
    int uneven; // the domain along which the work grows, or -1
    bool in_pairs; // a block takes a long iteration of that domain and then a short one
} Walk;

// What to try. Each level needs less shared memory than the one before: a lean schedule keeps only
// the buffers that prefetching cannot do without.
typedef enum Ambition { AMBITION_FULL, AMBITION_LEAN, AMBITION_NO_PREFETCH, AMBITION_SPILL } Ambition;

struct Schedule {
    Func *func;
    Context *context;
    const Vendor *vendor;
    Program *program;
    Kernel *kernel;
    Op *grid; // a copy of the kernel's
    Hints hints;
    Ambition ambition;
    int lanes;
    bool has_chain;      // a product feeds another
    int threads;         // of the role that computes
    int total_threads;   // of a block
    int cluster;         // blocks: a pair, or those that the computing role is spread over
    int blocks_per_core; // above 0: the kernel is persistent
    int64_t shared_bytes;
    Sym *scratch_bytes;
    Walk walk;
    void *vendor_state;
};

Schedule *schedule_for_gpu(const Vendor *vendor, Func *func, Program *program, Kernel *kernel);
void note(Schedule *s, const char *format, ...) PRINTF_LIKE(2); // for `explain`

// Extents and strides up to this let indices be 32-bit, with room for a sum of two.
enum { SMALL_EXTENT = (1 << 30) - 1 };

// Rows up to this long, such as coordinates and colours, are known exactly.
enum { SHORT_ROW = 4 };

enum { LINE_BYTES = 128 };
bool has_rows_of(Value *tensor, int64_t bytes); // asks whether its strides are multiples of that

// The passes, in order.
void assume_common_case(Func *func, Op *grid);
void plan_products(Schedule *s); // and the number of threads
int64_t threads_for_tile(Schedule *s, OpList ops, int64_t elements);
void privatise_additions(Schedule *s);
void interleave_stores(Schedule *s);
void lower_accesses(Schedule *s);
void stage_factors(Schedule *s);
Op *add_role(Schedule *s, Role role);
void assign_layouts(Schedule *s, Op *role);
void mask_edges(Schedule *s);
void defer_folds(Schedule *s);
void add_fold_buffers(Schedule *s);
bool allocate_buffers(Schedule *s);                            // false if they do not fit
Sym *count_iterations(Func *func, const Op *grid, int paired); // counting two along `paired` as one
void plan_walk(Schedule *s);
void insert_barriers(Schedule *s, Op *role);
void verify_schedule(Schedule *s);

// Whether one iteration takes a whole cluster. Its buffers are then in scratch memory, but for those of
// folds.
static inline bool is_spread(const Schedule *s) {
    return s->cluster > 1 && s->walk.paired < 0 && !s->walk.parts;
}

static inline bool is_in_loop(const Schedule *s, const Op *op) {
    const Op *loop = enclosing_op(op, OP_LOOP);
    return loop && op_is_inside(loop, s->grid);
}

// Whether `b` is `a`, or follows it in its block.
static inline bool precedes(const Op *a, const Op *b) {
    while (a && a != b) a = a->next;
    return a;
}

static inline Op *ancestor_in(const Block *block, Op *op) {
    while (op->parent != block) op = op_parent(op);
    return op;
}

static inline bool is_long_program(const OpList *ops) { return ops->count > 1000; }

// Shapes

static inline int extent_of(const Value *value, int axis) {
    return (int)sym_capacity(value->shape.lengths[axis]);
}
int64_t element_capacity(const Shape *shape);

// Accesses

// The axis along which a LOAD, STORE or ATOMIC steps through memory by one element, or -1.
int contiguous_axis(Func *func, const Op *op);
bool has_index_from_data(Func *func, const Op *op);
static inline bool is_scattered(Func *func, const Op *op) {
    return has_index_from_data(func, op) && contiguous_axis(func, op) < 0;
}
// An access of all of `tensor`, a buffer, from `start` (NULL for the origin), with `shape` as its result's.
Op *build_buffer_access(Builder *b, const Step *step, Value *tensor, Shape shape, Sym *const *start,
                        Value *value);
// A load with an index for each of the tensor's axes. Past the tensor it gives 0.
Op *build_load_at(Builder *b, Value *tensor, Shape shape, Sym *const *indices);
bool is_read_once(const Schedule *s, const Op *step);
void find_patches(Func *func, const Op *op, Access *access, Sym *const *coordinates);
void access_add_condition(Func *func, Op *op, Sym *nonnegative);
Access *access_edit(Func *func, Op *op); // its own copy
// Whether each axis of the access runs along its own axis of the tensor, one element at a time. If so, gives
// the first element's indices, and the tensor's axis for each of the access's (-1 for those of length 1).
bool access_as_box(Func *func, const Op *op, Sym **start, int *tensor_axis);
// Copies `value` through a buffer.
Value *build_relayout(Builder *b, Value *value, const Layout *layout);

// Products

// A buffer for factor `side` of `product`, with its source's axes. `inner_axis` is the preferred one, or -1.
Value *build_factor_buffer(Builder *b, const Product *product, int side, bool transposed, int inner_axis);
int natural_inner_axis(const Value *value); // of the loads behind it, or -1
// With zeros past its length along the contracted axes.
void write_factor(Builder *b, Value *buffer, Value *source, unsigned contracted_axes);

enum { STREAMED_ROWS = 16, STREAMED_WARPS = 4 };
bool has_computed_weights(const Vendor *vendor, Func *func, const Op *dot);
bool is_streamed(const Schedule *s, const Op *dot);
Value *build_streamed_product(Schedule *s, Builder *b, const Op *dot);

// Layouts and folds

// What `op` needs of its operand's layout; NULL for a scalar or a tensor.
const Layout *operand_layout(Context *context, const Op *op, int operand, int threads);
// Where partial results of a REDUCE or SCAN meet, or NULL.
Value *fold_buffer(const Op *op);
