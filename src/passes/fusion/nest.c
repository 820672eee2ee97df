// Opens the grid and the loops that place a formula's axes, and threads carried values through them.
#include "passes/fusion/emit.h"

#include <string.h>

enum { FIRST_LANE_TAG = 1024 };

Lane *new_lane(Emitter *e, Sym *length, int order) {
    Lane *lane = NEW(e->func->context, Lane);
    *lane = (Lane){length, sym_variable(e->func, FIRST_LANE_TAG + e->lanes.count, length), order};
    PUSH(e->func->context, e->lanes, lane);
    return lane;
}

Lane *lane_of_atom(const Emitter *e, const Atom *atom) {
    return atom->kind == ATOM_VARIABLE && atom->tag >= FIRST_LANE_TAG
               ? e->lanes.items[atom->tag - FIRST_LANE_TAG]
               : NULL;
}

Scope *scope_of(const Emitter *e, AxisSet axes) {
    Scope *scope = e->root;
    FOR_EACH_AXIS(axis, axes) {
        REQUIRE(e->func->context, e->cursors[axis] != NULL);
        if (e->cursors[axis]->scope->depth > scope->depth) scope = e->cursors[axis]->scope;
    }
    return scope;
}

static Sym *place_atom(Atom *atom, void *emitter) {
    int axis = axis_of_atom(atom);
    return axis < 0 ? NULL : ((Emitter *)emitter)->cursors[axis]->place;
}

Sym *placed_sym(Emitter *e, Sym *sym) { return sym_rewrite(sym, place_atom, e); }

Frame lanes_of(const Emitter *e, const AxisList *axes) {
    Frame frame = {0};
    for (int i = 0; i < axes->count; i++)
        frame_append(e->func, &frame, &(Frame){1, {e->cursors[axes->ids[i]]->lane}});
    return frame;
}

// The axes that share a domain, outermost first.
typedef struct Run {
    AxisList axes;
    Domain *domain;
    bool is_complete, is_reversed;
} Run;

static Run start_run(Emitter *e, const AxisList *among, int first) {
    bool is_point = has_axis(e->schedule->points, first);
    AxisSet axes = axis_bit(first) | (is_point ? 0 : e->schedule->joins[first] & ~e->schedule->points);
    Run run = {.axes = axes_within(among, axes)};
    run.is_complete = run.axes.count == 1;
    run.is_reversed = has_axis(e->schedule->reversed, first);
    Sym *zero = sym_int(e->func, 0);
    Sym *count =
        run.is_complete ? e->formula->axes[first].length : point_count(e->formula, axis_set(&run.axes));
    run.domain = is_point ? range_domain(e->func, zero, count, sym_int(e->func, 1))
                          : tiles_domain(e->func, zero, count, 0);
    int last = run.axes.ids[run.axes.count - 1];
    if (e->schedule->multiples[last]) run.domain->multiple = e->schedule->multiples[last];
    run.domain->max_size = e->schedule->max_sizes[last];
    return run;
}

static void place_run(Emitter *e, const Run *run, Scope *scope) {
    const Domain *domain = run->domain;
    int last = run->axes.ids[run->axes.count - 1];
    Lane *lane = domain->length ? new_lane(e, sym_value(e->func, domain->length), last) : NULL;
    Sym *place = sym_value(e->func, domain->position);
    bool is_reversed = run->is_complete && run->is_reversed;
    if (is_reversed) place = sym_sub(sym_sub(domain->high, place), lane ? lane->length : sym_int(e->func, 1));
    if (lane) place = sym_add(place, lane->variable);
    for (int i = run->axes.count - 1; i >= 0; i--) {
        Sym *length = e->formula->axes[run->axes.ids[i]].length;
        Cursor *cursor = NEW(e->func->context, Cursor);
        *cursor = (Cursor){i ? sym_mod(place, length) : place, lane, scope, .is_reversed = is_reversed,
                           .is_complete = run->is_complete};
        e->cursors[run->axes.ids[i]] = cursor;
        place = sym_floor_div(place, length);
    }
    scope->axes |= axis_set(&run->axes);
}

