// Prints values as expressions. Conversions that the language makes by itself are left out.
#include "passes/source/printer.h"

#include "support/format_tile.h"

const char *formatted(const Printer *p, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text = context_vformat(p->context, format, arguments);
    va_end(arguments);
    return text;
}

const char *quoted(const Printer *p, const char *string) {
    Text text = {.context = p->context};
    for (; *string; string++) {
        if (*string == '"' || *string == '\\') text_printf(&text, "\\");
        text_append(&text, *string == '\n' ? "\\n" : string, *string == '\n' ? 2 : 1);
    }
    return formatted(p, "\"%s\"", text_string(&text));
}

static Expression atom(const char *text) { return (Expression){text, PRECEDENCE_ATOM}; }

static const char *enclosed(const Printer *p, Expression expression, Precedence least) {
    return expression.precedence < least ? formatted(p, "(%s)", expression.text) : expression.text;
}

// Lengths

static const char *leaf_source(Atom *leaf, void *printer) {
    Printer *p = printer;
    Value *value = leaf->value;
    if (value->origin == ORIGIN_SPAN)
        return formatted(p, "len(%s)", (char *)map_get(&p->names, value->domain->position));
    const char *source = source_of(p, value, PRECEDENCE_ATOM);
    return value->dtype == DT_I64 ? source : formatted(p, "%s.to(i64)", source);
}

static Sym *abbreviate(Atom *atom, void *printer) {
    return map_get(&((Printer *)printer)->abbreviations, atom);
}

const char *sym_source(Printer *p, Sym *sym) {
    Text text = {.context = p->context};
    sym_print(&text, sym_rewrite(sym, abbreviate, p), leaf_source, p);
    return text_string(&text);
}

static bool is_run_time(Atom *leaf, void *data) {
    (void)data;
    return !is_launch_value(leaf->value) && leaf->value->origin != ORIGIN_SPAN;
}

// Only a span can have a length that is found at run time.
static const char *length_source(Printer *p, Sym *length) {
    const Atom *alone = sym_as_atom(length);
    if (alone && alone->value && alone->value->origin == ORIGIN_SPAN)
        return map_get(&p->names, alone->value->domain->position);
    if (!sym_any_leaf(length, is_run_time, NULL) || least_capacity(length) >= MAX_LENGTH)
        return sym_source(p, length);
    return formatted(p, "span(0, %s, size=%lld)", sym_source(p, length), (long long)least_capacity(length));
}

const char *shape_source(Printer *p, const Shape *shape) {
    Text text = {.context = p->context};
    for (int axis = 0; axis < shape->rank; axis++)
        text_printf(&text, "%s%s", axis ? ", " : "", length_source(p, shape->lengths[axis]));
    return formatted(p, "(%s%s)", text_string(&text), shape->rank == 1 ? "," : "");
}

static const char *iota_source(Printer *p, Sym *length) {
    bool is_span = sym_any_leaf(length, is_run_time, NULL) && least_capacity(length) < MAX_LENGTH;
    return is_span ? length_source(p, length) : formatted(p, "arange(%s)", sym_source(p, length));
}

// Constants

static Expression literal(const Printer *p, DType dtype, Scalar constant) {
    Text text = {.context = p->context};
    format_element(&text, dtype, constant);
    return (Expression){text.data, text.data[0] == '-' ? PRECEDENCE_UNARY : PRECEDENCE_ATOM};
}

static bool is_literal_type(DType dtype) { return dtype == DT_F32 || dtype == DT_I64 || dtype == DT_BOOL; }

static Expression array_expression(Printer *p, Op *op) {
    const Value *array = op_result(op);
    Text text = {.context = p->context};
    for (int64_t i = 0; i < shape_size(p->func, &array->shape)->constant; i++)
        text_printf(&text, "%s%s", i ? ", " : "", literal(p, array->dtype, op->elements[i]).text);
    const char *flat = formatted(p, "array([%s], %s)", text_string(&text), dtype_name(array->dtype));
    return atom(
        array->shape.rank == 1 ? flat : formatted(p, "%s.reshape(%s)", flat, shape_source(p, &array->shape)));
}

const char *typed_source_of(Printer *p, Value *value) {
    if (!defined_by(value, OP_CONST)) return source_of(p, value, PRECEDENCE_ANY);
    return formatted(p, "full((), %s, %s)", literal(p, value->dtype, value->op->constant).text,
                     dtype_name(value->dtype));
}

