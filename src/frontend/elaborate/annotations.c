// Reads annotations, solves the dimensions in them, and makes results conform to them. An entry point and an
// annotated helper share all of this: they differ only in what a dimension stands for.
#include "frontend/elaborate/elaborator.h"

#include <string.h>

static const char *const CONSTANT_KINDS[] = {[BINDING_BOOL] = "bool",
                                             [BINDING_INT] = "int",
                                             [BINDING_FLOAT] = "float",
                                             [BINDING_STRING] = "str",
                                             [BINDING_DTYPE] = "dtype"};

static _Noreturn void fail_on_annotation(Elaborator *e, const Expr *expr) {
    blame(e, expr->location);
    reject_with_fix(e,
                    "write one like `f32[M, N]`, `inout[T[N]]`, `T[N] | None`, `f32`, `int` or `const[bool]`",
                    "`%s` is not a Tile annotation", excerpt(e, expr->location));
}

static bool is_wrapped_in(const Expr *expr, const char *name) {
    return expr->kind == EXPR_SUBSCRIPT && expr_is_name(expr->left, name);
}

static const Expr *strip_none(const Expr *expr, Annotation *annotation) {
    if (expr->kind != EXPR_BINARY || expr->op != OPERATOR_BIT_OR) return expr;
    if (expr->left->kind != EXPR_NONE && expr->right->kind != EXPR_NONE) return expr;
    annotation->is_optional = true;
    return expr->left->kind == EXPR_NONE ? expr->right : expr->left;
}

Annotation read_annotation(Elaborator *e, const Expr *whole) {
    Annotation annotation = {.location = whole->location};
    const Expr *expr = strip_none(whole, &annotation);
    if (is_wrapped_in(expr, "const")) {
        annotation.kind = PARAMETER_CONSTANT;
        const Expr *inner = strip_none(expr->right, &annotation);
        for (int kind = BINDING_BOOL; kind <= BINDING_DTYPE; kind++)
            if (expr_is_name(inner, CONSTANT_KINDS[kind])) annotation.constant_kind = (BindingKind)kind;
        if (annotation.constant_kind != BINDING_NONE) return annotation;
        blame(e, inner->location);
        reject(e, "a `const` is a bool, int, float, str or dtype");
    }
    annotation.is_inout = is_wrapped_in(expr, "inout");
    if (annotation.is_inout) expr = expr->right;
    annotation.kind = expr->kind == EXPR_SUBSCRIPT ? PARAMETER_TENSOR : PARAMETER_SCALAR;
    annotation.type = expr->kind == EXPR_SUBSCRIPT ? expr->left : expr;
    if (annotation.type->kind != EXPR_NAME || expr_is_name(annotation.type, "str") ||
        expr_is_name(annotation.type, "dtype") ||
        (annotation.is_inout && annotation.kind == PARAMETER_SCALAR))
        fail_on_annotation(e, whole);
    if (annotation.kind == PARAMETER_SCALAR) return annotation;

    annotation.lengths =
        expr->right->kind == EXPR_TUPLE ? expr->right->items : (Exprs){(Expr **)&expr->right, 1, 1};
    annotation.has_leading_axes =
        annotation.lengths.count && annotation.lengths.items[0]->kind == EXPR_ELLIPSIS;
    annotation.lengths.items += annotation.has_leading_axes;
    annotation.lengths.count -= annotation.has_leading_axes;
    FOR_EACH(length, annotation.lengths) {
        if ((*length)->kind == EXPR_SLICE) fail_on_annotation(e, whole);
        if ((*length)->kind != EXPR_ELLIPSIS && annotation.lengths.count <= MAX_RANK) continue;
        blame(e, whole->location);
        if ((*length)->kind == EXPR_ELLIPSIS)
            reject(e, "`...` stands for leading axes, so it must come first");
        reject(e, "this passes the limit of %d axes", MAX_RANK);
    }
    return annotation;
}

Exprs result_annotations(const Definition *definition) {
    if (!definition->result || definition->result->kind == EXPR_NONE) return (Exprs){0};
    return definition->result->kind == EXPR_TUPLE ? definition->result->items
                                                  : (Exprs){(Expr **)&definition->result, 1, 1};
}

bool is_new_name(Elaborator *e, const Expr *expr) {
    return expr->kind == EXPR_NAME && !find_object(e, expr->name);
}

typedef void (*ExprVisitor)(const Expr *name, void *data);

static void visit_names(const Expr *expr, ExprVisitor visit, void *data) {
    if (!expr || expr->kind == EXPR_LAMBDA) return;
    if (expr->kind == EXPR_NAME) visit(expr, data);
    visit_names(expr->left, visit, data);
    visit_names(expr->right, visit, data);
    visit_names(expr->third, visit, data);
    FOR_EACH(item, expr->items) visit_names(*item, visit, data);
}

