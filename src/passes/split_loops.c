// A comparison of coordinates that falls as the loop advances, such as a causal mask, is the same for a whole
// tile until some position. The loop's copy up to there gets it as a constant, and full tiles.
#include "passes/split_loops.h"

#include "ir/prover.h"
#include "ir/rewrite.h"
#include "ir/specialize.h"
#include "support/integers.h"

// Beyond this, a second copy of the body costs more compile time than it is likely to save.
enum { MAX_BODY_OPS = 400 };

// Sets `last` to the last position of a full tile in which `margin` is nowhere negative.
static bool last_position_where(Op *loop, Sym *margin, const Shape *shape, Sym *const *coordinates,
                                Sym **last) {
    Func *func = margin->func;
    const Domain *domain = loop->loop.domains[0];
    Sym *slope, *rest;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!sym_split_linear(margin, sym_as_atom(coordinates[axis]), &slope, &rest) || !sym_is_int(slope))
            return false;
        margin =
            slope->constant < 0 ? sym_add(rest, sym_mul(slope, sym_offset(shape->lengths[axis], -1))) : rest;
    }
    margin =
        sym_substitute(margin, sym_as_atom(sym_value(func, domain->length)), sym_int(func, domain->size));
    if (!sym_split_linear(margin, sym_as_atom(sym_value(func, domain->position)), &slope, &rest))
        return false;
    if (!sym_is_int(slope) || slope->constant >= 0 || sym_varies_in(rest, loop) || !sym_is_moderate(rest))
        return false;
    *last = sym_floor_div(rest, sym_scale(slope, -1));
    return true;
}

// Whether `op` is a comparison that has `*outcome` in every element of the early tiles, up to `*last`.
static bool is_settled_early(Func *func, Op *loop, const Op *op, bool *outcome, Sym **last) {
    if (op->code != OP_MAP || (op->map.fn != FN_LT && op->map.fn != FN_LE) || !is_tile(op_result(op)) ||
        op->operands[0]->dtype != DT_I64)
        return false;
    const Shape *shape = &op_result(op)->shape;
    Sym *coordinates[MAX_RANK];
    shape_coordinates(func, shape, coordinates);
    Sym *left = sym_of_element(func, op->operands[0], coordinates),
        *right = sym_of_element(func, op->operands[1], coordinates);
    if (!left || !right || !sym_is_moderate(left) || !sym_is_moderate(right)) return false;
    Sym *margin = sym_simplify(sym_offset(sym_sub(right, left), op->map.fn == FN_LT ? -1 : 0));
    *outcome = last_position_where(loop, margin, shape, coordinates, last);
    return *outcome ||
           last_position_where(loop, sym_offset(sym_scale(margin, -1), -1), shape, coordinates, last);
}

static bool is_loaded(const Value *value) {
    return defined_by(value, OP_LOAD) || (defined_by(value, OP_REMAP) && is_loaded(value->op->operands[0]));
}

static bool masks_short_tiles(const Op *op, const Value *length) {
    if (op->code == OP_DOT)
        return sym_mentions_value(op->operands[0]->shape.lengths[1], length) &&
               !(is_loaded(op->operands[0]) && is_loaded(op->operands[1]));
    for (int axis = 0; op->code == OP_REDUCE && axis < op->operands[0]->shape.rank; axis++)
        if (op->fold.axes >> axis & 1 && sym_mentions_value(op->operands[0]->shape.lengths[axis], length))
            return true;
    return false;
}

// Asks whether the parts of `extent` that are known at launch make it a multiple of `size`.
static bool assume_whole_tiles(Sym *extent, int64_t size) {
    Func *func = extent->func;
    extent = sym_simplify(extent);
    if (sym_is_uniform(extent)) return assume_multiple(extent, size);
    for (const Term *term = extent->terms; term < extent->terms + extent->term_count; term++) {
        const Value *value = term->degree == 1 ? term->factors[0]->value : NULL;
        bool is_span = value && value->origin == ORIGIN_SPAN && value->domain->size % size == 0;
        if (is_span ? !assume_whole_tiles(sym_sub(value->domain->high, value->domain->low), size)
                    : !assume_multiple(sym_term(func, term), size))
            return false;
    }
    return true;
}

