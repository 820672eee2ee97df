// The tile IR: SSA values in structured blocks. ops.h gives the meaning of each operation.
//
// One IR serves from elaboration to emission. A whole-tensor value is a tile whose lengths have no bound,
// and a scalar is a tile of rank 0. Memory is a value whose type has strides, called a tensor.
#pragma once

#include "ir/ops.h"
#include "ir/sym.h"
#include "ir/target.h"
#include "support/scalar.h"

enum { MAX_RANK = 12 };

typedef struct Op Op;
typedef struct Block Block;
typedef struct Domain Domain;

typedef struct Shape {
    int rank;
    Sym *lengths[MAX_RANK]; // one that comes out negative at run time counts as 0
} Shape;

typedef enum Origin {
    ORIGIN_RESULT,   // result `index` of `op`
    ORIGIN_ARGUMENT, // argument `index` of `block`
    ORIGIN_POSITION, // `domain`'s counter, or the start of its span
    ORIGIN_SPAN,     // the length of `domain`'s span
    // The rest are known at launch, and are in scope everywhere.
    ORIGIN_PARAMETER, // scalar or tensor `index` of the function's parameters
    ORIGIN_OUTPUT,    // the tensor for the function's result `index`
    ORIGIN_LENGTH,    // the actual length of parameter `index` along `axis`
    ORIGIN_STRIDE,    // its stride there, in elements; any sign
    ORIGIN_ADDRESS,   // the address of `tensor`, a parameter or an output
    ORIGIN_DIMENSION, // a named dimension, equal to `solution`
    ORIGIN_CORES,     // target.cores
} Origin;

struct Value {
    int id;           // dense, below func->value_count, for side tables
    const char *name; // the user's, or NULL
    DType dtype;
    Shape shape;
    Sym **strides; // in elements; non-NULL exactly for a tensor
    Origin origin;
    int index, axis;
    Op *op;
    Block *block;
    Domain *domain;
    Value *tensor;
    Sym *solution;  // in terms of ORIGIN_LENGTH values and earlier dimensions
    Value *address; // of a parameter or output tensor
    bool has_example;
    int64_t example;             // for an integer known at launch: its value in the call being compiled
    const struct Layout *layout; // set by a GPU schedule
};

// What a loop, or one axis of a grid, runs over.
//
// A range counts from `low` by `step` (any sign; 0 runs nothing) while it is short of `high`. Tiles cover
// [low, high) in order: `position` is a span's start, and `length` is min(size, high - position).
struct Domain {
    Op *op;
    Sym *low, *high;
    Sym *step;                // NULL for tiles
    int64_t size;             // of tiles; 0 until the back end picks it
    int64_t multiple;         // of any size that is picked; at least 1
    int64_t max_size;         // a cap on any size that is picked; 0 for none
    Value *position, *length; // `length` is NULL for a range
};

typedef enum Combine {
    COMBINE_SUM,
    COMBINE_PROD,
    COMBINE_MAX,
    COMBINE_MIN,
    COMBINE_AND,
    COMBINE_OR,
    COMBINE_CUSTOM
} Combine;

typedef enum AtomicKind {
    ATOMIC_ADD,
    ATOMIC_MIN,
    ATOMIC_MAX,
    ATOMIC_AND,
    ATOMIC_OR,
    ATOMIC_XOR,
    ATOMIC_SWAP,
    ATOMIC_CAS,
    ATOMIC_LOAD,
    ATOMIC_STORE,
} AtomicKind;

// What a back end says about one kind of OP_MACHINE, so that shared code can print it and find its inputs.
typedef struct MachineInfo {
    const char *name;
    int traits;
    void (*print)(Text *text, const Op *op); // its attributes; may be NULL
} MachineInfo;

struct Op {
    Opcode code;
    Location location;
    Block *parent;
    Op *previous, *next;
    int operand_count, result_count, block_count;
    Value **operands, **results;
    Block **blocks;
    union {
        Scalar constant;
        const Scalar *elements;
        Sym *sym;
        const char *message;
        int source_axis[MAX_RANK];
        struct {
            Fn fn;
            bool approximate;
        } map;
        struct {
            Shape shape;     // the result's too, where there is one
            bool fill_given; // by the user, which silences the interpreter's warning
            AtomicKind atomic;
            bool ordered; // the atomic acquires and releases
        } access;
        struct {
            Combine combine;
            unsigned axes; // a bit for each
            bool commutes; // true of every built-in kind
            bool reverse;
        } fold;
        struct {
            int axis;
            bool descending;
        } sort;
        struct {
            int domain_count;
            Domain **domains;
            bool can_stop;
            Hints hints;
        } loop;
        struct {
            const char **pieces;
        } print;
        struct {
            const MachineInfo *info;
            const void *data; // shared by clones
            int sym_count;
            Sym **syms;
        } machine;
    };
};

struct Block {
    Op *parent; // NULL for the function's body
    Op *first, *last;
    int argument_count;
    Value **arguments;
};

// A run-time parameter. Constants, and optional tensors that were left out, have none.
typedef struct Parameter {
    const char *name;
    Value *value;
    bool is_inout;
    Value **actual_lengths; // ORIGIN_LENGTH, for each axis
} Parameter;

// Something that a launch must satisfy, or fail with `message`.
typedef struct Check {
    Location location;
    const char *message;
    int parameter;     // the one to blame, or -1
    int axis;          // with a parameter: `left` is that axis's actual length, and `right` the declared one
    Sym *left, *right; // must be equal; NULL if there is a `condition`
    Block *condition;  // scalar operations on launch values, which yield a bool
} Check;

