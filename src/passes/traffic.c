// Walks the function as its example call would run it, with a weight for how often each operation is reached.
//
// A loop whose iterations all cost the same is walked once, and once more for a short last tile. One whose
// counter decides the work, as under a causal mask, is walked at each iteration, or at a sample of many.
#include "passes/traffic.h"

#include "passes/analysis.h"
#include "support/integers.h"

typedef struct Known {
    bool is_known;
    Scalar value;
} Known;

typedef struct Counter {
    Func *func;
    Known *scalars; // by value id
    Map tallies;    // from an access to the bytes that it has touched in this launch
    OpList grids;
    TrafficReport report;
    Traffic *current;
    bool missed; // a scalar that evaluation needed
    int samples; // for each loop that is sampled
} Counter;

static void walk(Counter *counter, Block *block, double weight);

static void set_scalar(Counter *counter, const Value *value, int64_t integer) {
    counter->scalars[value->id] = (Known){true, (Scalar)integer};
}

static Known scalar_of(const Counter *counter, const Value *value) {
    if (value->origin == ORIGIN_CORES) return (Known){true, (Scalar)counter->func->target->cores};
    return is_launch_value(value) ? (Known){value->has_example, (Scalar)value->example}
                                  : counter->scalars[value->id];
}

static int64_t leaf_value(Atom *leaf, void *data) {
    Counter *counter = data;
    Known known = scalar_of(counter, leaf->value);
    counter->missed |= !known.is_known;
    return (int64_t)known.value;
}

static Known evaluate(Counter *counter, Sym *sym) {
    counter->missed = false;
    int64_t value = sym_evaluate(sym, leaf_value, counter);
    return (Known){!counter->missed, (Scalar)value};
}

static double element_count(Counter *counter, const Shape *shape) {
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        Known length = evaluate(counter, shape->lengths[axis]);
        int64_t capacity = sym_capacity(shape->lengths[axis]);
        count *= (double)(length.is_known         ? max_i64((int64_t)length.value, 0)
                          : capacity < MAX_LENGTH ? capacity
                                                  : 1);
        if (counter->current) counter->current->is_estimate |= !length.is_known;
    }
    return count;
}

static double bytes_of(Counter *counter, const Shape *shape, DType dtype) {
    return element_count(counter, shape) * dtype_bits(dtype) / 8;
}

static void evaluate_scalar(Counter *counter, const Op *op) {
    Known result = {op->code == OP_CONST, op->constant};
    if (op->code == OP_INDEX) result = evaluate(counter, op->sym);
    if (op->code == OP_MAP) {
        Scalar operands[3] = {0};
        result.is_known = true;
        for (int i = 0; i < op->operand_count; i++) {
            Known operand = scalar_of(counter, op->operands[i]);
            result.is_known &= operand.is_known;
            operands[i] = operand.value;
        }
        result.value = scalar_apply(op->map.fn, op_result(op)->dtype,
                                    op->operands[op->operand_count - 1]->dtype, operands);
    }
    counter->scalars[op_result(op)->id] = result;
}

static bool is_private(Value *tensor) {
    const Value *root = tensor_root(tensor);
    return defined_by(root, OP_ALLOC) && enclosing_op(root->op, OP_GRID);
}

// A small tensor of the program's own surely stays in shared memory, or in a CPU's cache.
static bool is_on_chip(Counter *counter, Value *tensor) {
    const Target *target = counter->func->target;
    const Value *root = tensor_root(tensor);
    if (!is_private(tensor) || root->op->message) return false;
    if (target->kind == TARGET_CPU)
        return bytes_of(counter, &root->shape, root->dtype) <= (double)target->l2_bytes / 2;
    int64_t bytes = dtype_bytes(root->dtype);
    for (int axis = 0; axis < root->shape.rank; axis++)
        bytes = saturating_mul(bytes, sym_capacity(root->shape.lengths[axis]));
    return bytes <= target->shared_bytes / 16;
}

