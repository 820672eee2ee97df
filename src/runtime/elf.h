// Loads the x86-64 relocatable objects that the CPU back end makes, so that running needs no LLVM.
#pragma once

#include "runtime/status.h"

// A zeroed one holds nothing. The object's bytes, which are 8-byte aligned, must outlive it.
typedef struct LoadedObject {
    const char *file;
    char *memory;
    size_t memory_size;
    size_t *offsets; // of each section in `memory`
} LoadedObject;

tile_status object_load(const void *file, size_t size,
                        LoadedObject *object); // unload it even after a failure
tile_status object_find(const LoadedObject *object, const char *symbol, void **address);
void object_unload(LoadedObject *object);
