// Loops and branches. Their conditions are scalars, so all of a role's threads take the same path.
#include "codegen/gpu/emit/generator.h"

typedef VEC(Reg) RegList;

// The registers of `values`, one after another, in the layouts of the op's results.
static RegList flatten(Generator *g, const Op *op, Value *const *values) {
    RegList list = {0};
    for (int i = 0; i < op->result_count; i++) {
        const Layout *layout = op->results[i]->layout;
        const Reg *registers = registers_in(g, values[i], layout);
        for (int reg = 0; reg < register_count(layout); reg++) PUSH(g->context, list, registers[reg]);
    }
    return list;
}

static void bind_flat(Generator *g, int count, Value *const *values, Reg *registers) {
    for (int i = 0; i < count; i++) {
        bind_value(g, values[i], registers);
        registers += register_count(values[i]->layout);
    }
}

void bind_position(Generator *g, const Domain *domain, Reg position) {
    Func *func = g->func;
    Sym *start = sym_value(func, domain->position);
    bind_scalar(g, domain->position, emit_sext(g->e, position, type_int(g->e, 64)));
    bind_sym(g, start, position);
    if (!domain->length) return;
    Sym *length = sym_simplify(sym_value(func, domain->length));
    if (sym_is_int(length)) {
        bind_scalar(g, domain->length, emit_i64(g->e, length->constant));
        return;
    }
    Sym *left = sym_simplify(sym_sub(domain->high, start));
    int bits = fits_i32(left) ? 32 : 64;
    Reg reg =
        emit_smin(g->e, generate_sym(g, left, bits), emit_int(g->e, type_int(g->e, bits), domain->size));
    bind_scalar(g, domain->length, emit_sext(g->e, reg, type_int(g->e, 64)));
    bind_sym(g, sym_value(func, domain->length), reg);
}

static Loop *begin_counted_loop(Generator *g, const Domain *domain, RegList carried) {
    Emitter *e = g->e;
    Sym *low = sym_simplify(domain->low), *high = sym_simplify(domain->high);
    Sym *step = domain->step ? sym_simplify(domain->step) : sym_int(g->func, domain->size);
    Loop *loop;
    Reg position;
    if (sym_is_int(step) && step->constant > 0 && step->constant <= SMALL_EXTENT && fits_i32(low) &&
        fits_i32(high) && fits_i32(sym_add(high, step))) {
        Reg first = generate_sym(g, low, 32), end = generate_sym(g, high, 32);
        loop = emit_for(e, first, end, generate_sym(g, step, 32), carried.count, carried.items);
        position = loop_index(loop);
    } else {
        Reg first = generate_sym(g, low, 64), end = generate_sym(g, high, 64),
            stride = generate_sym(g, step, 64);
        // Unsigned, the distance cannot overflow.
        Reg rises = emit_compare_int(e, CMP_GT, stride, 0),
            size = emit_select(e, rises, stride, emit_neg(e, stride));
        Reg from = emit_select(e, rises, first, end), to = emit_select(e, rises, end, first);
        Reg runs = emit_and(e, emit_compare(e, CMP_LT, from, to), emit_compare_int(e, CMP_NE, stride, 0));
        Reg trips = emit_add_int(
            e, emit_udiv(e, emit_add_int(e, emit_sub(e, to, from), -1), emit_umax(e, size, emit_i64(e, 1))),
            1);
        trips = emit_select(e, runs, emit_umin(e, trips, emit_i64(e, INT64_MAX - 1)), emit_i64(e, 0));
        loop = emit_for(e, emit_i64(e, 0), trips, emit_i64(e, 1), carried.count, carried.items);
        position = emit_add(e, first, emit_mul(e, loop_index(loop), stride));
    }
    enter_scope(g);
    bind_position(g, domain, position);
    return loop;
}

static bool has_tile_work(const Block *block) {
    for (const Op *op = block->first; op; op = op->next)
        if (op->block_count || (op->code == OP_MACHINE && !has_access(op)) ||
            (op->result_count && register_count(op_result(op)->layout) > 16))
            return true;
    return false;
}

void generate_loop(Generator *g, Op *op) {
    Block *body = op_body(op);
    RegList carried = flatten(g, op, op->operands);
    Loop *loop = op->loop.domain_count ? begin_counted_loop(g, op->loop.domains[0], carried)
                                       : emit_loop(g->e, carried.count, carried.items);
    if (!op->loop.domain_count) enter_scope(g);
    if (has_tile_work(body)) loop_forbid_unrolling(loop);
    bind_flat(g, body->argument_count, body->arguments, carried.items);
    generate_block(g, body);
    Op *yield = block_yield(body);
    RegList next = flatten(g, op, yield->operands);
    if (op->loop.can_stop)
        emit_break_if(g->e, loop, scalar_register(g, yield->operands[op->result_count]), next.items);
    leave_scope(g);
    emit_end_loop(g->e, loop, next.items);
    bind_flat(g, op->result_count, op->results, next.items);
}

static RegList generate_branch(Generator *g, Op *op, Block *block) {
    enter_scope(g);
    generate_block(g, block);
    RegList results = flatten(g, op, block_yield(block)->operands);
    leave_scope(g);
    return results;
}

void generate_if(Generator *g, Op *op) {
    Branch *branch = emit_if(g->e, scalar_register(g, op->operands[0]));
    RegList results = generate_branch(g, op, op->blocks[0]);
    emit_else(g->e, branch, results.count, results.items);
    results = generate_branch(g, op, op->blocks[1]);
    emit_end_if(g->e, branch, results.items);
    bind_flat(g, op->result_count, op->results, results.items);
}
