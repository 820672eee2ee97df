// The order of the scheduling steps, the side tables that they fill, and the schedule as text.
#include "codegen/x86/schedule/schedule.h"

#include "ir/print.h"
#include "ir/rewrite.h"

Schedule *schedule_grid(Func *func, Op *grid) {
    Schedule *schedule = NEW(func->context, Schedule);
    *schedule = (Schedule){.func = func, .grid = grid, .lanes = func->target->lanes};
    assume_unit_strides(func, grid);
    assume_ranges(func, grid);
    rewrite_grid(schedule);
    remove_dead_code(func, op_body(grid));
    choose_homes(schedule);
    choose_axes(schedule, op_body(grid));
    share_loops(schedule);
    hold_loops(schedule, op_body(grid));
    share_buffers(schedule);
    plan_accumulators(schedule);
    place_buffers(schedule);
    plan_traffic(schedule);
    return schedule;
}

unsigned long_axes_of(const Shape *shape) {
    unsigned axes = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        axes |= (unsigned)(sym_capacity(shape->lengths[axis]) > 1) << axis;
    return axes;
}

Plan *plan_of(Schedule *schedule, Value *value) {
    Plan *plan = map_get(&schedule->plans, value);
    if (plan) return plan;
    plan = NEW(schedule->func->context, Plan);
    *plan = (Plan){.long_axes = is_tile(value) ? long_axes_of(&value->shape) : 0, .good_axes = ~0u};
    map_put(schedule->func->context, &schedule->plans, value, plan);
    return plan;
}

Step *step_of(Schedule *schedule, Op *op) {
    Step *step = map_get(&schedule->steps, op);
    if (step) return step;
    step = NEW(schedule->func->context, Step);
    *step = (Step){.axis = NO_AXIS, .unroll = 1, .woven = 1};
    map_put(schedule->func->context, &schedule->steps, op, step);
    return step;
}

bool is_inline(Schedule *schedule, Value *value) {
    return is_tile(value) && !plan_of(schedule, value)->is_stored;
}

bool is_root(Schedule *schedule, Op *op) {
    if (op->code == OP_STORE) return !step_of(schedule, op)->leader;
    if (op->result_count != 1 || !is_tile(op_result(op))) return true;
    const Plan *plan = plan_of(schedule, op_result(op));
    return plan->is_stored && !plan->host && op->code != OP_ARRAY;
}

const Shape *loop_shape(const Op *root) {
    if (is_access(root)) return &root->access.shape;
    return root->code == OP_REDUCE ? &root->operands[0]->shape : &op_result(root)->shape;
}

static double element_count(const Shape *shape) {
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++) count *= (double)sym_capacity(shape->lengths[axis]);
    return count;
}

static double root_cycles(Schedule *schedule, Op *op) {
    enum { USUAL_TRIPS = 8, SORT_CYCLES = 16 };
    if (op->code == OP_IF) return (double)estimate_cycles(schedule, op->blocks[0]);
    if (op->code == OP_LOOP) {
        int64_t trips = op->loop.domain_count ? sym_capacity(domain_trips(op->loop.domains[0])) : USUAL_TRIPS;
        return (double)min_i64(trips, USUAL_TRIPS) * (double)estimate_cycles(schedule, op_body(op));
    }
    if (!op->result_count && op->code != OP_STORE) return 0;
    if (op->code == OP_ALLOC) return 0;
    double work = 1;
    for (int i = 0; i < op->operand_count; i++) work += plan_of(schedule, op->operands[i])->cost / 2.0;
    if (step_of(schedule, op)->guests.count || step_of(schedule, op)->followers.count)
        work = 1 + step_of(schedule, op)->cost / 2.0;
    if (op->code == OP_SORT) work = SORT_CYCLES;
    if (op->code == OP_DOT) work = (double)capacity_of(op->operands[0], 1) / 2;
    return work * element_count(loop_shape(op)) /
           (step_of(schedule, op)->axis == NO_AXIS ? 1 : schedule->lanes);
}

int64_t estimate_cycles(Schedule *schedule, Block *block) {
    double cycles = 1;
    FOR_EACH_OP(op, block)
        if (is_root(schedule, op)) cycles += root_cycles(schedule, op);
    return cycles < 0x1p40 ? (int64_t)cycles : (int64_t)1 << 40;
}

const char *describe_product(Context *context, const Product *product) {
    static const char *const forms[] = {"packed register blocks", "streamed register blocks",
                                        "inner products", "AMX tiles"};
    static const char *const multipliers[] = {"", ", vdpbf16ps", ", vpmaddwd", ", vpdpbusd"};
    int columns = product->columns * (product->form == PRODUCT_INNER ? 1 : product->lanes);
    return context_format(context, "%s of %dx%d%s%s", forms[product->form], product->rows, columns,
                          product->form == PRODUCT_TILES ? "" : multipliers[product->multiplier],
                          product->has_passes ? ", in passes" : "");
}

static void print_buffer(Text *text, Schedule *schedule, Buffer *buffer) {
    text_printf(text, "; buffer %%%d: %ld bytes at %ld, contiguous along axis %d", buffer->value->id,
                buffer->bytes, owner_of(buffer)->offset, buffer->inner);
    if (buffer->panel) text_printf(text, ", in panels of %d", buffer->panel);
    if (buffer->owner) text_printf(text, ", in place of %%%d", owner_of(buffer)->value->id);
    if (plan_of(schedule, buffer->value)->host) text_printf(text, ", filled by its first reader");
    text_printf(text, "\n");
}

void print_schedule(Text *text, Schedule *schedule) {
    print_op(text, schedule->grid, NULL);
    FOR_EACH(buffer, schedule->buffers)
        if (!plan_of(schedule, (*buffer)->value)->is_transient) print_buffer(text, schedule, *buffer);
    OpList ops = collect_ops(schedule->func, op_body(schedule->grid));
    FOR_EACH(op, ops) {
        const Step *step = step_of(schedule, *op);
        if (step->axis == NO_AXIS || !is_root(schedule, *op)) continue;
        Value *subject = (*op)->result_count ? op_result(*op) : access_value(*op);
        text_printf(text, "; %s %%%d: ", op_name(*op), subject->id);
        if ((*op)->code == OP_DOT)
            text_printf(text, "%s%s\n", describe_product(text->context, &step->product),
                        step->accumulation.queue.depth ? ", several rounds at a time" : "");
        else if (step->product_before)
            text_printf(
                text, "block by block, in the last round of dot %%%d%s\n",
                op_result(step->product_before)->id,
                step_of(schedule, step->product_before)->accumulation.skips_buffer ? ", from registers" : "");
        else if (step->followers.count)
            text_printf(text, "vectors along axis %d, in one loop of %d stores\n", step->axis,
                        step->followers.count + 1);
        else if (step->held.is_held)
            text_printf(text, "in registers, %d vectors along axis %d at a time\n", step->unroll, step->axis);
        else
            text_printf(text, "vectors along axis %d, %d at a time\n", step->axis, step->unroll);
    }
}
