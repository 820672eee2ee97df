// A failure owns a context that holds its diagnostics. Running out of memory is a constant, since reporting
// it must not need any.
#include "runtime/status.h"

#include "support/deep_stack.h"
#include "support/diagnostics.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct tile_failure {
    Context *context;
    tile_code code;
    const char *message;
    VEC(tile_diagnostic) diagnostics;
};

static const struct tile_failure out_of_memory = {.code = TILE_ERROR_MEMORY,
                                                  .message = "error: out of memory"};

tile_status fail_out_of_memory(void) { return (tile_status)&out_of_memory; }

typedef struct Draft {
    Context *context;
    tile_code code;
    const Diagnostic *diagnostics; // or else the next two
    SourceLine place;
    const char *message;
    tile_status status;
} Draft;

static void write_failure(void *data) {
    Draft *draft = data;
    Context *context = draft->context;
    Diagnostic only = {.location = source_line_location(context, draft->place), .message = draft->message};
    const Diagnostic *first = draft->diagnostics ? draft->diagnostics : &only;
    tile_status status = NEW(context, struct tile_failure);
    for (const Diagnostic *each = first; each; each = each->next) {
        SourceLine place = source_line_of(context, each->location);
        PUSH(context, status->diagnostics,
             (tile_diagnostic){(tile_severity)each->severity, context_format(context, "%s", each->message),
                               each->fix ? context_format(context, "%s", each->fix) : NULL, place.path,
                               place.text, place.line, place.column, place.length});
    }
    Text text = {.context = context};
    render_diagnostics(&text, first, false);
    status->message = context_strndup(context, text.data, text.size - 1);
    status->context = context;
    status->code = draft->code;
    draft->status = status;
}

static tile_status finish(Draft draft) {
    draft.context = context_create();
    if (draft.context && context_run(draft.context, write_failure, &draft)) return draft.status;
    context_destroy(draft.context);
    return fail_out_of_memory();
}

static tile_status fail_formatted(tile_code code, SourceLine place, const char *format, va_list arguments) {
    char *message;
    if (vasprintf(&message, format, arguments) < 0) return fail_out_of_memory();
    tile_status status = finish((Draft){.code = code, .place = place, .message = message});
    free(message);
    return status;
}

tile_status fail(tile_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tile_status status = fail_formatted(code, (SourceLine){0}, format, arguments);
    va_end(arguments);
    return status;
}

tile_status fail_at(tile_code code, SourceLine place, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tile_status status = fail_formatted(code, place, format, arguments);
    va_end(arguments);
    return status;
}

tile_status fail_with_diagnostics(tile_code code, const Context *context) {
    static const char internal[] = "internal error";
    if (context->out_of_memory) return fail_out_of_memory();
    if (!context->diagnostics) return fail(TILE_ERROR_INTERNAL, "%s: a failure with no message", internal);
    if (strncmp(context->last_diagnostic->message, internal, strlen(internal)) == 0)
        code = TILE_ERROR_INTERNAL;
    return finish((Draft){.code = code, .diagnostics = context->diagnostics});
}

tile_status run_for_status(Context *context, tile_code code, void (*work)(void *), void *data) {
    if (!context) return fail_out_of_memory();
    return context_run_deep(context, work, data) ? NULL : fail_with_diagnostics(code, context);
}

tile_code tile_status_code(tile_status status) { return status ? status->code : TILE_OK; }
const char *tile_status_message(tile_status status) { return status ? status->message : "success"; }

const tile_diagnostic *tile_status_diagnostic(tile_status status, int index) {
    return status && index >= 0 && index < status->diagnostics.count ? &status->diagnostics.items[index]
                                                                     : NULL;
}

void tile_status_free(tile_status status) {
    if (status) context_destroy(status->context);
}

const char *tile_version(void) { return TILE_VERSION; }
