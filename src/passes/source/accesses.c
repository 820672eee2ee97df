// Prints accesses: as `x[m, :]` where each index has an axis of its own, and as `x.at[i, j]` otherwise.
#include "passes/source/printer.h"

const char *span_source(Printer *p, Value *value) {
    const Op *sum = defined_by_fn(value, FN_ADD);
    if (!sum || sum->operands[0]->origin != ORIGIN_POSITION || !defined_by(sum->operands[1], OP_IOTA))
        return NULL;
    const Domain *domain = sum->operands[0]->domain;
    bool is_span = domain->length && value->shape.lengths[0] == sym_value(p->func, domain->length);
    return is_span ? map_get(&p->names, domain->position) : NULL;
}

const char *shifted_span_source(Printer *p, Value *value) {
    const Op *sum = defined_by_fn(value, FN_ADD);
    if (!sum || !defined_by(sum->operands[0], OP_INDEX) || !defined_by(sum->operands[1], OP_IOTA))
        return NULL;
    const Atom *length = sym_as_atom(value->shape.lengths[0]);
    if (!length || !length->value || length->value->origin != ORIGIN_SPAN) return NULL;
    Value *position = length->value->domain->position;
    Sym *shift = sym_sub(sum->operands[0]->op->sym, sym_value(p->func, position));
    if (sym_mentions_value(shift, position)) return NULL;
    return formatted(p, sym_as_atom(shift) ? "%s + %s" : "%s + (%s)", (char *)map_get(&p->names, position),
                     sym_source(p, shift));
}

// The vector that `index` places along `axis` of the access, and along no other; or NULL.
static Value *placed_vector(Value *index, int axis) {
    if (index->shape.rank == 1) return index;
    const Op *remap = defined_by(index, OP_REMAP);
    if (!remap || remap->operands[0]->shape.rank != 1 || remap->source_axis[axis] != 0) return NULL;
    for (int other = 0; other < index->shape.rank; other++)
        if (other != axis && !sym_equals(index->shape.lengths[other], 1)) return NULL;
    return remap->operands[0];
}

static bool is_found_at_run_time(Atom *leaf, void *data) {
    (void)data;
    return !is_launch_value(leaf->value) && leaf->value->origin != ORIGIN_SPAN;
}

// A span or a slice, which may stand beside another index of the same length; or NULL.
static const char *run_source(Printer *p, Value *vector, Sym *whole) {
    if (span_source(p, vector)) return span_source(p, vector);
    if (shifted_span_source(p, vector)) return shifted_span_source(p, vector);
    Sym *length = vector->shape.lengths[0];
    const Op *sum = defined_by_fn(vector, FN_ADD);
    if (sym_any_leaf(length, is_found_at_run_time, NULL)) return NULL;
    if (defined_by(vector, OP_IOTA))
        return length == whole ? ":" : formatted(p, ":%s", sym_source(p, length));
    if (!sum || !is_scalar(sum->operands[0]) || !defined_by(sum->operands[1], OP_IOTA)) return NULL;
    Sym *start = sym_value(p->func, sum->operands[0]);
    if (sym_is_int(start) && start->constant < 0) return NULL;
    return formatted(p, "%s : %s", sym_source(p, start), sym_source(p, sym_add(start, length)));
}

// A negative literal would be taken for Python's count from the end.
static const char *index_source(Printer *p, Value *index) {
    bool is_negative = defined_by(index, OP_CONST) && (int64_t)index->op->constant < 0;
    return is_negative ? typed_source_of(p, index) : source_of(p, index, PRECEDENCE_ANY);
}

static const char *block_indices(Printer *p, const Op *op) {
    const Shape *shape = &op->access.shape, *bounds = &access_source(op)->shape;
    Text text = {.context = p->context};
    int axis = 0;
    for (int i = 0; i < bounds->rank; i++) {
        Value *index = access_indices(op)[i];
        const char *source = NULL;
        if (!is_scalar(index)) {
            Value *vector = axis < shape->rank ? placed_vector(index, axis) : NULL;
            if (!vector || !prove_equal(vector->shape.lengths[0], shape->lengths[axis++])) return NULL;
            source = run_source(p, vector, bounds->lengths[i]);
            if (!source) {
                for (int other = 0; other < shape->rank; other++)
                    if (other != axis - 1 && prove_equal(shape->lengths[other], shape->lengths[axis - 1]))
                        return NULL;
            }
            index = vector;
        }
        text_printf(&text, "%s%s", i ? ", " : "", source ? source : index_source(p, index));
    }
    return axis == shape->rank ? formatted(p, "[%s]", bounds->rank ? text.data : "...") : NULL;
}