// What a variant assumes of a launch: low <= sym <= high. A launch that misses needs another variant.
typedef struct Guard {
    Sym *sym;
    int64_t low, high;
} Guard;

// One entry point, with its types and constants bound. It writes its results into `outputs`.
struct Func {
    Context *context;
    const char *name;
    Location location;
    const Target *target;
    const Options *options;
    VEC(Parameter) parameters;
    VEC(Value *) outputs;    // contiguous tensors, whose lengths are known at launch
    VEC(Value *) dimensions; // in the order in which they are solved
    Value *cores;
    VEC(Check) checks;
    VEC(Guard) guards;
    VEC(Domain *) picked; // whose sizes were left to the back end, in order; set by lower_program
    Block *body;
    int value_count;
    struct SymTable *syms;
    struct Facts *facts;
};

Func *func_create(Context *context, const char *name, const Target *target, const Options *options);
Value *value_create(Func *func, DType dtype, Shape shape, Origin origin);

// A tensor parameter's lengths are at first its `actual_lengths`; elaboration then sets the declared ones.
Value *func_add_scalar(Func *func, const char *name, DType dtype);
Value *func_add_tensor(Func *func, const char *name, DType dtype, int rank, bool is_inout);
Value *func_add_output(Func *func, DType dtype, Shape shape);
Value *func_add_dimension(Func *func, const char *name, Sym *solution);

// Shapes

#define SCALAR_SHAPE ((Shape){0})
static inline Shape shape_1d(Sym *length) { return (Shape){1, {length}}; }
static inline Shape shape_2d(Sym *rows, Sym *columns) { return (Shape){2, {rows, columns}}; }
Sym *shape_size(Func *func, const Shape *shape);
bool shape_identical(const Shape *a, const Shape *b);
Sym **contiguous_strides(Func *func, const Shape *shape);
const char *shape_string(Context *context, const Shape *shape); // "[M, len(n)]"

// Values

static inline bool is_tensor(const Value *value) { return value->strides != NULL; }
static inline bool is_scalar(const Value *value) { return value->shape.rank == 0 && !is_tensor(value); }
static inline bool is_tile(const Value *value) { return value->shape.rank > 0 && !is_tensor(value); }
static inline bool is_launch_value(const Value *value) { return value->origin >= ORIGIN_PARAMETER; }

// The operation that makes `value`, if it has this code.
static inline Op *defined_by(const Value *value, Opcode code) {
    return value->origin == ORIGIN_RESULT && value->op->code == code ? value->op : NULL;
}
Op *defined_by_fn(const Value *value, Fn fn);
bool value_constant(const Value *value, Scalar *constant); // a scalar constant, or one broadcast
Block *value_block(const Value *value);                    // where it is defined; NULL for a launch value
bool value_is_inside(const Value *value, const Op *op);    // defined in op's blocks, or by its domains
Value *tensor_root(Value *tensor);                         // under every view
bool tensor_is_read_only(const Func *func, Value *tensor); // a parameter that is not inout

// Operations

const char *op_name(const Op *op);
int op_traits(const Op *op); // with those of everything nested in it
static inline Value *op_result(const Op *op) { return op->results[0]; }
static inline Op *op_parent(const Op *op) { return op->parent->parent; }
static inline Block *op_body(const Op *op) { return op->blocks[0]; }
static inline Op *block_yield(const Block *block) { return block->last; }
bool op_is_inside(const Op *op, const Op *ancestor);
Op *enclosing_op(const Op *op, Opcode code);
bool op_writes_tensor(const Op *op, Value *tensor); // at any depth, through any view

static inline bool is_access(const Op *op) { return op->code >= OP_GATHER && op->code <= OP_ATOMIC; }
enum { ACCESS_SOURCE, ACCESS_MASK, ACCESS_VALUE, ACCESS_FIRST_INDEX };
static inline Value *access_source(const Op *op) { return op->operands[ACCESS_SOURCE]; }
static inline Value *access_mask(const Op *op) { return op->operands[ACCESS_MASK]; } // constant true for none
static inline Value *access_value(const Op *op) { return op->operands[ACCESS_VALUE]; }
static inline Value **access_indices(const Op *op) { return op->operands + ACCESS_FIRST_INDEX; }

// Where the built-in kinds of reduction start, and how they step.
Scalar combine_identity(Combine combine, DType dtype);
Fn combine_fn(Combine combine);

// The number of iterations; never negative. Tiles need their size.
Sym *domain_trips(const Domain *domain);
bool may_be_far_apart(Sym *low, Sym *high); // by about 2^63, through data, a parameter or a constant
Sym *distance_up(Sym *low, Sym *high);      // high - low, or anything up to 0 if `high` is the lower

// Blocks

void op_insert(Op *op, Block *block, Op *before); // at the end if `before` is NULL
void op_remove(Op *op);
Value *block_add_argument(Func *func, Block *block, DType dtype, Shape shape);

// The loop's body may remove or move `op`, but not its neighbour.
#define FOR_EACH_OP(op, block) \
    for (Op *op = (block)->first, *next_##op; op && (next_##op = op->next, true); op = next_##op)
#define FOR_EACH_OP_BACKWARD(op, block) \
    for (Op *op = (block)->last, *next_##op; op && (next_##op = op->previous, true); op = next_##op)

typedef VEC(Op *) OpList;
typedef VEC(Value *) ValueList;
OpList collect_ops(Func *func, Block *block); // at every depth, each before those nested in it
