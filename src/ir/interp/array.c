// Arrays and their memory.
//
// Buffers come from the heap, not the arena, so that a long loop needs no more memory than one step. All are
// on one list, which lets a run that fails part of the way free them.
#include "ir/interp/state.h"

#include <stdlib.h>
#include <string.h>

struct Buffer {
    Buffer *previous, *next;
    int64_t references;
    int64_t count;  // of a tile's cells, which its flags follow
    Scalar cells[]; // or any other contents
};

static const int64_t MAX_BUFFER_BYTES = (int64_t)1 << 36;

static Buffer *buffer_create(Interp *interp, int64_t count, size_t item_size, bool zeroed) {
    Buffer *buffer = NULL;
    if (count <= MAX_BUFFER_BYTES / (int64_t)item_size) {
        size_t size = sizeof(Buffer) + (size_t)count * item_size;
        buffer = zeroed ? calloc(1, size) : malloc(size);
    }
    if (!buffer)
        report_fatal(interp->context, interp->context->current,
                     "the interpreter ran out of memory for a value of %.4g elements", (double)count);
    *buffer = (Buffer){.next = interp->buffers, .references = 1, .count = count};
    if (interp->buffers) interp->buffers->previous = buffer;
    interp->buffers = buffer;
    return buffer;
}

static void buffer_release(Interp *interp, Buffer *buffer) {
    if (!buffer || --buffer->references) return;
    *(buffer->previous ? &buffer->previous->next : &interp->buffers) = buffer->next;
    if (buffer->next) buffer->next->previous = buffer->previous;
    free(buffer);
}

void free_buffers(Interp *interp) {
    for (Buffer *buffer = interp->buffers, *next; buffer; buffer = next) {
        next = buffer->next;
        free(buffer);
    }
    interp->buffers = NULL;
}

void *scratch_take(Interp *interp, int64_t count, size_t item_size) {
    return buffer_create(interp, count, item_size, false)->cells;
}

void scratch_return(Interp *interp, void *scratch) {
    buffer_release(interp, (Buffer *)((char *)scratch - offsetof(Buffer, cells)));
}

int64_t count_elements(int rank, const int64_t *lengths) {
    int64_t count = 1;
    bool overflows = false;
    for (int axis = 0; axis < rank; axis++) {
        if (lengths[axis] == 0) return 0;
        overflows |= __builtin_mul_overflow(count, lengths[axis], &count);
    }
    return overflows ? INT64_MAX : count;
}

static Array lay_out(DType dtype, int rank, const int64_t *lengths, unsigned inner_axes) {
    Array array = {.dtype = dtype, .rank = rank};
    uint64_t stride = 1;
    for (unsigned outer = 0; outer < 2; outer++)
        for (int axis = rank - 1; axis >= 0; axis--) {
            if ((inner_axes >> axis & 1) == outer) continue;
            array.lengths[axis] = lengths[axis];
            array.strides[axis] = (int64_t)stride;
            stride *= (uint64_t)lengths[axis];
        }
    return array;
}

Array array_create_lines(Interp *interp, DType dtype, int rank, const int64_t *lengths, unsigned inner_axes) {
    Array array = lay_out(dtype, rank, lengths, inner_axes);
    array.buffer = buffer_create(interp, array_count(&array), sizeof(Scalar) + 1, false);
    array.cells = array.buffer->cells;
    spend(interp, array.buffer->count);
    return array;
}

Array array_create(Interp *interp, DType dtype, int rank, const int64_t *lengths) {
    return array_create_lines(interp, dtype, rank, lengths, 0);
}

Array array_create_tensor(Interp *interp, const Value *root, const int64_t *lengths) {
    Array array = lay_out(root->dtype, root->shape.rank, lengths, 0);
    int64_t count = array_count(&array);
    array.buffer = buffer_create(interp, count, (size_t)dtype_bytes(root->dtype) + 1, true);
    array.root = root;
    array.data = array.buffer->cells;
    array.written = (uint8_t *)array.data + count * dtype_bytes(root->dtype);
    return array;
}

