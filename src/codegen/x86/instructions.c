// Elementwise functions for which x86 has something better than the shared form.
#include "codegen/x86/instructions.h"

#include "codegen/elementwise/internal.h"
#include "support/integers.h"

#include <string.h>

enum { NARROW_LANES = 8, WIDE_LANES = 16, WIDE_BYTES = 64, CURRENT_ROUNDING = 4, TO_NEAREST_QUIETLY = 8 };

static bool has_feature(const Elementwise *math, unsigned feature) {
    return ((const Target *)math->data)->features & feature;
}

static bool calls_models(const Elementwise *math) { return ((const Target *)math->data)->calls_models; }

static bool fits_a_register(const Elementwise *math, Reg x) {
    int bytes = features_in_code(math->data) & FEATURE_AVX512 ? WIDE_BYTES : WIDE_BYTES / 2;
    return x->type->lanes * x->type->bits <= 8 * bytes;
}

// LLVM would move a mask of the high halves out of the loop, and then multiply in full.
Reg emit_low_halves_product(const Elementwise *math, Reg a, Reg b) {
    Emitter *e = math->emitter;
    if (fits_a_register(math, a))
        return emit_asm(e, "vpmuludq $2, $1, $0", "=v,v,v", ASM_PURE, a->type, REGS(a, b));
    int half = a->type->lanes / 2;
    Reg low = emit_low_halves_product(math, emit_slice(e, a, 0, half), emit_slice(e, b, 0, half));
    return emit_concat(
        e, low, emit_low_halves_product(math, emit_slice(e, a, half, half), emit_slice(e, b, half, half)));
}

Reg emit_opaque(const Elementwise *math, Reg x, unsigned flags) {
    Emitter *e = math->emitter;
    int half = x->type->lanes / 2;
    if (fits_a_register(math, x)) return emit_asm(e, "", "=v,0", flags, x->type, REGS(x));
    Reg low = emit_opaque(math, emit_slice(e, x, 0, half), flags);
    return emit_concat(e, low, emit_opaque(math, emit_slice(e, x, half, half), flags));
}

// Without the instructions, LLVM would move its own bf16 type through library calls.
Type type_bf16_operand(const Elementwise *math) {
    return calls_models(math) ? type_int(math->emitter, 16) : type_bfloat(math->emitter);
}

Reg emit_newer_intrinsic(const Elementwise *math, const char *name, Type result, int count,
                         const Reg *arguments) {
    Emitter *e = math->emitter;
    if (!calls_models(math)) return emit_intrinsic(e, name, result, count, arguments);
    Reg vectors = emit_alloca(e, (int64_t)count * WIDE_BYTES, WIDE_BYTES, 0);
    for (int i = 0; i < count; i++)
        emit_store(e, arguments[i], emit_offset_int(e, vectors, (int64_t)i * WIDE_BYTES), (Memory){0});
    emit_call(e, context_format(emitter_context(e), "tile_model%s", strchr(name, '.')), NULL, REGS(vectors));
    return emit_load(e, result, vectors, (Memory){0});
}

static Reg all_sixteen(Emitter *e) { return emit_int(e, type_int(e, WIDE_LANES), -1); }

// vreduceps gives 0 for an infinity, and vscalefps saturates, so no argument needs clamping.
static Reg wide_exp2(const Elementwise *math, Reg x) {
    Emitter *e = math->emitter;
    Reg rounding = emit_i32(e, CURRENT_ROUNDING);
    Reg fraction =
        emit_newer_intrinsic(math, "llvm.x86.avx512.mask.reduce.ps.512", x->type,
                             REGS(x, emit_i32(e, TO_NEAREST_QUIETLY), x, all_sixteen(e), rounding));
    return emit_newer_intrinsic(
        math, "llvm.x86.avx512.mask.scalef.ps.512", x->type,
        REGS(emit_exp2_of_fraction(e, fraction), emit_sub(e, x, fraction), x, all_sixteen(e), rounding));
}

// vcvtps2dq turns a NaN into a count that shifts out to 0, so the polynomial's NaN comes through unchanged.
static Reg narrow_exp2(Emitter *e, Reg x) {
    RealFormat format = format_of(x);
    Reg capped = at_most(e, x, format.bias + 1);
    Reg count =
        emit_intrinsic(e, "llvm.x86.avx.cvt.ps2dq.256", type_of(e, DT_I32, NARROW_LANES), REGS(capped));
    Reg power = emit_exp2_of_fraction(e, emit_sub(e, capped, emit_int_to_float(e, count, x->type, true)));
    Reg bits = emit_add(e, bits_of(e, power), emit_shl_int(e, count, format.fraction_bits));
    return emit_select(e, compare_real(e, CMP_LT, capped, 1 - format.bias), real_like(e, x, 0),
                       real_of(e, bits));
}

