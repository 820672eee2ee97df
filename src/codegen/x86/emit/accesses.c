// Reads and writes tensors and buffers at a point. An index is checked only where the prover cannot place it
// in range, and is evaluated for each lane only where its pattern is unknown.
#include "codegen/x86/emit/generator.h"

#include <string.h>

static Reg both(Emitter *e, Reg mask, Reg more) { return mask ? emit_and(e, mask, more) : more; }

static Reg step_lanes(Generator *g, Reg first, const Pattern *pattern, int lanes) {
    return emit_add(g->e, first,
                    emit_lanes(g->e, type_of(g->e, DT_I64, lanes), (const uint64_t *)pattern->steps));
}

// Buffers

static Reg array_table(Generator *g, const Buffer *buffer) {
    const Value *value = buffer->value;
    size_t bytes = (size_t)dtype_bytes(value->dtype), size = (size_t)buffer->bytes + 8UL * MAX_LANES;
    char *data = context_alloc(g->func->context, size);
    for (int64_t i = 0; i < shape_size(g->func, &value->shape)->constant; i++) {
        int64_t rest = i, offset = 0;
        for (int axis = value->shape.rank - 1; axis >= 0; rest /= value->shape.lengths[axis--]->constant)
            offset += rest % value->shape.lengths[axis]->constant * buffer->strides[axis];
        memcpy(data + (size_t)offset * bytes, &value->op->elements[i], bytes);
    }
    return emit_table(g->e, data, size, CACHE_LINE, 0);
}

void shift_buffer(Generator *g, Buffer *buffer, const Reg *start) {
    Emitter *e = g->e;
    Reg bytes = emit_i64(e, 0);
    for (int axis = 0; axis < buffer->value->shape.rank; axis++)
        bytes =
            emit_add(e, bytes,
                     emit_mul_int(e, start[axis], buffer->strides[axis] * dtype_bytes(buffer->value->dtype)));
    map_put(g->func->context, &g->shifts, buffer, (void *)bytes);
}

static Reg buffer_base(Generator *g, Buffer *buffer) {
    if (!defined_by(buffer->value, OP_ARRAY)) {
        Reg base = emit_offset_int(g->e, g->scratch, owner_of(buffer)->offset);
        Reg shift = map_get(&g->shifts, buffer);
        return shift ? emit_offset(g->e, base, emit_neg(g->e, shift)) : base;
    }
    if (!map_get(&g->regs, buffer->value)) set_reg(g, buffer->value, array_table(g, buffer));
    return reg_of(g, buffer->value);
}

Reg place_after(Generator *g, Reg first, int64_t distance) {
    Reg at = emit_add_int(g->e, first, distance);
    if (at == first || at->is_constant) return at;
    Follower *neighbour = NEW(g->func->context, Follower);
    *neighbour = (Follower){at, first, distance};
    map_put(g->func->context, &g->neighbours, at, neighbour);
    return at;
}

// In a packed buffer, k must start a group.
Reg buffer_address(Generator *g, Buffer *buffer, const Reg *at) {
    Emitter *e = g->e;
    Reg address = buffer_base(g, buffer);
    int64_t bytes = dtype_bytes(buffer->value->dtype), lead = 0;
    for (int axis = 0; axis < buffer->value->shape.rank; axis++) {
        const Follower *neighbour = buffer->panel ? NULL : map_get(&g->neighbours, at[axis]);
        Reg index = neighbour ? neighbour->first : at[axis];
        if (neighbour) lead += neighbour->lead * buffer->strides[axis] * bytes;
        if (buffer->panel && axis == 1 && capacity_of(buffer->value, 1) > buffer->panel) {
            Reg width = emit_i64(e, buffer->panel);
            address = emit_offset(e, address,
                                  emit_mul_int(e, emit_udiv(e, index, width), buffer->panel_stride * bytes));
            index = emit_urem(e, index, width);
        }
        address = emit_offset(e, address, emit_mul_int(e, index, buffer->strides[axis] * bytes));
    }
    return emit_offset_int(e, address, lead);
}

