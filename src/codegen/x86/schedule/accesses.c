// Finds what the lanes of a vector touch in an access: one element, a run, a short fixed pattern (reversed,
// stepped, repeated), or anything.
#include "codegen/x86/schedule/schedule.h"

#include "ir/specialize.h"

enum { BLOCK_TAG = MAX_RANK, LANE_TAG, MAX_STEP = 1 << 20, MAX_DEPTH = 12 };

// A vector can still be loaded whole at a small stride, as that of complex numbers or of pixels is.
static bool assume_small_stride(Sym *stride) {
    int64_t exact;
    return assume_at_least(stride, 2) && assume_at_most(stride, TINY_AXIS) && assume_exact(stride, &exact);
}

static void assume_strides_of(Op *access) {
    Value *tensor = access_source(access);
    int unit = NO_AXIS, others = 0;
    for (int axis = tensor->shape.rank - 1; unit == NO_AXIS && axis >= 0; axis--)
        if (long_axes_of(&access_indices(access)[axis]->shape) && assume_equal(tensor->strides[axis], 1))
            unit = axis;
    Sym *run = unit == NO_AXIS ? NULL : tensor->shape.lengths[unit];
    if (run && !(sym_capacity(run) <= 2L * TINY_AXIS && assume_at_most(run, TINY_AXIS))) return;
    for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
        if (axis == unit || !long_axes_of(&access_indices(access)[axis]->shape)) continue;
        if (others++ || !assume_small_stride(tensor->strides[axis])) return;
        for (int after = axis + 1; after < tensor->shape.rank; after++)
            assume_equal(tensor->strides[after], 1);
    }
}

void assume_unit_strides(Func *func, Op *grid) {
    OpList ops = collect_ops(func, op_body(grid));
    FOR_EACH(op, ops)
        if (is_access(*op) && (*op)->code != OP_GATHER && long_axes_of(&(*op)->access.shape))
            assume_strides_of(*op);
}

// Puts each coordinate at the last place that its tiles can reach.
static Sym *at_last_place(Atom *atom, void *func) {
    if (atom->kind != ATOM_VARIABLE) return NULL;
    const Atom *length = sym_as_atom(atom->left);
    if (!length || length->kind != ATOM_VALUE || length->value->origin != ORIGIN_SPAN)
        return sym_offset(atom->left, -1);
    const Domain *domain = length->value->domain;
    return sym_offset(sym_sub(domain->high, sym_value(func, domain->position)), -1);
}

// Each lane multiplies such an index by its stride, which takes one instruction if both fit in 32 bits.
static void assume_short_factors(Func *func, Op *access, int index) {
    Value *source = access_source(access);
    int64_t slope;
    bool is_affine = true;
    for (int axis = 0; axis < access->access.shape.rank; axis++)
        is_affine &= index_slope(func, access, index, axis, &slope);
    if (is_affine || !is_tensor(source) || sym_is_int(sym_simplify(source->strides[index]))) return;
    if (assume_at_most(source->shape.lengths[index], INT32_MAX) && assume_at_least(source->strides[index], 0))
        assume_at_most(source->strides[index], INT32_MAX);
}

// A loop over one tensor's axis often indexes another's that is as long in practice, though not by
// declaration. And an index that may be outside is cheaper to read through where there is an inside.
void assume_ranges(Func *func, Op *grid) {
    OpList ops = collect_ops(func, op_body(grid));
    FOR_EACH(op, ops) {
        for (int i = 0; is_access(*op) && i < access_source(*op)->shape.rank; i++) {
            Sym *index = index_sym(func, *op, i), *length = access_source(*op)->shape.lengths[i];
            assume_short_factors(func, *op, i);
            if ((*op)->code == OP_LOAD && sym_is_uniform(length) && !(index && prove_in_range(index, length)))
                assume_at_least(length, 1);
            if (!index || prove_lt(index, length) || !prove_nonnegative(index)) continue;
            Sym *room = sym_simplify(sym_sub(length, sym_rewrite(index, at_last_place, func)));
            if (sym_is_uniform(room)) assume_at_least(room, 1);
        }
    }
}

