// Finds elementwise work on 4-bit elements that is cheaper as a lookup.
//
// Where everything else in an expression is the same in all lanes, as a group's scale and zero point are, it
// has only sixteen values. They form one vector, and the 4-bit elements pick from it. If all that varies is
// one 8-bit scale, that vector is itself looked up, in a table that is worked out at compile time.
#include "codegen/x86/schedule/schedule.h"

typedef struct KeySearch {
    Schedule *schedule;
    int lanes, visits;
    Lookup lookup;
    bool has_variables; // other than the key and the selector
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
    if (is_access(op) && is_uniform_load(search, op, axis)) {
        search->lookup.period =
            (int)gcd_i64(search->lookup.period, repeats_along(search->schedule, op, axis));
        if (dtype_bits(value->dtype) == 8 && !search->lookup.selector)
            search->lookup.selector = value;
        else
            search->has_variables = true;
        return true;
    }
    if (op->code == OP_LOAD && dtype_bits(value->dtype) == 4 && !search->lookup.key) {
        search->lookup.key = value;
        return true;
    }
    bool found = op->code == OP_MAP;
    for (int i = 0; found && i < op->operand_count; i++) found = search_key(search, op->operands[i], axis);
    return found;
}

Lookup find_lookup(Schedule *schedule, Op *map, int axis, int lanes) {
    const Lookup none = {0};
    int bits = dtype_bits(op_result(map)->dtype);
    bool can_permute = bits == 32 ? lanes % schedule->lanes == 0
                                  : bits == 16 && lanes == LOOKUP_LANES && schedule->lanes == 16;
    if (!plan_of(schedule, op_result(map))->has_nibbles || !can_permute || axis == NO_AXIS) return none;
    KeySearch search = {.schedule = schedule, .lanes = lanes};
    for (int i = 0; i < map->operand_count; i++)
        if (!search_key(&search, map->operands[i], axis)) return none;
    if (!search.has_variables) return search.lookup;
    // Computing the sixteen values pays only if they serve more lanes than that.
    search.lookup.selector = NULL;
    return lanes >= LOOKUP_LANES ? search.lookup : none;
}

static Scalar evaluate(Value *value, const Lookup *lookup, uint8_t key, uint8_t selector) {
    Scalar arguments[3];
    if (value == lookup->key || value == lookup->selector)
        return scalar_load(value->dtype, value == lookup->key ? &key : &selector, 0);
    if (value_constant(value, &arguments[0])) return arguments[0];
    const Op *op = value->op;
    for (int i = 0; i < op->operand_count; i++)
        arguments[i] = evaluate(op->operands[i], lookup, key, selector);
    if (op->code == OP_REMAP) return arguments[0];
    return scalar_apply(op->map.fn, value->dtype, op->operands[op->operand_count - 1]->dtype, arguments);
}

void tabulate(Op *map, const Lookup *lookup, void *table) {
    for (int i = 0; i < LOOKUP_SELECTORS * LOOKUP_KEYS; i++)
        scalar_store(op_result(map)->dtype, table, i,
                     evaluate(op_result(map), lookup, i % LOOKUP_KEYS, i / LOOKUP_KEYS));
}

static bool has_short_values(Op *map, const Lookup *lookup) {
    if (op_result(map)->dtype != DT_F32) return false;
    if (map->map.fn == FN_CONVERT && map->operands[0]->dtype == DT_BF16) return true;
    bool is_short = lookup->selector != NULL;
    for (int i = 0; is_short && i < LOOKUP_SELECTORS * LOOKUP_KEYS; i++)
        is_short = !(evaluate(op_result(map), lookup, i % LOOKUP_KEYS, i / LOOKUP_KEYS) & UINT16_MAX);
    return is_short;
}

int lookup_planes(Schedule *schedule, Op *map, const Lookup *lookup, int lanes) {
    if (schedule->lanes == LOOKUP_KEYS || lanes != LOOKUP_LANES) return 0;
    Plan *plan = plan_of(schedule, op_result(map));
    if (!plan->planes) plan->planes = has_short_values(map, lookup) ? 2 : 4;
    return plan->planes;
}

// The words that hold the keys are repeated across a vector, and each repeat is shifted further.
static int permuted_element(int lane, int bits, int width) {
    int per_word = bits / 4, words = width / per_word, within = lane % width;
    return lane - within + within % words * per_word + within / words;
}

// The low half of a register has the even keys, a byte each, and the high half the odd. Four planes are woven
// into runs of four keys. Two are woven into pairs of values, whose halves go to two vectors.
static int woven_element(int lane, int planes) {
    int vector = lane / 8, half = lane % 8 / 4, place = lane % 4;
    return 2 * (planes == 4 ? 4 * vector + place : vector / 2 * 8 + 2 * place + vector % 2) + half;
}

const int *lookup_order(Schedule *schedule, Op *map, const Lookup *lookup, int lanes) {
    int *order = context_alloc(schedule->func->context, (size_t)lanes * sizeof *order);
    int planes = lookup_planes(schedule, map, lookup, lanes), bits = dtype_bits(op_result(map)->dtype);
    for (int lane = 0; lane < lanes; lane++)
        order[lane] =
            planes ? woven_element(lane, planes) : permuted_element(lane, bits, schedule->lanes * 32 / bits);
    return order;
}

bool depends_on(Schedule *schedule, Value *value, const Value *leaf) {
    if (value == leaf) return true;
    bool found = false, is_computed = is_inline(schedule, value) || plan_of(schedule, value)->host;
    for (int i = 0; !found && is_computed && !is_access(value->op) && i < value->op->operand_count; i++)
        found = depends_on(schedule, value->op->operands[i], leaf);
    return found;
}