// Maps

// Arithmetic widens its operands itself.
static Value *before_widening(const Printer *p, Value *value) {
    Op *convert = map_get(&p->names, value) ? NULL : defined_by_fn(value, FN_CONVERT);
    return convert && dtype_is_float(value->dtype) && dtype_wide(convert->operands[0]->dtype) == value->dtype
               ? convert->operands[0]
               : value;
}

static const char *operand_source(Printer *p, Op *op, int place, Precedence least) {
    Fn fn = op->map.fn;
    Value *operand = op->operands[place];
    bool widens = fn != FN_SELECT && !(fn >= FN_AND && fn <= FN_NOT);
    bool adapts = op->operand_count == 2 && dtype_wide(operand->dtype) == operand->dtype;
    if (adapts && defined_by(operand, OP_CONST))
        return enclosed(p, literal(p, operand->dtype, operand->op->constant), least);
    return source_of(p, widens ? before_widening(p, operand) : operand, least);
}

static Expression infix(Printer *p, Op *op, const char *sign, Precedence precedence) {
    bool chains = precedence != PRECEDENCE_COMPARE && precedence != PRECEDENCE_POWER;
    const char *left = operand_source(p, op, 0, chains ? precedence : precedence + 1);
    return (Expression){formatted(p, "%s %s %s", left, sign, operand_source(p, op, 1, precedence + 1)),
                        precedence};
}

static Expression map_expression(Printer *p, Op *op) {
    static const Expression operators[FN_COUNT] = {[FN_ADD] = {"+", PRECEDENCE_SUM},
                                                   [FN_SUB] = {"-", PRECEDENCE_SUM},
                                                   [FN_MUL] = {"*", PRECEDENCE_PRODUCT},
                                                   [FN_DIV] = {"/", PRECEDENCE_PRODUCT},
                                                   [FN_FLOOR_DIV] = {"//", PRECEDENCE_PRODUCT},
                                                   [FN_MOD] = {"%", PRECEDENCE_PRODUCT},
                                                   [FN_POW] = {"**", PRECEDENCE_POWER},
                                                   [FN_AND] = {"&", PRECEDENCE_AND},
                                                   [FN_OR] = {"|", PRECEDENCE_OR},
                                                   [FN_XOR] = {"^", PRECEDENCE_XOR},
                                                   [FN_SHL] = {"<<", PRECEDENCE_SHIFT},
                                                   [FN_SHR] = {">>", PRECEDENCE_SHIFT},
                                                   [FN_EQ] = {"==", PRECEDENCE_COMPARE},
                                                   [FN_NE] = {"!=", PRECEDENCE_COMPARE},
                                                   [FN_LT] = {"<", PRECEDENCE_COMPARE},
                                                   [FN_LE] = {"<=", PRECEDENCE_COMPARE}};
    Fn fn = op->map.fn;
    const char *type = dtype_name(op_result(op)->dtype);
    if (operators[fn].text && !op->map.approximate)
        return infix(p, op, operators[fn].text, operators[fn].precedence);
    if (fn == FN_NEG || fn == FN_NOT)
        return (Expression){
            formatted(p, "%s%s", fn == FN_NEG ? "-" : "~", operand_source(p, op, 0, PRECEDENCE_POWER)),
            PRECEDENCE_UNARY};
    if (fn == FN_CONVERT)
        return atom(formatted(p, "%s.to(%s)", source_of(p, op->operands[0], PRECEDENCE_ATOM), type));
    if (fn == FN_BITCAST)
        return atom(formatted(p, "bitcast(%s, %s)", source_of(p, op->operands[0], PRECEDENCE_ANY), type));
    Text arguments = {.context = p->context};
    for (int i = 0; i < op->operand_count; i++)
        text_printf(&arguments, "%s%s", i ? ", " : "", operand_source(p, op, i, PRECEDENCE_ANY));
    return atom(formatted(p, "%s(%s%s)", fn == FN_DIV ? "divide" : fn_name(fn), arguments.data,
                          op->map.approximate ? ", approx=True" : ""));
}

// Folds

static const char *axes_source(const Printer *p, unsigned axes) {
    Text text = {.context = p->context};
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (axes >> axis & 1) text_printf(&text, "%s%d", text.size ? ", " : "", axis);
    return __builtin_popcount(axes) == 1 ? text.data : formatted(p, "(%s)", text_string(&text));
}

