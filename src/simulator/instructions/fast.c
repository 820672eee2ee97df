// Whole-warp versions of the commonest instructions, which the host compiler turns into vector code. Each
// gives exactly what its lane function gives, and is chosen by the spelling of the opcode.
#include "simulator/instructions/instructions.h"

#include <immintrin.h>
#include <math.h>

typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef float f32;
typedef double f64;

enum { CANONICAL_NAN = 0x7FFFFFFF };

static inline u32 canonical(float value) { return value != value ? CANONICAL_NAN : bits_of_float(value); }
static inline u32 mask_of(bool holds) { return -(u32)holds; }

static inline u32 round_to_bf16(float value) {
    u32 bits = bits_of_float(value);
    return value != value ? CANONICAL_NAN >> 16 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

static inline u32 round_to_f16(float value) {
    return value != value ? CANONICAL_NAN >> 16 : _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT);
}

// Equal values differ at most in the sign of zero.
static inline u32 greater_of(float a, float b) {
    u32 x = bits_of_float(a), y = bits_of_float(b);
    return a == b ? x & y : a > b ? x : b == b ? y : canonical(a);
}

static inline u32 lesser_of(float a, float b) {
    u32 x = bits_of_float(a), y = bits_of_float(b);
    return a == b ? x | y : a < b ? x : b == b ? y : canonical(a);
}

static inline u32 flushed_power_of_two(float value) {
    return value < -126 ? 0 : canonical((float)exp2((double)value));
}

