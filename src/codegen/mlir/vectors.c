// Builds and takes apart vectors, structs and arrays.
#include "codegen/mlir/internal.h"

Reg emit_splat(Emitter *e, Reg x, int lanes) {
    if (!lanes || x->type->lanes) return x;
    if (x->is_constant) return emit_bits(e, type_vector(e, x->type, lanes), x->bits);
    Reg first = emit_insert(e, emit_undef(e, type_vector(e, x->type, lanes)), 0, x);
    return emit_shuffle(e, first, NULL, lanes, NEW_ARRAY(e->context, int, lanes));
}

Reg emit_vector(Emitter *e, int count, const Reg *elements) {
    bool all_equal = true;
    for (int i = 1; i < count; i++) all_equal &= elements[i] == elements[0];
    if (all_equal) return emit_splat(e, elements[0], count);
    Reg vector = emit_undef(e, type_vector(e, elements[0]->type, count));
    for (int i = 0; i < count; i++) vector = emit_insert(e, vector, i, elements[i]);
    return vector;
}

static Type member_type(Emitter *e, Type aggregate, int index) {
    REQUIRE(e->context, index >= 0 && index < (aggregate->lanes ? aggregate->lanes : aggregate->count));
    return aggregate->kind == TYPE_STRUCT ? aggregate->fields[index] : aggregate->element;
}

static MlirAttribute position(Emitter *e, int64_t index) { return mlirDenseI64ArrayGet(e->mlir, 1, &index); }

Reg emit_extract(Emitter *e, Reg aggregate, int index) {
    Type type = member_type(e, aggregate->type, index);
    if (aggregate->type->lanes) return emit_extract_at(e, aggregate, emit_i32(e, index));
    return add_operation(e, &(OpSpec){.name = "llvm.extractvalue",
                                      .result = type,
                                      OPERANDS(aggregate),
                                      .attributes = {{"position", position(e, index)}}});
}

Reg emit_insert(Emitter *e, Reg aggregate, int index, Reg x) {
    REQUIRE(e->context, x->type == member_type(e, aggregate->type, index));
    if (aggregate->type->lanes) return emit_insert_at(e, aggregate, emit_i32(e, index), x);
    return add_operation(e, &(OpSpec){.name = "llvm.insertvalue",
                                      .result = aggregate->type,
                                      OPERANDS(aggregate, x),
                                      .attributes = {{"position", position(e, index)}}});
}

Reg emit_extract_at(Emitter *e, Reg vector, Reg index) {
    Type element = vector->type->element;
    if (vector->is_constant) return emit_bits(e, element, vector->bits);
    return add_operation(
        e, &(OpSpec){.name = "llvm.extractelement", .result = element, OPERANDS(vector, index)});
}

Reg emit_insert_at(Emitter *e, Reg vector, Reg index, Reg x) {
    return add_operation(
        e, &(OpSpec){.name = "llvm.insertelement", .result = vector->type, OPERANDS(vector, x, index)});
}

Reg emit_shuffle(Emitter *e, Reg a, Reg b, int count, const int *lanes) {
    Type result = type_vector(e, a->type, count);
    if (a->is_constant && (!b || b == a)) return emit_bits(e, result, a->bits);
    if (!b) b = emit_undef(e, a->type);
    REQUIRE(e->context, a->type == b->type && a->type->lanes > 0 && count > 0);
    return add_operation(e, &(OpSpec){.name = "llvm.shufflevector",
                                      .result = result,
                                      OPERANDS(a, b),
                                      .attributes = {{"mask", i32_array_attribute(e, count, lanes)}}});
}

static const int *consecutive(Emitter *e, int first, int count) {
    int *lanes = NEW_ARRAY(e->context, int, count);
    for (int i = 0; i < count; i++) lanes[i] = first + i;
    return lanes;
}

Reg emit_slice(Emitter *e, Reg vector, int first, int count) {
    if (first == 0 && count == vector->type->lanes) return vector;
    return emit_shuffle(e, vector, NULL, count, consecutive(e, first, count));
}

Reg emit_concat(Emitter *e, Reg low, Reg high) {
    int count = 2 * low->type->lanes;
    return emit_shuffle(e, low, high, count, consecutive(e, 0, count));
}
