#include "ir/ir.h"

#include "ir/prover.h"

static const struct {
    const char *name;
    int traits;
} op_table[OP_COUNT] = {
#define X(constant, name, traits) {name, traits},
    OPS(X)
#undef X
};

Func *func_create(Context *context, const char *name, const Target *target, const Options *options) {
    Func *func = NEW(context, Func);
    *func = (Func){
        .context = context, .name = name, .target = target, .options = options, .body = NEW(context, Block)};
    func->cores = value_create(func, DT_I64, SCALAR_SHAPE, ORIGIN_CORES);
    func->cores->name = "target.cores";
    return func;
}

Value *value_create(Func *func, DType dtype, Shape shape, Origin origin) {
    Value *value = NEW(func->context, Value);
    *value = (Value){.id = func->value_count++, .dtype = dtype, .shape = shape, .origin = origin};
    return value;
}

Value *func_add_scalar(Func *func, const char *name, DType dtype) {
    Value *value = value_create(func, dtype, SCALAR_SHAPE, ORIGIN_PARAMETER);
    value->name = name;
    value->index = func->parameters.count;
    PUSH(func->context, func->parameters, (Parameter){.name = name, .value = value});
    return value;
}

static Value *tensor_property(Func *func, Value *tensor, Origin origin, int axis) {
    Value *value = value_create(func, DT_I64, SCALAR_SHAPE, origin);
    value->tensor = tensor;
    value->index = tensor->index;
    value->axis = axis;
    value->name = origin == ORIGIN_ADDRESS
                      ? context_format(func->context, "%s.address", tensor->name)
                      : context_format(func->context, "%s.%s[%d]", tensor->name,
                                       origin == ORIGIN_LENGTH ? "shape" : "strides", axis);
    return value;
}

Value *func_add_tensor(Func *func, const char *name, DType dtype, int rank, bool is_inout) {
    REQUIRE(func->context, rank <= MAX_RANK);
    Value *tensor = func_add_scalar(func, name, dtype);
    Parameter *parameter = &func->parameters.items[tensor->index];
    parameter->is_inout = is_inout;
    parameter->actual_lengths = NEW_ARRAY(func->context, Value *, rank + 1);
    tensor->shape.rank = rank;
    tensor->strides = NEW_ARRAY(func->context, Sym *, rank + 1);
    for (int axis = 0; axis < rank; axis++) {
        parameter->actual_lengths[axis] = tensor_property(func, tensor, ORIGIN_LENGTH, axis);
        tensor->shape.lengths[axis] = sym_value(func, parameter->actual_lengths[axis]);
        tensor->strides[axis] = sym_value(func, tensor_property(func, tensor, ORIGIN_STRIDE, axis));
    }
    tensor->address = tensor_property(func, tensor, ORIGIN_ADDRESS, 0);
    return tensor;
}

Value *func_add_output(Func *func, DType dtype, Shape shape) {
    Value *tensor = value_create(func, dtype, shape, ORIGIN_OUTPUT);
    tensor->index = func->outputs.count;
    tensor->name = context_format(func->context, "out%d", tensor->index);
    tensor->strides = contiguous_strides(func, &shape);
    tensor->address = tensor_property(func, tensor, ORIGIN_ADDRESS, 0);
    PUSH(func->context, func->outputs, tensor);
    return tensor;
}

Value *func_add_dimension(Func *func, const char *name, Sym *solution) {
    Value *value = value_create(func, DT_I64, SCALAR_SHAPE, ORIGIN_DIMENSION);
    value->name = name;
    value->index = func->dimensions.count;
    value->solution = solution;
    PUSH(func->context, func->dimensions, value);
    return value;
}

Sym *shape_size(Func *func, const Shape *shape) {
    Sym *size = sym_int(func, 1);
    for (int axis = 0; axis < shape->rank; axis++) size = sym_mul(size, shape->lengths[axis]);
    return size;
}

bool shape_identical(const Shape *a, const Shape *b) {
    if (a->rank != b->rank) return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->lengths[axis] != b->lengths[axis]) return false;
    return true;
}

Sym **contiguous_strides(Func *func, const Shape *shape) {
    Sym **strides = NEW_ARRAY(func->context, Sym *, shape->rank + 1);
    for (int axis = shape->rank - 1; axis >= 0; axis--)
        strides[axis] =
            axis + 1 == shape->rank ? sym_int(func, 1) : sym_mul(strides[axis + 1], shape->lengths[axis + 1]);
    return strides;
}

const char *shape_string(Context *context, const Shape *shape) {
    Text text = {.context = context};
    text_printf(&text, "[%s", shape->rank ? "" : "()");
    for (int axis = 0; axis < shape->rank; axis++)
        text_printf(&text, "%s%s", axis ? ", " : "", sym_string(shape->lengths[axis]));
    text_printf(&text, "]");
    return text_string(&text);
}

Op *defined_by_fn(const Value *value, Fn fn) {
    Op *op = defined_by(value, OP_MAP);
    return op && op->map.fn == fn ? op : NULL;
}

bool value_constant(const Value *value, Scalar *constant) {
    while (defined_by(value, OP_REMAP)) value = value->op->operands[0];
    if (!defined_by(value, OP_CONST)) return false;
    *constant = value->op->constant;
    return true;
}

Block *value_block(const Value *value) {
    switch (value->origin) {
    case ORIGIN_RESULT: return value->op->parent;
    case ORIGIN_ARGUMENT: return value->block;
    case ORIGIN_POSITION:
    case ORIGIN_SPAN: return value->domain->op ? op_body(value->domain->op) : NULL;
    default: return NULL;
    }
}

