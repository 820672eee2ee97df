// What the files that schedule products share.
#pragma once

#include "codegen/x86/schedule/schedule.h"

enum { FEW_ROWS = 4 }; // so few that the right side is not worth packing

bool depends_on_data(Op *grid, Sym *length);
bool can_use_tiles(const Func *func, Op *dot);
bool can_use_quads(const Func *func, Op *dot);
