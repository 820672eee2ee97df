// Compiles a group of whole-tile operations into grids and loops: the face of fusion/ to the passes.
#pragma once

#include "passes/fusion/schedule.h"

typedef struct Compiled {
    Group group;
    Formula *formula; // if it has a cut, nothing else here is usable
    Block *code;      // not yet part of the function
    Launches launches;
} Compiled;

Compiled *compile_group(Func *func, Group group);

// One view (a gather, reshape or repack) inside a grid, with its axes as they are.
Compiled *compile_view(Func *func, Op *view);

// Puts the code in the place of the group's effects and results.
void commit_group(const Compiled *compiled);

void apply_cut(Func *func, Cut cut);

// Gives an atomic's result a store of its own, which then stands for the atomic in a group.
void anchor_atomic(Func *func, Op *atomic);
Op *anchored_atomic(const Op *store); // or NULL
