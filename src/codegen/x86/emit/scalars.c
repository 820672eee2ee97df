// Scalars, Syms, and the kernel's arguments, which are loaded once on entry.
#include "codegen/x86/emit/generator.h"

Reg kernel_slot(Generator *g, KernelArgument argument) {
    Emitter *e = g->e;
    int slot = kernel_argument(g->func->context, g->kernel, argument);
    Type type = argument.kind == ARGUMENT_SCALAR || argument.kind == ARGUMENT_SYM ? type_int(e, 64)
                                                                                  : type_pointer(e, 0);
    emit_enter_entry(e);
    Reg word = emit_load(e, type, emit_offset_int(e, g->slots, 8L * slot), (Memory){.invariant = true});
    if (argument.kind == ARGUMENT_SCALAR) word = emit_from_word(e, argument.value->dtype, word);
    emit_leave_entry(e);
    return word;
}

void set_reg(Generator *g, Value *value, Reg reg) { map_put(g->func->context, &g->regs, value, (void *)reg); }

Reg reg_of(Generator *g, Value *value) {
    Reg reg = map_get(&g->regs, value);
    if (reg) return reg;
    if (defined_by(value, OP_CONST)) return emit_scalar(g->e, value->dtype, value->op->constant);
    REQUIRE(g->func->context, !value_is_inside(value, g->kernel->grid));
    if (value->dtype == DT_I64 && is_scalar(value)) return sym_reg(g, sym_value(g->func, value));
    reg = kernel_slot(
        g, (KernelArgument){.kind = is_tensor(value) ? ARGUMENT_POINTER : ARGUMENT_SCALAR, .value = value});
    set_reg(g, value, reg);
    return reg;
}

static bool is_inside_grid(Atom *leaf, void *grid) { return value_is_inside(leaf->value, grid); }

static Reg emit_division(Generator *g, const Atom *atom, Reg a, Reg b) {
    if (atom->kind != ATOM_CEIL_DIV && prove_nonnegative(atom->left) &&
        sym_interval(atom->left).high < INT64_MAX && sym_is_int(atom->right) && atom->right->constant > 0)
        return (atom->kind == ATOM_MOD ? emit_urem : emit_udiv)(g->e, a, b);
    Fn fn = atom->kind == ATOM_MOD ? FN_MOD : atom->kind == ATOM_CEIL_DIV ? FN_CEIL_DIV : FN_FLOOR_DIV;
    return emit_binary(&g->math, fn, DT_I64, a, b);
}

static Reg emit_atom(Generator *g, Atom *atom) {
    Reg reg = map_get(&g->regs, atom);
    if (reg) return reg;
    Sym *sym = sym_atom(g->func, atom);
    if (!sym_any_leaf(sym, is_inside_grid, g->kernel->grid)) {
        reg = kernel_slot(g, (KernelArgument){.kind = ARGUMENT_SYM, .sym = sym});
        map_put(g->func->context, &g->regs, atom, (void *)reg);
        return reg;
    }
    if (atom->kind == ATOM_VALUE) return emit_to_word(g->e, atom->value->dtype, reg_of(g, atom->value));
    Reg a = sym_reg(g, atom->left), b = sym_reg(g, atom->right);
    if (atom->kind == ATOM_MIN || atom->kind == ATOM_MAX)
        return (atom->kind == ATOM_MIN ? emit_smin : emit_smax)(g->e, a, b);
    return emit_division(g, atom, a, b);
}

Reg sym_reg(Generator *g, Sym *sym) {
    sym = sym_simplify(sym);
    Reg sum = emit_i64(g->e, 0);
    for (const Term *term = sym->terms; term < sym->terms + sym->term_count; term++) {
        Reg product = emit_i64(g->e, term->coefficient);
        for (int i = 0; i < term->degree; i++)
            product = emit_mul(g->e, product, emit_atom(g, term->factors[i]));
        sum = emit_add(g->e, sum, product);
    }
    return emit_add_int(g->e, sum, sym->constant);
}

Reg emit_length(Generator *g, Sym *length) {
    Reg reg = sym_reg(g, length);
    return prove_nonnegative(length) ? reg : emit_smax(g->e, reg, emit_i64(g->e, 0));
}

// Hides how a scalar was computed. LLVM's strength reduction would otherwise rebuild a clamped or divided
// value in the innermost loop that uses it.
Reg conceal(Generator *g, Reg x) {
    return x->is_constant ? x : emit_asm(g->e, "", "=r,0", ASM_PURE, x->type, REGS(x));
}
