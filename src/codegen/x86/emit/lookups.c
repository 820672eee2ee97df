// Evaluates a function of 4-bit elements as a permutation of its sixteen values: see schedule/lookups.c.
#include "codegen/x86/emit/generator.h"

#include <string.h>

// The words that hold the keys are repeated across the vector, and each repeat is shifted further. So lane j
// gets this element, in its low four bits.
static int element_in_lane(Type type, int lane) {
    int per_word = type->bits / 4, words = type->lanes / per_word;
    return lane % words * per_word + lane / words;
}

static Reg unpack_keys(Generator *g, Reg address, Type type) {
    Emitter *e = g->e;
    int per_word = type->bits / 4, words[MAX_LANES];
    uint64_t shifts[MAX_LANES];
    for (int lane = 0; lane < type->lanes; lane++) {
        words[lane] = element_in_lane(type, lane) / per_word;
        shifts[lane] = (uint64_t)(element_in_lane(type, lane) % per_word * 4);
    }
    Reg packed = emit_load(e, type_vector(e, type, type->lanes / per_word), address, ALIGNED(1));
    return emit_lshr(e, emit_shuffle(e, packed, NULL, type->lanes, words), emit_lanes(e, type, shifts));
}

static Reg reorder(Generator *g, Reg x, bool restores) {
    int picks[MAX_LANES];
    for (int lane = 0; lane < x->type->lanes; lane++) {
        int element = element_in_lane(x->type, lane);
        picks[restores ? element : lane] = restores ? lane : element;
    }
    return emit_shuffle(g->e, x, NULL, x->type->lanes, picks);
}

Reg in_lookup_order(Generator *g, Reg x) { return reorder(g, x, false); }

// Whether the keys are a run of whole bytes that can all be read, and count as zeros if they do not count.
static bool is_plain_run(const Op *load, const Place *place) {
    Scalar fill;
    return value_constant(access_value(load), &fill) && fill == 0 && place->pattern->offset.is_known &&
           place->pattern->offset.is_contiguous && place->pattern->starts_even && !place->mask &&
           reg_equals(place->valid, 1);
}

// The keys of each native vector in turn.
static void load_keys(Generator *g, Op *op, const Point *point, const Place *place, Type type, Reg *keys) {
    Emitter *e = g->e;
    Reg elements = is_plain_run(op, place) ? NULL : emit_splat(e, emit_read(g, op, point), point->lanes);
    for (int first = 0; first < point->lanes; first += type->lanes) {
        if (elements) {
            *keys++ = in_lookup_order(g, emit_zext(e, emit_slice(e, elements, first, type->lanes), type));
            continue;
        }
        Reg unpacked = unpack_keys(g, emit_offset_int(e, place_address(g, place, DT_U4), first / 2), type);
        *keys++ = choose_whole(g, place->counts, unpacked, emit_bits(e, type, 0));
    }
}

static Reg permute(Generator *g, Reg table, Reg keys) {
    Emitter *e = g->e;
    Type type = keys->type;
    if (type->bits == 16)
        return emit_intrinsic(e, "llvm.x86.avx512.permvar.hi.512", type,
                              REGS(emit_concat(e, table, table), keys));
    if (g->is_wide) return emit_intrinsic(e, "llvm.x86.avx512.permvar.si.512", type, REGS(table, keys));
    Reg low = emit_intrinsic(e, "llvm.x86.avx2.permd", type, REGS(emit_slice(e, table, 0, 8), keys));
    Reg high = emit_intrinsic(e, "llvm.x86.avx2.permd", type, REGS(emit_slice(e, table, 8, 8), keys));
    return emit_select(e, emit_compare_int(e, CMP_LT, emit_shl_int(e, keys, 28), 0), high, low);
}

static Reg computed_table(Generator *g, Op *map, const Point *point, Value *key) {
    Point entries = *point;
    entries.lanes = LOOKUP_KEYS, entries.mask = NULL;
    int known = g->known.count;
    g->table_key = key;
    Reg table = emit_splat(g->e, compute_element(g, map, &entries), LOOKUP_KEYS);
    g->table_key = NULL;
    g->known.count = known;
    return table;
}

// The address of the table's row. With `in_bytes`, a row is the top bytes of its values, and then the next
// ones.
static Reg selected_row(Generator *g, Op *map, const Point *point, const Lookup *lookup, bool in_bytes) {
    Emitter *e = g->e;
    int row_bytes = LOOKUP_KEYS * (in_bytes ? 2 : dtype_bytes(op_result(map)->dtype));
    const void *name = in_bytes ? (const void *)&map->map : map;
    Reg rows = map_get(&g->regs, name);
    if (!rows) {
        uint8_t *table =
            context_alloc(g->func->context, (size_t)LOOKUP_SELECTORS * LOOKUP_KEYS * sizeof(float));
        tabulate(map, lookup, table);
        for (size_t row = 0; in_bytes && row < LOOKUP_SELECTORS; row++) {
            uint8_t values[LOOKUP_KEYS][sizeof(float)];
            memcpy(values, table + row * sizeof values, sizeof values);
            for (size_t i = 0; i < (size_t)row_bytes; i++)
                table[row * (size_t)row_bytes + i] = values[i % LOOKUP_KEYS][3 - i / LOOKUP_KEYS];
        }
        rows = emit_table(e, table, (size_t)LOOKUP_SELECTORS * (size_t)row_bytes, CACHE_LINE, 0);
        map_put(g->func->context, &g->regs, name, (void *)rows);
    }
    Point at = leaf_point(g, map, point, lookup->selector);
    return emit_offset(
        e, rows,
        emit_mul_int(e, emit_zext(e, element(g, lookup->selector, &at), type_int(e, 64)), row_bytes));
}

