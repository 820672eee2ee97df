// What the parts of the interpreter share.
//
// Each value has a slot that holds an Array. A tile is never changed once it is made, so slots share its
// buffer by counting references, and permuting, broadcasting and cropping it copy nothing.
#pragma once

#include "ir/interp/interp.h"

// What is known of an element beside its value.
enum {
    FLAG_UNDEFINED = 1, // it came from memory that was never written
    FLAG_OUTSIDE = 2,   // it is a 0 from a read outside a tensor or tile
    FLAG_DILUTED = 4,   // it is a sum of such zeros and of other terms
};

typedef struct Buffer Buffer;

typedef struct Array {
    DType dtype;
    int rank;
    int64_t lengths[MAX_RANK], strides[MAX_RANK];
    Buffer *buffer; // NULL where the memory is not the interpreter's
    // A tile or a scalar. `flags` has the same strides, and is NULL if none is set.
    Scalar *cells;
    uint8_t *flags;
    // A tensor. `written` has a byte for each element of `root`, and is NULL for a parameter.
    const Value *root;
    void *data;
    uint8_t *written;
} Array;

// A box within a tile or a tensor.
typedef struct Window {
    int rank;
    int64_t starts[MAX_RANK], lengths[MAX_RANK];
} Window;

typedef struct Slot {
    Array array;
    bool is_set;
    bool is_invariant;           // the same in every iteration around it, so it is computed once
    bool is_deferred;            // see window.c
    int uses;                    // as an operand
    const Op *last_user;         // the last statement of the function's body that has it as an operand
    int64_t tile_size;           // of the domain whose position this is, once picked
    struct PendingWrite *writer; // of a root tensor: see defer.c
} Slot;

typedef struct Interp {
    Context *context;
    const Func *func;
    const InterpCall *call;
    Slot *slots; // by the value's id
    Buffer *buffers;
    Map warned; // operations
    int64_t work;
    bool over_limit;
    int sizes_picked;
    struct PendingWrite *survey; // while only the places of its writes are being found
} Interp;

// array.c. A function that gives an Array gives a reference, which its caller releases.

void *scratch_take(Interp *interp, int64_t count, size_t item_size);
void scratch_return(Interp *interp, void *scratch);
void free_buffers(Interp *interp);

// The axes in `inner_axes` come last in memory, so that each line along them is a run of cells.
Array array_create_lines(Interp *interp, DType dtype, int rank, const int64_t *lengths, unsigned inner_axes);
Array array_create(Interp *interp, DType dtype, int rank, const int64_t *lengths);
Array array_create_tensor(Interp *interp, const Value *root, const int64_t *lengths);
Array array_in_lines(Interp *interp, const Array *array, unsigned inner_axes);
Array array_share(const Array *array);
Array array_crop(const Array *array, const Window *window);
void array_release(Interp *interp, Array *array);
bool array_is_unshared(const Array *array);
uint8_t *array_add_flags(Array *array); // of a tile that is being made; all clear
int64_t count_elements(int rank, const int64_t *lengths);

// Each element of a short vector is likely to sum up a long row, so a sampled run takes few at a time.
enum { VECTOR_PATCH = 32 };
static inline bool is_short_vector(int rank, int64_t length) { return rank == 1 && length <= 1 << 16; }

static inline int64_t array_count(const Array *array) { return count_elements(array->rank, array->lengths); }
static inline uint8_t flags_at(const Array *array, int64_t offset) {
    return array->flags ? array->flags[offset] : 0;
}
static inline void add_flags_at(Array *array, int64_t offset, uint8_t flags) {
    if (flags) array_add_flags(array)[offset] |= flags;
}

// Visits a shape one row at a time, in row-major order, along with arrays that broadcast to it.
enum { WALK_ARRAYS = MAX_RANK + 5 };
typedef struct Walk {
    bool done;
    int64_t row_length;
    int64_t offsets[WALK_ARRAYS], steps[WALK_ARRAYS]; // of each array: where the row starts, and its stride
    int count, rank;
    int64_t lengths[MAX_RANK], index[MAX_RANK], strides[MAX_RANK][WALK_ARRAYS];
} Walk;

void walk_start(Walk *walk, int rank, const int64_t *lengths, int count, const Array *const *arrays);
void walk_next(Walk *walk);

// values.c

const Array *array_of(Interp *interp, const Value *value);
Scalar scalar_of(Interp *interp, const Value *value);
void set_array(Interp *interp, const Value *value, Array array); // takes the reference
void set_scalar(Interp *interp, const Value *value, Scalar scalar, uint8_t flags);
int64_t evaluate_sym(Interp *interp, const Sym *sym);
Window whole_window(Interp *interp, const Shape *shape);
void bind_tensor(Interp *interp, const Value *tensor, Array memory); // gives it the value's own layout
void spend(Interp *interp, int64_t work);
void warn_once(Interp *interp, const Op *op, const char *message, const char *fix);
void visit_ops(const Op *op, void (*visit)(const Op *op, void *data), void *data); // it and all inside

// One operation on arrays. Each computes the part `window` of its result from the matching parts of its
// operands: see window.c.

typedef struct Step {
    Interp *interp;
    const Op *op;
    const Array *const *operands;
    const Window *window;
    const int64_t *source_starts; // GATHER: where the part of its source starts; NULL for the origin
} Step;

void compute_step(const Step *step, Array *results);
Array compute_map(const Step *step);
void compute_scalar_map(Interp *interp, const Op *op);
Array compute_access(const Step *step); // a STORE gives no array
Array compute_product(const Step *step);
void compute_reduce(const Step *step, Array *results);
void compute_scan(const Step *step, Array *results);
void compute_sort(const Step *step, Array *results);

// The least box of `source` that holds every place that `indices` can name. False if there is none.
bool index_bounds(const Window *source, const Array *const *indices, Window *bounds);

// execute.c

void execute_op(Interp *interp, const Op *op);
void execute_block(Interp *interp, const Block *block);
int64_t grid_trips(Interp *interp, const Op *grid);
void execute_iteration(Interp *interp, const Op *grid, int64_t ordinal);

// window.c

void force_value(Interp *interp, const Value *value);
void store_window(Interp *interp, const Op *store, const Window *window);
bool store_window_bounds(Interp *interp, const Op *store, const Window *window, Window *bounds);

// defer.c

void execute_deferring(Interp *interp, const Block *body);
void demand_window(Interp *interp, const Array *tensor, const Window *window);
bool survey_passes_over(Interp *interp, const Op *op);

// slice.c

// The operations of `grid` that decide where it writes. False if its iterations cannot be run apart.
bool slice_addresses(Interp *interp, const Op *grid, Map *kept);
bool writes_memory(const Op *op);
