// Frames and names. A name is looked for in the frame, in the frames that enclose its `def`, at the top of
// the file, in the prelude and among the built-ins.
#include "frontend/builtins/builtins.h"

#include <string.h>

Frame *push_frame(Elaborator *e, const File *file, const Definition *definition, Frame *closure) {
    if (++e->call_depth > LIMIT_INLINING_DEPTH)
        halt(e, "calls are nested past the limit of %d", LIMIT_INLINING_DEPTH);
    Frame *frame = NEW(e->context, Frame);
    *frame = (Frame){.file = file, .definition = definition, .closure = closure, .caller = e->frame};
    frame->call = e->frame ? e->builder.location : NO_LOCATION;
    frame->skip.object = frame->stop.object = frame->returned.object = bool_object(e, false);
    const Frame *context = file == e->module->prelude ? e->frame : closure;
    frame->leading_axes = context ? context->leading_axes : NULL;
    e->steps += 4;
    return e->frame = frame;
}

void pop_frame(Elaborator *e) {
    e->call_depth--;
    e->frame = e->frame->caller;
}

Variable *variable_named(Elaborator *e, const char *name) {
    Variable *variable = map_get(&e->frame->variables, name);
    if (variable) return variable;
    variable = NEW(e->context, Variable);
    variable->name = name;
    map_put(e->context, &e->frame->variables, name, variable);
    PUSH(e->context, e->frame->variable_list, variable);
    return variable;
}

void set_variable(Elaborator *e, Variable *variable, Object *object, Location binding) {
    PUSH(e->context, e->frame->trail, (Change){variable, variable->object, variable->binding});
    variable->object = object;
    variable->binding = binding;
    e->steps++;
}

void bind_name(Elaborator *e, const char *name, Object *object) {
    Value *value = object->value;
    if (value && !value->name && e->frame->file != e->module->prelude) value->name = name;
    set_variable(e, variable_named(e, name), object, e->builder.location);
}

Changes undo_changes(Elaborator *e, int mark) {
    Changes *trail = &e->frame->trail, finals = {0};
    int visit = ++e->visit;
    for (int i = mark; i < trail->count; i++) {
        Variable *variable = trail->items[i].variable;
        if (variable->visit == visit) continue;
        variable->visit = visit;
        PUSH(e->context, finals, (Change){variable, variable->object, variable->binding});
        variable->object = trail->items[i].object;
        variable->binding = trail->items[i].binding;
    }
    trail->count = mark;
    return finals;
}

static void poison_name(const char *name, Location location, void *data) {
    Elaborator *e = data;
    Variable *variable = variable_named(e, name);
    if (!is_pinned(variable)) set_variable(e, variable, poison(e, NO_LOCATION, NULL, NULL), location);
}

void poison_bound_names(Elaborator *e, const Stmt *statement) {
    visit_bound_names(statement, poison_name, e);
}

// Constants are evaluated once, when first used. Any other global, such as a table, is built at each use.
static Object *global_object(Elaborator *e, const Global *global) {
    const Stmt *statement = global->statement;
    Object *known = map_get(&e->globals, global);
    if (known) return known;
    if (statement->definition) {
        known = make_object(e, (Object){.kind = OBJECT_FUNCTION, .definition = statement->definition});
    } else {
        for (const Frame *frame = e->frame; frame; frame = frame->caller)
            if (frame->evaluating == global)
                reject(e, "the constant `%s` is defined in terms of itself", global->name);
        push_frame(e, global->file, NULL, NULL)->evaluating = global;
        Location use = blame(e, statement->location);
        Object *whole = evaluate_expr(e, statement->value);
        FOR_EACH(target, statement->targets) assign(e, *target, whole);
        known = snapshot(e, variable_named(e, global->original_name)->object);
        pop_frame(e);
        blame(e, use);
    }
    if (is_constant(known)) map_put(e->context, &e->globals, global, known);
    return known;
}

Object *find_builtin_object(Elaborator *e, const char *name, bool sees_private) {
    if (name[0] == '_' && !sees_private) return NULL;
    Object *known = map_get(&e->globals, name);
    if (known) return known;
    const Global *global = map_get(&e->module->prelude->globals, name);
    known = global ? global_object(e, global) : native_object(e, name);
    if (known) map_put(e->context, &e->globals, name, known);
    return known;
}

Object *find_object(Elaborator *e, const char *name) {
    for (Frame *frame = e->frame; frame; frame = frame->closure) {
        Variable *variable = map_get(&frame->variables, name);
        if (variable && variable->object) {
            variable->was_read |= variable->object == variable->watched;
            return variable->object;
        }
        Object *keyword = frame->test ? case_keyword(e, frame, name) : NULL;
        if (keyword) return keyword;
    }
    const Global *global = map_get(&e->frame->file->globals, name);
    return global ? global_object(e, global)
                  : find_builtin_object(e, name, e->frame->file == e->module->prelude);
}

static const char *fix_for_unknown_name(Elaborator *e, const char *name) {
    static const char *const modules[] = {"np", "numpy", "torch", "math", "tl", "ct"};
    for (int i = 0; i < COUNT_OF(modules); i++)
        if (strcmp(name, modules[i]) == 0) return "the built-in functions need no prefix: write `exp(x)`";
    const char *recipe = recipe_for(e, name);
    if (recipe) return recipe;
    Suggestion suggestion = {.wanted = name};
    FOR_EACH(variable, e->frame->variable_list)
        if ((*variable)->object) consider_name(&suggestion, (*variable)->name);
    FOR_EACH(global, e->frame->file->global_list) consider_name(&suggestion, (*global)->name);
    consider_builtins(e, &suggestion);
    return suggested_fix(e, &suggestion);
}

Object *look_up(Elaborator *e, const char *name) {
    Object *object = find_object(e, name);
    if (!object) reject_with_fix(e, fix_for_unknown_name(e, name), "`%s` is not defined", name);
    return expect_readable(e, object);
}
