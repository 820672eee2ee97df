// Makes, compares and describes objects.
#include "frontend/elaborate/elaborator.h"
#include "ir/print.h"

#include <string.h>

Object *make_object(Elaborator *e, Object object) { return context_copy(e->context, &object, sizeof object); }
Object *none_object(Elaborator *e) { return make_object(e, (Object){.kind = OBJECT_NONE}); }
Object *bool_object(Elaborator *e, bool value) {
    return make_object(e, (Object){.kind = OBJECT_BOOL, .integer = value});
}
Object *int_object(Elaborator *e, BigInt value) {
    return make_object(e, (Object){.kind = OBJECT_INT, .integer = value});
}
Object *float_object(Elaborator *e, double value) {
    return make_object(e, (Object){.kind = OBJECT_FLOAT, .real = value});
}
Object *dtype_object(Elaborator *e, DType dtype) {
    return make_object(e, (Object){.kind = OBJECT_DTYPE, .dtype = dtype});
}
Object *value_object(Elaborator *e, Value *value) {
    return make_object(e, (Object){.kind = OBJECT_VALUE, .value = value});
}
Object *size_object(Elaborator *e, Sym *sym) {
    return make_object(e, (Object){.kind = OBJECT_SIZE, .sym = sym});
}

Object *string_object(Elaborator *e, const char *string) {
    return make_object(e, (Object){.kind = OBJECT_STRING, .string = string});
}

// Tuples share their items, so a few steps could make one that takes for ever to walk.
Object *tuple_object(Elaborator *e, Objects items) {
    Object tuple = {.kind = OBJECT_TUPLE, .items = items};
    FOR_EACH(item, items) {
        bool nested = (*item)->kind == OBJECT_TUPLE;
        tuple.total_items += nested && (*item)->total_items ? (*item)->total_items : 1;
        if (nested && (*item)->depth >= tuple.depth) tuple.depth = (*item)->depth + 1;
        if (tuple.total_items > LIMIT_TUPLE_ITEMS)
            reject(e, "this tuple passes the limit of %d items", LIMIT_TUPLE_ITEMS);
    }
    if (tuple.depth > LIMIT_NESTING) reject(e, "this tuple is nested past the limit of %d", LIMIT_NESTING);
    e->steps += tuple.total_items / 4;
    return make_object(e, tuple);
}

Object *pair_object(Elaborator *e, Object *first, Object *second) {
    Objects items = {0};
    PUSH(e->context, items, first);
    PUSH(e->context, items, second);
    return tuple_object(e, items);
}

bool append_items(Elaborator *e, Objects *list, Object *x) {
    if (x->kind != OBJECT_TUPLE) {
        PUSH(e->context, *list, x);
        return false;
    }
    if (list->count + x->items.count > LIMIT_TUPLE_ITEMS)
        reject(e, "this tuple passes the limit of %d items", LIMIT_TUPLE_ITEMS);
    FOR_EACH(item, x->items) PUSH(e->context, *list, *item);
    return true;
}

// A negative length counts as 0. As a length again, it is still the same expression.
Object *length_object(Elaborator *e, Sym *length) {
    if (sym_is_int(length)) return int_object(e, length->constant < 0 ? 0 : length->constant);
    if (prove_nonnegative(length)) return size_object(e, length);
    Value *clamped = build_index(&e->builder, sym_max(length, sym_int(e->func, 0)));
    return make_object(e, (Object){.kind = OBJECT_VALUE, .value = clamped, .sym = length});
}

Object *shape_object(Elaborator *e, const Shape *shape) {
    Objects lengths = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        PUSH(e->context, lengths, length_object(e, shape->lengths[axis]));
    return tuple_object(e, lengths);
}

Object *span_object(Elaborator *e, Object *start, Sym *length) {
    Value *first = to_dtype(e, start, DT_I64);
    Value *value = build_binary(&e->builder, FN_ADD, first, build_iota(&e->builder, length));
    return make_object(e, (Object){.kind = OBJECT_VALUE, .value = value, .start = start});
}

Object *binding_object(Elaborator *e, const Binding *binding) {
    switch (binding->kind) {
    case BINDING_BOOL: return bool_object(e, binding->integer != 0);
    case BINDING_INT: return int_object(e, binding->integer);
    case BINDING_FLOAT: return float_object(e, binding->real);
    case BINDING_STRING: return string_object(e, binding->string);
    case BINDING_DTYPE: return dtype_object(e, binding->dtype);
    case BINDING_TENSOR: reject(e, "`%s` cannot be a tensor", binding->name);
    default: return none_object(e);
    }
}