static void count_operation(Counter *counter, Op *op, double weight) {
    Traffic *traffic = counter->current;
    if (is_access(op) && op->code != OP_GATHER && !is_on_chip(counter, access_source(op))) {
        double *tally = map_get(&counter->tallies, op);
        if (!tally)
            map_put(counter->func->context, &counter->tallies, op,
                    tally = NEW(counter->func->context, double));
        *tally += weight * bytes_of(counter, &op->access.shape, access_source(op)->dtype);
        Shape rows = op->access.shape;
        rows.rank -= rows.rank > 0;
        traffic->rows += weight * element_count(counter, &rows);
    }
    if (op->code == OP_DOT) {
        double flops = 2 * weight * element_count(counter, &op->operands[0]->shape) *
                       element_count(counter, &(Shape){1, {op_result(op)->shape.lengths[1]}});
        traffic->flops += flops;
        traffic->matrix_flops += flops;
    }
    if (!op->result_count || !dtype_is_float(op_result(op)->dtype)) return;
    if (op->code == OP_REDUCE || op->code == OP_SCAN)
        traffic->flops += weight * element_count(counter, &op->operands[0]->shape);
    if (op->code == OP_MAP && op->map.fn != FN_SELECT && op->map.fn < FN_CONVERT)
        traffic->flops +=
            weight * element_count(counter, &op_result(op)->shape) * (op->map.fn == FN_FMA ? 2 : 1);
}

// Loops

// Whether `value` can change how much is done inside `op`.
static bool steers(Func *func, Op *op, Value *value) {
    ValueSet derived = {.context = func->context};
    set_add(&derived, value);
    OpList ops = collect_ops(func, op_body(op));
    FOR_EACH(item, ops) {
        Op *inner = *item;
        bool is_scalar_step =
            inner->code == OP_INDEX || (inner->code == OP_MAP && is_scalar(op_result(inner)));
        if (is_scalar_step && op_uses_any(func, inner, &derived)) set_add(&derived, op_result(inner));
        if (!is_scalar_step && op_syms_mention_any(inner, &derived)) return true;
        if (inner->code == OP_IF && set_has(&derived, inner->operands[0])) return true;
    }
    return op->code == OP_LOOP && op->loop.can_stop;
}

static void walk_domains(Counter *counter, Op *op, int index, double weight);

// False once the loop has stopped.
static bool walk_iteration(Counter *counter, Op *op, int index, int64_t trip, double weight) {
    const Domain *domain = op->loop.domains[index];
    int64_t stride = domain->step ? (int64_t)evaluate(counter, domain->step).value : domain->size;
    int64_t position =
        wrapping_add((int64_t)evaluate(counter, domain->low).value, wrapping_mul(trip, stride));
    set_scalar(counter, domain->position, position);
    if (domain->length)
        set_scalar(counter, domain->length,
                   min_i64(stride, (int64_t)evaluate(counter, domain->high).value - position));
    walk_domains(counter, op, index + 1, weight);
    if (op->code != OP_LOOP || !op->loop.can_stop) return true;
    Known stops = scalar_of(counter, block_yield(op_body(op))->operands[op->result_count]);
    return !(stops.is_known && stops.value);
}

static void walk_domains(Counter *counter, Op *op, int index, double weight) {
    if (index == op->loop.domain_count) {
        if (op->code == OP_GRID) counter->current->blocks += weight;
        walk(counter, op_body(op), weight);
        return;
    }
    const Domain *domain = op->loop.domains[index];
    Known known = evaluate(counter, domain_trips(domain));
    int64_t trips = (int64_t)known.value;
    if (!known.is_known) {
        counter->report.total.is_estimate = true;
        counter->scalars[domain->position->id].is_known = false;
        if (domain->length) set_scalar(counter, domain->length, domain->size);
        walk_domains(counter, op, index + 1, weight);
        return;
    }
    // The last iteration is walked apart, since its tile may be short.
    int64_t most = counter->samples,
            samples = min_i64(trips - 1, steers(counter->func, op, domain->position) ? most : 1);
    counter->samples = (int)max_i64(most / max_i64(samples, 1), 64);
    bool runs = trips > 0;
    for (int64_t i = 0; i < samples && runs; i++) {
        double share = (double)(trips - 1) / (double)samples;
        runs = walk_iteration(counter, op, index, (int64_t)(((double)i + 0.5) * share), weight * share);
    }
    if (runs) walk_iteration(counter, op, index, trips - 1, weight);
    counter->samples = (int)most;
}

