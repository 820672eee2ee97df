#include "runtime/print_record.h"

#include "support/format_tile.h"

typedef struct Reading {
    const Frame *frame;
    const uint64_t *record;
    size_t available, size;
    Text line;
} Reading;

static void format_record(void *data) {
    Reading *reading = data;
    const Plan *plan = reading->frame->plan;
    const PlanPrint *print = PLAN_ITEMS(plan, PlanPrint, plan->prints) + reading->record[0];
    const PlanPrintOperand *operands = PLAN_ITEMS(plan, PlanPrintOperand, print->operands);
    size_t at = 1;
    for (uint32_t i = 0; i < print->operands.count; i++) {
        const uint64_t *lengths = reading->record + at;
        size_t count = 1;
        at += operands[i].rank;
        if (at > reading->available) return;
        for (int axis = 0; axis < operands[i].rank; axis++)
            if (__builtin_mul_overflow(count, lengths[axis], &count)) return;
        if (count > reading->available - at) return;
        text_printf(&reading->line, "%s", plan_string(plan, operands[i].before));
        format_tile(&reading->line, operands[i].dtype, operands[i].rank, (const int64_t *)lengths,
                    reading->record + at);
        at += count;
    }
    text_printf(&reading->line, "%s", plan_string(plan, print->end));
    reading->size = at;
}

size_t print_record(const Frame *frame, const uint64_t *record, size_t available) {
    const Request *request = frame->request;
    if (!request->print || record[0] >= frame->plan->prints.count) return 0;
    Reading reading = {frame, record, available, 0, {.context = context_create()}};
    if (reading.line.context && context_run(reading.line.context, format_record, &reading) && reading.size)
        request->print(text_string(&reading.line), request->print_data);
    context_destroy(reading.line.context);
    return reading.size;
}
