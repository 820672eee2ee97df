// Builds whole-tensor algorithms that take a long axis apart, with a launch for each stage.
#pragma once

#include "passes/analysis.h"

// Whether the axis is known to be longer than `bound`, and can be taken apart here.
bool is_longer(const Builder *b, const Value *x, int axis, int64_t bound);

// Cuts the axis into groups of `size`, which lie along a new axis after it, and gives each element's place.
Value *in_groups(Builder *b, Value *x, int axis, int64_t size, Value *fill, Value **place);

// The elements at `index` along the axis. A `shape` of higher rank has two axes in place of that one.
Value *take_along(Builder *b, Value *x, const Shape *shape, int axis, Value *index, Value *fill);

Value *build_stage(Builder *b, DType dtype, const Shape *shape); // a tensor between two launches
// Writes `x` to such a tensor, at `index` along the axis, and gives the tensor.
Value *store_stage(Builder *b, Value *x, const Shape *shape, int axis, Value *index);
Value *kept(Builder *b, Value *x, int axis); // `x`, after a trip through one
bool is_stage(const Value *tensor);

Shape with_length(Shape shape, int axis, Sym *length);
Value *with_constant(Builder *b, Fn fn, Value *x, int64_t constant);
