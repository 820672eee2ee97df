// Atomics, prints and asserts, one element at a time.
#include "codegen/x86/emit/generator.h"

Fn atomic_fn(AtomicKind kind) { return kind == ATOMIC_ADD ? FN_ADD : kind == ATOMIC_MIN ? FN_MIN : FN_MAX; }

// Floats have no atomic arithmetic, so they retry a compare-and-exchange.
static Reg update_float(Generator *g, Fn fn, DType dtype, Reg address, Reg value, Memory memory) {
    Emitter *e = g->e;
    DType wide = dtype_wide(dtype);
    Type bits = type_int(e, value->type->bits);
    Reg seen = emit_load(e, bits, address, (Memory){.order = ORDER_RELAXED});
    Loop *loop = emit_loop(e, 1, &seen);
    Reg old = emit_convert(&g->math, emit_bitcast(e, seen, value->type), dtype, wide);
    Reg next = emit_convert(&g->math,
                            emit_binary(&g->math, fn, wide, old, emit_convert(&g->math, value, dtype, wide)),
                            wide, dtype);
    Reg found = emit_compare_exchange(e, address, seen, emit_bitcast(e, next, bits), memory);
    emit_break_if(e, loop, emit_compare(e, CMP_EQ, found, seen), &found);
    emit_end_loop(e, loop, &found);
    return emit_bitcast(e, found, value->type);
}

static Reg apply_atomic(Generator *g, Op *op, const Point *point, Reg address, Reg value) {
    Emitter *e = g->e;
    DType dtype = access_source(op)->dtype;
    AtomicKind kind = op->access.atomic;
    Ordering order = kind == ATOMIC_LOAD    ? ORDER_ACQUIRE
                     : kind == ATOMIC_STORE ? ORDER_RELEASE
                                            : ORDER_ACQUIRE_RELEASE;
    Memory memory = {.order = op->access.ordered ? order : ORDER_RELAXED};
    if (kind <= ATOMIC_MAX && dtype_is_float(dtype))
        return update_float(g, atomic_fn(kind), dtype, address, value, memory);
    bool is_signed = dtype_is_signed(dtype);
    const Update updates[] = {[ATOMIC_ADD] = dtype == DT_BOOL ? UPDATE_OR : UPDATE_ADD,
                              [ATOMIC_MIN] = is_signed ? UPDATE_SMIN : UPDATE_UMIN,
                              [ATOMIC_MAX] = is_signed ? UPDATE_SMAX : UPDATE_UMAX,
                              [ATOMIC_AND] = UPDATE_AND,
                              [ATOMIC_OR] = UPDATE_OR,
                              [ATOMIC_XOR] = UPDATE_XOR,
                              [ATOMIC_SWAP] = UPDATE_SWAP};
    switch (kind) {
    case ATOMIC_LOAD: return emit_load(e, value->type, address, memory);
    case ATOMIC_STORE: emit_store(e, value, address, memory); return emit_bits(e, value->type, 0);
    case ATOMIC_CAS: {
        Reg expected = emit_to_memory(e, dtype, element(g, op->operands[op->operand_count - 1], point));
        return emit_compare_exchange(e, address, expected, value, memory);
    }
    default: return emit_atomic_update(e, updates[kind], address, value, memory);
    }
}

void emit_atomic(Generator *g, Op *atomic) {
    Emitter *e = g->e;
    DType dtype = access_source(atomic)->dtype;
    Point point = origin(g, NO_AXIS);
    bool is_tallied = step_of(g->schedule, atomic)->is_tallied;
    if (long_axes_of(&atomic->access.shape) && !is_tallied)
        add_miss(g->func->context, &g->kernel->misses, atomic->location,
                 "these atomics go one element at a time",
                 "if there are many, give each iteration a result of its own, and combine those afterwards");
    Nest nest = open_loops(g, &atomic->access.shape, ~0u, &point, 0, NULL);
    Reg value = emit_to_memory(e, dtype, element(g, access_value(atomic), &point));
    Place place = locate(g, atomic, &point);
    Branch *branch = emit_if(e, place.valid);
    if (is_tallied) {
        add_to_tally(g, atomic, place, value);
        emit_end_if(e, branch, NULL);
        close_loops(g, &nest, NULL);
        return;
    }
    Reg earlier = apply_atomic(g, atomic, &point, place_address(g, &place, dtype), value);
    emit_else(e, branch, 1, &earlier);
    earlier = emit_bits(e, value->type, 0);
    emit_end_if(e, branch, &earlier);
    earlier = emit_from_memory(e, dtype, earlier);
    if (atomic->result_count && is_tile(op_result(atomic)))
        write_buffer(g, buffer_of(g, op_result(atomic)), &point, earlier);
    else if (atomic->result_count)
        set_reg(g, op_result(atomic), earlier);
    close_loops(g, &nest, NULL);
}

static Reg append_word(Emitter *e, Reg cursor, Reg word) {
    emit_store(e, word, cursor, ALIGNED(8));
    return emit_offset_int(e, cursor, sizeof(uint64_t));
}

void emit_print(Generator *g, Op *print) {
    Emitter *e = g->e;
    Reg record = emit_offset(e, g->scratch, sym_reg(g, step_of(g->schedule, print)->offset));
    Reg cursor = append_word(e, record, emit_i64(e, g->program->prints.count));
    PUSH(g->func->context, g->program->prints, print);
    for (int i = 0; i < print->operand_count; i++) {
        Value *value = print->operands[i];
        for (int axis = 0; axis < value->shape.rank; axis++)
            cursor = append_word(e, cursor, emit_length(g, value->shape.lengths[axis]));
        Point point = origin(g, NO_AXIS);
        Nest nest = open_loops(g, &value->shape, ~0u, &point, 1, &cursor);
        cursor = append_word(e, cursor, emit_to_word(e, value->dtype, element(g, value, &point)));
        close_loops(g, &nest, &cursor);
    }
    emit_call_pointer(e, kernel_slot(g, (KernelArgument){.kind = ARGUMENT_PRINT}), NULL,
                      REGS(g->slots, record));
}

// The first failure is the one that is kept.
void emit_assert(Generator *g, Op *assertion) {
    Emitter *e = g->e;
    if (!g->func->options->debug) return;
    PUSH(g->func->context, g->program->asserts, assertion);
    Branch *branch = emit_if(e, emit_not(e, reg_of(g, assertion->operands[0])));
    Reg fault = kernel_slot(g, (KernelArgument){.kind = ARGUMENT_FAULT});
    emit_compare_exchange(e, fault, emit_i32(e, 0), emit_i32(e, g->program->asserts.count), ALIGNED(4));
    emit_end_if(e, branch, NULL);
}
