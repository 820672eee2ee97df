// Takes the addressing of a convolution's rows out of its loops over taps.
//
// Each index of such a row is a tile that the loops do not change, plus a scalar. With few channels, a round
// would spend as long on their products and bounds as on multiplying. So the tiles become one offset into a
// flat view of the tensor, and a round only adds to it and checks bounds in 32 bits.
#include "codegen/x86/schedule/products.h"

#include "ir/specialize.h"
#include "passes/analysis.h"

enum { MOST_TAPS = 1 << 16, FARTHEST = 1 << 28, FAR_OUTSIDE = 1 << 30, MAX_DEPTH = 8 };

typedef struct Terms {
    Value *steady; // a tile, or NULL
    Sym *moving;   // NULL if the index is no such sum
} Terms;

// `b` is just before the outermost loop.
static Terms split_index(Builder *b, Value *index, int depth) {
    if (!is_tile(index)) return (Terms){NULL, sym_of(b->func, index)};
    if (!value_is_inside(index, b->before)) return (Terms){index, sym_int(b->func, 0)};
    bool is_sum = defined_by_fn(index, FN_ADD), is_remap = defined_by(index, OP_REMAP);
    if (depth == MAX_DEPTH || !(is_sum || is_remap || defined_by_fn(index, FN_SUB))) return (Terms){0};
    Terms left = split_index(b, index->op->operands[0], depth + 1);
    if (!left.moving) return left;
    if (is_remap)
        return (Terms){left.steady ? build_remap(b, left.steady, index->shape, index->op->source_axis) : NULL,
                       left.moving};
    Terms right = split_index(b, index->op->operands[1], depth + 1);
    if (!right.moving) return right;
    Value *steady = !right.steady
                        ? left.steady
                        : build_binary(b, index->op->map.fn,
                                       left.steady ? left.steady : build_int(b, DT_I64, 0), right.steady);
    return (Terms){steady, (is_sum ? sym_add : sym_sub)(left.moving, right.moving)};
}

static Op *outermost_loop_of_taps(Schedule *schedule, Op *load) {
    Op *outermost = NULL;
    for (Op *loop = load; (loop = enclosing_op(loop, OP_LOOP)) && op_is_inside(loop, schedule->grid);) {
        if (sym_varies_in(load->access.shape.lengths[0], loop)) break;
        outermost = loop;
    }
    return outermost;
}

static bool is_near(Op *load, Op *outermost, Sym *moving) {
    for (Op *loop = load; loop != outermost;) {
        loop = enclosing_op(loop, OP_LOOP);
        const Domain *domain = loop->loop.domain_count ? loop->loop.domains[0] : NULL;
        if (domain && sym_mentions_value(moving, domain->position)) assume_at_most(domain->high, MOST_TAPS);
    }
    return sym_interval(moving).low > -FARTHEST && sym_interval(moving).high < FARTHEST;
}

// Says whether several indices pick the rows, each in the way above, and each row lies along memory.
static bool split_indices(Builder *b, Op *load, Terms *terms) {
    Value *source = access_source(load);
    int gathered = 0, moved = 0;
    for (int i = 0; i < source->shape.rank; i++) {
        Value *index = access_indices(load)[i];
        if (varies_along(index, 1) &&
            (varies_along(index, 0) || !sym_equals(sym_simplify(source->strides[i]), 1) ||
             !index_is_in_range(b->func, load, i)))
            return false;
        if (!varies_along(index, 0)) continue;
        if (sym_varies_in(index->shape.lengths[1], b->before)) return false;
        terms[i] = split_index(b, index, 0);
        if (!terms[i].moving || !terms[i].steady || !is_near(load, b->before, terms[i].moving) ||
            !assume_at_most(source->shape.lengths[i], FARTHEST))
            return false;
        gathered++;
        moved += sym_varies_in(terms[i].moving, b->before);
    }
    return gathered > 1 && moved;
}

static Value *kept(Schedule *schedule, Value *tile) {
    if (tile->origin == ORIGIN_RESULT) step_of(schedule, tile->op)->is_kept = true;
    return tile;
}

static Value *is_below(Builder *b, Value *index, Sym *length, DType dtype) {
    return build_binary(b, FN_LT, build_convert(b, index, dtype),
                        build_convert(b, build_index(b, length), dtype));
}

