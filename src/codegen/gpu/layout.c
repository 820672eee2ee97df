#include "codegen/gpu/layout.h"

#include "support/integers.h"

#include <stdlib.h>
#include <string.h>

static int count_along(const Digit *digits, int count, int axis) {
    int product = 1;
    for (int i = 0; i < count; i++) product *= digits[i].axis == axis ? digits[i].count : 1;
    return product;
}

static int count_all(const Digit *digits, int count) {
    int product = 1;
    for (int i = 0; i < count; i++) product *= digits[i].count;
    return product;
}

int layout_register_count(const Layout *layout) {
    return count_all(layout->registers, layout->register_digit_count);
}
int layout_thread_count(const Layout *layout) {
    return count_all(layout->threads, layout->thread_digit_count);
}

int layout_coverage(const Layout *layout, int axis) {
    return count_along(layout->registers, layout->register_digit_count, axis) *
           count_along(layout->threads, layout->thread_digit_count, axis);
}

void layout_add_registers(Layout *layout, int axis, int count) {
    if (count <= 1) return;
    Digit digit = {axis, count, layout_coverage(layout, axis)};
    layout->registers[layout->register_digit_count++] = digit;
}

void layout_add_threads(Layout *layout, int axis, int count) {
    for (int prime = 2; count > 1; prime++)
        for (; count % prime == 0; count /= prime) {
            Digit digit = {axis, prime, axis == REPLICATED ? 0 : layout_coverage(layout, axis)};
            layout->threads[layout->thread_digit_count++] = digit;
        }
}

void layout_cover(Layout *layout, int axis, int extent) {
    layout_add_registers(layout, axis, (int)ceil_div(extent, layout_coverage(layout, axis)));
}

static int compare_digits(const void *left, const void *right) {
    const Digit *a = left, *b = right;
    return a->axis != b->axis ? b->axis - a->axis : a->stride - b->stride;
}

const Layout *layout_finish(Context *context, const Layout *layout) {
    Layout *result = context_copy(context, layout, sizeof *layout);
    qsort(result->registers, (size_t)result->register_digit_count, sizeof(Digit), compare_digits);
    int kept = 0;
    for (int i = 0; i < layout->register_digit_count; i++) {
        Digit digit = result->registers[i], *last = kept ? &result->registers[kept - 1] : NULL;
        if (digit.axis == REPLICATED) continue;
        if (last && last->axis == digit.axis && last->count * last->stride == digit.stride)
            last->count *= digit.count;
        else
            result->registers[kept++] = digit;
    }
    result->register_digit_count = kept;
    return result;
}

const Layout *layout_replicated(Context *context, int rank, int threads) {
    Layout layout = {.rank = rank};
    layout_add_threads(&layout, REPLICATED, threads);
    return layout_finish(context, &layout);
}

// The share of its registers that a thread keeps if `count` more threads join `axis`.
static double share_kept(const Layout *layout, const int *extents, int axis, int count) {
    int64_t repeats = ceil_div(extents[axis], layout_coverage(layout, axis));
    return (double)ceil_div(repeats, count) / (double)repeats;
}

// Lanes stay on the inner axis while they can. Warps prefer the others, so that rows reduce within a warp.
static int best_axis(const Layout *layout, const int *extents, int inner, int count, bool is_lane) {
    if (is_lane && layout->rank && share_kept(layout, extents, inner, count) < 1) return inner;
    int best = REPLICATED;
    double least = 1;
    for (int i = layout->rank - 1; i >= -1 && layout->rank; i--) {
        int axis = i < 0 ? inner : i;
        if (i == inner || share_kept(layout, extents, axis, count) >= least) continue;
        least = share_kept(layout, extents, axis, count);
        best = axis;
    }
    return best;
}

const Layout *layout_blocked(Context *context, int rank, const int *extents, int inner, int width, int lanes,
                             int threads) {
    Layout layout = {.rank = rank};
    if (rank) layout_add_registers(&layout, inner, (int)min_i64(width, next_power_of_two(extents[inner])));
    return layout_around(context, &layout, extents, inner, lanes, threads);
}

const Layout *layout_around(Context *context, const Layout *patch, const int *extents, int inner, int lanes,
                            int threads) {
    Layout layout = *patch;
    for (int placed = 1, prime = 2; placed < threads; placed *= prime) {
        while (threads / placed % prime) prime++;
        layout_add_threads(&layout, best_axis(&layout, extents, inner, prime, placed < lanes), prime);
    }
    for (int axis = 0; axis < layout.rank; axis++) layout_cover(&layout, axis, extents[axis]);
    return layout_finish(context, &layout);
}

