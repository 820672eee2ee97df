// Tensors in .npy and safetensors files. Errors are reported to the context, and name the file.
#pragma once

#include "ir/interp/interp.h"

typedef struct NamedTensor {
    const char *name;
    HostTensor tensor;
} NamedTensor;

typedef VEC(NamedTensor) NamedTensors;

typedef struct FileBytes {
    const char *path;
    const uint8_t *data;
    size_t size;
} FileBytes;

// `place` is FILE.npy, FILE.safetensors:KEY or FILE.safetensors, which stands for its only tensor or else
// for the one called `default_key`. The tensor is the caller's own copy.
bool tensor_read(Context *context, const char *place, const char *default_key, HostTensor *tensor);

// Writes a safetensors file, a .npy file (of one tensor) or a folder of NAME.npy files, as `path` ends. The
// tensors are contiguous. Each file is replaced whole or not at all.
bool tensors_write(Context *context, const char *path, const NamedTensors *tensors);
bool is_npy_path(const char *path);

// The formats. A failure unwinds to context_run.

HostTensor npy_decode(Context *context, const FileBytes *file);
void npy_encode(Text *bytes, const HostTensor *tensor); // widens a type that .npy lacks
bool npy_has_type(DType dtype);

HostTensor safetensors_decode(Context *context, const FileBytes *file, const char *key,
                              const char *default_key);
void safetensors_encode(Text *bytes, const NamedTensors *tensors);

_Noreturn void file_error(Context *context, const FileBytes *file, const char *format, ...) PRINTF_LIKE(3);
HostTensor tensor_from_bytes(Context *context, HostTensor layout, const uint8_t *bytes);
