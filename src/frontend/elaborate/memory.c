// Reads, writes and store targets.
//
// Whether `y = zeros(...)` is memory or a value shows only later, perhaps inside a helper. So it always gets
// an ALLOC, its reads are recorded, and if nothing was stored to it they are replaced by its first contents.
#include "frontend/elaborate/elaborator.h"
#include "ir/rewrite.h"

Value *read_whole(Elaborator *e, Object *tensor) {
    Value *value = build_load_all(&e->builder, tensor->value);
    if (tensor->storage) PUSH(e->context, tensor->storage->whole_reads, value->op);
    return value;
}

Value *read_place(Elaborator *e, const Place *place, Value *mask, Value *fill) {
    const Object *source = place->source;
    Opcode code = source->kind == OBJECT_TENSOR ? OP_LOAD : OP_GATHER;
    Op *op = build_access(&e->builder, code, source->value, place->indices, place->shape, mask, fill);
    op->access.fill_given = fill != NULL;
    if (is_writable(source)) PUSH(e->context, source->storage->indexed_reads, op);
    return op_result(op);
}

Value *writable_tensor(Elaborator *e, const Place *place) {
    const Object *source = place->source;
    const Expr *expr = place->source_expr;
    if (!is_writable(source)) {
        const char *name = excerpt(e, expr->location);
        if (source->kind == OBJECT_TENSOR)
            reject_with_fix(e, "declare the parameter as `inout[...]`, or return a new tensor",
                            "cannot store to `%s`, which is read-only", name);
        reject_with_fix(e,
                        "make a new value with `where`; only an `inout` parameter, or a name that is bound "
                        "once to `empty`, "
                        "`zeros`, `ones` or `full`, can be stored to",
                        "cannot store to `%s`, which is a value and not memory", name);
    }
    if (dtype_bits(source->value->dtype) < 8)
        reject_with_fix(e, "`bitcast` the tile to u8, and store that in a u8 tensor",
                        "a tensor of %s is read-only", dtype_name(source->value->dtype));
    source->storage->is_stored = true;
    Variable *variable = expr->kind == EXPR_NAME ? map_get(&e->frame->variables, expr->name) : NULL;
    if (variable) variable->is_borrowed = false;
    return source->value;
}

// An `array` has no way to name a dimension, so where it fills one, the launch checks the length.
static void check_table_at_launch(Elaborator *e, const Shape *table, const Shape *shape) {
    for (int back = 1; back <= table->rank && back <= shape->rank; back++) {
        Sym *own = table->lengths[table->rank - back], *length = shape->lengths[shape->rank - back];
        if (sym_equals(own, 1) || prove_equal(own, length) || !is_made_of_dimensions(length)) continue;
        require_at_launch(e, apply_pair(e, FN_EQ, size_object(e, length), size_object(e, own)),
                          context_format(e->context, "an array of shape %s cannot fill %s",
                                         shape_string(e->context, table), shape_string(e->context, shape)));
    }
}

Value *operand_for_place(Elaborator *e, const Place *place, Object *x, DType dtype) {
    Value *value = to_stored(e, x, dtype);
    if (x->value && defined_by(x->value, OP_ARRAY)) check_table_at_launch(e, &value->shape, &place->shape);
    if (!fits_shape(e, &value, &place->shape))
        reject(e, "the shape %s does not broadcast to %s, which is what the subscript of `%s` selects",
               shape_string(e->context, &value->shape), shape_string(e->context, &place->shape),
               excerpt(e, place->source_expr->location));
    return value;
}

void write_place(Elaborator *e, const Place *place, Object *x, Value *mask) {
    Value *tensor = writable_tensor(e, place);
    build_store(&e->builder, tensor, place->indices, place->shape, mask,
                operand_for_place(e, place, x, tensor->dtype));
}

Object *snapshot(Elaborator *e, Object *x) {
    if (is_writable(x)) return value_object(e, read_whole(e, x));
    if (x->kind != OBJECT_TUPLE || is_constant(x)) return x;
    Objects items = {0};
    FOR_EACH(item, x->items) PUSH(e->context, items, snapshot(e, *item));
    Object *tuple = tuple_object(e, items);
    tuple->is_list = x->is_list;
    return tuple;
}

Object *give_storage(Elaborator *e, Object *x) {
    if (x->freshness == FRESH_NO) return x;
    if (e->in_fold) return value_object(e, x->value);
    Storage *storage = NEW(e->context, Storage);
    *storage = (Storage){.tensor = build_alloc(&e->builder, x->value->dtype, x->value->shape),
                         .binding = e->builder.location,
                         .contents = x->value};
    // A REMAP of the fill would only broadcast what the store broadcasts anyway.
    const Op *spread = defined_by(x->value, OP_REMAP);
    Value *fill = spread && is_scalar(spread->operands[0]) ? spread->operands[0] : x->value;
    if (x->freshness == FRESH_FILLED)
        storage->initializer = build_store_all(&e->builder, storage->tensor, fill);
    PUSH(e->context, e->storages, storage);
    return make_object(e, (Object){.kind = OBJECT_TENSOR, .value = storage->tensor, .storage = storage});
}

bool is_pinned(const Variable *variable) {
    const Object *x = variable->object;
    return x && is_writable(x) && !variable->is_borrowed && (x->storage->is_inout || x->storage->is_stored);
}

// The contents may be a read of earlier storage, which is already mapped.
static void remove_storage(const Storage *storage, Mapping *mapping) {
    Value *contents = mapped_value(mapping, storage->contents);
    if (!contents->name) contents->name = storage->tensor->name;
    FOR_EACH(read, storage->whole_reads) mapping_set(mapping, op_result(*read), contents);
    FOR_EACH(read, storage->indexed_reads) {
        (*read)->code = OP_GATHER;
        (*read)->operands[ACCESS_SOURCE] = contents;
    }
    if (storage->initializer) op_remove(storage->initializer);
}

// An `empty` outside the grids stays, so that a result that is never written is seen to be so.
void remove_unused_storage(Elaborator *e) {
    Mapping mapping = {.func = e->func};
    FOR_EACH(item, e->storages) {
        const Storage *storage = *item;
        if (!storage->is_stored && (storage->initializer || enclosing_op(storage->tensor->op, OP_GRID)))
            remove_storage(storage, &mapping);
    }
    if (mapping.values.count) block_apply_mapping(e->func->body, &mapping);
}
