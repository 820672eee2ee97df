// tilecc FILE: compiles, and writes one stage of the pipeline.
#include "tilecc/compile.h"

#include "ir/print.h"
#include "libtile/bindings.h"
#include "libtile/generality.h"
#include "libtile/tooling.h"
#include "support/files.h"
#include "tilecc/tuned.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef enum Kind {
    EMIT_TILE,
    EMIT_IR,
    EMIT_SCHEDULE,
    EMIT_MLIR,
    EMIT_LLVM,
    EMIT_ASM,
    EMIT_BIN,
    EMIT_OBJ,
    EMIT_SHARED
} Kind;

static const char *const KIND_NAMES[] = {"tile", "ir",  "schedule", "mlir",  "llvm",
                                         "asm",  "bin", "obj",      "shared"};

void stop_on_error(Command *command) {
    if (command->context->error_count) context_abort(command->context);
}

const Definition *source_of_examples(Command *command, const Definition *entry) {
    Context *context = command->context;
    if (entry_cases(context, entry, CASE_BENCH).count || entry_cases(context, entry, CASE_CHECK).count)
        return entry;
    for (int i = 0; i < module_entry_count(command->module); i++) {
        Cases checks = entry_cases(context, module_entry(command->module, i), CASE_CHECK);
        FOR_EACH(check, checks)
            if (check->against == entry) return check->entry;
    }
    return entry;
}

Bindings example_bindings(Command *command, const Definition *entry) {
    Context *context = command->context;
    const Definition *source = source_of_examples(command, entry);
    Cases cases = entry_cases(context, source, CASE_BENCH);
    if (!cases.count) cases = entry_cases(context, source, CASE_CHECK);
    Bindings bindings = {0};
    if (cases.count) {
        FOR_EACH(binding, cases.items[0].bindings) PUSH(context, bindings, *binding);
    }
    FOR_EACH(define, command->defines) bindings_set(context, &bindings, *define);
    return bindings;
}

Func *elaborate_entry(Command *command, const Definition *entry, const Bindings *bindings) {
    Func *func = elaborate_with_tuning(command, entry, bindings, &(TunedElaboration){0});
    stop_on_error(command);
    generalize(func, command->options.generality);
    return func;
}

static void remove_path(void *path) { remove(path); }

const char *temporary_path(Command *command, const char *name) {
    Context *context = command->context;
    const char *parent = getenv("TMPDIR");
    char *folder = context_format(context, "%s/tilecc-XXXXXX", parent && *parent ? parent : "/tmp");
    if (!mkdtemp(folder))
        report_fatal(context, NO_LOCATION, "cannot make the folder '%s': %s", folder, strerror(errno));
    char *path = context_format(context, "%s/%s", folder, name);
    context_defer(context, remove_path, folder);
    context_defer(context, remove_path, path);
    return path;
}

ToolEnd try_tool(Command *command, Strings words, const char *log) {
    PUSH(command->context, words, NULL);
    posix_spawn_file_actions_t actions;
    ToolEnd end = {.error = posix_spawn_file_actions_init(&actions)};
    if (end.error) return end;
    if (log) {
        posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_CREAT, 0600);
        posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    }
    pid_t child;
    int status = 0;
    end.error = posix_spawnp(&child, words.items[0], &actions, NULL, (char *const *)words.items, environ);
    posix_spawn_file_actions_destroy(&actions);
    end.succeeded = !end.error && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) >= 0 && status == 0;
    return end;
}

void run_tool(Command *command, const char *purpose, Strings words) {
    ToolEnd end = try_tool(command, words, NULL);
    if (end.error)
        report_fatal(command->context, NO_LOCATION, "%s needs '%s' on the PATH: %s", purpose, words.items[0],
                     strerror(end.error));
    if (!end.succeeded) report_fatal(command->context, NO_LOCATION, "'%s' failed", words.items[0]);
}

