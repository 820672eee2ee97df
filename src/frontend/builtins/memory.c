// `load`, `store` and the atomics. Their first argument is a place, which the call does not read.
#include "frontend/builtins/builtins.h"

#include <string.h>

static const Place *place_argument(const Call *call) {
    if (call->arguments[0]->kind != OBJECT_PLACE)
        reject(call->e, "`%s` must be called by its name, with a subscript such as `x[m, n]` first",
               call->builtin->name);
    return call->arguments[0]->place;
}

static Value *mask_argument(const Call *call, int index) {
    Object *mask = call->arguments[index];
    return mask ? operand_for_place(call->e, place_argument(call), mask, DT_BOOL) : NULL;
}

static Object *run_load(const Call *call) {
    const Place *place = place_argument(call);
    Value *fill = call->arguments[1]
                      ? operand_for_place(call->e, place, call->arguments[1], place->source->value->dtype)
                      : NULL;
    return value_object(call->e, read_place(call->e, place, mask_argument(call, 2), fill));
}

static Object *run_store(const Call *call) {
    write_place(call->e, place_argument(call), call->arguments[1], mask_argument(call, 2));
    return none_object(call->e);
}

static void expect_atomic_type(const Call *call, AtomicKind kind, DType dtype) {
    bool is_bitwise_kind = kind == ATOMIC_AND || kind == ATOMIC_OR || kind == ATOMIC_XOR;
    if (dtype == dtype_wide(dtype) ? !(is_bitwise_kind && dtype_is_float(dtype))
                                   : kind == ATOMIC_ADD && (dtype == DT_F16 || dtype == DT_BF16))
        return;
    reject(call->e, "`%s` takes integers of 32 or 64 bits%s, not %s", call->builtin->name,
           is_bitwise_kind      ? ""
           : kind == ATOMIC_ADD ? ", f16, bf16, f32 or f64"
                                : ", f32 or f64",
           dtype_name(dtype));
}

static bool is_ordered(const Call *call, const Object *order, bool absent) {
    if (!order) return absent;
    if (order->kind == OBJECT_STRING && strcmp(order->string, "relaxed") == 0) return false;
    if (order->kind == OBJECT_STRING && strcmp(order->string, "acq_rel") == 0) return true;
    reject(call->e, "`order` is \"relaxed\" or \"acq_rel\"");
}

static Object *run_atomic(const Call *call) {
    Elaborator *e = call->e;
    AtomicKind kind = (AtomicKind)call->builtin->variant;
    const Place *place = place_argument(call);
    int values = kind == ATOMIC_LOAD ? 0 : kind == ATOMIC_CAS ? 2 : 1;
    // Nothing can write a read-only tensor, so there is nothing to acquire.
    if (kind == ATOMIC_LOAD && place->source->kind == OBJECT_TENSOR && !is_writable(place->source))
        return value_object(e, read_place(e, place, mask_argument(call, 1), NULL));
    Value *tensor = writable_tensor(e, place);
    expect_atomic_type(call, kind, tensor->dtype);
    Value *expected =
        kind == ATOMIC_CAS ? operand_for_place(e, place, call->arguments[1], tensor->dtype) : NULL;
    Value *value = values ? operand_for_place(e, place, call->arguments[values], tensor->dtype) : NULL;
    Op *op = build_access(&e->builder, OP_ATOMIC, tensor, place->indices, place->shape,
                          mask_argument(call, values + 1), value);
    if (expected) op_add_operand(e->func, op, expected);
    op->access.atomic = kind;
    op->access.ordered =
        is_ordered(call, call->arguments[values + 2], place->shape.rank == 0 || kind >= ATOMIC_LOAD);
    return kind == ATOMIC_STORE ? none_object(e) : value_object(e, op_result(op));
}

const Builtin MEMORY_BUILTINS[] = {
    {"load", "place fill? where?", run_load, 0},
    {"store", "place value where?", run_store, 0},
    {"atomic_add", "place value where? order?", run_atomic, ATOMIC_ADD},
    {"atomic_min", "place value where? order?", run_atomic, ATOMIC_MIN},
    {"atomic_max", "place value where? order?", run_atomic, ATOMIC_MAX},
    {"atomic_and", "place value where? order?", run_atomic, ATOMIC_AND},
    {"atomic_or", "place value where? order?", run_atomic, ATOMIC_OR},
    {"atomic_xor", "place value where? order?", run_atomic, ATOMIC_XOR},
    {"atomic_swap", "place value where? order?", run_atomic, ATOMIC_SWAP},
    {"atomic_cas", "place old new where? order?", run_atomic, ATOMIC_CAS},
    {"atomic_load", "place where? order?", run_atomic, ATOMIC_LOAD},
    {"atomic_store", "place value where? order?", run_atomic, ATOMIC_STORE},
    {0},
};
