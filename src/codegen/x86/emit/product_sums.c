// Where the finished blocks of a packed product go: see schedule/accumulators.c.
#include "codegen/x86/emit/products.h"

static const Accumulation *accumulation_of(Generator *g, const Multiplication *m) {
    return &step_of(g->schedule, m->dot)->accumulation;
}

static void shift_if(Generator *g, Reg condition, Value *value, Reg row, Reg column) {
    Reg zero = emit_i64(g->e, 0);
    shift_buffer(
        g, buffer_of(g, value),
        (Reg[]){emit_select(g->e, condition, row, zero), emit_select(g->e, condition, column, zero)});
}

// The place of the first block stays in L1, and stands in for any block whose own place would only cost a
// trip to memory: one that is read to be discarded, and one that is written only to be stored.
void enter_block(Generator *g, const Multiplication *m, Reg row, Reg column) {
    const Accumulation *accumulation = accumulation_of(g, m);
    if (accumulation->sum) shift_if(g, g->is_fresh, accumulation->sum, row, column);
    if (!accumulation->stored_alone) return;
    Reg is_last = is_last_round(g, accumulation->loops);
    shift_if(g, is_last, op_result(m->dot), row, column);
    shift_if(g, is_last, accumulation->stored_alone, row, column);
}

void fetch_sums(Generator *g, const Multiplication *m, Reg row, Reg column, int rows, int vectors) {
    const Accumulation *accumulation = accumulation_of(g, m);
    if (accumulation->stored_alone && (reg_equals(g->is_fresh, 1) || m->skips_buffer)) return;
    Reg address = buffer_address(g, m->result, (Reg[]){row, column});
    if (accumulation->stored_alone && accumulation->loops.count) {
        Buffer *earlier = buffer_of(g, op_body(accumulation->loops.items[0])->arguments[0]);
        address = emit_select(g->e, g->is_fresh, address, buffer_address(g, earlier, (Reg[]){row, column}));
    }
    int64_t row_bytes = m->result->strides[0] * dtype_bytes(m->result->value->dtype);
    for (int i = 0; i < rows; i++)
        for (int byte = 0; byte < 4 * g->schedule->lanes * vectors; byte += CACHE_LINE)
            emit_prefetch(g, emit_offset_int(g->e, address, i * row_bytes + byte), false);
}

Reg can_skip_buffer(Generator *g, const Multiplication *m, Reg column) {
    Emitter *e = g->e;
    const Product *product = m->product;
    if (!accumulation_of(g, m)->skips_buffer) return NULL;
    Reg is_whole =
        emit_and(e, emit_compare(e, CMP_LE, emit_add_int(e, m->rows[0], product->rows), m->row_count),
                 emit_compare(e, CMP_LE, emit_add_int(e, column, (int64_t)product->columns * product->lanes),
                              m->column_count));
    return emit_and(e, is_whole, emit_and(e, g->is_fresh, is_last_round(g, accumulation_of(g, m)->loops)));
}

void store_sums(Generator *g, const Multiplication *m, int count, const Point *points, const Reg *sums) {
    const Accumulation *accumulation = accumulation_of(g, m);
    int known = g->known.count;
    Reg is_fresh = g->is_fresh;
    g->is_fresh = emit_bool(g->e, true);
    for (int i = 0; i < count; i++) {
        give_element(g, accumulation->stored_alone, &points[i], with_addend(g, m->dot, &points[i], sums[i]));
        emit_vector_store(g, accumulation->store, &points[i]);
    }
    g->is_fresh = is_fresh;
    g->known.count = known;
}

void store_finished(Generator *g, const Multiplication *m, Reg first_row, Reg end_row, Reg column) {
    Emitter *e = g->e;
    const Accumulation *accumulation = accumulation_of(g, m);
    if (!accumulation->store) return;
    Reg is_last = is_last_round(g, accumulation->loops);
    Branch *branch =
        emit_if(e, m->skips_buffer ? emit_and(e, is_last, emit_not(e, m->skips_buffer)) : is_last);
    emit_block_store(g, accumulation->store, first_row, end_row, column,
                     (int64_t)m->product->columns * m->product->lanes);
    emit_end_if(e, branch, NULL);
}
