#include "libtile/generality.h"

#include "ir/specialize.h"

enum { VECTOR_BYTES = 16 };

static Value *stride_of(const Value *tensor, int axis) { return sym_as_atom(tensor->strides[axis])->value; }

static void set_example(Value *value, bool has_example, int64_t example) {
    value->has_example = has_example;
    value->example = example;
}

// 0 is a multiple of everything.
static void set_dense_examples(Func *func, bool has_example) {
    FOR_EACH(dimension, func->dimensions) set_example(*dimension, has_example, 0);
    FOR_EACH(output, func->outputs) set_example((*output)->address, has_example, 0);
    FOR_EACH(parameter, func->parameters) {
        Value *value = parameter->value;
        set_example(is_tensor(value) ? value->address : value, has_example, 0);
        for (int axis = 0; axis < value->shape.rank; axis++) {
            set_example(parameter->actual_lengths[axis], has_example, 0);
            set_example(stride_of(value, axis), has_example, axis + 1 == value->shape.rank);
        }
    }
}

void suppose_dense_rows(Func *func) { set_dense_examples(func, true); }

// Only a GPU needs aligned rows to use vectors.
static void ask_about_rows(Func *func) {
    bool needs_alignment = func->target->kind != TARGET_CPU;
    FOR_EACH(parameter, func->parameters) {
        Value *tensor = parameter->value;
        int last = tensor->shape.rank - 1, lanes = VECTOR_BYTES / dtype_bytes(tensor->dtype);
        if (last < 0 || !assume_equal(tensor->strides[last], 1) || !needs_alignment ||
            !assume_aligned(func, tensor, VECTOR_BYTES))
            continue;
        if (last > 0) assume_multiple(tensor->shape.lengths[last], lanes);
        for (int axis = 0; axis < last; axis++) assume_multiple(tensor->strides[axis], lanes);
    }
    FOR_EACH(output, func->outputs)
        if (needs_alignment) assume_aligned(func, *output, VECTOR_BYTES);
}

void generalize(Func *func, int generality) {
    if (!generality) return;
    if (generality == GENERAL_IN_SIZE) ask_about_rows(func);
    set_dense_examples(func, false);
    func->cores->has_example = false;
}
