// What a kernel tells the host: failed asserts, and print records (runtime/print.h).
#include "codegen/gpu/emit/generator.h"
#include "runtime/print.h"

void generate_assert(Generator *g, Op *op) {
    Emitter *e = g->e;
    const OpList *asserts = &g->s->program->asserts;
    int index = 0;
    while (asserts->items[index]->message != op->message ||
           asserts->items[index]->location.offset != op->location.offset)
        index++;
    Reg fault = kernel_parameter(g, (KernelArgument){.kind = ARGUMENT_FAULT});
    emit_masked_store(e, emit_i32(e, index + 1), fault, emit_not(e, scalar_register(g, op->operands[0])),
                      (Memory){.order = ORDER_RELAXED, .scope = g->vendor->device_scope});
}

static Reg put_word(Emitter *e, Reg place, Reg word) {
    emit_store(e, word, place, ALIGNED(8));
    return emit_offset_int(e, place, 8);
}

static Reg put_elements(Generator *g, Value *buffer, Sym *const *lengths, int axis, Reg source, Reg place) {
    Emitter *e = g->e;
    DType dtype = buffer->dtype;
    if (axis == buffer->shape.rank)
        return put_word(
            e, place,
            emit_to_word(
                e, dtype,
                emit_from_memory(e, dtype, emit_load(e, memory_type_of(e, dtype, 0), source, ALIGNED(0)))));
    Loop *loop = emit_for(e, emit_i32(e, 0), generate_sym(g, sym_simplify(lengths[axis]), 32), emit_i32(e, 1),
                          1, &place);
    enter_scope(g);
    place = put_elements(
        g, buffer, lengths, axis + 1,
        emit_offset(e, source,
                    emit_mul_int(e, loop_index(loop), buffer->strides[axis]->constant * dtype_bytes(dtype))),
        place);
    leave_scope(g);
    emit_end_loop(e, loop, &place);
    return place;
}

static Sym *record_words(Func *func, const Op *op) {
    Sym *words = sym_int(func, 1), *const *lengths = op->machine.syms;
    for (int i = 0; i < op->operand_count; i++) {
        Sym *elements = sym_int(func, 1);
        for (int axis = 0; axis < op->operands[i]->shape.rank; axis++)
            elements = sym_mul(elements, *lengths++);
        words = sym_offset(sym_add(words, elements), op->operands[i]->shape.rank);
    }
    return sym_simplify(words);
}

void generate_print(Generator *g, Op *op) {
    Emitter *e = g->e;
    Reg buffer = kernel_parameter(g, (KernelArgument){.kind = ARGUMENT_PRINT}),
        words = generate_sym(g, record_words(g->func, op), 64);
    Branch *is_first = emit_if(e, emit_compare_int(e, CMP_EQ, g->thread, 0));
    enter_scope(g);
    Reg start = emit_atomic_update(e, UPDATE_ADD, emit_offset_int(e, buffer, offsetof(PrintBuffer, used)),
                                   words, (Memory){.scope = g->vendor->device_scope});
    Reg capacity =
        emit_load(e, words->type, emit_offset_int(e, buffer, offsetof(PrintBuffer, capacity)), ALIGNED(8));
    Branch *fits = emit_if(e, emit_compare(e, CMP_ULE, emit_add(e, start, words), capacity));
    Reg place =
        emit_offset(e, emit_offset_int(e, buffer, offsetof(PrintBuffer, words)), emit_mul_int(e, start, 8));
    place = put_word(e, place, emit_i64(e, *(const int *)op->machine.data));
    Sym *const *lengths = op->machine.syms;
    for (int i = 0; i < op->operand_count; lengths += op->operands[i++]->shape.rank) {
        Value *x = op->operands[i];
        for (int axis = 0; axis < x->shape.rank; axis++)
            place = put_word(e, place, generate_sym(g, sym_simplify(lengths[axis]), 64));
        place = is_tensor(x) ? put_elements(g, x, lengths, 0, scalar_register(g, x), place)
                             : put_word(e, place, emit_to_word(e, x->dtype, scalar_register(g, x)));
    }
    emit_end_if(e, fits, NULL);
    leave_scope(g);
    emit_end_if(e, is_first, NULL);
}
