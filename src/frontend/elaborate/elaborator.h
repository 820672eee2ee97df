// Elaboration runs a `def` at compile time, on objects, and builds the IR for whatever is left to run time.
// docs/internals/frontend.md describes the design.
//
// An error unwinds to the enclosing statement, which poisons the names that it binds. Reading one of those
// unwinds silently, so that a run reports several errors and none is an echo of another.
#pragma once

#include "frontend/bounds.h"
#include "frontend/elaborate/object.h"
#include "ir/build.h"
#include "ir/prover.h"

typedef struct Variable {
    const char *name;
    Object *object;        // NULL until it is bound
    Location binding;      // where that happened
    bool is_borrowed;      // a helper's parameter that nothing was stored through
    const Object *watched; // a grid must know whether this was read
    bool was_read;
    int visit;
} Variable;

// What a variable held before an assignment. A branch or a loop undoes its assignments from these.
typedef struct Change {
    Variable *variable;
    Object *object;
    Location binding;
} Change;

typedef VEC(Change) Changes;
typedef enum LoopKind { IN_NO_LOOP, IN_LOOP, IN_GRID } LoopKind;

// One inlined call. Jumps are bools, which merge and are carried like any variable: `continue` sets `skip`,
// `break` also sets `stop`, and `return` also sets `returned`.
typedef struct Frame {
    const File *file;
    const Definition *definition; // NULL at the top of a file
    struct Frame *closure, *caller;
    Location call;
    const void *evaluating; // a global or a keyword, which must not need itself
    Map variables;
    VEC(Variable *) variable_list;
    Changes trail;
    Variable skip, stop, returned, result;
    LoopKind loop;
    bool in_grid, is_entry;
    Object *leading_axes;         // what `...` stands for in shapes
    const Case *test;             // its keywords are variables too
    VEC(struct Declared) results; // from the annotation
} Frame;

// The run-time branches that lead to the current statement.
typedef struct Condition {
    const struct Condition *outer;
    Value *value;
    bool holds;
} Condition;

typedef struct Elaborator {
    Context *context;
    Func *func;
    Builder builder; // its location is always in the user's source, never in the prelude
    const Module *module;
    const Bindings *bindings;
    Tunables tunables;
    Frame *frame;
    const Condition *condition;
    bool in_grid, in_fold;
    Map globals;      // to the constants that they stand for
    Map span_lengths; // atoms
    VEC(Storage *) storages;
    bool has_examples; // of a call, as against compiling for every call
    bool makes_test_tensor;
    uint64_t seed, stream;
    int depth, call_depth, steps, visit;
    int failures; // silent ones too
    bool halted;
    VEC(const Diagnostic *) reported;
} Elaborator;

// errors.c

// These blame the expression or the statement that is being elaborated.
_Noreturn void reject(Elaborator *e, const char *format, ...) PRINTF_LIKE(2);
_Noreturn void reject_with_fix(Elaborator *e, const char *fix, const char *format, ...) PRINTF_LIKE(3);
_Noreturn void reject_silently(Elaborator *e);
_Noreturn void halt(Elaborator *e, const char *format, ...) PRINTF_LIKE(2); // no statement recovers
Location blame(Elaborator *e, Location location);                           // gives the earlier one
bool attempt(Elaborator *e, void (*work)(Elaborator *, const void *), const void *data);
void descend(Elaborator *e); // counts a step and a level; the caller lowers `depth` again
Object *poison(Elaborator *e, Location location, const char *message, const char *fix);
Object *expect_readable(Elaborator *e, Object *x);
const char *excerpt(Elaborator *e, Location location);

typedef struct Suggestion {
    const char *wanted, *best;
    int distance;
} Suggestion;

void consider_name(Suggestion *suggestion, const char *name);
const char *suggested_fix(Elaborator *e, const Suggestion *suggestion); // NULL if nothing is close

// objects.c

Object *make_object(Elaborator *e, Object object);
Object *none_object(Elaborator *e);
Object *bool_object(Elaborator *e, bool value);
Object *int_object(Elaborator *e, BigInt value);
Object *float_object(Elaborator *e, double value);
Object *string_object(Elaborator *e, const char *string);
Object *dtype_object(Elaborator *e, DType dtype);
Object *tuple_object(Elaborator *e, Objects items);
Object *pair_object(Elaborator *e, Object *first, Object *second);
Object *function_object(Elaborator *e, const Definition *definition); // which sees the current frame
Object *value_object(Elaborator *e, Value *value);
Object *size_object(Elaborator *e, Sym *sym);
Object *length_object(Elaborator *e, Sym *length); // a constant if it is one
Object *shape_object(Elaborator *e, const Shape *shape);
Object *span_object(Elaborator *e, Object *start, Sym *length);
Object *binding_object(Elaborator *e, const Binding *binding);
Binding object_binding(Elaborator *e, const char *name, const Object *constant);
bool is_constant(const Object *x);
bool same_object(const Object *a, const Object *b);
const char *describe(Elaborator *e, const Object *x); // "f32[M, N]", "a string"
const char *constant_text(Elaborator *e, const Object *constant);
bool append_items(Elaborator *e, Objects *list, Object *x); // of a tuple, and says so; else x itself

