// Grid loops. Their iterations run in parallel, so nothing is carried: a name that the body binds ends with
// it.
#include "frontend/elaborate/elaborator.h"

static void watch_name(const char *name, Location location, void *data) {
    (void)location;
    Variable *variable = variable_named(data, name);
    variable->watched = variable->object;
    variable->was_read = false;
}

static void bind_counters(Elaborator *e, const Expr *target, const Op *grid) {
    Objects counters = {0};
    for (int i = 0; i < grid->loop.domain_count; i++)
        PUSH(e->context, counters, domain_object(e, grid->loop.domains[i]));
    if (expr_is_sequence(target) && target->items.count != counters.count)
        reject(e, "this grid has %d ax%s, but the loop names %d", counters.count,
               counters.count == 1 ? "is" : "es", target->items.count);
    assign(e, target,
           counters.count == 1 && !expr_is_sequence(target) ? counters.items[0] : tuple_object(e, counters));
}

static Op *create_grid(Elaborator *e, const Expr *target, const Object *grid) {
    int count = grid->items.count;
    Domain **domains = NEW_ARRAY(e->context, Domain *, count);
    for (int i = 0; i < count; i++) {
        const Expr *name = !expr_is_sequence(target) ? target
                           : i < target->items.count ? target->items.items[i]
                                                     : NULL;
        domains[i] = create_domain(e, grid->items.items[i]->iteration, name);
    }
    Op *op = build_grid(&e->builder, count, domains);
    op->loop.hints = *grid->hints;
    return op;
}

static void end_names(Elaborator *e, Changes changes) {
    FOR_EACH(change, changes) {
        Variable *variable = change->variable;
        if (!variable->name || same_object(change->object, variable->object)) continue;
        if (variable->object && variable->object->kind != OBJECT_POISON && variable->was_read) {
            blame(e, change->binding);
            reject_with_fix(
                e, "accumulate with `atomic_add`, or give the new value another name",
                "`%s` cannot be carried from one iteration of a grid to the next, since they run in parallel",
                variable->name);
        }
        set_variable(e, variable, ended_name(e, variable->name, "a grid"), change->binding);
    }
}

void run_grid(Elaborator *e, const Stmt *statement, const Object *grid) {
    if (e->in_grid)
        reject_with_fix(e, "add an axis to the outer grid, or loop over `tiles` or `range`",
                        "grids do not nest");
    Frame *frame = e->frame;
    Block *outer = e->builder.block;
    LoopKind outer_loop = frame->loop;
    int mark = frame->trail.count, failures = e->failures;
    Op *op = create_grid(e, statement->target, grid);
    visit_bound_names(statement, watch_name, e);
    e->builder.block = op_body(op);
    e->in_grid = frame->in_grid = true;
    frame->loop = IN_GRID;

    bind_counters(e, statement->target, op);
    run_statements(e, statement->body);
    build_yield(&e->builder, 0, NULL);

    frame->loop = outer_loop;
    e->in_grid = frame->in_grid = false;
    e->builder.block = outer;
    if (e->failures != failures) reject_silently(e);
    end_names(e, undo_changes(e, mark));
}
