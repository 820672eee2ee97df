// The grammar, for lemon: the subset of Python that Tile has. One run parses one top-level statement.
// Everything lives in the arena, so an error simply unwinds.

%include {
#define NDEBUG
#include "frontend/syntax/syntax.h"

#define NO_EXPRS ((Exprs){0})
#define NO_STMTS ((Stmts){0})
#define SPAN(first, last) join_locations((first)->location, (last)->location)
}

%name tile_grammar
%token_prefix TOKEN_
%token_type {const Token *}
%default_type {Expr *}
%extra_context {Parser *p}
%stack_size 1200
%syntax_error { syntax_error(p); }
%stack_overflow { nesting_error(p); }

%code {
void run_grammar(Parser *parser, const Token *end) {
    yyParser engine;
    tile_grammarInit(&engine, parser);
    for (parser->current = parser->first; parser->current < end; parser->current++)
        tile_grammar(&engine, parser->current->kind, parser->current);
    tile_grammar(&engine, TOKEN_END, end);
}
}

%token PYTHON_ONLY OPEN_BRACE CLOSE_BRACE.

%left BAR.
%left CARET.
%left AMPERSAND.
%left SHIFT.
%left PLUS MINUS.
%left STAR DIVISION AT.
%right TILDE.
%right POWER.

input ::= statement(S). { p->statements = append_stmts(p, p->statements, S); }

// Statements

%type statement {Stmts}
statement(R) ::= line(L).     { R = L; }
statement(R) ::= compound(S). { R = append_stmt(p, NO_STMTS, S); }

%type statements {Stmts}
statements(R) ::= statement(S).               { R = S; }
statements(R) ::= statements(L) statement(S). { R = append_stmts(p, L, S); }

%type suite {Stmts}
suite(R) ::= COLON line(L).                             { R = L; }
suite(R) ::= COLON NEWLINE INDENT statements(L) DEDENT. { R = L; }

%type line {Stmts}
line(R) ::= simples(L) NEWLINE.           { R = L; }
line(R) ::= simples(L) SEMICOLON NEWLINE. { R = L; }

%type simples {Stmts}
simples(R) ::= simple(S).                      { R = append_stmt(p, NO_STMTS, S); }
simples(R) ::= simples(L) SEMICOLON simple(S). { R = append_stmt(p, L, S); }

%type simple {Stmt *}
simple(R) ::= tuple(V).                        { R = make_stmt(p, STMT_EXPRESSION, V->location, NULL, V); }
simple(R) ::= targets(L) tuple(V).             { R = make_assignment(p, L, V); }
simple(R) ::= tuple(T) AUGMENT(O) tuple(V).    { R = make_augmented(p, T, O, V); }
simple(R) ::= PASS(K).                         { R = make_stmt(p, STMT_PASS, K->location, NULL, NULL); }
simple(R) ::= BREAK(K).                        { R = make_stmt(p, STMT_BREAK, K->location, NULL, NULL); }
simple(R) ::= CONTINUE(K).                     { R = make_stmt(p, STMT_CONTINUE, K->location, NULL, NULL); }
simple(R) ::= RETURN(K).                       { R = make_stmt(p, STMT_RETURN, K->location, NULL, NULL); }
simple(R) ::= RETURN(K) tuple(V).              { R = make_stmt(p, STMT_RETURN, SPAN(K, V), NULL, V); }
simple(R) ::= ASSERT(K) test(V).               { R = make_stmt(p, STMT_ASSERT, SPAN(K, V), NULL, V); }
simple(R) ::= ASSERT(K) test(V) COMMA test(M). { R = make_stmt(p, STMT_ASSERT, SPAN(K, V), M, V); }
simple(R) ::= FROM path(M) IMPORT imports(L).  { R = make_import(p, M, L); }
simple(R) ::= FROM path(M) IMPORT OPEN_PAREN imports(L) comma CLOSE_PAREN. { R = make_import(p, M, L); }

%type targets {Exprs}
targets(R) ::= tuple(T) ASSIGN.            { R = append_expr(p, NO_EXPRS, T); }
targets(R) ::= targets(L) tuple(T) ASSIGN. { R = append_expr(p, L, T); }