#define COMPARISONS(X, type, T, cast)                                         \
    X(eq_##type, "setp.eq." #type, u32, T, T, T, mask_of((cast)a == (cast)b)) \
    X(lt_##type, "setp.lt." #type, u32, T, T, T, mask_of((cast)a < (cast)b))  \
    X(le_##type, "setp.le." #type, u32, T, T, T, mask_of((cast)a <= (cast)b)) \
    X(gt_##type, "setp.gt." #type, u32, T, T, T, mask_of((cast)a > (cast)b))  \
    X(ge_##type, "setp.ge." #type, u32, T, T, T, mask_of((cast)a >= (cast)b))

#define INTEGER_FORMS(X, n, U, S)                                                            \
    X(add_##n, "add.s" #n " add.u" #n, U, U, U, U, a + b)                                    \
    X(sub_##n, "sub.s" #n " sub.u" #n, U, U, U, U, a - b)                                    \
    X(neg_##n, "neg.s" #n, U, U, U, U, -a)                                                   \
    X(mul_##n, "mul.lo.s" #n " mul.lo.u" #n, U, U, U, U, (a * b))                            \
    X(mad_##n, "mad.lo.s" #n " mad.lo.u" #n, U, U, U, U, (a * b) + c)                        \
    X(min_s##n, "min.s" #n, S, S, S, S, a < b ? a : b)                                       \
    X(max_s##n, "max.s" #n, S, S, S, S, a > b ? a : b)                                       \
    X(min_u##n, "min.u" #n, U, U, U, U, a < b ? a : b)                                       \
    X(max_u##n, "max.u" #n, U, U, U, U, a > b ? a : b)                                       \
    X(shr_u##n, "shr.u" #n " shr.b" #n, U, U, u32, U, b < (n) ? a >> b : 0)                  \
    X(shr_s##n, "shr.s" #n, S, S, u32, S, a >> (b < (n) ? b : (n) - 1))                      \
    X(eq_b##n, "setp.eq.b" #n, u32, U, U, U, mask_of(a == b))                                \
    X(ne_##n, "setp.ne.b" #n " setp.ne.s" #n " setp.ne.u" #n, u32, U, U, U, mask_of(a != b)) \
    COMPARISONS(X, s##n, S, S)                                                               \
    COMPARISONS(X, u##n, U, U)

#define BIT_FORMS(X, n, U, others)                                                               \
    X(and_##n, "and.b" #n others("and"), U, U, U, U, (a & b))                                    \
    X(or_##n, "or.b" #n others("or"), U, U, U, U, a | b)                                         \
    X(xor_##n, "xor.b" #n others("xor"), U, U, U, U, a ^ b)                                      \
    X(not_##n, "not.b" #n others("not"), U, U, U, U, ~a)                                         \
    X(shl_##n, "shl.b" #n others("shl"), U, U, u32, U, b < (n) ? a << b : 0)                     \
    X(selp_##n, "selp.b" #n " selp.f" #n " selp.u" #n " selp.s" #n others("selp"), U, U, U, s32, \
      c < 0 ? a : b)                                                                             \
    X(mov_##n, "mov.b" #n " mov.f" #n " mov.u" #n " mov.s" #n others("mov"), U, U, U, U, a)

#define NARROWER_TOO(name) " " name ".b16 " name ".pred"
#define NO_OTHERS(name) ""

// X(function, opcodes, type of the result, types of the sources a, b and c, value)
#define FAST_FORMS(X)                                                                                    \
    BIT_FORMS(X, 32, u32, NARROWER_TOO)                                                                  \
    BIT_FORMS(X, 64, u64, NO_OTHERS)                                                                     \
    INTEGER_FORMS(X, 32, u32, s32)                                                                       \
    INTEGER_FORMS(X, 64, u64, s64)                                                                       \
    COMPARISONS(X, f32, f32, f32)                                                                        \
    X(unordered_f32, "setp.nan.f32", u32, f32, f32, f32, mask_of((a != a) | (b != b)))                   \
    X(unequal_f32, "setp.neu.f32", u32, f32, f32, f32, mask_of(a != b))                                  \
    X(mul_wide_s32, "mul.wide.s32", s64, s32, s32, s32, (s64)a *b)                                       \
    X(mul_wide_u32, "mul.wide.u32", u64, u32, u32, u32, (u64)a *b)                                       \
    X(mad_wide_s32, "mad.wide.s32", u64, s32, s32, u64, (u64)((s64)a * b) + c)                           \
    X(mad_wide_u32, "mad.wide.u32", u64, u32, u32, u64, (u64)a *b + c)                                   \
    X(mul_high_u32, "mul.hi.u32", u32, u32, u32, u32, (u32)((u64)a * b >> 32))                           \
    X(same_address, "cvta.to.global.u64 cvta.global.u64", u64, u64, u64, u64, a)                         \
    X(widen_s32, "cvt.s64.s32", s64, s32, s32, s32, a)                                                   \
    X(widen_u32, "cvt.u64.u32", u64, u32, u32, u32, a)                                                   \
    X(narrow_u64, "cvt.u32.u64", u32, u64, u64, u64, (u32)a)                                             \
    X(low_half, "cvt.u32.u16 cvt.u16.u32", u32, u32, u32, u32, (u16)a)                                   \
    X(widen_s16, "cvt.s32.s16", s32, u32, u32, u32, (s16)a)                                              \
    X(s32_to_f32, "cvt.rn.f32.s32", f32, s32, s32, s32, (f32)a)                                          \
    X(bf16_to_f32, "cvt.f32.bf16", u32, u32, u32, u32, a << 16)                                          \
    X(f16_to_f32, "cvt.f32.f16", u32, u32, u32, u32, canonical(_cvtsh_ss((u16)a)))                       \
    X(f32_to_bf16, "cvt.rn.bf16.f32", u32, f32, f32, f32, round_to_bf16(a))                              \
    X(f32_to_f16, "cvt.rn.f16.f32", u32, f32, f32, f32, round_to_f16(a))                                 \
    X(f32_to_bf16x2, "cvt.rn.bf16x2.f32", u32, f32, f32, f32, round_to_bf16(a) << 16 | round_to_bf16(b)) \
    X(f32_to_f16x2, "cvt.rn.f16x2.f32", u32, f32, f32, f32, round_to_f16(a) << 16 | round_to_f16(b))     \
    X(add_f32, "add.f32 add.rn.f32", u32, f32, f32, f32, canonical(a + b))                               \
    X(sub_f32, "sub.f32 sub.rn.f32", u32, f32, f32, f32, canonical(a - b))                               \
    X(mul_f32, "mul.f32 mul.rn.f32", u32, f32, f32, f32, canonical((a * b)))                             \
    X(div_f32, "div.rn.f32 div.full.f32", u32, f32, f32, f32, canonical(a / b))                          \
    X(fma_f32, "fma.rn.f32", u32, f32, f32, f32, canonical(fmaf(a, b, c)))                               \
    X(neg_f32, "neg.f32", u32, f32, f32, f32, canonical(-a))                                             \
    X(abs_f32, "abs.f32", u32, f32, f32, f32, canonical(fabsf(a)))                                       \
    X(max_f32, "max.f32", u32, f32, f32, f32, greater_of(a, b))                                          \
    X(min_f32, "min.f32", u32, f32, f32, f32, lesser_of(a, b))                                           \
    X(max_nan_f32, "max.NaN.f32", u32, f32, f32, f32,                                                    \
      ((a != a) | (b != b)) ? CANONICAL_NAN : greater_of(a, b))                                          \
    X(min_nan_f32, "min.NaN.f32", u32, f32, f32, f32,                                                    \
      ((a != a) | (b != b)) ? CANONICAL_NAN : lesser_of(a, b))                                           \
    X(ex2_f32, "ex2.approx.ftz.f32", u32, f32, f32, f32, flushed_power_of_two(a))                        \
    X(add_f64, "add.f64 add.rn.f64", f64, f64, f64, f64, a + b)                                          \
    X(sub_f64, "sub.f64 sub.rn.f64", f64, f64, f64, f64, a - b)                                          \
    X(mul_f64, "mul.f64 mul.rn.f64", f64, f64, f64, f64, (a * b))                                        \
    X(fma_f64, "fma.rn.f64", f64, f64, f64, f64, fma(a, b, c))

#define X(function, opcodes, Result, A, B, C, value)                                               \
    static void function(void *result, const void *first, const void *second, const void *third) { \
        Result values[LANES];                                                                      \
        for (int i = 0; i < LANES; i++) {                                                          \
            A a = ((const A *)first)[i];                                                           \
            __attribute__((unused)) B b = ((const B *)second)[i];                                  \
            __attribute__((unused)) C c = ((const C *)third)[i];                                   \
            values[i] = value;                                                                     \
        }                                                                                          \
        memcpy(result, values, sizeof values);                                                     \
    }
FAST_FORMS(X)
#undef X

typedef struct FastForm {
    const char *opcodes; // each between spaces
    WarpFunction function;
    uint8_t sizes[4];
} FastForm;

static const FastForm fast_forms[] = {
#define X(function, opcodes, Result, A, B, C, value) \
    {" " opcodes " ", function, {sizeof(Result), sizeof(A), sizeof(B), sizeof(C)}},
    FAST_FORMS(X)
#undef X
};

static Step run_warp_function(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    const Operand *operands = instruction->operands;
    const void *first = operand_data(warp, operands[1]);
    const void *second = instruction->operand_count > 2 ? operand_data(warp, operands[2]) : first;
    const void *third = instruction->operand_count > 3 ? operand_data(warp, operands[3]) : first;
    void *result = operand_data(warp, operands[0]);
    if (lanes == warp->live) {
        instruction->warp_function(result, first, second, third);
        return STEP_NEXT;
    }
    u64 all[LANES];
    instruction->warp_function(all, first, second, third);
    if (operands[0].wide)
        FOR_EACH_LANE(lane, lanes)((u64 *)result)[lane] = all[lane];
    else
        FOR_EACH_LANE(lane, lanes)((u32 *)result)[lane] = ((u32 *)all)[lane];
    return STEP_NEXT;
}

static bool fits(const Decoder *decoder, const FastForm *form) {
    for (int i = 0; i < decoder->instruction.operand_count; i++)
        if (decoder->operands[i].negated || decoder->operands[i].wide != (form->sizes[i] == 8)) return false;
    return true;
}

static const FastForm *find_fast_form(Decoder *decoder) {
    static const FastForm none = {0};
    const FastForm *known = map_get(&decoder->fast_forms, decoder->opcode);
    if (known) return known;
    const char *word = context_format(decoder->context, " %s ", decoder->opcode);
    known = &none;
    for (int i = 0; i < COUNT_OF(fast_forms) && known == &none; i++)
        if (strstr(fast_forms[i].opcodes, word)) known = &fast_forms[i];
    map_put(decoder->context, &decoder->fast_forms, decoder->opcode, (void *)known);
    return known;
}

void use_fast_path(Decoder *decoder) {
    const FastForm *form = find_fast_form(decoder);
    if (!form->function || decoder->arguments[0].kind != ARGUMENT_REGISTER || !fits(decoder, form)) return;
    decoder->instruction.run = run_warp_function;
    decoder->instruction.warp_function = form->function;
}