static void forget_if_met(const Expr *name, void *data) {
    const char **wanted = data;
    if (*wanted == name->name) *wanted = NULL;
}

bool annotation_mentions(const Expr *annotation, const char *name) {
    visit_names(annotation, forget_if_met, (void *)&name);
    return !name;
}

Object *constant_argument(Elaborator *e, const Formal *formal, BindingKind kind, Object *x) {
    bool is_flag = x->kind == OBJECT_BOOL || (x->kind == OBJECT_INT && (x->integer == 0 || x->integer == 1));
    if (kind == BINDING_BOOL && is_flag) return bool_object(e, x->integer);
    if (kind == BINDING_INT && is_integral(x))
        return x->kind == OBJECT_INT
                   ? x
                   : int_object(e, to_constant(e, x, e->builder.location, "a `const[int]`"));
    if (kind == BINDING_FLOAT && is_constant_number(x)) return float_object(e, constant_real(x));
    if (kind == BINDING_STRING && x->kind == OBJECT_DTYPE) return string_object(e, dtype_name(x->dtype));
    if ((kind == BINDING_STRING && x->kind == OBJECT_STRING) ||
        (kind == BINDING_DTYPE && x->kind == OBJECT_DTYPE))
        return x;
    reject(e, "`%s` must be a constant %s, but this is %s", formal->name, CONSTANT_KINDS[kind],
           describe(e, x));
}

// Dimensions

typedef struct Unknowns {
    Elaborator *e;
    const Expr *first;
    bool several;
} Unknowns;

static void note_unknown(const Expr *name, void *data) {
    Unknowns *unknowns = data;
    if (!is_new_name(unknowns->e, name)) return;
    unknowns->several |= unknowns->first && unknowns->first->name != name->name;
    if (!unknowns->first) unknowns->first = name;
}

static Unknowns unknowns_in(Elaborator *e, const Expr *length) {
    Unknowns unknowns = {e, NULL, false};
    visit_names(length, note_unknown, &unknowns);
    return unknowns;
}

// The value of `name` for which `length` is `actual`, if it is linear in it. It is kept from going negative,
// so that an argument that is too short fails the check of its length.
static Sym *solve_linear(Elaborator *e, const Expr *length, const char *name, Sym *actual) {
    Sym *unknown = sym_variable(e->func, ++e->visit, sym_int(e->func, MAX_LENGTH)), *coefficient, *rest;
    int mark = e->frame->trail.count;
    bind_name(e, name, size_object(e, unknown));
    Object *declared = evaluate_expr(e, length);
    undo_changes(e, mark);
    if (!declared->sym || !sym_split_linear(declared->sym, sym_as_atom(unknown), &coefficient, &rest) ||
        sym_equals(coefficient, 0))
        return NULL;
    Sym *solution = sym_floor_div(sym_sub(actual, rest), coefficient);
    return prove_nonnegative(solution) ? solution : sym_max(solution, sym_int(e->func, 0));
}

static int leading_count(const Declared *tensor) {
    return tensor->actual.rank - tensor->annotation.lengths.count;
}

static bool solve_some(Elaborator *e, Declared *tensor, bool bare_only, DefineDimension define) {
    bool progress = false;
    for (int i = 0; i < tensor->annotation.lengths.count; i++) {
        const Expr *length = tensor->annotation.lengths.items[i];
        Unknowns unknowns = unknowns_in(e, length);
        if (!unknowns.first || unknowns.several || (bare_only && length != unknowns.first)) continue;
        int axis = leading_count(tensor) + i;
        Sym *actual = tensor->actual.lengths[axis];
        Sym *solution =
            length == unknowns.first ? actual : solve_linear(e, length, unknowns.first->name, actual);
        if (!solution) continue;
        Location outer = blame(e, tensor->blamed);
        bind_name(e, unknowns.first->name, define(e, unknowns.first->name, solution));
        blame(e, outer);
        tensor->solved_axes |= 1U << axis;
        progress = true;
    }
    return progress;
}

static void solve_leading_axes(Elaborator *e, Declared *tensor, DefineDimension define) {
    const Annotation *annotation = &tensor->annotation;
    Object **leading = &e->frame->leading_axes;
    int count = leading_count(tensor),
        known = annotation->has_leading_axes && *leading ? (*leading)->items.count : 0;
    bool defines = annotation->has_leading_axes && !*leading;
    if (count < 0 || (!defines && count != known)) {
        blame(e, tensor->blamed);
        reject(e, "`%s` is declared as `%s`, so it must have rank %d%s, but it has rank %d", tensor->name,
               excerpt(e, annotation->location), annotation->lengths.count + known, defines ? " or more" : "",
               tensor->actual.rank);
    }
    if (!defines) return;
    Objects lengths = {0};
    Location outer = blame(e, tensor->blamed);
    for (int axis = 0; axis < count; axis++)
        PUSH(e->context, lengths, define(e, leading_axis_name(e, axis), tensor->actual.lengths[axis]));
    blame(e, outer);
    *leading = tuple_object(e, lengths);
}

