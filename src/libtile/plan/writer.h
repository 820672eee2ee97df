// The state of a launch plan while it is written, shared by the files of this folder.
#pragma once

#include "codegen/backend.h"
#include "runtime/plan.h"

typedef struct PlanWriter {
    Context *context;
    Func *func;
    const Program *program; // NULL for a plan with no code
    Text bytes;             // the header's place, and then strings and arrays as they are finished
    VEC(uint64_t) registers;
    VEC(Instruction) instructions;
    VEC(PlanKernel) kernels;
    Register *tensor_registers[2]; // the first of each of the function's parameters, and of each output
    Map known;                     // from a Value, Sym or Atom to the register that holds it
    struct Scope *scope;
    Map kernel_of_grid;
    struct Workspace *workspace;
} PlanWriter;

// steps.c: registers, instructions and expressions

PlanString write_string(PlanWriter *w, const char *string);
PlanArray write_array(PlanWriter *w, const void *items, int count, size_t item_size);
#define WRITE_VEC(w, vec) write_array(w, (vec).items, (vec).count, sizeof *(vec).items)

Register new_register(PlanWriter *w, uint64_t first_value);
int write_step(PlanWriter *w, Step step, uint32_t target, Register a, Register b,
               Register c); // gives its place
Register compute(PlanWriter *w, Step step, Register a, Register b, Register c);
Register register_of_int(PlanWriter *w, int64_t value);
Register register_of_sym(PlanWriter *w, Sym *sym);
Register register_of_value(PlanWriter *w, Value *value);
void set_register(PlanWriter *w, Value *value, Register place);

// What is computed between these two may not have run afterwards, so it is forgotten.
void open_scope(PlanWriter *w);
void close_scope(PlanWriter *w);

// host_code.c

// Writes a block's scalar operations, loops and branches, and calls `visit` on each ALLOC and GRID.
typedef void (*HostVisitor)(PlanWriter *w, Op *op);
void write_host_block(PlanWriter *w, Block *block, HostVisitor visit);

// workspace.c

void write_workspace_size(PlanWriter *w);   // in the head
void write_workspace_places(PlanWriter *w); // at the start of the body
Register register_of_address(PlanWriter *w, Value *tensor);
Register register_of_scratch(PlanWriter *w, const Kernel *kernel);