static const char *tuple_source(Printer *p, Value *const *values, int count) {
    Text text = {.context = p->context};
    for (int i = 0; i < count; i++)
        text_printf(&text, "%s%s", i ? ", " : "", source_of(p, values[i], PRECEDENCE_ANY));
    return count == 1 ? text.data : formatted(p, "(%s)", text.data);
}

static Expression reduce_expression(Printer *p, Op *op, bool keeps_axes) {
    static const char *const names[] = {"sum", "prod", "max", "min", "all", "any"};
    const char *tail =
        formatted(p, "axis=%s%s", axes_source(p, op->fold.axes), keeps_axes ? ", keepdims=True" : "");
    int count = op->result_count;
    if (op->fold.combine != COMBINE_CUSTOM)
        return atom(formatted(p, "%s(%s, %s)", names[op->fold.combine],
                              source_of(p, before_widening(p, op->operands[0]), PRECEDENCE_ANY), tail));
    return atom(formatted(p, "reduce(%s, %s, %s, %s)", step_source(p, op),
                          tuple_source(p, op->operands, count), tuple_source(p, op->operands + count, count),
                          tail));
}

static Expression scan_expression(Printer *p, Op *op) {
    static const char *const heads[] = {"cumsum(",
                                        "cumprod(",
                                        "scan(lambda a, b: maximum(a, b), ",
                                        "scan(lambda a, b: minimum(a, b), ",
                                        "scan(lambda a, b: a & b, ",
                                        "scan(lambda a, b: a | b, "};
    const char *head = op->fold.combine == COMBINE_CUSTOM ? formatted(p, "scan(%s, ", step_source(p, op))
                                                          : heads[op->fold.combine];
    return atom(formatted(p, "%s%s, axis=%s%s)", head, tuple_source(p, op->operands, op->result_count),
                          axes_source(p, op->fold.axes), op->fold.reverse ? ", reverse=True" : ""));
}

static Expression sort_expression(Printer *p, Op *op) {
    const char *arguments = formatted(p, "%s, axis=%d%s", source_of(p, op->operands[0], PRECEDENCE_ANY),
                                      op->sort.axis, op->sort.descending ? ", descending=True" : "");
    return atom(formatted(p, "sort(%s), argsort(%s)", arguments, arguments));
}

static Expression dot_expression(Printer *p, Op *op) {
    const char *left = source_of(p, op->operands[0], PRECEDENCE_ATOM);
    const char *product = formatted(p, "%s @ %s", left, source_of(p, op->operands[1], PRECEDENCE_ATOM));
    if (is_zero(op->operands[2])) return (Expression){product, PRECEDENCE_PRODUCT};
    return (Expression){formatted(p, "%s + %s", source_of(p, op->operands[2], PRECEDENCE_SUM), product),
                        PRECEDENCE_SUM};
}

// Remaps

static bool uses_axis(const Op *remap, int source) {
    for (int axis = 0; axis < op_result(remap)->shape.rank; axis++)
        if (remap->source_axis[axis] == source) return true;
    return false;
}

// Leaves the axes that the remap uses, in the source's order.
static const char *without_unused_axes(Printer *p, const Op *remap) {
    Value *x = remap->operands[0];
    unsigned unused = 0;
    Text index = {.context = p->context};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        unused |= (unsigned)!uses_axis(remap, axis) << axis;
        text_printf(&index, "%s%s", axis ? ", " : "", unused >> axis & 1 ? "0" : ":");
    }
    Op *reduce = map_get(&p->names, x) ? NULL : defined_by(x, OP_REDUCE);
    if (reduce && reduce->fold.axes == unused) return reduce_expression(p, reduce, false).text;
    const char *source = source_of(p, x, PRECEDENCE_ATOM);
    return unused ? formatted(p, "%s[%s]", source, index.data) : source;
}

