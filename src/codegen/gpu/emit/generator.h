// Emits a scheduled grid as one kernel. A tile is an array of scalar registers, in its layout's order.
#pragma once

#include "codegen/gpu/schedule/schedule.h"

enum { SPACE_GLOBAL = 1, SPACE_SHARED = 3 };

// Tags of the variables that stand for a thread's number in its role, a block's in its cluster, and a grid
// iteration's.
enum { TAG_THREAD = 100, TAG_RANK, TAG_ITERATION };

// A stretch of code. What is computed in one may be reused until it closes.
typedef struct Scope {
    struct Scope *outer;
    bool closed;
} Scope;

struct Generator {
    Schedule *s;
    Func *func;
    Context *context;
    const Vendor *vendor;
    Emitter *e;
    Elementwise math;
    const Role *role;
    Reg thread; // within the role
    Reg shared; // the start of shared memory
    Scope *scope;
    Map values;   // Value to Reg[]
    Map cache[3]; // Sym to a Reg: as i32, as i64, and whether it is not negative
    Map pieces;   // Reg to the word that it was cut from
    VEC(Reg) parameters;
};

void generate_kernel(Emitter *e, Schedule *s);
void generate_block(Generator *g, Block *block);
void enter_scope(Generator *g);
void leave_scope(Generator *g);
Reg kernel_parameter(Generator *g, KernelArgument argument);

// Values

Reg *new_registers(Generator *g, int count);
void bind_value(Generator *g, const Value *value, Reg *registers);
void bind_scalar(Generator *g, const Value *value, Reg reg);
Reg scalar_register(Generator *g, Value *value); // also a tensor's address
// The value in `layout`, which it matches or broadcasts to. A NULL layout is a scalar's.
Reg *registers_in(Generator *g, Value *value, const Layout *layout);
static inline int register_count(const Layout *layout) { return layout ? layout_register_count(layout) : 1; }
Reg generate_fn(Generator *g, const Op *map, const Reg *arguments);

// Syms

Reg generate_sym(Generator *g, Sym *a, int bits); // wraps to `bits`
Reg generate_nonnegative(Generator *g, Sym *a);
void bind_sym(Generator *g, Sym *leaf, Reg reg);
bool fits_i32(Sym *a);
Sym *thread_sym(Generator *g);
Sym *own_part(Sym *a); // the terms that differ between threads
Sym *thread_coordinate(Generator *g, const Layout *layout, int axis, Sym *thread);
Reg is_first_holder(Generator *g, const Layout *layout);

// A step's Sym, prepared for each register of a layout.
typedef struct Spread {
    const Layout *layout;
    Sym *bent;             // what is not linear in the coordinates, with the thread's part of the rest
    Sym *slopes[MAX_RANK]; // NULL along an axis that `bent` mentions
    Sym *origin[MAX_RANK];
} Spread;

Spread spread_sym(Generator *g, Sym *a, const Layout *layout);
// The value at a register's offsets is the result, which registers tend to share, plus `*step`.
Sym *spread_at(const Spread *spread, const int *offsets, Sym **step);
Reg spread_nonnegative(Generator *g, const Spread *spread, const int *offsets);

// Memory

enum { MAX_VECTOR = 32 };

// Elements in their register form, to and from i32 words, or one narrower integer. Gives the count of words.
int pack_words(Generator *g, DType dtype, int bits, int count, const Reg *elements, Reg *words);
void unpack_words(Generator *g, DType dtype, int bits, int count, const Reg *words, Reg *elements);
// NULL unless unpack_words made it from a piece of `bits`.
Reg word_of_piece(Generator *g, Reg element, int bits, int *index);

// The addresses and conditions of an access, one register at a time.
typedef struct Addresses {
    Value *tensor;
    Reg base;
    const Layout *layout;
    Spread offset;
    int condition_count;
    Spread *conditions;
    Reg *mask, *indices[MAX_RANK];
    Map pointers;
} Addresses;

Addresses addresses_of(Generator *g, const Op *op);
// `syms` are an index for each axis, and then conditions.
Addresses addresses_in(Generator *g, Value *tensor, int sym_count, Sym *const *syms, const Layout *layout);
Sym *offset_at(const Addresses *addresses, int reg); // but for indices from data
Reg address_at(Generator *g, Addresses *addresses, int reg);
Reg wanted_at(Generator *g, const Addresses *addresses, int reg);
Reg address_near(Generator *g, Addresses *addresses, int reg, int64_t distance); // in elements
// Whether both registers surely have the same conditions, and the same indices from data.
bool are_wanted_alike(Generator *g, const Addresses *addresses, int first, int second);
// An aligned vector of a load. Each element is right once it has been through with_fill.
void load_elements(Generator *g, const Op *op, Reg pointer, Reg wanted, int width, Reg *elements);
Reg with_fill(Generator *g, const Op *op, Reg wanted, Reg element, Reg fill);
void store_vector(Generator *g, Addresses *addresses, const int *registers, int width, Reg wanted,
                  const Reg *values);
void load_patches(Generator *g, Op *op);
void store_patches(Generator *g, Op *op);
int vector_width(const Op *op);
// The registers of the vector that starts at `reg`; false if none starts there.
bool vector_at(const Op *op, int reg, int width, int *registers);
Reg swizzled(Generator *g, Reg byte_offset, int swizzle);

// The shared steps, and folds

void generate_buffer(Generator *g, Op *op);
void generate_index(Generator *g, Op *op);
void generate_load(Generator *g, Op *op);
void generate_store(Generator *g, Op *op);
void generate_atomic(Generator *g, Op *op);
void generate_matrix_product(Generator *g, Op *op);
void generate_scalar_product(Generator *g, Op *op);
void generate_barrier(Generator *g, Op *op);
void generate_print(Generator *g, Op *op);
void generate_assert(Generator *g, Op *op);
void generate_own_fold(Generator *g, Op *op);
void generate_fold(Generator *g, Op *op);
void generate_sort(Generator *g, Op *op);
Reg shuffle_element(Generator *g, DType dtype, Reg x, int mask); // from the lane that differs by `mask`
void generate_loop(Generator *g, Op *op);
void generate_if(Generator *g, Op *op);
void bind_position(Generator *g, const Domain *domain, Reg position);
