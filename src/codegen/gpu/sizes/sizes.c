// Sizes for kernels that move memory: tiles grow along contiguous axes first, until each thread has enough
// bytes in flight to hide the latency.
#include "codegen/gpu/sizes/sizes.h"

#include "support/integers.h"

enum { TILE_ELEMENTS = 4096, SCATTERED_ELEMENTS = 1024, FIRST_RUN = 64 };

int64_t largest_tile(const Sizer *z) {
    int64_t largest = 1;
    FOR_EACH(shape, z->shapes) largest = max_i64(largest, element_capacity(*shape));
    return largest;
}

static void add_shape(Sizer *z, const Shape *shape) {
    FOR_EACH(known, z->shapes)
        if (shape_identical(*known, shape)) return;
    PUSH(z->func->context, z->shapes, shape);
}

static void add_domains(Sizer *z, const Op *op) {
    for (int i = 0; i < op->loop.domain_count; i++)
        if (!op->loop.domains[i]->step && !op->loop.domains[i]->size)
            PUSH(z->func->context, z->open, op->loop.domains[i]);
}

static bool is_contiguous(const Sizer *z, const Domain *domain) {
    FOR_EACH(op, z->ops) {
        if (!is_access(*op) || (*op)->code == OP_GATHER ||
            element_capacity(&(*op)->access.shape) * 8 < largest_tile(z))
            continue;
        int axis = contiguous_axis(z->func, *op);
        if (axis >= 0 && sym_mentions_value((*op)->access.shape.lengths[axis], domain->length)) return true;
    }
    return false;
}

// A kernel with loops has long iterations, and needs enough of them to fill the machine.
static bool keeps_cores_busy(const Sizer *z) {
    bool has_loop = false;
    FOR_EACH(op, z->ops) has_loop |= (*op)->code == OP_LOOP;
    Sym *iterations = iterations_of(z);
    Sym *surplus = sym_sub(iterations, sym_scale(sym_value(z->func, z->func->cores), 2));
    // Without loops, the size of the launch is not worth a variant.
    if (!has_loop) return !sym_is_int(iterations) || iterations->constant >= z->func->target->cores / 4;
    return !sym_example(surplus, &(int64_t){0}) || assume_at_least(surplus, 0);
}

// The tensor from which a bound is read; or NULL.
static const Value *table_of_bound(Sym *bound) {
    const Atom *atom = sym_as_atom(bound);
    Value *value = atom && atom->kind == ATOM_VALUE ? atom->value : NULL;
    while (value && defined_by_fn(value, FN_CONVERT)) value = value->op->operands[0];
    return value && defined_by(value, OP_LOAD) ? access_source(value->op) : NULL;
}

// Segments between the offsets in a table, as a sparse matrix's rows are, share out the axis that they index.
static bool has_short_segments(const Sizer *z, const Domain *domain, int64_t size) {
    const Value *offsets = table_of_bound(domain->low);
    FOR_EACH(op, z->ops)
        for (int i = 0; offsets && (*op)->code == OP_LOAD && i < access_source(*op)->shape.rank; i++) {
            Sym *coordinates[MAX_RANK];
            shape_coordinates(z->func, &(*op)->access.shape, coordinates);
            Sym *index = sym_of_element(z->func, access_indices(*op)[i], coordinates);
            if (!index || !sym_mentions_value(index, domain->position)) continue;
            return guard_nonnegative(sym_sub(sym_scale(shape_size(z->func, &offsets->shape), size / 2),
                                             access_source(*op)->shape.lengths[i]));
        }
    return false;
}

// `asks` lets it specialise on a short extent, which pays if another domain can use the room, or if many
// iterations would each waste it.
static void grow(const Sizer *z, Domain *domain, int64_t limit, int64_t budget, bool asks) {
    Sym *extent = sym_sub(domain->high, domain->low);
    int64_t exact;
    if (sym_constant(extent, &exact) && exact > 0 && exact <= SHORT_ROW && domain->multiple == 1 &&
        size_is_allowed(domain, exact) && largest_tile(z) * exact <= budget * domain->size)
        domain_set_size(z->func, domain, exact);
    for (int64_t size = domain->size; 2 * size <= limit && size_is_allowed(domain, 2 * size); size *= 2) {
        bool is_rung = asks && size >= 4 && (floor_log2(size) % 2 == 0 || (size >= 32 && size <= 512));
        if (is_rung ? assume_at_most(extent, size) : sym_capacity(extent) <= size) return;
        if (size >= FIRST_RUN && floor_log2(size) % 2 == 0 && has_short_segments(z, domain, size)) return;
        domain_set_size(z->func, domain, 2 * size);
        // A row shorter than a cache line wastes more than idle multiprocessors do.
        bool is_wide_enough = limit > FIRST_RUN || size >= FIRST_RUN / 4;
        if (largest_tile(z) <= budget && (domain->op != z->grid || !is_wide_enough || keeps_cores_busy(z)))
            continue;
        domain_set_size(z->func, domain, size);
        return;
    }
}

