// Moves vectors to and from memory under a mask, in whatever way the instruction set allows. What it lacks
// goes lane by lane through the stack, in a loop, which LLVM would instead unroll into branches.
#include "codegen/x86/emit/generator.h"

enum {
    MOST_UNROLLED_LANES = 16,
    MAX_WINDOW = MAX_WINDOW_VECTORS * MAX_LANES,
    ADDRESS_BYTES = 8 * MAX_WINDOW,
    STACK_BYTES = 2 * ADDRESS_BYTES
};

Reg stack_space(Generator *g) {
    if (!g->stack) g->stack = emit_alloca(g->e, STACK_BYTES, CACHE_LINE, 0);
    return g->stack;
}

// Beside AMX, L1 has no room to spare.
void emit_prefetch(Generator *g, Reg address, bool writes) {
    enum { KEEP_IN_L2 = 2, KEEP_IN_L1 = 3, DATA = 1 };
    bool is_far = g->schedule->uses_amx;
    emit_intrinsic(g->e, "llvm.prefetch", NULL,
                   REGS(address, emit_i32(g->e, writes && !is_far),
                        emit_i32(g->e, is_far ? KEEP_IN_L2 : KEEP_IN_L1), emit_i32(g->e, DATA)));
}

Reg choose_whole(Generator *g, Reg condition, Reg a, Reg b) {
    if (reg_equals(condition, 1)) return a;
    if (!a->type->lanes && a->type->kind == TYPE_INT && a->type->bits >= 8 && !b->type->lanes &&
        reg_equals(b, 0))
        return emit_and(
            g->e, a, emit_trunc(g->e, conceal(g, emit_sext(g->e, condition, type_int(g->e, 64))), a->type));
    return emit_select(g->e, emit_splat(g->e, condition, (int)max_i64(a->type->lanes, b->type->lanes)), a, b);
}

static Reg mask_or_all(Generator *g, Reg mask, int lanes) {
    return mask ? mask : emit_splat(g->e, emit_bool(g->e, true), lanes);
}

static Reg mask_bits(Emitter *e, Reg mask) { return emit_bitcast(e, mask, type_int(e, mask->type->lanes)); }

static Reg has_all_lanes(Emitter *e, Reg mask) {
    return emit_compare_int(e, CMP_EQ, mask_bits(e, emit_not(e, mask)), 0);
}

Reg tail_mask(Generator *g, Reg count, int lanes) {
    Reg mask = lanes_below(g, count, lanes);
    map_put(g->func->context, &g->tails, mask, (void *)count);
    return mask;
}

// Copies between `value` and memory, at an address for each lane or in a run from one. The few lanes of a run
// are blended in, since a vector that was just written in parts is slow to read.
static Reg move_each_lane(Generator *g, Reg value, Reg addresses, Reg mask, bool stores) {
    enum { LEFT_OVER, BLENDED, CARRIED };
    Emitter *e = g->e;
    Type type = value->type, integer = type_int(e, type->bits);
    bool blends = !stores && !addresses->type->lanes;
    Reg table = stack_space(g), values = emit_offset_int(e, table, ADDRESS_BYTES);
    if (!blends) emit_store(e, value, values, ALIGNED(1));
    if (addresses->type->lanes) emit_store(e, addresses, table, ALIGNED(8));
    Reg carried[] = {emit_zext(e, mask_bits(e, mask_or_all(g, mask, type->lanes)), type_int(e, 64)), value};
    Loop *loop = emit_loop(e, CARRIED, carried);
    Reg left = carried[LEFT_OVER];
    emit_break_if(e, loop, emit_compare_int(e, CMP_EQ, left, 0), carried);
    Reg lane = emit_intrinsic(e, "llvm.cttz", left->type, REGS(left, emit_bool(e, true)));
    Reg offset = emit_mul_int(e, lane, type->bits / 8), near = emit_offset(e, values, offset);
    Reg far = addresses->type->lanes ? emit_load(e, type_pointer(e, 0),
                                                 emit_offset(e, table, emit_mul_int(e, lane, 8)), ALIGNED(8))
                                     : emit_offset(e, addresses, offset);
    Reg moved = emit_load(e, type->element, stores ? near : far, ALIGNED(1));
    if (blends) {
        Reg is_here =
            emit_compare(e, CMP_EQ, lane_numbers(g, integer, type->lanes), emit_trunc(e, lane, integer));
        carried[BLENDED] = emit_select(e, is_here, moved, carried[BLENDED]);
    } else {
        emit_store(e, moved, stores ? far : near, ALIGNED(1));
    }
    carried[LEFT_OVER] = emit_and(e, left, emit_add_int(e, left, -1));
    emit_end_loop(e, loop, carried);
    return stores || blends ? carried[BLENDED] : emit_load(e, type, values, ALIGNED(1));
}

