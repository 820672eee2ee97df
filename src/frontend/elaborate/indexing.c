// Subscripts: see "Indexing" in docs/language.md. Every form becomes a Place, whose indices pair up point by
// point, by putting each index on its own axes of the result.
#include "frontend/elaborate/elaborator.h"
#include "support/integers.h"

#include <string.h>

// One item between the brackets.
typedef struct Index {
    const Expr *expr;
    Object *object; // NULL for a slice
} Index;

typedef VEC(Index) Indices;

// What an index gives for one axis of the source.
typedef struct Selection {
    Value *value;
    int first_axis; // in the result
    bool is_whole, is_vector, is_span;
    const Expr *expr;
} Selection;

static bool is_negative_literal(const Expr *expr) {
    return expr && expr->kind == EXPR_UNARY && expr->op == OPERATOR_NEGATE && expr->left->kind == EXPR_INT &&
           expr->left->integer > 0;
}

static void refuse_negative_literal(Elaborator *e, const Expr *expr, Sym *length) {
    if (!is_negative_literal(expr)) return;
    blame(e, expr->location);
    reject(e, "negative indices do not wrap: for `%s`, write `%s - %s`", excerpt(e, expr->location),
           sym_string(length), excerpt(e, expr->left->location));
}

static Indices evaluate_indices(Elaborator *e, const Expr *subscript) {
    Expr *inner = subscript->right;
    Exprs exprs = inner->kind == EXPR_TUPLE ? inner->items : (Exprs){&inner, 1, 1};
    Indices indices = {0};
    FOR_EACH(item, exprs) {
        const Expr *expr = *item;
        Object *object = expr->kind == EXPR_SLICE
                             ? NULL
                             : evaluate_expr(e, expr->kind == EXPR_STARRED ? expr->left : expr);
        if (object && object->kind == OBJECT_TUPLE && !object->is_list &&
            (expr == inner || expr->kind == EXPR_STARRED)) {
            FOR_EACH(part, object->items) PUSH(e->context, indices, (Index){expr, *part});
        } else {
            PUSH(e->context, indices, (Index){expr, object});
        }
    }
    return indices;
}

// NULL for one that is absent or None.
static Object *slice_part(Elaborator *e, const Expr *expr) {
    Object *part = expr ? evaluate_expr(e, expr) : NULL;
    return part && part->kind != OBJECT_NONE ? part : NULL;
}

static Object *slice_bound(Elaborator *e, const Expr *expr, Sym *length) {
    refuse_negative_literal(e, expr, length);
    Object *bound = slice_part(e, expr);
    if (bound && (!is_integral(bound) || rank_of(bound)))
        reject(e, "a slice's bounds must be integer scalars, but this is %s", describe(e, bound));
    return bound && bound->kind == OBJECT_TENSOR ? value_object(e, to_value(e, bound)) : bound;
}

static Selection select_whole(Elaborator *e, Sym *length) {
    return (Selection){.value = build_iota(&e->builder, length), .is_whole = true};
}

static Selection select_slice(Elaborator *e, const Expr *slice, Sym *axis_length) {
    Builder *b = &e->builder;
    Object *start = slice_bound(e, slice->left, axis_length),
           *stop = slice_bound(e, slice->right, axis_length);
    Object *stride = slice_part(e, slice->third);
    if (!start && !stop && !stride) return select_whole(e, axis_length);
    int64_t step = stride ? to_constant(e, stride, slice->third->location, "a slice's step") : 1;
    if (step <= 0) reject_with_fix(e, "reverse an axis with `flip`", "a slice's step must be positive");

    Sym *extent = stop ? polynomial_of(e, stop) : axis_length;
    if (start) extent = sym_sub(extent, polynomial_of(e, start));
    if (!is_valid_length(e, extent))
        reject_with_fix(
            e, "give it a bound with `span(lo, hi, size=...)`, or loop over `tiles(lo, hi)`",
            "the length of `%s` must be made of constants, dimensions, `int` parameters and span lengths",
            excerpt(e, slice->location));
    Sym *length = sym_ceil_div(extent, sym_int(e->func, step));
    if (sym_is_int(length)) length = to_length(e, length_object(e, length), slice->location);
    Value *offsets = build_iota(b, length);
    if (step > 1) offsets = build_binary(b, FN_MUL, offsets, build_int(b, DT_I64, step));
    return (Selection){.value =
                           start ? build_binary(b, FN_ADD, to_dtype(e, start, DT_I64), offsets) : offsets};
}

