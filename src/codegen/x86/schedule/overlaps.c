// How the places of two accesses to one tensor relate.
#include "codegen/x86/schedule/schedule.h"

#include "ir/specialize.h"

enum { FIRST_OTHER_TAG = 2 * MAX_RANK };

static bool is_never_zero(Sym *x) {
    x = sym_simplify(x);
    int64_t divisor = sym_divisor(sym_offset(x, -x->constant));
    if (divisor ? x->constant % divisor : x->constant) return true;
    return prove_nonnegative(sym_offset(x, -1)) || prove_nonnegative(sym_offset(sym_scale(x, -1), -1));
}

// Large enough indices wrap, and might then meet.
static bool is_far_from_wrapping(Sym *index) {
    return sym_interval(index).low > INT64_MIN / 4 && sym_interval(index).high < INT64_MAX / 4;
}

bool accesses_are_apart(Func *func, Op *a, Op *b) {
    if (access_source(a) != access_source(b)) return false;
    Sym *others[MAX_RANK] = {0};
    for (int axis = 0; axis < b->access.shape.rank; axis++)
        others[axis] = sym_variable(func, FIRST_OTHER_TAG + axis, b->access.shape.lengths[axis]);
    for (int i = access_source(a)->shape.rank - 1; i >= 0; i--) {
        Sym *first = index_sym(func, a, i), *second = sym_of_element(func, access_indices(b)[i], others);
        if (!first || !second || !is_never_zero(sym_sub(first, second))) continue;
        // A flattened tensor's length is a product, which has no bound of its own.
        if (!is_far_from_wrapping(first)) assume_at_most(access_source(a)->shape.lengths[i], INT64_MAX / 16);
        if (is_far_from_wrapping(first) && is_far_from_wrapping(second)) return true;
    }
    return false;
}

// Each axis has an index that moves with it alone.
static bool has_no_repeats(Func *func, Op *access) {
    unsigned long_axes = long_axes_of(&access->access.shape), covered = 0;
    for (int i = 0; i < access_source(access)->shape.rank; i++) {
        unsigned moving = 0;
        int64_t slope;
        for (int axis = 0; axis < access->access.shape.rank; axis++)
            moving |= (unsigned)varies_along(access_indices(access)[i], axis) << axis;
        if (__builtin_popcount(moving) == 1 && index_slope(func, access, i, last_axis(moving), &slope) &&
            slope)
            covered |= moving;
    }
    return (long_axes & ~covered) == 0;
}

static bool index_distance(Func *func, Op *a, Op *b, int index, int64_t *distance) {
    *distance = 0;
    if (access_indices(a)[index] == access_indices(b)[index]) return true;
    Sym *first = index_sym(func, a, index), *second = index_sym(func, b, index);
    return first && second && sym_constant(sym_sub(second, first), distance);
}

static bool are_comparable(Op *a, Op *b) {
    return access_source(a) == access_source(b) && prove_same_shape(&a->access.shape, &b->access.shape);
}

bool accesses_coincide(Func *func, Op *a, Op *b) {
    int64_t distance;
    bool coincide = are_comparable(a, b);
    for (int i = 0; coincide && i < access_source(a)->shape.rank; i++)
        coincide = index_distance(func, a, b, i, &distance) && distance == 0;
    return coincide && has_no_repeats(func, a);
}

bool access_distance(Func *func, Op *a, Op *b, int64_t *distance) {
    *distance = 0;
    if (!are_comparable(a, b)) return false;
    for (int i = 0; i < access_source(a)->shape.rank; i++) {
        int64_t steps;
        if (!index_distance(func, a, b, i, &steps)) return false;
        if (steps && !sym_equals(sym_simplify(access_source(a)->strides[i]), 1)) return false;
        *distance += steps;
    }
    return true;
}

bool access_is_whole(Func *func, Op *access) {
    Scalar mask;
    bool is_whole = value_constant(access_mask(access), &mask) && mask;
    for (int i = 0; is_whole && i < access_source(access)->shape.rank; i++)
        is_whole = index_is_in_range(func, access, i);
    return is_whole;
}
