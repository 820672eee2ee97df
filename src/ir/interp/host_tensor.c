// Tensors in host memory, as the interpreter and the command line hold them.
#include "ir/interp/state.h"

#include <string.h>

HostTensor host_tensor_layout(DType dtype, int rank, const int64_t *lengths) {
    HostTensor tensor = {.dtype = dtype, .rank = rank};
    uint64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        tensor.lengths[axis] = lengths[axis];
        tensor.strides[axis] = (int64_t)stride;
        stride *= (uint64_t)lengths[axis];
    }
    return tensor;
}

HostTensor host_tensor_create(Context *context, DType dtype, int rank, const int64_t *lengths) {
    HostTensor tensor = host_tensor_layout(dtype, rank, lengths);
    tensor.data = context_alloc(context, host_tensor_bytes(&tensor));
    return tensor;
}

int64_t host_tensor_count(const HostTensor *tensor) { return count_elements(tensor->rank, tensor->lengths); }

size_t host_tensor_bytes(const HostTensor *tensor) {
    int64_t bits;
    if (__builtin_mul_overflow(host_tensor_count(tensor), dtype_bits(tensor->dtype), &bits)) return SIZE_MAX;
    return ((size_t)bits + 7) / 8;
}

bool host_tensor_is_contiguous(const HostTensor *tensor) {
    HostTensor dense = host_tensor_layout(tensor->dtype, tensor->rank, tensor->lengths);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->lengths[axis] > 1 && tensor->strides[axis] != dense.strides[axis])
            return host_tensor_count(tensor) == 0;
    return true;
}

static int64_t offset_of(const HostTensor *tensor, int64_t ordinal) {
    int64_t offset = 0;
    for (int axis = tensor->rank - 1; axis > 0; axis--) {
        offset += ordinal % tensor->lengths[axis] * tensor->strides[axis];
        ordinal /= tensor->lengths[axis];
    }
    return tensor->rank ? offset + ordinal * tensor->strides[0] : 0;
}

Scalar host_tensor_get(const HostTensor *tensor, int64_t ordinal) {
    return scalar_load(tensor->dtype, tensor->data, offset_of(tensor, ordinal));
}

void host_tensor_set(const HostTensor *tensor, int64_t ordinal, Scalar value) {
    scalar_store(tensor->dtype, tensor->data, offset_of(tensor, ordinal), value);
}

static Array layout_of(const HostTensor *tensor) {
    Array array = {.rank = tensor->rank};
    memcpy(array.lengths, tensor->lengths, sizeof array.lengths);
    memcpy(array.strides, tensor->strides, sizeof array.strides);
    return array;
}

void host_tensor_copy(const HostTensor *to, const HostTensor *from) {
    Array target = layout_of(to), source = layout_of(from);
    bool whole_bytes = to->dtype == from->dtype && dtype_bits(to->dtype) >= 8;
    int64_t size = dtype_bytes(to->dtype);
    Walk walk;
    walk_start(&walk, to->rank, to->lengths, 2, (const Array *[]){&target, &source});
    for (; !walk.done; walk_next(&walk)) {
        if (whole_bytes && walk.steps[0] == 1 && walk.steps[1] == 1) {
            memcpy((char *)to->data + walk.offsets[0] * size, (char *)from->data + walk.offsets[1] * size,
                   (size_t)(walk.row_length * size));
            continue;
        }
        for (int64_t i = 0; i < walk.row_length; i++) {
            Scalar value = scalar_load(from->dtype, from->data, walk.offsets[1] + i * walk.steps[1]);
            value = scalar_apply(FN_CONVERT, to->dtype, from->dtype, &value);
            scalar_store(to->dtype, to->data, walk.offsets[0] + i * walk.steps[0], value);
        }
    }
}
