// Folds what the prover or the constants decide, merges equal operations, and removes what is dead.
//
// One walk in program order does it, applying the replacements so far to each operation as it is reached.
// Nothing is shared across the edge of a grid, so a kernel keeps its own constants.
#include "passes/pipeline.h"

#include <string.h>

enum { BUCKETS = 512 };

typedef struct Simplifier {
    Func *func;
    Mapping mapping;
    OpList seen[BUCKETS];
} Simplifier;

// Folding

static Value *fold_comparison(Builder *b, Op *op) {
    if (op->operands[0]->dtype != DT_I64) return NULL;
    Sym *coordinates[MAX_RANK];
    shape_coordinates(b->func, &op_result(op)->shape, coordinates);
    Sym *left = sym_of_element(b->func, op->operands[0], coordinates);
    Sym *right = left ? sym_of_element(b->func, op->operands[1], coordinates) : NULL;
    bool holds;
    return right && decide_comparison(op->map.fn, left, right, &holds) ? build_bool(b, holds) : NULL;
}

static Value *fold_logic(Op *op) {
    bool neutral = op->map.fn == FN_AND;
    for (int i = 0; i < 2; i++) {
        if (is_constant_bool(op->operands[i], neutral)) return op->operands[1 - i];
        if (is_constant_bool(op->operands[i], !neutral)) return op->operands[i];
    }
    return NULL;
}

static Value *fold_round_trip(Op *op) {
    Op *inner = defined_by_fn(op->operands[0], FN_CONVERT);
    if (!inner) return NULL;
    Value *original = inner->operands[0];
    bool lossless = op->operands[0]->dtype == dtype_wide(original->dtype);
    return lossless && original->dtype == op_result(op)->dtype ? original : NULL;
}

// A constant operand needs no broadcast. The builder folds what is left.
static Value *fold_constant_operands(Builder *b, Op *op) {
    Value *operands[3];
    bool changed = false, all_constant = true;
    for (int i = 0; i < op->operand_count; i++) {
        Scalar constant;
        operands[i] = op->operands[i];
        bool is_constant = value_constant(operands[i], &constant);
        all_constant &= is_constant;
        if (!is_constant || is_scalar(operands[i])) continue;
        operands[i] = build_const(b, operands[i]->dtype, constant);
        changed = true;
    }
    if (!changed && !all_constant) return NULL;
    return build_map(b, op->map.fn, op_result(op)->dtype, operands, op->map.approximate);
}

static Value *fold_map(Builder *b, Op *op) {
    Fn fn = op->map.fn;
    Value *folded = NULL;
    if (fn_is_comparison(fn)) folded = fold_comparison(b, op);
    if (fn == FN_AND || fn == FN_OR) folded = fold_logic(op);
    if (fn == FN_CONVERT) folded = fold_round_trip(op);
    if (fn == FN_SELECT && is_constant_bool(op->operands[0], true)) folded = op->operands[1];
    if (fn == FN_SELECT && is_constant_bool(op->operands[0], false)) folded = op->operands[2];
    return folded ? folded : fold_constant_operands(b, op);
}

static Value *fold(Builder *b, Op *op) {
    switch (op->code) {
    case OP_MAP: return fold_map(b, op);
    case OP_GATHER: return is_whole_access(b->func, op) ? access_source(op) : NULL;
    case OP_REMAP:
        if (!defined_by(op->operands[0], OP_REMAP)) return NULL;
        return build_remap(b, op->operands[0], op_result(op)->shape, op->source_axis);
    default: return NULL;
    }
}

// Merging

static bool same_attributes(const Op *a, const Op *b) {
    switch (a->code) {
    case OP_CONST: return a->constant == b->constant;
    case OP_ARRAY: return a->elements == b->elements;
    case OP_INDEX: return a->sym == b->sym;
    case OP_MAP: return a->map.fn == b->map.fn && a->map.approximate == b->map.approximate;
    case OP_REMAP:
        return !memcmp(a->source_axis, b->source_axis, sizeof(int) * (size_t)op_result(a)->shape.rank);
    case OP_VIEW:
        return !memcmp((void *)op_result(a)->strides, (void *)op_result(b)->strides,
                       sizeof(Sym *) * (size_t)op_result(a)->shape.rank);
    case OP_SORT: return a->sort.axis == b->sort.axis && a->sort.descending == b->sort.descending;
    case OP_CONTRACT: return a->fold.axes == b->fold.axes;
    case OP_REDUCE:
    case OP_SCAN:
        return a->fold.combine == b->fold.combine && a->fold.axes == b->fold.axes &&
               a->fold.reverse == b->fold.reverse;
    default: return true;
    }
}

// Only the constant 1 broadcasts, and not a length that can be proved to be 1.
static bool are_interchangeable(const Shape *a, const Shape *b) {
    bool same = prove_same_shape(a, b);
    for (int axis = 0; same && axis < a->rank; axis++)
        same = sym_equals(a->lengths[axis], 1) == sym_equals(b->lengths[axis], 1);
    return same;
}

