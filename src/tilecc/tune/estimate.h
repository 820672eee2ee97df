#pragma once

#include "ir/ir.h"

// The time of a lowered function's example call. Only its ratio to that of another tiling is of use.
double estimate_seconds(Func *lowered);
