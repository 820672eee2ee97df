// Chooses how many blocks run, and the order in which they take the grid's iterations.
#include "codegen/gpu/schedule/schedule.h"
#include "support/integers.h"

#include <math.h>

enum { THREADS_PER_CORE = 2048 };

// Whether the trips of some loop rise with the domain's position, as under a causal mask.
static bool work_grows_along(Func *func, OpList ops, const Domain *domain) {
    Atom *position = sym_as_atom(sym_value(func, domain->position));
    FOR_EACH(item, ops) {
        if ((*item)->code != OP_LOOP || !(*item)->loop.domain_count) continue;
        const Domain *inner = (*item)->loop.domains[0];
        Sym *extent = sym_simplify(sym_sub(inner->high, inner->low));
        if (sym_mentions(extent, position)) return true;
    }
    return false;
}

// A band that makes the tiles in flight cover a square of the result, which needs the fewest operands.
static int choose_band(const Schedule *s, OpList ops) {
    if (s->grid->loop.domain_count < 2) return 1;
    if (s->hints.swizzle > 0) return (int)min_i64(s->hints.swizzle, 1024);
    FOR_EACH(op, ops) {
        if (!has_product(*op) || !enclosing_op(*op, OP_LOOP)) continue;
        if (product_of(*op)->is_chained) return 1;
    }
    FOR_EACH(op, ops)
        if (has_product(*op))
            return (int)next_power_of_two((int64_t)sqrt(64.0 * product_of(*op)->n / product_of(*op)->m));
    return 1;
}

Sym *count_iterations(Func *func, const Op *grid, int paired) {
    Sym *count = sym_int(func, 1);
    for (int i = 0; i < grid->loop.domain_count; i++)
        count = sym_mul(
            count, sym_ceil_div(domain_trips(grid->loop.domains[i]), sym_int(func, i == paired ? 2 : 1)));
    return count;
}

void plan_walk(Schedule *s) {
    Func *func = s->func;
    Walk *walk = &s->walk;
    OpList ops = collect_ops(func, op_body(s->grid));
    *walk = (Walk){.iterations = count_iterations(s->func, s->grid, walk->paired),
                   .paired = walk->paired,
                   .parts = walk->parts,
                   .uneven = -1};
    for (int i = 0; i < s->grid->loop.domain_count; i++)
        if (work_grows_along(func, ops, s->grid->loop.domains[i])) walk->uneven = i;
    walk->band = walk->uneven < 0 ? choose_band(s, ops) : 1;
    if (walk->paired == s->grid->loop.domain_count - 2) walk->band = (int)ceil_div(walk->band, 2);

    // Scratch memory is sized by the number of blocks, which must therefore stay small.
    bool must_loop = !assume_at_most(sym_scale(walk->iterations, s->cluster), SMALL_EXTENT) ||
                     !sym_equals(s->scratch_bytes, 0);
    bool may_loop = s->hints.persistent > 0 || (s->blocks_per_core && s->hints.persistent == 0);
    REQUIRE(s->context, !must_loop || !walk->parts);
    walk->loops = must_loop || (may_loop && !walk->parts);
    walk->blocks = walk->iterations;
    if (!walk->loops) return;
    int per_core = s->blocks_per_core       ? s->blocks_per_core
                   : s->hints.occupancy > 0 ? s->hints.occupancy
                                            : (int)clamp_i64(THREADS_PER_CORE / s->total_threads, 1, 8);
    Sym *most =
        sym_max(sym_floor_div(sym_scale(sym_value(func, func->cores), per_core), sym_int(func, s->cluster)),
                sym_int(func, 1));
    walk->blocks = sym_min(walk->iterations, most);
    walk->in_pairs = walk->uneven == s->grid->loop.domain_count - 1 &&
                     assume_at_least(sym_sub(walk->iterations, sym_scale(most, 2)), 0);
    note(s, "persistent, %d blocks for each multiprocessor", per_core);
}
