// The tilecc command: reads the command line, runs one subcommand, and reports.
#include "libtile/bindings.h"
#include "libtile/tuning/job.h"
#include "support/deep_stack.h"
#include "support/utf8.h"
#include "tilecc/command.h"
#include "tilecc/crashes.h"

#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char USAGE[] =
    "Usage: tilecc FILE.tile [-k NAME] [-t TARGET] [-D NAME=VALUE]... [--emit KIND] [-o PATH]\n"
    "       tilecc check   PATH...     parse and type-check, under each @check binding\n"
    "       tilecc run     FILE [-k NAME] [PARAM=VALUE]... [-o PATH]\n"
    "       tilecc test    PATH...     run every @check on the target against the interpreter\n"
    "       tilecc bench   PATH...     check, then time every @bench\n"
    "       tilecc tune    PATH...     search tile sizes and hints at each @bench; keep the best\n"
    "       tilecc explain FILE        what the compiler made of it\n"
    "       tilecc skills  add | list  install the skills for coding agents\n"
    "       tilecc targets             what can be compiled for, and what can run here\n"
    "\n"
    "  -k NAME           the entry point; without it, all of them\n"
    "  -t TARGET         cpu (the default), avx512, avx2, amx, cuda, sm_80, sm_90a, interp, ...\n"
    "  -D NAME=VALUE     bind a type variable, dimension, const parameter or tune constant\n"
    "  -I FOLDER         look for imports there too\n"
    "  -o PATH           where the output goes\n"
    "  --emit KIND       tile, ir, schedule, mlir, llvm, asm, bin, obj (the default) or shared\n"
    "  --set NAME=VALUE  a grid hint, sizes=128,64, strict=1, fuse=0, tuning=0 or cores=N\n"
    "  --depfile PATH    write the output's dependencies, as a Makefile rule\n"
    "  --debug           check asserts on tensor contents at run time\n"
    "  --simulate        run GPU code, and x86 instructions that this CPU lacks, in the simulator\n"
    "  --variants N      test: how many choices of tile sizes to try\n"
    "  --cases N         test: at most this many cases of each entry point\n"
    "  --json            print one JSON document, errors included\n"
    "  -v, --verbose     also list what passed\n"
    "  -h, --help        --version\n"
    "\n"
    "tune:\n"
    "  --budget SECONDS  about how long to search each case; 20 by default\n"
    "bench:\n"
    "  --log FILE        also run each @check, and record an experiment with a verdict\n"
    "  --note TEXT       what the experiment changes\n"
    "  --replay ID       time a recorded experiment again; -o FOLDER keeps its sources\n"
    "  --report md|svg   print the log\n"
    "skills add:\n"
    "  --claude --codex --opencode --cursor --copilot --gemini --windsurf, or --dest FOLDER\n"
    "  --global          in the home folder, not the project\n"
    "  --skill NAME      only that one\n"
    "  --force           replace a skill that differs\n"
    "\n"
    "Exit status: 0 success; 1 an error in the program or its inputs, or a failed check; 2 a wrong command "
    "line.\n";

typedef struct Subcommand {
    const char *name; // NULL for the one that needs no name
    void (*run)(Command *command);
    int least_operands, most_operands;
    const char *options; // beyond those that all take, as in `long_options`
} Subcommand;

enum { MANY = 1 << 30 };

static const Subcommand subcommands[] = {
    {"check", command_check, 1, MANY, ""},  {"run", command_run, 1, MANY, "o"},
    {"test", command_test, 1, MANY, "nc"},  {"bench", command_bench, 0, MANY, "oLNPR"},
    {"tune", command_tune, 1, MANY, "B"},   {"skills", command_skills, 0, 1, "KdGf1234567"},
    {"explain", command_explain, 1, 1, ""}, {"targets", command_targets, 0, 0, ""},
    {NULL, command_compile, 1, 1, "oeM"},
};

static const char RESTRICTED_OPTIONS[] = "onceMLNPRBKdGf1234567";

