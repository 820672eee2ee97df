// Orders integers that all differ, with work that fuses and tiles like any other formula.
//
// A long row is sorted in chunks, which are then merged in pairs: an element's new place is its place in its
// own run, plus the count of larger ones in the other. The largest few of a row lie in the groups with the
// largest maxima, so only those groups are sorted.
#include "ir/specialize.h"
#include "passes/pipeline.h"
#include "passes/stages.h"
#include "support/integers.h"

enum { MAX_ROUNDS = 16, MAX_GPU_CHUNK = 4096 };

static Value *least(Builder *b) { return build_int(b, DT_I64, INT64_MIN); }

// Past the end, it gives what sorts last.
static Value *take(Builder *b, Value *x, const Shape *shape, int axis, Value *index) {
    return take_along(b, x, shape, axis, index, least(b));
}

// Gives the end of the elements that are larger than `keys`, in the sorted run from `start`. `indices` say
// where in `tensor` the row is.
static Value *search_run(Builder *outer, Value *tensor, Value **indices, int axis, Value *keys, Value *start,
                         int64_t run) {
    Func *func = outer->func;
    // There is one outcome more than the run has elements, so the last step comes twice.
    Domain *steps =
        range_domain(func, sym_int(func, 1), sym_int(func, floor_log2(run) + 2), sym_int(func, 1));
    Op *loop = build_loop(outer, steps, 1, &start);
    Builder b = builder_in(outer, op_body(loop));
    Value *step =
        with_constant(&b, FN_MAX, build_binary(&b, FN_SHR, build_int(&b, DT_I64, run), steps->position), 1);
    Value *end = op_body(loop)->arguments[0];
    indices[axis] = build_binary(&b, FN_ADD, end, with_constant(&b, FN_SUB, step, 1));
    Value *probe = op_result(build_access(&b, OP_LOAD, tensor, indices, keys->shape, NULL, least(&b)));
    end = build_select(&b, build_binary(&b, FN_LT, keys, probe), with_constant(&b, FN_ADD, indices[axis], 1),
                       end);
    build_yield(&b, 1, &end);
    return op_result(loop);
}

// A grid of its own, since a formula has no loop for the search.
static Value *merge_pairs(Builder *outer, Value *runs, int axis, int64_t run) {
    enum { WARPS = 8 };
    Func *func = outer->func;
    const Shape *shape = &runs->shape;
    Value *merged = build_stage(outer, DT_I64, shape), *indices[MAX_RANK];
    Domain *domains[MAX_RANK];
    for (int i = 0; i < shape->rank; i++) {
        domains[i] = i == axis ? tiles_domain(func, sym_int(func, 0), shape->lengths[i], 0)
                               : range_domain(func, sym_int(func, 0), shape->lengths[i], sym_int(func, 1));
        indices[i] = domains[i]->position;
    }
    Op *grid = build_grid(outer, shape->rank, domains);
    grid->loop.hints.warps = WARPS;
    Builder b = builder_in(outer, op_body(grid));
    Value *place = indices[axis] = build_span(&b, domains[axis]);
    Value *keys = op_result(build_access(&b, OP_LOAD, runs, indices, place->shape, NULL, NULL));
    Value *other = with_constant(&b, FN_XOR, with_constant(&b, FN_AND, place, -run), run);
    Value *larger = build_binary(&b, FN_SUB, search_run(&b, runs, indices, axis, keys, other, run), other);
    indices[axis] = build_binary(&b, FN_ADD, with_constant(&b, FN_AND, place, ~run), larger);
    build_store(&b, merged, indices, place->shape, NULL, keys);
    build_yield(&b, 0, NULL);
    return merged;
}

Value *sort_distinct(Builder *b, Value *packed, int axis) {
    int64_t limit = longest_sort(b->func->target);
    if (!is_longer(b, packed, axis, limit)) return op_result(build_sort(b, packed, axis, true));
    int64_t run = (int64_t)1 << floor_log2(max_i64(limit, 1));
    if (b->func->target->kind != TARGET_CPU) run = min_i64(run, MAX_GPU_CHUNK);
    Value *place, *chunks = in_groups(b, packed, axis, run, least(b), &place);
    Value *sorted =
        store_stage(b, op_result(build_sort(b, chunks, axis + 1, true)), &packed->shape, axis, place);
    for (; !assume_at_most(packed->shape.lengths[axis], run); run *= 2)
        sorted = merge_pairs(b, sorted, axis, run);
    return build_load_all(b, sorted);
}

// The next element is the largest of those under the last, which is a plain reduction.
static Value *repeat_maxima(Builder *b, Value *packed, int axis, int64_t count) {
    Shape shape = with_length(packed->shape, axis, sym_int(b->func, count));
    Value *rank = build_coordinate(b, &shape, axis);
    Value *last = build_reduce(b, COMBINE_MAX, packed, 1U << axis), *leaders = last;
    for (int64_t i = 1; i < count; i++) {
        last =
            build_reduce(b, COMBINE_MAX,
                         build_select(b, build_binary(b, FN_LT, packed, last), packed, least(b)), 1U << axis);
        leaders = build_select(b, with_constant(b, FN_LT, rank, i), leaders, last);
    }
    return build_broadcast(b, leaders, shape);
}

static Value *largest_directly(Builder *b, Value *packed, int axis, int64_t count) {
    return count <= MAX_ROUNDS ? repeat_maxima(b, packed, axis, count) : sort_distinct(b, packed, axis);
}

// About the size that leaves as many groups as candidates; or 0 if grouping does not pay.
static int64_t group_size(const Builder *b, const Value *packed, int axis, int64_t count) {
    enum { SMALLEST = 4, LARGEST = 256, SHORT = 2048 };
    // A few rounds over a row that stays on chip cost less than more launches.
    bool is_cpu = b->func->target->kind == TARGET_CPU;
    if (count <= MAX_ROUNDS && (is_cpu || count == 1 || !is_longer(b, packed, axis, SHORT))) return 0;
    int64_t size = 0;
    for (int64_t next = SMALLEST; next <= LARGEST && is_longer(b, packed, axis, count * next * next / 3);
         next *= 4)
        size = next;
    return size;
}

Value *largest_distinct(Builder *b, Value *packed, int axis, int64_t count, int64_t place_mask) {
    int64_t size = group_size(b, packed, axis, count);
    if (!size) return largest_directly(b, packed, axis, count);
    unsigned within = 2U << axis;
    Value *place, *groups = in_groups(b, packed, axis, size, least(b), &place);
    Value *maxima = kept(b, build_drop_axes(b, build_reduce(b, COMBINE_MAX, groups, within), within), axis);
    Shape shape = with_length(packed->shape, axis, sym_int(b->func, count));
    Value *leaders = kept(
        b, take(b, largest_directly(b, maxima, axis, count), &shape, axis, build_coordinate(b, &shape, axis)),
        axis);

    shape.lengths[axis] = sym_int(b->func, count * size);
    place = build_coordinate(b, &shape, axis);
    Value *leader = take(b, leaders, &shape, axis, with_constant(b, FN_FLOOR_DIV, place, size));
    Value *start = with_constant(b, FN_AND, place_of_packed(b, leader, place_mask), -size);
    Value *candidates =
        take(b, packed, &shape, axis, build_binary(b, FN_ADD, start, with_constant(b, FN_MOD, place, size)));
    return largest_directly(b, candidates, axis, count);
}
