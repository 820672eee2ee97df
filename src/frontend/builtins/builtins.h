// The built-in functions that are written in C. Each file holds one group and ends with its table; the rest
// are in prelude.tile.
#pragma once

#include "frontend/elaborate/elaborator.h"

enum { MOST_BUILTIN_PARAMETERS = 8 };

typedef struct Call {
    Elaborator *e;
    const struct Builtin *builtin;
    const Expr *expr;                           // NULL where the compiler makes the call
    Object *arguments[MOST_BUILTIN_PARAMETERS]; // NULL for one that is absent or None
    unsigned nones;                             // a bit for each that is given as None
    Location locations[MOST_BUILTIN_PARAMETERS];
    Arguments rest; // for `*`
} Call;

typedef struct Builtin {
    const char *name;
    // Their names. `?` follows an optional one, and a lone `*` takes the remaining positional arguments. A
    // first one named `x` makes it a method too, and one named `place` is a subscript that is not read.
    const char *parameters;
    Object *(*run)(const Call *call);
    int variant; // for a `run` that serves several
} Builtin;

// Each ends with an entry that has no name.
extern const Builtin CREATE_BUILTINS[], ELEMENTWISE_BUILTINS[], REDUCE_BUILTINS[], SHAPE_BUILTINS[],
    CONTRACT_BUILTINS[], MEMORY_BUILTINS[], CONTROL_BUILTINS[];

Object *native_object(Elaborator *e,
                      const char *name); // a function, a type or a constant; NULL if there is none
void consider_builtins(Elaborator *e, Suggestion *suggestion);
const char *recipe_for(Elaborator *e, const char *name); // a fix for a function that Tile lacks, or NULL
bool is_method(const Object *function);
bool takes_place(const Builtin *builtin);
Object *call_builtin(Elaborator *e, const Builtin *builtin, Arguments arguments, const Expr *expr);
bool flag_argument(const Call *call, int index); // false if it is absent

Object *matrix_product(Elaborator *e, Object *a, Object *b);
Value *reduce_all(Elaborator *e, Combine combine, Value *x);
Object *stack_objects(Elaborator *e, Objects items, Object *axis);
Value *flat_index(Elaborator *e, const Shape *shape,
                  unsigned axes); // row-major over `axes`; it broadcasts to the shape
Value *reshape_to_equal_size(Elaborator *e, Value *x, Shape shape); // as polynomials
// Reads `x` with `index` in place of its own coordinate along `axis`. A NULL fill is 0.
Value *gather_along(Elaborator *e, Value *x, int axis, Value *index, Value *fill);
Value *insert_axis(Elaborator *e, Value *x, int new_axis); // of length 1
