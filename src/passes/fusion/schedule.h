// How the axes of a formula are covered: by the grid, by a loop, or whole.
#pragma once

#include "passes/fusion/algebra.h"

typedef struct Schedule {
    Sinks sinks;
    NodeList nodes;
    AxisList grid;                                    // outermost first
    AxisSet whole;                                    // kept on chip, wherever the grid does not cover them
    AxisSet required;                                 // those of `whole` that cannot be looped over
    AxisSet points;                                   // covered one element at a time; the rest go by tiles
    AxisSet reversed;                                 // visited from the end, for a reverse scan
    AxisSet scanned;                                  // visited last, so that their loop can carry a scan
    AxisSet long_folds;                               // bound by a costly node
    AxisSet parts;                                    // that count the parts of a split reduction
    AxisSet windows;                                  // short, and slid along an axis of a tensor
    int64_t tile_bytes;                               // the most that one tile may take
    int64_t multiples[MAX_AXES], max_sizes[MAX_AXES]; // of an axis's tiles, where it matters; else 0
    AxisSet joins[MAX_AXES]; // for each axis, the others that share one run of tiles with it
    AxisSet chained; // a scanned axis whose tiles run in parallel, each waiting for its predecessors' totals
} Schedule;

// The stages of a schedule. Each may ask for a cut.
Schedule start_schedule(Formula *formula, const Sinks *sinks);
void choose_grid(Formula *formula, Schedule *schedule);
void choose_tiling(Formula *formula, Schedule *schedule);
void check_memory_order(Formula *formula, const Schedule *schedule);

AxisSet sink_axes(const Schedule *schedule);      // of any sink
bool runs_down_columns(const Schedule *schedule); // the grid, and not a fold, steps along rows of memory
AxisSet looped_axes(const Schedule *schedule, const Sink *sink);
bool has_products(const Schedule *schedule);

// Whether every access steps through both axes as it would through one.
bool can_join(Formula *formula, const Schedule *schedule, int major, int minor);
void flatten_folds(Formula *formula);

// How many elements make a block's start worth while.
static inline int64_t least_block_elements(const Target *target) {
    return target->max_tile_bytes / (target->kind == TARGET_CPU ? 32 : 16);
}

// Whether the grid leaves most of the machine idle while each block has much to do.
bool is_starved(Formula *formula, const Schedule *schedule);

// Feeds a starved schedule, by moving a reduction to launches that it appends to `block`. It gives the sinks
// that are left, or asks for a cut. False if nothing helps.
bool split_reductions(Formula *formula, const Schedule *schedule, Block *block, Sinks *rest);
bool can_chain_scans(const Schedule *schedule);

AxisSet window_axes(Formula *formula, Node *product); // of those that it sums

// Appends launches that copy operands into a better order, and gives the sinks that read the copies.
Sinks repack_operands(Formula *formula, const Sinks *sinks, Block *block);

// Appends a grid to `block`; inside a grid, only its contents.
void emit_schedule(Formula *formula, Schedule *schedule, Block *block);

typedef struct Launches {
    Sinks sinks;                    // of the last
    bool was_starved, ends_starved; // before and after splitting
} Launches;

// Schedules and emits, in as many launches as it takes to fill the machine.
Launches emit_launches(Formula *formula, const Sinks *sinks, Block *block);

// The same in one launch.
void emit_launch(Formula *formula, const Sinks *sinks, Block *block);
