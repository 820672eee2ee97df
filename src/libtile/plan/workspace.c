// Lays out the workspace: the tensors that the host allocates, and GPU kernels' scratch.
//
// A buffer is live from the first launch that takes it to the last, and buffers that are never live together
// share a bay, which is as large as the largest of them. Where a size depends on the host's loops or
// branches, the head finds the largest by running the host code once without its launches.
#include "ir/prover.h"
#include "libtile/plan/writer.h"
#include "support/integers.h"

#include <stdlib.h>

typedef struct Bay {
    Register bytes, offset, address;
    const struct Buffer *tenant; // the latest
} Bay;

typedef struct Buffer {
    Value *tensor;        // or else
    const Kernel *kernel; // whose scratch it is
    int first, last;      // places among the kernels
    int order;
    Bay *bay;
} Buffer;

typedef struct Workspace {
    VEC(Buffer *) buffers;
    VEC(Bay *) bays;
    Map buffer_of; // a tensor or a kernel
} Workspace;

static Buffer *use_buffer(PlanWriter *w, Value *tensor, const Kernel *kernel, int first, int last) {
    Workspace *workspace = w->workspace;
    const void *key = tensor ? (const void *)tensor : kernel;
    Buffer *buffer = map_get(&workspace->buffer_of, key);
    if (!buffer) {
        buffer =
            context_copy(w->context, &(Buffer){tensor, kernel, first, last, workspace->buffers.count, NULL},
                         sizeof *buffer);
        map_put(w->context, &workspace->buffer_of, key, buffer);
        PUSH(w->context, workspace->buffers, buffer);
    }
    buffer->first = (int)min_i64(buffer->first, first);
    buffer->last = (int)max_i64(buffer->last, last);
    return buffer;
}

// A tensor from outside a loop keeps its contents through all of the loop.
static void use_tensor(PlanWriter *w, Value *tensor, int place) {
    Value *root = tensor_root(tensor);
    if (!defined_by(root, OP_ALLOC)) return;
    Kernel *const *kernels = w->program->kernels.items;
    const Op *span = kernels[place]->grid;
    for (Op *loop = enclosing_op(span, OP_LOOP); loop && !op_is_inside(root->op, loop);
         loop = enclosing_op(loop, OP_LOOP))
        span = loop;
    int first = place, last = place;
    while (first > 0 && op_is_inside(kernels[first - 1]->grid, span)) first--;
    while (last + 1 < w->program->kernels.count && op_is_inside(kernels[last + 1]->grid, span)) last++;
    use_buffer(w, root, NULL, first, last);
}

static void find_buffers(PlanWriter *w) {
    for (int place = 0; place < w->program->kernels.count; place++) {
        const Kernel *kernel = w->program->kernels.items[place];
        FOR_EACH(argument, kernel->arguments) {
            if (argument->kind == ARGUMENT_POINTER) use_tensor(w, argument->value, place);
            if (argument->kind == ARGUMENT_TENSOR_MAP) use_tensor(w, argument->map->tensor, place);
            if (argument->kind == ARGUMENT_SCRATCH) use_buffer(w, NULL, kernel, place, place);
        }
    }
}

static int by_first_use(const void *a, const void *b) {
    const Buffer *left = *(Buffer *const *)a, *right = *(Buffer *const *)b;
    return left->first != right->first ? left->first - right->first : left->order - right->order;
}

static bool alike(const Buffer *a, const Buffer *b) {
    return a->tensor && b->tensor && shape_identical(&a->tensor->shape, &b->tensor->shape);
}

static void assign_bays(PlanWriter *w) {
    Workspace *workspace = w->workspace;
    qsort((void *)workspace->buffers.items, (size_t)workspace->buffers.count, sizeof(Buffer *), by_first_use);
    FOR_EACH(each, workspace->buffers) {
        Buffer *buffer = *each;
        FOR_EACH(bay, workspace->bays)
            if ((*bay)->tenant->last < buffer->first && (!buffer->bay || alike((*bay)->tenant, buffer)))
                buffer->bay = *bay;
        if (!buffer->bay) {
            buffer->bay = NEW(w->context, Bay);
            buffer->bay->bytes = new_register(w, 0);
            PUSH(w->context, workspace->bays, buffer->bay);
        }
        buffer->bay->tenant = buffer;
    }
}

