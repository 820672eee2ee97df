// What the rules that size a grid's products share.
#pragma once

#include "codegen/gpu/sizes/sizes.h"

enum { MAX_FREE_DOMAINS = 4 };

typedef struct Candidate {
    int64_t sizes[MAX_FREE_DOMAINS];
    Sym *cost;
    int64_t cycles, example;
} Candidate;

typedef struct Search {
    Sizer *z;
    OpList dots;
    ProductModel model;
    bool by_groups;     // the products are a group's, and none feeds another
    int64_t least_size; // of a result's tile, along either axis
    int count;
    Domain *domains[MAX_FREE_DOMAINS];
    unsigned roles[MAX_FREE_DOMAINS]; // a bit for m, n and k
    int64_t sizes[MAX_FREE_DOMAINS];
    VEC(Candidate) candidates;
} Search;

enum { ROLE_M = 1, ROLE_N = 2, ROLE_K = 4 };

static inline Sym *dot_length(const Op *dot, int axis) {
    return axis < 2 ? op_result(dot)->shape.lengths[axis] : dot->operands[0]->shape.lengths[1];
}

int64_t nominal_extent(const Domain *domain);
void try_size(const Search *search, int64_t size); // in every free domain, as far as its multiple allows

// Each gives the free domains their sizes, if it applies.
bool size_for_streaming(const Search *search);
bool size_for_few_columns(const Search *search);

// These leave trial sizes in the free domains.
void ask_about_short_loops(const Search *search);
int64_t least_size_for_splitting(const Search *search);

int count_useful_parts(const Sizer *z);
