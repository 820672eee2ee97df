// Refuses a schedule in which a store could overwrite what a later tile has yet to read.
//
// A group's loads see the tensor as it was. That survives tiling only where no tile reads an element
// that another writes, and any fold over them has finished before the first is written.
#include "passes/fusion/schedule.h"

// Whether `index` gives each place along `axis` its own element.
static bool separates(const Formula *formula, const Node *index, int axis) {
    Sym *step, *start;
    return index->kind == NODE_INDEX && !index->operand_count && index->free == axis_bit(axis) &&
           sym_split_linear(index->sym, sym_as_atom(formula->axes[axis].variable), &step, &start) &&
           sym_is_int(step) && (step->constant == 1 || sym_cannot_wrap(index->sym));
}

// Whether no tile along `axes` reads what another writes.
static bool tiles_keep_apart(const Formula *formula, const Node *read, const Sink *writer, AxisSet axes) {
    FOR_EACH_AXIS(axis, axes) {
        bool is_separated = false;
        for (int i = 0; read->value == writer->tensor && i < read->value->shape.rank; i++)
            is_separated |= read->operands[READ_FIRST_INDEX + i] == writer->indices[i] &&
                            separates(formula, writer->indices[i], (int)axis);
        if (!is_separated) return false;
    }
    return true;
}

static bool is_read_in_time(Formula *formula, const Schedule *schedule, Node *read, const Sink *reader,
                            const Sink *writer) {
    AxisSet grid = axis_set(&schedule->grid), looped = looped_axes(schedule, writer);
    if (looped_axes(schedule, reader) != looped) return false;
    if (!tiles_keep_apart(formula, read, writer, grid | looped | schedule->chained)) return false;
    FOR_EACH(node, schedule->nodes) {
        bool rebinds =
            (is_reduction(*node) || (*node)->kind == NODE_PICK) && (bound_axes(*node) & read->free);
        if (rebinds &&
            ((bound_axes(*node) & (grid | schedule->chained)) ||
             ((bound_axes(*node) & looped) && ((*node)->free & looped))) &&
            node_reaches(formula, *node, read))
            return false;
    }
    return true;
}

// The operand of the reader's effect that depends on `read`.
static Value *operand_reading(Formula *formula, const Sink *reader, Node *read) {
    if (!reader->store) return reader->result ? reader->result : op_result(read->op);
    Value *stored = access_value(reader->store);
    bool can_cut = set_has(formula->group->deferred, stored) && !defined_by(stored, OP_ATOMIC) &&
                   !defined_by(stored, OP_REMAP);
    return can_cut && node_reaches(formula, reader->value, read) ? stored : op_result(read->op);
}

static void check_read(Formula *formula, const Schedule *schedule, const Sink *reader, Node *read) {
    bool is_safe = true;
    FOR_EACH(writer, schedule->sinks)
        if (writer->tensor && tensor_root(writer->tensor) == tensor_root(read->value))
            is_safe &= is_read_in_time(formula, schedule, read, reader, writer);
    FOR_EACH(node, schedule->nodes)
        if ((*node)->kind == NODE_ATOMIC && op_writes_tensor((*node)->op, read->value)) is_safe = false;
    if (!is_safe)
        request_cut(formula, operand_reading(formula, reader, read),
                    "it reads the tensor that it is stored to, at other places");
}

void check_memory_order(Formula *formula, const Schedule *schedule) {
    FOR_EACH(reader, schedule->sinks) {
        NodeList nodes = nodes_under(formula, sink_roots(formula, reader, 1), NULL);
        FOR_EACH(node, nodes)
            if ((*node)->kind == NODE_READ && (*node)->op) check_read(formula, schedule, reader, *node);
    }
}