Sym *source_stride(Schedule *schedule, Value *source, int axis) {
    if (is_tensor(source)) return sym_simplify(source->strides[axis]);
    return sym_int(schedule->func, plan_of(schedule, source)->buffer->strides[axis]);
}

Sym *index_sym(Func *func, Op *access, int index) {
    Sym *coordinates[MAX_RANK] = {0};
    shape_coordinates(func, &access->access.shape, coordinates);
    return sym_of_element(func, access_indices(access)[index], coordinates);
}

bool index_is_in_range(Func *func, Op *access, int index) {
    Sym *sym = index_sym(func, access, index);
    return sym && prove_in_range(sym, access_source(access)->shape.lengths[index]);
}

bool varies_along(Value *value, int axis) {
    if (!is_tile(value) || capacity_of(value, axis) == 1) return false;
    Op *remap = defined_by(value, OP_REMAP);
    return !remap ||
           (remap->source_axis[axis] >= 0 && varies_along(remap->operands[0], remap->source_axis[axis]));
}

// A Sym that changes along `axis` as the i64 `value` does. Terms that depend on data are left out, if they
// stay the same along it.
static Sym *varying_part(Func *func, Value *value, int axis, Sym *const *coordinates, int depth) {
    if (!varies_along(value, axis)) return sym_int(func, 0);
    Sym *whole = sym_of_element(func, value, coordinates);
    if (whole || depth == MAX_DEPTH) return whole;
    Op *op = defined_by(value, OP_REMAP);
    if (op) {
        Sym *inner[MAX_RANK];
        for (int i = 0; i < MAX_RANK; i++) inner[i] = sym_int(func, 0);
        for (int i = 0; i < value->shape.rank; i++)
            if (op->source_axis[i] >= 0) inner[op->source_axis[i]] = coordinates[i];
        return varying_part(func, op->operands[0], op->source_axis[axis], inner, depth + 1);
    }
    op = defined_by(value, OP_MAP);
    if (!op || (op->map.fn != FN_ADD && op->map.fn != FN_SUB)) return NULL;
    Sym *left = varying_part(func, op->operands[0], axis, coordinates, depth + 1);
    Sym *right = varying_part(func, op->operands[1], axis, coordinates, depth + 1);
    return left && right ? (op->map.fn == FN_ADD ? sym_add : sym_sub)(left, right) : NULL;
}

static Sym *index_along(Func *func, Op *access, int index, int axis, Sym *coordinate) {
    Sym *coordinates[MAX_RANK] = {0};
    shape_coordinates(func, &access->access.shape, coordinates);
    coordinates[axis] = coordinate;
    return varying_part(func, access_indices(access)[index], axis, coordinates, 0);
}

bool index_slope(Func *func, Op *access, int index, int axis, int64_t *slope) {
    Sym *variable = sym_variable(func, axis, access->access.shape.lengths[axis]), *coefficient, *rest;
    Sym *sym = index_along(func, access, index, axis, variable);
    return sym && sym_split_linear(sym_simplify(sym), sym_as_atom(variable), &coefficient, &rest) &&
           sym_constant(coefficient, slope) && *slope > -MAX_STEP && *slope < MAX_STEP;
}

void classify_pattern(Pattern *pattern, int lanes) {
    pattern->is_known = pattern->is_contiguous = true;
    for (int lane = 0; lane < lanes; lane++) {
        pattern->is_contiguous &= pattern->steps[lane] == lane;
        pattern->lowest = min_i64(pattern->lowest, pattern->steps[lane]);
        pattern->highest = max_i64(pattern->highest, pattern->steps[lane]);
    }
    pattern->is_uniform = pattern->lowest == pattern->highest;
}

static Sym *vector_start(Func *func, Op *access, int axis, int lanes) {
    int64_t vectors = ceil_div(sym_capacity(access->access.shape.lengths[axis]), lanes);
    return sym_scale(sym_variable(func, BLOCK_TAG, sym_int(func, vectors)), lanes);
}

static bool starts_even(Schedule *schedule, Op *access, int axis, int lanes) {
    Sym *coordinates[MAX_RANK] = {0};
    shape_coordinates(schedule->func, &access->access.shape, coordinates);
    coordinates[axis] = vector_start(schedule->func, access, axis, lanes);
    for (int i = 0; i < access_source(access)->shape.rank; i++) {
        if (prove_multiple(source_stride(schedule, access_source(access), i), 2)) continue;
        Sym *index = sym_of_element(schedule->func, access_indices(access)[i], coordinates);
        if (!index || !prove_multiple(index, 2)) return false;
    }
    return true;
}

