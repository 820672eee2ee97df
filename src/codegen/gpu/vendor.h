// What the shared GPU back end asks of a vendor. Hooks marked optional may be NULL.
#pragma once

#include "codegen/elementwise/elementwise.h"
#include "codegen/gpu/steps.h"
#include "codegen/llvm/compile.h"

typedef struct Schedule Schedule;

// Rough figures for one multiprocessor, from which tile sizes are picked.
typedef struct ProductModel {
    int rows; // that one instruction takes
    int flops_per_cycle;
    int max_accumulators; // 32-bit registers for all of a block's products
    int k_bytes;          // of a step along the inner axis
    int stages;           // of operands that must fit in shared memory
    int blocks_per_core;
    bool adds_apart;         // see Product
    int cycles_per_line;     // that an asynchronous copy takes for each cache line that it touches; or 0
    int fragments_per_cycle; // the factors' elements that scalar multiply-adds get from a buffer; or 0
} ProductModel;

typedef struct Vendor {
    Convention convention;
    const char *device_scope; // LLVM's name for it
    int constant_space;       // for tables
    MachineOptions (*machine_options)(Func *func);
    int64_t max_optimised_size;  // optional: a kernel with more instructions skips LLVM's optimising code
                                 // generator
    const char *hoisting_passes; // optional: in place of its passes, if a role does little but form addresses

    // Scheduling

    // NULL if there is none for these types.
    const MatrixInstruction *(*matrix_instruction)(Func *func, DType left, DType right);
    ProductModel (*product_model)(Func *func, DType dtype);
    int64_t unrolled_work; // about how many instructions of a product to write out, in place of a loop
    // A left factor from outside its product's loop stays in registers, up to this size.
    int64_t (*resident_factor_bytes)(const Func *func); // optional
    // Optional: products by a whole group of warps, from buffers. The first gives the warps that `dots`
    // want, or 0. The second fills `product` and says whether it serves.
    int (*group_warps)(Schedule *s, OpList dots);
    bool (*plan_group_product)(Schedule *s, Op *dot, Product *product);
    // Optional: the rows of such a product's instruction, or 0 if there is none for these types.
    int (*group_rows)(Func *func, DType left, DType right);
    // Optional: gives parts of the grid's inner loop to several blocks.
    void (*split_inner_loop)(Schedule *s);
    // Optional: rewrites arithmetic into forms that only the vendor's own hooks emit.
    void (*narrow_arithmetic)(Schedule *s);
    // Optional: replaces factors that are plain loads with buffers that are filled ahead of their use.
    void (*prefetch_factors)(Schedule *s);
    // Optional, once the factors are staged: adds roles. Then, once there are layouts: any last rewrite.
    void (*split_roles)(Schedule *s);
    void (*refine)(Schedule *s);
    void (*review)(Schedule *s); // optional, once there are barriers
    // Optional: takes more of the `spare` bytes of shared memory, after s->shared_bytes. False if too few.
    bool (*claim_shared)(Schedule *s, int64_t spare);

    // Emission

    Reg (*thread_index)(Emitter *e); // i32
    Reg (*block_index)(Emitter *e);
    // Sets the function's attributes, and emits what all threads run first.
    void (*begin_kernel)(Generator *g);
    void (*begin_role)(Generator *g); // optional
    void (*end_role)(Generator *g);   // optional
    void (*barrier)(Generator *g, bool for_async_readers);
    Reg (*is_leader)(Generator *g); // for a role of one thread
    // For a target whose max_row_bytes lets a tile spread over a cluster of blocks.
    void (*cluster_barrier)(Generator *g);
    // With a `mailbox`, await_mail on it then stands in for the barrier.
    void (*store_in_block)(Generator *g, Reg value, Reg pointer, Reg mailbox, int rank);
    void (*await_mail)(Generator *g, Reg mailbox, int64_t bytes);
    Reg (*shuffle_xor)(Generator *g, Reg word, int mask); // of an i32
    // Optional: an aligned access of up to 16 bytes where `wanted`, with no branch. Data is in i32 words, or
    // one narrower integer. A load that is not wanted gives `filler` in each word.
    void (*load)(Generator *g, Reg pointer, Reg wanted, int bytes, const Access *access, uint32_t filler,
                 Reg *words);
    void (*store)(Generator *g, Reg pointer, Reg wanted, int bytes, const Reg *words);
    // Optional: performs a whole load by instructions of the warp, or says that it cannot.
    bool (*load_together)(Generator *g, const Op *load, Reg *results);
    // Optional: performs a MAP on several registers at once, or says that it cannot.
    bool (*map_together)(Generator *g, const Op *map, const Layout *layout, Reg *results);
    Reg (*math)(const Elementwise *math, const FnCall *call); // optional; math->data is the Generator
    bool exp_through_exp2;
} Vendor;

static inline bool may_stay_in_registers(const Vendor *vendor, const Func *func, int64_t bytes) {
    return vendor->resident_factor_bytes && bytes <= vendor->resident_factor_bytes(func);
}

// The two halves of a Backend.
void gpu_pick_sizes(const Vendor *vendor, Func *func, Op *grid);
Program *gpu_compile(const Vendor *vendor, Func *func, Stage stage);