static const struct option long_options[] = {
    {"emit", required_argument, NULL, 'e'},     {"set", required_argument, NULL, 's'},
    {"variants", required_argument, NULL, 'n'}, {"cases", required_argument, NULL, 'c'},
    {"depfile", required_argument, NULL, 'M'},  {"budget", required_argument, NULL, 'B'},
    {"log", required_argument, NULL, 'L'},      {"note", required_argument, NULL, 'N'},
    {"replay", required_argument, NULL, 'P'},   {"report", required_argument, NULL, 'R'},
    {"skill", required_argument, NULL, 'K'},    {"dest", required_argument, NULL, 'd'},
    {"global", no_argument, NULL, 'G'},         {"force", no_argument, NULL, 'f'},
    {"claude", no_argument, NULL, '1'},         {"codex", no_argument, NULL, '2'},
    {"opencode", no_argument, NULL, '3'},       {"cursor", no_argument, NULL, '4'},
    {"copilot", no_argument, NULL, '5'},        {"gemini", no_argument, NULL, '6'},
    {"windsurf", no_argument, NULL, '7'},       {"json", no_argument, NULL, 'j'},
    {"debug", no_argument, NULL, 'g'},          {"simulate", no_argument, NULL, 'S'},
    {"verbose", no_argument, NULL, 'v'},        {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},        {0},
};

typedef struct Invocation {
    Command command;
    int count;
    char **words;
    char given[128]; // whether each option was
} Invocation;

static const char *option_name(Context *context, int option) {
    for (const struct option *each = long_options; each->name; each++)
        if (each->val == option) return context_format(context, "--%s", each->name);
    return context_format(context, "-%c", option);
}

static double number_up_to(Command *command, int option, const char *value, int most, bool is_whole) {
    Binding binding = binding_from_text(command->context, "", value);
    double number = binding.kind == BINDING_INT                  ? (double)binding.integer
                    : binding.kind == BINDING_FLOAT && !is_whole ? binding.real
                                                                 : 0;
    if (!(number > 0 && number <= most))
        usage_error(command, "%s takes a number %s %d, not '%s'", option_name(command->context, option),
                    is_whole ? "from 1 to" : "above 0 and up to", most, value);
    return number;
}

static void take_option(Command *command, int option, const char *value) {
    Context *context = command->context;
    Binding binding;
    const char *problem;
    switch (option) {
    case 1: PUSH(context, command->operands, value); break;
    case 'k': command->kernel = value; break;
    case 't': PUSH(context, command->target_names, value); break;
    case 'I': PUSH(context, command->include_paths, value); break;
    case 'o': command->output = value; break;
    case 'e': command->emit = value; break;
    case 'M': command->depfile = value; break;
    case 'g': command->options.debug = true; break;
    case 'S': command->simulate = true; break;
    case 'v': command->verbose = true; break;
    case 'D':
        if (!binding_from_assignment(context, value, &binding))
            usage_error(command, "-D takes NAME=VALUE, not '%s'", value);
        bindings_set(context, &command->defines, binding);
        break;
    case 's':
        problem = options_set(context, &command->options, value);
        if (problem) usage_error(command, "--set: %s", problem);
        PUSH(context, command->settings, value);
        break;
    case 'n': command->variants = (int)number_up_to(command, option, value, 1000, true); break;
    case 'c': command->cases = (int)number_up_to(command, option, value, 1000, true); break;
    case 'B': command->budget = number_up_to(command, option, value, 86400, false); break;
    case 'L': command->log.path = value; break;
    case 'N': command->log.note = value; break;
    case 'P': command->log.replay = (int)number_up_to(command, option, value, INT32_MAX, true); break;
    case 'R': command->log.report = value; break;
    case 'K': PUSH(context, command->skills.names, value); break;
    case 'd': command->skills.folder = value; break;
    case 'G': command->skills.is_global = true; break;
    case 'f': command->skills.force = true; break;
    default:
        if (option >= '1' && option <= '7')
            PUSH(context, command->skills.assistants, option_name(context, option) + strlen("--"));
        break;
    }
}

static void read_options(Invocation *invocation) {
    Command *command = &invocation->command;
    char **words = invocation->words;
    opterr = 0;
    for (int option, place = optind;
         (option = getopt_long(invocation->count, words, "-:k:t:D:I:o:vh", long_options, NULL)) != -1;
         place = optind) {
        // A prefix that works today could be that of two options in a later release.
        const char *word = words[place];
        if (strncmp(word, "--", 2) == 0 && option != ':' && option != '?' &&
            strcspn(word, "=") != strlen(option_name(command->context, option)))
            usage_error(command, "there is no option '%s'", word);
        if (option == ':') usage_error(command, "%s needs a value", words[optind - 1]);
        if (option == '?')
            usage_error(command, "there is no option '%s'",
                        optopt && words[optind - 1][1] != '-'
                            ? context_format(command->context, "-%c", optopt)
                            : words[optind - 1]);
        invocation->given[option] = true;
        take_option(command, option, optarg);
    }
    for (; optind < invocation->count; optind++) take_option(command, 1, words[optind]);
    if (!command->target_names.count) PUSH(command->context, command->target_names, "cpu");
}

