// Picks the sizes of tiles that the program left to the compiler.
#pragma once

#include "codegen/gpu/schedule/schedule.h"

typedef VEC(Domain *) DomainList;

typedef struct Sizer {
    Func *func;
    const Vendor *vendor;
    Op *grid;
    OpList ops;
    DomainList open;           // not yet settled; each has its least size meanwhile
    VEC(const Shape *) shapes; // of all tiles, each once
} Sizer;

int64_t largest_tile(const Sizer *z); // in elements
static inline bool size_is_allowed(const Domain *domain, int64_t size) {
    return !domain->max_size || size <= domain->max_size;
}

// Settles the domains that are axes of products, and takes them out of `open`.
void size_products(Sizer *z);

static inline Sym *iterations_of(const Sizer *z) { return count_iterations(z->func, z->grid, -1); }
