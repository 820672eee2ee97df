// The f32 tensors of a safetensors file, by name. Any error ends the program.
#pragma once

#include <tile.h>

typedef struct Tensor {
    void *data;
    tile_dtype dtype;
    int rank;
    int64_t lengths[4];
} Tensor;

typedef struct Checkpoint {
    struct cJSON *index;
    const char *data;
    size_t size;
} Checkpoint;

_Noreturn void die(const char *problem, const char *subject);

Checkpoint checkpoint_open(const char *path);
bool checkpoint_has(const Checkpoint *checkpoint, const char *name);
Tensor checkpoint_tensor(const Checkpoint *checkpoint, const char *name,
                         size_t *bytes); // in the file's mapping
