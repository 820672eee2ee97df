// The essence of some source: its tokens, and then those of each def and constant that it reaches.
//
// Tuning files and experiment logs keep hashes of this text, so it must never change for a source that was
// valid before. It has no comment, docstring, decorator, trailing comma or spacing, and nothing of the
// prelude.
#include "frontend/syntax/syntax.h"

#include "grammar.h"

#include <string.h>

typedef struct Reached {
    const File *file;
    uint32_t offset; // of any byte in a top-level statement
} Reached;

typedef struct Essence {
    Text text;
    Map tokens_of_files, seen_statements;
    VEC(Reached) statements; // in the order of first mention
} Essence;

static const Token *tokens_of(Essence *essence, const File *file) {
    Token *tokens = map_get(&essence->tokens_of_files, file);
    if (tokens) return tokens;
    tokens = tokenize(essence->text.context, &file->source).items;
    map_put(essence->text.context, &essence->tokens_of_files, file, tokens);
    return tokens;
}

static void reach_name(Essence *essence, const File *file, const char *spelling) {
    Context *context = essence->text.context;
    const char *name = find_name(&file->module->names, spelling);
    const Global *global = name ? map_get(&file->globals, name) : NULL;
    if (!global || map_get(&essence->seen_statements, global->statement)) return;
    map_put(context, &essence->seen_statements, global->statement, essence);
    PUSH(context, essence->statements, (Reached){global->file, global->statement->location.offset});
}

static void add_token(Essence *essence, const File *file, const Token *token) {
    const char *layout = token->kind == TOKEN_NEWLINE  ? ";"
                         : token->kind == TOKEN_INDENT ? "{"
                         : token->kind == TOKEN_DEDENT ? "}"
                                                       : NULL;
    char *spelling = context_strndup(essence->text.context, file->source.text + token->location.offset,
                                     token->location.length);
    if (token->kind == TOKEN_NAME) reach_name(essence, file, spelling);
    for (char *quote = spelling; token->kind == TOKEN_STRING && (quote = strchr(quote, '\''));) *quote = '"';
    text_printf(&essence->text, "%s ", layout ? layout : spelling);
}

static void add_tokens(Essence *essence, const File *file, const Token *first, const Token *end) {
    for (const Token *token = first; token < end; token++) {
        int before = token > first ? token[-1].kind : 0, after = token[1].kind;
        if (token->kind == TOKEN_STRING && before == TOKEN_INDENT && after == TOKEN_NEWLINE)
            token++;
        else if (token->kind != TOKEN_COMMA || (after != TOKEN_CLOSE_PAREN && after != TOKEN_CLOSE_BRACKET))
            add_token(essence, file, token);
    }
}

static void add_statement(Essence *essence, Reached reached) {
    const Token *first = tokens_of(essence, reached.file), *end = statement_end(first);
    for (; end->kind != TOKEN_END && end->location.offset <= reached.offset; end = statement_end(end))
        first = end;
    if (first->kind == TOKEN_AT)
        while (first->kind != TOKEN_DEF) first++;
    add_tokens(essence, reached.file, first, end);
}

static const char *with_all_reached(Essence *essence) {
    for (int i = 0; i < essence->statements.count; i++) add_statement(essence, essence->statements.items[i]);
    return text_string(&essence->text);
}

const char *definition_essence(Context *context, const Definition *definition) {
    Essence essence = {.text.context = context};
    reach_name(&essence, definition->file, definition->name);
    return with_all_reached(&essence);
}

const char *expression_essence(Context *context, const File *file, const Expr *expr) {
    Essence essence = {.text.context = context};
    const Token *first = tokens_of(&essence, file);
    while (first->location.offset < expr->location.offset) first++;
    const Token *end = first;
    while (end->location.offset < expr->location.offset + expr->location.length) end++;
    add_tokens(&essence, file, first, end);
    return with_all_reached(&essence);
}