// A masked lane reads a 0 from the stack, so that none needs a branch.
static Reg load_each_lane(Generator *g, Type type, Reg addresses, Reg mask) {
    // LLVM would otherwise extract each address by shuffles.
    const Memory listed = {.align = 8, .is_volatile = true};
    Emitter *e = g->e;
    Reg table = stack_space(g), outside = emit_offset_int(e, table, ADDRESS_BYTES),
        value = emit_undef(e, type);
    if (mask) {
        emit_store(e, emit_i64(e, 0), outside, ALIGNED(8));
        addresses = emit_select(e, mask, addresses, emit_splat(e, outside, type->lanes));
    }
    emit_store(e, addresses, table, listed);
    for (int lane = 0; lane < type->lanes; lane++) {
        Reg address = emit_load(e, type_pointer(e, 0), emit_offset_int(e, table, 8L * lane), listed);
        value = emit_insert(e, value, lane, emit_load(e, type->element, address, ALIGNED(1)));
    }
    return value;
}

Reg gather_lanes(Generator *g, Type type, Reg addresses, Reg mask) {
    Reg zero = emit_bits(g->e, type, 0);
    if (type->bits >= 32)
        return emit_masked_load(g->e, addresses, mask_or_all(g, mask, type->lanes), zero, ALIGNED(1));
    if (type->lanes <= MOST_UNROLLED_LANES) return load_each_lane(g, type, addresses, mask);
    return move_each_lane(g, zero, addresses, mask, false);
}

void scatter_lanes(Generator *g, Reg value, Reg addresses, Reg mask) {
    if (g->is_wide && value->type->bits >= 32)
        emit_masked_store(g->e, value, addresses, mask_or_all(g, mask, value->type->lanes), ALIGNED(1));
    else
        move_each_lane(g, value, addresses, mask, true);
}

static bool has_masked_moves(const Generator *g, Type type) {
    return (g->is_wide || type->bits >= 32) && type->lanes * type->bits >= 64;
}

// Where LLVM finds late that a whole register of an AVX2 mask is false, it can load that part with no mask.
static Reg masked_load(Generator *g, Reg address, Reg mask, Reg fill) {
    Emitter *e = g->e;
    if (!(features_in_code(g->func->target) & FEATURE_AVX512) &&
        fill->type->lanes * fill->type->bits >= 128) {
        Reg flags = emit_sext(e, mask, type_int(e, fill->type->bits));
        mask = emit_compare_int(e, CMP_LT, emit_opaque(&g->math, flags, ASM_PURE), 0);
    }
    return emit_masked_load(e, address, mask, fill, ALIGNED(1));
}

// AVX2 masks only 32-bit words. Those whose lanes all exist move together, and any others lane by lane.
static Reg move_narrow(Generator *g, Reg value, Reg address, Reg mask, bool stores) {
    Emitter *e = g->e;
    Type type = value->type, integer = type_int(e, type->bits);
    if (type->lanes * type->bits < 64) return move_each_lane(g, value, address, mask, stores);
    Type words = type_of(e, DT_I32, type->lanes * type->bits / 32);
    Reg flags = emit_sext(e, mask, integer),
        whole = emit_compare_int(e, CMP_EQ, emit_bitcast(e, flags, words), -1);
    Reg moved = emit_bitcast(e, value, words);
    if (stores)
        emit_masked_store(e, moved, address, whole, ALIGNED(1));
    else
        value = emit_bitcast(e, masked_load(g, address, whole, moved), type);
    Reg rest =
        emit_compare(e, CMP_NE, flags, emit_bitcast(e, emit_sext(e, whole, words->element), flags->type));
    return move_each_lane(g, value, address, rest, stores);
}

