#include "support/utf8.h"

#include "support/containers.h"

int utf8_decode(const char *text, uint32_t *code) {
    const unsigned char *bytes = (const unsigned char *)text;
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    *code = bytes[0];
    if (*code < 0x80) return 1;
    if (*code < 0xC0 || *code > 0xF4) return 0;
    int size = *code < 0xE0 ? 2 : *code < 0xF0 ? 3 : 4;
    *code &= 0x7FU >> size;
    for (int i = 1; i < size; i++) {
        if ((bytes[i] & 0xC0) != 0x80) return 0;
        *code = *code << 6 | (bytes[i] & 0x3F);
    }
    return *code >= least[size] && *code <= 0x10FFFF && (*code < 0xD800 || *code > 0xDFFF) ? size : 0;
}

const char *utf8_repaired(Context *context, const char *text) {
    Text repaired = {.context = context};
    while (*text) {
        int size = utf8_decode(text, &(uint32_t){0});
        text_append(&repaired, size ? text : "\xEF\xBF\xBD", size ? (size_t)size : 3);
        text += size ? size : 1;
    }
    return text_string(&repaired);
}
