// Keeps values in memory: the workspace outside a grid, and the iteration's own memory inside one.
//
// A spilled value is stored whole and loaded whole. Fusion then folds each load into its users.
#include "passes/pipeline.h"

#include <string.h>

// No tensor of 4-bit elements can be written, so each takes a byte.
static bool is_nibble(const Value *value) { return dtype_bits(value->dtype) == 4; }

Value *build_spill_slot(Builder *b, const Value *like, const char *reason) {
    Value *slot = build_alloc(b, is_nibble(like) ? DT_U8 : like->dtype, like->shape);
    slot->name = like->name;
    slot->op->message = reason;
    return slot;
}

void build_spill(Builder *b, Value *slot, Value *value) {
    build_store_all(b, slot,
                    is_nibble(value) ? build_convert(b, build_bitcast(b, value, DT_U4), DT_U8) : value);
}

Value *build_reload(Builder *b, Value *slot, const Value *like) {
    Value *loaded = build_load_all(b, slot);
    return is_nibble(like) ? build_bitcast(b, build_convert(b, loaded, DT_U4), like->dtype) : loaded;
}

void materialize(Func *func, Value *value, const char *reason) {
    Builder b = builder_after(func, value->op);
    Value *slot = build_spill_slot(&b, value, reason);
    replace_uses(func, value, build_reload(&b, slot, value));
    b = builder_after(func, slot->op);
    build_spill(&b, slot, value);
}

static void erase(Value **values, int *count, int index) {
    --*count;
    memmove((void *)(values + index), (void *)(values + index + 1),
            sizeof(Value *) * (size_t)(*count - index));
}

static void erase_definition(Value **values, int *count, int index) {
    erase(values, count, index);
    for (int i = index; i < *count; i++) values[i]->index = i;
}

static void spill_carried(Func *func, Op *op, int index) {
    Value *result = op->results[index];
    Builder b = builder_before(func, op);
    Value *slot = build_spill_slot(&b, result, "a loop or a branch carries it");
    if (op->code == OP_LOOP) {
        Block *body = op_body(op);
        build_spill(&b, slot, op->operands[index]);
        b = builder_before(func, body->first);
        replace_uses(func, body->arguments[index], build_reload(&b, slot, result));
        erase(op->operands, &op->operand_count, index);
        erase_definition(body->arguments, &body->argument_count, index);
    }
    for (int i = 0; i < op->block_count; i++) {
        Op *yield = block_yield(op->blocks[i]);
        b = builder_before(func, yield);
        b.location = op->location;
        build_spill(&b, slot, yield->operands[index]);
        erase(yield->operands, &yield->operand_count, index);
    }
    b = builder_after(func, op);
    replace_uses(func, result, build_reload(&b, slot, result));
    erase_definition(op->results, &op->result_count, index);
}

bool spill_carried_values(Func *func, Op *op, const ValueSet *spilled) {
    int count = op->result_count;
    for (int i = count - 1; i >= 0; i--)
        if (set_has(spilled, op->results[i])) spill_carried(func, op, i);
    return op->result_count != count;
}
