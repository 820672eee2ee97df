// Lets roots share their loops, so that a tile passes through registers once, however many results come of
// it.
//
// Neighbouring stores of one shape run in the loop of the last, which leads them. A buffer whose first reader
// passes over each of its elements once is filled in that reader's loop, and never written if nothing else
// reads it. A store can do the same for one scan.
#include "codegen/x86/schedule/schedule.h"

enum { MAX_FOLLOWERS = 255, MAX_WOVEN = 4 };

static bool shares_tensor(const Op *a, const Op *b) {
    return tensor_root(access_source(a)) == tensor_root(access_source(b));
}

// Stores

static bool can_follow(Schedule *schedule, Op *earlier, Op *store) {
    return step_of(schedule, earlier)->axis == step_of(schedule, store)->axis &&
           prove_same_shape(&earlier->access.shape, &store->access.shape) &&
           (!shares_tensor(earlier, store) || accesses_are_apart(schedule->func, earlier, store));
}

static bool can_pass(Schedule *schedule, Op *store, Op *op) {
    if (op->code == OP_STORE) return can_follow(schedule, store, op);
    if (op->code == OP_LOAD) return !shares_tensor(store, op);
    return can_be_inline(op) || op->code == OP_CONST || op->code == OP_INDEX || op->code == OP_ARRAY;
}

// How many stores from the first fill one run between them, an element each in turn.
static int count_woven(Schedule *schedule, Op *const *stores, int count) {
    const Pattern *offset =
        &access_pattern(schedule, stores[0], step_of(schedule, stores[0])->axis, schedule->lanes)->offset;
    int64_t period = offset->steps[1], distance;
    if (!offset->is_known || period < 2 || period > min_i64(count, MAX_WOVEN)) return 1;
    for (int lane = 0; lane < schedule->lanes; lane++)
        if (offset->steps[lane] != lane * period) return 1;
    for (int i = 0; i < period; i++)
        if (!access_is_whole(schedule->func, stores[i]) ||
            !access_distance(schedule->func, stores[0], stores[i], &distance) || distance != i)
            return 1;
    return (int)period;
}

static void close_group(Schedule *schedule, OpList *group) {
    if (group->count > 1) {
        Op *leader = group->items[group->count - 1];
        Step *step = step_of(schedule, leader);
        for (int i = 0; i < group->count - 1; i++) {
            step_of(schedule, group->items[i])->leader = leader;
            step->cost += step_of(schedule, group->items[i])->cost;
            PUSH(schedule->func->context, step->followers, group->items[i]);
        }
        for (int i = 0; i < group->count; i += step_of(schedule, group->items[i])->woven)
            step_of(schedule, group->items[i])->woven =
                count_woven(schedule, group->items + i, group->count - i);
    }
    group->count = 0;
}

static void group_stores(Schedule *schedule, Block *block) {
    OpList group = {0};
    FOR_EACH_OP(op, block) {
        bool passes = group.count <= MAX_FOLLOWERS;
        FOR_EACH(store, group) passes = passes && can_pass(schedule, *store, op);
        if (!passes) close_group(schedule, &group);
        if (op->code == OP_STORE && step_of(schedule, op)->axis != NO_AXIS)
            PUSH(schedule->func->context, group, op);
        for (int i = 0; (op->code == OP_LOOP || op->code == OP_IF) && i < op->block_count; i++)
            group_stores(schedule, op->blocks[i]);
    }
    close_group(schedule, &group);
}

// Hosts

typedef struct Search {
    const Value *wanted;
    bool found, is_pointwise;
} Search;

static void look_for(Value *stored, bool is_pointwise, void *data) {
    Search *search = data;
    if (stored != search->wanted) return;
    search->found = true;
    search->is_pointwise = is_pointwise;
}