// Indices that no loop moves are checked once, and put the others far outside if they fail.
static Value *build_bounds(Schedule *schedule, Builder *outside, Builder *inside, Op *load,
                           const Terms *terms) {
    const Shape *shape = &access_source(load)->shape;
    Value *exists = build_bool(outside, true), *mask = access_mask(load);
    for (int i = 0; i < shape->rank; i++) {
        if (!terms[i].steady || sym_varies_in(terms[i].moving, outside->before)) continue;
        Value *index = build_binary(outside, FN_ADD, terms[i].steady, build_index(outside, terms[i].moving));
        exists = build_binary(outside, FN_AND, exists, is_below(outside, index, shape->lengths[i], DT_U64));
    }
    for (int i = 0; i < shape->rank; i++) {
        if (!terms[i].steady || !sym_varies_in(terms[i].moving, outside->before)) continue;
        Value *far = build_int(outside, DT_I64, FAR_OUTSIDE);
        Value *is_close = is_below(outside, build_binary(outside, FN_ADD, terms[i].steady, far),
                                   sym_int(outside->func, 2L * FAR_OUTSIDE), DT_U64);
        Value *narrow =
            build_select(outside, build_binary(outside, FN_AND, exists, is_close), terms[i].steady, far);
        Value *index = build_binary(inside, FN_ADD, kept(schedule, build_convert(outside, narrow, DT_U32)),
                                    build_convert(inside, build_index(inside, terms[i].moving), DT_U32));
        mask = build_binary(inside, FN_AND, mask, is_below(inside, index, shape->lengths[i], DT_U32));
        step_of(schedule, mask->op)->is_remade = true;
        exists = build_bool(outside, true);
    }
    return mask;
}

static Value *build_flat_load(Schedule *schedule, Builder *outside, Op *load, const Terms *terms) {
    Func *func = schedule->func;
    Builder inside = builder_before(func, load), host = builder_before(func, schedule->grid);
    Value *source = access_source(load), *indices[MAX_RANK], *offsets = build_int(outside, DT_I64, 0);
    Sym *strides[MAX_RANK] = {sym_int(func, 1)}, *shift = sym_int(func, 0);
    Shape shape = {.rank = 1, .lengths = {sym_int(func, MAX_LENGTH)}};
    for (int i = 0; i < source->shape.rank; i++) {
        if (terms[i].steady) {
            Value *stride = build_index(outside, source->strides[i]);
            offsets = build_binary(outside, FN_ADD, offsets,
                                   build_binary(outside, FN_MUL, terms[i].steady, stride));
            shift = sym_add(shift, sym_mul(terms[i].moving, source->strides[i]));
            continue;
        }
        indices[shape.rank] = access_indices(load)[i];
        strides[shape.rank] = source->strides[i];
        shape.lengths[shape.rank++] = source->shape.lengths[i];
    }
    indices[0] = build_binary(&inside, FN_ADD, kept(schedule, offsets), build_index(&inside, shift));
    Op *flat = build_access(&inside, OP_LOAD, build_view(&host, source, source->dtype, shape, strides),
                            indices, load->access.shape,
                            build_bounds(schedule, outside, &inside, load, terms), access_value(load));
    step_of(schedule, flat)->has_flat_rows = true;
    return op_result(flat);
}

void flatten_rows(Schedule *schedule, Op *dot) {
    Func *func = schedule->func;
    Op *load = defined_by(dot->operands[LEFT], OP_LOAD);
    // Where rows are copied, a mask would cost more than this saves.
    if (!load || load->parent != dot->parent || !is_packed_as_it_is(func, dot->operands[LEFT]->dtype) ||
        capacity_of(op_result(dot), 0) <= PASSED_ROWS || capacity_of(op_result(dot), 1) <= FEW_ROWS ||
        op_may_change(func, schedule->grid, access_source(load)))
        return;
    Op *loop = outermost_loop_of_taps(schedule, load);
    if (!loop) return;
    Builder outside = builder_before(func, loop);
    Terms terms[MAX_RANK] = {0};
    if (split_indices(&outside, load, terms))
        dot->operands[LEFT] = build_flat_load(schedule, &outside, load, terms);
}