// The whole words come under a mask, and the last few lanes are then read again, each by itself.
static Reg load_first_narrow(Generator *g, Type type, Reg address, Reg count) {
    Emitter *e = g->e;
    int per_word = 32 / type->bits;
    Type words = type_of(e, DT_I32, type->lanes / per_word), integer = type_int(e, type->bits);
    count = emit_smin(e, count, emit_i64(e, type->lanes));
    Reg whole = lanes_below(g, emit_udiv(e, count, emit_i64(e, per_word)), words->lanes);
    Reg value = emit_bitcast(e, masked_load(g, address, whole, emit_bits(e, words, 0)), type);
    for (int back = 1; back < per_word; back++) {
        Reg lane = emit_smax(e, emit_add_int(e, count, -back), emit_i64(e, 0));
        Reg place = emit_offset(e, address, emit_mul_int(e, lane, type->bits / 8));
        Reg is_here =
            emit_compare(e, CMP_EQ, lane_numbers(g, integer, type->lanes), emit_trunc(e, lane, integer));
        value = emit_select(e, is_here, emit_load(e, type->element, place, ALIGNED(1)), value);
    }
    return value;
}

Reg load_lanes(Generator *g, Type type, Reg address, Reg mask) {
    Emitter *e = g->e;
    if (!mask) return emit_load(e, type, address, ALIGNED(1));
    if (has_masked_moves(g, type)) return masked_load(g, address, mask, emit_bits(e, type, 0));
    Reg count = map_get(&g->tails, mask);
    if (count && type->lanes * type->bits >= 64) return load_first_narrow(g, type, address, count);
    return move_narrow(g, emit_bits(e, type, 0), address, mask, false);
}

// One plain store for each bit of `count`, which is under the count of lanes.
static void store_first_lanes(Emitter *e, Reg value, Reg address, Reg count) {
    for (int size = value->type->lanes / 2; size; size /= 2) {
        Reg low = size > 1 ? emit_slice(e, value, 0, size) : emit_extract(e, value, 0);
        Branch *branch = emit_if(e, emit_compare_int(e, CMP_NE, emit_and_int(e, count, size), 0));
        emit_store(e, low, address, ALIGNED(1));
        if (size == 1) {
            emit_end_if(e, branch, NULL);
            return;
        }
        Reg rest[] = {low, address};
        emit_else(e, branch,
                  REGS(emit_slice(e, value, size, size),
                       emit_offset_int(e, address, (int64_t)size * value->type->bits / 8)));
        emit_end_if(e, branch, rest);
        value = rest[0], address = rest[1];
    }
}

// AVX2's masked store is microcoded on AMD's cores, and takes as long as a dozen plain ones.
void store_lanes(Generator *g, Reg value, Reg address, Reg mask) {
    Emitter *e = g->e;
    bool can_mask = has_masked_moves(g, value->type);
    if (!mask || (can_mask && g->is_wide)) {
        emit_masked_store(e, value, address, mask_or_all(g, mask, value->type->lanes), ALIGNED(1));
        return;
    }
    Reg count = map_get(&g->tails, mask);
    Branch *branch =
        emit_if(e, count ? emit_compare_int(e, CMP_GE, count, value->type->lanes) : has_all_lanes(e, mask));
    emit_store(e, value, address, ALIGNED(1));
    emit_else(e, branch, 0, NULL);
    if (count)
        store_first_lanes(e, value, address, count);
    else if (can_mask)
        emit_masked_store(e, value, address, mask, ALIGNED(1));
    else
        move_narrow(g, value, address, mask, true);
    emit_end_if(e, branch, NULL);
}

// A pattern's window is the run of elements from its lowest step, rounded up to a power of two.

static int span_of(const Pattern *pattern) { return (int)(pattern->highest - pattern->lowest + 1); }
static int window_of(const Pattern *pattern) { return (int)max_i64(next_power_of_two(span_of(pattern)), 2); }

