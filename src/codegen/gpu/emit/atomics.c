// Atomics. An ordered one is a relaxed one between fences; barriers extend that to the rest of the block.
#include "codegen/gpu/emit/generator.h"

static Reg as_bits(Generator *g, DType dtype, Reg x) {
    return emit_reinterpret(g->e, emit_to_memory(g->e, dtype, x), type_int(g->e, 8 * dtype_bytes(dtype)));
}

static Reg from_bits(Generator *g, DType dtype, Reg bits) {
    return emit_from_memory(g->e, dtype, emit_reinterpret(g->e, bits, memory_type_of(g->e, dtype, 0)));
}

static Reg update_by_retrying(Generator *g, Fn fn, DType dtype, Reg pointer, Reg value, Memory memory) {
    Emitter *e = g->e;
    DType wide = dtype_wide(dtype);
    Reg seen = emit_load(e, type_int(e, 8 * dtype_bytes(dtype)), pointer, memory);
    Loop *loop = emit_loop(e, 1, &seen);
    Reg earlier = emit_convert(&g->math, from_bits(g, dtype, seen), dtype, wide);
    Reg desired = emit_convert(
        &g->math, emit_binary(&g->math, fn, wide, earlier, emit_convert(&g->math, value, dtype, wide)), wide,
        dtype);
    Reg found = emit_compare_exchange(e, pointer, seen, as_bits(g, dtype, desired), memory);
    emit_break_if(e, loop, emit_compare(e, CMP_EQ, found, seen), &found);
    emit_end_loop(e, loop, &found);
    return found;
}

// Gives the earlier bits.
static Reg perform(Generator *g, AtomicKind kind, DType dtype, Reg pointer, Reg value, Reg expected) {
    Emitter *e = g->e;
    Memory memory = {.align = dtype_bytes(dtype), .order = ORDER_RELAXED, .scope = g->vendor->device_scope};
    Reg bits = as_bits(g, dtype, value);
    bool is_integer = dtype_is_integer(dtype) && dtype_bits(dtype) >= 8, is_signed = dtype_is_signed(dtype);
    switch (kind) {
    case ATOMIC_LOAD: return emit_load(e, bits->type, pointer, memory);
    case ATOMIC_STORE: emit_store(e, bits, pointer, memory); return emit_int(e, bits->type, 0);
    case ATOMIC_CAS: return emit_compare_exchange(e, pointer, as_bits(g, dtype, expected), bits, memory);
    case ATOMIC_SWAP: return emit_atomic_update(e, UPDATE_SWAP, pointer, bits, memory);
    case ATOMIC_AND: return emit_atomic_update(e, UPDATE_AND, pointer, bits, memory);
    case ATOMIC_OR: return emit_atomic_update(e, UPDATE_OR, pointer, bits, memory);
    case ATOMIC_XOR: return emit_atomic_update(e, UPDATE_XOR, pointer, bits, memory);
    case ATOMIC_MIN:
        return is_integer
                   ? emit_atomic_update(e, is_signed ? UPDATE_SMIN : UPDATE_UMIN, pointer, bits, memory)
                   : update_by_retrying(g, FN_MIN, dtype, pointer, value, memory);
    case ATOMIC_MAX:
        return is_integer
                   ? emit_atomic_update(e, is_signed ? UPDATE_SMAX : UPDATE_UMAX, pointer, bits, memory)
                   : update_by_retrying(g, FN_MAX, dtype, pointer, value, memory);
    default: break;
    }
    Type type = is_integer                                              ? bits->type
                : dtype == DT_BF16                                      ? type_bfloat(e)
                : dtype == DT_F16 || dtype == DT_F32 || dtype == DT_F64 ? type_float(e, dtype_bits(dtype))
                                                                        : NULL;
    if (!type) return update_by_retrying(g, FN_ADD, dtype, pointer, value, memory);
    return emit_reinterpret(
        e, emit_atomic_update(e, UPDATE_ADD, pointer, emit_reinterpret(e, bits, type), memory), bits->type);
}

void generate_atomic(Generator *g, Op *op) {
    Emitter *e = g->e;
    const Access *access = access_of(op);
    Addresses a = addresses_of(g, op);
    DType dtype = a.tensor->dtype;
    int count = layout_register_count(a.layout);
    const Reg *values = registers_in(g, access_value(op), a.layout);
    const Reg *expected =
        access->atomic == ATOMIC_CAS ? registers_in(g, op->operands[ACCESS_FIRST_INDEX], a.layout) : values;
    Reg *results = new_registers(g, count), owner = is_first_holder(g, a.layout);
    for (int reg = 0; reg < count; reg++) {
        Reg pointer = address_at(g, &a, reg);
        Branch *branch = emit_if(e, emit_and(e, owner, wanted_at(g, &a, reg)));
        if (access->ordered && access->atomic != ATOMIC_LOAD)
            emit_fence(e, ORDER_ACQUIRE_RELEASE, g->vendor->device_scope);
        Reg earlier = perform(g, access->atomic, dtype, pointer, values[reg], expected[reg]);
        if (access->ordered && access->atomic != ATOMIC_STORE)
            emit_fence(e, ORDER_ACQUIRE_RELEASE, g->vendor->device_scope);
        emit_else(e, branch, 1, &earlier);
        earlier = emit_int(e, earlier->type, 0);
        emit_end_if(e, branch, &earlier);
        results[reg] = from_bits(g, dtype, earlier);
    }
    bind_value(g, op_result(op), results);
}
