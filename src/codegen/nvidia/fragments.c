// ldmatrix: a warp loads up to four 8-row pieces of a buffer straight into a matrix instruction's layout.
#include "codegen/nvidia/nvidia.h"

enum { PIECE_BITS = 128, LANE_DIGITS = 5, MOST_PIECES = 4 };

// Takes a digit of `count` from the low end of the first register digit that has one, at `stride` if given.
static bool take_registers(Layout *layout, int axis, int count, int stride, Digit *taken) {
    for (Digit *digit = layout->registers; digit < layout->registers + layout->register_digit_count;
         digit++) {
        if (digit->count % count || (stride && (digit->axis != axis || digit->stride != stride))) continue;
        *taken = (Digit){digit->axis, count, digit->stride};
        digit->count /= count;
        digit->stride *= count;
        return true;
    }
    return false;
}

// The layout of the rows whose addresses the lanes give. `pieces` become the steps from a piece to the next,
// in the order of an instruction's operand, so that no register has to move.
static int plan_rows(const Op *load, int along, int run, Layout *rows, Digit *pieces) {
    int inner = access_of(load)->inner_axis;
    const Digit across = {!along, 2, 8}, onward = {along, 2, 4 * run};
    const Digit wanted[] = {access_of(load)->is_right_factor ? onward : across, onward};
    *rows = *op_result(load)->layout;
    if (run > 1 && !take_registers(rows, along, run, 1, &(Digit){0})) return 0;
    int count = 1;
    for (int i = 0; i < LANE_DIGITS; i++) {
        Digit *digit = &rows->threads[i];
        if (i < 3)
            *digit = (Digit){!inner, 2, 1 << i};
        else if (count == i - 2 &&
                 (take_registers(rows, wanted[i - 3].axis, 2, wanted[i - 3].stride, digit) ||
                  take_registers(rows, 0, 2, 0, digit)))
            pieces[i - 3] = *digit, count *= 2;
        else
            *digit = (Digit){REPLICATED, 2, 0};
    }
    return count;
}

static bool is_wholly_wanted(Generator *g, const Op *op) {
    Addresses a = addresses_of(g, op);
    for (int reg = 0; reg < layout_register_count(a.layout); reg++)
        if (!reg_equals(wanted_at(g, &a, reg), 1)) return false;
    return true;
}

// The axis along which four lanes hold runs of a word each, with eight groups of them along the other; or -1.
static int quad_axis(const Layout *layout, int run) {
    int along = layout->threads[0].axis;
    if (layout->rank != 2 || layout->thread_digit_count < LANE_DIGITS || along == REPLICATED) return -1;
    Layout quads = quad_layout(along, run), lanes = *layout;
    lanes.thread_digit_count = LANE_DIGITS;
    return layout_matches(&lanes, &quads) ? along : -1;
}

bool load_fragments(Generator *g, const Op *op, Reg *results) {
    Value *tensor = access_source(op);
    const Layout *layout = op_result(op)->layout;
    const Access *access = access_of(op);
    int bits = element_bits(tensor), run = 32 / bits, inner = access->inner_axis;
    if (!buffer_of(tensor) || buffer_of(tensor)->in_scratch || bits < 8 || bits > 32 ||
        access->width * bits != PIECE_BITS || op->operand_count > ACCESS_FIRST_INDEX)
        return false;
    int along = quad_axis(layout, run);
    Layout rows;
    Digit pieces[2] = {0};
    int count = along == inner || (along >= 0 && bits == 16) ? plan_rows(op, along, run, &rows, pieces) : 0;
    if (!count || !is_wholly_wanted(g, op)) return false;

    Addresses a = addresses_in(g, tensor, tensor->shape.rank, op->machine.syms, &rows);
    const char *text = context_format(g->context,
                                      "ldmatrix.sync.aligned.m8n8.x%d%s.shared.b16 {%.*s}, [$%d];", count,
                                      along == inner ? "" : ".trans", 4 * count - 2, "$0, $1, $2, $3", count),
               *constraints = context_format(g->context, "%.*sr", 3 * count, "=r,=r,=r,=r,");
    Type word = type_int(g->e, 32), types[] = {word, word, word, word};
    for (int reg = 0; reg < layout_register_count(&rows); reg++) {
        Reg words[MOST_PIECES], elements[4];
        emit_asm_results(g->e, text, constraints, ASM_MEMORY | ASM_CONVERGENT, count, types, words,
                         REGS(shared_address(g, address_at(g, &a, reg))));
        for (int piece = 0, offsets[MAX_RANK]; piece < count; piece++) {
            layout_offsets(&rows, reg, offsets);
            for (int i = 0; i < 2; i++) offsets[pieces[i].axis] += (piece >> i & 1) * pieces[i].stride;
            unpack_words(g, tensor->dtype, bits, run, &words[piece], elements);
            for (int i = 0; i < run; i++, offsets[along]++)
                results[layout_find(layout, offsets)] = elements[i];
        }
    }
    return true;
}