// For each place in the window, the lane that is the `turn`th to touch it, or else `lanes`. False if none is.
static bool find_owners(const Pattern *pattern, int lanes, int turn, int *owners) {
    int visits[MAX_WINDOW] = {0};
    bool found = false;
    for (int place = 0; place < window_of(pattern); place++) owners[place] = lanes;
    for (int lane = 0; lane < lanes; lane++) {
        int64_t place = pattern->steps[lane] - pattern->lowest;
        if (visits[place]++ == turn) owners[place] = lane, found = true;
    }
    return found;
}

// AVX-512 shuffles a mask one bit at a time, so masks go through a vector of bytes, where LLVM cannot see
// them.
static Reg spread(Generator *g, Reg x, const Pattern *pattern, const int *owners) {
    Emitter *e = g->e;
    if (x->type->bits > 1 || x->is_constant)
        return emit_shuffle(e, x, emit_bits(e, x->type, 0), window_of(pattern), owners);
    Reg bytes = emit_sext(e, x, type_int(e, 8));
    if (g->is_wide && x->type->lanes >= 16) bytes = emit_opaque(&g->math, bytes, ASM_PURE);
    return emit_compare_int(e, CMP_LT, spread(g, bytes, pattern, owners), 0);
}

static Reg pattern_addresses(Generator *g, Type type, Reg first, const Pattern *pattern) {
    Reg steps = emit_lanes(g->e, type_of(g->e, DT_I64, type->lanes), (const uint64_t *)pattern->steps);
    return emit_offset(g->e, first, emit_mul_int(g->e, steps, type->bits / 8));
}

Reg load_pattern(Generator *g, Type type, Reg address, const Pattern *pattern, Reg mask) {
    Emitter *e = g->e;
    if (pattern->is_contiguous) return load_lanes(g, type, address, mask);
    int span = span_of(pattern), window = window_of(pattern), bytes = type->bits / 8, picks[MAX_WINDOW];
    Reg lowest = emit_offset_int(e, address, pattern->lowest * bytes);
    if (mask && !has_masked_moves(g, type)) {
        Branch *branch = emit_if(e, has_all_lanes(e, mask));
        emit_else(e, branch, REGS(load_pattern(g, type, address, pattern, NULL)));
        Reg value = gather_lanes(g, type, pattern_addresses(g, type, address, pattern), mask);
        emit_end_if(e, branch, &value);
        return value;
    }
    // Without a mask, two halves that overlap cover the span and touch nothing beyond it.
    int half = window / 2, overlap = mask ? 0 : window - span;
    Reg low, high = NULL;
    if (overlap) {
        low = load_lanes(g, type_vector(e, type, half), lowest, NULL);
        high = load_lanes(g, low->type, emit_offset_int(e, lowest, (int64_t)(span - half) * bytes), NULL);
    } else {
        Reg needed = NULL;
        for (int turn = 0; mask && find_owners(pattern, type->lanes, turn, picks); turn++)
            needed = needed ? emit_or(e, needed, spread(g, mask, pattern, picks))
                            : spread(g, mask, pattern, picks);
        low = load_lanes(g, type_vector(e, type, window), lowest, needed);
    }
    for (int lane = 0; lane < type->lanes; lane++) {
        int place = (int)(pattern->steps[lane] - pattern->lowest);
        picks[lane] = place < half ? place : place + overlap;
    }
    return emit_shuffle(e, low, high, type->lanes, picks);
}

bool store_pattern(Generator *g, Reg value, Reg address, const Pattern *pattern, Reg mask) {
    int lanes = value->type->lanes, owners[MAX_WINDOW];
    if (pattern->is_contiguous) {
        store_lanes(g, value, address, mask);
        return true;
    }
    if (find_owners(pattern, lanes, 1, owners) ||
        (!has_masked_moves(g, value->type) && (mask || window_of(pattern) > lanes)))
        return false;
    find_owners(pattern, lanes, 0, owners);
    if (mask || window_of(pattern) > lanes) mask = spread(g, mask_or_all(g, mask, lanes), pattern, owners);
    store_lanes(g, spread(g, value, pattern, owners),
                emit_offset_int(g->e, address, pattern->lowest * value->type->bits / 8), mask);
    return true;
}