static void settle_accesses(Counter *counter, Op *grid, double launches) {
    OpList ops = collect_ops(counter->func, op_body(grid));
    FOR_EACH(item, ops) {
        const Op *op = *item;
        const double *tally = map_get(&counter->tallies, op);
        if (!tally) continue;
        Value *tensor = access_source(op);
        double size =
            is_private(tensor) ? *tally : launches * bytes_of(counter, &tensor->shape, tensor->dtype);
        double moved = *tally < size ? *tally : size;
        bool is_atomic = op->code == OP_ATOMIC;
        if (op->code == OP_LOAD || (is_atomic && op->access.atomic != ATOMIC_STORE))
            counter->current->bytes_read += moved;
        if (op_writes_tensor(op, tensor)) counter->current->bytes_written += moved;
        counter->current->bytes_requested += *tally;
    }
}

static void walk_grid(Counter *counter, Op *grid, double weight) {
    int place = 0;
    while (counter->grids.items[place] != grid) place++;
    counter->current = &counter->report.grids[place];
    counter->tallies = (Map){0};
    double blocks = counter->current->blocks;
    walk_domains(counter, grid, 0, weight);
    if (counter->current->blocks > blocks) counter->current->launches += weight;
    settle_accesses(counter, grid, weight);
    counter->current = NULL;
}

static void walk(Counter *counter, Block *block, double weight) {
    FOR_EACH_OP(op, block) {
        if (op->code == OP_GRID) walk_grid(counter, op, weight);
        if (op->code == OP_LOOP) walk_domains(counter, op, 0, weight);
        for (int i = 0; i < 2 && op->code == OP_IF; i++) {
            Known condition = scalar_of(counter, op->operands[0]);
            counter->report.total.is_estimate |= !condition.is_known;
            if (!condition.is_known || condition.value != (Scalar)i) walk(counter, op->blocks[i], weight);
        }
        if (op->result_count == 1 && is_scalar(op_result(op))) evaluate_scalar(counter, op);
        if (counter->current) count_operation(counter, op, weight);
    }
}

// The workspace

static bool touches(Func *func, Op *op, const Value *tensor) {
    ValueList captured = captured_values(func, op);
    FOR_EACH(value, captured)
        if (is_tensor(*value) && tensor_root(*value) == tensor) return true;
    return false;
}

// A tensor is live from the first launch that takes it to the last, and through all of a loop that does.
static bool is_live_at(const Counter *counter, const Value *tensor, int place) {
    bool before = false, after = false;
    for (int i = 0; i < counter->grids.count; i++) {
        bool is_used = touches(counter->func, counter->grids.items[i], tensor);
        before |= is_used && i <= place;
        after |= is_used && i >= place;
    }
    Op *loop = enclosing_op(counter->grids.items[place], OP_LOOP);
    return (before && after) || (loop && touches(counter->func, loop, tensor));
}

static double peak_workspace(Counter *counter) {
    OpList ops = collect_ops(counter->func, counter->func->body);
    double peak = 0;
    for (int place = 0; place < counter->grids.count; place++) {
        double live = 0;
        FOR_EACH(op, ops)
            if ((*op)->code == OP_ALLOC && !is_private(op_result(*op)) &&
                is_live_at(counter, op_result(*op), place))
                live += bytes_of(counter, &op_result(*op)->shape, op_result(*op)->dtype);
        if (live > peak) peak = live;
    }
    return peak;
}

TrafficReport count_traffic(Func *func) {
    enum { SAMPLES = 4096 };
    Counter counter = {.func = func, .grids = collect_grids(func), .samples = SAMPLES};
    counter.scalars = NEW_ARRAY(func->context, Known, func->value_count);
    counter.report.grids = NEW_ARRAY(func->context, Traffic, counter.grids.count + 1);
    walk(&counter, func->body, 1);
    Traffic *total = &counter.report.total;
    for (const Traffic *grid = counter.report.grids; grid < counter.report.grids + counter.grids.count;
         grid++) {
        total->launches += grid->launches;
        total->blocks += grid->blocks;
        total->bytes_read += grid->bytes_read;
        total->bytes_written += grid->bytes_written;
        total->bytes_requested += grid->bytes_requested;
        total->rows += grid->rows;
        total->flops += grid->flops;
        total->matrix_flops += grid->matrix_flops;
        total->is_estimate |= grid->is_estimate;
    }
    counter.report.workspace_bytes = peak_workspace(&counter);
    return counter.report;
}
