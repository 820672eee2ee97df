// Sorts integers by a bitonic network that is written out, with every comparator pointing the same way.
//
// A stage pairs each element with the one at its place xor a pattern. Each bit of a place belongs to a digit
// of the layout, so the partner is in another register, in another lane, or across a buffer.
#include "codegen/gpu/emit/generator.h"
#include "support/integers.h"

typedef struct Pairing {
    int register_pattern, thread_pattern; // of a place, and of a thread's number
    int top;                              // the bit of a place that tells the later of two partners
    Reg is_later;                         // if that bit is a thread's
} Pairing;

static Pairing pair_up(Generator *g, const Layout *layout, int axis, int pattern) {
    Pairing stage = {pattern, 0, 1 << floor_log2(pattern), NULL};
    for (int i = 0, below = 1; i < layout->thread_digit_count; below *= layout->threads[i++].count) {
        const Digit *digit = &layout->threads[i];
        REQUIRE(g->context, digit->count == 2 && (digit->axis != axis || is_power_of_two(digit->stride)));
        if (digit->axis != axis || !(pattern & digit->stride)) continue;
        stage.register_pattern ^= digit->stride;
        stage.thread_pattern |= below;
        if (digit->stride == stage.top)
            stage.is_later = emit_compare_int(g->e, CMP_NE, emit_and_int(g->e, g->thread, below), 0);
    }
    return stage;
}

// The registers of the thread whose number differs by `pattern`.
static const Reg *registers_of_partner(Generator *g, Op *op, const Reg *keys, int count, int pattern) {
    if (!pattern) return keys;
    Emitter *e = g->e;
    DType dtype = op_result(op)->dtype;
    Reg *theirs = new_registers(g, count);
    if (pattern < g->s->lanes) {
        for (int reg = 0; reg < count; reg++) theirs[reg] = shuffle_element(g, dtype, keys[reg], pattern);
        return theirs;
    }
    int64_t bytes = dtype_bytes(dtype), row = bytes * g->role->threads;
    Reg buffer = scalar_register(g, fold_buffer(op));
    Reg own = emit_offset(e, buffer, emit_mul_int(e, g->thread, bytes)),
        other = emit_offset(e, buffer, emit_mul_int(e, emit_xor(e, g->thread, emit_i32(e, pattern)), bytes));
    for (int reg = 0; reg < count; reg++)
        emit_store(e, keys[reg], emit_offset_int(e, own, reg * row), ALIGNED(0));
    generate_barrier(g, op);
    for (int reg = 0; reg < count; reg++)
        theirs[reg] = emit_load(e, keys[reg]->type, emit_offset_int(e, other, reg * row), ALIGNED(0));
    generate_barrier(g, op);
    return theirs;
}

static Reg *compare_and_swap(Generator *g, Op *op, const Reg *keys, int pattern) {
    Emitter *e = g->e;
    const Layout *layout = op_result(op)->layout;
    int axis = op->sort.axis, count = layout_register_count(layout), offsets[MAX_RANK];
    Pairing stage = pair_up(g, layout, axis, pattern);
    const Reg *theirs = registers_of_partner(g, op, keys, count, stage.thread_pattern);
    Reg *next = new_registers(g, count);
    for (int reg = 0; reg < count; reg++) {
        if (next[reg]) continue;
        layout_offsets(layout, reg, offsets);
        Reg is_later = stage.is_later ? stage.is_later : emit_bool(e, offsets[axis] & stage.top);
        offsets[axis] ^= stage.register_pattern;
        int partner = layout_find(layout, offsets);
        next[reg] = keys[reg];
        if (partner < 0) continue; // past the end
        Reg stays = emit_xor(
            e, emit_compare(e, op->sort.descending ? CMP_GT : CMP_LT, keys[reg], theirs[partner]), is_later);
        next[reg] = emit_select(e, stays, keys[reg], theirs[partner]);
        if (!stage.thread_pattern) next[partner] = emit_select(e, stays, keys[partner], keys[reg]);
    }
    return next;
}

void generate_sort(Generator *g, Op *op) {
    Value *sorted = op_result(op);
    Reg *keys = registers_in(g, op->operands[0], sorted->layout);
    for (int run = 1; run < extent_of(sorted, op->sort.axis); run *= 2) {
        keys = compare_and_swap(g, op, keys, 2 * run - 1);
        for (int distance = run / 2; distance; distance /= 2) keys = compare_and_swap(g, op, keys, distance);
    }
    bind_value(g, sorted, keys);
}
