// Stores a concatenation one part at a time.
//
// As a value, `concat` computes every part at every position and selects. Cutting its store at the seams
// lets the prover settle each select, so that a part is computed only where it belongs.
#include "passes/fusion/group.h"
#include "passes/pipeline.h"

enum { MAX_PARTS = 8 };

typedef struct Seams {
    Func *func;
    const Shape *shape;
    Sym *coordinates[MAX_RANK];
    int axis, count;
    Sym *places[MAX_PARTS + 1]; // rising, from 0 to the axis's length
    int budget;
} Seams;

static void add_seam(Seams *seams, int axis, Sym *place) {
    if (!seams->count) {
        seams->axis = axis;
        seams->places[seams->count++] = sym_int(seams->func, 0);
        seams->places[seams->count++] = seams->shape->lengths[axis];
    }
    for (int i = 1; i < seams->count && axis == seams->axis && seams->count <= MAX_PARTS; i++) {
        if (prove_equal(place, seams->places[i - 1]) || prove_equal(place, seams->places[i])) return;
        if (!prove_le(seams->places[i - 1], place) || !prove_le(place, seams->places[i])) continue;
        for (int j = seams->count++; j > i; j--) seams->places[j] = seams->places[j - 1];
        seams->places[i] = place;
        return;
    }
}

static int axis_compared(const Seams *seams, Value *condition, Sym **bound, Fn *fn) {
    const Op *remap = defined_by(condition, OP_REMAP);
    const Op *comparison = defined_by(remap ? remap->operands[0] : condition, OP_MAP);
    if (!comparison || (comparison->map.fn != FN_LT && comparison->map.fn != FN_EQ) ||
        comparison->operands[0]->dtype != DT_I64 || !is_scalar(comparison->operands[1]))
        return -1;
    Sym *coordinates[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++)
        coordinates[axis] = remap ? sym_int(seams->func, 0) : seams->coordinates[axis];
    for (int axis = 0; remap && axis < seams->shape->rank; axis++)
        if (remap->source_axis[axis] >= 0) coordinates[remap->source_axis[axis]] = seams->coordinates[axis];
    const Sym *index = sym_of_element(seams->func, comparison->operands[0], coordinates);
    *bound = sym_of(seams->func, comparison->operands[1]);
    *fn = comparison->map.fn;
    for (int axis = 0; axis < seams->shape->rank && sym_is_uniform(*bound); axis++)
        if (index == seams->coordinates[axis]) return axis;
    return -1;
}

static void find_seams(Seams *seams, Value *value) {
    Op *op = defined_by(value, OP_MAP);
    if (!op || --seams->budget < 0 || !prove_same_shape(&value->shape, seams->shape)) return;
    Sym *bound;
    Fn fn;
    int axis = op->map.fn == FN_SELECT ? axis_compared(seams, op->operands[0], &bound, &fn) : -1;
    if (axis >= 0 && fn == FN_LT &&
        (defined_by(op->operands[1], OP_GATHER) || defined_by(op->operands[2], OP_GATHER)))
        add_seam(seams, axis, bound);
    // A stack along the last axis interleaves, and whole rows are the better way to store that.
    if (axis >= 0 && fn == FN_EQ && axis + 1 < seams->shape->rank && sym_is_int(seams->shape->lengths[axis]))
        add_seam(seams, axis, bound);
    for (int i = 0; i < op->operand_count; i++) find_seams(seams, op->operands[i]);
}

static Value *slice(Builder *b, Value *value, int axis, Sym *start, Sym *length) {
    if (is_scalar(value) || sym_equals(value->shape.lengths[axis], 1)) return value;
    Shape shape = value->shape;
    shape.lengths[axis] = length;
    Value *indices[MAX_RANK];
    for (int i = 0; i < shape.rank; i++) indices[i] = build_coordinate(b, &shape, i);
    indices[axis] = build_binary(b, FN_ADD, build_index(b, start), indices[axis]);
    return build_gather(b, value, indices, shape, NULL, NULL);
}

static void store_part(Func *func, Op *store, int axis, Sym *start, Sym *length) {
    Builder b = builder_before(func, store);
    Op *part = clone_op(&b, store, &(Mapping){.func = func});
    part->access.shape.lengths[axis] = length;
    b = builder_before(func, part);
    for (int i = ACCESS_MASK; i < part->operand_count; i++) {
        Value *whole = part->operands[i];
        part->operands[i] = slice(&b, whole, axis, start, length);
        // Indices stay readable to the prover.
        if (part->operands[i] != whole && is_index_only(whole))
            commit_group(compile_view(func, part->operands[i]->op));
    }
}

void split_concatenations(Func *func) {
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(item, ops) {
        Op *store = *item;
        if (store->code != OP_STORE) continue;
        Seams seams = {.func = func, .shape = &store->access.shape, .budget = 64};
        shape_coordinates(func, seams.shape, seams.coordinates);
        find_seams(&seams, access_value(store));
        if (seams.count < 3) continue;
        for (int i = 1; i < seams.count; i++)
            store_part(func, store, seams.axis, seams.places[i - 1],
                       sym_sub(seams.places[i], seams.places[i - 1]));
        op_remove(store);
    }
    remove_dead_code(func, func->body);
}
