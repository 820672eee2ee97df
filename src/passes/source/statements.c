// Prints a tiled function as a `def`.
//
// A value gets a variable if the user named it, if it is used more than once, or if printing it at its use
// would move it past an effect or into a loop. Everything else is printed where it is used.
#include "passes/passes.h"
#include "passes/source/printer.h"
#include "passes/source/source.h"

#include <ctype.h>
#include <string.h>

static void print_block(Printer *p, Block *block);

static void print_line(Printer *p, const char *line) {
    text_printf(p->text, "%*s%s\n", 4 * p->indent, "", line);
}

// Names

static bool is_taken(const Printer *p, const char *name) {
    static const char builtins[] = " abs all any arange argsort array bitcast bool broadcast_to cdiv ceil "
                                   "cos cumprod cumsum divide empty erf exp exp2"
                                   " expm1 floor fma full grid inf int len load log log1p log2 max maximum "
                                   "min minimum nan permute pi print prod range"
                                   " reduce round rsqrt scan sigmoid sin sort span sqrt store sum tanh "
                                   "target tiles trunc where zeros atan2 ";
    DType dtype;
    FOR_EACH(taken, p->names_in_scope)
        if (strcmp(*taken, name) == 0) return true;
    return strstr(builtins, formatted(p, " %s ", name)) || dtype_from_name(name, &dtype);
}

static const char *name_value(Printer *p, Value *value, const char *fallback) {
    const char *stem = value->name ? value->name : fallback, *name = stem;
    for (int number = 2; is_taken(p, name); number++)
        name = formatted(p, isdigit((unsigned char)stem[strlen(stem) - 1]) ? "%s_%d" : "%s%d", stem, number);
    PUSH(p->context, p->names_in_scope, name);
    map_put(p->context, &p->names, value, (void *)name);
    return name;
}

static const char *name_values(Printer *p, Value *const *values, int count, const char *fallback) {
    Text text = {.context = p->context};
    for (int i = 0; i < count; i++)
        text_printf(&text, "%s%s", i ? ", " : "", name_value(p, values[i], fallback));
    return text_string(&text);
}

static bool is_trivial(Printer *p, Value *value) {
    Op *op = value->op;
    if (op->code == OP_CONST || op->code == OP_IOTA || span_source(p, value)) return true;
    if (op->code == OP_REMAP) return !value->name || defined_by(op->operands[0], OP_CONST);
    if (op->code == OP_INDEX) return !value->name;
    return defined_by_fn(value, FN_ADD) && is_scalar(op->operands[0]) &&
           defined_by(op->operands[1], OP_IOTA) && !value->name;
}

// Where the value would be printed if it had no variable.
static Op *only_user(Printer *p, Value *value) {
    Op *user = p->uses[value->id] == 1 ? map_get(&p->users, value) : NULL;
    return user && user->code == OP_REMAP && is_trivial(p, op_result(user)) ? only_user(p, op_result(user))
                                                                            : user;
}

static bool needs_variable(Printer *p, Op *op) {
    Value *value = op_result(op);
    if (is_trivial(p, value)) return false;
    if (op->result_count > 1 || op->code == OP_ALLOC || op->code == OP_ATOMIC || op->code == OP_VIEW)
        return true;
    const Op *user = only_user(p, value);
    if (!user || user->parent != op->parent || user->code == OP_SORT ||
        (value->name && user->code != OP_YIELD))
        return true;
    if (user->code != OP_YIELD && user->code != OP_STORE && user->result_count != 1) return true;
    if (op->code != OP_LOAD || tensor_is_read_only(p->func, access_source(op))) return false;
    // Its user may be printed later still.
    for (const Op *later = op->next; later->code != OP_YIELD; later = later->next)
        if (later != user && op_may_change(p->func, (Op *)later, access_source(op))) return true;
    return false;
}

// Control flow

static const char *domain_source(Printer *p, const Domain *domain, bool is_in_grid) {
    bool from_zero = sym_equals(domain->low, 0), by_one = domain->step && sym_equals(domain->step, 1);
    const char *bounds = sym_source(p, domain->high);
    if (!from_zero || (domain->step && !by_one))
        bounds = formatted(p, "%s, %s", sym_source(p, domain->low), bounds);
    if (by_one) return is_in_grid && from_zero ? bounds : formatted(p, "range(%s)", bounds);
    if (domain->step) return formatted(p, "range(%s, %s)", bounds, sym_source(p, domain->step));
    if (domain->size) return formatted(p, "tiles(%s, size=%lld)", bounds, (long long)domain->size);
    return domain->multiple > 1
               ? formatted(p, "tiles(%s, multiple=%lld)", bounds, (long long)domain->multiple)
               : formatted(p, "tiles(%s)", bounds);
}

