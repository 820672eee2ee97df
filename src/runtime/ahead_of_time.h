// What the typed functions of an object file call. Objects in users' builds depend on this function, and on
// the layout of each version of a plan, for good: see docs/formats.md.
#pragma once

#include "runtime/launcher.h"

#define AHEAD_OF_TIME_ENTRY "tile_rt_serve_1"
_Static_assert(sizeof(Executable) == 3 * sizeof(void *) && GOAL_SHAPES == 0 && GOAL_PREPARE == 2 &&
                   GOAL_LAUNCH == 3,
               "objects hold these");

// The first of the variants that fits serves the call. There is a value for each parameter, in which a null
// tensor is one that is left out, and a pointer for each result. `memory` is the shapes, the place for the
// workspace's size, or the workspace, as `goal` needs.
TILE_API tile_status tile_rt_serve_1(Goal goal, Executable *variants, int count, tile_value *arguments,
                                     const tile_tensor *const *results, void *memory, size_t workspace_bytes,
                                     void *stream);
