// The table of operations: X(constant, name, traits).
//
// Broadcasting is the same everywhere. An operand that "broadcasts" to a shape is a scalar, or has the
// shape's rank, with each length equal to the shape's or the constant 1.
#pragma once

enum {
    TRAIT_PURE = 1,   // may be removed, repeated and moved
    TRAIT_READS = 2,  // reads memory
    TRAIT_WRITES = 4, // writes memory, or has another effect
    TRAIT_CONTROL = 8 // has the effects of its blocks
};

#define OPS(X)                                                                                          \
    /* `constant`, as a scalar. */                                                                      \
    X(CONST, "const", TRAIT_PURE)                                                                       \
    /* `elements`, row-major, for a shape of constants. */                                              \
    X(ARRAY, "array", TRAIT_PURE)                                                                       \
    /* `sym` as an i64 scalar. */                                                                       \
    X(INDEX, "index", TRAIT_PURE)                                                                       \
    /* The i64 vector 0, 1, 2, ... A span is its start plus one of these. */                            \
    X(IOTA, "iota", TRAIT_PURE)                                                                         \
    /* `map.fn` on each element. The operands broadcast to the result. */                               \
    X(MAP, "map", TRAIT_PURE)                                                                           \
    /* (x): result axis i is x's axis `source_axis[i]`, or is new if that is -1. Axes of x that are  */ \
    /* left out or stretched have length 1. It permutes, inserts, drops and broadcasts axes. */         \
    X(REMAP, "remap", TRAIT_PURE)                                                                       \
    /* (x): the same elements in row-major order. */                                                    \
    X(RESHAPE, "reshape", TRAIT_PURE)                                                                   \
    /* (x): a bitcast between widths, which rescales the last axis, low bits first. */                  \
    X(REPACK, "repack", TRAIT_PURE)                                                                     \
    /* The four accesses share their operands: see access_source and its neighbours. Indices, mask   */ \
    /* and value broadcast to the access's shape, and pair up point by point. Indices are i64.       */ \
    /* Outside the source, or where the mask is false, a read gives the value (the fill), and a      */ \
    /* write does nothing. GATHER's source is a value; the others' is a tensor. */                      \
    X(GATHER, "gather", TRAIT_PURE)                                                                     \
    X(LOAD, "load", TRAIT_READS)                                                                        \
    X(STORE, "store", TRAIT_WRITES)                                                                     \
    /* Gives the earlier values, or 0. ATOMIC_CAS has the expected value as one more, last operand. */  \
    X(ATOMIC, "atomic", TRAIT_READS | TRAIT_WRITES)                                                     \
    /* A contiguous tensor with undefined contents. Inside a grid it is private to the iteration. */    \
    X(ALLOC, "alloc", TRAIT_READS)                                                                      \
    /* (tensor): the same bytes from the same address, with another type, lengths and strides. */       \
    X(VIEW, "view", TRAIT_PURE)                                                                         \
    /* (x...) of one shape, along `fold.axes`, which stay with length 1. COMBINE_CUSTOM has a        */ \
    /* scalar identity for each x after them, and a block (earlier..., later...) on scalars. The     */ \
    /* other kinds have one operand, of a wide type (bool for AND and OR). */                           \
    X(REDUCE, "reduce", TRAIT_PURE)                                                                     \
    /* The same, inclusive, along the one axis in `fold.axes`. It has no identities. */                 \
    X(SCAN, "scan", TRAIT_PURE)                                                                         \
    /* (x): the values in stable order along `sort.axis`, and their i64 places. NaN is largest. */      \
    X(SORT, "sort", TRAIT_PURE)                                                                         \
    /* (a [M, K], b [K, N], c): c + a @ b. c has the widened type, and broadcasts to [M, N]. */         \
    X(DOT, "dot", TRAIT_PURE)                                                                           \
    /* (a, b) of one rank, broadcast against each other: the sum of a * b along `fold.axes`, which   */ \
    /* stay with length 1, in the widened type. It is every `@` and einsum that is not a DOT. */        \
    X(CONTRACT, "contract", TRAIT_PURE)                                                                 \
    /* One launch, over `loop.domains`. No operands or results. */                                      \
    X(GRID, "grid", TRAIT_CONTROL)                                                                      \
    /* (initial...): runs its block over one domain, or endlessly if it has none. The block's        */ \
    /* arguments are the carried values. With `loop.can_stop` its yield ends with one more bool,     */ \
    /* which ends the loop when true. */                                                                \
    X(LOOP, "loop", TRAIT_CONTROL)                                                                      \
    /* (condition), with two blocks. */                                                                 \
    X(IF, "if", TRAIT_CONTROL)                                                                          \
    /* Ends every block, the function's included. */                                                    \
    X(YIELD, "yield", TRAIT_WRITES)                                                                     \
    /* (x...): `print.pieces[i]` comes before operand i, and one more piece ends the line. */           \
    X(PRINT, "print", TRAIT_WRITES)                                                                     \
    /* (condition), a bool scalar, with `message`. Asserts that are known at launch are Checks. */      \
    X(ASSERT, "assert", TRAIT_WRITES)                                                                   \
    /* A step of one back end's schedule, which `machine.info` describes. */                            \
    X(MACHINE, "machine", TRAIT_READS | TRAIT_WRITES)

typedef enum Opcode {
#define X(constant, name, traits) OP_##constant,
    OPS(X)
#undef X
        OP_COUNT
} Opcode;