static bool same_operation(const Op *a, const Op *b) {
    return a->code == b->code && a->operand_count == b->operand_count &&
           (!a->operand_count ||
            !memcmp((void *)a->operands, (void *)b->operands, sizeof(Value *) * (size_t)a->operand_count)) &&
           op_result(a)->dtype == op_result(b)->dtype &&
           are_interchangeable(&op_result(a)->shape, &op_result(b)->shape) && same_attributes(a, b);
}

static bool is_available(Func *func, Op *earlier, Op *op) {
    for (Op *at = op; at->parent != earlier->parent; at = op_parent(at))
        if (!op_parent(at) || (op_parent(at)->code != OP_LOOP && op_parent(at)->code != OP_IF)) return false;
    return op->code != OP_LOAD || !changes_between(func, earlier, op, access_source(op), NULL);
}

static Op *find_or_remember(Simplifier *simplifier, Op *op) {
    uint64_t hash = op->code == OP_CONST ? op->constant : op->code == OP_INDEX ? (uint64_t)op->sym->id : 0;
    for (int i = 0; i < op->operand_count; i++) hash = hash * 31 + (uint64_t)op->operands[i]->id;
    OpList *bucket = &simplifier->seen[(hash * 31 + op->code) % BUCKETS];
    FOR_EACH(earlier, *bucket)
        if (same_operation(*earlier, op) && is_available(simplifier->func, *earlier, op)) return *earlier;
    PUSH(simplifier->func->context, *bucket, op);
    return NULL;
}

// The walk

static void replace_result(Simplifier *simplifier, Value *from, Value *to) {
    if (!to->name) to->name = from->name;
    mapping_set(&simplifier->mapping, from, to);
}

static void merge(Simplifier *simplifier, Op *op) {
    if (op->block_count || !(op->code == OP_LOAD || op_traits(op) == TRAIT_PURE)) return;
    Op *earlier = find_or_remember(simplifier, op);
    if (!earlier) return;
    for (int i = 0; i < op->result_count; i++)
        replace_result(simplifier, op->results[i], earlier->results[i]);
    op_remove(op);
}

static void simplify_value(Simplifier *simplifier, Op *op) {
    Builder b = builder_before(simplifier->func, op);
    Op *previous = op->previous;
    Value *folded = fold(&b, op);
    if (!folded) {
        merge(simplifier, op);
        return;
    }
    folded = build_broadcast(&b, folded, op_result(op)->shape);
    for (Op *made = previous ? previous->next : op->parent->first, *next; made != op; made = next) {
        next = made->next;
        op_apply_mapping(made, &simplifier->mapping);
        merge(simplifier, made);
    }
    replace_result(simplifier, op_result(op), mapped_value(&simplifier->mapping, folded));
    op_remove(op);
}

static void simplify_block(Simplifier *simplifier, Block *block);

static void inline_branch(Simplifier *simplifier, Op *branch, Block *taken) {
    FOR_EACH_OP(op, taken) {
        if (op->code == OP_YIELD) break;
        op_remove(op);
        op_insert(op, branch->parent, branch);
    }
    for (int i = 0; i < branch->result_count; i++)
        replace_result(simplifier, branch->results[i], block_yield(taken)->operands[i]);
    op_remove(branch);
}

static void simplify_block(Simplifier *simplifier, Block *block) {
    FOR_EACH_OP(op, block) {
        op_apply_mapping(op, &simplifier->mapping);
        Scalar condition;
        if (op->code == OP_IF && value_constant(op->operands[0], &condition)) {
            simplify_block(simplifier, op->blocks[!condition]);
            inline_branch(simplifier, op, op->blocks[!condition]);
        } else if (op->code == OP_ASSERT && !simplifier->func->options->debug) {
            op_remove(op);
        } else if (op->block_count) {
            for (int i = 0; i < op->block_count; i++) simplify_block(simplifier, op->blocks[i]);
        } else if (op->result_count) {
            simplify_value(simplifier, op);
        }
    }
}

static bool remove_unread_stores(Func *func) {
    OpList ops = collect_ops(func, func->body);
    ValueSet read = {.context = func->context};
    FOR_EACH(op, ops)
        if ((*op)->code == OP_LOAD || (*op)->code == OP_ATOMIC)
            set_add(&read, tensor_root(access_source(*op)));
    bool removed = false;
    FOR_EACH(op, ops) {
        if ((*op)->code != OP_STORE) continue;
        Value *tensor = tensor_root(access_source(*op));
        if (!defined_by(tensor, OP_ALLOC) || set_has(&read, tensor)) continue;
        op_remove(*op);
        removed = true;
    }
    return removed;
}

void simplify(Func *func) {
    Simplifier *simplifier = NEW(func->context, Simplifier);
    simplifier->func = simplifier->mapping.func = func;
    simplify_block(simplifier, func->body);
    do remove_dead_code(func, func->body);
    while (remove_unread_stores(func));
}