static bool find_steps(Func *func, Op *access, int index, int axis, int lanes, int64_t *steps) {
    int64_t slope;
    if (index_slope(func, access, index, axis, &slope)) {
        for (int lane = 0; lane < lanes; lane++) steps[lane] = slope * lane;
        return true;
    }
    Sym *start = vector_start(func, access, axis, lanes);
    Sym *first = index_along(func, access, index, axis, start);
    for (int lane = 1; first && lane < lanes; lane++) {
        Sym *sym = index_along(func, access, index, axis, sym_offset(start, lane));
        if (!sym || !sym_constant(sym_sub(sym_simplify(sym), sym_simplify(first)), &steps[lane]))
            return false;
        if (steps[lane] <= -MAX_STEP || steps[lane] >= MAX_STEP) return false;
    }
    return first != NULL;
}

bool index_advance(Func *func, Op *access, int index, int axis, int lanes, int64_t lead, int64_t *advance) {
    Sym *start = vector_start(func, access, axis, lanes);
    Sym *first = index_along(func, access, index, axis, start);
    Sym *later = index_along(func, access, index, axis, sym_offset(start, lead));
    return first && later && sym_constant(sym_sub(sym_simplify(later), sym_simplify(first)), advance) &&
           *advance > -MAX_STEP && *advance < MAX_STEP;
}

static int run_length(Func *func, Op *access, int index, int axis) {
    enum { LONGEST = 128 };
    int64_t slope;
    if (index_slope(func, access, index, axis, &slope)) return slope != 0;
    for (int length = LONGEST; length > 1; length /= 2) {
        Sym *within = sym_variable(func, LANE_TAG, sym_int(func, length));
        Sym *coordinates[MAX_RANK] = {0};
        shape_coordinates(func, &access->access.shape, coordinates);
        coordinates[axis] = sym_add(vector_start(func, access, axis, length), within);
        Sym *sym = sym_of_element(func, access_indices(access)[index], coordinates);
        if (!sym || !sym_mentions(sym_simplify(sym), sym_as_atom(within))) return sym ? length : 1;
    }
    return 1;
}

static void find_pattern(Schedule *schedule, Op *access, int axis, int lanes, AccessPattern *pattern) {
    Value *source = access_source(access);
    bool is_known = true;
    for (int i = 0; i < source->shape.rank; i++) {
        Pattern *index = &pattern->indices[i];
        if (find_steps(schedule->func, access, i, axis, lanes, index->steps)) classify_pattern(index, lanes);
        for (int other = 0; other < access->access.shape.rank; other++)
            pattern->runs[i][other] = run_length(schedule->func, access, i, other);
        if (index->is_uniform) continue;
        Sym *stride = source_stride(schedule, source, i);
        is_known &= index->is_known && sym_is_int(stride) && stride->constant > -MAX_STEP &&
                    stride->constant < MAX_STEP;
        for (int lane = 0; is_known && lane < lanes; lane++)
            pattern->offset.steps[lane] += index->steps[lane] * stride->constant;
    }
    if (is_known) classify_pattern(&pattern->offset, lanes);
    pattern->starts_even =
        is_tensor(source) && dtype_bits(source->dtype) == 4 && starts_even(schedule, access, axis, lanes);
    // Narrow elements have no gather instruction, so a wider window still pays.
    int64_t vectors = dtype_bits(source->dtype) < 32 ? MAX_WINDOW_VECTORS : MAX_WINDOW_VECTORS / 2;
    if (pattern->offset.highest - pattern->offset.lowest >= vectors * lanes) pattern->offset.is_known = false;
}

typedef struct KnownPattern {
    struct KnownPattern *next;
    int axis, lanes;
    AccessPattern pattern;
} KnownPattern;

