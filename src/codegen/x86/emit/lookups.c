// Evaluates a function of 4-bit elements as a permutation of its sixteen values: see schedule/lookups.c.
#include "codegen/x86/emit/generator.h"

enum { HALF_BYTES = 16 }; // of an AVX2 register
enum { MAX_STAGED_COLUMNS = 4 };

typedef struct Looking {
    Op *map;
    const Point *point;
    Lookup lookup;
    const int *order;
    Point key_point;
    Place keys;
    Reg staged; // see stage_tables
} Looking;

// Tables

static Reg computed_table(Generator *g, const Looking *l) {
    Point entries = *l->point;
    entries.lanes = LOOKUP_KEYS, entries.mask = NULL;
    int known = g->known.count;
    g->table_key = l->lookup.key;
    Reg table = emit_splat(g->e, compute_element(g, l->map, &entries), LOOKUP_KEYS);
    g->table_key = NULL;
    g->known.count = known;
    return table;
}

// With `planes`, a row is the top bytes of its values, and then the next ones.
static Reg constant_rows(Generator *g, const Looking *l, int planes, size_t row_bytes) {
    enum { COUNT = LOOKUP_SELECTORS * LOOKUP_KEYS };
    Context *context = g->func->context;
    uint8_t *values = context_alloc(context, COUNT * sizeof(float));
    uint8_t *rows = planes ? context_alloc(context, LOOKUP_SELECTORS * row_bytes) : values;
    tabulate(l->map, &l->lookup, values);
    for (size_t i = 0; i < COUNT; i++)
        for (size_t plane = 0; plane < (size_t)planes; plane++)
            rows[i / LOOKUP_KEYS * row_bytes + plane * LOOKUP_KEYS + i % LOOKUP_KEYS] =
                values[4 * i + 3 - plane];
    return emit_table(g->e, rows, LOOKUP_SELECTORS * row_bytes, CACHE_LINE, 0);
}

// The address of the row that the selector picks.
static Reg selected_row(Generator *g, const Looking *l, int planes) {
    Emitter *e = g->e;
    int row_bytes = LOOKUP_KEYS * (planes ? planes : dtype_bytes(op_result(l->map)->dtype));
    const void *name = planes ? (const void *)&l->map->map : l->map;
    if (!map_get(&g->regs, name))
        map_put(g->func->context, &g->regs, name, (void *)constant_rows(g, l, planes, (size_t)row_bytes));
    Point at = leaf_point(g, l->map, l->point, l->lookup.selector);
    Reg row = emit_zext(e, element(g, l->lookup.selector, &at), type_int(e, 64));
    return emit_offset(e, map_get(&g->regs, name), emit_mul_int(e, row, row_bytes));
}

static Reg table_of(Generator *g, const Looking *l) {
    if (!l->lookup.selector) return computed_table(g, l);
    DType dtype = op_result(l->map)->dtype;
    return emit_load(g->e, type_of(g->e, dtype, LOOKUP_KEYS), selected_row(g, l, 0),
                     ALIGNED(LOOKUP_KEYS * dtype_bytes(dtype)));
}

// Keys

// Whether the keys are a run of whole bytes that can all be read, and count as zeros if they do not count.
static bool is_plain_run(const Looking *l) {
    const AccessPattern *pattern = l->keys.pattern;
    Scalar fill;
    return value_constant(access_value(l->lookup.key->op), &fill) && fill == 0 && pattern->offset.is_known &&
           pattern->offset.is_contiguous && pattern->starts_even && !l->keys.mask &&
           reg_equals(l->keys.valid, 1);
}

static Reg each_key(Generator *g, const Looking *l) {
    return emit_splat(g->e, emit_read(g, l->lookup.key->op, &l->key_point), l->point->lanes);
}

// Each lane of `type` gets the word that holds one key, shifted until that key is its low four bits.
static Reg shifted_words(Generator *g, const Looking *l, Type type, int first, const int *elements,
                         int count) {
    Emitter *e = g->e;
    int per_word = type->bits / 4, words[MAX_LANES];
    uint64_t shifts[MAX_LANES];
    for (int lane = 0; lane < type->lanes; lane++) {
        words[lane] = elements[lane] / per_word;
        shifts[lane] = (uint64_t)(elements[lane] % per_word * 4);
    }
    Reg address = emit_offset_int(e, place_address(g, &l->keys, DT_U4), first / 2);
    Reg packed = emit_load(e, type_vector(e, type, count / per_word), address, ALIGNED(1));
    return emit_lshr(e, emit_shuffle(e, packed, NULL, type->lanes, words), emit_lanes(e, type, shifts));
}

// Whole values

static Reg permute(Generator *g, Reg table, Reg keys) {
    Emitter *e = g->e;
    Type type = keys->type;
    if (type->bits == 16)
        return emit_newer_intrinsic(&g->math, "llvm.x86.avx512.permvar.hi.512", type,
                                    REGS(emit_concat(e, table, table), keys));
    if (g->is_wide)
        return emit_newer_intrinsic(&g->math, "llvm.x86.avx512.permvar.si.512", type, REGS(table, keys));
    Reg low = emit_intrinsic(e, "llvm.x86.avx2.permd", type, REGS(emit_slice(e, table, 0, 8), keys));
    Reg high = emit_intrinsic(e, "llvm.x86.avx2.permd", type, REGS(emit_slice(e, table, 8, 8), keys));
    return emit_select(e, emit_compare_int(e, CMP_LT, emit_shl_int(e, keys, 28), 0), high, low);
}

