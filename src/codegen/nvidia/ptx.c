// Small pieces of PTX that LLVM cannot say, or says with a branch.
#include "codegen/nvidia/nvidia.h"

void emit_ptx(Generator *g, const char *text, const char *constraints, int count, const Reg *arguments) {
    emit_asm(g->e, text, constraints, ASM_MEMORY | ASM_CONVERGENT, NULL, count, arguments);
}

const char *ptx_type_name(DType dtype) {
    switch (dtype) {
    case DT_I8: return "s8";
    case DT_I32: return "s32";
    case DT_F8E4M3: return "e4m3";
    case DT_F8E5M2: return "e5m2";
    default: return dtype_name(dtype);
    }
}

Reg shared_address(Generator *g, Reg pointer) {
    return emit_pointer_to_int(g->e, pointer, type_int(g->e, 32));
}

Sym *warp_sym(Generator *g) {
    return sym_variable(g->func, TAG_WARP, sym_int(g->func, g->role->threads / WARP));
}

// Taking it from one lane shows ptxas that it is uniform.
void bind_warp(Generator *g) {
    Emitter *e = g->e;
    Reg own = emit_lshr_int(e, g->thread, 5);
    bind_sym(g, warp_sym(g),
             emit_intrinsic(e, "llvm.nvvm.shfl.sync.idx.i32", own->type,
                            REGS(emit_i32(e, -1), own, emit_i32(e, 0), emit_i32(e, WARP - 1))));
}

Sym *warp_origin(Generator *g, const Layout *layout, int axis) {
    return thread_coordinate(g, layout, axis, sym_scale(warp_sym(g), WARP));
}

// Where it sees an election, ptxas knows that one thread goes on, and keeps the TMA's operands uniform.
Reg is_leader(Generator *g) {
    Emitter *e = g->e;
    if (!is_hopper(g->func)) return emit_compare_int(e, CMP_EQ, g->thread, 0);
    Reg elected =
        emit_asm(e, "elect.sync _|$0, -1;", "=b", ASM_SIDE_EFFECTS | ASM_CONVERGENT, type_int(e, 1), 0, NULL);
    return emit_and(e, generate_nonnegative(g, sym_scale(warp_sym(g), -1)), elected);
}

void expect_bytes(Generator *g, Reg barrier, int64_t bytes, Reg wanted) {
    emit_ptx(g, "@$2 mbarrier.arrive.expect_tx.shared.b64 _, [$0], $1;", "r,r,b",
             REGS(barrier, emit_i32(g->e, bytes), wanted));
}

void wait_for_phase(Generator *g, Reg barrier, Reg phase) {
    const char *text = context_format(g->context,
                                      "{\n.reg .pred done;\nagain:\nmbarrier.%s_wait.parity.shared.b64 done, "
                                      "[$0], $1;\n@!done bra again;\n}",
                                      is_hopper(g->func) ? "try" : "test");
    emit_ptx(g, text, "r,r", REGS(barrier, phase));
}

Reg tensor_map_address(Generator *g, const TensorMap *map) {
    return emit_pointer_to_int(g->e, kernel_parameter(g, (KernelArgument){ARGUMENT_TENSOR_MAP, .map = map}),
                               type_int(g->e, 64));
}

// An instruction's type and data operands, such as ".v2.b32" and "{$0, $1}".
typedef struct Data {
    const char *type, *operands, *constraint;
    int count;
} Data;

static Data data_of(int bytes) {
    switch (bytes) {
    case 1: return (Data){".u8", "$0", "h", 1};
    case 2: return (Data){".b16", "$0", "h", 1};
    case 4: return (Data){".b32", "$0", "r", 1};
    case 8: return (Data){".v2.b32", "{$0, $1}", "r", 2};
    default: return (Data){".v4.b32", "{$0, $1, $2, $3}", "r", 4};
    }
}

static bool is_shared(Reg pointer) { return pointer->type->space == SPACE_SHARED; }

void nvidia_load(Generator *g, Reg pointer, Reg wanted, int bytes, const Access *access, uint32_t filler,
                 Reg *words) {
    Emitter *e = g->e;
    Data data = data_of(bytes);
    Type type = type_int(e, bytes < 4 ? 16 : 32), types[] = {type, type, type, type};
    Text text = {.context = g->context}, constraints = {.context = g->context};
    for (int i = 0; i < data.count; i++) {
        text_printf(&text, "mov.b%d $%d, %u; ", type->bits, i, filler);
        text_printf(&constraints, "=&%s,", data.constraint);
    }
    text_printf(&text, "@$%d ld.%s%s %s, [$%d];", data.count + 1,
                is_shared(pointer)     ? "shared"
                : access->is_read_once ? "global.nc.L1::evict_first"
                : access->is_read_only ? "global.nc"
                                       : "global",
                data.type, data.operands, data.count);
    text_printf(&constraints, "%s,b", is_shared(pointer) ? "r" : "l");
    emit_asm_results(e, text.data, constraints.data, access->is_read_only ? ASM_PURE : ASM_MEMORY, data.count,
                     types, words, REGS(pointer, wanted));
    if (bytes == 1) words[0] = emit_trunc(e, words[0], type_int(e, 8));
}

void nvidia_store(Generator *g, Reg pointer, Reg wanted, int bytes, const Reg *words) {
    Data data = data_of(bytes);
    Text constraints = {.context = g->context};
    Reg arguments[6];
    for (int i = 0; i < data.count; i++) {
        text_printf(&constraints, "%s,", data.constraint);
        arguments[i] = bytes == 1 ? emit_zext(g->e, words[i], type_int(g->e, 16)) : words[i];
    }
    arguments[data.count] = pointer;
    arguments[data.count + 1] = wanted;
    text_printf(&constraints, "%s,b", is_shared(pointer) ? "r" : "l");
    const char *text =
        context_format(g->context, "@$%d st.%s%s [$%d], %s;", data.count + 1,
                       is_shared(pointer) ? "shared" : "global", data.type, data.count, data.operands);
    emit_asm(g->e, text, constraints.data, ASM_MEMORY, NULL, data.count + 2, arguments);
}
