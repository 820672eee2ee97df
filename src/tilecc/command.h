// What every subcommand of tilecc shares: the parsed command line, source files and reporting.
//
// main runs a subcommand under context_run on `context`, and afterwards prints that context's diagnostics
// and, with --json, the document. The exit status is 1 if `failed` is set or any error was printed.
#pragma once

#include "frontend/frontend.h"
#include "tile.h"

#include <cjson/cJSON.h>

typedef VEC(const char *) Strings;
typedef VEC(const Definition *) Definitions;

typedef struct LogOptions {
    const char *path, *note, *report; // or NULL
    int replay;                       // or 0
} LogOptions;

typedef struct SkillOptions {
    Strings names, assistants;
    const char *folder; // or NULL
    bool is_global, force;
} SkillOptions;

typedef struct Command {
    Context *context;
    Strings operands; // the words after the subcommand that are not options: paths, and `run`'s PARAM=VALUE
    Strings include_paths;
    Bindings defines;
    const char *kernel, *output, *emit, *depfile; // or NULL
    Strings target_names;                         // each -t, or "cpu"; only `test` takes several
    int variants, cases;                          // --variants and --cases, or 0
    Options options;
    Strings settings; // each --set
    double budget;    // in seconds, or 0
    LogOptions log;
    SkillOptions skills;
    bool json, simulate, verbose;
    const Module *module; // the latest that command_module gave
    Map known_defines;    // the names that some module so far has
    bool has_parsed;
    cJSON *document; // an object, whether or not --json was given
    bool failed, misused;
} Command;

void command_compile(Command *command);
void command_check(Command *command);
void command_run(Command *command);
void command_test(Command *command);
void command_bench(Command *command);
void command_explain(Command *command);
void command_targets(Command *command);
void command_tune(Command *command);
void command_skills(Command *command);
int run_tuning_job(Command *command); // for tile_kernel_tune; gives the exit status

// Ends the command with status 2.
_Noreturn void usage_error(Command *command, const char *format, ...) PRINTF_LIKE(2);

// What target_names[index] stands for. It ends the command if that is "cuda" or "hip" and there is no such
// GPU.
const Target *command_target(Command *command, int index);

// Why this machine cannot run the target's code, or NULL if it can.
const char *why_unrunnable(Context *context, const Target *target);

// Reports the diagnostics of a failure, and frees it. True for success.
bool report_status(Context *context, tile_status status);
const char *status_cause(Context *context, tile_status status); // its first message, or NULL; it is freed too

// The operands, with each folder replaced by the .tile files under it, in sorted order.
Strings command_files(Command *command);

// Ends the command if -o or --depfile names this file, which it reads.
void protect_input(Command *command, const char *path);

// Parses with the -I paths. NULL after any error.
Module *command_module(Command *command, Context *context, const char *path);

// The entry that -k names, or all of them. If the module lacks it, that is an error only when `required`.
Definitions command_entries(Command *command, Context *context, const Module *module, bool required);

// Prints the context's diagnostics, or adds them to the document's "diagnostics", and empties its list.
void command_report(Command *command, Context *context);

// A line of results, for standard output. With --json it is dropped.
void command_say(Command *command, const char *format, ...) PRINTF_LIKE(2);

// `text` in an ANSI colour, if standard output takes colour.
typedef enum Colour { COLOUR_RED = 31, COLOUR_GREEN = 32, COLOUR_YELLOW = 33 } Colour;
const char *coloured(Context *context, Colour colour, const char *text);

// The document's array `key`, which is added if it is missing.
cJSON *command_array(Command *command, const char *key);

// The path of a file that is installed in libtile's folder.
const char *beside_library(Context *context, const char *name);

// Replaces the file whole or not at all. False after an error.
bool write_whole_file(Context *context, const char *path, const void *data, size_t size);

void print_kernel_line(const char *line, void *command); // to standard error under --json
void warn_of_unknown_defines(Command *command);