Reg read_buffer(Generator *g, Buffer *buffer, const Point *point) {
    Emitter *e = g->e;
    DType dtype = buffer->value->dtype;
    Type type = memory_type_of(e, dtype, point->lanes);
    Reg address = buffer_address(g, buffer, point->at);
    if (point->axis == NO_AXIS || point->axis == buffer->inner)
        return emit_from_memory(e, dtype, load_lanes(g, type, address, NULL));
    Reg steps = emit_mul_int(e, lane_numbers(g, type_int(e, 64), point->lanes),
                             buffer->strides[point->axis] * dtype_bytes(dtype));
    // Only the inner axis is padded, and a point that overruns the tile has no mask.
    Reg room = emit_sub(e, emit_i64(e, capacity_of(buffer->value, point->axis)), point->at[point->axis]);
    Reg mask = both(e, point->mask, lanes_below(g, room, point->lanes));
    return emit_from_memory(e, dtype, gather_lanes(g, type, emit_offset(e, address, steps), mask));
}

void write_buffer(Generator *g, Buffer *buffer, const Point *point, Reg value) {
    Emitter *e = g->e;
    REQUIRE(g->func->context, point->axis == NO_AXIS || point->axis == buffer->inner);
    value = emit_splat(e, value, point->lanes);
    if (buffer->depth_unit && point->mask)
        value = emit_select(e, point->mask, value, emit_bits(e, value->type, 0));
    if (buffer->order) value = emit_shuffle(e, value, NULL, point->lanes, buffer->order);
    emit_store(e, emit_to_memory(e, buffer->value->dtype, value), buffer_address(g, buffer, point->at),
               ALIGNED(1));
}

// Tensors, and the sources of gathers

// Which of first, first + 1, ... are in range.
static Reg run_in_range(Generator *g, Op *access, int index, Reg first, Reg length, int lanes) {
    Emitter *e = g->e;
    Sym *sym = index_sym(g->func, access, index);
    first = emit_smin(e, emit_smax(e, first, emit_i64(e, -lanes)), length);
    Reg mask = lanes_below(g, emit_sub(e, length, first), lanes);
    if (sym && prove_nonnegative(sym) && sym_interval(sym).high < INT64_MAX) return mask;
    return emit_and(e, mask,
                    emit_not(e, lanes_below(g, emit_smax(e, emit_neg(e, first), emit_i64(e, 0)), lanes)));
}

static void add_condition(Emitter *e, Place *place, Reg condition) {
    if (condition->type->lanes)
        place->mask = both(e, place->mask, condition);
    else
        place->valid = emit_and(e, place->valid, condition);
}

// Where the vectors of an unrolled round are a constant apart, they share one address. LLVM would not find
// that through a division.
static bool follow_first_vector(Generator *g, Op *access, int index, const Point *point, Place *place) {
    Value *source = access_source(access);
    int64_t advance, stride,
        bits = is_tensor(source) && dtype_bits(source->dtype) == 4 ? 4 : 8 * dtype_bytes(source->dtype);
    if (!index_advance(g->func, access, index, point->axis, point->lanes, g->follower.lead, &advance) ||
        !sym_constant(source_stride(g->schedule, source, index), &stride) || stride != 1 ||
        advance * bits % 8)
        return false;
    place->lead += advance * (bits) / 8;
    return true;
}

static bool fits_a_word(Sym *sym) {
    return sym_interval(sym).low >= 0 && sym_interval(sym).high <= UINT32_MAX;
}

