// An entry's parameters as tile.h shows them, and a call's arguments as bindings.
#pragma once

#include "frontend/frontend.h"
#include "tile.h"

typedef VEC(tile_parameter) Parameters;

// A define that names a scalar or a constant becomes its default.
Parameters declared_parameters(Context *context, const Signature *signature, const Bindings *defines);
int parameter_place(const Parameters *parameters, const char *name); // or -1

// The binding of a scalar or a constant, as the kind of value that the parameter takes if it can be one.
tile_value parameter_value(Context *context, const tile_parameter *parameter, const Binding *binding);

// Refuses arguments that are missing, or that have the wrong kind, type or rank.
tile_status check_argument_kinds(const Signature *signature, const Parameters *parameters,
                                 const Bindings *defines, const tile_call *call);

// The defines, and then the arguments, which must have passed check_argument_kinds.
Bindings call_bindings(Context *context, const Signature *signature, const Parameters *parameters,
                       const Bindings *defines, const tile_call *call);