static void permute_parts(Generator *g, const Looking *l, Type type, Reg *parts) {
    Emitter *e = g->e;
    Reg table = emit_reinterpret(e, table_of(g, l), type), elements = is_plain_run(l) ? NULL : each_key(g, l);
    for (int first = 0; first < l->point->lanes; first += type->lanes) {
        Reg keys =
            elements
                ? emit_zext(e, emit_shuffle(e, elements, NULL, type->lanes, l->order + first), type)
                : choose_whole(g, l->keys.counts, shifted_words(g, l, type, first, l->order, type->lanes),
                               emit_bits(e, type, 0));
        *parts++ = permute(g, table, keys);
    }
}

// Planes. AVX2 permutes only eight floats at once, but picks 32 bytes from sixteen. So each byte of the
// values is looked up apart, and they are woven together within each half of a register.

// LLVM would rewrite these few steps as more.
static Reg opaque(Generator *g, Reg x) { return emit_opaque(&g->math, x, ASM_PURE); }

static Reg as_lanes(Emitter *e, Reg x, int bits) {
    return emit_bitcast(e, x, type_vector(e, type_int(e, bits), x->type->lanes * x->type->bits / bits));
}

// Takes `bits` from a and b in turn, out of the first or the second half of each half.
static Reg weave(Generator *g, Reg a, Reg b, int bits, int second) {
    Emitter *e = g->e;
    int half = 8 * HALF_BYTES / bits, picks[LOOKUP_LANES];
    for (int lane = 0; lane < 2 * half; lane++)
        picks[lane] = lane / half * half + (second * half + lane % half) / 2 + lane % 2 * 2 * half;
    return opaque(g, emit_shuffle(e, as_lanes(e, a, bits), as_lanes(e, b, bits), 2 * half, picks));
}

// Each of `pairs` gets two planes, one after the other.
static void split_into_planes(Generator *g, Reg table, int count, Reg *pairs) {
    Emitter *e = g->e;
    static const int words[] = {0, 4, 1, 5, 2, 6, 3, 7};
    int picks[LOOKUP_LANES];
    for (int byte = 0; byte < LOOKUP_LANES; byte++) {
        int plane = byte % HALF_BYTES / 4;
        picks[byte] = plane < count ? byte / HALF_BYTES * HALF_BYTES + byte % 4 * 4 + 3 - plane : -1;
    }
    Reg sorted[2];
    for (int i = 0; i < 2; i++)
        sorted[i] = opaque(
            g, emit_shuffle(e, as_lanes(e, emit_slice(e, table, 8 * i, 8), 8), NULL, LOOKUP_LANES, picks));
    for (int pair = 0; pair < count / 2; pair++)
        pairs[pair] = emit_shuffle(e, weave(g, sorted[0], sorted[1], 32, pair), NULL, 8, words);
}

// Each plane comes twice, once in each half.
static void compute_planes(Generator *g, const Looking *l, int count, Reg *planes) {
    Reg pairs[2];
    split_into_planes(g, computed_table(g, l), count, pairs);
    for (int plane = 0; plane < count; plane++) {
        Reg half = emit_slice(g->e, pairs[plane / 2], plane % 2 * 4, 4);
        planes[plane] = emit_concat(g->e, half, half);
    }
}

static void load_planes(Emitter *e, Reg row, int count, Reg *planes) {
    for (int plane = 0; plane < count; plane++) {
        Reg bytes = emit_load(e, type_of(e, DT_U8, HALF_BYTES),
                              emit_offset_int(e, row, (int64_t)plane * HALF_BYTES), ALIGNED(HALF_BYTES));
        planes[plane] = emit_concat(e, bytes, bytes);
    }
}

// The even keys, and then the odd.
static Reg key_bytes(Generator *g, const Looking *l) {
    Emitter *e = g->e;
    int elements[LOOKUP_LANES], firsts[8];
    for (int byte = 0; byte < LOOKUP_LANES; byte++)
        elements[byte] = byte % HALF_BYTES * 2 + byte / HALF_BYTES;
    if (!is_plain_run(l))
        return emit_and_int(e, emit_shuffle(e, each_key(g, l), NULL, LOOKUP_LANES, elements), 0xF);
    for (int byte = 0; byte < LOOKUP_LANES; byte += 4) firsts[byte / 4] = elements[byte];
    Reg kept = choose_whole(g, l->keys.counts, emit_i32(e, 0x0F0F0F0F), emit_i32(e, 0));
    return as_lanes(e, emit_and(e, shifted_words(g, l, type_of(e, DT_I32, 8), 0, firsts, LOOKUP_LANES), kept),
                    8);
}

