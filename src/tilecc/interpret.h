// Runs a definition in the interpreter, on arguments that are bound by name.
#pragma once

#include "frontend/frontend.h"
#include "ir/interp/interp.h"

Binding tensor_binding(const char *name, const HostTensor *tensor);
HostTensor binding_tensor(const Binding *binding);
Bindings bindings_copy(Context *context, const Bindings *bindings);
const ParameterInfo *signature_parameter(const Signature *signature, const char *name); // or NULL

// Elaborates for the interpreter. NULL after any error.
Func *elaborate_for_interp(Context *context, const Definition *definition, const Bindings *bindings,
                           const Options *options);

// `call` has everything but the arguments. Gives the function that ran, or NULL after any error.
const Func *interpret(Context *context, const Definition *definition, const Bindings *bindings,
                      const Options *options, InterpCall call, InterpResults *results);

// The same for a function that is already elaborated, and perhaps lowered.
bool interpret_func(Context *context, const Signature *signature, const Func *func, const Bindings *bindings,
                    InterpCall call, InterpResults *results);

// How many elements of an output were never written, and the ordinal of the first.
int64_t count_unwritten(const InterpResult *result, int64_t *first);

const char *place_string(Context *context, const HostTensor *tensor, int64_t ordinal); // "[3, 4]"
