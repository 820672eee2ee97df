// How tile_kernel_tune hands a call to the tilecc of the same build, which does the search. Both map one file
// in memory: a TuningJob, and after it the strings, lists and tensors that its offsets point at.
#pragma once

#include "frontend/frontend.h"
#include "tile.h"

#define TUNING_JOB_FLAG "--tuning-job"
enum { TUNING_JOB_DESCRIPTOR = 3, TUNING_JOB_VERSION = 1 };

typedef struct JobBinding {
    Binding binding; // with no pointers, and an offset for a tensor's address
    uint64_t name, string;
} JobBinding;

typedef struct TuningJob {
    uint32_t version, own_size;
    uint64_t path, source, kernel, target;
    uint64_t include_paths, bindings; // lists of string offsets and of JobBindings
    int include_count, binding_count;
    Options options;
    tile_device device;
    double seconds, tolerance;

    // The answer. `text` is a tuning file with the winner, or else what went wrong.
    bool succeeded;
    tile_tuning result;
    char text[1 << 14];
} TuningJob;
