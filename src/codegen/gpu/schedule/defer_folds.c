// Takes the exchange between threads out of a loop that accumulates a reduction.
//
// In the loop each thread folds only its own registers, into a tile that has one place for each thread along
// the axis. That tile is reduced once, after the loop. The running value may be rescaled on each trip, as a
// softmax's sum is, since every thread's part can be rescaled alike.
#include "codegen/gpu/schedule/schedule.h"

typedef struct Accumulation {
    Op *reduce, *remap, *update; // the remap may be NULL
    Value *carried;
} Accumulation;

static Op *only_user(const Value *value, const int *uses) {
    for (Op *op = value->op->next; op && uses[value->id] == 1; op = op->next)
        for (int i = 0; i < op->operand_count; i++)
            if (op->operands[i] == value) return op;
    return NULL;
}

static bool find_accumulation(Func *func, Op *reduce, const int *uses, Accumulation *found) {
    if (reduce->code != OP_REDUCE || reduce->block_count) return false;
    Op *user = only_user(op_result(reduce), uses), *remap = user && user->code == OP_REMAP ? user : NULL;
    Value *part = op_result(remap ? remap : reduce);
    Op *update = remap ? only_user(part, uses) : user;
    if (!update || update->code != OP_MAP || uses[op_result(update)->id] != 1 ||
        !shape_identical(&part->shape, &op_result(update)->shape))
        return false;
    bool rescales = update->map.fn == FN_FMA && reduce->fold.combine == COMBINE_SUM &&
                    update->operands[2] == part && !remap && !func->options->strict;
    if (!rescales && update->map.fn != combine_fn(reduce->fold.combine)) return false;
    for (int i = 0; i < 2; i++) {
        Value *carried = update->operands[i];
        if (carried->origin != ORIGIN_ARGUMENT || carried->block != reduce->parent || uses[carried->id] != 1)
            continue;
        if (block_yield(reduce->parent)->operands[carried->index] != op_result(update)) continue;
        *found = (Accumulation){reduce, remap, update, carried};
        return !carried->layout || (layout_matches(carried->layout, part->layout) &&
                                    layout_matches(carried->layout, op_result(update)->layout));
    }
    return false;
}

// The operand's layout, with the threads along `axes` numbered consecutively and no registers along them.
static const Layout *layout_of_parts(Context *context, const Layout *whole, unsigned axes) {
    Layout layout = *layout_drop(context, whole, axes);
    for (int i = 0; i < whole->thread_digit_count; i++) {
        const Digit *digit = &whole->threads[i];
        if (digit->axis == REPLICATED || !(axes >> digit->axis & 1)) continue;
        layout.threads[i] = (Digit){digit->axis, digit->count, layout_coverage(&layout, digit->axis)};
    }
    return layout_finish(context, &layout);
}

static Value *build_like(Builder *b, Fn fn, Value *const *operands, const Value *model) {
    Op *op = build_op(b, OP_MAP, fn_arity(fn), operands);
    op->map.fn = fn;
    op_add_result(b->func, op, model->dtype, model->shape)->layout = model->layout;
    return op_result(op);
}

static Value *carry_parts(Func *func, Op *loop, const Accumulation *a, Value *parts) {
    Builder before = builder_before(func, loop), inside = builder_after(func, a->update);
    Value *start = build_broadcast(
        &before, build_const(&before, parts->dtype, combine_identity(a->reduce->fold.combine, parts->dtype)),
        parts->shape);
    Value *so_far = loop_add_carried(func, loop, start), *final = loop->results[loop->result_count - 1],
          *next;
    start->layout = so_far->layout = final->layout = parts->layout;
    Op *yield = block_yield(op_body(loop));
    if (a->update->map.fn == FN_FMA) {
        Value *scale = a->update->operands[a->update->operands[0] == a->carried];
        next = build_like(&inside, FN_FMA, (Value *[]){so_far, scale, parts}, parts);
        yield->operands[a->carried->index] =
            build_like(&inside, FN_MUL, (Value *[]){a->carried, scale}, a->carried);
    } else {
        next = build_like(&inside, a->update->map.fn, (Value *[]){so_far, parts}, parts);
        yield->operands[a->carried->index] = a->carried;
    }
    op_add_operand(func, yield, next);
    return final;
}

static void defer(Schedule *s, Op *loop, const Accumulation *a) {
    Func *func = s->func;
    Value *whole = a->reduce->operands[0], *total = loop->results[a->carried->index];
    const Layout *layout = layout_of_parts(s->context, whole->layout, a->reduce->fold.axes);
    Shape shape = op_result(a->reduce)->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (a->reduce->fold.axes >> axis & 1)
            shape.lengths[axis] = sym_int(func, layout_coverage(layout, axis));
    if (shape_identical(&shape, &op_result(a->reduce)->shape)) return;
    Builder inside = builder_before(func, a->reduce), after = builder_after(func, loop);
    Value *parts =
        op_add_result(func, build_step(&inside, &step_own_fold, a->reduce, 1, &whole), whole->dtype, shape);
    parts->layout = layout;

    Mapping mapping = {.func = func};
    mapping_set(&mapping, whole, carry_parts(func, loop, a, parts));
    Op *last = clone_op(&after, a->reduce, &mapping);
    if (a->remap) last = clone_op(&after, a->remap, &mapping);
    Value *sum =
        build_like(&after, combine_fn(a->reduce->fold.combine), (Value *[]){total, op_result(last)}, total);
    replace_uses(func, total, sum);
    sum->op->operands[0] = total;
}

void defer_folds(Schedule *s) {
    OpList ops = collect_ops(s->func, op_body(s->grid));
    FOR_EACH(item, ops) {
        Op *loop = op_parent(*item);
        if ((*item)->code != OP_REDUCE || loop->code != OP_LOOP || loop->loop.can_stop) continue;
        Accumulation accumulation;
        if (find_accumulation(s->func, *item, count_uses(s->func, op_body(loop)), &accumulation))
            defer(s, loop, &accumulation);
    }
}
