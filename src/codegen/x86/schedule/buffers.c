// Lays out buffers and gives them places in scratch.
//
// Tiles that a loop or a branch passes on share one place wherever their lifetimes allow, so that `acc +=
// ...` updates in place and copies nothing. Buffers that are never live together then reuse the same bytes.
#include "codegen/x86/schedule/schedule.h"

#include <limits.h>
#include <string.h>

// Rows a multiple of this apart fall in few cache sets.
enum { ALIASING_BYTES = 1024, OVERREAD_BYTES = MAX_LANES * 8 };

Buffer *add_buffer(Schedule *schedule, Value *value, int inner, int transposed_from) {
    Buffer *buffer = NEW(schedule->func->context, Buffer);
    *buffer = (Buffer){.value = value, .inner = inner, .group = 1};
    int64_t size = 1, bytes = dtype_bytes(value->dtype);
    if (inner != NO_AXIS) {
        buffer->strides[inner] = 1;
        size = round_up(capacity_of(value, inner), schedule->lanes);
        if (size * bytes % ALIASING_BYTES == 0) size += CACHE_LINE / bytes;
    }
    for (int axis = value->shape.rank - 1; axis >= 0; axis--) {
        if (axis == inner) continue;
        buffer->strides[axis] = size;
        size *= round_up(capacity_of(value, axis), axis == transposed_from ? schedule->lanes : 1);
        if (size > (int64_t)1 << 32) internal_error(schedule->func->context, "a tile has no capacity");
    }
    buffer->bytes = round_up(size * bytes, CACHE_LINE);
    Plan *plan = plan_of(schedule, value);
    plan->buffer = buffer;
    plan->good_axes = ~plan->long_axes | (inner == NO_AXIS ? 0 : 1u << inner);

    plan->cost = 1;
    if (!defined_by(value, OP_ARRAY)) PUSH(schedule->func->context, schedule->buffers, buffer);
    return buffer;
}

void pack_buffer(Buffer *buffer, int panel, int group, int lanes) {
    int64_t bytes = dtype_bytes(buffer->value->dtype);
    buffer->panel = panel;
    buffer->group = group;
    buffer->strides[0] = panel;
    buffer->strides[1] = group;
    buffer->panel_stride =
        round_up(capacity_of(buffer->value, 0), (int64_t)lanes * group) * panel + CACHE_LINE / bytes;
    buffer->bytes = ceil_div(capacity_of(buffer->value, 1), panel) * buffer->panel_stride * bytes;
}

void resize_rows(Buffer *buffer, int64_t count, int length_multiple) {
    int64_t bytes = dtype_bytes(buffer->value->dtype);
    buffer->strides[0] = round_up(capacity_of(buffer->value, 1), length_multiple);
    if (buffer->strides[0] * bytes % ALIASING_BYTES == 0) buffer->strides[0] += CACHE_LINE / bytes;
    buffer->bytes = count * buffer->strides[0] * bytes;
}

// Lifetimes. A buffer's first is that of its own value.

typedef struct Reading {
    Schedule *schedule;
    Op *root;
} Reading;

static int write_time(Schedule *schedule, Op *op) { return 2 * step_of(schedule, op)->time + 1; }
static Op *last_yield(const Op *op) { return block_yield(op->blocks[op->block_count - 1]); }
static bool passes_tiles(const Op *op) { return op->code == OP_LOOP || op->code == OP_IF; }

static void add_lifetime(Schedule *schedule, Buffer *buffer, int time, const Value *content) {
    PUSH(schedule->func->context, buffer->lifetimes, (Lifetime){time, time, content});
}

static int birth_of(Schedule *schedule, Value *value) {
    if (value->origin == ORIGIN_ARGUMENT) return write_time(schedule, value->block->parent) + 1;
    if (passes_tiles(value->op)) return write_time(schedule, last_yield(value->op)) + 1;
    Op *host = plan_of(schedule, value)->host;
    return write_time(schedule, host ? host : value->op);
}

