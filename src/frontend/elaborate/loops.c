// Loops. A run-time loop carries each variable that its body assigns and that was bound before it.
//
// The type of `total = 0` shows only at the end of the body. Such a variable is first carried as a scalar
// that adapts; once its type is known the loop is thrown away and elaborated again. The same retry finds the
// variables that need no carrying, and poisons those whose type or shape changes.
#include "frontend/elaborate/elaborator.h"

typedef struct Carried {
    Variable *variable;
    Object *initial;
    bool is_carried;
    Object *inside, *final; // at the start and the end of the body
    Location binding;       // of the final one
} Carried;

typedef struct Loop {
    Elaborator *e;
    const Stmt *statement;
    const Iteration *iteration; // NULL for `while`
    VEC(Carried) carried;
    Op *op;
    Changes changes;
    Object *stop, *returned; // at the end of the body
    int visit;
} Loop;

// Domains

Domain *create_domain(Elaborator *e, const Iteration *iteration, const Expr *target) {
    bool is_tiles = iteration->kind == ITERATE_TILES;
    Domain *domain = is_tiles ? tiles_domain(e->func, iteration->low, iteration->high, iteration->size)
                              : range_domain(e->func, iteration->low, iteration->high, iteration->step);
    if (is_tiles) domain->multiple = iteration->multiple;
    domain->position->name = target && target->kind == EXPR_NAME ? target->name : NULL;
    return domain;
}

Object *domain_object(Elaborator *e, const Domain *domain) {
    Object *position = value_object(e, domain->position);
    return domain->length ? span_object(e, position, sym_value(e->func, domain->length)) : position;
}

// Carrying objects, a number at a time

static Object *map_items(Elaborator *e, const Object *tuple, Object *(*map)(Loop *, Object *, void *),
                         Loop *loop, void *data) {
    Objects items = {0};
    FOR_EACH(item, tuple->items) PUSH(e->context, items, map(loop, *item, data));
    return tuple_object(e, items);
}

static Object *carry_in(Loop *loop, Object *x, void *name) {
    Elaborator *e = loop->e;
    if (x->kind == OBJECT_TUPLE) return map_items(e, x, carry_in, loop, name);
    if (!is_numeric(x)) return x;
    Value *initial = adapts(x) && dtype_is_float(dtype_of(x)) ? to_dtype(e, x, DT_F64)
                     : x->kind == OBJECT_INT                  ? convert(e, x, DT_I64)->value
                                                              : to_value(e, x);
    Value *argument = loop_add_carried(e->func, loop->op, initial);
    argument->name = loop->op->results[argument->index]->name = name;
    return make_object(e, (Object){.kind = OBJECT_VALUE, .value = argument, .adapts = adapts(x)});
}

static Object *carry_out(Loop *loop, Object *inside, void *data) {
    if (inside->kind == OBJECT_TUPLE) return map_items(loop->e, inside, carry_out, loop, data);
    return is_numeric(inside) ? value_object(loop->e, loop->op->results[inside->value->index]) : inside;
}

static void yield_object(Elaborator *e, const Object *inside, Object *final, ValueList *yields) {
    for (int i = 0; inside->kind == OBJECT_TUPLE && i < inside->items.count; i++)
        yield_object(e, inside->items.items[i], final->items.items[i], yields);
    if (!is_numeric(inside)) return;
    Value *value = to_dtype(e, final, inside->value->dtype);
    PUSH(e->context, *yields,
         rank_of(final) ? value : build_broadcast(&e->builder, value, inside->value->shape));
}

// Settling types

// `x`, or zero, with the type and shape of `model`; NULL if that shape exists only inside the loop.
static Object *shaped_like(Loop *loop, Object *x, const Object *model) {
    Elaborator *e = loop->e;
    Shape shape = shape_of(model);
    if (!shape_is_outside(&shape, loop->op)) return NULL;
    Value *value = x ? to_dtype(e, x, dtype_of(model)) : build_const(&e->builder, dtype_of(model), 0);
    return value_object(e, build_broadcast(&e->builder, value, shape));
}

