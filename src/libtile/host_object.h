// The part of tooling.h that writes the wrappers of object files.
#pragma once

#include "codegen/backend.h"
#include "tile.h"

// LLVM IR, as text, to a position-independent object for any x86-64 machine.
TILE_API void tile_tool_host_object(Context *context, const char *text, Program *object);
