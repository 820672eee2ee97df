// A product while it is emitted.
#pragma once

#include "codegen/x86/emit/generator.h"

typedef struct Multiplication {
    Op *dot;
    const Product *product;
    Buffer *result;
    Type sum_type;
    Reg row_count, column_count, depth;
    Reg rows[MAX_ROWS];
    Reg row_addresses[MAX_ROWS]; // blocks
    Reg rounds;                  // blocks that run through a queue
    Reg rows_are_inside;         // blocks whose left side is copied only if they are not
    Reg skips_buffer;            // blocks that may: whether this one does
    Reg columns[MAX_COLUMNS];    // inner products
    Reg tables[MAX_COLUMNS];     // inner products that stage them
    Reg first_step, last_step;   // streams
    Reg steps[STREAMED_ROWS], rows_ahead[STREAMED_ROWS];
    bool is_rest; // of fewer than STREAMED_ROWS steps
} Multiplication;

static inline Point point_at(Reg first, Reg second, int axis, int lanes) {
    return (Point){.at = {first, second}, .axis = axis, .lanes = lanes};
}

static inline Reg count_of(Emitter *e, Reg length, int64_t unit) {
    return emit_udiv(e, emit_add_int(e, length, unit - 1), emit_i64(e, unit));
}

// Between unrolled steps, or LLVM would put all their loads first, and run out of registers.
static inline void finish_sums(Generator *g, int count, Reg *sums) {
    for (int i = 0; i < count; i++) sums[i] = emit_opaque(&g->math, sums[i], ASM_SIDE_EFFECTS);
}

Reg multiply_add(Generator *g, const Multiplication *m, Reg left, Reg right, Reg sum);
Reg with_addend(Generator *g, Op *dot, const Point *point, Reg sum);
void clamp_indices(Emitter *e, Reg first, Reg end, int count, Reg *indices);
void clear_sums(Generator *g, const Multiplication *m, int count, Reg *sums);

// product_sums.c
void enter_block(Generator *g, const Multiplication *m, Reg row, Reg column); // before its sums are written
void fetch_sums(Generator *g, const Multiplication *m, Reg row, Reg column, int rows, int vectors);
Reg can_skip_buffer(Generator *g, const Multiplication *m, Reg column); // NULL if no block can
void store_sums(Generator *g, const Multiplication *m, int count, const Point *points, const Reg *sums);
void store_finished(Generator *g, const Multiplication *m, Reg first_row, Reg end_row, Reg column);

// product_queues.c
Reg enqueue_round(Generator *g, Multiplication *m); // gives whether the queue must now be multiplied
Reg queued_round(Generator *g, Op *dot, Reg number);
Reg queued_depth(Generator *g, Reg round);
Reg queued_row(Generator *g, Reg round, Reg row);

// product_blocks.c
void fetch_right_side(Generator *g, const Multiplication *m, Reg row, Point first, Reg depth);
Reg row_of_zeros(Generator *g, const Multiplication *m);
Reg row_addresses(Generator *g, const Multiplication *m, Point point); // of the left side

void emit_blocks(Generator *g, Multiplication *m);
void emit_tiles(Generator *g, Multiplication *m);
void emit_stream(Generator *g, Multiplication *m);
void emit_inner_products(Generator *g, Multiplication *m);
