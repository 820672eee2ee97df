// How the x86 back end calls LLVM.
#pragma once

#include "codegen/llvm/compile.h"

MachineOptions x86_machine(Context *context, const Target *target);
