// Fills the shared memory that buffers leave with the stages of rings.
#include "codegen/nvidia/nvidia.h"
#include "support/integers.h"

enum { MAX_STAGES = 8, BARRIER_BYTES = 16 };

static bool deepen_rings(Schedule *s, int64_t spare) {
    Pipeline *pipeline = pipeline_of(s);
    FOR_EACH(ring, pipeline->rings) {
        (*ring)->stages = (*ring)->least_stages;
        spare -= (*ring)->stages * ((*ring)->slot_bytes + BARRIER_BYTES);
    }
    if (spare < 0) return false;
    // Loops get depth first, but a second slot for the others, which spans iterations, comes early if it is
    // small.
    int64_t trip_bytes = 0;
    FOR_EACH(ring, pipeline->rings) trip_bytes += (*ring)->in_loop ? (*ring)->slot_bytes : 0;
    int most = s->hints.stages > 0 ? (int)min_i64(s->hints.stages, 2 * (int64_t)MAX_STAGES) : MAX_STAGES;
    for (int depth = 1; depth <= most + 1; depth++)
        FOR_EACH(item, pipeline->rings) {
            Ring *ring = *item;
            // A slot that is released a trip late does not count against the hint.
            int wanted = ring->in_loop
                             ? (int)min_i64(depth, most + (s->hints.stages > 0 ? ring->least_stages - 1 : 0))
                         : depth >= (ring->slot_bytes <= trip_bytes ? 3 : 5) || depth > most ? 2
                                                                                             : 1;
            if (ring->stages >= wanted || spare < ring->slot_bytes + BARRIER_BYTES) continue;
            ring->stages++;
            spare -= ring->slot_bytes + BARRIER_BYTES;
        }
    return true;
}

bool claim_shared(Schedule *s, int64_t spare) {
    enum { RESERVED_BYTES = 1024, MAILBOX_ROOM = 64 }; // the first for each block
    Pipeline *pipeline = pipeline_of(s);
    if (!pipeline->rings.count && !s->walk.parts) return true;
    int64_t start = round_up(s->shared_bytes, SLOT_ALIGNMENT), limit = s->shared_bytes + spare;
    for (;; s->blocks_per_core--) {
        int64_t share = (limit + RESERVED_BYTES) / max_i64(s->blocks_per_core, 1) - RESERVED_BYTES;
        if (deepen_rings(s, share - start - (s->walk.parts ? MAILBOX_ROOM : 0))) break;
        if (s->blocks_per_core <= 1) return false;
    }
    s->shared_bytes = start;
    FOR_EACH(ring, pipeline->rings) {
        (*ring)->offset = s->shared_bytes;
        s->shared_bytes += (*ring)->stages * (*ring)->slot_bytes;
        note(s, "ring %d: %d stages of %d bytes", (*ring)->index, (*ring)->stages, (int)(*ring)->slot_bytes);
    }
    place_meetings(s, start);
    FOR_EACH(ring, pipeline->rings) {
        (*ring)->barriers = s->shared_bytes;
        s->shared_bytes += (int64_t)(*ring)->stages * BARRIER_BYTES;
    }
    return s->shared_bytes <= limit;
}
