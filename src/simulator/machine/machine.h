// The state of a running kernel: clusters of blocks of warps, and what instructions do to it.
#pragma once

#include "simulator/machine/hazards.h"
#include "simulator/machine/launch.h"

enum { MAX_WARPS = 32, NAMED_BARRIERS = 16, GROUP_DEPTH = 32, WARPGROUP_WARPS = 4 };

typedef struct Block Block;
typedef struct Cluster Cluster;

// Lanes that are at one instruction.
typedef struct Path {
    int next;
    LaneMask lanes;
} Path;

// Asynchronous operations of one kind, numbered from 1, and the groups in which each lane committed them.
typedef struct GroupQueue {
    Agent agent;
    uint32_t issued;
    uint32_t last_issued[LANES], commits[LANES];
    uint32_t (*group_ends)[GROUP_DEPTH]; // for each lane, a ring
} GroupQueue;

// What the latest wgmma does with a register.
typedef struct RegisterTag {
    uint32_t busy_until; // the wgmma's number
    bool accumulates;
    bool needs_fence; // an ordinary instruction wrote it since
} RegisterTag;

typedef struct DelayedStore DelayedStore;

struct Warp {
    uint8_t *banks[2];
    Block *block;
    struct Launch *launch;
    int index; // in the block
    LaneMask live, carry;
    Path paths[LANES];
    int path_count;
    uint8_t *local;
    Agent agent;
    Clock *clock;

    bool at_barrier, at_wgmma;
    uint32_t barrier_result;
    uint32_t cluster_arrivals;
    int registers; // for each thread, as setmaxnreg counts them

    GroupQueue copies, bulk_stores, wgmmas;
    VEC(DelayedStore *) delayed_stores;
    RegisterTag *tags; // by slot
    uint32_t wgmmas_done;
    bool wgmma_fenced; // since the last commit
};

typedef struct NamedBarrier {
    int arrived, expected; // warps; 0 expects all that are live
    uint32_t waiting;      // a bit for each warp
    uint32_t true_count, thread_count;
    Clock *clock;
} NamedBarrier;

typedef struct Mbarrier {
    uint32_t offset;
    int expected, pending;
    int64_t pending_bytes;
    uint32_t phase;
    uint32_t epoch; // counts phases across re-initialisation
    Agent agent;    // stands for the copies that complete on it
    Clock *gathering, *completed;
} Mbarrier;

typedef struct Warpgroup {
    int arrived;
    const Instruction *instruction;
    Agent agent;
    Clock *issue_clock, *common_clock;
} Warpgroup;

struct Block {
    Cluster *cluster;
    uint32_t index[3];
    int rank; // in the cluster
    Warp *warps;
    int live_warps;
    uint8_t *shared; // indexed by address, so its first SHARED_START bytes are unused
    Shadow shadow;
    NamedBarrier barriers[NAMED_BARRIERS];
    VEC(Mbarrier) mbarriers;
    Warpgroup warpgroups[MAX_WARPS / WARPGROUP_WARPS];
    int spare_registers;
};

typedef enum WarpOrder { ORDER_FORWARD, ORDER_BACKWARD, ORDER_RANDOM, ORDER_COUNT } WarpOrder;

struct Cluster {
    struct Launch *launch;
    Block *blocks;
    int live_warps;
    WarpOrder order;
    int loops_per_turn;
    bool delays_stores;
    int barrier_arrivals;
    uint32_t barrier_phase;
    Clock *barrier_gathering, *barrier_completed;
    Agents agents;
};

typedef struct Launch {
    Context *context;
    Device *device;
    const Function *function;
    LaunchShape shape;
    uint8_t *parameters;
    int threads, warps; // in a block
    uint32_t shared_end;
    bool tracks_shared, tracks_global;
    Allocation recent; // the last one accessed
    uint64_t random;
    uint64_t steps;        // runs of instructions
    uint64_t global_polls; // strong reads of global memory, since a block last started
    uint64_t futile_polls; // the same, since a strong write changed something or a block ended
    uint64_t futile_loops; // backward branches, since any write or mbarrier arrival
    uint64_t idle_rounds;  // in a row, in which warps did nothing but wait on mbarriers
} Launch;

