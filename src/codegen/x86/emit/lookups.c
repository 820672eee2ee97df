// Evaluates a function of 4-bit elements as a permutation of its sixteen values: see schedule/lookups.c.
#include "codegen/x86/emit/generator.h"

enum { TABLE_SIZE = 16 };

// Each lane gets the word that holds its element, shifted down. The bits above the low four are rubbish.
static Reg unpack_keys(Generator *g, Reg address, Type type) {
    Emitter *e = g->e;
    int per_word = type->bits / 4, words[MAX_LANES];
    uint64_t shifts[MAX_LANES];
    for (int lane = 0; lane < type->lanes; lane++) {
        words[lane] = lane / per_word;
        shifts[lane] = (uint64_t)(lane % per_word * 4);
    }
    Reg packed = emit_load(e, type_vector(e, type, type->lanes / per_word), address, ALIGNED(1));
    return emit_lshr(e, emit_shuffle(e, packed, NULL, type->lanes, words), emit_lanes(e, type, shifts));
}

// The keys of each native vector in turn.
static void load_keys(Generator *g, Op *op, const Point *point, const Value *key, Type type, Reg *keys) {
    if (op_result(op) != key) {
        Point inner = op->code == OP_REMAP ? remap_point(op, point) : *point;
        for (int i = 0; i < op->operand_count; i++)
            if (depends_on(g->schedule, op->operands[i], key)) {
                inner = own_point(g, op->operands[i], &inner);
                load_keys(g, op->operands[i]->op, &inner, key, type, keys);
                return;
            }
    }
    Place place = locate(g, op, point);
    bool is_plain = place.pattern->offset.is_known && place.pattern->offset.is_contiguous &&
                    place.pattern->starts_even && !place.mask && reg_equals(place.valid, 1);
    Reg elements = is_plain ? NULL : emit_splat(g->e, emit_read(g, op, point), point->lanes);
    for (int first = 0; first < point->lanes; first += type->lanes)
        *keys++ = elements ? emit_zext(g->e, emit_slice(g->e, elements, first, type->lanes), type)
                           : unpack_keys(g, emit_offset_int(g->e, place_address(g, &place, DT_U4), first / 2),
                                         type);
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

Reg emit_lookup(Generator *g, Op *map, const Point *point, Value *key) {
    Emitter *e = g->e;
    DType dtype = op_result(map)->dtype;
    Point entries = *point;
    entries.lanes = TABLE_SIZE, entries.mask = NULL;
    int known = g->known.count;
    g->table_key = key;
    Reg table = emit_splat(e, compute_element(g, map, &entries), TABLE_SIZE);
    g->table_key = NULL;
    g->known.count = known;

    Type type = type_vector(e, type_int(e, dtype_bits(dtype)), g->schedule->lanes * 32 / dtype_bits(dtype));
    Reg parts[MAX_LANES];
    int count = point->lanes / type->lanes;
    load_keys(g, map, point, key, type, parts);
    for (int i = 0; i < count; i++) parts[i] = permute(g, emit_reinterpret(e, table, type), parts[i]);
    for (; count > 1; count /= 2)
        for (int i = 0; i < count; i += 2) parts[i / 2] = emit_concat(e, parts[i], parts[i + 1]);
    return emit_reinterpret(e, parts[0], type_of(e, dtype, 0));
}
