// The IR as text, for `--emit ir` and for tests.
#pragma once

#include "ir/ir.h"

typedef struct PrintHooks {
    void (*layout)(Text *text, const struct Layout *layout);
} PrintHooks;

void print_func(Text *text, Func *func, const PrintHooks *hooks); // `hooks` may be NULL
void print_op(Text *text, Op *op, const PrintHooks *hooks);
void print_scalar(Text *text, DType dtype, Scalar value);
