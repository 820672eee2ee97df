// Builds an MLIR module, so that emitters read like the code they emit.
//
// Everything, control flow included, is built straight in the LLVM dialect, so no conversion pass runs.
// Types and constants are interned: equal ones are one pointer. Integer arithmetic on constants and its
// identities (x + 0, x * 1, x & true, a select on a constant) fold at once. Wherever a scalar meets a vector,
// the scalar is splatted. The context owns everything, and a misuse is an internal error.
#pragma once

#include "support/containers.h"

typedef struct Emitter Emitter;

// Types

typedef enum TypeKind { TYPE_INT, TYPE_FLOAT, TYPE_BFLOAT, TYPE_POINTER, TYPE_STRUCT, TYPE_ARRAY } TypeKind;

typedef const struct TypeInfo *Type;
struct TypeInfo {
    TypeKind kind; // of the element, for a vector
    int bits;      // of one element; 64 for a pointer
    int lanes;     // 0 for a scalar
    int space;     // of a pointer
    Type element;  // of a vector or an array; a scalar's is itself
    int count;     // of a struct's fields, or an array's elements
    const Type *fields;
    const void *handle;
};

Type type_int(Emitter *e, int bits);
Type type_float(Emitter *e, int bits); // 16, 32 or 64
Type type_bfloat(Emitter *e);
Type type_pointer(Emitter *e, int space);
Type type_vector(Emitter *e, Type element, int lanes); // the element itself for 0 lanes
Type type_struct(Emitter *e, int count, const Type *fields);
Type type_array(Emitter *e, Type element, int count);

// Values

typedef const struct RegInfo *Reg;
struct RegInfo {
    Type type;
    bool is_constant; // with the same `bits` in every lane
    uint64_t bits;    // zero-extended
    const void *handle;
};

#define REGS(...) COUNT_OF(((Reg[]){__VA_ARGS__})), ((Reg[]){__VA_ARGS__}) // a count, and then an array

// Constants fill every lane, and may be used anywhere in any function.
Reg emit_bits(Emitter *e, Type type, uint64_t bits); // 0 is also the null pointer and a zeroed struct
Reg emit_int(Emitter *e, Type type, int64_t value);
Reg emit_float(Emitter *e, Type type, double value); // f32 or f64
Reg emit_bool(Emitter *e, bool value);
Reg emit_i32(Emitter *e, int64_t value);
Reg emit_i64(Emitter *e, int64_t value);
Reg emit_lanes(Emitter *e, Type vector, const uint64_t *bits); // a constant for each lane
Reg emit_undef(Emitter *e, Type type);
bool reg_constant(Reg x, int64_t *value); // of an integer, sign-extended; a bool gives 0 or 1
bool reg_equals(Reg x, int64_t value);

// Arithmetic follows LLVM: integers wrap, and a wide shift or a division by 0 is undefined. Add, sub, mul and
// neg serve integers and floats. Their float forms round each time, unless emit_set_contraction allows more.
Reg emit_add(Emitter *e, Reg a, Reg b);
Reg emit_sub(Emitter *e, Reg a, Reg b);
Reg emit_mul(Emitter *e, Reg a, Reg b);
Reg emit_neg(Emitter *e, Reg a);
Reg emit_abs(Emitter *e, Reg a);
Reg emit_fdiv(Emitter *e, Reg a, Reg b);
Reg emit_fma(Emitter *e, Reg a, Reg b, Reg c);
Reg emit_sdiv(Emitter *e, Reg a, Reg b);
Reg emit_udiv(Emitter *e, Reg a, Reg b);
Reg emit_urem(Emitter *e, Reg a, Reg b);
Reg emit_and(Emitter *e, Reg a, Reg b);
Reg emit_or(Emitter *e, Reg a, Reg b);
Reg emit_xor(Emitter *e, Reg a, Reg b);
Reg emit_not(Emitter *e, Reg a);
Reg emit_shl(Emitter *e, Reg a, Reg b);
Reg emit_lshr(Emitter *e, Reg a, Reg b);
Reg emit_ashr(Emitter *e, Reg a, Reg b);
Reg emit_smin(Emitter *e, Reg a, Reg b);
Reg emit_smax(Emitter *e, Reg a, Reg b);
Reg emit_umin(Emitter *e, Reg a, Reg b);
Reg emit_umax(Emitter *e, Reg a, Reg b);
bool emit_set_contraction(Emitter *e,
                          bool allowed); // of later float adds and multiplies; gives the old state

// The same with an integer constant of a's type.
Reg emit_add_int(Emitter *e, Reg a, int64_t b);
Reg emit_mul_int(Emitter *e, Reg a, int64_t b);
Reg emit_and_int(Emitter *e, Reg a, int64_t b);
Reg emit_or_int(Emitter *e, Reg a, int64_t b);
Reg emit_xor_int(Emitter *e, Reg a, int64_t b);
Reg emit_shl_int(Emitter *e, Reg a, int64_t b);
Reg emit_lshr_int(Emitter *e, Reg a, int64_t b);
Reg emit_ashr_int(Emitter *e, Reg a, int64_t b);

