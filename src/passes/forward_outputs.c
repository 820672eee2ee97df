// Builds a returned tensor in the caller's memory, in place of allocating it and then copying it.
#include "passes/pipeline.h"

// An output that already stands for one allocation has earlier contents, which another must not replace.
// The allocation lives only in the store's block, so nothing outside that can see the difference.
static bool is_in_use(Func *func, const Op *store) {
    OpList ops = collect_ops(func, store->parent);
    FOR_EACH(op, ops)
        if (is_access(*op) && tensor_root(access_source(*op)) == access_source(store) &&
            (*op)->code != OP_STORE)
            return true;
    FOR_EACH_OP(op, store->parent)
        if (op != store && op_writes_tensor(op, access_source(store))) return true;
    return false;
}

// The allocation that `store` copies, element for element, into an output; or NULL.
static Value *copied_allocation(Func *func, Op *store) {
    if (store->code != OP_STORE || access_source(store)->origin != ORIGIN_OUTPUT) return NULL;
    Value *value = access_value(store);
    if (!is_whole_access(func, store) || !prove_same_shape(&value->shape, &store->access.shape)) return NULL;
    while (defined_by(value, OP_RESHAPE) || (defined_by(value, OP_REMAP) && remap_keeps_order(value->op)))
        value = value->op->operands[0];
    Op *load = defined_by(value, OP_LOAD);
    if (!load || !is_whole_access(func, load)) return NULL;
    Value *tensor = access_source(load);
    if (!defined_by(tensor, OP_ALLOC) || tensor->op->parent != store->parent || is_in_use(func, store))
        return NULL;
    // In source, an output has one shape for all the branches that write it.
    if (func->options->portable && store->parent != func->body &&
        !prove_same_shape(&tensor->shape, &store->access.shape))
        return NULL;
    return changes_between(func, load, block_yield(store->parent), tensor, NULL) ? NULL : tensor;
}

static void forward(Func *func, Op *store, Value *allocation) {
    Value *output = access_source(store);
    if (!output->name) output->name = allocation->name;
    if (!prove_same_shape(&output->shape, &allocation->shape)) {
        Builder b = builder_before(func, allocation->op);
        output = build_view(&b, output, allocation->dtype, allocation->shape, allocation->strides);
        output->name = allocation->name;
    }
    op_remove(store);
    replace_uses(func, allocation, output);
}

static void forward_in_block(Func *func, Block *block) {
    FOR_EACH_OP(op, block) {
        Value *allocation = copied_allocation(func, op);
        if (allocation) forward(func, op, allocation);
        if (op->code != OP_IF) continue;
        forward_in_block(func, op->blocks[0]);
        forward_in_block(func, op->blocks[1]);
    }
}

void forward_outputs(Func *func) {
    forward_in_block(func, func->body);
    remove_dead_code(func, func->body);
}
