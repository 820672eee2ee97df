// Loads and stores by the aligned vectors that cover a thread's elements, in whatever order it holds them.
#include "codegen/gpu/emit/generator.h"
#include "support/integers.h"

// The registers whose elements lie in one aligned vector.
typedef struct Vector {
    int width;
    VEC(int) registers, places;
} Vector;

typedef VEC(Vector *) Vectors;

static Vectors covering_vectors(Generator *g, const Op *op, const Addresses *a) {
    Vectors vectors = {0};
    Map by_start = {0};
    for (int reg = 0; reg < layout_register_count(a->layout); reg++) {
        Sym *offset = offset_at(a, reg);
        int width =
            (int)gcd_i64(access_of(op)->patch.granule, sym_divisor(sym_offset(offset, -offset->constant)));
        int place = (int)floor_mod(offset->constant, width);
        Sym *start = sym_offset(offset, -place);
        Vector *vector = map_get(&by_start, start);
        if (!vector) {
            map_put(g->context, &by_start, start, vector = NEW(g->context, Vector));
            PUSH(g->context, vectors, vector);
        }
        vector->width = width;
        PUSH(g->context, vector->registers, reg);
        PUSH(g->context, vector->places, place);
    }
    return vectors;
}

// A vector with one element inside the tensor lies wholly inside it.
void load_patches(Generator *g, Op *op) {
    Addresses a = addresses_of(g, op);
    int count = layout_register_count(a.layout);
    Reg *results = new_registers(g, count), *wanted = new_registers(g, count), elements[MAX_VECTOR];
    const Reg *fill = registers_in(g, access_value(op), a.layout);
    Vectors vectors = covering_vectors(g, op, &a);
    FOR_EACH(item, vectors) {
        const Vector *vector = *item;
        const int *registers = vector->registers.items;
        Reg any = wanted[registers[0]] = wanted_at(g, &a, registers[0]);
        for (int i = 1; i < vector->registers.count; i++) {
            bool is_alike = are_wanted_alike(g, &a, registers[i - 1], registers[i]);
            wanted[registers[i]] = is_alike ? wanted[registers[i - 1]] : wanted_at(g, &a, registers[i]);
            if (!is_alike) any = emit_or(g->e, any, wanted[registers[i]]);
        }
        load_elements(g, op, address_near(g, &a, registers[0], -vector->places.items[0]), any, vector->width,
                      elements);
        for (int i = 0; i < vector->registers.count; i++) {
            int reg = registers[i];
            Reg element = elements[vector->places.items[i]];
            results[reg] = wanted[reg] == any ? with_fill(g, op, any, element, fill[reg])
                                              : emit_select(g->e, wanted[reg], element, fill[reg]);
        }
    }
    bind_value(g, op_result(op), results);
}

static bool can_store_together(Generator *g, const Addresses *a, const int *registers, int width) {
    for (int i = 0; i < width; i++)
        if (registers[i] < 0 || !are_wanted_alike(g, a, registers[0], registers[i])) return false;
    return true;
}

void store_patches(Generator *g, Op *op) {
    Addresses a = addresses_of(g, op);
    const Reg *values = registers_in(g, access_value(op), a.layout);
    Reg owner = is_first_holder(g, a.layout);
    Vectors vectors = covering_vectors(g, op, &a);
    FOR_EACH(item, vectors) {
        const Vector *vector = *item;
        int at[MAX_VECTOR];
        for (int place = 0; place < MAX_VECTOR; place++) at[place] = -1;
        for (int i = 0; i < vector->registers.count; i++) {
            int reg = vector->registers.items[i], place = vector->places.items[i];
            // Padding may share a place with an element.
            if (at[place] < 0)
                at[place] = reg;
            else
                store_vector(g, &a, &reg, 1, emit_and(g->e, owner, wanted_at(g, &a, reg)), values);
        }
        for (int place = 0, width; place < vector->width; place += width) {
            width = (int)gcd_i64(vector->width, place);
            while (width > 1 && !can_store_together(g, &a, at + place, width)) width /= 2;
            if (at[place] >= 0)
                store_vector(g, &a, at + place, width, emit_and(g->e, owner, wanted_at(g, &a, at[place])),
                             values);
        }
    }
}
