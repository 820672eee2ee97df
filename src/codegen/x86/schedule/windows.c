// Copies what a stencil reads into one padded window, from which its taps take plain vectors.
//
// In a short row most vectors touch an edge, and each tap would work out its masks again. The window has the
// fill wherever it leaves the tensor, so only its own copy checks anything.
#include "codegen/x86/schedule/schedule.h"

#include "ir/specialize.h"
#include "passes/analysis.h"

enum { SHORT_ROW = 512, LEAST_REUSE = 3, MANY_TAPS = 16, MOST_SLOPE = 16, MOST_REACH = 256, MOST_SLIDES = 8 };

// A tile's coordinate or a loop's counter, which moves one index by `slope` with each of its steps.
typedef struct Slide {
    int index, axis; // NO_AXIS for a counter
    Sym *steps;      // taken so far, from 0
    Sym *count;
    int64_t slope;
} Slide;

typedef struct Window {
    Op *first, *anchor; // the window is read just before `anchor`
    OpList loads;
    Sym *bases[MAX_RANK];                        // the first load's indices, before any step
    int64_t lowest[MAX_RANK], highest[MAX_RANK]; // of the others', from those
    Slide slides[MAX_RANK + MOST_SLIDES];
    int slide_count;
    unsigned spanned; // the indices that a coordinate moves
} Window;

// Takes `leaf` out of the one base that it moves. False if it is in none, or in any other way.
static bool add_slide(Window *window, Sym *leaf, Sym *start, Slide slide) {
    Sym *slope, *rest;
    slide.index = NO_AXIS;
    for (int i = 0; i < access_source(window->first)->shape.rank; i++) {
        if (!sym_mentions(window->bases[i], sym_as_atom(leaf))) continue;
        if (slide.index != NO_AXIS) return false;
        slide.index = i;
    }
    if (slide.index == NO_AXIS || (slide.axis == NO_AXIS && !has_axis(window->spanned, slide.index)) ||
        !sym_split_linear(window->bases[slide.index], sym_as_atom(leaf), &slope, &rest) ||
        !sym_constant(slope, &slide.slope) || slide.slope > MOST_SLOPE || slide.slope < -MOST_SLOPE)
        return false;
    slide.steps = sym_sub(leaf, start);
    window->bases[slide.index] = sym_add(rest, sym_mul(slope, start));
    window->spanned |= 1u << slide.index;
    window->slides[window->slide_count++] = slide;
    return true;
}

static bool is_plain_load(Schedule *schedule, Op *op) {
    return op->code == OP_LOAD && is_tile(op_result(op)) && !step_of(schedule, op)->is_replaced &&
           dtype_bits(op_result(op)->dtype) >= 8 && is_constant_bool(access_mask(op), true) &&
           value_constant(access_value(op), &(Scalar){0}) &&
           !op_may_change(schedule->func, schedule->grid, access_source(op));
}

static bool start_window(Func *func, Op *load, Window *window) {
    *window = (Window){.first = load, .anchor = load};
    const Shape *shape = &load->access.shape;
    for (int i = 0; i < access_source(load)->shape.rank; i++)
        if (!(window->bases[i] = index_sym(func, load, i))) return false;
    Sym *coordinates[MAX_RANK];
    shape_coordinates(func, shape, coordinates);
    for (int axis = 0; axis < shape->rank; axis++)
        if (!sym_equals(shape->lengths[axis], 1) &&
            !add_slide(window, coordinates[axis], sym_int(func, 0),
                       (Slide){.axis = axis, .count = shape->lengths[axis]}))
            return false;
    return true;
}

// A product has its own ways to read windows.
static bool has_products(Func *func, Block *block) {
    OpList ops = collect_ops(func, block);
    FOR_EACH(op, ops)
        if ((*op)->code == OP_DOT) return true;
    return false;
}

