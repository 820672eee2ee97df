// Lengths, axes and broadcasting: see "Shapes" in docs/language.md.
#include "frontend/elaborate/elaborator.h"
#include "ir/specialize.h"

#include <inttypes.h>

enum { MOST_TERMS = 64, HIGHEST_DEGREE = 16, MOST_ATOMS = 600 }; // atoms are counted at every depth

Sym *polynomial_of(Elaborator *e, Object *integer) {
    if (integer->sym) return integer->sym;
    return is_constant_number(integer) ? sym_int(e->func, (int64_t)constant_scalar(e, integer, DT_I64))
                                       : sym_value(e->func, to_value(e, integer));
}

static int spend_on(const Sym *a, int budget) {
    for (const Term *term = a->terms; term < a->terms + a->term_count && budget >= 0; term++) {
        budget = term->degree > HIGHEST_DEGREE ? -1 : budget - term->degree;
        for (int i = 0; i < term->degree && budget >= 0; i++)
            if (!atom_is_leaf(term->factors[i]))
                budget = spend_on(term->factors[i]->right, spend_on(term->factors[i]->left, budget - 4));
    }
    return budget;
}

bool is_small_polynomial(const Sym *a) { return a->term_count <= MOST_TERMS && spend_on(a, MOST_ATOMS) >= 0; }

static bool is_not_dimension(Atom *leaf, void *data) {
    (void)data;
    return leaf->kind != ATOM_VALUE || leaf->value->origin != ORIGIN_DIMENSION;
}

bool is_made_of_dimensions(const Sym *a) { return !sym_any_leaf(a, is_not_dimension, NULL); }

bool is_valid_length(Elaborator *e, Sym *length) {
    for (const Term *term = length->terms; term < length->terms + length->term_count; term++)
        for (int i = 0; i < term->degree; i++) {
            Atom *atom = term->factors[i];
            if (atom->kind == ATOM_VARIABLE || map_get(&e->span_lengths, atom)) continue;
            if (atom->kind == ATOM_VALUE
                    ? !is_launch_value(atom->value) && atom->value->origin != ORIGIN_SPAN
                    : !is_valid_length(e, atom->left) || !is_valid_length(e, atom->right))
                return false;
        }
    return true;
}

static Object *expect_integer_scalar(Elaborator *e, Object *x, const char *role) {
    if (is_integral(x) && rank_of(x) == 0) return x;
    bool is_float = is_numeric(x) && dtype_is_float(dtype_of(x));
    reject_with_fix(e, is_float ? "divide with `//` or `cdiv`, or convert with `int(...)`" : NULL,
                    "%s must be an integer scalar, but this is %s", role, describe(e, x));
}

Sym *to_bound(Elaborator *e, Object *x, const char *role) {
    expect_integer_scalar(e, x, role);
    return x->value ? sym_of(e->func, to_dtype(e, x, DT_I64)) : polynomial_of(e, x);
}

Sym *to_length(Elaborator *e, Object *x, Location location) {
    if (x->start) return x->value->shape.lengths[0];
    Sym *length = polynomial_of(e, expect_integer_scalar(e, x, "a length"));
    if (!is_valid_length(e, length))
        reject_with_fix(e, "give it a bound with `span(lo, hi, size=...)`, or loop over `tiles(lo, hi)`",
                        "a length must be made of constants, dimensions, `int` parameters and span lengths, "
                        "but `%s` is not",
                        excerpt(e, location));
    if (sym_is_int(length) && length->constant > MAX_LENGTH)
        reject(e, "the length %" PRId64 " passes the limit of 2**48", length->constant);
    return length;
}

void append_length(Elaborator *e, Shape *shape, Sym *length) {
    if (shape->rank == MAX_RANK) reject(e, "this passes the limit of %d axes", MAX_RANK);
    shape->lengths[shape->rank++] = length;
}

Shape to_shape(Elaborator *e, Object *x, Location location) {
    Objects items = {0}, lengths = {0};
    append_items(e, &items, x);
    FOR_EACH(item, items) {
        bool is_leading = (*item)->kind == OBJECT_ELLIPSIS;
        if (is_leading && !e->frame->leading_axes)
            reject(e, "`...` is a shape only where a parameter has leading axes");
        if (is_leading)
            append_items(e, &lengths, e->frame->leading_axes);
        else
            PUSH(e->context, lengths, *item);
    }
    Shape shape = SCALAR_SHAPE;
    FOR_EACH(length, lengths) append_length(e, &shape, to_length(e, *length, location));
    return shape;
}

