// The missed fast paths that show in a grid's IR, before any back end has seen it.
#include "ir/prover.h"
#include "ir/specialize.h"
#include "passes/analysis.h"
#include "support/integers.h"
#include "tilecc/advice.h"

// Below this much work, in bytes and FLOPs together, a launch costs about as much as its kernel.
static const double NOTABLE_WORK = 1e6;

static int64_t longest_side(const Op *access) {
    int64_t longest = 1;
    for (int axis = 0; axis < access->access.shape.rank; axis++)
        longest = max_i64(longest, sym_capacity(access->access.shape.lengths[axis]));
    return longest;
}

// The span that is the tile's last axis, if the program chose a size for it that leaves most of a vector
// empty.
static const Domain *narrow_span(Func *func, const Op *access) {
    const Shape *shape = &access->access.shape;
    const Atom *length = shape->rank ? sym_as_atom(shape->lengths[shape->rank - 1]) : NULL;
    if (!length || length->kind != ATOM_VALUE || length->value->origin != ORIGIN_SPAN) return NULL;
    const Domain *domain = length->value->domain;
    FOR_EACH(picked, func->picked)
        if (*picked == domain) return NULL;
    const Value *source = access_source(access);
    int64_t extent;
    bool is_contiguous =
        is_tensor(source) && source->shape.rank && is_tile(access_indices(access)[source->shape.rank - 1]) &&
        sym_mentions_value(access_indices(access)[source->shape.rank - 1]->shape.lengths[shape->rank - 1],
                           domain->length);
    return is_contiguous && 2 * domain->size <= func->target->lanes &&
                   sym_example(sym_sub(domain->high, domain->low), &extent) && extent > domain->size
               ? domain
               : NULL;
}

// A store to the same place of a private tensor in every trip of a loop that also reads it.
static bool accumulates_in_memory(Func *func, Op *store) {
    Op *loop = enclosing_op(store, OP_LOOP), *alloc = defined_by(access_source(store), OP_ALLOC);
    if (store->code != OP_STORE || !loop || !alloc || !enclosing_op(alloc, OP_GRID) || alloc->message ||
        op_is_inside(alloc, loop))
        return false;
    for (int i = ACCESS_FIRST_INDEX; i < store->operand_count; i++)
        if (value_is_inside(store->operands[i], loop) && !defined_by(store->operands[i], OP_CONST))
            return false;
    OpList ops = collect_ops(func, op_body(loop));
    bool is_read = false;
    FOR_EACH(op, ops) {
        if ((*op)->code == OP_DOT || is_fold(*op) ||
            ((*op)->code == OP_STORE && access_source(*op) != access_source(store)))
            return false;
        is_read |= (*op)->code == OP_LOAD && access_source(*op) == access_source(store);
    }
    return is_read;
}

static void find_cpu_misses(Func *func, OpList accesses, Misses *misses) {
    Context *context = func->context;
    bool has_accumulated = false;
    FOR_EACH(item, accesses) {
        Op *op = *item;
        if (longest_side(op) == 1) continue;
        const Domain *narrow = op->code == OP_LOAD ? narrow_span(func, op) : NULL;
        if (narrow)
            add_miss(context, misses, narrow->op->location,
                     context_format(context, "tiles of %lld fill little of a vector of %d",
                                    (long long)narrow->size, func->target->lanes),
                     "leave `size=` out, or make it far larger");
        if (has_accumulated || !accumulates_in_memory(func, op)) continue;
        has_accumulated = true;
        add_miss(context, misses, op->location, "this sum goes through memory in every trip",
                 "keep each row in a name of its own, as in `total += ...`, and store it after the loop");
    }
}

void find_grid_misses(Func *lowered, Op *grid, const Traffic *traffic, Misses *misses) {
    Context *context = lowered->context;
    if (traffic->bytes_read + traffic->bytes_written + traffic->flops < NOTABLE_WORK * traffic->launches ||
        !traffic->launches)
        return;
    double iterations = traffic->blocks / traffic->launches;
    if (2 * iterations <= lowered->target->cores)
        add_miss(context, misses, grid->location,
                 context_format(context, "only %.0f of %d cores can work on this grid", iterations,
                                lowered->target->cores),
                 "use smaller tiles, put another axis in the grid, or split a long reduction and add up the "
                 "parts");
    OpList ops = collect_ops(lowered, op_body(grid)), accesses = {0};
    bool has_vectors = false;
    FOR_EACH(op, ops) {
        if (!is_access(*op)) continue;
        PUSH(context, accesses, *op);
        has_vectors |= longest_side(*op) > 1;
    }
    if (!has_vectors)
        add_miss(context, misses, grid->location, "this grid reads and writes one element at a time",
                 "index the last axis with a span from tiles(), or with `:`");
    if (lowered->target->kind == TARGET_CPU) find_cpu_misses(lowered, accesses, misses);
}
