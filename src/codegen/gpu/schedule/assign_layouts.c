// Gives every tile a layout.
//
// Layouts spread from products, and then from the largest tile that has none, through whatever keeps each
// element in its thread. Tiles that are functions of scalars and coordinates take no part: each use gets its
// own copy, in the layout that it needs. Any other disagreement goes through a buffer.
#include "codegen/gpu/schedule/schedule.h"
#include "support/integers.h"

enum { SMALL_LOAD = 1024, SECTOR_BITS = 128 };

typedef struct Assigner {
    Schedule *s;
    const Role *role;
    Map users;  // Value to OpList
    Map free;   // values that are copied for each use
    Map copies; // Value to ValueList, in other layouts
    OpList folds;
    ValueList pending;
    bool has_products;
} Assigner;

static bool is_fold(const Op *op) { return op->code == OP_REDUCE || op->code == OP_SCAN; }

static const Layout *layout_for_broadcast(Context *context, const Layout *layout, const Shape *shape,
                                          const Value *operand) {
    unsigned stretched = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        stretched |=
            (unsigned)(sym_equals(operand->shape.lengths[axis], 1) && !sym_equals(shape->lengths[axis], 1))
            << axis;
    return layout_drop(context, layout, stretched);
}

// The layout of the value that `op` makes, or passes the operand on to.
static const Layout *governing_layout(const Op *op, int operand) {
    if (op->code == OP_YIELD) return op_parent(op)->results[operand]->layout;
    return op->code == OP_REDUCE ? op->operands[0]->layout
                                 : op->results[op->code == OP_LOOP ? operand : 0]->layout;
}

const Layout *operand_layout(Context *context, const Op *op, int operand, int threads) {
    const Value *x = op->operands[operand];
    if (!is_tile(x)) return NULL;
    if (has_product(op) && operand < 2) return product_of(op)->factors[operand].layout;
    if (op->code == OP_REMAP && is_scalar(op_result(op)))
        return layout_replicated(context, x->shape.rank, threads);
    const Layout *layout = governing_layout(op, operand);
    if (!layout) return NULL;
    if (op->code == OP_REMAP) return layout_rename(context, layout, x->shape.rank, op->source_axis);
    bool broadcasts = op->code == OP_MAP || has_access(op) || has_product(op);
    return broadcasts ? layout_for_broadcast(context, layout, &op_result(op)->shape, x) : layout;
}

static bool covers(const Layout *layout, const Value *value) {
    const Op *op = value->origin == ORIGIN_RESULT && has_access(value->op) ? value->op : NULL;
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (layout_coverage(layout, axis) < (op ? access_of(op)->cover[axis] : extent_of(value, axis)))
            return false;
    return true;
}

// A large access refuses a layout in which a warp would use only a sliver of each sector.
static bool suits(const Assigner *a, const Layout *layout, const Value *value) {
    if (!covers(layout, value)) return false;
    const Op *op = value->origin == ORIGIN_RESULT ? value->op : NULL;
    if (!op || !has_access(op) || buffer_of(access_source(op)) ||
        element_capacity(&value->shape) <= SMALL_LOAD / 4)
        return true;
    int axis = access_of(op)->inner_axis, bits = element_bits(access_source(op));
    // Stored one element at a time from a product's layout, each sector would be written in many parts.
    if (axis >= 0 && is_step(op, &step_store) && access_of(op)->width == 1 && bits < 32 && a->has_products &&
        a->s->ambition == AMBITION_FULL && layout_run(layout, axis, 1) > 1 &&
        extent_of(value, axis) >= 2 * a->s->lanes)
        return false;
    return axis < 0 ||
           layout_run(layout, axis, a->s->lanes) >= min_i64(SECTOR_BITS / bits, extent_of(value, axis));
}

static void offer(Assigner *a, Value *value, const Layout *layout) {
    if (!layout || !is_tile(value) || value->layout || map_get(&a->free, value) ||
        defined_by(value, OP_REDUCE))
        return;
    if (!suits(a, layout, value)) return;
    value->layout = layout;
    PUSH(a->s->context, a->pending, value);
}

static void offer_to_operands(Assigner *a, const Op *op) {
    for (int i = 0; i < op->operand_count; i++)
        if (!has_product(op) || i == 2)
            offer(a, op->operands[i], operand_layout(a->s->context, op, i, a->role->threads));
}

