// Evaluates a function of 4-bit elements as a permutation of its sixteen values: see schedule/lookups.c.
#include "codegen/x86/emit/generator.h"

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

// The keys of each native vector in turn.
static void load_keys(Generator *g, Op *op, const Point *point, Type type, Reg *keys) {
    Place place = locate_readable(g, op, point);
    Scalar fill;
    bool is_plain = value_constant(access_value(op), &fill) && fill == 0 && place.pattern->offset.is_known &&
                    place.pattern->offset.is_contiguous && place.pattern->starts_even && !place.mask &&
                    reg_equals(place.valid, 1);
    Reg elements = is_plain ? NULL : emit_splat(g->e, emit_read(g, op, point), point->lanes);
    for (int first = 0; first < point->lanes; first += type->lanes)
        *keys++ =
            elements
                ? in_lookup_order(g, emit_zext(g->e, emit_slice(g->e, elements, first, type->lanes), type))
                : choose_whole(
                      g, place.counts,
                      unpack_keys(g, emit_offset_int(g->e, place_address(g, &place, DT_U4), first / 2), type),
                      emit_bits(g->e, type, 0));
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

static Reg selected_table(Generator *g, Op *map, const Point *point, const Lookup *lookup) {
    Emitter *e = g->e;
    DType dtype = op_result(map)->dtype;
    int row_bytes = LOOKUP_KEYS * dtype_bytes(dtype);
    Reg rows = map_get(&g->regs, map);
    if (!rows) {
        size_t bytes = (size_t)LOOKUP_SELECTORS * (size_t)row_bytes;
        void *table = context_alloc(g->func->context, bytes);
        tabulate(map, lookup, table);
        rows = emit_table(e, table, bytes, CACHE_LINE, 0);
        map_put(g->func->context, &g->regs, map, (void *)rows);
    }
    Point at = leaf_point(g, map, point, lookup->selector);
    Reg row = emit_mul_int(e, emit_zext(e, element(g, lookup->selector, &at), type_int(e, 64)), row_bytes);
    return emit_load(e, type_of(e, dtype, LOOKUP_KEYS), emit_offset(e, rows, row), ALIGNED(row_bytes));
}

Reg emit_lookup(Generator *g, Op *map, const Point *point, const Lookup *lookup) {
    Emitter *e = g->e;
    DType dtype = op_result(map)->dtype;
    Reg table =
        lookup->selector ? selected_table(g, map, point, lookup) : computed_table(g, map, point, lookup->key);
    Type type = type_vector(e, type_int(e, dtype_bits(dtype)), g->schedule->lanes * 32 / dtype_bits(dtype));
    Reg parts[MAX_LANES];
    int count = point->lanes / type->lanes;
    Point at = leaf_point(g, map, point, lookup->key);
    load_keys(g, lookup->key->op, &at, type, parts);
    for (int i = 0; i < count; i++)
        parts[i] = reorder(
            g, emit_reinterpret(e, permute(g, emit_reinterpret(e, table, type), parts[i]), table->type),
            true);
    for (; count > 1; count /= 2)
        for (int i = 0; i < count; i += 2) parts[i / 2] = emit_concat(e, parts[i], parts[i + 1]);
    return parts[0];
}