// AVX2 permutes only eight floats at once, but 32 bytes. Widened bf16s have two bytes each, which are looked
// up apart. They are then paired within each half of a register, and each pair of pairs makes a lane of two
// vectors.

enum { HALF_BYTES = 16 };

static int element_in_byte(int byte) {
    int within = byte % HALF_BYTES, vector = within / 8 * 2 + within % 2;
    return 8 * vector + byte / HALF_BYTES * 4 + within % 8 / 2;
}

// LLVM would rewrite these few steps as more.
static Reg opaque(Emitter *e, Reg x) { return emit_asm(e, "", "=x,0", ASM_PURE, x->type, REGS(x)); }

static Reg shuffle_bytes(Emitter *e, Reg sixteen, Reg picks) {
    return emit_intrinsic(e, "llvm.x86.avx2.pshuf.b", picks->type,
                          REGS(emit_concat(e, sixteen, sixteen), picks));
}

// Both bytes of a word want the same half of their own byte, and a multiplication shifts each word by its own
// count.
static Reg keys_in_bytes(Generator *g, const Place *place) {
    Emitter *e = g->e;
    uint64_t sources[LOOKUP_LANES], factors[LOOKUP_LANES / 2];
    for (int byte = 0; byte < LOOKUP_LANES; byte++) {
        sources[byte] = (uint64_t)element_in_byte(byte) / 2;
        factors[byte / 2] = element_in_byte(byte) % 2 ? 1 : 16;
    }
    Type bytes = type_of(e, DT_U8, LOOKUP_LANES), words = type_of(e, DT_U16, LOOKUP_LANES / 2);
    Reg packed = emit_load(e, type_of(e, DT_U8, HALF_BYTES), place_address(g, place, DT_U4), ALIGNED(1));
    Reg keys = emit_bitcast(e, shuffle_bytes(e, packed, opaque(e, emit_lanes(e, bytes, sources))), words);
    keys = emit_lshr_int(e, emit_mul(e, keys, opaque(e, emit_lanes(e, words, factors))), 4);
    Reg kept =
        choose_whole(g, place->counts, emit_int(e, words->element, 0x0F0F), emit_int(e, words->element, 0));
    return emit_bitcast(e, emit_and(e, keys, kept), bytes);
}

static Reg table_bytes(Generator *g, Reg row_or_table, int plane) {
    Emitter *e = g->e;
    if (!row_or_table->type->lanes)
        return emit_load(e, type_of(e, DT_U8, HALF_BYTES),
                         emit_offset_int(e, row_or_table, (int64_t)plane * HALF_BYTES), ALIGNED(HALF_BYTES));
    int picks[LOOKUP_KEYS];
    for (int key = 0; key < LOOKUP_KEYS; key++) picks[key] = 4 * key + 3 - plane;
    return emit_shuffle(e, emit_bitcast(e, row_or_table, type_of(e, DT_U8, 4 * LOOKUP_KEYS)), NULL,
                        LOOKUP_KEYS, picks);
}

static void look_up_bytes(Generator *g, Reg row_or_table, const Place *place, Reg *parts) {
    Emitter *e = g->e;
    Reg keys = keys_in_bytes(g, place), high = shuffle_bytes(e, table_bytes(g, row_or_table, 0), keys),
        low = shuffle_bytes(e, table_bytes(g, row_or_table, 1), keys);
    for (int half = 0, picks[LOOKUP_LANES]; half < 2; half++) {
        for (int byte = 0; byte < LOOKUP_LANES; byte++)
            picks[byte] =
                byte / HALF_BYTES * HALF_BYTES + half * 8 + byte % HALF_BYTES / 2 + byte % 2 * LOOKUP_LANES;
        Reg pairs = emit_bitcast(e, emit_shuffle(e, low, high, LOOKUP_LANES, picks), type_of(e, DT_I32, 8));
        pairs = opaque(e, pairs);
        *parts++ = emit_reinterpret(e, emit_shl_int(e, pairs, 16), type_float(e, 32));
        *parts++ = emit_reinterpret(e, emit_and(e, pairs, opaque(e, emit_int(e, pairs->type, -0x10000))),
                                    type_float(e, 32));
    }
}

Reg emit_lookup(Generator *g, Op *map, const Point *point, const Lookup *lookup) {
    Emitter *e = g->e;
    DType dtype = op_result(map)->dtype;
    Type type = type_vector(e, type_int(e, dtype_bits(dtype)), g->schedule->lanes * 32 / dtype_bits(dtype));
    Reg parts[MAX_LANES];
    int count = point->lanes / type->lanes;
    Point at = leaf_point(g, map, point, lookup->key);
    Place place = locate_readable(g, lookup->key->op, &at);
    bool in_bytes = !g->is_wide && point->lanes == LOOKUP_LANES && is_plain_run(lookup->key->op, &place) &&
                    gives_widened_bf16(g->schedule, map, lookup);
    Reg table = lookup->selector ? selected_row(g, map, point, lookup, in_bytes)
                                 : computed_table(g, map, point, lookup->key);
    if (in_bytes) {
        look_up_bytes(g, table, &place, parts);
    } else {
        if (lookup->selector)
            table = emit_load(e, type_of(e, dtype, LOOKUP_KEYS), table,
                              ALIGNED(LOOKUP_KEYS * dtype_bytes(dtype)));
        load_keys(g, lookup->key->op, &at, &place, type, parts);
        for (int i = 0; i < count; i++)
            parts[i] = reorder(
                g, emit_reinterpret(e, permute(g, emit_reinterpret(e, table, type), parts[i]), table->type),
                true);
    }
    for (; count > 1; count /= 2)
        for (int i = 0; i < count; i += 2) parts[i / 2] = emit_concat(e, parts[i], parts[i + 1]);
    return parts[0];
}
