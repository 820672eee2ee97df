// Copies a factor into the workspace first, where copies cannot take it as it is and a product reads it many
// times over: its rows are not aligned, it is contiguous along the wrong axis, or it is converted on the way.
#include "codegen/gpu/schedule/schedule.h"
#include "passes/analysis.h"

// The rows or columns of the other factor that repay the copy. Threads handle an aligned factor fairly well.
enum { REUSE_IF_MISALIGNED = 256, REUSE_IF_ALIGNED = 1024, LEAST_DEPTH = 256 };

typedef struct Packing {
    Op *load;
    DType dtype;
    int tensor_axis[2]; // for each of the load's
    int inner;          // the copy's contiguous axis, as one of the load's
    Value *copy;
} Packing;

static const Domain *domain_of_position(Sym *a) {
    const Value *value = sym_as_atom(a) ? sym_as_atom(a)->value : NULL;
    return value && value->origin == ORIGIN_POSITION ? value->domain : NULL;
}

// Whether the grid and its loops take the load over the whole of its tensor.
static bool sweeps_tensor(Func *func, Packing *packing) {
    const Op *load = packing->load;
    const Shape *shape = &access_source(load)->shape;
    Sym *coordinates[MAX_RANK];
    shape_coordinates(func, &load->access.shape, coordinates);
    packing->tensor_axis[0] = packing->tensor_axis[1] = -1;
    for (int axis = 0; axis < shape->rank; axis++) {
        Sym *index = sym_of_element(func, access_indices(load)[axis], coordinates);
        for (int own = 0; own < 2 && index; own++) {
            if (!sym_mentions(index, sym_as_atom(coordinates[own]))) continue;
            if (packing->tensor_axis[own] >= 0) return false;
            packing->tensor_axis[own] = axis;
            index = sym_sub(index, coordinates[own]);
        }
        const Domain *domain = index ? domain_of_position(index) : NULL;
        if (!domain || !sym_equals(domain->low, 0) || !prove_equal(domain->high, shape->lengths[axis]))
            return false;
    }
    return packing->tensor_axis[0] >= 0 && packing->tensor_axis[1] >= 0 &&
           packing->tensor_axis[0] != packing->tensor_axis[1];
}

// How many of the other factor's rows or columns the grid multiplies each element by; NULL if unknown.
static Sym *reuse_of(const Op *dot, int side) {
    Sym *length = sym_simplify(op_result(dot)->shape.lengths[!side]);
    const Value *span = sym_as_atom(length) ? sym_as_atom(length)->value : NULL;
    if (!span || span->origin != ORIGIN_SPAN || span->domain->op->code != OP_GRID) return NULL;
    return sym_sub(span->domain->high, span->domain->low);
}

static bool plan_packing(const Vendor *vendor, Func *func, Op *grid, const Op *dot, int side,
                         Packing *packing) {
    bool transposed;
    Value *source = factor_source(dot->operands[side], &transposed);
    const Op *convert = defined_by_fn(source, FN_CONVERT);
    Op *load = defined_by(convert ? convert->operands[0] : source, OP_LOAD);
    Sym *reuse = reuse_of(dot, side);
    *packing = (Packing){load, .dtype = source->dtype};
    if (!load || !reuse || !is_constant_bool(access_mask(load), true) || !sweeps_tensor(func, packing))
        return false;
    Value *tensor = access_source(load);
    if (value_is_inside(tensor, grid) || op_writes_tensor(grid, tensor)) return false;
    // Widening on the way in saves more traffic than it costs.
    if (dtype_bits(tensor->dtype) < dtype_bits(source->dtype)) return false;

    int contracted = contracted_axis(side, transposed), natural = contiguous_axis(func, load);
    bool is_fussy = vendor->group_rows(func, source->dtype, source->dtype) && dtype_bits(source->dtype) != 16;
    packing->inner = natural < 0 || is_fussy ? contracted : natural;
    bool is_aligned = natural >= 0 && assume_aligned(func, tensor, 16) && has_rows_of(tensor, 16);
    // A left factor is converted in the registers from which a group's instruction takes it.
    bool is_direct = !convert || (side == 0 && vendor->group_rows(func, source->dtype, source->dtype));
    if (is_aligned && is_direct && packing->inner == natural) return false;
    Sym *depth = tensor->shape.lengths[packing->tensor_axis[contracted]];
    int64_t enough = is_aligned ? REUSE_IF_ALIGNED : REUSE_IF_MISALIGNED;
    return assume_at_least(sym_min(sym_offset(reuse, -enough), sym_offset(depth, -LEAST_DEPTH)), 0);
}

