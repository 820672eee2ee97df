// The passes that take elaborated IR to what a back end compiles.
//
// Lowered form. Outside grids there are only scalar operations that do not depend on tensor contents
// (CONST, INDEX, MAP), ALLOC, VIEW, GRID, and LOOP and IF on scalars. No tile crosses into a grid, and every
// grid has at least one domain. Inside a grid:
//   - every tile domain has a size, and every length of a tile has a capacity (sym_capacity), within the
//     target's limits;
//   - there is no RESHAPE, REPACK, CONTRACT, VIEW or reverse SCAN;
//   - only the keys of a SORT are used, which are i32 or i64, and on a GPU its grid has no DOT;
//   - a REDUCE that does not commute has one axis, and a fold's block holds only CONST and MAP;
//   - an ALLOC has lengths with a capacity, or lengths that are known at launch;
//   - loops and branches carry no tensors, and nothing writes a 4-bit tensor.
#pragma once

#include "ir/ir.h"

// Gives a size to each tiles domain of `grid`, and of the loops in it, that has none.
typedef void (*SizePicker)(Func *func, Op *grid);

// Fuses and tiles whole-tensor work into grids, and loops over what cannot stay on chip. The result still
// prints as Tile source.
void tile_program(Func *func);

// Takes the result of tile_program to lowered form. `prepare`, if given, may rewrite it before any size is
// picked.
void lower_program(Func *func, void (*prepare)(Func *), SizePicker pick_sizes);