static Selection select_index(Elaborator *e, const Index *index, Sym *axis_length) {
    Location whole = blame(e, index->expr->location);
    Object *x = index->object;
    Selection selection;
    if (x) {
        refuse_negative_literal(e, index->expr, axis_length);
        if (is_numeric(x) && dtype_of(x) == DT_BOOL)
            reject_with_fix(e, "or pass the mask to `load` or `store` as `where=`",
                            "a bool cannot be an index: choose elements with `where(mask, x, 0)`");
        if (!is_integral(x))
            reject_with_fix(e,
                            x->is_list      ? "make a tile of it: `array([...], i64)`"
                            : is_numeric(x) ? "convert it with `.to(i64)`"
                                            : NULL,
                            "an index must be an integer, but this is %s", describe(e, x));
        selection =
            (Selection){.value = to_dtype(e, x, DT_I64), .is_vector = rank_of(x) == 1, .is_span = x->start};
    } else {
        selection = select_slice(e, index->expr, axis_length);
    }
    selection.expr = index->expr;
    blame(e, whole);
    return selection;
}

static bool index_is(const Index *index, ObjectKind kind) {
    return index->object && index->object->kind == kind;
}

// How many axes no index names.
static int spare_axes(Elaborator *e, Indices indices, const Object *source) {
    int named = 0, ellipses = 0;
    FOR_EACH(index, indices) {
        ellipses += index_is(index, OBJECT_ELLIPSIS);
        named += !index_is(index, OBJECT_ELLIPSIS) && !index_is(index, OBJECT_NONE);
    }
    if (ellipses > 1) reject(e, "a subscript can have only one `...`");
    if (named > rank_of(source)) reject(e, "too many indices: %d, for %s", named, describe(e, source));
    return rank_of(source) - named;
}

// The loop whose span the vector is made from, if that is plain to see.
static const Domain *span_under(const Value *vector) {
    enum { DEEPEST = 16 };
    for (int depth = 0; depth < DEEPEST && vector->origin == ORIGIN_RESULT; depth++) {
        const Op *op = vector->op;
        const Value *tile = NULL;
        for (int i = 0; i < op->operand_count; i++) {
            const Value *operand = op->operands[i];
            if (operand->origin == ORIGIN_POSITION && operand->domain->length) return operand->domain;
            if (!tile && is_tile(operand)) tile = operand;
        }
        if (!tile) return NULL;
        vector = tile;
    }
    return NULL;
}

// Tiles of size 1 all have one length, but a program must mean the same for every size.
static bool come_from_two_spans(const Selection *a, const Selection *b) {
    const Domain *first = span_under(a->value), *second = span_under(b->value);
    return first && second && first != second;
}

static void refuse_paired_vectors(Elaborator *e, const Selection *selections, int count) {
    for (const Selection *a = selections; a < selections + count; a++)
        for (const Selection *b = a + 1; b < selections + count; b++) {
            if (!a->is_vector || !b->is_vector || (a->is_span && b->is_span)) continue;
            if (!prove_same_shape(&a->value->shape, &b->value->shape) || come_from_two_spans(a, b)) continue;
            const char *i = excerpt(e, a->expr->location), *j = excerpt(e, b->expr->location);
            bool binds_loosely = a->expr->kind >= EXPR_UNARY && a->expr->kind <= EXPR_CONDITIONAL;
            reject(e,
                   "two vector indices of one length are ambiguous: write `.at[%s, %s]` for pairs, or "
                   "`.at[%s[:, None], %s]` for a block",
                   i, j, binds_loosely ? context_format(e->context, "(%s)", i) : i, j);
        }
}

typedef struct Selector {
    Place place;
    Selection selections[MAX_RANK];
    int count;
} Selector;

static void add_selection(Elaborator *e, Selector *selector, Selection selection) {
    selection.first_axis = selector->place.shape.rank;
    for (int axis = 0; axis < selection.value->shape.rank; axis++)
        append_length(e, &selector->place.shape, selection.value->shape.lengths[axis]);
    selector->selections[selector->count++] = selection;
}

static Sym *next_length(const Selector *selector) {
    return selector->place.source->value->shape.lengths[selector->count];
}

static void select_whole_axes(Elaborator *e, Selector *selector, int count) {
    for (int i = 0; i < count; i++) add_selection(e, selector, select_whole(e, next_length(selector)));
}

static void select_outer(Elaborator *e, Selector *selector, Indices indices) {
    int spare = spare_axes(e, indices, selector->place.source);
    FOR_EACH(index, indices) {
        if (index_is(index, OBJECT_NONE))
            append_length(e, &selector->place.shape, sym_int(e->func, 1));
        else if (index_is(index, OBJECT_ELLIPSIS))
            select_whole_axes(e, selector, spare);
        else
            add_selection(e, selector, select_index(e, index, next_length(selector)));
    }
    refuse_paired_vectors(e, selector->selections, selector->count);
}

