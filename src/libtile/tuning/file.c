// The text of a tuning file: a line with the version, and then one line of tab-separated fields for each
// tuning. It is meant to be committed, so a change to one tuning is a change to one line.
#include "libtile/bindings.h"
#include "libtile/tuning/tuning.h"
#include "support/files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { LARGEST_FILE = 1 << 24 };
enum { KERNEL, PROGRAM, TARGET, DEVICE, SIZE_CLASS, CONSTANTS, SETTINGS, NOTE, FIELD_COUNT };

#define FORMAT_NAME "tile-tuning "
#define FIRST_LINE FORMAT_NAME "1"
#define HEADINGS "# kernel\tprogram\ttarget\tdevice\tsize class\tconstants\tsettings\tnote"

const char *tuning_path(Context *context, const char *source_path) {
    const char *suffix = strrchr(source_path, '.');
    if (!suffix || strcmp(suffix, ".tile") != 0) return NULL;
    return context_format(context, "%.*s.tuning", (int)(suffix - source_path), source_path);
}

// Reading

// A field with no words is "-".
static char *next_word(char **field) {
    char *word = strsep(field, " ");
    return word && strcmp(word, "-") != 0 ? word : NULL;
}

static bool parse_range(char *word, DimensionRange *range) {
    range->name = strsep(&word, "=");
    if (!word) return false;
    char *end;
    range->low = range->high = strtoll(word, &end, 10);
    if (strncmp(end, "..", 2) == 0) range->high = strtoll(end + 2, &end, 10);
    return end != word && !*end && 0 <= range->low && range->low <= range->high && range->high < INT64_MAX;
}

static const char *parse_line(Context *context, char *line, Tuning *tuning) {
    char *fields[FIELD_COUNT];
    for (int i = 0; i < FIELD_COUNT; i++) fields[i] = strsep(&line, "\t");
    if (!fields[NOTE] || line)
        return context_format(context, "it needs %d fields, between tabs", FIELD_COUNT);
    *tuning = (Tuning){fields[KERNEL], fields[PROGRAM], fields[TARGET], fields[DEVICE], .note = fields[NOTE]};
    for (char *word; (word = next_word(&fields[SIZE_CLASS]));) {
        DimensionRange range;
        if (!parse_range(word, &range)) return "a size class is NAME=LOW..HIGH or NAME=LENGTH";
        PUSH(context, tuning->size_class, range);
    }
    for (char *word; (word = next_word(&fields[CONSTANTS]));) {
        Binding constant;
        if (!binding_from_assignment(context, word, &constant)) return "a constant is NAME=VALUE";
        PUSH(context, tuning->constants, constant);
    }
    for (char *word; (word = next_word(&fields[SETTINGS]));) {
        const char *problem = options_set(context, &tuning->options, word);
        if (problem) return problem;
    }
    return NULL;
}

// People edit these files, so any line ending will do, and so will spaces before it.
static char *next_line(char **text) {
    char *line = *text;
    if (!line) return NULL;
    char *end = line + strcspn(line, "\r\n");
    *text = *end ? end + 1 + (strncmp(end, "\r\n", 2) == 0) : NULL;
    while (end > line && end[-1] == ' ') end--;
    *end = '\0';
    return line;
}

static bool holds_tuning(const char *line) { return *line && *line != '#'; }

const char *tunings_parse(Context *context, const char *text, Tunings *tunings) {
    char *rest = context_strndup(context, text, strlen(text)), *line = next_line(&rest);
    if (strncmp(line, FORMAT_NAME, strlen(FORMAT_NAME)) != 0) return "it is not a tuning file";
    if (strcmp(line, FIRST_LINE) != 0)
        return context_format(
            context, "its version is %.20s, and this release reads only version 1: use a later release",
            line + strlen(FORMAT_NAME));
    Tunings parsed = {0};
    for (int number = 2; (line = next_line(&rest)); number++) {
        if (!holds_tuning(line)) continue;
        Tuning tuning;
        const char *problem = parse_line(context, line, &tuning);
        if (problem) return context_format(context, "line %d is wrong: %s", number, problem);
        PUSH(context, parsed, tuning);
    }
    *tunings = parsed;
    return NULL;
}

