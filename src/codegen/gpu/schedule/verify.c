// Checks that each thread holds what each step will ask of it.
#include "codegen/gpu/schedule/schedule.h"
#include "ir/print.h"

#include <string.h>

static void expect(Schedule *s, Op *op, bool holds, const char *what) {
    if (holds) return;
    Text text = {.context = s->context};
    print_op(&text, op, &(PrintHooks){layout_print});
    s->context->current = op->location;
    internal_error(s->context, "in the schedule, %s: `%.*s`", what, (int)strcspn(text.data, "\n"), text.data);
}

static void verify_op(Schedule *s, const Role *role, Op *op) {
    expect(s, op, !is_access(op) && op->code != OP_DOT && op->code != OP_ALLOC && op->code != OP_IOTA,
           "an operation was not lowered");
    expect(s, op, !role->is_helper || !(is_step(op, &step_barrier) || is_step(op, &step_buffer)),
           "a helper role exchanges data");
    for (int i = 0; i < op->result_count; i++) {
        const Value *value = op->results[i];
        if (!is_tile(value)) continue;
        expect(s, op, value->layout && layout_thread_count(value->layout) == role->threads,
               "a tile is not spread over its role");
        for (int axis = 0; axis < value->shape.rank; axis++)
            expect(s, op, layout_coverage(value->layout, axis) >= extent_of(value, axis),
                   "a layout does not cover its tile");
    }
    for (int i = 0; i < op->operand_count && (op->code != OP_MACHINE || has_access(op) || has_product(op));
         i++) {
        const Layout *wanted = operand_layout(s->context, op, i, role->threads);
        expect(s, op, !wanted || (op->operands[i]->layout && layout_matches(op->operands[i]->layout, wanted)),
               "an operand has the wrong layout");
    }
}

void verify_schedule(Schedule *s) {
    FOR_EACH_OP(role, op_body(s->grid)) {
        if (role->code == OP_YIELD) continue;
        expect(s, role, is_step(role, &step_role), "an operation has no role");
        OpList ops = collect_ops(s->func, op_body(role));
        FOR_EACH(op, ops) verify_op(s, role_of(role), *op);
    }
}
