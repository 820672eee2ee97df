// The experiment log of `tilecc bench --log`: one JSON object on each line. docs/tuning.md gives its fields.
#pragma once

#include "tilecc/each_file.h"

enum { LOG_VERSION = 1 };

// An array of the experiments, which the command's context frees. It ends the command if the file is damaged,
// or if it is missing and `must_exist`.
cJSON *log_read(Command *command, bool must_exist);

// Gives the experiment an id, a parent and a verdict from those before it, and appends it.
void log_append(Command *command, Context *context, cJSON *experiment);

// Members that are missing, or of another type, read as "", 0 and NULL.
const char *string_in(const cJSON *object, const char *key);
double number_in(const cJSON *object, const char *key);
cJSON *array_in(const cJSON *object, const char *key);

// Whether two experiments can be compared: one entry point on one device, under one contract.
bool same_series(const cJSON *a, const cJSON *b);
double typical_microseconds(const cJSON *experiment); // the geometric mean of its cases; 0 with none
void decide_verdict(Context *context, const cJSON *earlier, cJSON *experiment);

// Checks the entry, times it with `bench`, and records it.
void log_experiment(FileVisit *file, const Target *target, void (*bench)(FileVisit *file));

// Points the command at a copy of the recorded sources. `replay_compare` follows the timing.
const cJSON *replay_restore(Command *command);
void replay_compare(Command *command, const cJSON *experiment);

void log_report(Command *command);
void write_markdown(Text *text, const cJSON *experiments);
void write_svg(Text *text, const cJSON *experiments);
