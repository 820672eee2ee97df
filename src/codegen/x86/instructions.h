// What the x86 back end adds to the shared elementwise functions, and how it calls LLVM.
#pragma once

#include "codegen/elementwise/elementwise.h"
#include "codegen/llvm/compile.h"

Elementwise x86_elementwise(Emitter *e, const Target *target, bool strict);
MachineOptions x86_machine(Context *context, const Target *target);
