// Reductions and scans, one digit of the layout at a time: in a thread, by shuffles, and through a buffer.
//
// Taking an axis's digits by rising stride joins only neighbouring runs, so a step need not commute. Every
// holder of a result combines the same operands in the same order, so all agree to the bit.
#include "codegen/gpu/emit/generator.h"
#include "support/integers.h"

#include <stdlib.h>
#include <string.h>

typedef enum Level { LEVEL_REGISTER, LEVEL_LANE, LEVEL_WARP, LEVEL_BLOCK } Level;

typedef struct Place {
    Level level;
    int count;
    int below; // the digit's weight in a register or thread number
    int order;
    bool done;
} Place;

// One value for each operand.
typedef Reg *Tuple;

typedef struct Fold {
    Generator *g;
    const Op *op;
    const Layout *layout;
    int arity, register_count, place_count;
    Place places[MAX_DIGITS + MAX_THREAD_DIGITS];
    Tuple *totals; // of the runs so far, at registers whose finished digits are 0
    // A scan's results so far, and what comes before each run if `has_prefix`.
    Tuple *results, *prefixes;
    Reg has_prefix;
    int64_t buffer_used;
    bool has_used_mailbox;
} Fold;

static Tuple combine(const Fold *f, Tuple earlier, Tuple later) {
    Generator *g = f->g;
    const Op *op = f->op;
    Tuple result = new_registers(g, f->arity);
    if (!op->block_count) {
        result[0] =
            emit_binary(&g->math, combine_fn(op->fold.combine), op_result(op)->dtype, earlier[0], later[0]);
        return result;
    }
    Block *block = op_body(op);
    for (int i = 0; i < 2 * f->arity; i++)
        bind_scalar(g, block->arguments[i], i < f->arity ? earlier[i] : later[i - f->arity]);
    for (const Op *step = block->first; step; step = step->next) {
        if (step->code != OP_MAP) continue;
        Reg arguments[3] = {0};
        for (int i = 0; i < step->operand_count; i++) arguments[i] = scalar_register(g, step->operands[i]);
        bind_scalar(g, op_result(step), generate_fn(g, step, arguments));
    }
    for (int i = 0; i < f->arity; i++) result[i] = scalar_register(g, block_yield(block)->operands[i]);
    return result;
}

static Tuple choose(const Fold *f, Reg condition, Tuple yes, Tuple no) {
    Tuple result = new_registers(f->g, f->arity);
    for (int i = 0; i < f->arity; i++) result[i] = emit_select(f->g->e, condition, yes[i], no[i]);
    return result;
}

static int representative(const Fold *f, int reg) {
    for (const Place *place = f->places; place < f->places + f->place_count; place++)
        if (place->done && place->level == LEVEL_REGISTER)
            reg -= reg / place->below % place->count * place->below;
    return reg;
}

// Puts `earlier` before what a run's prefix already has, where `applies`.
static void extend_prefix(Fold *f, int reg, Tuple earlier, Reg applies) {
    if (reg_equals(f->has_prefix, 0))
        f->prefixes[reg] = earlier;
    else
        f->prefixes[reg] =
            choose(f, applies, choose(f, f->has_prefix, combine(f, earlier, f->prefixes[reg]), earlier),
                   f->prefixes[reg]);
}

static void apply_prefixes(Fold *f) {
    if (reg_equals(f->has_prefix, 0)) return;
    for (int reg = 0; reg < f->register_count; reg++)
        f->results[reg] =
            choose(f, f->has_prefix, combine(f, f->prefixes[representative(f, reg)], f->results[reg]),
                   f->results[reg]);
    f->has_prefix = emit_bool(f->g->e, false);
}

static Tuple combine_tree(const Fold *f, Tuple *items, int stride, int count) {
    if (count == 1) return items[0];
    Tuple earlier = combine_tree(f, items, stride, count / 2);
    return combine(f, earlier,
                   combine_tree(f, items + (ptrdiff_t)(count / 2) * stride, stride, count - count / 2));
}