static Object *placeholder_for(Loop *loop, Object *final, void *data) {
    if (is_constant(final)) return final;
    if (final->kind == OBJECT_TUPLE) return map_items(loop->e, final, placeholder_for, loop, data);
    Object *zero = is_numeric(final) ? shaped_like(loop, NULL, final) : NULL;
    if (!zero) reject(loop->e, "%s cannot be returned from inside this loop", describe(loop->e, final));
    return zero;
}

// What a variable must start as, to be like `final`; NULL if nothing will do. A literal that has met no firm
// type stays as it is, unless `firmly`.
static Object *settled(Loop *loop, Object *initial, Object *final, bool firmly) {
    if (initial->kind == OBJECT_TUPLE && final->kind == OBJECT_TUPLE &&
        initial->items.count == final->items.count) {
        Objects items = {0};
        for (int i = 0; i < initial->items.count; i++) {
            Object *item = settled(loop, initial->items.items[i], final->items.items[i], firmly);
            if (!item) return NULL;
            PUSH(loop->e->context, items, item);
        }
        Object *tuple = tuple_object(loop->e, items);
        return same_object(tuple, initial) ? initial : tuple;
    }
    if (!is_numeric(initial) || !is_numeric(final)) return same_object(initial, final) ? initial : NULL;
    if (adapts(initial) && adapts(final))
        return firmly ? shaped_like(loop, initial, adapts_to(initial, final) ? final : initial) : initial;
    if (adapts_to(initial, final) && (adapts(initial) || rank_of(final) || dtype_of(final) != DT_BOOL))
        return shaped_like(loop, initial, final);
    if (adapts_to(final, initial)) return initial;
    Shape before = shape_of(initial), after = shape_of(final);
    return dtype_of(initial) == dtype_of(final) && prove_same_shape(&before, &after) ? initial : NULL;
}

// Says whether the loop must be elaborated again.
static bool settle_variable(Loop *loop, Carried *carried, bool firmly) {
    Elaborator *e = loop->e;
    Object *initial = carried->initial, *final = carried->final, *next;
    if (!initial && final) {
        carried->initial = placeholder_for(loop, expect_readable(e, final), NULL);
        return carried->is_carried = true;
    }
    if (!carried->is_carried || !initial) return false;
    if (final == carried->inside) {
        carried->is_carried = false;
        return is_numeric(initial) || initial->kind == OBJECT_TUPLE;
    }
    next = final->kind == OBJECT_POISON ? final : settled(loop, initial, final, firmly);
    if (!next) next = type_conflict(e, carried->variable, carried->binding, initial, final, "loop");
    if (next == final && final->kind == OBJECT_POISON && !carried->variable->name) expect_readable(e, final);
    carried->initial = next;
    carried->is_carried = next->kind != OBJECT_POISON;
    return next != initial;
}

static bool settle(Loop *loop) {
    for (int firmly = 0; firmly < 2; firmly++) {
        bool again = false;
        FOR_EACH(carried, loop->carried) again |= settle_variable(loop, carried, firmly);
        if (again) return true;
    }
    return false;
}

// The body

static Object *while_arm(Elaborator *e, bool side, const void *data) {
    const Stmt *statement = data;
    if (side) {
        run_statements(e, statement->body);
    } else {
        set_flag(e, &e->frame->stop, true);
        set_flag(e, &e->frame->skip, true);
    }
    return NULL;
}

static void run_loop_body(Loop *loop, const Domain *domain) {
    Elaborator *e = loop->e;
    const Stmt *statement = loop->statement;
    if (domain) {
        assign(e, statement->target, domain_object(e, domain));
        run_statements(e, statement->body);
    } else {
        Object *condition = evaluate_truth(e, statement->value, "reduce it with `any` or `all`");
        branch(e, condition, while_arm, statement);
    }
}

