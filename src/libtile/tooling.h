// What libtile exports for tilecc and the Python package beyond tile.h. It is not installed, and not stable:
// its callers come from the same build. Functions that take a context run under context_run.
#pragma once

#include "codegen/backend.h"
#include "frontend/frontend.h"
#include "libtile/tuning/tuning.h"
#include "runtime/plan.h"

// Resolves any name that -t takes. Only "cuda" and "hip" open a driver.
TILE_API tile_status tile_tool_target(const char *name, Target *target);

// Fails with the reason if this machine cannot run the target's code. Otherwise names the hardware.
TILE_API tile_status tile_tool_hardware(const Target *target, tile_device *device, char *name, size_t size);

// Everything that a kernel is made from, apart from a call's arguments.
typedef struct KernelRecipe {
    const Module *module;
    const Definition *entry;
    Bindings defines;
    const Target *target;         // NULL for the device of each call
    tile_device_type device_type; // with no target, the kind that the device must be; or 0
    Options options;
    tile_print_function print;
    void *print_data;
    VEC(const char *) include_paths; // that the module was parsed with
    const char *tuning_path;         // these two are filled in by tile_tool_kernel
    Tunings tunings;
} KernelRecipe;

// The context frees it. What the recipe points at must live as long.
TILE_API tile_kernel *tile_tool_kernel(Context *context, const KernelRecipe *recipe);

// The steps of the pipeline, in order, on the result of `elaborate`.
TILE_API void tile_tool_tile(Func *func);
TILE_API void tile_tool_lower(Func *func);
TILE_API Program *tile_tool_generate(Func *func, Stage stage);

// The result of tile_tool_generate at STAGE_BINARY as a launch plan, in the function's context. `bindings`
// are those that it was elaborated with.
TILE_API const Plan *tile_tool_plan(const KernelRecipe *recipe, const Bindings *bindings, Func *func,
                                    const Program *program);

// Times `count` launches of a prepared call, one by one. On a GPU, L2 is flushed before each.
TILE_API tile_status tile_tool_time(tile_kernel *kernel, const tile_call *call, tile_device device, int count,
                                    double *seconds);

// A Python expression, "[guard, ...], [(dtype, [length, ...]), ...]", that gives the results of calls like
// this one, for which the guards hold. sizes[i] is argument i's shape or integer. The caller frees it.
TILE_API tile_status tile_tool_result_formulas(const tile_kernel *kernel, const tile_call *call,
                                               char **formulas);
