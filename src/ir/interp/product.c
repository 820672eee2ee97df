// DOT and CONTRACT, both as batches of matrix products.
//
// The axes fall into four groups: those of both operands (batches), of the left or the right alone (rows and
// columns), and those that are summed. Tables of offsets flatten each group. Operands are packed as doubles,
// or as 64-bit integers, and a result is rounded once, after its addend.
#include "ir/interp/state.h"

#include "support/integers.h"
#include "support/scalar_float.h"

#include <string.h>

enum { LEFT, RIGHT, RESULT, ADDEND, PARTS };
enum { BATCHES, ROWS, COLUMNS, TERMS, GROUPS };
enum { PANEL = 4, LANES = 4, WIDE_PANEL = 2 * LANES }; // rows and columns of a block of results

typedef struct Group {
    int64_t count;
    int64_t (*offsets)[PARTS];
} Group;

// Rows or columns in panels: for each panel, for each term, one element of each line.
typedef struct Packed {
    Scalar *cells;  // the bits of doubles, or integers
    uint8_t *flags; // for each line
} Packed;

typedef struct Product {
    Interp *interp;
    Array parts[PARTS]; // of one rank; the addend has no cells if there is none
    Group groups[GROUPS];
    Packed packed[2];
    const int64_t *batch;
    bool is_float;
} Product;

static int group_of(const Product *product, unsigned summed, int axis) {
    if (summed >> axis & 1) return TERMS;
    if (product->parts[RIGHT].lengths[axis] == 1) return ROWS;
    return product->parts[LEFT].lengths[axis] == 1 ? COLUMNS : BATCHES;
}

