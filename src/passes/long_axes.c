// Inside each grid, loops over the axes that are too long to stay on chip.
//
// A length is long if a tile or a product that has it passes the target's limits. A value with a long length
// is deferred: it is computed piece by piece wherever it is stored or reduced. Each straight run of such
// work is one group, so that its reductions can share their loops. CONTRACT is lowered by the same means.
#include "ir/specialize.h"
#include "passes/fusion/group.h"
#include "passes/pipeline.h"
#include "support/integers.h"

typedef struct Looper {
    Func *func;
    Op *grid;
    Target target; // with this grid's limits
    Map long_lengths;
    ValueSet deferred;
    OpList loners; // stores that share a group with nothing
    const int *uses;
    Group group;
    ValueList small;     // made in this group from deferred values, though they fit on chip
    ValueSet from_small; // those, and the deferred values made from them
    OpList dependents;   // the operations of `from_small`
} Looper;

static const Shape *shape_of(const Op *op) {
    return is_access(op)                                   ? &op->access.shape
           : op->result_count && !is_tensor(op_result(op)) ? &op_result(op)->shape
                                                           : NULL;
}

static bool is_long_shape(const Looper *looper, const Shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (is_long_length(&looper->long_lengths, looper->target.max_tile_bytes, shape->lengths[axis]))
            return true;
    return false;
}

static bool is_long_value(const Looper *looper, const Value *value) {
    return is_tile(value) && is_long_shape(looper, &value->shape);
}

// Finding what is long

static void bound_shape(const Target *target, const Shape *shape) {
    for (int axis = 0; shape && axis < shape->rank; axis++)
        bound_length(shape->lengths[axis], longest_axis(target));
}

// As in latent attention, whose values are 512 wide.
static bool has_one_wide_sum(Func *func, const OpList *ops) {
    enum { STEP = 32, MOST_ROWS = 64 };
    const Target *target = func->target;
    const Op *wide = NULL;
    FOR_EACH(op, *ops) {
        if ((*op)->code != OP_DOT || !target->max_wide_length) continue;
        Sym *const *lengths = op_result(*op)->shape.lengths;
        if (dtype_bits((*op)->operands[0]->dtype) != 16 || least_capacity(lengths[0]) > MOST_ROWS)
            return false;
        if (bound_dot_length(lengths[1]) != INT64_MAX) continue;
        if (wide || op_parent(*op)->code != OP_LOOP) return false;
        wide = *op;
    }
    Sym *columns = wide ? op_result(wide)->shape.lengths[1] : NULL;
    return columns && assume_at_most(columns, target->max_wide_length) && assume_multiple(columns, STEP) &&
           assume_exact(columns, &(int64_t){0});
}

static void bound_lengths(const Target *target, const OpList *ops) {
    FOR_EACH(op, *ops)
        for (int i = 0; i < 4 && (*op)->code == OP_DOT; i++)
            bound_dot_length((*op)->operands[i / 2]->shape.lengths[i % 2]);
    FOR_EACH(op, *ops) bound_shape(target, shape_of(*op));
}

static void mark_longest(Looper *looper, const Shape *shape) {
    Sym *longest = shape->lengths[0];
    for (int axis = 1; axis < shape->rank; axis++)
        if (least_capacity(shape->lengths[axis]) > least_capacity(longest)) longest = shape->lengths[axis];
    map_put(looper->func->context, &looper->long_lengths, sym_simplify(longest), longest);
}

// Tiles along the rows of memory are of little use when they are only an element or two wide.
static bool leaves_room_for_columns(const Target *target, Op *op) {
    enum { LEAST_COLUMNS = 8 };
    const Shape *shape = shape_of(op);
    if (op->code != OP_LOAD || shape->rank < 2 || !has_unpicked_size(shape->lengths[shape->rank - 1]))
        return true;
    int64_t widening = ceil_div(LEAST_COLUMNS, least_capacity(shape->lengths[shape->rank - 1]));
    return saturating_mul(least_tile_bytes(op_result(op)), widening) <= target->max_tile_bytes;
}

static void mark_dot(Looper *looper, Op *dot) {
    const Target *target = &looper->target;
    for (int i = 0; i < 4; i++) {
        Sym *length = dot->operands[i / 2]->shape.lengths[i % 2];
        if (least_capacity(length) > target->max_dot_length) mark_longest(looper, &(Shape){1, {length}});
    }
    const Shape *shape = shape_of(dot);
    if (!is_long_shape(looper, shape) &&
        !dot_fits(target, least_capacity(shape->lengths[0]), least_capacity(shape->lengths[1]), 1))
        mark_longest(looper, shape);
}

