#include "ir/build.h"

#include "ir/prover.h"

#include <string.h>

Builder builder_before(Func *func, Op *op) { return (Builder){func, op->parent, op, op->location}; }
Builder builder_after(Func *func, Op *op) { return (Builder){func, op->parent, op->next, op->location}; }

Builder builder_in(const Builder *outer, Block *block) {
    Op *yield = block->last && block->last->code == OP_YIELD ? block->last : NULL;
    return (Builder){outer->func, block, yield, outer->location};
}

// Passes may shrink or replace these arrays, so each append makes a new one.
#define APPEND(func, array, count, item)                                                      \
    do {                                                                                      \
        void *grown = context_alloc((func)->context, ((size_t)(count) + 1) * sizeof(void *)); \
        if (count) memcpy(grown, (const void *)(array), (size_t)(count) * sizeof(void *));    \
        (array) = grown;                                                                      \
        (array)[(count)++] = (item);                                                          \
    } while (0)

Op *build_op(Builder *b, Opcode code, int operand_count, Value *const *operands) {
    Context *context = b->func->context;
    Op *op = NEW(context, Op);
    op->code = code;
    op->location = b->location;
    op->operand_count = operand_count;
    op->operands = context_copy(context, operands, (size_t)operand_count * sizeof(Value *));
    op_insert(op, b->block, b->before);
    return op;
}

Value *op_add_result(Func *func, Op *op, DType dtype, Shape shape) {
    Value *value = value_create(func, dtype, shape, ORIGIN_RESULT);
    value->op = op;
    value->index = op->result_count;
    APPEND(func, op->results, op->result_count, value);
    return value;
}

Block *op_add_block(Func *func, Op *op) {
    Block *block = NEW(func->context, Block);
    block->parent = op;
    APPEND(func, op->blocks, op->block_count, block);
    return block;
}

void op_add_operand(Func *func, Op *op, Value *operand) {
    APPEND(func, op->operands, op->operand_count, operand);
}

Value *block_add_argument(Func *func, Block *block, DType dtype, Shape shape) {
    Value *value = value_create(func, dtype, shape, ORIGIN_ARGUMENT);
    value->block = block;
    value->index = block->argument_count;
    APPEND(func, block->arguments, block->argument_count, value);
    return value;
}

static Value *build_value(Builder *b, Opcode code, int count, Value *const *operands, DType dtype,
                          Shape shape) {
    return op_add_result(b->func, build_op(b, code, count, operands), dtype, shape);
}

Value *build_const(Builder *b, DType dtype, Scalar constant) {
    Value *value = build_value(b, OP_CONST, 0, NULL, dtype, SCALAR_SHAPE);
    value->op->constant = constant;
    return value;
}

Value *build_int(Builder *b, DType dtype, int64_t value) {
    return build_const(b, dtype, scalar_from_int(dtype, value));
}
Value *build_float(Builder *b, DType dtype, double value) {
    return build_const(b, dtype, scalar_from_double(dtype, value));
}
Value *build_bool(Builder *b, bool value) { return build_const(b, DT_BOOL, value); }

Value *build_array(Builder *b, DType dtype, Shape shape, const Scalar *elements) {
    if (!shape.rank) return build_const(b, dtype, elements[0]);
    Value *value = build_value(b, OP_ARRAY, 0, NULL, dtype, shape);
    value->op->elements = context_copy(b->func->context, elements,
                                       (size_t)shape_size(b->func, &shape)->constant * sizeof(Scalar));
    return value;
}

Value *build_index(Builder *b, Sym *sym) {
    if (sym_is_int(sym)) return build_int(b, DT_I64, sym->constant);
    Atom *atom = sym_as_atom(sym);
    if (atom && atom->kind == ATOM_VALUE && atom->value->dtype == DT_I64) return atom->value;
    Value *value = build_value(b, OP_INDEX, 0, NULL, DT_I64, SCALAR_SHAPE);
    value->op->sym = sym;
    return value;
}

Value *build_iota(Builder *b, Sym *length) {
    return build_value(b, OP_IOTA, 0, NULL, DT_I64, shape_1d(length));
}