// A counter over M is called m.
static const char *counter_name(const Printer *p, const Domain *domain) {
    const Atom *atom = sym_as_atom(domain->high);
    if (atom && atom->kind == ATOM_MIN)
        atom = sym_as_atom(atom->left) ? sym_as_atom(atom->left) : sym_as_atom(atom->right);
    if (atom && atom->value && atom->value->origin == ORIGIN_DIMENSION) {
        char *name = (char *)formatted(p, "%s", atom->value->name);
        for (char *letter = name; *letter; letter++) *letter = (char)tolower((unsigned char)*letter);
        if (strlen(name) == 1 && !is_taken(p, name)) return name;
    }
    for (const char *letter = "ijlnt"; *letter; letter++)
        if (!is_taken(p, formatted(p, "%c", *letter))) return formatted(p, "%c", *letter);
    return "i";
}

static const char *hints_source(const Printer *p, Hints hints) {
    Text text = {.context = p->context};
    for (int i = 0; i < HINT_COUNT; i++) {
        int value = *hint_at(&hints, i);
        if (value && i < FIRST_SWITCH_HINT) text_printf(&text, ", %s=%d", hint_name(i), value);
        if (value && i >= FIRST_SWITCH_HINT)
            text_printf(&text, ", %s=%s", hint_name(i), value > 0 ? "True" : "False");
    }
    return text_string(&text);
}

static void print_loop_head(Printer *p, const Op *loop) {
    Text counters = {.context = p->context}, domains = {.context = p->context};
    for (int i = 0; i < loop->loop.domain_count; i++) {
        const Domain *domain = loop->loop.domains[i];
        text_printf(&domains, "%s%s", i ? ", " : "", domain_source(p, domain, loop->code == OP_GRID));
        text_printf(&counters, "%s%s", i ? ", " : "",
                    name_value(p, domain->position, counter_name(p, domain)));
    }
    if (loop->code == OP_GRID)
        print_line(p, formatted(p, "for %s in grid(%s%s):", counters.data, domains.data,
                                hints_source(p, loop->loop.hints)));
    else
        print_line(p, counters.size ? formatted(p, "for %s in %s:", counters.data, domains.data)
                                    : "while True:");
}

static bool mentions_word(const char *text, const char *word) {
    for (const char *at = text; (at = strstr(at, word)); at++) {
        const char *after = at + strlen(word);
        bool starts = at == text || !(isalnum((unsigned char)at[-1]) || at[-1] == '_');
        if (starts && !(isalnum((unsigned char)*after) || *after == '_')) return true;
    }
    return false;
}

// One line for each variable, unless a later value reads an earlier variable.
static void print_assignments(Printer *p, Value *const *variables, Value *const *values, int count) {
    Text targets = {.context = p->context}, tuple = {.context = p->context};
    const char **sources = NEW_ARRAY(p->context, const char *, count + 1);
    bool at_once = false;
    for (int i = 0; i < count; i++) {
        sources[i] = typed_source_of(p, values[i]);
        for (int j = 0; j < i; j++) at_once |= mentions_word(sources[i], map_get(&p->names, variables[j]));
        text_printf(&targets, "%s%s", i ? ", " : "", (char *)map_get(&p->names, variables[i]));
        text_printf(&tuple, "%s%s", i ? ", " : "", sources[i]);
    }
    if (at_once) print_line(p, formatted(p, "%s = %s", targets.data, tuple.data));
    for (int i = 0; i < count && !at_once; i++)
        if (strcmp(sources[i], map_get(&p->names, variables[i])) != 0)
            print_line(p, formatted(p, "%s = %s", (char *)map_get(&p->names, variables[i]), sources[i]));
}

