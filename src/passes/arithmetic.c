// The rewrites of floating-point arithmetic that the language allows: see "Arithmetic" in docs/language.md.
//
// A product is absorbed only by its one user. LLVM and ptxas are not so careful, and fusion copies values.
#include "passes/pipeline.h"

#include <math.h>

typedef struct Rewriter {
    Func *func;
    int *uses;
    int counted; // values made later have no entry in `uses`
} Rewriter;

// The operation that makes `value`, if `user` is beside it and is its only user.
static Op *private_source(const Rewriter *rewriter, Value *value, const Op *user) {
    bool is_private = value->origin == ORIGIN_RESULT && value->op->parent == user->parent &&
                      (value->id >= rewriter->counted || rewriter->uses[value->id] == 1);
    return is_private ? value->op : NULL;
}

static void rewrite_maps(Func *func, Value *(*rewrite)(const Rewriter *, Builder *, Op *)) {
    Rewriter rewriter = {func, count_uses(func, func->body), func->value_count};
    Mapping mapping = {.func = func};
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(op, ops) {
        if ((*op)->code != OP_MAP || !enclosing_op(*op, OP_GRID)) continue;
        Builder b = builder_before(func, *op);
        Value *better = rewrite(&rewriter, &b, *op);
        if (!better) continue;
        better->name = op_result(*op)->name;
        mapping_set(&mapping, op_result(*op), better);
    }
    block_apply_mapping(func->body, &mapping);
    remove_dead_code(func, func->body);
}

static Value *add_in_dot(const Rewriter *rewriter, Builder *b, Op *op) {
    if (op->map.fn != FN_ADD) return NULL;
    for (int i = 1; i >= 0; i--) {
        Op *dot = private_source(rewriter, op->operands[i], op);
        Value *addend = op->operands[1 - i];
        if (dot && dot->code == OP_DOT && is_zero(dot->operands[2]) &&
            prove_same_shape(&addend->shape, &op_result(dot)->shape))
            return build_dot(b, dot->operands[0], dot->operands[1], addend);
    }
    return NULL;
}

void accumulate_in_dots(Func *func) { rewrite_maps(func, add_in_dot); }

// Adding -0 changes nothing, and leaves no product for a later step to absorb.
static Value *minus_zero(Builder *b, DType dtype) { return build_float(b, dtype, -0.0); }

static bool comes_from_sum(Value *value, int depth) {
    if (depth == 0 || value->origin != ORIGIN_RESULT) return false;
    Op *op = value->op;
    if (op->code == OP_REDUCE) return op->fold.combine == COMBINE_SUM;
    if (op->code == OP_LOOP)
        return comes_from_sum(block_yield(op_body(op))->operands[value->index], depth - 1);
    if (op->code != OP_MAP && op->code != OP_REMAP) return false;
    for (int i = 0; i < op->operand_count; i++)
        if (dtype_is_float(op->operands[i]->dtype) && comes_from_sum(op->operands[i], depth - 1)) return true;
    return false;
}

static bool can_use_reciprocal(const Op *op) {
    enum { SEARCH_DEPTH = 10 };
    return op->code == OP_MAP && op->map.fn == FN_DIV &&
           !prove_same_shape(&op->operands[1]->shape, &op_result(op)->shape) &&
           comes_from_sum(op->operands[1], SEARCH_DEPTH);
}

static Value *build_reciprocal(Builder *b, const Op *division) {
    Value *divisor = division->operands[1], *operands[] = {build_float(b, divisor->dtype, 1), divisor};
    return build_map(b, FN_DIV, divisor->dtype, operands, division->map.approximate);
}

static Value *divide_by_reciprocal(const Rewriter *rewriter, Builder *b, Op *op) {
    (void)rewriter;
    if (!can_use_reciprocal(op)) return NULL;
    DType dtype = op_result(op)->dtype;
    Value *factors[3] = {op->operands[0], build_reciprocal(b, op)};
    factors[2] = minus_zero(b, dtype);
    return build_map(b, FN_FMA, dtype, factors, false);
}

// `value` reaches whoever picks from it unchanged, but for its sign and its place.
static void round_if_shared(Func *func, Value *value, const int *uses, bool is_shared, int depth) {
    if (!depth || value->origin != ORIGIN_RESULT || !dtype_is_float(value->dtype)) return;
    Op *op = value->op;
    is_shared |= uses[value->id] > 1;
    // Later, a launch that reads the divisor from memory could not tell that it is a sum.
    bool divides = is_shared && !func->options->strict && can_use_reciprocal(op);
    if (divides || (is_shared && defined_by_fn(value, FN_MUL))) {
        Builder b = builder_before(func, op);
        if (divides) op->operands[1] = build_reciprocal(&b, op);
        op->map.fn = FN_FMA;
        op->map.approximate = false;
        op_add_operand(func, op, minus_zero(&b, value->dtype));
    }
    bool passes_on = op->code == OP_REMAP || op->code == OP_RESHAPE || op->code == OP_GATHER ||
                     defined_by_fn(value, FN_NEG) || defined_by_fn(value, FN_SELECT);
    for (int i = 0; passes_on && i < op->operand_count; i++)
        round_if_shared(func, op->operands[i], uses, is_shared, depth - 1);
}

static bool is_extreme(Fn fn) { return fn == FN_MAX || fn == FN_MIN; }

static bool picks_elements(const Op *op) {
    if (op->code == OP_MAP) return is_extreme(op->map.fn);
    if (op->code != OP_REDUCE && op->code != OP_SCAN) return op->code == OP_SORT || op->code == OP_GATHER;
    return op->fold.combine == COMBINE_CUSTOM || is_extreme(combine_fn(op->fold.combine));
}

// In `s - max(s)`, a product `s` that the subtraction absorbed would miss its own maximum by a rounding
// error. Beside a mask of -1e9 that is enough to overflow an exponential.
void round_compared_products(Func *func) {
    enum { MOST_DEPTH = 6 };
    const int *uses = count_uses(func, func->body);
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(op, ops)
        for (int i = 0; picks_elements(*op) && i < (*op)->operand_count; i++)
            round_if_shared(func, (*op)->operands[i], uses, false, MOST_DEPTH);
}

static Value *fuse_multiply_add(const Rewriter *rewriter, Builder *b, Op *op) {
    DType dtype = op_result(op)->dtype;
    if ((op->map.fn != FN_ADD && op->map.fn != FN_SUB) || !dtype_is_float(dtype)) return NULL;
    for (int i = 0; i < 2; i++) {
        Op *product = private_source(rewriter, op->operands[i], op);
        if (!product || !defined_by_fn(op->operands[i], FN_MUL) ||
            !prove_same_shape(&op_result(product)->shape, &op_result(op)->shape))
            continue;
        Value *operands[] = {product->operands[0], product->operands[1], op->operands[1 - i]};
        int negated = i == 0 ? 2 : is_scalar(operands[0]) ? 0 : 1;
        if (op->map.fn == FN_SUB) operands[negated] = build_unary(b, FN_NEG, operands[negated]);
        return build_map(b, FN_FMA, dtype, operands, false);
    }
    return NULL;
}

void relax_arithmetic(Func *func) {
    if (func->options->strict) return;
    rewrite_maps(func, divide_by_reciprocal);
    rewrite_maps(func, fuse_multiply_add);
}