uint8_t *array_add_flags(Array *array) {
    Buffer *buffer = array->buffer;
    if (!array->flags) array->flags = memset(buffer->cells + buffer->count, 0, (size_t)buffer->count);
    return array->flags;
}

Array array_share(const Array *array) {
    if (array->buffer) array->buffer->references++;
    return *array;
}

void array_release(Interp *interp, Array *array) {
    buffer_release(interp, array->buffer);
    array->buffer = NULL;
}

bool array_is_unshared(const Array *array) {
    return array->buffer && array->buffer->references == 1 && array->cells == array->buffer->cells;
}

Array array_crop(const Array *array, const Window *window) {
    Array part = array_share(array);
    int64_t offset = 0;
    for (int axis = 0; axis < array->rank; axis++) {
        offset += window->starts[axis] * array->strides[axis];
        part.lengths[axis] = window->lengths[axis];
    }
    part.cells += offset;
    if (part.flags) part.flags += offset;
    return part;
}

Array array_in_lines(Interp *interp, const Array *array, unsigned inner_axes) {
    Array wanted = lay_out(array->dtype, array->rank, array->lengths, inner_axes);
    bool matches = true;
    for (int axis = 0; axis < array->rank; axis++)
        matches &= array->lengths[axis] == 1 || array->strides[axis] == wanted.strides[axis];
    if (matches) return array_share(array);

    Array copy = array_create_lines(interp, array->dtype, array->rank, array->lengths, inner_axes);
    if (array->flags) array_add_flags(&copy);
    Walk walk;
    walk_start(&walk, array->rank, array->lengths, 2, (const Array *[]){&copy, array});
    for (; !walk.done; walk_next(&walk))
        for (int64_t i = 0; i < walk.row_length; i++) {
            int64_t to = walk.offsets[0] + i * walk.steps[0], from = walk.offsets[1] + i * walk.steps[1];
            copy.cells[to] = array->cells[from];
            if (array->flags) copy.flags[to] = array->flags[from];
        }
    return copy;
}

// Axes of length 1 are dropped, and neighbours that every array steps through evenly become one, so that
// rows are as long as they can be.
void walk_start(Walk *walk, int rank, const int64_t *lengths, int count, const Array *const *arrays) {
    walk->done = count_elements(rank, lengths) == 0;
    walk->count = count;
    int kept = 0;
    for (int axis = 0; axis < rank && !walk->done; axis++) {
        if (lengths[axis] == 1) continue;
        int64_t *strides = walk->strides[kept];
        bool merges = kept > 0;
        for (int i = 0; i < count; i++) {
            strides[i] = arrays[i]->rank && arrays[i]->lengths[axis] != 1 ? arrays[i]->strides[axis] : 0;
            merges = merges && walk->strides[kept - 1][i] == strides[i] * lengths[axis];
        }
        if (merges) {
            memcpy(walk->strides[kept - 1], strides, (size_t)count * sizeof *strides);
            walk->lengths[kept - 1] *= lengths[axis];
        } else {
            walk->index[kept] = 0;
            walk->lengths[kept++] = lengths[axis];
        }
    }
    walk->rank = kept ? kept - 1 : 0;
    walk->row_length = kept ? walk->lengths[kept - 1] : 1;
    for (int i = 0; i < count; i++) {
        walk->offsets[i] = 0;
        walk->steps[i] = kept ? walk->strides[kept - 1][i] : 0;
    }
}

void walk_next(Walk *walk) {
    for (int axis = walk->rank - 1; axis >= 0; axis--) {
        bool wraps = ++walk->index[axis] == walk->lengths[axis];
        int64_t move = wraps ? 1 - walk->lengths[axis] : 1;
        for (int i = 0; i < walk->count; i++) walk->offsets[i] += move * walk->strides[axis][i];
        if (!wraps) return;
        walk->index[axis] = 0;
    }
    walk->done = true;
}
