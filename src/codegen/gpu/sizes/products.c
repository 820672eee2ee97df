// Sizes for kernels with products. Every combination that fits in registers and shared memory is priced in
// cycles for one iteration, times the waves of iterations that the machine runs. The launch's own sizes pick
// the winner, and "it beats each of the others" becomes the variant's guard.
#include "codegen/gpu/sizes/search.h"
#include "passes/analysis.h"
#include "support/integers.h"

enum {
    NOMINAL_EXTENT = 4096, // of a loop, whose real extent is not worth a variant
    NOMINAL_TRIPS = 4,
    TRIP_CYCLES = 60,
    CHAINED_TRIP_CYCLES = 250, // when the next product waits for this one
    ITERATION_CYCLES = 1200,
    BYTES_PER_CYCLE = 125, // the cost of operand traffic that overlaps the product, fitted on an H100
    OUTPUTS_PER_CYCLE = 24,
    COMPUTED_PER_CYCLE = 32, // elements of a factor that pass through registers
};

static int64_t size_of(const Search *search, const Domain *domain) {
    for (int i = 0; i < search->count; i++)
        if (search->domains[i] == domain) return search->sizes[i];
    return domain->size;
}

static int64_t capacity_of(const Search *search, Sym *length) {
    int64_t capacity = sym_capacity(length);
    for (int i = 0; i < search->count; i++) {
        const Domain *domain = search->domains[i];
        if (sym_mentions_value(length, domain->length))
            capacity = ceil_div(capacity * search->sizes[i], domain->size);
    }
    return capacity;
}

// A mere bound is rounded, so that no size wins by happening to divide it.
int64_t nominal_extent(const Domain *domain) {
    Sym *extent = sym_simplify(sym_sub(domain->high, domain->low));
    int64_t bound = min_i64(sym_capacity(extent), NOMINAL_EXTENT);
    return sym_is_int(extent) ? bound : next_power_of_two(bound);
}

static int64_t nominal_trips(const Search *search, const Op *op) {
    int64_t trips = 1;
    for (const Op *loop = enclosing_op(op, OP_LOOP); loop && op_is_inside(loop, search->z->grid);
         loop = enclosing_op(loop, OP_LOOP)) {
        const Domain *domain = loop->loop.domain_count ? loop->loop.domains[0] : NULL;
        bool is_tiles = domain && !domain->step;
        trips *= is_tiles ? ceil_div(nominal_extent(domain), size_of(search, domain)) : NOMINAL_TRIPS;
    }
    return min_i64(trips, 1 << 16);
}

static bool is_plain_load(Func *func, Value *source) {
    const Op *load = defined_by(source, OP_LOAD);
    return load && contiguous_axis(func, load) >= 0 && has_rows_of(access_source(load), 16) &&
           assume_aligned(func, access_source(load), 16);
}

typedef struct Price {
    int64_t cycles, registers, shared_bytes;
    int64_t chained_registers,
        later_registers; // of chained factors; of results that start from 0 after the first
} Price;

// What does not depend on the sizes.
typedef struct DotFacts {
    bool is_chained[2], is_plain[2], in_loop[2];
    bool straddles_lines[2];
    bool follows_another; // in its block
    bool is_repeat[2];    // an earlier product has it in shared memory already
    int64_t held_bits;    // above 0: the left factor is made in registers, from this much of each slot
} DotFacts;

