// What a caller needs to know of an entry point before anything is bound.
#include "frontend/elaborate/elaborator.h"

static const Expr *first_returned(Stmts statements) {
    FOR_EACH(item, statements) {
        const Stmt *statement = *item;
        if (statement->kind == STMT_RETURN && statement->value && statement->value->kind != EXPR_NONE)
            return statement->value;
        const Expr *inner = first_returned(statement->body);
        if (!inner) inner = first_returned(statement->otherwise);
        if (inner) return inner;
    }
    return NULL;
}

int count_results(const Definition *definition, bool *is_tuple) {
    const Expr *results = definition->result ? definition->result : first_returned(definition->body);
    *is_tuple = results && results->kind == EXPR_TUPLE;
    return *is_tuple ? results->items.count : results && results->kind != EXPR_NONE;
}

static bool names_parameter(const Definition *entry, const char *name) {
    FOR_EACH(formal, entry->formals)
        if (formal->name == name) return true;
    return false;
}

static ParameterInfo describe_parameter(Elaborator *e, const Definition *entry, const Formal *formal) {
    blame(e, formal->location);
    if (!formal->annotation)
        reject(e, "`%s` needs an annotation, for `%s` to be an entry point", formal->name, entry->name);
    Annotation annotation = read_annotation(e, formal->annotation);
    ParameterInfo info = {.name = formal->name,
                          .location = formal->location,
                          .annotation = excerpt(e, annotation.location),
                          .kind = annotation.kind,
                          .constant_kind = annotation.constant_kind,
                          .rank = annotation.lengths.count,
                          .has_leading_axes = annotation.has_leading_axes,
                          .is_inout = annotation.is_inout,
                          .is_optional = annotation.is_optional,
                          .has_default = formal->default_value != NULL};
    if (annotation.type && (names_parameter(entry, annotation.type->name) || is_new_name(e, annotation.type)))
        info.type_variable = annotation.type->name;
    else if (annotation.type)
        info.dtype = declared_dtype(e, &annotation);
    if (!formal->default_value) return info;

    Object *x = evaluate_expr(e, formal->default_value);
    blame(e, formal->default_value->location);
    if (x->kind == OBJECT_NONE && !info.is_optional)
        reject_with_fix(e, "add `| None` to its annotation", "`%s` is not optional, so it cannot be None",
                        formal->name);
    if (x->kind != OBJECT_NONE && info.kind == PARAMETER_TENSOR) reject(e, "a tensor's only default is None");
    if (x->kind != OBJECT_NONE && info.kind == PARAMETER_CONSTANT)
        x = constant_argument(e, formal, info.constant_kind, x);
    if (x->kind != OBJECT_NONE && info.kind == PARAMETER_SCALAR)
        to_stored(e, x, info.type_variable ? DT_F64 : info.dtype);
    info.default_value = object_binding(e, formal->name, x);
    return info;
}

const Signature *entry_signature(Context *context, const Definition *entry) {
    Elaborator *e = create_elaborator(context, entry, NULL, NULL);
    Signature *signature = NEW(context, Signature);
    const Stmt *first = entry->body.items[0];
    signature->name = entry->name;
    signature->location = entry->location;
    signature->docstring =
        first->kind == STMT_EXPRESSION && first->value->kind == EXPR_STRING ? first->value->name : NULL;
    signature->result_count = count_results(entry, &signature->returns_tuple);
    FOR_EACH(formal, entry->formals)
        PUSH(context, signature->parameters, describe_parameter(e, entry, formal));
    return signature;
}
