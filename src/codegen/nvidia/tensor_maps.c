// Decides which accesses the TMA can perform.
#include "codegen/nvidia/nvidia.h"

enum { MAX_MAP_RANK = 5, MAX_BOX = 256 };

static bool fits_in_map(Value *tensor, int axis, bool is_inner) {
    Sym *length = tensor->shape.lengths[axis], *stride = tensor->strides[axis];
    if (sym_capacity(length) > SMALL_EXTENT || !assume_at_least(length, 1)) return false;
    if (is_inner) return prove_equal(stride, sym_int(stride->func, 1));
    return prove_multiple(sym_scale(stride, dtype_bits(tensor->dtype)), 128) && assume_at_least(stride, 1) &&
           assume_at_most(stride, INT32_MAX);
}

static bool same_map(const TensorMap *a, const TensorMap *b) {
    if (a->tensor != b->tensor || a->swizzle_bytes != b->swizzle_bytes) return false;
    for (int i = 0; i < a->rank; i++)
        if (a->byte_strides[i] != b->byte_strides[i] || a->lengths[i] != b->lengths[i] ||
            a->box[i] != b->box[i])
            return false;
    return true;
}

const TensorMap *intern_map(Schedule *s, const TensorMap *map) {
    Pipeline *pipeline = pipeline_of(s);
    FOR_EACH(known, pipeline->maps)
        if (same_map(*known, map)) return *known;
    PUSH(s->context, pipeline->maps, context_copy(s->context, map, sizeof *map));
    return pipeline->maps.items[pipeline->maps.count - 1];
}

const TensorMap *tensor_map_for(Schedule *s, const Op *access, int inner_axis, const int *box, int swizzle,
                                Sym **start) {
    Func *func = s->func;
    Value *tensor = access_source(access), *address = tensor_root(tensor)->address;
    int rank = tensor->shape.rank, tensor_axis[MAX_RANK], order[MAX_RANK];
    Sym *first[MAX_RANK];
    if (!is_hopper(func) || s->hints.tma < 0 || buffer_of(tensor) || rank > MAX_MAP_RANK ||
        access_of(access)->has_mask)
        return NULL;
    if (address && !prove_multiple(sym_value(func, address), 16)) return NULL;
    // To the TMA, two 4-bit elements are one byte.
    int bits = dtype_bits(tensor->dtype), together = bits < 8 ? 2 : 1;
    if (!access_as_box(func, access, first, tensor_axis) || tensor_axis[0] < 0 || tensor_axis[1] < 0 ||
        box[!inner_axis] > MAX_BOX || box[inner_axis] > MAX_BOX * together)
        return NULL;
    order[0] = tensor_axis[inner_axis];
    order[1] = tensor_axis[!inner_axis];
    for (int axis = rank - 1, next = 2; axis >= 0; axis--)
        if (axis != order[0] && axis != order[1]) order[next++] = axis;

    TensorMap map = {.tensor = tensor,
                     .element_bytes = dtype_bytes(tensor->dtype),
                     .rank = rank,
                     .swizzle_bytes = swizzle};
    if (!prove_multiple(sym_scale(first[order[0]], bits), 128) ||
        !prove_multiple(tensor->shape.lengths[order[0]], together))
        return NULL;
    for (int i = 0; i < rank; i++) {
        if (!fits_in_map(tensor, order[i], i == 0)) return NULL;
        Sym *divisor = sym_int(func, i ? 1 : together);
        start[i] = sym_floor_div(first[order[i]], divisor);
        map.lengths[i] = sym_floor_div(tensor->shape.lengths[order[i]], divisor);
        map.byte_strides[i] =
            i ? sym_simplify(sym_floor_div(sym_scale(tensor->strides[order[i]], bits), sym_int(func, 8)))
              : sym_int(func, map.element_bytes);
        map.box[i] = i > 1 ? 1 : i ? box[!inner_axis] : box[inner_axis] / together;
    }
    return intern_map(s, &map);
}

// A coordinate has 32 bits. One that is far outside the tensor may as well be less far.
Reg box_coordinate(Generator *g, Sym *a) {
    Emitter *e = g->e;
    a = sym_simplify(a);
    if (fits_i32(a) && fits_i32(sym_offset(a, MAX_BOX))) return generate_sym(g, a, 32);
    int64_t far = (int64_t)SMALL_EXTENT + 1;
    return emit_trunc(e,
                      emit_smax(e, emit_smin(e, generate_sym(g, a, 64), emit_i64(e, far)), emit_i64(e, -far)),
                      type_int(e, 32));
}

bool ends_with_tensor(Func *func, const Op *access, int axis, int extent) {
    Sym *length = sym_simplify(op_result(access)->shape.lengths[axis]), *start[MAX_RANK];
    int tensor_axis[MAX_RANK];
    if (sym_interval(length).low >= extent) return true;
    if (!access_as_box(func, access, start, tensor_axis) || tensor_axis[axis] < 0) return false;
    Sym *first = start[tensor_axis[axis]], *end = access_source(access)->shape.lengths[tensor_axis[axis]];
    // A span of the full size is short only where its domain ends.
    const Value *span = sym_as_atom(length) ? sym_as_atom(length)->value : NULL;
    if (span && span->origin == ORIGIN_SPAN && span->domain->size >= extent)
        length = sym_sub(span->domain->high, sym_value(func, span->domain->position));
    return prove_le(end, sym_add(first, length));
}