Value *build_coordinate(Builder *b, const Shape *shape, int axis) {
    return build_place(b, build_iota(b, shape->lengths[axis]), shape->rank, axis);
}

static Shape broadcast_shape(Func *func, int count, Value *const *operands) {
    Shape shape = SCALAR_SHAPE;
    for (int i = 0; i < count; i++) {
        const Shape *own = &operands[i]->shape;
        if (!own->rank) continue;
        if (!shape.rank) shape = *own;
        REQUIRE(func->context, own->rank == shape.rank);
        for (int axis = 0; axis < shape.rank; axis++)
            if (sym_equals(shape.lengths[axis], 1)) shape.lengths[axis] = own->lengths[axis];
    }
    return shape;
}

static bool is_this_constant(const Value *value, Scalar wanted) {
    Scalar constant;
    return value_constant(value, &constant) && constant == wanted;
}

// The operand that the result equals, or NULL. No identity of real numbers holds for floats.
static Value *passed_through(Fn fn, DType dtype, Value *const *operands) {
    Value *x = operands[0], *y = fn_arity(fn) > 1 ? operands[1] : NULL;
    Scalar condition;
    if (fn == FN_CONVERT || fn == FN_BITCAST) return x->dtype == dtype ? x : NULL;
    if (fn == FN_SELECT && y)
        return value_constant(x, &condition) ? operands[condition ? 1 : 2] : y == operands[2] ? y : NULL;
    if (dtype_is_float(dtype) || !y) return NULL;
    switch (fn) {
    case FN_ADD:
    case FN_OR:
    case FN_XOR: return is_this_constant(y, 0) ? x : is_this_constant(x, 0) ? y : NULL;
    case FN_SUB:
    case FN_SHL:
    case FN_SHR: return is_this_constant(y, 0) ? x : NULL;
    case FN_MUL: return is_this_constant(y, 1) ? x : is_this_constant(x, 1) ? y : NULL;
    case FN_FLOOR_DIV:
    case FN_CEIL_DIV: return is_this_constant(y, 1) ? x : NULL;
    case FN_AND:
        return dtype != DT_BOOL ? NULL : is_this_constant(y, 1) ? x : is_this_constant(x, 1) ? y : NULL;
    default: return NULL;
    }
}

Value *build_map(Builder *b, Fn fn, DType dtype, Value *const *operands, bool approximate) {
    int count = fn_arity(fn), known = 0;
    Shape shape = broadcast_shape(b->func, count, operands);
    Scalar constants[3];
    while (known < count && value_constant(operands[known], &constants[known])) known++;
    Value *folded =
        known == count ? build_const(b, dtype, scalar_apply(fn, dtype, operands[count - 1]->dtype, constants))
                       : passed_through(fn, dtype, operands);
    if (folded) return build_broadcast(b, folded, shape);
    Value *value = build_value(b, OP_MAP, count, operands, dtype, shape);
    value->op->map.fn = fn;
    value->op->map.approximate = approximate;
    return value;
}

// The operand arrays have room for any arity, which the compiler cannot see is never exceeded.
Value *build_unary(Builder *b, Fn fn, Value *x) { return build_map(b, fn, x->dtype, (Value *[3]){x}, false); }

Value *build_binary(Builder *b, Fn fn, Value *x, Value *y) {
    return build_map(b, fn, fn_is_comparison(fn) ? DT_BOOL : x->dtype, (Value *[3]){x, y}, false);
}

Value *build_select(Builder *b, Value *condition, Value *x, Value *y) {
    return build_map(b, FN_SELECT, x->dtype, (Value *[3]){condition, x, y}, false);
}

Value *build_convert(Builder *b, Value *x, DType dtype) {
    return build_map(b, FN_CONVERT, dtype, (Value *[3]){x}, false);
}

