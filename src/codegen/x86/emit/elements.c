// Evaluates a tile at a point, and remembers each result for as long as its loop is open.
#include "codegen/x86/emit/generator.h"

Point scalar_point(const Point *point) {
    Point scalar = *point;
    scalar.axis = NO_AXIS, scalar.lanes = 0, scalar.mask = NULL;
    return scalar;
}

Point remap_point(const Op *remap, const Point *point) {
    Point inner = {.axis = point->axis == NO_AXIS ? NO_AXIS : remap->source_axis[point->axis],
                   .lanes = point->lanes,
                   .mask = point->mask};
    for (int axis = 0; axis < op_result(remap)->shape.rank; axis++)
        if (remap->source_axis[axis] >= 0) inner.at[remap->source_axis[axis]] = point->at[axis];
    return inner;
}

Point own_point(Generator *g, Value *value, const Point *point) {
    unsigned long_axes = plan_of(g->schedule, value)->long_axes;
    Point own = has_axis(long_axes, point->axis) ? *point : scalar_point(point);
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (!has_axis(long_axes, axis)) own.at[axis] = axis < value->shape.rank ? emit_i64(g->e, 0) : NULL;
    return own;
}

Point leaf_point(Generator *g, Op *op, const Point *point, const Value *leaf) {
    Point inner = op->code == OP_REMAP ? remap_point(op, point) : *point;
    int i = 0;
    while (!depends_on(g->schedule, op->operands[i], leaf)) i++;
    inner = own_point(g, op->operands[i], &inner);
    return op->operands[i] == leaf ? inner : leaf_point(g, op->operands[i]->op, &inner, leaf);
}

static Reg recall(const Generator *g, const Value *value, const Point *point) {
    for (int i = g->known.count - 1; i >= 0; i--) {
        const KnownElement *known = &g->known.items[i];
        bool same = known->value == value && known->point.axis == point->axis &&
                    known->point.lanes == point->lanes && known->point.mask == point->mask;
        for (int axis = 0; same && axis < value->shape.rank; axis++)
            same = known->point.at[axis] == point->at[axis];
        if (same) return known->reg;
    }
    return NULL;
}

Reg lane_numbers(Generator *g, Type element, int lanes) {
    uint64_t numbers[MAX_LANES];
    for (int lane = 0; lane < lanes; lane++) numbers[lane] = (uint64_t)lane;
    return emit_lanes(g->e, type_vector(g->e, element, lanes), numbers);
}

Reg lanes_below(Generator *g, Reg count, int lanes) {
    Emitter *e = g->e;
    Type type = type_int(e, (int)clamp_i64(32L * g->schedule->lanes / lanes, 8, 32));
    Reg clamped = emit_trunc(e, emit_smin(e, count, emit_i64(e, lanes)), type);
    return emit_compare(e, CMP_LT, lane_numbers(g, type, lanes), clamped);
}

static Reg compute_map(Generator *g, Op *op, const Point *point) {
    Reg result = emit_lookup(g, op, point);
    if (!result) result = emit_shortcut(g, op, point);
    if (result) return result;
    FnCall call = {op->map.fn,
                   op_result(op)->dtype,
                   op->operands[op->operand_count - 1]->dtype,
                   op->map.approximate,
                   {0}};
    for (int i = 0; i < op->operand_count; i++) call.arguments[i] = element(g, op->operands[i], point);
    return emit_fn(&g->math, call);
}

Reg compute_element(Generator *g, Op *op, const Point *point) {
    switch (op->code) {
    case OP_CONST: return emit_scalar(g->e, op_result(op)->dtype, op->constant);
    case OP_INDEX: return sym_reg(g, op->sym);
    case OP_IOTA:
        return point->lanes ? emit_add(g->e, point->at[0], lane_numbers(g, type_int(g->e, 64), point->lanes))
                            : point->at[0];
    case OP_LOAD:
    case OP_GATHER: return emit_read(g, op, point);
    case OP_REMAP: {
        Point inner = remap_point(op, point);
        return element(g, op->operands[0], &inner);
    }
    case OP_MAP: return compute_map(g, op, point);
    default: internal_error(g->func->context, "the CPU back end cannot compile %s", op_name(op));
    }
}

static bool is_in_held_loop(const Generator *g, const Value *value) {
    return g->held && value_is_inside(value, g->held);
}

static bool is_computed_here(Generator *g, Value *value) {
    const Plan *plan = plan_of(g->schedule, value);
    if (is_in_held_loop(g, value)) return value->origin == ORIGIN_RESULT && value->op->code != OP_LOOP;
    return !plan->is_stored || plan->host == g->root;
}

void give_element(Generator *g, Value *value, const Point *point, Reg reg) {
    PUSH(g->func->context, g->known, (KnownElement){value, own_point(g, value, point), reg});
}

Reg element(Generator *g, Value *value, const Point *point) {
    if (!is_tile(value)) return reg_of(g, value);
    if (value == g->table_key)
        return emit_from_memory(g->e, value->dtype, lane_numbers(g, type_int(g->e, 8), point->lanes));
    Point own = own_point(g, value, point);
    Reg reg = g->table_key && plan_of(g->schedule, value)->has_nibbles ? NULL : recall(g, value, &own);
    if (reg) return reg;
    if (is_computed_here(g, value)) {
        reg = compute_element(g, value->op, &own);
        give_element(g, value, &own, reg);
        return reg;
    }
    reg = read_buffer(g, buffer_of(g, value), &own);
    const Accumulation *accumulation = &step_of(g->schedule, g->root)->accumulation;
    if (value == accumulation->sum)
        reg = choose_whole(g, emit_not(g->e, g->is_fresh), reg,
                           emit_scalar(g->e, value->dtype, accumulation->start));
    PUSH(g->func->context, g->known, (KnownElement){value, own, reg});
    return reg;
}

Reg element_vector(Generator *g, Value *value, const Point *point) {
    return emit_splat(g->e, element(g, value, point), point->lanes);
}

// The root's own work may not ask for them at each point: a comparison of indices needs only the first lane.
void fill_guests(Generator *g, const Point *point) {
    FOR_EACH(guest, step_of(g->schedule, g->root)->guests) {
        Value *value = op_result(*guest);
        Point own = own_point(g, value, point);
        if (!plan_of(g->schedule, value)->is_transient)
            write_buffer(g, buffer_of(g, value), &own, element(g, value, &own));
    }
}

static void hoist_under(Generator *g, Value *value, const Point *point) {
    if (!is_tile(value)) return;
    Point own = own_point(g, value, point);
    if (own.axis == NO_AXIS) {
        element(g, value, &own);
        return;
    }
    // One visit is enough. A tile that is also read along another axis just keeps that work in the loop.
    Plan *plan = plan_of(g->schedule, value);
    if (plan->visit == g->schedule->visit || !is_computed_here(g, value)) return;
    plan->visit = g->schedule->visit;
    Op *op = value->op;
    if (op->code == OP_REMAP) own = remap_point(op, &own);
    for (int i = is_access(op); i < op->operand_count; i++) hoist_under(g, op->operands[i], &own);
    note_edges(g, op, &own);
}

void hoist_elements(Generator *g, Value *value, const Point *point) {
    g->schedule->visit += 2;
    if (point->axis != NO_AXIS && has_axis(plan_of(g->schedule, value)->long_axes, point->axis))
        hoist_under(g, value, point);
}
