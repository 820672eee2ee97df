#include "codegen/gpu/schedule/schedule.h"

#include "passes/split_loops.h"

#include <string.h>

void note(Schedule *s, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text = context_vformat(s->context, format, arguments);
    va_end(arguments);
    FOR_EACH(known, s->kernel->notes)
        if (strcmp(*known, text) == 0) return;
    PUSH(s->context, s->kernel->notes, text);
}

int64_t element_capacity(const Shape *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (__builtin_mul_overflow(count, sym_capacity(shape->lengths[axis]), &count)) return INT64_MAX;
    return count;
}

Op *add_role(Schedule *s, Role role) {
    Builder b = builder_before(s->func, block_yield(op_body(s->grid)));
    Op *op = build_step(&b, &step_role, context_copy(s->context, &role, sizeof role), 0, NULL);
    Builder inside = builder_in(&b, op_add_block(s->func, op));
    build_yield(&inside, 0, NULL);
    s->total_threads += role.threads / (is_spread(s) ? s->cluster : 1);
    return op;
}

static void move_into_role(Schedule *s) {
    Op *role = add_role(s, (Role){.name = "compute", .threads = s->threads});
    FOR_EACH_OP(op, op_body(s->grid)) {
        if (op == role) break;
        op_remove(op);
        op_insert(op, op_body(role), block_yield(op_body(role)));
    }
}

static void clean(Schedule *s) { remove_dead_code(s->func, op_body(s->grid)); }

static bool try_schedule(Schedule *s) {
    const Vendor *vendor = s->vendor;
    if (vendor->split_inner_loop) vendor->split_inner_loop(s);
    split_loops(s->func, s->grid, SPLIT_FOR_FOLDS);
    clean(s);
    plan_products(s);
    privatise_additions(s);
    interleave_stores(s);
    if (vendor->narrow_arithmetic) vendor->narrow_arithmetic(s);
    lower_accesses(s);
    move_into_role(s);
    clean(s);
    if (vendor->prefetch_factors && s->ambition <= AMBITION_LEAN) vendor->prefetch_factors(s);
    stage_factors(s);
    if (vendor->split_roles) vendor->split_roles(s);
    clean(s);
    FOR_EACH_OP(role, op_body(s->grid))
        if (is_step(role, &step_role)) assign_layouts(s, role);
    mask_edges(s);
    clean(s);
    defer_folds(s);
    clean(s);
    add_fold_buffers(s);
    if (vendor->refine) vendor->refine(s);
    if (!allocate_buffers(s)) return false;
    plan_walk(s);
    FOR_EACH_OP(role, op_body(s->grid))
        if (is_step(role, &step_role) && !role_of(role)->is_helper) insert_barriers(s, role);
    if (vendor->review) vendor->review(s);
    return true;
}

Schedule *schedule_for_gpu(const Vendor *vendor, Func *func, Program *program, Kernel *kernel) {
    assume_common_case(func, kernel->grid);
    for (Ambition ambition = AMBITION_FULL; ambition <= AMBITION_SPILL; ambition++) {
        Schedule *s = NEW(func->context, Schedule);
        Builder b = builder_after(func, kernel->grid);
        *s = (Schedule){func,
                        func->context,
                        vendor,
                        program,
                        kernel,
                        clone_op(&b, kernel->grid, &(Mapping){.func = func}),
                        hints_merge(func->options->hints, kernel->grid->loop.hints),
                        ambition,
                        .lanes = func->target->lanes,
                        .cluster = 1,
                        .walk.paired = -1};
        kernel->notes.count = kernel->misses.count = 0;
        bool fits = try_schedule(s);
        if (fits && func->options->verify) verify_schedule(s);
        op_remove(s->grid);
        if (fits && ambition != AMBITION_FULL)
            add_miss(s->context, &kernel->misses, kernel->grid->location,
                     "the tiles leave no room in shared memory to load ahead", "use smaller tiles");
        if (fits) return s;
    }
    internal_error(func->context, "no schedule fits in shared memory");
}