static Expression remap_expression(Printer *p, Op *op) {
    const Value *result = op_result(op);
    Value *x = op->operands[0];
    if (defined_by(x, OP_CONST)) {
        const char *shape = shape_source(p, &result->shape), *type = dtype_name(x->dtype);
        if (is_zero(x) && x->dtype != DT_F8E8M0) return atom(formatted(p, "zeros(%s, %s)", shape, type));
        return atom(
            formatted(p, "full(%s, %s, %s)", shape, literal(p, x->dtype, x->op->constant).text, type));
    }
    const char *text = without_unused_axes(p, op);
    Text order = {.context = p->context}, index = {.context = p->context};
    int kept = 0;
    bool permutes = false, stretches = false;
    for (int axis = 0; axis < result->shape.rank; axis++) {
        int source = op->source_axis[axis], place = 0;
        text_printf(&index, "%s%s", axis ? ", " : "", source < 0 ? "None" : ":");
        stretches |= source < 0 && !sym_equals(result->shape.lengths[axis], 1);
        if (source < 0) continue;
        for (int earlier = 0; earlier < source; earlier++) place += uses_axis(op, earlier);
        text_printf(&order, "%s%d", kept ? ", " : "", place);
        permutes |= place != kept++;
    }
    if (permutes)
        text = kept == 2 ? formatted(p, "%s.T", text) : formatted(p, "permute(%s, (%s))", text, order.data);
    if (kept && kept < result->shape.rank) text = formatted(p, "%s[%s]", text, index.data);
    bool broadcasts = stretches || (!kept && result->shape.rank);
    return atom(broadcasts ? formatted(p, "broadcast_to(%s, %s)", text, shape_source(p, &result->shape))
                           : text);
}

static Expression view_expression(Printer *p, Op *op) {
    const Value *view = op_result(op);
    Value *tensor = op->operands[0];
    const char *text = source_of(p, tensor, PRECEDENCE_ATOM);
    if (view->dtype != tensor->dtype) text = formatted(p, "bitcast(%s, %s)", text, dtype_name(view->dtype));
    return atom(view->shape.rank == tensor->shape.rank
                    ? text
                    : formatted(p, "%s.reshape(%s)", text, shape_source(p, &view->shape)));
}

static Expression operation_expression(Printer *p, Op *op) {
    Value *result = op_result(op);
    const char *type = dtype_name(result->dtype), *span = span_source(p, result);
    if (span) return atom(span);
    const char *shifted = shifted_span_source(p, result);
    if (shifted) return (Expression){shifted, PRECEDENCE_SUM};
    switch (op->code) {
    case OP_CONST:
        return is_literal_type(result->dtype) ? literal(p, result->dtype, op->constant)
                                              : atom(typed_source_of(p, result));
    case OP_ARRAY: return array_expression(p, op);
    case OP_INDEX:
        return (Expression){sym_source(p, op->sym),
                            sym_as_atom(op->sym) ? PRECEDENCE_PRODUCT : PRECEDENCE_SUM};
    case OP_IOTA: return atom(iota_source(p, result->shape.lengths[0]));
    case OP_MAP: return map_expression(p, op);
    case OP_REMAP: return remap_expression(p, op);
    case OP_RESHAPE:
        return atom(formatted(p, "%s.reshape(%s)", source_of(p, op->operands[0], PRECEDENCE_ATOM),
                              shape_source(p, &result->shape)));
    case OP_REPACK:
        return atom(formatted(p, "bitcast(%s, %s)", source_of(p, op->operands[0], PRECEDENCE_ANY), type));
    case OP_GATHER:
    case OP_LOAD:
    case OP_ATOMIC: return atom(read_source(p, op));
    case OP_ALLOC: return atom(formatted(p, "empty(%s, %s)", shape_source(p, &result->shape), type));
    case OP_VIEW: return view_expression(p, op);
    case OP_REDUCE: return reduce_expression(p, op, true);
    case OP_SCAN: return scan_expression(p, op);
    case OP_SORT: return sort_expression(p, op);
    case OP_DOT: return dot_expression(p, op);
    default: internal_error(p->context, "%s has no form in source", op_name(op));
    }
}

const char *operation_source(Printer *p, Op *op) { return operation_expression(p, op).text; }

static Expression value_expression(Printer *p, Value *value) {
    const char *name = map_get(&p->names, value);
    if (value->origin == ORIGIN_POSITION && value->domain->length)
        return atom(formatted(p, "%s.start", name));
    if (name) return atom(name);
    if (value->origin == ORIGIN_SPAN) return atom(sym_source(p, sym_value(p->func, value)));
    if (value->origin == ORIGIN_CORES) return atom("target.cores");
    if (value->origin == ORIGIN_LENGTH)
        return atom(formatted(p, "%s.shape[%d]", p->func->parameters.items[value->index].name, value->axis));
    REQUIRE(p->context, value->origin == ORIGIN_RESULT);
    return operation_expression(p, value->op);
}

const char *source_of(Printer *p, Value *value, Precedence least) {
    return enclosed(p, value_expression(p, value), least);
}