bool value_is_inside(const Value *value, const Op *op) {
    const Block *block = value_block(value);
    return block && block->parent && (block->parent == op || op_is_inside(block->parent, op));
}

Value *tensor_root(Value *tensor) {
    while (defined_by(tensor, OP_VIEW)) tensor = tensor->op->operands[0];
    return tensor;
}

bool tensor_is_read_only(const Func *func, Value *tensor) {
    const Value *root = tensor_root(tensor);
    return root->origin == ORIGIN_PARAMETER && !func->parameters.items[root->index].is_inout;
}

const char *op_name(const Op *op) {
    return op->code == OP_MACHINE ? op->machine.info->name : op_table[op->code].name;
}

int op_traits(const Op *op) {
    int own = op->code == OP_MACHINE ? op->machine.info->traits : op_table[op->code].traits;
    if (!(own & TRAIT_CONTROL)) return own;
    int effects = own & ~TRAIT_CONTROL;
    for (int i = 0; i < op->block_count; i++)
        for (const Op *inner = op->blocks[i]->first; inner; inner = inner->next)
            if (inner->code != OP_YIELD) effects |= op_traits(inner) & (TRAIT_READS | TRAIT_WRITES);
    return TRAIT_CONTROL | (effects ? effects : TRAIT_PURE);
}

bool op_is_inside(const Op *op, const Op *ancestor) {
    while (op->parent && (op = op->parent->parent))
        if (op == ancestor) return true;
    return false;
}

Op *enclosing_op(const Op *op, Opcode code) {
    Op *outer = op_parent(op);
    while (outer && outer->code != code) outer = op_parent(outer);
    return outer;
}

bool op_writes_tensor(const Op *op, Value *tensor) {
    bool writes = op->code == OP_STORE || (op->code == OP_ATOMIC && op->access.atomic != ATOMIC_LOAD);
    if (writes) return tensor_root(access_source(op)) == tensor_root(tensor);
    for (int i = 0; i < op->block_count; i++)
        for (const Op *inner = op->blocks[i]->first; inner; inner = inner->next)
            if (op_writes_tensor(inner, tensor)) return true;
    return false;
}

Scalar combine_identity(Combine combine, DType dtype) {
    switch (combine) {
    case COMBINE_PROD: return scalar_from_int(dtype, 1);
    case COMBINE_MAX: return scalar_lowest(dtype);
    case COMBINE_MIN: return scalar_highest(dtype);
    case COMBINE_AND: return scalar_from_int(dtype, -1);
    default: return 0;
    }
}

Fn combine_fn(Combine combine) {
    static const Fn steps[] = {FN_ADD, FN_MUL, FN_MAX, FN_MIN, FN_AND, FN_OR, FN_COUNT};
    return steps[combine];
}

static bool has_no_bound(Atom *leaf, void *func) { return !sym_is_moderate(sym_atom(func, leaf)); }

bool may_be_far_apart(Sym *low, Sym *high) {
    Sym *difference = sym_sub(high, low);
    return !sym_is_moderate(sym_int(low->func, difference->constant)) ||
           (sym_any_leaf(difference, has_no_bound, low->func) && !sym_is_moderate(difference));
}

// As from the `min` of nothing to its `max`, whose difference is 1.
static bool may_wrap_around(Sym *low, Sym *high) {
    return may_be_far_apart(low, high) && sym_interval(sym_sub(high, low)).low == INT64_MIN &&
           sym_interval(high).low < 0 && sym_interval(low).high > 0;
}

Sym *distance_up(Sym *low, Sym *high) {
    return sym_sub(may_wrap_around(low, high) ? sym_max(high, low) : high, low);
}

// Not above 0 if the stride leads away from the end.
static Sym *strides_across(const Domain *domain, Sym *stride) {
    Interval step = sym_interval(stride);
    Sym *up = sym_ceil_div(distance_up(domain->low, domain->high), stride),
        *down = sym_ceil_div(sym_scale(distance_up(domain->high, domain->low), -1), stride);
    return step.low >= 0 || up == down ? up : step.high <= 0 ? down : sym_max(up, down);
}

Sym *domain_trips(const Domain *domain) {
    Func *func = domain->low->func;
    REQUIRE(func->context, domain->step || domain->size);
    Sym *stride = domain->step ? domain->step : sym_int(func, domain->size);
    Sym *trips = strides_across(domain, stride);
    Interval step = sym_interval(stride);
    // (n * step) / step folds to n, but a step of 0 runs nothing.
    if (step.low <= 0 && step.high >= 0 && !sym_is_int(stride) &&
        !(sym_as_atom(trips) && sym_as_atom(trips)->right == stride))
        trips = sym_mul(trips, sym_min(sym_max(stride, sym_scale(stride, -1)), sym_int(func, 1)));
    return sym_simplify(sym_max(trips, sym_int(func, 0)));
}

void op_insert(Op *op, Block *block, Op *before) {
    op->parent = block;
    op->next = before;
    op->previous = before ? before->previous : block->last;
    *(op->previous ? &op->previous->next : &block->first) = op;
    *(before ? &before->previous : &block->last) = op;
}

void op_remove(Op *op) {
    *(op->previous ? &op->previous->next : &op->parent->first) = op->next;
    *(op->next ? &op->next->previous : &op->parent->last) = op->previous;
    op->parent = NULL;
    op->previous = op->next = NULL;
}

static void collect_into(Func *func, Block *block, OpList *list) {
    for (Op *op = block->first; op; op = op->next) {
        PUSH(func->context, *list, op);
        for (int i = 0; i < op->block_count; i++) collect_into(func, op->blocks[i], list);
    }
}

OpList collect_ops(Func *func, Block *block) {
    OpList list = {0};
    collect_into(func, block, &list);
    return list;
}
