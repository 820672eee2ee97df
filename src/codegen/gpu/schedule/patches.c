// Finds vectors for accesses that do not run along an aligned row: with a small stride, in reverse, a few
// elements off, or over rows of two or three. If each thread holds a patch of neighbouring elements, a few
// aligned vectors cover it, and the thread picks its elements from those.
#include "codegen/gpu/schedule/schedule.h"
#include "support/integers.h"

enum { TAG_PATCH = 66, WIDEST_STRIDE = 4 };

// The most elements for which every aligned vector lies wholly inside the tensor, or wholly outside.
static int granule_of(Func *func, Value *tensor) {
    const Value *address = tensor_root(tensor)->address;
    if (buffer_of(tensor) || dtype_bits(tensor->dtype) < 8 ||
        (address && !prove_multiple(sym_value(func, tensor_root(tensor)->address), 16)))
        return 1;
    int64_t granule = 128 / dtype_bits(tensor->dtype);
    Sym *dense = sym_int(func, 1);
    for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
        if (prove_equal(tensor->strides[axis], dense))
            dense = sym_mul(dense, tensor->shape.lengths[axis]);
        else
            granule = gcd_i64(granule, sym_divisor(tensor->strides[axis]));
    }
    return (int)gcd_i64(granule, sym_divisor(dense));
}

// `a` at place `lane` of any patch that is `run` long.
static Sym *in_patch(Sym *a, Sym *coordinate, int cover, int run, int lane) {
    Sym *patch = sym_variable(a->func, TAG_PATCH, sym_int(a->func, ceil_div(cover, run)));
    return sym_simplify(sym_substitute(a, sym_as_atom(coordinate), sym_offset(sym_scale(patch, run), lane)));
}

static int64_t varying_divisor(Sym *a) { return sym_divisor(sym_offset(a, -a->constant)); }

static bool holds_for_whole_patches(const Op *op, Sym *coordinate, int cover, int run) {
    for (int i = access_source(op)->shape.rank; i < op->machine.sym_count; i++) {
        Sym *first = in_patch(op->machine.syms[i], coordinate, cover, run, 0),
            *last = in_patch(op->machine.syms[i], coordinate, cover, run, run - 1);
        if (first == last) continue;
        int64_t step = max_i64(1, varying_divisor(first));
        if (!sym_is_int(sym_sub(first, last)) ||
            floor_div(first->constant, step) != floor_div(last->constant, step))
            return false;
    }
    return true;
}

// How long a patch must be along `axis`, given `across` dense elements at each place; 0 if none will do.
static int run_along(const Op *op, Sym *offset, Sym *coordinate, int axis, int across, int granule) {
    const Access *access = access_of(op);
    int cover = access->cover[axis];
    if (cover < 2 * granule) return 0;
    Sym *start = in_patch(offset, coordinate, cover, granule, 0);
    Sym *reach = sym_sub(in_patch(offset, coordinate, cover, granule, granule), start);
    int64_t span = sym_is_int(reach) ? max_i64(reach->constant, -reach->constant) : 0;
    if (!span || span > (int64_t)WIDEST_STRIDE * granule) return 0;
    int run = span % granule ? granule : granule / (int)gcd_i64(granule, span / granule);
    start = in_patch(offset, coordinate, cover, run, 0);
    for (int lane = 1; lane < run; lane++)
        if (!sym_is_int(sym_sub(in_patch(offset, coordinate, cover, run, lane), start))) return 0;
    int64_t width = gcd_i64(granule, varying_divisor(start));
    if (width <= access->width) return 0;
    int64_t last = in_patch(offset, coordinate, cover, run, run - 1)->constant;
    int64_t lowest = min_i64(start->constant, last), highest = max_i64(start->constant, last) + across - 1;
    // A vector that reaches into the next thread's patch would race with that thread's store.
    bool shares_vectors = highest - floor_div(lowest, width) * width >= span * run / granule;
    if (is_step(op, &step_load)) return access->is_read_only || !shares_vectors ? run : 0;
    // A warp's store would write every third vector, which is slower than its writing neighbouring elements.
    if (across == 3 && element_bits(access_source(op)) > 8) return 0;
    bool fills_vectors = span == (int64_t)across * granule && lowest % granule == 0;
    return fills_vectors && holds_for_whole_patches(op, coordinate, cover, run) ? run : 0;
}

void find_patches(Func *func, const Op *op, Access *access, Sym *const *coordinates) {
    Value *tensor = access_source(op);
    int granule = is_step(op, &step_atomic) || is_tile(access_mask(op)) ? 1 : granule_of(func, tensor);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (access->index_operand[axis]) return;
    if (granule <= access->width) return;
    Sym *offset = element_offset(func, tensor, op->machine.syms);
    int inner = access->inner_axis, across = 1;
    if (inner >= 0 && access->cover[inner] <= SHORT_ROW) {
        if (!sym_is_int(sym_simplify(op_result(op)->shape.lengths[inner]))) return;
        across = access->cover[inner];
        offset = sym_substitute(offset, sym_as_atom(coordinates[inner]), sym_int(func, 0));
    }
    for (int axis = op_result(op)->shape.rank - 1; axis >= 0; axis--) {
        int run = run_along(op, offset, coordinates[axis], axis, across, granule);
        if (!run) continue;
        access->patch = (Patch){granule, axis, run, across};
        return;
    }
}