// The first six serve signed integers and floats; with a NaN, only CMP_NE holds. The next four are unsigned
// on integers, and on floats also hold with a NaN.
typedef enum Compare {
    CMP_EQ,
    CMP_NE,
    CMP_LT,
    CMP_LE,
    CMP_GT,
    CMP_GE,
    CMP_ULT,
    CMP_ULE,
    CMP_UGT,
    CMP_UGE,
    CMP_UNORDERED,
} Compare;

Reg emit_compare(Emitter *e, Compare compare, Reg a, Reg b);
Reg emit_compare_int(Emitter *e, Compare compare, Reg a, int64_t b);
Reg emit_select(Emitter *e, Reg condition, Reg a, Reg b);

// Casts keep x's lanes, so `to` may be just the element type. A cast to x's own type is x.
Reg emit_sext(Emitter *e, Reg x, Type to); // these two also truncate
Reg emit_zext(Emitter *e, Reg x, Type to);
Reg emit_trunc(Emitter *e, Reg x, Type to);
Reg emit_float_resize(Emitter *e, Reg x, Type to);
Reg emit_int_to_float(Emitter *e, Reg x, Type to, bool is_signed);
Reg emit_float_to_int(Emitter *e, Reg x, Type to, bool is_signed); // undefined out of range
Reg emit_reinterpret(Emitter *e, Reg x, Type to);                  // each lane's bits
Reg emit_pointer_to_int(Emitter *e, Reg x, Type to);
Reg emit_bitcast(Emitter *e, Reg x, Type to); // the whole value's bits, as exactly `to`

// Vectors and structs

Reg emit_splat(Emitter *e, Reg x, int lanes); // x itself for 0 lanes, or if it is a vector
Reg emit_vector(Emitter *e, int count, const Reg *elements);
Reg emit_extract(Emitter *e, Reg aggregate, int index); // a lane, a field or an element
Reg emit_insert(Emitter *e, Reg aggregate, int index, Reg x);
Reg emit_extract_at(Emitter *e, Reg vector, Reg index);
Reg emit_insert_at(Emitter *e, Reg vector, Reg index, Reg x);
Reg emit_shuffle(Emitter *e, Reg a, Reg b, int count, const int *lanes); // b may be NULL; lane -1 is any
Reg emit_slice(Emitter *e, Reg vector, int first, int count);
Reg emit_concat(Emitter *e, Reg low, Reg high);

// Memory

typedef enum Ordering {
    ORDER_NONE,
    ORDER_RELAXED,
    ORDER_ACQUIRE,
    ORDER_RELEASE,
    ORDER_ACQUIRE_RELEASE,
    ORDER_SEQUENTIAL,
} Ordering;

typedef struct Memory {
    int align; // in bytes; 0 for that of the element type
    bool invariant, nontemporal, is_volatile;
    Ordering order;
    const char *scope; // LLVM's name, such as "device" or "agent"; NULL for the system
} Memory;

#define ALIGNED(bytes) ((Memory){.align = (bytes)})

typedef enum Update {
    UPDATE_SWAP,
    UPDATE_ADD, // integer or float
    UPDATE_AND,
    UPDATE_OR,
    UPDATE_XOR,
    UPDATE_SMAX,
    UPDATE_SMIN,
    UPDATE_UMAX,
    UPDATE_UMIN,
} Update;

Reg emit_offset(Emitter *e, Reg pointer, Reg bytes); // `bytes` is signed; a vector gives a vector of pointers
Reg emit_offset_int(Emitter *e, Reg pointer, int64_t bytes);
Reg emit_load(Emitter *e, Type type, Reg pointer, Memory memory);
void emit_store(Emitter *e, Reg value, Reg pointer, Memory memory);
// A scalar mask guards the whole access with a branch. A vector of pointers gathers or scatters.
Reg emit_masked_load(Emitter *e, Reg pointer, Reg mask, Reg fill, Memory memory);
void emit_masked_store(Emitter *e, Reg value, Reg pointer, Reg mask, Memory memory);
// These give the earlier value. ORDER_NONE means relaxed.
Reg emit_atomic_update(Emitter *e, Update update, Reg pointer, Reg value, Memory memory);
Reg emit_compare_exchange(Emitter *e, Reg pointer, Reg expected, Reg desired, Memory memory);
void emit_fence(Emitter *e, Ordering order, const char *scope);
Reg emit_alloca(Emitter *e, int64_t bytes, int align, int space); // in the function's entry block

// Control flow. Each array of values is read by the call, and then overwritten as its comment says.
//
//     Branch *branch = emit_if(e, condition);      Loop *loop = emit_for(e, low, high, step, 1, &sum);
//     Reg x = ...;                                 sum = emit_add(e, sum, loop_index(loop));
//     emit_else(e, branch, 1, &x);                 emit_end_loop(e, loop, &sum);
//     x = ...;
//     emit_end_if(e, branch, &x);

