// Gathers, loads, stores and atomics.
//
// All four first turn a run of points into offsets, testing each index against its own axis, and then move
// the elements in order.
#include "ir/interp/state.h"

#include "support/integers.h"

#include <string.h>

enum { RUN_POINTS = 256 };
enum {
    POINT_MASKED = 1,
    POINT_OUTSIDE = 2,
    POINT_UNDEFINED = 4,
    POINT_SKIPPED = POINT_MASKED | POINT_OUTSIDE
};

typedef struct Access {
    const Step *step;
    const Array *source;
    const Array *arrays[WALK_ARRAYS]; // the operands, with the result in place of the source
    Array result;
    Walk walk;
    int64_t first, count; // the run, within the walk's row
    uint64_t places[RUN_POINTS];
    uint8_t states[RUN_POINTS];
} Access;

static int64_t offset_in(const Access *access, int operand, int64_t point) {
    return access->walk.offsets[operand] + (access->first + point) * access->walk.steps[operand];
}

static Scalar cell_of(const Access *access, int operand, int64_t point) {
    return access->arrays[operand]->cells[offset_in(access, operand, point)];
}

static uint8_t flags_of(const Access *access, int operand, int64_t point) {
    return flags_at(access->arrays[operand], offset_in(access, operand, point));
}

// Adds one axis to the points in [0, count). Offsets wrap harmlessly where an index is outside.
static void add_axis(Access *access, int axis, int64_t count) {
    int operand = ACCESS_FIRST_INDEX + axis;
    const Scalar *indices = access->arrays[operand]->cells + offset_in(access, operand, 0);
    const int64_t *starts = access->step->source_starts;
    uint64_t start = starts ? (uint64_t)starts[axis] : 0;
    uint64_t length = (uint64_t)access->source->lengths[axis],
             stride = (uint64_t)access->source->strides[axis];
    int64_t step = access->walk.steps[operand];
    for (int64_t i = 0; i < count; i++) {
        uint64_t index = indices[i * step] - start;
        access->places[i] += index * stride;
        access->states[i] |= index < length ? 0 : POINT_OUTSIDE;
    }
}

static void mark_undefined_points(Access *access, int operand) {
    for (int64_t i = 0; access->arrays[operand]->flags && i < access->count; i++) {
        bool matters = operand == ACCESS_MASK || !(access->states[i] & POINT_MASKED);
        if (matters && flags_of(access, operand, i) & FLAG_UNDEFINED) access->states[i] |= POINT_UNDEFINED;
    }
}

static void locate_points(Access *access) {
    const int64_t *steps = access->walk.steps + ACCESS_FIRST_INDEX;
    int rank = access->source->rank;
    access->places[0] = 0;
    access->states[0] = 0;
    for (int axis = 0; axis < rank; axis++)
        if (!steps[axis]) add_axis(access, axis, 1);
    uint64_t shared_place = access->places[0];
    for (int64_t i = 1; i < access->count; i++) access->places[i] = shared_place;
    memset(access->states, access->states[0], (size_t)access->count);
    for (int axis = 0; axis < rank; axis++)
        if (steps[axis]) add_axis(access, axis, access->count);
    if (access->walk.steps[ACCESS_MASK] || !cell_of(access, ACCESS_MASK, 0))
        for (int64_t i = 0; i < access->count; i++)
            if (!cell_of(access, ACCESS_MASK, i)) access->states[i] = POINT_MASKED;
    mark_undefined_points(access, ACCESS_MASK);
    for (int axis = 0; axis < rank; axis++) mark_undefined_points(access, ACCESS_FIRST_INDEX + axis);
}

// The elements of the root tensor that an element of a view lies in.
static uint8_t *written_marks(const Array *tensor, int64_t place, size_t *count) {
    *count = 1;
    if (tensor->dtype == tensor->root->dtype) return tensor->written + place;
    int bits = dtype_bits(tensor->dtype), root_bits = dtype_bits(tensor->root->dtype);
    if (bits > root_bits) *count = (size_t)(bits / root_bits);
    return tensor->written + place * bits / root_bits;
}

