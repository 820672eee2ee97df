#include "tilecc/each_file.h"

#include <string.h>

Context *create_context_or_abort(Context *outer) {
    Context *context = context_create();
    if (!context) report_fatal(outer, NO_LOCATION, "out of memory");
    return context;
}

static bool is_new(FileVisit *file, const Diagnostic *diagnostic) {
    const Location *place = &diagnostic->location;
    const char *key = context_format(file->context, "%s:%u:%s", place->source ? place->source->path : "",
                                     place->offset, diagnostic->message);
    FOR_EACH(earlier, file->reported) {
        if (strcmp(*earlier, key) == 0) return false;
    }
    PUSH(file->context, file->reported, key);
    return true;
}

bool report_new(FileVisit *file, Context *context) {
    bool has_new_error = false;
    for (Diagnostic **link = &context->diagnostics; *link;) {
        bool stays = (*link)->severity == SEVERITY_REMARK ? has_new_error : is_new(file, *link);
        has_new_error |= stays && (*link)->severity == SEVERITY_ERROR;
        if (stays)
            link = &(*link)->next;
        else
            *link = (*link)->next;
    }
    command_report(file->command, context);
    return has_new_error;
}

static void visit_entry(void *data) {
    FileVisit *file = data;
    file->visit(file);
}

static void visit_file(void *data) {
    FileVisit *file = data;
    file->module = command_module(file->command, file->context, file->path);
    if (!file->module) return;
    Definitions entries = command_entries(file->command, file->context, file->module, false);
    FOR_EACH(entry, entries) {
        file->entry = *entry;
        file->entries_visited++;
        context_run(file->context, visit_entry, file);
        report_new(file, file->context);
    }
}

void visit_entries(Command *command, void (*visit)(FileVisit *file), void *data) {
    Strings paths = command_files(command);
    FileVisit file = {.command = command, .visit = visit, .data = data};
    FOR_EACH(path, paths) {
        file.context = create_context_or_abort(command->context);
        file.path = *path;
        file.reported = (Strings){0};
        context_run(file.context, visit_file, &file);
        command_report(command, file.context);
        context_destroy(file.context);
    }
    if (command->kernel && !file.entries_visited && !command->failed)
        report(command->context, SEVERITY_ERROR, NO_LOCATION, "there is no entry point '%s'",
               command->kernel);
}
