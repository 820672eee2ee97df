// Interned types and constants.
//
// A constant belongs to no function. It becomes an operation only when a function first uses it, so the many
// that fold away cost nothing.
#include "codegen/mlir/internal.h"

#include <math.h>
#include <string.h>

typedef struct InternedType {
    struct TypeInfo info;
    Map constants; // by their bits
    Reg zero, undef;
} InternedType;

// A Reg with no `handle` is one of these.
typedef struct FloatingValue {
    struct RegInfo info;
    const char *op, *attribute_name; // no `op` for a constant that has only its bits so far
    MlirAttribute attribute;
    Function *function; // that `value` is in
    MlirValue value;
} FloatingValue;

static const void *key_of(uint64_t bits) {
    const void *key;
    memcpy((void *)&key, &bits, sizeof key);
    return key;
}

// Types

static MlirType scalar_handle(Emitter *e, TypeKind kind, int bits, int space) {
    if (kind == TYPE_INT) return mlirIntegerTypeGet(e->mlir, (unsigned)bits);
    if (kind == TYPE_POINTER) return mlirLLVMPointerTypeGet(e->mlir, (unsigned)space);
    if (kind == TYPE_BFLOAT) return mlirBF16TypeGet(e->mlir);
    REQUIRE(e->context, kind == TYPE_FLOAT && (bits == 16 || bits == 32 || bits == 64));
    return bits == 16   ? mlirF16TypeGet(e->mlir)
           : bits == 32 ? mlirF32TypeGet(e->mlir)
                        : mlirF64TypeGet(e->mlir);
}

static Type simple_type(Emitter *e, TypeKind kind, int bits, int space, int lanes) {
    const void *key = key_of((uint64_t)lanes << 40 | (uint64_t)space << 24 | (uint64_t)bits << 8 | kind << 4);
    InternedType *type = map_get(&e->simple_types, key);
    if (type) return &type->info;
    type = NEW(e->context, InternedType);
    Type element = lanes ? simple_type(e, kind, bits, space, 0) : &type->info;
    MlirType handle = lanes ? mlirVectorTypeGet(1, (int64_t[]){lanes}, type_handle(element))
                            : scalar_handle(e, kind, bits, space);
    type->info = (struct TypeInfo){
        .kind = kind, .bits = bits, .lanes = lanes, .space = space, .element = element, .handle = handle.ptr};
    map_put(e->context, &e->simple_types, key, type);
    return &type->info;
}

Type type_int(Emitter *e, int bits) { return simple_type(e, TYPE_INT, bits, 0, 0); }
Type type_float(Emitter *e, int bits) { return simple_type(e, TYPE_FLOAT, bits, 0, 0); }
Type type_bfloat(Emitter *e) { return simple_type(e, TYPE_BFLOAT, 16, 0, 0); }
Type type_pointer(Emitter *e, int space) { return simple_type(e, TYPE_POINTER, 64, space, 0); }

Type type_vector(Emitter *e, Type element, int lanes) {
    if (element->lanes == lanes) return element;
    return simple_type(e, element->kind, element->bits, element->space, lanes);
}

static Type aggregate_type(Emitter *e, struct TypeInfo info) {
    FOR_EACH(known, e->aggregate_types)
        if ((*known)->handle == info.handle) return *known;
    InternedType *type = NEW(e->context, InternedType);
    type->info = info;
    if (info.fields)
        type->info.fields = context_copy(e->context, info.fields, sizeof(Type) * (size_t)info.count);
    PUSH(e->context, e->aggregate_types, &type->info);
    return &type->info;
}

Type type_struct(Emitter *e, int count, const Type *fields) {
    MlirType *handles = NEW_ARRAY(e->context, MlirType, count);
    for (int i = 0; i < count; i++) handles[i] = type_handle(fields[i]);
    MlirType handle = mlirLLVMStructTypeLiteralGet(e->mlir, count, handles, false);
    return aggregate_type(
        e, (struct TypeInfo){.kind = TYPE_STRUCT, .count = count, .fields = fields, .handle = handle.ptr});
}

Type type_array(Emitter *e, Type element, int count) {
    MlirType handle = mlirLLVMArrayTypeGet(type_handle(element), (unsigned)count);
    return aggregate_type(
        e, (struct TypeInfo){.kind = TYPE_ARRAY, .element = element, .count = count, .handle = handle.ptr});
}

// Constants

Reg floating_value(Emitter *e, Type type, const char *op, const char *attribute, MlirAttribute value) {
    FloatingValue *floating = NEW(e->context, FloatingValue);
    *floating = (FloatingValue){.info.type = type, .op = op, .attribute_name = attribute, .attribute = value};
    return &floating->info;
}

Reg emit_bits(Emitter *e, Type type, uint64_t bits) {
    InternedType *interned = (InternedType *)type;
    if (type->bits < 64) bits &= ((uint64_t)1 << type->bits) - 1;
    Reg known = bits ? map_get(&interned->constants, key_of(bits)) : interned->zero;
    if (known) return known;
    FloatingValue *constant = NEW(e->context, FloatingValue);
    constant->info = (struct RegInfo){.type = type, .is_constant = true, .bits = bits};
    if (bits)
        map_put(e->context, &interned->constants, key_of(bits), constant);
    else
        interned->zero = &constant->info;
    return &constant->info;
}

