// The search for the fastest choice for one call.
#pragma once

#include "tilecc/tune/worker.h"

typedef struct Search {
    Trial *trial; // what it expects is what the default must give
    const Machine *machine;
    double started, budget; // in seconds; a budget of 0 is the default
    const Tunings *earlier; // the one for this call is tried first
    // Hears of each candidate, as `choice`. It may be NULL.
    void (*observe)(const struct Search *search, const char *choice, double estimate, const Reply *reply);
    void *data;

    int tried, failed, pruned;
    double default_seconds, best_seconds;
    Tuning winner;
    SizeClass exact_sizes; // those that were timed
} Search;

// False after any error, which includes a default that fails.
bool search_run(Search *search);
