// Asks L2 for the next trip's weights of a streamed product. Its warps otherwise all load and then all
// compute, and leave memory idle in between.
#include "codegen/nvidia/nvidia.h"

// With more rows L1 is the bound, and the requests only add to its work.
enum { LEAST_BYTES = 4, MAX_ROWS = 4 };

static void generate_warming(Generator *g, Op *op) {
    Addresses a = addresses_of(g, op);
    int width = vector_width(op), registers[32];
    Map asked = {0};
    for (int reg = 0; reg < layout_register_count(a.layout); reg++) {
        if (!vector_at(op, reg, width, registers) || map_get(&asked, offset_at(&a, reg))) continue;
        map_put(g->context, &asked, offset_at(&a, reg), op);
        emit_asm(g->e, "@$1 prefetch.global.L2 [$0];", "l,b", ASM_SIDE_EFFECTS, NULL,
                 REGS(address_at(g, &a, reg), wanted_at(g, &a, reg)));
    }
}

static const Step step_warm = {{"warm_cache", TRAIT_WRITES, NULL}, generate_warming, .has_access = true};

static void warm_next_trip(Func *func, Op *load, Op *product) {
    const Domain *domain = op_parent(product)->loop.domains[0];
    Sym *next = sym_offset(sym_value(func, domain->position), domain->size);
    Mapping mapping = {.func = func};
    mapping_set_sym(&mapping, domain->position, next);
    // The last trip's successor is empty, and the edge's own condition then asks for nothing.
    mapping_set_sym(&mapping, domain->length,
                    sym_min(sym_sub(domain->high, next), sym_int(func, domain->size)));
    Builder b = builder_after(func, load);
    Op *op = clone_op(&b, load, &mapping);
    op->machine.info = &step_warm.info;
    op_result(op)->shape = op_result(load)->shape;
}

static bool is_worth_warming(const Op *load, const Op *product) {
    const Value *tensor = access_source(load);
    if (load->parent != product->parent || !access_of(load)->is_read_only ||
        load->operand_count > ACCESS_FIRST_INDEX || is_tile(access_mask(load)))
        return false;
    return vector_width(load) * element_bits(tensor) >= 8 * LEAST_BYTES;
}

static void warm_loads_behind(Func *func, const Value *value, Op *product, int depth) {
    Op *op = is_tile(value) && value->origin == ORIGIN_RESULT && depth ? value->op : NULL;
    if (is_step(op, &step_load) && is_worth_warming(op, product) && !is_step(op->next, &step_warm))
        warm_next_trip(func, op, product);
    for (int i = 0; op && (op->code == OP_MAP || op->code == OP_REMAP) && i < op->operand_count; i++)
        warm_loads_behind(func, op->operands[i], product, depth - 1);
}

void warm_streamed_weights(Schedule *s) {
    OpList ops = collect_ops(s->func, op_body(s->grid));
    FOR_EACH(item, ops) {
        Op *op = *item, *loop = op_parent(op);
        bool is_in_tiles = loop->code == OP_LOOP && loop->loop.domain_count && !loop->loop.domains[0]->step;
        if (has_product(op) && product_of(op)->factors[1].in_registers && is_in_tiles &&
            extent_of(op->operands[1], 1) <= MAX_ROWS && s->hints.stages != 1)
            warm_loads_behind(s->func, op->operands[0], op, 12);
    }
}
