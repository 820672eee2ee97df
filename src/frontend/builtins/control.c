// What loops run over, spans, `tune` and `print`.
#include "frontend/builtins/builtins.h"
#include "support/diagnostics.h"

#include <string.h>

enum { LARGEST_HINT = 1024 };

static Object *iteration_object(Elaborator *e, Iteration iteration) {
    return make_object(e, (Object){.kind = OBJECT_ITERATION,
                                   .iteration = context_copy(e->context, &iteration, sizeof iteration)});
}

static Sym *bound_argument(const Call *call, int index) {
    Elaborator *e = call->e;
    if (call->builtin->variant == ITERATE_UNROLLED)
        return sym_int(e->func,
                       to_constant(e, call->arguments[index], call->locations[index], "a bound of `unroll`"));
    return to_bound(e, call->arguments[index], "a loop's bound");
}

// One bound is the high one.
static Iteration read_bounds(const Call *call) {
    Iteration iteration = {.kind = (IterationKind)call->builtin->variant};
    iteration.low = call->arguments[1] ? bound_argument(call, 0) : sym_int(call->e->func, 0);
    iteration.high = bound_argument(call, call->arguments[1] ? 1 : 0);
    return iteration;
}

static Object *run_range(const Call *call) {
    Iteration iteration = read_bounds(call);
    iteration.step = call->arguments[2] ? bound_argument(call, 2) : sym_int(call->e->func, 1);
    return iteration_object(call->e, iteration);
}

static int64_t size_argument(const Call *call, int index, const char *role) {
    Elaborator *e = call->e;
    const Object *given = call->arguments[index];
    int64_t size = to_constant(e, call->arguments[index], call->locations[index], role);
    if (size == 0 && given->kind != OBJECT_INT) return 1; // a dimension may be 0
    if (size >= 1 && size <= LIMIT_TILE_SIZE) return size;
    blame(e, call->locations[index]);
    if (size < 1) reject(e, "%s must be positive", role);
    reject(e, "%s passes the limit of %d", role, LIMIT_TILE_SIZE);
}

static Object *run_tiles(const Call *call) {
    Iteration iteration = read_bounds(call);
    iteration.size = call->arguments[2] ? size_argument(call, 2, "a tile's size") : 0;
    iteration.multiple = call->arguments[3] ? size_argument(call, 3, "a tile's multiple") : 1;
    if (iteration.size % iteration.multiple) reject(call->e, "`size` is not a multiple of `multiple`");
    return iteration_object(call->e, iteration);
}

static Object *run_span(const Call *call) {
    Elaborator *e = call->e;
    Sym *low = to_bound(e, call->arguments[0], "a span's start"),
        *high = to_bound(e, call->arguments[1], "a span's end");
    Sym *size = sym_int(e->func, size_argument(call, 2, "a span's size"));
    Sym *length = sym_max(sym_min(distance_up(low, high), size), sym_int(e->func, 0));
    if (sym_as_atom(length)) map_put(e->context, &e->span_lengths, sym_as_atom(length), length);
    Object *start = call->arguments[0];
    return span_object(e, start->kind == OBJECT_INT ? size_object(e, low) : convert(e, start, DT_I64),
                       length);
}

static int count_hint(const Call *call, int index) {
    if (!call->arguments[index]) return 0;
    int64_t hint = to_constant(call->e, call->arguments[index], call->locations[index], "a hint");
    if (hint >= 0 && hint <= LARGEST_HINT) return (int)hint;
    blame(call->e, call->locations[index]);
    reject(call->e, "a hint must be from 1 to %d, or 0 for the compiler's choice", LARGEST_HINT);
}

static int switch_hint(const Call *call, int index) {
    return !call->arguments[index] ? 0 : flag_argument(call, index) ? 1 : -1;
}

