// Integer functions. The language gives every input a result, so divisors and shift counts are guarded.
#include "codegen/elementwise/internal.h"

#include "support/integers.h"

static Reg int_like(Emitter *e, Reg x, int64_t value) { return emit_int(e, x->type, value); }

static Reg unsigned_division(Emitter *e, Fn fn, Reg a, Reg b) {
    Reg by_zero = emit_compare_int(e, CMP_EQ, b, 0);
    Reg divisor = emit_select(e, by_zero, int_like(e, a, 1), b);
    Reg quotient = emit_udiv(e, a, divisor);
    Reg rest = emit_sub(e, a, emit_mul(e, quotient, divisor));
    if (fn == FN_MOD) return rest;
    if (fn == FN_CEIL_DIV)
        quotient = emit_add(e, quotient, emit_zext(e, emit_compare_int(e, CMP_NE, rest, 0), a->type));
    return emit_select(e, by_zero, int_like(e, a, 0), quotient);
}

// For a negative a, a // b is ~(~a // b).
static Reg division_by_positive(Emitter *e, Fn fn, Reg a, int64_t b) {
    Reg quotient;
    if (is_power_of_two(b)) {
        if (fn == FN_MOD) return emit_and_int(e, a, b - 1);
        quotient = emit_ashr_int(e, a, floor_log2(b));
    } else {
        Reg sign = emit_ashr_int(e, a, a->type->bits - 1);
        quotient = emit_xor(e, emit_udiv(e, emit_xor(e, a, sign), int_like(e, a, b)), sign);
    }
    if (fn == FN_FLOOR_DIV) return quotient;
    Reg rest = emit_sub(e, a, emit_mul_int(e, quotient, b));
    return fn == FN_MOD ? rest
                        : emit_add(e, quotient, emit_zext(e, emit_compare_int(e, CMP_NE, rest, 0), a->type));
}

// Divisors of 0 and -1 would trap. For both, the quotient is a * b and nothing remains.
static Reg signed_division(Emitter *e, Fn fn, Reg a, Reg b) {
    int64_t constant;
    if (reg_constant(b, &constant) && constant > 0) return division_by_positive(e, fn, a, constant);
    Reg traps = emit_compare_int(e, CMP_ULE, emit_add_int(e, b, 1), 1);
    Reg divisor = emit_select(e, traps, int_like(e, a, 1), b);
    Reg quotient = emit_sdiv(e, a, divisor);
    Reg rest = emit_sub(e, a, emit_mul(e, quotient, divisor));
    Reg side = emit_compare_int(e, fn == FN_CEIL_DIV ? CMP_GE : CMP_LT, emit_xor(e, rest, b), 0);
    Reg adjusts = emit_and(e, emit_compare_int(e, CMP_NE, rest, 0), side);
    if (fn == FN_MOD) return emit_select(e, adjusts, emit_add(e, rest, b), rest);
    quotient = emit_add(e, quotient, (fn == FN_CEIL_DIV ? emit_zext : emit_sext)(e, adjusts, a->type));
    return emit_select(e, traps, emit_and(e, emit_neg(e, a), b), quotient);
}

static Reg shift(Emitter *e, Fn fn, bool is_signed, Reg a, Reg count) {
    Reg longest = int_like(e, a, a->type->bits - 1);
    if (fn == FN_SHR && is_signed) return emit_ashr(e, a, emit_umin(e, count, longest));
    Reg (*move)(Emitter *, Reg, Reg) = fn == FN_SHL ? emit_shl : emit_lshr;
    Reg fits = emit_compare(e, CMP_ULE, count, longest);
    // NVPTX would drop a select, since the instruction clamps its count, but gives that only the low 32 bits.
    if (a->type->bits == 64 && !a->type->lanes && !count->is_constant)
        return emit_and(e, move(e, a, emit_and(e, count, longest)), emit_sext(e, fits, a->type));
    return emit_select(e, fits, move(e, a, count), int_like(e, a, 0));
}

static Reg constant_power(Emitter *e, Reg base, int64_t exponent) {
    if (exponent == 0) return int_like(e, base, 1);
    Reg half = constant_power(e, base, exponent / 2), even = emit_mul(e, half, half);
    return exponent % 2 ? emit_mul(e, even, base) : even;
}

// A negative power is a fraction, which truncates to 0 unless the base is 1 or -1.
static Reg power(Emitter *e, bool is_signed, Reg base, Reg exponent) {
    int64_t constant;
    if (reg_constant(exponent, &constant) && constant >= 0) return constant_power(e, base, constant);
    enum { PRODUCT, SQUARE, REST };
    Reg state[] = {int_like(e, base, 1), base, exponent};
    Loop *loop = emit_loop(e, 3, state);
    emit_break_if(e, loop, emit_not(e, any_lane(e, emit_compare_int(e, CMP_NE, state[REST], 0))), state);
    Reg odd = emit_trunc(e, state[REST], type_int(e, 1));
    state[PRODUCT] = emit_select(e, odd, emit_mul(e, state[PRODUCT], state[SQUARE]), state[PRODUCT]);
    state[SQUARE] = emit_mul(e, state[SQUARE], state[SQUARE]);
    state[REST] = emit_lshr_int(e, state[REST], 1);
    emit_end_loop(e, loop, state);
    if (!is_signed) return state[PRODUCT];
    Reg vanishes = emit_and(e, emit_compare_int(e, CMP_LT, exponent, 0),
                            emit_compare_int(e, CMP_NE, emit_abs(e, base), 1));
    return emit_select(e, vanishes, int_like(e, base, 0), state[PRODUCT]);
}

Reg emit_integer_fn(Emitter *e, const FnCall *call) {
    Reg a = call->arguments[0], b = call->arguments[1];
    bool is_signed = dtype_is_signed(call->operand);
    switch (call->fn) {
    case FN_ADD: return emit_add(e, a, b);
    case FN_SUB: return emit_sub(e, a, b);
    case FN_MUL: return emit_mul(e, a, b);
    case FN_FLOOR_DIV:
    case FN_CEIL_DIV:
    case FN_MOD: return (is_signed ? signed_division : unsigned_division)(e, call->fn, a, b);
    case FN_POW: return power(e, is_signed, a, b);
    case FN_NEG: return emit_neg(e, a);
    case FN_ABS: return is_signed ? emit_abs(e, a) : a;
    case FN_MIN: return (is_signed ? emit_smin : emit_umin)(e, a, b);
    case FN_MAX: return (is_signed ? emit_smax : emit_umax)(e, a, b);
    case FN_AND: return emit_and(e, a, b);
    case FN_OR: return emit_or(e, a, b);
    case FN_XOR: return emit_xor(e, a, b);
    case FN_NOT: return emit_xor_int(e, a, call->operand == DT_U4 ? 0xF : -1);
    case FN_SHL:
    case FN_SHR: return shift(e, call->fn, is_signed, a, b);
    case FN_EQ: return emit_compare(e, CMP_EQ, a, b);
    case FN_NE: return emit_compare(e, CMP_NE, a, b);
    case FN_LT: return emit_compare(e, is_signed ? CMP_LT : CMP_ULT, a, b);
    case FN_LE: return emit_compare(e, is_signed ? CMP_LE : CMP_ULE, a, b);
    default: internal_error(emitter_context(e), "%s does not take integers", fn_name(call->fn));
    }
}