static void print_body(Printer *p, Op *op, Block *block) {
    size_t size = p->text->size;
    Op *yield = block_yield(block);
    p->indent++;
    print_block(p, block);
    const char *stop = NULL;
    if (op->code == OP_LOOP && op->loop.can_stop)
        stop = source_of(p, yield->operands[op->result_count], PRECEDENCE_ANY);
    if (stop && op->result_count) {
        const char *name = name_value(p, value_create(p->func, DT_BOOL, SCALAR_SHAPE, ORIGIN_RESULT), "done");
        print_line(p, formatted(p, "%s = %s", name, stop));
        stop = name;
    }
    print_assignments(p, op->results, yield->operands, op->result_count);
    if (stop) print_line(p, formatted(p, "if %s:", stop));
    if (stop) print_line(p, "    break");
    if (p->text->size == size) print_line(p, "pass");
    p->indent--;
}

// An inner loop that is the only user of an outer loop's variable goes on with that variable.
static const char *inherited_name(const Printer *p, const Op *loop, int index) {
    const Value *initial = loop->operands[index];
    bool inherits = initial->origin == ORIGIN_ARGUMENT && initial->block == loop->parent &&
                    p->uses[initial->id] == 1 &&
                    block_yield(loop->parent)->operands[initial->index] == loop->results[index];
    return inherits ? map_get(&p->names, initial) : NULL;
}

static const char *carried_name(const Op *loop, int index) {
    const Value *next = block_yield(op_body(loop))->operands[index];
    return defined_by_fn(next, FN_MAX) ? "top" : defined_by_fn(next, FN_ADD) ? "total" : "acc";
}

static void print_loop(Printer *p, Op *loop) {
    for (int i = 0; i < loop->result_count; i++) {
        Value *argument = op_body(loop)->arguments[i];
        if (!argument->name) argument->name = loop->results[i]->name;
        const char *name = inherited_name(p, loop, i);
        if (name) map_put(p->context, &p->names, argument, (void *)name);
        map_put(p->context, &p->names, loop->results[i],
                (void *)(name ? name : name_value(p, argument, carried_name(loop, i))));
    }
    print_assignments(p, loop->results, loop->operands, loop->result_count);
    int scope = p->names_in_scope.count;
    print_loop_head(p, loop);
    print_body(p, loop, op_body(loop));
    p->names_in_scope.count = scope;
}

// Names made in one branch are not reused in the other, where they would have to keep their type.
static void print_branch(Printer *p, Op *branch) {
    name_values(p, branch->results, branch->result_count, "chosen");
    print_line(p, formatted(p, "if %s:", source_of(p, branch->operands[0], PRECEDENCE_ANY)));
    print_body(p, branch, branch->blocks[0]);
    if (branch->blocks[1]->first->code == OP_YIELD && !branch->result_count) return;
    print_line(p, "else:");
    print_body(p, branch, branch->blocks[1]);
}

const char *step_source(Printer *p, Op *fold) {
    Printer inner = *p;
    Text body = {.context = p->context}, captures = {.context = p->context}, passed = {.context = p->context};
    inner.text = &body;
    inner.indent = 1;
    inner.names = inner.abbreviations = (Map){0};
    inner.names_in_scope.count = inner.names_in_scope.capacity = 0;
    PUSH(p->context, inner.names_in_scope, "earlier");
    PUSH(p->context, inner.names_in_scope, "later");
    Block *step = op_body(fold);
    int count = fold->result_count;
    for (int i = 0; i < 2 * count; i++) {
        const char *side = i < count ? "earlier" : "later";
        map_put(p->context, &inner.names, step->arguments[i],
                (void *)(count == 1 ? side : formatted(p, "%s[%d]", side, i % count)));
    }
    ValueList captured = step_captures(p->func, fold);
    FOR_EACH(value, captured) {
        if (defined_by(*value, OP_CONST)) continue;
        text_printf(&captures, ", %s", name_value(&inner, *value, "given"));
        text_printf(&passed, ", %s", source_of(p, *value, PRECEDENCE_ANY));
    }
    print_block(&inner, step);
    text_printf(&body, "    return ");
    for (int i = 0; i < count; i++)
        text_printf(&body, "%s%s", i ? ", " : "", typed_source_of(&inner, block_yield(step)->operands[i]));
    const char *name = formatted(p, "_%s_step%d", p->func->name, ++p->helper_count);
    text_printf(&p->helpers, "def %s(earlier, later%s):\n%s\n\n\n", name, text_string(&captures), body.data);
    return passed.size ? formatted(p, "lambda _earlier, _later: %s(_earlier, _later%s)", name, passed.data)
                       : name;
}

// Statements

