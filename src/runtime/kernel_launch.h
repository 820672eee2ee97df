// Launches one kernel of a plan, with the calling convention of codegen/backend.h.
#pragma once

#include "runtime/launcher.h"

tile_status launch_kernel(const Frame *frame, uint32_t index);
