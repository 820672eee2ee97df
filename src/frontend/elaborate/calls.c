// Calls. A `def` is inlined: its body is elaborated in a new frame, at the caller's place in the IR.
#include "frontend/builtins/builtins.h"

#include <string.h>

static _Noreturn void fail_on_keyword(Elaborator *e, const char *callee, int count, const char *const *names,
                                      const char *keyword) {
    Suggestion suggestion = {.wanted = keyword};
    Text known = {.context = e->context};
    for (int i = 0; i < count; i++) {
        consider_name(&suggestion, names[i]);
        if (strcmp(names[i], "axis") == 0 && strncmp(keyword, "dim", 3) == 0) suggestion.best = names[i];
        text_printf(&known, "%s%s", i ? ", " : "its arguments are ", names[i]);
    }
    reject_with_fix(e, suggestion.best ? suggested_fix(e, &suggestion) : known.data,
                    "`%s` has no argument `%s`", callee, keyword);
}

void match_arguments(Elaborator *e, const char *callee, int count, const char *const *names,
                     Arguments arguments, Argument *slots) {
    Location call = e->builder.location;
    for (int i = 0; i < arguments.count; i++) {
        const Argument *argument = &arguments.items[i];
        blame(e, argument->location);
        int slot = argument->name ? 0 : i;
        while (argument->name && slot < count && strcmp(names[slot], argument->name) != 0) slot++;
        if (slot >= count && argument->name) fail_on_keyword(e, callee, count, names, argument->name);
        if (slot >= count) reject(e, "too many arguments: `%s` takes at most %d", callee, count);
        if (slots[slot].object) reject(e, "`%s` is given its argument `%s` twice", callee, names[slot]);
        slots[slot] = *argument;
    }
    blame(e, call);
}

// Annotated parameters of a helper

static Object *define_inner_dimension(Elaborator *e, const char *name, Sym *solution) {
    (void)name;
    return length_object(e, solution);
}

static Object *scalar_argument(Elaborator *e, const Formal *formal, const Annotation *annotation, Object *x) {
    if (!is_numeric(x) || rank_of(x))
        reject(e, "`%s` must be a scalar, but this is %s", formal->name, describe(e, x));
    if (is_new_name(e, annotation->type)) bind_name(e, annotation->type->name, dtype_object(e, dtype_of(x)));
    DType dtype = expect_dtype(e, evaluate_expr(e, annotation->type));
    if (dtype == DT_I64 && is_integral(x))
        return convert(e, x->kind == OBJECT_INT ? size_object(e, polynomial_of(e, x)) : x, dtype);
    return value_object(e, to_stored(e, x, dtype));
}

static Declared declare_tensor(Elaborator *e, const Formal *formal, Annotation annotation, Object *x) {
    if (!is_numeric(x)) reject(e, "`%s` must be a tensor, but this is %s", formal->name, describe(e, x));
    if (is_new_name(e, annotation.type)) bind_name(e, annotation.type->name, dtype_object(e, dtype_of(x)));
    DType dtype = expect_dtype(e, evaluate_expr(e, annotation.type));
    if (adapts(x))
        bind_name(e, formal->name, value_object(e, to_stored(e, x, dtype)));
    else if (dtype_of(x) != dtype)
        reject_with_fix(e, context_format(e->context, "convert it with `.to(%s)`", dtype_name(dtype)),
                        "`%s` must hold %s, but this is %s", formal->name, dtype_name(dtype), describe(e, x));
    if (annotation.is_inout && !is_writable(x))
        reject(e, "`%s` is `inout`, so it needs a store target, but this is a value or a read-only tensor",
               formal->name);
    if (annotation.is_inout) variable_named(e, formal->name)->is_borrowed = false;
    return (Declared){formal->name, annotation, e->builder.location, dtype, .actual = shape_of(x)};
}