static void copy_body(Func *func, Op *loop, Op *copy, Mapping *mapping, const Map *outcomes) {
    Builder b = {func, op_body(copy), NULL, loop->location};
    for (Op *op = op_body(loop)->first; op; op = op->next) {
        b.location = op->location;
        const bool *outcome = map_get(outcomes, op);
        if (!outcome && (op->code != OP_MAP || is_scalar(op_result(op)))) {
            clone_op(&b, op, mapping);
            continue;
        }
        Value *operands[3];
        for (int i = 0; i < op->operand_count; i++) operands[i] = mapped_value(mapping, op->operands[i]);
        Value *result = outcome
                            ? build_bool(&b, *outcome)
                            : build_map(&b, op->map.fn, op_result(op)->dtype, operands, op->map.approximate);
        mapping_set(mapping, op_result(op),
                    build_broadcast(&b, result, mapped_shape(mapping, &op_result(op)->shape)));
    }
}

static bool split_loop(Func *func, Op *loop, SplitPolicy policy) {
    Domain *domain = loop->loop.domain_count ? loop->loop.domains[0] : NULL;
    OpList ops = collect_ops(func, op_body(loop));
    if (!domain || domain->step || loop->loop.can_stop || ops.count > MAX_BODY_OPS) return false;
    Sym *extent = sym_sub(domain->high, domain->low), *size = sym_int(func, domain->size),
        *end = domain->high;
    if (!sym_is_moderate(domain->low) || !sym_is_moderate(domain->high) ||
        sym_capacity(extent) <= domain->size)
        return false;

    Map outcomes = {0};
    bool dislikes_short_tiles = policy == SPLIT_ALWAYS;
    FOR_EACH(op, ops) {
        bool outcome;
        Sym *last;
        dislikes_short_tiles |= masks_short_tiles(*op, domain->length);
        if ((*op)->parent != op_body(loop) || !is_settled_early(func, loop, *op, &outcome, &last)) continue;
        // A mask that has changed by the first tile, such as the start of a window, would leave no early
        // part.
        if (prove_lt(last, sym_add(domain->low, size))) continue;
        map_put(func->context, &outcomes, *op, context_copy(func->context, &outcome, sizeof outcome));
        end = sym_min(end, sym_add(last, size));
    }
    if (dislikes_short_tiles) assume_whole_tiles(extent, domain->size);
    if (!outcomes.count && (!dislikes_short_tiles || prove_multiple(extent, domain->size))) return false;

    Sym *split =
        sym_simplify(sym_add(domain->low, sym_mul(sym_floor_div(sym_sub(end, domain->low), size), size)));
    Builder b = builder_before(func, loop);
    Mapping mapping = {.func = func};
    Op *early = clone_op_shell(&b, loop, &mapping);
    early->loop.domains[0]->high = split;
    domain->low = sym_simplify(sym_max(split, domain->low));
    prover_forget(func);
    copy_body(func, loop, early, &mapping, &outcomes);
    for (int i = 0; i < loop->operand_count; i++) loop->operands[i] = early->results[i];
    return true;
}

// Only the innermost loops that gain are split, so that no body is copied twice.
static bool split_in_block(Func *func, Block *block, SplitPolicy policy) {
    bool any = false;
    FOR_EACH_OP(op, block) {
        bool inside = false;
        for (int i = 0; i < op->block_count; i++) inside |= split_in_block(func, op->blocks[i], policy);
        any |= inside || (op->code == OP_LOOP && split_loop(func, op, policy));
    }
    return any;
}

void split_loops(Func *func, Op *grid, SplitPolicy policy) { split_in_block(func, op_body(grid), policy); }
