// Reads integer values of the IR as Syms.
//
// Sums and products of i64 wrap just as a Sym's do. Anything else is looked through only where the bounds
// show that nothing wraps.
#include "ir/prover/facts.h"
#include "support/integers.h"

enum { MAX_VISITS = 400, MAX_TERMS = 48, MAX_DEGREE = 8 };

typedef struct Reader {
    Func *func;
    int visits;
} Reader;

static Sym *read_value(Reader *reader, Value *value, Sym *const *coordinates);

static bool fits(Sym *a, Interval range) {
    Interval interval = sym_interval(a);
    return interval.low >= range.low && interval.high <= range.high;
}

bool sym_is_moderate(Sym *a) { return fits(a, (Interval){INT64_MIN / 4, INT64_MAX / 4}); }
static bool cannot_wrap(Sym *a) { return sym_as_atom(a) || sym_is_moderate(a); }

static bool is_parameter(Atom *leaf, void *data) {
    (void)data;
    return leaf->kind == ATOM_VALUE && leaf->value->origin == ORIGIN_PARAMETER;
}

bool sym_may_overflow(Sym *a) {
    enum { HUGE_COEFFICIENT = 1 << 20 };
    bool is_huge = a->constant > MAX_LENGTH || a->constant < -MAX_LENGTH;
    for (int i = 0; i < a->term_count; i++)
        is_huge |= a->terms[i].coefficient > HUGE_COEFFICIENT || a->terms[i].coefficient < -HUGE_COEFFICIENT;
    return !sym_is_int(a) && (is_huge || sym_any_leaf(a, is_parameter, NULL)) && !cannot_wrap(a);
}

static Sym *read_division(AtomKind kind, Sym *x, Sym *y) {
    if (!cannot_wrap(y) ||
        !(kind == ATOM_CEIL_DIV ? sym_is_moderate(x) && sym_is_moderate(y) : cannot_wrap(x)))
        return NULL;
    Sym *result = sym_operate(kind, x, y);
    return result == sym_operate_strictly(kind, x, y) || sym_interval(y).low > 0 ? result : NULL;
}

static Sym *read_binary(Fn fn, Sym *x, Sym *y) {
    Func *func = x->func;
    bool small_count = sym_is_int(y) && y->constant >= 0 && y->constant < 31;
    switch (fn) {
    case FN_ADD: return sym_add(x, y);
    case FN_SUB: return sym_sub(x, y);
    case FN_MUL:
        return sym_degree(x) + sym_degree(y) <= MAX_DEGREE &&
                       x->term_count * y->term_count <= MAX_TERMS * MAX_TERMS
                   ? sym_mul(x, y)
                   : NULL;
    case FN_FLOOR_DIV: return read_division(ATOM_FLOOR_DIV, x, y);
    case FN_CEIL_DIV: return read_division(ATOM_CEIL_DIV, x, y);
    case FN_MOD: return read_division(ATOM_MOD, x, y);
    case FN_MIN: return cannot_wrap(x) && cannot_wrap(y) ? sym_min(x, y) : NULL;
    case FN_MAX: return cannot_wrap(x) && cannot_wrap(y) ? sym_max(x, y) : NULL;
    case FN_SHL: return small_count ? sym_scale(x, (int64_t)1 << y->constant) : NULL;
    case FN_SHR:
        return small_count ? read_division(ATOM_FLOOR_DIV, x, sym_int(func, (int64_t)1 << y->constant))
                           : NULL;
    case FN_AND:
        // Wrapping leaves the low bits alone.
        return sym_is_int(y) && y->constant < MAX_LENGTH && is_power_of_two(y->constant + 1) && cannot_wrap(x)
                   ? sym_mod(x, sym_offset(y, 1))
                   : NULL;
    default: return NULL;
    }
}

static Sym *read_map(Reader *reader, Op *op, Sym *const *coordinates) {
    Fn fn = op->map.fn;
    DType from = op->operands[0]->dtype, to = op_result(op)->dtype;
    if (!dtype_is_integer(from) || from == DT_U64 || to == DT_U64 || op->operand_count > 2) return NULL;
    Sym *x = read_value(reader, op->operands[0], coordinates), *result = NULL;
    if (!x) return NULL;
    if (fn == FN_CONVERT || fn == FN_NEG) {
        result = fn == FN_NEG ? sym_scale(x, -1) : x;
    } else if (op->operand_count == 2) {
        Sym *y = read_value(reader, op->operands[1], coordinates);
        result = y ? read_binary(fn, x, y) : NULL;
    }
    if (!result || result->term_count > MAX_TERMS || result->weight > HEAVY_SYM) return NULL;
    return to == DT_I64 || fits(result, dtype_interval(to)) ? result : NULL;
}

static Sym *read_op(Reader *reader, Op *op, Sym *const *coordinates) {
    Sym *zero = sym_int(reader->func, 0), *own[MAX_RANK];
    const Shape *shape = &op_result(op)->shape;
    for (int axis = 0; axis < shape->rank; axis++)
        own[axis] = sym_equals(shape->lengths[axis], 1) ? zero : coordinates[axis];
    if (op->code == OP_IOTA) return shape->rank ? own[0] : NULL;
    if (op->code == OP_MAP) return read_map(reader, op, own);
    if (op->code != OP_REMAP) return NULL;
    Sym *inner[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++) inner[axis] = zero;
    for (int axis = 0; axis < shape->rank; axis++)
        if (op->source_axis[axis] >= 0) inner[op->source_axis[axis]] = own[axis];
    return read_value(reader, op->operands[0], inner);
}

static Sym *read_value(Reader *reader, Value *value, Sym *const *coordinates) {
    Sym *result = NULL;
    if (value->origin == ORIGIN_RESULT && dtype_is_integer(value->dtype) && reader->visits++ < MAX_VISITS)
        result = read_op(reader, value->op, coordinates);
    return result || !is_scalar(value) ? result : sym_value(reader->func, value);
}

Sym *sym_of_element(Func *func, Value *value, Sym *const *coordinates) {
    return read_value(&(Reader){func, 0}, value, coordinates);
}

Sym *sym_of(Func *func, Value *value) {
    REQUIRE(func->context, is_scalar(value) && !dtype_is_float(value->dtype));
    Sym *none[MAX_RANK] = {0};
    return sym_of_element(func, value, none);
}

void shape_coordinates(Func *func, const Shape *shape, Sym **coordinates) {
    for (int axis = 0; axis < shape->rank; axis++)
        coordinates[axis] = sym_variable(func, axis, shape->lengths[axis]);
}

static bool varies(Atom *leaf, void *data) {
    (void)data;
    return leaf->kind == ATOM_VARIABLE || !is_launch_value(leaf->value);
}

bool sym_is_uniform(const Sym *a) { return !sym_any_leaf(a, varies, NULL); }

static bool is_made_in(Atom *leaf, void *op) {
    return leaf->kind == ATOM_VARIABLE || value_is_inside(leaf->value, op);
}

bool sym_varies_in(const Sym *a, const Op *op) { return sym_any_leaf(a, is_made_in, (void *)op); }
