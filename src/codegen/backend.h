// What a back end takes and gives. It compiles each grid of a lowered function (passes/passes.h) to a
// kernel, and says what the launch plan must pass to it.
//
// Calling convention. Every argument is one 8-byte slot, apart from tensor maps.
//   CPU: void kernel(const uint64_t *slots, int64_t first, int64_t last, void *scratch) runs tasks [first,
//        last) of `tasks`. `scratch` is the thread's own, 64-byte aligned.
//   GPU: one kernel parameter for each argument, in order, and `tasks` blocks along x. Each block has
//        `scratch_bytes` of its own at ARGUMENT_SCRATCH, 256-byte aligned.
// A launch with no tasks is skipped.
#pragma once

#include "passes/passes.h"

#include <string.h>

// A tiled tensor map for the TMA. The innermost axis comes first, and has stride 1. Its fill is zero. The
// launcher passes a length of 0 as 1, and any valid stride for an axis whose length is at most 1.
typedef struct TensorMap {
    Value *tensor;
    int element_bytes, rank;
    Sym *lengths[5], *byte_strides[5];
    int box[5];
    int swizzle_bytes; // 0, 32, 64 or 128
} TensorMap;

typedef enum ArgumentKind {
    ARGUMENT_SCALAR,  // `value`, a scalar from outside the grid, as a Scalar
    ARGUMENT_POINTER, // the address of `value`, a tensor from outside the grid
    ARGUMENT_SYM,     // `sym`, which mentions only values from outside the grid
    // For d = `sym` from 1 to 2^31, with s = ceil(log2(d)): ceil(2^(31 + s) / d) in the low half and s in the
    // high half, so that n // d is (n * low) >> (31 + s) for 0 <= n < 2^31. For any other d, 0.
    ARGUMENT_MAGIC,
    ARGUMENT_SCRATCH,    // GPU: the address of the blocks' scratch memory
    ARGUMENT_TENSOR_MAP, // GPU: `map`, as 128 bytes by value, 64-byte aligned
    // The address of a zeroed u32. A failed ASSERT sets it to 1 + its index in the program's `asserts`. The
    // launcher waits for such a kernel, and then fails with that assert's message.
    ARGUMENT_FAULT,
    // GPU: the address of a print buffer (runtime/print.h), which the launcher drains after the kernel.
    // CPU: the address of the function that takes each print record.
    ARGUMENT_PRINT,
} ArgumentKind;

typedef struct KernelArgument {
    ArgumentKind kind;
    Value *value;
    Sym *sym;
    const TensorMap *map;
} KernelArgument;

// A fast path that was not taken, for `explain`.
typedef struct Miss {
    Location location;
    const char *cause, *remedy;
} Miss;

typedef VEC(Miss) Misses;

static inline void add_miss(Context *context, Misses *misses, Location location, const char *cause,
                            const char *remedy) {
    FOR_EACH(known, *misses)
        if (known->location.offset == location.offset && strcmp(known->cause, cause) == 0) return;
    PUSH(context, *misses, (Miss){location, cause, remedy});
}

typedef struct Kernel {
    Op *grid;
    const char *symbol;
    VEC(KernelArgument) arguments;
    // These Syms mention only values from outside the grid.
    Sym *tasks;
    Sym *scratch_bytes;
    int64_t task_cost; // CPU: a rough count of cycles for one task, so that tiny launches stay on one thread
    int threads, shared_bytes, cluster; // GPU; a cluster of 0 or 1 is none
    VEC(const char *) notes;            // what lowering did, for `explain`: "wgmma m64n256k16, 4 stages"
    Misses misses;
} Kernel;

typedef enum Stage { STAGE_SCHEDULE, STAGE_MLIR, STAGE_LLVM, STAGE_ASM, STAGE_BINARY } Stage;

typedef struct Program {
    VEC(Kernel *) kernels; // in the order of collect_ops
    OpList asserts, prints;
    // Text, until STAGE_BINARY. Then: an ELF relocatable object (CPU), NUL-terminated PTX (CUDA) or a code
    // object (HIP).
    const char *code;
    size_t code_size;
} Program;

typedef struct Backend {
    SizePicker pick_sizes;
    // Stops after `stage`. It may rewrite what is inside the grids.
    Program *(*compile)(Func *func, Stage stage);
    void (*prepare)(Func *func); // optional: see lower_program
} Backend;

extern const Backend x86_backend, nvidia_backend, amd_backend;

// The place of an equal argument, which is added if the kernel has none.
int kernel_argument(Context *context, Kernel *kernel, KernelArgument argument);
