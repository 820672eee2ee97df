// Runs an entry point on a compiled target, through the same path as tile_kernel_launch, with tensors that
// live in host memory. For a GPU it keeps a copy of each on the device, at the same alignment.
//
// Errors are reported to the context, which also frees the launch.
#pragma once

#include "libtile/tooling.h"
#include "tilecc/command.h"

typedef struct Launch {
    // One contiguous tensor for each result, in host memory at `address`. The caller may fill them first.
    Bindings outputs;
    tile_kernel *kernel;
    tile_device device;
    tile_call call; // on the device, with its workspace
    struct LaunchState *state;
} Launch;

// Checks the arguments and compiles; NULL after any error. `bindings` has a tensor for each tensor parameter
// that is passed, whose `address` is host memory, and any scalars, constants, types and `tune` constants.
Launch *launch_create(Command *command, Context *context, const Module *module, const Definition *entry,
                      const Bindings *bindings, const Target *target, const Options *options);

// Poisons the workspace, copies every tensor to the device, launches, waits, and copies the outputs and
// `inout` tensors back.
bool launch_run(Launch *launch);
