// The part of `explain` that says how far a kernel is from the hardware's limits, and why. Each function adds
// to a JSON object and to the text.
#pragma once

#include "codegen/backend.h"
#include "passes/traffic.h"
#include "tilecc/command.h"

const char *with_unit(Context *context, double amount, const char *unit); // "2.5 MB"

void explain_roofline(Func *lowered, const Traffic *total, cJSON *entry, Text *text);

// The sizes that the compiler picked, and the tuning that was used.
void explain_choices(Command *command, const Definition *definition, const Bindings *bindings, Func *lowered,
                     cJSON *entry, Text *text);

// What a grid itself shows, before a back end rewrites it.
void find_grid_misses(Func *lowered, Op *grid, const Traffic *traffic, Misses *misses);

// Asks ptxas, where it is installed, for the registers and spills of each kernel. `grids` is the JSON array.
void measure_registers(Command *command, const Target *target, const Program *program, cJSON *grids);

void explain_misses(const Misses *misses, cJSON *remarks, Text *text);
