// Drives the grammar and builds the tree. Each top-level statement is parsed by itself, so that an error in
// one does not hide those in the others.
#include "frontend/syntax/syntax.h"

#include "grammar.h"

// Errors

typedef struct Complaint {
    const char *message, *fix;
} Complaint;

static const Token *start_of_line(const Parser *parser) {
    const Token *token = parser->current;
    while (token > parser->first && token[-1].kind != TOKEN_NEWLINE) token--;
    while (token < parser->current && (token->kind == TOKEN_INDENT || token->kind == TOKEN_DEDENT)) token++;
    return token;
}

static bool opens_block(int kind) {
    return kind == TOKEN_IF || kind == TOKEN_ELIF || kind == TOKEN_ELSE || kind == TOKEN_FOR ||
           kind == TOKEN_WHILE || kind == TOKEN_DEF;
}

// For Python that Tile lacks; no message if the error is of another kind.
static Complaint missing_feature(const Parser *parser, const Token *line, int previous) {
    const Token *token = parser->current;
    const char *text = source_excerpt(parser->context, token->location);
    if (token->kind == TOKEN_PYTHON_ONLY)
        return (Complaint){context_format(parser->context, "Tile has no `%s`", text), NULL};
    if (token->kind == TOKEN_OPEN_BRACE)
        return (Complaint){"Tile has no dictionaries or sets", "use a tuple"};
    if (token == line && token->kind == TOKEN_IMPORT)
        return (Complaint){
            "Tile cannot import Python modules, and has no plain `import`",
            "the built-in functions need no import; for a .tile file, write `from file import name`"};
    if (token == line && token->kind == TOKEN_ELSE)
        return (Complaint){"this `else` follows no `if` (Tile's loops have no `else`)", NULL};
    if (token->kind == TOKEN_FOR && token != line)
        return (Complaint){"Tile has no comprehensions or generators",
                           "use an operation on tiles, or `for i in unroll(n):`"};
    if (token->kind == TOKEN_STAR && previous == TOKEN_IMPORT)
        return (Complaint){"Tile has no `import *`", "list the names"};
    if (line->kind == TOKEN_FROM && token == line + 1 && token->kind == TOKEN_DOT)
        return (Complaint){"Tile has no relative imports",
                           "drop the dot: the file's own folder is searched first"};
    if (token->kind == TOKEN_POWER ||
        (line->kind == TOKEN_DEF && (token->kind == TOKEN_STAR || previous == TOKEN_STAR)))
        return (Complaint){"Tile has no `*args` or `**kwargs`", "pass a tuple"};
    if (token->kind == TOKEN_COLON && token == line + 1 && line->kind == TOKEN_NAME)
        return (Complaint){"Tile has no annotations on variables",
                           "drop it: a name takes the type of its value"};
    return (Complaint){0};
}

static Complaint misplaced_token(const Parser *parser, const Token *line, int previous) {
    const Token *token = parser->current;
    bool wants_block =
        previous == TOKEN_NEWLINE && token - 2 >= parser->first && token[-2].kind == TOKEN_COLON;
    if (token->location.offset >= token->location.source->size)
        return (Complaint){"the file ends in the middle of a statement",
                           "finish it, or see whether the file was cut off"};
    if (wants_block) return (Complaint){"expected an indented block", NULL};
    if (token->kind == TOKEN_INDENT) return (Complaint){"unexpected indentation", NULL};
    if (token > parser->first && parser->first->kind == TOKEN_AT && token == line &&
        token->kind != TOKEN_ELIF)
        return (Complaint){"a decorator must be followed by a `def`", NULL};
    if (token->kind == TOKEN_NEWLINE && opens_block(line->kind)) return (Complaint){"expected `:`", NULL};
    if (token->kind == TOKEN_NEWLINE) return (Complaint){"the line ends in the middle of a statement", NULL};
    const char *fix = NULL;
    if (token->kind == TOKEN_ASSIGN && opens_block(line->kind)) fix = "to compare, use `==`";
    if (token->kind == previous && (previous == TOKEN_AMPERSAND || previous == TOKEN_BAR))
        fix = "use `and` and `or` on scalars, `&` and `|` on tiles";
    const char *text = source_excerpt(parser->context, token->location);
    return (Complaint){context_format(parser->context, "invalid syntax: unexpected `%s`", text), fix};
}

void syntax_error(Parser *parser) {
    const Token *line = start_of_line(parser);
    int previous = parser->current > parser->first ? parser->current[-1].kind : TOKEN_END;
    Complaint complaint = missing_feature(parser, line, previous);
    if (!complaint.message) complaint = misplaced_token(parser, line, previous);
    report(parser->context, SEVERITY_ERROR, parser->current->location, "%s", complaint.message)->fix =
        complaint.fix;
    context_abort(parser->context);
}

void nesting_error(Parser *parser) {
    report_fatal(parser->context, parser->current->location,
                 "this statement is nested past the parser's limit");
}

// Top-level statements

