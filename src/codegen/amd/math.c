// The hardware's own math functions, where they meet the language's bounds. They flush subnormals.
#include "codegen/amd/amd.h"

#include <math.h>

static Reg hardware(Emitter *e, const char *name, Reg x) {
    return emit_intrinsic(e, context_format(emitter_context(e), "llvm.amdgcn.%s", name), x->type, REGS(x));
}

static Reg convert_half(Emitter *e, const FnCall *call) {
    Reg x = call->arguments[0];
    Type half = type_float(e, 16);
    if (call->operand == DT_F16 && call->result == DT_F32)
        return emit_float_resize(e, emit_reinterpret(e, x, half), type_float(e, 32));
    if (call->operand == DT_F32 && call->result == DT_F16)
        return emit_reinterpret(e, emit_float_resize(e, x, half), type_int(e, 16));
    return NULL;
}

Reg amd_math(const Elementwise *math, const FnCall *call) {
    Emitter *e = math->emitter;
    Reg x = call->arguments[0], y = call->arguments[1];
    if (x->type->lanes) return NULL;
    if (call->fn == FN_CONVERT) return convert_half(e, call);
    if (call->operand != DT_F32) return NULL;
    if (call->fn == FN_EXP2) return hardware(e, "exp2", x);
    if (call->fn == FN_SIGMOID) {
        Reg rest = hardware(e, "exp2", emit_mul(e, x, emit_float(e, x->type, -M_LOG2E)));
        return hardware(e, "rcp", emit_add(e, rest, emit_float(e, x->type, 1)));
    }
    if (!call->approximate) return NULL;
    switch (call->fn) {
    case FN_DIV: return emit_mul(e, x, hardware(e, "rcp", y));
    case FN_SQRT: return hardware(e, "sqrt", x);
    case FN_RSQRT: return hardware(e, "rsq", x);
    case FN_LOG2: return hardware(e, "log", x);
    case FN_LOG: return emit_mul(e, hardware(e, "log", x), emit_float(e, x->type, M_LN2));
    default: return NULL;
    }
}
