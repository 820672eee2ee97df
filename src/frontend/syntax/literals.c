// The values of number and string tokens, which the scanner has already found to be well formed.
#include "frontend/syntax/syntax.h"

#include <stdlib.h>
#include <string.h>

enum { STRING_BYTES = 1 << 14 }; // of adjacent strings that are joined

static int digit_value(char digit) {
    if (digit >= '0' && digit <= '9') return digit - '0';
    return (digit | 0x20) >= 'a' && (digit | 0x20) <= 'f' ? (digit | 0x20) - 'a' + 10 : -1;
}

Expr *parse_number(Parser *parser, const Token *token) {
    Location location = token->location;
    const char *text = location.source->text + location.offset;
    char *digits = context_alloc(parser->context, location.length + 1);
    for (size_t i = 0, kept = 0; i < location.length; i++)
        if (text[i] != '_') digits[kept++] = text[i];

    int marker = digits[1] | 0x20, base = marker == 'x' ? 16 : marker == 'o' ? 8 : marker == 'b' ? 2 : 10;
    bool is_real = base == 10 && strpbrk(digits, ".eE");
    Expr *number = make_expr(parser, is_real ? EXPR_FLOAT : EXPR_INT, location, NULL, NULL, NULL);
    if (is_real) {
        number->real = strtod(digits, NULL);
        return number;
    }
    for (const char *digit = digits + (base == 10 ? 0 : 2); *digit; digit++)
        if (__builtin_mul_overflow(number->integer, base, &number->integer) ||
            __builtin_add_overflow(number->integer, digit_value(*digit), &number->integer))
            report_fatal(parser->context, location, "this integer passes the limit of 128 bits");
    return number;
}

static void append_character(Text *text, uint32_t code) {
    int size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    char bytes[4];
    for (int i = size - 1; i > 0; i--, code >>= 6) bytes[i] = (char)(0x80 | (code & 0x3F));
    bytes[0] = (char)(size == 1 ? code : (0xFF00U >> size) | code);
    text_append(text, bytes, (size_t)size);
}

// `escape` is just past a backslash. Gives where the escape ends.
static const char *append_escape(Text *text, const char *escape, Location location) {
    static const char letters[] = "ntrabfv\\'\"", meanings[] = "\n\t\r\a\b\f\v\\'\"";
    const char *simple = strchr(letters, *escape);
    if (simple) {
        text_append(text, &meanings[simple - letters], 1);
        return escape + 1;
    }
    if (*escape == '\n' || *escape == '\r') return escape + (escape[0] == '\r' && escape[1] == '\n' ? 2 : 1);
    int digits = *escape == 'x' ? 2 : *escape == 'u' ? 4 : *escape == 'U' ? 8 : 0;
    if (digits == 0) {
        text_append(text, "\\", 1);
        return escape;
    }
    uint32_t code = 0;
    for (int i = 1; i <= digits; i++) {
        if (digit_value(escape[i]) < 0)
            report_fatal(text->context, location, "this string has an incomplete escape");
        code = code << 4 | (uint32_t)digit_value(escape[i]);
    }
    if (code == 0 || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
        report_fatal(text->context, location, "a string cannot hold U+%04X", code);
    append_character(text, code);
    return escape + 1 + digits;
}

static const char *string_contents(Context *context, Location location) {
    const char *next = location.source->text + location.offset, *end = next + location.length;
    bool is_raw = (*next | 0x20) == 'r';
    if (*next != '"' && *next != '\'') next++;
    int quotes = end - next >= 6 && next[1] == next[0] && next[2] == next[0] ? 3 : 1;
    Text text = {.context = context};
    for (next += quotes, end -= quotes; next < end;) {
        if (*next == '\\' && !is_raw) {
            next = append_escape(&text, next + 1, location);
            continue;
        }
        if (next[0] != '\r' || next[1] != '\n') text_append(&text, *next == '\r' ? "\n" : next, 1);
        next++;
    }
    return text_string(&text);
}

Expr *parse_string(Parser *parser, Expr *earlier, const Token *token) {
    const char *contents = string_contents(parser->context, token->location);
    if (!earlier) {
        Expr *string = make_expr(parser, EXPR_STRING, token->location, NULL, NULL, NULL);
        string->name = contents;
        return string;
    }
    earlier->location = join_locations(earlier->location, token->location);
    if (earlier->location.length > STRING_BYTES)
        report_fatal(parser->context, token->location, "adjacent strings pass the limit of %d bytes",
                     STRING_BYTES);
    earlier->name = context_format(parser->context, "%s%s", earlier->name, contents);
    return earlier;
}
