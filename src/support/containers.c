#include "support/containers.h"

#include <stdio.h>
#include <string.h>

void *vec_grow(Context *context, void *items, int *capacity, size_t item_size) {
    REQUIRE(context, *capacity < 1 << 30);
    int grown = *capacity ? 2 * *capacity : 4;
    void *moved = context_alloc(context, (size_t)grown * item_size);
    if (items) memcpy(moved, items, (size_t)*capacity * item_size);
    *capacity = grown;
    return moved;
}

typedef struct MapEntry {
    const void *key;
    void *value;
} MapEntry;

static MapEntry *find_slot(const Map *map, const void *key) {
    size_t mask = map->capacity - 1;
    size_t slot = ((uintptr_t)key * 0x9E3779B97F4A7C15u) >> 32 & mask;
    while (map->entries[slot].key && map->entries[slot].key != key) slot = (slot + 1) & mask;
    return &map->entries[slot];
}

void *map_get(const Map *map, const void *key) { return map->capacity ? find_slot(map, key)->value : NULL; }

void map_put(Context *context, Map *map, const void *key, void *value) {
    if (2 * map->count >= map->capacity) {
        Map grown = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 16};
        grown.entries = NEW_ARRAY(context, MapEntry, grown.capacity);
        for (size_t i = 0; i < map->capacity; i++)
            if (map->entries[i].key) *find_slot(&grown, map->entries[i].key) = map->entries[i];
        *map = grown;
    }
    MapEntry *entry = find_slot(map, key);
    map->count += !entry->key;
    *entry = (MapEntry){key, value};
}

static char *reserve(Text *text, size_t more) {
    if (text->size + more + 1 > text->capacity) {
        text->capacity = 2 * (text->size + more) + 64;
        char *moved = context_alloc(text->context, text->capacity);
        if (text->data) memcpy(moved, text->data, text->size);
        text->data = moved;
    }
    char *end = text->data + text->size;
    text->size += more;
    text->data[text->size] = 0;
    return end;
}

void text_append(Text *text, const char *bytes, size_t size) {
    if (size) memcpy(reserve(text, size), bytes, size);
}

void text_printf(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length <= 0) return;
    char *end = reserve(text, (size_t)length);
    va_start(arguments, format);
    vsnprintf(end, (size_t)length + 1, format, arguments);
    va_end(arguments);
}

const char *text_string(const Text *text) { return text->data ? text->data : ""; }
