// Computes part of a whole-tensor value, from only the parts of its operands that it depends on.
//
// When a run is sampled, the tiles of the function's body are deferred: their slots stay empty. Asking for a
// window of one asks for windows of its operands in turn, so a few rows of attention cost a few rows of
// scores. A value that is used more than once is remembered for the length of one request.
#include "ir/interp/state.h"

#include "support/integers.h"

#include <string.h>

// Past this depth the operands are computed whole, in order, so that the stack stays small.
enum { MAX_DEPTH = 200 };

typedef struct Remembered {
    struct Remembered *next;
    const Value *value;
    Window window;
    Array array;
} Remembered;

typedef struct Request {
    Interp *interp;
    Remembered *remembered;
    int depth;
} Request;

static Array part_of(Request *request, const Value *value, const Window *window);

static void request_finish(Request *request) {
    for (Remembered *entry = request->remembered, *next; entry; entry = next) {
        next = entry->next;
        array_release(request->interp, &entry->array);
        scratch_return(request->interp, entry);
    }
}

static bool same_window(const Window *a, const Window *b) {
    size_t size = (size_t)a->rank * sizeof(int64_t);
    return memcmp(a->starts, b->starts, size) == 0 && memcmp(a->lengths, b->lengths, size) == 0;
}

static void copy_axis(Window *to, int to_axis, const Window *from, int from_axis) {
    if (to->lengths[to_axis] == 1) return; // it broadcasts
    to->starts[to_axis] = from->starts[from_axis];
    to->lengths[to_axis] = from->lengths[from_axis];
}

// The axes along which an operation needs its operands, and makes its results, whole.
static unsigned whole_axes(const Op *op) {
    switch (op->code) {
    case OP_REDUCE:
    case OP_SCAN:
    case OP_CONTRACT: return op->fold.axes;
    case OP_SORT: return 1u << op->sort.axis;
    case OP_REPACK:
        return op_result(op)->shape.rank == op->operands[0]->shape.rank
                   ? 1u << (op_result(op)->shape.rank - 1)
                   : ~0u;
    case OP_ARRAY: return ~0u;
    default: return 0;
    }
}

static Window operand_window(Interp *interp, const Op *op, int operand, const Window *window) {
    Window part = whole_window(interp, &op->operands[operand]->shape);
    if (op->code == OP_REMAP) {
        for (int axis = 0; axis < window->rank; axis++)
            if (op->source_axis[axis] >= 0) copy_axis(&part, op->source_axis[axis], window, axis);
        return part;
    }
    unsigned whole = op->code == OP_DOT && operand < 2 ? 1u << (1 - operand) : whole_axes(op);
    for (int axis = 0; axis < part.rank; axis++)
        if (!(whole >> axis & 1)) copy_axis(&part, axis, window, axis);
    return part;
}

// The least window that holds the elements from `first` to `last` in row-major order. It is itself such a
// run, which starts at `*start`.
static Window covering_window(const Window *whole, int64_t first, int64_t last, int64_t *start) {
    HostTensor layout = host_tensor_layout(DT_U8, whole->rank, whole->lengths);
    Window cover = *whole;
    *start = 0;
    for (int axis = 0; axis < whole->rank; axis++) {
        int64_t stride = layout.strides[axis];
        cover.starts[axis] = first / stride % whole->lengths[axis];
        cover.lengths[axis] = last / stride - first / stride + 1;
        *start += cover.starts[axis] * stride;
        if (cover.lengths[axis] > 1) break;
    }
    return cover;
}

static Array reshaped_part(Request *request, const Op *op, const Window *window) {
    Interp *interp = request->interp;
    Window result_whole = whole_window(interp, &op_result(op)->shape);
    Window source_whole = whole_window(interp, &op->operands[0]->shape);
    HostTensor layout = host_tensor_layout(DT_U8, window->rank, result_whole.lengths);
    REQUIRE(interp->context,
            host_tensor_count(&layout) == count_elements(source_whole.rank, source_whole.lengths));
    int64_t first = 0, last = 0, start;
    for (int axis = 0; axis < window->rank; axis++) {
        first += window->starts[axis] * layout.strides[axis];
        last += (window->starts[axis] + window->lengths[axis] - 1) * layout.strides[axis];
    }
    Window cover = covering_window(&source_whole, first, last, &start);
    Array source = part_of(request, op->operands[0], &cover);
    Array result = array_in_lines(interp, &source, 0);
    array_release(interp, &source);
    result.rank = window->rank;
    memcpy(result.lengths, window->lengths, sizeof result.lengths);
    memcpy(result.strides, layout.strides, sizeof result.strides);
    result.cells += first - start;
    if (result.flags) result.flags += first - start;
    return result;
}

// The operands of an operation, cut to what one window of its result needs.
typedef struct Parts {
    int count;
    Array *arrays;
    const Array **pointers;
    Window source; // of a GATHER
} Parts;

