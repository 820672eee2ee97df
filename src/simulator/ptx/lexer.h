// PTX's tokens. Words are interned, so that they compare, and key maps, by address.
#pragma once

#include "support/containers.h"

typedef enum TokenKind {
    TOKEN_END,
    TOKEN_WORD,      // a name, or an opcode with its modifiers
    TOKEN_DIRECTIVE, // without its dot
    TOKEN_INTEGER,
    TOKEN_F32, // as bits
    TOKEN_F64,
    TOKEN_STRING,
    TOKEN_MARK, // one character of punctuation
} TokenKind;

typedef struct Token {
    TokenKind kind;
    const char *start, *word;
    uint64_t value;
    int line;
} Token;

typedef struct Lexer {
    Context *context;
    const char *cursor;
    int line;
    Token token;
    const char **words;
    size_t word_count, word_capacity;
} Lexer;

typedef struct Bookmark {
    const char *cursor;
    int line;
} Bookmark;

Bookmark lexer_bookmark(const Lexer *lexer);
void lexer_resume(Lexer *lexer, Bookmark bookmark);
const char *intern(Lexer *lexer, const char *text, size_t size);
// Returns the current token, and reads the next.
Token lexer_advance(Lexer *lexer);
void lexer_skip_line(Lexer *lexer);
bool at_mark(const Lexer *lexer, char mark);
bool accept_mark(Lexer *lexer, char mark);
bool accept_directive(Lexer *lexer, const char *name);
void expect_mark(Lexer *lexer, char mark);
Token expect_token(Lexer *lexer, TokenKind kind, const char *what);
_Noreturn void syntax_error(const Lexer *lexer, const char *expected);
