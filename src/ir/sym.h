// Symbolic integers: polynomials over atoms, interned so that equal ones are one pointer.
//
// Lengths, strides and loop bounds are Syms. A Sym floats free of any block: it may be evaluated wherever
// the values that it mentions are in scope. Evaluation follows the language's rules for i64.
#pragma once

#include "support/containers.h"

typedef struct Func Func;
typedef struct Value Value;
typedef struct Sym Sym;

typedef enum AtomKind {
    ATOM_VALUE,    // an integer scalar of the IR, widened to i64
    ATOM_VARIABLE, // an analysis's own unknown, from 0 to `left` - 1; never part of a program
    ATOM_FLOOR_DIV,
    ATOM_CEIL_DIV, // only where the divisor is not a positive constant
    ATOM_MOD,
    ATOM_MIN,
    ATOM_MAX,
} AtomKind;

typedef struct Atom {
    AtomKind kind;
    int id;
    Value *value;      // ATOM_VALUE
    int tag;           // ATOM_VARIABLE
    Sym *left, *right; // the operands
    Sym *alone;        // the atom as a Sym, once it was asked for
} Atom;

static inline bool atom_is_leaf(const Atom *atom) { return atom->kind <= ATOM_VARIABLE; }

typedef struct Term {
    int64_t coefficient;
    int degree;
    Atom **factors; // by id; a power repeats its atom
} Term;

struct Sym {
    Func *func;
    int id;
    int64_t constant;
    int term_count;
    Term *terms;
    int weight; // its atoms, at every depth and each time that they occur; it saturates
};

// Most work on a Sym takes time with its weight, which a chain of operations can double at each step.
enum { HEAVY_SYM = 1024 };

Sym *sym_int(Func *func, int64_t value);
Sym *sym_value(Func *func, Value *value); // opaque: see sym_of in prover.h for the one that looks inside
Sym *sym_variable(Func *func, int tag, Sym *limit);
Sym *sym_atom(Func *func, Atom *atom);
Sym *sym_term(Func *func, const Term *term);

Sym *sym_add(Sym *a, Sym *b);
Sym *sym_sub(Sym *a, Sym *b);
Sym *sym_mul(Sym *a, Sym *b);
Sym *sym_offset(Sym *a, int64_t amount);
Sym *sym_scale(Sym *a, int64_t factor);

// These fold as on unbounded integers: (4 * n) // 4 is n. So is (d * n) // d, as lengths need.
Sym *sym_floor_div(Sym *a, Sym *b);
Sym *sym_ceil_div(Sym *a, Sym *b);
Sym *sym_mod(Sym *a, Sym *b);
Sym *sym_min(Sym *a, Sym *b);
Sym *sym_max(Sym *a, Sym *b);
Sym *sym_operate(AtomKind kind, Sym *a, Sym *b);
Sym *sym_operate_strictly(AtomKind kind, Sym *a, Sym *b); // keeps (d * n) // d, since d may be 0

// Division of polynomials: a = quotient * b + remainder.
Sym *sym_divide(Sym *a, Sym *b, Sym **remainder);

static inline bool sym_is_int(const Sym *a) { return a->term_count == 0; }
static inline bool sym_equals(const Sym *a, int64_t value) { return sym_is_int(a) && a->constant == value; }
static inline int sym_degree(const Sym *a) { return sym_is_int(a) ? 0 : a->terms[a->term_count - 1].degree; }
Atom *sym_as_atom(const Sym *a); // NULL unless it is exactly one atom

// Replaces each atom for which `replace` gives a Sym, outermost first.
Sym *sym_rewrite(Sym *a, Sym *(*replace)(Atom *atom, void *data), void *data);
Sym *sym_substitute(Sym *a, Atom *atom, Sym *replacement);

// Whether `test` holds for any value or variable in `a`, at any depth. Stops at the first.
bool sym_any_leaf(const Sym *a, bool (*test)(Atom *leaf, void *data), void *data);
bool sym_mentions(const Sym *a, const Atom *leaf);
bool sym_mentions_value(const Sym *a, const Value *value);

// Writes a = coefficient * leaf + rest, with `leaf` in neither part. False if that cannot be done.
bool sym_split_linear(Sym *a, Atom *leaf, Sym **coefficient, Sym **rest);

int64_t sym_evaluate(const Sym *a, int64_t (*leaf_value)(Atom *leaf, void *data), void *data);

// As Tile source, with the user's names. `leaf_name` may be NULL.
void sym_print(Text *text, const Sym *a, const char *(*leaf_name)(Atom *leaf, void *data), void *data);
const char *sym_string(const Sym *a);
