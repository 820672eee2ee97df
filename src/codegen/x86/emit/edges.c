// Spares the middle of a row the checks that only its ends need, as in a stencil.
//
// Hoisting notes each index that steps along the row and may leave its tensor. Between the places where the
// last of those enters and the first leaves, vectors are read and written with no mask.
#include "codegen/x86/emit/generator.h"

enum { MOST_EDGES = 256, FAR_BITS = 50 };

static Reg first_place_from(Generator *g, Reg distance, int64_t slope) {
    return emit_binary(&g->math, FN_CEIL_DIV, DT_I64, distance, emit_i64(g->e, slope));
}

void note_edges(Generator *g, Op *access, const Point *point) {
    Emitter *e = g->e;
    Interior *interior = &g->interior;
    if (!interior->is_open || !is_access(access) || point->axis == NO_AXIS) return;
    const Shape *shape = &access_source(access)->shape;
    for (int i = 0; i < shape->rank && interior->edges.count < MOST_EDGES; i++) {
        int64_t slope, far = (int64_t)1 << FAR_BITS;
        if (index_is_in_range(g->func, access, i) || !index_slope(g->func, access, i, point->axis, &slope) ||
            slope < 1)
            continue;
        Point start = scalar_point(point);
        start.at[point->axis] = emit_i64(e, 0);
        Reg first = element(g, access_indices(access)[i], &start);
        first = emit_smin(e, emit_smax(e, first, emit_i64(e, -far)), emit_i64(e, far));
        Reg low = first_place_from(g, emit_neg(e, first), slope);
        Reg high = first_place_from(g, emit_sub(e, emit_length(g, shape->lengths[i]), first), slope);
        interior->low = interior->edges.count ? emit_smax(e, interior->low, low) : low;
        interior->high = interior->edges.count ? emit_smin(e, interior->high, high) : high;
        PUSH(g->func->context, interior->edges, (Edge){access, i, *point});
    }
}

bool is_in_interior(const Generator *g, const Op *access, int index, const Point *point) {
    if (!g->interior.is_entered) return false;
    FOR_EACH(edge, g->interior.edges) {
        bool same = edge->access == access && edge->index == index && edge->point.axis == point->axis;
        for (int axis = 0; same && axis < access->access.shape.rank; axis++)
            same = axis == point->axis || edge->point.at[axis] == point->at[axis];
        if (same) return true;
    }
    return false;
}

void start_row(Generator *g) { g->interior = (Interior){.is_open = true}; }

// One masked loop serves both ends, in two turns, so that the body is emitted no more often than usual.
void sweep_row(Generator *g, Sym *length, Point point, const Sweep *sweep) {
    Emitter *e = g->e;
    int unroll = sweep->unroll ? sweep->unroll : 1;
    int64_t step = (int64_t)unroll * point.lanes;
    g->interior.is_open = false;
    if (!g->interior.edges.count || sym_capacity(length) < step + 3L * point.lanes) {
        sweep_axis(g, length, point, sweep);
        return;
    }
    Reg zero = emit_i64(e, 0), end = emit_length(g, length);
    Reg low =
        emit_and_int(e, emit_add_int(e, emit_smax(e, g->interior.low, zero), point.lanes - 1), -point.lanes);
    low = emit_smin(e, low, end);
    Reg width = emit_smax(e, emit_sub(e, emit_smin(e, g->interior.high, end), low), zero);
    Reg high = emit_add(e, low, emit_and_int(e, width, -step));
    Loop *turns = emit_for(e, zero, emit_i64(e, 2), emit_i64(e, 1), sweep->count, sweep->carried);
    Reg is_head = emit_compare_int(e, CMP_EQ, loop_index(turns), 0);
    sweep_range(g, emit_select(e, is_head, zero, high), emit_select(e, is_head, low, end), point, sweep, 1,
                true);
    g->interior.is_entered = true;
    sweep_steps(g, low, emit_select(e, is_head, high, low), point, sweep, unroll);
    g->interior.is_entered = false;
    emit_end_loop(e, turns, sweep->carried);
}
