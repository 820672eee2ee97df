// Takes an emitted module through LLVM, as far as a Stage asks.
#pragma once

#include "codegen/backend.h"
#include "codegen/mlir/emit.h"

typedef struct MachineOptions {
    const char *triple;   // "x86_64-unknown-linux-gnu", "nvptx64-nvidia-cuda" or "amdgcn-amd-amdhsa"
    const char *cpu;      // "x86-64-v3", "sm_90a", "gfx942"
    const char *features; // "+ptx80"; may be NULL
    const char *passes;   // as for `opt -passes`: "function(early-cse,instcombine)"; NULL for none
    int level;            // of the code generator, from 0 to 3
    bool verify;          // the MLIR module, which costs time and gives far better messages
} MachineOptions;

// Sets the program's `code` for `stage`, which is STAGE_MLIR or later. STAGE_LLVM is the IR after the passes.
// STAGE_BINARY is NUL-terminated PTX for NVPTX, and otherwise a relocatable ELF object.
void compile_module(Emitter *e, const MachineOptions *options, Stage stage, Program *program);

// The same from LLVM IR as text, for tools that rewrite it. The stage is STAGE_LLVM or later.
void compile_llvm_text(Context *context, const char *text, const MachineOptions *options, Stage stage,
                       Program *program);
