#include "tilecc/command.h"

#include "libtile/bindings.h"
#include "libtile/tooling.h"
#include "support/diagnostics.h"
#include "support/files.h"
#include "support/source_line.h"
#include "tilecc/tuned.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_FOLDER_DEPTH = 32 };

void usage_error(Command *command, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *message = context_vformat(command->context, format, arguments);
    va_end(arguments);
    command->misused = true;
    report(command->context, SEVERITY_ERROR, NO_LOCATION, "%s", message)->fix = "see tilecc --help";
    context_abort(command->context);
}

static void free_status(void *status) { tile_status_free(status); }

bool report_status(Context *context, tile_status status) {
    if (!status) return true;
    context_defer(context, free_status, status);
    const tile_diagnostic *each;
    for (int i = 0; (each = tile_status_diagnostic(status, i)); i++) {
        SourceLine place = {each->path, each->source_line, each->line, each->column, each->length};
        report(context, (Severity)each->severity, source_line_location(context, place), "%s", each->message)
            ->fix = each->fix;
    }
    if (!tile_status_diagnostic(status, 0)) report(context, SEVERITY_ERROR, NO_LOCATION, "out of memory");
    return false;
}

const Target *command_target(Command *command, int index) {
    Target *target = NEW(command->context, Target);
    tile_status status = tile_tool_target(command->target_names.items[index], target);
    command->misused |= tile_status_code(status) == TILE_ERROR_ARGUMENT;
    bool lacks_device = tile_status_code(status) == TILE_ERROR_DEVICE;
    if (report_status(command->context, status)) return target;
    if (lacks_device)
        command->context->last_diagnostic->fix = "a named architecture, such as -t sm_90a or -t gfx942, "
                                                 "compiles with no GPU, and runs with --simulate";
    context_abort(command->context);
}

const char *status_cause(Context *context, tile_status status) {
    if (!status) return NULL;
    context_defer(context, free_status, status);
    const tile_diagnostic *diagnostic = tile_status_diagnostic(status, 0);
    return diagnostic ? diagnostic->message : tile_status_message(status);
}

const char *why_unrunnable(Context *context, const Target *target) {
    tile_device device;
    return status_cause(context, tile_tool_hardware(target, &device, NULL, 0));
}

static bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

static void add_folder(Context *context, Strings *files, const char *folder, int depth) {
    struct dirent **entries;
    int count = depth > MAX_FOLDER_DEPTH ? -1 : scandir(folder, &entries, is_visible, alphasort);
    if (count < 0) {
        report(context, SEVERITY_ERROR, NO_LOCATION, "cannot read '%s': %s", folder,
               strerror(depth > MAX_FOLDER_DEPTH ? ELOOP : errno));
        return;
    }
    context_defer(context, free, entries);
    for (int i = 0; i < count; i++) context_defer(context, free, entries[i]);
    const char *separator = folder[strlen(folder) - 1] == '/' ? "" : "/";
    for (int i = 0; i < count; i++) {
        const char *path = context_format(context, "%s%s%s", folder, separator, entries[i]->d_name);
        const char *suffix = strrchr(entries[i]->d_name, '.');
        if (is_folder(path))
            add_folder(context, files, path, depth + 1);
        else if (suffix && strcmp(suffix, ".tile") == 0)
            PUSH(context, *files, path);
    }
}

Strings command_files(Command *command) {
    Strings files = {0};
    FOR_EACH(path, command->operands) {
        int before = files.count;
        if (is_folder(*path))
            add_folder(command->context, &files, *path, 0);
        else
            PUSH(command->context, files, *path);
        if (files.count == before)
            report(command->context, SEVERITY_ERROR, NO_LOCATION, "'%s' holds no .tile file", *path);
    }
    return files;
}

