// Decides which tiles are stored. An elementwise tile stays inline unless that would repeat real work, or
// would move a load past a write.
#include "codegen/x86/schedule/schedule.h"

enum { MAX_COST = 1000 };

bool can_be_inline(const Op *op) {
    return op->code == OP_MAP || op->code == OP_REMAP || op->code == OP_IOTA || op->code == OP_LOAD ||
           op->code == OP_GATHER;
}

static int count_axes(unsigned axes) { return __builtin_popcount(axes); }

// Sums and products of indices are free: they become address arithmetic.
static int map_cost(const Op *op) {
    Fn fn = op->map.fn;
    Scalar divisor;
    if (fn == FN_BITCAST) return 0;
    if (fn <= FN_MUL) return op_result(op)->dtype != DT_I64;
    if (fn >= FN_FLOOR_DIV && fn <= FN_MOD && !dtype_is_float(op_result(op)->dtype) &&
        value_constant(op->operands[1], &divisor) && is_power_of_two((int64_t)divisor))
        return 0;
    if (fn == FN_CONVERT)
        return dtype_is_float(op_result(op)->dtype) && dtype_bits(op_result(op)->dtype) < 32 ? 3 : 1;
    return fn <= FN_POW || (fn >= FN_SQRT && fn <= FN_ATAN2) ? 10 : 1;
}

int own_cost(const Op *op) { return op->code == OP_MAP ? map_cost(op) : is_access(op); }

void measure_tile(Schedule *schedule, Value *value) {
    Op *op = value->op;
    Plan *plan = plan_of(schedule, value);
    int cost = own_cost(op);
    plan->has_access = is_access(op);
    plan->has_nibbles = op->code == OP_LOAD && dtype_bits(value->dtype) == 4;
    for (int i = is_access(op); i < (is_access(op) ? ACCESS_FIRST_INDEX : op->operand_count); i++) {
        const Plan *operand = plan_of(schedule, op->operands[i]);
        plan->has_nibbles |= operand->has_nibbles;
        plan->has_access |= operand->has_access && is_inline(schedule, op->operands[i]);
        if (count_axes(operand->long_axes) == count_axes(plan->long_axes)) cost += operand->cost;
    }
    plan->cost = (int)min_i64(cost, MAX_COST);
}

static void store_always(Schedule *schedule, Value *value) {
    if (!is_tile(value)) return;
    plan_of(schedule, value)->is_stored = true;
    plan_of(schedule, value)->cost = 1;
}

static bool must_be_stored(Schedule *schedule, Op *op) {
    return !can_be_inline(op) || step_of(schedule, op)->is_kept ||
           (op->code == OP_LOAD && op_writes_tensor(schedule->grid, access_source(op)));
}

static bool is_read_in_inner_loop(const Value *value, const Op *reader) {
    const Op *loop = enclosing_op(reader, OP_LOOP);
    return loop && !value_is_inside(value, loop);
}

static bool is_worth_storing(const Plan *plan, const Value *value) {
    if (value->op->code == OP_REMAP || plan->cost <= CHEAP_COST) return false;
    return plan->has_many_readers || plan->is_repeated || is_read_in_inner_loop(value, plan->reader);
}

// Readers come later than what they read, so going backward meets them all first.
static void note_reads(Schedule *schedule, Op *op) {
    Plan own = {.reader = op};
    if (op->result_count == 1 && is_inline(schedule, op_result(op))) {
        Plan *plan = plan_of(schedule, op_result(op));
        if (!plan->reader) return;
        plan->is_stored = !step_of(schedule, op)->is_remade && is_worth_storing(plan, op_result(op));
        if (!plan->is_stored) own = *plan;
    }
    int axes = can_be_inline(op) || op->code == OP_STORE ? count_axes(long_axes_of(loop_shape(op))) : 0;
    for (int i = 0; i < op->operand_count; i++) {
        Plan *operand = plan_of(schedule, op->operands[i]);
        operand->has_many_readers |=
            own.has_many_readers || (operand->reader && operand->reader != own.reader);
        operand->is_repeated |= own.is_repeated || count_axes(operand->long_axes) < axes;
        operand->reader = own.reader;
    }
}

void choose_homes(Schedule *schedule) {
    OpList ops = collect_ops(schedule->func, op_body(schedule->grid));
    FOR_EACH(place, ops) {
        Op *op = *place;
        if (op->code == OP_GATHER) store_always(schedule, access_source(op));
        for (int i = 0; op->code == OP_LOOP && i < op->result_count; i++)
            store_always(schedule, op_body(op)->arguments[i]);
        for (int i = 0; i < op->result_count; i++) {
            if (must_be_stored(schedule, op))
                store_always(schedule, op->results[i]);
            else if (is_tile(op->results[i]))
                measure_tile(schedule, op->results[i]);
        }
    }
    for (int i = ops.count - 1; i >= 0; i--) note_reads(schedule, ops.items[i]);
}

// Reads

typedef struct ReadWalk {
    Schedule *schedule;
    Op *root;
    ReadVisitor visit;
    void *data;
} ReadWalk;

static bool reads_pointwise(Schedule *schedule, const Op *op, int operand) {
    bool keeps_place = op->code == OP_MAP || (op->code == OP_DOT && operand == 2) ||
                       (op->code == OP_STORE && operand == ACCESS_VALUE) ||
                       (op->code == OP_REDUCE && is_tile(op->operands[operand]));
    if (op->code == OP_REMAP) {
        keeps_place = op_result(op)->shape.rank == op->operands[0]->shape.rank;
        for (int axis = 0; keeps_place && axis < op_result(op)->shape.rank; axis++)
            keeps_place = op->source_axis[axis] == axis || op->source_axis[axis] < 0;
    }
    return keeps_place && plan_of(schedule, op->operands[operand])->long_axes == long_axes_of(loop_shape(op));
}

static void walk_operands(const ReadWalk *walk, Op *op, bool is_pointwise) {
    for (int i = 0; i < op->operand_count; i++) {
        Value *value = op->operands[i];
        if (!is_tile(value)) continue;
        Plan *plan = plan_of(walk->schedule, value);
        bool still_pointwise = is_pointwise && reads_pointwise(walk->schedule, op, i);
        // A second visit adds something only if it is the first that is not pointwise.
        int mark = walk->schedule->visit + !still_pointwise;
        if (plan->visit >= mark) continue;
        plan->visit = mark;
        if (plan->is_stored) walk->visit(value, still_pointwise, walk->data);
        // The product itself may read what a fallback copies.
        bool is_fallback = value->origin == ORIGIN_RESULT && step_of(walk->schedule, value->op)->is_fallback;
        if (!plan->is_stored || plan->host == walk->root || is_fallback)
            walk_operands(walk, value->op, still_pointwise);
    }
}

void visit_reads(Schedule *schedule, Op *root, ReadVisitor visit, void *data) {
    schedule->visit += 2;
    const ReadWalk walk = {schedule, root, visit, data};
    FOR_EACH(store, step_of(schedule, root)->followers) walk_operands(&walk, *store, true);
    walk_operands(&walk, root, true);
}
