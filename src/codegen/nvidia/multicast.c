// Pairs blocks along one of the grid's axes, so that a tile which both need crosses from L2 only once.
#include "codegen/nvidia/nvidia.h"
#include "support/integers.h"

// Where an axis has an odd count, the last block's partner repeats its iteration.
static bool can_repeat(OpList ops) {
    FOR_EACH(op, ops)
        if (is_step(*op, &step_atomic) || is_step(*op, &step_print) ||
            (is_step(*op, &step_load) && !access_of(*op)->is_read_only && !buffer_of(access_source(*op))))
            return false;
    return true;
}

static bool can_share(const Schedule *s, Reach *reach, const Transfer *transfer) {
    if (!transfer->map || !is_in_loop(s, transfer->source) || transfer->map->box[1] % 16) return false;
    for (int i = 0; i < transfer->map->rank; i++)
        if (is_barred_sym(reach, transfer->start[i])) return false;
    return true;
}

// In each trip. Both blocks must make the same trips.
static int64_t shared_bytes(Schedule *s, Reach *reach) {
    int64_t bytes = 0;
    FOR_EACH(transfer, pipeline_of(s)->transfers) {
        if (!can_share(s, reach, *transfer)) continue;
        if (is_under_barred_control(reach, (*transfer)->source)) return 0;
        bytes += buffer_of((*transfer)->slot)->bytes;
    }
    return bytes;
}

static bool adds_no_wave(Schedule *s, int paired) {
    Func *func = s->func;
    Sym *cores = sym_value(func, func->cores), *two = sym_int(func, 2);
    Sym *extra = sym_sub(sym_ceil_div(count_iterations(s->func, s->grid, paired), sym_floor_div(cores, two)),
                         sym_ceil_div(count_iterations(s->func, s->grid, -1), cores));
    const Domain *domain = s->grid->loop.domains[paired];
    if (!assume_at_least(cores, 2) || !assume_at_least(domain_trips(domain), 2)) return false;
    return s->hints.cluster > 1 || guard_nonnegative(sym_scale(extra, -1));
}

// Blocks that keep step lose a little, which pays only where rows straddle cache lines and so cost double,
// or where a second accumulator keeps tiles small. A chain of products is bound by the arithmetic between
// them instead.
static bool is_bound_by_copies(Schedule *s, OpList ops) {
    FOR_EACH(op, ops)
        if (has_product(*op) && product_of(*op)->is_chained) return false;
    FOR_EACH(op, ops)
        if (has_product(*op) && product_of(*op)->adds_apart) return true;
    FOR_EACH(transfer, pipeline_of(s)->transfers)
        if ((*transfer)->map && !(*transfer)->is_box &&
            !has_rows_of(access_source((*transfer)->source), LINE_BYTES))
            return true;
    return false;
}

void share_between_blocks(Schedule *s, OpList ops) {
    Pipeline *pipeline = pipeline_of(s);
    if (!pipeline->has_group_products || s->hints.cluster == 1 || s->walk.parts || !can_repeat(ops)) return;
    if (s->hints.cluster < 2 && !is_bound_by_copies(s, ops)) return;
    int count = s->grid->loop.domain_count;
    Reach *reaches = NEW_ARRAY(s->context, Reach, count);
    int64_t *bytes = NEW_ARRAY(s->context, int64_t, count);
    for (int i = 0; i < count; i++) {
        reaches[i] = find_reach(s->func, ops, s->grid->loop.domains[i]);
        bytes[i] = shared_bytes(s, &reaches[i]);
    }
    for (;;) {
        int best = 0;
        for (int i = 0; i < count; i++) best = bytes[i] > bytes[best] ? i : best;
        if (!bytes[best]) return;
        bytes[best] = 0;
        if (!adds_no_wave(s, best)) continue;
        s->walk.paired = best;
        s->cluster = 2;
        FOR_EACH(transfer, pipeline->transfers) {
            if (!((*transfer)->is_shared = can_share(s, &reaches[best], *transfer))) continue;
            TensorMap half = *(*transfer)->map;
            half.box[1] /= 2;
            (*transfer)->map = intern_map(s, &half);
        }
        return;
    }
}