static Parts take_parts(Request *request, const Op *op, const Window *window, int first) {
    Interp *interp = request->interp;
    Parts parts = {op->operand_count,
                   scratch_take(interp, op->operand_count, sizeof(Array)),
                   scratch_take(interp, op->operand_count, sizeof(Array *)),
                   {0}};
    for (int i = 0; i < parts.count; i++) {
        parts.arrays[i] = (Array){0};
        parts.pointers[i] = &parts.arrays[i];
        if (i < first || (op->code == OP_GATHER && i == ACCESS_SOURCE)) continue;
        if (is_tile(op->operands[i])) {
            Window part = operand_window(interp, op, i, window);
            parts.arrays[i] = part_of(request, op->operands[i], &part);
        } else {
            parts.arrays[i] = array_share(array_of(interp, op->operands[i]));
        }
    }
    if (op->code != OP_GATHER) return parts;
    Window whole = whole_window(interp, &access_source(op)->shape);
    if (!index_bounds(&whole, parts.pointers + ACCESS_FIRST_INDEX, &parts.source))
        parts.source = (Window){.rank = whole.rank};
    parts.arrays[ACCESS_SOURCE] = part_of(request, access_source(op), &parts.source);
    return parts;
}

static void return_parts(Interp *interp, Parts *parts) {
    for (int i = 0; i < parts->count; i++) array_release(interp, &parts->arrays[i]);
    scratch_return(interp, parts->arrays);
    scratch_return(interp, (void *)parts->pointers);
}

// What is computed whole is kept for good.
static void keep(Request *request, const Value *value, const Window *window, const Array *array) {
    Interp *interp = request->interp;
    Window whole = whole_window(interp, &value->shape);
    if (same_window(window, &whole)) {
        set_array(interp, value, array_share(array));
    } else if (interp->slots[value->id].uses > 1 || value->op->result_count > 1) {
        Remembered *entry = scratch_take(interp, 1, sizeof(Remembered));
        *entry = (Remembered){request->remembered, value, *window, array_share(array)};
        request->remembered = entry;
    }
}

static Array compute_part(Request *request, const Value *value, const Window *window) {
    Interp *interp = request->interp;
    const Op *op = value->op;
    Array *results = scratch_take(interp, op->result_count, sizeof(Array));
    if (op->code == OP_RESHAPE) {
        results[0] = reshaped_part(request, op, window);
    } else {
        Parts parts = take_parts(request, op, window, 0);
        compute_step(&(Step){interp, op, parts.pointers, window, parts.source.starts}, results);
        return_parts(interp, &parts);
    }
    Array wanted = array_share(&results[value->index]);
    for (int i = 0; i < op->result_count; i++) {
        keep(request, op->results[i], window, &results[i]);
        array_release(interp, &results[i]);
    }
    scratch_return(interp, results);
    return wanted;
}

static void force_all_before(Interp *interp, const Op *last) {
    for (const Op *op = last->parent->first; op != last; op = op->next)
        for (int i = 0; i < op->result_count; i++)
            if (interp->slots[op->results[i]->id].is_deferred) array_of(interp, op->results[i]);
}

static Array part_of(Request *request, const Value *value, const Window *window) {
    Interp *interp = request->interp;
    const Slot *slot = &interp->slots[value->id];
    if (slot->is_set || !slot->is_deferred) return array_crop(array_of(interp, value), window);
    if (!count_elements(window->rank, window->lengths))
        return array_create(interp, value->dtype, window->rank, window->lengths);
    if (request->depth == MAX_DEPTH) force_all_before(interp, value->op);

    Window widened = whole_window(interp, &value->shape), within = *window;
    for (int axis = 0; axis < window->rank; axis++) {
        if (whole_axes(value->op) >> axis & 1) continue;
        copy_axis(&widened, axis, window, axis);
        within.starts[axis] = 0;
    }
    for (const Remembered *entry = request->remembered; entry; entry = entry->next)
        if (entry->value == value && same_window(&entry->window, &widened))
            return array_crop(&entry->array, &within);
    request->depth++;
    Array computed = compute_part(request, value, &widened);
    request->depth--;
    Array part = array_crop(&computed, &within);
    array_release(interp, &computed);
    return part;
}

void force_value(Interp *interp, const Value *value) {
    Request request = {.interp = interp};
    Window whole = whole_window(interp, &value->shape);
    set_array(interp, value, part_of(&request, value, &whole));
    request_finish(&request);
}

void store_window(Interp *interp, const Op *store, const Window *window) {
    Request request = {.interp = interp};
    Parts parts = take_parts(&request, store, window, 0);
    Array nothing;
    compute_step(&(Step){interp, store, parts.pointers, window, NULL}, &nothing);
    return_parts(interp, &parts);
    request_finish(&request);
}

bool store_window_bounds(Interp *interp, const Op *store, const Window *window, Window *bounds) {
    Request request = {.interp = interp};
    Parts parts = take_parts(&request, store, window, ACCESS_FIRST_INDEX);
    Window whole = whole_window(interp, &access_source(store)->shape);
    bool writes = index_bounds(&whole, parts.pointers + ACCESS_FIRST_INDEX, bounds);
    return_parts(interp, &parts);
    request_finish(&request);
    return writes;
}
