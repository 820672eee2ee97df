// The happens-before check of memory, by vector clocks.
//
// An agent is whatever accesses memory on its own: a warp, or a stream of asynchronous operations. Each
// access is stamped with its agent's time, and conflicts with an earlier one unless the accessor's clock has
// reached that stamp. Barriers carry clocks between warps; waits carry an asynchronous agent's time to a
// warp. So a race is found in whichever order the accesses happened to run.
#pragma once

#include "simulator/ptx/program.h"

typedef uint16_t Agent; // 0 is none

// A vector clock is an array of these, by agent.
typedef struct Clock {
    uint32_t seen;
    uint32_t fenced; // what a proxy fence has also made visible to asynchronous reads
} Clock;

typedef struct Agents {
    int count, capacity;
    VEC(Clock *) clocks; // those before `clocks_used` belong to the running cluster
    int clocks_used;
} Agents;

typedef enum AccessKind {
    ACCESS_READ,
    ACCESS_STRONG_READ,
    ACCESS_PROXY_READ, // by wgmma or a bulk copy
    ACCESS_WRITE,
    ACCESS_STRONG_WRITE,
    ACCESS_ASYNC_WRITE,
} AccessKind;

typedef struct Stamp {
    uint32_t time;
    uint32_t instruction;
    Agent agent;
    uint8_t lane, kind;
} Stamp;

typedef struct Shadow {
    struct Line *shared_lines, *global_lines;
    uint32_t generation; // of the block that has it now
    Stamp *visits;       // by agent: its last access from outside the block's own warps
    Clock *strong;       // what strong accesses have released
} Shadow;

typedef struct Access {
    Warp *warp;
    const Clock *clock;
    Stamp stamp;
} Access;

struct Block;
struct Cluster;

void reset_agents(struct Cluster *cluster);
void reset_shadow(struct Block *block);
// These fill in the agent or the clock, if it is still unset.
Agent need_agent(struct Cluster *cluster, Agent *agent);
Clock *need_clock(struct Cluster *cluster, Clock **clock);

void join_clocks(const struct Cluster *cluster, Clock *into, const Clock *from);
void release_into(Warp *warp, Clock **clock);
void acquire_from(Warp *warp, const Clock *clock); // which may be NULL
// Orders the accesses of the warp's lanes so far before their later ones.
void tick(Warp *warp);
void fence_async_proxy(Warp *warp);

Access warp_access(Warp *warp, const Instruction *instruction, AccessKind kind);
Access async_access(Warp *warp, const Instruction *instruction, AccessKind kind, Agent agent, uint32_t time);
// Faults on a race. The size is at most 16. `incoming` is what a plain write is about to store, since equal
// writes may race.
void check_access(const Access *access, struct Block *block, uint32_t offset, uint32_t size,
                  const void *incoming);
// Against other accesses of the same block.
void check_global_access(const Access *access, const uint8_t *bytes, uint32_t size);
// Notes an access that must be over before the block exits.
void note_visit(const Access *access, struct Block *block);
void check_block_exit(struct Block *block);