// types.c

DType dtype_of(const Object *x); // of a constant: the one that it has alone
bool is_integral(const Object *x);
DType promote(Elaborator *e, int count, Object *const *operands, bool widen);
Object *expect_numeric(Elaborator *e, Object *x);
DType expect_dtype(Elaborator *e, const Object *x);
Scalar constant_scalar(Elaborator *e, const Object *constant, DType dtype); // an error if it overflows
Value *to_value(Elaborator *e, Object *x);
Value *to_dtype(Elaborator *e, Object *x, DType dtype);
Value *to_wide(Elaborator *e, Object *x);
Value *to_stored(Elaborator *e, Object *x, DType dtype); // as a store converts
Object *convert(Elaborator *e, Object *x, DType dtype);  // `.to`

// shapes.c

Sym *polynomial_of(Elaborator *e, Object *integer);
bool is_small_polynomial(const Sym *a);
bool is_made_of_dimensions(const Sym *a);
bool is_valid_length(Elaborator *e, Sym *length);
Sym *to_bound(Elaborator *e, Object *x, const char *role); // its exact value
Sym *to_length(Elaborator *e, Object *x, Location location);
Shape to_shape(Elaborator *e, Object *x, Location location);
int64_t to_constant(Elaborator *e, Object *x, Location location, const char *role);
int to_axis(Elaborator *e, Object *x, int rank);
unsigned to_axes(Elaborator *e, Object *x, int rank); // NULL for all
void append_length(Elaborator *e, Shape *shape, Sym *length);
bool shape_is_outside(const Shape *shape, const Op *op);
Shape broadcast_together(Elaborator *e, int count, Value **values); // gives the tiles one rank
bool fits_shape(Elaborator *e, Value **value, const Shape *shape);  // and makes it broadcast to the shape

// constants.c

Object *fold_function(Elaborator *e, Fn fn, Object *const *arguments);
double constant_real(const Object *constant);

// operators.c

static inline bool is_bitwise(Fn fn) { return fn >= FN_AND && fn <= FN_NOT; }
static inline bool needs_floats(Fn fn) { return fn == FN_DIV || (fn >= FN_FMA && fn <= FN_ATAN2); }

Object *apply_unary(Elaborator *e, Operator op, Object *x);
Object *apply_binary(Elaborator *e, Operator op, Object *a, Object *b);
Object *apply_function(Elaborator *e, Fn fn, Object *const *arguments, bool approximate);
Object *apply_pair(Elaborator *e, Fn fn, Object *a, Object *b);
Object *apply_where(Elaborator *e, Object *condition, Object *a, Object *b);
Object *truth_of(Elaborator *e, Object *x, const char *fix); // a bool constant or scalar

// scopes.c

Frame *push_frame(Elaborator *e, const File *file, const Definition *definition, Frame *closure);
void pop_frame(Elaborator *e);
Variable *variable_named(Elaborator *e, const char *name);
void set_variable(Elaborator *e, Variable *variable, Object *object, Location binding);
void bind_name(Elaborator *e, const char *name, Object *object);
Changes undo_changes(Elaborator *e, int mark); // gives what each changed variable held at the end
void poison_bound_names(Elaborator *e, const Stmt *statement);
Object *find_object(Elaborator *e, const char *name); // NULL if it is unknown
Object *look_up(Elaborator *e, const char *name);
Object *find_builtin_object(Elaborator *e, const char *name, bool sees_private);

// expressions.c

Object *evaluate_truth(Elaborator *e, const Expr *expr, const char *fix);
Object *evaluate_expr(Elaborator *e, const Expr *expr);
Objects evaluate_items(Elaborator *e, Exprs items);

// indexing.c

Object *evaluate_subscript(Elaborator *e, const Expr *subscript);
const Place *evaluate_place(Elaborator *e, const Expr *expr); // the whole, if it has no subscript

// memory.c