const char *leading_axis_name(Elaborator *e, int axis) { return context_format(e->context, "lead%d", axis); }

Shape declared_shape(Elaborator *e, const Annotation *annotation) {
    Location outer = blame(e, annotation->location);
    Shape shape = annotation->has_leading_axes
                      ? to_shape(e, make_object(e, (Object){.kind = OBJECT_ELLIPSIS}), annotation->location)
                      : SCALAR_SHAPE;
    FOR_EACH(length, annotation->lengths) {
        blame(e, (*length)->location);
        const Expr *unknown = unknowns_in(e, *length).first;
        if (unknown && e->frame->evaluating)
            reject_with_fix(e, context_format(e->context, "add a keyword such as `%s=100`", unknown->name),
                            "this case gives no value for the dimension `%s`", unknown->name);
        if (unknown)
            reject_with_fix(
                e, "a dimension must stand in the length of some tensor parameter as `N`, `2 * N` or `N + 1`",
                "the dimension `%s` cannot be solved from the arguments", unknown->name);
        append_length(e, &shape, to_length(e, evaluate_expr(e, *length), (*length)->location));
    }
    blame(e, outer);
    return shape;
}

void solve_dimensions(Elaborator *e, int count, Declared *tensors, DefineDimension define) {
    for (int i = 0; i < count; i++) solve_leading_axes(e, &tensors[i], define);
    for (int i = 0; i < count; i++) solve_some(e, &tensors[i], true, define);
    for (bool progress = true; progress;) {
        progress = false;
        for (int i = 0; i < count; i++) progress |= solve_some(e, &tensors[i], false, define);
    }
    for (int i = 0; i < count; i++) tensors[i].shape = declared_shape(e, &tensors[i].annotation);
}

// Results

void declare_results(Elaborator *e) {
    Exprs results = result_annotations(e->frame->definition);
    FOR_EACH(result, results) {
        Annotation annotation = read_annotation(e, *result);
        blame(e, annotation.location);
        if (annotation.kind == PARAMETER_CONSTANT || annotation.is_inout || annotation.is_optional)
            reject(e, "a result is a tensor or a scalar: it cannot be `const`, `inout` or optional");
        Declared declared = {.annotation = annotation, .dtype = declared_dtype(e, &annotation)};
        declared.shape = declared_shape(e, &annotation);
        PUSH(e->context, e->frame->results, declared);
    }
}

DType declared_dtype(Elaborator *e, const Annotation *annotation) {
    const Expr *type = annotation->type;
    if (is_new_name(e, type)) {
        const Binding *binding = find_binding(e->bindings, type->name);
        blame(e, type->location);
        if (!binding)
            reject_with_fix(
                e, context_format(e->context, "bind it with -D %s=f32, or in a `@check`", type->name),
                "the type variable `%s` is not bound", type->name);
        bind_name(e, type->name, binding_object(e, binding));
    }
    return expect_dtype(e, evaluate_expr(e, type));
}

static Object *conform_result(Elaborator *e, const Declared *declared, Object *x) {
    if (declared->annotation.kind == PARAMETER_SCALAR && declared->dtype == DT_I64 && is_integral(x) &&
        !rank_of(x))
        return adapts(x) || x->sym ? x : convert(e, x, DT_I64);
    Value *value = to_stored(e, x, declared->dtype);
    if (!fits_shape(e, &value, &declared->shape))
        reject(e, "this result has shape %s, but is declared with shape %s",
               shape_string(e->context, &value->shape), shape_string(e->context, &declared->shape));
    return value_object(e, e->frame->is_entry ? value : build_broadcast(&e->builder, value, declared->shape));
}

Objects conform_results(Elaborator *e, Object *result) {
    const Frame *frame = e->frame;
    Objects given = {0}, conformed = {0};
    if (result->kind != OBJECT_NONE) append_items(e, &given, result);
    if (given.count != frame->results.count)
        reject(e, "`%s` has %d result%s, but this returns %d", frame->definition->name, frame->results.count,
               frame->results.count == 1 ? "" : "s", given.count);
    for (int i = 0; i < given.count; i++)
        PUSH(e->context, conformed, conform_result(e, &frame->results.items[i], given.items[i]));
    return conformed;
}
