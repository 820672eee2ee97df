// How many threads share a kernel's largest tile. The figures were fitted on an H100.
#include "codegen/gpu/schedule/schedule.h"
#include "support/integers.h"

enum { MANY_LOADS = 8, FEW_THREADS = 128 };

static bool is_large(const Op *op, int64_t elements) {
    return is_access(op) && op->code != OP_GATHER && 4 * element_capacity(&op->access.shape) > elements;
}

// Each of a thread's loads waits in a register of its own, so a thread cannot have many in flight. But small
// loads, such as a filter's weights, are repeated by every thread. A narrow access counts as many.
static int weight_of_accesses(Func *func, OpList ops, int64_t elements) {
    int surplus = 0;
    bool is_narrow = false;
    FOR_EACH(item, ops) {
        Op *op = *item;
        if (op->code == OP_REDUCE || op->code == OP_SCAN || op->code == OP_DOT) return 0;
        if (op->code == OP_LOAD) surplus += is_large(op, elements) ? 1 : -1;
        if (is_large(op, elements))
            is_narrow |= !has_rows_of(access_source(op), 16) || is_scattered(func, op);
    }
    return is_narrow && surplus < MANY_LOADS ? MANY_LOADS : surplus;
}

// Threads that meet in every trip of a loop, or over many columns, pay for each warp that takes part. A loop
// that also stores tiles keeps too many at once for fewer threads, unless it only scans.
static bool has_costly_meetings(const Schedule *s, OpList ops, int64_t elements) {
    int folds = 0;
    const Block *body = NULL;
    bool stores = false, scans_columns = false;
    FOR_EACH(item, ops) {
        const Op *op = *item;
        if (op->code == OP_DOT) return false;
        if (!is_in_loop(s, op)) continue;
        stores |= op->code == OP_STORE && is_large(op, elements);
        scans_columns |=
            op->code == OP_SCAN && !op->block_count && op->fold.axes == 1 && op_result(op)->shape.rank > 1;
        // A loop may have been split in two.
        if (op->code == OP_REDUCE && !body) body = op->parent;
        if (op->code == OP_REDUCE && op->parent == body)
            folds += op->result_count + (element_capacity(&op_result(op)->shape) >= 32);
    }
    return scans_columns || (folds > 1 && !stores);
}

int64_t threads_for_tile(Schedule *s, OpList ops, int64_t elements) {
    // Small tiles get 8 elements for each thread, and large ones up to 64.
    int64_t threads = elements / (elements <= 1024 ? 8 : elements <= 4096 ? 16 : elements <= 16384 ? 32 : 64);
    int loads = elements <= 4096 ? weight_of_accesses(s->func, ops, elements) : 0;
    if (loads >= MANY_LOADS) {
        threads = elements / 8;
        // Left to itself, ptxas keeps so large a block to 32 registers, and waits for each load in turn.
        if (threads == 512 && loads >= 3 * MANY_LOADS && !is_long_program(&ops) && !s->hints.occupancy &&
            s->func->target->kind == TARGET_CUDA)
            s->hints.occupancy = 2;
    }
    if (elements <= 8192 && has_costly_meetings(s, ops, elements)) threads = min_i64(threads, FEW_THREADS);
    // A sorting network is written out for each of a thread's elements.
    FOR_EACH(op, ops)
        if ((*op)->code == OP_SORT) threads = elements / 8;
    // A long program tends to hold many tiles at once, and has work enough for a thread in each element.
    return is_long_program(&ops) ? max_i64(threads, min_i64(elements, 256)) : threads;
}
