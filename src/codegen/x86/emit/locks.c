// Atomics on whole vectors. No instruction does that, so they are plain arithmetic under a lock for each
// stretch of memory. The schedule allows it only where every access to the tensor takes the locks.
#include "codegen/x86/emit/generator.h"

enum { STRETCH_BITS = 9, LOCKS = 256 };

static Reg lock_number(Emitter *e, Reg address, int64_t bytes_on) {
    Reg bits = emit_add_int(e, emit_pointer_to_int(e, address, type_int(e, 64)), bytes_on);
    return emit_and_int(e, emit_lshr_int(e, bits, STRETCH_BITS), LOCKS - 1);
}

static Reg lock_address(Emitter *e, Reg number) {
    Reg locks = emit_zeroed_global(e, "tile_locks", (int64_t)LOCKS * CACHE_LINE, CACHE_LINE);
    return emit_offset(e, locks, emit_mul_int(e, number, CACHE_LINE));
}

static void acquire(Emitter *e, Reg number) {
    Reg lock = lock_address(e, number);
    Loop *attempts = emit_loop(e, 0, NULL);
    Reg was_taken =
        emit_atomic_update(e, UPDATE_SWAP, lock, emit_i32(e, 1), (Memory){.order = ORDER_ACQUIRE});
    emit_break_if(e, attempts, emit_compare_int(e, CMP_EQ, was_taken, 0), NULL);
    Loop *waiting = emit_loop(e, 0, NULL);
    emit_intrinsic(e, "llvm.x86.sse2.pause", NULL, 0, NULL);
    Reg is_taken = emit_load(e, type_int(e, 32), lock, (Memory){.order = ORDER_RELAXED});
    emit_break_if(e, waiting, emit_compare_int(e, CMP_EQ, is_taken, 0), NULL);
    emit_end_loop(e, waiting, NULL);
    emit_end_loop(e, attempts, NULL);
}

static void release(Emitter *e, Reg number) {
    emit_store(e, emit_i32(e, 0), lock_address(e, number), (Memory){.order = ORDER_RELEASE});
}

static Reg update(Generator *g, const Op *atomic, Reg old, Reg value) {
    DType dtype = access_source(atomic)->dtype, wide = dtype_wide(dtype);
    Reg next =
        emit_binary(&g->math, atomic_fn(atomic->access.atomic), wide,
                    emit_convert(&g->math, old, dtype, wide), emit_convert(&g->math, value, dtype, wide));
    return emit_convert(&g->math, next, wide, dtype);
}

// A vector may lie in two stretches. Their locks are taken in the order of their numbers, so that none
// deadlock.
static void update_vector(Generator *g, const Point *point, int slot, Reg *carried, void *data) {
    (void)slot, (void)carried;
    Emitter *e = g->e;
    Op *atomic = data;
    DType dtype = access_source(atomic)->dtype;
    Reg value = element_vector(g, access_value(atomic), point);
    Place place = locate(g, atomic, point);
    Branch *exists = emit_if(e, place.valid);
    Reg address = place_address(g, &place, dtype);
    Reg first = lock_number(e, address, 0),
        last = lock_number(e, address, (int64_t)point->lanes * dtype_bytes(dtype) - 1);
    Reg low = emit_umin(e, first, last), high = emit_umax(e, first, last);
    acquire(e, low);
    Branch *straddles = emit_if(e, emit_compare(e, CMP_NE, low, high));
    acquire(e, high);
    emit_end_if(e, straddles, NULL);
    store_lanes(g, update(g, atomic, load_lanes(g, value->type, address, place.mask), value), address,
                place.mask);
    straddles = emit_if(e, emit_compare(e, CMP_NE, low, high));
    release(e, high);
    emit_end_if(e, straddles, NULL);
    release(e, low);
    emit_end_if(e, exists, NULL);
}

void emit_locked_atomic(Generator *g, Op *atomic) {
    const Shape *shape = &atomic->access.shape;
    Point point = origin(g, step_of(g->schedule, atomic)->axis);
    Nest nest = open_loops(g, shape, axes_but(point.axis), &point, 0, NULL);
    hoist_operands(g, atomic, &point);
    sweep_axis(g, shape->lengths[point.axis], point, &(Sweep){.body = update_vector, .data = atomic});
    close_loops(g, &nest, NULL);
}
