#pragma once

#include <stdbool.h>

// From here on, a fault in this process is reported as an internal error, with exit status 1. Forked children
// still end by the signal, which is how the tuner learns what became of a worker.
void report_crashes(bool as_json);
