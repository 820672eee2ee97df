// What the builder's files share: the emitter's state, and the one function that makes an operation.
#pragma once

#include "codegen/mlir/emit.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Dialect/LLVM.h>
#include <mlir-c/IR.h>

// A function's blocks run in this order: constants and allocas, the entry code, the body.
typedef struct Function {
    struct Function *outer;
    MlirOperation op;
    MlirRegion region;
    MlirBlock constants, entry_first, entry_last, body;
    MlirBlock block;             // where code goes
    VEC(MlirBlock) before_entry; // where it went before each open emit_enter_entry
    Type result;
    VEC(ParameterInfo) parameters;
    VEC(FunctionAttribute) attributes;
} Function;

typedef struct Symbol {
    const char *name;
    const void *data; // of a table
    size_t size;
    int align, space;
    Reg address;
} Symbol;

struct Emitter {
    Context *context;
    MlirContext mlir;
    MlirModule module;
    MlirLocation location;
    bool tracks_lines;
    Location place; // that `location` stands for
    Map simple_types;
    VEC(Type) aggregate_types;
    VEC(Symbol) symbols;
    Function *function;
    bool contracts;
    MlirAttribute contract_flag;
    Text messages; // MLIR's diagnostics
};

typedef struct OpSpec {
    const char *name;
    Type result;
    int count;
    const Reg *operands;
    struct {
        const char *name;
        MlirAttribute value; // a null one is left out
    } attributes[8];
    int successor_count;
    MlirBlock successors[2];
    bool has_region;
} OpSpec;

#define OPERANDS(...) .count = COUNT_OF(((Reg[]){__VA_ARGS__})), .operands = ((Reg[]){__VA_ARGS__})

MlirOperation create_operation(Emitter *e, MlirBlock block, const OpSpec *spec);
Reg add_operation(Emitter *e, const OpSpec *spec); // at the insertion point; gives its result, if any
Reg wrap_value(Emitter *e, Type type, MlirValue value);

// A value that each function makes for itself, among its constants, when it first uses it.
Reg floating_value(Emitter *e, Type type, const char *op, const char *attribute, MlirAttribute value);
MlirValue value_handle(Emitter *e, Reg x);

MlirBlock block_after(Emitter *e, MlirBlock block);
void jump(Emitter *e, MlirBlock target, int count, const Reg *values);

static inline MlirType type_handle(Type type) { return (MlirType){type->handle}; }
static inline MlirStringRef string_ref(const char *text) { return mlirStringRefCreateFromCString(text); }
MlirAttribute string_attribute(Emitter *e, const char *text); // null for NULL
MlirAttribute int_attribute(Emitter *e, int bits, int64_t value);
MlirAttribute flag_attribute(Emitter *e, bool present);
MlirAttribute i32_array_attribute(Emitter *e, int count, const int32_t *values);
MlirAttribute parse_attribute(Emitter *e, const char *text);

void update_location(Emitter *e);
void add_line_scopes(Emitter *e);