int64_t to_constant(Elaborator *e, Object *x, Location location, const char *role) {
    Sym *sym = polynomial_of(e, expect_integer_scalar(e, x, role));
    Sym *expanded = x->value ? sym_of(e->func, to_dtype(e, x, DT_I64)) : sym;
    if (is_made_of_dimensions(sym) || is_made_of_dimensions(expanded)) sym = expanded;
    int64_t value = sym->constant;
    if (sym_is_int(sym)) return value;
    if (is_made_of_dimensions(sym) && assume_exact(sym, &value)) return value;
    blame(e, location);
    if (is_made_of_dimensions(sym))
        reject_with_fix(e, "bind each dimension in it with -D NAME=VALUE, or in a `@check`",
                        "%s must be a constant, so `%s` needs a value at compile time", role,
                        excerpt(e, location));
    reject_with_fix(e, "use a `const[int]` parameter, a dimension or `tune(...)`",
                    "%s must be a constant, but `%s` is known only at run time", role, excerpt(e, location));
}

int to_axis(Elaborator *e, Object *x, int rank) {
    if (x->kind != OBJECT_INT)
        reject(e, "an axis must be a constant integer, but this is %s", describe(e, x));
    if (x->integer < -rank || x->integer >= rank)
        reject(e, "there is no axis %s in a tile of rank %d", constant_text(e, x), rank);
    return (int)(x->integer < 0 ? x->integer + rank : x->integer);
}

unsigned to_axes(Elaborator *e, Object *x, int rank) {
    if (!x) return (1U << rank) - 1;
    Objects items = {0};
    append_items(e, &items, x);
    unsigned axes = 0;
    FOR_EACH(item, items) {
        int axis = to_axis(e, *item, rank);
        if (axes >> axis & 1) reject(e, "axis %d is named twice", axis);
        axes |= 1U << axis;
    }
    return axes;
}

static bool leaf_is_inside(Atom *leaf, void *op) { return leaf->value && value_is_inside(leaf->value, op); }

bool shape_is_outside(const Shape *shape, const Op *op) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (sym_any_leaf(shape->lengths[axis], leaf_is_inside, (void *)op)) return false;
    return true;
}

static bool is_one(Sym *length) { return prove_equal(length, sym_int(length->func, 1)); }

// Gives a tile the rank of `shape`. An axis that stretches gets the constant 1, which is what the IR asks.
static Value *align(Elaborator *e, Value *value, const Shape *shape) {
    if (value->shape.rank == 0) return value;
    Shape aligned = {.rank = shape->rank};
    int axes[MAX_RANK] = {0}, added = shape->rank - value->shape.rank;
    for (int axis = 0; axis < shape->rank; axis++) {
        bool kept = axis >= added && prove_equal(value->shape.lengths[axis - added], shape->lengths[axis]);
        axes[axis] = kept ? axis - added : -1;
        aligned.lengths[axis] = kept ? value->shape.lengths[axis - added] : sym_int(e->func, 1);
    }
    return added == 0 && shape_identical(&aligned, &value->shape)
               ? value
               : build_remap(&e->builder, value, aligned, axes);
}

static _Noreturn void fail_to_combine(Elaborator *e, const Shape *a, const Shape *b, Sym *left, Sym *right) {
    const char *fix = NULL;
    if (a->rank != b->rank)
        fix = "axes pair up from the last: keep a reduced one with `keepdims=True`, or add one with `[:, "
              "None]`";
    else if (!sym_is_uniform(left) || !sym_is_uniform(right))
        fix =
            "an edge tile is shorter than its size: put the span itself in the shape, as in `zeros((m, n))`";
    else if (!sym_is_int(left) || !sym_is_int(right))
        fix = context_format(e->context, "if they are equal, say so first: `assert %s == %s`",
                             sym_string(left), sym_string(right));
    reject_with_fix(e, fix, "the shapes %s and %s do not combine: %s is not %s", shape_string(e->context, a),
                    shape_string(e->context, b), sym_string(left), sym_string(right));
}

static Shape combine_shapes(Elaborator *e, const Shape *a, const Shape *b) {
    Shape shape = a->rank >= b->rank ? *a : *b;
    for (int back = 1; back <= a->rank && back <= b->rank; back++) {
        Sym *left = a->lengths[a->rank - back], *right = b->lengths[b->rank - back];
        bool takes_right =
            left != right && (sym_equals(left, 1) || (!prove_equal(left, right) && !is_one(right)));
        if (takes_right && !is_one(left)) fail_to_combine(e, a, b, left, right);
        shape.lengths[shape.rank - back] = takes_right ? right : left;
    }
    return shape;
}

Shape broadcast_together(Elaborator *e, int count, Value **values) {
    Shape shape = SCALAR_SHAPE;
    for (int i = 0; i < count; i++) shape = combine_shapes(e, &shape, &values[i]->shape);
    for (int i = 0; i < count; i++) values[i] = align(e, values[i], &shape);
    return shape;
}

bool fits_shape(Elaborator *e, Value **value, const Shape *shape) {
    const Shape *own = &(*value)->shape;
    int extra = own->rank - shape->rank;
    for (int axis = 0; axis < own->rank; axis++)
        if (!(axis >= extra && prove_equal(own->lengths[axis], shape->lengths[axis - extra])) &&
            !is_one(own->lengths[axis]))
            return false;
    *value = align(e, extra > 0 ? build_drop_axes(&e->builder, *value, (1U << extra) - 1) : *value, shape);
    return true;
}