static bool covers(const Value *value, const Shape *shape, int axis) {
    return value->shape.rank &&
           (sym_equals(shape->lengths[axis], 1) || !sym_equals(value->shape.lengths[axis], 1));
}

static const char *point_indices(Printer *p, const Op *op) {
    const Shape *shape = &op->access.shape;
    int rank = access_source(op)->shape.rank;
    bool spans_shape = true;
    for (int axis = 0; axis < shape->rank; axis++) {
        bool covered = false;
        for (int i = 0; i < rank; i++) covered |= covers(access_indices(op)[i], shape, axis);
        spans_shape &= covered;
    }
    Text text = {.context = p->context};
    for (int i = 0; i < rank; i++) {
        const char *index = index_source(p, access_indices(op)[i]);
        if (i == 0 && !spans_shape)
            index = formatted(p, "broadcast_to(%s, %s)", index, shape_source(p, shape));
        text_printf(&text, "%s%s", i ? ", " : "", index);
    }
    return rank ? formatted(p, ".at[%s]", text.data) : "[...]";
}

static const char *place_source(Printer *p, const Op *op) {
    const char *source = source_of(p, access_source(op), PRECEDENCE_ATOM), *indices = block_indices(p, op);
    return formatted(p, "%s%s", source, indices ? indices : point_indices(p, op));
}

static const char *mask_argument(Printer *p, const Op *op) {
    Value *mask = access_mask(op);
    return is_constant_bool(mask, true) ? "" : formatted(p, ", where=%s", source_of(p, mask, PRECEDENCE_ANY));
}

static const char *atomic_source(Printer *p, Op *op) {
    static const char *const names[] = {"add", "min",  "max", "and",  "or",
                                        "xor", "swap", "cas", "load", "store"};
    AtomicKind kind = op->access.atomic;
    const char *values =
        kind == ATOMIC_LOAD ? "" : formatted(p, ", %s", source_of(p, access_value(op), PRECEDENCE_ANY));
    if (kind == ATOMIC_CAS)
        values =
            formatted(p, ", %s%s", source_of(p, op->operands[op->operand_count - 1], PRECEDENCE_ANY), values);
    bool is_default = op->access.ordered == (kind >= ATOMIC_LOAD || op->access.shape.rank == 0);
    const char *order = is_default ? "" : op->access.ordered ? ", order=\"acq_rel\"" : ", order=\"relaxed\"";
    return formatted(p, "atomic_%s(%s%s%s%s)", names[kind], place_source(p, op), values, mask_argument(p, op),
                     order);
}

const char *read_source(Printer *p, Op *op) {
    if (op->code == OP_ATOMIC) return atomic_source(p, op);
    const char *place = place_source(p, op), *mask = mask_argument(p, op);
    if (!access_source(op)->shape.rank && op->access.shape.rank)
        return formatted(p, "where(%s, broadcast_to(%s, %s), %s)",
                         source_of(p, access_mask(op), PRECEDENCE_ANY), place,
                         shape_source(p, &op->access.shape), source_of(p, access_value(op), PRECEDENCE_ANY));
    if (is_zero(access_value(op))) return *mask ? formatted(p, "load(%s%s)", place, mask) : place;
    return formatted(p, "load(%s, fill=%s%s)", place, source_of(p, access_value(op), PRECEDENCE_ANY), mask);
}

const char *store_source(Printer *p, Op *store) {
    Value *value = access_value(store);
    // A store converts between floats itself.
    const Op *convert = map_get(&p->names, value) ? NULL : defined_by_fn(value, FN_CONVERT);
    if (convert && dtype_is_float(value->dtype) && convert->operands[0]->dtype == DT_F32)
        value = convert->operands[0];
    const char *place = place_source(p, store), *mask = mask_argument(p, store),
               *stored = source_of(p, value, PRECEDENCE_ANY);
    return *mask ? formatted(p, "store(%s, %s%s)", place, stored, mask)
                 : formatted(p, "%s = %s", place, stored);
}