static uint8_t memory_flags(const Array *tensor, int64_t place) {
    if (!tensor->written) return 0;
    size_t count;
    const uint8_t *marks = written_marks(tensor, place, &count);
    for (size_t i = 0; i < count; i++)
        if (!marks[i]) return FLAG_UNDEFINED;
    return 0;
}

static void write_element(const Array *tensor, int64_t place, Scalar value, uint8_t flags) {
    scalar_store(tensor->dtype, tensor->data, place, value);
    if (!tensor->written) return;
    size_t count;
    uint8_t *marks = written_marks(tensor, place, &count);
    marks[0] = !(flags & FLAG_UNDEFINED);
    if (count > 1) memset(marks, marks[0], count);
}

#define LOAD_POINTS(Type)                                                                      \
    for (int64_t i = 0; i < access->count; i++) {                                              \
        Type element;                                                                          \
        memcpy(&element, bytes + (int64_t)(access->places[i] * sizeof(Type)), sizeof element); \
        cells[i] = element;                                                                    \
    }                                                                                          \
    return true

// The usual load: every point inside a parameter, whose elements need no extension.
static bool load_plain_points(const Access *access, Scalar *cells) {
    static const uint8_t all_inside[RUN_POINTS];
    const Array *source = access->source;
    const char *bytes = source->data;
    if (!source->root || source->written || !dtype_is_float(source->dtype)) return false;
    if (memcmp(access->states, all_inside, (size_t)access->count) != 0) return false;
    switch (dtype_bits(source->dtype)) {
    case 8: LOAD_POINTS(uint8_t);
    case 16: LOAD_POINTS(uint16_t);
    case 32: LOAD_POINTS(uint32_t);
    default: return false;
    }
}

static void read_points(Access *access) {
    const Array *source = access->source;
    int64_t first = offset_in(access, ACCESS_SOURCE, 0);
    Scalar *cells = access->result.cells + first;
    if (load_plain_points(access, cells)) return;
    for (int64_t i = 0; i < access->count; i++) {
        int64_t place = (int64_t)access->places[i];
        uint8_t state = access->states[i], flags = state & POINT_UNDEFINED ? FLAG_UNDEFINED : 0;
        if (state & POINT_SKIPPED) {
            cells[i] = cell_of(access, ACCESS_VALUE, i);
            flags |= flags_of(access, ACCESS_VALUE, i);
            if (state & POINT_OUTSIDE && !access->step->op->access.fill_given && !cells[i])
                flags |= FLAG_OUTSIDE;
        } else if (source->root) {
            cells[i] = scalar_load(source->dtype, source->data, place);
            flags |= memory_flags(source, place);
        } else {
            cells[i] = source->cells[place];
            flags |= flags_at(source, place);
        }
        add_flags_at(&access->result, first + i, flags);
    }
}

static bool point_is_written(const Access *access, int64_t point) {
    if (access->states[point] & POINT_UNDEFINED)
        warn_once(access->step->interp, access->step->op,
                  "where this writes depends on memory that was never written", NULL);
    return !(access->states[point] & POINT_SKIPPED);
}

static void store_points(const Access *access) {
    for (int64_t i = 0; i < access->count; i++)
        if (point_is_written(access, i))
            write_element(access->source, (int64_t)access->places[i], cell_of(access, ACCESS_VALUE, i),
                          flags_of(access, ACCESS_VALUE, i));
}

static Scalar atomic_update(const Access *access, int64_t point, Scalar earlier) {
    static const Fn functions[] = {[ATOMIC_ADD] = FN_ADD, [ATOMIC_MIN] = FN_MIN, [ATOMIC_MAX] = FN_MAX,
                                   [ATOMIC_AND] = FN_AND, [ATOMIC_OR] = FN_OR,   [ATOMIC_XOR] = FN_XOR};
    const Op *op = access->step->op;
    DType dtype = access->source->dtype;
    Scalar value = cell_of(access, ACCESS_VALUE, point);
    switch (op->access.atomic) {
    case ATOMIC_LOAD: return earlier;
    case ATOMIC_SWAP:
    case ATOMIC_STORE: return value;
    case ATOMIC_CAS: return earlier == cell_of(access, op->operand_count - 1, point) ? value : earlier;
    default: return scalar_apply(functions[op->access.atomic], dtype, dtype, (Scalar[]){earlier, value});
    }
}

