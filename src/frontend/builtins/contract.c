// `@` and `einsum`. A product of two matrices is a DOT; any other puts its operands on common axes for a
// CONTRACT.
#include "frontend/builtins/builtins.h"

#include <string.h>

static bool is_f8_pair(DType a, DType b) {
    return (a == DT_F8E4M3 && b == DT_F8E5M2) || (a == DT_F8E5M2 && b == DT_F8E4M3);
}
static bool is_i8_pair(DType a, DType b) { return (a == DT_I8 && b == DT_U8) || (a == DT_U8 && b == DT_I8); }
static bool can_multiply(DType a, DType b) { return a == b || is_f8_pair(a, b) || is_i8_pair(a, b); }

static Value *factor_value(Elaborator *e, Object *x) {
    return dtype_of(expect_numeric(e, x)) == DT_BOOL ? to_wide(e, x) : to_value(e, x);
}

static void expect_one_type(Elaborator *e, const Object *left, const Object *right) {
    DType a = dtype_of(left), b = dtype_of(right);
    if (can_multiply(a, b)) return;
    DType narrower = dtype_bits(a) < dtype_bits(b) ? a : b;
    reject(
        e,
        "both sides of a product must have one type, but these are %s and %s: convert one with `.to(%s)` or "
        "`.to(%s)`",
        dtype_name(a), dtype_name(b), dtype_name(narrower), dtype_name(narrower == a ? b : a));
}

static void expect_inner_lengths(Elaborator *e, const Shape *a, const Shape *b) {
    Sym *left = a->lengths[a->rank - 1], *right = b->lengths[b->rank > 1 ? b->rank - 2 : 0];
    if (prove_equal(left, right)) return;
    const char *fix = NULL;
    if (b->rank > 1 && prove_equal(left, b->lengths[b->rank - 1]))
        fix = b->rank == 2 ? "transpose the right side with `.T`" : "transpose the right side with `.mT`";
    else if (a->rank > 1 && prove_equal(a->lengths[a->rank - 2], right))
        fix = a->rank == 2 ? "transpose the left side with `.T`" : "transpose the left side with `.mT`";
    reject_with_fix(e, fix, "cannot multiply %s by %s: the inner lengths %s and %s differ",
                    shape_string(e->context, a), shape_string(e->context, b), sym_string(left),
                    sym_string(right));
}

Object *matrix_product(Elaborator *e, Object *a, Object *b) {
    Value *pair[] = {factor_value(e, a), NULL};
    pair[1] = factor_value(e, b);
    int left_rank = rank_of(a), right_rank = rank_of(b);
    if (left_rank == 0 || right_rank == 0)
        reject_with_fix(e, "use `*`", "`@` takes vectors and matrices, not scalars");
    expect_one_type(e, a, b);
    expect_inner_lengths(e, &pair[0]->shape, &pair[1]->shape);
    if (left_rank == 2 && right_rank == 2)
        return value_object(e, build_dot(&e->builder, pair[0], pair[1], NULL));
    // As [..., M, K, 1] and [..., 1, K, N], less the axes that a vector lacks.
    if (right_rank > 1) pair[0] = insert_axis(e, pair[0], left_rank);
    if (right_rank > 1 && left_rank > 1) pair[1] = insert_axis(e, pair[1], right_rank - 2);
    unsigned inner = 1U << (broadcast_together(e, 2, pair).rank - (right_rank > 1 ? 2 : 1));
    return value_object(
        e, build_drop_axes(&e->builder, build_contract(&e->builder, pair[0], pair[1], inner), inner));
}

// einsum

typedef struct Equation {
    char letters[MAX_RANK + 1]; // the result's, then the summed ones
    int kept;
    Shape shape;
    const char *inputs; // with no spaces
} Equation;

static bool is_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }

static void add_letter(Elaborator *e, Equation *equation, char letter) {
    if (strchr(equation->letters, letter)) return;
    append_length(e, &equation->shape, sym_int(e->func, 1));
    equation->letters[equation->shape.rank - 1] = letter;
}

static Equation read_equation(Elaborator *e, const Object *text) {
    if (text->kind != OBJECT_STRING) reject(e, "`einsum` takes a string first, such as \"mk,kn->mn\"");
    char *inputs = context_alloc(e->context, strlen(text->string) + 1), *end = inputs;
    for (const char *c = text->string; *c; c++)
        if (*c != ' ') *end++ = *c;
    Equation equation = {.inputs = inputs};
    char *arrow = strstr(inputs, "->");
    if (arrow) *arrow = '\0';
    for (const char *c = inputs; *c; c++)
        if (!is_letter(*c) && *c != ',')
            reject(e, "an `einsum` equation holds only letters, commas and `->`");
    for (const char *c = arrow ? arrow + 2 : ""; *c; c++) {
        if (!is_letter(*c) || !strchr(inputs, *c) || strchr(equation.letters, *c))
            reject(e, "each letter of an `einsum` result must come from an operand, and stand once");
        add_letter(e, &equation, *c);
    }
    for (char c = 'A'; !arrow && c <= 'z'; c++)
        if (strchr(inputs, c) && strchr(inputs, c) == strrchr(inputs, c)) add_letter(e, &equation, c);
    equation.kept = equation.shape.rank;
    for (const char *c = inputs; *c; c++)
        if (*c != ',') add_letter(e, &equation, *c);
    return equation;
}

