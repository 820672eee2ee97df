// What an expression evaluates to while a program is elaborated. Objects are never changed once made.
#pragma once

#include "frontend/syntax/ast.h"

typedef struct Object Object;
typedef VEC(Object *) Objects;

typedef enum ObjectKind {
    OBJECT_NONE,
    OBJECT_BOOL, // these three are constants, with Python's arithmetic and no type yet
    OBJECT_INT,
    OBJECT_FLOAT,
    OBJECT_SIZE,   // `sym`: an int made of dimensions and span lengths, which costs no operation until it is
                   // used
    OBJECT_VALUE,  // `value`: a scalar or a tile
    OBJECT_TENSOR, // `value`: memory, which is read where it is used
    OBJECT_STRING,
    OBJECT_DTYPE,
    OBJECT_TUPLE, // or a list
    OBJECT_ELLIPSIS,
    OBJECT_FUNCTION,
    OBJECT_BUILTIN,
    OBJECT_PLACE,     // the first argument of `load`, `store` or an atomic
    OBJECT_ITERATION, // what `range`, `tiles` and `unroll` give
    OBJECT_GRID,
    OBJECT_TARGET,
    OBJECT_POISON, // stands in a variable that may not be read
} ObjectKind;

// What `empty`, `zeros`, `ones` and `full` give is a value until it is bound to a name. It then gets memory,
// which is taken away again at the end if nothing was stored to it.
typedef enum Freshness { FRESH_NO, FRESH_FILLED, FRESH_EMPTY } Freshness;

// Memory that the program may write.
typedef struct Storage {
    Value *tensor;
    bool is_inout, is_stored;
    Location binding;
    Value *contents; // at first; NULL for a parameter
    Op *initializer; // NULL for `empty`
    OpList whole_reads, indexed_reads;
} Storage;

// Elements of a tensor or a tile: an index for each of its axes, which broadcast to `shape`.
typedef struct Place {
    Object *source;
    const Expr *source_expr;
    Value *indices[MAX_RANK];
    Shape shape;
} Place;

typedef enum IterationKind { ITERATE_RANGE, ITERATE_TILES, ITERATE_UNROLLED } IterationKind;

typedef struct Iteration {
    IterationKind kind;
    Sym *low, *high, *step;
    int64_t size, multiple;
} Iteration;

struct Object {
    ObjectKind kind;
    bool adapts;  // a run-time scalar that takes the other operand's type, as a constant does
    bool is_list; // a decorator multiplies lists out
    Freshness freshness;
    Value *value;
    // Also on an integer scalar VALUE: what it is as a polynomial if nothing wraps, for use as a length.
    Sym *sym;
    Object *start; // of a span
    union {
        BigInt integer;
        double real;
        const char *string;
        DType dtype;
        Storage *storage; // of a tensor; NULL if it is read-only
        const struct Builtin *builtin;
        const Place *place;
        const Iteration *iteration;
        struct {
            Objects items; // also a grid's iterations
            const Hints *hints;
            int total_items, depth; // at every level
        };
        struct {
            const Definition *definition;
            struct Frame *closure;
            // A tuple with an item for each parameter that has one; NULL at the top of a file.
            Object *defaults;
        };
        const Diagnostic *complaint; // why a poison may not be read; NULL after an error that was reported
    };
};

static inline bool is_constant_number(const Object *x) {
    return x->kind >= OBJECT_BOOL && x->kind <= OBJECT_FLOAT;
}
static inline bool is_numeric(const Object *x) { return x->kind >= OBJECT_BOOL && x->kind <= OBJECT_TENSOR; }
static inline bool is_writable(const Object *x) { return x->kind == OBJECT_TENSOR && x->storage; }
static inline bool adapts(const Object *x) {
    return x->kind == OBJECT_INT || x->kind == OBJECT_FLOAT || x->adapts;
}
static inline int rank_of(const Object *x) { return x->value ? x->value->shape.rank : 0; }
static inline Shape shape_of(const Object *x) { return x->value ? x->value->shape : SCALAR_SHAPE; }
