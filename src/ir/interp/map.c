// Elementwise functions. scalar_apply defines them all; the commonest also have a loop of their own here.
#include "ir/interp/state.h"

#include "support/integers.h"
#include "support/scalar_float.h"

#include <math.h>

typedef struct Row {
    int64_t length;
    Scalar *result;
    const Scalar *operands[3];
    int64_t steps[3];
} Row;

#define AS_IS(cell) (cell)
#define MAP_ROW(Type, decode, expression)                                           \
    for (int64_t i = 0; i < row.length; i++) {                                      \
        Type a = decode(row.operands[0][i * row.steps[0]]);                         \
        __attribute__((unused)) Type b = decode(row.operands[1][i * row.steps[1]]); \
        row.result[i] = (expression);                                               \
    }                                                                               \
    return true

static bool map_f32_row(Fn fn, Row row) {
    switch (fn) {
    case FN_ADD: MAP_ROW(float, f32_from_bits, f32_bits(a + b));
    case FN_SUB: MAP_ROW(float, f32_from_bits, f32_bits(a - b));
    case FN_MUL: MAP_ROW(float, f32_from_bits, f32_bits(a * b));
    case FN_DIV: MAP_ROW(float, f32_from_bits, f32_bits(a / b));
    case FN_EXP: MAP_ROW(double, f32_from_bits, f32_bits((float)exp(a)));
    case FN_EXP2: MAP_ROW(double, f32_from_bits, f32_bits((float)exp2(a)));
    default: return false;
    }
}

static bool map_64_bit_row(Fn fn, Row row) {
    switch (fn) {
    case FN_ADD: MAP_ROW(Scalar, AS_IS, a + b);
    case FN_SUB: MAP_ROW(Scalar, AS_IS, a - b);
    case FN_MUL: MAP_ROW(Scalar, AS_IS, a * b);
    default: return false;
    }
}

static bool map_signed_row(Fn fn, Row row) {
    switch (fn) {
    case FN_LT: MAP_ROW(int64_t, (int64_t), a < b);
    case FN_LE: MAP_ROW(int64_t, (int64_t), a <= b);
    default: return false;
    }
}

// These keep an element's extension to 64 bits, whatever its type.
static bool map_bitwise_row(Fn fn, Row row) {
    switch (fn) {
    case FN_AND: MAP_ROW(Scalar, AS_IS, a & b);
    case FN_OR: MAP_ROW(Scalar, AS_IS, a | b);
    case FN_XOR: MAP_ROW(Scalar, AS_IS, a ^ b);
    default: return false;
    }
}

static bool map_common_row(Fn fn, DType result, DType operand, Row row) {
    if (fn == FN_SELECT) {
        MAP_ROW(Scalar, AS_IS, a ? b : row.operands[2][i * row.steps[2]]);
    }
    if (fn == FN_CONVERT && operand == DT_BF16 && result == DT_F32) {
        MAP_ROW(Scalar, AS_IS, a << 16);
    }
    if (operand == DT_F32) return map_f32_row(fn, row);
    if ((operand == DT_I64 || operand == DT_U64) && map_64_bit_row(fn, row)) return true;
    return map_bitwise_row(fn, row) || (dtype_is_signed(operand) && map_signed_row(fn, row));
}

static DType operand_type(const Op *op) { return op->operands[op->operand_count - 1]->dtype; }

static void map_row(const Op *op, Row row) {
    DType result = op_result(op)->dtype, operand = operand_type(op);
    if (map_common_row(op->map.fn, result, operand, row)) return;
    for (int64_t i = 0; i < row.length; i++) {
        Scalar arguments[3];
        for (int k = 0; k < 3; k++) arguments[k] = row.operands[k][i * row.steps[k]];
        row.result[i] = scalar_apply(op->map.fn, result, operand, arguments);
    }
}

// The number of terms in the sum that `value` is, or 0.
static int64_t terms_in_sum(Interp *interp, const Value *value) {
    while (defined_by(value, OP_REMAP) || defined_by(value, OP_RESHAPE) || defined_by_fn(value, FN_CONVERT))
        value = value->op->operands[0];
    const Op *sum = defined_by(value, OP_REDUCE);
    if (!sum) return 0;
    Window whole = whole_window(interp, &sum->operands[0]->shape);
    int64_t terms = 1;
    for (int axis = 0; axis < whole.rank; axis++)
        if (sum->fold.axes >> axis & 1) terms *= whole.lengths[axis];
    return terms;
}

