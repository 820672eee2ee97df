#include "tilecc/tensor_file.h"

#include "support/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const char SAFETENSORS[] = ".safetensors";

static bool ends_with(const char *text, const char *suffix) {
    size_t size = strlen(text), suffix_size = strlen(suffix);
    return size >= suffix_size && strcmp(text + size - suffix_size, suffix) == 0;
}

bool is_npy_path(const char *path) { return ends_with(path, ".npy"); }

void file_error(Context *context, const FileBytes *file, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *cause = context_vformat(context, format, arguments);
    va_end(arguments);
    report_fatal(context, NO_LOCATION, "cannot read '%s': %s", file->path, cause);
}

HostTensor tensor_from_bytes(Context *context, HostTensor layout, const uint8_t *bytes) {
    size_t size = host_tensor_bytes(&layout);
    uint8_t *data = context_copy(context, bytes, size);
    for (size_t i = 0; layout.dtype == DT_BOOL && i < size; i++) data[i] = data[i] != 0;
    layout.data = data;
    return layout;
}

static void unmap(void *data) {
    const FileBytes *file = data;
    munmap((void *)file->data, file->size);
}

// A checkpoint may be far larger than the one tensor that is wanted, so a file is mapped if it can be.
static bool map_file(Context *context, FileBytes *file) {
    struct stat status;
    if (stat(file->path, &status) != 0 || !S_ISREG(status.st_mode)) return false;
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return false;
    file->size = (size_t)status.st_size;
    file->data = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    if (file->data == MAP_FAILED) return false;
    context_defer(context, unmap, file);
    return true;
}

static const FileBytes *open_file(Context *context, const char *path) {
    const size_t stream_limit = (size_t)1 << 32;
    FileBytes *file = NEW(context, FileBytes);
    file->path = path;
    if (map_file(context, file)) return file;
    char *data;
    int error = file_read(path, stream_limit, &data, &file->size);
    if (error) file_error(context, file, "%s", strerror(error));
    context_defer(context, free, data);
    file->data = (uint8_t *)data;
    return file;
}

typedef struct Reading {
    Context *context;
    const char *place, *default_key;
    HostTensor *tensor;
} Reading;

static void read_tensor(void *data) {
    const Reading *reading = data;
    Context *context = reading->context;
    const char *path = reading->place, *key = NULL;
    const char *suffix = strstr(path, ".safetensors:");
    if (suffix) {
        key = suffix + sizeof SAFETENSORS;
        path = context_strndup(context, path, (size_t)(key - 1 - path));
    }
    const FileBytes *file = open_file(context, path);
    *reading->tensor = ends_with(path, SAFETENSORS)
                           ? safetensors_decode(context, file, key, reading->default_key)
                           : npy_decode(context, file);
}

bool tensor_read(Context *context, const char *place, const char *default_key, HostTensor *tensor) {
    return context_run(context, read_tensor, &(Reading){context, place, default_key, tensor});
}

static bool succeeded(Context *context, const char *path, int error) {
    if (error) report(context, SEVERITY_ERROR, NO_LOCATION, "cannot write '%s': %s", path, strerror(error));
    return !error;
}

static bool write_npy(Context *context, const char *path, const HostTensor *tensor) {
    Text bytes = {.context = context};
    npy_encode(&bytes, tensor);
    return succeeded(context, path, file_replace(path, bytes.data, bytes.size));
}

// Together, so that a full disk leaves no mix of new and earlier results.
static bool write_folder(Context *context, const char *folder, const NamedTensors *tensors) {
    if (!succeeded(context, folder, make_folders(folder, 0777))) return false;
    NewFile *files = NEW_ARRAY(context, NewFile, tensors->count);
    for (int i = 0; i < tensors->count; i++) {
        Text bytes = {.context = context};
        npy_encode(&bytes, &tensors->items[i].tensor);
        files[i] = (NewFile){context_format(context, "%s/%s.npy", folder, tensors->items[i].name), bytes.data,
                             bytes.size};
    }
    const char *failed;
    int error = files_replace(tensors->count, files, &failed);
    return succeeded(context, failed, error);
}

bool tensors_write(Context *context, const char *path, const NamedTensors *tensors) {
    if (is_npy_path(path) && tensors->count == 1) return write_npy(context, path, &tensors->items[0].tensor);
    if (!ends_with(path, SAFETENSORS)) return write_folder(context, path, tensors);
    Text bytes = {.context = context};
    safetensors_encode(&bytes, tensors);
    return succeeded(context, path, file_replace(path, bytes.data, bytes.size));
}
