// Decides what each root prefetches, and which stores bypass the caches.
//
// Hardware follows one long run of addresses well, and little else. So a root that walks the rows of a tile
// fetches a few rows ahead. And where several roots pass over one tile in turn, memory would idle during all
// but the first, so the one with the most arithmetic fetches the next tile for them all.
#include "codegen/x86/schedule/products.h"

#include "ir/specialize.h"

#include <string.h>

enum { BYTES_AHEAD = 4096, MAX_PREFETCHES = 4, MAX_VISITS = 64 };

// The access's own offset in the form of a prefetch, if it has that form.
static bool find_run(Schedule *schedule, Op *access, Prefetch *run) {
    Func *func = schedule->func;
    Value *tensor = access_source(access);
    const Shape *shape = &access->access.shape;
    if (!is_tensor(tensor) || value_is_inside(tensor, schedule->grid)) return false;
    *run = (Prefetch){.tensor = tensor, .start = sym_int(func, 0), .writes = access->code == OP_STORE};
    Sym *variables[MAX_RANK], *coordinates[MAX_RANK];
    shape_coordinates(func, shape, variables);
    for (int axis = 0; axis < shape->rank; axis++) {
        run->shifts[axis] = floor_log2(repeats_along(schedule, access, axis));
        coordinates[axis] = sym_scale(variables[axis], 1 << run->shifts[axis]);
    }
    for (int i = 0; i < tensor->shape.rank; i++) {
        Sym *index = sym_of_element(func, access_indices(access)[i], coordinates);
        if (!index) return false;
        run->start = sym_simplify(sym_add(run->start, sym_mul(index, tensor->strides[i])));
    }
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!sym_split_linear(run->start, sym_as_atom(variables[axis]), &run->slopes[axis], &run->start))
            return false;
        for (int other = 0; other < axis; other++)
            if (sym_mentions(run->slopes[other], sym_as_atom(variables[axis]))) return false;
    }
    return true;
}

static bool runs_along(const Prefetch *run, int axis) {
    return axis != NO_AXIS && run->slopes[axis] && sym_equals(run->slopes[axis], 1) && !run->shifts[axis];
}

static void add_prefetch(Schedule *schedule, Op *root, Prefetch run, Sym *ahead) {
    Step *step = step_of(schedule, root);
    run.start = sym_add(run.start, ahead);
    FOR_EACH(other, step->prefetches)
        if (other->tensor == run.tensor && other->start == run.start) return;
    if (step->prefetches.count < MAX_PREFETCHES) {
        PUSH(schedule->func->context, step->prefetches, run);
        return;
    }
    // Of a window's taps, the later ones reach what is new, so they push the earlier ones out.
    FOR_EACH(other, step->prefetches) {
        if (other->tensor != run.tensor || other->writes) continue;
        memmove(other, other + 1, (size_t)(step->prefetches.items + MAX_PREFETCHES - 1 - other) * sizeof run);
        step->prefetches.items[MAX_PREFETCHES - 1] = run;
        return;
    }
}

// Rows ahead

typedef struct RowWalk {
    Schedule *schedule;
    Op *root, *top;
    int along, across; // the axes of the vectors and of the rows, in the root's coordinates
    int64_t rows;      // ahead, at least
    int visits;
} RowWalk;

static void prefetch_gathered_rows(RowWalk *walk, Op *access, const int *places) {
    bool has_runs = false, has_rows = false;
    for (int axis = 0; access->code == OP_LOAD && axis < access->access.shape.rank; axis++) {
        const Pattern *offset = &access_pattern(walk->schedule, access, axis, walk->schedule->lanes)->offset;
        has_runs |= places[axis] == walk->along && offset->is_known && offset->is_contiguous;
        has_rows |= places[axis] == walk->across && !offset->is_known;
    }
    if (has_runs && has_rows && is_tensor(access_source(access)))
        step_of(walk->schedule, walk->root)->gathered =
            (GatheredRows){walk->top, access, walk->across, (int)max_i64(walk->rows, STREAMED_ROWS)};
}

