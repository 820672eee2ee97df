// The scheduled IR: the tile IR with a layout on every tile, and these steps in place of accesses and dots.
//
// The Syms of a step mention its coordinates as variables tagged with their axis. Lanes past a tile's length
// hold anything, unless a step says otherwise.
#pragma once

#include "codegen/gpu/layout.h"
#include "codegen/mlir/emit.h"
#include "ir/build.h"

typedef struct Generator Generator;

typedef struct Step {
    MachineInfo info;
    void (*emit)(Generator *g, Op *op);
    bool has_access;  // its data starts with an Access, and its result has the access's shape and layout
    bool has_product; // its data is a Product
    bool needs_whole_vectors; // its layout must hold runs of the full width
} Step;

static inline const Step *step_of(const Op *op) {
    return op->code == OP_MACHINE ? (const Step *)op->machine.info : NULL;
}
static inline bool is_step(const Op *op, const Step *step) { return op && step_of(op) == step; }
static inline Op *defined_by_step(const Value *value, const Step *step) {
    return value->origin == ORIGIN_RESULT && is_step(value->op, step) ? value->op : NULL;
}
Op *build_step(Builder *b, const Step *step, const void *data, int operand_count, Value *const *operands);
void step_set_syms(Func *func, Op *op, int count, Sym *const *syms);

// Memory that a block owns. Unless it is packed, every element takes at least a byte.
typedef struct Buffer {
    int64_t bytes, offset; // shared memory only
    int alignment;
    bool in_scratch; // global memory, at `scratch_offset` in the block's part
    Sym *scratch_bytes, *scratch_offset;
    // A matrix for tensor cores: panels that are `swizzle` bytes wide along `inner_axis`, one after another.
    // In each, the 16-byte pieces of a row are permuted by the row's number.
    int swizzle, inner_axis;
    bool is_packed;    // with 4-bit elements two to a byte
    bool read_async;   // by a unit that needs a proxy fence after ordinary writes
    bool is_meeting;   // of a fold
    int64_t mailbox;   // above 0: where in it a cluster's one meeting counts what has arrived
    bool is_exclusive; // holds its memory for the whole kernel
    bool is_slot;      // part of another buffer, and placed by whoever made it
} Buffer;

// () -> tensor. Any step whose result is a tensor has a Buffer as its data.
extern const Step step_buffer;
Buffer *buffer_of(const Value *tensor); // NULL for memory from outside the grid
Value *build_buffer(Builder *b, DType dtype, int rank, const int *extents, int inner_axis, int swizzle);
// A matrix with no padding between its rows, and elements of `bits`.
Value *build_dense_buffer(Builder *b, DType dtype, int bits, const int *extents, int inner_axis, int swizzle);
int element_bits(const Value *tensor);
Sym *element_offset(Func *func, Value *tensor, Sym *const *indices); // in elements, before any swizzle

// () -> the i64 tile syms[0], and the bool tile syms[0] >= 0. The second holds in every lane.
extern const Step step_index, step_test;
Value *build_test(Builder *b, Shape shape, Sym *nonnegative);

// Neighbouring elements for one thread to hold, which a few aligned vectors cover: see schedule/patches.c.
typedef struct Patch {
    int granule;   // elements in a vector; 0 if there is no patch
    int axis, run; // the axis, and the places along it
    int across;    // places along the access's inner axis, if that is another
} Patch;

// Operands are (tensor, mask, value), a compare-and-swap's expected value, and then the indices that come
// from data. Syms are one index for each of the tensor's axes, and then conditions that must not be negative.
// A store's result only carries the layout. Of threads with the same element, one writes it.
typedef struct Access {
    int index_operand[MAX_RANK]; // 0 where the index is a Sym
    bool has_mask;               // beyond its edges and its tensor's bounds
    int cover[MAX_RANK];         // what the layout must cover
    unsigned zeroed_axes;        // along which a store writes zeros past the tile's length
    int inner_axis;              // along which it is contiguous, or -1
    int width;                   // elements in an aligned vector along that axis
    bool is_ragged;              // a vector may be only partly wanted
    bool is_read_only;           // the kernel does not write the tensor
    bool is_read_once;           // and nothing in the program reads these elements again
    Patch patch;
    bool is_right_factor; // fragments that a matrix instruction takes as such
    AtomicKind atomic;
    bool ordered;
} Access;

extern const Step step_load, step_store, step_atomic;
static inline bool has_access(const Op *op) { return step_of(op) && step_of(op)->has_access; }
static inline const Access *access_of(const Op *op) { return op->machine.data; }

// One warp's matrix instruction. Its layouts keep the registers in the instruction's order.
typedef struct MatrixInstruction {
    const char *name;
    int m, n, k;
    Layout left, right, result;
    // Elements are in their register form, and `accumulator` is updated in place.
    void (*emit)(Generator *g, const struct MatrixInstruction *instruction, const DType *types,
                 const Reg *left, const Reg *right, Reg *accumulator);
} MatrixInstruction;

typedef struct Factor {
    DType dtype;
    const Layout *layout; // in registers; NULL if the instruction reads a buffer
    bool in_registers;    // and never staged in a buffer
    bool any_major;       // a buffer may be contiguous along either axis, and not just the inner product's
    int max_swizzle;
    bool transposed; // the buffer's axes, against the factor's
} Factor;

// (left, right, addend) -> result, padded to m, n and k.
typedef struct Product {
    const Step *step;
    int m, n, k;
    int k_step; // of the loop that loads fragments from buffers
    Factor factors[2];
    const Layout *result;
    const MatrixInstruction *instruction; // for step_matrix_product
    bool is_chained;                      // its left factor comes from another product
    bool adds_apart;                      // its accumulator is too narrow to take the addend
} Product;

extern const Step step_matrix_product, step_scalar_product;
static inline bool has_product(const Op *op) { return step_of(op) && step_of(op)->has_product; }
static inline const Product *product_of(const Op *op) { return op->machine.data; }

// (x): the part of the REDUCE that is its data which lies within each thread. The result's axis counts
// threads.
extern const Step step_own_fold;

// Among the role's threads. The second also makes their writes visible to asynchronous readers.
extern const Step step_barrier, step_async_barrier;

// (x...): PRINT, with each tile as a buffer. Its data is the original's index, and its Syms are the lengths.
extern const Step step_print;

// A block that some of the threads run, for every iteration of the grid. A grid's body holds only roles.
typedef struct Role {
    const char *name;
    int first_thread, threads;
    int registers;      // for each thread; 0 to keep the kernel's
    bool is_one_thread; // the others leave at once
    bool is_helper;     // it has no barrier, so it recomputes what it would otherwise exchange
} Role;

extern const Step step_role;
static inline Role *role_of(const Op *op) { return (Role *)op->machine.data; }
