// Bindings and options from text, and bindings to and from the values of tile.h. tilecc links this too.
#pragma once

#include "frontend/frontend.h"
#include "tile.h"

// A bool, an integer, a float or a type if `text` spells one, and otherwise a string.
Binding binding_from_text(Context *context, const char *name, const char *text);
bool binding_from_assignment(Context *context, const char *assignment, Binding *binding); // "NAME=VALUE"
const char *binding_string(Context *context, const Binding *binding);                     // its value

Binding *bindings_find(const Bindings *bindings, const char *name);
void bindings_set(Context *context, Bindings *bindings, Binding binding); // replaces one of the same name

// A tensor value points at `tensor`, which points into `binding`.
tile_value binding_to_value(const Binding *binding, tile_device device, tile_tensor *tensor);

// Applies "NAME=VALUE" as --set does. Gives what is wrong with it, or NULL.
const char *options_set(Context *context, Options *options, const char *assignment);

// False if a binding of this name can have no effect, as when it is misspelt.
bool module_may_use(const Module *module, const char *name);