static void fold_registers(Fold *f, const Place *place) {
    if (f->results) apply_prefixes(f);
    Tuple *before = NEW_ARRAY(f->g->context, Tuple, f->register_count);
    for (int reg = 0; reg < f->register_count; reg++) {
        if (representative(f, reg) != reg || reg / place->below % place->count) continue;
        if (!f->results) f->totals[reg] = combine_tree(f, &f->totals[reg], place->below, place->count);
        for (int i = 1; i < place->count && f->results; i++) {
            int later = reg + i * place->below;
            before[later] = f->totals[reg];
            f->totals[reg] = combine(f, f->totals[reg], f->totals[later]);
        }
    }
    for (int reg = 0; reg < f->register_count && f->results; reg++)
        if (before[representative(f, reg)])
            f->results[reg] = combine(f, before[representative(f, reg)], f->results[reg]);
}

Reg shuffle_element(Generator *g, DType dtype, Reg x, int mask) {
    Reg words[2];
    int bits = 8 * dtype_bytes(dtype), count = pack_words(g, dtype, bits, 1, &x, words);
    for (int i = 0; i < count; i++)
        words[i] = g->vendor->shuffle_xor(g, emit_zext(g->e, words[i], type_int(g->e, 32)), mask);
    unpack_words(g, dtype, bits, 1, words, &x);
    return x;
}

static void fold_lanes(Fold *f, const Place *place) {
    Generator *g = f->g;
    Reg is_later = emit_compare_int(g->e, CMP_NE, emit_and_int(g->e, g->thread, place->below), 0);
    for (int reg = 0; reg < f->register_count; reg++) {
        if (representative(f, reg) != reg) continue;
        Tuple own = f->totals[reg], other = new_registers(g, f->arity);
        for (int i = 0; i < f->arity; i++)
            other[i] = shuffle_element(g, f->op->results[i]->dtype, own[i], place->below);
        if (f->results) extend_prefix(f, reg, other, is_later);
        f->totals[reg] = f->op->block_count
                             ? combine(f, choose(f, is_later, other, own), choose(f, is_later, own, other))
                             : combine(f, own, other);
    }
    f->has_prefix = emit_or(g->e, f->has_prefix, is_later);
}

// Where a thread's totals go when warps meet: `run` among `runs`, in group `group` of `groups`.
typedef struct Meeting {
    Sym *run, *group, *duplicate;
    int runs, groups;
    int blocks; // that each get a copy: a cluster, or just the own
} Meeting;

static Sym *digit_of(Generator *g, int below, int count) {
    return sym_simplify(
        sym_mod(sym_floor_div(thread_sym(g), sym_int(g->func, below)), sym_int(g->func, count)));
}

static Meeting plan_meeting(const Fold *f, const Place *first, const Place *end) {
    Generator *g = f->g;
    Sym *zero = sym_int(g->func, 0);
    Meeting m = {zero, zero, zero, 1, 1, first->level == LEVEL_BLOCK ? g->s->cluster : 1};
    for (const Place *place = first; place < end; m.runs *= place++->count)
        m.run = sym_add(m.run, sym_scale(digit_of(g, place->below, place->count), m.runs));
    for (int i = 0, below = 1; i < f->layout->thread_digit_count; below *= f->layout->threads[i++].count) {
        const Digit *digit = &f->layout->threads[i];
        const Place *place = f->places;
        while (place < end && (place->level == LEVEL_REGISTER || place->below != below)) place++;
        if (m.blocks == 1 && below >= g->s->total_threads) break;
        if (digit->axis == REPLICATED || place < first) {
            m.duplicate = sym_add(m.duplicate, digit_of(g, below, digit->count));
        } else if (place == end) {
            m.group = sym_add(m.group, sym_scale(digit_of(g, below, digit->count), m.groups));
            m.groups *= digit->count;
        }
    }
    return m;
}

