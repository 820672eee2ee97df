// libtile: compiles Tile source, and launches its kernels on CPUs and GPUs. For C11 and C++.
//
// Load a module, look a kernel up, describe a call, ask for its result shapes and workspace, and launch it.
// Every function may be called from any thread. None prints, exits or aborts.
#ifndef TILE_H
#define TILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TILE_VERSION "0.1.0"
#define TILE_MAX_RANK 12
#define TILE_API __attribute__((visibility("default")))
#define TILE_MUST_CHECK __attribute__((warn_unused_result))

#ifdef __cplusplus
extern "C" {
#endif

TILE_API const char *tile_version(void);

// Status

// NULL is success. The caller frees anything else with tile_status_free.
typedef struct tile_failure *tile_status;

typedef enum tile_code {
    TILE_OK,
    TILE_ERROR_PROGRAM,   // the source is wrong; see the diagnostics
    TILE_ERROR_ARGUMENT,  // an argument, result or option is wrong, or an assert on them failed
    TILE_ERROR_WORKSPACE, // the workspace is too small; nothing has run
    TILE_ERROR_ASSERT,    // an assert on tensor contents failed
    TILE_ERROR_NOT_FOUND, // no such file or kernel
    TILE_ERROR_DEVICE,    // the driver or the device is missing, or has failed
    TILE_ERROR_MEMORY,
    TILE_ERROR_INTERNAL,
} tile_code;

typedef enum tile_severity { TILE_SEVERITY_ERROR, TILE_SEVERITY_WARNING, TILE_SEVERITY_REMARK } tile_severity;

typedef struct tile_diagnostic {
    tile_severity severity;
    const char *message;
    const char *fix;          // or NULL
    const char *path;         // NULL if it has no place in a source, and then so is `source_line`
    const char *source_line;  // without its line break
    int line, column, length; // from 1, in characters
} tile_diagnostic;

TILE_API tile_code tile_status_code(tile_status status);
// All of the diagnostics as text for a person. These pointers live as long as the status.
TILE_API const char *tile_status_message(tile_status status);
TILE_API const tile_diagnostic *tile_status_diagnostic(tile_status status, int index); // NULL past the last
TILE_API void tile_status_free(tile_status status);

// Tensors

// A tensor is a DLPack DLTensor. After any version of dlpack.h these are its own types. Otherwise they have
// the same members and layout under names that cannot clash with it, and a pointer may be cast either way.
#ifdef DLPACK_DLPACK_H_
typedef DLDeviceType tile_device_type;
typedef DLDevice tile_device;
typedef DLDataType tile_element;
typedef DLTensor tile_tensor;
#else
typedef int32_t tile_device_type;

typedef struct tile_device {
    tile_device_type device_type;
    int32_t device_id;
} tile_device;

typedef struct tile_element {
    uint8_t code, bits;
    uint16_t lanes;
} tile_element;

typedef struct tile_tensor {
    void *data;
    tile_device device;
    int32_t ndim;
    tile_element dtype;
    int64_t *shape;
    int64_t *strides; // in elements; NULL for contiguous
    uint64_t byte_offset;
} tile_tensor;
#endif

#define TILE_CPU ((tile_device_type)1)
#define TILE_CUDA ((tile_device_type)2)
#define TILE_HIP ((tile_device_type)10)

typedef enum tile_dtype {
    TILE_BOOL,
    TILE_I4,
    TILE_I8,
    TILE_I16,
    TILE_I32,
    TILE_I64,
    TILE_U4,
    TILE_U8,
    TILE_U16,
    TILE_U32,
    TILE_U64,
    TILE_F4E2M1,
    TILE_F8E4M3,
    TILE_F8E5M2,
    TILE_F8E8M0,
    TILE_F16,
    TILE_BF16,
    TILE_TF32, // a tensor of it is an f32 tensor
    TILE_F32,
    TILE_F64,
} tile_dtype;

TILE_API const char *tile_dtype_name(tile_dtype dtype); // "bf16"; NULL for a number that is no type
TILE_API tile_element tile_dtype_element(tile_dtype dtype);

typedef struct tile_shape {
    tile_dtype dtype;
    int rank;
    int64_t lengths[TILE_MAX_RANK];
    size_t bytes; // of a contiguous tensor
} tile_shape;

static inline tile_device tile_device_of(tile_device_type type, int id) {
    tile_device device = {type, id};
    return device;
}

// A contiguous tensor. It keeps the pointer to `lengths`.
static inline tile_tensor tile_tensor_of(void *data, tile_device device, tile_dtype dtype, int rank,
                                         const int64_t *lengths) {
    tile_tensor tensor = {data, device, rank, tile_dtype_element(dtype), (int64_t *)lengths, NULL, 0};
    return tensor;
}

// Arguments

typedef enum tile_value_kind {
    TILE_VALUE_DEFAULT, // the parameter's default; None for an optional tensor
    TILE_VALUE_TENSOR,
    TILE_VALUE_BOOL,
    TILE_VALUE_INT, // a u64 parameter takes its bits
    TILE_VALUE_FLOAT,
    TILE_VALUE_STRING,
    TILE_VALUE_DTYPE,
} tile_value_kind;

typedef struct tile_value {
    tile_value_kind kind;
    union {
        int64_t integer; // also a bool or a tile_dtype
        double real;
        const char *string;
        const tile_tensor *tensor;
    };
} tile_value;

static inline tile_value tile_value_of(tile_value_kind kind, int64_t integer) {
    tile_value value = {kind, {integer}};
    return value;
}

static inline tile_value tile_arg_default(void) { return tile_value_of(TILE_VALUE_DEFAULT, 0); }
static inline tile_value tile_arg_bool(bool flag) { return tile_value_of(TILE_VALUE_BOOL, flag); }
static inline tile_value tile_arg_int(int64_t integer) { return tile_value_of(TILE_VALUE_INT, integer); }
static inline tile_value tile_arg_dtype(tile_dtype dtype) { return tile_value_of(TILE_VALUE_DTYPE, dtype); }

static inline tile_value tile_arg_float(double real) {
    tile_value value = tile_value_of(TILE_VALUE_FLOAT, 0);
    value.real = real;
    return value;
}

static inline tile_value tile_arg_string(const char *string) {
    tile_value value = tile_value_of(TILE_VALUE_STRING, 0);
    value.string = string;
    return value;
}

// NULL leaves an optional tensor out.
static inline tile_value tile_arg_tensor(const tile_tensor *tensor) {
    tile_value value = tile_value_of(tensor ? TILE_VALUE_TENSOR : TILE_VALUE_DEFAULT, 0);
    value.tensor = tensor;
    return value;
}

// Modules

typedef struct tile_module tile_module;
typedef struct tile_kernel tile_kernel;

// Takes each line that a kernel's `print` makes, without its line break, on any thread.
typedef void (*tile_print_function)(const char *line, void *data);

// Any member may be NULL. Lists end with NULL. All are copied.
typedef struct tile_options {
    const char *target;               // "avx2", "sm_80", ...; by default, the device of each call's tensors
    const char *const *include_paths; // where `from x import y` looks, after the file's own folder
    const char *const *defines;       // "BM=64", as for `tilecc -D`
    const char *const *settings;      // "strict=1", as for `tilecc --set`; also "debug=1"
    tile_print_function print;        // without it, `print` does nothing
    void *print_data;
} tile_options;

// These parse. A kernel is compiled when a call first needs it. `options` may be NULL. For source text,
// `path` names it in diagnostics and locates its imports, and may be NULL.
TILE_API TILE_MUST_CHECK tile_status tile_module_load(const char *path, const tile_options *options,
                                                      tile_module **module);
TILE_API TILE_MUST_CHECK tile_status tile_module_compile(const char *source, const char *path,
                                                         const tile_options *options, tile_module **module);
// Text for a person about what loading passed over, such as tunings that are out of date. NULL past the last.
TILE_API const char *tile_module_warning(const tile_module *module, int index);
// Frees its kernels too, after waiting for any GPU that has run them. No call may be in progress.
TILE_API void tile_module_free(tile_module *module);

TILE_API TILE_MUST_CHECK tile_status tile_module_kernel(tile_module *module, const char *name,
                                                        tile_kernel **kernel);
TILE_API tile_kernel *tile_module_kernel_at(tile_module *module, int index); // NULL past the last

// Kernels

typedef struct tile_parameter {
    const char *name;
    const char *annotation; // as written: "T[M, N]"
    tile_value_kind kind;   // of the argument that it takes
    bool is_constant, is_inout, is_optional, has_default;
    tile_value default_value;
} tile_parameter;

TILE_API const char *tile_kernel_name(const tile_kernel *kernel);
TILE_API const char *tile_kernel_docstring(const tile_kernel *kernel); // "" if it has none
TILE_API const tile_parameter *tile_kernel_parameter(const tile_kernel *kernel,
                                                     int index); // NULL past the last
TILE_API int tile_kernel_result_count(const tile_kernel *kernel);
TILE_API int tile_kernel_variant_count(const tile_kernel *kernel); // compiled or read from the cache so far

// One call. Zero what you do not use. All of its memory is on one device.
typedef struct tile_call {
    const tile_value *arguments; // in the order of the parameters; those left off the end take their defaults
    int argument_count;
    const tile_tensor *results; // contiguous
    int result_count;
    void *workspace; // any alignment; free for other use once the launch has finished
    size_t workspace_bytes;
    void *stream; // a CUstream or hipStream_t; NULL is the default stream
} tile_call;

// Checks the arguments, and fills in one shape for each result. It generates no code.
TILE_API TILE_MUST_CHECK tile_status tile_kernel_shapes(tile_kernel *kernel, const tile_call *call,
                                                        tile_shape *shapes);
// Compiles and loads what the call needs, and says how much workspace it takes, which is often none. If the
// call has no results yet, they are taken to be 64-byte aligned.
TILE_API TILE_MUST_CHECK tile_status tile_kernel_prepare(tile_kernel *kernel, const tile_call *call,
                                                         size_t *workspace_bytes);
// Runs the call: to its end on a CPU, and in the order of its stream on a GPU. It uses the thread's current
// GPU context if that is on the tensors' device, and otherwise that device's primary context. A warm launch
// neither allocates nor synchronises, unless the kernel prints or checks tensor contents.
TILE_API TILE_MUST_CHECK tile_status tile_kernel_launch(tile_kernel *kernel, const tile_call *call);

// Tuning

typedef struct tile_tune_options {
    double seconds; // about how long to search; 0 for 20
    double
        tolerance; // how far results may be from the default's, as `tol` in a @check; 0 for each type's own
    bool save;     // also add the winner to the tuning file beside the source
} tile_tune_options;

typedef struct tile_tuning {
    double default_seconds, best_seconds; // of one launch
    int tried, failed;                    // candidates
    char choice[512];                     // "BM=64 warps=8"; "" if the default won
} tile_tuning;

// Searches for the fastest variant for calls of this size class, which the kernel then uses: prepare such a
// call again, since its workspace may change. The search runs the installation's `tilecc` on copies of the
// arguments. The call needs no results and no workspace, and nothing of it is written. `options` and `result`
// may be NULL.
TILE_API TILE_MUST_CHECK tile_status tile_kernel_tune(tile_kernel *kernel, const tile_call *call,
                                                      const tile_tune_options *options, tile_tuning *result);

// Device memory, for programs that have no GPU runtime of their own

TILE_API TILE_MUST_CHECK tile_status tile_memory_allocate(tile_device device, size_t bytes, void **memory);
TILE_API void tile_memory_free(tile_device device, void *memory);
// These follow the work in the default stream, and return when the copy is done.
TILE_API TILE_MUST_CHECK tile_status tile_memory_upload(tile_device device, void *to, const void *from_host,
                                                        size_t bytes);
TILE_API TILE_MUST_CHECK tile_status tile_memory_download(tile_device device, void *to_host, const void *from,
                                                          size_t bytes);
TILE_API TILE_MUST_CHECK tile_status tile_stream_wait(tile_device device, void *stream);

#ifdef __cplusplus
}
#endif
#endif
