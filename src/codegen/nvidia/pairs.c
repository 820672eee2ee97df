// Conversions and products on two or more narrow elements at once.
#include "codegen/nvidia/nvidia.h"

static bool is_exact_in(DType dtype, DType half) {
    return dtype == half || (dtype_bits(dtype) <= 8 && (dtype != DT_F8E8M0 || half == DT_BF16));
}

// The float whose last place is 1: small integers can be put straight into its low bits.
static int64_t integer_base(DType half) { return half == DT_F16 ? 0x6400 : 0x4300; }

static bool is_small_natural(const Value *x) {
    const Op *mask = defined_by_fn(x, FN_AND), *convert = defined_by_fn(x, FN_CONVERT),
             *remap = defined_by(x, OP_REMAP);
    Scalar constant;
    if (remap) return is_small_natural(remap->operands[0]);
    return value_constant(mask ? mask->operands[1] : x, &constant)
               ? constant < 128
               : convert && convert->operands[0]->dtype == DT_U4;
}

static Value *plus_base(Builder *b, Value *x, DType half) {
    return build_bitcast(
        b, build_convert(b, build_binary(b, FN_OR, x, build_int(b, DT_I32, integer_base(half))), DT_U16),
        half);
}

// A quantised level less its zero point: the bases cancel, and no integer is ever converted.
static Value *narrowed_difference(Builder *b, Value *integer, DType half) {
    const Op *difference = defined_by_fn(integer, FN_SUB);
    if (integer->dtype != DT_I32 || !difference || !is_small_natural(difference->operands[0]) ||
        !is_small_natural(difference->operands[1]))
        return NULL;
    Value *level = plus_base(b, difference->operands[0], half);
    return build_binary(b, FN_SUB, level, plus_base(b, difference->operands[1], half));
}

// `wide` as a 16-bit float, if that is exact; otherwise NULL.
static Value *narrowed(Builder *b, Value *wide, DType half) {
    const Op *remap = defined_by(wide, OP_REMAP), *convert = defined_by_fn(wide, FN_CONVERT);
    if (convert && !is_exact_in(convert->operands[0]->dtype, half))
        return is_tile(wide) ? narrowed_difference(b, convert->operands[0], half) : NULL;
    if (convert) return build_convert(b, convert->operands[0], half);
    Value *inner = remap ? narrowed(b, remap->operands[0], half) : NULL;
    return inner ? build_remap(b, inner, wide->shape, remap->source_axis) : NULL;
}

// The larger of two 16-bit floats is one of them, so pairs can be compared before they are widened.
static void narrow_extreme(Func *func, Op *op) {
    const Op *x = defined_by_fn(op->operands[0], FN_CONVERT), *y = defined_by_fn(op->operands[1], FN_CONVERT);
    DType half = x ? x->operands[0]->dtype : DT_F32;
    if (!y || y->operands[0]->dtype != half || (half != DT_F16 && half != DT_BF16) ||
        op_result(op)->dtype != DT_F32)
        return;
    Builder b = builder_before(func, op);
    op->operands[0] = build_binary(&b, op->map.fn, x->operands[0], y->operands[0]);
    op->map.fn = FN_CONVERT;
    op->operand_count = 1;
}

// The product of two 16-bit floats is exact in f32, so rounding it is the same as a 16-bit multiplication.
void narrow_products(Schedule *s) {
    OpList ops = collect_ops(s->func, op_body(s->grid));
    const int *uses = count_uses(s->func, op_body(s->grid));
    FOR_EACH(item, ops) {
        Op *op = *item;
        if (op->code != OP_MAP || !is_tile(op_result(op))) continue;
        if (op->map.fn == FN_MAX || op->map.fn == FN_MIN) narrow_extreme(s->func, op);
        if (op->map.fn != FN_CONVERT) continue;
        DType half = op_result(op)->dtype;
        const Op *product = defined_by_fn(op->operands[0], FN_MUL);
        if ((half != DT_F16 && half != DT_BF16) || !product || op_result(product)->dtype != DT_F32 ||
            uses[op_result(product)->id] > 1)
            continue;
        Builder b = builder_before(s->func, op);
        Value *x = narrowed(&b, product->operands[0], half), *y = narrowed(&b, product->operands[1], half);
        if (!x || !y) continue;
        op->map.fn = FN_MUL;
        op->operands[0] = x;
        op_add_operand(s->func, op, y);
    }
}

