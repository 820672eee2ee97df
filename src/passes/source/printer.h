// What the statement and expression halves of the source printer share.
#pragma once

#include "passes/analysis.h"

typedef enum Precedence {
    PRECEDENCE_ANY,
    PRECEDENCE_COMPARE,
    PRECEDENCE_OR,
    PRECEDENCE_XOR,
    PRECEDENCE_AND,
    PRECEDENCE_SHIFT,
    PRECEDENCE_SUM,
    PRECEDENCE_PRODUCT,
    PRECEDENCE_UNARY,
    PRECEDENCE_POWER,
    PRECEDENCE_ATOM,
} Precedence;

typedef struct Expression {
    const char *text;
    Precedence precedence;
} Expression;

typedef struct Printer {
    Func *func;
    Context *context;
    Text *text;
    int indent;
    Text helpers; // the steps of custom folds, as `def`s
    int helper_count;
    Map names; // of the values that have a variable; any other is printed where it is used
    VEC(const char *) names_in_scope;
    Map abbreviations; // from a long atom that is known at launch to a value that names it
    const int *uses;
    Map users; // one for each value
} Printer;

const char *formatted(const Printer *p, const char *format, ...) PRINTF_LIKE(2);
const char *quoted(const Printer *p, const char *string);

// expressions.c
const char *source_of(Printer *p, Value *value, Precedence least);
const char *typed_source_of(Printer *p, Value *value); // a constant does not adapt
const char *operation_source(Printer *p, Op *op);      // all of its results
const char *sym_source(Printer *p, Sym *sym);
const char *shape_source(Printer *p, const Shape *shape);

// accesses.c
const char *read_source(Printer *p, Op *op); // a gather, a load or an atomic
const char *store_source(Printer *p, Op *store);
const char *span_source(Printer *p, Value *value); // NULL unless it is a loop's span

const char *shifted_span_source(Printer *p, Value *value); // NULL unless it is one plus a scalar

// statements.c
const char *step_source(Printer *p, Op *fold); // a function for `reduce` or `scan`