Value *read_whole(Elaborator *e, Object *tensor);
Value *read_place(Elaborator *e, const Place *place, Value *mask, Value *fill);
Value *writable_tensor(Elaborator *e, const Place *place);
Value *operand_for_place(Elaborator *e, const Place *place, Object *x, DType dtype);
void write_place(Elaborator *e, const Place *place, Object *x, Value *mask);
Object *snapshot(Elaborator *e, Object *x);     // reads what could change later
Object *give_storage(Elaborator *e, Object *x); // if it is fresh
bool is_pinned(const Variable *variable);       // to its memory, so that it cannot be rebound
void remove_unused_storage(Elaborator *e);

// calls.c

typedef struct Argument {
    const char *name; // of a keyword
    Object *object;
    Location location;
} Argument;

typedef VEC(Argument) Arguments;

Object *evaluate_call(Elaborator *e, const Expr *call);
Object *call_object(Elaborator *e, Object *callee, Arguments arguments);
// Puts each argument in the slot of its name or position.
void match_arguments(Elaborator *e, const char *callee, int count, const char *const *names,
                     Arguments arguments, Argument *slots);
void run_body(Elaborator *e);

// annotations.c

typedef struct Annotation {
    ParameterKind kind;
    BindingKind constant_kind;
    bool is_inout, is_optional, has_leading_axes;
    const Expr *type;
    Exprs lengths; // after any leading axes
    Location location;
} Annotation;

// A tensor whose annotation is to be matched against what it really is.
typedef struct Declared {
    const char *name;
    Annotation annotation;
    Location blamed;
    DType dtype;
    Shape actual, shape;
    unsigned solved_axes; // those that gave a dimension
} Declared;

// Makes the object for a dimension, once its solution is known.
typedef Object *(*DefineDimension)(Elaborator *e, const char *name, Sym *solution);

Annotation read_annotation(Elaborator *e, const Expr *whole);
Exprs result_annotations(const Definition *definition);
bool is_new_name(Elaborator *e, const Expr *expr);
bool annotation_mentions(const Expr *annotation, const char *name);
Object *constant_argument(Elaborator *e, const Formal *formal, BindingKind kind, Object *x);
void solve_dimensions(Elaborator *e, int count, Declared *tensors, DefineDimension define);
const char *leading_axis_name(Elaborator *e, int axis);
DType declared_dtype(Elaborator *e, const Annotation *annotation);
Shape declared_shape(Elaborator *e, const Annotation *annotation);
void declare_results(Elaborator *e);
Objects conform_results(Elaborator *e, Object *result);

// statements.c

void run_statements(Elaborator *e, Stmts statements);
void assign(Elaborator *e, const Expr *target, Object *x);

// asserts.c

void run_assert(Elaborator *e, const Stmt *statement);
bool require_at_launch(Elaborator *e, Object *condition,
                       const char *message); // false if it is not known then
void check_host_control(Elaborator *e);

// branches.c

// One side of a branch. An expression's side gives its object, and a statement's gives NULL.
typedef Object *(*Arm)(Elaborator *e, bool side, const void *data);

Object *branch(Elaborator *e, Object *condition, Arm arm, const void *data);
void run_unless_skipped(Elaborator *e, void (*work)(Elaborator *, const void *), const void *data);
void set_flag(Elaborator *e, Variable *flag, bool value);
bool flag_is(const Variable *flag, bool value);
bool adapts_to(const Object *literal, const Object *other);
Object *type_conflict(Elaborator *e, const Variable *variable, Location location, const Object *before,
                      const Object *after, const char *construct);
Object *ended_name(Elaborator *e, const char *name, const char *construct);

// loops.c and grids.c

void run_for(Elaborator *e, const Stmt *statement);
void run_while(Elaborator *e, const Stmt *statement);
void run_grid(Elaborator *e, const Stmt *statement, const Object *grid);
Domain *create_domain(Elaborator *e, const Iteration *iteration, const Expr *target);
Object *domain_object(Elaborator *e, const Domain *domain);

// entry.c

Elaborator *create_elaborator(Context *context, const Definition *entry, const Target *target,
                              const Options *options);
const Binding *find_binding(const Bindings *bindings, const char *name);
int leading_axes_in(Elaborator *e, const Bindings *bindings); // where no tensor says
void store_results(Elaborator *e, Object *result);
void finish_function(Elaborator *e);

// signature.c

int count_results(const Definition *definition, bool *is_tuple);

// cases.c

Object *case_keyword(Elaborator *e, Frame *frame, const char *name); // NULL if the case has none
