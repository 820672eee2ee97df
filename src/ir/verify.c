#include "ir/verify.h"

#include "ir/print.h"
#include "ir/prover.h"
#include "ir/rewrite.h"

#include <string.h>

typedef struct Verifier {
    Func *func;
    const char *stage;
    bool lowered;
    bool *in_scope; // by value id
    Op *op;
} Verifier;

static _Noreturn void fail(const Verifier *v, const char *what) {
    Context *context = v->func->context;
    Text text = {.context = context};
    print_op(&text, v->op, NULL);
    context->current = v->op->location;
    internal_error(context, "after %s: %s, in `%.*s`", v->stage, what, (int)strcspn(text.data, "\n"),
                   text.data);
}

static void expect(const Verifier *v, bool holds, const char *what) {
    if (!holds) fail(v, what);
}

static void expect_in_scope(Value *value, void *data) {
    const Verifier *v = data;
    if (!is_launch_value(value) && !v->in_scope[value->id])
        fail(v, context_format(v->func->context, "value %d is used out of its scope", value->id));
}

static bool same_type(const Value *a, const Value *b) {
    return a->dtype == b->dtype && is_tensor(a) == is_tensor(b) && prove_same_shape(&a->shape, &b->shape);
}

static void expect_broadcast(const Verifier *v, const Value *value, const Shape *shape) {
    expect(v, !is_tensor(value), "a tensor is used as a value");
    expect(v, !value->shape.rank || value->shape.rank == shape->rank, "an operand has another rank");
    for (int axis = 0; axis < value->shape.rank; axis++) {
        Sym *length = value->shape.lengths[axis];
        expect(v, sym_equals(length, 1) || prove_equal(length, shape->lengths[axis]),
               "an operand does not broadcast");
    }
}

static void verify_map(const Verifier *v, const Op *op) {
    Fn fn = op->map.fn;
    expect(v, op->operand_count == fn_arity(fn), "wrong number of operands");
    DType result = op_result(op)->dtype, operand = op->operands[op->operand_count - 1]->dtype;
    for (int i = 0; i < op->operand_count; i++) {
        expect_broadcast(v, op->operands[i], &op_result(op)->shape);
        expect(v, op->operands[i]->dtype == (fn == FN_SELECT && !i ? DT_BOOL : operand),
               "operand types differ");
    }
    if (fn == FN_CONVERT) return;
    if (fn == FN_BITCAST) {
        expect(v, dtype_bits(result) == dtype_bits(operand), "widths differ");
        return;
    }
    expect(v, result == (fn_is_comparison(fn) ? DT_BOOL : operand), "wrong result type");
    if (fn >= FN_AND && fn <= FN_NOT)
        expect(v, !dtype_is_float(operand), "bit operation on floats");
    else if (fn != FN_SELECT)
        expect(v, dtype_wide(operand) == operand, "arithmetic on a narrow type");
    if (fn == FN_DIV || (fn >= FN_FMA && fn <= FN_ATAN2)) expect(v, dtype_is_float(operand), "needs floats");
}

static void verify_remap(const Verifier *v, const Op *op) {
    const Shape *from = &op->operands[0]->shape, *to = &op_result(op)->shape;
    unsigned used = 0;
    expect(v, !is_tensor(op->operands[0]), "a tensor is used as a value");
    for (int axis = 0; axis < to->rank; axis++) {
        int source = op->source_axis[axis];
        if (source < 0) continue;
        expect(v, source < from->rank && !(used >> source & 1), "bad source axis");
        expect(v,
               sym_equals(from->lengths[source], 1) || prove_equal(from->lengths[source], to->lengths[axis]),
               "a length changes");
        used |= 1u << source;
    }
    for (int axis = 0; axis < from->rank; axis++)
        expect(v, used >> axis & 1 || prove_equal(from->lengths[axis], sym_int(v->func, 1)),
               "a long axis is dropped");
}

