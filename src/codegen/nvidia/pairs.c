// Conversions and products on two or more narrow elements at once.
#include "codegen/nvidia/nvidia.h"

static bool is_exact_in(DType dtype, DType half) {
    return dtype == half || (dtype_bits(dtype) <= 8 && (dtype != DT_F8E8M0 || half == DT_BF16));
}

static Value *narrowed(Builder *b, Value *wide, DType half) {
    const Op *remap = defined_by(wide, OP_REMAP), *convert = defined_by_fn(wide, FN_CONVERT);
    if (convert)
        return is_exact_in(convert->operands[0]->dtype, half) ? build_convert(b, convert->operands[0], half)
                                                              : NULL;
    Value *inner = remap ? narrowed(b, remap->operands[0], half) : NULL;
    return inner ? build_remap(b, inner, wide->shape, remap->source_axis) : NULL;
}

// The product of two 16-bit floats is exact in f32, so rounding it is the same as a 16-bit multiplication.
void narrow_products(Schedule *s) {
    OpList ops = collect_ops(s->func, op_body(s->grid));
    const int *uses = count_uses(s->func, op_body(s->grid));
    FOR_EACH(item, ops) {
        Op *op = *item;
        if (op->code != OP_MAP || op->map.fn != FN_CONVERT || !is_tile(op_result(op))) continue;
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

static void multiply_pairs(Generator *g, DType dtype, int count, Reg *const *operands, Reg *out) {
    // Before Hopper, bf16 has only a fused multiply-add. Adding -0 changes nothing.
    const char *text = context_format(g->context, "fma.rn.%sx2 $0, $1, $2, $3;", ptx_type_name(dtype));
    for (int i = 0; i < count; i += 2) {
        int next = i + 1 < count ? i + 1 : i;
        Reg words[2], pair[2];
        for (int side = 0; side < 2; side++)
            pack_words(g, dtype, 16, 2, (Reg[]){operands[side][i], operands[side][next]}, &words[side]);
        Reg word = emit_asm(g->e, text, "=r,r,r,r", ASM_PURE, words[0]->type,
                            REGS(words[0], words[1], emit_i32(g->e, (int32_t)0x80008000)));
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
        Reg word = word_of_piece(g, in[i], &index);
        if (count % 8 || index != i % 8 || word != word_of_piece(g, in[i - index], &(int){0})) return false;
    }
    for (int i = 0; i < count; i += 8)
        widen_nibbles(g, to == DT_F32 ? DT_BF16 : to, word_of_piece(g, in[i], &(int){0}), out + i);
    if (to == DT_F32) widen_bf16(g, count, out, out);
    return true;
}

static bool convert(Generator *g, DType from, DType to, int count, const Reg *in, Reg *out) {
    if (from == DT_BF16 && to == DT_F32) {
        widen_bf16(g, count, in, out);
        return true;
    }
    if (count % 2) return false;
    if (from == DT_F32) return narrow_pairs(g, to, count, in, out);
    if (from == DT_F4E2M1 && (to == DT_F32 || to == DT_F16 || to == DT_BF16))
        return widen_whole_words(g, to, count, in, out);
    bool from_byte = (from == DT_F8E4M3 || from == DT_F8E5M2) && g->func->target->architecture >= 89;
    if (!from_byte || (to != DT_F32 && to != DT_F16)) return false;
    widen_byte_pairs(g, from, to, count, in, out);
    return true;
}

bool map_in_pairs(Generator *g, const Op *map, int count, Reg *const *operands, Reg *results) {
    DType dtype = op_result(map)->dtype;
    if (map->map.fn == FN_CONVERT)
        return convert(g, map->operands[0]->dtype, dtype, count, operands[0], results);
    if (map->map.fn != FN_MUL || dtype_bits(dtype) != 16) return false;
    multiply_pairs(g, dtype, count, operands, results);
    return true;
}
