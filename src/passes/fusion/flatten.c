// Makes one axis of several that are reduced together and follow one another in memory, as an image's rows
// and columns do. One long row is then padded and aligned, not many short ones, and can be split anywhere.
#include "passes/fusion/schedule.h"

typedef struct Run {
    Formula *formula;
    AxisList axes;
    int flat;
} Run;

// Whether the list has neither axis, or has them side by side.
static bool keeps_together(const AxisList *list, int major, int minor) {
    for (int i = 1; i < list->count; i++)
        if (list->ids[i - 1] == major && list->ids[i] == minor) return true;
    return !(axis_set(list) & (axis_bit(major) | axis_bit(minor)));
}

static bool can_flatten(Formula *formula, const Schedule *schedule, int major, int minor) {
    FOR_EACH(node, schedule->nodes) {
        if (!keeps_together(&(*node)->bound, major, minor) || (*node)->varies) return false;
        // The check of memory order could not see through the divisions.
        FOR_EACH(sink, schedule->sinks)
            if ((*node)->kind == NODE_READ && tensor_root((*node)->value) == tensor_root(sink->tensor))
                return false;
    }
    FOR_EACH(sink, schedule->sinks)
        if (!keeps_together(&sink->axes, major, minor)) return false;
    return can_join(formula, schedule, major, minor);
}

static AxisList flattened_list(const AxisList *list, const Run *run) {
    int first = run->axes.ids[0];
    AxisList result = axes_within(list, ~axis_set(&run->axes) | axis_bit(first));
    for (int i = 0; i < result.count; i++)
        if (result.ids[i] == first) result.ids[i] = (uint8_t)run->flat;
    return result;
}

static Sym *flatten_atom(Atom *atom, void *data) {
    const Run *run = data;
    Sym *place = run->formula->axes[run->flat].variable;
    for (int i = run->axes.count - 1; i >= 0; i--) {
        Sym *length = run->formula->axes[run->axes.ids[i]].length;
        if (axis_of_atom(atom) == run->axes.ids[i]) return i ? sym_mod(place, length) : place;
        place = sym_floor_div(place, length);
    }
    return NULL;
}

static void flatten_run(const Schedule *schedule, Run *run) {
    Formula *formula = run->formula;
    Context *context = formula->func->context;
    Map done = {0};
    FOR_EACH(sink, formula->sinks) sink->axes = flattened_list(&sink->axes, run);
    FOR_EACH(item, schedule->nodes) {
        Node like = **item, **operands = NEW_ARRAY(context, Node *, like.operand_count + 1);
        for (int i = 0; i < like.operand_count; i++) operands[i] = map_get(&done, like.operands[i]);
        like.bound = flattened_list(&like.bound, run);
        if (like.sym) like.sym = sym_rewrite(like.sym, flatten_atom, run);
        map_put(context, &done, *item, node_rebuild(formula, &like, operands));
    }
    formula->sinks = sinks_rewrite(formula, &formula->sinks, &done, NULL);
}

// The first run of two or more axes that can become one, extended as far as it goes.
static bool flatten_some_run(Formula *formula) {
    Schedule schedule = start_schedule(formula, &formula->sinks);
    if (has_products(&schedule) || formula->axis_count == MAX_AXES) return false;
    FOR_EACH(item, schedule.nodes) {
        const AxisList *bound = &(*item)->bound;
        for (int first = 0; first + 1 < bound->count && (*item)->is_costly; first++) {
            Run run = {formula, {1, {bound->ids[first]}}, 0};
            for (int i = first + 1;
                 i < bound->count && can_flatten(formula, &schedule, bound->ids[i - 1], bound->ids[i]); i++)
                run.axes.ids[run.axes.count++] = bound->ids[i];
            if (run.axes.count == 1) continue;
            run.flat = formula_axis(formula, point_count(formula, axis_set(&run.axes)), ~(AxisSet)0);
            flatten_run(&schedule, &run);
            return true;
        }
    }
    return false;
}

void flatten_folds(Formula *formula) {
    while (flatten_some_run(formula)) continue;
}