// The offset of an index that is outside the tensor may be anything.
static Reg times_stride(Generator *g, Reg index, Value *source, int axis) {
    Emitter *e = g->e;
    Sym *stride = source_stride(g->schedule, source, axis);
    Reg factor = sym_reg(g, stride);
    if (index->type->lanes < 2 || sym_is_int(stride) || !fits_a_word(stride) ||
        sym_capacity(source->shape.lengths[axis]) > UINT32_MAX)
        return emit_mul(e, index, factor);
    return emit_low_halves_product(&g->math, index, emit_splat(e, factor, index->type->lanes));
}

static void add_index(Generator *g, Op *access, int i, const Point *point, bool clamps, Place *place) {
    Emitter *e = g->e;
    Value *source = access_source(access), *index = access_indices(access)[i];
    const Pattern *pattern = &place->pattern->indices[i];
    Point first_lane = scalar_point(point);
    bool is_in_range = index_is_in_range(g->func, access, i) || is_in_interior(g, access, i, point) ||
                       (i == 0 && step_of(g->schedule, access)->has_flat_rows);
    if (is_in_range && pattern->is_known && point->at[point->axis] == g->follower.at &&
        follow_first_vector(g, access, i, point, place))
        first_lane.at[point->axis] = g->follower.first;
    // Going back to the start of a run lets unrolled neighbours share the index, and all that comes from it.
    for (int axis = 0; pattern->is_uniform && axis < access->access.shape.rank; axis++)
        first_lane.at[axis] = emit_and_int(e, first_lane.at[axis], -place->pattern->runs[i][axis]);
    Reg first = element(g, index, pattern->is_known ? &first_lane : point);
    // Reading the first element instead needs no mask and no branch in the loop.
    if (clamps && !is_in_range && !first->type->lanes && (pattern->is_uniform || point->axis == NO_AXIS) &&
        prove_lt(sym_int(g->func, 0), source->shape.lengths[i])) {
        Reg is_inside = emit_compare(e, CMP_ULT, first, emit_length(g, source->shape.lengths[i]));
        place->counts = emit_and(e, place->counts, is_inside);
        first = emit_select(e, is_inside, first, emit_i64(e, 0));
        is_in_range = true;
    }
    Reg each = first;
    if (pattern->is_known && !pattern->is_uniform) each = step_lanes(g, first, pattern, point->lanes);
    Reg term = times_stride(g, place->pattern->offset.is_known ? first : each, source, i);
    // Halving each term alone lets all but the last leave the loop.
    if (place->pattern->offset.is_known && place->pattern->starts_even)
        place->base = emit_offset(e, place->base, emit_ashr_int(e, term, 1));
    else
        place->offset = emit_add(e, place->offset, term);
    if (is_in_range) return;
    Reg length = emit_length(g, source->shape.lengths[i]);
    add_condition(e, place,
                  pattern->is_contiguous ? run_in_range(g, access, i, first, length, point->lanes)
                                         : emit_compare(e, CMP_ULT, each, length));
}

static Place find_place(Generator *g, Op *access, const Point *point, bool clamps) {
    Value *source = access_source(access);
    Place place = {.pattern = access_pattern(g->schedule, access, point->axis, point->lanes),
                   .base = is_tensor(source) ? reg_of(g, source) : buffer_base(g, buffer_of(g, source)),
                   .offset = emit_i64(g->e, 0),
                   .valid = emit_bool(g->e, true),
                   .mask = is_free_tap(g->schedule, access, point->axis, point->lanes) ? NULL : point->mask,
                   .counts = emit_bool(g->e, true)};
    for (int i = 0; i < source->shape.rank; i++) add_index(g, access, i, point, clamps, &place);
    add_condition(g->e, &place, element(g, access_mask(access), point));
    return place;
}

Place locate(Generator *g, Op *access, const Point *point) { return find_place(g, access, point, false); }
Place locate_readable(Generator *g, Op *load, const Point *point) { return find_place(g, load, point, true); }