static void try_loop(Loop *loop) {
    Elaborator *e = loop->e;
    Frame *frame = e->frame;
    Builder outer = e->builder;
    Domain *domain = loop->iteration ? create_domain(e, loop->iteration, loop->statement->target) : NULL;
    loop->op = build_loop(&e->builder, domain, 0, NULL);
    int mark = frame->trail.count;
    e->builder = builder_before(e->func, loop->op);
    FOR_EACH(carried, loop->carried) {
        Object *initial = carried->initial;
        carried->inside = carried->is_carried && initial
                              ? carry_in(loop, initial, (void *)carried->variable->name)
                              : initial;
        set_variable(e, carried->variable, carried->inside, carried->variable->binding);
    }
    // No iteration starts after a return.
    set_flag(e, &frame->returned, false);
    LoopKind outer_loop = frame->loop;
    frame->loop = IN_LOOP;
    e->builder = builder_in(&outer, op_body(loop->op));
    run_loop_body(loop, domain);
    e->builder = outer;
    frame->loop = outer_loop;
    FOR_EACH(carried, loop->carried) {
        carried->final = carried->variable->object;
        carried->binding = carried->variable->binding;
    }
    loop->stop = frame->stop.object;
    loop->returned = frame->returned.object;
    loop->changes = undo_changes(e, mark);
}

static bool is_false(const Object *flag) { return flag->kind == OBJECT_BOOL && !flag->integer; }

// Gives whether the function has returned, after the loop.
static Object *yield_from_loop(Loop *loop) {
    Elaborator *e = loop->e;
    Builder outer = e->builder, before = builder_before(e->func, loop->op);
    e->builder = builder_in(&outer, op_body(loop->op));
    ValueList yields = {0};
    FOR_EACH(carried, loop->carried)
        if (carried->is_carried && carried->inside) yield_object(e, carried->inside, carried->final, &yields);
    Object *returned = loop->returned;
    if (!is_false(returned)) {
        PUSH(e->context, yields, to_value(e, returned));
        int index = loop_add_carried(e->func, loop->op, build_bool(&before, false))->index;
        returned = value_object(e, loop->op->results[index]);
    }
    loop->op->loop.can_stop = !is_false(loop->stop);
    if (loop->op->loop.can_stop) PUSH(e->context, yields, to_value(e, loop->stop));
    build_yield(&e->builder, yields.count, yields.items);
    e->builder = outer;
    return returned;
}

static bool has_break(Stmts statements) {
    FOR_EACH(item, statements) {
        const Stmt *statement = *item;
        if (statement->kind == STMT_BREAK ||
            (statement->kind == STMT_IF && (has_break(statement->body) || has_break(statement->otherwise))))
            return true;
    }
    return false;
}

// `while True` with no `break` is left only by a return.
static bool is_left_only_by_return(const Stmt *statement) {
    const Expr *condition = statement->value;
    return statement->kind == STMT_WHILE && (condition->kind == EXPR_BOOL || condition->kind == EXPR_INT) &&
           condition->integer && !has_break(statement->body);
}

// After a loop, only a return still skips anything.
static void resume_after_loop(Elaborator *e, Object *returned) {
    Variable *flags[] = {&e->frame->returned, &e->frame->stop, &e->frame->skip};
    for (int i = 0; i < COUNT_OF(flags); i++)
        if (!same_object(flags[i]->object, returned))
            set_variable(e, flags[i], returned, e->builder.location);
}

static void finish_loop(Loop *loop) {
    Elaborator *e = loop->e;
    Object *returned = yield_from_loop(loop);
    FOR_EACH(change, loop->changes)
        if (change->variable->name)
            set_variable(e, change->variable, ended_name(e, change->variable->name, "a loop"),
                         change->binding);
    FOR_EACH(carried, loop->carried) {
        Object *after = carried->is_carried && carried->inside ? carry_out(loop, carried->inside, NULL)
                                                               : carried->initial;
        if (after) set_variable(e, carried->variable, after, carried->binding);
    }
    resume_after_loop(e, is_left_only_by_return(loop->statement) ? bool_object(e, true) : returned);
}

