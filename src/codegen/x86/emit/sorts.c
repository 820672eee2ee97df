// Sorts rows of i64, largest first.
//
// A short row counts the keys above each one. A long one takes a radix sort, which skips the low halves if
// they are in order already, as the places that passes/sorts.c packs there are.
#include "codegen/x86/emit/generator.h"

enum { KEY_BYTES = 8, DIGITS = 8, DIGIT_VALUES = 256, COUNT_BYTES = 4 };

typedef struct Row {
    Reg keys; // which may be overwritten
    Reg sorted, length;
} Row;

static Reg key_address(Emitter *e, Reg keys, Reg i) {
    return emit_offset(e, keys, emit_mul_int(e, i, KEY_BYTES));
}

static Reg load_keys(Emitter *e, Reg keys, Reg i, int lanes) {
    return emit_load(e, type_of(e, DT_I64, lanes), key_address(e, keys, i), ALIGNED(KEY_BYTES));
}

static void store_keys(Emitter *e, Reg value, Reg keys, Reg i) {
    emit_store(e, value, key_address(e, keys, i), ALIGNED(KEY_BYTES));
}

static Loop *count_to(Emitter *e, Reg end, int64_t step, int count, Reg *carried) {
    return emit_for(e, emit_i64(e, 0), end, emit_i64(e, step), count, carried);
}

// Equal keys land on the first of their places, and the rest are then filled from it.
static void sort_by_counting(Generator *g, const Row *row) {
    Emitter *e = g->e;
    int lanes = g->schedule->lanes;
    Loop *vectors = count_to(e, row->length, lanes, 0, NULL);
    store_keys(e, emit_int(e, type_of(e, DT_I64, lanes), INT64_MAX), row->sorted, loop_index(vectors));
    emit_end_loop(e, vectors, NULL);

    vectors = count_to(e, row->length, lanes, 0, NULL);
    Reg first = loop_index(vectors), own = load_keys(e, row->keys, first, lanes),
        above = emit_int(e, own->type, 0);
    Loop *others = count_to(e, row->length, 1, 1, &above);
    Reg is_above = emit_compare(e, CMP_GT, load_keys(e, row->keys, loop_index(others), 0), own);
    above = emit_sub(e, above, emit_sext(e, is_above, own->type));
    emit_end_loop(e, others, &above);
    store_keys(e, above, stack_space(g), emit_i64(e, 0));
    Loop *each = count_to(e, emit_smin(e, emit_sub(e, row->length, first), emit_i64(e, lanes)), 1, 0, NULL);
    store_keys(e, load_keys(e, row->keys, emit_add(e, first, loop_index(each)), 0), row->sorted,
               load_keys(e, stack_space(g), loop_index(each), 0));
    emit_end_loop(e, each, NULL);
    emit_end_loop(e, vectors, NULL);

    Reg least = emit_i64(e, INT64_MAX);
    each = count_to(e, row->length, 1, 1, &least);
    least = emit_smin(e, least, load_keys(e, row->sorted, loop_index(each), 0));
    store_keys(e, least, row->sorted, loop_index(each));
    emit_end_loop(e, each, &least);
}

// Adds 1 to the count of a key's digit, and gives the earlier count. Counts lie as [value][digit].
static Reg count_digit(Emitter *e, Reg counts, Reg key, Reg digit) {
    Reg rising = emit_xor_int(e, key, INT64_MAX);
    Reg value = emit_and_int(e, emit_lshr(e, rising, emit_mul_int(e, digit, 8)), DIGIT_VALUES - 1);
    Reg address = emit_offset(e, emit_offset(e, counts, emit_mul_int(e, digit, COUNT_BYTES)),
                              emit_mul_int(e, value, (int64_t)DIGITS * COUNT_BYTES));
    Reg earlier = emit_load(e, type_int(e, 32), address, ALIGNED(COUNT_BYTES));
    emit_store(e, emit_add_int(e, earlier, 1), address, ALIGNED(COUNT_BYTES));
    return emit_zext(e, earlier, type_int(e, 64));
}