static int letter_axis(const Equation *equation, char letter) {
    return (int)(strchr(equation->letters, letter) - equation->letters);
}

// A letter that stands twice takes a diagonal.
static Value *on_common_axes(Elaborator *e, Equation *equation, Value *x, const char *letters) {
    Shape shape = {.rank = equation->shape.rank};
    int axes[MAX_RANK] = {0};
    bool has_diagonal = false;
    for (int axis = 0; axis < shape.rank; axis++) axes[axis] = -1, shape.lengths[axis] = sym_int(e->func, 1);
    for (int own = 0; own < x->shape.rank; own++) {
        int axis = letter_axis(equation, letters[own]);
        Sym *length = x->shape.lengths[own], **known = &equation->shape.lengths[axis];
        if (!prove_equal(*known, length) &&
            (axes[axis] >= 0 || (!sym_equals(*known, 1) && !sym_equals(length, 1))))
            reject(e, "the letter `%c` stands for both %s and %s", letters[own], sym_string(*known),
                   sym_string(length));
        if (sym_equals(*known, 1)) *known = length;
        has_diagonal |= axes[axis] >= 0;
        axes[axis] = own;
        shape.lengths[axis] = length;
    }
    if (!has_diagonal) return build_remap(&e->builder, x, shape, axes);
    Value *indices[MAX_RANK] = {0};
    for (int own = 0; own < x->shape.rank; own++)
        indices[own] = build_coordinate(&e->builder, &shape, letter_axis(equation, letters[own]));
    return build_gather(&e->builder, x, indices, shape, NULL, NULL);
}

static ValueList einsum_operands(const Call *call, Equation *equation) {
    Elaborator *e = call->e;
    ValueList operands = {0};
    const char *letters = equation->inputs;
    FOR_EACH(argument, call->rest) {
        if (!letters) break;
        Value *x = factor_value(e, argument->object);
        expect_one_type(e, call->rest.items[0].object, argument->object);
        int rank = (int)strcspn(letters, ",");
        if (rank != x->shape.rank)
            reject(e, "`%.*s` names %d axes, but its operand is %s", rank, letters, rank,
                   describe(e, argument->object));
        PUSH(e->context, operands, on_common_axes(e, equation, x, letters));
        letters = letters[rank] ? letters + rank + 1 : NULL;
    }
    if (letters || operands.count != call->rest.count)
        reject(e, "the equation does not name %d operands", call->rest.count);
    return operands;
}

static unsigned long_axes(const Value *x) {
    unsigned axes = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        axes |= (unsigned)!sym_equals(x->shape.lengths[axis], 1) << axis;
    return axes;
}

typedef struct Pairing {
    int first, second;
    unsigned summed;
    int cost;
} Pairing;

// The pair with the fewest axes left. At a tie, one that sums nothing is made inside the next product.
static Pairing choose_pair(const ValueList *operands, unsigned summable) {
    Pairing best = {.cost = INT32_MAX};
    for (int second = 1; second < operands->count; second++)
        for (int first = 0; first < second; first++) {
            unsigned own = long_axes(operands->items[first]) | long_axes(operands->items[second]);
            unsigned summed = own & summable;
            for (int i = 0; i < operands->count; i++)
                if (i != first && i != second) summed &= ~long_axes(operands->items[i]);
            int cost = 2 * __builtin_popcount(own & ~summed) + (summed != 0);
            if (cost < best.cost) best = (Pairing){first, second, summed, cost};
        }
    return best;
}

static Value *multiply_pair(Builder *b, Value *left, Value *right, unsigned summed) {
    if (!summed || !can_multiply(left->dtype, right->dtype)) {
        left = build_convert(b, left, dtype_wide(left->dtype));
        right = build_convert(b, right, dtype_wide(right->dtype));
    }
    return summed ? build_contract(b, left, right, summed) : build_binary(b, FN_MUL, left, right);
}

static Object *run_einsum(const Call *call) {
    Elaborator *e = call->e;
    Builder *b = &e->builder;
    Equation equation = read_equation(e, call->arguments[0]);
    ValueList operands = einsum_operands(call, &equation);
    unsigned summed = (1U << equation.shape.rank) - (1U << equation.kept);
    while (operands.count > 2) {
        Pairing pair = e->func->options->strict ? (Pairing){.second = 1} : choose_pair(&operands, summed);
        Value **items = operands.items;
        items[pair.first] = multiply_pair(b, items[pair.first], items[pair.second], pair.summed);
        for (int i = pair.second; i < operands.count - 1; i++) items[i] = items[i + 1];
        operands.count--;
    }
    Value *first = operands.items[0];
    Value *total =
        operands.count == 2
            ? multiply_pair(b, first, operands.items[1], summed)
            : build_reduce(b, COMBINE_SUM, build_convert(b, first, dtype_wide(first->dtype)), summed);
    return value_object(e, build_drop_axes(b, total, summed));
}

const Builtin CONTRACT_BUILTINS[] = {
    {"einsum", "subscripts *", run_einsum, 0},
    {0},
};