// The lowest count makes a factor of 0, and a product keeps a NaN.
Reg emit_exp2_of_nonpositive(Emitter *e, Reg x) {
    RealFormat format = format_of(x);
    double shifter = rounding_shifter(x) + format.bias;
    Reg capped = at_least(e, x, -format.bias), shifted = add_real(e, capped, shifter);
    Reg power = emit_exp2_of_fraction(e, emit_sub(e, capped, add_real(e, shifted, -shifter)));
    return emit_mul(e, power, real_of(e, emit_shl_int(e, bits_of(e, shifted), format.fraction_bits)));
}

// Each lane picks its own polynomial by permutations, which takes half the instructions of the shared form.
static Reg narrow_erf(Emitter *e, Reg x) {
    Reg size = at_most(e, emit_abs(e, x), nextafterf(ERF_PIECES / 2.0f, 0)), sum = NULL;
    Reg piece = emit_intrinsic(e, "llvm.x86.avx.cvtt.ps2dq.256", type_of(e, DT_I32, NARROW_LANES),
                               REGS(emit_add(e, size, size)));
    Reg within = fma_real(e, emit_int_to_float(e, piece, x->type, true), -0.5, size);
    int count = 0;
    for (int i = 0; i < ERF_PIECES; i++) count = (int)max_i64(count, erf_pieces[i].count);
    for (int power = count - 1; power >= 0; power--) {
        uint64_t row[ERF_PIECES];
        for (int i = 0; i < ERF_PIECES; i++)
            row[i] = scalar_from_double(DT_F32, erf_pieces[i].coefficients[power]);
        Reg coefficient = emit_intrinsic(e, "llvm.x86.avx2.permps", x->type,
                                         REGS(real_of(e, emit_lanes(e, piece->type, row)), piece));
        sum = sum ? emit_fma(e, sum, within, coefficient) : coefficient;
    }
    return copy_sign(e, sum, x);
}

static Reg estimate(const Elementwise *math, const char *name, Reg x) {
    return emit_newer_intrinsic(math, name, x->type, REGS(x, x, all_sixteen(math->emitter)));
}

// All ones are a NaN too, and cost less than a blend.
static Reg with_nans_of(Emitter *e, Reg x, Reg bits) {
    return emit_or(e, bits, emit_sext(e, is_nan(e, x), bits->type));
}

// Moves 16-bit words within each half of a register; -1 gives 0. LLVM would choose several instructions.
static Reg pick_words(const Elementwise *math, Reg x, const int words[2 * NARROW_LANES], DType result) {
    enum { BYTES = 4 * NARROW_LANES, TO_ZERO = 0x80 };
    Emitter *e = math->emitter;
    Type bytes = type_of(e, DT_U8, BYTES);
    uint64_t picks[BYTES];
    for (int byte = 0; byte < BYTES; byte++)
        picks[byte] = words[byte / 2] < 0 ? TO_ZERO : (uint64_t)(2 * words[byte / 2] + byte % 2);
    Reg hidden = emit_opaque(math, emit_bitcast(e, x, bytes), ASM_PURE);
    Reg moved = emit_intrinsic(e, "llvm.x86.avx2.pshuf.b", bytes, REGS(hidden, emit_lanes(e, bytes, picks)));
    return emit_bitcast(e, emit_opaque(math, moved, ASM_PURE),
                        type_of(e, result, BYTES / dtype_bytes(result)));
}

Reg emit_bf16_by_integers(const Elementwise *math, Reg x, bool has_long_nans) {
    static const int upper_words[] = {1, 3, 5, 7, -1, -1, -1, -1, 1, 3, 5, 7, -1, -1, -1, -1},
                     filled[] = {0, 2};
    Emitter *e = math->emitter;
    Reg bits = bits_of(e, x), odd = emit_and_int(e, emit_lshr_int(e, bits, 16), 1);
    bits = emit_add(e, emit_add_int(e, bits, 0x7FFF), odd);
    if (has_long_nans) bits = with_nans_of(e, x, bits);
    if (x->type->lanes != NARROW_LANES) return emit_trunc(e, emit_lshr_int(e, bits, 16), type_int(e, 16));
    Reg packed = emit_shuffle(e, pick_words(math, bits, upper_words, DT_U64), NULL, 2, filled);
    return emit_bitcast(e, packed, type_of(e, DT_U16, NARROW_LANES));
}