static void price_dot(const Search *search, const Op *dot, const DotFacts *facts, Price *price) {
    const ProductModel *model = &search->model;
    int64_t m = round_up(capacity_of(search, dot_length(dot, 0)), model->rows),
            n = round_up(capacity_of(search, dot_length(dot, 1)), 16);
    int64_t k = round_up(capacity_of(search, dot_length(dot, 2)), 8),
            element = dtype_bytes(dot->operands[0]->dtype);
    // A narrow result leaves the instruction waiting for its left factor.
    int64_t cycles =
        2 * m * max_i64(n + 4, model->rows / 2 + n / 2) * k / model->flops_per_cycle + TRIP_CYCLES;
    if (model->fragments_per_cycle) cycles += (m + n) * k / model->fragments_per_cycle;
    if (!defined_by(dot->operands[2], OP_DOT))
        price->registers += m * n * (dtype_bytes(op_result(dot)->dtype) / 4 + (model->adds_apart ? 1 : 0));
    if (facts->follows_another && !facts->is_chained[0] && is_zero(dot->operands[2]) && model->rows > 16)
        price->later_registers += m * n;
    for (int side = 0; side < 2; side++) {
        int64_t elements = (side ? n : m) * k;
        if (facts->is_chained[side]) cycles += CHAINED_TRIP_CYCLES;
        if (facts->is_chained[side])
            price->chained_registers += elements * element / 4;
        else if (!facts->is_plain[side] && facts->in_loop[side])
            price->registers += elements * element / 4, cycles += elements / COMPUTED_PER_CYCLE;
        if ((side == 0 && facts->is_chained[side]) || facts->is_repeat[side]) continue;
        if (side == 0 && !facts->in_loop[side] && search->dots.count > 1 &&
            may_stay_in_registers(search->z->vendor, search->z->func, elements * element)) {
            price->registers += elements * element / 4;
            continue;
        }
        int64_t bytes = side == 0 && facts->held_bits ? elements * facts->held_bits / 8 : elements * element;
        // A product that is awaited at once holds one slot fewer.
        int64_t stages = search->dots.count > 1 ? 2 : model->stages - (facts->held_bits > 0);
        price->shared_bytes += bytes * (facts->in_loop[side] && !facts->is_chained[side] ? stages : 1);
        if (facts->in_loop[side]) cycles += bytes / BYTES_PER_CYCLE;
    }
    // Rows that straddle cache lines can make the copies the bound. A pair of blocks shares the larger
    // factor.
    int64_t lines[2];
    for (int side = 0; side < 2; side++)
        lines[side] = (side ? n : m) * ceil_div(k * element, LINE_BYTES) * facts->in_loop[side] *
                      (1 + facts->straddles_lines[side]);
    if (facts->straddles_lines[0] || facts->straddles_lines[1])
        cycles =
            max_i64(cycles, (lines[0] + lines[1] - max_i64(lines[0], lines[1]) / 2) * model->cycles_per_line +
                                TRIP_CYCLES);
    price->cycles += cycles * nominal_trips(search, dot) + m * n / OUTPUTS_PER_CYCLE;
    const Target *target = search->z->func->target;
    // In a chain, a warp keeps whole rows.
    if (facts->is_chained[0] && model->rows == 16 && m < 128)
        price->cycles += cycles * nominal_trips(search, dot) / 2;
    // A tall chain needs a group of warps for each instruction's rows, and those have fewer registers each.
    if (facts->is_chained[0] && m > 2 * (int64_t)model->rows && model->rows > 16)
        price->registers += model->max_accumulators / (k < model->rows ? 1 : 11);
    // A lone group has only half of the registers for the chained factor and the result that it comes from.
    if (facts->is_chained[0] && model->rows > 16 && m == model->rows && k > 2 * m && n <= 4 * m)
        price->registers += model->max_accumulators;
    if (m * n > target->max_dot_outputs ||
        max_i64(k, max_i64(m, n)) > max_i64(target->max_dot_length, target->max_wide_length))
        price->registers += model->max_accumulators;
}

static const Shape *oversized_tile(const Search *search) {
    FOR_EACH(shape, search->z->shapes) {
        int64_t bytes = 4;
        for (int axis = 0; axis < (*shape)->rank; axis++)
            bytes *= capacity_of(search, (*shape)->lengths[axis]);
        if (bytes > search->z->func->target->max_tile_bytes) return *shape;
    }
    return NULL;
}

// -1 if `op` is not in the branch, which may be NULL.
static int side_of_branch(const Op *op, const Op *branch) {
    while (op && op_parent(op) != branch) op = op_parent(op);
    return op && branch ? op->parent == branch->blocks[1] : -1;
}

// Chained factors are read until the next trip's first product starts, and the later ones start after that.
// They are then no part of the peak, and the allowance for their conversion is not needed either.
static int64_t peak_registers(const ProductModel *model, const Price *price) {
    bool is_hidden = price->chained_registers &&
                     price->chained_registers <= min_i64(price->later_registers, model->max_accumulators / 5);
    return price->registers + (is_hidden ? -model->max_accumulators / 11 : price->chained_registers);
}

// The two sides of a branch use the same registers, and mostly the same rings.
static Price price_dots(const Search *search, const DotFacts *facts) {
    Price prices[3] = {0}, *both = prices, *sides = prices + 1;
    const Op *branch = enclosing_op(search->dots.items[0], OP_IF);
    for (int i = 0; i < search->dots.count; i++)
        price_dot(search, search->dots.items[i], &facts[i],
                  sides + side_of_branch(search->dots.items[i], branch));
    for (int i = 0; i < COUNT_OF(prices); i++)
        prices[i].registers = peak_registers(&search->model, &prices[i]);
    return (Price){.cycles = ITERATION_CYCLES + both->cycles + sides[0].cycles + sides[1].cycles,
                   .registers = both->registers + max_i64(sides[0].registers, sides[1].registers),
                   .shared_bytes =
                       both->shared_bytes + max_i64(sides[0].shared_bytes, sides[1].shared_bytes)};
}

