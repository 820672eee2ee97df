// An allocator over memory that it is given. Freed blocks wait in a list for each size, and never merge.
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { HEAP_ALIGNMENT = 16, HEAP_SIZES = 256 };

typedef struct Heap {
    char *next, *end; // what has never been handed out
    void *freed[HEAP_SIZES];
} Heap;

// Replaces what is left of the earlier memory. Blocks that were taken from that stay valid.
void heap_supply(Heap *heap, void *memory, size_t bytes);
size_t heap_supply_needed(size_t bytes, size_t alignment); // for one block

void *heap_take(Heap *heap, size_t bytes, size_t alignment); // NULL if it needs more memory
void heap_give_back(Heap *heap, void *block);
size_t heap_block_bytes(const void *block);