static Object *run_grid_axes(const Call *call) {
    Elaborator *e = call->e;
    if (call->rest.count == 0) reject_with_fix(e, "`grid(1)` runs once", "a grid needs at least one axis");
    if (call->rest.count > LIMIT_PARAMETERS)
        reject(e, "this grid passes the limit of %d axes", LIMIT_PARAMETERS);
    Objects axes = {0};
    FOR_EACH(argument, call->rest) {
        Object *axis = argument->object;
        if (axis->kind != OBJECT_ITERATION)
            axis = iteration_object(e, (Iteration){ITERATE_RANGE, sym_int(e->func, 0),
                                                   to_bound(e, axis, "the extent of a grid"),
                                                   sym_int(e->func, 1), 0, 1});
        if (axis->iteration->kind == ITERATE_UNROLLED) reject(e, "an axis of a grid cannot be unrolled");
        PUSH(e->context, axes, axis);
    }
    Hints *hints = NEW(e->context, Hints);
    for (int i = 0; i < HINT_COUNT; i++)
        *hint_at(hints, i) = i < FIRST_SWITCH_HINT ? count_hint(call, i) : switch_hint(call, i);
    return make_object(e, (Object){.kind = OBJECT_GRID, .items = axes, .hints = hints});
}

static const char *tune_name(const Call *call) {
    if (call->expr && call->expr->name) return call->expr->name;
    LineColumn place = location_line_column(call->e->builder.location);
    return context_format(call->e->context, "tune_%d_%d", place.line, place.column);
}

static Object *run_tune(const Call *call) {
    Elaborator *e = call->e;
    if (call->rest.count == 0) reject(e, "`tune` needs at least one value");
    Tunable tunable = {.name = tune_name(call)};
    FOR_EACH(choice, call->rest)
        PUSH(e->context, tunable.choices, object_binding(e, tunable.name, choice->object));
    bool is_known = false;
    FOR_EACH(known, e->tunables) is_known |= strcmp(known->name, tunable.name) == 0;
    if (!is_known) PUSH(e->context, e->tunables, tunable);
    const Binding *chosen = find_binding(e->bindings, tunable.name);
    return chosen ? binding_object(e, chosen) : call->rest.items[0].object;
}

typedef struct Line {
    Text text; // since the last operand
    VEC(const char *) pieces;
    ValueList operands;
} Line;

static void print_object(Elaborator *e, Line *line, Object *x) {
    descend(e);
    if (x->kind == OBJECT_TUPLE) {
        text_printf(&line->text, "(");
        for (int i = 0; i < x->items.count; i++) {
            text_printf(&line->text, "%s", i ? ", " : "");
            print_object(e, line, x->items.items[i]);
        }
        text_printf(&line->text, "%s", x->items.count == 1 ? ",)" : ")");
    } else if (is_constant(x) || !is_numeric(x)) {
        text_printf(&line->text, "%s", constant_text(e, x));
    } else {
        PUSH(e->context, line->pieces, text_string(&line->text));
        PUSH(e->context, line->operands, to_value(e, x));
        line->text = (Text){.context = e->context};
    }
    e->steps += (int)(line->text.size / 64);
    e->depth--;
}

static Object *run_print(const Call *call) {
    Elaborator *e = call->e;
    Line line = {.text = {.context = e->context}};
    for (int i = 0; i < call->rest.count; i++) {
        text_printf(&line.text, "%s", i ? " " : "");
        print_object(e, &line, call->rest.items[i].object);
    }
    PUSH(e->context, line.pieces, text_string(&line.text));
    build_op(&e->builder, OP_PRINT, line.operands.count, line.operands.items)->print.pieces =
        line.pieces.items;
    return none_object(e);
}

const Builtin CONTROL_BUILTINS[] = {
    {"range", "start stop? step?", run_range, ITERATE_RANGE},
    {"unroll", "start stop? step?", run_range, ITERATE_UNROLLED},
    {"tiles", "lo hi? size? multiple?", run_tiles, ITERATE_TILES},
    {"span", "lo hi size", run_span, 0},
    {"grid", "* warps? stages? cluster? occupancy? swizzle? split? persistent? tma?", run_grid_axes, 0},
    {"tune", "*", run_tune, 0},
    {"print", "*", run_print, 0},
    {0},
};