static void add_candidate(Search *search, const DotFacts *facts) {
    Func *func = search->z->func;
    Price price = price_dots(search, facts);
    bool fits = price.registers <= search->model.max_accumulators &&
                price.shared_bytes <= func->target->shared_bytes - 2048 && !oversized_tile(search);
    // The smallest sizes come first, and stand in if nothing fits.
    if (!fits && search->candidates.count) return;
    const Op *grid = search->z->grid;
    Sym *iterations = sym_int(func, 1);
    int64_t nominal = 64;
    for (int i = 0; i < grid->loop.domain_count; i++) {
        Domain domain = *grid->loop.domains[i];
        domain.size = size_of(search, grid->loop.domains[i]);
        iterations = sym_mul(iterations, domain_trips(&domain));
        if (!domain.step) nominal *= ceil_div(nominal_extent(&domain), domain.size);
    }
    Sym *waves =
        sym_ceil_div(iterations, sym_scale(sym_value(func, func->cores), search->model.blocks_per_core));
    if (!fits) price.cycles *= 64;
    Candidate candidate = {.cost = sym_scale(waves, price.cycles), .cycles = price.cycles};
    if (!sym_example(candidate.cost, &candidate.example)) candidate.example = nominal * price.cycles;
    for (int i = 0; i < search->count; i++) candidate.sizes[i] = search->sizes[i];
    // Of candidates that launch the same iterations, only the cheapest can win.
    FOR_EACH(rival, search->candidates) {
        bool same_grid = true;
        for (int i = 0; i < search->count; i++)
            same_grid &= search->domains[i]->op != grid || rival->sizes[i] == candidate.sizes[i];
        if (!same_grid) continue;
        if (candidate.cycles < rival->cycles) *rival = candidate;
        return;
    }
    PUSH(func->context, search->candidates, candidate);
}

// A short loop within others, as over a convolution's channels, pays for its ragged last trip each time.
static bool wastes_half_a_trip(const Search *search, const Domain *domain, int64_t size) {
    const Op *outer = domain->op->code == OP_LOOP ? enclosing_op(domain->op, OP_LOOP) : NULL;
    Sym *extent = sym_sub(domain->high, domain->low);
    return outer && op_is_inside(outer, search->z->grid) && size >= 32 && assume_at_least(extent, size + 1) &&
           assume_at_most(extent, 3 * size) &&
           assume_at_most(sym_mod(sym_offset(extent, -1), sym_int(search->z->func, size)), size / 2 - 1);
}

static void enumerate(Search *search, const DotFacts *facts, int index) {
    if (index == search->count) {
        add_candidate(search, facts);
        return;
    }
    static const int64_t ladder[] = {16, 32, 64, 128, 192, 256};
    const Domain *domain = search->domains[index];
    unsigned roles = search->roles[index];
    int64_t k = search->model.k_bytes / dtype_bytes(search->dots.items[0]->operands[0]->dtype);
    int64_t extent = sym_capacity(sym_sub(domain->high, domain->low)), previous = 0;
    int64_t deepest = 2 * k;
    if (roles == ROLE_K && wastes_half_a_trip(search, domain, k)) deepest = k /= 2;
    for (int i = 0; i < COUNT_OF(ladder); i++) {
        int64_t size = round_up(ladder[i], domain->multiple);
        bool is_useful = roles == ROLE_K  ? ladder[i] == k || ladder[i] == deepest || !i ||
                                                (ladder[i] < k && ladder[i] >= extent)
                         : roles & ROLE_M ? ladder[i] >= search->model.rows && ladder[i] != 192
                                          : !(roles & ROLE_K) || ladder[i] != 192;
        if ((roles == ROLE_M || roles == ROLE_N) && ladder[i] < search->least_size &&
            extent >= search->least_size)
            continue;
        // Threads divide a scalar product by halving it.
        if (search->model.fragments_per_cycle && !is_power_of_two(ladder[i])) continue;
        if (!is_useful || size == previous || previous >= extent) continue;
        if (!size_is_allowed(domain, size))
            size = max_i64(domain->multiple, domain->max_size / domain->multiple * domain->multiple);
        previous = search->sizes[index] = size;
        enumerate(search, facts, index + 1);
    }
}

