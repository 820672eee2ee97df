// Finds the loads whose data nothing in the program will want again. The caches give those lines up first, so
// a reduction does not wait for earlier results to be written back.
#include "codegen/gpu/schedule/schedule.h"
#include "passes/analysis.h"

static bool steps_with(const Schedule *s, const Op *step, const Domain *domain) {
    if (sym_interval(domain_trips(domain)).high <= 1) return true;
    for (int axis = 0; axis < access_source(step)->shape.rank; axis++)
        if (sym_mentions_value(step->machine.syms[axis], domain->position)) return true;
    // A loop over one part of a reduction starts where the part does.
    for (const Op *loop = op_parent(step); loop != s->grid && loop != domain->op; loop = op_parent(loop))
        if (loop->code == OP_LOOP && loop->loop.domain_count &&
            sym_mentions_value(loop->loop.domains[0]->low, domain->position))
            return true;
    return false;
}

// Elsewhere the hint cost an H100 about 2%: beside large stores, far beyond the size of L2, and where
// neighbouring iterations share lines.
static bool gains_from_hint(const Schedule *s, const Op *step) {
    const Access *access = access_of(step);
    Value *tensor = access_source(step);
    OpList ops = collect_ops(s->func, op_body(s->kernel->grid));
    FOR_EACH(op, ops) {
        bool writes = (*op)->code == OP_STORE || (*op)->code == OP_ATOMIC;
        if ((*op)->code == OP_DOT || (writes && 8 * element_capacity(&(*op)->access.shape) >
                                                    element_capacity(&op_result(step)->shape)))
            return false;
    }
    for (int i = 0; i < s->grid->loop.domain_count && access->width == 1; i++) {
        const Value *length = s->grid->loop.domains[i]->length;
        if (access->inner_axis < 0 ||
            (length && sym_mentions_value(op_result(step)->shape.lengths[access->inner_axis], length)))
            return false;
    }
    return assume_at_most(shape_size(s->func, &tensor->shape),
                          8 * s->func->target->l2_bytes / dtype_bytes(tensor->dtype));
}

// Two loads side by side, as of a gate and its values, count as one pass.
static bool is_last_pass(const Schedule *s, Value *tensor) {
    OpList ops = collect_ops(s->func, s->func->body);
    const Op *first = NULL;
    int count = 0;
    bool has_begun = false;
    FOR_EACH(item, ops) {
        const Op *op = *item;
        has_begun |= op == s->kernel->grid;
        if (!has_begun || op_is_inside(op, s->grid)) continue;
        if (op->code != OP_LOAD || tensor_root(access_source(op)) != tensor || is_scattered(s->func, op))
            continue;
        if (!first) first = op;
        if (op->parent != first->parent || ++count > 2) return false;
    }
    return true;
}

bool is_read_once(const Schedule *s, const Op *step) {
    Value *tensor = tensor_root(access_source(step));
    if (s->func->target->kind != TARGET_CUDA || !is_step(step, &step_load) ||
        !tensor_is_read_only(s->func, tensor) || step->operand_count > ACCESS_FIRST_INDEX ||
        enclosing_op(s->grid, OP_LOOP) || element_capacity(&op_result(step)->shape) < 4 * (int64_t)s->threads)
        return false;
    for (const Op *outer = op_parent(step); outer; outer = op_parent(outer)) {
        if (outer->code == OP_LOOP && !outer->loop.domain_count) return false;
        for (int i = 0; (outer->code == OP_LOOP || outer == s->grid) && i < outer->loop.domain_count; i++)
            if (!steps_with(s, step, outer->loop.domains[i])) return false;
    }
    return is_last_pass(s, tensor) && gains_from_hint(s, step);
}