// `places` gives the root's axis for each of the access's.
static void prefetch_rows_of(RowWalk *walk, Op *access, const int *places) {
    Prefetch own, run;
    const Step *step = step_of(walk->schedule, access);
    if (step->is_fetched || step->streams) return;
    if (!find_run(walk->schedule, access, &own)) {
        prefetch_gathered_rows(walk, access, places);
        return;
    }
    run = (Prefetch){.tensor = own.tensor, .start = own.start, .writes = own.writes};
    int64_t row_bits = 1;
    for (int axis = 0; axis < access->access.shape.rank; axis++) {
        if (places[axis] == NO_AXIS) continue;
        run.slopes[places[axis]] = own.slopes[axis];
        run.shifts[places[axis]] = own.shifts[axis];
        if (places[axis] == walk->along)
            row_bits = sym_capacity(access->access.shape.lengths[axis]) * dtype_bits(own.tensor->dtype);
    }
    if (!runs_along(&run, walk->along) || !run.slopes[walk->across] ||
        sym_equals(run.slopes[walk->across], 0))
        return;
    int64_t rows = max_i64(ceil_div(walk->rows, 1 << run.shifts[walk->across]),
                           min_i64(ceil_div(8L * BYTES_AHEAD, row_bits), 16));
    add_prefetch(walk->schedule, walk->root, run, sym_scale(run.slopes[walk->across], rows));
}

static void prefetch_rows_under(RowWalk *walk, Op *op, const int *places) {
    if (op->code == OP_LOAD || op->code == OP_STORE) prefetch_rows_of(walk, op, places);
    int inner[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++) inner[axis] = op->code == OP_REMAP ? NO_AXIS : places[axis];
    for (int axis = 0; op->code == OP_REMAP && axis < op_result(op)->shape.rank; axis++)
        if (op->source_axis[axis] >= 0) inner[op->source_axis[axis]] = places[axis];
    for (int i = 0; i < (op->code == OP_STORE ? ACCESS_FIRST_INDEX
                         : is_access(op)      ? 0
                                              : op->operand_count);
         i++)
        if ((is_inline(walk->schedule, op->operands[i]) ||
             plan_of(walk->schedule, op->operands[i])->host == walk->root) &&
            walk->visits++ < MAX_VISITS)
            prefetch_rows_under(walk, op->operands[i]->op, inner);
}

static void prefetch_rows(Schedule *schedule, Op *root, Op *op, int along, int across, int64_t rows) {
    int places[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++) places[axis] = axis;
    if (across != NO_AXIS)
        prefetch_rows_under(&(RowWalk){schedule, root, op, along, across, rows, 0}, op, places);
}

// With few rows, packing would wait for memory as long as multiplying takes, so the two overlap: the product
// takes over its packer's prefetches, a whole tile ahead.
static void fetch_next_right_side(Schedule *schedule, Op *dot) {
    Op *packer = dot->operands[RIGHT]->op;
    if (capacity_of(op_result(dot), 0) > THIN_ROWS || packer->parent != dot->parent ||
        step_of(schedule, packer)->queued || step_of(schedule, packer)->axis != 1)
        return;
    prefetch_rows(schedule, dot, packer, 1, 0, capacity_of(op_result(packer), 0));
    step_of(schedule, dot)->gathered.load = NULL;
}

// A plain read beside so little arithmetic runs ahead by itself. Prefetched rows that are a power of two
// apart would only push those being read out of the eight ways of an AVX2 machine's L1.
static bool is_left_to_hardware(Schedule *schedule, Op *dot) {
    const Product *product = &step_of(schedule, dot)->product;
    Value *read = dot->operands[product->streamed];
    while (is_inline(schedule, read) && (defined_by(read, OP_REMAP) || defined_by_fn(read, FN_CONVERT)))
        read = read->op->operands[0];
    Prefetch run;
    if (has_feature(schedule->func, FEATURE_AVX512) || !defined_by(read, OP_LOAD) ||
        !find_run(schedule, read->op, &run))
        return false;
    if (product->form == PRODUCT_STREAM) return dtype_bits(read->dtype) >= 16;
    return dtype_bits(read->dtype) >= 32 && capacity_of(op_result(dot), 1 - product->streamed) == 1;
}

// The prefetches of a product are in the coordinates of the operand that streams past.
static void plan_product_traffic(Schedule *schedule, Op *dot) {
    const Product *product = &step_of(schedule, dot)->product;
    Value *operand = dot->operands[product->streamed];
    Op *left = dot->operands[LEFT]->op;
    if (is_packed(product)) fetch_next_right_side(schedule, dot);
    if (plan_of(schedule, dot->operands[LEFT])->host == dot) prefetch_rows(schedule, left, left, 1, 0, 1);
    if (is_packed(product) || !is_inline(schedule, operand) || is_left_to_hardware(schedule, dot)) return;
    if (product->form == PRODUCT_STREAM)
        prefetch_rows(schedule, dot, operand->op, 1, 0, STREAMED_ROWS);
    else
        prefetch_rows(schedule, dot, operand->op, 1 - product->streamed, product->streamed,
                      product->streamed ? product->columns : product->rows);
}