Reg place_address(Generator *g, const Place *place, DType dtype) {
    Reg bytes = dtype_bits(dtype) == 4 ? emit_ashr_int(g->e, place->offset, 1)
                                       : emit_mul_int(g->e, place->offset, dtype_bytes(dtype));
    return emit_offset_int(g->e, emit_offset(g->e, place->base, bytes), place->lead);
}

static Reg whole_mask(Generator *g, const Place *place, int lanes) {
    return reg_equals(place->valid, 1) ? place->mask
                                       : both(g->e, place->mask, emit_splat(g->e, place->valid, lanes));
}

static Reg each_offset(Generator *g, const Place *place, int lanes) {
    const Pattern *pattern = &place->pattern->offset;
    return pattern->is_known ? step_lanes(g, place->offset, pattern, lanes)
                             : emit_splat(g->e, place->offset, lanes);
}

Reg addresses_of_lanes(Generator *g, Op *load, const Point *point, Reg outside) {
    Place place = locate(g, load, point);
    if (point->lanes) place.offset = each_offset(g, &place, point->lanes);
    Reg address = place_address(g, &place, access_source(load)->dtype);
    Reg mask = point->lanes ? whole_mask(g, &place, point->lanes) : place.valid;
    return mask ? emit_select(g->e, mask, address, emit_splat(g->e, outside, point->lanes)) : address;
}

static Reg is_run(Generator *g, Reg offsets) {
    Emitter *e = g->e;
    int lanes = offsets->type->lanes;
    Reg run = emit_add(e, emit_extract(e, offsets, 0), lane_numbers(g, type_int(e, 64), lanes));
    return emit_compare_int(e, CMP_EQ,
                            emit_bitcast(e, emit_compare(e, CMP_NE, offsets, run), type_int(e, lanes)), 0);
}

static Reg pick_nibble(Emitter *e, Reg bytes, Reg offset) {
    return emit_select(e, emit_trunc(e, offset, type_int(e, 1)), emit_lshr_int(e, bytes, 4), bytes);
}

static Reg load_nibble_pattern(Generator *g, const Place *place, int lanes, Reg mask) {
    Emitter *e = g->e;
    const Pattern *nibbles = &place->pattern->offset;
    Reg address = place_address(g, place, DT_U4);
    if (nibbles->is_contiguous && !mask) {
        Reg pairs = emit_zext(e, load_lanes(g, type_of(e, DT_U8, lanes / 2), address, NULL), type_int(e, 16));
        return emit_bitcast(e, emit_or(e, pairs, emit_shl_int(e, pairs, 4)), type_of(e, DT_U8, lanes));
    }
    Pattern bytes = {0};
    for (int lane = 0; lane < lanes; lane++) bytes.steps[lane] = floor_div(nibbles->steps[lane], 2);
    classify_pattern(&bytes, lanes);
    return pick_nibble(e, load_pattern(g, type_of(e, DT_U8, lanes), address, &bytes, mask),
                       step_lanes(g, emit_i64(e, 0), nibbles, lanes));
}

// `dtype` is as the source holds it: a buffer gives a 4-bit element a whole byte.
static Reg load_vector(Generator *g, Place place, DType dtype, int lanes, Reg mask) {
    Type type = memory_type_of(g->e, dtype, lanes);
    bool is_packed = dtype_bits(dtype) == 4;
    if (place.pattern->offset.is_known && !is_packed)
        return load_pattern(g, type, place_address(g, &place, dtype), &place.pattern->offset, mask);
    if (place.pattern->offset.is_known && place.pattern->starts_even)
        return load_nibble_pattern(g, &place, lanes, mask);
    place.offset = each_offset(g, &place, lanes);
    Reg loaded = gather_lanes(g, type, place_address(g, &place, dtype), mask);
    return is_packed ? pick_nibble(g->e, loaded, place.offset) : loaded;
}

