// Specialises a grid on what nearly every call has: extents that fit in 32 bits, a unit stride, and rows that
// start at multiples of 16 bytes.
#include "codegen/gpu/schedule/schedule.h"
#include "support/integers.h"

static void assume_small(Sym *a) {
    if (assume_at_least(a, 0)) assume_at_most(a, SMALL_EXTENT);
}

static void assume_small_scalar(Func *func, Value *value) {
    if (value->origin == ORIGIN_DIMENSION) assume_small(sym_value(func, value));
    bool is_integer = value->origin == ORIGIN_PARAMETER && is_scalar(value) && value->dtype == DT_I64;
    if (is_integer && assume_at_least(sym_value(func, value), -SMALL_EXTENT))
        assume_at_most(sym_value(func, value), SMALL_EXTENT);
}

// Whether its rows come in whole units of `bytes`.
static bool assume_tidy_tensor(Func *func, Value *tensor, bool has_products, int bytes) {
    int rank = tensor->shape.rank, inner = rank - 1;
    while (inner >= 0 && !assume_equal(tensor->strides[inner], 1)) inner--;
    for (int axis = 0; axis < rank; axis++) {
        assume_small(tensor->shape.lengths[axis]);
        assume_small(tensor->strides[axis]);
    }
    if (inner < 0 || !assume_aligned(func, tensor, bytes)) return false;
    int vector = 8 * bytes / dtype_bits(tensor->dtype);
    Sym *row = tensor->shape.lengths[inner];
    int64_t length;
    // Short rows that follow one another count as one long row.
    if (inner > 0 && !has_products && assume_at_most(row, SHORT_ROW) && assume_exact(row, &length) &&
        length % vector && assume_equal(tensor->strides[inner - 1], length))
        row = tensor->shape.lengths[--inner];
    for (int axis = 0; axis < rank; axis++)
        if (!prove_equal(tensor->strides[axis], sym_int(func, 1)) && axis != inner &&
            !assume_multiple(tensor->strides[axis], vector))
            return false;
    return assume_multiple(row, vector);
}

// An asynchronous copy of a factor can also take 4 bytes at a time. That is worth variants for a large tensor
// of short rows, which is not packed.
static bool has_many_short_rows(Func *func, const ValueList *captured) {
    enum { LARGE = 1 << 18, SHORT = 500 };
    FOR_EACH(value, *captured) {
        const Shape *shape = &(*value)->shape;
        if (!is_tensor(*value) || shape->rank < 2 || dtype_bits((*value)->dtype) >= 32) continue;
        Sym *side = sym_min(shape->lengths[shape->rank - 1], shape->lengths[shape->rank - 2]);
        if (guard_nonnegative(
                sym_min(sym_offset(shape_size(func, shape), -LARGE), sym_sub(sym_int(func, SHORT), side))))
            return true;
    }
    return false;
}

bool has_rows_of(Value *tensor, int64_t bytes) {
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        Sym *stride = tensor->strides[axis];
        if (!prove_equal(stride, sym_int(stride->func, 1)) &&
            !assume_multiple(stride, 8 * bytes / dtype_bits(tensor->dtype)))
            return false;
    }
    return true;
}

// A row of wide elements may also measure a slice of narrow ones, as RoPE's angles measure half a head.
static void assume_common_rows(Func *func, const ValueList *captured) {
    int narrowest = 32;
    FOR_EACH(value, *captured)
        if (is_tensor(*value) && (*value)->dtype != DT_BOOL)
            narrowest = (int)clamp_i64(dtype_bits((*value)->dtype), 16, narrowest);
    FOR_EACH(value, *captured) {
        const Shape *shape = &(*value)->shape;
        if (is_tensor(*value) && shape->rank > 1 && tensor_is_read_only(func, *value) &&
            prove_multiple(shape->lengths[shape->rank - 1], 4))
            assume_multiple(shape->lengths[shape->rank - 1], 128 / narrowest);
    }
}

static void assume_small_domains(const Op *op) {
    for (int i = 0; i < op->loop.domain_count; i++) assume_at_most(op->loop.domains[i]->high, SMALL_EXTENT);
}

// A small positive divisor that is known at launch becomes a multiplication.
static void assume_small_divisor(Func *func, const Op *op) {
    if (op->code != OP_MAP || (op->map.fn != FN_FLOOR_DIV && op->map.fn != FN_MOD)) return;
    if (!is_scalar(op->operands[1]) || op->operands[1]->dtype != DT_I64) return;
    Sym *divisor = sym_of(func, op->operands[1]);
    if (assume_at_least(divisor, 1)) assume_at_most(divisor, SMALL_EXTENT);
}

void assume_common_case(Func *func, Op *grid) {
    FOR_EACH(dimension, func->dimensions) assume_small_scalar(func, *dimension);
    FOR_EACH(parameter, func->parameters) assume_small_scalar(func, parameter->value);
    OpList ops = collect_ops(func, op_body(grid));
    bool has_products = false;
    FOR_EACH(op, ops) has_products |= (*op)->code == OP_DOT;
    ValueList captured = captured_values(func, grid);
    FOR_EACH(value, captured)
        if (is_tensor(*value) && !assume_tidy_tensor(func, *value, has_products, 16) && has_products &&
            dtype_bits((*value)->dtype) < 32 && has_many_short_rows(func, &captured))
            assume_tidy_tensor(func, *value, true, 4);
    if (!has_products) assume_common_rows(func, &captured);
    assume_small_domains(grid);
    FOR_EACH(op, ops) {
        if ((*op)->code == OP_LOOP) assume_small_domains(*op);
        assume_small_divisor(func, *op);
    }
    // ptxas turns a long run of accesses under one condition into branches, and moves loads into those.
    for (int i = 0; i < grid->loop.domain_count && is_long_program(&ops); i++) {
        const Domain *domain = grid->loop.domains[i];
        if (domain->size > 1) assume_multiple(sym_sub(domain->high, domain->low), domain->size);
    }
}
