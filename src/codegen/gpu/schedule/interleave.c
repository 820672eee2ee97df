// Merges stores that fill each other's gaps, as those of real and imaginary parts do, into one with a short
// last axis. That one can move whole vectors.
#include "codegen/gpu/schedule/schedule.h"

// The axis along which `other` stores just `distance` elements past `first`, at the same shape; or -1.
static int axis_of_neighbour(Func *func, const Op *first, const Op *other, int distance) {
    if (other->code != OP_STORE || access_source(other) != access_source(first) ||
        access_mask(other) != access_mask(first) ||
        !prove_same_shape(&other->access.shape, &first->access.shape))
        return -1;
    Sym *coordinates[MAX_RANK];
    shape_coordinates(func, &first->access.shape, coordinates);
    int found = -1;
    for (int axis = 0; axis < access_source(first)->shape.rank; axis++) {
        Sym *here = sym_of_element(func, access_indices(first)[axis], coordinates),
            *there = sym_of_element(func, access_indices(other)[axis], coordinates);
        if (!here || !there) return -1;
        if (prove_equal(here, there)) continue;
        if (found >= 0 || !prove_equal(sym_offset(here, distance), there)) return -1;
        found = axis;
    }
    return found >= 0 && prove_equal(access_source(first)->strides[found], sym_int(func, 1)) ? found : -1;
}

// Whether the store steps by `count` along one of its axes, so that `count` neighbours fill its gaps.
static bool leaves_gaps_for(Func *func, const Op *store, int count) {
    Value *tensor = access_source(store);
    Sym *coordinates[MAX_RANK], *indices[MAX_RANK], *slope, *rest;
    shape_coordinates(func, &store->access.shape, coordinates);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        indices[axis] = sym_of_element(func, access_indices(store)[axis], coordinates);
    Sym *offset = sym_simplify(element_offset(func, tensor, indices));
    for (int axis = 0; axis < store->access.shape.rank; axis++)
        if (sym_split_linear(offset, sym_as_atom(coordinates[axis]), &slope, &rest) &&
            sym_equals(slope, count))
            return true;
    return false;
}

static Value *with_last_axis(Builder *b, Value *x) {
    return is_tile(x) ? build_place(b, x, x->shape.rank + 1, 0) : x;
}

static void merge_stores(Func *func, Op *const *stores, int count, int axis) {
    Builder b = builder_before(func, stores[count - 1]);
    Value *tensor = access_source(stores[0]), *indices[MAX_RANK];
    Shape shape = stores[0]->access.shape;
    shape.lengths[shape.rank++] = sym_int(func, count);
    Value *place = build_coordinate(&b, &shape, shape.rank - 1),
          *value = with_last_axis(&b, access_value(stores[0]));
    for (int i = 1; i < count; i++)
        value = build_select(&b, build_binary(&b, FN_LT, place, build_int(&b, DT_I64, i)), value,
                             with_last_axis(&b, access_value(stores[i])));
    for (int i = 0; i < tensor->shape.rank; i++)
        indices[i] = with_last_axis(&b, access_indices(stores[0])[i]);
    indices[axis] = build_binary(&b, FN_ADD, indices[axis], place);
    build_store(&b, tensor, indices, shape, access_mask(stores[0]), value);
    for (int i = 0; i < count; i++) op_remove(stores[i]);
}

void interleave_stores(Schedule *s) {
    Func *func = s->func;
    OpList ops = collect_ops(func, op_body(s->grid));
    for (int i = 0; i < ops.count; i++) {
        Op *stores[SHORT_ROW] = {ops.items[i]}, *first = stores[0];
        if (first->code != OP_STORE || !first->access.shape.rank || first->access.shape.rank == MAX_RANK ||
            is_tile(access_mask(first)) || contiguous_axis(func, first) >= 0)
            continue;
        int count = 1, axis = -1;
        for (Op *op = first->next; op && count < SHORT_ROW && !op->block_count; op = op->next) {
            int along = axis_of_neighbour(func, first, op, count);
            bool reads_inputs = op->code == OP_LOAD && tensor_is_read_only(func, access_source(op));
            if (along < 0 && op_traits(op) != TRAIT_PURE && !reads_inputs) break;
            if (along < 0) continue;
            if (count > 1 && along != axis) break;
            axis = along;
            stores[count++] = op;
        }
        if (count == 1 || !leaves_gaps_for(func, first, count)) continue;
        merge_stores(func, stores, count, axis);
        while (ops.items[i] != stores[count - 1]) i++;
    }
}
