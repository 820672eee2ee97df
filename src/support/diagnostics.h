// Diagnostics as text: `file:line:column: error: cause`, the source line, a caret and the fix.
#pragma once

#include "support/containers.h"

// Both count from 1, and a column counts characters. They are 0 for a place that is unknown.
typedef struct LineColumn {
    int line, column;
} LineColumn;

LineColumn location_line_column(Location location);
const char *severity_name(Severity severity);

void render_diagnostic(Text *text, const Diagnostic *diagnostic, bool colour);
void render_diagnostics(Text *text, const Diagnostic *first, bool colour); // the whole list