static Group list_group(const Product *product, const int64_t *lengths, unsigned summed, int kind) {
    int rank = product->parts[RESULT].rank;
    int64_t own[MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        own[axis] = group_of(product, summed, axis) == kind ? lengths[axis] : 1;
    Group group = {.count = count_elements(rank, own)};
    group.offsets = scratch_take(product->interp, group.count, sizeof *group.offsets);
    const Array *parts = product->parts;
    int64_t next = 0;
    Walk walk;
    walk_start(&walk, rank, own, PARTS, (const Array *[]){parts, parts + 1, parts + 2, parts + 3});
    for (; !walk.done; walk_next(&walk))
        for (int64_t i = 0; i < walk.row_length; i++, next++)
            for (int part = 0; part < PARTS; part++)
                group.offsets[next][part] = walk.offsets[part] + i * walk.steps[part];
    return group;
}

static inline Scalar widen(DType dtype, bool is_float, Scalar cell) {
    if (dtype == DT_F32) return f64_bits(f32_from_bits(cell));
    if (dtype == DT_BF16) return f64_bits(f32_from_bits(cell << 16));
    return is_float ? f64_bits(float_decode(dtype, cell)) : cell;
}

// A line is undefined if any of it is, and outside if all of it is.
static uint8_t line_flags(const Product *product, int side, int64_t start) {
    const Group *terms = &product->groups[TERMS];
    const uint8_t *flags = product->parts[side].flags;
    if (!flags || !terms->count) return 0;
    uint8_t any = 0, all = FLAG_OUTSIDE;
    for (int64_t k = 0; k < terms->count; k++) {
        any |= flags[start + terms->offsets[k][side]];
        all &= flags[start + terms->offsets[k][side]];
    }
    return (any & FLAG_UNDEFINED) | all;
}

// The last panel is filled up with copies of the last line.
static void pack(const Product *product, int side, int panel) {
    const Group *lines = &product->groups[side == LEFT ? ROWS : COLUMNS], *terms = &product->groups[TERMS];
    const Array *array = &product->parts[side];
    const Packed *packed = &product->packed[side];
    Scalar *next = packed->cells;
    for (int64_t first = 0; first < lines->count; first += panel) {
        int64_t starts[WIDE_PANEL];
        for (int i = 0; i < panel; i++) {
            starts[i] = product->batch[side] + lines->offsets[min_i64(first + i, lines->count - 1)][side];
            packed->flags[first + i] = line_flags(product, side, starts[i]);
        }
        for (int64_t k = 0; k < terms->count; k++)
            for (int i = 0; i < panel; i++)
                *next++ =
                    widen(array->dtype, product->is_float, array->cells[starts[i] + terms->offsets[k][side]]);
    }
}

typedef double Doubles __attribute__((vector_size(LANES * sizeof(double))));

static inline __attribute__((always_inline)) void multiply_floats(const Scalar *left, const Scalar *right,
                                                                  int64_t terms, Scalar *block) {
    Doubles sums[PANEL][2] = {0};
    for (int64_t k = 0; k < terms; k++, left += PANEL, right += WIDE_PANEL) {
        Doubles low, high;
        memcpy(&low, right, sizeof low);
        memcpy(&high, right + LANES, sizeof high);
#pragma GCC unroll 4
        for (int i = 0; i < PANEL; i++) {
            sums[i][0] += f64_from_bits(left[i]) * low;
            sums[i][1] += f64_from_bits(left[i]) * high;
        }
    }
    memcpy(block, sums, sizeof sums);
}

__attribute__((target("avx"))) static void multiply_floats_with_avx(const Scalar *left, const Scalar *right,
                                                                    int64_t terms, Scalar *block) {
    multiply_floats(left, right, terms, block);
}

static void multiply_integers(const Scalar *left, const Scalar *right, int64_t terms, Scalar *block) {
    memset(block, 0, sizeof(Scalar) * PANEL * WIDE_PANEL);
    for (int64_t k = 0; k < terms; k++, left += PANEL, right += WIDE_PANEL)
        for (int i = 0; i < PANEL; i++)
            for (int j = 0; j < WIDE_PANEL; j++) block[i * WIDE_PANEL + j] += left[i] * right[j];
}

static int64_t place_in(const Product *product, int part, int64_t row, int64_t column) {
    return product->batch[part] + product->groups[ROWS].offsets[row][part] +
           product->groups[COLUMNS].offsets[column][part];
}

static void finish_element(Product *product, int64_t row, int64_t column, Scalar sum) {
    Array *result = &product->parts[RESULT];
    const Array *addend = &product->parts[ADDEND];
    int64_t place = place_in(product, RESULT, row, column), added = place_in(product, ADDEND, row, column);
    Scalar extra = addend->cells ? widen(result->dtype, product->is_float, addend->cells[added]) : 0;
    double real = f64_from_bits(sum) + f64_from_bits(extra);
    if (!product->is_float)
        result->cells[place] = scalar_from_int(result->dtype, (int64_t)(sum + extra));
    else
        result->cells[place] = result->dtype == DT_F32 ? f32_bits((float)real) : f64_bits(real);
    uint8_t flags = product->packed[LEFT].flags[row] | product->packed[RIGHT].flags[column];
    if (result->cells[place]) flags &= FLAG_UNDEFINED;
    add_flags_at(result, place, flags | (flags_at(addend, added) & FLAG_UNDEFINED));
}

static void multiply_batch(Product *product) {
    int64_t rows = product->groups[ROWS].count, columns = product->groups[COLUMNS].count;
    int64_t terms = product->groups[TERMS].count;
    bool has_avx = __builtin_cpu_supports("avx");
    pack(product, LEFT, PANEL);
    pack(product, RIGHT, WIDE_PANEL);
    for (int64_t column = 0; column < columns; column += WIDE_PANEL) {
        spend(product->interp, (rows + PANEL) * terms);
        for (int64_t row = 0; row < rows; row += PANEL) {
            const Scalar *left = product->packed[LEFT].cells + row * terms;
            const Scalar *right = product->packed[RIGHT].cells + column * terms;
            Scalar block[PANEL * WIDE_PANEL];
            if (!product->is_float)
                multiply_integers(left, right, terms, block);
            else if (has_avx)
                multiply_floats_with_avx(left, right, terms, block);
            else
                multiply_floats(left, right, terms, block);
            for (int i = 0; i < min_i64(PANEL, rows - row); i++)
                for (int j = 0; j < min_i64(WIDE_PANEL, columns - column); j++)
                    finish_element(product, row + i, column + j, block[i * WIDE_PANEL + j]);
        }
    }
}

static Packed take_packed(const Product *product, int group, int panel) {
    int64_t lines = round_up(product->groups[group].count, panel);
    int64_t cells = count_elements(2, (int64_t[]){lines, product->groups[TERMS].count});
    return (Packed){scratch_take(product->interp, cells, sizeof(Scalar)),
                    scratch_take(product->interp, lines, 1)};
}

static void multiply(Product *product, const int64_t *lengths, unsigned summed) {
    for (int kind = 0; kind < GROUPS; kind++)
        product->groups[kind] = list_group(product, lengths, summed, kind);
    product->packed[LEFT] = take_packed(product, ROWS, PANEL);
    product->packed[RIGHT] = take_packed(product, COLUMNS, WIDE_PANEL);
    for (int64_t batch = 0; batch < product->groups[BATCHES].count; batch++) {
        product->batch = product->groups[BATCHES].offsets[batch];
        multiply_batch(product);
    }
    for (int kind = 0; kind < GROUPS; kind++) scratch_return(product->interp, product->groups[kind].offsets);
    for (int side = LEFT; side <= RIGHT; side++) {
        scratch_return(product->interp, product->packed[side].cells);
        scratch_return(product->interp, product->packed[side].flags);
    }
}

// A matrix, with a new axis of length 1 at `axis`.
static Array with_unit_axis(const Array *matrix, int axis) {
    Array cube = *matrix;
    if (!matrix->rank) return cube;
    cube.rank = 3;
    for (int to = 0, from = 0; to < 3; to++) {
        cube.lengths[to] = to == axis ? 1 : matrix->lengths[from];
        cube.strides[to] = to == axis ? 0 : matrix->strides[from++];
    }
    return cube;
}

Array compute_product(const Step *step) {
    const Op *op = step->op;
    Array result =
        array_create(step->interp, op_result(op)->dtype, step->window->rank, step->window->lengths);
    if (!array_count(&result)) return result;
    Product product = {.interp = step->interp, .is_float = dtype_is_float(result.dtype)};
    Array *parts = product.parts;
    if (op->code == OP_DOT) {
        parts[LEFT] = with_unit_axis(step->operands[0], 2);
        parts[RIGHT] = with_unit_axis(step->operands[1], 0);
        parts[ADDEND] = with_unit_axis(step->operands[2], 1);
        parts[RESULT] = with_unit_axis(&result, 1);
    } else {
        parts[LEFT] = *step->operands[0];
        parts[RIGHT] = *step->operands[1];
        parts[RESULT] = result;
    }
    int64_t lengths[MAX_RANK];
    for (int axis = 0; axis < parts[RESULT].rank; axis++)
        lengths[axis] = parts[parts[LEFT].lengths[axis] == 1 ? RIGHT : LEFT].lengths[axis];
    multiply(&product, lengths, op->code == OP_DOT ? 1u << 1 : op->fold.axes);
    result.flags = parts[RESULT].flags;
    return result;
}