// Each count becomes the sum of those before it, or else 0.
static void rewrite_counts(Emitter *e, Reg counts, bool sums) {
    Reg total = emit_int(e, type_of(e, DT_I32, DIGITS), 0);
    Loop *loop = count_to(e, emit_i64(e, (int64_t)DIGIT_VALUES * DIGITS * COUNT_BYTES),
                          (int64_t)DIGITS * COUNT_BYTES, 1, &total);
    Reg address = emit_offset(e, counts, loop_index(loop)), before = total;
    if (sums) total = emit_add(e, total, emit_load(e, total->type, address, ALIGNED(COUNT_BYTES)));
    emit_store(e, before, address, ALIGNED(COUNT_BYTES));
    emit_end_loop(e, loop, &total);
}

static void count_half(Emitter *e, Reg counts, Reg key, int first_digit) {
    for (int digit = 0; digit < DIGITS / 2; digit++)
        count_digit(e, counts, key, emit_i64(e, first_digit + digit));
}

static void sort_by_digits(Generator *g, const Row *row) {
    Emitter *e = g->e;
    Reg counts = emit_alloca(e, (int64_t)DIGIT_VALUES * DIGITS * COUNT_BYTES, CACHE_LINE, 0);
    rewrite_counts(e, counts, false);
    Reg carried[] = {emit_bool(e, true), emit_i32(e, -1)}, *is_in_order = &carried[0],
        *last_low = &carried[1];
    Loop *each = count_to(e, row->length, 1, 2, carried);
    Reg key = load_keys(e, row->keys, loop_index(each), 0), low = emit_trunc(e, key, type_int(e, 32));
    store_keys(e, key, row->sorted, loop_index(each));
    count_half(e, counts, key, DIGITS / 2);
    *is_in_order = emit_and(e, *is_in_order, emit_compare(e, CMP_ULE, low, *last_low));
    *last_low = low;
    emit_end_loop(e, each, carried);
    each = count_to(e, emit_select(e, *is_in_order, emit_i64(e, 0), row->length), 1, 0, NULL);
    count_half(e, counts, load_keys(e, row->keys, loop_index(each), 0), 0);
    emit_end_loop(e, each, NULL);
    rewrite_counts(e, counts, true);

    Reg places[] = {row->sorted, row->keys};
    Reg first_digit = emit_select(e, *is_in_order, emit_i64(e, DIGITS / 2), emit_i64(e, 0));
    Loop *digits = emit_for(e, first_digit, emit_i64(e, DIGITS), emit_i64(e, 1), 2, places);
    each = count_to(e, row->length, 1, 0, NULL);
    key = load_keys(e, places[0], loop_index(each), 0);
    store_keys(e, key, places[1], count_digit(e, counts, key, loop_index(digits)));
    emit_end_loop(e, each, NULL);
    emit_end_loop(e, digits, (Reg[]){places[1], places[0]});
}

void emit_sort(Generator *g, Op *sort) {
    Emitter *e = g->e;
    const Shape *shape = loop_shape(sort);
    int axis = sort->sort.axis, short_row = g->schedule->lanes * g->schedule->lanes;
    Point point = origin(g, NO_AXIS);
    Nest nest = open_loops(g, shape, axes_but(axis), &point, 0, NULL);
    Row row = {buffer_address(g, buffer_of(g, sort->operands[0]), point.at),
               buffer_address(g, buffer_of(g, op_result(sort)), point.at),
               emit_length(g, shape->lengths[axis])};
    Branch *branch = emit_if(e, emit_compare_int(e, CMP_LE, row.length, short_row));
    sort_by_counting(g, &row);
    emit_else(e, branch, 0, NULL);
    if (sym_capacity(shape->lengths[axis]) > short_row) sort_by_digits(g, &row);
    emit_end_if(e, branch, NULL);
    close_loops(g, &nest, NULL);
}
