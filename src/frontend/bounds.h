// The front end's limits, all far above real use. docs/language.md states them.
#pragma once

enum {
    LIMIT_SOURCE_BYTES = 4 << 20, // of one file
    LIMIT_IMPORT_DEPTH = 32,
    LIMIT_IMPORTED_FILES = 256,
    LIMIT_NESTING = 100,          // of brackets, and of indented blocks
    LIMIT_EXPRESSION_DEPTH = 500, // a chain of n operators is n deep
    LIMIT_PARAMETERS = 256,
    LIMIT_INLINING_DEPTH = 64,
    LIMIT_TOTAL_DEPTH = 1000,  // of expressions and blocks, through every inlined call
    LIMIT_UNROLL = 4096,       // iterations of one loop
    LIMIT_STEPS = 1000000,     // expressions and statements, after inlining and unrolling
    LIMIT_VALUES = 500000,     // in the IR of one entry point
    LIMIT_TUPLE_ITEMS = 65536, // also at all depths together, and the elements of an `array`
    LIMIT_TILE_SIZE = 1 << 30,
    LIMIT_CASES = 4096, // from one decorator
    LIMIT_ERRORS = 20,  // reported in one run
};
