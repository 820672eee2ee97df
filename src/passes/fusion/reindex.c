// Index arithmetic for reshapes, and the views that keep the accesses through them affine.
//
// An index that a reshape splits with // and % often meets a tensor whose axes are contiguous. Joining the
// two parts again, over a view, gives back the plain run of addresses that vector loads and the TMA need.
#include "ir/specialize.h"
#include "passes/fusion/formula.h"

#include <string.h>

enum { VECTOR_BITS = 128 };

static int count_divisions(const Sym *sym) {
    int count = 0;
    for (int i = 0; i < sym->term_count; i++)
        for (int j = 0; j < sym->terms[i].degree; j++) {
            const Atom *atom = sym->terms[i].factors[j];
            if (!atom_is_leaf(atom)) count += 1 + count_divisions(atom->left) + count_divisions(atom->right);
        }
    return count;
}

Sym *join_indices(Sym *major, Sym *minor, Sym *length) {
    const Atom *remainder = sym_as_atom(minor);
    if (!remainder || remainder->kind != ATOM_MOD || !prove_equal(remainder->right, length)) return NULL;
    Sym *quotient = sym_floor_div(remainder->left, remainder->right), *rest = sym_sub(major, quotient);
    if (count_divisions(rest) >= count_divisions(major)) rest = sym_simplify(rest);
    if (count_divisions(rest) >= count_divisions(major)) return NULL;
    return sym_add(remainder->left, sym_mul(rest, remainder->right));
}

static Sym *size_of_run(Func *func, const Shape *shape, int first, int end) {
    Sym *size = sym_int(func, 1);
    for (int axis = first; axis < end; axis++) size = sym_mul(size, shape->lengths[axis]);
    return size;
}

typedef struct Runs {
    int from_first, from_end, to_first, to_end;
} Runs;

// The shortest runs of axes, from the given starts, that hold equally many elements.
static Runs next_runs(Func *func, const Shape *from, int from_first, const Shape *to, int to_first) {
    for (int from_end = from_first + 1; from_end < from->rank; from_end++)
        for (int to_end = to_first + 1; to_end < to->rank; to_end++)
            if (prove_equal(size_of_run(func, from, from_first, from_end),
                            size_of_run(func, to, to_first, to_end)))
                return (Runs){from_first, from_end, to_first, to_end};
    return (Runs){from_first, from->rank, to_first, to->rank};
}

static Sym *simpler(Sym *sym) {
    Sym *simplified = sym_simplify(sym);
    return count_divisions(simplified) < count_divisions(sym) ? simplified : sym;
}

// Splits an index into those of axes `first` to `end`, by division only where its terms do not show them.
static void split_index(Func *func, Sym *linear, const Shape *shape, int first, int end, Sym **result) {
    for (int seam = first + 1; seam < end; seam++) {
        Sym *size = size_of_run(func, shape, seam, end), *minor, *major = sym_divide(linear, size, &minor);
        if (!prove_in_range(minor, size)) continue;
        split_index(func, major, shape, first, seam, result);
        split_index(func, minor, shape, seam, end, result);
        return;
    }
    for (int axis = end - 1; axis > first; axis--) {
        result[axis] = simpler(sym_mod(linear, shape->lengths[axis]));
        linear = simpler(sym_floor_div(linear, shape->lengths[axis]));
    }
    result[first] = linear;
}

void reshape_indices(Func *func, const Shape *from, Sym *const *indices, const Shape *to, Sym **result) {
    for (Runs runs = {0}; runs.to_end < to->rank;) {
        runs = next_runs(func, from, runs.from_end, to, runs.to_end);
        Sym *linear = sym_int(func, 0);
        for (int axis = runs.from_first; axis < runs.from_end; axis++) {
            Sym *joined = join_indices(linear, indices[axis], from->lengths[axis]);
            linear = joined ? joined : sym_add(sym_mul(linear, from->lengths[axis]), indices[axis]);
        }
        split_index(func, linear, to, runs.to_first, runs.to_end, result);
    }
}