static void place_whole_axes(Emitter *e) {
    for (int axis = 0; axis < e->formula->axis_count; axis++) {
        if (!has_axis(e->schedule->whole, axis)) continue;
        Lane *lane = new_lane(e, e->formula->axes[axis].length, axis);
        e->cursors[axis] = e->whole_cursors[axis] = NEW(e->func->context, Cursor);
        *e->cursors[axis] = (Cursor){lane->variable, lane, e->root, .is_whole = true};
    }
}

static void open_grid(Emitter *e) {
    const AxisList *axes = &e->schedule->grid;
    Run runs[MAX_LISTED_AXES];
    Domain *domains[MAX_LISTED_AXES + 1];
    int run_count = 0;
    AxisSet placed = 0;
    for (int i = 0; i < axes->count; i++) {
        if (has_axis(placed, axes->ids[i])) continue;
        runs[run_count] = start_run(e, axes, axes->ids[i]);
        domains[run_count] = runs[run_count].domain;
        placed |= axis_set(&runs[run_count++].axes);
    }
    int count = run_count;
    if (e->schedule->chained) domains[count++] = chain_domain(e);
    if (!count)
        domains[count++] =
            range_domain(e->func, sym_int(e->func, 0), sym_int(e->func, 1), sym_int(e->func, 1));
    e->grid = build_grid(&e->root->b, count, domains);
    e->root->b = builder_in(&e->root->b, op_body(e->grid));
    for (int i = 0; i < run_count; i++) place_run(e, &runs[i], e->root);
    if (e->schedule->chained) start_chain(e, domains[count - 1]);
}

void open_root(Emitter *e, Block *block) {
    e->launches = block;
    e->root = NEW(e->func->context, Scope);
    e->root->b = (Builder){e->func, block, NULL, e->schedule->sinks.items[0].location};
    place_whole_axes(e);
    if (!e->formula->group->long_lengths) open_grid(e);
}

void close_root(Emitter *e) {
    if (e->grid) build_yield(&e->root->b, 0, NULL);
}

// Loop bounds

typedef struct Extreme {
    Emitter *e;
    Builder *b;
    bool is_known;
} Extreme;

// A scalar from a tensor can bound a loop. It is clamped, as an unbounded parameter is, so that nothing
// wraps.
static Sym *bounded_scalar(Atom *atom, void *data) {
    Extreme *extreme = data;
    Func *func = extreme->e->func;
    if (atom->kind != ATOM_VALUE) return NULL;
    Node *node = data_leaf_node(extreme->e->formula, atom);
    Sym *sym = sym_atom(func, atom);
    if (node) {
        Piece piece = emit(extreme->e, node);
        extreme->is_known &= count_lanes(&piece.frame) == 0;
        if (!extreme->is_known) return sym;
        sym = sym_of(func, spread_piece(extreme->b, piece, &(Frame){0}));
    }
    Interval interval = sym_interval(sym);
    Sym *far = sym_int(func, (int64_t)1 << 56);
    bool is_open = interval.low == INT64_MIN || interval.high == INT64_MAX;
    return is_open ? sym_max(sym_min(sym, far), sym_scale(far, -1)) : sym;
}

// The largest value of `sym` across the current tile; NULL if that is not known.
static Sym *largest_in_tile(Emitter *e, Builder *b, Sym *sym) {
    Extreme extreme = {e, b, true};
    sym = placed_sym(e, sym_rewrite(sym, bounded_scalar, &extreme));
    for (int i = 0; i < e->lanes.count && extreme.is_known; i++) {
        const Lane *lane = e->lanes.items[i];
        Sym *step, *rest;
        if (!sym_split_linear(sym, sym_as_atom(lane->variable), &step, &rest) || !sym_is_int(step))
            return NULL;
        sym = step->constant > 0 ? sym_add(rest, sym_mul(step, sym_offset(lane->length, -1))) : rest;
    }
    return extreme.is_known ? sym : NULL;
}

