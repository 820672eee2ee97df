#include "simulator/ptx/lexer.h"

#include "simulator/ptx/types.h"

#include <ctype.h>
#include <stdlib.h>

static const char **word_entry(const Lexer *lexer, const char *text, size_t size) {
    uint64_t hash = 0;
    for (size_t i = 0; i < size; i++) hash = (hash ^ (uint8_t)text[i]) * 0x9E3779B97F4A7C15ULL;
    for (size_t place = hash >> 32;; place++) {
        const char **entry = &lexer->words[place & (lexer->word_capacity - 1)];
        if (!*entry || (strncmp(*entry, text, size) == 0 && !(*entry)[size])) return entry;
    }
}

const char *intern(Lexer *lexer, const char *text, size_t size) {
    if (2 * lexer->word_count >= lexer->word_capacity) {
        const char **old = lexer->words;
        size_t old_capacity = lexer->word_capacity;
        lexer->word_capacity = old_capacity ? 4 * old_capacity : 1024;
        lexer->words = NEW_ARRAY(lexer->context, const char *, lexer->word_capacity);
        for (size_t i = 0; i < old_capacity; i++)
            if (old[i]) *word_entry(lexer, old[i], strlen(old[i])) = old[i];
    }
    const char **entry = word_entry(lexer, text, size);
    if (!*entry) {
        *entry = context_strndup(lexer->context, text, size);
        lexer->word_count++;
    }
    return *entry;
}

static void skip_blanks(Lexer *lexer) {
    for (const char *at = lexer->cursor;; lexer->cursor = at) {
        if (at[0] == '/' && at[1] == '/') {
            at += strcspn(at, "\n");
        } else if (at[0] == '/' && at[1] == '*') {
            for (at += 2; *at && (at[0] != '*' || at[1] != '/'); at++) lexer->line += *at == '\n';
            at += *at ? 2 : 0;
        } else if (isspace((uint8_t)*at)) {
            lexer->line += *at++ == '\n';
        } else {
            return;
        }
    }
}

static bool is_word_character(char character) {
    return isalnum((uint8_t)character) || character == '_' || character == '$' || character == '%';
}

static const char *end_of_word(const char *at, bool with_modifiers) {
    for (;;) {
        if (is_word_character(*at) || (with_modifiers && *at == '.'))
            at++;
        else if (at[0] == ':' && at[1] == ':')
            at += 2;
        else
            return at;
    }
}

static const char *scan_number(const char *at, Token *token) {
    char *end;
    int prefix = at[0] == '0' ? tolower((uint8_t)at[1]) : 0;
    if (prefix == 'f' || prefix == 'd' || prefix == 'b') {
        token->kind = prefix == 'f' ? TOKEN_F32 : prefix == 'd' ? TOKEN_F64 : TOKEN_INTEGER;
        token->value = strtoull(at + 2, &end, prefix == 'b' ? 2 : 16);
        return end;
    }
    token->kind = TOKEN_INTEGER;
    token->value = strtoull(at, &end, 0);
    if (*end == '.' || *end == 'e') {
        token->kind = TOKEN_F64;
        token->value = bits_of_double(strtod(at, &end));
    }
    return end + (*end == 'U');
}

Token lexer_advance(Lexer *lexer) {
    Token previous = lexer->token;
    skip_blanks(lexer);
    const char *at = lexer->cursor;
    Token token = {.start = at, .line = lexer->line};
    if (isdigit((uint8_t)*at)) {
        at = scan_number(at, &token);
    } else if (*at == '.' || is_word_character(*at)) {
        token.kind = *at == '.' ? TOKEN_DIRECTIVE : TOKEN_WORD;
        const char *first = at + (*at == '.');
        at = end_of_word(first, token.kind == TOKEN_WORD);
        token.word = intern(lexer, first, (size_t)(at - first));
    } else if (*at == '"') {
        token.kind = TOKEN_STRING;
        at += 1 + strcspn(at + 1, "\"\n");
        at += *at == '"';
    } else if (*at) {
        token.kind = TOKEN_MARK;
        at++;
    }
    lexer->cursor = at;
    lexer->token = token;
    return previous;
}

Bookmark lexer_bookmark(const Lexer *lexer) { return (Bookmark){lexer->token.start, lexer->token.line}; }

void lexer_resume(Lexer *lexer, Bookmark bookmark) {
    lexer->cursor = bookmark.cursor;
    lexer->line = bookmark.line;
    lexer_advance(lexer);
}

void lexer_skip_line(Lexer *lexer) {
    lexer->cursor += strcspn(lexer->cursor, "\n");
    lexer_advance(lexer);
}

bool at_mark(const Lexer *lexer, char mark) {
    return lexer->token.kind == TOKEN_MARK && *lexer->token.start == mark;
}

bool accept_mark(Lexer *lexer, char mark) {
    if (!at_mark(lexer, mark)) return false;
    lexer_advance(lexer);
    return true;
}

bool accept_directive(Lexer *lexer, const char *name) {
    if (lexer->token.kind != TOKEN_DIRECTIVE || strcmp(lexer->token.word, name) != 0) return false;
    lexer_advance(lexer);
    return true;
}

void syntax_error(const Lexer *lexer, const char *expected) {
    const Token *token = &lexer->token;
    report_fatal(lexer->context, NO_LOCATION, "PTX line %d: expected %s at `%.*s`", token->line, expected,
                 (int)strcspn(token->start, "\n"), token->start);
}

void expect_mark(Lexer *lexer, char mark) {
    if (!accept_mark(lexer, mark)) syntax_error(lexer, (char[]){'`', mark, '`', 0});
}

Token expect_token(Lexer *lexer, TokenKind kind, const char *what) {
    if (lexer->token.kind != kind) syntax_error(lexer, what);
    return lexer_advance(lexer);
}