// Its rows start at cache lines.
static Value *build_room(Builder *b, const Packing *packing) {
    Func *func = b->func;
    const Shape *shape = &access_source(packing->load)->shape;
    int inner = packing->tensor_axis[packing->inner], outer = packing->tensor_axis[!packing->inner];
    int64_t line = LINE_BYTES / dtype_bytes(packing->dtype);
    Sym *strides[MAX_RANK];
    strides[inner] = sym_int(func, 1);
    strides[outer] = sym_scale(sym_ceil_div(shape->lengths[inner], sym_int(func, line)), line);
    Sym *size = sym_mul(strides[outer], shape->lengths[outer]);
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (axis == inner || axis == outer) continue;
        strides[axis] = size;
        size = sym_mul(size, shape->lengths[axis]);
    }
    Value *room = build_alloc(b, packing->dtype, shape_1d(size));
    room->op->message =
        "the product runs faster on a copy in its own type, with aligned rows along the summed axis";
    return build_view(b, room, packing->dtype, *shape, strides);
}

static Value *build_packed_copy(Builder *b, const Packing *packing) {
    Func *func = b->func;
    Value *tensor = access_source(packing->load), *copy = build_room(b, packing), *indices[MAX_RANK];
    int rank = tensor->shape.rank, inner = packing->tensor_axis[packing->inner],
        outer = packing->tensor_axis[!packing->inner], count = 0;
    bool turns = contiguous_axis(func, packing->load) != packing->inner;
    Domain *domains[MAX_RANK];
    Sym *zero = sym_int(func, 0);
    for (int axis = 0; axis < rank; axis++) {
        if (axis == inner || axis == outer) continue;
        domains[count] = range_domain(func, zero, tensor->shape.lengths[axis], sym_int(func, 1));
        indices[axis] = domains[count++]->position;
    }
    Domain *rows = domains[count++] = tiles_domain(func, zero, tensor->shape.lengths[outer], turns ? 64 : 16),
           *columns = domains[count++] = tiles_domain(func, zero, tensor->shape.lengths[inner],
                                                      turns ? LINE_BYTES / dtype_bytes(packing->dtype) : 256);
    Builder inside = builder_in(b, op_body(build_grid(b, count, domains)));
    indices[outer] = build_place(&inside, build_span(&inside, rows), 2, 0);
    indices[inner] = build_place(&inside, build_span(&inside, columns), 2, 1);
    Shape shape = shape_2d(sym_value(func, rows->length), sym_value(func, columns->length));
    Value *tile = op_result(build_access(&inside, OP_LOAD, tensor, indices, shape, NULL, NULL));
    build_store(&inside, copy, indices, shape, NULL, build_convert(&inside, tile, packing->dtype));
    build_yield(&inside, 0, NULL);
    return copy;
}

static void pack_in_grid(const Vendor *vendor, Func *func, Op *grid) {
    OpList dots = collect_dots(func, grid);
    if (!dots.count) return;
    assume_common_case(func, grid);
    VEC(Packing) done = {0};
    FOR_EACH(dot, dots)
        for (int side = 0; side < 2; side++) {
            Packing packing;
            if (!plan_packing(vendor, func, grid, *dot, side, &packing)) continue;
            FOR_EACH(known, done)
                if (access_source(known->load) == access_source(packing.load) &&
                    known->dtype == packing.dtype &&
                    known->tensor_axis[known->inner] == packing.tensor_axis[packing.inner])
                    packing.copy = known->copy;
            Builder outside = builder_before(func, grid), b = builder_before(func, *dot);
            if (!packing.copy) packing.copy = build_packed_copy(&outside, &packing);
            PUSH(func->context, done, packing);
            bool transposed;
            factor_source((*dot)->operands[side], &transposed);
            Builder beside = builder_after(func, packing.load);
            Value *packed =
                op_result(build_access(&beside, OP_LOAD, packing.copy, access_indices(packing.load),
                                       packing.load->access.shape, NULL, NULL));
            (*dot)->operands[side] = transposed ? build_transpose(&b, packed) : packed;
        }
}

void pack_factors(const Vendor *vendor, Func *func) {
    OpList grids = collect_grids(func);
    FOR_EACH(grid, grids) pack_in_grid(vendor, func, *grid);
}
