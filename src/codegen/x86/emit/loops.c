// Loops over the elements of a shape.
#include "codegen/x86/emit/generator.h"

Point origin(Generator *g, int axis) {
    Point point = {.axis = axis, .lanes = axis == NO_AXIS ? 0 : g->schedule->lanes};
    for (int i = 0; i < MAX_RANK; i++) point.at[i] = emit_i64(g->e, 0);
    return point;
}

Nest open_loops(Generator *g, const Shape *shape, unsigned axes, Point *point, int count, Reg *carried) {
    Emitter *e = g->e;
    Nest nest = {.known = g->known.count};
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!has_axis(axes, axis) || sym_equals(sym_simplify(shape->lengths[axis]), 1)) continue;
        Loop *loop =
            emit_for(e, emit_i64(e, 0), sym_reg(g, shape->lengths[axis]), emit_i64(e, 1), count, carried);
        nest.loops[nest.count++] = loop;
        point->at[axis] = loop_index(loop);
    }
    return nest;
}

void close_loops(Generator *g, const Nest *nest, Reg *carried) {
    for (int i = nest->count - 1; i >= 0; i--) emit_end_loop(g->e, nest->loops[i], carried);
    g->known.count = nest->known;
}

void sweep_range(Generator *g, Reg low, Reg high, Point point, const Sweep *sweep, int unroll,
                 bool is_masked) {
    Emitter *e = g->e;
    int known = g->known.count;
    Loop *loop =
        emit_for(e, low, high, emit_i64(e, (int64_t)unroll * point.lanes), sweep->count, sweep->carried);
    if (is_masked) point.mask = tail_mask(g, emit_sub(e, high, loop_index(loop)), point.lanes);
    if (sweep->widens) point.lanes *= unroll, unroll = 1;
    for (int slot = 0; slot < unroll; slot++) {
        point.at[point.axis] = emit_add_int(e, loop_index(loop), (int64_t)slot * point.lanes);
        if (slot)
            g->follower = (Follower){point.at[point.axis], loop_index(loop), (int64_t)slot * point.lanes};
        sweep->body(g, &point, slot, sweep->carried, sweep->data);
    }
    emit_end_loop(e, loop, sweep->carried);
    g->known.count = known;
}

// Each run starts from 0, so that no term meets a sum far larger than itself. The runs add up as doubles.
static void add_in_runs(Generator *g, Reg low, Reg high, Point point, const Sweep *sweep, int unroll) {
    Emitter *e = g->e;
    Type single = sweep->carried[0]->type;
    int64_t length = (int64_t)RUN_STEPS * unroll * point.lanes;
    Reg total = emit_float_resize(e, sweep->carried[0], type_float(e, 64));
    Loop *runs = emit_for(e, low, high, emit_i64(e, length), 1, &total);
    Sweep run = *sweep;
    run.carried = NEW_ARRAY(g->func->context, Reg, sweep->count);
    for (int i = 0; i < sweep->count; i++) run.carried[i] = emit_bits(e, single, 0);
    sweep_range(g, loop_index(runs), emit_smin(e, emit_add_int(e, loop_index(runs), length), high), point,
                &run, unroll, false);
    for (int i = sweep->count - 1; i; i--)
        run.carried[i / 2] = emit_add(e, run.carried[i / 2], run.carried[i]);
    total = emit_add(e, total, emit_float_resize(e, run.carried[0], total->type));
    emit_end_loop(e, runs, &total);
    sweep->carried[0] = emit_float_resize(e, total, single);
}

void sweep_steps(Generator *g, Reg low, Reg high, Point point, const Sweep *sweep, int unroll) {
    if (sweep->adds_in_runs)
        add_in_runs(g, low, high, point, sweep, unroll);
    else
        sweep_range(g, low, high, point, sweep, unroll, false);
}

void sweep_axis(Generator *g, Sym *length, Point point, const Sweep *sweep) {
    if (point.axis == NO_AXIS) {
        sweep->body(g, &point, 0, sweep->carried, sweep->data);
        return;
    }
    int unroll = sweep->unroll ? sweep->unroll : 1;
    int64_t step = (int64_t)unroll * point.lanes;
    Reg end = emit_length(g, length), whole = emit_i64(g->e, 0);
    bool is_exact = prove_multiple(length, step);
    if (is_exact || sym_capacity(length) > step) {
        whole = is_exact ? end : emit_and_int(g->e, end, -step);
        sweep_steps(g, emit_i64(g->e, 0), whole, point, sweep, unroll);
    }
    if (!is_exact) sweep_range(g, whole, end, point, sweep, 1, !prove_multiple(length, point.lanes));
}

void sweep_between(Generator *g, Reg low, Reg high, bool is_whole, Point point, const Sweep *sweep) {
    Emitter *e = g->e;
    Reg whole = is_whole ? high : emit_add(e, low, emit_and_int(e, emit_sub(e, high, low), -point.lanes));
    sweep_range(g, low, whole, point, sweep, 1, false);
    if (!is_whole) sweep_range(g, whole, high, point, sweep, 1, true);
}
