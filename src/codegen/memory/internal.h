// What scope.c and wrappers.c share.
#pragma once

#include "codegen/memory/heap.h"
#include "codegen/memory/scope.h"

enum { MOST_CHUNKS = 128, MOST_ENDINGS = 32 };

typedef struct Chunk {
    void *memory;
    size_t bytes;
} Chunk;

typedef struct Ending {
    void (*run)(void *);
    void *data;
} Ending;

typedef struct Scope {
    Context *context;
    int locks_held; // and one-time initialisers that are running
    int chunk_count, ending_count;
    size_t bytes;
    Chunk chunks[MOST_CHUNKS];
    Ending endings[MOST_ENDINGS];
    Heap heap;
} Scope;

static inline bool lies_in(Chunk chunk, const void *block) {
    return (uintptr_t)block - (uintptr_t)chunk.memory < chunk.bytes;
}

Scope *current_scope(void); // or NULL
// Gives the heap at least this much more, or aborts the compilation.
void grow_scope(Scope *scope, size_t least);
