// Finds the loops whose tiles can stay in registers.
//
// If each element that a loop carries depends only on its own last value, and nothing is written, the loop
// can run to its end for a few vectors, and then again for the next few. That changes the order of its reads,
// so it is done only for a short row, for few trips, or for reads from windows.
#include "codegen/x86/schedule/schedule.h"
#include "ir/specialize.h"
#include "passes/analysis.h"

enum {
    MOST_VECTORS = 16,
    FEW_TRIPS = 16,
    SWEPT_VECTORS = 4,
    MOST_CODE = 512,
    ROWS_AHEAD = 12,
    ROUND_LENGTH = 32
};

typedef struct Survey {
    Schedule *schedule;
    Op *top;
    const Shape *shape;
    ValueSet carried;    // and all that depends on them
    int registers, cost; // for one vector
    int scalar_cost;
} Survey;

static bool is_pointwise(const Op *op) {
    bool keeps_axes = op->code == OP_REMAP && op_result(op)->shape.rank == op->operands[0]->shape.rank;
    for (int axis = 0; keeps_axes && axis < op_result(op)->shape.rank; axis++)
        keeps_axes = op->source_axis[axis] == axis;
    return keeps_axes || op->code == OP_MAP;
}

static bool survey_tile(Survey *survey, Op *op) {
    Schedule *schedule = survey->schedule;
    Value *value = op_result(op);
    if (op_uses_any(schedule->func, op, &survey->carried)) {
        if (!is_pointwise(op)) return false;
        set_add(&survey->carried, value);
    }
    survey->cost += own_cost(op);
    const Buffer *buffer = plan_of(schedule, value)->buffer;
    // What is stored to be turned, or to serve many rows, would be computed again and again.
    return !buffer || (buffer->inner == step_of(schedule, op)->axis &&
                       __builtin_popcount(long_axes_of(&value->shape)) >=
                           __builtin_popcount(long_axes_of(survey->shape)));
}

static bool survey_loop(Survey *survey, Op *loop) {
    if (!loop->result_count || loop->loop.can_stop || !loop->loop.domain_count) return false;
    for (int i = 0; i < loop->result_count; i++) {
        if (!is_tile(loop->results[i]) || !prove_same_shape(&loop->results[i]->shape, survey->shape))
            return false;
        set_add(&survey->carried, op_body(loop)->arguments[i]);
        set_add(&survey->carried, loop->results[i]);
    }
    survey->registers = (int)max_i64(survey->registers, loop->result_count);
    FOR_EACH_OP(op, op_body(loop)) {
        if (op->code == OP_YIELD || op->code == OP_CONST || op->code == OP_INDEX) continue;
        if (op->code == OP_LOOP) {
            if (!survey_loop(survey, op)) return false;
        } else if (!can_be_inline(op) ||
                   (op->code == OP_GATHER && value_is_inside(access_source(op), survey->top))) {
            return false;
        } else if (!is_tile(op_result(op))) {
            survey->scalar_cost += own_cost(op);
        } else if (!survey_tile(survey, op)) {
            return false;
        }
    }
    return true;
}

// The count of vectors in a row, if that is small and the same in every iteration; or 0. Each count is a
// variant, so `unit` may rule out all but round lengths.
static int exact_vectors(Schedule *schedule, Sym *length, int unit) {
    const Atom *atom = sym_as_atom(sym_simplify(length));
    int64_t most = (int64_t)MOST_VECTORS * schedule->lanes, vectors;
    if (atom && atom->kind == ATOM_VALUE && atom->value->origin == ORIGIN_SPAN) {
        const Domain *domain = atom->value->domain;
        length = sym_sub(domain->high, domain->low);
        if (domain->size <= most && assume_multiple(length, domain->size))
            return (int)ceil_div(domain->size, schedule->lanes);
        most = min_i64(most, domain->size);
    }
    bool is_known = assume_at_most(length, most) && assume_at_least(length, 1) &&
                    assume_multiple(length, unit) &&
                    assume_exact(sym_ceil_div(length, sym_int(schedule->func, schedule->lanes)), &vectors);
    if (is_known) assume_multiple(length, schedule->lanes);
    return is_known ? (int)vectors : 0;
}

