// Takes optimised LLVM IR to AMDGCN assembly or to a linked code object.
#pragma once

#include "codegen/llvm/compile.h"

// The stage is STAGE_ASM or STAGE_BINARY. The code object is of version 5: ROCm 5 does not load later ones.
void assemble_for_amd(Context *context, const char *ir, const MachineOptions *options, Stage stage,
                      Program *program);