static void match_declared_shape(Elaborator *e, const Declared *tensor) {
    blame(e, tensor->blamed);
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        Sym *actual = tensor->actual.lengths[axis], *declared = tensor->shape.lengths[axis];
        if (prove_equal(actual, declared)) continue;
        const char *message = context_format(
            e->context, "`%s` is declared as `%s`, which is %s here, but its shape is %s", tensor->name,
            excerpt(e, tensor->annotation.location), shape_string(e->context, &tensor->shape),
            shape_string(e->context, &tensor->actual));
        // A length that gave a dimension, as N gives H in `2 * H`, is checked at launch as an entry point's
        // is.
        if (!(tensor->solved_axes >> axis & 1) ||
            !require_at_launch(e, apply_pair(e, FN_EQ, size_object(e, actual), size_object(e, declared)),
                               message))
            reject(e, "%s", message);
    }
}

// Constants come first, since a type may be one; and scalars before lengths, which may use them.
static void apply_annotations(Elaborator *e, const Definition *definition, const Argument *slots) {
    static const ParameterKind order[] = {PARAMETER_CONSTANT, PARAMETER_TENSOR, PARAMETER_SCALAR};
    VEC(Declared) tensors = {0};
    for (int stage = 0; stage < COUNT_OF(order); stage++)
        for (int i = 0; i < definition->formals.count; i++) {
            const Formal *formal = &definition->formals.items[i];
            if (!formal->annotation) continue;
            Annotation annotation = read_annotation(e, formal->annotation);
            Object *x = variable_named(e, formal->name)->object;
            if (annotation.kind != order[stage] || (annotation.is_optional && x->kind == OBJECT_NONE))
                continue;
            blame(e, slots[i].location);
            if (annotation.kind == PARAMETER_TENSOR)
                PUSH(e->context, tensors, declare_tensor(e, formal, annotation, x));
            else
                bind_name(e, formal->name,
                          annotation.kind == PARAMETER_SCALAR
                              ? scalar_argument(e, formal, &annotation, x)
                              : constant_argument(e, formal, annotation.constant_kind, x));
        }
    solve_dimensions(e, tensors.count, tensors.items, define_inner_dimension);
    FOR_EACH(tensor, tensors) match_declared_shape(e, tensor);
}

// Inlining

static Argument *fill_slots(Elaborator *e, const Definition *definition, Arguments arguments) {
    int count = definition->formals.count;
    const char **names = NEW_ARRAY(e->context, const char *, count);
    Argument *slots = NEW_ARRAY(e->context, Argument, count);
    for (int i = 0; i < count; i++) names[i] = definition->formals.items[i].name;
    match_arguments(e, definition->name, count, names, arguments, slots);
    for (int i = 0; i < count; i++)
        if (!slots[i].object && !definition->formals.items[i].default_value)
            reject(e, "`%s` needs its argument `%s`", definition->name, names[i]);
    return slots;
}

static void bind_parameters(Elaborator *e, const Object *function, Argument *slots) {
    const Definition *definition = function->definition;
    for (int i = 0, place = 0; i < definition->formals.count; i++) {
        const Expr *fallback = definition->formals.items[i].default_value;
        if (!slots[i].object)
            slots[i] = (Argument){NULL,
                                  function->defaults ? function->defaults->items.items[place]
                                                     : evaluate_expr(e, fallback),
                                  e->builder.location};
        place += fallback != NULL;
    }
    for (int i = 0; i < definition->formals.count; i++) {
        const char *name = definition->formals.items[i].name;
        bind_name(e, name, give_storage(e, slots[i].object));
        variable_named(e, name)->is_borrowed = true;
    }
    apply_annotations(e, definition, slots);
}

void run_body(Elaborator *e) {
    const Frame *frame = e->frame;
    const Definition *definition = frame->definition;
    int failures = e->failures;
    run_statements(e, definition->body);
    if (e->failures != failures) reject_silently(e);
    const Object *result = frame->result.object;
    bool gives_value = frame->is_entry ? e->func->outputs.count > 0
                                       : frame->results.count || (result && result->kind != OBJECT_NONE);
    if (gives_value && !flag_is(&frame->returned, true)) {
        blame(e, definition->location);
        reject(e, "`%s` can reach its end without returning its result", definition->name);
    }
}

