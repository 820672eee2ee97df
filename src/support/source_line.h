// A place in a source, in the form that outlives the source: in a launch plan, or in a status.
#pragma once

#include "support/context.h"

typedef struct SourceLine {
    const char *path;         // NULL if the place is unknown
    const char *text;         // the line, without its break
    int line, column, length; // from 1, in characters
} SourceLine;

SourceLine source_line_of(Context *context, Location location);    // its strings are copies
Location source_line_location(Context *context, SourceLine place); // renders as the original did
