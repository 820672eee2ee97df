// Holds a call's arguments and results against a plan.
#pragma once

#include "runtime/launcher.h"
#include "support/scalar.h"

// Puts the arguments, and the results' addresses, in their registers. It sets `missed` if they do not fit.
tile_status bind_arguments(Frame *frame);

// These two follow the plan's head.
tile_status shape_results(const Frame *frame, tile_shape *shapes);
tile_status check_results(const Frame *frame);

// Refuses a tensor with no memory, and a written one that provably overlaps another or itself.
tile_status check_memory(const Frame *frame);

// A failed check or assert. `actual` and `declared` are lengths, for a message that blames an axis.
COLD tile_status fail_with_message(const Plan *plan, tile_code code, const PlanMessage *message,
                                   int64_t actual, int64_t declared);

// A bool serves as an int, an int as a float, and 0 and 1 as bools. False for any other mismatch.
bool value_as_kind(tile_value value, tile_value_kind kind, tile_value *converted);
bool value_as_scalar(tile_value value, DType dtype, Scalar *scalar); // also false if it is out of range
tile_value_kind scalar_value_kind(DType dtype);
COLD tile_status fail_wrong_kind(const char *kernel, const char *parameter, tile_value_kind wanted,
                                 tile_value given);
COLD tile_status fail_too_many_arguments(const char *kernel, int wanted, int given);

// Whether it can be read at all: its pointers, rank and lengths.
tile_status check_descriptor(const char *kernel, const char *parameter, const tile_tensor *tensor);
