#include "ir/rewrite.h"

#include "ir/prover.h"

typedef void (*SymVisitor)(Sym **place, void *data);

static bool has_domains(const Op *op) { return op->code == OP_GRID || op->code == OP_LOOP; }

static void visit_shape(Shape *shape, SymVisitor visit, void *data) {
    for (int axis = 0; axis < shape->rank; axis++) visit(&shape->lengths[axis], data);
}

static void visit_type(Value *value, SymVisitor visit, void *data) {
    visit_shape(&value->shape, visit, data);
    for (int axis = 0; value->strides && axis < value->shape.rank; axis++) visit(&value->strides[axis], data);
}

void op_visit_syms(Op *op, SymVisitor visit, void *data) {
    for (int i = 0; i < op->result_count; i++) visit_type(op->results[i], visit, data);
    for (int i = 0; i < op->block_count; i++)
        for (int j = 0; j < op->blocks[i]->argument_count; j++)
            visit_type(op->blocks[i]->arguments[j], visit, data);
    if (op->code == OP_INDEX) visit(&op->sym, data);
    if (is_access(op)) visit_shape(&op->access.shape, visit, data);
    for (int i = 0; op->code == OP_MACHINE && i < op->machine.sym_count; i++)
        visit(&op->machine.syms[i], data);
    for (int i = 0; has_domains(op) && i < op->loop.domain_count; i++) {
        Domain *domain = op->loop.domains[i];
        visit(&domain->low, data);
        visit(&domain->high, data);
        if (domain->step) visit(&domain->step, data);
    }
}

typedef struct InputVisit {
    void (*visit)(Value *, void *);
    void *data;
} InputVisit;

static bool visit_leaf(Atom *leaf, void *data) {
    const InputVisit *inputs = data;
    if (leaf->kind == ATOM_VALUE) inputs->visit(leaf->value, inputs->data);
    return false;
}

static void visit_leaves(Sym **place, void *data) { sym_any_leaf(*place, visit_leaf, data); }

void op_visit_inputs(Op *op, void (*visit)(Value *, void *), void *data) {
    for (int i = 0; i < op->operand_count; i++) visit(op->operands[i], data);
    op_visit_syms(op, visit_leaves, &(InputVisit){visit, data});
}

static void visit_nested_inputs(Op *op, void (*visit)(Value *, void *), void *data) {
    op_visit_inputs(op, visit, data);
    for (int i = 0; i < op->block_count; i++)
        for (Op *inner = op->blocks[i]->first; inner; inner = inner->next)
            visit_nested_inputs(inner, visit, data);
}

static void count_use(Value *value, void *counts) { ((int *)counts)[value->id]++; }

int *count_uses(Func *func, Block *block) {
    int *counts = NEW_ARRAY(func->context, int, func->value_count);
    for (Op *op = block->first; op; op = op->next) visit_nested_inputs(op, count_use, counts);
    return counts;
}

typedef struct Captures {
    Func *func;
    Op *op;
    Map seen;
    ValueList list;
} Captures;

static void capture(Value *value, void *data) {
    Captures *captures = data;
    if (map_get(&captures->seen, value)) return;
    map_put(captures->func->context, &captures->seen, value, value);
    if (!value_is_inside(value, captures->op)) PUSH(captures->func->context, captures->list, value);
}

ValueList captured_values(Func *func, Op *op) {
    Captures captures = {.func = func, .op = op};
    visit_nested_inputs(op, capture, &captures);
    return captures.list;
}

void mapping_set(Mapping *mapping, Value *from, Value *to) {
    map_put(mapping->func->context, &mapping->values, from, to);
}
void mapping_set_sym(Mapping *mapping, Value *from, Sym *to) {
    map_put(mapping->func->context, &mapping->syms, from, to);
}

Value *mapped_value(const Mapping *mapping, Value *value) {
    Value *mapped = map_get(&mapping->values, value);
    return mapped ? mapped : value;
}

static Sym *map_atom(Atom *atom, void *data) {
    Mapping *mapping = data;
    if (atom->kind == ATOM_VARIABLE)
        return sym_variable(mapping->func, atom->tag, mapped_sym(mapping, atom->left));
    if (atom->kind != ATOM_VALUE) return NULL;
    Sym *sym = map_get(&mapping->syms, atom->value);
    Value *value = map_get(&mapping->values, atom->value);
    return sym ? sym : value ? sym_value(mapping->func, value) : NULL;
}