// A load can fill both halves of a register at no cost, and then one shuffle both widens and shifts.
static Reg narrow_from_bf16(const Elementwise *math, Reg x) {
    static const int words[] = {-1, 0, -1, 1, -1, 2, -1, 3, -1, 4, -1, 5, -1, 6, -1, 7};
    return pick_words(math, emit_concat(math->emitter, x, x), words, DT_F32);
}

static Reg to_bf16(const Elementwise *math, Reg x) {
    Emitter *e = math->emitter;
    int lanes = x->type->lanes;
    Type type = type_vector(e, type_bf16_operand(math), lanes);
    Reg rounded = lanes == WIDE_LANES
                      ? emit_newer_intrinsic(math, "llvm.x86.avx512bf16.cvtneps2bf16.512", type, REGS(x))
                      : emit_newer_intrinsic(
                            math, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", type,
                            REGS(emit_slice(e, x, WIDE_LANES, WIDE_LANES), emit_slice(e, x, 0, WIDE_LANES)));
    return emit_reinterpret(e, rounded, type_int(e, 16));
}

static Reg wide_f32_fn(const Elementwise *math, const FnCall *call) {
    Emitter *e = math->emitter;
    Reg x = call->arguments[0];
    int lanes = x->type->lanes;
    if (call->fn == FN_CONVERT && call->result == DT_BF16 && has_feature(math, FEATURE_AVX512_BF16) &&
        (lanes == WIDE_LANES || lanes == 2 * WIDE_LANES))
        return to_bf16(math, x);
    if (lanes != WIDE_LANES) return NULL;
    if (call->fn == FN_EXP2) return wide_exp2(math, x);
    if (call->fn == FN_RSQRT && call->approximate) return estimate(math, "llvm.x86.avx512.rsqrt14.ps.512", x);
    if (call->fn == FN_DIV && call->approximate)
        return emit_mul(e, x, estimate(math, "llvm.x86.avx512.rcp14.ps.512", call->arguments[1]));
    return NULL;
}

// AVX2 cannot convert an i64, but one below 2^51 can be added to the fraction of 1.5 * 2^52.
static Reg small_to_double(Emitter *e, Reg x, bool is_signed) {
    if (x->type->bits == 32) return emit_int_to_float(e, x, type_float(e, 64), is_signed);
    return add_real(e, real_of(e, emit_add_int(e, x, 0x4338000000000000)), -0x1.8p52);
}

// Below 2^53, a rounded quotient never crosses an integer.
static Reg divide_as_doubles(Emitter *e, const FnCall *call) {
    Reg a = call->arguments[0], b = call->arguments[1];
    bool is_signed = call->operand != DT_U32;
    Reg by_zero = emit_compare_int(e, CMP_EQ, b, 0), zero = emit_int(e, a->type, 0);
    Reg dividend = small_to_double(e, a, is_signed), divisor = small_to_double(e, b, is_signed);
    Reg real = emit_intrinsic(e, call->fn == FN_CEIL_DIV ? "llvm.ceil" : "llvm.floor", dividend->type,
                              REGS(emit_fdiv(e, dividend, divisor)));
    if (call->fn == FN_MOD) real = emit_fma(e, real, emit_neg(e, divisor), dividend);
    // The sum's low bits are the result, wrapped.
    Reg bits = emit_sub(e, bits_of(e, add_real(e, real, 0x1.8p52)), bits_of(e, real_like(e, real, 0x1.8p52)));
    return emit_select(e, by_zero, zero, emit_trunc(e, bits, a->type));
}

// Through memory, since a vector that is rewritten for each lane would wait for its own store.
static Reg divide_each_lane(const Elementwise *math, const FnCall *call) {
    enum { WORD = sizeof(int64_t) };
    Emitter *e = math->emitter;
    Type type = call->arguments[0]->type;
    int64_t bytes = (int64_t)type->lanes * WORD;
    Reg room = emit_alloca(e, 2 * bytes, WORD, 0);
    for (int i = 0; i < 2; i++)
        emit_store(e, call->arguments[i], emit_offset_int(e, room, i * bytes), ALIGNED(WORD));
    Loop *loop = emit_for(e, emit_i64(e, 0), emit_i64(e, bytes), emit_i64(e, WORD), 0, NULL);
    Reg place = emit_offset(e, room, loop_index(loop));
    FnCall scalar = *call;
    for (int i = 0; i < 2; i++)
        scalar.arguments[i] =
            emit_load(e, type->element, emit_offset_int(e, place, i * bytes), ALIGNED(WORD));
    emit_store(e, emit_shared_fn(math, &scalar), place, ALIGNED(WORD));
    emit_end_loop(e, loop, NULL);
    return emit_load(e, type, room, ALIGNED(WORD));
}

