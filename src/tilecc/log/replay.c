// bench --replay: writes an experiment's sources out again, and times them as they were timed.
#include "libtile/bindings.h"
#include "support/files.h"
#include "tilecc/compile.h"
#include "tilecc/log/log.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void remove_file(void *path) { remove(path); }

static bool stays_inside(Context *context, const char *name) {
    return *name && *name != '/' && !strstr(context_format(context, "/%s/", name), "/../");
}

// Into the user's folder, a file is written only where it would replace nothing else.
static void check_room(Context *context, const char *path, const char *text) {
    char *data;
    size_t size;
    int error = file_read(path, INT32_MAX, &data, &size);
    if (error == ENOENT) return;
    if (!error) context_defer(context, free, data);
    if (error || size != strlen(text) || memcmp(data, text, size) != 0)
        report_fatal(context, NO_LOCATION, "'%s' exists, and is not what was recorded: give -o a new folder",
                     path);
}

static void restore_source(Command *command, const char *folder, const cJSON *source) {
    Context *context = command->context;
    char *path = context_format(context, "%s/%s", folder, string_in(source, "name"));
    make_folders(dirname(context_format(context, "%s", path)), 0777);
    for (char *slash = path + strlen(folder); !command->output && (slash = strchr(slash + 1, '/'));)
        context_defer(context, remove_file, context_strndup(context, path, (size_t)(slash - path)));
    if (!command->output) context_defer(context, remove_file, path);
    const char *text = string_in(source, "text");
    if (!write_whole_file(context, path, text, strlen(text))) context_abort(context);
}

static void restore_sources(Command *command, const cJSON *sources) {
    Context *context = command->context;
    const char *folder = command->output ? command->output : temporary_path(command, "replay");
    const cJSON *source;
    if (!cJSON_GetArraySize(sources))
        report_fatal(context, NO_LOCATION, "experiment %d has no sources", command->log.replay);
    cJSON_ArrayForEach(source, sources) {
        const char *name = string_in(source, "name");
        if (!stays_inside(context, name))
            report_fatal(context, NO_LOCATION,
                         "experiment %d names the source '%s', which is outside its folder",
                         command->log.replay, name);
        check_room(context, context_format(context, "%s/%s", folder, name), string_in(source, "text"));
    }
    cJSON_ArrayForEach(source, sources) restore_source(command, folder, source);
    PUSH(context, command->operands,
         context_format(context, "%s/%s", folder, string_in(sources->child, "name")));
    PUSH(context, command->include_paths, folder);
}

const cJSON *replay_restore(Command *command) {
    Context *context = command->context;
    const cJSON *experiments = log_read(command, true), *experiment, *each;
    cJSON_ArrayForEach(experiment, experiments) if (number_in(experiment, "id") == command->log.replay) break;
    if (!experiment)
        report_fatal(context, NO_LOCATION, "'%s' has no experiment %d", command->log.path,
                     command->log.replay);
    restore_sources(command, array_in(experiment, "sources"));
    command->kernel = string_in(experiment, "name");
    // The machine's own target has features that its name lacks.
    const char *target = string_in(experiment, "target");
    command->target_names.items[0] = strncmp(target, "sm_", 3) == 0   ? "cuda"
                                     : strncmp(target, "gfx", 3) == 0 ? "hip"
                                                                      : "cpu";
    if (strcmp(command_target(command, 0)->name, target) != 0) command->target_names.items[0] = target;
    cJSON_ArrayForEach(each, array_in(experiment, "defines")) {
        Binding define;
        if (cJSON_IsString(each) && binding_from_assignment(context, each->valuestring, &define))
            bindings_set(context, &command->defines, define);
    }
    cJSON_ArrayForEach(each, array_in(experiment, "settings")) {
        const char *problem =
            options_set(context, &command->options, cJSON_IsString(each) ? each->valuestring : "");
        if (problem)
            report_fatal(context, NO_LOCATION, "experiment %d cannot be replayed: %s", command->log.replay,
                         problem);
    }
    return experiment;
}

void replay_compare(Command *command, const cJSON *experiment) {
    const cJSON *cases = array_in(experiment, "cases");
    cJSON *results = command_array(command, "results");
    if (cJSON_GetArraySize(cases) != cJSON_GetArraySize(results)) return;
    command_say(command, "experiment %d, as recorded on %s:", command->log.replay,
                string_in(experiment, "device"));
    for (int i = 0; i < cJSON_GetArraySize(cases); i++) {
        const cJSON *recorded = cJSON_GetArrayItem(cases, i);
        cJSON *result = cJSON_GetArrayItem(results, i);
        cJSON_AddNumberToObject(result, "recorded_us", number_in(recorded, "median_us"));
        command_say(command, "%10.1f us, and now %.2f times that  %s", number_in(recorded, "median_us"),
                    number_in(result, "median_us") / number_in(recorded, "median_us"),
                    string_in(recorded, "title"));
    }
}
