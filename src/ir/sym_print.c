// Syms as Tile source.
#include "ir/ir.h"

#include <inttypes.h>

typedef const char *(*LeafName)(Atom *leaf, void *data);

static void print_leaf(Text *text, const Atom *leaf) {
    const Value *value = leaf->value;
    if (leaf->kind == ATOM_VARIABLE)
        text_printf(text, "$%d", leaf->tag);
    else if (value->origin == ORIGIN_SPAN && value->domain->position->name)
        text_printf(text, "len(%s)", value->domain->position->name);
    else if (value->origin == ORIGIN_POSITION && value->domain->length && value->name)
        text_printf(text, "%s.start", value->name);
    else if (value->name)
        text_printf(text, "%s", value->name);
    else
        text_printf(text, "%%%d", value->id);
}

static void print_operand(Text *text, const Sym *a, LeafName name, void *data) {
    bool plain = sym_is_int(a) ? a->constant >= 0 : sym_as_atom(a) && atom_is_leaf(sym_as_atom(a));
    text_printf(text, "%s", plain ? "" : "(");
    sym_print(text, a, name, data);
    text_printf(text, "%s", plain ? "" : ")");
}

static void print_atom(Text *text, Atom *atom, bool is_factor, LeafName name, void *data) {
    if (atom_is_leaf(atom)) {
        const char *given = name ? name(atom, data) : NULL;
        if (given)
            text_printf(text, "%s", given);
        else
            print_leaf(text, atom);
    } else if (atom->kind == ATOM_FLOOR_DIV || atom->kind == ATOM_MOD) {
        text_printf(text, "%s", is_factor ? "(" : "");
        print_operand(text, atom->left, name, data);
        text_printf(text, " %s ", atom->kind == ATOM_MOD ? "%" : "//");
        print_operand(text, atom->right, name, data);
        text_printf(text, "%s", is_factor ? ")" : "");
    } else {
        text_printf(text, "%s(", atom->kind == ATOM_MIN ? "min" : atom->kind == ATOM_MAX ? "max" : "cdiv");
        sym_print(text, atom->left, name, data);
        text_printf(text, ", ");
        sym_print(text, atom->right, name, data);
        text_printf(text, ")");
    }
}

static void print_term(Text *text, const Term *term, bool first, LeafName name, void *data) {
    bool negative = term->coefficient < 0;
    uint64_t size = negative ? -(uint64_t)term->coefficient : (uint64_t)term->coefficient;
    text_printf(text, "%s", first ? (negative ? "-" : "") : negative ? " - " : " + ");
    bool scaled = size != 1 || !term->degree;
    if (scaled) text_printf(text, "%" PRIu64, size);
    for (int i = 0; i < term->degree; i++) {
        if (i || scaled) text_printf(text, " * ");
        print_atom(text, term->factors[i], scaled || term->degree > 1 || (first && negative), name, data);
    }
}

void sym_print(Text *text, const Sym *a, LeafName name, void *data) {
    bool first = true;
    for (int negative = 0; negative < 2; negative++)
        for (const Term *term = a->terms; term < a->terms + a->term_count; term++) {
            if ((term->coefficient < 0) != negative) continue;
            print_term(text, term, first, name, data);
            first = false;
        }
    if (a->constant || first) print_term(text, &(Term){a->constant, 0, NULL}, first, name, data);
}

const char *sym_string(const Sym *a) {
    Text text = {.context = a->func->context};
    sym_print(&text, a, NULL, NULL);
    return text_string(&text);
}
