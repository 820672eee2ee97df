// Takes an emitted module to AMDGCN assembly or to a linked code object.
#pragma once

#include "codegen/llvm/compile.h"

// As compile_module, but STAGE_BINARY gives a code object of version 5, which ROCm 5.4 and later load.
void compile_for_amd(Emitter *e, const MachineOptions *options, Stage stage, Program *program);
// The same from optimised LLVM IR, for STAGE_ASM or STAGE_BINARY.
void assemble_for_amd(Context *context, const char *ir, const MachineOptions *options, Stage stage,
                      Program *program);
