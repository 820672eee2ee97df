// The register forms of the element types, and the dispatch from a Fn to its emitter.
#include "codegen/elementwise/internal.h"

Type type_of(Emitter *e, DType dtype, int lanes) {
    bool is_real = dtype == DT_F32 || dtype == DT_F64 || dtype == DT_TF32;
    int bits = dtype == DT_BOOL ? 1 : 8 * dtype_bytes(dtype);
    return type_vector(e, is_real ? type_float(e, bits) : type_int(e, bits), lanes);
}

Type memory_type_of(Emitter *e, DType dtype, int lanes) {
    return type_of(e, dtype == DT_BOOL ? DT_U8 : dtype, lanes);
}
Reg emit_scalar(Emitter *e, DType dtype, Scalar value) { return emit_bits(e, type_of(e, dtype, 0), value); }

Reg emit_from_memory(Emitter *e, DType dtype, Reg stored) {
    if (dtype == DT_BOOL) return emit_compare_int(e, CMP_NE, stored, 0);
    if (dtype == DT_I4) return emit_ashr_int(e, emit_shl_int(e, stored, 4), 4);
    return dtype_bits(dtype) == 4 ? emit_and_int(e, stored, 0xF) : stored;
}

Reg emit_to_memory(Emitter *e, DType dtype, Reg x) {
    return dtype == DT_BOOL ? emit_zext(e, x, type_int(e, 8)) : x;
}

Reg emit_from_word(Emitter *e, DType dtype, Reg word) {
    Type type = type_of(e, dtype, 0);
    return emit_reinterpret(e, emit_trunc(e, word, type_int(e, type->bits)), type);
}

Reg emit_to_word(Emitter *e, DType dtype, Reg x) {
    return (dtype_is_signed(dtype) ? emit_sext : emit_zext)(e, bits_of(e, x), type_int(e, 64));
}

static Reg reinterpret(Emitter *e, Reg x, DType from, DType to) {
    Reg bits = emit_reinterpret(e, emit_to_memory(e, from, x), memory_type_of(e, to, 0));
    return emit_from_memory(e, to, bits);
}

static Reg arithmetic(const Elementwise *math, Reg (*emit)(Emitter *, Reg, Reg), Reg a, Reg b) {
    emit_set_contraction(math->emitter, !math->strict);
    Reg result = emit(math->emitter, a, b);
    emit_set_contraction(math->emitter, false);
    return result;
}

static Reg extreme(Emitter *e, Compare keeps_first, Reg a, Reg b) {
    if (a->is_constant && !b->is_constant) return extreme(e, keeps_first, b, a);
    return emit_select(e, is_nan(e, b), b, emit_select(e, emit_compare(e, keeps_first, b, a), b, a));
}

static Reg float_fn(const Elementwise *math, const FnCall *call) {
    Emitter *e = math->emitter;
    Reg a = call->arguments[0], b = call->arguments[1];
    switch (call->fn) {
    case FN_ADD: return arithmetic(math, emit_add, a, b);
    case FN_SUB: return arithmetic(math, emit_sub, a, b);
    case FN_MUL: return arithmetic(math, emit_mul, a, b);
    case FN_DIV: return emit_fdiv(e, a, b);
    case FN_FLOOR_DIV: return emit_float_floor_division(e, a, b);
    case FN_MOD: return emit_float_modulo(e, a, b);
    case FN_POW: return emit_pow(math, a, b, call->approximate);
    case FN_NEG: return emit_neg(e, a);
    case FN_ABS: return emit_abs(e, a);
    case FN_MIN: return extreme(e, CMP_LT, a, b);
    case FN_MAX: return extreme(e, CMP_GT, a, b);
    case FN_EQ: return emit_compare(e, CMP_EQ, a, b);
    case FN_NE: return emit_compare(e, CMP_NE, a, b);
    case FN_LT: return emit_compare(e, CMP_LT, a, b);
    case FN_LE: return emit_compare(e, CMP_LE, a, b);
    case FN_FMA: return emit_fma(e, a, b, call->arguments[2]);
    case FN_FLOOR: return emit_intrinsic(e, "llvm.floor", a->type, REGS(a));
    case FN_CEIL: return emit_intrinsic(e, "llvm.ceil", a->type, REGS(a));
    case FN_ROUND: return emit_intrinsic(e, "llvm.roundeven", a->type, REGS(a));
    case FN_TRUNC: return emit_intrinsic(e, "llvm.trunc", a->type, REGS(a));
    case FN_SQRT: return emit_intrinsic(e, "llvm.sqrt", a->type, REGS(a));
    case FN_RSQRT: return emit_fdiv(e, real_like(e, a, 1), emit_intrinsic(e, "llvm.sqrt", a->type, REGS(a)));
    case FN_EXP: return emit_exp(math, a, call->approximate);
    case FN_EXP2: return emit_exp2(e, a);
    case FN_EXPM1: return emit_expm1(e, a);
    case FN_LOG:
    case FN_LOG2:
    case FN_LOG1P: return emit_logarithm(e, call->fn, a);
    case FN_SIN:
    case FN_COS: return emit_sine(e, call->fn, a);
    case FN_TANH: return emit_tanh(math, a, call->approximate);
    case FN_SIGMOID: return emit_sigmoid(math, a, call->approximate);
    case FN_ERF: return emit_erf(math, a);
    case FN_ATAN2: return emit_atan2(e, a, b);
    default: internal_error(emitter_context(e), "%s does not take floats", fn_name(call->fn));
    }
}

