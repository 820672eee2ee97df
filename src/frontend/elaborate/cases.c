// The cases that `@check` and `@bench` name, and the tensors that their keywords give.
#include "frontend/elaborate/elaborator.h"

#include <string.h>

// A keyword that gives a tensor, with its choice if it has a list.
typedef struct TensorKeyword {
    const Formal *formal;
    const Expr *expr;
} TensorKeyword;

// What one case keeps of its decorator.
typedef struct Decorator {
    VEC(TensorKeyword) tensors;
} Decorator;

typedef struct Expansion {
    Context *context;
    const Definition *entry;
    CaseKind kind;
    Elaborator *e;
    Exprs keywords;
    Case current;
    Decorator chosen;
    int count; // from this decorator
    Cases cases;
} Expansion;

static const Formal *find_formal(const Definition *definition, const char *name) {
    FOR_EACH(formal, definition->formals)
        if (formal->name == name) return formal;
    return NULL;
}

static bool is_bindable(Elaborator *e, const Definition *entry, const char *name) {
    if (find_formal(entry, name) || map_get(&e->module->tune_names, name) ||
        annotation_mentions(entry->result, name))
        return true;
    FOR_EACH(formal, entry->formals) {
        if (annotation_mentions(formal->annotation, name)) return true;
        for (int axis = 0; axis < MAX_RANK && read_annotation(e, formal->annotation).has_leading_axes; axis++)
            if (strcmp(name, leading_axis_name(e, axis)) == 0) return true;
    }
    return false;
}

static const Definition *reference_of(Elaborator *e, const Definition *entry, const Object *x) {
    if (x->kind != OBJECT_FUNCTION || x->closure)
        reject(e, "`against` must name a `def`, but this is %s", describe(e, x));
    const Definition *against = x->definition;
    bool same = against->formals.count == entry->formals.count;
    for (int i = 0; same && i < entry->formals.count; i++)
        same = against->formals.items[i].name == entry->formals.items[i].name &&
               against->formals.items[i].annotation;
    if (!same) reject(e, "`%s` must have the same annotated parameters as `%s`", against->name, entry->name);
    return against;
}

static void emit_case(Expansion *x) {
    Context *context = x->context;
    if (++x->count > LIMIT_CASES) {
        blame(x->e, x->current.location);
        reject(x->e, "these lists multiply out past the limit of %d cases", LIMIT_CASES);
    }
    Case test = x->current;
    Decorator *chosen = context_copy(context, &x->chosen, sizeof x->chosen);
    test.bindings.items =
        context_copy(context, test.bindings.items, (size_t)test.bindings.count * sizeof(Binding));
    test.bindings.capacity = test.bindings.count;
    chosen->tensors.items =
        context_copy(context, chosen->tensors.items, (size_t)chosen->tensors.count * sizeof(TensorKeyword));
    test.decorator = chosen;
    PUSH(context, x->cases, test);
}

static void expand_keywords(Expansion *x, int next);

// None leaves an optional tensor out, and `...` leaves it random.
static void expand_tensor(Expansion *x, int next, const Formal *formal) {
    Expr *value = x->keywords.items[next]->left;
    Exprs choices = value->kind == EXPR_LIST ? value->items : (Exprs){&value, 1, 1};
    if (choices.count == 0) reject(x->e, "an empty list gives no case");
    int bindings = x->current.bindings.count, tensors = x->chosen.tensors.count;
    FOR_EACH(choice, choices) {
        if ((*choice)->kind == EXPR_NONE)
            PUSH(x->context, x->current.bindings, (Binding){.name = formal->name, .kind = BINDING_NONE});
        else if ((*choice)->kind != EXPR_ELLIPSIS)
            PUSH(x->context, x->chosen.tensors, (TensorKeyword){formal, *choice});
        expand_keywords(x, next + 1);
        x->current.bindings.count = bindings;
        x->chosen.tensors.count = tensors;
    }
}

static void choose_value(Expansion *x, const char *name, Object *value) {
    Elaborator *e = x->e;
    if (strcmp(name, "against") == 0) {
        x->current.against = reference_of(e, x->entry, value);
    } else if (strcmp(name, "tol") == 0 && !find_formal(x->entry, name)) {
        if (!is_constant_number(value) || !(constant_real(value) >= 0))
            reject(e, "`tol` must be a number that is not negative");
        x->current.tolerance = constant_real(value);
    } else {
        if (!is_bindable(e, x->entry, name))
            reject(e, "`%s` has no parameter, dimension, type variable or `tune` constant named `%s`",
                   x->entry->name, name);
        PUSH(x->context, x->current.bindings, object_binding(e, name, value));
        bind_name(e, name, value);
    }
}

static void expand_keywords(Expansion *x, int next) {
    Elaborator *e = x->e;
    if (next == x->keywords.count) {
        emit_case(x);
        return;
    }
    const Expr *keyword = x->keywords.items[next];
    blame(e, keyword->location);
    const Formal *formal = find_formal(x->entry, keyword->name);
    if (formal && read_annotation(e, formal->annotation).kind == PARAMETER_TENSOR) {
        expand_tensor(x, next, formal);
        return;
    }
    Objects choices = {0};
    append_items(e, &choices, evaluate_expr(e, keyword->left));
    if (choices.count == 0) reject(e, "an empty list gives no case");
    int bindings = x->current.bindings.count, mark = e->frame->trail.count;
    FOR_EACH(choice, choices) {
        blame(e, keyword->location);
        choose_value(x, keyword->name, *choice);
        expand_keywords(x, next + 1);
        x->current.bindings.count = bindings;
        undo_changes(e, mark);
    }
}

