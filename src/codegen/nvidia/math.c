// The hardware's own forms of conversions and math functions, where they meet the language's bounds.
#include "codegen/nvidia/nvidia.h"

static Reg unary(Emitter *e, const char *instruction, Reg x) {
    return emit_asm(e, context_format(emitter_context(e), "%s.f32 $0, $1;", instruction), "=f,f", ASM_PURE,
                    x->type, REGS(x));
}

static Reg approximate(const Elementwise *math, const FnCall *call) {
    Emitter *e = math->emitter;
    Reg x = call->arguments[0];
    switch (call->fn) {
    case FN_DIV: return emit_mul(e, x, unary(e, "rcp.approx", call->arguments[1]));
    case FN_SQRT: return unary(e, "sqrt.approx", x);
    case FN_LOG2: return unary(e, "lg2.approx", x);
    case FN_LOG: return emit_mul(e, unary(e, "lg2.approx", x), emit_float(e, x->type, 0.6931471805599453));
    case FN_SIN: return unary(e, "sin.approx", x);
    case FN_COS: return unary(e, "cos.approx", x);
    case FN_TANH: return unary(e, "tanh.approx", x);
    default: return NULL;
    }
}

static Reg convert_one(const Elementwise *math, DType from, DType to, Reg x) {
    Emitter *e = math->emitter;
    Type i16 = type_int(e, 16), f32 = type_float(e, 32);
    if (from == DT_F16 && to == DT_F32)
        return emit_float_resize(e, emit_reinterpret(e, x, type_float(e, 16)), f32);
    if (from != DT_F32) return NULL;
    if (to == DT_F16 || to == DT_BF16)
        return emit_reinterpret(e, emit_float_resize(e, x, to == DT_F16 ? type_float(e, 16) : type_bfloat(e)),
                                i16);
    if (to == DT_TF32 && is_hopper(((const Generator *)math->data)->func))
        return emit_reinterpret(
            e, emit_asm(e, "cvt.rn.tf32.f32 $0, $1;", "=r,f", ASM_PURE, type_int(e, 32), REGS(x)), f32);
    // These saturate, and turn NaN into 0.
    if (to == DT_I32 || to == DT_U32)
        return emit_asm(e, to == DT_I32 ? "cvt.rzi.s32.f32 $0, $1;" : "cvt.rzi.u32.f32 $0, $1;", "=r,f",
                        ASM_PURE, type_int(e, 32), REGS(x));
    return NULL;
}

Reg nvidia_math(const Elementwise *math, const FnCall *call) {
    Emitter *e = math->emitter;
    Reg x = call->arguments[0], y = call->arguments[1];
    if (x->type->lanes) return NULL;
    if (call->fn == FN_CONVERT) return convert_one(math, call->operand, call->result, x);
    if (call->operand != DT_F32) return NULL;
    switch (call->fn) {
    case FN_MAX: return emit_intrinsic(e, "llvm.maximum", x->type, REGS(x, y));
    case FN_MIN: return emit_intrinsic(e, "llvm.minimum", x->type, REGS(x, y));
    case FN_EXP2: return unary(e, "ex2.approx.ftz", x);
    case FN_RSQRT: return unary(e, "rsqrt.approx", x);
    case FN_SIGMOID: {
        Reg rest = unary(e, "ex2.approx.ftz", emit_mul(e, x, emit_float(e, x->type, -1.4426950408889634)));
        return unary(e, "rcp.approx.ftz", emit_add(e, rest, emit_float(e, x->type, 1)));
    }
    default: return call->approximate ? approximate(math, call) : NULL;
    }
}