Reg emit_shared_fn(const Elementwise *math, const FnCall *call) {
    Emitter *e = math->emitter;
    const Reg *arguments = call->arguments;
    if (call->fn == FN_SELECT) return emit_select(e, arguments[0], arguments[1], arguments[2]);
    if (call->fn == FN_BITCAST) return reinterpret(e, arguments[0], call->operand, call->result);
    if (call->fn != FN_CONVERT && !dtype_is_float(call->operand)) return emit_integer_fn(e, call);
    // The routines depend on each of their roundings.
    bool contracted = emit_set_contraction(e, false);
    Reg result = call->fn == FN_CONVERT ? emit_conversion(math, arguments[0], call->operand, call->result)
                                        : float_fn(math, call);
    emit_set_contraction(e, contracted);
    return result;
}

static Reg fold(Emitter *e, const FnCall *call, int lanes) {
    Scalar scalars[3];
    for (int i = 0; i < fn_arity(call->fn); i++) {
        if (!call->arguments[i]->is_constant) return NULL;
        scalars[i] = emit_to_word(e, call->operand, call->arguments[i])->bits;
    }
    return emit_bits(e, type_of(e, call->result, lanes),
                     scalar_apply(call->fn, call->result, call->operand, scalars));
}

Reg emit_fn(const Elementwise *math, FnCall call) {
    Emitter *e = math->emitter;
    if (call.fn == FN_CONVERT && call.result == call.operand) return call.arguments[0];
    int arity = fn_arity(call.fn), lanes = 0;
    for (int i = 0; i < arity; i++)
        if (call.arguments[i]->type->lanes) lanes = call.arguments[i]->type->lanes;
    for (int i = 0; i < arity; i++) call.arguments[i] = emit_splat(e, call.arguments[i], lanes);
    Reg result = fold(e, &call, lanes);
    if (!result && math->override) result = math->override(math, &call);
    return result ? result : emit_shared_fn(math, &call);
}

Reg emit_unary(const Elementwise *math, Fn fn, DType dtype, Reg x) {
    return emit_fn(math, (FnCall){.fn = fn, .result = dtype, .operand = dtype, .arguments = {x}});
}

Reg emit_binary(const Elementwise *math, Fn fn, DType dtype, Reg x, Reg y) {
    DType result = fn_is_comparison(fn) ? DT_BOOL : dtype;
    return emit_fn(math, (FnCall){.fn = fn, .result = result, .operand = dtype, .arguments = {x, y}});
}

Reg emit_convert(const Elementwise *math, Reg x, DType from, DType to) {
    return emit_fn(math, (FnCall){.fn = FN_CONVERT, .result = to, .operand = from, .arguments = {x}});
}

Reg emit_real_fn(const Elementwise *math, Fn fn, bool approximate, Reg x, Reg y) {
    DType dtype = format_of(x).dtype;
    return emit_fn(math, (FnCall){fn, dtype, dtype, approximate, {x, y}});
}

Reg evaluate(Emitter *e, const Polynomial pair[2], Reg x) {
    const Polynomial *polynomial = &pair[x->type->bits == 64];
    Reg sum = real_like(e, x, polynomial->coefficients[polynomial->count - 1]);
    for (int i = polynomial->count - 2; i >= 0; i--)
        sum = emit_fma(e, sum, x, real_like(e, x, polynomial->coefficients[i]));
    return sum;
}
