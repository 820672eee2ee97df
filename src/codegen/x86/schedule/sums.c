// Keeps an f32 sum from taking too many terms one after another. Terms that are nearly equal all round one
// way, so the error grows with their count, and a variance would take the mean's error for spread.
#include "codegen/x86/schedule/schedule.h"

#include "ir/rewrite.h"

enum { LONG_CHAIN = 1024, LONG_SUM = 8192 };

// Whether something is taken from each of its terms. No mean can dwarf the spread of 16-bit floats.
static bool may_centre(const Op *sum) {
    Value *terms = sum->operands[0];
    Op *widening = defined_by_fn(terms, FN_CONVERT);
    if (widening && dtype_bits(widening->operands[0]->dtype) < 32) return false;
    for (const Op *op = sum->next; op; op = op->next)
        if (op->code == OP_MAP && op->map.fn == FN_SUB && op->operands[0] == terms) return true;
    return false;
}

static void add_as_doubles(Schedule *schedule, Op *sum) {
    Value *total = op_result(sum);
    Builder before = builder_before(schedule->func, sum), after = builder_after(schedule->func, sum);
    sum->operands[0] = build_convert(&before, sum->operands[0], DT_F64);
    plan_inline(schedule, sum->operands[0]);
    total->dtype = DT_F64;
    Value *rounded = build_convert(&after, total, DT_F32);
    replace_uses(schedule->func, total, rounded);
    rounded->op->operands[0] = total;
    plan_of(schedule, rounded)->is_stored = true;
}

Op *shorten_sum(Schedule *schedule, Op *fold) {
    if (fold->code != OP_REDUCE || fold->fold.combine != COMBINE_SUM || op_result(fold)->dtype != DT_F32)
        return NULL;
    Step *step = step_of(schedule, fold);
    int64_t rows = 1, along = 1;
    for (int axis = 0; axis < loop_shape(fold)->rank; axis++)
        if (has_axis(fold->fold.axes, axis))
            *(axis == step->axis ? &along : &rows) *= capacity_of(fold->operands[0], axis);
    bool centres = may_centre(fold);
    if (rows > (centres ? RUN_STEPS : LONG_CHAIN)) {
        add_as_doubles(schedule, fold);
        return fold->next;
    }
    step->adds_in_runs = rows * along > (centres ? RUN_STEPS * step->unroll * schedule->lanes : LONG_SUM);
    return NULL;
}
