// Copies a convolution's operand so that its channels are innermost, where they are not.
//
// A product reads along its depth. In a channels-first image or filter, the innermost axis is instead one
// that the window slides along, so every element is a load of its own, and is loaded many times.
#include "ir/specialize.h"
#include "passes/fusion/schedule.h"

static bool counts_in_group(Formula *formula, Sym *index, int axis) {
    Sym *group, *step, *length = formula->axes[axis].length;
    if (!index || !sym_split_linear(index, sym_as_atom(formula->axes[axis].variable), &step, &group))
        return false;
    return sym_equals(step, 1) && sym_axes(formula, group) && sym_equals(sym_mod(group, length), 0);
}

// The channels of a grouped convolution also index memory in a sum with another axis, but are no window.
AxisSet window_axes(Formula *formula, Node *product) {
    AxisSet windows = bound_axes(product) & product->slides;
    if (windows != bound_axes(product)) return windows;
    NodeList inputs = nodes_under(formula, (NodeList){&product, 1, 1}, NULL);
    FOR_EACH(read, inputs)
        for (int i = READ_FIRST_INDEX; (*read)->kind == NODE_READ && i < (*read)->operand_count; i++)
            FOR_EACH_AXIS(axis, windows & (*read)->operands[i]->free)
                if (((*read)->operands[i]->free & windows) == axis_bit((int)axis) &&
                    counts_in_group(formula, (*read)->operands[i]->sym, (int)axis))
                    return windows & ~axis_bit((int)axis);
    return windows;
}

// The tensor's axis that should be innermost for this product; or -1.
static int axis_to_move(Formula *formula, Node *product, const Node *read) {
    int few_channels = formula->func->target->kind == TARGET_CPU ? 1 : 7;
    AxisSet bound = bound_axes(product), windows = window_axes(formula, product);
    if (read->kind != NODE_READ || !is_tensor(read->value) || read->value->shape.rank < 2 ||
        !(read->operands[read->operand_count - 1]->free & windows) || count_axes(bound & ~windows) != 1)
        return -1;
    const Axis *depth = &formula->axes[last_axis(bound & ~windows)];
    for (int i = 0; i < read->value->shape.rank; i++) {
        Sym *index = read->operands[READ_FIRST_INDEX + i]->sym;
        if (index == depth->variable || counts_in_group(formula, index, last_axis(bound & ~windows)))
            return dtype_bits(read->dtype) >= 8 && !assume_at_most(depth->length, few_channels) ? i : -1;
    }
    return -1;
}

static Node *repack(Formula *formula, const Node *read, int moved, Location location, Block *block) {
    Value *tensor = read->value;
    int rank = tensor->shape.rank;
    Sink copy = {.mask = node_const(formula, DT_BOOL, 1), .location = location};
    Shape shape = {.rank = rank};
    Sym *from[MAX_RANK];
    Node *operands[READ_FIRST_INDEX + MAX_RANK] = {read->operands[READ_MASK], read->operands[READ_FILL]};
    for (int i = 0; i < rank; i++) {
        int source = i == rank - 1 ? moved : i + (i >= moved);
        int axis = formula_axis(formula, tensor->shape.lengths[source], axis_set(&copy.axes));
        shape.lengths[i] = tensor->shape.lengths[source];
        from[source] = formula->axes[axis].variable;
        copy.axes.ids[copy.axes.count++] = (uint8_t)axis;
        copy.indices[i] = node_index(formula, from[source]);
        operands[READ_FIRST_INDEX + i] = read->operands[READ_FIRST_INDEX + source];
    }
    Builder b = {formula->func, block, NULL, location};
    copy.tensor = build_alloc(&b, tensor->dtype, shape);
    copy.tensor->name = tensor->name;
    copy.tensor->op->message = "the product runs faster on a copy with its channels last";
    copy.value = node_read(formula, tensor, from);
    emit_launch(formula, &(Sinks){&copy, 1, 1}, block);
    Node like = *read;
    like.value = copy.tensor;
    like.op = NULL;
    return node_rebuild(formula, &like, operands);
}

Sinks repack_operands(Formula *formula, const Sinks *sinks, Block *block) {
    enum { WORTH_A_LAUNCH = 1 << 24 }; // multiply-adds
    Map copies = {0};
    NodeList nodes = sink_nodes(formula, sinks);
    FOR_EACH(product, nodes) {
        if ((*product)->kind != NODE_PRODUCT || !((*product)->slides & bound_axes(*product))) continue;
        NodeList inputs = nodes_under(formula, (NodeList){product, 1, 1}, NULL);
        FOR_EACH(read, inputs) {
            int moved = map_get(&copies, *read) || formula->axis_count > MAX_AXES - MAX_RANK
                            ? -1
                            : axis_to_move(formula, *product, *read);
            if (moved >= 0 && assume_at_least(point_count(formula, (*product)->free | bound_axes(*product)),
                                              WORTH_A_LAUNCH))
                map_put(formula->func->context, &copies, *read,
                        repack(formula, *read, moved, sinks->items[0].location, block));
        }
    }
    return sinks_rewrite(formula, sinks, &copies, NULL);
}
