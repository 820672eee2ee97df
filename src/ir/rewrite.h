// Finding, replacing and copying the uses of values. An operation uses its operands, and also every value
// that one of its Syms mentions: in a shape, a stride, a loop bound or an index.
#pragma once

#include "ir/build.h"

// Visits the place of each Sym that belongs to `op` itself, not to operations nested in it.
void op_visit_syms(Op *op, void (*visit)(Sym **place, void *data), void *data);
void op_visit_inputs(Op *op, void (*visit)(Value *input, void *data), void *data);

// Uses of each value in `block` at any depth, by id.
int *count_uses(Func *func, Block *block);

// Values that are used in `op`, at any depth, and defined outside it, in order of first use.
ValueList captured_values(Func *func, Op *op);

// Old values to new ones. Unmapped values stand for themselves.
typedef struct Mapping {
    Func *func;
    Map values, syms;
} Mapping;

void mapping_set(Mapping *mapping, Value *from, Value *to);
void mapping_set_sym(Mapping *mapping, Value *from, Sym *to); // inside Syms only; wins over mapping_set
Value *mapped_value(const Mapping *mapping, Value *value);
Sym *mapped_sym(Mapping *mapping, Sym *sym);
Shape mapped_shape(Mapping *mapping, const Shape *shape);

void op_apply_mapping(Op *op, Mapping *mapping);          // to its own operands and Syms
void block_apply_mapping(Block *block, Mapping *mapping); // at every depth
void replace_uses(Func *func, Value *from, Value *to);    // walks from's scope: prefer one Mapping for many

// Copies `op` with everything nested in it, and maps its values to the copy's.
Op *clone_op(Builder *b, Op *op, Mapping *mapping);
// The same, but its blocks are left empty, with their arguments.
Op *clone_op_shell(Builder *b, Op *op, Mapping *mapping);
// Copies all but the yield.
void clone_block_ops(Builder *b, Block *block, Mapping *mapping);

// Removes what has no effect and no use, results of loops and branches included.
void remove_dead_code(Func *func, Block *block);