static void offer_to_carried(Assigner *a, const Op *op, int index, const Layout *layout) {
    offer(a, op->results[index], layout);
    if (op->code == OP_LOOP) offer(a, op_body(op)->arguments[index], layout);
    for (int i = 0; i < op->block_count; i++) offer(a, block_yield(op->blocks[i])->operands[index], layout);
    if (op->code == OP_LOOP) offer(a, op->operands[index], layout);
}

static void offer_to_user(Assigner *a, Op *op, int operand) {
    Context *context = a->s->context;
    const Value *x = op->operands[operand];
    if (op->code == OP_YIELD || op->code == OP_LOOP) {
        offer_to_carried(a, op->code == OP_LOOP ? op : op_parent(op), operand, x->layout);
    } else if (op->code == OP_REMAP) {
        int new_axis[MAX_RANK];
        for (int axis = 0; axis < MAX_RANK; axis++) new_axis[axis] = REPLICATED;
        for (int axis = 0; axis < op_result(op)->shape.rank; axis++)
            if (op->source_axis[axis] >= 0) new_axis[op->source_axis[axis]] = axis;
        offer(a, op_result(op), layout_rename(context, x->layout, op_result(op)->shape.rank, new_axis));
    } else if (op->code == OP_REDUCE) {
        for (int i = 0; i < op->result_count; i++) offer(a, op->operands[i], x->layout);
        for (int i = 0; i < op->result_count && operand == 0; i++) {
            op->results[i]->layout = layout_drop(context, x->layout, op->fold.axes);
            PUSH(context, a->pending, op->results[i]);
        }
    } else if (!has_product(op) && op->result_count && prove_same_shape(&x->shape, &op_result(op)->shape)) {
        for (int i = 0; i < op->result_count; i++) offer(a, op->results[i], x->layout);
    }
}

static void spread(Assigner *a) {
    for (int next = 0; next < a->pending.count; next++) {
        Value *value = a->pending.items[next];
        Op *op = value->origin == ORIGIN_RESULT ? value->op : value->block->parent;
        if (op->code == OP_LOOP || op->code == OP_IF) {
            offer_to_carried(a, op, value->index, value->layout);
        } else if (op->code != OP_REDUCE) {
            for (int i = 0; i < op->result_count; i++) offer(a, op->results[i], value->layout);
            offer_to_operands(a, op);
        }
        const OpList *users = map_get(&a->users, value);
        for (int i = 0; users && i < users->count; i++)
            for (int j = 0; j < users->items[i]->operand_count; j++)
                if (users->items[i]->operands[j] == value) offer_to_user(a, users->items[i], j);
    }
    a->pending.count = 0;
}

static const Access *access_behind(const Value *value) {
    return value->origin == ORIGIN_RESULT && has_access(value->op) ? access_of(value->op) : NULL;
}

// Vectors can be split into single elements, but single elements that lie a vector apart waste their sectors.
static bool needs_neighbouring_lanes(const Value *value) {
    const Access *access = access_behind(value);
    return access->width == 1 && !access->patch.granule && access->inner_axis >= 0 &&
           !buffer_of(access_source(value->op)) && (value->shape.rank > 1 || !is_step(value->op, &step_load));
}

// Larger tiles choose first. Among equals, global memory does, and then the wider vector.
static int64_t seed_priority(const Value *value) {
    const Access *access = access_behind(value);
    int64_t priority = element_capacity(&value->shape) * 256;
    if (!access) return priority;
    if (needs_neighbouring_lanes(value)) return priority + 255;
    if (access->patch.granule) return priority + 64 + access->patch.run * (access->patch.across > 1 ? 8 : 1);
    if (access->inner_axis < 0) return priority;
    return priority + access->width + (buffer_of(access_source(value->op)) ? 0 : 64);
}

static const Layout *layout_of_patches(const Assigner *a, const Access *access, int rank) {
    Layout patch = {.rank = rank};
    if (access->patch.across > 1) layout_add_registers(&patch, access->inner_axis, access->patch.across);
    layout_add_registers(&patch, access->patch.axis, access->patch.run);
    return layout_around(a->s->context, &patch, access->cover, access->patch.axis, a->s->lanes,
                         a->role->threads);
}

