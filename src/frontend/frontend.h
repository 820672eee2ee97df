// From source text to IR. Errors are reported to the context; run these under context_run.
// Those that do not say that they give NULL after an error unwind to it.
#pragma once

#include "ir/ir.h"

// A parsed file with its imports. It is never changed after parsing, so threads may share it.
typedef struct Module Module;
typedef struct Definition Definition;

// `text` may be NULL, to read `path`. NULL after any error.
Module *parse_module(Context *context, const char *path, const char *text, size_t size, int include_count,
                     const char *const *include_paths);

int module_source_count(const Module *module); // the file itself, then everything that it imports
const Source *module_source(const Module *module, int index);
int module_entry_count(const Module *module);
const Definition *module_entry(const Module *module, int index);
bool module_mentions(const Module *module, const char *name);
const Definition *module_find(const Module *module, const char *name); // any def, or NULL

// The tokens of a top-level def and of all that it reaches, as text that is the same in every release.
const char *definition_essence(Context *context, const Definition *definition);

typedef enum BindingKind {
    BINDING_NONE,
    BINDING_BOOL,
    BINDING_INT,
    BINDING_FLOAT,
    BINDING_STRING,
    BINDING_DTYPE,
    BINDING_TENSOR,
} BindingKind;

// The value of a parameter, a type variable, a dimension or a `tune` constant.
//
// Types, constants, ranks and the absence of optional tensors are compiled in. Everything else is only an
// example (ir/specialize.h), and may be left out: a tensor's lengths, strides and address, a dimension, a
// run-time integer. A tensor that has no binding is taken as contiguous and aligned if its dimensions are
// bound, and as unknown if they are not. An optional tensor is present unless it is bound to BINDING_NONE.
// Leading axes are the dimensions lead0, lead1, ...: as many as a tensor has, else as are bound, else one.
typedef struct Binding {
    const char *name;
    BindingKind kind;
    int64_t integer; // also a bool
    bool is_exact;   // as a dimension: it is an error if a tensor says otherwise
    double real;
    const char *string;
    DType dtype; // also a tensor's
    int rank;
    int64_t lengths[MAX_RANK], strides[MAX_RANK];
    uint64_t address;
} Binding;

typedef VEC(Binding) Bindings;

typedef enum ParameterKind { PARAMETER_TENSOR, PARAMETER_SCALAR, PARAMETER_CONSTANT } ParameterKind;

typedef struct ParameterInfo {
    const char *name;
    Location location;
    const char *annotation; // as written
    ParameterKind kind;
    BindingKind constant_kind; // of a constant
    const char *type_variable; // NULL if `dtype` is fixed
    DType dtype;
    int rank;              // less any leading axes
    bool has_leading_axes; // `T[..., N]`
    bool is_inout, is_optional, has_default;
    Binding default_value;
} ParameterInfo;

typedef struct Signature {
    const char *name, *docstring;
    Location location;
    VEC(ParameterInfo) parameters;
    int result_count;
    bool returns_tuple;
} Signature;

const Signature *entry_signature(Context *context, const Definition *entry);

// A `tune(...)` that elaboration met.
typedef struct Tunable {
    const char *name;
    Bindings choices;
} Tunable;

typedef VEC(Tunable) Tunables;

// NULL after any error. `tunables` may be NULL.
Func *elaborate(Context *context, const Definition *entry, const Bindings *bindings, const Target *target,
                const Options *options, Tunables *tunables);

// One combination of the keywords of a @check or a @bench.
typedef struct Case {
    Location location;
    const Definition *entry;
    const Definition *against; // the entry itself by default
    double tolerance;          // negative for the default
    Bindings bindings;         // the keywords that are not tensors
    const struct Decorator *decorator;
} Case;

typedef VEC(Case) Cases;
typedef enum CaseKind { CASE_CHECK, CASE_BENCH } CaseKind;

Cases entry_cases(Context *context, const Definition *entry, CaseKind kind);

// A function for the interpreter with no parameters and one output, which has the parameter's type and
// shape: the tensor that a keyword gives for it. NULL if no keyword does, and so the tensor is random.
// Keywords may use each other, so give every parameter of a case the same seed.
Func *case_tensor(Context *context, const Case *test, const char *parameter, uint64_t seed);
const char *case_tensor_essence(Context *context, const Case *test, const char *parameter); // or NULL