// Writes every total, waits for the others, and gives each operand's address for this thread's group.
static Reg *meet(Fold *f, const Meeting *m) {
    Generator *g = f->g;
    Emitter *e = g->e;
    Reg *starts = new_registers(g, f->arity), group = generate_sym(g, sym_scale(m->group, m->runs), 32),
        run = generate_sym(g, m->run, 32);
    int64_t place_of_mailbox = buffer_of(fold_buffer(f->op))->mailbox, sent = 0;
    bool by_mail = m->blocks > 1 && place_of_mailbox && !g->s->walk.loops && !f->has_used_mailbox;
    Reg mailbox =
        by_mail ? emit_offset_int(e, scalar_register(g, fold_buffer(f->op)), place_of_mailbox) : NULL;
    f->has_used_mailbox |= by_mail;
    for (int i = 0; i < f->arity; i++) {
        int64_t bytes = dtype_bytes(f->op->results[i]->dtype), live = 0;
        for (int reg = 0; reg < f->register_count; reg++) live += representative(f, reg) == reg;
        starts[i] = emit_offset(e, emit_offset_int(e, scalar_register(g, fold_buffer(f->op)), f->buffer_used),
                                emit_mul_int(e, group, bytes));
        sent += live * m->groups * m->runs * bytes;
        f->buffer_used += round_up(live * m->groups * m->runs * bytes, 16);
    }
    REQUIRE(g->context, f->buffer_used <= buffer_of(fold_buffer(f->op))->bytes);
    Branch *branch = emit_if(e, generate_nonnegative(g, sym_scale(m->duplicate, -1)));
    for (int i = 0; i < f->arity; i++) {
        DType dtype = f->op->results[i]->dtype;
        Reg own = emit_offset(e, starts[i], emit_mul_int(e, run, dtype_bytes(dtype)));
        for (int64_t reg = 0, live = 0; reg < f->register_count; reg++) {
            if (representative(f, (int)reg) != reg) continue;
            Reg stored = emit_to_memory(e, dtype, f->totals[reg][i]),
                place = emit_offset_int(e, own, live++ * m->groups * m->runs * dtype_bytes(dtype));
            if (m->blocks == 1) emit_store(e, stored, place, ALIGNED(0));
            for (int rank = 0; rank < m->blocks && m->blocks > 1; rank++)
                g->vendor->store_in_block(g, stored, place, mailbox, rank);
        }
    }
    emit_end_if(e, branch, NULL);
    if (mailbox)
        g->vendor->await_mail(g, mailbox, sent);
    else if (m->blocks > 1)
        g->vendor->cluster_barrier(g);
    else
        g->vendor->barrier(g, false);
    return starts;
}

static Tuple *read_runs(const Fold *f, const Meeting *m, const Reg *starts, int64_t live) {
    Generator *g = f->g;
    Emitter *e = g->e;
    Tuple *runs = NEW_ARRAY(g->context, Tuple, m->runs);
    for (int run = 0; run < m->runs; run++) runs[run] = new_registers(g, f->arity);
    for (int i = 0; i < f->arity; i++) {
        DType dtype = f->op->results[i]->dtype;
        int bytes = dtype_bytes(dtype), width = bytes >= 4 ? (int)gcd_i64(m->runs, 16 / bytes) : 1;
        for (int run = 0; run < m->runs; run += width) {
            Reg pointer = emit_offset_int(e, starts[i], (live * m->groups * m->runs + run) * bytes);
            Reg stored = emit_load(e, memory_type_of(e, dtype, width > 1 ? width : 0), pointer,
                                   ALIGNED(width * bytes));
            for (int j = 0; j < width; j++)
                runs[run + j][i] =
                    emit_from_memory(e, dtype, width > 1 ? emit_extract(e, stored, j) : stored);
        }
    }
    return runs;
}

