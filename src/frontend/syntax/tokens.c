// Turns a source into the grammar's tokens: checks its encoding, matches brackets, joins continued lines and
// turns indentation into INDENT and DEDENT. The first line's indentation counts as none.
#include "frontend/syntax/syntax.h"

#include "grammar.h"
#include "support/utf8.h"

#include <string.h>

// Python's rule: a tab reaches the next multiple of 8, and the meaning must be the same if it counts as 1.
typedef struct Indentation {
    int columns, characters;
} Indentation;

typedef struct Tokenizer {
    Context *context;
    const Source *source;
    Tokens tokens;
    Indentation indents[LIMIT_NESTING + 1];
    Location brackets[LIMIT_NESTING];
    int indent_count, bracket_count;
} Tokenizer;

static _Noreturn void refuse(Context *context, Location location, const char *message, const char *fix) {
    report(context, SEVERITY_ERROR, location, "%s", message)->fix = fix;
    context_abort(context);
}

static bool looks_like_utf16(const Source *source) {
    const char *text = source->text;
    if (source->size < 2) return false;
    if (memcmp(text, "\xFF\xFE", 2) == 0 || memcmp(text, "\xFE\xFF", 2) == 0) return true;
    return source->size >= 4 && !text[0] != !text[1] && !text[0] == !text[2] && !text[1] == !text[3];
}

static void check_encoding(Context *context, const Source *source) {
    const char *fix = "save the file as UTF-8";
    if (looks_like_utf16(source))
        refuse(context, (Location){source, 0, 1}, "this file is UTF-16, not UTF-8", fix);
    for (size_t offset = 0; offset < source->size;) {
        uint32_t code;
        int size = utf8_decode(source->text + offset, &code);
        Location here = {source, (uint32_t)offset, 1};
        if (size == 0) refuse(context, here, "this byte is not valid UTF-8", fix);
        if (code == 0) refuse(context, here, "a NUL byte: this is not a text file", NULL);
        offset += (size_t)size;
    }
}

static _Noreturn void refuse_character(Context *context, Location location) {
    uint32_t code;
    utf8_decode(location.source->text + location.offset, &code);
    if (code >= 0x2018 && code <= 0x201F)
        refuse(context, location, "a smart quote cannot start or end a string",
               "use a straight quote: \" or '");
    if (code == 0x2212 || (code >= 0x2010 && code <= 0x2015))
        refuse(context, location, "a typographic dash is not a minus sign", "use -");
    if (code == 0xA0 || (code >= 0x2000 && code <= 0x200F) || code == 0x3000 || code == 0xFEFF)
        refuse(context, location,
               context_format(context, "an invisible character or special space, U+%04X", code),
               "delete it, or use a plain space");
    if (code == '\\') refuse(context, location, "a backslash must be followed by a new line", NULL);
    if (code > ' ' && code < 0x7F)
        refuse(context, location, context_format(context, "unexpected character `%c`", (char)code),
               code == '!' ? "use `not` on a scalar, or `~` on a tile" : NULL);
    refuse(context, location, context_format(context, "unexpected character U+%04X", code), NULL);
}

static _Noreturn void refuse_token(Context *context, Token token) {
    Location location = token.location;
    switch (token.kind) {
    case TOKEN_OPEN_STRING:
        refuse(context, location, "this string is never closed",
               location.length >= 3 ? "the file ends inside it: was the file cut off?" : NULL);
    case TOKEN_PREFIXED_STRING:
        refuse(context, location, "Tile has no f-strings or byte strings",
               "pass values separately: print(\"x =\", x)");
    case TOKEN_BAD_NUMBER:
        refuse(context, location,
               context_format(context, "`%s` is not a number", source_excerpt(context, location)), NULL);
    default: refuse_character(context, location);
    }
}

static void add_token(Tokenizer *t, int kind, Location location) {
    PUSH(t->context, t->tokens, (Token){.kind = kind, .location = location});
}

