// What `check` and `test` share: a walk over the entry points of many files, and reports without repeats.
#pragma once

#include "tilecc/command.h"

typedef struct FileVisit {
    Command *command;
    Context *context; // lives as long as the file is visited
    const char *path;
    const Module *module;
    const Definition *entry;
    void *data;
    void (*visit)(struct FileVisit *file);
    int entries_visited; // in all files so far
    Strings reported;
} FileVisit;

// Calls `visit`, under context_run, for each entry point that the command names.
void visit_entries(Command *command, void (*visit)(FileVisit *file), void *data);

// Reports the context's diagnostics, but for those that another case of the file has given already. Says
// whether an error was among the new ones.
bool report_new(FileVisit *file, Context *context);

// The cases of the entry's @bench, less those that -D makes the same as an earlier one.
Cases distinct_bench_cases(FileVisit *file);

Context *create_context_or_abort(Context *outer);