static void find_long_lengths(Looper *looper, const OpList *ops) {
    FOR_EACH(op, *ops)
        if ((*op)->code == OP_DOT) mark_dot(looper, *op);
    FOR_EACH(item, *ops) {
        Op *op = *item;
        const Shape *shape = shape_of(op);
        if (!shape || !shape->rank || op->code == OP_DOT || op->code == OP_LOOP || op->code == OP_IF ||
            is_long_shape(looper, shape))
            continue;
        if (!op_fits(&looper->target, op) || !leaves_room_for_columns(&looper->target, op))
            mark_longest(looper, shape);
    }
}

// Preparing

static void print_corner(Looper *looper, Op *print, int operand) {
    enum { SHOWN = 32 };
    Func *func = looper->func;
    Builder b = builder_before(func, print);
    Value *tile = print->operands[operand], *indices[MAX_RANK];
    Shape shape = tile->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (is_long_length(&looper->long_lengths, looper->target.max_tile_bytes, shape.lengths[axis]))
            shape.lengths[axis] = sym_min(shape.lengths[axis], sym_int(func, SHOWN));
    for (int axis = 0; axis < shape.rank; axis++) indices[axis] = build_coordinate(&b, &shape, axis);
    print->operands[operand] = build_gather(&b, tile, indices, shape, NULL, NULL);
    report(
        func->context, SEVERITY_WARNING, print->location,
        "this tile may be too large to print whole, so only the first %d elements of its long axes are shown",
        SHOWN);
}

static void collect_long_values(Looper *looper) {
    looper->deferred = (ValueSet){.context = looper->func->context};
    OpList ops = collect_ops(looper->func, op_body(looper->grid));
    FOR_EACH(op, ops)
        for (int i = 0; i < (*op)->result_count; i++)
            if (is_long_value(looper, (*op)->results[i])) set_add(&looper->deferred, (*op)->results[i]);
}

static void prepare_long_operations(Looper *looper, const OpList *ops) {
    FOR_EACH(item, *ops) {
        Op *op = *item;
        if (op->code == OP_SORT && is_long_value(looper, op_result(op))) lower_sort(looper->func, op);
        if (op->code == OP_ATOMIC && is_long_value(looper, op_result(op))) anchor_atomic(looper->func, op);
        for (int i = 0; op->code == OP_PRINT && i < op->operand_count; i++)
            if (is_long_value(looper, op->operands[i])) print_corner(looper, op, i);
    }
    collect_long_values(looper);
    OpList lowered = collect_ops(looper->func, op_body(looper->grid));
    FOR_EACH(op, lowered)
        if ((*op)->code == OP_LOOP || (*op)->code == OP_IF)
            spill_carried_values(looper->func, *op, &looper->deferred);
}

// Grouping

// What a loner at `position` stores is left for it to compute.
static int uses_within_group(const Looper *looper, const Value *value, const Op *position) {
    int count = op_list_has(&looper->loners, position) && access_value(position) == value;
    for (int i = 0; i < looper->small.count + looper->group.effects.count; i++) {
        bool is_effect = i >= looper->small.count;
        if (!is_effect && looper->small.items[i]->index) continue;
        const Op *user =
            is_effect ? looper->group.effects.items[i - looper->small.count] : looper->small.items[i]->op;
        for (int j = 0; j < user->operand_count; j++) count += user->operands[j] == value;
    }
    return count;
}

// Where the group already stores the value to cut at, it is enough to compile that store alone.
static bool set_stores_apart(Looper *looper, const Group *group, const Value *value) {
    int count = looper->loners.count;
    FOR_EACH(effect, group->effects)
        if (access_value(*effect) == value && defined_by(access_source(*effect), OP_ALLOC) &&
            !op_list_has(&looper->loners, *effect))
            PUSH(looper->func->context, looper->loners, *effect);
    return looper->loners.count > count;
}

// Compiles the group before `position`. True if the IR changed, and so the walk must start again.
static bool flush(Looper *looper, Op *position) {
    Group group = looper->group;
    FOR_EACH(value, looper->small)
        if (looper->uses[(*value)->id] > uses_within_group(looper, *value, position))
            PUSH(looper->func->context, group.results, *value);
    looper->small = (ValueList){0};
    if (!group.effects.count && !group.results.count) return false;
    group.position = position;
    group.deferred = &looper->deferred;
    group.long_lengths = &looper->long_lengths;
    group.tile_bytes = looper->target.max_tile_bytes;
    const Compiled *compiled = compile_group(looper->func, group);
    Cut cut = compiled->formula->cut;
    if (cut.value) {
        if (!set_stores_apart(looper, &group, cut.value)) apply_cut(looper->func, cut);
        return true;
    }
    commit_group(compiled);
    // What is still deferred must follow the results that it uses.
    FOR_EACH(op, looper->dependents) {
        if ((*op)->parent != position->parent) continue;
        op_remove(*op);
        op_insert(*op, position->parent, position);
    }
    return true;
}

static bool touches_written_tensor(const Looper *looper, Op *op) {
    if (op->code != OP_LOAD && op->code != OP_STORE) return false;
    FOR_EACH(effect, looper->group.effects)
        if (op_writes_tensor(*effect, access_source(op)) && !stores_are_disjoint(looper->func, *effect, op))
            return true;
    return false;
}

