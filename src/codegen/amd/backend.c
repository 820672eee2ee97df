#include "codegen/amd/amd.h"
#include "codegen/amd/link.h"

// The two ways to read another lane with no address: DPP within four lanes, and ds_swizzle within 32.
enum { QUAD = 4, EVERY_ROW = 0xF, SWIZZLE_LANES = 32, SWIZZLE_XOR_SHIFT = 10 };

static MachineOptions machine_options(Func *func) {
    // Nothing comes after LLVM to hoist invariants. The attributor drops the hidden arguments.
    const char *passes =
        "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),"
        "early-cse,adce),amdgpu-attributor";
    return (MachineOptions){"amdgcn-amd-amdhsa", func->target->name, NULL, passes, .level = 2};
}

static ProductModel product_model(Func *func, DType dtype) {
    int bytes = dtype_bytes(dtype), architecture = func->target->architecture;
    bool has_cores = amd_matrix_instruction(func, dtype, dtype) || (bytes == 1 && dtype != DT_U8);
    int flops = !has_cores ? 128 : bytes == 4 ? 256 : architecture == GFX942 ? 2048 : 1024;
    // Half of a lane's registers, for two waves on a SIMD, stay free for fragments and loads.
    return (ProductModel){.rows = 16,
                          .flops_per_cycle = flops,
                          .max_accumulators = 256 * (has_wmma(func) || !has_cores ? 64 : 128),
                          .k_bytes = has_wmma(func) || !has_cores ? 32 : 64,
                          .stages = 1,
                          .blocks_per_core = 1};
}

// WMMA would hold it twice over.
static int64_t resident_factor_bytes(const Func *func) { return has_wmma(func) ? 0 : 32 << 10; }

static Reg thread_index(Emitter *e) {
    return emit_intrinsic(e, "llvm.amdgcn.workitem.id.x", type_int(e, 32), 0, NULL);
}
static Reg block_index(Emitter *e) {
    return emit_intrinsic(e, "llvm.amdgcn.workgroup.id.x", type_int(e, 32), 0, NULL);
}

static void begin_kernel(Generator *g) {
    int threads = g->s->total_threads;
    emit_add_attribute(g->e, "amdgpu-flat-work-group-size",
                       context_format(g->context, "%d,%d", threads, threads));
    emit_add_attribute(g->e, "uniform-work-group-size", "true");
}

static void barrier(Generator *g, bool for_async_readers) {
    (void)for_async_readers;
    emit_fence(g->e, ORDER_RELEASE, "workgroup");
    emit_intrinsic(g->e, "llvm.amdgcn.s.barrier", NULL, 0, NULL);
    emit_fence(g->e, ORDER_ACQUIRE, "workgroup");
}

static Reg shuffle_xor(Generator *g, Reg word, int mask) {
    Emitter *e = g->e;
    if (mask < QUAD) {
        int sources = 0;
        for (int lane = 0; lane < QUAD; lane++) sources |= (lane ^ mask) << 2 * lane;
        return emit_intrinsic(e, "llvm.amdgcn.update.dpp", word->type,
                              REGS(emit_i32(e, 0), word, emit_i32(e, sources), emit_i32(e, EVERY_ROW),
                                   emit_i32(e, EVERY_ROW), emit_bool(e, true)));
    }
    if (mask < SWIZZLE_LANES)
        return emit_intrinsic(e, "llvm.amdgcn.ds.swizzle", word->type,
                              REGS(word, emit_i32(e, mask << SWIZZLE_XOR_SHIFT | (SWIZZLE_LANES - 1))));
    Reg lane = emit_and_int(e, emit_xor_int(e, g->thread, mask), g->s->lanes - 1);
    return emit_intrinsic(e, "llvm.amdgcn.ds.bpermute", word->type, REGS(emit_shl_int(e, lane, 2), word));
}

// A lane that wants nothing reads zeros from a table. Branches would split the code into thousands of blocks.
static void load(Generator *g, Reg pointer, Reg wanted, int bytes, const Access *access, uint32_t filler,
                 Reg *words) {
    static const uint8_t zeros[VECTOR_BYTES];
    Reg keeps = wanted;
    Emitter *e = g->e;
    Type type = bytes > 4 ? type_vector(e, type_int(e, 32), bytes / 4) : type_int(e, 8 * bytes);
    if (pointer->type->space == SPACE_GLOBAL) {
        pointer =
            emit_select(e, wanted, pointer, emit_table(e, zeros, sizeof zeros, sizeof zeros, SPACE_GLOBAL));
        wanted = emit_bool(e, true);
    }
    Reg raw = emit_masked_load(e, pointer, wanted, emit_bits(e, type, 0),
                               (Memory){.align = bytes, .invariant = access->is_read_only});
    words[0] = raw;
    for (int i = 0; i < type->lanes; i++) words[i] = emit_extract(e, raw, i);
    for (int i = 0; filler && 4 * i < bytes; i++)
        words[i] = emit_select(e, keeps, words[i], emit_bits(e, words[i]->type, filler));
}

static const Vendor amd = {
    .convention = CONVENTION_AMDGPU_KERNEL,
    .device_scope = "agent",
    .constant_space = SPACE_GLOBAL,
    .machine_options = machine_options,
    .matrix_instruction = amd_matrix_instruction,
    .product_model = product_model,
    .resident_factor_bytes = resident_factor_bytes,
    .plan_group_product = deepen_instruction,
    .prefetch_factors = pipeline_factors,
    .thread_index = thread_index,
    .block_index = block_index,
    .begin_kernel = begin_kernel,
    .barrier = barrier,
    .shuffle_xor = shuffle_xor,
    .load = load,
    .math = amd_math,
    .exp_through_exp2 = true,
};

static void pick_sizes(Func *func, Op *grid) { gpu_pick_sizes(&amd, func, grid); }

static Program *compile(Func *func, Stage stage) {
    Program *program = gpu_compile(&amd, func, stage < STAGE_LLVM ? stage : STAGE_LLVM);
    MachineOptions options = machine_options(func);
    if (stage > STAGE_LLVM) assemble_for_amd(func->context, program->code, &options, stage, program);
    if (stage == STAGE_BINARY) note_resources(func, program);
    return program;
}

const Backend amd_backend = {.pick_sizes = pick_sizes, .compile = compile};
