#pragma once

#include "libtile/tuning/tuning.h"
#include "tilecc/command.h"

void warn_of_unused_tunings(const Command *command, Context *context, const Module *module);

// For the command's file and first target. A tuning that does not compile gives a warning, and the default.
// It fills in `tuned`.
Func *elaborate_with_tuning(Command *command, const Definition *entry, const Bindings *bindings,
                            TunedElaboration *tuned);