static int free_registers(const Schedule *schedule) {
    return schedule->func->target->features & FEATURE_AVX512 ? 24 : 12;
}

static bool has_few_trips(Func *func, Op *top) {
    Sym *trips = domain_trips(top->loop.domains[0]);
    OpList ops = collect_ops(func, op_body(top));
    FOR_EACH(op, ops)
        if ((*op)->code == OP_LOOP) trips = sym_mul(trips, domain_trips((*op)->loop.domains[0]));
    return assume_at_most(trips, FEW_TRIPS);
}

// Such a loop stays in L1 however long it runs, and may run past the end of a row.
static bool reads_only_windows(Schedule *schedule, Op *top, int axis) {
    OpList ops = collect_ops(schedule->func, op_body(top));
    const Shape *shape = &op_result(top)->shape;
    bool has_taps = false;
    FOR_EACH(item, ops) {
        Op *op = *item;
        if (is_access(op) && is_tile(op_result(op))) {
            if (!shape_identical(&op->access.shape, shape) ||
                !is_free_tap(schedule, op, axis, schedule->lanes))
                return false;
            has_taps = true;
        }
        for (int i = 0; i < op->operand_count; i++)
            if (is_inline(schedule, op->operands[i]) && !value_is_inside(op->operands[i], top) &&
                plan_of(schedule, op->operands[i])->has_access)
                return false;
    }
    return has_taps;
}

static Value *clone_inside(Builder *b, Op *loop, Value *value, Mapping *mapping) {
    if (value->origin != ORIGIN_RESULT || value->op->parent != op_body(loop) ||
        mapped_value(mapping, value) != value)
        return mapped_value(mapping, value);
    ValueList inputs = op_inputs(b->func, value->op);
    FOR_EACH(input, inputs) clone_inside(b, loop, *input, mapping);
    return op_result(clone_op(b, value->op, mapping));
}

// Hardware cannot foresee rows that a list of indices picks. Each such load is copied for a later trip, in
// the IR, so that the prover decides afresh which of its indices to check.
static void fetch_picked_rows(Schedule *schedule, Op *loop) {
    Func *func = schedule->func;
    const Domain *domain = loop->loop.domains[0];
    ValueSet moving = {.context = func->context}, picked = moving;
    set_add(&moving, domain->position);
    OpList rows = {0};
    FOR_EACH_OP(op, op_body(loop)) {
        if (op->code == OP_LOOP) return;
        if (!op->result_count || !op_uses_any(func, op, &moving)) continue;
        set_add(&moving, op_result(op));
        bool is_picked = op_uses_any(func, op, &picked);
        if (op->code == OP_LOAD && is_picked &&
            prove_same_shape(&op->access.shape, &op_result(loop)->shape) &&
            access_pattern(schedule, op, step_of(schedule, loop)->axis, schedule->lanes)
                ->offset.is_contiguous)
            PUSH(func->context, rows, op);
        else if (is_scalar(op_result(op)) && (is_picked || op->code == OP_LOAD))
            set_add(&picked, op_result(op));
    }
    if (!rows.count || !domain->step) return;
    Builder b = builder_before(func, block_yield(op_body(loop)));
    Mapping mapping = {.func = func};
    mapping_set(&mapping, domain->position,
                build_binary(&b, FN_ADD, domain->position,
                             build_index(&b, sym_scale(domain->step, ceil_div(ROWS_AHEAD, rows.count)))));
    FOR_EACH(row, rows)
        PUSH(func->context, step_of(schedule, loop)->held.fetched,
             clone_inside(&b, loop, op_result(*row), &mapping)->op);
}

