// The rounds of a product that wait to be multiplied together: see schedule/accumulators.c.
//
// Each round packs its right side after those before it, and lists its depth and the address of each of its
// left rows. A row that does not exist points at zeros.
#include "codegen/x86/emit/products.h"

enum { WORD = sizeof(int64_t) };
enum { WAITING, TOTAL_DEPTH, HAS_SUMS, HEADER_WORDS };

static const Queue *queue_of(Generator *g, Op *dot) { return &step_of(g->schedule, dot)->accumulation.queue; }

static Reg word_address(Generator *g, Op *dot, int word) {
    Reg start = emit_offset(g->e, g->scratch, sym_reg(g, step_of(g->schedule, dot)->offset));
    return emit_offset_int(g->e, start, (int64_t)word * WORD);
}

static Reg read_word(Generator *g, Reg address) {
    return emit_load(g->e, type_int(g->e, 64), address, ALIGNED(WORD));
}

static void write_header(Generator *g, Op *dot, Reg waiting, Reg depth) {
    emit_store(g->e, waiting, word_address(g, dot, WAITING), ALIGNED(WORD));
    emit_store(g->e, depth, word_address(g, dot, TOTAL_DEPTH), ALIGNED(WORD));
}

void empty_queue(Generator *g, Op *dot, bool has_sums) {
    write_header(g, dot, emit_i64(g->e, 0), emit_i64(g->e, 0));
    emit_store(g->e, emit_i64(g->e, has_sums), word_address(g, dot, HAS_SUMS), ALIGNED(WORD));
}

void shift_to_queue_end(Generator *g, Op *dot, int side) {
    Reg zero = emit_i64(g->e, 0), back = emit_neg(g->e, read_word(g, word_address(g, dot, TOTAL_DEPTH)));
    shift_buffer(g, buffer_of(g, dot->operands[side]),
                 side == LEFT ? (Reg[]){zero, back} : (Reg[]){back, zero});
}

// A round's list of rows. Its depth is the word before.
Reg queued_round(Generator *g, Op *dot, Reg number) {
    _Static_assert((HEADER_WORDS + 1) * WORD <= CACHE_LINE, "the header and the first depth share a line");
    return emit_offset(g->e, word_address(g, dot, CACHE_LINE / WORD),
                       emit_mul_int(g->e, number, queue_of(g, dot)->round_bytes));
}

Reg queued_depth(Generator *g, Reg round) { return read_word(g, emit_offset_int(g->e, round, -WORD)); }

Reg queued_row(Generator *g, Reg round, Reg row) {
    return emit_load(g->e, g->scratch->type, emit_offset(g->e, round, emit_mul_int(g->e, row, WORD)),
                     ALIGNED(WORD));
}

typedef struct Listing {
    const Multiplication *m;
    Reg round;
} Listing;

static void list_rows(Generator *g, const Point *point, int slot, Reg *carried, void *data) {
    (void)slot, (void)carried;
    const Listing *listing = data;
    Reg place = emit_offset(g->e, listing->round, emit_mul_int(g->e, point->at[0], WORD));
    emit_store(g->e, emit_splat(g->e, row_addresses(g, listing->m, *point), point->lanes), place,
               ALIGNED(WORD));
}

Reg enqueue_round(Generator *g, Multiplication *m) {
    Emitter *e = g->e;
    Op *dot = m->dot;
    const Queue *queue = queue_of(g, dot);
    Reg number = read_word(g, word_address(g, dot, WAITING)), round = queued_round(g, dot, number);
    if (queue->holds_left) shift_to_queue_end(g, dot, LEFT);
    Point point = origin(g, 0);
    // AVX2 would pack the masks of two registers of addresses into one, and unpack them again.
    Op *load = defined_by(dot->operands[LEFT], OP_LOAD);
    if (!g->is_wide && !(load && step_of(g->schedule, load)->has_flat_rows)) point.lanes /= 2;
    sweep_axis(g, op_result(dot)->shape.lengths[0], point,
               &(Sweep){.body = list_rows, .data = &(Listing){m, round}});
    emit_store(e, emit_splat(e, row_of_zeros(g, m), ROWS_PAST_QUEUE),
               emit_offset(e, round, emit_mul_int(e, m->row_count, WORD)), ALIGNED(WORD));
    emit_store(e, m->depth, emit_offset_int(e, round, -WORD), ALIGNED(WORD));

    Reg depth = padded_depth(e, m->depth, m->product->group);
    Reg total = emit_add(e, read_word(g, word_address(g, dot, TOTAL_DEPTH)), depth);
    m->rounds = emit_add_int(e, number, 1);
    write_header(g, dot, m->rounds, total);
    g->is_fresh = emit_compare_int(e, CMP_EQ, read_word(g, word_address(g, dot, HAS_SUMS)), 0);
    Reg is_full = emit_or(e, emit_compare_int(e, CMP_EQ, m->rounds, QUEUED_ROUNDS),
                          emit_compare_int(e, CMP_GT, emit_add(e, total, depth), queue->depth));
    return emit_or(e, is_full, is_last_round(g, step_of(g->schedule, dot)->accumulation.loops));
}
