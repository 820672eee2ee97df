// A block follows a word that holds the number of its size. Sizes count that word, and go up by 16 bytes at
// first and then by four steps to each doubling.
#include "codegen/memory/heap.h"

#include <stdint.h>

enum { HEADER_BYTES = sizeof(size_t), EVEN_SIZES = 8, STEP_BITS = 2, STEPS = 1 << STEP_BITS };

static const size_t LARGEST = SIZE_MAX / 8;

static size_t size_number(size_t bytes) {
    size_t units = (bytes + HEADER_BYTES - 1) / HEAP_ALIGNMENT; // less one
    if (units < EVEN_SIZES) return units;
    size_t shift = (size_t)(63 - __builtin_clzl(units) - STEP_BITS);
    return shift * STEPS + (units >> shift);
}

static size_t size_bytes(size_t number) {
    if (number < EVEN_SIZES) return (number + 1) * HEAP_ALIGNMENT;
    return ((number % STEPS + STEPS + 1) << (number / STEPS - 1)) * HEAP_ALIGNMENT;
}

void heap_supply(Heap *heap, void *memory, size_t bytes) {
    heap->next = memory;
    heap->end = heap->next + bytes;
}

size_t heap_supply_needed(size_t bytes, size_t alignment) {
    return bytes > LARGEST || alignment > LARGEST ? LARGEST : size_bytes(size_number(bytes)) + alignment;
}

void *heap_take(Heap *heap, size_t bytes, size_t alignment) {
    if (bytes > LARGEST) return NULL;
    size_t number = size_number(bytes);
    void **freed = (void **)heap->freed[number];
    if (freed && ((uintptr_t)freed & (alignment - 1)) == 0) {
        heap->freed[number] = *freed;
        return (void *)freed;
    }
    size_t gap = -((uintptr_t)heap->next + HEADER_BYTES) & (alignment - 1), size = size_bytes(number);
    if (gap + size > (uintptr_t)heap->end - (uintptr_t)heap->next) return NULL;
    size_t *header = (void *)(heap->next + gap);
    heap->next += gap + size;
    *header = number;
    return header + 1;
}

void heap_give_back(Heap *heap, void *block) {
    void **list = &heap->freed[((size_t *)block)[-1]];
    *(void **)block = *list;
    *list = block;
}

size_t heap_block_bytes(const void *block) { return size_bytes(((const size_t *)block)[-1]) - HEADER_BYTES; }