static void verify_access(const Verifier *v, const Op *op) {
    Value *source = access_source(op);
    int indices_end = ACCESS_FIRST_INDEX + source->shape.rank;
    expect(v, is_tensor(source) == (op->code != OP_GATHER), "wrong kind of source");
    expect(v, op->operand_count == indices_end + (op->code == OP_ATOMIC && op->access.atomic == ATOMIC_CAS),
           "wrong number of indices");
    for (int i = ACCESS_MASK; i < op->operand_count; i++) {
        DType wanted = i == ACCESS_MASK                        ? DT_BOOL
                       : i == ACCESS_VALUE || i == indices_end ? source->dtype
                                                               : DT_I64;
        expect(v, op->operands[i]->dtype == wanted, "an operand has the wrong type");
        expect_broadcast(v, op->operands[i], &op->access.shape);
    }
    if (op->result_count)
        expect(v,
               op_result(op)->dtype == source->dtype &&
                   prove_same_shape(&op_result(op)->shape, &op->access.shape),
               "wrong result");
    if (op_writes_tensor(op, source))
        expect(v, !tensor_is_read_only(v->func, source), "a read-only tensor is written");
}

static void verify_fold(const Verifier *v, const Op *op) {
    const Shape *shape = &op->operands[0]->shape;
    bool custom = op->fold.combine == COMBINE_CUSTOM;
    expect(v, !(op->fold.axes >> shape->rank), "an axis is out of range");
    expect(v, op->block_count == custom, "a block goes with a custom step");
    expect(v, op->operand_count == op->result_count * (custom && op->code == OP_REDUCE ? 2 : 1),
           "wrong number of operands");
    for (int i = 0; i < op->result_count; i++) {
        DType dtype = op->operands[i]->dtype;
        expect(v, prove_same_shape(&op->operands[i]->shape, shape), "operand shapes differ");
        expect(v, op->results[i]->dtype == dtype && op->results[i]->shape.rank == shape->rank,
               "wrong result");
        expect(v, custom || dtype == DT_BOOL || dtype == dtype_wide(dtype), "arithmetic on a narrow type");
    }
}

static void verify_dot(const Verifier *v, const Op *op) {
    const Value *left = op->operands[0], *right = op->operands[1], *result = op_result(op);
    expect(v, is_tile(left) && is_tile(right) && left->shape.rank == 2 && right->shape.rank == 2,
           "operands must be matrices");
    expect(v, prove_equal(left->shape.lengths[1], right->shape.lengths[0]), "inner lengths differ");
    expect(v, dtype_bits(left->dtype) == dtype_bits(right->dtype), "operand types differ");
    expect(v, op->operands[2]->dtype == result->dtype && result->dtype == dtype_wide(left->dtype),
           "wrong accumulator type");
    expect_broadcast(v, op->operands[2], &result->shape);
}

static void verify_carried(const Verifier *v, const Op *op) {
    bool is_loop = op->code == OP_LOOP;
    if (is_loop)
        expect(v, op->operand_count == op->result_count && op_body(op)->argument_count == op->result_count,
               "carried counts differ");
    else
        expect(v, is_scalar(op->operands[0]) && op->operands[0]->dtype == DT_BOOL,
               "the condition is no bool scalar");
    for (int b = 0; b < op->block_count; b++) {
        const Op *yield = block_yield(op->blocks[b]);
        expect(v, yield->operand_count == op->result_count + (is_loop && op->loop.can_stop),
               "wrong number of yielded values");
        for (int i = 0; i < op->result_count; i++)
            expect(v, same_type(yield->operands[i], op->results[i]), "a yielded type differs");
    }
    for (int i = 0; is_loop && i < op->result_count; i++)
        expect(v,
               same_type(op->operands[i], op->results[i]) &&
                   same_type(op_body(op)->arguments[i], op->results[i]),
               "a carried type differs");
}

static void expect_bounded(const Verifier *v, const Shape *shape, bool may_be_uniform) {
    for (int axis = 0; axis < shape->rank; axis++)
        expect(v,
               sym_capacity(shape->lengths[axis]) < MAX_LENGTH ||
                   (may_be_uniform && sym_room(shape->lengths[axis])),
               "a length has no bound");
}