static void rename_digits(Digit *digits, int count, const int *new_axis) {
    for (Digit *digit = digits; digit < digits + count; digit++) {
        if (digit->axis != REPLICATED) digit->axis = new_axis[digit->axis];
        if (digit->axis == REPLICATED) digit->stride = 0;
    }
}

const Layout *layout_rename(Context *context, const Layout *layout, int rank, const int *new_axis) {
    Layout renamed = *layout;
    renamed.rank = rank;
    rename_digits(renamed.registers, renamed.register_digit_count, new_axis);
    rename_digits(renamed.threads, renamed.thread_digit_count, new_axis);
    return layout_finish(context, &renamed);
}

const Layout *layout_drop(Context *context, const Layout *layout, unsigned axes) {
    if (!axes) return layout;
    int new_axis[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++) new_axis[axis] = axes >> axis & 1 ? REPLICATED : axis;
    return layout_rename(context, layout, layout->rank, new_axis);
}

int layout_run(const Layout *layout, int axis, int threads) {
    for (int run = 1;;) {
        int before = run;
        for (const Digit *digit = layout->registers; digit < layout->registers + layout->register_digit_count;
             digit++)
            if (digit->axis == axis && digit->stride == run) run *= digit->count;
        for (int i = 0, below = 1; i < layout->thread_digit_count && below < threads;
             below *= layout->threads[i++].count)
            if (layout->threads[i].axis == axis && layout->threads[i].stride == run)
                run *= layout->threads[i].count;
        if (run == before) return run;
    }
}

bool layout_is_replicated(const Layout *layout) {
    return count_along(layout->threads, layout->thread_digit_count, REPLICATED) > 1;
}

void layout_offsets(const Layout *layout, int reg, int *offsets) {
    memset(offsets, 0, MAX_RANK * sizeof *offsets);
    for (const Digit *digit = layout->registers; digit < layout->registers + layout->register_digit_count;
         digit++) {
        offsets[digit->axis] += reg % digit->count * digit->stride;
        reg /= digit->count;
    }
}

int layout_find(const Layout *layout, const int *offsets) {
    int reg = 0, found[MAX_RANK] = {0};
    for (int i = layout->register_digit_count - 1; i >= 0; i--) {
        const Digit *digit = &layout->registers[i];
        int value = offsets[digit->axis] / digit->stride % digit->count;
        reg = reg * digit->count + value;
        found[digit->axis] += value * digit->stride;
    }
    for (int axis = 0; axis < layout->rank; axis++)
        if (found[axis] != offsets[axis] && layout_coverage(layout, axis) > 1) return -1;
    return reg;
}

int layout_thread_offset(const Layout *layout, int thread, int axis) {
    int offset = 0;
    for (const Digit *digit = layout->threads; digit < layout->threads + layout->thread_digit_count;
         digit++) {
        if (digit->axis == axis) offset += thread % digit->count * digit->stride;
        thread /= digit->count;
    }
    return offset;
}

// Equal thread digits leave the same gaps, which the register digits fill.
bool layout_matches(const Layout *a, const Layout *b) {
    return a->rank == b->rank && a->thread_digit_count == b->thread_digit_count &&
           memcmp(a->threads, b->threads, (size_t)a->thread_digit_count * sizeof(Digit)) == 0;
}

static void print_digits(Text *text, const Digit *digits, int count) {
    for (int i = 0; i < count; i++) {
        Digit digit = digits[i];
        while (i + 1 < count && digits[i + 1].axis == digit.axis &&
               digits[i + 1].stride == digit.stride * digit.count)
            digit.count *= digits[++i].count;
        if (digit.axis == REPLICATED)
            text_printf(text, " %d=", digit.count);
        else
            text_printf(text, " %d%c%d", digit.count, 'i' + digit.axis, digit.stride);
    }
}

void layout_print(Text *text, const Layout *layout) {
    if (!layout->rank) return;
    text_printf(text, "<r");
    print_digits(text, layout->registers, layout->register_digit_count);
    text_printf(text, " t");
    print_digits(text, layout->threads, layout->thread_digit_count);
    text_printf(text, ">");
}