// A buffer has room past its end, so its narrow elements can come as the low parts of gathered words.
static Reg gather_narrow(Generator *g, Place place, DType dtype, int lanes, Reg mask) {
    place.offset = each_offset(g, &place, lanes);
    Type type = memory_type_of(g->e, dtype, lanes);
    Reg words = gather_lanes(g, type_of(g->e, DT_I32, lanes), place_address(g, &place, dtype), mask);
    return emit_bitcast(g->e, emit_trunc(g->e, words, type_int(g->e, type->bits)), type);
}

// An index that wraps, clamps or is computed in 32 bits is a plain run in most vectors, and testing for that
// costs far less than a gather.
static Reg load_run_or_gather(Generator *g, Place place, DType dtype, int lanes, Reg mask) {
    Emitter *e = g->e;
    Place run = place;
    place.offset = each_offset(g, &place, lanes);
    run.offset = emit_extract(e, place.offset, 0);
    Branch *branch = emit_if(e, is_run(g, place.offset));
    emit_else(e, branch,
              REGS(load_lanes(g, memory_type_of(e, dtype, lanes), place_address(g, &run, dtype), mask)));
    Reg loaded = load_vector(g, place, dtype, lanes, mask);
    emit_end_if(e, branch, &loaded);
    return loaded;
}

static bool has_one_address(const Place *place, int rank) {
    bool is_uniform = true;
    for (int i = 0; i < rank; i++) is_uniform &= place->pattern->indices[i].is_uniform;
    return is_uniform;
}

// Where data picks the elements along the only axis, as in a table or a histogram, there is no other way.
static void remark_if_scattered(Generator *g, Op *access, const Place *place) {
    if (place->pattern->offset.is_known) return;
    const Value *source = access_source(access);
    if (source->shape.rank == 1 && !index_sym(g->func, access, 0) && !place->pattern->indices[0].is_known) {
        if (access->code == OP_LOAD && dtype_bits(source->dtype) < 32)
            add_miss(g->func->context, &g->kernel->misses, access->location,
                     "no instruction gathers elements this narrow, so they are read one at a time",
                     "make the table's elements 32 bits wide");
        return;
    }
    add_miss(g->func->context, &g->kernel->misses, access->location,
             access->code == OP_STORE
                 ? "this store scatters its elements, and takes as long as one store for each"
                 : "this read gathers its elements, and takes as long as one load for each",
             "index the contiguous axis with a span plus a scalar, a slice or `:`, and compute indices only "
             "on the others");
}

Reg emit_read(Generator *g, Op *access, const Point *point) {
    Emitter *e = g->e;
    Value *source = access_source(access);
    Reg fill = element(g, access_value(access), point);
    if (is_scalar(source))
        return emit_select(e, element(g, access_mask(access), point), reg_of(g, source), fill);
    DType held = is_tensor(source) || dtype_bits(source->dtype) != 4 ? source->dtype : DT_U8;
    Place place = locate_readable(g, access, point);
    Reg loaded, mask;
    if (point->axis == NO_AXIS || has_one_address(&place, source->shape.rank)) {
        loaded = emit_masked_load(e, place_address(g, &place, held), place.valid,
                                  emit_bits(e, memory_type_of(e, held, 0), 0), ALIGNED(1));
        if (dtype_bits(held) == 4) loaded = pick_nibble(e, loaded, place.offset);
        mask = place.mask == point->mask ? place.valid : whole_mask(g, &place, point->lanes);
    } else {
        mask = whole_mask(g, &place, point->lanes);
        remark_if_scattered(g, access, &place);
        bool takes_words = !is_tensor(source) && !place.pattern->offset.is_known && dtype_bits(held) < 32;
        bool tests = may_be_run(g->schedule, access, place.pattern);
        loaded = (takes_words ? gather_narrow
                  : tests     ? load_run_or_gather
                              : load_vector)(g, place, held, point->lanes, mask);
        if (mask == point->mask) mask = NULL;
    }
    loaded = emit_from_memory(e, source->dtype, loaded);
    if (mask) loaded = emit_select(e, mask, loaded, fill);
    return choose_whole(g, place.counts, loaded, fill);
}