const AccessPattern *access_pattern(Schedule *schedule, Op *access, int axis, int lanes) {
    static const AccessPattern scalar = {.offset = {.is_known = true, .is_uniform = true}};
    if (axis == NO_AXIS) return &scalar;
    KnownPattern *first = map_get(&schedule->patterns, access);
    for (KnownPattern *known = first; known; known = known->next)
        if (known->axis == axis && known->lanes == lanes) return &known->pattern;
    KnownPattern *known = NEW(schedule->func->context, KnownPattern);
    known->next = first, known->axis = axis, known->lanes = lanes;
    find_pattern(schedule, access, axis, lanes, &known->pattern);
    map_put(schedule->func->context, &schedule->patterns, access, known);
    return &known->pattern;
}

static bool comes_from_data(Value *value, int *visits) {
    enum { MAX_VISITS = 64 };
    if (!is_tile(value)) return false;
    if (value->origin != ORIGIN_RESULT || ++*visits > MAX_VISITS) return true;
    const Op *op = value->op;
    bool found = op->code != OP_MAP && op->code != OP_REMAP && op->code != OP_IOTA;
    for (int i = 0; !found && i < op->operand_count; i++) found = comes_from_data(op->operands[i], visits);
    return found;
}

bool may_be_run(Schedule *schedule, Op *access, const AccessPattern *pattern) {
    Value *source = access_source(access);
    if (pattern->offset.is_known || dtype_bits(source->dtype) == 4) return false;
    for (int i = 0; i < source->shape.rank; i++)
        if (!pattern->indices[i].is_known && sym_equals(source_stride(schedule, source, i), 1))
            return !comes_from_data(access_indices(access)[i], &(int){0});
    return false;
}

int repeats_along(Schedule *schedule, Op *access, int axis) {
    const AccessPattern *pattern = access_pattern(schedule, access, axis, schedule->lanes);
    int repeats = 0;
    for (int i = 0; i < access_source(access)->shape.rank; i++)
        repeats = (int)gcd_i64(repeats, pattern->runs[i][axis]);
    return repeats ? repeats : 1;
}

static bool varies_across(Value *value, int along) {
    bool varies = false;
    for (int axis = 0; axis < value->shape.rank; axis++) varies |= axis != along && varies_along(value, axis);
    return varies;
}

// A row that is outside the tensor, or masked, is read from a row of zeros.
Op *rows_in_place(Schedule *schedule, Value *value, int *axis, int *unproved) {
    *unproved = NO_AXIS;
    while (is_inline(schedule, value) && defined_by(value, OP_REMAP) && *axis >= 0) {
        *axis = value->op->source_axis[*axis];
        value = value->op->operands[0];
    }
    Op *load = defined_by(value, OP_LOAD);
    Scalar fill;
    if (!load || *axis < 0 || !is_inline(schedule, value) || varies_along(access_mask(load), *axis))
        return NULL;
    if (!value_constant(access_value(load), &fill) || fill != 0) return NULL;
    if (capacity_of(value, *axis) == 1) return load;
    Sym *step = sym_int(schedule->func, 0);
    for (int i = 0; i < access_source(load)->shape.rank; i++) {
        int64_t slope;
        if (!index_slope(schedule->func, load, i, *axis, &slope)) return NULL;
        if (slope && !index_is_in_range(schedule->func, load, i)) {
            if (slope != 1 || *unproved != NO_AXIS || varies_across(access_indices(load)[i], *axis))
                return NULL;
            *unproved = i;
        }
        step = sym_add(step, sym_scale(source_stride(schedule, access_source(load), i), slope));
    }
    return sym_equals(step, 1) ? load : NULL;
}

bool lane_slope(Func *func, Value *value, int axis, int64_t *slope) {
    Sym *coordinates[MAX_RANK] = {0}, *coefficient, *rest;
    shape_coordinates(func, &value->shape, coordinates);
    Sym *sym = value->dtype == DT_I64 ? sym_of_element(func, value, coordinates) : NULL;
    if (!sym || sym_interval(sym).low < INT64_MIN / 4 || sym_interval(sym).high > INT64_MAX / 4) return false;
    *slope = 0;
    if (!varies_along(value, axis)) return true;
    return sym_split_linear(sym_simplify(sym), sym_as_atom(coordinates[axis]), &coefficient, &rest) &&
           sym_constant(coefficient, slope) && *slope > -MAX_STEP && *slope < MAX_STEP;
}
