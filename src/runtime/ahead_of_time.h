// What the typed functions of an object file call. Objects in users' builds depend on this layout, so its
// name carries the version of the plan format, and a mismatch fails at link time.
#pragma once

#include "runtime/launcher.h"

#define AHEAD_OF_TIME_ENTRY "tile_rt_serve_1"
_Static_assert(PLAN_VERSION == 1 && sizeof(Executable) == 3 * sizeof(void *), "objects depend on these");

// The first of the variants that fits serves the call. There is a value for each parameter, in which a null
// tensor is one that is left out, and a pointer for each result. `memory` is the shapes, the place for the
// workspace's size, or the workspace, as `goal` needs.
TILE_API tile_status tile_rt_serve_1(Goal goal, Executable *variants, int count, tile_value *arguments,
                                     const tile_tensor *const *results, void *memory, size_t workspace_bytes,
                                     void *stream);