static void take_free_domains(Search *search) {
    DomainList *open = &search->z->open;
    int kept = 0;
    FOR_EACH(domain, *open) {
        unsigned roles = 0;
        FOR_EACH(dot, search->dots)
            for (int axis = 0; axis < 3; axis++)
                roles |= (unsigned)sym_mentions_value(dot_length(*dot, axis), (*domain)->length) << axis;
        if (!roles || search->count == MAX_FREE_DOMAINS) {
            open->items[kept++] = *domain;
            continue;
        }
        search->roles[search->count] = roles;
        search->domains[search->count++] = *domain;
    }
    open->count = kept;
}

static DotFacts *survey_dots(const Search *search) {
    Func *func = search->z->func;
    DotFacts *facts = NEW_ARRAY(func->context, DotFacts, search->dots.count);
    for (int i = 0; i < search->dots.count; i++)
        for (int side = 0; side < 2; side++) {
            const Op *dot = search->dots.items[i], *loop = enclosing_op(dot, OP_LOOP);
            Value *source = factor_source(dot->operands[side], &(bool){false});
            facts[i].is_chained[side] = depends_on_product(func, source);
            facts[i].is_plain[side] = is_plain_load(func, source);
            facts[i].straddles_lines[side] = facts[i].is_plain[side] && search->model.cycles_per_line &&
                                             !has_rows_of(access_source(source->op), LINE_BYTES);
            if (!side && search->by_groups && needs_threads(func, dot, 0))
                facts[i].held_bits = loaded_bits(func, source);
            for (int earlier = 0; earlier < i; earlier++)
                facts[i].is_repeat[side] |=
                    side && factor_source(search->dots.items[earlier]->operands[1], &(bool){false}) == source;
            facts[i].follows_another = i && search->dots.items[i - 1]->parent == dot->parent;
            facts[i].in_loop[side] = !loop || value_is_inside(source, loop);
        }
    return facts;
}

void try_size(const Search *search, int64_t size) {
    for (int i = 0; i < search->count; i++)
        domain_set_size(search->z->func, search->domains[i], round_up(size, search->domains[i]->multiple));
}

static void size_by_price(Search *search) {
    Func *func = search->z->func;
    // With one element, an axis would not count as contiguous.
    try_size(search, 2);
    enumerate(search, survey_dots(search), 0);

    const Candidate *best = search->candidates.items;
    FOR_EACH(candidate, search->candidates)
        if (candidate->example < best->example) best = candidate;
    FOR_EACH(rival, search->candidates)
        guard_at_most(sym_sub(best->cost, rival->cost), rival < best ? -1 : 0);
    for (int i = 0; i < search->count; i++) domain_set_size(func, search->domains[i], best->sizes[i]);
}

// Of the free domains along the shape's axes, the one with most room to shrink, or -1.
static int loosest_domain(const Search *search, const Shape *shape) {
    int loosest = -1;
    int64_t most = 1;
    for (int i = 0; i < search->count; i++) {
        int64_t room = search->sizes[i] / search->domains[i]->multiple;
        for (int axis = 0; axis < shape->rank && room > most; axis++)
            if (sym_mentions_value(shape->lengths[axis], search->domains[i]->length))
                loosest = i, most = room;
    }
    return loosest;
}

// A padded product costs less than thousands of elements in each thread, which no assembler gets through.
static void shrink_beside_large_tiles(Search *search) {
    for (int i = 0; i < search->count; i++) search->sizes[i] = search->domains[i]->size;
    for (const Shape *shape; (shape = oversized_tile(search));) {
        int i = loosest_domain(search, shape);
        if (i < 0) return;
        Domain *domain = search->domains[i];
        search->sizes[i] = search->sizes[i] / domain->multiple / 2 * domain->multiple;
        domain_set_size(search->z->func, domain, search->sizes[i]);
    }
}

void size_products(Sizer *z) {
    Func *func = z->func;
    Search search = {.z = z, .dots = collect_dots(func, z->grid)};
    if (!search.dots.count) return;
    take_free_domains(&search);
    Value *const *factors = search.dots.items[0]->operands;
    search.model = z->vendor->product_model(func, factors[0]->dtype);
    search.by_groups = z->vendor->group_rows &&
                       z->vendor->group_rows(func, factors[0]->dtype, factors[1]->dtype) &&
                       !has_chained_products(func, search.dots);
    ask_about_short_loops(&search);
    search.least_size = search.by_groups ? least_size_for_splitting(&search) : 0;
    try_size(&search, 1);
    if (search.count && !size_for_streaming(&search) && !size_for_few_columns(&search))
        size_by_price(&search);
    shrink_beside_large_tiles(&search);
    if (search.by_groups && !z->grid->loop.hints.split) z->grid->loop.hints.split = count_useful_parts(z);
}
