// Renders diagnostics. The echoed line is the user's text, so it is cut to a window around the caret, and
// whatever could steer a terminal is replaced.
#include "support/diagnostics.h"

#include "support/utf8.h"

#include <string.h>

enum { ECHO_BEFORE = 100, ECHO_AFTER = 120 }; // bytes on each side of the caret

static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";

static bool is_continuation(char byte) { return ((unsigned char)byte & 0xC0) == 0x80; }
static bool is_line_end(char byte) { return byte == '\n' || byte == '\r'; }

static size_t clamped_offset(Location location) {
    return location.offset < location.source->size ? location.offset : location.source->size;
}

static size_t line_start(const Source *source, size_t offset) {
    size_t start = offset;
    while (start > 0 && !is_line_end(source->text[start - 1])) start--;
    bool marked = start == 0 && offset >= 3 && memcmp(source->text, BYTE_ORDER_MARK, 3) == 0;
    return marked ? 3 : start;
}

LineColumn location_line_column(Location location) {
    if (!location.source) return (LineColumn){0, 0};
    const char *text = location.source->text;
    size_t offset = clamped_offset(location);
    LineColumn place = {1, 1};
    for (size_t i = 0; i < offset; i++)
        place.line += text[i] == '\n' || (text[i] == '\r' && text[i + 1] != '\n');
    for (size_t i = line_start(location.source, offset); i < offset; i++)
        place.column += !is_continuation(text[i]);
    return place;
}

const char *severity_name(Severity severity) {
    return severity == SEVERITY_ERROR ? "error" : severity == SEVERITY_WARNING ? "warning" : "remark";
}

// The size of the printable UTF-8 character at `bytes`, which end with a NUL; 0 if there is none.
static int printable_size(const char *bytes) {
    uint32_t code;
    int size = utf8_decode(bytes, &code);
    return (code < ' ' && code != '\t') || (code >= 0x7F && code < 0xA0) ? 0 : size;
}

static void append_printable(Text *text, const char *bytes, size_t size) {
    for (size_t i = 0; i < size;) {
        int step = printable_size(bytes + i);
        text_append(text, step ? bytes + i : "?", step ? (size_t)step : 1);
        i += step ? (size_t)step : 1;
    }
}

static const char *style(bool colour, const char *escape) { return colour ? escape : ""; }

static void render_echo(Text *text, Location location, bool colour) {
    const char *bytes = location.source->text;
    size_t offset = clamped_offset(location), start = line_start(location.source, offset), end = offset;
    bool cut_before = offset - start > ECHO_BEFORE;
    if (cut_before) start = offset - ECHO_BEFORE;
    while (start < offset && is_continuation(bytes[start])) start++;
    while (end < location.source->size && !is_line_end(bytes[end]) &&
           (end < offset + ECHO_AFTER || is_continuation(bytes[end])))
        end++;
    bool cut_after = end < location.source->size && !is_line_end(bytes[end]);

    text_printf(text, "  %s", cut_before ? "..." : "");
    append_printable(text, bytes + start, end - start);
    text_printf(text, "%s\n  %s", cut_after ? "..." : "", cut_before ? "   " : "");
    for (size_t i = start; i < offset; i++)
        if (!is_continuation(bytes[i])) text_append(text, bytes[i] == '\t' ? "\t" : " ", 1);
    text_printf(text, "%s^", style(colour, "\033[1;32m"));
    for (size_t i = offset + 1; i < end && i < offset + location.length; i++)
        if (!is_continuation(bytes[i])) text_append(text, "~", 1);
    text_printf(text, "%s\n", style(colour, "\033[0m"));
}

void render_diagnostic(Text *text, const Diagnostic *diagnostic, bool colour) {
    static const char *const severity_styles[] = {"\033[1;31m", "\033[1;35m", "\033[1;36m"};
    const char *bold = style(colour, "\033[1m"), *plain = style(colour, "\033[0m");
    Location location = diagnostic->location;
    if (location.source) {
        LineColumn place = location_line_column(location);
        text_printf(text, "%s%s:%d:%d:%s ", bold, location.source->path, place.line, place.column, plain);
    }
    text_printf(text, "%s%s:%s %s\n", style(colour, severity_styles[diagnostic->severity]),
                severity_name(diagnostic->severity), plain, diagnostic->message);
    if (location.source) render_echo(text, location, colour);
    if (diagnostic->fix) text_printf(text, "  %sfix:%s %s\n", bold, plain, diagnostic->fix);
}

void render_diagnostics(Text *text, const Diagnostic *first, bool colour) {
    for (const Diagnostic *diagnostic = first; diagnostic; diagnostic = diagnostic->next)
        render_diagnostic(text, diagnostic, colour);
}
