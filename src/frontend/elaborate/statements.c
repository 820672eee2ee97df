// Runs statements. Each is a point of recovery from errors.
#include "frontend/elaborate/elaborator.h"

// Assignment

static void refuse_rebinding(Elaborator *e, const Variable *variable, const char *operator) {
    const char *name = variable->name;
    reject_with_fix(e, "or give the new value another name",
                    "`%s` is %s, so it cannot be rebound: to store to it, write `%s[...] %s= `", name,
                    variable->object->storage->is_inout ? "`inout`" : "stored to", name, operator);
}

static void assign_name(Elaborator *e, const Expr *target, Object *x) {
    const Variable *variable = variable_named(e, target->name);
    // An unrolled loop runs one statement many times, each with memory of its own.
    if (is_pinned(variable) && variable->object->storage->binding.offset != e->builder.location.offset)
        refuse_rebinding(e, variable, "");
    if (x->kind == OBJECT_ITERATION || x->kind == OBJECT_GRID)
        reject(e, "`range`, `tiles` and `grid` can stand only in a `for`");
    bind_name(e, target->name, give_storage(e, x));
}

static void assign_sequence(Elaborator *e, const Expr *target, const Object *x) {
    if (x->kind != OBJECT_TUPLE) reject(e, "only a tuple can be unpacked, but this is %s", describe(e, x));
    int stars = 0, next = 0;
    FOR_EACH(item, target->items) stars += (*item)->kind == EXPR_STARRED;
    int spare = x->items.count - (target->items.count - stars);
    if (stars > 1 || spare < 0 || (spare > 0 && !stars))
        reject(e, "cannot unpack %s into %d names", describe(e, x), target->items.count);
    FOR_EACH(item, target->items) {
        bool is_starred = (*item)->kind == EXPR_STARRED;
        if (is_starred)
            assign(e, (*item)->left, tuple_object(e, (Objects){x->items.items + next, spare, spare}));
        else
            assign(e, *item, x->items.items[next]);
        next += is_starred ? spare : 1;
    }
}

void assign(Elaborator *e, const Expr *target, Object *x) {
    if (target->kind == EXPR_NAME)
        assign_name(e, target, x);
    else if (target->kind == EXPR_SUBSCRIPT)
        write_place(e, evaluate_place(e, target), x, NULL);
    else
        assign_sequence(e, target, x);
}

static void run_augmented(Elaborator *e, const Stmt *statement) {
    const Expr *target = statement->target;
    if (target->kind == EXPR_SUBSCRIPT) {
        const Place *place = evaluate_place(e, target);
        writable_tensor(e, place);
        Object *old = value_object(e, read_place(e, place, NULL, NULL));
        write_place(e, place, apply_binary(e, statement->op, old, evaluate_expr(e, statement->value)), NULL);
        return;
    }
    Object *old = evaluate_expr(e, target);
    // NumPy would write through a helper's parameter here, so quietly rebinding it would mislead.
    Variable seen = {.name = target->name, .object = old};
    if (is_pinned(&seen)) refuse_rebinding(e, &seen, operator_spelling(statement->op));
    old = snapshot(e, old);
    assign_name(e, target, apply_binary(e, statement->op, old, evaluate_expr(e, statement->value)));
}

// Jumps

static void run_jump(Elaborator *e, const Stmt *statement) {
    Frame *frame = e->frame;
    bool is_break = statement->kind == STMT_BREAK;
    if (frame->loop == IN_NO_LOOP) reject(e, "`%s` is outside any loop", is_break ? "break" : "continue");
    if (is_break && frame->loop == IN_GRID)
        reject_with_fix(e, "`continue` ends one iteration",
                        "`break` cannot leave a grid, whose iterations run in parallel");
    if (is_break) set_flag(e, &frame->stop, true);
    set_flag(e, &frame->skip, true);
}

static Object *declared_result(Elaborator *e, Object *result) {
    Objects items = conform_results(e, result);
    if (e->frame->definition->result->kind == EXPR_TUPLE) return tuple_object(e, items);
    return items.count ? items.items[0] : result;
}

static void run_return(Elaborator *e, const Stmt *statement) {
    Frame *frame = e->frame;
    if (frame->in_grid)
        reject_with_fix(e, "`continue` ends one iteration",
                        "`return` cannot leave a grid, whose iterations run in parallel");
    Object *result = statement->value ? snapshot(e, evaluate_expr(e, statement->value)) : none_object(e);
    if (frame->is_entry)
        store_results(e, result);
    else
        set_variable(e, &frame->result, frame->definition->result ? declared_result(e, result) : result,
                     e->builder.location);
    set_flag(e, &frame->returned, true);
    set_flag(e, &frame->stop, true);
    set_flag(e, &frame->skip, true);
}

// Blocks

static Object *if_arm(Elaborator *e, bool side, const void *data) {
    const Stmt *statement = data;
    run_statements(e, side ? statement->body : statement->otherwise);
    return NULL;
}

static void run_if(Elaborator *e, const Stmt *statement) {
    branch(e,
           evaluate_truth(e, statement->value,
                          "choose between elements with `where`, or reduce with `any` or `all`"),
           if_arm, statement);
}

static void run_expression(Elaborator *e, const Stmt *statement) {
    if (evaluate_expr(e, statement->value)->kind == OBJECT_GRID)
        reject(e, "a `grid` can stand only in a `for`");
}

static void run_statement(Elaborator *e, const void *data) {
    const Stmt *statement = data;
    Location outer = blame(e, statement->location);
    descend(e);
    switch (statement->kind) {
    case STMT_EXPRESSION: run_expression(e, statement); break;
    case STMT_ASSIGN: {
        Object *x = snapshot(e, evaluate_expr(e, statement->value));
        FOR_EACH(target, statement->targets) assign(e, *target, x);
        break;
    }
    case STMT_AUGMENTED: run_augmented(e, statement); break;
    case STMT_IF: run_if(e, statement); break;
    case STMT_WHILE: run_while(e, statement); break;
    case STMT_FOR: run_for(e, statement); break;
    case STMT_BREAK:
    case STMT_CONTINUE: run_jump(e, statement); break;
    case STMT_RETURN: run_return(e, statement); break;
    case STMT_ASSERT: run_assert(e, statement); break;
    case STMT_DEF:
        bind_name(e, statement->definition->name, function_object(e, statement->definition));
        break;
    case STMT_IMPORT: reject(e, "an import must stand at the top of the file");
    case STMT_PASS: break;
    }
    e->depth--;
    blame(e, outer);
}

static void run_rest(Elaborator *e, const void *data) { run_statements(e, *(const Stmts *)data); }

void run_statements(Elaborator *e, Stmts statements) {
    for (int i = 0; i < statements.count; i++) {
        if (!flag_is(&e->frame->skip, false)) {
            Location outer = blame(e, statements.items[i - (i > 0)]->location);
            run_unless_skipped(e, run_rest, &(Stmts){statements.items + i, statements.count - i, 0});
            blame(e, outer);
            return;
        }
        int mark = e->frame->trail.count;
        if (attempt(e, run_statement, statements.items[i])) continue;
        undo_changes(e, mark);
        poison_bound_names(e, statements.items[i]);
        if (statements.items[i]->kind == STMT_RETURN) return;
    }
}
