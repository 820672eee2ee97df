// Counts into a table of the thread's own, which reaches the tensor once for each run of tasks: see
// schedule/atomics.c.
#include "codegen/x86/emit/generator.h"

static Reg table_of(Generator *g, Op *atomic) {
    return emit_offset(g->e, g->scratch, sym_reg(g, step_of(g->schedule, atomic)->offset));
}

void add_to_tally(Generator *g, Op *atomic, Place place, Reg value) {
    place.base = table_of(g, atomic);
    Reg address = place_address(g, &place, access_source(atomic)->dtype);
    emit_store(g->e, emit_add(g->e, emit_load(g->e, value->type, address, ALIGNED(1)), value), address,
               ALIGNED(1));
}

static Loop *over_entries(Generator *g, Value *tensor) {
    Reg bytes =
        emit_mul_int(g->e, emit_length(g, shape_size(g->func, &tensor->shape)), dtype_bytes(tensor->dtype));
    return emit_for(g->e, emit_i64(g->e, 0), bytes, emit_i64(g->e, dtype_bytes(tensor->dtype)), 0, NULL);
}

void clear_tallies(Generator *g) {
    FOR_EACH(atomic, g->schedule->tallies) {
        Value *tensor = access_source(*atomic);
        Loop *loop = over_entries(g, tensor);
        emit_store(g->e, emit_scalar(g->e, tensor->dtype, 0),
                   emit_offset(g->e, table_of(g, *atomic), loop_index(loop)), ALIGNED(1));
        emit_end_loop(g->e, loop, NULL);
    }
}

void hand_in_tallies(Generator *g) {
    Emitter *e = g->e;
    FOR_EACH(atomic, g->schedule->tallies) {
        Value *tensor = access_source(*atomic);
        Reg base = reg_of(g, tensor);
        Loop *loop = over_entries(g, tensor);
        Reg count = emit_load(e, type_of(e, tensor->dtype, 0),
                              emit_offset(e, table_of(g, *atomic), loop_index(loop)), ALIGNED(1));
        Branch *branch = emit_if(e, emit_compare_int(e, CMP_NE, count, 0));
        emit_atomic_update(e, UPDATE_ADD, emit_offset(e, base, loop_index(loop)), count,
                           (Memory){.order = ORDER_RELAXED});
        emit_end_if(e, branch, NULL);
        emit_end_loop(e, loop, NULL);
    }
}
