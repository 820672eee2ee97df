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

static bool narrow_pairs(Generator *g, DType to, int count, const Reg *in, Reg *out) {
    bool is_byte = to == DT_F8E4M3 && g->func->target->architecture >= 89;
    if (!is_byte && to != DT_F16 && to != DT_BF16) return false;
    const char *text = context_format(g->context, "cvt.rn%s.%sx2.f32 $0, $2, $1;",
                                      is_byte ? ".satfinite" : "", ptx_type_name(to));
    for (int i = 0; i < count; i += 2) {
        Reg word = emit_asm(g->e, text, is_byte ? "=h,f,f" : "=r,f,f", ASM_PURE,
                            type_int(g->e, is_byte ? 16 : 32), REGS(in[i], in[i + 1]));
        unpack_words(g, to, dtype_bits(to), 2, &word, out + i);
    }
    return true;
}

// A bf16 is the high half of an f32, so a mask or a shift takes it straight from its word.
static void widen_bf16(Generator *g, int count, const Reg *in, Reg *out) {
    Emitter *e = g->e;
    for (int i = 0; i < count; i++) {
        int half = 0;
        Reg word = word_of_piece(g, in[i], &half);
        word = emit_zext(e, word ? word : in[i], type_int(e, 32));
        out[i] = emit_reinterpret(e, half ? emit_and_int(e, word, -65536) : emit_shl_int(e, word, 16),
                                  type_float(e, 32));
    }
}

static void widen_byte_pairs(Generator *g, DType from, DType to, int count, const Reg *in, Reg *out) {
    const char *text = context_format(g->context, "cvt.rn.f16x2.%sx2 $0, $1;", ptx_type_name(from));
    for (int i = 0; i < count; i += 2) {
        Reg pair;
        pack_words(g, from, 8, 2, in + i, &pair);
        Reg word = emit_asm(g->e, text, "=r,h", ASM_PURE, type_int(g->e, 32), REGS(pair));
        unpack_words(g, DT_F16, 16, 2, &word, out + i);
    }
    for (int i = 0; i < count && to == DT_F32; i++) out[i] = convert_one(&g->math, DT_F16, DT_F32, out[i]);
}

bool nvidia_convert(Generator *g, DType from, DType to, int count, const Reg *in, Reg *out) {
    if (from == DT_BF16 && to == DT_F32) {
        widen_bf16(g, count, in, out);
        return true;
    }
    if (count % 2) return false;
    if (from == DT_F32) return narrow_pairs(g, to, count, in, out);
    bool from_byte = (from == DT_F8E4M3 || from == DT_F8E5M2) && g->func->target->architecture >= 89;
    if (!from_byte || (to != DT_F32 && to != DT_F16)) return false;
    widen_byte_pairs(g, from, to, count, in, out);
    return true;
}