static bool try_to_hold(Schedule *schedule, Op *loop) {
    if (!loop->result_count || !is_tile(op_result(loop))) return false;
    Survey survey = {schedule, loop, &op_result(loop)->shape, .carried.context = schedule->func->context};
    int axis = plan_of(schedule, op_result(loop))->buffer->inner;
    if (axis == NO_AXIS || !survey_loop(&survey, loop)) return false;
    int room = free_registers(schedule) / survey.registers;
    if (!room) return false;
    Sym *length = survey.shape->lengths[axis];
    bool is_one_row = long_axes_of(survey.shape) == 1u << axis;
    int vectors = is_one_row ? exact_vectors(schedule, length, 1) : 0;
    if (vectors * survey.cost > MOST_CODE) vectors = 0;
    bool is_short =
        vectors || (is_one_row && sym_capacity(length) <= (int64_t)MOST_VECTORS * schedule->lanes);
    if (!vectors && SWEPT_VECTORS * survey.cost > MOST_CODE) return false;
    bool reads_only_taps = reads_only_windows(schedule, loop, axis);
    if (!is_short &&
        (survey.scalar_cost > 2 * SWEPT_VECTORS || !(reads_only_taps || has_few_trips(schedule->func, loop))))
        return false;
    Step *step = step_of(schedule, loop);
    step->axis = axis;
    step->unroll = (int)(vectors ? ceil_div(vectors, ceil_div(vectors, room))
                                 : min_i64(SWEPT_VECTORS, 1 << floor_log2(room)));
    step->held = (HeldLoop){.is_held = true, .vectors = vectors};
    if (reads_only_taps && !vectors) {
        int64_t row = ceil_div(sym_capacity(length), schedule->lanes);
        if (row > MOST_VECTORS) step->unroll = (int)min_i64(2L * SWEPT_VECTORS, 1 << floor_log2(room));
        step->unroll = (int)gcd_i64(step->unroll, row);
        step->held.overruns = true;
        int across = step->held.across = last_axis(long_axes_of(survey.shape) & ~(1u << axis));
        int64_t chains = min_i64(min_i64(2L * SWEPT_VECTORS, room), MOST_CODE / max_i64(survey.cost, 1));
        if (across != NO_AXIS)
            step->held.rows =
                (int)min_i64(chains / step->unroll, sym_capacity(survey.shape->lengths[across]));
    }
    step->skips_start = true;
    for (int i = 0; i < loop->result_count; i++)
        step->skips_start &= value_constant(loop->operands[i], &(Scalar){0});
    if (is_short) fetch_picked_rows(schedule, loop);
    return true;
}

// A reduction down columns is such a loop too, if it finishes each row of its result before the next.
static void try_to_hold_reduction(Schedule *schedule, Op *reduce) {
    Step *step = step_of(schedule, reduce);
    if (step->axis == NO_AXIS || has_axis(reduce->fold.axes, step->axis)) return;
    const Shape *shape = loop_shape(reduce);
    unsigned outer = long_axes_of(shape) & ~(1u << step->axis), folded = outer & reduce->fold.axes;
    if (!folded || last_axis(outer & ~folded) > __builtin_ctz(folded)) return;
    // Through memory, each sum of a row this short would wait for its own last store.
    bool is_narrow = capacity_of(reduce->operands[0], step->axis) <= ROUND_LENGTH;
    int vectors = exact_vectors(schedule, shape->lengths[step->axis], is_narrow ? 1 : ROUND_LENGTH);
    if (vectors * reduce->result_count <= free_registers(schedule) && vectors * step->cost <= MOST_CODE / 4)
        step->held = (HeldLoop){.is_held = vectors > 0, .vectors = vectors};
    if (step->held.is_held) step->unroll = vectors;
}

void hold_loops(Schedule *schedule, Block *block) {
    FOR_EACH_OP(op, block) {
        if (op->code == OP_REDUCE) try_to_hold_reduction(schedule, op);
        if (op->code == OP_LOOP && try_to_hold(schedule, op)) continue;
        for (int i = 0; (op->code == OP_LOOP || op->code == OP_IF) && i < op->block_count; i++)
            hold_loops(schedule, op->blocks[i]);
    }
}
