// The interpreter: runs any Func, before or after any pass, on host memory.
//
// It is the oracle for the back ends, so it shares no lowering with them. Tiles have their exact lengths,
// sums and products accumulate in f64, and a grid's iterations run in order. It never changes the Func.
#pragma once

#include "ir/ir.h"

typedef struct HostTensor {
    DType dtype;
    int rank;
    int64_t lengths[MAX_RANK], strides[MAX_RANK]; // strides count elements, and have any sign
    void *data;                                   // the first element, at any alignment
} HostTensor;

HostTensor host_tensor_layout(DType dtype, int rank, const int64_t *lengths); // contiguous, with no data
HostTensor host_tensor_create(Context *context, DType dtype, int rank, const int64_t *lengths); // zeroed
int64_t host_tensor_count(const HostTensor *tensor); // INT64_MAX if that overflows
size_t host_tensor_bytes(const HostTensor *tensor);  // when contiguous; SIZE_MAX if that overflows
bool host_tensor_is_contiguous(const HostTensor *tensor);

// `ordinal` counts elements in row-major order.
Scalar host_tensor_get(const HostTensor *tensor, int64_t ordinal);
void host_tensor_set(const HostTensor *tensor, int64_t ordinal, Scalar value);
void host_tensor_copy(const HostTensor *to, const HostTensor *from); // of one shape; converts as `.to` does

typedef struct InterpArgument {
    HostTensor tensor;
    Scalar scalar; // of the parameter's type
} InterpArgument;

typedef struct InterpCall {
    const InterpArgument *arguments; // one for each of func->parameters
    void *const *outputs;            // memory for each of func->outputs; NULL to take it from the context
    void (*print)(const char *line, void *data); // may be NULL; the line has no newline
    void *print_data;
    // Other than 0: compute at most this many patches of each result, and what they depend on.
    int sample_patches;
    int64_t work_limit; // other than 0: fail after about this many nanoseconds' worth of operations
} InterpCall;

typedef struct InterpResult {
    int parameter; // the inout parameter that this is, or -1 for an output
    HostTensor tensor;
    // Of an output, by ordinal: 0 where nothing was stored, or only what came from unwritten memory.
    const uint8_t *written;
    const int64_t *samples; // the ordinals that were computed; NULL if all were
    int64_t sample_count;
} InterpResult;

typedef struct InterpResults {
    InterpResult *items; // the outputs, then the inout parameters
    int count;
    bool over_limit; // why the run failed
} InterpResults;

// These say whether they succeeded. Errors (a failed launch check or assert) and warnings go to `context`,
// which need not be the function's. Tile sizes of 0 are picked from func->options->size_seed.
bool interp_run(Context *context, const Func *func, const InterpCall *call, InterpResults *results);

// Only checks the launch, and lays out each of func->outputs with no data.
bool interp_output_shapes(Context *context, const Func *func, const InterpArgument *arguments,
                          HostTensor *outputs);
