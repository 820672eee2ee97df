// Builds a kernel that uses each part of the builder, and checks what the GPU code generators make of it.
#include "codegen/elementwise/elementwise.h"
#include "codegen/llvm/compile.h"

#include <stdio.h>
#include <string.h>

typedef struct Test {
    Context *context;
    bool is_nvidia;
    int failures;
} Test;

static Reg emit_assembly(Emitter *e, Reg x, Reg map) {
    Type f32 = x->type;
    Reg pair[2];
    emit_asm(e, "prefetch.tensormap [$0];", "l", ASM_MEMORY, NULL, REGS(map));
    emit_asm(e, "unused $0;", "=f", ASM_PURE, f32, 0, NULL);
    emit_asm_results(e, "tied $0, $1;", "=f,=f,0,1", ASM_SIDE_EFFECTS | ASM_CONVERGENT, 2, (Type[]){f32, f32},
                     pair, REGS(x, x));
    return emit_add(e, pair[0], pair[1]);
}

static void emit_kernel(Emitter *e, bool is_nvidia) {
    Type f32 = type_float(e, 32), i32 = type_int(e, 32);
    Reg data;
    emit_function(e,
                  &(FunctionInfo){.name = "kernel",
                                  .convention = is_nvidia ? CONVENTION_PTX_KERNEL : CONVENTION_AMDGPU_KERNEL,
                                  .parameter_count = 1,
                                  .parameters = &(ParameterInfo){.type = type_pointer(e, 1), .align = 16}},
                  &data);
    Reg shared = emit_global(e, "shared", 0, 128, 3), sum = emit_float(e, f32, 0);
    Reg table = emit_table(e, (float[]){1, 2, 3, 4}, 16, 16, 1);
    Loop *loop = emit_for(e, emit_i32(e, 0), emit_load(e, i32, data, ALIGNED(4)), emit_i32(e, 4), 1, &sum);
    loop_forbid_unrolling(loop);
    emit_enter_entry(e);
    Reg thread = emit_intrinsic(e, is_nvidia ? "llvm.nvvm.read.ptx.sreg.tid.x" : "llvm.amdgcn.workitem.id.x",
                                i32, 0, NULL);
    emit_leave_entry(e);
    Reg four = emit_load(e, type_vector(e, f32, 4), emit_offset(e, data, thread),
                         (Memory){.align = 16, .invariant = true});
    Reg in_table = emit_compare_int(e, CMP_LT, loop_index(loop), 16);
    sum = emit_add(e, sum,
                   emit_masked_load(e, emit_offset(e, table, loop_index(loop)), in_table,
                                    emit_extract(e, four, 3), ALIGNED(4)));
    emit_break_if(e, loop, emit_compare(e, CMP_GT, sum, emit_extract(e, four, 0)), &sum);
    emit_store(e, four, emit_offset(e, shared, loop_index(loop)), ALIGNED(16));
    emit_end_loop(e, loop, &sum);
    emit_return_if(e, emit_compare_int(e, CMP_EQ, thread, 7));
    if (is_nvidia) {
        emit_add_attribute(e, "nvvm.maxntid", "384");
        emit_add_attribute(e, "nvvm.cluster_dim", "2,1,1");
        ParameterInfo map = {
            .type = type_pointer(e, 0), .align = 64, .byval_bytes = 128, .grid_constant = true};
        sum = emit_assembly(e, sum, emit_add_parameter(e, map));
    }
    Elementwise math = {.emitter = e};
    sum = emit_binary(&math, FN_MOD, DT_F32, emit_unary(&math, FN_SIN, DT_F32, sum), sum);
    Memory ordered = {.order = ORDER_ACQUIRE_RELEASE, .scope = is_nvidia ? "device" : "agent"};
    emit_compare_exchange(e, data, sum, emit_atomic_update(e, UPDATE_ADD, data, sum, ordered), ordered);
    emit_fence(e, ordered.order, ordered.scope);
    emit_end_function(e, NULL);
}

static void expect(Test *t, const char *code, const char *fragment, bool present) {
    if ((strstr(code, fragment) != NULL) == present) return;
    printf("%s\n'%s' should %sbe there\n", code, fragment, present ? "" : "not ");
    t->failures++;
}

static const char *compile(Test *t, Stage stage) {
    Emitter *e = emitter_create(t->context);
    emit_kernel(e, t->is_nvidia);
    const char *passes = "function(early-cse,simplifycfg)";
    MachineOptions nvidia = {"nvptx64-nvidia-cuda", "sm_90a", "+ptx80", passes, 2, true};
    MachineOptions amd = {"amdgcn-amd-amdhsa", "gfx942", NULL, passes, 2, true};
    Program program = {0};
    compile_module(e, t->is_nvidia ? &nvidia : &amd, stage, &program);
    return program.code;
}

static void run(void *data) {
    Test *t = data;
    expect(t, compile(t, STAGE_BINARY), "ELF", true);
    t->is_nvidia = true;
    expect(t, compile(t, STAGE_MLIR), "llvm.func ptx_kernelcc @kernel", true);
    expect(t, compile(t, STAGE_LLVM), "{ convergent nounwind memory(inaccessiblemem: readwrite) }", true);
    const char *ptx = compile(t, STAGE_BINARY);
    static const char *const fragments[] = {".entry kernel",
                                            ".maxntid 384",
                                            ".reqnctapercluster 2",
                                            ".param .align 64 .b8",
                                            ".extern .shared .align 128",
                                            "ld.global.nc.v",
                                            "nounroll",
                                            "tied %",
                                            "cvta.param",
                                            "gpu.global.cas"};
    for (int i = 0; i < COUNT_OF(fragments); i++) expect(t, ptx, fragments[i], true);
    expect(t, ptx, "unused", false);
    expect(t, ptx, ".extern .func", false);
}

static void use_foreign_intrinsic(void *context) {
    Emitter *e = emitter_create(context);
    emit_function(e, &(FunctionInfo){.name = "wrong", .result = type_int(e, 32)}, NULL);
    emit_end_function(e, emit_intrinsic(e, "llvm.nvvm.read.ptx.sreg.tid.x", type_int(e, 32), 0, NULL));
    compile_module(e, &(MachineOptions){.triple = "x86_64-unknown-linux-gnu", .cpu = "x86-64", .level = 2},
                   STAGE_ASM, &(Program){0});
}

int main(void) {
    Test t = {.context = context_create()};
    // LLVM would end the process over this one.
    if (context_run(t.context, use_foreign_intrinsic, t.context)) return 1;
    expect(&t, t.context->diagnostics->message, "LLVM failed", true);
    if (!context_run(t.context, run, &t)) expect(&t, t.context->last_diagnostic->message, "", false);
    context_destroy(t.context);
    return t.failures != 0;
}
