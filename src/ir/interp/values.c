// The values of a run: slots, Syms and what is known at launch.
#include "ir/interp/state.h"

#include "support/integers.h"

// Small, so that tests wrap a loop over the cores.
enum { DEFAULT_CORES = 3 };

static int64_t core_count(const Func *func) {
    if (func->options && func->options->cores > 0) return func->options->cores;
    return func->target && func->target->cores > 0 ? func->target->cores : DEFAULT_CORES;
}

static Scalar launch_scalar(Interp *interp, const Value *value) {
    const InterpArgument *arguments = interp->call->arguments;
    switch (value->origin) {
    case ORIGIN_PARAMETER: return arguments[value->index].scalar;
    case ORIGIN_LENGTH: return (Scalar)arguments[value->index].tensor.lengths[value->axis];
    case ORIGIN_STRIDE: return (Scalar)arguments[value->index].tensor.strides[value->axis];
    case ORIGIN_DIMENSION: return (Scalar)evaluate_sym(interp, value->solution);
    case ORIGIN_CORES: return (Scalar)core_count(interp->func);
    case ORIGIN_ADDRESS:
        if (value->tensor->origin == ORIGIN_PARAMETER)
            return (uintptr_t)arguments[value->tensor->index].tensor.data;
        return (uintptr_t)interp->slots[value->tensor->id].array.data;
    default: internal_error(interp->context, "value %d is used before it is defined", value->id);
    }
}

const Array *array_of(Interp *interp, const Value *value) {
    Slot *slot = &interp->slots[value->id];
    if (slot->is_set) return &slot->array;
    if (slot->is_deferred)
        force_value(interp, value);
    else
        set_scalar(interp, value, launch_scalar(interp, value), 0);
    return &slot->array;
}

Scalar scalar_of(Interp *interp, const Value *value) { return array_of(interp, value)->cells[0]; }

void set_array(Interp *interp, const Value *value, Array array) {
    Slot *slot = &interp->slots[value->id];
    array_release(interp, &slot->array);
    slot->array = array;
    slot->is_set = true;
}

void set_scalar(Interp *interp, const Value *value, Scalar scalar, uint8_t flags) {
    Array *array = &interp->slots[value->id].array;
    if (!array_is_unshared(array)) set_array(interp, value, array_create(interp, value->dtype, 0, NULL));
    array->cells[0] = scalar;
    array->flags = NULL;
    add_flags_at(array, 0, flags);
}

static int64_t leaf_value(Atom *leaf, void *data) {
    Interp *interp = data;
    REQUIRE(interp->context, leaf->kind == ATOM_VALUE);
    return (int64_t)scalar_of(interp, leaf->value);
}

int64_t evaluate_sym(Interp *interp, const Sym *sym) {
    return sym_is_int(sym) ? sym->constant : sym_evaluate(sym, leaf_value, interp);
}

Window whole_window(Interp *interp, const Shape *shape) {
    Window window = {.rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        window.lengths[axis] = max_i64(evaluate_sym(interp, shape->lengths[axis]), 0);
    return window;
}

void bind_tensor(Interp *interp, const Value *tensor, Array memory) {
    Window whole = whole_window(interp, &tensor->shape);
    memory.dtype = tensor->dtype;
    memory.rank = whole.rank;
    for (int axis = 0; axis < whole.rank; axis++) {
        memory.lengths[axis] = whole.lengths[axis];
        memory.strides[axis] = evaluate_sym(interp, tensor->strides[axis]);
    }
    set_array(interp, tensor, memory);
}

void spend(Interp *interp, int64_t work) {
    int64_t limit = interp->call->work_limit;
    if (!limit) return;
    interp->work += min_i64(work, limit);
    if (interp->work <= limit) return;
    interp->over_limit = true;
    report_fatal(interp->context, interp->context->current, "the interpreter passed its limit on work");
}

void warn_once(Interp *interp, const Op *op, const char *message, const char *fix) {
    if (map_get(&interp->warned, op)) return;
    map_put(interp->context, &interp->warned, op, interp);
    report(interp->context, SEVERITY_WARNING, op->location, "%s", message)->fix = fix;
}

void visit_ops(const Op *op, void (*visit)(const Op *op, void *data), void *data) {
    visit(op, data);
    for (int i = 0; i < op->block_count; i++)
        FOR_EACH_OP(inner, op->blocks[i]) visit_ops(inner, visit, data);
}