// There is no vector integer division, and no 64-bit high product for dividing by a constant.
static Reg divide_vectors(const Elementwise *math, const FnCall *call) {
    Emitter *e = math->emitter;
    Reg a = call->arguments[0], b = call->arguments[1];
    int64_t divisor;
    if (reg_constant(b, &divisor) && (is_power_of_two(divisor) || (divisor > 0 && a->type->bits == 32)))
        return NULL;
    if (a->type->bits == 32) return divide_as_doubles(e, call);
    Reg sizes = call->operand == DT_U64 ? emit_or(e, a, b) : emit_or(e, emit_abs(e, a), emit_abs(e, b));
    Branch *branch = emit_if(e, any_lane(e, emit_compare_int(e, CMP_UGE, sizes, (int64_t)1 << 51)));
    emit_else(e, branch, REGS(divide_each_lane(math, call)));
    Reg result = divide_as_doubles(e, call);
    emit_end_if(e, branch, &result);
    return result;
}

// vmaxps gives its second operand if either is NaN. A running extreme is the first argument, and so waits for
// only one instruction.
static Reg extreme(const Elementwise *math, const FnCall *call) {
    static const char *const names[][2] = {{"llvm.x86.sse.min.ps", "llvm.x86.sse.max.ps"},
                                           {"llvm.x86.avx.min.ps.256", "llvm.x86.avx.max.ps.256"},
                                           {"llvm.x86.avx512.min.ps.512", "llvm.x86.avx512.max.ps.512"}};
    Emitter *e = math->emitter;
    bool swaps = call->arguments[0]->is_constant;
    Reg a = call->arguments[swaps], b = call->arguments[!swaps];
    int lanes = a->type->lanes;
    if (lanes != 4 && lanes != 8 && (lanes != WIDE_LANES || !has_feature(math, FEATURE_AVX512))) return NULL;

    const char *name = names[lanes / 8][call->fn == FN_MAX];
    Reg result = lanes == WIDE_LANES
                     ? emit_newer_intrinsic(math, name, a->type, REGS(b, a, emit_i32(e, CURRENT_ROUNDING)))
                     : emit_intrinsic(e, name, a->type, REGS(b, a));
    if (has_feature(math, FEATURE_AVX512)) return emit_select(e, emit_not(e, is_nan(e, b)), result, b);
    return real_of(e, with_nans_of(e, b, bits_of(e, result)));
}

static Reg override(const Elementwise *math, const FnCall *call) {
    if (!call->arguments[0]->type->lanes) return NULL;
    if (call->fn >= FN_FLOOR_DIV && call->fn <= FN_MOD && dtype_is_integer(call->operand))
        return divide_vectors(math, call);
    if (call->operand == DT_F32 && (call->fn == FN_MIN || call->fn == FN_MAX)) return extreme(math, call);
    bool is_narrow = call->operand == DT_F32 && call->arguments[0]->type->lanes == NARROW_LANES;
    if (is_narrow && call->fn == FN_EXP2) return narrow_exp2(math->emitter, call->arguments[0]);
    if (is_narrow && call->fn == FN_ERF) return narrow_erf(math->emitter, call->arguments[0]);
    if (call->operand == DT_BF16 && call->fn == FN_CONVERT && call->result == DT_F32 &&
        call->arguments[0]->type->lanes == NARROW_LANES)
        return narrow_from_bf16(math, call->arguments[0]);
    if (call->operand == DT_F32 && call->fn == FN_CONVERT && call->result == DT_BF16 &&
        !has_feature(math, FEATURE_AVX512))
        return emit_bf16_by_integers(math, call->arguments[0], true);
    return call->operand == DT_F32 && has_feature(math, FEATURE_AVX512) ? wide_f32_fn(math, call) : NULL;
}

Elementwise x86_elementwise(Emitter *e, const Target *target, bool strict) {
    return (Elementwise){.emitter = e,
                         .strict = strict,
                         .override = override,
                         .exp_through_exp2 = true,
                         .data = (void *)target};
}
