// Reductions, scans and sorts. Each lays its operands out as lines along its axes, and works on one line at
// a time.
#include "ir/interp/state.h"

#include "support/integers.h"
#include "support/scalar_float.h"

#include <string.h>

typedef struct Lines {
    Interp *interp;
    const Op *op;
    int width;       // how many operands are folded together
    Array *operands; // in lines
    Array *results;
    int64_t count, length;
} Lines;

static Lines lines_start(const Step *step, int width, unsigned axes, Array *results) {
    const Op *op = step->op;
    const Array *first = step->operands[0];
    Lines lines = {step->interp, op, width, scratch_take(step->interp, width, sizeof(Array)), results, 0, 0};
    int64_t outer[MAX_RANK], inner[MAX_RANK];
    for (int axis = 0; axis < first->rank; axis++) {
        outer[axis] = axes >> axis & 1 ? 1 : first->lengths[axis];
        inner[axis] = axes >> axis & 1 ? first->lengths[axis] : 1;
    }
    lines.count = count_elements(first->rank, outer);
    lines.length = count_elements(first->rank, inner);
    for (int i = 0; i < width; i++) lines.operands[i] = array_in_lines(step->interp, step->operands[i], axes);
    for (int i = 0; i < op->result_count; i++)
        results[i] = array_create_lines(step->interp, op->results[i]->dtype, first->rank,
                                        op->code == OP_REDUCE ? outer : first->lengths, axes);
    spend(step->interp, array_count(first));
    return lines;
}

static void lines_finish(Lines *lines) {
    for (int i = 0; i < lines->width; i++) array_release(lines->interp, &lines->operands[i]);
    scratch_return(lines->interp, lines->operands);
}

// Built-in folds

typedef struct Total {
    DType dtype;
    Fn fn;
    bool in_f64; // then `real` is the total, and not `exact`
    double real;
    Scalar exact;
} Total;

static Total total_start(const Op *op) {
    Combine combine = op->fold.combine;
    DType dtype = op_result(op)->dtype;
    Total total = {dtype, combine_fn(combine), false, 0, combine_identity(combine, dtype)};
    total.in_f64 = dtype_is_float(dtype) && (combine == COMBINE_SUM || combine == COMBINE_PROD);
    total.real = scalar_to_double(dtype, total.exact);
    return total;
}

static inline void total_add(Total *total, Scalar term) {
    if (total->in_f64) {
        double real = total->dtype == DT_F32 ? f32_from_bits(term) : f64_from_bits(term);
        total->real = total->fn == FN_ADD ? total->real + real : total->real * real;
        return;
    }
    bool loses =
        total->dtype == DT_F32 && total->fn == FN_MAX && f32_from_bits(term) < f32_from_bits(total->exact);
    if (!loses)
        total->exact = scalar_apply(total->fn, total->dtype, total->dtype, (Scalar[]){total->exact, term});
}

static Scalar total_value(const Total *total) {
    return total->in_f64 ? float_encode(total->dtype, total->real) : total->exact;
}

// A line that is all outside a tensor belongs to a row that does not exist, so only a mixed one is suspect.
static uint8_t reduced_flags(const Lines *lines, int64_t line) {
    const uint8_t *flags = lines->operands[0].flags;
    if (!flags || !lines->length) return 0;
    uint8_t any = 0, all = FLAG_OUTSIDE;
    for (int64_t i = line * lines->length; i < (line + 1) * lines->length; i++) {
        any |= flags[i];
        all &= flags[i];
    }
    Combine combine = lines->op->fold.combine;
    bool mixed = any & FLAG_OUTSIDE && !all;
    if (mixed && (combine == COMBINE_MAX || combine == COMBINE_MIN))
        warn_once(lines->interp, lines->op,
                  combine == COMBINE_MAX ? "this max sees a 0 that was read outside a tensor"
                                         : "this min sees a 0 that was read outside a tensor",
                  combine == COMBINE_MAX ? "read with load(..., fill=-inf), or with fill=0 if that is meant"
                                         : "read with load(..., fill=inf), or with fill=0 if that is meant");
    return (any & FLAG_UNDEFINED) | all | (mixed && combine == COMBINE_SUM ? FLAG_DILUTED : 0);
}

static void reduce_built_in(const Lines *lines) {
    const Total start = total_start(lines->op);
    for (int64_t line = 0; line < lines->count; line++) {
        const Scalar *terms = lines->operands[0].cells + line * lines->length;
        Total total = start;
        for (int64_t i = 0; i < lines->length; i++) total_add(&total, terms[i]);
        lines->results[0].cells[line] = total_value(&total);
        add_flags_at(&lines->results[0], line, reduced_flags(lines, line));
    }
}

static int64_t scan_place(const Lines *lines, int64_t line, int64_t step) {
    return line * lines->length + (lines->op->fold.reverse ? lines->length - 1 - step : step);
}

static void scan_built_in(const Lines *lines) {
    const Total start = total_start(lines->op);
    for (int64_t line = 0; line < lines->count; line++) {
        Total total = start;
        uint8_t flags = 0;
        for (int64_t i = 0; i < lines->length; i++) {
            int64_t place = scan_place(lines, line, i);
            total_add(&total, lines->operands[0].cells[place]);
            lines->results[0].cells[place] = total_value(&total);
            flags |= flags_at(&lines->operands[0], place) & FLAG_UNDEFINED;
            add_flags_at(&lines->results[0], place, flags);
        }
    }
}

// Folds with a block of their own. A tuple is `width` Elements in a row.

typedef struct Element {
    Scalar value;
    uint8_t flags;
} Element;