static void plan_rows(Schedule *schedule, Op *root) {
    int axis = step_of(schedule, root)->axis;
    const Buffer *buffer =
        root->result_count && root->code != OP_REDUCE ? plan_of(schedule, op_result(root))->buffer : NULL;
    if (buffer && buffer->inner != axis) {
        prefetch_rows(schedule, root, root, axis, buffer->inner, schedule->lanes);
        return;
    }
    Op *dot = step_of(schedule, root)->product_before;
    int across = last_axis(long_axes_of(loop_shape(root)) & ~(1u << axis));
    int rows = buffer ? buffer->group : dot ? step_of(schedule, dot)->product.rows : 1;
    FOR_EACH(store, step_of(schedule, root)->followers)
        prefetch_rows(schedule, root, *store, axis, across, rows);
    prefetch_rows(schedule, root, root, axis, across, rows);
}

// Tiles ahead

// Threads draw tickets from a counter in turn.
static Sym *next_ticket(Atom *atom, void *data) {
    Func *func = data;
    Op *draw = atom_is_leaf(atom) ? defined_by(atom->value, OP_ATOMIC) : NULL;
    Scalar step;
    if (!draw || draw->access.atomic != ATOMIC_ADD || !value_constant(access_value(draw), &step) || step != 1)
        return NULL;
    return sym_offset(sym_atom(func, atom), func->target->cores);
}

// How far a run moves with the next ticket, or in the next round of the innermost loop that moves it at all.
static Sym *next_tile(Schedule *schedule, Op *access, const Prefetch *run) {
    Sym *later = sym_rewrite(run->start, next_ticket, schedule->func);
    if (later != run->start) return sym_sub(later, run->start);
    for (Op *op = op_parent(access); op; op = op == schedule->grid ? NULL : op_parent(op)) {
        for (int i = op->code == OP_IF ? -1 : op->loop.domain_count - 1; i >= 0; i--) {
            Domain *domain = op->loop.domains[i];
            Sym *slope, *rest;
            if (!sym_mentions_value(run->start, domain->position)) continue;
            if (!sym_split_linear(run->start, sym_as_atom(sym_value(schedule->func, domain->position)),
                                  &slope, &rest))
                return NULL;
            return sym_mul(slope, domain->step ? domain->step : sym_int(schedule->func, domain->size));
        }
    }
    return NULL;
}

typedef struct Moment {
    Schedule *schedule;
    Op *root;
} Moment;

static bool is_computed_later(Atom *leaf, void *data) {
    const Moment *moment = data;
    Schedule *schedule = moment->schedule;
    return leaf->value->origin == ORIGIN_RESULT && value_is_inside(leaf->value, schedule->grid) &&
           step_of(schedule, leaf->value->op)->time > step_of(schedule, moment->root)->time;
}

static bool is_pass(Schedule *schedule, Op *op) {
    return is_root(schedule, op) && op->code != OP_DOT && op->code != OP_ATOMIC &&
           !step_of(schedule, op)->is_fallback && op->code != OP_LOOP &&
           step_of(schedule, op)->axis != NO_AXIS;
}

// Streaming stores crowd out prefetches, and the first pass may still wait for its own tile.
static Op *busiest_pass(Schedule *schedule, Op *access, int *count) {
    enum { FREE_OF_TRAFFIC = 1 << 20 };
    Op *busiest = NULL;
    int most = 0;
    bool has_streamed = false;
    FOR_EACH_OP(op, access->parent) {
        if (!is_pass(schedule, op) || !prove_same_shape(loop_shape(op), &access->access.shape)) continue;
        has_streamed |= step_of(schedule, op)->streams;
        int cost = step_of(schedule, op)->cost + (*count && !has_streamed ? FREE_OF_TRAFFIC : 0);
        if (cost >= most) busiest = op, most = cost;
        ++*count;
    }
    return busiest;
}

static void plan_next_tile(Schedule *schedule, Op *access) {
    Prefetch run;
    int passes = 0;
    Op *root = busiest_pass(schedule, access, &passes);
    int64_t bytes = dtype_bytes(access_source(access)->dtype);
    for (int axis = 0; axis < access->access.shape.rank; axis++)
        bytes *= sym_capacity(access->access.shape.lengths[axis]);
    if (passes < 2 || bytes > schedule->func->target->l2_bytes / 4 || !find_run(schedule, access, &run) ||
        !runs_along(&run, step_of(schedule, root)->axis))
        return;
    Sym *ahead = next_tile(schedule, access, &run);
    if (!ahead) return;
    // The busiest pass may come before the scalars of the access's own indices.
    for (int axis = -1; axis < access->access.shape.rank; axis++)
        if (sym_any_leaf(axis < 0 ? run.start : run.slopes[axis], is_computed_later,
                         &(Moment){schedule, root}))
            return;

    add_prefetch(schedule, root, run,
                 run.writes && root != access && root != step_of(schedule, access)->leader
                     ? sym_int(schedule->func, 0)
                     : ahead);
    step_of(schedule, access)->is_fetched = true;
}