static void pass_over(const char *name, Location location, void *data) {
    (void)location;
    Loop *loop = data;
    variable_named(loop->e, name)->visit = loop->visit;
}

static void consider_carrying(const char *name, Location location, void *data) {
    (void)location;
    Loop *loop = data;
    Variable *variable = variable_named(loop->e, name);
    loop->e->steps++;
    if (variable->visit == loop->visit || !variable->object) return;
    variable->visit = loop->visit;
    variable->was_read |= variable->object == variable->watched;
    bool is_carried = !is_pinned(variable) && variable->object->kind != OBJECT_POISON;
    PUSH(loop->e->context, loop->carried,
         (Carried){variable, variable->object, is_carried, NULL, NULL, NO_LOCATION});
}

static void run_loop(Elaborator *e, const Stmt *statement, const Iteration *iteration) {
    Loop loop = {.e = e, .statement = statement, .iteration = iteration, .visit = ++e->visit};
    if (iteration)
        visit_bound_names(&(Stmt){.kind = STMT_FOR, .target = statement->target}, pass_over, &loop);
    visit_bound_names(statement, consider_carrying, &loop);
    Variable *result = &e->frame->result;
    PUSH(e->context, loop.carried, (Carried){result, result->object, true, NULL, NULL, NO_LOCATION});
    for (int failures = e->failures;;) {
        try_loop(&loop);
        if (e->failures != failures) reject_silently(e);
        if (!settle(&loop)) break;
        op_remove(loop.op);
    }
    finish_loop(&loop);
}

void run_while(Elaborator *e, const Stmt *statement) { run_loop(e, statement, NULL); }

// Unrolled loops

typedef struct Step {
    const Stmt *statement;
    Object *item;
} Step;

static void run_step(Elaborator *e, const void *data) {
    const Step *step = data;
    assign(e, step->statement->target, snapshot(e, step->item));
    run_statements(e, step->statement->body);
}

static void run_unrolled(Elaborator *e, const Stmt *statement, Objects items) {
    Frame *frame = e->frame;
    LoopKind outer_loop = frame->loop;
    frame->loop = IN_LOOP;
    for (int i = 0, failures = e->failures;
         i < items.count && !flag_is(&frame->stop, true) && e->failures == failures; i++) {
        if (frame->skip.object != frame->stop.object)
            set_variable(e, &frame->skip, frame->stop.object, e->builder.location);
        run_unless_skipped(e, run_step, &(Step){statement, items.items[i]});
    }
    frame->loop = outer_loop;
    resume_after_loop(e, frame->returned.object);
}

static Objects unrolled_counters(Elaborator *e, const Iteration *iteration) {
    BigInt high = iteration->high->constant, step = iteration->step->constant;
    Objects counters = {0};
    for (BigInt i = iteration->low->constant; step > 0 ? i < high : step < 0 && i > high; i += step) {
        if (counters.count == LIMIT_UNROLL)
            reject_with_fix(e, "use `range`", "this loop passes the limit of %d unrolled iterations",
                            LIMIT_UNROLL);
        PUSH(e->context, counters, int_object(e, i));
    }
    return counters;
}

void run_for(Elaborator *e, const Stmt *statement) {
    const Object *over = evaluate_expr(e, statement->value);
    if (over->kind == OBJECT_GRID)
        run_grid(e, statement, over);
    else if (over->kind == OBJECT_TUPLE)
        run_unrolled(e, statement, over->items);
    else if (over->kind != OBJECT_ITERATION)
        reject_with_fix(e, "loop over `range(...)`, `tiles(...)`, `grid(...)`, `unroll(...)` or a tuple",
                        "cannot loop over %s", describe(e, over));
    else if (over->iteration->kind == ITERATE_UNROLLED)
        run_unrolled(e, statement, unrolled_counters(e, over->iteration));
    else
        run_loop(e, statement, over->iteration);
}