static bool take_in_loop(Func *func, Window *window, Op *loop) {
    static const int64_t classes[] = {4, 8, MANY_TAPS, 64};
    if (loop->code != OP_LOOP || !loop->loop.domain_count || window->slide_count >= MOST_SLIDES) return false;
    const Domain *domain = loop->loop.domains[0];
    if (!domain->step || !sym_equals(domain->step, 1)) return false;
    Sym *trips = sym_sub(domain->high, domain->low);
    Window wider = *window;
    if (!add_slide(&wider, sym_value(func, domain->position), domain->low,
                   (Slide){.axis = NO_AXIS, .count = trips}))
        return false;
    for (int i = 0; i < access_source(window->first)->shape.rank; i++)
        if (sym_varies_in(wider.bases[i], loop)) return false;
    for (int i = 0; i < wider.slide_count; i++)
        if (sym_varies_in(wider.slides[i].count, loop)) return false;
    if (assume_class(trips, COUNT_OF(classes), classes) == INT64_MAX) return false;
    *window = wider;
    window->anchor = loop;
    return true;
}

// How far each index of `load` is from the first load's, if it can share the window.
static bool find_shifts(Schedule *schedule, const Window *window, Op *load, int64_t *shifts) {
    Op *first = window->first;
    Scalar fills[2];
    if (load->code != OP_LOAD || access_source(load) != access_source(first) ||
        !is_plain_load(schedule, load) || !shape_identical(&load->access.shape, &first->access.shape) ||
        !value_constant(access_value(first), &fills[0]) || !value_constant(access_value(load), &fills[1]) ||
        fills[0] != fills[1])
        return false;
    for (int i = 0; i < access_source(load)->shape.rank; i++) {
        Sym *index = index_sym(schedule->func, load, i);
        Sym *shift = index ? sym_sub(index, index_sym(schedule->func, first, i)) : NULL;
        int64_t reach = has_axis(window->spanned, i) ? MOST_REACH : 0;
        if (!shift || !sym_is_int(shift) || shift->constant > reach || shift->constant < -reach) return false;
        shifts[i] = shift->constant;
    }
    return true;
}

static void take_in_loads(Schedule *schedule, Window *window) {
    for (Op *op = window->first; op; op = op->next) {
        int64_t shifts[MAX_RANK];
        if (!find_shifts(schedule, window, op, shifts)) continue;
        PUSH(schedule->func->context, window->loads, op);
        for (int i = 0; i < access_source(op)->shape.rank; i++) {
            window->lowest[i] = min_i64(window->lowest[i], shifts[i]);
            window->highest[i] = max_i64(window->highest[i], shifts[i]);
        }
    }
}

// How far an index gets from its base: up for a `sign` of 1, and down for -1.
static Sym *reach_of(const Window *window, int index, int64_t sign) {
    Sym *reach =
        sym_int(window->bases[index]->func, sign > 0 ? window->highest[index] : -window->lowest[index]);
    for (const Slide *slide = window->slides; slide < window->slides + window->slide_count; slide++)
        if (slide->index == index && slide->slope * sign > 0)
            reach = sym_add(reach, sym_scale(sym_offset(slide->count, -1), slide->slope * sign));
    return reach;
}

static Sym *window_length(const Window *window, int index) {
    return sym_offset(sym_add(reach_of(window, index, 1), reach_of(window, index, -1)), 1);
}

static bool is_worth_copying(Func *func, const Window *window) {
    Value *tensor = access_source(window->first);
    int row = last_axis(window->spanned), slides_in_row = 0;
    if (row == NO_AXIS || !sym_equals(sym_simplify(tensor->strides[row]), 1)) return false;
    int64_t reads = window->loads.count, size = 1;
    for (const Slide *slide = window->slides; slide < window->slides + window->slide_count; slide++) {
        reads = saturating_mul(reads, sym_capacity(slide->count));
        slides_in_row += slide->index == row;
    }
    for (int i = 0; i <= row; i++) size = saturating_mul(size, sym_capacity(window_length(window, i)));
    if (slides_in_row < 2 && window->lowest[row] == window->highest[row]) return false;
    // Each read of a narrow element would also widen it again.
    int64_t least = LEAST_REUSE - (dtype_bits(tensor->dtype) < 32);
    if (size > func->target->l2_bytes / 16 || reads / size < least ||
        has_products(func, window->anchor->parent))
        return false;
    if (slides_in_row < 2 && index_is_in_range(func, window->first, row)) return false;
    return reads / size >= MANY_TAPS || sym_capacity(window_length(window, row)) <= SHORT_ROW;
}