path(R) ::= name(N).             { R = N; }
path(R) ::= path(L) DOT NAME(N). { R = make_named(p, EXPR_ATTRIBUTE, N, L); }

%type imports {Exprs}
imports(R) ::= import(I).                  { R = append_expr(p, NO_EXPRS, I); }
imports(R) ::= imports(L) COMMA import(I). { R = append_expr(p, L, I); }
import(R) ::= NAME(N).            { R = make_named(p, EXPR_KEYWORD, N, make_named(p, EXPR_NAME, N, NULL)); }
import(R) ::= name(N) AS NAME(A). { R = make_named(p, EXPR_KEYWORD, A, N); }

%type compound {Stmt *}
compound(R) ::= IF(K) test(C) suite(B) otherwise(E). { R = make_compound(p, STMT_IF, K, NULL, C, B, E); }
compound(R) ::= WHILE(K) test(C) suite(B).           { R = make_compound(p, STMT_WHILE, K, NULL, C, B, NO_STMTS); }
compound(R) ::= FOR(K) counters(T) IN tuple(V) suite(B). { R = make_compound(p, STMT_FOR, K, T, V, B, NO_STMTS); }
compound(R) ::= decorators(D) DEF NAME(N) OPEN_PAREN signature(F) CLOSE_PAREN result(T) suite(B). {
    R = make_def(p, D, N, F, T, B);
}

%type otherwise {Stmts}
otherwise(R) ::= .              { R = NO_STMTS; }
otherwise(R) ::= ELSE suite(B). { R = B; }
otherwise(R) ::= ELIF(K) test(C) suite(B) otherwise(E). {
    R = append_stmt(p, NO_STMTS, make_compound(p, STMT_IF, K, NULL, C, B, E));
}

counters(R) ::= primary(T).             { R = T; }
counters(R) ::= counter_list(L) comma.  { R = make_bare_tuple(p, L); }
counters(R) ::= primary(T) COMMA.       { R = make_bare_tuple(p, append_expr(p, NO_EXPRS, T)); }
%type counter_list {Exprs}
counter_list(R) ::= primary(A) COMMA primary(B).      { R = append_expr(p, append_expr(p, NO_EXPRS, A), B); }
counter_list(R) ::= counter_list(L) COMMA primary(T). { R = append_expr(p, L, T); }

// Definitions

%type decorators {Exprs}
decorators(R) ::= .                                 { R = NO_EXPRS; }
decorators(R) ::= decorators(L) AT test(D) NEWLINE. { R = append_expr(p, L, D); }

%type signature {Formals}
signature(R) ::= .                 { R = (Formals){0}; }
signature(R) ::= formals(L) comma. { R = L; }

%type formals {Formals}
formals(R) ::= NAME(N) annotation(A) default(D).                  { R = append_formal(p, (Formals){0}, N, A, D); }
formals(R) ::= formals(L) COMMA NAME(N) annotation(A) default(D). { R = append_formal(p, L, N, A, D); }
formals(R) ::= formals(L) COMMA STAR.                             { R = L; }

%type lambda_formals {Formals}
lambda_formals(R) ::= NAME(N) default(D).                         { R = append_formal(p, (Formals){0}, N, NULL, D); }
lambda_formals(R) ::= lambda_formals(L) COMMA NAME(N) default(D). { R = append_formal(p, L, N, NULL, D); }

annotation(R) ::= .              { R = NULL; }
annotation(R) ::= COLON test(T). { R = T; }
default(R) ::= .                 { R = NULL; }
default(R) ::= ASSIGN test(V).   { R = V; }
result(R) ::= .                  { R = NULL; }
result(R) ::= ARROW test(T).     { R = T; }

comma ::= .
comma ::= COMMA.

// Expressions, from the loosest binding to the tightest

tuple(R) ::= item(E).        { R = E; }
tuple(R) ::= tuple_items(L). { R = make_bare_tuple(p, L); }

%type tuple_items {Exprs}
tuple_items(R) ::= items_comma(L).         { R = L; }
tuple_items(R) ::= items_comma(L) item(E). { R = append_expr(p, L, E); }