static Register add_aligned(PlanWriter *w, Register bytes, Register sum) {
    Register alignment = register_of_int(w, WORKSPACE_ALIGNMENT);
    return compute(w, STEP_SIZE, compute(w, STEP_CEIL_DIV, bytes, alignment, REGISTER_ZERO), alignment, sum);
}

static void measure_buffer(PlanWriter *w, const Buffer *buffer) {
    Register bytes;
    if (buffer->tensor) {
        bytes = register_of_int(w, dtype_bytes(buffer->tensor->dtype));
        for (int axis = 0; axis < buffer->tensor->shape.rank; axis++)
            bytes = compute(w, STEP_SIZE, bytes, register_of_sym(w, buffer->tensor->shape.lengths[axis]),
                            REGISTER_ZERO);
    } else {
        bytes = add_aligned(w, register_of_sym(w, buffer->kernel->scratch_bytes), REGISTER_ZERO);
        bytes = compute(w, STEP_SIZE, bytes, register_of_sym(w, buffer->kernel->tasks), REGISTER_ZERO);
    }
    write_step(w, STEP_MAX, buffer->bay->bytes, buffer->bay->bytes, bytes, REGISTER_ZERO);
}

static void measure_op(PlanWriter *w, Op *op) {
    const void *key = op->code == OP_ALLOC ? (const void *)op_result(op) : map_get(&w->kernel_of_grid, op);
    const Buffer *buffer = key ? map_get(&w->workspace->buffer_of, key) : NULL;
    if (buffer) measure_buffer(w, buffer);
}

static bool is_known_at_launch(const Buffer *buffer) {
    if (!buffer->tensor)
        return sym_is_uniform(buffer->kernel->tasks) && sym_is_uniform(buffer->kernel->scratch_bytes);
    for (int axis = 0; axis < buffer->tensor->shape.rank; axis++)
        if (!sym_is_uniform(buffer->tensor->shape.lengths[axis])) return false;
    return true;
}

void write_workspace_size(PlanWriter *w) {
    Workspace *workspace = w->workspace = NEW(w->context, Workspace);
    find_buffers(w);
    if (!workspace->buffers.count) return;
    assign_bays(w);
    bool known = true;
    FOR_EACH(buffer, workspace->buffers) known &= is_known_at_launch(*buffer);
    open_scope(w);
    if (known) {
        FOR_EACH(buffer, workspace->buffers) measure_buffer(w, *buffer);
    } else {
        write_host_block(w, w->func->body, measure_op);
    }
    close_scope(w);
    Register total = REGISTER_ZERO;
    FOR_EACH(bay, workspace->bays) {
        (*bay)->offset = total;
        total = add_aligned(w, (*bay)->bytes, total);
    }
    write_step(w, STEP_MOVE, REGISTER_WORKSPACE_BYTES, total, REGISTER_ZERO, REGISTER_ZERO);
}

void write_workspace_places(PlanWriter *w) {
    FOR_EACH(bay, w->workspace->bays)
        (*bay)->address = compute(w, STEP_MUL_ADD, REGISTER_WORKSPACE, register_of_int(w, 1), (*bay)->offset);
}

static Register address_of_buffer(PlanWriter *w, const void *key) {
    const Buffer *buffer = map_get(&w->workspace->buffer_of, key);
    REQUIRE(w->context, buffer);
    return buffer->bay->address;
}

Register register_of_address(PlanWriter *w, Value *tensor) {
    Value *root = tensor_root(tensor);
    return is_launch_value(root) ? register_of_value(w, root) : address_of_buffer(w, root);
}

Register register_of_scratch(PlanWriter *w, const Kernel *kernel) { return address_of_buffer(w, kernel); }