Value *build_bitcast(Builder *b, Value *x, DType dtype) {
    int from = dtype_bits(x->dtype), to = dtype_bits(dtype);
    if (from == to) return build_map(b, FN_BITCAST, dtype, (Value *[3]){x}, false);
    REQUIRE(b->func->context, x->shape.rank > 0);
    Shape shape = x->shape;
    Sym **last = &shape.lengths[shape.rank - 1];
    *last = from > to ? sym_scale(*last, from / to) : sym_floor_div(*last, sym_int(b->func, to / from));
    return build_value(b, OP_REPACK, 1, &x, dtype, shape);
}

Value *build_remap(Builder *b, Value *x, Shape shape, const int *source_axis) {
    int axes[MAX_RANK] = {0};
    const Op *inner = defined_by(x, OP_REMAP);
    if (inner) x = inner->operands[0];
    bool unchanged = shape_identical(&shape, &x->shape);
    for (int axis = 0; axis < shape.rank; axis++) {
        int source = source_axis[axis];
        if (inner && source >= 0) source = inner->source_axis[source];
        // A stretched axis is written as a new one, so that equal remaps look alike.
        bool is_unit = source < 0 || sym_equals(x->shape.lengths[source], 1);
        axes[axis] = is_unit ? -1 : source;
        unchanged &= is_unit ? sym_equals(shape.lengths[axis], 1) : source == axis;
    }
    if (unchanged) return x;
    Value *value = build_value(b, OP_REMAP, 1, &x, x->dtype, shape);
    memcpy(value->op->source_axis, axes, sizeof axes);
    return value;
}

// Axes that have no source get length 1.
static Value *build_selection(Builder *b, Value *x, int rank, const int *source_axis) {
    Shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.lengths[axis] =
            source_axis[axis] < 0 ? sym_int(b->func, 1) : x->shape.lengths[source_axis[axis]];
    return build_remap(b, x, shape, source_axis);
}

Value *build_permute(Builder *b, Value *x, const int *source_axis) {
    return build_selection(b, x, x->shape.rank, source_axis);
}

