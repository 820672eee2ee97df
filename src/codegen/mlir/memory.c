// Addresses, loads, stores and atomics.
#include "codegen/mlir/internal.h"

// The numbers of the LLVM dialect's AtomicOrdering and AtomicBinOp.
static const int orderings[] = {[ORDER_NONE] = 0,    [ORDER_RELAXED] = 2,         [ORDER_ACQUIRE] = 4,
                                [ORDER_RELEASE] = 5, [ORDER_ACQUIRE_RELEASE] = 6, [ORDER_SEQUENTIAL] = 7};
static const int updates[] = {[UPDATE_SWAP] = 0, [UPDATE_ADD] = 1,  [UPDATE_AND] = 3,
                              [UPDATE_OR] = 5,   [UPDATE_XOR] = 6,  [UPDATE_SMAX] = 7,
                              [UPDATE_SMIN] = 8, [UPDATE_UMAX] = 9, [UPDATE_UMIN] = 10};
enum { FLOAT_ADD_UPDATE = 11 };

static MlirAttribute ordering(Emitter *e, Ordering order) { return int_attribute(e, 64, orderings[order]); }

static MlirAttribute alignment(Emitter *e, int bits, Memory memory, Type type) {
    return int_attribute(e, bits, memory.align ? memory.align : type->bits > 8 ? type->bits / 8 : 1);
}

Reg emit_offset(Emitter *e, Reg pointer, Reg bytes) {
    REQUIRE(e->context, pointer->type->kind == TYPE_POINTER && bytes->type->kind == TYPE_INT);
    int lanes = pointer->type->lanes ? pointer->type->lanes : bytes->type->lanes;
    if (reg_equals(bytes, 0)) return emit_splat(e, pointer, lanes);
    const int32_t dynamic_index = INT32_MIN;
    return add_operation(
        e, &(OpSpec){.name = "llvm.getelementptr",
                     .result = type_vector(e, pointer->type, lanes),
                     OPERANDS(pointer, bytes),
                     .attributes = {{"rawConstantIndices", i32_array_attribute(e, 1, &dynamic_index)},
                                    {"elem_type", mlirTypeAttrGet(type_handle(type_int(e, 8)))}}});
}

Reg emit_offset_int(Emitter *e, Reg pointer, int64_t bytes) {
    return emit_offset(e, pointer, emit_i64(e, bytes));
}

static Reg load_or_store(Emitter *e, const char *name, Type result, Type type, int count, const Reg *operands,
                         Memory memory) {
    REQUIRE(e->context, operands[count - 1]->type->kind == TYPE_POINTER);
    MlirAttribute order = memory.order ? ordering(e, memory.order) : mlirAttributeGetNull();
    return add_operation(
        e, &(OpSpec){.name = name,
                     .result = result,
                     .count = count,
                     .operands = operands,
                     .attributes = {{"alignment", alignment(e, 64, memory, type)},
                                    {"volatile_", flag_attribute(e, memory.is_volatile)},
                                    {"nontemporal", flag_attribute(e, memory.nontemporal)},
                                    {"invariant", flag_attribute(e, memory.invariant && result)},
                                    {"ordering", order},
                                    {"syncscope", string_attribute(e, memory.scope)}}});
}

Reg emit_load(Emitter *e, Type type, Reg pointer, Memory memory) {
    return load_or_store(e, "llvm.load", type, type, REGS(pointer), memory);
}

void emit_store(Emitter *e, Reg value, Reg pointer, Memory memory) {
    load_or_store(e, "llvm.store", NULL, value->type, REGS(value, pointer), memory);
}

Reg emit_masked_load(Emitter *e, Reg pointer, Reg mask, Reg fill, Memory memory) {
    bool gathers = pointer->type->lanes > 0;
    mask = emit_splat(e, mask, pointer->type->lanes);
    fill = emit_splat(e, fill, mask->type->lanes);
    if (reg_equals(mask, 0)) return fill;
    if (reg_equals(mask, 1) && !gathers) return emit_load(e, fill->type, pointer, memory);
    if (mask->type->lanes)
        return add_operation(e,
                             &(OpSpec){.name = gathers ? "llvm.intr.masked.gather" : "llvm.intr.masked.load",
                                       .result = fill->type,
                                       OPERANDS(pointer, mask, fill),
                                       .attributes = {{"alignment", alignment(e, 32, memory, fill->type)}}});
    Branch *branch = emit_if(e, mask);
    emit_else(e, branch, REGS(emit_load(e, fill->type, pointer, memory)));
    emit_end_if(e, branch, &fill);
    return fill;
}