// `*text` is left alone if there is no such file.
static const char *read_text(Context *context, const char *path, const char **text) {
    char *data;
    size_t size;
    int error = path ? file_read(path, LARGEST_FILE, &data, &size) : ENOENT;
    if (error) return error == ENOENT ? NULL : strerror(error);
    context_defer(context, free, data);
    *text = data + (strncmp(data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0);
    return strlen(data) == size ? NULL : "it is not text";
}

const char *tunings_read(Context *context, const char *path, Tunings *tunings) {
    *tunings = (Tunings){0};
    const char *text = FIRST_LINE, *problem = read_text(context, path, &text);
    return problem ? problem : tunings_parse(context, text, tunings);
}

// Writing

static const char *space_after(const Text *text) { return text->size ? " " : ""; }
static const char *field_of(const Text *text) { return text->size ? text->data : "-"; }

static void write_constants(Text *text, const Tuning *tuning) {
    FOR_EACH(constant, tuning->constants)
        text_printf(text, "%s%s=%s", space_after(text), constant->name,
                    binding_string(text->context, constant));
}

static void write_settings(Text *text, const Options *options) {
    Hints hints = options->hints;
    for (int i = 0; i < HINT_COUNT; i++) {
        int value = *hint_at(&hints, i);
        if (value) text_printf(text, "%s%s=%d", space_after(text), hint_name(i), value < 0 ? 0 : value);
    }
    if (options->size_count) text_printf(text, "%ssizes=", space_after(text));
    for (int i = 0; i < options->size_count; i++) text_printf(text, "%s%d", i ? "," : "", options->sizes[i]);
}

const char *tuning_choice_text(Context *context, const Tuning *tuning) {
    Text text = {.context = context};
    write_constants(&text, tuning);
    write_settings(&text, &tuning->options);
    return text_string(&text);
}

static void write_line(Text *text, const Tuning *tuning) {
    Text ranges = {.context = text->context}, constants = ranges, settings = ranges;
    FOR_EACH(range, tuning->size_class) {
        text_printf(&ranges, "%s%s=%lld", space_after(&ranges), range->name, (long long)range->low);
        if (range->high > range->low) text_printf(&ranges, "..%lld", (long long)range->high);
    }
    write_constants(&constants, tuning);
    write_settings(&settings, &tuning->options);
    text_printf(text, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", tuning->kernel, tuning->program, tuning->target,
                tuning->device, field_of(&ranges), field_of(&constants), field_of(&settings), tuning->note);
}

const char *tunings_text(Context *context, const Tunings *tunings) {
    Text text = {.context = context};
    text_printf(&text, FIRST_LINE "\n" HEADINGS "\n");
    FOR_EACH(tuning, *tunings) write_line(&text, tuning);
    return text_string(&text);
}

bool same_size_class(const SizeClass *a, const SizeClass *b) {
    if (a->count != b->count) return false;
    for (int i = 0; i < a->count; i++)
        if (a->items[i].low != b->items[i].low || a->items[i].high != b->items[i].high) return false;
    return true;
}

bool same_source(const char *program, const char *other) {
    size_t size = strcspn(program, " ");
    return size == strcspn(other, " ") && memcmp(program, other, size) == 0;
}

static bool replaces(const Tuning *tuning, const Tuning *old) {
    if (strcmp(old->kernel, tuning->kernel) != 0 || strcmp(old->target, tuning->target) != 0 ||
        strcmp(old->device, tuning->device) != 0)
        return false;
    return !same_source(old->program, tuning->program) ||
           (strcmp(old->program, tuning->program) == 0 &&
            same_size_class(&old->size_class, &tuning->size_class));
}

void tunings_add(Context *context, Tunings *tunings, const Tuning *tuning) {
    Tunings kept = {0};
    PUSH(context, kept, *tuning);
    FOR_EACH(old, *tunings)
        if (!replaces(tuning, old)) PUSH(context, kept, *old);
    *tunings = kept;
}

// Other lines stay as they are, comments included.
static const char *add_to_file(Context *context, const char *path, const Tuning *tuning) {
    Tunings tunings;
    const char *before = FIRST_LINE, *problem = read_text(context, path, &before);
    if (!problem) problem = tunings_parse(context, before, &tunings);
    if (problem) return problem;
    Text text = {.context = context};
    text_printf(&text, FIRST_LINE "\n" HEADINGS "\n");
    write_line(&text, tuning);
    char *rest = context_format(context, "%s", before);
    next_line(&rest);
    const Tuning *old = tunings.items;
    while (rest && *rest) {
        const char *line = next_line(&rest);
        bool is_dropped = holds_tuning(line) ? replaces(tuning, old++) : strcmp(line, HEADINGS) == 0;
        if (!is_dropped) text_printf(&text, "%s\n", line);
    }
    int error = file_replace(path, text.data, text.size);
    return error ? strerror(error) : NULL;
}

// The file is replaced whole, so tuners that run at once take turns through a lock on its folder.
const char *tuning_save(Context *context, const char *path, const Tuning *tuning) {
    int folder = open(dirname(context_format(context, "%s", path)), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return strerror(errno);
    TEMP_FAILURE_RETRY(flock(folder, LOCK_EX));
    const char *problem = add_to_file(context, path, tuning);
    close(folder);
    return problem;
}
