// Making a tile_status.
#pragma once

#include "support/source_line.h"
#include "tile.h"

#define TRY(...)                            \
    do {                                    \
        tile_status tried_ = (__VA_ARGS__); \
        if (tried_) return tried_;          \
    } while (0)

#define COLD __attribute__((cold, noinline))

COLD tile_status fail(tile_code code, const char *format, ...) PRINTF_LIKE(2);
COLD tile_status fail_at(tile_code code, SourceLine place, const char *format, ...) PRINTF_LIKE(3);
COLD tile_status fail_out_of_memory(void); // allocates nothing

// A failure with copies of the context's diagnostics.
tile_status fail_with_diagnostics(tile_code code, const Context *context);

// Runs `work` under context_run_deep. Any error that it reports makes a failure with `code`.
tile_status run_for_status(Context *context, tile_code code, void (*work)(void *), void *data);