// A mean is a sum that is divided by its number of terms. Dividing by the true count is not worth a warning.
static void check_mean(Interp *interp, const Op *op, Scalar divisor) {
    if (scalar_to_double(operand_type(op), divisor) != (double)terms_in_sum(interp, op->operands[0])) return;
    warn_once(interp, op, "this mean counts zeros that were read outside a tensor",
              "index with tiles() or span(), whose edge tiles are shorter");
}

// An operand that decides the result alone hides an undefined one: `inside & (junk > 0)` is defined.
static uint8_t result_flags(Interp *interp, const Op *op, const Scalar *arguments, const uint8_t *flags,
                            Scalar result) {
    Fn fn = op->map.fn;
    if (fn == FN_SELECT) return (flags[0] & FLAG_UNDEFINED) | flags[arguments[0] ? 1 : 2];
    if (fn == FN_DIV && flags[0] & FLAG_DILUTED) check_mean(interp, op, arguments[1]);
    uint8_t all = 0;
    for (int k = 0; k < op->operand_count; k++) {
        bool decides =
            (fn == FN_AND && !arguments[k]) || (fn == FN_OR && operand_type(op) == DT_BOOL && arguments[k]);
        if (decides && !flags[k]) return 0;
        all |= flags[k];
    }
    if (fn != FN_CONVERT) all &= (uint8_t)~FLAG_DILUTED;
    if (all & FLAG_OUTSIDE && (fn_is_comparison(fn) || scalar_to_double(op_result(op)->dtype, result) != 0))
        all &= (uint8_t)~FLAG_OUTSIDE;
    return all;
}

static void flag_row(const Step *step, const Walk *walk, const Array *const *arrays, Array *result) {
    for (int64_t i = 0; i < walk->row_length; i++) {
        Scalar arguments[3];
        uint8_t flags[3];
        for (int k = 0; k < 3; k++) {
            int64_t offset = walk->offsets[k] + i * walk->steps[k];
            arguments[k] = arrays[k]->cells[offset];
            flags[k] = flags_at(arrays[k], offset);
        }
        if (!(flags[0] | flags[1] | flags[2])) continue;
        int64_t place = walk->offsets[3] + i;
        add_flags_at(result, place,
                     result_flags(step->interp, step->op, arguments, flags, result->cells[place]));
    }
}

Array compute_map(const Step *step) {
    const Op *op = step->op;
    Array result =
        array_create(step->interp, op_result(op)->dtype, step->window->rank, step->window->lengths);
    const Array *arrays[4] = {[3] = &result};
    for (int k = 0; k < 3; k++) arrays[k] = step->operands[min_i64(k, op->operand_count - 1)];
    Walk walk;
    for (walk_start(&walk, result.rank, result.lengths, 4, arrays); !walk.done; walk_next(&walk)) {
        Row row = {.length = walk.row_length, .result = result.cells + walk.offsets[3]};
        for (int k = 0; k < 3; k++) {
            row.operands[k] = arrays[k]->cells + walk.offsets[k];
            row.steps[k] = walk.steps[k];
        }
        map_row(op, row);
        if (arrays[0]->flags || arrays[1]->flags || arrays[2]->flags) flag_row(step, &walk, arrays, &result);
    }
    return result;
}

void compute_scalar_map(Interp *interp, const Op *op) {
    Scalar arguments[3] = {0};
    uint8_t flags[3] = {0};
    for (int k = 0; k < op->operand_count; k++) {
        const Array *operand = array_of(interp, op->operands[k]);
        arguments[k] = operand->cells[0];
        flags[k] = flags_at(operand, 0);
    }
    Scalar result = scalar_apply(op->map.fn, op_result(op)->dtype, operand_type(op), arguments);
    bool flagged = flags[0] | flags[1] | flags[2];
    set_scalar(interp, op_result(op), result,
               flagged ? result_flags(interp, op, arguments, flags, result) : 0);
}