static void select_pointwise(Elaborator *e, Selector *selector, Indices indices) {
    spare_axes(e, indices, selector->place.source);
    Value *values[MAX_RANK] = {0};
    FOR_EACH(index, indices) {
        if (!index->object || index_is(index, OBJECT_NONE) || index_is(index, OBJECT_ELLIPSIS))
            reject_with_fix(e, "axes left over at the end are taken whole; for another, use `arange(N)`",
                            "`.at` takes only integers and integer tiles");
        values[selector->count] = select_index(e, index, next_length(selector)).value;
        selector->count++;
    }
    selector->place.shape = broadcast_together(e, selector->count, values);
    for (int i = 0; i < selector->count; i++) selector->selections[i] = (Selection){.value = values[i]};
}

static void finish_place(Elaborator *e, Selector *selector) {
    Place *place = &selector->place;
    select_whole_axes(e, selector, rank_of(place->source) - selector->count);
    for (int i = 0; i < selector->count; i++) {
        const Selection *selection = &selector->selections[i];
        place->indices[i] =
            is_scalar(selection->value)
                ? selection->value
                : build_place(&e->builder, selection->value, place->shape.rank, selection->first_axis);
    }
}

static bool is_pointwise(const Expr *subscript) {
    return subscript->left->kind == EXPR_ATTRIBUTE && strcmp(subscript->left->name, "at") == 0;
}

static const Expr *source_of(const Expr *subscript) {
    return is_pointwise(subscript) ? subscript->left->left : subscript->left;
}

// `subscript` is NULL for the whole of the source.
static Selector *select_place(Elaborator *e, Object *source, const Expr *source_expr, const Expr *subscript) {
    if (!is_numeric(source)) reject(e, "%s cannot be indexed", describe(e, source));
    Selector *selector = NEW(e->context, Selector);
    selector->place.source = source->value && !source->adapts ? source : value_object(e, to_value(e, source));
    selector->place.source_expr = source_expr;
    if (subscript)
        (is_pointwise(subscript) ? select_pointwise : select_outer)(e, selector,
                                                                    evaluate_indices(e, subscript));
    finish_place(e, selector);
    return selector;
}

const Place *evaluate_place(Elaborator *e, const Expr *expr) {
    const Expr *subscript = expr->kind == EXPR_SUBSCRIPT ? expr : NULL,
               *source = subscript ? source_of(expr) : expr;
    Location outer = blame(e, expr->location);
    const Place *place = &select_place(e, evaluate_expr(e, source), source, subscript)->place;
    blame(e, outer);
    return place;
}

// Tuples are indexed as in Python.

static int tuple_bound(Elaborator *e, const Expr *expr, int count, int absent) {
    Object *part = slice_part(e, expr);
    if (!part) return absent;
    int64_t bound = to_constant(e, part, expr->location, "an index of a tuple");
    return (int)clamp_i64(bound < 0 ? bound + count : bound, 0, count);
}

static Object *index_tuple(Elaborator *e, Objects items, const Expr *index) {
    if (index->kind != EXPR_SLICE) {
        int64_t place = to_constant(e, evaluate_expr(e, index), index->location, "an index of a tuple");
        if (place < -items.count || place >= items.count)
            reject(e, "this index is outside a tuple of %d", items.count);
        return items.items[place < 0 ? place + items.count : place];
    }
    int start = tuple_bound(e, index->left, items.count, 0),
        stop = tuple_bound(e, index->right, items.count, items.count);
    Object *stride = slice_part(e, index->third);
    int64_t step = stride ? to_constant(e, stride, index->third->location, "a slice's step") : 1;
    if (step <= 0) reject(e, "a slice's step must be positive");
    Objects part = {0};
    for (int64_t i = start; i < stop; i += min_i64(step, items.count)) PUSH(e->context, part, items.items[i]);
    return tuple_object(e, part);
}

static Value *rearranged(Elaborator *e, const Selector *selector) {
    int axes[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++) axes[axis] = -1;
    for (int i = 0; i < selector->count; i++) {
        if (!selector->selections[i].is_whole) return NULL;
        axes[selector->selections[i].first_axis] = i;
    }
    return build_remap(&e->builder, selector->place.source->value, selector->place.shape, axes);
}

Object *evaluate_subscript(Elaborator *e, const Expr *subscript) {
    Object *source = evaluate_expr(e, source_of(subscript));
    if (source->kind == OBJECT_TUPLE && !is_pointwise(subscript))
        return index_tuple(e, source->items, subscript->right);
    const Selector *selector = select_place(e, source, source_of(subscript), subscript);
    Value *value = source->kind == OBJECT_TENSOR ? NULL : rearranged(e, selector);
    return value_object(e, value ? value : read_place(e, &selector->place, NULL, NULL));
}
