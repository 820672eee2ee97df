// Counts what a lowered function moves and computes in its example call.
#pragma once

#include "ir/ir.h"

typedef struct Traffic {
    double launches, blocks;
    // Each access counts an element of its tensor once in a launch, however many blocks touch it.
    double bytes_read, bytes_written;
    double bytes_requested;     // by all blocks together, most of which the caches may serve
    double rows;                // of tiles that are read or written, along their last axes
    double flops, matrix_flops; // a multiply-add is 2
    bool is_estimate;           // some count depends on the contents of tensors
} Traffic;

typedef struct TrafficReport {
    Traffic total;
    Traffic *grids;         // in the order of collect_ops
    double workspace_bytes; // the most that is live at once
} TrafficReport;

TrafficReport count_traffic(Func *func);