static void update_points(Access *access) {
    const Array *tensor = access->source;
    AtomicKind kind = access->step->op->access.atomic;
    for (int64_t i = 0; i < access->count; i++) {
        int64_t place = (int64_t)access->places[i], offset = offset_in(access, ACCESS_SOURCE, i);
        access->result.cells[offset] = 0;
        if (!point_is_written(access, i)) continue;
        Scalar earlier = scalar_load(tensor->dtype, tensor->data, place);
        uint8_t flags = memory_flags(tensor, place);
        access->result.cells[offset] = earlier;
        add_flags_at(&access->result, offset, flags);
        if (kind == ATOMIC_LOAD) continue;
        if (kind == ATOMIC_SWAP || kind == ATOMIC_STORE) flags = 0;
        write_element(tensor, place, atomic_update(access, i, earlier),
                      flags | flags_of(access, ACCESS_VALUE, i));
    }
}

bool index_bounds(const Window *source, const Array *const *indices, Window *bounds) {
    *bounds = (Window){.rank = source->rank};
    for (int axis = 0; axis < source->rank; axis++) {
        const Array *array = indices[axis];
        int64_t low = INT64_MAX, high = -1, lengths[MAX_RANK];
        for (int k = 0; k < array->rank; k++)
            lengths[k] = array->strides[k] ? array->lengths[k] : min_i64(array->lengths[k], 1);
        Walk walk;
        for (walk_start(&walk, array->rank, lengths, 1, &array); !walk.done; walk_next(&walk))
            for (int64_t i = 0; i < walk.row_length; i++) {
                Scalar index = array->cells[walk.offsets[0] + i * walk.steps[0]];
                if (index >= (Scalar)source->lengths[axis]) continue;
                low = min_i64(low, (int64_t)index);
                high = max_i64(high, (int64_t)index);
            }
        if (high < 0) return false;
        bounds->starts[axis] = low;
        bounds->lengths[axis] = high - low + 1;
    }
    return true;
}

static void finish_pending_writes(const Step *step) {
    const Array *tensor = step->operands[ACCESS_SOURCE];
    if (!tensor->root || !step->interp->slots[tensor->root->id].writer || writes_memory(step->op)) return;
    Window whole = whole_window(step->interp, &access_source(step->op)->shape), bounds;
    if (index_bounds(&whole, step->operands + ACCESS_FIRST_INDEX, &bounds))
        demand_window(step->interp, tensor, &bounds);
}

Array compute_access(const Step *step) {
    const Op *op = step->op;
    const Window *window = step->window;
    finish_pending_writes(step);
    Access access;
    access.step = step;
    access.source = step->operands[ACCESS_SOURCE];
    access.result = (Array){0};
    if (op->code == OP_STORE)
        spend(step->interp, count_elements(window->rank, window->lengths));
    else
        access.result = array_create(step->interp, access.source->dtype, window->rank, window->lengths);
    for (int i = 0; i < op->operand_count; i++) access.arrays[i] = step->operands[i];
    access.arrays[ACCESS_SOURCE] = &access.result;

    Walk *walk = &access.walk;
    walk_start(walk, window->rank, window->lengths, op->operand_count, access.arrays);
    for (; !walk->done; walk_next(walk))
        for (access.first = 0; access.first < walk->row_length; access.first += RUN_POINTS) {
            access.count = min_i64(RUN_POINTS, walk->row_length - access.first);
            locate_points(&access);
            if (op->code == OP_STORE)
                store_points(&access);
            else if (op->code == OP_ATOMIC)
                update_points(&access);
            else
                read_points(&access);
        }
    return access.result;
}