Sym *mapped_sym(Mapping *mapping, Sym *sym) { return sym_rewrite(sym, map_atom, mapping); }
static void map_in_place(Sym **place, void *mapping) { *place = mapped_sym(mapping, *place); }

Shape mapped_shape(Mapping *mapping, const Shape *shape) {
    Shape result = *shape;
    visit_shape(&result, map_in_place, mapping);
    return result;
}

static void map_operands_and_syms(Op *op, Mapping *mapping) {
    for (int i = 0; i < op->operand_count; i++) op->operands[i] = mapped_value(mapping, op->operands[i]);
    op_visit_syms(op, map_in_place, mapping);
}

void op_apply_mapping(Op *op, Mapping *mapping) {
    map_operands_and_syms(op, mapping);
    // The prover remembers what it read from domains and from scalar arithmetic.
    if (has_domains(op) || (op->result_count && is_scalar(op_result(op)))) prover_forget(mapping->func);
}

void block_apply_mapping(Block *block, Mapping *mapping) {
    for (Op *op = block->first; op; op = op->next) {
        op_apply_mapping(op, mapping);
        for (int i = 0; i < op->block_count; i++) block_apply_mapping(op->blocks[i], mapping);
    }
}

void replace_uses(Func *func, Value *from, Value *to) {
    Mapping mapping = {.func = func};
    mapping_set(&mapping, from, to);
    block_apply_mapping(value_block(from) ? value_block(from) : func->body, &mapping);
}

static void adopt(Mapping *mapping, Value *from, Value *copy) {
    copy->name = from->name;
    copy->layout = from->layout;
    if (from->strides)
        copy->strides = context_copy(mapping->func->context, from->strides,
                                     ((size_t)from->shape.rank + !from->shape.rank) * sizeof(Sym *));
    mapping_set(mapping, from, copy);
    if (map_get(&mapping->syms, from)) mapping_set_sym(mapping, from, NULL);
}

static void clone_domains(Op *copy, const Op *op, Mapping *mapping) {
    Func *func = mapping->func;
    copy->loop.domains = NEW_ARRAY(func->context, Domain *, op->loop.domain_count);
    for (int i = 0; i < op->loop.domain_count; i++) {
        const Domain *from = op->loop.domains[i];
        Domain *domain = from->step ? range_domain(func, from->low, from->high, from->step)
                                    : tiles_domain(func, from->low, from->high, from->size);
        domain->op = copy;
        domain->multiple = from->multiple;
        domain->max_size = from->max_size;
        adopt(mapping, from->position, domain->position);
        if (from->length) adopt(mapping, from->length, domain->length);
        copy->loop.domains[i] = domain;
    }
}

Op *clone_op_shell(Builder *b, Op *op, Mapping *mapping) {
    Func *func = b->func;
    Op *copy = context_copy(func->context, op, sizeof *op);
    op_insert(copy, b->block, b->before);
    copy->operands = context_copy(func->context, op->operands, (size_t)op->operand_count * sizeof(Value *));
    copy->result_count = copy->block_count = 0;
    for (int i = 0; i < op->result_count; i++)
        adopt(mapping, op->results[i],
              op_add_result(func, copy, op->results[i]->dtype, op->results[i]->shape));
    for (int i = 0; i < op->block_count; i++) {
        Block *block = op_add_block(func, copy);
        for (int j = 0; j < op->blocks[i]->argument_count; j++) {
            Value *argument = op->blocks[i]->arguments[j];
            adopt(mapping, argument, block_add_argument(func, block, argument->dtype, argument->shape));
        }
    }
    if (has_domains(op)) clone_domains(copy, op, mapping);
    if (op->code == OP_MACHINE)
        copy->machine.syms =
            context_copy(func->context, op->machine.syms, (size_t)op->machine.sym_count * sizeof(Sym *));
    map_operands_and_syms(copy, mapping);
    return copy;
}

Op *clone_op(Builder *b, Op *op, Mapping *mapping) {
    Op *copy = clone_op_shell(b, op, mapping);
    for (int i = 0; i < op->block_count; i++) {
        Builder inside = {b->func, copy->blocks[i], NULL, b->location};
        for (Op *inner = op->blocks[i]->first; inner; inner = inner->next) clone_op(&inside, inner, mapping);
    }
    return copy;
}

void clone_block_ops(Builder *b, Block *block, Mapping *mapping) {
    for (Op *op = block->first; op && op->code != OP_YIELD; op = op->next) clone_op(b, op, mapping);
}