static void write_vector(Generator *g, Op *store, Place place, Reg value) {
    DType dtype = access_source(store)->dtype;
    const Pattern *pattern = &place.pattern->offset;
    Reg mask = place.mask;
    if (!mask && step_of(g->schedule, store)->streams) {
        int align = (int)min_i64(value->type->lanes * dtype_bytes(dtype), CACHE_LINE);
        emit_store(g->e, value, place_address(g, &place, dtype),
                   (Memory){.align = align, .nontemporal = true});
        return;
    }
    if (pattern->is_known && store_pattern(g, value, place_address(g, &place, dtype), pattern, mask)) return;
    place.offset = each_offset(g, &place, value->type->lanes);
    Branch *branch = NULL;
    if (may_be_run(g->schedule, store, place.pattern)) {
        Place run = place;
        run.offset = emit_extract(g->e, place.offset, 0);
        branch = emit_if(g->e, is_run(g, place.offset));
        store_lanes(g, value, place_address(g, &run, dtype), mask);
        emit_else(g->e, branch, 0, NULL);
    }
    scatter_lanes(g, value, place_address(g, &place, dtype), mask);
    if (branch) emit_end_if(g->e, branch, NULL);
}

void emit_write(Generator *g, Op *store, const Point *point, Reg value) {
    DType dtype = access_source(store)->dtype;
    Place place = locate(g, store, point);
    if (point->axis == NO_AXIS) {
        emit_masked_store(g->e, value, place_address(g, &place, dtype), place.valid, ALIGNED(1));
        return;
    }
    remark_if_scattered(g, store, &place);
    Branch *branch = reg_equals(place.valid, 1) ? NULL : emit_if(g->e, place.valid);
    write_vector(g, store, place, value);
    if (branch) emit_end_if(g->e, branch, NULL);
}

Reg gathered_row_ahead(Generator *g, Point point) {
    Emitter *e = g->e;
    const GatheredRows *gathered = &step_of(g->schedule, g->root)->gathered;
    Value *loaded = op_result(gathered->load);
    Reg last = emit_add_int(e, sym_reg(g, loop_shape(gathered->top)->lengths[gathered->across]), -1);
    point.at[gathered->across] =
        emit_smin(e, emit_add_int(e, point.at[gathered->across], gathered->rows), last);
    if (gathered->top != gathered->load) point = leaf_point(g, gathered->top, &point, loaded);
    point = scalar_point(&point);
    Place place = locate(g, gathered->load, &point);
    return place_address(g, &place, loaded->dtype);
}

void prefetch_run(Generator *g, const Prefetch *run, const Point *point) {
    Emitter *e = g->e;
    int bits = dtype_bits(run->tensor->dtype);
    Reg address = reg_of(g, run->tensor);
    for (int axis = -1; axis < MAX_RANK; axis++) {
        if (axis >= 0 && !run->slopes[axis]) continue;
        Reg offset = axis < 0 ? sym_reg(g, run->start)
                              : emit_mul(e, emit_lshr_int(e, point->at[axis], run->shifts[axis]),
                                         sym_reg(g, run->slopes[axis]));
        address = emit_offset(e, address,
                              bits == 4 ? emit_ashr_int(e, offset, 1) : emit_mul_int(e, offset, bits / 8));
    }
    for (int byte = 0; byte < point->lanes * bits / 8; byte += CACHE_LINE)
        emit_prefetch(g, emit_offset_int(e, address, byte), run->writes);
}

void emit_prefetches(Generator *g, const Point *point) {
    const Step *step = step_of(g->schedule, g->root);
    if (step->gathered.load) emit_prefetch(g, gathered_row_ahead(g, *point), false);
    FOR_EACH(run, step->prefetches) prefetch_run(g, run, point);
}
