#include "ir/print.h"

#include <inttypes.h>

typedef struct Printer {
    Text *text;
    const PrintHooks *hooks;
} Printer;

void print_scalar(Text *text, DType dtype, Scalar value) {
    if (dtype == DT_BOOL)
        text_printf(text, "%s", value ? "True" : "False");
    else if (dtype_is_float(dtype))
        text_printf(text, "%.*g", dtype == DT_F64 ? 17 : 9, scalar_to_double(dtype, value));
    else if (dtype_is_signed(dtype))
        text_printf(text, "%" PRId64, (int64_t)value);
    else
        text_printf(text, "%" PRIu64, value);
}

static const char *value_name(Context *context, const Value *value) {
    if (is_launch_value(value) && value->name) return value->name;
    if (value->origin == ORIGIN_SPAN)
        return context_format(context, "len(%s)", value_name(context, value->domain->position));
    return context_format(context, "%%%s%s%d", value->name ? value->name : "", value->name ? "." : "",
                          value->id);
}

static const char *leaf_name(Atom *leaf, void *context) {
    return leaf->value ? value_name(context, leaf->value) : NULL;
}

static void print_syms(Text *text, const char *opening, int count, Sym *const *syms, const char *closing) {
    text_printf(text, "%s", opening);
    for (int i = 0; i < count; i++) {
        if (i) text_printf(text, ", ");
        sym_print(text, syms[i], leaf_name, text->context);
    }
    text_printf(text, "%s", closing);
}

// Constants are written where they are used.
static void print_uses(Text *text, int count, Value *const *values) {
    for (int i = 0; i < count; i++) {
        if (i) text_printf(text, ", ");
        if (defined_by(values[i], OP_CONST))
            print_scalar(text, values[i]->dtype, values[i]->op->constant);
        else
            text_printf(text, "%s", value_name(text->context, values[i]));
    }
}

static void print_definitions(const Printer *p, int count, Value *const *values) {
    for (int i = 0; i < count; i++) {
        const Value *value = values[i];
        text_printf(p->text, "%s%s: %s%s", i ? ", " : "", value_name(p->text->context, value),
                    is_tensor(value) ? "tensor " : "", dtype_name(value->dtype));
        if (value->shape.rank) print_syms(p->text, "[", value->shape.rank, value->shape.lengths, "]");
        if (value->layout && p->hooks) p->hooks->layout(p->text, value->layout);
    }
}

static void print_access(Text *text, const Op *op) {
    static const char *const kinds[] = {"add", "min",  "max", "and",  "or",
                                        "xor", "swap", "cas", "load", "store"};
    const Value *source = access_source(op);
    Scalar constant;
    if (op->code == OP_ATOMIC)
        text_printf(text, ".%s%s", kinds[op->access.atomic], op->access.ordered ? ".ordered" : "");
    text_printf(text, " %s[", value_name(text->context, source));
    print_uses(text, source->shape.rank, access_indices(op));
    text_printf(text, "]");
    if (op->code == OP_STORE)
        print_syms(text, " over [", op->access.shape.rank, op->access.shape.lengths, "]");
    bool reads = op->code == OP_LOAD || op->code == OP_GATHER;
    if (!reads || !value_constant(access_value(op), &constant) || constant) {
        text_printf(text, " %s ", reads ? "else" : "<-");
        print_uses(text, 1, &op->operands[ACCESS_VALUE]);
    }
    if (op->code == OP_ATOMIC && op->access.atomic == ATOMIC_CAS) {
        text_printf(text, " expecting ");
        print_uses(text, 1, &op->operands[op->operand_count - 1]);
    }
    if (!value_constant(access_mask(op), &constant) || !constant) {
        text_printf(text, " where ");
        print_uses(text, 1, &op->operands[ACCESS_MASK]);
    }
}

static void print_domains(Text *text, const Op *op) {
    for (int i = 0; i < op->loop.domain_count; i++) {
        const Domain *domain = op->loop.domains[i];
        text_printf(text, "%s %s in ", i ? "," : "", value_name(text->context, domain->position));
        print_syms(text, domain->step ? "range(" : "tiles(", domain->step ? 3 : 2,
                   (Sym *[]){domain->low, domain->high, domain->step}, "");
        if (domain->size) text_printf(text, ", size=%" PRId64, domain->size);
        if (domain->multiple > 1) text_printf(text, ", multiple=%" PRId64, domain->multiple);
        text_printf(text, ")");
    }
    if (op->loop.can_stop) text_printf(text, " can_stop");
}