void deepen_buffer(Schedule *schedule, Buffer *buffer, int64_t depth, Op *loop) {
    int64_t *stride = buffer->panel ? &buffer->panel_stride : &buffer->strides[0];
    int64_t bytes = dtype_bytes(buffer->value->dtype), count = buffer->bytes / (*stride * bytes);
    *stride += depth * max_i64(buffer->panel, 1);
    if (*stride * bytes % ALIASING_BYTES == 0) *stride += CACHE_LINE / bytes;
    buffer->bytes = round_up(count * *stride * bytes, CACHE_LINE);
    buffer->lifetimes.items[0].begin = write_time(schedule, loop);
    buffer->lifetimes.items[0].end = write_time(schedule, last_yield(loop));
}

static bool can_write_in_place(Schedule *schedule, Op *root) {
    const Step *step = step_of(schedule, root);
    if (step->guests.count || root->code == OP_REDUCE || !root->result_count || !is_tile(op_result(root)))
        return false;
    return plan_of(schedule, op_result(root))->buffer->inner == step->axis;
}

static void note_read(Value *stored, bool is_pointwise, void *data) {
    const Reading *reading = data;
    Schedule *schedule = reading->schedule;
    Buffer *buffer = plan_of(schedule, stored)->buffer;
    if (!buffer->lifetimes.count) return;
    int until =
        write_time(schedule, reading->root) - (is_pointwise && can_write_in_place(schedule, reading->root));
    for (Op *loop = enclosing_op(reading->root, OP_LOOP);
         loop && op_is_inside(loop, schedule->grid) && !value_is_inside(stored, loop);
         loop = enclosing_op(loop, OP_LOOP))
        until = write_time(schedule, last_yield(loop));
    // A read in the second block of a branch does not keep the value alive through the first.
    Op *branch = enclosing_op(reading->root, OP_IF);
    if (branch && op_is_inside(branch, schedule->grid) && !value_is_inside(stored, branch)) {
        int second = write_time(schedule, block_yield(branch->blocks[0])) + 1;
        if (write_time(schedule, reading->root) > second &&
            until <= write_time(schedule, last_yield(branch))) {
            PUSH(schedule->func->context, buffer->lifetimes, (Lifetime){second, until, stored});
            until = write_time(schedule, branch);
        }
    }
    Lifetime *own = &buffer->lifetimes.items[0];
    if (until > own->end) own->end = until;
}

// Sharing

static bool has_same_layout(const Buffer *a, const Buffer *b) {
    return a->inner == b->inner && !a->panel && !b->panel && !a->depth_unit && !b->depth_unit &&
           memcmp(a->strides, b->strides, sizeof a->strides) == 0;
}

static bool interfere(Buffer *a, Buffer *b) {
    FOR_EACH(x, a->lifetimes)
        FOR_EACH(y, b->lifetimes)
            if (x->content != y->content && x->begin <= y->end && y->begin <= x->end) return true;
    return false;
}

static void merge(Context *context, Buffer *owner, Buffer *joining) {
    joining->owner = owner;
    owner->bytes = max_i64(owner->bytes, joining->bytes);
    FOR_EACH(lifetime, joining->lifetimes) PUSH(context, owner->lifetimes, *lifetime);
}

static void try_to_share(Schedule *schedule, Value *source, Buffer *target) {
    Buffer *buffer = plan_of(schedule, source)->buffer;
    if (!buffer || defined_by(source, OP_ARRAY) || !has_same_layout(buffer, target)) return;
    buffer = owner_of(buffer), target = owner_of(target);
    if (buffer != target && !interfere(buffer, target)) merge(schedule->func->context, target, buffer);
}

static void reserve_copy(Schedule *schedule, Op *op, Value *source, Buffer *target) {
    add_lifetime(schedule, target, write_time(schedule, op), source);
}

// Visits each copy into a loop's or a branch's buffers, innermost first.
static void visit_copies(Schedule *schedule, OpList ops, bool reserves) {
    for (int k = ops.count - 1; k >= 0; k--) {
        Op *op = ops.items[k], *control = op->code == OP_YIELD ? op_parent(op) : op;
        if (!passes_tiles(control) || op->code == OP_IF) continue;
        for (int i = 0; i < control->result_count; i++) {
            Buffer *target = plan_of(schedule, control->results[i])->buffer;
            if (target && reserves)
                reserve_copy(schedule, op, op->operands[i], target);
            else if (target)
                try_to_share(schedule, op->operands[i], target);
        }
    }
}

// Places