// Takes the subcommand's name off the operands.
static const Subcommand *find_subcommand(Command *command) {
    if (!command->operands.count) usage_error(command, "give a .tile file or a subcommand");
    const char *word = command->operands.items[0];
    const Subcommand *subcommand = subcommands;
    while (subcommand->name && strcmp(subcommand->name, word) != 0) subcommand++;
    if (!subcommand->name && !strpbrk(word, "./")) usage_error(command, "there is no subcommand '%s'", word);
    if (subcommand->name)
        memmove(command->operands.items, command->operands.items + 1,
                sizeof word * (size_t)--command->operands.count);
    return subcommand;
}

static void check_usage(Invocation *invocation, const Subcommand *subcommand) {
    Command *command = &invocation->command;
    const char *name =
        subcommand->name ? context_format(command->context, "'%s'", subcommand->name) : "compiling";
    if (command->operands.count < subcommand->least_operands) usage_error(command, "%s needs a file", name);
    if (command->operands.count > subcommand->most_operands)
        usage_error(command, "%s does not take '%s'", name,
                    command->operands.items[subcommand->most_operands]);
    for (const char *option = RESTRICTED_OPTIONS; *option; option++)
        if (invocation->given[(int)*option] && !strchr(subcommand->options, *option))
            usage_error(command, "%s does not take %s", name, option_name(command->context, *option));
    if (command->target_names.count > 1 && subcommand->run != command_test)
        usage_error(command, "%s takes one target", name);
}

// Each simulator plays the chip that the first -t of its kind names.
static void use_simulators(Command *command) {
    setenv("TILE_CUDA_DRIVER", beside_library(command->context, "libtile_cuda_sim.so"), 1);
    setenv("TILE_HIP_DRIVER", beside_library(command->context, "libtile_hip_sim.so"), 1);
    setenv("TILE_X86_MODELS", beside_library(command->context, "libtile_x86_sim.so"), 1);
    FOR_EACH(name, command->target_names) {
        if (strncmp(*name, "sm_", 3) == 0) setenv("TILE_SIM_CUDA", *name, 0);
        if (strncmp(*name, "gfx", 3) == 0) setenv("TILE_SIM_HIP", *name, 0);
    }
}

static void invoke(void *data) {
    Invocation *invocation = data;
    Command *command = &invocation->command;
    read_options(invocation);
    if (invocation->given['h'] || invocation->given['V']) {
        cJSON_AddStringToObject(command->document, "version", tile_version());
        if (invocation->given['h'])
            command_say(command, "%.*s", (int)strlen(USAGE) - 1, USAGE);
        else
            command_say(command, "tilecc %s", tile_version());
        return;
    }
    const Subcommand *subcommand = find_subcommand(command);
    check_usage(invocation, subcommand);
    if (command->simulate) use_simulators(command);
    subcommand->run(command);
}

static void conclude(void *data) {
    Command *command = data;
    warn_of_unknown_defines(command);
    command_report(command, command->context);
    if (!command->json) return;
    command_array(command, "diagnostics");
    cJSON_AddBoolToObject(command->document, "ok", !command->failed);
    char *text = cJSON_Print(command->document);
    command->failed |= !text;
    context_defer(command->context, free, text);
    if (text) puts(utf8_repaired(command->context, text));
}

int main(int count, char **words) {
    // A closed pipe or a file-size limit is an error to report, not a signal.
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    Invocation invocation = {
        {.context = context_create(), .document = cJSON_CreateObject()}, count, words, {0}};
    Command *command = &invocation.command;
    // Found first, so that a wrong command line is reported as JSON too.
    for (int i = 1; i < count && strcmp(words[i], "--") != 0; i++)
        command->json |= strcmp(words[i], "--json") == 0;
    report_crashes(command->json);

    if (!command->context || !command->document) {
        fputs("error: out of memory\n", stderr);
        return 1;
    }
    if (count == 2 && strcmp(words[1], TUNING_JOB_FLAG) == 0) return run_tuning_job(command);
    if (!context_run_deep(command->context, invoke, &invocation)) command->failed = true;
    if (!context_run(command->context, conclude, command)) command->failed = true;
    bool flushed = fflush(stdout) == 0 && !ferror(stdout);
    if (!flushed && errno != EPIPE) perror("error: cannot write to standard output");
    cJSON_Delete(command->document);
    context_destroy(command->context);
    return command->misused ? 2 : command->failed || !flushed;
}
