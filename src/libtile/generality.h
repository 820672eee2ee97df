// Variants that know less of a call than its example tells: those of object files, and of the setting
// `generality`. tilecc links this too.
#pragma once

#include "ir/ir.h"

enum { GENERAL_IN_SIZE = 1, GENERAL_IN_ALL = 2 };

// Gives the function an example call whose rows are dense and aligned.
void suppose_dense_rows(Func *func);

// Call after elaboration. For GENERAL_IN_SIZE it first asks the example about the layout of rows.
void generalize(Func *func, int generality);