static Indentation measure_indentation(const char *line) {
    Indentation width = {0, 0};
    for (; *line == ' ' || *line == '\t' || *line == '\f'; line++) {
        if (*line == '\f')
            width = (Indentation){0, 0};
        else
            width = (Indentation){*line == '\t' ? width.columns / 8 * 8 + 8 : width.columns + 1,
                                  width.characters + 1};
    }
    return width;
}

static void begin_line(Tokenizer *t, const char *line, Location first) {
    Indentation width = measure_indentation(line);
    if (t->indent_count == 0) t->indents[t->indent_count++] = width;
    Indentation *top = &t->indents[t->indent_count - 1];
    bool consistent;
    if (width.columns > top->columns) {
        if (t->indent_count > LIMIT_NESTING)
            report_fatal(t->context, first, "blocks are nested past the limit of %d", LIMIT_NESTING);
        consistent = width.characters > top->characters;
        t->indents[t->indent_count++] = width;
        add_token(t, TOKEN_INDENT, first);
    } else {
        for (; width.columns < top->columns && top > t->indents; top--, t->indent_count--)
            add_token(t, TOKEN_DEDENT, first);
        if (width.columns != top->columns)
            refuse(t->context, first, "this line's indentation matches no enclosing block", NULL);
        consistent = width.characters == top->characters;
    }
    if (!consistent)
        refuse(t->context, first, "the indentation mixes tabs and spaces", "use only one of them");
}

static void match_bracket(Tokenizer *t, Location location) {
    static const char pairs[] = "()[]{}";
    const char *text = t->source->text, *found = strchr(pairs, text[location.offset]);
    if (!found) return;
    if ((found - pairs) % 2 == 0) {
        if (t->bracket_count == LIMIT_NESTING)
            report_fatal(t->context, location, "brackets are nested past the limit of %d", LIMIT_NESTING);
        t->brackets[t->bracket_count++] = location;
        return;
    }
    if (t->bracket_count == 0) report_fatal(t->context, location, "this `%c` closes nothing", *found);
    char open = text[t->brackets[--t->bracket_count].offset];
    if (open != found[-1])
        report_fatal(t->context, location, "this `%c` does not match the open `%c`", *found, open);
}

static void finish(Tokenizer *t, bool inside_line) {
    if (t->bracket_count) {
        Location open = t->brackets[t->bracket_count - 1];
        refuse(t->context, open,
               context_format(t->context, "this `%c` is never closed", t->source->text[open.offset]),
               "the file ends inside it: close it, or see whether the file was cut off");
    }
    Location end = {t->source, (uint32_t)t->source->size, 0};
    if (inside_line) add_token(t, TOKEN_NEWLINE, end);
    for (int i = 1; i < t->indent_count; i++) add_token(t, TOKEN_DEDENT, end);
    add_token(t, TOKEN_END, end);
}

Tokens tokenize(Context *context, const Source *source) {
    check_encoding(context, source);
    Tokenizer *t = NEW(context, Tokenizer);
    t->context = context;
    t->source = source;
    const char *cursor = source->text + (strncmp(source->text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0),
               *line = cursor;
    bool inside_line = false;
    for (;;) {
        const char *start = cursor;
        Token token = {0};
        token.kind = scan_token(&cursor, &token.op);
        token.location = (Location){source, (uint32_t)(start - source->text), (uint32_t)(cursor - start)};
        if (token.kind == TOKEN_END) break;
        if (token.kind == TOKEN_SPACE || (token.kind == TOKEN_NEWLINE && t->bracket_count)) continue;
        if (token.kind < 0) refuse_token(context, token);
        if (token.kind == TOKEN_NEWLINE) {
            if (inside_line) add_token(t, TOKEN_NEWLINE, token.location);
            inside_line = false;
            line = cursor;
            continue;
        }
        if (!inside_line) begin_line(t, line, token.location);
        inside_line = true;
        match_bracket(t, token.location);
        PUSH(context, t->tokens, token);
    }
    finish(t, inside_line);
    return t->tokens;
}