static void fold_warps(Fold *f, const Place *first, const Place *end) {
    Generator *g = f->g;
    Meeting m = plan_meeting(f, first, end);
    const Reg *starts = meet(f, &m);
    Reg is_later = generate_nonnegative(g, sym_offset(m.run, -1));
    for (int reg = 0, live = 0; reg < f->register_count; reg++) {
        if (representative(f, reg) != reg) continue;
        Tuple *runs = read_runs(f, &m, starts, live++);
        if (!f->results) {
            f->totals[reg] = combine_tree(f, runs, 1, m.runs);
            continue;
        }
        Tuple total = runs[0], before = total;
        for (int run = 1; run < m.runs; run++) {
            before = choose(f, generate_nonnegative(g, sym_offset(m.run, -run)), total, before);
            total = combine(f, total, runs[run]);
        }
        extend_prefix(f, reg, before, is_later);
        f->totals[reg] = total;
    }
    f->has_prefix = emit_or(g->e, f->has_prefix, is_later);
}

static int compare_places(const void *left, const void *right) {
    const Place *a = left, *b = right;
    return a->order != b->order ? a->order - b->order : a->below - b->below;
}

static void list_places(Fold *f, const Digit *digits, int count, bool are_threads) {
    bool in_order = f->op->code == OP_SCAN || !f->op->fold.commutes;
    for (int i = 0, below = 1; i < count; below *= digits[i++].count) {
        if (digits[i].axis == REPLICATED || !(f->op->fold.axes >> digits[i].axis & 1)) continue;
        Level level = !are_threads                     ? LEVEL_REGISTER
                      : below < f->g->s->lanes         ? LEVEL_LANE
                      : below < f->g->s->total_threads ? LEVEL_WARP
                                                       : LEVEL_BLOCK;
        f->places[f->place_count++] =
            (Place){level, digits[i].count, below, in_order ? digits[i].stride : (int)level, false};
    }
}

static void bind_results(const Fold *f, Value *const *results) {
    for (int i = 0; i < f->arity; i++) {
        const Layout *layout = results[i]->layout;
        int count = layout_register_count(layout), offsets[MAX_RANK];
        Reg *registers = new_registers(f->g, count);
        for (int reg = 0; reg < count; reg++) {
            layout_offsets(layout, reg, offsets);
            registers[reg] =
                (f->results ? f->results : f->totals)[max_i64(0, layout_find(f->layout, offsets))][i];
        }
        bind_value(f->g, results[i], registers);
    }
}

// `op` says how to combine, and `user` has the operands and results.
static void fold_digits(Generator *g, const Op *op, const Op *user, bool across_threads) {
    const Layout *layout = op->code == OP_REDUCE ? user->operands[0]->layout : op_result(op)->layout;
    Fold f = {
        g, op, layout, op->result_count, layout_register_count(layout), .has_prefix = emit_bool(g->e, false)};
    f.totals = NEW_ARRAY(g->context, Tuple, f.register_count);
    for (int reg = 0; reg < f.register_count; reg++) f.totals[reg] = new_registers(g, f.arity);
    for (int i = 0; i < f.arity; i++) {
        const Reg *registers = registers_in(g, user->operands[i], layout);
        for (int reg = 0; reg < f.register_count; reg++) f.totals[reg][i] = registers[reg];
    }
    if (op->code == OP_SCAN) {
        f.results =
            context_copy(g->context, (const void *)f.totals, (size_t)f.register_count * sizeof(Tuple));
        f.prefixes = NEW_ARRAY(g->context, Tuple, f.register_count);
    }
    list_places(&f, layout->registers, layout->register_digit_count, false);
    if (across_threads) list_places(&f, layout->threads, layout->thread_digit_count, true);
    qsort(f.places, (size_t)f.place_count, sizeof(Place), compare_places);
    for (Place *place = f.places, *last = f.places + f.place_count; place < last;) {
        Place *end = place + 1;
        while (place->level >= LEVEL_WARP && end < last && end->level == place->level) end++;
        if (place->level == LEVEL_REGISTER)
            fold_registers(&f, place);
        else if (place->level == LEVEL_LANE)
            fold_lanes(&f, place);
        else
            fold_warps(&f, place, end);
        while (place < end) place++->done = true;
    }
    if (f.results) apply_prefixes(&f);
    bind_results(&f, user->results);
}

void generate_fold(Generator *g, Op *op) { fold_digits(g, op, op, true); }
void generate_own_fold(Generator *g, Op *op) { fold_digits(g, op->machine.data, op, false); }
