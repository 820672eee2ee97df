// Finds elementwise work on 4-bit elements that is cheaper as a lookup.
//
// Where everything else in an expression is the same in all lanes, as a group's scale and zero point are, it
// has only sixteen values. They are computed once, as one vector, and the 4-bit elements pick from them.
#include "codegen/x86/schedule/schedule.h"

typedef struct KeySearch {
    Schedule *schedule;
    int lanes, visits;
    Value *key;
    bool has_variables;
} KeySearch;

static bool is_uniform_load(KeySearch *search, Op *load, int axis) {
    const AccessPattern *pattern = access_pattern(search->schedule, load, axis, search->lanes);
    bool is_uniform = !varies_along(access_mask(load), axis) && !varies_along(access_value(load), axis);
    for (int i = 0; i < access_source(load)->shape.rank; i++) is_uniform &= pattern->indices[i].is_uniform;
    return is_uniform;
}

// False if the lanes of `value` differ by anything but one key.
static bool search_key(KeySearch *search, Value *value, int axis) {
    enum { MAX_VISITS = 64 };
    Scalar constant;
    if (axis == NO_AXIS || !varies_along(value, axis)) {
        search->has_variables |= !value_constant(value, &constant);
        return true;
    }
    if (!is_inline(search->schedule, value) || search->visits++ > MAX_VISITS) return false;
    Op *op = value->op;
    if (op->code == OP_REMAP) return search_key(search, op->operands[0], op->source_axis[axis]);
    if (is_access(op) && is_uniform_load(search, op, axis)) return search->has_variables = true;
    if (op->code == OP_LOAD && dtype_bits(value->dtype) == 4 && !search->key)
        return (search->key = value) != NULL;
    bool found = op->code == OP_MAP;
    for (int i = 0; found && i < op->operand_count; i++) found = search_key(search, op->operands[i], axis);
    return found;
}

Value *lookup_key(Schedule *schedule, Value *value, int axis, int lanes) {
    int bits = dtype_bits(value->dtype);
    bool can_permute = bits == 32 ? lanes % schedule->lanes == 0
                                  : bits == 16 && lanes == LOOKUP_LANES && schedule->lanes == 16;
    if (!plan_of(schedule, value)->has_nibbles || !can_permute || axis == NO_AXIS ||
        value->op->code != OP_MAP)
        return NULL;
    KeySearch search = {.schedule = schedule, .lanes = lanes};
    bool found = true;
    for (int i = 0; found && i < value->op->operand_count; i++)
        found = search_key(&search, value->op->operands[i], axis);
    // A table that must be computed pays only if it serves more lanes than it has.
    return found && (!search.has_variables || lanes >= LOOKUP_LANES) ? search.key : NULL;
}

bool depends_on(Schedule *schedule, Value *value, const Value *key) {
    if (value == key) return true;
    bool found = false;
    for (int i = 0; !found && is_inline(schedule, value) && plan_of(schedule, value)->has_nibbles &&
                    i < value->op->operand_count;
         i++)
        found = depends_on(schedule, value->op->operands[i], key);
    return found;
}
