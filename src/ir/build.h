// Makes operations. The builders fold constants and trivial cases, so a result need not be a new operation.
#pragma once

#include "ir/ir.h"

typedef struct Builder {
    Func *func;
    Block *block;
    Op *before; // NULL for the block's end
    Location location;
} Builder;

Builder builder_before(Func *func, Op *op);
Builder builder_after(Func *func, Op *op);
Builder builder_in(const Builder *outer, Block *block); // before its yield, if it has one yet

// The raw steps, which the rest are made of.
Op *build_op(Builder *b, Opcode code, int operand_count, Value *const *operands);
Value *op_add_result(Func *func, Op *op, DType dtype, Shape shape);
Block *op_add_block(Func *func, Op *op);
void op_add_operand(Func *func, Op *op, Value *operand);

Value *build_const(Builder *b, DType dtype, Scalar constant);
Value *build_int(Builder *b, DType dtype, int64_t value); // converted as `.to` does
Value *build_float(Builder *b, DType dtype, double value);
Value *build_bool(Builder *b, bool value);
Value *build_array(Builder *b, DType dtype, Shape shape, const Scalar *elements);
Value *build_index(Builder *b, Sym *sym);
Value *build_iota(Builder *b, Sym *length);
Value *build_coordinate(Builder *b, const Shape *shape, int axis); // an iota that broadcasts to `shape`

// The result's shape is the operands' broadcast; tiles must have one rank.
Value *build_map(Builder *b, Fn fn, DType dtype, Value *const *operands, bool approximate);
Value *build_unary(Builder *b, Fn fn, Value *x);
Value *build_binary(Builder *b, Fn fn, Value *x, Value *y);
Value *build_select(Builder *b, Value *condition, Value *x, Value *y);
Value *build_convert(Builder *b, Value *x, DType dtype);
Value *build_bitcast(Builder *b, Value *x, DType dtype); // a REPACK where the widths differ

Value *build_remap(Builder *b, Value *x, Shape shape, const int *source_axis);
Value *build_permute(Builder *b, Value *x, const int *source_axis);
Value *build_transpose(Builder *b, Value *x);                       // of the last two axes
Value *build_place(Builder *b, Value *x, int rank, int first_axis); // among new axes of length 1
Value *build_drop_axes(Builder *b, Value *x, unsigned axes);        // which have length 1
Value *build_broadcast(Builder *b, Value *x, Shape shape);          // aligned at the last axis
Value *build_reshape(Builder *b, Value *x, Shape shape);

// A NULL mask is true and a NULL fill is 0. There is an index for each axis of the source.
Op *build_access(Builder *b, Opcode code, Value *source, Value *const *indices, Shape shape, Value *mask,
                 Value *value);
Value *build_gather(Builder *b, Value *x, Value *const *indices, Shape shape, Value *mask, Value *fill);
Op *build_store(Builder *b, Value *tensor, Value *const *indices, Shape shape, Value *mask, Value *value);
Value *build_load_all(Builder *b, Value *tensor);
Op *build_store_all(Builder *b, Value *tensor, Value *value);
Value *build_alloc(Builder *b, DType dtype, Shape shape);
Value *build_view(Builder *b, Value *tensor, DType dtype, Shape shape, Sym *const *strides);

Value *build_reduce(Builder *b, Combine combine, Value *x, unsigned axes);
Value *build_scan(Builder *b, Combine combine, Value *x, int axis, bool reverse);
// A REDUCE or SCAN (no `identities`) with COMBINE_CUSTOM. The caller fills its block and yields.
Op *build_custom_fold(Builder *b, Opcode code, int count, Value *const *xs, Value *const *identities,
                      unsigned axes);
Op *build_sort(Builder *b, Value *x, int axis, bool descending);
Value *build_dot(Builder *b, Value *left, Value *right, Value *addend); // a NULL addend is 0
Value *build_contract(Builder *b, Value *left, Value *right, unsigned axes);

// The caller fills the blocks of these, and ends each with a yield.
Domain *range_domain(Func *func, Sym *low, Sym *high, Sym *step);
Domain *tiles_domain(Func *func, Sym *low, Sym *high, int64_t size);
Op *build_grid(Builder *b, int domain_count, Domain *const *domains);
Op *build_loop(Builder *b, Domain *domain, int carried_count, Value *const *initial);
Value *loop_add_carried(Func *func, Op *loop, Value *initial); // gives the block's new argument
Op *build_if(Builder *b, Value *condition);                    // op_add_result gives it results
Op *build_yield(Builder *b, int count, Value *const *values);
Value *build_span(Builder *b, const Domain *tiles); // position + iota(length)

Op *build_machine(Builder *b, const MachineInfo *info, const void *data, int operand_count,
                  Value *const *operands);