typedef struct Branch Branch;
typedef struct Loop Loop;

Branch *emit_if(Emitter *e, Reg condition);
void emit_else(Emitter *e, Branch *branch, int count, const Reg *results); // optional if there are no results
void emit_end_if(Emitter *e, Branch *branch, Reg *results);                // become the merged results

// Counts from `low` by the positive `step` while below `high`, signed; high + step must not overflow.
// `carried` holds the initial values, and becomes those of the current iteration.
Loop *emit_for(Emitter *e, Reg low, Reg high, Reg step, int count, Reg *carried);
Loop *emit_loop(Emitter *e, int count, Reg *carried); // endless: `while` is this and then emit_break_if
Reg loop_index(const Loop *loop);
void loop_forbid_unrolling(Loop *loop); // by later tools too, such as ptxas
void emit_break_if(Emitter *e, Loop *loop, Reg condition, const Reg *finals); // at any depth in the loop
void emit_end_loop(Emitter *e, Loop *loop, Reg *carried); // the next values, which become the final ones
void emit_return_if(Emitter *e, Reg condition);           // from a function with no result

// Calls. A NULL `result` type is none. Overloaded intrinsics take no type suffix: "llvm.sqrt".

Reg emit_intrinsic(Emitter *e, const char *name, Type result, int count, const Reg *arguments);
Reg emit_call(Emitter *e, const char *name, Type result, int count, const Reg *arguments); // declares it
Reg emit_call_pointer(Emitter *e, Reg function, Type result, int count, const Reg *arguments);

enum {
    ASM_PURE = 0,         // may be removed, merged and moved
    ASM_SIDE_EFFECTS = 1, // keeps its order with other such assembly, but not with loads and stores
    ASM_MEMORY = 2,       // has side effects, and may read or write any memory
    ASM_CONVERGENT = 4,   // threads must reach it together
};

// `constraints` are LLVM's: "=f,=f,l,0,1" has two results, one input, and two inputs tied to the results.
// The text calls them $0, $1, ... in that order.
void emit_asm_results(Emitter *e, const char *text, const char *constraints, unsigned flags, int result_count,
                      const Type *types, Reg *results, int count, const Reg *arguments);
Reg emit_asm(Emitter *e, const char *text, const char *constraints, unsigned flags, Type result, int count,
             const Reg *arguments);

// Functions and globals

typedef enum Convention { CONVENTION_C, CONVENTION_PTX_KERNEL, CONVENTION_AMDGPU_KERNEL } Convention;

typedef struct ParameterInfo {
    Type type;
    int align, byval_bytes;
    bool grid_constant, no_alias, read_only;
} ParameterInfo;

// An attribute of an LLVM function: {"nvvm.maxntid", "384"}, {"nvvm.minctasm", "1"},
// {"nvvm.cluster_dim", "2,1,1"}, {"amdgpu-flat-work-group-size", "256,256"} or {"noinline", NULL}.
typedef struct FunctionAttribute {
    const char *name, *value;
} FunctionAttribute;

typedef struct FunctionInfo {
    const char *name;
    Convention convention;
    bool is_internal;
    Type result; // NULL for none
    int parameter_count;
    const ParameterInfo *parameters;
    int attribute_count;
    const FunctionAttribute *attributes;
} FunctionInfo;

Emitter *emitter_create(Context *context);
void emitter_track_lines(Emitter *e); // the code then carries line information
Context *emitter_context(const Emitter *e);

// Functions may nest: emission goes back to the outer one when the inner ends.
void emit_function(Emitter *e, const FunctionInfo *info, Reg *parameters);
void emit_end_function(Emitter *e, Reg result); // returns `result`, which may be NULL
bool emitter_has_symbol(const Emitter *e, const char *name);

// For a signature that is known only once the body is written. Both act on the current function.
Reg emit_add_parameter(Emitter *e, ParameterInfo parameter);
void emit_add_attribute(Emitter *e, const char *name, const char *value);

// Until the matching emit_leave_entry, code goes to the end of the function's entry block. That block comes
// before all other code, so what it computes may be cached and used anywhere in the function.
void emit_enter_entry(Emitter *e);
void emit_leave_entry(Emitter *e);

// These give the global's address, and make it on first use. Tables with equal contents are one.
Reg emit_table(Emitter *e, const void *data, size_t bytes, int align, int space);
// With 0 bytes it is external, as dynamic shared memory is; otherwise internal, with undefined contents.
Reg emit_global(Emitter *e, const char *name, int64_t bytes, int align, int space);
Reg emit_zeroed_global(Emitter *e, const char *name, int64_t bytes, int align);

// For codegen/llvm.
const char *emitter_print(Emitter *e);
void emitter_verify(Emitter *e);
void *emitter_translate(Emitter *e, void *llvm_context); // gives an LLVMModuleRef, which the caller owns
