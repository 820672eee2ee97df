// Runs launch plans.
#pragma once

#include "runtime/plan.h"
#include "runtime/status.h"

typedef struct Frame Frame;

// A plan, with its code as loaded so far. Threads may share it.
typedef struct Executable {
    const Plan *plan;
    struct Image *_Atomic images;
    tile_status (*run_instead)(const Frame *frame); // of the plan's body; may be NULL
} Executable;

// GOAL_CHECK only holds the call against the plan.
typedef enum Goal { GOAL_SHAPES, GOAL_CHECK, GOAL_PREPARE, GOAL_LAUNCH } Goal;

typedef struct Request {
    const tile_call *call;
    Goal goal;
    tile_device device;      // see call_device
    tile_shape *shapes;      // filled in for GOAL_SHAPES
    size_t *workspace_bytes; // and for GOAL_PREPARE
    tile_print_function print;
    void *print_data;
} Request;

// One request on one plan.
struct Frame {
    Executable *executable;
    const Plan *plan;
    const Request *request;
    uint64_t *registers;
    bool must_fit; // so a call that needs another variant gets a failure that says why
    bool missed;   // the call needs another variant
    const Gpu *gpu;
    struct Image *image;
};

// That of the call's first tensor, or `otherwise` if it has none.
tile_device call_device(const tile_call *call, tile_device otherwise);

// False, with nothing done, if the call needs another variant.
bool executable_try(Executable *executable, const Request *request, tile_status *status);

// Fails, saying why, if the call needs another variant.
tile_status executable_serve(Executable *executable, const Request *request);

void executable_unload(Executable *executable);
