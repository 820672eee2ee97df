// A safetensors file is the size of its index as a u64, the index as JSON, and then the tensors' bytes.
#include "checkpoint.h"

#include <cjson/cJSON.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

void die(const char *problem, const char *subject) {
    fprintf(stderr, "gpt2: %s%s\n", problem, subject);
    exit(1);
}

Checkpoint checkpoint_open(const char *path) {
    struct stat status;
    int file = open(path, O_RDONLY);
    if (file < 0 || fstat(file, &status) != 0) die("cannot open ", path);
    size_t size = (size_t)status.st_size;
    const char *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    uint64_t index_size = UINT64_MAX;
    if (bytes != MAP_FAILED && size >= sizeof index_size) memcpy(&index_size, bytes, sizeof index_size);
    size_t rest = size - sizeof index_size;
    cJSON *index = size >= sizeof index_size && index_size <= rest
                       ? cJSON_ParseWithLength(bytes + sizeof index_size, index_size)
                       : NULL;
    if (!index) die("this is not a safetensors file: ", path);
    return (Checkpoint){index, bytes + sizeof index_size + index_size, rest - index_size};
}

// A checkpoint of the model with its head has one more level of names.
static const cJSON *find(const Checkpoint *checkpoint, const char *name) {
    char nested[128];
    snprintf(nested, sizeof nested, "transformer.%s", name);
    const cJSON *entry = cJSON_GetObjectItemCaseSensitive(checkpoint->index, name);
    return entry ? entry : cJSON_GetObjectItemCaseSensitive(checkpoint->index, nested);
}

bool checkpoint_has(const Checkpoint *checkpoint, const char *name) { return find(checkpoint, name); }

Tensor checkpoint_tensor(const Checkpoint *checkpoint, const char *name, size_t *bytes) {
    const cJSON *entry = find(checkpoint, name), *shape = cJSON_GetObjectItem(entry, "shape");
    const char *dtype = cJSON_GetStringValue(cJSON_GetObjectItem(entry, "dtype"));
    Tensor tensor = {.dtype = TILE_F32, .rank = cJSON_GetArraySize(shape)};
    if (!dtype || strcmp(dtype, "F32") != 0 || tensor.rank < 1 || tensor.rank > 2)
        die("the checkpoint has no f32 tensor ", name);
    double size = sizeof(float),
           start = cJSON_GetNumberValue(cJSON_GetArrayItem(cJSON_GetObjectItem(entry, "data_offsets"), 0));
    for (int axis = 0; axis < tensor.rank; axis++) {
        tensor.lengths[axis] = cJSON_GetArrayItem(shape, axis)->valueint;
        size *= (double)tensor.lengths[axis];
    }
    if (!(start >= 0 && size >= 0 && start + size <= (double)checkpoint->size))
        die("the checkpoint ends before ", name);
    tensor.data = (void *)(checkpoint->data + (size_t)start);
    *bytes = (size_t)size;
    return tensor;
}
