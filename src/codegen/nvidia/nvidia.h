// NVIDIA's half of the GPU back end: PTX for sm_80 and later.
//
// Factors reach shared memory through rings, which a producer role fills ahead of the computing role: by TMA
// on Hopper, by cp.async, or through its registers. On sm_90a products are wgmma.
#pragma once

#include "codegen/gpu/emit/generator.h"

enum { WARP = 32, WARPGROUP = 128, SLOT_ALIGNMENT = 1024, TAG_WARP = TAG_ITERATION + 1 };

static inline bool is_hopper(const Func *func) {
    return func->target->architecture == 90 && func->target->name[5] == 'a';
}

// A queue of slots in shared memory. Each slot has a barrier that says it is full, and one that it is empty.
typedef struct Ring {
    int index;
    int stages, least_stages;
    int64_t slot_bytes;
    bool has_tma, has_async_copies, has_stores, read_by_threads, in_loop;
    bool is_shared;           // both blocks of a pair write its slots, so both must have released them
    int64_t offset, barriers; // in shared memory
    Reg counters;             // the role's own: see rings.c
    Reg slot;                 // the one that was last acquired or waited for
} Ring;

// One tile's part of a slot.
typedef struct Slot {
    Buffer buffer;
    Ring *ring;
} Slot;

// What the producer brings: a load that it copies, or arithmetic on loads that it computes. It is a factor,
// or an ingredient of one.
typedef struct Transfer {
    Op *source;
    bool is_computed; // or is a load that only threads can perform
    bool is_box;      // around an ingredient, with the slot's shape
    Value *slot;
    const TensorMap *map;       // NULL for cp.async
    Sym *start[5];              // the box's coordinates, innermost first
    Op *first_user, *last_user; // in the source's block
    unsigned contracted_axes;
    bool read_by_threads;
    bool is_shared; // each block of a pair loads half of it for both
    Op *wait;
} Transfer;

// Where in shared memory the parts of a split sum arrive, and the barrier that counts them.
typedef struct Meeting {
    int64_t offset, mailbox;
} Meeting;

typedef struct Pipeline {
    VEC(Meeting *) meetings;
    VEC(Ring *) rings;
    VEC(Transfer *) transfers;
    VEC(const TensorMap *) maps;
    bool has_group_products, computes_factors, has_bulk_stores, takes_turns;
} Pipeline;

Pipeline *pipeline_of(Schedule *s);

typedef struct Reach {
    bool *barred; // by value id
    bool changed, found;
} Reach;

// With an `unknown` domain, whatever depends on it is barred too.
Reach find_reach(Func *func, OpList ops, const Domain *unknown);
bool is_barred_sym(Reach *reach, const Sym *a);
bool has_barred_control(Reach *reach, const Op *op);
bool is_under_barred_control(Reach *reach, const Op *op);
bool can_produce(Reach *reach, const Op *source);

// Steps whose data is a Ring. The producer acquires a slot, fills it and commits. The computing role waits
// for it, and releases slots in the same order, if its operand is true. The Sym of a wait or an acquire
// is the bytes that the TMA brings.
extern const Step step_acquire, step_commit, step_wait, step_release;
extern const Step step_slot;          // () -> tensor, with a Slot: its part of the ring's current slot
extern const Step step_tma_load;      // (slot), with a TensorMap and the box's coordinates
extern const Step step_tma_multicast; // the same for a block's half of the rows, into both blocks of its pair
extern const Step step_async_copy;    // an access, with the slot as its last operand
extern const Step step_tma_store;     // (value, staging buffer), with a TensorMap and the tile's coordinates

// wgmma. Its result may be used only as another's addend, until it has passed through a step_await.
extern const Step step_group_product;
// (x...) -> x..., once at most *data products are unfinished. Buffers among the operands stay alive until
// then.
extern const Step step_await;
// Warpgroups take turns at the tensor cores: one waits for its turn, and passes it on.
extern const Step step_take_turn, step_pass_turn;

// Scheduling
const MatrixInstruction *nvidia_matrix_instruction(Func *func, DType left, DType right);
// Four lanes hold runs along `inner`, and eight groups of them go along the other axis.
Layout quad_layout(int inner, int run);
int choose_warpgroups(Schedule *s, OpList dots);
bool plan_group_product(Schedule *s, Op *dot, Product *product);
void narrow_products(Schedule *s);
int group_rows(Func *func, DType left, DType right);
void split_inner_loop(Schedule *s);
void place_meetings(Schedule *s, int64_t start);
void prefetch_factors(Schedule *s);
void prefetch_ingredients(Schedule *s);
Transfer *add_transfer(Schedule *s, Transfer *wanted); // NULL if the producer cannot bring it
void share_between_blocks(Schedule *s, OpList ops);
void split_off_producer(Schedule *s);
bool claim_shared(Schedule *s, int64_t spare);
void await_products(Schedule *s);
void check_turns(Schedule *s);
void store_by_tma(Schedule *s);
void warm_streamed_weights(Schedule *s);

// The tensor map for an access as boxes of `box` elements along the access's two axes; NULL if there is none.
const TensorMap *tensor_map_for(Schedule *s, const Op *access, int inner_axis, const int *box, int swizzle,
                                Sym **start);
const TensorMap *intern_map(Schedule *s, const TensorMap *map);
// Whether everything from the tile's length up to `extent` along `axis` lies outside the tensor.
bool ends_with_tensor(Func *func, const Op *access, int axis, int extent);

// Emission
const char *ptx_type_name(DType dtype);
Reg shared_address(Generator *g, Reg pointer); // as an i32
void bind_warp(Generator *g);
Sym *warp_sym(Generator *g);                                    // the warp's number in its role
Sym *warp_origin(Generator *g, const Layout *layout, int axis); // its first lane's coordinate
Reg box_coordinate(Generator *g, Sym *a);
Reg tensor_map_address(Generator *g, const TensorMap *map);
void emit_ptx(Generator *g, const char *text, const char *constraints, int count, const Reg *arguments);
Reg is_leader(Generator *g);                               // true in one thread of the role's first warp
Reg address_in_block(Generator *g, Reg address, Reg rank); // of the cluster
Reg rank_in_cluster(Generator *g);
void cluster_barrier(Generator *g);
void cluster_rendezvous(Generator *g);
void open_mailboxes(Generator *g);
void store_in_block(Generator *g, Reg value, Reg pointer, Reg mailbox, int rank);
void await_mail(Generator *g, Reg mailbox, int64_t bytes);
void expect_bytes(Generator *g, Reg barrier, int64_t bytes, Reg wanted); // also arrives
void wait_for_phase(Generator *g, Reg barrier, Reg phase);
void initialise_rings(Generator *g);
void start_ring_counters(Generator *g);
void start_turns(Generator *g);
void finish_turns(Generator *g);
void nvidia_load(Generator *g, Reg pointer, Reg wanted, int bytes, const Access *access, uint32_t filler,
                 Reg *words);
bool load_fragments(Generator *g, const Op *op, Reg *results);
void nvidia_store(Generator *g, Reg pointer, Reg wanted, int bytes, const Reg *words);
bool map_in_pairs(Generator *g, const Op *map, const Layout *layout, Reg *results);
Reg nvidia_math(const Elementwise *math, const FnCall *call);
