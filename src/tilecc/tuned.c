// How the commands that compile use a tuning file, and say what of it they do not use.
#include "tilecc/tuned.h"

#include "libtile/generality.h"
#include "libtile/tooling.h"
#include "tilecc/each_file.h"

#include <string.h>

void warn_of_unused_tunings(const Command *command, Context *context, const Module *module) {
    const char *path = tuning_path(context, module_source(module, 0)->path);
    if (command->options.untuned) return;
    Messages warnings = tuning_warnings(context, path, module, command->kernel);
    FOR_EACH(warning, warnings) report(context, SEVERITY_WARNING, NO_LOCATION, "%s", *warning);
}

typedef struct Rehearsal {
    Context *context;
    const Definition *entry;
    const Bindings *bindings;
    const Target *target;
    const Options *options;
    TunedElaboration tuned;
} Rehearsal;

static void rehearse(void *data) {
    Rehearsal *rehearsal = data;
    Context *context = rehearsal->context;
    Func *func = elaborate_tuned(context, rehearsal->entry, rehearsal->bindings, rehearsal->target,
                                 rehearsal->options, &rehearsal->tuned);
    if (!func || !rehearsal->tuned.used) return;
    generalize(func, rehearsal->options->generality);
    tile_tool_tile(func);
    if (!context->error_count) tile_tool_lower(func);
    if (!context->error_count) tile_tool_generate(func, STAGE_SCHEDULE);
}

static void warn_once(Context *context, const char *message) {
    for (const Diagnostic *each = context->diagnostics; each; each = each->next)
        if (strcmp(each->message, message) == 0) return;
    report(context, SEVERITY_WARNING, NO_LOCATION, "%s", message)->fix = "tune it again";
}

// Another release may have found the winner, so it is compiled apart first.
static bool winner_fails(Context *context, Rehearsal rehearsal) {
    rehearsal.context = create_context_or_abort(context);
    bool fails = !context_run(rehearsal.context, rehearse, &rehearsal) && rehearsal.tuned.used;
    const Diagnostic *error = rehearsal.context->diagnostics;
    while (error && error->severity != SEVERITY_ERROR) error = error->next;
    if (fails)
        warn_once(context, context_format(context, "`%s` is compiled without its tuning, %s: %s",
                                          rehearsal.tuned.used->kernel,
                                          tuning_choice_text(context, rehearsal.tuned.used),
                                          error ? error->message : "out of memory"));
    context_destroy(rehearsal.context);
    return fails;
}

Func *elaborate_with_tuning(Command *command, const Definition *entry, const Bindings *bindings,
                            TunedElaboration *tuned) {
    Context *context = command->context;
    Target *target = context_copy(context, command_target(command, 0), sizeof(Target));
    if (command->options.cores) target->cores = command->options.cores;
    Tunings *tunings = NEW(context, Tunings);
    tunings_read(context, tuning_path(context, command->operands.items[0]), tunings);
    *tuned = (TunedElaboration){.tunings = tunings};
    tuned->passes_over = tunings->count && winner_fails(context, (Rehearsal){NULL, entry, bindings, target,
                                                                             &command->options, *tuned});
    return elaborate_tuned(context, entry, bindings, target, &command->options, tuned);
}
