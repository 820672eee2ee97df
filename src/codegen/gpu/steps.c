#include "codegen/gpu/steps.h"

#include "codegen/gpu/emit/generator.h"
#include "support/integers.h"

#include <inttypes.h>

static void print_buffer(Text *text, const Op *op) {
    const Buffer *buffer = op->machine.data;
    if (buffer->in_scratch)
        text_printf(text, " in scratch");
    else
        text_printf(text, " at %" PRId64 ", %" PRId64 " bytes", buffer->offset, buffer->bytes);
    if (buffer->swizzle) text_printf(text, ", swizzle %d along %d", buffer->swizzle, buffer->inner_axis);
}

static void print_access(Text *text, const Op *op) {
    if (access_of(op)->patch.granule)
        text_printf(text, ".patch%d", access_of(op)->patch.granule);
    else if (access_of(op)->width > 1)
        text_printf(text, ".v%d%s", access_of(op)->width, access_of(op)->is_ragged ? ".ragged" : "");
    if (access_of(op)->is_read_once) text_printf(text, ".once");
}

static void print_product(Text *text, const Op *op) {
    if (product_of(op)->instruction) text_printf(text, " %s", product_of(op)->instruction->name);
}

static void print_role(Text *text, const Op *op) {
    const Role *role = role_of(op);
    text_printf(text, " %s, %d threads from %d", role->name, role->is_one_thread ? 1 : role->threads,
                role->first_thread);
}

const Step step_buffer = {{"buffer", TRAIT_READS, print_buffer}, .emit = generate_buffer};
const Step step_index = {{"indices", TRAIT_PURE, NULL}, .emit = generate_index};
const Step step_test = {{"nonnegative", TRAIT_PURE, NULL}, .emit = generate_index};
const Step step_load = {{"load", TRAIT_READS, print_access}, generate_load, .has_access = true};
const Step step_store = {{"store", TRAIT_WRITES, print_access}, generate_store, .has_access = true};
const Step step_atomic = {{"atomic", TRAIT_READS | TRAIT_WRITES, NULL}, generate_atomic, .has_access = true};
const Step step_matrix_product = {
    {"product", TRAIT_PURE, print_product}, generate_matrix_product, .has_product = true};
const Step step_scalar_product = {
    {"scalar_product", TRAIT_PURE, NULL}, generate_scalar_product, .has_product = true};
const Step step_own_fold = {{"own_fold", TRAIT_PURE, NULL}, .emit = generate_own_fold};
const Step step_barrier = {{"barrier", TRAIT_WRITES, NULL}, .emit = generate_barrier};
const Step step_async_barrier = {{"async_barrier", TRAIT_WRITES, NULL}, .emit = generate_barrier};
const Step step_print = {{"print", TRAIT_READS | TRAIT_WRITES, NULL}, .emit = generate_print};
const Step step_role = {{"role", TRAIT_CONTROL, print_role}, .emit = NULL};

Op *build_step(Builder *b, const Step *step, const void *data, int operand_count, Value *const *operands) {
    return build_machine(b, &step->info, data, operand_count, operands);
}

void step_set_syms(Func *func, Op *op, int count, Sym *const *syms) {
    op->machine.sym_count = count;
    op->machine.syms = context_copy(func->context, syms, (size_t)count * sizeof(Sym *));
}

Value *build_test(Builder *b, Shape shape, Sym *nonnegative) {
    Op *op = build_step(b, &step_test, NULL, 0, NULL);
    step_set_syms(b->func, op, 1, &nonnegative);
    return op_add_result(b->func, op, DT_BOOL, shape);
}

Buffer *buffer_of(const Value *tensor) {
    return is_tensor(tensor) && defined_by(tensor, OP_MACHINE) ? (Buffer *)tensor->op->machine.data : NULL;
}

Value *build_buffer(Builder *b, DType dtype, int rank, const int *extents, int inner_axis, int swizzle) {
    Func *func = b->func;
    Buffer *buffer = NEW(func->context, Buffer);
    Shape shape = {.rank = rank};
    Sym **strides = NEW_ARRAY(func->context, Sym *, rank + 1);
    int64_t size = 1, vector = 16 / dtype_bytes(dtype);
    for (int i = rank; i >= 0 && rank; i--) {
        int axis = i == rank ? inner_axis : i;
        if (i == inner_axis) continue;
        shape.lengths[axis] = sym_int(func, extents[axis]);
        strides[axis] = sym_int(func, size);
        size *= extents[axis];
        // An odd number of vectors in a row spreads a column over the banks.
        if (i == rank && !swizzle && size > vector) size = (ceil_div(size, vector) | (rank > 1)) * vector;
    }
    *buffer = (Buffer){.bytes = size * dtype_bytes(dtype),
                       .alignment = swizzle ? 1024 : 16,
                       .swizzle = swizzle,
                       .inner_axis = inner_axis};
    Value *tensor = op_add_result(func, build_step(b, &step_buffer, buffer, 0, NULL), dtype, shape);
    tensor->strides = strides;
    return tensor;
}

Value *build_dense_buffer(Builder *b, DType dtype, int bits, const int *extents, int inner_axis,
                          int swizzle) {
    Value *tensor = build_buffer(b, dtype, 2, extents, inner_axis, swizzle);
    tensor->strides[!inner_axis] = tensor->shape.lengths[inner_axis];
    buffer_of(tensor)->bytes = (int64_t)extents[0] * extents[1] * bits / 8;
    buffer_of(tensor)->is_packed = bits < 8;
    return tensor;
}

int element_bits(const Value *tensor) {
    return buffer_of(tensor) && !buffer_of(tensor)->is_packed ? 8 * dtype_bytes(tensor->dtype)
                                                              : dtype_bits(tensor->dtype);
}

Sym *element_offset(Func *func, Value *tensor, Sym *const *indices) {
    const Buffer *buffer = buffer_of(tensor);
    if (buffer && buffer->swizzle) {
        Sym *inner = indices[buffer->inner_axis], *outer = indices[1 - buffer->inner_axis];
        Sym *width = sym_int(func, 8 * buffer->swizzle / element_bits(tensor));
        Sym *row = sym_add(
            sym_mul(sym_floor_div(inner, width), tensor->shape.lengths[1 - buffer->inner_axis]), outer);
        return sym_add(sym_mul(row, width), sym_mod(inner, width));
    }
    Sym *offset = sym_int(func, 0);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        offset = sym_add(offset, sym_mul(indices[axis], tensor->strides[axis]));
    return offset;
}
