// Expressions as plan instructions. Each is computed where it is first needed, and once.
#include "libtile/plan/writer.h"

#include "support/integers.h"

#include <string.h>

typedef struct Scope {
    struct Scope *outer;
    bool closed;
} Scope;

typedef struct Known {
    Register place;
    const Scope *scope; // NULL for the outermost
} Known;

static uint32_t append(PlanWriter *w, const void *data, size_t size, size_t alignment) {
    static const char zeros[PLAN_ALIGNMENT];
    text_append(&w->bytes, zeros, -w->bytes.size % alignment);
    size_t offset = w->bytes.size;
    if (offset + size > INT32_MAX)
        report_fatal(w->context, w->func->location, "the compiled code passes 2 GB");
    if (size) text_append(&w->bytes, data, size);
    return (uint32_t)offset;
}

PlanString write_string(PlanWriter *w, const char *string) {
    return string ? append(w, string, strlen(string) + 1, 1) : 0;
}

PlanArray write_array(PlanWriter *w, const void *items, int count, size_t item_size) {
    return (PlanArray){append(w, items, item_size * (size_t)count, PLAN_ALIGNMENT), (uint32_t)count};
}

Register new_register(PlanWriter *w, uint64_t first_value) {
    PUSH(w->context, w->registers, first_value);
    return (Register)w->registers.count - 1;
}

int write_step(PlanWriter *w, Step step, uint32_t target, Register a, Register b, Register c) {
    PUSH(w->context, w->instructions, (Instruction){.step = step, .target = target, .a = a, .b = b, .c = c});
    return w->instructions.count - 1;
}

Register compute(PlanWriter *w, Step step, Register a, Register b, Register c) {
    Register target = new_register(w, 0);
    write_step(w, step, target, a, b, c);
    return target;
}

void open_scope(PlanWriter *w) {
    w->scope = context_copy(w->context, &(Scope){w->scope, false}, sizeof(Scope));
}

void close_scope(PlanWriter *w) {
    w->scope->closed = true;
    w->scope = w->scope->outer;
}

static const Known *recall(const PlanWriter *w, const void *key) {
    const Known *known = map_get(&w->known, key);
    return known && !(known->scope && known->scope->closed) ? known : NULL;
}

static Register remember(PlanWriter *w, const void *key, Register place, const Scope *scope) {
    map_put(w->context, &w->known, key, context_copy(w->context, &(Known){place, scope}, sizeof(Known)));
    return place;
}

void set_register(PlanWriter *w, Value *value, Register place) { remember(w, value, place, w->scope); }

Register register_of_int(PlanWriter *w, int64_t value) {
    if (!value) return REGISTER_ZERO;
    Sym *key = sym_int(w->func, value);
    const Known *known = recall(w, key);
    return known ? known->place : remember(w, key, new_register(w, (uint64_t)value), NULL);
}

static Register first_register(const PlanWriter *w, const Value *value) {
    return w->tensor_registers[value->origin == ORIGIN_OUTPUT][value->index];
}

Register register_of_value(PlanWriter *w, Value *value) {
    const Known *known = recall(w, value);
    if (known) return known->place;
    switch (value->origin) {
    case ORIGIN_PARAMETER:
    case ORIGIN_OUTPUT: return first_register(w, value);
    case ORIGIN_ADDRESS: return first_register(w, value->tensor);
    case ORIGIN_LENGTH: return first_register(w, value->tensor) + 1 + (Register)value->axis;
    case ORIGIN_STRIDE:
        return first_register(w, value->tensor) + 1 + (Register)(value->tensor->shape.rank + value->axis);
    case ORIGIN_DIMENSION: return register_of_sym(w, value->solution);
    case ORIGIN_CORES: return REGISTER_CORES;
    default: break;
    }
    if (defined_by(value, OP_CONST)) return register_of_int(w, (int64_t)value->op->constant);
    if (defined_by(value, OP_INDEX)) return register_of_sym(w, value->op->sym);
    internal_error(w->context, "the launch plan needs %%%d, which the host does not have", value->id);
}

static Register compute_shift(PlanWriter *w, Sym *dividend, int bits) {
    Register terms = register_of_sym(w, sym_offset(dividend, wrapping_mul(dividend->constant, -1)));
    Register amount = register_of_int(w, bits);
    return compute(w, STEP_SHIFT, terms, amount, register_of_int(w, dividend->constant));
}

static Register register_of_atom(PlanWriter *w, Atom *atom) {
    static const Step steps[] = {[ATOM_FLOOR_DIV] = STEP_FLOOR_DIV,
                                 [ATOM_CEIL_DIV] = STEP_CEIL_DIV,
                                 [ATOM_MOD] = STEP_MOD,
                                 [ATOM_MIN] = STEP_MIN,
                                 [ATOM_MAX] = STEP_MAX};
    REQUIRE(w->context, atom->kind != ATOM_VARIABLE);
    if (atom->kind == ATOM_VALUE) return register_of_value(w, atom->value);
    const Known *known = recall(w, atom);
    if (known) return known->place;
    if (atom->kind == ATOM_FLOOR_DIV && sym_is_int(atom->right) && is_power_of_two(atom->right->constant))
        return remember(w, atom, compute_shift(w, atom->left, floor_log2(atom->right->constant)), w->scope);
    Register left = register_of_sym(w, atom->left), right = register_of_sym(w, atom->right);
    return remember(w, atom, compute(w, steps[atom->kind], left, right, REGISTER_ZERO), w->scope);
}

static Register add_term(PlanWriter *w, const Term *term, Register sum) {
    int factor = 0;
    bool plain = term->coefficient == 1 && term->degree > 1;
    Register product =
        plain ? register_of_atom(w, term->factors[factor++]) : register_of_int(w, term->coefficient);
    for (; factor < term->degree; factor++)
        product = compute(w, STEP_MUL_ADD, product, register_of_atom(w, term->factors[factor]),
                          factor + 1 == term->degree ? sum : REGISTER_ZERO);
    return product;
}

Register register_of_sym(PlanWriter *w, Sym *sym) {
    if (sym_is_int(sym)) return register_of_int(w, sym->constant);
    if (sym_as_atom(sym)) return register_of_atom(w, sym_as_atom(sym));
    const Known *known = recall(w, sym);
    if (known) return known->place;
    // Guards that compare costs share their first term, so that is remembered by itself.
    bool starts_with_term = !sym->constant && sym->term_count > 1;
    Register sum = starts_with_term ? register_of_sym(w, sym_term(w->func, sym->terms))
                                    : register_of_int(w, sym->constant);
    for (int i = starts_with_term; i < sym->term_count; i++) sum = add_term(w, &sym->terms[i], sum);
    return remember(w, sym, sum, w->scope);
}
