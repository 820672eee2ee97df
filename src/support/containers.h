// Growable arrays, hash maps and text that live in a context's arena. A zeroed one is empty.
#pragma once

#include "support/context.h"

#define VEC(Type)            \
    struct {                 \
        Type *items;         \
        int count, capacity; \
    }

void *vec_grow(Context *context, void *items, int *capacity, size_t item_size);

// The item is evaluated before the array grows, so it may itself push to the array.
#define PUSH(context, vec, ...)                                                             \
    do {                                                                                    \
        __typeof__(*(vec).items) pushed_ = __VA_ARGS__;                                     \
        if ((vec).count == (vec).capacity)                                                  \
            (vec).items = vec_grow(context, (vec).items, &(vec).capacity, sizeof(pushed_)); \
        (vec).items[(vec).count++] = pushed_;                                               \
    } while (0)

// `item` points at each element in turn.
#define FOR_EACH(item, vec) \
    for (__typeof__(*(vec).items) *item = (vec).items; item && item < (vec).items + (vec).count; item++)

// From a non-NULL pointer to a pointer. It cannot be iterated, so no result depends on addresses.
typedef struct Map {
    struct MapEntry *entries;
    size_t count, capacity;
} Map;

void *map_get(const Map *map, const void *key);
void map_put(Context *context, Map *map, const void *key, void *value);

typedef struct Text {
    Context *context;
    char *data; // NUL-terminated once anything was appended
    size_t size, capacity;
} Text;

void text_append(Text *text, const char *bytes, size_t size);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2);
const char *text_string(const Text *text);