static bool can_view(Value *tensor) {
    const Value *root = tensor_root(tensor);
    const Func *func = tensor->shape.lengths[0]->func;
    // In source, a reshaped tensor is a value, which cannot be stored to.
    if (func->options->portable && !tensor_is_read_only(func, tensor)) return false;
    return is_tensor(tensor) && (is_launch_value(root) || !enclosing_op(root->op, OP_GRID));
}

bool axes_are_contiguous(const Value *tensor, int axis) {
    Sym *gap =
        sym_sub(tensor->strides[axis], sym_mul(tensor->strides[axis + 1], tensor->shape.lengths[axis + 1]));
    return can_view((Value *)tensor) && assume_equal(gap, 0);
}

static Value *view_of(Formula *formula, Value *tensor, DType dtype, Shape shape, Sym *const *strides) {
    Func *func = formula->func;
    FOR_EACH(view, formula->views)
        if (tensor_root(*view) == tensor_root(tensor) && (*view)->dtype == dtype &&
            shape_identical(&(*view)->shape, &shape) &&
            !memcmp((void *)(*view)->strides, (const void *)strides, sizeof(Sym *) * (size_t)shape.rank))
            return *view;
    Builder b =
        is_launch_value(tensor) ? builder_before(func, func->body->first) : builder_after(func, tensor->op);
    Value *view = build_view(&b, tensor, dtype, shape, strides);
    PUSH(func->context, formula->views, view);
    return view;
}

Value *collapse_access(Formula *formula, Value *tensor, Sym **indices) {
    if (tensor->shape.rank < 2 || !can_view(tensor)) return tensor;
    Shape shape = {0};
    Sym *strides[MAX_RANK];
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        Sym *length = tensor->shape.lengths[axis];
        // Kept axes of a reduction would hide which axis is the innermost.
        if (sym_equals(length, 1) && sym_equals(indices[axis], 0) && shape.rank) continue;
        // A result's length may be a difference, whose sign the prover does not know.
        bool may_join = axis && count_divisions(indices[axis]) && assume_at_least(length, 0);
        Sym *joined = may_join ? join_indices(indices[shape.rank - 1], indices[axis], length) : NULL;
        bool joins =
            joined &&
            (sym_cannot_wrap(joined) ||
             prove_in_range(joined, sym_mul(shape.lengths[shape.rank - 1], length))) &&
            assume_equal(sym_sub(strides[shape.rank - 1], sym_mul(tensor->strides[axis], length)), 0);
        int place = joins ? shape.rank - 1 : shape.rank++;
        shape.lengths[place] = joins ? sym_mul(shape.lengths[place], length) : length;
        indices[place] = joins ? joined : indices[axis];
        strides[place] = tensor->strides[axis];
    }
    if (shape.rank == tensor->shape.rank) return tensor;
    // Back ends ask whether a parameter's rows hold whole vectors, but these rows are new.
    if (shape.rank > 1)
        assume_multiple(shape.lengths[shape.rank - 1], VECTOR_BITS / dtype_bits(tensor->dtype));
    return view_of(formula, tensor, tensor->dtype, shape, strides);
}

Value *narrowed_view(Formula *formula, Value *tensor, DType dtype) {
    int last = tensor->shape.rank - 1, ratio = dtype_bits(tensor->dtype) / dtype_bits(dtype);
    if (!can_view(tensor) || !assume_equal(tensor->strides[last], 1)) return NULL;
    Shape shape = tensor->shape;
    Sym *strides[MAX_RANK];
    for (int axis = 0; axis < last; axis++) strides[axis] = sym_scale(tensor->strides[axis], ratio);
    strides[last] = sym_int(formula->func, 1);
    shape.lengths[last] = sym_scale(shape.lengths[last], ratio);
    return view_of(formula, tensor, dtype, shape, strides);
}