static void verify_lowered_op(const Verifier *v, const Op *op) {
    Opcode code = op->code;
    for (int i = 0; (code == OP_GRID || code == OP_LOOP) && i < op->loop.domain_count; i++)
        expect(v, op->loop.domains[i]->step || op->loop.domains[i]->size, "tiles have no size");
    if (!enclosing_op(op, OP_GRID)) {
        expect(v, !is_access(op), "an access is outside a grid");
        for (int i = 0; i < op->result_count; i++)
            expect(v, !is_tile(op->results[i]), "a tile is outside a grid");
        if (code == OP_GRID) expect(v, op->loop.domain_count > 0, "a grid has no domain");
        return;
    }
    bool is_high_level = code == OP_RESHAPE || code == OP_REPACK || code == OP_CONTRACT || code == OP_VIEW;
    expect(v, !is_high_level && !(code == OP_SCAN && op->fold.reverse), "it should have been lowered");
    if (code == OP_REDUCE)
        expect(v, op->fold.commutes || !(op->fold.axes & (op->fold.axes - 1)),
               "an ordered reduction has several axes");
    if (op_parent(op)->code == OP_REDUCE || op_parent(op)->code == OP_SCAN)
        expect(v, code == OP_CONST || code == OP_MAP || code == OP_YIELD, "it may not be in a fold's block");
    for (int i = 0; i < op->result_count; i++) expect_bounded(v, &op->results[i]->shape, code == OP_ALLOC);
    if (is_access(op)) expect_bounded(v, &op->access.shape, false);
}

static void set_scope(const Verifier *v, const Block *block, bool in_scope) {
    const Op *op = block->parent;
    for (int i = 0; i < block->argument_count; i++) v->in_scope[block->arguments[i]->id] = in_scope;
    for (int i = 0; op && (op->code == OP_GRID || op->code == OP_LOOP) && i < op->loop.domain_count; i++) {
        const Domain *domain = op->loop.domains[i];
        expect(v, domain->op == op, "a domain belongs to another operation");
        v->in_scope[domain->position->id] = in_scope;
        if (domain->length) v->in_scope[domain->length->id] = in_scope;
    }
}

static void verify_block(Verifier *v, Block *block);

static void verify_op(Verifier *v, Op *op) {
    v->op = op;
    op_visit_inputs(op, expect_in_scope, v);
    for (int i = 0; i < op->block_count; i++) verify_block(v, op->blocks[i]);
    v->op = op;
    switch (op->code) {
    case OP_MAP: verify_map(v, op); break;
    case OP_REMAP: verify_remap(v, op); break;
    case OP_REDUCE:
    case OP_SCAN: verify_fold(v, op); break;
    case OP_DOT: verify_dot(v, op); break;
    case OP_LOOP:
    case OP_IF: verify_carried(v, op); break;
    case OP_GRID: expect(v, !enclosing_op(op, OP_GRID), "grids nest"); break;
    case OP_YIELD: expect(v, !op->next, "a yield is not last"); break;
    default:
        if (is_access(op)) verify_access(v, op);
    }
    if (v->lowered) verify_lowered_op(v, op);
}

static void verify_block(Verifier *v, Block *block) {
    if (!block->last || block->last->code != OP_YIELD)
        internal_error(v->func->context, "after %s: a block has no yield", v->stage);
    set_scope(v, block, true);
    for (Op *op = block->first; op; op = op->next) {
        verify_op(v, op);
        expect(v, op->parent == block, "wrong parent");
        for (int i = 0; i < op->result_count; i++) v->in_scope[op->results[i]->id] = true;
    }
    for (Op *op = block->first; op; op = op->next)
        for (int i = 0; i < op->result_count; i++) v->in_scope[op->results[i]->id] = false;
    set_scope(v, block, false);
}

static void verify(Func *func, const char *stage, bool lowered) {
    verify_block(&(Verifier){func, stage, lowered, NEW_ARRAY(func->context, bool, func->value_count), NULL},
                 func->body);
}

void verify_func(Func *func, const char *stage) { verify(func, stage, false); }
void verify_lowered(Func *func, const char *stage) { verify(func, stage, true); }