void emit_masked_store(Emitter *e, Reg value, Reg pointer, Reg mask, Memory memory) {
    bool scatters = pointer->type->lanes > 0;
    mask = emit_splat(e, mask, pointer->type->lanes);
    value = emit_splat(e, value, mask->type->lanes);
    if (reg_equals(mask, 0)) return;
    if (reg_equals(mask, 1) && !scatters) {
        emit_store(e, value, pointer, memory);
    } else if (mask->type->lanes) {
        add_operation(e, &(OpSpec){.name = scatters ? "llvm.intr.masked.scatter" : "llvm.intr.masked.store",
                                   OPERANDS(value, pointer, mask),
                                   .attributes = {{"alignment", alignment(e, 32, memory, value->type)}}});
    } else {
        Branch *branch = emit_if(e, mask);
        emit_store(e, value, pointer, memory);
        emit_end_if(e, branch, NULL);
    }
}

Reg emit_atomic_update(Emitter *e, Update update, Reg pointer, Reg value, Memory memory) {
    int kind = update == UPDATE_ADD && value->type->kind != TYPE_INT ? FLOAT_ADD_UPDATE : updates[update];
    if (!memory.align) memory.align = value->type->bits / 8 * (value->type->lanes ? value->type->lanes : 1);
    return add_operation(
        e, &(OpSpec){.name = "llvm.atomicrmw",
                     .result = value->type,
                     OPERANDS(pointer, value),
                     .attributes = {{"bin_op", int_attribute(e, 64, kind)},
                                    {"ordering", ordering(e, memory.order ? memory.order : ORDER_RELAXED)},
                                    {"syncscope", string_attribute(e, memory.scope)},
                                    {"alignment", alignment(e, 64, memory, value->type)}}});
}

Reg emit_compare_exchange(Emitter *e, Reg pointer, Reg expected, Reg desired, Memory memory) {
    Type bits = type_int(e, expected->type->bits);
    Ordering success = memory.order ? memory.order : ORDER_RELAXED;
    Ordering failure = success == ORDER_ACQUIRE_RELEASE ? ORDER_ACQUIRE
                       : success == ORDER_RELEASE       ? ORDER_RELAXED
                                                        : success;
    Reg pair = add_operation(
        e, &(OpSpec){.name = "llvm.cmpxchg",
                     .result = type_struct(e, 2, (Type[]){bits, type_int(e, 1)}),
                     OPERANDS(pointer, emit_bitcast(e, expected, bits), emit_bitcast(e, desired, bits)),
                     .attributes = {{"success_ordering", ordering(e, success)},
                                    {"failure_ordering", ordering(e, failure)},
                                    {"syncscope", string_attribute(e, memory.scope)},
                                    {"alignment", alignment(e, 64, memory, bits)}}});
    return emit_bitcast(e, emit_extract(e, pair, 0), expected->type);
}

void emit_fence(Emitter *e, Ordering order, const char *scope) {
    add_operation(e, &(OpSpec){.name = "llvm.fence",
                               .attributes = {{"ordering", ordering(e, order)},
                                              {"syncscope", string_attribute(e, scope)}}});
}

Reg emit_alloca(Emitter *e, int64_t bytes, int align, int space) {
    Type storage = type_array(e, type_int(e, 8), (int)bytes);
    OpSpec spec = {.name = "llvm.alloca",
                   .result = type_pointer(e, space),
                   OPERANDS(emit_i32(e, 1)),
                   .attributes = {{"alignment", int_attribute(e, 64, align)},
                                  {"elem_type", mlirTypeAttrGet(type_handle(storage))}}};
    return wrap_value(e, spec.result,
                      mlirOperationGetResult(create_operation(e, e->function->constants, &spec), 0));
}