%type items_comma {Exprs}
items_comma(R) ::= item(E) COMMA.                { R = append_expr(p, NO_EXPRS, E); }
items_comma(R) ::= items_comma(L) item(E) COMMA. { R = append_expr(p, L, E); }

item(R) ::= test(E).               { R = E; }
item(R) ::= STAR(O) arithmetic(E). { R = make_unary(p, EXPR_STARRED, O->op, O, E); }

test(R) ::= disjunction(E).                                { R = E; }
test(R) ::= disjunction(A) IF disjunction(C) ELSE test(B). { R = make_expr(p, EXPR_CONDITIONAL, SPAN(A, B), A, B, C); }
test(R) ::= LAMBDA(K) COLON test(B).                       { R = make_lambda(p, K, (Formals){0}, B); }
test(R) ::= LAMBDA(K) lambda_formals(F) COLON test(B).     { R = make_lambda(p, K, F, B); }

disjunction(R) ::= conjunction(E).                   { R = E; }
disjunction(R) ::= disjunction(A) OR conjunction(B). { R = make_binary(p, EXPR_LOGICAL, OPERATOR_OR, A, B); }
conjunction(R) ::= negation(E).                      { R = E; }
conjunction(R) ::= conjunction(A) AND negation(B).   { R = make_binary(p, EXPR_LOGICAL, OPERATOR_AND, A, B); }

negation(R) ::= NOT(O) negation(E).     { R = make_unary(p, EXPR_UNARY, OPERATOR_NOT, O, E); }
negation(R) ::= arithmetic(E).          { R = E; }
negation(R) ::= arithmetic(A) links(L). { R = make_sequence(p, EXPR_COMPARE, SPAN(A, L.items[L.count - 1]), A, L); }

%type links {Exprs}
links(R) ::= link(E).          { R = append_expr(p, NO_EXPRS, E); }
links(R) ::= links(L) link(E). { R = append_expr(p, L, E); }
link(R) ::= COMPARISON(O) arithmetic(E). { R = make_unary(p, EXPR_LINK, O->op, O, E); }
link(R) ::= IS(O) arithmetic(E).         { R = make_unary(p, EXPR_LINK, OPERATOR_IS, O, E); }
link(R) ::= IS(O) NOT arithmetic(E).     { R = make_unary(p, EXPR_LINK, OPERATOR_IS_NOT, O, E); }
link(R) ::= IN(O) arithmetic(E).         { R = make_unary(p, EXPR_LINK, OPERATOR_IN, O, E); }
link(R) ::= NOT(O) IN arithmetic(E).     { R = make_unary(p, EXPR_LINK, OPERATOR_NOT_IN, O, E); }

arithmetic(R) ::= arithmetic(A) BAR(O) arithmetic(B).              { R = make_binary(p, EXPR_BINARY, O->op, A, B); }
arithmetic(R) ::= arithmetic(A) CARET(O) arithmetic(B).            { R = make_binary(p, EXPR_BINARY, O->op, A, B); }
arithmetic(R) ::= arithmetic(A) AMPERSAND(O) arithmetic(B).        { R = make_binary(p, EXPR_BINARY, O->op, A, B); }
arithmetic(R) ::= arithmetic(A) SHIFT(O) arithmetic(B).            { R = make_binary(p, EXPR_BINARY, O->op, A, B); }
arithmetic(R) ::= arithmetic(A) PLUS|MINUS(O) arithmetic(B).       { R = make_binary(p, EXPR_BINARY, O->op, A, B); }
arithmetic(R) ::= arithmetic(A) STAR|DIVISION|AT(O) arithmetic(B). { R = make_binary(p, EXPR_BINARY, O->op, A, B); }
arithmetic(R) ::= arithmetic(A) POWER(O) arithmetic(B).            { R = make_binary(p, EXPR_BINARY, O->op, A, B); }
arithmetic(R) ::= MINUS(O) arithmetic(E). [TILDE] { R = make_unary(p, EXPR_UNARY, OPERATOR_NEGATE, O, E); }
arithmetic(R) ::= PLUS(O) arithmetic(E). [TILDE]  { R = make_unary(p, EXPR_UNARY, OPERATOR_PLUS, O, E); }
arithmetic(R) ::= TILDE(O) arithmetic(E).         { R = make_unary(p, EXPR_UNARY, OPERATOR_INVERT, O, E); }
arithmetic(R) ::= primary(E).                     { R = E; }