static void read_tuple(const Lines *lines, int64_t place, Element *tuple) {
    for (int k = 0; k < lines->width; k++)
        tuple[k] = (Element){lines->operands[k].cells[place], flags_at(&lines->operands[k], place)};
}

static void write_tuple(const Lines *lines, int64_t place, const Element *tuple) {
    for (int k = 0; k < lines->width; k++) {
        lines->results[k].cells[place] = tuple[k].value;
        add_flags_at(&lines->results[k], place, tuple[k].flags & FLAG_UNDEFINED);
    }
}

// Combines a tuple with the one after it, in place.
static void combine_tuples(const Lines *lines, Element *tuples) {
    Interp *interp = lines->interp;
    const Block *body = op_body(lines->op);
    for (int k = 0; k < 2 * lines->width; k++)
        set_scalar(interp, body->arguments[k], tuples[k].value, tuples[k].flags);
    FOR_EACH_OP(op, body) execute_op(interp, op);
    for (int k = 0; k < lines->width; k++) {
        const Array *result = array_of(interp, block_yield(body)->operands[k]);
        tuples[k] = (Element){result->cells[0], flags_at(result, 0)};
    }
}

// The block rounds at each step, so the terms are combined in a balanced tree, whose error grows slowest.
static void reduce_custom(const Lines *lines, const Array *const *identities) {
    int64_t width = lines->width;
    Element *stack = scratch_take(lines->interp, 64 * width, sizeof(Element));
    for (int64_t line = 0; line < lines->count; line++) {
        int depth = 0;
        for (int k = 0; k < width; k++) stack[k] = (Element){identities[k]->cells[0], 0};
        for (int64_t i = 0; i < lines->length; i++) {
            read_tuple(lines, line * lines->length + i, stack + depth++ * width);
            for (int64_t pairs = i; pairs & 1; pairs >>= 1)
                combine_tuples(lines, stack + (--depth - 1) * width);
        }
        while (depth > 1) combine_tuples(lines, stack + (--depth - 1) * width);
        write_tuple(lines, line, stack);
    }
    scratch_return(lines->interp, stack);
}

static void scan_custom(const Lines *lines) {
    Element *tuples = scratch_take(lines->interp, 2 * (int64_t)lines->width, sizeof(Element));
    for (int64_t line = 0; line < lines->count; line++)
        for (int64_t i = 0; i < lines->length; i++) {
            int64_t place = scan_place(lines, line, i);
            read_tuple(lines, place, i ? tuples + lines->width : tuples);
            if (i) combine_tuples(lines, tuples);
            write_tuple(lines, place, tuples);
        }
    scratch_return(lines->interp, tuples);
}

void compute_reduce(const Step *step, Array *results) {
    Lines lines = lines_start(step, step->op->result_count, step->op->fold.axes, results);
    if (step->op->fold.combine == COMBINE_CUSTOM)
        reduce_custom(&lines, step->operands + lines.width);
    else
        reduce_built_in(&lines);
    lines_finish(&lines);
}

void compute_scan(const Step *step, Array *results) {
    Lines lines = lines_start(step, step->op->result_count, step->op->fold.axes, results);
    if (step->op->fold.combine == COMBINE_CUSTOM)
        scan_custom(&lines);
    else
        scan_built_in(&lines);
    lines_finish(&lines);
}

// Sorting

static bool sorts_below(DType dtype, Scalar a, Scalar b) {
    if (!dtype_is_float(dtype)) return dtype_is_signed(dtype) ? (int64_t)a < (int64_t)b : a < b;
    double x = float_decode(dtype, a), y = float_decode(dtype, b);
    return x < y || (!__builtin_isnan(x) && __builtin_isnan(y));
}

// A merge sort of `places`, which index `keys`.
static void sort_places(const Lines *lines, const Scalar *keys, Scalar *places, Scalar *spare) {
    DType dtype = lines->operands[0].dtype;
    bool descending = lines->op->sort.descending;
    int64_t length = lines->length;
    for (int64_t run = 1; run < length; run *= 2) {
        for (int64_t start = 0; start < length; start += 2 * run) {
            int64_t middle = min_i64(start + run, length), end = min_i64(middle + run, length);
            for (int64_t left = start, right = middle, next = start; next < end; next++) {
                bool takes_right = left == middle;
                if (left < middle && right < end) {
                    Scalar a = keys[places[left]], b = keys[places[right]];
                    takes_right = descending ? sorts_below(dtype, a, b) : sorts_below(dtype, b, a);
                }
                spare[next] = places[takes_right ? right++ : left++];
            }
        }
        memcpy(places, spare, (size_t)length * sizeof *places);
        spend(lines->interp, 4 * length);
    }
}

void compute_sort(const Step *step, Array *results) {
    Lines lines = lines_start(step, 1, 1u << step->op->sort.axis, results);
    for (int64_t line = 0; line < lines.count; line++) {
        int64_t first = line * lines.length;
        const Scalar *keys = lines.operands[0].cells + first;
        Scalar *values = results[0].cells + first, *places = results[1].cells + first;
        uint8_t flags = 0;
        for (int64_t i = 0; i < lines.length; i++) {
            places[i] = (Scalar)i;
            flags |= flags_at(&lines.operands[0], first + i) & FLAG_UNDEFINED;
        }
        sort_places(&lines, keys, places, values);
        for (int64_t i = 0; i < lines.length; i++) {
            values[i] = keys[places[i]];
            add_flags_at(&results[0], first + i, flags);
            add_flags_at(&results[1], first + i, flags);
        }
    }
    lines_finish(&lines);
}