static bool is_same_file(const char *path, const char *other) {
    struct stat a, b;
    return other && stat(path, &a) == 0 && stat(other, &b) == 0 && S_ISREG(a.st_mode) &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

void protect_input(Command *command, const char *path) {
    if (is_same_file(path, command->output) || is_same_file(path, command->depfile))
        usage_error(command, "the output would replace '%s', which is an input", path);
}

Module *command_module(Command *command, Context *context, const char *path) {
    Module *module =
        parse_module(context, path, NULL, 0, command->include_paths.count, command->include_paths.items);
    for (int i = 0; module && i < module_source_count(module); i++)
        protect_input(command, module_source(module, i)->path);
    if (module) warn_of_unused_tunings(command, context, module);
    command->has_parsed |= module != NULL;
    FOR_EACH(define, command->defines)
        if (!module || module_may_use(module, define->name))
            map_put(command->context, &command->known_defines, define->name, define);
    command->module = module;
    return module;
}

Definitions command_entries(Command *command, Context *context, const Module *module, bool required) {
    Definitions entries = {0};
    Text names = {.context = context};
    for (int i = 0; i < module_entry_count(module); i++) {
        const Definition *entry = module_entry(module, i);
        const char *name = entry_signature(context, entry)->name;
        text_printf(&names, "%s%s", i ? ", " : "", name);
        if (!command->kernel || strcmp(command->kernel, name) == 0) PUSH(context, entries, entry);
    }
    if (entries.count || !required) return entries;
    const char *wanted = command->kernel ? context_format(context, " '%s'", command->kernel) : "";
    report(context, SEVERITY_ERROR, NO_LOCATION, "%s has no entry point%s", module_source(module, 0)->path,
           wanted)
        ->fix = names.size ? context_format(context, "its entry points are %s", text_string(&names))
                           : "annotate every parameter of a def whose name has no leading '_'";
    return entries;
}

static bool takes_colour(FILE *stream) {
    const char *refusal = getenv("NO_COLOR");
    return isatty(fileno(stream)) && !(refusal && *refusal);
}

const char *coloured(Context *context, Colour colour, const char *text) {
    return takes_colour(stdout) ? context_format(context, "\033[%dm%s\033[0m", (int)colour, text) : text;
}

cJSON *command_array(Command *command, const char *key) {
    cJSON *array = cJSON_GetObjectItemCaseSensitive(command->document, key);
    return array ? array : cJSON_AddArrayToObject(command->document, key);
}

static cJSON *diagnostic_json(const Diagnostic *diagnostic) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddStringToObject(object, "severity", severity_name(diagnostic->severity));
    cJSON_AddStringToObject(object, "message", diagnostic->message);
    if (diagnostic->fix) cJSON_AddStringToObject(object, "fix", diagnostic->fix);
    if (!diagnostic->location.source) return object;
    LineColumn place = location_line_column(diagnostic->location);
    cJSON_AddStringToObject(object, "file", diagnostic->location.source->path);
    cJSON_AddNumberToObject(object, "line", place.line);
    cJSON_AddNumberToObject(object, "column", place.column);
    return object;
}

void command_report(Command *command, Context *context) {
    if (context->out_of_memory) {
        context->out_of_memory = false;
        report(command->context, SEVERITY_ERROR, NO_LOCATION, "out of memory");
        command->failed = true;
    }
    Text text = {.context = command->context};
    for (const Diagnostic *each = context->diagnostics; each; each = each->next) {
        command->failed |= each->severity == SEVERITY_ERROR;
        if (command->json)
            cJSON_AddItemToArray(command_array(command, "diagnostics"), diagnostic_json(each));
        else
            render_diagnostic(&text, each, takes_colour(stderr));
    }
    context->diagnostics = context->last_diagnostic = NULL;
    fflush(stdout);
    fputs(text_string(&text), stderr);
}

void command_say(Command *command, const char *format, ...) {
    if (command->json) return;
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
}

const char *beside_library(Context *context, const char *name) {
    Dl_info library;
    const char *path = dladdr(tile_version(), &library) ? library.dli_fname : "";
    const char *slash = strrchr(path, '/');
    return context_format(context, "%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, name);
}

bool write_whole_file(Context *context, const char *path, const void *data, size_t size) {
    int error = file_replace(path, data, size);
    if (error) report(context, SEVERITY_ERROR, NO_LOCATION, "cannot write '%s': %s", path, strerror(error));
    return !error;
}

void print_kernel_line(const char *line, void *command) {
    fprintf(((Command *)command)->json ? stderr : stdout, "%s\n", line);
}

void warn_of_unknown_defines(Command *command) {
    FOR_EACH(define, command->defines)
        if (command->has_parsed && !map_get(&command->known_defines, define->name))
            report(command->context, SEVERITY_WARNING, NO_LOCATION,
                   "-D %s has no effect: no source has that name", define->name);
}
