// The steps from bytes to statements: lexer.re scans, tokens.c adds Python's layout, and grammar.y parses,
// with actions that call the builders in parser.c.
#pragma once

#include "frontend/bounds.h"
#include "frontend/syntax/ast.h"

// The grammar numbers the tokens that it knows, from 1. These never reach a rule.
enum {
    TOKEN_END = 0,
    TOKEN_SPACE = -1, // or a comment, or a continued line
    TOKEN_OPEN_STRING = -2,
    TOKEN_PREFIXED_STRING = -3,
    TOKEN_BAD_NUMBER = -4,
    TOKEN_BAD_CHARACTER = -5,
};

typedef struct Token {
    int kind;
    Operator op;
    Location location;
} Token;

typedef VEC(Token) Tokens;

typedef struct Parser {
    Context *context;
    Module *module;
    File *file;
    const Token *first, *current; // of the top-level statement that is being parsed
    Stmts statements;
} Parser;

// Scans one token at `*cursor` in valid UTF-8 that ends with a NUL, and moves past it.
int scan_token(const char **cursor, Operator *op);

// An error in the encoding, in a token or in the layout is fatal.
Tokens tokenize(Context *context, const Source *source);

// Reports an error for each top-level statement that has one, and gives the others.
Stmts parse_file(Context *context, Module *module, File *file);
const Token *statement_end(const Token *token); // past the top-level statement that starts there
void run_grammar(Parser *parser, const Token *end);
_Noreturn void syntax_error(Parser *parser);
_Noreturn void nesting_error(Parser *parser);

Location join_locations(Location first, Location last);
Expr *parse_number(Parser *parser, const Token *token);
Expr *parse_string(Parser *parser, Expr *earlier, const Token *token); // adjacent strings join

Expr *make_expr(Parser *parser, ExprKind kind, Location location, Expr *left, Expr *right, Expr *third);
Expr *make_named(Parser *parser, ExprKind kind, const Token *name, Expr *left);
Expr *make_bool(Parser *parser, const Token *token, bool value);
Expr *make_unary(Parser *parser, ExprKind kind, Operator op, const Token *token, Expr *operand);
Expr *make_binary(Parser *parser, ExprKind kind, Operator op, Expr *left, Expr *right);
Expr *make_sequence(Parser *parser, ExprKind kind, Location location, Expr *left, Exprs items);
Expr *make_bare_tuple(Parser *parser, Exprs items);
Expr *make_slice(Parser *parser, const Token *colon, Expr *start, Expr *stop, Expr *step);
Expr *make_lambda(Parser *parser, const Token *keyword, Formals formals, Expr *body);
Expr *parenthesize(const Token *open, Expr *inner, const Token *close);
Exprs append_expr(Parser *parser, Exprs list, Expr *item);
Formals append_formal(Parser *parser, Formals list, const Token *name, Expr *annotation, Expr *default_value);

Stmt *make_stmt(Parser *parser, StmtKind kind, Location location, Expr *target, Expr *value);
Stmt *make_assignment(Parser *parser, Exprs targets, Expr *value);
Stmt *make_augmented(Parser *parser, Expr *target, const Token *op, Expr *value);
Stmt *make_compound(Parser *parser, StmtKind kind, const Token *keyword, Expr *target, Expr *value,
                    Stmts body, Stmts otherwise);
Stmt *make_def(Parser *parser, Exprs decorators, const Token *name, Formals formals, Expr *result,
               Stmts body);
Stmt *make_import(Parser *parser, Expr *path, Exprs names);
Stmts append_stmt(Parser *parser, Stmts list, Stmt *item);
Stmts append_stmts(Parser *parser, Stmts list, Stmts more);