Reg emit_int(Emitter *e, Type type, int64_t value) {
    REQUIRE(e->context, type->kind == TYPE_INT);
    return emit_bits(e, type, (uint64_t)value);
}

Reg emit_float(Emitter *e, Type type, double value) {
    REQUIRE(e->context, type->kind == TYPE_FLOAT && type->bits >= 32);
    float narrow = (float)value;
    uint64_t bits = 0;
    memcpy(&bits, type->bits == 32 ? (const void *)&narrow : &value, (size_t)type->bits / 8);
    return emit_bits(e, type, bits);
}

Reg emit_bool(Emitter *e, bool value) { return emit_bits(e, type_int(e, 1), value); }
Reg emit_i32(Emitter *e, int64_t value) { return emit_int(e, type_int(e, 32), value); }
Reg emit_i64(Emitter *e, int64_t value) { return emit_int(e, type_int(e, 64), value); }

Reg emit_undef(Emitter *e, Type type) {
    InternedType *interned = (InternedType *)type;
    if (!interned->undef)
        interned->undef = floating_value(e, type, "llvm.mlir.undef", NULL, mlirAttributeGetNull());
    return interned->undef;
}

Reg emit_lanes(Emitter *e, Type vector, const uint64_t *bits) {
    Type integer = type_vector(e, type_int(e, vector->bits), vector->lanes);
    MlirAttribute *lanes = NEW_ARRAY(e->context, MlirAttribute, vector->lanes);
    bool all_equal = true;
    for (int i = 0; i < vector->lanes; i++) {
        lanes[i] = int_attribute(e, vector->bits, (int64_t)bits[i]);
        all_equal &= bits[i] == bits[0];
    }
    if (all_equal) return emit_bits(e, vector, bits[0]);
    MlirAttribute dense = mlirDenseElementsAttrGet(type_handle(integer), vector->lanes, lanes);
    return emit_bitcast(e, floating_value(e, integer, "llvm.mlir.constant", "value", dense), vector);
}

bool reg_constant(Reg x, int64_t *value) {
    if (!x->is_constant || x->type->kind != TYPE_INT || x->type->bits > 64) return false;
    int unused = x->type->bits == 1 ? 0 : 64 - x->type->bits;
    *value = (int64_t)(x->bits << unused) >> unused;
    return true;
}

bool reg_equals(Reg x, int64_t value) {
    int64_t actual;
    return reg_constant(x, &actual) && actual == value;
}

// Null for what an attribute cannot be trusted to keep bit for bit: 16-bit floats and NaNs.
static MlirAttribute element_attribute(Emitter *e, Type element, uint64_t bits) {
    if (element->kind == TYPE_INT) return int_attribute(e, element->bits, (int64_t)bits);
    float narrow;
    double wide;
    memcpy(&narrow, &bits, sizeof narrow);
    memcpy(&wide, &bits, sizeof wide);
    double value = element->bits == 32 ? narrow : wide;
    if (element->bits == 16 || isnan(value)) return mlirAttributeGetNull();
    return mlirFloatAttrDoubleGet(e->mlir, type_handle(element), value);
}

static MlirOperation create_constant(Emitter *e, Reg x) {
    MlirBlock block = e->function->constants;
    if (x->type->kind >= TYPE_POINTER) {
        REQUIRE(e->context, x->bits == 0);
        return create_operation(e, block, &(OpSpec){.name = "llvm.mlir.zero", .result = x->type});
    }
    MlirAttribute value = element_attribute(e, x->type->element, x->bits);
    if (mlirAttributeIsNull(value)) {
        Reg bits = emit_bits(e, type_vector(e, type_int(e, x->type->bits), x->type->lanes), x->bits);
        return create_operation(e, block,
                                &(OpSpec){.name = "llvm.bitcast", .result = x->type, OPERANDS(bits)});
    }
    if (x->type->lanes) value = mlirDenseElementsAttrSplatGet(type_handle(x->type), value);
    return create_operation(
        e, block,
        &(OpSpec){.name = "llvm.mlir.constant", .result = x->type, .attributes = {{"value", value}}});
}

MlirValue value_handle(Emitter *e, Reg x) {
    REQUIRE(e->context, x);
    if (x->handle) return (MlirValue){x->handle};
    FloatingValue *floating = (FloatingValue *)x;
    if (floating->function == e->function) return floating->value;
    OpSpec spec = {.name = floating->op,
                   .result = x->type,
                   .attributes = {{floating->attribute_name, floating->attribute}}};
    MlirOperation op =
        floating->op ? create_operation(e, e->function->constants, &spec) : create_constant(e, x);
    floating->function = e->function;
    floating->value = mlirOperationGetResult(op, 0);
    return floating->value;
}