static Reg staged_table(Emitter *e, const Looking *l, int planes) {
    Reg table = emit_udiv(e, l->point->at[l->point->axis], emit_i64(e, l->lookup.period));
    return emit_offset(e, l->staged, emit_mul_int(e, table, (int64_t)planes * HALF_BYTES));
}

static void weave_parts(Generator *g, const Looking *l, int count, Reg *parts) {
    Emitter *e = g->e;
    Reg planes[4], keys = key_bytes(g, l);
    if (l->lookup.selector)
        load_planes(e, selected_row(g, l, count), count, planes);
    else if (l->staged)
        load_planes(e, staged_table(e, l, count), count, planes);
    else
        compute_planes(g, l, count, planes);
    for (int i = 0; i < count; i++)
        planes[i] =
            emit_intrinsic(e, "llvm.x86.avx2.pshuf.b", keys->type, REGS(as_lanes(e, planes[i], 8), keys));
    for (int second = 0; second < 2; second++) {
        Reg tops = as_lanes(e, weave(g, planes[1], planes[0], 8, second), 32);
        if (count == 2) {
            *parts++ = emit_shl_int(e, tops, 16);
            *parts++ = emit_and(e, tops, opaque(g, emit_int(e, tops->type, -0x10000)));
            continue;
        }
        Reg bottoms = weave(g, planes[3], planes[2], 8, second);
        for (int i = 0; i < 2; i++) *parts++ = as_lanes(e, weave(g, bottoms, tops, 16, i), 32);
    }
}

static int native_lanes(const Generator *g, Op *map) {
    return g->schedule->lanes * 32 / dtype_bits(op_result(map)->dtype);
}

static void find_parts(Generator *g, Looking *l, Reg *parts) {
    Emitter *e = g->e;
    DType dtype = op_result(l->map)->dtype;
    int lanes = l->point->lanes, width = native_lanes(g, l->map);
    l->order = lookup_order(g->schedule, l->map, &l->lookup, lanes);
    l->key_point = leaf_point(g, l->map, l->point, l->lookup.key);
    l->keys = locate_readable(g, l->lookup.key->op, &l->key_point);
    int planes = lookup_planes(g->schedule, l->map, &l->lookup, lanes);
    if (planes)
        weave_parts(g, l, planes, parts);
    else
        permute_parts(g, l, type_vector(e, type_int(e, dtype_bits(dtype)), width), parts);
    for (int i = 0; i < lanes / width; i++) parts[i] = emit_reinterpret(e, parts[i], type_of(e, dtype, 0));
}

static Looking start_looking(Generator *g, Op *map, const Point *point) {
    return (Looking){
        .map = map, .point = point, .lookup = find_lookup(g->schedule, map, point->axis, point->lanes)};
}

Reg stage_tables(Generator *g, Op *map, Point point, int column) {
    Emitter *e = g->e;
    Looking l = start_looking(g, map, &point);
    int count = lookup_planes(g->schedule, map, &l.lookup, point.lanes), known = g->known.count;
    Sym *length = op_result(map)->shape.lengths[point.axis];
    int64_t room = (int64_t)STAGED_TABLES * LOOKUP_KEYS * sizeof(float);
    if (!g->tables) g->tables = emit_alloca(e, MAX_STAGED_COLUMNS * room, CACHE_LINE, 0);
    l.staged = emit_offset_int(e, g->tables, (int64_t)column * STAGED_TABLES * count * HALF_BYTES);
    Loop *loop = emit_for(e, emit_i64(e, 0), emit_and_int(e, emit_length(g, length), -point.lanes),
                          emit_i64(e, l.lookup.period), 0, NULL);
    point.at[point.axis] = loop_index(loop);
    Reg pairs[2];
    split_into_planes(g, computed_table(g, &l), count, pairs);
    for (int pair = 0; pair < count / 2; pair++)
        emit_store(e, pairs[pair], emit_offset_int(e, staged_table(e, &l, count), 2L * pair * HALF_BYTES),
                   ALIGNED(2 * HALF_BYTES));
    emit_end_loop(e, loop, NULL);
    g->known.count = known;
    return l.staged;
}

void look_up_parts(Generator *g, Op *map, const Point *point, Reg staged, Reg *parts) {
    Looking l = start_looking(g, map, point);
    l.staged = staged;
    find_parts(g, &l, parts);
}

Reg emit_lookup(Generator *g, Op *map, const Point *point) {
    Looking l = start_looking(g, map, point);
    // Part of a computed table, such as a key less its zero point, may come from a constant one.
    if (g->table_key) return l.lookup.selector ? table_of(g, &l) : NULL;
    if (!l.lookup.key) return NULL;
    Reg parts[MAX_LANES];
    int picks[MAX_LANES];
    find_parts(g, &l, parts);
    for (int count = point->lanes / native_lanes(g, map); count > 1; count /= 2)
        for (int i = 0; i < count; i += 2) parts[i / 2] = emit_concat(g->e, parts[i], parts[i + 1]);
    for (int lane = 0; lane < point->lanes; lane++) picks[l.order[lane]] = lane;
    return emit_shuffle(g->e, parts[0], NULL, point->lanes, picks);
}
