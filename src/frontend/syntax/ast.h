// The syntax tree. Names are interned, so they compare as pointers throughout a module and its imports.
#pragma once

#include "frontend/frontend.h"

// Integer constants are exact within 128 bits, and an error past that.
typedef __int128 BigInt;

typedef struct Expr Expr;
typedef struct Stmt Stmt;
typedef VEC(Expr *) Exprs;
typedef VEC(Stmt *) Stmts;

// X(constant, spelling)
#define OPERATORS(X)    \
    X(ADD, "+")         \
    X(SUB, "-")         \
    X(MUL, "*")         \
    X(DIV, "/")         \
    X(FLOOR_DIV, "//")  \
    X(MOD, "%")         \
    X(POW, "**")        \
    X(BIT_AND, "&")     \
    X(BIT_OR, "|")      \
    X(BIT_XOR, "^")     \
    X(SHL, "<<")        \
    X(SHR, ">>")        \
    X(EQ, "==")         \
    X(NE, "!=")         \
    X(LT, "<")          \
    X(LE, "<=")         \
    X(GT, ">")          \
    X(GE, ">=")         \
    X(IS, "is")         \
    X(IS_NOT, "is not") \
    X(IN, "in")         \
    X(NOT_IN, "not in") \
    X(MATMUL, "@")      \
    X(AND, "and")       \
    X(OR, "or")         \
    X(NOT, "not")       \
    X(NEGATE, "-")      \
    X(PLUS, "+")        \
    X(INVERT, "~")

typedef enum Operator {
#define X(constant, spelling) OPERATOR_##constant,
    OPERATORS(X)
#undef X
} Operator;

const char *operator_spelling(Operator op);

typedef enum ExprKind {
    EXPR_NAME,
    EXPR_INT,
    EXPR_FLOAT,
    EXPR_STRING, // `name` is its text
    EXPR_BOOL,
    EXPR_NONE,
    EXPR_ELLIPSIS,
    EXPR_TUPLE,
    EXPR_LIST,
    EXPR_UNARY,       // op left
    EXPR_BINARY,      // left op right
    EXPR_LOGICAL,     // left and right, left or right
    EXPR_COMPARE,     // left, then a link for each operator in `items`
    EXPR_LINK,        // op left
    EXPR_CONDITIONAL, // left if third else right
    EXPR_LAMBDA,
    EXPR_CALL,      // left(items); `name` is what it is assigned to, which names a `tune`
    EXPR_KEYWORD,   // name=left
    EXPR_STARRED,   // *left
    EXPR_ATTRIBUTE, // left.name
    EXPR_SUBSCRIPT, // left[right]
    EXPR_SLICE,     // left:right:third, any of them NULL
} ExprKind;

struct Expr {
    ExprKind kind;
    Operator op;
    int depth;
    Location location;
    const char *name;
    Expr *left, *right, *third;
    Exprs items;
    union {
        BigInt integer;
        double real;
        const Definition *definition;
    };
};

typedef enum StmtKind {
    STMT_EXPRESSION,
    STMT_ASSIGN,    // each of `targets` = value
    STMT_AUGMENTED, // target op= value
    STMT_IF,
    STMT_WHILE,
    STMT_FOR, // for target in value
    STMT_BREAK,
    STMT_CONTINUE,
    STMT_RETURN,
    STMT_ASSERT, // assert value, target
    STMT_PASS,
    STMT_DEF,
    STMT_IMPORT, // from `value` import `targets`, which are keywords: alias=name
} StmtKind;

struct Stmt {
    StmtKind kind;
    Operator op;
    Location location;
    Expr *target, *value;
    Exprs targets;
    Stmts body, otherwise;
    Definition *definition;
};

typedef struct Formal {
    const char *name;
    Location location;
    Expr *annotation, *default_value;
} Formal;

typedef VEC(Formal) Formals;

// A `def` or a lambda.
struct Definition {
    const char *name;
    Location location;
    const struct File *file;
    Formals formals;
    Expr *result;
    Stmts body;
    Exprs decorators;
};

// What a name at the top of a file stands for: a def, or a name that an assignment binds.
typedef struct Global {
    const char *name, *original_name; // they differ after `import a as b`
    const struct File *file;
    const Stmt *statement;
} Global;

typedef struct File {
    Source source;
    const Module *module;
    const char *identity; // its real path, if it has one
    bool is_loading;
    Map globals;
    VEC(const Global *) global_list;
} File;

typedef struct NameTable {
    const char **slots;
    size_t count, capacity;
} NameTable;

struct Module {
    VEC(File *) files; // the first is the module's own
    File *prelude;
    VEC(const Definition *) entries;
    NameTable names;
    Map tune_names;
};

const char *intern_name(Context *context, NameTable *table, const char *text, size_t size);
const char *find_name(const NameTable *table, const char *text); // NULL if no source has it
uint64_t hash_text(const char *text, size_t size);

static inline bool expr_is_sequence(const Expr *expr) {
    return expr->kind == EXPR_TUPLE || expr->kind == EXPR_LIST;
}
bool expr_is_name(const Expr *expr, const char *name);

// The source at `location` on one line, shortened if it is long.
const char *source_excerpt(Context *context, Location location);

const char *expression_essence(Context *context, const File *file, const Expr *expr); // see essence.c

// Calls `visit` on each name that the statement may bind, at any depth.
typedef void (*NameVisitor)(const char *name, Location location, void *data);
void visit_bound_names(const Stmt *statement, NameVisitor visit, void *data);
