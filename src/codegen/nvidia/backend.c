#include "codegen/nvidia/nvidia.h"
#include "support/integers.h"

Pipeline *pipeline_of(Schedule *s) {
    if (!s->vendor_state) s->vendor_state = NEW(s->context, Pipeline);
    return s->vendor_state;
}

static MachineOptions machine_options(Func *func) {
    // The driver compiles PTX for sm_89 for any later GPU.
    int architecture = func->target->architecture;
    const char *cpu = is_hopper(func) ? "sm_90a" : architecture >= 89 ? "sm_89" : "sm_80";
    // ptxas does the rest. Hoisting would cost a computing role registers that it cannot spare.
    const char *passes = "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,adce)";
    return (MachineOptions){"nvptx64-nvidia-cuda", cpu, architecture >= 89 ? "+ptx84" : "+ptx78", passes,
                            .level = 1};
}

static ProductModel product_model(Func *func, DType dtype) {
    int bytes = dtype_bytes(dtype);
    bool is_narrow = dtype != dtype_wide(dtype) && dtype != DT_I16 && dtype != DT_U16;
    if (!is_narrow) return (ProductModel){16, 200, 256 * 64, 16 * bytes, 3, 1, false, 0, 12};
    if (!is_hopper(func)) return (ProductModel){16, 4096 / bytes, 256 * 112, 64, 3, 1, false, 0, 0};
    // Each tile of 8-bit floats ends in a wait and an addition, so deep tiles beat many stages.
    bool adds_apart = dtype_is_float(dtype) && bytes == 1;
    return (ProductModel){64, 8192 / bytes, 256 * 176, 128, adds_apart ? 3 : 4, 1, adds_apart, 4, 0};
}

static void refine(Schedule *s) {
    await_products(s);
    store_by_tma(s);
    warm_streamed_weights(s);
}

static Reg thread_index(Emitter *e) {
    return emit_intrinsic(e, "llvm.nvvm.read.ptx.sreg.tid.x", type_int(e, 32), 0, NULL);
}
static Reg block_index(Emitter *e) {
    return emit_intrinsic(e, "llvm.nvvm.read.ptx.sreg.ctaid.x", type_int(e, 32), 0, NULL);
}

static void begin_kernel(Generator *g) {
    const Schedule *s = g->s;
    int blocks = s->blocks_per_core ? s->blocks_per_core : s->hints.occupancy;
    emit_add_attribute(g->e, "nvvm.maxntid", context_format(g->context, "%d", s->total_threads));
    if (blocks > 0 && (int64_t)blocks * s->total_threads <= 2048)
        emit_add_attribute(g->e, "nvvm.minctasm", context_format(g->context, "%d", blocks));
    if (s->cluster > 1)
        emit_add_attribute(g->e, "nvvm.cluster_dim", context_format(g->context, "%d,1,1", s->cluster));
    if (is_spread(s) || s->walk.parts) open_mailboxes(g);
    initialise_rings(g);
}

static void begin_role(Generator *g) {
    if (g->role->registers)
        emit_ptx(g,
                 context_format(g->context, "setmaxnreg.%s.sync.aligned.u32 %d;",
                                g->role->is_helper ? "dec" : "inc", g->role->registers),
                 "", 0, NULL);
    start_ring_counters(g);
    const Pipeline *pipeline = pipeline_of(g->s);
    if (pipeline->has_group_products || pipeline->rings.count) bind_warp(g);
    if (!g->role->is_helper) start_turns(g);
}

// Shared memory must outlive the copies that are still under way.
static void end_role(Generator *g) {
    if (g->role->is_helper) {
        if (!g->role->is_one_thread) emit_ptx(g, "cp.async.wait_all;", "", 0, NULL);
        return;
    }
    finish_turns(g);
    // The other block of a pair may still be releasing slots here.
    if (g->s->walk.paired >= 0) cluster_rendezvous(g);
    if (pipeline_of(g->s)->has_bulk_stores) emit_ptx(g, "cp.async.bulk.wait_group.read 0;", "", 0, NULL);
}

static void barrier(Generator *g, bool for_async_readers) {
    int threads = (int)min_i64(g->role->threads, g->s->total_threads);
    if (for_async_readers) emit_ptx(g, "fence.proxy.async.shared::cta;", "", 0, NULL);
    if (threads == WARP)
        emit_ptx(g, "bar.warp.sync -1;", "", 0, NULL);
    else
        emit_ptx(g, context_format(g->context, "bar.sync %d, %d;", threads < g->s->total_threads, threads),
                 "", 0, NULL);
}

static Reg shuffle_xor(Generator *g, Reg word, int mask) {
    Emitter *e = g->e;
    return emit_intrinsic(e, "llvm.nvvm.shfl.sync.bfly.i32", word->type,
                          REGS(emit_i32(e, -1), word, emit_i32(e, mask), emit_i32(e, WARP - 1)));
}

static const Vendor nvidia = {
    .convention = CONVENTION_PTX_KERNEL,
    .device_scope = "device",
    .constant_space = SPACE_GLOBAL,
    .machine_options = machine_options,
    // Its strength reduction takes quadratic time, and ptxas optimises in any case.
    .max_optimised_size = 12000,
    .hoisting_passes =
        "function(sroa,early-cse,loop-mssa(licm),instcombine<no-verify-fixpoint>,simplifycfg,adce)",
    .matrix_instruction = nvidia_matrix_instruction,
    .product_model = product_model,
    .unrolled_work = 1024,
    .group_warps = choose_warpgroups,
    .plan_group_product = plan_group_product,
    .group_rows = group_rows,
    .split_inner_loop = split_inner_loop,
    .prefetch_factors = prefetch_factors,
    .split_roles = split_off_producer,
    .refine = refine,
    .review = check_turns,
    .claim_shared = claim_shared,
    .thread_index = thread_index,
    .block_index = block_index,
    .begin_kernel = begin_kernel,
    .begin_role = begin_role,
    .end_role = end_role,
    .barrier = barrier,
    .is_leader = is_leader,
    .cluster_barrier = cluster_barrier,
    .store_in_block = store_in_block,
    .await_mail = await_mail,
    .shuffle_xor = shuffle_xor,
    .load = nvidia_load,
    .load_together = load_fragments,
    .store = nvidia_store,
    .map_together = map_in_pairs,
    .narrow_arithmetic = narrow_products,
    .math = nvidia_math,
    .exp_through_exp2 = true,
};

static void pick_sizes(Func *func, Op *grid) { gpu_pick_sizes(&nvidia, func, grid); }
static Program *compile(Func *func, Stage stage) { return gpu_compile(&nvidia, func, stage); }

static void prepare(Func *func) {
    pack_factors(&nvidia, func);
    orient_products(&nvidia, func);
}

const Backend nvidia_backend = {pick_sizes, compile, prepare};
