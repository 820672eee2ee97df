// Whether a result is the expected one, by the rule of @check.
#pragma once

#include "tilecc/trial.h"

// Sets `rms`, and `tolerance` from the case's, which is negative for the type's default.
void expected_measure(Expected *expected, double tolerance);

// Fills an output with values that are wrong everywhere, so that an element that is never written fails.
void poison_output(const Expected *expected, const HostTensor *contiguous);

// What is wrong with `actual`, or NULL.
const char *describe_mismatch(Context *context, const Expected *expected, const HostTensor *actual);