static void check_keywords(Elaborator *e, Exprs keywords) {
    if (keywords.count > LIMIT_PARAMETERS)
        reject(e, "this passes the limit of %d keywords", LIMIT_PARAMETERS);
    FOR_EACH(keyword, keywords) {
        blame(e, (*keyword)->location);
        if ((*keyword)->kind != EXPR_KEYWORD) reject(e, "a decorator takes only keywords, such as `N=100`");
        for (Expr **earlier = keywords.items; earlier < keyword; earlier++)
            if ((*earlier)->name == (*keyword)->name) reject(e, "`%s` is given twice", (*keyword)->name);
    }
}

static void expand_decorators(Expansion *x) {
    FOR_EACH(item, x->entry->decorators) {
        const Expr *decorator = *item;
        if (!expr_is_name(decorator->left, x->kind == CASE_CHECK ? "check" : "bench")) continue;
        x->e = create_elaborator(x->context, x->entry, NULL, NULL);
        x->keywords = decorator->items;
        x->current =
            (Case){.location = decorator->location, .entry = x->entry, .against = x->entry, .tolerance = -1};
        x->count = 0;
        blame(x->e, decorator->location);
        check_keywords(x->e, x->keywords);
        expand_keywords(x, 0);
    }
}

Cases entry_cases(Context *context, const Definition *entry, CaseKind kind) {
    Expansion expansion = {.context = context, .entry = entry, .kind = kind};
    expand_decorators(&expansion);
    return expansion.cases;
}

// Tensors

static const TensorKeyword *find_tensor_keyword(const Case *test, const char *name) {
    FOR_EACH(keyword, test->decorator->tensors)
        if (strcmp(keyword->formal->name, name) == 0) return keyword;
    return NULL;
}

// Its random numbers depend only on the seed and its name, so another keyword that uses it sees the same
// ones.
static Value *keyword_tensor(Elaborator *e, const Case *test, const TensorKeyword *keyword) {
    const char *name = keyword->formal->name;
    for (const Frame *frame = e->frame; frame; frame = frame->caller)
        if (frame->evaluating == keyword) reject(e, "the keyword `%s` is defined in terms of itself", name);
    Frame *frame = push_frame(e, test->entry->file, NULL, NULL);
    frame->evaluating = keyword;
    frame->test = test;
    uint64_t outer_stream = e->stream;
    e->stream = hash_text(name, strlen(name));
    Objects leading = {0};
    for (int axis = 0; find_binding(&test->bindings, leading_axis_name(e, axis)); axis++)
        PUSH(e->context, leading,
             binding_object(e, find_binding(&test->bindings, leading_axis_name(e, axis))));
    frame->leading_axes = tuple_object(e, leading);

    Annotation annotation = read_annotation(e, keyword->formal->annotation);
    DType dtype = declared_dtype(e, &annotation);
    Shape shape = declared_shape(e, &annotation);
    Location outer = blame(e, keyword->expr->location);
    Value *value = to_stored(e, evaluate_expr(e, keyword->expr), dtype);
    if (!fits_shape(e, &value, &shape))
        reject(e, "`%s` has shape %s in this case, but its keyword gives %s", name,
               shape_string(e->context, &shape), shape_string(e->context, &value->shape));
    value = build_broadcast(&e->builder, value, shape);
    blame(e, outer);
    e->stream = outer_stream;
    pop_frame(e);
    return value;
}

Object *case_keyword(Elaborator *e, Frame *frame, const char *name) {
    const Case *test = frame->test;
    const Binding *binding = find_binding(&test->bindings, name);
    if (binding) return binding_object(e, binding);
    const TensorKeyword *keyword = find_tensor_keyword(test, name);
    if (keyword) return value_object(e, keyword_tensor(e, test, keyword));
    const Formal *formal = find_formal(test->entry, name);
    if (!formal || !formal->default_value || read_annotation(e, formal->annotation).kind == PARAMETER_TENSOR)
        return NULL;
    push_frame(e, test->entry->file, NULL, NULL);
    Object *fallback = evaluate_expr(e, formal->default_value);
    pop_frame(e);
    return fallback;
}

Func *case_tensor(Context *context, const Case *test, const char *parameter, uint64_t seed) {
    const TensorKeyword *keyword = find_tensor_keyword(test, parameter);
    if (!keyword) return NULL;
    Elaborator *e = create_elaborator(context, test->entry, NULL, NULL);
    e->frame->definition = NULL; // a keyword may call the entry point itself
    e->makes_test_tensor = true;
    e->seed = seed;
    Value *value = keyword_tensor(e, test, keyword);
    build_store_all(&e->builder, func_add_output(e->func, value->dtype, value->shape), value);
    finish_function(e);
    return e->func;
}

const char *case_tensor_essence(Context *context, const Case *test, const char *parameter) {
    const TensorKeyword *keyword = find_tensor_keyword(test, parameter);
    return keyword ? expression_essence(context, test->entry->file, keyword->expr) : NULL;
}