// `print` puts a space between its arguments, which the pieces already hold.
static void print_print(Printer *p, const Op *print) {
    Text arguments = {.context = p->context};
    for (int i = 0; i <= print->operand_count; i++) {
        const char *piece = print->print.pieces[i];
        if (i && *piece == ' ') piece++;
        size_t length = strlen(piece);
        if (i < print->operand_count && length && piece[length - 1] == ' ') length--;
        if (length) text_printf(&arguments, ", %s", quoted(p, context_strndup(p->context, piece, length)));
        if (i < print->operand_count)
            text_printf(&arguments, ", %s", source_of(p, print->operands[i], PRECEDENCE_ANY));
    }
    print_line(p, formatted(p, "print(%s)", arguments.size ? arguments.data + 2 : ""));
}

static void print_definition(Printer *p, Op *op) {
    if (map_get(&p->names, op_result(op)) || !needs_variable(p, op)) return;
    const char *source = operation_source(p, op);
    if (op->code == OP_ATOMIC && !p->uses[op_result(op)->id]) {
        print_line(p, source);
        return;
    }
    if (op->code == OP_LOAD && op_result(op)->name && is_taken(p, op_result(op)->name))
        op_result(op)->name = NULL;
    if (op->code == OP_VIEW && op->operands[0]->name)
        op_result(op)->name = formatted(p, "%s_view", op->operands[0]->name);
    const char *fallback = op->code == OP_ALLOC ? "buffer"
                           : op->code == OP_LOAD && access_source(op)->name
                               ? formatted(p, "%s_tile", access_source(op)->name)
                               : "t";
    print_line(p, formatted(p, "%s = %s", name_values(p, op->results, op->result_count, fallback), source));
}

static void print_block(Printer *p, Block *block) {
    FOR_EACH_OP(op, block) {
        switch (op->code) {
        case OP_YIELD: break;
        case OP_GRID:
        case OP_LOOP: print_loop(p, op); break;
        case OP_IF: print_branch(p, op); break;
        case OP_STORE: print_line(p, store_source(p, op)); break;
        case OP_PRINT: print_print(p, op); break;
        case OP_ASSERT:
            print_line(p, formatted(p, "assert %s, %s", source_of(p, op->operands[0], PRECEDENCE_ANY),
                                    quoted(p, op->message)));
            break;
        default: print_definition(p, op);
        }
    }
}

// The function

static const char *type_source(Printer *p, const Value *value) {
    if (!is_tensor(value)) return value->dtype == DT_I64 ? "int" : dtype_name(value->dtype);
    Text lengths = {.context = p->context};
    for (int axis = 0; axis < value->shape.rank; axis++)
        text_printf(&lengths, "%s%s", axis ? ", " : "", sym_source(p, value->shape.lengths[axis]));
    return formatted(p, "%s[%s]", dtype_name(value->dtype), lengths.size ? lengths.data : "()");
}

static void print_signature(Printer *p, const SourceHeader *header) {
    const Func *func = p->func;
    text_printf(p->text, "%sdef %s(", header->decorators, func->name);
    for (int i = 0; i < header->parameter_count; i++) {
        const SourceParameter *given = &header->parameters[i];
        text_printf(p->text, "%s%s: ", i ? ", " : "", given->name);
        const char *annotation = given->annotation;
        FOR_EACH(parameter, func->parameters)
            if (strcmp(parameter->name, given->name) == 0)
                annotation =
                    formatted(p, parameter->is_inout ? "inout[%s]" : "%s", type_source(p, parameter->value));
        if (given->is_optional) annotation = formatted(p, "%s | None", annotation);
        text_printf(p->text, "%s%s%s", annotation, given->default_value ? " = " : "",
                    given->default_value ? given->default_value : "");
    }
    text_printf(p->text, ")%s%s", func->outputs.count ? " -> " : "", func->outputs.count > 1 ? "(" : "");
    FOR_EACH(output, func->outputs)
        text_printf(p->text, "%s%s", output == func->outputs.items ? "" : ", ", type_source(p, *output));
    text_printf(p->text, "%s:\n%s", func->outputs.count > 1 ? ")" : "", header->assertions);
}

static bool is_about_layout(Atom *leaf, void *data) {
    (void)data;
    return leaf->value->origin == ORIGIN_STRIDE || leaf->value->origin == ORIGIN_ADDRESS;
}