static Lifetime whole_life(Buffer *buffer) {
    Lifetime whole = {INT_MAX, 0, NULL};
    FOR_EACH(lifetime, buffer->lifetimes) {
        whole.begin = (int)min_i64(whole.begin, lifetime->begin / 2);
        whole.end = (int)max_i64(whole.end, lifetime->end / 2);
    }
    return whole;
}

// The lowest offset that is clear of the first `placed` buffers.
static int64_t first_fit(Schedule *schedule, int placed, Buffer *buffer) {
    Lifetime own = whole_life(buffer);
    int64_t offset = 0;
    for (int i = 0; i < placed; i++) {
        Buffer *other = schedule->buffers.items[i];
        if (other->owner || other->offset >= offset + buffer->bytes || offset >= other->offset + other->bytes)
            continue;
        Lifetime life = whole_life(other);
        if (life.begin > own.end || own.begin > life.end) continue;
        offset = other->offset + other->bytes;
        i = -1;
    }
    return offset;
}

// The count of elements, or a bound on it, from values outside the grid.
static Sym *room_for(Func *func, const Shape *shape) {
    Sym *count = sym_int(func, 1);
    for (int axis = 0; axis < shape->rank; axis++) {
        Sym *room = sym_room(shape->lengths[axis]);
        REQUIRE(func->context, room);
        count = sym_mul(count, room);
    }
    return count;
}

// NULL if it needs none.
static Sym *private_bytes(Schedule *schedule, Op *op) {
    Func *func = schedule->func;
    const Queue *queue = &step_of(schedule, op)->accumulation.queue;
    if (queue->depth) return sym_int(func, CACHE_LINE + QUEUED_ROUNDS * queue->round_bytes);
    if (step_of(schedule, op)->is_tallied)
        return sym_int(func, (int64_t)MOST_TALLIES * dtype_bytes(access_source(op)->dtype));
    if (op->code != OP_ALLOC && op->code != OP_PRINT) return NULL;
    if (op->code == OP_ALLOC)
        return sym_scale(room_for(func, &op_result(op)->shape), dtype_bytes(op_result(op)->dtype));
    Sym *words = sym_int(func, 1);
    for (int i = 0; i < op->operand_count; i++)
        words =
            sym_add(words, sym_offset(room_for(func, &op->operands[i]->shape), op->operands[i]->shape.rank));
    return sym_scale(words, sizeof(uint64_t));
}

void place_buffers(Schedule *schedule) {
    Func *func = schedule->func;
    OpList ops = collect_ops(func, op_body(schedule->grid));
    int64_t end = 0;
    for (int i = 0; i < schedule->buffers.count; i++) {
        Buffer *buffer = schedule->buffers.items[i];
        if (plan_of(schedule, buffer->value)->is_transient) buffer->bytes = 0;
        if (buffer->owner || !buffer->bytes) continue;
        buffer->offset = first_fit(schedule, i, buffer);
        end = max_i64(end, buffer->offset + buffer->bytes + OVERREAD_BYTES);
    }
    schedule->scratch_bytes = sym_int(func, end);
    FOR_EACH(op, ops) {
        Sym *bytes = private_bytes(schedule, *op);
        if (!bytes) continue;
        step_of(schedule, *op)->offset = schedule->scratch_bytes;
        Sym *lines = sym_ceil_div(bytes, sym_int(func, CACHE_LINE));
        schedule->scratch_bytes = sym_add(schedule->scratch_bytes, sym_scale(lines, CACHE_LINE));
    }
}

void share_buffers(Schedule *schedule) {
    OpList ops = collect_ops(schedule->func, op_body(schedule->grid));
    for (int i = 0; i < ops.count; i++) step_of(schedule, ops.items[i])->time = i;
    FOR_EACH(buffer, schedule->buffers)
        add_lifetime(schedule, *buffer, birth_of(schedule, (*buffer)->value), (*buffer)->value);
    FOR_EACH(op, ops)
        if (is_root(schedule, *op)) visit_reads(schedule, *op, note_read, &(Reading){schedule, *op});
    visit_copies(schedule, ops, true);
    FOR_EACH(buffer, schedule->buffers)
        if ((*buffer)->owner) merge(schedule->func->context, (*buffer)->owner, *buffer);
    visit_copies(schedule, ops, false);
}
