// Reads an AMD code object: an ELF file with a MessagePack note that describes its kernels.
#pragma once

#include "support/containers.h"

// The section in which a code object keeps the LLVM IR that it was made from, for the simulator to run.
#define IR_SECTION ".tile.ir"

typedef struct Bytes {
    const uint8_t *data;
    size_t size;
} Bytes;

typedef struct CodeArgument {
    int64_t offset, size;
    bool hidden; // the runtime fills it in
} CodeArgument;

typedef struct CodeKernel {
    const char *name;
    VEC(CodeArgument) arguments;
    int64_t argument_bytes, shared_bytes, private_bytes, max_threads, wave_size;
    int64_t vector_registers; // with the accumulation registers
    int64_t scalar_registers, vector_spills, scalar_spills;
} CodeKernel;

typedef struct CodeObject {
    const char *target; // "amdgcn-amd-amdhsa--gfx942"
    int version;
    bool is_linked;
    const char *undefined_symbol; // one of them, or NULL
    Bytes ir;
    VEC(CodeKernel) kernels;
} CodeObject;

// A size of SIZE_MAX trusts the file's own headers, as HIP does. What is not a code object is a fatal error.
CodeObject read_code_object(Context *context, Bytes file);
const CodeKernel *find_code_kernel(const CodeObject *object, const char *name);