static bool is_deferred_work(Looper *looper, Op *op) {
    const Shape *shape = shape_of(op);
    return op->code == OP_CONTRACT || (shape && is_long_shape(looper, shape)) ||
           op_uses_any(looper->func, op, &looper->deferred);
}

static bool ends_group(Looper *looper, Op *op) {
    if (op->code == OP_STORE)
        return anchored_atomic(op) || op_list_has(&looper->loners, op) || !is_deferred_work(looper, op) ||
               touches_written_tensor(looper, op);
    if (op->code == OP_LOAD && op_uses_any(looper->func, op, &looper->from_small)) return true;
    bool is_plain =
        op->code == OP_LOAD || op->code == OP_ALLOC || (op_traits(op) == TRAIT_PURE && op->code != OP_SORT);
    return !is_plain || touches_written_tensor(looper, op) || op_syms_mention_any(op, &looper->deferred);
}

static void defer_results(Looper *looper, Op *op) {
    bool is_small = !set_has(&looper->deferred, op_result(op));
    if (!is_small && !op_uses_any(looper->func, op, &looper->from_small)) return;
    PUSH(looper->func->context, looper->dependents, op);
    for (int i = 0; i < op->result_count; i++) {
        set_add(&looper->from_small, op->results[i]);
        set_add(&looper->deferred, op->results[i]);
        if (is_small) PUSH(looper->func->context, looper->small, op->results[i]);
    }
}

static bool loop_block(Looper *looper, Block *block) {
    Context *context = looper->func->context;
    FOR_EACH_OP(op, block) {
        if (ends_group(looper, op) && flush(looper, op)) return true;
        for (int i = 0; i < op->block_count && !is_fold(op); i++)
            if (loop_block(looper, op->blocks[i])) return true;
        if (op->code == OP_LOOP || op->code == OP_IF || op->code == OP_ATOMIC ||
            !is_deferred_work(looper, op))
            continue;
        if (op->code == OP_STORE) {
            Op *atomic = anchored_atomic(op);
            bool is_anchor = atomic && set_has(&looper->deferred, op_result(atomic));
            if (is_anchor) PUSH(context, looper->group.effects, atomic);
            PUSH(context, looper->group.effects, op);
            if (is_anchor || op_list_has(&looper->loners, op)) return flush(looper, op->next);
        }
        if (op->result_count) defer_results(looper, op);
    }
    return false;
}

// Blocks that share one long row can map and reduce it, and nothing else. That pays if it saves a pass.
static bool fits_in_shared_rows(Func *func, const OpList *ops) {
    Target target = *func->target;
    target.max_tile_bytes = target.max_row_bytes;
    int reductions = 0, stored_rows = 0;
    FOR_EACH(item, *ops) {
        const Op *op = *item;
        bool is_simple = (op->code <= OP_REMAP && op->code != OP_ARRAY) || op->code == OP_LOAD ||
                         op->code == OP_STORE || op->code == OP_YIELD ||
                         (op->code == OP_REDUCE && !op->block_count);
        if (!is_simple || (op->code == OP_LOAD && op_writes_tensor(op_parent(op), access_source(op))))
            return false;
        reductions += op->code == OP_REDUCE;
        const Shape *shape = &op->access.shape;
        stored_rows += op->code == OP_STORE && shape->rank &&
                       least_capacity(shape->lengths[shape->rank - 1]) > longest_axis(func->target);
    }
    if (!target.max_row_bytes || !reductions || !stored_rows) return false;
    bound_lengths(&target, ops);
    FOR_EACH(op, *ops)
        if (!op_fits(&target, *op) || !leaves_room_for_columns(&target, *op)) return false;
    return true;
}

static void loop_grid(Func *func, Op *grid) {
    Looper looper = {.func = func, .grid = grid, .target = *func->target};
    OpList ops = collect_ops(func, op_body(grid));
    if (fits_in_shared_rows(func, &ops)) looper.target.max_tile_bytes = func->target->max_row_bytes;
    if (has_one_wide_sum(func, &ops)) looper.target.max_dot_length = func->target->max_wide_length;
    bound_lengths(&looper.target, &ops);
    find_long_lengths(&looper, &ops);
    prepare_long_operations(&looper, &ops);
    for (int attempts = 0;; attempts++) {
        REQUIRE(func->context, attempts <= 4 * ops.count + 100);
        remove_dead_code(func, op_body(grid));
        collect_long_values(&looper);
        looper.uses = count_uses(func, op_body(grid));
        looper.group = (Group){0};
        looper.dependents = (OpList){0};
        looper.from_small = (ValueSet){.context = func->context};
        if (!loop_block(&looper, op_body(grid))) return;
    }
}

void loop_over_long_axes(Func *func) {
    OpList grids = collect_grids(func);
    FOR_EACH(grid, grids) loop_grid(func, *grid);
}
