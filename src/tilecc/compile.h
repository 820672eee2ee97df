// Compiling entries with no call at hand: for --emit, `explain` and object files.
#pragma once

#include "tilecc/command.h"

// The entry itself or, if it has no decorators, the first that is checked against it.
const Definition *source_of_examples(Command *command, const Definition *entry);

// -D, and for what it leaves unbound that source's first @bench, or else the first @check.
Bindings example_bindings(Command *command, const Definition *entry);

// Elaborates for -t. It ends the command after any error.
Func *elaborate_entry(Command *command, const Definition *entry, const Bindings *bindings);

// Ends the command if an error has been reported.
void stop_on_error(Command *command);

typedef struct ToolEnd {
    int error; // why it could not start, or 0
    bool succeeded;
} ToolEnd;

// Runs a program, found on the PATH, to its end. What it prints goes to the file `log`, unless that is NULL.
ToolEnd try_tool(Command *command, Strings words, const char *log);

// The same, but it ends the command unless the program succeeds.
void run_tool(Command *command, const char *purpose, Strings words);

Text read_tool_output(Command *command, const char *path);

// A path in a folder that is removed when the command ends.
const char *temporary_path(Command *command, const char *name);

// --emit tile, of `func` as `bindings` elaborated it.
void emit_source(const Definition *entry, const Bindings *bindings, Func *func, Text *text);

// --emit obj and --emit shared.
void write_objects(Command *command, const Module *module, Definitions entries, bool is_shared);