Text read_tool_output(Command *command, const char *path) {
    Text text = {.context = command->context};
    int error = file_read(path, INT32_MAX, &text.data, &text.size);
    if (error) report_fatal(command->context, NO_LOCATION, "cannot read '%s': %s", path, strerror(error));
    context_defer(command->context, free, text.data);
    return text;
}

static Text assemble_cubin(Command *command, const Func *func, const char *ptx) {
    const char *input = temporary_path(command, "kernel.ptx"),
               *output = temporary_path(command, "kernel.cubin");
    if (!write_whole_file(command->context, input, ptx, strlen(ptx))) context_abort(command->context);
    const char *words[] = {"ptxas", "-arch", func->target->name, input, "-o", output};
    run_tool(command, "a cubin", (Strings){words, COUNT_OF(words), COUNT_OF(words)});
    return read_tool_output(command, output);
}

static void emit_entry(Command *command, const Definition *entry, Kind kind, Text *text) {
    Bindings bindings = example_bindings(command, entry);
    Func *func = elaborate_entry(command, entry, &bindings);
    if (func->target->kind == TARGET_INTERP && kind == EMIT_IR) {
        print_func(text, func, NULL);
        return;
    }
    if (kind == EMIT_TILE) {
        if (func->target->kind == TARGET_INTERP)
            usage_error(command, "--emit tile needs a target to tile for");
        emit_source(entry, &bindings, func, text);
        return;
    }
    tile_tool_tile(func);
    stop_on_error(command);
    tile_tool_lower(func);
    stop_on_error(command);
    if (kind == EMIT_IR) {
        print_func(text, func, NULL);
        return;
    }
    const Program *program = tile_tool_generate(func, (Stage)(STAGE_SCHEDULE + kind - EMIT_SCHEDULE));
    stop_on_error(command);
    if (kind != EMIT_BIN)
        text_append(text, program->code, strnlen(program->code, program->code_size));
    else if (func->target->kind == TARGET_CUDA)
        *text = assemble_cubin(command, func, program->code);
    else
        text_append(text, program->code, program->code_size);
}

static Kind kind_wanted(Command *command) {
    if (!command->emit) return EMIT_OBJ;
    for (int kind = 0; kind < COUNT_OF(KIND_NAMES); kind++)
        if (strcmp(command->emit, KIND_NAMES[kind]) == 0) return (Kind)kind;
    usage_error(command, "--emit takes tile, ir, schedule, mlir, llvm, asm, bin, obj or shared, not '%s'",
                command->emit);
}

static void emit_stage(Command *command, Definitions entries, Kind kind) {
    Context *context = command->context;
    if (kind == EMIT_BIN && entries.count > 1)
        usage_error(command, "--emit bin takes one entry point: name it with -k");
    const char *output = command->output;
    if (kind == EMIT_BIN && !output) {
        TargetKind device = command_target(command, 0)->kind;
        output = context_format(context, "%s.%s", entry_signature(context, entries.items[0])->name,
                                device == TARGET_CUDA  ? "cubin"
                                : device == TARGET_HIP ? "hsaco"
                                                       : "bin");
    }
    Text text = {.context = context};
    FOR_EACH(entry, entries) {
        if (text.size) text_printf(&text, kind == EMIT_TILE ? "\n\n" : "\n");
        emit_entry(command, *entry, kind, &text);
    }
    if (output && write_whole_file(context, output, text_string(&text), text.size))
        cJSON_AddStringToObject(command->document, "output", output);
    else if (!output && command->json)
        cJSON_AddStringToObject(command->document, "text", text_string(&text));
    else if (!output)
        fputs(text_string(&text), stdout);
}

void command_compile(Command *command) {
    Kind kind = kind_wanted(command);
    command_target(command, 0);
    const Module *module = command_module(command, command->context, command->operands.items[0]);
    if (!module) return;
    Definitions entries = command_entries(command, command->context, module, true);
    stop_on_error(command);
    if (kind < EMIT_OBJ)
        emit_stage(command, entries, kind);
    else
        write_objects(command, module, entries, kind == EMIT_SHARED);
}
