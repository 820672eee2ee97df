// Saves the passes over a product's accumulator that come before and after its loops.
//
// In the loops' first round the product takes the constant that the accumulator starts from. In their last,
// each register block goes on to the store while it is in L1, and the writes overlap the next block.
#include "codegen/x86/schedule/schedule.h"

#include "ir/rewrite.h"
#include "ir/specialize.h"

// The loop that `op` ends each round of, if it carries only op's result and surely runs.
static Op *loop_ended_by(Schedule *schedule, Op *op) {
    Op *loop = op_parent(op), *yield = block_yield(op->parent);
    if (loop->code != OP_LOOP || loop->result_count != 1 || loop->loop.can_stop || !loop->loop.domain_count ||
        yield->operands[0] != op_result(op))
        return NULL;
    for (Op *later = op->next; later != yield; later = later->next)
        if (is_root(schedule, later)) return NULL;
    Buffer *carried = owner_of(plan_of(schedule, op_result(loop))->buffer);
    bool is_in_place = carried == owner_of(plan_of(schedule, op_result(op))->buffer);
    return is_in_place && assume_at_least(domain_trips(loop->loop.domains[0]), 1) ? loop : NULL;
}

static bool is_only_in_addend(Schedule *schedule, Op *dot, Value *sum, const int *uses) {
    Value *addend = dot->operands[ADDEND];
    bool is_term = is_inline(schedule, addend) && defined_by(addend, OP_MAP) && uses[addend->id] == 1 &&
                   addend->op->operands[0] == sum;
    return uses[sum->id] == 1 && (addend == sum || is_term);
}

static void plan_start(Schedule *schedule, Op *dot, const int *uses) {
    Accumulation *accumulation = &step_of(schedule, dot)->accumulation;
    Value *sum = op_body(accumulation->loops.items[0])->arguments[0], *start = sum;
    Buffer *place = owner_of(plan_of(schedule, sum)->buffer);
    Scalar constant;
    if (!is_only_in_addend(schedule, dot, sum, uses)) return;
    FOR_EACH(loop, accumulation->loops) {
        if (start != op_body(*loop)->arguments[0] || uses[start->id] != 1 ||
            owner_of(plan_of(schedule, start)->buffer) != place)
            return;
        start = (*loop)->operands[0];
    }
    if (!value_constant(start, &constant)) return;
    accumulation->sum = sum;
    accumulation->start = constant;
    step_of(schedule, accumulation->loops.items[accumulation->loops.count - 1])->skips_start = true;
}

typedef struct Reads {
    Schedule *schedule;
    Op *last, *store;
    bool has_sum, is_early;
} Reads;

static void check_read(Value *stored, bool is_pointwise, void *data) {
    Reads *reads = data;
    const Plan *plan = plan_of(reads->schedule, stored);
    if (stored == op_result(reads->last)) {
        reads->has_sum = true;
        reads->is_early &= is_pointwise;
    } else if (plan->host == reads->store) {
        reads->is_early &= plan->is_transient;
    }
}

static bool is_scalar_arithmetic(const Op *op) {
    return (op->code == OP_CONST || op->code == OP_INDEX || op->code == OP_MAP) && is_scalar(op_result(op));
}

// `last` is the outermost loop, or else the product.
static void plan_epilogue(Schedule *schedule, Op *dot, Op *last) {
    const Product *product = &step_of(schedule, dot)->product;
    Op *store = last->next;
    while (store->next && (!is_root(schedule, store) || is_scalar_arithmetic(store))) store = store->next;
    if (store->code != OP_STORE || step_of(schedule, store)->axis != 1 || step_of(schedule, store)->scan ||
        !prove_same_shape(loop_shape(store), loop_shape(dot)) ||
        (product->columns * product->lanes) % schedule->lanes)
        return;
    Reads reads = {schedule, last, store, false, true};
    visit_reads(schedule, store, check_read, &reads);
    if (!reads.has_sum || !reads.is_early) return;
    for (Op *op = last->next, *next; op != store; op = next) {
        next = op->next;
        if (!is_scalar_arithmetic(op)) continue;
        op_remove(op);
        op_insert(op, last->parent, last);
    }
    step_of(schedule, dot)->accumulation.store = store;
    step_of(schedule, store)->product_before = dot;
    if (!plan_of(schedule, op_result(last))->has_many_readers)
        step_of(schedule, dot)->accumulation.stored_alone = op_result(last);
}

void plan_accumulators(Schedule *schedule) {
    OpList ops = collect_ops(schedule->func, op_body(schedule->grid));
    const int *uses = count_uses(schedule->func, op_body(schedule->grid));
    FOR_EACH(dot, ops) {
        Step *step = step_of(schedule, *dot);
        if ((*dot)->code != OP_DOT || !is_packed(&step->product)) continue;
        Op *last = *dot;
        for (Op *loop; (loop = loop_ended_by(schedule, last)); last = loop)
            PUSH(schedule->func->context, step->accumulation.loops, loop);
        if (last != *dot) plan_start(schedule, *dot, uses);
        plan_epilogue(schedule, *dot, last);
    }
}