// warp.c

void start_warp(Warp *warp);
void run_warp(Warp *warp);
// A lane of -1 blames the warp.
_Noreturn void fault(const Warp *warp, const Instruction *instruction, int lane, const char *format, ...)
    PRINTF_LIKE(4);
LaneMask true_lanes(const Warp *warp, Operand predicate);
Step do_nothing(Warp *warp, const Instruction *instruction, LaneMask lanes);

uint32_t queue_issue(GroupQueue *queue, LaneMask lanes);
void queue_commit(Warp *warp, GroupQueue *queue, LaneMask lanes);
// Lets the warp see all but the latest `pending` groups, and returns the last operation among them.
uint32_t queue_wait(Warp *warp, GroupQueue *queue, LaneMask lanes, int pending);

static inline void *operand_data(const Warp *warp, Operand operand) {
    return warp->banks[operand.bank] + operand.offset;
}

static inline uint64_t read_lane(const Warp *warp, Operand operand, uint64_t lane) {
    const void *data = operand_data(warp, operand);
    return operand.wide ? ((const uint64_t *)data)[lane] : ((const uint32_t *)data)[lane];
}

static inline void write_lane(Warp *warp, Operand operand, uint64_t lane, uint64_t value) {
    void *data = operand_data(warp, operand);
    if (operand.wide)
        ((uint64_t *)data)[lane] = value;
    else
        ((uint32_t *)data)[lane] = (uint32_t)value;
}

static inline void note_progress(Launch *launch) { launch->futile_loops = launch->idle_rounds = 0; }
static inline uint64_t predicate_of(bool value) { return value ? ~0ULL : 0; }
static inline bool predicate_holds(uint64_t value) { return value >> 31 & 1; }
static inline int first_lane(LaneMask lanes) { return __builtin_ctzll(lanes); }

// addresses.c

// Generic addresses hold their space in the top byte. A shared address holds 1 + the rank of its block above
// RANK_SHIFT, or 0 for the block's own.
enum { SPACE_SHIFT = 56, RANK_SHIFT = 24 };

typedef struct Place {
    uint8_t *bytes;
    Block *block; // NULL unless in shared memory
    uint32_t offset;
} Place;

typedef struct Request {
    Warp *warp;
    const Instruction *instruction;
    Space space;
    uint32_t size, alignment;
} Request;

uint64_t space_window(Space space);
// Faults unless the range is aligned and in bounds.
Place locate_anywhere(const Request *request, int lane, uint64_t address);

static inline Place locate(const Request *request, uint64_t lane, uint64_t address) {
    const Launch *launch = request->warp->launch;
    if ((address & (request->alignment - 1)) == 0) {
        if (request->space <= SPACE_GLOBAL && allocation_holds(&launch->recent, address, request->size))
            return (Place){.bytes = launch->recent.bytes + (address - launch->recent.address)};
        Block *block = request->warp->block;
        if (request->space == SPACE_SHARED && address >= SHARED_START && address < launch->shared_end &&
            address + request->size <= launch->shared_end)
            return (Place){block->shared + address, block, (uint32_t)address};
    }
    return locate_anywhere(request, (int)lane, address);
}

static inline uint64_t lane_address(const Warp *warp, Operand base, int64_t displacement, uint64_t lane) {
    uint64_t address = read_lane(warp, base, lane) + (uint64_t)displacement;
    return base.wide ? address : (uint32_t)address;
}

// instructions/

void release_barriers_after_exit(Warp *warp);
void finish_delayed_stores(Warp *warp, uint32_t last);
void check_wgmma_registers(Warp *warp, const Instruction *instruction);
Mbarrier *find_mbarrier(Warp *warp, const Instruction *instruction, int lane, Place place);
void mbarrier_complete_bytes(Warp *warp, const Instruction *instruction, Mbarrier *barrier, int64_t bytes);
// Counts one arrival. The caller has released what the arrival publishes into `gathering`.
void mbarrier_arrive(Warp *warp, const Instruction *instruction, Mbarrier *barrier, int count);