static bool reduces_twice_along(const Sizer *z, const Domain *domain) {
    int found = 0;
    FOR_EACH(item, z->ops) {
        const Op *op = *item;
        if (op->code == OP_DOT) return false;
        if (op->code != OP_REDUCE || op->block_count || domain->op == z->grid) continue;
        found += (op->fold.axes & 1) &&
                 sym_mentions_value(op->operands[0]->shape.lengths[0], domain->length) &&
                 element_capacity(&op_result(op)->shape) == FIRST_RUN;
    }
    return found > 1;
}

// Those use little of each cache line, so a large tile would push its own lines out.
static bool has_scattered_loads(const Sizer *z) {
    FOR_EACH(op, z->ops)
        if ((*op)->code == OP_LOAD && element_capacity(&(*op)->access.shape) >= largest_tile(z) &&
            is_scattered(z->func, *op))
            return true;
    return false;
}

static void size_the_rest(Sizer *z) {
    int count = z->open.count;
    int64_t budget = TILE_ELEMENTS;
    enum { TRIAL = 16 };
    bool *contiguous = NEW_ARRAY(z->func->context, bool, count);
    // Judged at a trial size: an axis of one element is never contiguous, and a vector beside a tile must be
    // the smaller.
    FOR_EACH(domain, z->open) domain_set_size(z->func, *domain, (*domain)->size * TRIAL);
    if (has_scattered_loads(z)) budget = SCATTERED_ELEMENTS;
    for (int i = 0; i < count; i++) contiguous[i] = is_contiguous(z, z->open.items[i]);
    FOR_EACH(domain, z->open) domain_set_size(z->func, *domain, (*domain)->size / TRIAL);
    budget = max_i64(budget, largest_tile(z));
    for (int i = count - 1; i >= 0; i--)
        if (contiguous[i]) grow(z, z->open.items[i], FIRST_RUN, budget, count > 1);
    // An outermost axis is long in most calls, but one inside others, such as heads, is often short.
    bool has_outer_axes = count && z->open.items[0] != z->grid->loop.domains[0];
    // Loops before the grid's own axes, and contiguous axes before the others.
    for (int pass = 0; pass < 4; pass++)
        for (int i = count - 1; i >= 0; i--) {
            Domain *domain = z->open.items[i];
            if ((domain->op == z->grid) == (pass >= 2) && contiguous[i] == (pass % 2 == 0))
                grow(z, domain, TILE_ELEMENTS, budget, has_outer_axes || (count > 1 && (pass < 3 || i > 0)));
        }
    // Dependent reductions down columns meet in shared memory on every trip, so a trip takes twice as much.
    for (int i = 0; i < count; i++)
        if (!contiguous[i] && budget == TILE_ELEMENTS && reduces_twice_along(z, z->open.items[i]))
            grow(z, z->open.items[i], TILE_ELEMENTS, 2 * TILE_ELEMENTS, true);
}

void gpu_pick_sizes(const Vendor *vendor, Func *func, Op *grid) {
    Sizer z = {func, vendor, grid, .ops = collect_ops(func, op_body(grid))};
    assume_common_case(func, grid);
    add_domains(&z, grid);
    FOR_EACH(item, z.ops) {
        const Op *op = *item;
        if (op->code == OP_LOOP) add_domains(&z, op);
        if (is_access(op))
            add_shape(&z, &op->access.shape);
        else if (op->result_count && is_tile(op_result(op)))
            add_shape(&z, &op_result(op)->shape);
    }
    FOR_EACH(domain, z.open) domain_set_size(func, *domain, (*domain)->multiple);
    size_products(&z);
    size_the_rest(&z);
}