// Warps that lay across a fold's axis would have to meet, so they too go along the rows while those last.
static bool is_folded_across(const Assigner *a, const Value *value, int inner) {
    FOR_EACH(op, a->folds)
        if (!((*op)->fold.axes >> inner & 1) && shape_identical(&(*op)->operands[0]->shape, &value->shape))
            return true;
    return false;
}

static void seed(Assigner *a, Value *value) {
    const Access *access = access_behind(value);
    int extents[MAX_RANK], rank = value->shape.rank, inner = rank - 1, threads = a->role->threads;
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++)
        count *= extents[axis] = access ? access->cover[axis] : extent_of(value, axis);
    while (inner > 0 && extents[inner] == 1) inner--;
    if (access && access->inner_axis >= 0) inner = access->inner_axis;
    int64_t width = min_i64(access ? access->width : 4, max_i64(1, next_power_of_two(count) / threads));
    // A copy needs only a cache line of each row from a warp, and fewer rows in a thread save it addresses.
    bool is_copy = access && step_of(value->op)->needs_whole_vectors;
    if (is_copy) width = access->width;
    // Two 4-bit elements share a byte, which one thread must store whole.
    if (access && element_bits(access_source(value->op)) == 4)
        width = max_i64(width, min_i64(access->width, 2));
    bool in_patches = access && !is_copy && access->patch.granule &&
                      next_power_of_two(count) >= (int64_t)threads * access->patch.run * access->patch.across;
    value->layout = in_patches ? layout_of_patches(a, access, rank)
                               : layout_blocked(a->s->context, rank, extents, inner, (int)width,
                                                is_copy                             ? 8
                                                : is_folded_across(a, value, inner) ? threads
                                                                                    : a->s->lanes,
                                                threads);
    PUSH(a->s->context, a->pending, value);
    spread(a);
}

static bool is_cheap(const Assigner *a, const Op *op) {
    bool reloads = is_step(op, &step_load) && access_of(op)->is_read_only && a->role->is_helper;
    if (op->code != OP_MAP && op->code != OP_REMAP && op->code != OP_ARRAY && !is_step(op, &step_index) &&
        !is_step(op, &step_test) && !reloads)
        return false;
    for (int i = 0; i < op->operand_count; i++)
        if (is_tile(op->operands[i]) && !map_get(&a->free, op->operands[i])) return false;
    return true;
}

static void survey(Assigner *a, OpList ops) {
    Context *context = a->s->context;
    FOR_EACH(item, ops) {
        Op *op = *item;
        if (is_fold(op)) PUSH(context, a->folds, op);
        a->has_products |= has_product(op);
        // A fold's layout is its operand's, so that must have one of its own.
        for (int i = 0; is_fold(op) && i < op->result_count; i++) {
            if (!map_get(&a->free, op->operands[i])) continue;
            Builder b = builder_before(a->s->func, op);
            Op *copy = clone_op(&b, op->operands[i]->op, &(Mapping){.func = a->s->func});
            op->operands[i] = op_result(copy);
        }
        if (op->result_count && is_tile(op_result(op)) && !op_result(op)->layout && is_cheap(a, op))
            map_put(context, &a->free, op_result(op), op);
        for (int i = 0; i < op->operand_count; i++) {
            if (!is_tile(op->operands[i])) continue;
            OpList *users = map_get(&a->users, op->operands[i]);
            if (!users) map_put(context, &a->users, op->operands[i], users = NEW(context, OpList));
            PUSH(context, *users, op);
        }
    }
}

static void choose_layouts(Assigner *a, OpList ops) {
    Context *context = a->s->context;
    FOR_EACH(op, ops)
        if ((*op)->result_count && op_result(*op)->layout) PUSH(context, a->pending, op_result(*op));
    spread(a);
    FOR_EACH(op, ops)
        for (int side = 0; side < 2 && has_product(*op); side++)
            offer(a, (*op)->operands[side], product_of(*op)->factors[side].layout);
    spread(a);
    for (;;) {
        Value *best = NULL;
        FOR_EACH(op, ops)
            for (int i = 0; i < (*op)->result_count && (*op)->code != OP_REDUCE; i++) {
                Value *value = (*op)->results[i];
                if (is_tile(value) && !value->layout && !map_get(&a->free, value) &&
                    (!best || seed_priority(value) > seed_priority(best)))
                    best = value;
            }
        if (!best) return;
        seed(a, best);
    }
}

