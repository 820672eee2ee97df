// Reads and appends to the log. It only grows, under a lock, so that ids are unique and no record is lost.
#include "support/files.h"
#include "support/utf8.h"
#include "tilecc/log/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

const char *string_in(const cJSON *object, const char *key) {
    const char *string = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(object, key));
    return string ? string : "";
}

double number_in(const cJSON *object, const char *key) {
    const cJSON *item = cJSON_GetObjectItemCaseSensitive(object, key);
    return cJSON_IsNumber(item) ? item->valuedouble : 0;
}

cJSON *array_in(const cJSON *object, const char *key) {
    cJSON *item = cJSON_GetObjectItemCaseSensitive(object, key);
    return cJSON_IsArray(item) ? item : NULL;
}

static void delete_json(void *json) { cJSON_Delete(json); }

static bool is_timed(const cJSON *experiment) {
    const cJSON *each;
    cJSON_ArrayForEach(each, array_in(experiment, "cases")) if (!cJSON_IsNumber(
                                                                    cJSON_GetObjectItemCaseSensitive(
                                                                        each, "median_us"))) return false;
    return true;
}

static cJSON *read_experiments(Context *context, const char *path, bool must_exist) {
    cJSON *experiments = cJSON_CreateArray();
    context_defer(context, delete_json, experiments);
    char *text;
    size_t size;
    int error = file_read(path, INT32_MAX, &text, &size);
    if (error == ENOENT && !must_exist) return experiments;
    if (error) report_fatal(context, NO_LOCATION, "cannot read '%s': %s", path, strerror(error));
    context_defer(context, free, text);
    if (strlen(text) != size) report_fatal(context, NO_LOCATION, "'%s' is not an experiment log", path);
    char *line;
    for (int number = 1; (line = strsep(&text, "\n")); number++) {
        if (!line[strspn(line, " \r")]) continue;
        cJSON *experiment = cJSON_ParseWithOpts(line, NULL, true);
        cJSON_AddItemToArray(experiments, experiment);
        double version = number_in(experiment, "version"), id = number_in(experiment, "id");
        if (version && version != LOG_VERSION)
            report_fatal(
                context, NO_LOCATION,
                "line %d of '%s' has version %g, and this release reads only version %d: use a later release",
                number, path, version, LOG_VERSION);
        if (!version || id < 1 || id >= INT32_MAX || !is_timed(experiment))
            report_fatal(context, NO_LOCATION, "line %d of '%s' is not an experiment", number, path);
    }
    return experiments;
}

cJSON *log_read(Command *command, bool must_exist) {
    return read_experiments(command->context, command->log.path, must_exist);
}

static void close_file(void *file) {
    if (*(int *)file >= 0) close(*(int *)file);
}

// A line that is only partly written is taken back.
static int append_line(Context *context, int file, const char *json) {
    off_t size = lseek(file, 0, SEEK_END);
    char last = '\n';
    if (size > 0 && pread(file, &last, 1, size - 1) != 1) return errno;
    const char *line = context_format(context, "%s%s\n", last == '\n' ? "" : "\n", json);
    ssize_t written = write(file, line, strlen(line));
    if (written == (ssize_t)strlen(line)) return 0;
    int error = written < 0 ? errno : ENOSPC;
    return ftruncate(file, size) == 0 ? error : errno;
}

void log_append(Command *command, Context *context, cJSON *experiment) {
    const char *path = command->log.path;
    int *file = NEW(context, int);
    *file = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (*file < 0) report_fatal(context, NO_LOCATION, "cannot write '%s': %s", path, strerror(errno));
    context_defer(context, close_file, file);
    TEMP_FAILURE_RETRY(flock(*file, LOCK_EX));
    const cJSON *earlier = read_experiments(context, path, true), *each;
    double last_id = 0;
    cJSON_ArrayForEach(each, earlier) last_id =
        number_in(each, "id") > last_id ? number_in(each, "id") : last_id;
    cJSON_SetNumberHelper(cJSON_GetObjectItemCaseSensitive(experiment, "id"), last_id + 1);
    decide_verdict(context, earlier, experiment);
    char *json = cJSON_PrintUnformatted(experiment);
    context_defer(context, free, json);
    int error = json ? append_line(context, *file, utf8_repaired(context, json)) : ENOMEM;
    flock(*file, LOCK_UN);
    if (error) report_fatal(context, NO_LOCATION, "cannot write '%s': %s", path, strerror(error));
}
