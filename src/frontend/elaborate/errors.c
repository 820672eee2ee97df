// Reports errors, recovers from them, and keeps elaboration within its limits.
#include "frontend/elaborate/elaborator.h"
#include "support/integers.h"

#include <string.h>

enum { LONGEST_SUGGESTION = 40 };

#define FORMAT_MESSAGE(e, format)                                           \
    va_list arguments;                                                      \
    va_start(arguments, format);                                            \
    const char *message = context_vformat((e)->context, format, arguments); \
    va_end(arguments)

static bool is_in_prelude(const Elaborator *e, Location location) {
    return location.source == &e->module->prelude->source;
}

Location blame(Elaborator *e, Location location) {
    Location earlier = e->builder.location;
    if (!is_in_prelude(e, location)) e->builder.location = e->context->current = location;
    return earlier;
}

const char *excerpt(Elaborator *e, Location location) {
    return source_excerpt(e->context, is_in_prelude(e, location) ? e->builder.location : location);
}

// An unrolled loop or a helper that is called twice would repeat its errors.
static bool was_reported(const Elaborator *e, Location location) {
    FOR_EACH(earlier, e->reported)
        if ((*earlier)->location.source == location.source && (*earlier)->location.offset == location.offset)
            return true;
    return false;
}

static void remark_on_caller(Elaborator *e) {
    const Frame *outermost = NULL;
    for (const Frame *frame = e->frame; frame; frame = frame->caller)
        if (frame->call.source && frame->definition && frame->file != e->module->prelude) outermost = frame;
    if (outermost && outermost->call.offset != e->builder.location.offset)
        report(e->context, SEVERITY_REMARK, outermost->call, "in this call of `%s`",
               outermost->definition->name);
}

void reject_silently(Elaborator *e) {
    e->failures++;
    context_abort(e->context);
}

static _Noreturn void raise_error(Elaborator *e, const char *message, const char *fix) {
    if (e->halted || !was_reported(e, e->builder.location)) {
        Diagnostic *diagnostic = report(e->context, SEVERITY_ERROR, e->builder.location, "%s", message);
        diagnostic->fix = fix;
        PUSH(e->context, e->reported, diagnostic);
        remark_on_caller(e);
    }
    e->halted |= e->reported.count >= LIMIT_ERRORS;
    reject_silently(e);
}

void reject(Elaborator *e, const char *format, ...) {
    FORMAT_MESSAGE(e, format);
    raise_error(e, message, NULL);
}

void reject_with_fix(Elaborator *e, const char *fix, const char *format, ...) {
    FORMAT_MESSAGE(e, format);
    raise_error(e, message, fix);
}

void halt(Elaborator *e, const char *format, ...) {
    FORMAT_MESSAGE(e, format);
    e->halted = true;
    raise_error(e, message, NULL);
}

typedef struct Attempt {
    Elaborator *e;
    void (*work)(Elaborator *, const void *);
    const void *data;
    bool finished;
} Attempt;

static void run_attempt(void *data) {
    Attempt *run = data;
    run->work(run->e, run->data);
    run->finished = true;
}

bool attempt(Elaborator *e, void (*work)(Elaborator *, const void *), const void *data) {
    Builder builder = e->builder;
    Frame *frame = e->frame;
    const Condition *condition = e->condition;
    bool in_grid = e->in_grid, in_fold = e->in_fold, frame_in_grid = frame->in_grid;
    int depth = e->depth, call_depth = e->call_depth, failures = e->failures;
    LoopKind loop = frame->loop;
    Attempt run = {e, work, data, false};
    context_run(e->context, run_attempt, &run);
    if (run.finished) return true;
    // What unwinds without passing through `reject` is exhausted memory or an internal error.
    e->halted |= e->failures == failures || e->context->out_of_memory;
    if (e->halted) reject_silently(e);
    e->builder = builder;
    e->frame = frame;
    e->condition = condition;
    e->in_grid = in_grid;
    e->in_fold = in_fold;
    e->depth = depth;
    e->call_depth = call_depth;
    frame->loop = loop;
    frame->in_grid = frame_in_grid;
    return false;
}

void descend(Elaborator *e) {
    if (++e->depth > LIMIT_TOTAL_DEPTH)
        halt(e, "expressions, blocks and calls are nested past the limit of %d", LIMIT_TOTAL_DEPTH);
    if (++e->steps > LIMIT_STEPS)
        halt(e, "after inlining and unrolling, this program passes the limit of %d steps", LIMIT_STEPS);
    if (e->func->value_count > LIMIT_VALUES)
        halt(e, "after inlining and unrolling, this program passes the limit of %d values", LIMIT_VALUES);
}

Object *poison(Elaborator *e, Location location, const char *message, const char *fix) {
    Diagnostic complaint = {.location = location, .message = message, .fix = fix};
    return make_object(
        e, (Object){.kind = OBJECT_POISON,
                    .complaint = message ? context_copy(e->context, &complaint, sizeof complaint) : NULL});
}

Object *expect_readable(Elaborator *e, Object *x) {
    if (x->kind != OBJECT_POISON) return x;
    if (!x->complaint) reject_silently(e);
    if (x->complaint->location.source) blame(e, x->complaint->location);
    raise_error(e, x->complaint->message, x->complaint->fix);
}

static int edit_distance(const char *a, const char *b) {
    int columns = (int)strlen(b), row[LONGEST_SUGGESTION + 1] = {0};
    for (int j = 0; j <= columns; j++) row[j] = j;
    for (; *a; a++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= columns; j++) {
            int replaced = diagonal + (*a != b[j - 1]);
            diagonal = row[j];
            row[j] = (int)min_i64(replaced, 1 + min_i64(row[j], row[j - 1]));
        }
    }
    return row[columns];
}

void consider_name(Suggestion *suggestion, const char *name) {
    size_t size = strlen(suggestion->wanted);
    if (size > LONGEST_SUGGESTION || strlen(name) > LONGEST_SUGGESTION || name[0] == '_') return;
    int distance = edit_distance(suggestion->wanted, name);
    if (distance == 0 || distance > (int)size / 3 || (suggestion->best && distance >= suggestion->distance))
        return;
    suggestion->best = name;
    suggestion->distance = distance;
}

const char *suggested_fix(Elaborator *e, const Suggestion *suggestion) {
    return suggestion->best ? context_format(e->context, "did you mean `%s`?", suggestion->best) : NULL;
}