Value *build_transpose(Builder *b, Value *x) {
    int rank = x->shape.rank, axes[MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) axes[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return build_permute(b, x, axes);
}

Value *build_place(Builder *b, Value *x, int rank, int first_axis) {
    REQUIRE(b->func->context, rank <= MAX_RANK && first_axis + x->shape.rank <= rank);
    int axes[MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        axes[axis] = axis >= first_axis && axis < first_axis + x->shape.rank ? axis - first_axis : -1;
    return build_selection(b, x, rank, axes);
}

Value *build_drop_axes(Builder *b, Value *x, unsigned axes) {
    int rank = 0, kept[MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!(axes >> axis & 1)) kept[rank++] = axis;
    return build_selection(b, x, rank, kept);
}

Value *build_broadcast(Builder *b, Value *x, Shape shape) {
    if (shape_identical(&x->shape, &shape)) return x;
    int axes[MAX_RANK] = {0}, added = shape.rank - x->shape.rank;
    for (int axis = 0; axis < shape.rank; axis++) axes[axis] = axis >= added ? axis - added : -1;
    return build_remap(b, x, shape, axes);
}

Value *build_reshape(Builder *b, Value *x, Shape shape) {
    while (defined_by(x, OP_RESHAPE)) x = x->op->operands[0];
    // One that only adds or drops axes of length 1 is a REMAP.
    int axes[MAX_RANK] = {0}, next = 0;
    bool simple = true;
    for (int axis = 0; axis <= shape.rank && simple; axis++) {
        while (next < x->shape.rank && sym_equals(x->shape.lengths[next], 1)) next++;
        if (axis == shape.rank)
            simple = next == x->shape.rank;
        else if (sym_equals(shape.lengths[axis], 1))
            axes[axis] = -1;
        else
            simple = next < x->shape.rank && x->shape.lengths[axes[axis] = next++] == shape.lengths[axis];
    }
    return simple ? build_remap(b, x, shape, axes) : build_value(b, OP_RESHAPE, 1, &x, x->dtype, shape);
}

Op *build_access(Builder *b, Opcode code, Value *source, Value *const *indices, Shape shape, Value *mask,
                 Value *value) {
    Value *operands[ACCESS_FIRST_INDEX + MAX_RANK] = {source};
    operands[ACCESS_MASK] = mask ? mask : build_bool(b, true);
    operands[ACCESS_VALUE] = value ? value : build_const(b, source->dtype, 0);
    for (int axis = 0; axis < source->shape.rank; axis++) operands[ACCESS_FIRST_INDEX + axis] = indices[axis];
    Op *op = build_op(b, code, ACCESS_FIRST_INDEX + source->shape.rank, operands);
    op->access.shape = shape;
    if (code != OP_STORE) op_add_result(b->func, op, source->dtype, shape);
    return op;
}

Value *build_gather(Builder *b, Value *x, Value *const *indices, Shape shape, Value *mask, Value *fill) {
    return op_result(build_access(b, OP_GATHER, x, indices, shape, mask, fill));
}

Op *build_store(Builder *b, Value *tensor, Value *const *indices, Shape shape, Value *mask, Value *value) {
    return build_access(b, OP_STORE, tensor, indices, shape, mask, value);
}

static Op *build_whole_access(Builder *b, Opcode code, Value *tensor, Value *value) {
    Value *indices[MAX_RANK] = {0};
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        indices[axis] = build_coordinate(b, &tensor->shape, axis);
    return build_access(b, code, tensor, indices, tensor->shape, NULL, value);
}

Value *build_load_all(Builder *b, Value *tensor) {
    return op_result(build_whole_access(b, OP_LOAD, tensor, NULL));
}
Op *build_store_all(Builder *b, Value *tensor, Value *value) {
    return build_whole_access(b, OP_STORE, tensor, value);
}

Value *build_alloc(Builder *b, DType dtype, Shape shape) {
    Value *tensor = build_value(b, OP_ALLOC, 0, NULL, dtype, shape);
    tensor->strides = contiguous_strides(b->func, &shape);
    return tensor;
}

Value *build_view(Builder *b, Value *tensor, DType dtype, Shape shape, Sym *const *strides) {
    Value *root = tensor_root(tensor), *view = build_value(b, OP_VIEW, 1, &root, dtype, shape);
    view->strides = NEW_ARRAY(b->func->context, Sym *, shape.rank + 1);
    for (int axis = 0; axis < shape.rank; axis++) view->strides[axis] = strides[axis];
    return view;
}

static Shape folded_shape(Func *func, Opcode code, Shape shape, unsigned axes) {
    for (int axis = 0; axis < shape.rank && code != OP_SCAN; axis++)
        if (axes >> axis & 1) shape.lengths[axis] = sym_int(func, 1);
    return shape;
}

static Op *build_fold(Builder *b, Opcode code, Combine combine, int count, Value *const *xs, unsigned axes) {
    Op *op = build_op(b, code, count, xs);
    op->fold.combine = combine;
    op->fold.axes = axes;
    op->fold.commutes = combine != COMBINE_CUSTOM;
    for (int i = 0; i < count; i++)
        op_add_result(b->func, op, xs[i]->dtype, folded_shape(b->func, code, xs[0]->shape, axes));
    return op;
}

Value *build_reduce(Builder *b, Combine combine, Value *x, unsigned axes) {
    Shape shape = folded_shape(b->func, OP_REDUCE, x->shape, axes);
    return shape_identical(&shape, &x->shape) ? x : op_result(build_fold(b, OP_REDUCE, combine, 1, &x, axes));
}

Value *build_scan(Builder *b, Combine combine, Value *x, int axis, bool reverse) {
    Op *op = build_fold(b, OP_SCAN, combine, 1, &x, 1u << axis);
    op->fold.reverse = reverse;
    return op_result(op);
}

Op *build_custom_fold(Builder *b, Opcode code, int count, Value *const *xs, Value *const *identities,
                      unsigned axes) {
    Op *op = build_fold(b, code, COMBINE_CUSTOM, count, xs, axes);
    for (int i = 0; i < count && code == OP_REDUCE; i++) op_add_operand(b->func, op, identities[i]);
    Block *block = op_add_block(b->func, op);
    for (int i = 0; i < 2 * count; i++)
        block_add_argument(b->func, block, xs[i % count]->dtype, SCALAR_SHAPE);
    return op;
}

Op *build_sort(Builder *b, Value *x, int axis, bool descending) {
    Op *op = build_value(b, OP_SORT, 1, &x, x->dtype, x->shape)->op;
    op_add_result(b->func, op, DT_I64, x->shape);
    op->sort.axis = axis;
    op->sort.descending = descending;
    return op;
}

Value *build_dot(Builder *b, Value *left, Value *right, Value *addend) {
    DType wide = dtype_wide(left->dtype);
    Value *operands[] = {left, right, addend ? addend : build_const(b, wide, 0)};
    return build_value(b, OP_DOT, 3, operands, wide,
                       shape_2d(left->shape.lengths[0], right->shape.lengths[1]));
}

Value *build_contract(Builder *b, Value *left, Value *right, unsigned axes) {
    Value *operands[] = {left, right};
    Shape shape = folded_shape(b->func, OP_CONTRACT, broadcast_shape(b->func, 2, operands), axes);
    Value *value = build_value(b, OP_CONTRACT, 2, operands, dtype_wide(left->dtype), shape);
    value->op->fold.axes = axes;
    value->op->fold.commutes = true;
    return value;
}

static Value *domain_value(Func *func, Domain *domain, Origin origin) {
    Value *value = value_create(func, DT_I64, SCALAR_SHAPE, origin);
    value->domain = domain;
    return value;
}

Domain *range_domain(Func *func, Sym *low, Sym *high, Sym *step) {
    Domain *domain = NEW(func->context, Domain);
    *domain = (Domain){.low = low, .high = high, .step = step, .multiple = 1};
    domain->position = domain_value(func, domain, ORIGIN_POSITION);
    return domain;
}

Domain *tiles_domain(Func *func, Sym *low, Sym *high, int64_t size) {
    Domain *domain = range_domain(func, low, high, NULL);
    domain->size = size;
    domain->length = domain_value(func, domain, ORIGIN_SPAN);
    return domain;
}

static Op *build_iteration(Builder *b, Opcode code, int domain_count, Domain *const *domains) {
    Op *op = build_op(b, code, 0, NULL);
    op->loop.domain_count = domain_count;
    op->loop.domains = context_copy(b->func->context, domains, (size_t)domain_count * sizeof(Domain *));
    for (int i = 0; i < domain_count; i++) domains[i]->op = op;
    op_add_block(b->func, op);
    return op;
}

Op *build_grid(Builder *b, int domain_count, Domain *const *domains) {
    return build_iteration(b, OP_GRID, domain_count, domains);
}

Op *build_loop(Builder *b, Domain *domain, int carried_count, Value *const *initial) {
    Op *loop = build_iteration(b, OP_LOOP, domain != NULL, &domain);
    for (int i = 0; i < carried_count; i++) loop_add_carried(b->func, loop, initial[i]);
    return loop;
}

Value *loop_add_carried(Func *func, Op *loop, Value *initial) {
    op_add_operand(func, loop, initial);
    op_add_result(func, loop, initial->dtype, initial->shape);
    return block_add_argument(func, op_body(loop), initial->dtype, initial->shape);
}

Op *build_if(Builder *b, Value *condition) {
    Op *op = build_op(b, OP_IF, 1, &condition);
    op_add_block(b->func, op);
    op_add_block(b->func, op);
    return op;
}

Op *build_yield(Builder *b, int count, Value *const *values) { return build_op(b, OP_YIELD, count, values); }

Value *build_span(Builder *b, const Domain *tiles) {
    return build_binary(b, FN_ADD, tiles->position, build_iota(b, sym_value(b->func, tiles->length)));
}

Op *build_machine(Builder *b, const MachineInfo *info, const void *data, int operand_count,
                  Value *const *operands) {
    Op *op = build_op(b, OP_MACHINE, operand_count, operands);
    op->machine.info = info;
    op->machine.data = data;
    return op;
}
