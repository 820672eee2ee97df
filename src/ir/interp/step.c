// Computes one operation on arrays. Those that only make or move elements are here.
#include "ir/interp/state.h"

static Array compute_iota(const Step *step) {
    Array result = array_create(step->interp, DT_I64, 1, step->window->lengths);
    for (int64_t i = 0; i < result.lengths[0]; i++) result.cells[i] = (Scalar)(step->window->starts[0] + i);
    return result;
}

static Array compute_array(const Step *step) {
    const Window *window = step->window;
    Array result = array_create(step->interp, op_result(step->op)->dtype, window->rank, window->lengths);
    for (int64_t i = array_count(&result) - 1; i >= 0; i--) result.cells[i] = step->op->elements[i];
    return result;
}

static Array compute_remap(const Step *step) {
    const Array *source = step->operands[0];
    Array result = array_share(source);
    result.rank = step->window->rank;
    for (int axis = 0; axis < result.rank; axis++) {
        int from = step->op->source_axis[axis];
        result.lengths[axis] = step->window->lengths[axis];
        result.strides[axis] = from < 0 || source->lengths[from] == 1 ? 0 : source->strides[from];
    }
    return result;
}

static Array compute_reshape(const Step *step) {
    const Array *source = step->operands[0];
    HostTensor layout = host_tensor_layout(source->dtype, step->window->rank, step->window->lengths);
    if (host_tensor_count(&layout) != array_count(source))
        report_fatal(step->interp->context, step->op->location, "cannot reshape %lld elements into %lld",
                     (long long)array_count(source), (long long)host_tensor_count(&layout));
    Array result = array_in_lines(step->interp, source, 0);
    result.rank = layout.rank;
    for (int axis = 0; axis < layout.rank; axis++) {
        result.lengths[axis] = layout.lengths[axis];
        result.strides[axis] = layout.strides[axis];
    }
    return result;
}

static Array compute_repack(const Step *step) {
    Interp *interp = step->interp;
    Array source = array_in_lines(interp, step->operands[0], 0);
    Array result =
        array_create(interp, op_result(step->op)->dtype, step->window->rank, step->window->lengths);
    int64_t from_bits = dtype_bits(source.dtype), to_bits = dtype_bits(result.dtype);
    int64_t sources = array_count(&source), results = array_count(&result);
    if (sources * from_bits != results * to_bits)
        report_fatal(interp->context, step->op->location,
                     "the last axis does not divide into whole %s elements", dtype_name(result.dtype));
    void *bytes = scratch_take(interp, sources, sizeof(Scalar));
    for (int64_t i = 0; i < sources; i++) scalar_store(source.dtype, bytes, i, source.cells[i]);
    for (int64_t i = 0; i < results; i++) {
        result.cells[i] = scalar_load(result.dtype, bytes, i);
        for (int64_t k = i * to_bits / from_bits; source.flags && k * from_bits < (i + 1) * to_bits; k++)
            add_flags_at(&result, i, source.flags[k] & FLAG_UNDEFINED);
    }
    scratch_return(interp, bytes);
    array_release(interp, &source);
    return result;
}

void compute_step(const Step *step, Array *results) {
    step->interp->context->current = step->op->location;
    switch (step->op->code) {
    case OP_ARRAY: *results = compute_array(step); break;
    case OP_IOTA: *results = compute_iota(step); break;
    case OP_MAP: *results = compute_map(step); break;
    case OP_REMAP: *results = compute_remap(step); break;
    case OP_RESHAPE: *results = compute_reshape(step); break;
    case OP_REPACK: *results = compute_repack(step); break;
    case OP_GATHER:
    case OP_LOAD:
    case OP_STORE:
    case OP_ATOMIC: *results = compute_access(step); break;
    case OP_REDUCE: compute_reduce(step, results); break;
    case OP_SCAN: compute_scan(step, results); break;
    case OP_SORT: compute_sort(step, results); break;
    case OP_DOT:
    case OP_CONTRACT: *results = compute_product(step); break;
    default: internal_error(step->interp->context, "the interpreter cannot run %s", op_name(step->op));
    }
}
