#include "support/source_line.h"

#include "support/diagnostics.h"

#include <string.h>

static bool starts_character(char byte) { return ((unsigned char)byte & 0xC0) != 0x80; }

// The offset that lies `count` characters after `offset`, or the end of the text.
static size_t skip_characters(const char *text, size_t offset, int count) {
    for (; count > 0 && text[offset]; count--) do
            offset++;
        while (!starts_character(text[offset]));
    return offset;
}

SourceLine source_line_of(Context *context, Location location) {
    const Source *source = location.source;
    if (!source) return (SourceLine){0};
    LineColumn place = location_line_column(location);
    size_t offset = location.offset < source->size ? location.offset : source->size, start = offset;
    for (int before = place.column - 1; before > 0; before -= starts_character(source->text[start])) start--;
    size_t end = offset + strcspn(source->text + offset, "\r\n");
    int length = 0;
    for (size_t i = offset; i < end && i < offset + location.length; i++)
        length += starts_character(source->text[i]);
    return (SourceLine){context_format(context, "%s", source->path),
                        context_strndup(context, source->text + start, end - start), place.line, place.column,
                        length};
}

Location source_line_location(Context *context, SourceLine place) {
    if (!place.path) return NO_LOCATION;
    size_t breaks = (size_t)place.line - 1, size = breaks + strlen(place.text);
    char *text = context_alloc(context, size + 1);
    memset(text, '\n', breaks);
    memcpy(text + breaks, place.text, size - breaks);
    Source *source = NEW(context, Source);
    *source = (Source){context_format(context, "%s", place.path), text, size};
    size_t offset = skip_characters(text, breaks, place.column - 1);
    size_t end = skip_characters(text, offset, place.length);
    return (Location){source, (uint32_t)offset, (uint32_t)(end - offset)};
}