static void print_attributes(Text *text, const Op *op) {
    static const char *const combines[] = {"sum", "prod", "max", "min", "and", "or", "custom"};
    const Value *result = op->result_count ? op_result(op) : NULL;
    switch (op->code) {
    case OP_INDEX: print_syms(text, " ", 1, &op->sym, ""); break;
    case OP_MAP: text_printf(text, "%s", op->map.approximate ? ".approx" : ""); break;
    case OP_VIEW:
        print_syms(text, " strides [", op_result(op)->shape.rank, op_result(op)->strides, "]");
        break;
    case OP_ARRAY:
        for (int64_t i = 0;
             result && i < shape_size(result->shape.lengths[0]->func, &result->shape)->constant; i++) {
            text_printf(text, " ");
            print_scalar(text, result->dtype, op->elements[i]);
        }
        break;
    case OP_REMAP:
        for (int axis = 0; result && axis < result->shape.rank; axis++)
            text_printf(text, "%s%c", axis ? "" : ".",
                        op->source_axis[axis] < 0 ? '_' : "0123456789abcdef"[op->source_axis[axis]]);
        break;
    case OP_REDUCE:
    case OP_SCAN:
    case OP_CONTRACT:
        text_printf(text, ".%s%s", combines[op->fold.combine], op->fold.reverse ? ".reverse" : "");
        for (int axis = 0; axis < MAX_RANK; axis++)
            if (op->fold.axes >> axis & 1) text_printf(text, ".%d", axis);
        break;
    case OP_SORT: text_printf(text, ".%d%s", op->sort.axis, op->sort.descending ? ".descending" : ""); break;
    case OP_GRID:
    case OP_LOOP: print_domains(text, op); break;
    case OP_MACHINE:
        if (op->machine.info->print) op->machine.info->print(text, op);
        if (op->machine.sym_count) print_syms(text, " [", op->machine.sym_count, op->machine.syms, "]");
        break;
    default: break;
    }
}

static void print_block(const Printer *p, const Block *block, int depth);

static void print_line(const Printer *p, const Op *op, int depth) {
    Text *text = p->text;
    text_printf(text, "%*s", 2 * depth, "");
    print_definitions(p, op->result_count, op->results);
    text_printf(text, "%s%s", op->result_count ? " = " : "",
                op->code == OP_MAP ? fn_name(op->map.fn) : op_name(op));
    if (is_access(op)) {
        print_access(text, op);
    } else {
        print_attributes(text, op);
        if (op->operand_count) text_printf(text, "%s", op->code == OP_LOOP ? " from " : " ");
        print_uses(text, op->operand_count, op->operands);
    }
    for (int i = 0; i < op->block_count; i++) print_block(p, op->blocks[i], depth);
    text_printf(text, "\n");
}

static void print_block(const Printer *p, const Block *block, int depth) {
    text_printf(p->text, " {%s", block->argument_count ? " " : "");
    print_definitions(p, block->argument_count, block->arguments);
    text_printf(p->text, "\n");
    for (const Op *op = block->first; op; op = op->next)
        if (op->code != OP_CONST && (op->code != OP_YIELD || op->operand_count)) print_line(p, op, depth + 1);
    text_printf(p->text, "%*s}", 2 * depth, "");
}

void print_op(Text *text, Op *op, const PrintHooks *hooks) { print_line(&(Printer){text, hooks}, op, 0); }

void print_func(Text *text, Func *func, const PrintHooks *hooks) {
    Printer printer = {text, hooks};
    FOR_EACH(guard, func->guards) {
        text_printf(text, "# assumes ");
        if (guard->low != INT64_MIN && guard->low != guard->high)
            text_printf(text, "%" PRId64 " <= ", guard->low);
        print_syms(text, "", 1, &guard->sym, "");
        if (guard->high != INT64_MAX)
            text_printf(text, " %s %" PRId64, guard->low == guard->high ? "==" : "<=", guard->high);
        text_printf(text, "\n");
    }
    text_printf(text, "func %s(", func->name);
    FOR_EACH(parameter, func->parameters) {
        text_printf(text, "%s%s", parameter == func->parameters.items ? "" : ", ",
                    parameter->is_inout ? "inout " : "");
        print_definitions(&printer, 1, &parameter->value);
    }
    text_printf(text, ") -> (");
    print_definitions(&printer, func->outputs.count, func->outputs.items);
    text_printf(text, ")");
    print_block(&printer, func->body, 0);
    text_printf(text, "\n");
}