primary(R) ::= atom(E).                { R = E; }
primary(R) ::= primary(A) DOT NAME(N). { R = make_named(p, EXPR_ATTRIBUTE, N, A); }
primary(R) ::= primary(A) OPEN_PAREN CLOSE_PAREN(Z). { R = make_sequence(p, EXPR_CALL, SPAN(A, Z), A, NO_EXPRS); }
primary(R) ::= primary(A) OPEN_PAREN arguments(L) comma CLOSE_PAREN(Z). {
    R = make_sequence(p, EXPR_CALL, SPAN(A, Z), A, L);
}
primary(R) ::= primary(A) OPEN_BRACKET subscript(I) CLOSE_BRACKET(Z). {
    R = make_expr(p, EXPR_SUBSCRIPT, SPAN(A, Z), A, I, NULL);
}

%type arguments {Exprs}
arguments(R) ::= argument(E).                    { R = append_expr(p, NO_EXPRS, E); }
arguments(R) ::= arguments(L) COMMA argument(E). { R = append_expr(p, L, E); }
argument(R) ::= item(E).                { R = E; }
argument(R) ::= NAME(N) ASSIGN test(E). { R = make_named(p, EXPR_KEYWORD, N, E); }

subscript(R) ::= index(E).                  { R = E; }
subscript(R) ::= indices_comma(L).          { R = make_bare_tuple(p, L); }
subscript(R) ::= indices_comma(L) index(E). { R = make_bare_tuple(p, append_expr(p, L, E)); }

%type indices_comma {Exprs}
indices_comma(R) ::= index(E) COMMA.                  { R = append_expr(p, NO_EXPRS, E); }
indices_comma(R) ::= indices_comma(L) index(E) COMMA. { R = append_expr(p, L, E); }

index(R) ::= item(E).                                   { R = E; }
index(R) ::= bound(A) COLON(C) bound(B).                { R = make_slice(p, C, A, B, NULL); }
index(R) ::= bound(A) COLON(C) bound(B) COLON bound(S). { R = make_slice(p, C, A, B, S); }
bound(R) ::= .        { R = NULL; }
bound(R) ::= test(E). { R = E; }

name(R) ::= NAME(N).     { R = make_named(p, EXPR_NAME, N, NULL); }
atom(R) ::= name(E).     { R = E; }
atom(R) ::= strings(E).  { R = E; }
atom(R) ::= NUMBER(T).   { R = parse_number(p, T); }
atom(R) ::= TRUE(T).     { R = make_bool(p, T, true); }
atom(R) ::= FALSE(T).    { R = make_bool(p, T, false); }
atom(R) ::= NONE(T).     { R = make_expr(p, EXPR_NONE, T->location, NULL, NULL, NULL); }
atom(R) ::= ELLIPSIS(T). { R = make_expr(p, EXPR_ELLIPSIS, T->location, NULL, NULL, NULL); }
atom(R) ::= OPEN_PAREN(A) CLOSE_PAREN(Z).          { R = make_sequence(p, EXPR_TUPLE, SPAN(A, Z), NULL, NO_EXPRS); }
atom(R) ::= OPEN_PAREN(A) tuple(E) CLOSE_PAREN(Z). { R = parenthesize(A, E, Z); }
atom(R) ::= OPEN_BRACKET(A) list_items(L) CLOSE_BRACKET(Z). { R = make_sequence(p, EXPR_LIST, SPAN(A, Z), NULL, L); }

%type list_items {Exprs}
list_items(R) ::= .               { R = NO_EXPRS; }
list_items(R) ::= item(E).        { R = append_expr(p, NO_EXPRS, E); }
list_items(R) ::= tuple_items(L). { R = L; }

strings(R) ::= STRING(T).            { R = parse_string(p, NULL, T); }
strings(R) ::= strings(E) STRING(T). { R = parse_string(p, E, T); }