static void print_checks(Printer *p) {
    FOR_EACH(check, p->func->checks) {
        if (check->parameter >= 0 && !check->condition) continue;
        const char *condition =
            check->condition
                ? source_of(p, block_yield(check->condition)->operands[0], PRECEDENCE_ANY)
                : formatted(p, "%s == %s", sym_source(p, check->left), sym_source(p, check->right));
        print_line(p, formatted(p, "assert %s, %s", condition, quoted(p, check->message)));
    }
    // Elaboration makes a guard where it uses a dimension as a constant.
    FOR_EACH(guard, p->func->guards)
        if (guard->low == guard->high && !sym_any_leaf(guard->sym, is_about_layout, NULL))
            print_line(p,
                       formatted(p, "assert %s == %lld", sym_source(p, guard->sym), (long long)guard->low));
}

// The sizes of a split reduction's parts, for one, are too long to write out at each use.
static void abbreviate_atoms(Sym **place, void *printer) {
    enum { LONGEST = 40 };
    Printer *p = printer;
    for (int i = 0; i < (*place)->term_count; i++)
        for (int j = 0; j < (*place)->terms[i].degree; j++) {
            Atom *atom = (*place)->terms[i].factors[j];
            if (atom_is_leaf(atom) || map_get(&p->abbreviations, atom)) continue;
            abbreviate_atoms(&atom->left, p);
            abbreviate_atoms(&atom->right, p);
            Sym *sym = sym_atom(p->func, atom);
            if (!sym_is_uniform(sym) || strlen(sym_string(sym)) <= LONGEST) continue;
            Value *stand_in = value_create(p->func, DT_I64, SCALAR_SHAPE, ORIGIN_ARGUMENT);
            const char *source = sym_source(p, sym);
            if (strlen(source) <= LONGEST / 2) continue;
            print_line(p, formatted(p, "%s = %s", name_value(p, stand_in, "count"), source));
            map_put(p->context, &p->abbreviations, atom, sym_value(p->func, stand_in));
        }
}

// A result that is written in another shape is allocated in that shape.
static const char *declare_output(Printer *p, Value *output, const OpList *ops) {
    Value *written = output;
    FOR_EACH(op, *ops)
        if ((*op)->code == OP_VIEW && (*op)->operands[0] == output) written = op_result(*op);
    if (output->name && strncmp(output->name, "out", 3) == 0) output->name = NULL;
    const char *name = name_value(p, written, "out");
    print_line(p, formatted(p, "%s = empty(%s, %s)", name, shape_source(p, &written->shape),
                            dtype_name(written->dtype)));
    return written == output ? name : formatted(p, "%s.reshape(%s)", name, shape_source(p, &output->shape));
}

static void reserve_name(Printer *p, Value *value, const char *name) {
    PUSH(p->context, p->names_in_scope, name);
    if (value) map_put(p->context, &p->names, value, (void *)name);
}

static void print_function(Printer *p, const SourceHeader *header) {
    Func *func = p->func;
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(op, ops) {
        ValueList inputs = op_inputs(func, *op);
        FOR_EACH(input, inputs) map_put(p->context, &p->users, *input, *op);
    }
    for (int i = 0; i < header->parameter_count; i++) reserve_name(p, NULL, header->parameters[i].name);
    FOR_EACH(parameter, func->parameters) reserve_name(p, parameter->value, parameter->name);
    FOR_EACH(dimension, func->dimensions) reserve_name(p, *dimension, (*dimension)->name);
    print_signature(p, header);
    size_t size = p->text->size;
    print_checks(p);
    FOR_EACH(op, ops) op_visit_syms(*op, abbreviate_atoms, p);
    Text results = {.context = p->context};
    FOR_EACH(output, func->outputs)
        text_printf(&results, "%s%s", results.size ? ", " : "", declare_output(p, *output, &ops));
    print_block(p, func->body);
    if (results.size) print_line(p, formatted(p, "return %s", results.data));
    if (p->text->size == size) print_line(p, "pass");
}

void tile_as_source(Text *text, Func *func, const SourceHeader *header) {
    Options *options = context_copy(func->context, func->options, sizeof(Options));
    options->portable = options->debug = true;
    func->options = options;
    tile_program(func);
    Text definition = {.context = func->context};
    Printer p = {.func = func,
                 .context = func->context,
                 .text = &definition,
                 .indent = 1,
                 .helpers = {.context = func->context},
                 .uses = count_uses(func, func->body)};
    print_function(&p, header);
    text_printf(text, "%s%s", text_string(&p.helpers), definition.data);
}
