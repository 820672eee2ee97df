// How `print` in a kernel reaches the host.
//
// A record is a run of 64-bit words: the index of the PRINT in the program's `prints`, and then for each
// operand its lengths, followed by its elements as Scalars in row-major order.
#pragma once

#include <stdint.h>

// A GPU thread reserves room with an atomic add to `used`. A record that does not fit is not written; the
// buffer starts filled with ones, so an index of all ones ends the records.
typedef struct PrintBuffer {
    uint64_t used, capacity; // in words
    uint64_t words[];
} PrintBuffer;

// A CPU kernel calls this for each record, with its own slots.
typedef void (*PrintRecord)(const uint64_t *slots, const uint64_t *record);
