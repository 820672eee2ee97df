// Inserts a barrier wherever threads could otherwise see one iteration's memory effects out of order.
//
// It tracks the reads and writes since the last barrier, of buffers by their bytes and of tensors by name.
#include "codegen/gpu/schedule/schedule.h"

typedef struct Touch {
    Value *tensor;
    const Op *op;
    bool writes;
    const Op *loop; // the outermost one whose later trip is now running, or NULL
} Touch;

typedef VEC(Touch) Touches;

typedef struct Analysis {
    Schedule *s;
    Touches pending;
} Analysis;

static bool overlap(Value *a, Value *b) {
    const Buffer *x = buffer_of(a), *y = buffer_of(b);
    if (!x || !y) return tensor_root(a) == tensor_root(b);
    if (x == y || x->is_slot || y->is_slot || x->in_scratch || y->in_scratch) return x == y;
    return x->offset < y->offset + y->bytes && y->offset < x->offset + x->bytes;
}

// Whether trips of `loop` touch either the very same box or boxes that lie apart.
static bool trips_keep_apart(Func *func, const Op *op, const Op *loop, Sym *const *start,
                             const int *tensor_axis) {
    const Shape *shape = &op_result(op)->shape;
    const Domain *domain = loop->loop.domain_count == 1 ? loop->loop.domains[0] : NULL;
    bool moves = false;
    for (int i = 0; i < access_source(op)->shape.rank; i++) {
        if (!sym_varies_in(start[i], loop)) continue;
        moves = true;
        if (!domain || sym_varies_in(sym_sub(start[i], sym_value(func, domain->position)), loop)) continue;
        Sym *length = sym_int(func, 1);
        for (int axis = 0; axis < shape->rank; axis++)
            if (tensor_axis[axis] == i) length = shape->lengths[axis];
        if (prove_le(length, domain->step ? sym_int(func, 1) : sym_int(func, domain->size))) return true;
    }
    return !moves;
}

// Whether each element is touched by one and the same thread both times.
static bool stays_in_thread(Func *func, const Touch *earlier, const Op *op) {
    const Op *other = earlier->op;
    if (!has_access(op) || !has_access(other) || access_source(op) != access_source(other)) return false;
    const Layout *layout = op_result(op)->layout;
    if (!layout_matches(layout, op_result(other)->layout)) return false;
    if (layout_is_replicated(layout) && (is_step(op, &step_load) || is_step(other, &step_load))) return false;
    Sym *start[MAX_RANK];
    int tensor_axis[MAX_RANK];
    if (!access_as_box(func, op, start, tensor_axis)) return false;
    for (int i = 0; i < access_source(op)->shape.rank; i++)
        if (access_of(other)->index_operand[i] || op->machine.syms[i] != other->machine.syms[i]) return false;
    if (!earlier->loop) return true;
    // A loop inside that one may have moved the box too.
    for (const Op *loop = op_parent(other); loop != earlier->loop; loop = op_parent(loop))
        if (loop->code == OP_LOOP && !trips_keep_apart(func, op, loop, start, tensor_axis)) return false;
    return trips_keep_apart(func, op, earlier->loop, start, tensor_axis);
}

// Whether their indices along some axis can never be equal, as in stores that are written out row by row.
static bool lie_apart(const Op *a, const Op *b) {
    if (!has_access(a) || !has_access(b) || access_source(a) != access_source(b)) return false;
    for (int axis = 0; axis < access_source(a)->shape.rank; axis++) {
        if (access_of(a)->index_operand[axis] || access_of(b)->index_operand[axis]) continue;
        Interval x = sym_interval(a->machine.syms[axis]), y = sym_interval(b->machine.syms[axis]);
        if (x.low > INT64_MIN && y.low > INT64_MIN && x.high < INT64_MAX && y.high < INT64_MAX &&
            (x.high < y.low || y.high < x.low))
            return true;
    }
    return false;
}

static bool has_async_readers(const Analysis *a) {
    FOR_EACH(touch, a->pending)
        if (touch->writes && buffer_of(touch->tensor) && buffer_of(touch->tensor)->read_async) return true;
    return false;
}

static bool is_barrier(const Op *op) {
    return is_step(op, &step_barrier) || is_step(op, &step_async_barrier);
}

