// Turns LLVM IR for AMDGPU into PTX that the machine can run at the width of a wave.
#pragma once

#include "codegen/amd/code_object.h"

// Runs under context_run. Each llvm.amdgcn.NAME becomes `amd.NAME {results}, {operands}`, in 32-bit words.
const char *retarget_to_ptx(Context *context, Bytes ir);