const Token *statement_end(const Token *token) {
    int depth = 0;
    for (bool is_decorator = token->kind == TOKEN_AT; token->kind != TOKEN_END; token++) {
        depth += (token->kind == TOKEN_INDENT) - (token->kind == TOKEN_DEDENT);
        if (depth > 0 || (token->kind != TOKEN_NEWLINE && token->kind != TOKEN_DEDENT)) continue;
        int next = token[1].kind;
        if (!is_decorator && next != TOKEN_INDENT && next != TOKEN_ELSE && next != TOKEN_ELIF)
            return token + 1;
        is_decorator = next == TOKEN_AT;
    }
    return token;
}

static void parse_statement(void *data) {
    Parser *parser = data;
    run_grammar(parser, statement_end(parser->first));
}

Stmts parse_file(Context *context, Module *module, File *file) {
    Parser parser = {.context = context, .module = module, .file = file};
    int errors = 0;
    for (parser.first = tokenize(context, &file->source).items; parser.first->kind != TOKEN_END;
         parser.first = statement_end(parser.first)) {
        errors += !context_run(context, parse_statement, &parser);
        if (errors == LIMIT_ERRORS || context->out_of_memory) context_abort(context);
    }
    return parser.statements;
}

// Expressions

Location join_locations(Location first, Location last) {
    if (last.offset < first.offset) return join_locations(last, first);
    uint32_t length = last.offset + last.length - first.offset;
    return (Location){first.source, first.offset, length > first.length ? length : first.length};
}

static const char *token_name(Parser *parser, const Token *token) {
    Location location = token->location;
    return intern_name(parser->context, &parser->module->names, location.source->text + location.offset,
                       location.length);
}

// Everything that walks the tree recurses, so its depth is bounded here.
static void adopt(Parser *parser, Expr *parent, const Expr *child) {
    if (!child || child->depth < parent->depth) return;
    parent->depth = child->depth + 1;
    if (parent->depth > LIMIT_EXPRESSION_DEPTH)
        report_fatal(parser->context, parent->location, "this expression is nested past the limit of %d",
                     LIMIT_EXPRESSION_DEPTH);
}

Expr *make_expr(Parser *parser, ExprKind kind, Location location, Expr *left, Expr *right, Expr *third) {
    Expr *expr = NEW(parser->context, Expr);
    *expr = (Expr){.kind = kind, .location = location, .left = left, .right = right, .third = third};
    adopt(parser, expr, left);
    adopt(parser, expr, right);
    adopt(parser, expr, third);
    return expr;
}

Expr *make_named(Parser *parser, ExprKind kind, const Token *name, Expr *left) {
    Location location = left ? join_locations(left->location, name->location) : name->location;
    Expr *expr = make_expr(parser, kind, location, left, NULL, NULL);
    expr->name = token_name(parser, name);
    return expr;
}

Expr *make_bool(Parser *parser, const Token *token, bool value) {
    Expr *expr = make_expr(parser, EXPR_BOOL, token->location, NULL, NULL, NULL);
    expr->integer = value;
    return expr;
}

Expr *make_unary(Parser *parser, ExprKind kind, Operator op, const Token *token, Expr *operand) {
    Expr *expr =
        make_expr(parser, kind, join_locations(token->location, operand->location), operand, NULL, NULL);
    expr->op = op;
    return expr;
}

Expr *make_binary(Parser *parser, ExprKind kind, Operator op, Expr *left, Expr *right) {
    Expr *expr = make_expr(parser, kind, join_locations(left->location, right->location), left, right, NULL);
    expr->op = op;
    return expr;
}

Expr *make_sequence(Parser *parser, ExprKind kind, Location location, Expr *left, Exprs items) {
    Expr *expr = make_expr(parser, kind, location, left, NULL, NULL);
    expr->items = items;
    bool after_keyword = false;
    FOR_EACH(item, items) {
        adopt(parser, expr, *item);
        if (after_keyword && (*item)->kind != EXPR_KEYWORD)
            report_fatal(parser->context, (*item)->location,
                         "a positional argument cannot follow a keyword argument");
        after_keyword = (*item)->kind == EXPR_KEYWORD;
    }
    return expr;
}

Expr *make_bare_tuple(Parser *parser, Exprs items) {
    Location location = join_locations(items.items[0]->location, items.items[items.count - 1]->location);
    return make_sequence(parser, EXPR_TUPLE, location, NULL, items);
}

Expr *make_slice(Parser *parser, const Token *colon, Expr *start, Expr *stop, Expr *step) {
    Location first = start ? start->location : colon->location;
    Location last = step ? step->location : stop ? stop->location : colon->location;
    return make_expr(parser, EXPR_SLICE, join_locations(first, last), start, stop, step);
}

Expr *make_lambda(Parser *parser, const Token *keyword, Formals formals, Expr *body) {
    Expr *expr =
        make_expr(parser, EXPR_LAMBDA, join_locations(keyword->location, body->location), body, NULL, NULL);
    Definition *definition = NEW(parser->context, Definition);
    *definition = (Definition){
        .name = "lambda", .location = keyword->location, .file = parser->file, .formals = formals};
    definition->body =
        append_stmt(parser, (Stmts){0}, make_stmt(parser, STMT_RETURN, body->location, NULL, body));
    expr->definition = definition;
    return expr;
}

