// Elements and tiles as `print` shows them, in any locale.
#pragma once

#include "support/containers.h"
#include "support/scalar.h"

// As Python would. A float has the fewest digits that tell it from its neighbours in its widened type.
void format_element(Text *text, DType dtype, Scalar value);

// Nested lists on one line, from row-major `elements`. Past 1000 elements, only the ends of each axis.
void format_tile(Text *text, DType dtype, int rank, const int64_t *lengths, const Scalar *elements);