static Sym *zero_if_varying(Atom *atom, void *func) {
    return sym_is_uniform(sym_atom(func, atom)) ? NULL : sym_int(func, 0);
}

static bool has_aligned_rows(Schedule *schedule, Op *store, const Prefetch *run, int bytes) {
    int64_t unit = bytes / dtype_bytes(run->tensor->dtype);
    bool is_aligned = assume_aligned(schedule->func, run->tensor, bytes);
    for (int i = 0; is_aligned && i < run->tensor->shape.rank; i++)
        is_aligned = sym_equals(sym_simplify(run->tensor->strides[i]), 1) ||
                     assume_multiple(run->tensor->strides[i], unit);
    for (int i = 0; is_aligned && i < store->access.shape.rank; i++)
        is_aligned = i == step_of(schedule, store)->axis || prove_multiple(run->slopes[i], unit);
    Sym *fixed = sym_rewrite(run->start, zero_if_varying, schedule->func);
    return is_aligned && assume_multiple(fixed, unit) && prove_multiple(run->start, unit);
}

// Whether a vector of `op` may start anywhere along `axis`, and not only at a multiple of its lanes.
static bool can_start_anywhere(Schedule *schedule, Op *root, Op *op, int axis, int *visits) {
    int64_t slope;
    if (++*visits > MAX_VISITS) return false;
    for (int i = 0; is_access(op) && i < access_source(op)->shape.rank; i++)
        if (!index_slope(schedule->func, op, i, axis, &slope)) return false;
    if (op->code == OP_REMAP) axis = op->source_axis[axis];
    for (int i = is_access(op);
         axis != NO_AXIS && i < (is_access(op) ? ACCESS_FIRST_INDEX : op->operand_count); i++) {
        Value *operand = op->operands[i];
        const Plan *plan = plan_of(schedule, operand);
        if (!varies_along(operand, axis) || (plan->is_stored && plan->host != root)) continue;
        if (plan->has_nibbles || (plan->is_stored && !plan->is_transient) ||
            !can_start_anywhere(schedule, root, operand->op, axis, visits))
            return false;
    }
    return true;
}

// A result that is larger than the caches would only push everything else out of them. A line that is written
// in part is slow, so rows that start in the middle of one must be long.
static void plan_streaming(Schedule *schedule, Op *store) {
    enum {
        LEAST_BYTES = 16 << 20,
        LEAST_VECTOR_BYTES = 16,
        SHORT_ROW_BYTES = 2 * CACHE_LINE,
        LONG_ROW_BYTES = 4096
    };
    Step *step = step_of(schedule, store);
    Value *tensor = access_source(store);
    Prefetch run;
    int bytes = dtype_bytes(tensor->dtype);
    if (tensor_root(tensor)->origin != ORIGIN_OUTPUT || !find_run(schedule, store, &run) ||
        !runs_along(&run, step->axis))
        return;
    int64_t row_bytes = sym_capacity(store->access.shape.lengths[step->axis]) * bytes;
    if (row_bytes < SHORT_ROW_BYTES || bytes * schedule->lanes < LEAST_VECTOR_BYTES) return;
    if (!assume_at_least(shape_size(schedule->func, &tensor->shape), LEAST_BYTES / bytes)) return;
    step->streams = has_aligned_rows(schedule, store, &run, CACHE_LINE);
    bool is_alone = !step->leader && !step->followers.count && !step->product_before;
    if (step->streams || row_bytes < LONG_ROW_BYTES || !is_alone) return;
    step->streams = step->realigns = can_start_anywhere(schedule, store, store, step->axis, &(int){0}) &&
                                     assume_aligned(schedule->func, tensor, bytes);
}

void plan_traffic(Schedule *schedule) {
    OpList ops = collect_ops(schedule->func, op_body(schedule->grid));
    FOR_EACH(op, ops) {
        if ((*op)->code == OP_STORE) plan_streaming(schedule, *op);
        schedule->streams |= step_of(schedule, *op)->streams;
    }
    FOR_EACH(op, ops)
        if ((*op)->code == OP_LOAD || ((*op)->code == OP_STORE && !step_of(schedule, *op)->streams))
            plan_next_tile(schedule, *op);
    FOR_EACH(op, ops) {
        if ((*op)->code == OP_DOT) plan_product_traffic(schedule, *op);
        if (is_pass(schedule, *op)) plan_rows(schedule, *op);
    }
}
