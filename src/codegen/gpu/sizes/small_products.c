// Rules for products that have too few rows, columns or tiles to be priced like the others.
#include "codegen/gpu/sizes/search.h"
#include "support/integers.h"

// A few rows by computed weights: see schedule/streamed.c. Narrow tiles give many iterations, and deep ones
// many loads in flight.
bool size_for_streaming(const Search *search) {
    enum { COLUMNS = 16, DEPTH = 512 };
    Func *func = search->z->func;
    FOR_EACH(dot, search->dots)
        if (!has_computed_weights(search->z->vendor, func, *dot)) return false;
    unsigned roles = 0;
    for (int i = 0; i < search->count; i++) {
        const Domain *domain = search->domains[i];
        if (!is_power_of_two(search->roles[i]) || domain->max_size) return false;
        if (search->roles[i] == ROLE_M && !assume_at_most(sym_sub(domain->high, domain->low), STREAMED_ROWS))
            return false;
        roles |= search->roles[i];
    }
    if (!(roles & ROLE_K) || sym_capacity(dot_length(search->dots.items[0], 0)) > STREAMED_ROWS) return false;
    for (unsigned role = ROLE_M; role <= ROLE_K; role *= 2)
        for (int i = 0; i < search->count; i++) {
            Domain *domain = search->domains[i];
            if (search->roles[i] != role) continue;
            Sym *extent = sym_sub(domain->high, domain->low);
            // With many rows, their loads fill L1's bandwidth, unless each serves more columns.
            bool is_tall = sym_capacity(dot_length(search->dots.items[0], 0)) > STREAMED_ROWS / 2 &&
                           search->dots.count == 1;
            int64_t size = role == ROLE_M   ? assume_class(extent, 3, (int64_t[]){4, 8, STREAMED_ROWS})
                           : role == ROLE_N ? COLUMNS << is_tall
                                            : min_i64(DEPTH, assume_class(extent, 1, (int64_t[]){DEPTH / 2}));
            domain_set_size(func, domain, round_up(size, domain->multiple));
        }
    return true;
}

// Few columns by a factor that is made in registers, such as a few tokens by quantised weights. Its
// arithmetic and its product take turns, so several blocks of one group share a multiprocessor.
bool size_for_few_columns(const Search *search) {
    enum { MOST_COLUMNS = 32, BLOCKS = 4, ROW_BITS = 1024, MAX_DEPTH = 256 };
    Func *func = search->z->func;
    const Op *dot = search->dots.items[0];
    unsigned roles = 0;
    if (!search->by_groups || !needs_threads(func, dot, 0)) return false;
    Sym *columns = dot_length(dot, 1);
    for (int i = 0; i < search->count; i++) {
        const Domain *domain = search->domains[i];
        if (!is_power_of_two(search->roles[i]) || roles & search->roles[i] || domain->max_size) return false;
        if (search->roles[i] == ROLE_N) columns = sym_sub(domain->high, domain->low);
        roles |= search->roles[i];
    }
    if (!(roles & ROLE_M) || !(roles & ROLE_K) || !assume_at_most(columns, MOST_COLUMNS)) return false;
    int64_t bits = loaded_bits(func, factor_source(dot->operands[0], &(bool){false})),
            width = assume_class(columns, 2, (int64_t[]){MOST_COLUMNS / 2, MOST_COLUMNS}),
            deepest = (int64_t)MOST_COLUMNS * MAX_DEPTH / width / dtype_bytes(dot->operands[0]->dtype) /
                      search->dots.count;
    int64_t depth = clamp_i64(min_i64(ROW_BITS / bits, deepest), 32, MAX_DEPTH);
    for (int i = 0; i < search->count; i++) {
        Domain *domain = search->domains[i];
        int64_t size = search->roles[i] == ROLE_M   ? search->model.rows
                       : search->roles[i] == ROLE_N ? width
                                                    : min_i64((int64_t)1 << floor_log2(depth),
                                                              next_power_of_two(nominal_extent(domain)));
        domain_set_size(func, domain, round_up(size, domain->multiple));
    }
    Hints *hints = &search->z->grid->loop.hints;
    if (!hints->occupancy) hints->occupancy = BLOCKS;
    return true;
}

// NULL unless blocks can share the inner loop.
static Sym *divisible_depth(const Sizer *z) {
    const Op *loop = z->vendor->split_inner_loop ? find_divisible_loop(z->func, z->grid) : NULL;
    if (!loop || loop->loop.domains[0]->step ||
        hints_merge(z->func->options->hints, z->grid->loop.hints).split == 1)
        return NULL;
    return sym_sub(loop->loop.domains[0]->high, loop->loop.domains[0]->low);
}

// The blocks among which to split the inner loop, while that leaves each a long run and adds no wave.
int count_useful_parts(const Sizer *z) {
    enum { LEAST_DEPTH = 1024, MOST_PARTS = 8 };
    Sym *depth = divisible_depth(z), *cores = sym_value(z->func, z->func->cores);
    int64_t parts = 2;
    for (; depth && parts <= MOST_PARTS; parts *= 2) {
        // A cluster lies within a group of multiprocessors, and large ones leave an eighth unused.
        Sym *idle = sym_sub(sym_scale(cores, parts > 2 ? 7 : 8), sym_scale(iterations_of(z), 8 * parts));
        if (!guard_nonnegative(sym_min(idle, sym_offset(depth, -LEAST_DEPTH * parts)))) break;
    }
    return (int)parts / 2;
}

// A short loop would waste most of its one trip. That is worth variants only where the grid fills the
// machine.
void ask_about_short_loops(const Search *search) {
    static const int64_t bounds[] = {16, 32, 64};
    const int64_t longest = bounds[COUNT_OF(bounds) - 1];
    Func *func = search->z->func;
    try_size(search, longest);
    Sym *surplus = sym_sub(iterations_of(search->z), sym_value(func, func->cores));
    for (int i = 0; i < search->count; i++) {
        const Domain *domain = search->domains[i];
        Sym *extent = sym_sub(domain->high, domain->low);
        if (domain->op->code == OP_LOOP &&
            guard_nonnegative(sym_min(surplus, sym_sub(sym_int(func, longest), extent))))
            assume_class(extent, COUNT_OF(bounds), bounds);
    }
}

// Blocks that share the inner loop fill the machine with less traffic than narrow tiles do. Large tiles take
// long to add up, so they need a very deep loop, and pairs of them must nearly fill the machine.
int64_t least_size_for_splitting(const Search *search) {
    enum { SMALL = 64, LARGE = 128, DEEP = 8192 };
    const Sizer *z = search->z;
    Sym *depth = divisible_depth(z), *cores = sym_value(z->func, z->func->cores);
    if (!depth) return 0;
    try_size(search, LARGE);
    Sym *blocks = sym_scale(iterations_of(z), 2), *fills = sym_sub(sym_scale(blocks, 4), sym_scale(cores, 3));
    if (guard_nonnegative(sym_min(sym_offset(depth, -DEEP), sym_min(sym_sub(cores, blocks), fills))))
        return LARGE;
    try_size(search, SMALL);
    return count_useful_parts(z) > 1 ? SMALL : 0;
}
