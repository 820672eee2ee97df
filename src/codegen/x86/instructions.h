// What the x86 back end adds to the shared elementwise functions.
#pragma once

#include "codegen/elementwise/elementwise.h"
#include "ir/target.h"

Elementwise x86_elementwise(Emitter *e, const Target *target, bool strict);