static void narrow_domain(Emitter *e, Builder *b, Run *run, const NodeList *reductions, AxisSet unplaced) {
    int axis = run->axes.ids[0];
    Domain *domain = run->domain;
    const Node *first = reductions->items[0];
    if (first->low && first->number == axis) {
        domain->low = placed_sym(e, first->low);
        domain->high = placed_sym(e, first->high);
        run->is_complete = false;
    }
    Conditions conditions = live_conditions(e->formula, reductions);
    FOR_EACH(condition, conditions) {
        Sym *step, *rest;
        if (!sym_split_linear(*condition, sym_as_atom(e->formula->axes[axis].variable), &step, &rest) ||
            !sym_is_int(step) || step->constant == 0 || (sym_axes(e->formula, rest) & unplaced) ||
            !(rest = largest_in_tile(e, b, rest)))
            continue;
        // step * index + rest >= 0
        if (step->constant > 0)
            domain->low = sym_simplify(sym_max(domain->low, sym_ceil_div(sym_scale(rest, -1), step)));
        else
            domain->high =
                sym_simplify(sym_min(domain->high, sym_offset(sym_floor_div(rest, sym_scale(step, -1)), 1)));
        run->is_complete = false;
    }
}

// Loops

static Scope *open_loop(Emitter *e, Scope *outer, const Run *run) {
    Scope *scope = NEW(e->func->context, Scope);
    scope->parent = outer;
    scope->depth = outer->depth + 1;
    scope->loop = build_loop(&outer->b, run->domain, 0, NULL);
    scope->b = builder_in(&outer->b, op_body(scope->loop));
    scope->resume_before = outer->b.before;
    outer->b.before = scope->loop;
    place_run(e, run, scope);
    return scope;
}

// Points come first, then tiles; an axis that is scanned comes last.
static int nesting_rank(const Schedule *schedule, int axis) {
    return has_axis(schedule->scanned, axis) ? 2 : has_axis(schedule->points, axis) ? 0 : 1;
}

Nest open_nest(Emitter *e, Scope *outer, const AxisList *axes, const NodeList *reductions) {
    Nest nest = {.outer = outer, .inner = outer};
    memcpy((void *)nest.saved, (void *)e->cursors, sizeof nest.saved);
    FOR_EACH_AXIS(axis, axis_set(axes) & e->schedule->whole) e->cursors[axis] = e->whole_cursors[axis];
    AxisSet unplaced = axis_set(axes) & ~e->schedule->whole;
    AxisList looped = axes_within(axes, unplaced);
    for (int rank = 0; rank < 3; rank++)
        for (int i = 0; i < looped.count; i++) {
            if (!has_axis(unplaced, looped.ids[i]) || nesting_rank(e->schedule, looped.ids[i]) != rank)
                continue;
            Run run = start_run(e, &looped, looped.ids[i]);
            for (int j = 0; reductions && j < reductions->count; j++)
                if (reductions->items[j]->op && !reductions->items[j]->op->fold.commutes)
                    run.is_reversed = false;
            if (reductions && run.axes.count == 1)
                narrow_domain(e, &nest.inner->b, &run, reductions, unplaced);
            nest.inner = open_loop(e, nest.inner, &run);
            unplaced &= ~axis_set(&run.axes);
        }
    return nest;
}

void close_nest(Emitter *e, Nest *nest) {
    for (Scope *scope = nest->inner; scope != nest->outer; scope = scope->parent) {
        build_yield(&scope->b, scope->yields.count, scope->yields.items);
        scope->parent->b.before = scope->resume_before;
        scope->is_closed = true;
    }
    memcpy((void *)e->cursors, (void *)nest->saved, sizeof nest->saved);
}

// Gives the argument of `scope`'s loop, having threaded the value through those around it.
static Value *thread_through(Emitter *e, Scope *outer, Scope *scope, Value *initial, Value **final) {
    Scope *parent = scope->parent;
    Value *start = parent == outer ? initial : thread_through(e, outer, parent, initial, final);
    Value *argument = loop_add_carried(e->func, scope->loop, start),
          *result = scope->loop->results[argument->index];
    PUSH(e->func->context, scope->yields, argument);
    if (parent == outer)
        *final = result;
    else
        parent->yields.items[start->index] = result;
    return argument;
}

Carried carry(Emitter *e, Scope *outer, Scope *inner, const Frame *frame, Value *initial) {
    Scope *first = inner;
    while (first->parent != outer) first = first->parent;
    Builder b = builder_before(e->func, first->loop);
    Value *final,
        *argument = thread_through(e, outer, inner, spread_piece(&b, scalar_piece(initial), frame), &final);
    return (Carried){make_piece(argument, frame), make_piece(final, frame), argument->index};
}

void carry_on(Scope *inner, const Carried *carried, Piece next) {
    inner->yields.items[carried->slot] = spread_piece(&inner->b, next, &carried->current.frame);
}
