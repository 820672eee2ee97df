// The fused, tiled program as Tile source, for `--emit tile`.
#pragma once

#include "ir/ir.h"

typedef struct SourceParameter {
    const char *name;
    const char *annotation;    // used if the function has no such run-time parameter
    const char *default_value; // or NULL
    bool is_optional;
} SourceParameter;

// What the IR no longer knows of the `def`.
typedef struct SourceHeader {
    const char *decorators, *assertions; // whole lines
    int parameter_count;
    const SourceParameter *parameters;
} SourceHeader;

// Tiles a freshly elaborated function, and prints it as a `def` that is right for any sizes: the example
// call guides the tiling, but nothing in the result relies on it.
void tile_as_source(Text *text, Func *func, const SourceHeader *header);