Binding object_binding(Elaborator *e, const char *name, const Object *constant) {
    Binding binding = {.name = name};
    switch (constant->kind) {
    case OBJECT_NONE: break;
    case OBJECT_BOOL:
    case OBJECT_INT:
        binding.kind = constant->kind == OBJECT_BOOL ? BINDING_BOOL : BINDING_INT;
        binding.integer =
            (int64_t)constant_scalar(e, constant, constant->integer > INT64_MAX ? DT_U64 : DT_I64);
        binding.real = (double)constant->integer;
        break;
    case OBJECT_FLOAT: binding.kind = BINDING_FLOAT, binding.real = constant->real; break;
    case OBJECT_STRING: binding.kind = BINDING_STRING, binding.string = constant->string; break;
    case OBJECT_DTYPE: binding.kind = BINDING_DTYPE, binding.dtype = constant->dtype; break;
    default:
        reject(e, "`%s` must be a constant number, string or type, but this is %s", name,
               describe(e, constant));
    }
    return binding;
}

bool is_constant(const Object *x) {
    if (x->kind == OBJECT_TUPLE) {
        FOR_EACH(item, x->items)
            if (!is_constant(*item)) return false;
    }
    return !x->value && !x->sym && x->kind != OBJECT_ITERATION && x->kind != OBJECT_GRID;
}

bool same_object(const Object *a, const Object *b) {
    if (a == b) return true;
    if (!a || !b || a->kind != b->kind) return false;
    switch (a->kind) {
    case OBJECT_NONE:
    case OBJECT_ELLIPSIS:
    case OBJECT_TARGET: return true;
    case OBJECT_BOOL:
    case OBJECT_INT: return a->integer == b->integer;
    case OBJECT_FLOAT: return scalar_from_double(DT_F64, a->real) == scalar_from_double(DT_F64, b->real);
    case OBJECT_SIZE: return a->sym == b->sym;
    case OBJECT_VALUE:
    case OBJECT_TENSOR: return a->value == b->value && a->adapts == b->adapts;
    case OBJECT_STRING: return strcmp(a->string, b->string) == 0;
    case OBJECT_DTYPE: return a->dtype == b->dtype;
    case OBJECT_FUNCTION:
        return a->definition == b->definition && a->closure == b->closure &&
               (!a->defaults || same_object(a->defaults, b->defaults));
    case OBJECT_BUILTIN: return a->builtin == b->builtin;
    case OBJECT_TUPLE:
        for (int i = 0; i < a->items.count && a->items.count == b->items.count; i++)
            if (!same_object(a->items.items[i], b->items.items[i])) return false;
        return a->items.count == b->items.count;
    default: return false;
    }
}

static void print_integer(Text *text, BigInt value) {
    if (value < 0 && value > -10) text_printf(text, "-");
    if (value / 10) print_integer(text, value / 10);
    text_printf(text, "%d", (int)(value < 0 ? -(value % 10) : value % 10));
}

const char *constant_text(Elaborator *e, const Object *constant) {
    Text text = {.context = e->context};
    switch (constant->kind) {
    case OBJECT_BOOL: return constant->integer ? "True" : "False";
    case OBJECT_INT: print_integer(&text, constant->integer); break;
    case OBJECT_FLOAT: print_scalar(&text, DT_F64, scalar_from_double(DT_F64, constant->real)); break;
    case OBJECT_STRING: return constant->string;
    case OBJECT_DTYPE: return dtype_name(constant->dtype);
    default: return describe(e, constant);
    }
    return text_string(&text);
}

const char *describe(Elaborator *e, const Object *x) {
    Context *context = e->context;
    switch (x->kind) {
    case OBJECT_NONE: return "None";
    case OBJECT_BOOL:
    case OBJECT_INT:
    case OBJECT_FLOAT: return context_format(context, "the constant %s", constant_text(e, x));
    case OBJECT_SIZE: return "i64";
    case OBJECT_VALUE:
    case OBJECT_TENSOR:
        return context_format(context, "%s%s", dtype_name(x->value->dtype),
                              is_scalar(x->value) ? "" : shape_string(context, &x->value->shape));
    case OBJECT_STRING: return "a string";
    case OBJECT_DTYPE: return context_format(context, "the type %s", dtype_name(x->dtype));
    case OBJECT_TUPLE:
        return context_format(context, "a %s of %d", x->is_list ? "list" : "tuple", x->items.count);
    case OBJECT_ELLIPSIS: return "`...`";
    case OBJECT_FUNCTION:
    case OBJECT_BUILTIN: return "a function";
    case OBJECT_ITERATION:
    case OBJECT_GRID: return "something that only a `for` can use";
    case OBJECT_TARGET: return "the target";
    default: return "no value";
    }
}

Object *function_object(Elaborator *e, const Definition *definition) {
    Objects defaults = {0};
    FOR_EACH(formal, definition->formals)
        if (formal->default_value) PUSH(e->context, defaults, evaluate_expr(e, formal->default_value));
    return make_object(e, (Object){.kind = OBJECT_FUNCTION,
                                   .definition = definition,
                                   .closure = e->frame,
                                   .defaults = tuple_object(e, defaults)});
}