// The load's one user, if that widens it; or else itself.
static Value *widened(Op *load, const int *uses) {
    Value *value = op_result(load);
    for (Op *op = load->next; op && uses[value->id] == 1 && dtype_bits(value->dtype) < 32; op = op->next)
        if (op->code == OP_MAP && op->map.fn == FN_CONVERT && op->operands[0] == value)
            return op_result(op)->dtype == dtype_wide(value->dtype) ? op_result(op) : value;
    return value;
}

static Value *read_window(Func *func, const Window *window) {
    Builder b = builder_before(func, window->anchor);
    Value *tensor = access_source(window->first), *indices[MAX_RANK];
    Shape shape = {0};
    for (int i = 0; i < tensor->shape.rank; i++)
        if (has_axis(window->spanned, i)) shape.lengths[shape.rank++] = window_length(window, i);
    for (int i = 0, axis = 0; i < tensor->shape.rank; i++) {
        indices[i] = build_index(&b, sym_sub(window->bases[i], reach_of(window, i, -1)));
        if (has_axis(window->spanned, i))
            indices[i] = build_binary(&b, FN_ADD, indices[i], build_coordinate(&b, &shape, axis++));
    }
    Scalar fill;
    value_constant(access_value(window->first), &fill);
    return op_result(
        build_access(&b, OP_LOAD, tensor, indices, shape, NULL, build_const(&b, tensor->dtype, fill)));
}

static Value *read_tap(Schedule *schedule, const Window *window, Value *copy, Op *load) {
    Builder b = builder_before(schedule->func, load);
    int64_t shifts[MAX_RANK];
    find_shifts(schedule, window, load, shifts);
    Value *indices[MAX_RANK];
    for (int i = 0, axis = 0; i < access_source(load)->shape.rank; i++) {
        if (!has_axis(window->spanned, i)) continue;
        Value *index = build_index(&b, sym_offset(reach_of(window, i, -1), shifts[i]));
        for (const Slide *slide = window->slides; slide < window->slides + window->slide_count; slide++) {
            if (slide->index != i) continue;
            Value *steps = slide->axis == NO_AXIS ? build_index(&b, slide->steps)
                                                  : build_coordinate(&b, &load->access.shape, slide->axis);
            index = build_binary(&b, FN_ADD, index,
                                 build_binary(&b, FN_MUL, steps, build_int(&b, DT_I64, slide->slope)));
        }
        indices[axis++] = index;
    }
    Op *tap = build_access(&b, OP_GATHER, copy, indices, load->access.shape, NULL, NULL);
    step_of(schedule, tap)->is_tap = true;
    return op_result(tap);
}

static void use_window(Schedule *schedule, const Window *window) {
    Func *func = schedule->func;
    const int *uses = count_uses(func, window->first->parent);
    bool widens = true;
    FOR_EACH(load, window->loads) widens &= widened(*load, uses) != op_result(*load);
    Value *copy = read_window(func, window);
    Builder b = builder_before(func, window->anchor);
    Value *padding = access_value(copy->op);
    if (widens) {
        copy = build_convert(&b, copy, dtype_wide(copy->dtype));
        padding = build_convert(&b, padding, copy->dtype);
    }
    step_of(schedule, copy->op)->padding = padding;
    Mapping mapping = {.func = func};
    FOR_EACH(load, window->loads) {
        mapping_set(&mapping, widens ? widened(*load, uses) : op_result(*load),
                    read_tap(schedule, window, copy, *load));
        step_of(schedule, *load)->is_replaced = true;
    }
    block_apply_mapping(window->first->parent, &mapping);
}

// Scratch has room after its last buffer for a short pattern's spare lanes, but none before its first.
bool is_free_tap(Schedule *schedule, Op *access, int axis, int lanes) {
    if (!step_of(schedule, access)->is_tap) return false;
    const Pattern *offset = &access_pattern(schedule, access, axis, lanes)->offset;
    return offset->is_known && offset->lowest == 0;
}

void copy_window(Schedule *schedule, Op *load) {
    Window window;
    if (!is_plain_load(schedule, load) || !start_window(schedule->func, load, &window)) return;
    while (take_in_loop(schedule->func, &window, op_parent(window.anchor))) continue;
    take_in_loads(schedule, &window);
    if (is_worth_copying(schedule->func, &window)) use_window(schedule, &window);
}