static Search search_reads(Schedule *schedule, Op *op, const Value *wanted) {
    Search search = {.wanted = wanted};
    if (is_root(schedule, op)) visit_reads(schedule, op, look_for, &search);
    for (int i = 0; i < op->block_count; i++)
        FOR_EACH_OP(inner, op->blocks[i]) search.found |= search_reads(schedule, inner, wanted).found;
    return search;
}

static bool is_plain_fill(Schedule *schedule, Op *op) {
    if (!can_be_inline(op) || !is_tile(op_result(op))) return false;
    const Buffer *buffer = plan_of(schedule, op_result(op))->buffer;
    return buffer && !step_of(schedule, op)->is_fallback && !buffer->panel && !buffer->depth_unit &&
           buffer->inner == step_of(schedule, op)->axis;
}

// A load can wait for its host if every write on the way is the host's own, and at the same point or
// elsewhere.
static bool can_wait(Schedule *schedule, Op *load, Op *host) {
    if (load->code != OP_LOAD) return true;
    for (Op *op = load->next; op != host->next; op = op->next) {
        if (!op_writes_tensor(op, access_source(load))) continue;
        if (op->code != OP_STORE || (op != host && step_of(schedule, op)->leader != host) ||
            !(accesses_coincide(schedule->func, load, op) || accesses_are_apart(schedule->func, load, op)))
            return false;
    }
    return true;
}

static bool is_plain_scan(Schedule *schedule, Op *op) {
    int axis = op->code == OP_SCAN ? step_of(schedule, op)->axis : NO_AXIS;
    return axis != NO_AXIS && op->fold.combine != COMBINE_CUSTOM && has_axis(op->fold.axes, axis);
}

static void choose_host(Schedule *schedule, Op *fill) {
    Op *host = fill->next;
    Search search = {0};
    while (host && !(search = search_reads(schedule, host, op_result(fill))).found) host = host->next;
    if (!host || !search.is_pointwise || step_of(schedule, host)->axis != step_of(schedule, fill)->axis)
        return;
    if (host->code != OP_REDUCE && host->code != OP_STORE && !is_plain_fill(schedule, host)) return;
    if (!prove_same_shape(loop_shape(host), &op_result(fill)->shape)) return;
    if (step_of(schedule, host)->axis == NO_AXIS || !can_wait(schedule, fill, host)) return;
    if (fill->code == OP_SCAN) {
        if (host->code != OP_STORE || step_of(schedule, host)->scan) return;
        step_of(schedule, host)->scan = fill;
    }
    plan_of(schedule, op_result(fill))->host = host;
    plan_of(schedule, op_result(fill))->is_transient = true;
    PUSH(schedule->func->context, step_of(schedule, host)->guests, fill);
    step_of(schedule, host)->overruns &= step_of(schedule, fill)->overruns;
    step_of(schedule, host)->cost += step_of(schedule, fill)->cost;
    if (step_of(schedule, fill)->cost > CHEAP_COST)
        step_of(schedule, host)->unroll = (int)min_i64(step_of(schedule, host)->unroll, 2);
}

typedef struct Reader {
    Schedule *schedule;
    Op *root;
} Reader;

static void keep_for_reader(Value *stored, bool is_pointwise, void *data) {
    (void)is_pointwise;
    const Reader *reader = data;
    Plan *plan = plan_of(reader->schedule, stored);
    plan->is_transient &= plan->host == reader->root;
}

void share_loops(Schedule *schedule) {
    group_stores(schedule, op_body(schedule->grid));
    OpList ops = collect_ops(schedule->func, op_body(schedule->grid));
    for (int i = ops.count - 1; i >= 0; i--)
        if ((is_plain_fill(schedule, ops.items[i]) || is_plain_scan(schedule, ops.items[i])) &&
            !step_of(schedule, ops.items[i])->guests.count)
            choose_host(schedule, ops.items[i]);
    FOR_EACH(op, ops)
        if (is_root(schedule, *op)) visit_reads(schedule, *op, keep_for_reader, &(Reader){schedule, *op});
}