static void barrier_before(Analysis *a, Op *op) {
    Op *barrier = is_barrier(op) ? op : op->previous;
    if (!is_barrier(barrier)) {
        Builder b = builder_before(a->s->func, op);
        barrier = build_step(&b, &step_barrier, NULL, 0, NULL);
    }
    if (has_async_readers(a)) barrier->machine.info = &step_async_barrier.info;
    a->pending = (Touches){0};
}

static void record(Analysis *a, Touch touch) {
    FOR_EACH(known, a->pending)
        if (known->op == touch.op && known->tensor == touch.tensor && known->loop == touch.loop) return;
    PUSH(a->s->context, a->pending, touch);
}

static bool needs_barrier(const Analysis *a, const Op *op, Value *tensor, bool writes) {
    FOR_EACH(touch, a->pending)
        if ((writes || touch->writes) && overlap(touch->tensor, tensor) && !lie_apart(touch->op, op) &&
            !stays_in_thread(a->s->func, touch, op))
            return true;
    return false;
}

static void visit_memory_op(Analysis *a, Op *op) {
    bool is_fold = op->code == OP_REDUCE || op->code == OP_SCAN;
    bool writes = is_fold || op->code == OP_SORT || is_step(op, &step_store) || is_step(op, &step_atomic);
    bool is_ordered = is_step(op, &step_atomic) && access_of(op)->ordered;
    if (has_access(op) && access_of(op)->is_read_only && !is_ordered) return;
    for (int i = 0; i < op->operand_count; i++) {
        Value *tensor = op->operands[i];
        if (!is_tensor(tensor) || (buffer_of(tensor) && buffer_of(tensor)->is_exclusive)) continue;
        // A fold's own barrier has no proxy fence.
        if (is_ordered || needs_barrier(a, op, tensor, writes) || (is_fold && has_async_readers(a)))
            barrier_before(a, op);
    }
    for (int i = 0; i < op->operand_count; i++) {
        Value *tensor = op->operands[i];
        if (!is_tensor(tensor) || (buffer_of(tensor) && buffer_of(tensor)->is_exclusive)) continue;
        // A fold writes its buffer, has a barrier of its own, and then reads.
        if (is_fold && !is_spread(a->s)) a->pending = (Touches){0};
        record(a, (Touch){tensor, op, writes && !is_fold, NULL});
    }
    // What its one thread acquired passes to the others.
    if (is_ordered) barrier_before(a, op->next);
}

static void visit_block(Analysis *a, Block *block);

static Touches copy_touches(Context *context, Touches touches) {
    touches.items = context_copy(context, touches.items, (size_t)touches.count * sizeof(Touch));
    touches.capacity = touches.count;
    return touches;
}

// Visits the body again with what its last trip left pending, until that is nothing new.
static void visit_loop(Analysis *a, Block *body, const Op *loop) {
    Touches entry = copy_touches(a->s->context, a->pending);
    for (;;) {
        visit_block(a, body);
        Touches left = a->pending;
        a->pending = copy_touches(a->s->context, entry);
        FOR_EACH(touch, left) {
            // Other iterations of the grid share only the block's buffers with this one.
            if (loop->code == OP_GRID && !buffer_of(touch->tensor)) continue;
            record(a,
                   (Touch){touch->tensor, touch->op, touch->writes,
                           op_is_inside(touch->op, loop) && !(touch->loop && op_is_inside(loop, touch->loop))
                               ? loop
                               : touch->loop});
        }
        if (a->pending.count == entry.count) return;
        entry = copy_touches(a->s->context, a->pending);
    }
}

static void visit_block(Analysis *a, Block *block) {
    FOR_EACH_OP(op, block) {
        if (is_barrier(op)) {
            barrier_before(a, op);
        } else if (op->code == OP_LOOP) {
            visit_loop(a, op_body(op), op);
        } else if (op->code == OP_IF) {
            Touches entry = copy_touches(a->s->context, a->pending);
            visit_block(a, op->blocks[0]);
            Touches first = a->pending;
            a->pending = entry;
            visit_block(a, op->blocks[1]);
            FOR_EACH(touch, first) record(a, *touch);
        } else {
            visit_memory_op(a, op);
        }
    }
}

void insert_barriers(Schedule *s, Op *role) {
    Analysis a = {.s = s};
    if (s->walk.loops)
        visit_loop(&a, op_body(role), s->grid);
    else
        visit_block(&a, op_body(role));
}