static void satisfy_operands(Assigner *a, Op *op);

static bool can_reload(const Assigner *a, const Value *value, int depth) {
    if (!is_tile(value) || map_get(&a->free, value)) return true;
    const Op *op = value->origin == ORIGIN_RESULT && depth ? value->op : NULL;
    if (!op || element_capacity(&value->shape) > SMALL_LOAD) return false;
    if (op->code != OP_MAP && op->code != OP_REMAP &&
        !(is_step(op, &step_load) && access_of(op)->is_read_only))
        return false;
    for (int i = 0; i < op->operand_count; i++)
        if (!can_reload(a, op->operands[i], depth - 1)) return false;
    return true;
}

static bool is_visible(const Value *value, const Op *user) {
    const Op *outer = user;
    while (outer && outer->parent != value_block(value)) outer = outer->parent ? op_parent(outer) : NULL;
    while (outer && outer != value->op) outer = outer->previous;
    return outer && outer != user;
}

static Value *in_layout(Assigner *a, Value *value, const Layout *layout, Op *user) {
    Func *func = a->s->func;
    if (value->layout && layout_matches(value->layout, layout)) return value;
    ValueList *copies = map_get(&a->copies, value);
    if (!copies) map_put(func->context, &a->copies, value, copies = NEW(func->context, ValueList));
    FOR_EACH(copy, *copies)
        if (layout_matches((*copy)->layout, layout) && is_visible(*copy, user)) return *copy;

    // What costs memory traffic is made beside the original, which may be outside a loop.
    bool is_free = map_get(&a->free, value);
    Block *home = value_block(value);
    Builder b = is_free && !is_step(value->op, &step_load) && !a->role->is_helper ? builder_before(func, user)
                : value->origin == ORIGIN_RESULT ? builder_after(func, value->op)
                                                 : builder_before(func, home->first);
    Value *copy;
    if (can_reload(a, value, 6)) {
        copy = op_result(clone_op(&b, value->op, &(Mapping){.func = func}));
        copy->layout = layout;
        if (is_free) map_put(func->context, &a->free, copy, copy);
        satisfy_operands(a, copy->op);
    } else {
        copy = build_relayout(&b, value, layout);
    }
    PUSH(func->context, *copies, copy);
    return copy;
}

static void satisfy_operands(Assigner *a, Op *op) {
    for (int i = 0; i < op->operand_count; i++) {
        const Layout *layout = operand_layout(a->s->context, op, i, a->role->threads);
        if (layout) op->operands[i] = in_layout(a, op->operands[i], layout, op);
    }
}

// One holder of each element performs an atomic, so the others must be told its result.
static void share_atomic_result(Assigner *a, Op *op, const int *uses) {
    Value *result = op_result(op);
    if (!uses[result->id] || !layout_is_replicated(result->layout)) return;
    Builder b = builder_after(a->s->func, op);
    Value *own = op->results[0] = context_copy(a->s->context, result, sizeof *result);
    own->id = a->s->func->value_count++;
    Op *load = build_relayout(&b, own, own->layout)->op;
    load->results[0] = result;
    result->op = load;
}

void assign_layouts(Schedule *s, Op *role) {
    Assigner a = {.s = s, .role = role_of(role)};
    survey(&a, collect_ops(s->func, op_body(role)));
    OpList ops = collect_ops(s->func, op_body(role));
    const int *uses = count_uses(s->func, op_body(role));
    choose_layouts(&a, ops);
    FOR_EACH(item, ops) {
        Op *op = *item;
        s->context->current = op->location;
        if (has_access(op) && is_scalar(op_result(op)))
            op_result(op)->layout = layout_replicated(s->context, 0, a.role->threads);
        if (op->code == OP_LOOP)
            for (int i = 0; i < op->result_count; i++)
                op_body(op)->arguments[i]->layout = op->results[i]->layout;
        if (!op->result_count || !map_get(&a.free, op_result(op))) satisfy_operands(&a, op);
    }
    FOR_EACH(op, ops)
        if (is_step(*op, &step_atomic)) share_atomic_result(&a, *op, uses);
}