Expr *parenthesize(const Token *open, Expr *inner, const Token *close) {
    inner->location = join_locations(open->location, close->location);
    return inner;
}

Exprs append_expr(Parser *parser, Exprs list, Expr *item) {
    PUSH(parser->context, list, item);
    return list;
}

Formals append_formal(Parser *parser, Formals list, const Token *name, Expr *annotation,
                      Expr *default_value) {
    Formal formal = {token_name(parser, name), name->location, annotation, default_value};
    if (list.count == LIMIT_PARAMETERS)
        report_fatal(parser->context, name->location, "this passes the limit of %d parameters",
                     LIMIT_PARAMETERS);
    FOR_EACH(other, list)
        if (other->name == formal.name)
            report_fatal(parser->context, name->location, "there are two parameters named `%s`", formal.name);
    PUSH(parser->context, list, formal);
    return list;
}

// Statements

Stmt *make_stmt(Parser *parser, StmtKind kind, Location location, Expr *target, Expr *value) {
    Stmt *statement = NEW(parser->context, Stmt);
    *statement = (Stmt){.kind = kind, .location = location, .target = target, .value = value};
    return statement;
}

static void check_target(Parser *parser, const Expr *target, bool allows_sequence) {
    if (target->kind == EXPR_NAME || target->kind == EXPR_SUBSCRIPT) return;
    if (!allows_sequence || !expr_is_sequence(target))
        report_fatal(parser->context, target->location, "cannot assign to `%s`",
                     source_excerpt(parser->context, target->location));
    FOR_EACH(item, target->items)
        check_target(parser, (*item)->kind == EXPR_STARRED ? (*item)->left : *item, true);
}

static void name_tunes(Parser *parser, const Expr *target, Expr *value) {
    if (target->kind == EXPR_NAME && value->kind == EXPR_CALL && expr_is_name(value->left, "tune")) {
        value->name = target->name;
        map_put(parser->context, &parser->module->tune_names, target->name, value);
    }
    if (expr_is_sequence(target) && expr_is_sequence(value) && target->items.count == value->items.count)
        for (int i = 0; i < target->items.count; i++)
            name_tunes(parser, target->items.items[i], value->items.items[i]);
}

Stmt *make_assignment(Parser *parser, Exprs targets, Expr *value) {
    FOR_EACH(target, targets) check_target(parser, *target, true);
    name_tunes(parser, targets.items[0], value);
    Location location = join_locations(targets.items[0]->location, value->location);
    Stmt *statement = make_stmt(parser, STMT_ASSIGN, location, NULL, value);
    statement->targets = targets;
    return statement;
}

Stmt *make_augmented(Parser *parser, Expr *target, const Token *op, Expr *value) {
    check_target(parser, target, false);
    Stmt *statement =
        make_stmt(parser, STMT_AUGMENTED, join_locations(target->location, value->location), target, value);
    statement->op = op->op;
    return statement;
}

Stmt *make_compound(Parser *parser, StmtKind kind, const Token *keyword, Expr *target, Expr *value,
                    Stmts body, Stmts otherwise) {
    if (target) check_target(parser, target, true);
    Stmt *statement =
        make_stmt(parser, kind, join_locations(keyword->location, value->location), target, value);
    statement->body = body;
    statement->otherwise = otherwise;
    return statement;
}

Stmt *make_def(Parser *parser, Exprs decorators, const Token *name, Formals formals, Expr *result,
               Stmts body) {
    FOR_EACH(item, decorators) {
        const Expr *decorator = *item;
        if (decorator->kind == EXPR_CALL &&
            (expr_is_name(decorator->left, "check") || expr_is_name(decorator->left, "bench")))
            continue;
        report(parser->context, SEVERITY_ERROR, decorator->location, "Tile has no decorator `@%s`",
               source_excerpt(parser->context, decorator->location))
            ->fix = "a kernel needs none; `@check(...)` and `@bench(...)` name what to test and time";
    }
    Stmt *statement = make_stmt(parser, STMT_DEF, name->location, NULL, NULL);
    statement->definition = NEW(parser->context, Definition);
    *statement->definition = (Definition){
        token_name(parser, name), name->location, parser->file, formals, result, body, decorators};
    return statement;
}

Stmt *make_import(Parser *parser, Expr *path, Exprs names) {
    Stmt *statement = make_stmt(parser, STMT_IMPORT, path->location, NULL, path);
    statement->targets = names;
    return statement;
}

Stmts append_stmt(Parser *parser, Stmts list, Stmt *item) {
    PUSH(parser->context, list, item);
    return list;
}

Stmts append_stmts(Parser *parser, Stmts list, Stmts more) {
    FOR_EACH(item, more) PUSH(parser->context, list, *item);
    return list;
}
