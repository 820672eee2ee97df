// Saves the passes over a product's accumulator that come before and after its loops.
//
// In the loops' first round the product takes the constant that the accumulator starts from. In their last,
// each register block goes on to the store while it is in L1, and the writes overlap the next block.
// Shallow rounds, such as a convolution's taps, wait in a queue, and a register block then runs through many.
#include "codegen/x86/schedule/products.h"

#include "ir/rewrite.h"
#include "ir/specialize.h"

enum { SHALLOW = 128, CHEAP_STORE = 8 };

bool has_one_round(const Op *loop) {
    Sym *trips = domain_trips(loop->loop.domains[0]);
    return prove_le(trips, sym_int(trips->func, 1));
}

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

static Op *outermost(const Accumulation *accumulation) {
    return accumulation->loops.items[accumulation->loops.count - 1];
}

// Whether the loops do nothing with the sums but pass them inward, in one place.
static bool only_passes_sums(Schedule *schedule, const Accumulation *accumulation, const int *uses) {
    Value *sum = op_body(accumulation->loops.items[0])->arguments[0];
    Buffer *place = owner_of(plan_of(schedule, sum)->buffer);
    FOR_EACH(loop, accumulation->loops) {
        if (sum != op_body(*loop)->arguments[0] || uses[sum->id] != 1 ||
            owner_of(plan_of(schedule, sum)->buffer) != place)
            return false;
        sum = (*loop)->operands[0];
    }
    return true;
}

static void plan_start(Schedule *schedule, Op *dot, const int *uses) {
    Accumulation *accumulation = &step_of(schedule, dot)->accumulation;
    Value *sum = op_body(accumulation->loops.items[0])->arguments[0];
    if (!is_only_in_addend(schedule, dot, sum, uses) ||
        !value_constant(outermost(accumulation)->operands[0], &accumulation->start))
        return;
    accumulation->sum = sum;
    step_of(schedule, outermost(accumulation))->skips_start = true;
}

static bool is_own_copy(Schedule *schedule, Op *dot, Value *value, const int *uses) {
    const Plan *plan = plan_of(schedule, value);
    return plan->buffer && value->origin == ORIGIN_RESULT && value->op->parent == dot->parent &&
           can_be_inline(value->op) && uses[value->id] == 1 && !plan->host;
}

static void plan_queue(Schedule *schedule, Op *dot, const int *uses) {
    enum { FEW_ROUNDS = 8, MOST_DEPTH = 2048 };
    Step *step = step_of(schedule, dot);
    Accumulation *accumulation = &step->accumulation;
    Op *loop = outermost(accumulation);
    Value *left = dot->operands[LEFT], *right = dot->operands[RIGHT];
    int64_t row_bytes = capacity_of(right, 1) * dtype_bytes(right->dtype);
    int64_t depth = min_i64(packing_budget(schedule->func->target) / row_bytes, MOST_DEPTH) & -CACHE_LINE;
    bool is_shallow =
        accumulation->loops.count > 1 || capacity_of(left, 1) <= min_i64(SHALLOW, depth / FEW_ROUNDS);
    if (accumulation->loops.count == 1 && has_one_round(loop)) return;
    if (step->product.form != PRODUCT_BLOCKS || !is_shallow || !depth || step->product.left_stride ||
        dot->operands[ADDEND] != op_body(accumulation->loops.items[0])->arguments[0] ||
        !is_own_copy(schedule, dot, right, uses))
        return;
    bool holds_left = is_own_copy(schedule, dot, left, uses);
    // Other rows must stay where they lie until the loops end. An inline load's do: the grid never writes
    // them.
    if (!holds_left && !is_inline(schedule, left) && value_is_inside(left, loop)) return;
    // An odd count of lines spreads the rounds over the cache's sets.
    int64_t words = round_up(capacity_of(left, 0), schedule->lanes) + ROWS_PAST_QUEUE + 1;
    accumulation->queue = (Queue){depth, (ceil_div(8 * words, CACHE_LINE) | 1) * CACHE_LINE, holds_left};
    step_of(schedule, loop)->queued = dot;
    for (int side = holds_left ? LEFT : RIGHT; side <= RIGHT; side++) {
        step_of(schedule, dot->operands[side]->op)->queued = dot;
        deepen_buffer(schedule, plan_of(schedule, dot->operands[side])->buffer, depth, loop);
    }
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

// A shallow block would spend as long on its way through L1 as on multiplying.
static bool can_skip_buffer(Schedule *schedule, Op *dot) {
    const Step *step = step_of(schedule, dot);
    const Accumulation *accumulation = &step->accumulation;
    bool is_shallow = capacity_of(dot->operands[LEFT], 1) <= SHALLOW;
    FOR_EACH(loop, accumulation->loops) is_shallow &= has_one_round(*loop);
    return accumulation->stored_alone && (is_shallow || accumulation->queue.depth) &&
           step->product.lanes == schedule->lanes &&
           step_of(schedule, accumulation->store)->cost <= CHEAP_STORE;
}

// The last register block may overhang the tile, and with it every buffer that it reads or writes.
static void pad_for_overhang(Value *stored, bool is_pointwise, void *data) {
    (void)is_pointwise;
    const Reads *reads = data;
    Schedule *schedule = reads->schedule;
    int64_t rows = capacity_of(op_result(reads->last), 0), longest = 0;
    Buffer *buffer = plan_of(schedule, stored)->buffer;
    for (int axis = 0; axis < stored->shape.rank; axis++) longest = max_i64(longest, buffer->strides[axis]);
    rows = round_up(rows, step_of(schedule, reads->last)->product.rows) - rows;
    owner_of(buffer)->bytes += round_up(rows * longest * dtype_bytes(stored->dtype), CACHE_LINE);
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
        if (last != *dot && only_passes_sums(schedule, &step->accumulation, uses)) {
            plan_start(schedule, *dot, uses);
            plan_queue(schedule, *dot, uses);
        }
        plan_epilogue(schedule, *dot, last);
        if (step->product.form != PRODUCT_BLOCKS) continue;
        step->accumulation.skips_buffer = can_skip_buffer(schedule, *dot);
        Reads reads = {.schedule = schedule, .last = *dot};
        visit_reads(schedule, *dot, pad_for_overhang, &reads);
        pad_for_overhang(op_result(*dot), true, &reads);
    }
}
