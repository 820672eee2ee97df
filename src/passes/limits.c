// What fits on chip, and the size classes that give a whole axis its capacity.
#include "ir/specialize.h"
#include "passes/analysis.h"
#include "support/integers.h"

static bool is_unpicked_span(Atom *leaf, void *data) {
    (void)data;
    return leaf->kind == ATOM_VALUE && leaf->value->origin == ORIGIN_SPAN && leaf->value->domain->size == 0;
}

bool has_unpicked_size(const Sym *length) { return sym_any_leaf(length, is_unpicked_span, NULL); }

// A portable program has no guards, so its example stands in for them.
static Sym *least_span(Atom *atom, void *func) {
    int64_t example;
    if (((Func *)func)->options->portable && sym_example(sym_atom(func, atom), &example))
        return sym_int(func, example);
    return is_unpicked_span(atom, NULL) ? sym_int(func, atom->value->domain->multiple) : NULL;
}

int64_t least_capacity(Sym *length) { return sym_capacity(sym_rewrite(length, least_span, length->func)); }

int64_t saturating_mul(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

// Positions are recomputed where they are needed, so they never take 64 bits each.
int element_bytes(Value *tile) {
    int bytes = dtype_bytes(dtype_wide(tile->dtype));
    return bytes > 4 && is_index_only(tile) ? 4 : bytes;
}

int64_t least_tile_bytes(Value *tile) {
    int64_t bytes = element_bytes(tile);
    for (int axis = 0; axis < tile->shape.rank; axis++)
        bytes = saturating_mul(bytes, least_capacity(tile->shape.lengths[axis]));
    return bytes;
}

bool dot_fits(const Target *target, int64_t rows, int64_t columns, int64_t depth) {
    return max_i64(max_i64(rows, columns), depth) <= target->max_dot_length &&
           rows * columns <= target->max_dot_outputs;
}

bool op_fits(const Target *target, Op *op) {
    for (int i = 0; i < op->result_count; i++)
        if (is_tile(op->results[i]) && least_tile_bytes(op->results[i]) > target->max_tile_bytes)
            return false;
    if (op->code == OP_STORE) {
        int64_t bytes = dtype_bytes(dtype_wide(access_source(op)->dtype));
        for (int axis = 0; axis < op->access.shape.rank; axis++)
            bytes = saturating_mul(bytes, least_capacity(op->access.shape.lengths[axis]));
        return bytes <= target->max_tile_bytes;
    }
    if (op->code != OP_DOT) return true;
    Sym *const *lengths = op_result(op)->shape.lengths;
    Target widest = *target;
    widest.max_dot_length = max_i64(target->max_dot_length, target->max_wide_length);
    return dot_fits(&widest, least_capacity(lengths[0]), least_capacity(lengths[1]),
                    least_capacity(op->operands[0]->shape.lengths[1]));
}

// Powers of two, and from 512 up also 1.5 times them: a long row then wastes under a third of its registers.
int64_t bound_length(Sym *length, int64_t limit) {
    enum { SHORTEST = 8, FINE_FROM = 512, MAX_CLASSES = 64 };
    int64_t known = least_capacity(length);
    if (sym_is_uniform(length) && !sym_is_int(sym_simplify(length)) && known > min_i64(2 * SHORTEST, limit)) {
        int64_t bounds[MAX_CLASSES];
        int count = 0;
        for (int64_t bound = SHORTEST; bound <= limit && count + 2 <= MAX_CLASSES; bound *= 2) {
            bounds[count++] = bound;
            if (bound >= FINE_FROM && bound / 2 * 3 <= limit) bounds[count++] = bound / 2 * 3;
        }
        known = min_i64(known, assume_class(length, count, bounds));
    }
    return known <= limit ? known : INT64_MAX;
}

// Head sizes are few, and an exact one saves the masks and the padded steps of a product.
int64_t bound_dot_length(Sym *length) {
    enum { LONGEST_EXACT = 256, STEP = 16 };
    int64_t exact;
    if (sym_is_uniform(length) && assume_at_most(length, LONGEST_EXACT) && assume_multiple(length, STEP))
        assume_exact(length, &exact);
    return bound_length(length, length->func->target->max_dot_length);
}

bool is_within_size(Sym *count, const Shape *shape) {
    Sym *size = sym_int(count->func, 1);
    for (int axis = 0; axis < shape->rank; axis++)
        size = sym_mul(size, sym_simplify(sym_max(shape->lengths[axis], sym_int(count->func, 0))));
    return assume_at_most(sym_sub(count, size), 0);
}