// Before Hopper, bf16 has only a fused multiply-add: x * y is x * y + -0, and x - y is y * -1 + x.
static void compute_pairs(Generator *g, Fn fn, DType dtype, int count, Reg *const *operands, Reg *out) {
    const char *text = context_format(g->context, "fma.rn.%sx2 $0, %s;", ptx_type_name(dtype),
                                      fn == FN_MUL ? "$1, $2, $3" : "$2, $3, $1");
    if (fn == FN_MAX || fn == FN_MIN)
        text = context_format(g->context, "%s.NaN.%sx2 $0, $1, $2;", fn == FN_MAX ? "max" : "min",
                              ptx_type_name(dtype));
    Reg constant = emit_i32(g->e, (int32_t)(scalar_from_double(dtype, fn == FN_MUL ? -0.0 : -1.0) * 0x10001));
    for (int i = 0; i < count; i += 2) {
        int next = i + 1 < count ? i + 1 : i;
        Reg words[2], pair[2];
        for (int side = 0; side < 2; side++)
            pack_words(g, dtype, 16, 2, (Reg[]){operands[side][i], operands[side][next]}, &words[side]);
        Reg word =
            emit_asm(g->e, text, "=r,r,r,r", ASM_PURE, words[0]->type, REGS(words[0], words[1], constant));
        unpack_words(g, dtype, 16, 2, &word, pair);
        out[next] = pair[1];
        out[i] = pair[0];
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
        Reg word = word_of_piece(g, in[i], 16, &half);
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
    for (int i = 0; i < count && to == DT_F32; i++) out[i] = emit_convert(&g->math, out[i], DT_F16, DT_F32);
}

static Reg permute(Emitter *e, Reg low, Reg high, Reg selectors) {
    return emit_asm(e, "prmt.b32 $0, $1, $2, $3;", "=r,r,r,r", ASM_PURE, low->type,
                    REGS(low, high, selectors));
}

// Byte `index` of each of the eight magnitudes, as a table for `prmt`.
static void magnitude_table(Emitter *e, DType to, int index, Reg *table) {
    uint64_t bytes = 0;
    for (Scalar code = 0; code < 8; code++)
        bytes |= (scalar_apply(FN_CONVERT, to, DT_F4E2M1, &code) >> 8 * index & 255) << 8 * code;
    for (int i = 0; i < 2; i++) table[i] = emit_i32(e, (int32_t)(bytes >> 32 * i));
}

// A nibble's low three bits select a byte of a table, four at a time.
static void widen_nibbles(Generator *g, DType to, Reg word, Reg *out) {
    Emitter *e = g->e;
    Reg tables[2][2], magnitudes = emit_and_int(e, word, 0x77777777), shifted = emit_shl_int(e, word, 4);
    for (int index = 0; index < 2; index++) magnitude_table(e, to, index, tables[index]);
    for (int64_t half = 0; half < 2; half++) {
        Reg selectors = emit_lshr_int(e, magnitudes, 16 * half),
            signs = permute(e, shifted, word, emit_i32(e, half ? 0x7362 : 0x5140));
        Reg low = to == DT_F16 ? emit_i32(e, 0) : permute(e, tables[0][0], tables[0][1], selectors);
        Reg high = emit_or(e, permute(e, tables[1][0], tables[1][1], selectors),
                           emit_and_int(e, signs, (int32_t)0x80808080));
        Reg words[] = {permute(e, low, high, emit_i32(e, 0x5140)),
                       permute(e, low, high, emit_i32(e, 0x7362))};
        unpack_words(g, to, 16, 4, words, out + 4 * half);
    }
}

static bool widen_whole_words(Generator *g, DType to, int count, const Reg *in, Reg *out) {
    for (int i = 0; i < count; i++) {
        int index = -1;
        Reg word = word_of_piece(g, in[i], 4, &index);
        if (count % 8 || index != i % 8 || word != word_of_piece(g, in[i - index], 4, &(int){0}))
            return false;
    }
    for (int i = 0; i < count; i += 8)
        widen_nibbles(g, to == DT_F32 ? DT_BF16 : to, word_of_piece(g, in[i], 4, &(int){0}), out + i);
    if (to == DT_F32) widen_bf16(g, count, out, out);
    return true;
}

// One byte's two codes. Their bits move to the low end of each half's exponent, where they stand for their
// values times a power of two, subnormals included, which one multiplication then takes out.
static bool widen_byte_of_nibbles(Generator *g, DType to, int count, const Reg *in, Reg *out) {
    Emitter *e = g->e;
    Reg *bytes = new_registers(g, count), *factors = new_registers(g, count);
    for (int i = 0; i < count; i++) {
        int index = -1;
        bytes[i] = word_of_piece(g, in[i], 4, &index);
        if (!bytes[i] || bytes[i]->type->bits != 8 || index != i % 2 || bytes[i] != bytes[i - index])
            return false;
    }
    DType half = to == DT_F16 ? DT_F16 : DT_BF16;
    int64_t shift = half == DT_F16 ? 9 : 6;
    for (int i = 0; i < count; i += 2) {
        Reg codes =
            emit_and_int(e, emit_mul_int(e, emit_zext(e, bytes[i], type_int(e, 32)), 0x1001), 0x000F000F);
        // In f16 the two copies of a code would overlap.
        Reg spread = half == DT_F16 ? emit_or(e, emit_shl_int(e, codes, 12),
                                              emit_shl_int(e, emit_and_int(e, codes, 0x00070007), shift))
                                    : emit_mul_int(e, codes, (1 << 12) + (1 << shift));
        Reg word = emit_and_int(e, spread, (int32_t)((0x8000 | 7 << shift) * 0x10001u));
        unpack_words(g, half, 16, 2, &word, out + i);
        factors[i] = factors[i + 1] =
            emit_scalar(e, half, scalar_from_double(half, half == DT_F16 ? 0x1p14 : 0x1p126));
    }
    compute_pairs(g, FN_MUL, half, count, (Reg *[]){out, factors}, out);
    if (to == DT_F32) widen_bf16(g, count, out, out);
    return true;
}

// A power's code is a bf16's exponent, but 0 stands for a subnormal, and 255 for the NaN that inf * 0 gives.
static void widen_powers(Generator *g, int count, const Reg *in, Reg *out) {
    Emitter *e = g->e;
    Map words = {0};
    for (int i = 0; i < count; i++) {
        Reg word = map_get(&words, in[i]), pair[2];
        if (!word) {
            word = emit_umax(e, emit_mul_int(e, emit_zext(e, in[i], type_int(e, 32)), 0x00800080),
                             emit_i32(e, 0x00400040));
            word = emit_asm(e, "fma.rn.bf16x2 $0, $1, $2, $1;", "=r,r,r", ASM_PURE, word->type,
                            REGS(word, emit_i32(e, 0)));
            map_put(g->context, &words, in[i], (void *)word);
        }
        unpack_words(g, DT_BF16, 16, 2, &word, pair);
        out[i] = pair[i % 2];
    }
}

// A byte's low seven bits go into the mantissa of a base, and its top bit picks what is taken off again.
static void widen_byte_integers(Generator *g, DType from, DType half, int count, const Reg *in, Reg *out) {
    Emitter *e = g->e;
    Reg *taken = new_registers(g, count);
    int64_t base = integer_base(half) * 0x10001;
    for (int i = 0; i < count; i += 2) {
        Reg pair;
        pack_words(g, from, 8, 2, in + i, &pair);
        Reg bytes = permute(e, emit_zext(e, pair, type_int(e, 32)), emit_i32(e, 0), emit_i32(e, 0x4140));
        Reg low = emit_or_int(e, emit_and_int(e, bytes, from == DT_I8 ? 0x007F007F : 0x00FF00FF), base),
            top = emit_or_int(e, emit_and_int(e, bytes, from == DT_I8 ? 0x00800080 : 0), base);
        unpack_words(g, half, 16, 2, &low, out + i);
        unpack_words(g, half, 16, 2, &top, taken + i);
    }
    compute_pairs(g, FN_SUB, half, count, (Reg *[]){out, taken}, out);
}

static bool convert(Generator *g, DType from, DType to, int count, const Reg *in, Reg *out) {
    if (from == DT_BF16 && to == DT_F32) {
        widen_bf16(g, count, in, out);
        return true;
    }
    if (from == DT_F8E8M0 && to == DT_BF16) {
        widen_powers(g, count, in, out);
        return true;
    }
    if (count % 2) return false;
    if ((from == DT_I8 && to == DT_BF16) || ((from == DT_I8 || from == DT_U8) && to == DT_F16)) {
        widen_byte_integers(g, from, to, count, in, out);
        return true;
    }
    if (from == DT_F32) return narrow_pairs(g, to, count, in, out);
    if (from == DT_F4E2M1 && (to == DT_F32 || to == DT_F16 || to == DT_BF16))
        return widen_whole_words(g, to, count, in, out) || widen_byte_of_nibbles(g, to, count, in, out);
    bool from_byte = (from == DT_F8E4M3 || from == DT_F8E5M2) && g->func->target->architecture >= 89;
    if (!from_byte || (to != DT_F32 && to != DT_F16 && to != DT_BF16)) return false;
    widen_byte_pairs(g, from, to == DT_F16 ? DT_F16 : DT_F32, count, in, out);
    return to != DT_BF16 || narrow_pairs(g, to, count, out, out);
}

// Whether every count of a shift is a multiple of 4 within a word.
static bool counts_nibbles(const Value *counts) {
    const Op *outer = defined_by(counts, OP_REMAP) ? counts->op : defined_by_fn(counts, FN_CONVERT),
             *index = defined_by_step(counts, &step_index);
    Scalar constant;
    if (value_constant(counts, &constant)) return !(constant & ~(Scalar)28);
    if (outer) return counts_nibbles(outer->operands[0]);
    Sym *sym = index ? index->machine.syms[0] : NULL;
    return sym && prove_multiple(sym, 4) && sym_interval(sym).low >= 0 && sym_interval(sym).high < 32;
}

// The word of each element of `x` and its first bit there, if all are 4-bit fields.
static bool find_nibbles(Generator *g, const Value *x, const Layout *layout, Reg *words, Reg *places) {
    const Op *mask = defined_by_fn(x, FN_AND), *convert = defined_by_fn(x, FN_CONVERT),
             *shift = mask ? defined_by_fn(mask->operands[0], FN_SHR) : NULL;
    Scalar constant;
    bool is_field = shift && value_constant(mask->operands[1], &constant) && constant == 15 &&
                    dtype_bits(x->dtype) == 32 && counts_nibbles(shift->operands[1]);
    if (!is_field && !(convert && convert->operands[0]->dtype == DT_U4)) return false;
    const Reg *sources = registers_in(g, (is_field ? shift : convert)->operands[0], layout),
              *counts = is_field ? registers_in(g, shift->operands[1], layout) : NULL;
    for (int reg = 0, index = 0; reg < layout_register_count(layout); reg++) {
        words[reg] = counts ? sources[reg] : word_of_piece(g, sources[reg], 4, &index);
        if (!words[reg]) return false;
        words[reg] = emit_zext(g->e, words[reg], type_int(g->e, 32));
        places[reg] = counts ? emit_and_int(g->e, counts[reg], 28) : emit_i32(g->e, 4 * (int64_t)index);
    }
    return true;
}

// What plus_base builds, for two fields at a time: one instruction picks their bytes and one masks them.
static bool base_plus_nibbles(Generator *g, const Op *bitcast, const Layout *layout, Reg *out) {
    Emitter *e = g->e;
    DType half = op_result(bitcast)->dtype;
    const Op *convert = defined_by_fn(bitcast->operands[0], FN_CONVERT),
             *sum = convert ? defined_by_fn(convert->operands[0], FN_OR) : NULL;
    int count = layout_register_count(layout);
    Reg *words = new_registers(g, count), *places = new_registers(g, count);
    Scalar base;
    if (count % 2 || !sum || !value_constant(sum->operands[1], &base) || base > 0xFFFF ||
        !find_nibbles(g, sum->operands[0], layout, words, places))
        return false;
    for (int i = 0; i < count; i += 2) {
        Reg low = emit_lshr(e, words[i], emit_and_int(e, places[i], 4)),
            high = emit_lshr(e, words[i + 1], emit_and_int(e, places[i + 1], 4));
        Reg second = emit_shl_int(e, emit_or_int(e, emit_lshr_int(e, places[i + 1], 3), 4), 8);
        Reg bytes = permute(e, low, high, emit_or(e, emit_lshr_int(e, places[i], 3), second));
        Reg word = emit_asm(e, "lop3.b32 $0, $1, 0x000F000F, $2, 0xEA;", "=r,r,r", ASM_PURE, bytes->type,
                            REGS(bytes, emit_i32(e, (int32_t)(base * 0x10001))));
        unpack_words(g, half, 16, 2, &word, out + i);
    }
    return true;
}

bool map_in_pairs(Generator *g, const Op *map, const Layout *layout, Reg *results) {
    Fn fn = map->map.fn;
    DType dtype = op_result(map)->dtype;
    int count = layout_register_count(layout);
    if (fn == FN_CONVERT)
        return convert(g, map->operands[0]->dtype, dtype, count, registers_in(g, map->operands[0], layout),
                       results);
    if (dtype != DT_F16 && dtype != DT_BF16) return false;
    if (fn == FN_BITCAST) return base_plus_nibbles(g, map, layout, results);
    if (fn != FN_MUL && fn != FN_SUB && fn != FN_MAX && fn != FN_MIN) return false;
    compute_pairs(
        g, fn, dtype, count,
        (Reg *[]){registers_in(g, map->operands[0], layout), registers_in(g, map->operands[1], layout)},
        results);
    return true;
}
