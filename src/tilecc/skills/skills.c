// tilecc skills add | list.
//
// A skill is written whole into a hidden folder beside its place, and then renamed. What it replaces is
// removed only after that, so a failure at any step loses nothing.
#include "support/files.h"
#include "tilecc/command.h"
#include "tilecc/skills/embedded.h"

#include <errno.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct Assistant {
    const char *name, *in_project, *in_home;
} Assistant;

static const Assistant assistants[] = {
    {"claude", ".claude/skills", ".claude/skills"},
    {"codex", ".agents/skills", ".agents/skills"},
    {"opencode", ".opencode/skills", ".config/opencode/skills"},
    {"cursor", ".cursor/skills", ".cursor/skills"},
    {"copilot", ".github/skills", ".copilot/skills"},
    {"gemini", ".gemini/skills", ".gemini/skills"},
    {"windsurf", ".windsurf/skills", ".codeium/windsurf/skills"},
};

enum { OPEN_FOLDERS = 16 };

#define FOR_EACH_FILE_OF(file, name)                               \
    for (const SkillFile *file = skill_files; file->skill; file++) \
        if (strcmp(file->skill, name) == 0)

static bool has_string(const Strings *strings, const char *string) {
    FOR_EACH(each, *strings)
        if (strcmp(*each, string) == 0) return true;
    return false;
}

static Strings chosen_skills(Command *command) {
    Strings all = {0}, chosen = {0};
    Text names = {.context = command->context};
    const Strings *wanted = &command->skills.names;
    for (const SkillFile *file = skill_files; file->skill; file++) {
        if (has_string(&all, file->skill)) continue;
        text_printf(&names, "%s%s", all.count ? ", " : "", file->skill);
        PUSH(command->context, all, file->skill);
        if (!wanted->count || has_string(wanted, file->skill) || has_string(wanted, "all"))
            PUSH(command->context, chosen, file->skill);
    }
    FOR_EACH(name, *wanted)
        if (!has_string(&all, *name) && strcmp(*name, "all") != 0)
            usage_error(command, "there is no skill '%s'; there are %s", *name, text_string(&names));
    return chosen;
}

static const char *description_of(Context *context, const char *skill) {
    static const char KEY[] = "\ndescription: ";
    FOR_EACH_FILE_OF(file, skill) {
        const char *line = strcmp(file->path, "SKILL.md") == 0 ? strstr(file->start, KEY) : NULL;
        if (line) return context_strndup(context, line + strlen(KEY), strcspn(line + strlen(KEY), "\n"));
    }
    return "";
}

static cJSON *add_entry(Command *command, const char *skill) {
    cJSON *entry = cJSON_CreateObject();
    cJSON_AddItemToArray(command_array(command, "skills"), entry);
    cJSON_AddStringToObject(entry, "name", skill);
    return entry;
}

static void list_skill(Command *command, const char *skill) {
    const char *description = description_of(command->context, skill), *stop = strstr(description, ". ");
    cJSON_AddStringToObject(add_entry(command, skill), "description", description);
    command_say(command, "%-14s %.*s", skill,
                (int)(stop ? (size_t)(stop + 1 - description) : strlen(description)), description);
}

static bool is_installed(Context *context, const char *folder, const char *skill) {
    FOR_EACH_FILE_OF(file, skill) {
        char *data;
        size_t size, expected = (size_t)(file->end - file->start);
        if (file_read(context_format(context, "%s/%s", folder, file->path), expected, &data, &size) != 0)
            return false;
        bool is_same = size == expected && memcmp(data, file->start, size) == 0;
        free(data);
        if (!is_same) return false;
    }
    return true;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

// These give 0 or an errno.

static int write_skill(Context *context, const char *folder, const char *skill) {
    FOR_EACH_FILE_OF(file, skill) {
        const char *path = context_format(context, "%s/%s", folder, file->path);
        int error = make_folders(dirname(context_format(context, "%s", path)), 0777);
        if (!error) error = file_replace(path, file->start, (size_t)(file->end - file->start));
        if (error) return error;
    }
    return 0;
}

static int install(Context *context, const char *parent, const char *skill, bool replaces) {
    char *stage = context_format(context, "%s/.%s-XXXXXX", parent, skill);
    int error = make_folders(parent, 0777);
    if (error || !mkdtemp(stage)) return error ? error : errno;
    const char *place = context_format(context, "%s/%s", parent, skill);
    const char *fresh = context_format(context, "%s/new", stage),
               *old = context_format(context, "%s/old", stage);
    error = write_skill(context, fresh, skill);
    if (!error && replaces && rename(place, old) != 0) error = errno;
    if (!error && rename(fresh, place) != 0) {
        error = errno;
        if (replaces && rename(old, place) != 0) {
            report(context, SEVERITY_WARNING, NO_LOCATION, "what was in '%s' is now in '%s'", place, old);
            return error;
        }
    }
    nftw(stage, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    return error;
}

static void add_skill(Command *command, const char *parent, const char *skill) {
    Context *context = command->context;
    const char *place = context_format(context, "%s/%s", parent, skill), *state = "unchanged";
    bool exists = lstat(place, &(struct stat){0}) == 0,
         is_current = exists && is_installed(context, place, skill);
    if (exists && !is_current && !command->skills.force) {
        state = "kept";
        report(context, SEVERITY_ERROR, NO_LOCATION,
               "'%s' differs from this release's skill, and is left as it is", place)
            ->fix = "pass --force to replace it";
    } else if (!is_current) {
        int error = install(context, parent, skill, exists);
        state = error ? "failed" : exists ? "replaced" : "installed";
        if (error)
            report(context, SEVERITY_ERROR, NO_LOCATION, "cannot install '%s': %s", place, strerror(error));
    }
    cJSON *entry = add_entry(command, skill);
    cJSON_AddStringToObject(entry, "path", place);
    cJSON_AddStringToObject(entry, "state", state);
    command_say(command, "%-9s %s", state, place);
}

static Strings destinations(Command *command) {
    Context *context = command->context;
    const SkillOptions *options = &command->skills;
    const char *home = getenv("HOME");
    if (!options->assistants.count && (options->is_global || !options->folder))
        usage_error(
            command,
            "name an assistant (--claude, --codex, --opencode, --cursor, --copilot, --gemini, --windsurf)%s",
            options->is_global ? " for --global" : ", or a folder with --dest");
    if (options->folder && !*options->folder) usage_error(command, "--dest needs a folder");
    if (options->is_global && !(home && *home))
        report_fatal(context, NO_LOCATION, "--global needs HOME to be set");
    Strings folders = {0};
    for (const Assistant *each = assistants; each < assistants + COUNT_OF(assistants); each++)
        if (has_string(&options->assistants, each->name))
            PUSH(context, folders,
                 options->is_global ? context_format(context, "%s/%s", home, each->in_home)
                                    : each->in_project);
    if (options->folder) PUSH(context, folders, options->folder);
    return folders;
}

void command_skills(Command *command) {
    const char *action = command->operands.count ? command->operands.items[0] : "";
    if (strcmp(action, "add") != 0 && strcmp(action, "list") != 0)
        usage_error(command, "'skills' takes add or list");
    Strings skills = chosen_skills(command);
    command_array(command, "skills");
    if (strcmp(action, "list") == 0) {
        FOR_EACH(skill, skills) list_skill(command, *skill);
        return;
    }
    Strings folders = destinations(command);
    FOR_EACH(folder, folders)
        FOR_EACH(skill, skills) add_skill(command, *folder, *skill);
}
