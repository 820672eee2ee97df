// Places buffers in shared memory, first fit by lifetime, and in global scratch memory when they must spill.
#include "codegen/gpu/schedule/schedule.h"
#include "support/integers.h"

// Sharing memory costs barriers, which small buffers are not worth.
enum { SMALL_BUFFER = 512, SMALL_BUFFERS_TOTAL = 16 << 10, SCRATCH_ALIGNMENT = 256 };

typedef struct Lifetime {
    Value *tensor;
    Buffer *buffer;
    int first, last;
} Lifetime;

typedef VEC(Lifetime) Lifetimes;

// A use inside a loop keeps a buffer from outside it alive to the loop's end.
static void number_block(Context *context, Block *block, Lifetimes *lifetimes, int *clock) {
    for (Op *op = block->first; op; op = op->next) {
        int start = ++*clock, known = lifetimes->count;
        if (is_step(op, &step_buffer))
            PUSH(context, *lifetimes, (Lifetime){op_result(op), buffer_of(op_result(op)), start, start});
        for (int i = 0; i < op->block_count; i++) number_block(context, op->blocks[i], lifetimes, clock);
        for (Lifetime *lifetime = lifetimes->items; known && lifetime < lifetimes->items + known;
             lifetime++) {
            bool used = lifetime->last > start;
            for (int i = 0; i < op->operand_count; i++) used |= op->operands[i] == lifetime->tensor;
            if (used) lifetime->last = *clock;
        }
    }
}

static int64_t first_fit(const Lifetimes *lifetimes, const Lifetime *wanted) {
    int64_t offset = 0;
    for (const Lifetime *other = lifetimes->items; other < wanted;) {
        const Buffer *taken = other->buffer;
        bool collides = !taken->in_scratch && other->first <= wanted->last && wanted->first <= other->last &&
                        offset < taken->offset + taken->bytes &&
                        taken->offset < offset + wanted->buffer->bytes;
        if (collides) offset = round_up(taken->offset + taken->bytes, wanted->buffer->alignment);
        other = collides ? lifetimes->items : other + 1;
    }
    return offset;
}

static void place_in_scratch(Schedule *s, Buffer *buffer) {
    Sym *bytes = buffer->scratch_bytes ? buffer->scratch_bytes : sym_int(s->func, buffer->bytes);
    buffer->in_scratch = true;
    buffer->scratch_offset = s->scratch_bytes;
    s->scratch_bytes =
        sym_add(s->scratch_bytes,
                sym_scale(sym_ceil_div(bytes, sym_int(s->func, SCRATCH_ALIGNMENT)), SCRATCH_ALIGNMENT));
}

bool allocate_buffers(Schedule *s) {
    Lifetimes lifetimes = {0};
    number_block(s->context, op_body(s->grid), &lifetimes, &(int){0});
    int64_t limit = s->func->target->shared_bytes, small_total = 0;
    s->scratch_bytes = sym_int(s->func, 0);
    FOR_EACH(lifetime, lifetimes) {
        Buffer *buffer = lifetime->buffer;
        bool is_small =
            buffer->bytes <= SMALL_BUFFER && (small_total += buffer->bytes) <= SMALL_BUFFERS_TOTAL;
        if (buffer->is_exclusive || is_small || is_spread(s)) lifetime->first = 0, lifetime->last = INT32_MAX;
        buffer->in_scratch |= is_spread(s) && !buffer->is_meeting;
        buffer->offset = first_fit(&lifetimes, lifetime);
        bool fits = buffer->offset + buffer->bytes <= limit;
        if (!fits && !buffer->in_scratch && s->ambition < AMBITION_SPILL) return false;
        if (buffer->in_scratch || !fits)
            place_in_scratch(s, buffer);
        else
            s->shared_bytes = max_i64(s->shared_bytes, buffer->offset + buffer->bytes);
    }
    return !s->vendor->claim_shared || s->vendor->claim_shared(s, limit - s->shared_bytes);
}