static Object *inline_call(Elaborator *e, const Object *function, Arguments arguments) {
    const Definition *definition = function->definition;
    Location call = e->builder.location;
    // A function that takes functions may be met again inside itself, with other ones.
    bool takes_function = false;
    FOR_EACH(argument, arguments) takes_function |= argument->object->kind == OBJECT_FUNCTION;
    for (const Frame *frame = e->frame; frame && !takes_function; frame = frame->caller)
        if (frame->definition == definition && frame->closure == function->closure)
            reject_with_fix(e, "use a loop",
                            "`%s` calls itself, but calls are inlined, so there is no recursion",
                            definition->name);
    Argument *slots = fill_slots(e, definition, arguments);
    Frame *frame = push_frame(e, definition->file, definition, function->closure);
    bind_parameters(e, function, slots);
    declare_results(e);
    blame(e, call);
    run_body(e);
    Object *result = frame->result.object ? expect_readable(e, frame->result.object) : none_object(e);
    pop_frame(e);
    return result;
}

static Object *call_dtype(Elaborator *e, DType dtype, Arguments arguments) {
    if (arguments.count != 1 || arguments.items[0].name)
        reject(e, "a type converts one value: `%s(x)`", dtype_name(dtype));
    Object *x = arguments.items[0].object;
    if (x->kind == OBJECT_STRING && dtype_is_float(dtype))
        reject_with_fix(e, "`inf`, `-inf` and `nan` are built in",
                        "a string cannot be converted to a number");
    return dtype == DT_BOOL && is_constant(x) ? truth_of(e, x, NULL) : convert(e, x, dtype);
}

static Object *invoke(Elaborator *e, Object *callee, Arguments arguments, const Expr *call) {
    switch (callee->kind) {
    case OBJECT_FUNCTION: return inline_call(e, callee, arguments);
    case OBJECT_BUILTIN: return call_builtin(e, callee->builtin, arguments, call);
    case OBJECT_DTYPE: return call_dtype(e, callee->dtype, arguments);
    default: reject(e, "%s cannot be called", describe(e, callee));
    }
}

Object *call_object(Elaborator *e, Object *callee, Arguments arguments) {
    return invoke(e, callee, arguments, NULL);
}

static Object *evaluate_method(Elaborator *e, const Expr *attribute, Arguments *arguments) {
    Object *receiver = evaluate_expr(e, attribute->left),
           *method = find_builtin_object(e, attribute->name, false);
    if (!is_numeric(receiver) || !method || !is_method(method)) {
        Suggestion suggestion = {.wanted = attribute->name};
        consider_builtins(e, &suggestion);
        const char *fix = is_numeric(receiver) ? recipe_for(e, attribute->name) : NULL;
        if (is_numeric(receiver) && !fix) fix = suggested_fix(e, &suggestion);
        if (method && method->kind == OBJECT_DTYPE)
            fix = context_format(e->context, "write `.to(%s)`", dtype_name(method->dtype));
        reject_with_fix(e, fix, "%s has no method `%s`", describe(e, receiver), attribute->name);
    }
    PUSH(e->context, *arguments, (Argument){NULL, receiver, attribute->left->location});
    return method;
}

Object *evaluate_call(Elaborator *e, const Expr *call) {
    Arguments arguments = {0};
    Object *callee = call->left->kind == EXPR_ATTRIBUTE ? evaluate_method(e, call->left, &arguments)
                                                        : evaluate_expr(e, call->left);
    FOR_EACH(item, call->items) {
        const Expr *expr = *item;
        if (expr->kind == EXPR_KEYWORD) {
            PUSH(e->context, arguments, (Argument){expr->name, evaluate_expr(e, expr->left), expr->location});
        } else if (arguments.count == 0 && callee->kind == OBJECT_BUILTIN && takes_place(callee->builtin)) {
            Object *place = make_object(e, (Object){.kind = OBJECT_PLACE, .place = evaluate_place(e, expr)});
            PUSH(e->context, arguments, (Argument){NULL, place, expr->location});
        } else if (expr->kind == EXPR_STARRED) {
            Objects objects = evaluate_items(e, (Exprs){item, 1, 1});
            FOR_EACH(object, objects) PUSH(e->context, arguments, (Argument){NULL, *object, expr->location});
            if (arguments.count > LIMIT_TUPLE_ITEMS)
                reject(e, "this call passes the limit of %d arguments", LIMIT_TUPLE_ITEMS);
        } else {
            PUSH(e->context, arguments, (Argument){NULL, evaluate_expr(e, expr), expr->location});
        }
    }
    return invoke(e, callee, arguments, call);
}
