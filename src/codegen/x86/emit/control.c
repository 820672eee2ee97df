// The kernel function, its loops and branches, and the dispatch of each root.
//
// Scalars pass through loops and branches in registers, and tiles in buffers.
#include "codegen/x86/emit/generator.h"

static void emit_block(Generator *g, Block *block);

void enter_domain(Generator *g, Domain *domain, Reg trip) {
    Emitter *e = g->e;
    Reg stride = domain->step ? sym_reg(g, domain->step) : emit_i64(e, domain->size);
    Reg position = emit_add(e, sym_reg(g, domain->low), emit_mul(e, trip, stride));
    map_put(g->func->context, &g->regs, domain, (void *)trip);
    set_reg(g, domain->position, position);
    if (domain->length)
        set_reg(g, domain->length,
                conceal(g, emit_smin(e, emit_sub(e, sym_reg(g, domain->high), position), stride)));
}

// Data or a constant may put the bounds so far apart that only unsigned arithmetic has room.
Reg emit_trips(Generator *g, const Domain *domain) {
    Emitter *e = g->e;
    if (!may_be_far_apart(domain->low, domain->high)) return sym_reg(g, domain_trips(domain));
    Reg low = sym_reg(g, domain->low), high = sym_reg(g, domain->high);
    Reg stride = domain->step ? sym_reg(g, domain->step) : emit_i64(e, domain->size);
    Reg rises = emit_compare_int(e, CMP_GT, stride, 0), is_still = emit_compare_int(e, CMP_EQ, stride, 0);
    Reg from = emit_select(e, rises, low, high), to = emit_select(e, rises, high, low);
    Reg size = emit_select(e, rises, stride, emit_select(e, is_still, emit_i64(e, 1), emit_neg(e, stride)));
    Reg trips = emit_add_int(e, emit_udiv(e, emit_add_int(e, emit_sub(e, to, from), -1), size), 1);
    trips = emit_select(e, emit_compare_int(e, CMP_LT, trips, 0), emit_i64(e, INT64_MAX), trips);
    return emit_select(e, emit_and(e, emit_compare(e, CMP_LT, from, to), emit_not(e, is_still)), trips,
                       emit_i64(e, 0));
}

static Reg is_round(Generator *g, OpList loops, bool last) {
    Reg all = emit_bool(g->e, true);
    FOR_EACH(loop, loops) {
        Domain *domain = (*loop)->loop.domains[0];
        if (has_one_round(*loop)) continue;
        Reg wanted = last ? emit_add_int(g->e, emit_trips(g, domain), -1) : emit_i64(g->e, 0);
        all = emit_and(g->e, all, emit_compare(g->e, CMP_EQ, map_get(&g->regs, domain), wanted));
    }
    return all;
}

Reg is_first_round(Generator *g, OpList loops) { return is_round(g, loops, false); }
Reg is_last_round(Generator *g, OpList loops) { return is_round(g, loops, true); }

// Copies the tiles among `from`'s operands to the buffers of `control`'s results, and collects the scalars.
static int pass_values(Generator *g, Op *from, Op *control, Reg *scalars) {
    int count = 0;
    g->root = from;
    for (int i = 0; i < control->result_count; i++) {
        if (is_tile(control->results[i]))
            emit_copy(g, from->operands[i], buffer_of(g, control->results[i]));
        else
            scalars[count++] = reg_of(g, from->operands[i]);
    }
    return count;
}

static void bind_scalars(Generator *g, int count, Value *const *values, const Reg *scalars) {
    for (int i = 0; i < count; i++)
        if (!is_tile(values[i])) set_reg(g, values[i], *scalars++);
}

static void emit_ir_loop(Generator *g, Op *op) {
    Emitter *e = g->e;
    Domain *domain = op->loop.domain_count ? op->loop.domains[0] : NULL;
    Op *yield = block_yield(op_body(op));
    Reg *carried = NEW_ARRAY(g->func->context, Reg, op->result_count);
    int count = step_of(g->schedule, op)->skips_start ? 0 : pass_values(g, op, op, carried);
    if (step_of(g->schedule, op)->queued) empty_queue(g, step_of(g->schedule, op)->queued, false);
    if (step_of(g->schedule, op)->held.is_held) {
        emit_held_loop(g, op);
        return;
    }
    Loop *loop = domain ? emit_for(e, emit_i64(e, 0), emit_trips(g, domain), emit_i64(e, 1), count, carried)
                        : emit_loop(e, count, carried);
    if (domain) enter_domain(g, domain, loop_index(loop));
    bind_scalars(g, op->result_count, op_body(op)->arguments, carried);
    emit_block(g, op_body(op));
    pass_values(g, yield, op, carried);
    if (op->loop.can_stop) emit_break_if(e, loop, reg_of(g, yield->operands[op->result_count]), carried);
    emit_end_loop(e, loop, carried);
    bind_scalars(g, op->result_count, op->results, carried);
}

static void emit_ir_branch(Generator *g, Op *op) {
    Reg *results = NEW_ARRAY(g->func->context, Reg, op->result_count);
    Branch *branch = emit_if(g->e, reg_of(g, op->operands[0]));
    emit_block(g, op->blocks[0]);
    emit_else(g->e, branch, pass_values(g, block_yield(op->blocks[0]), op, results), results);
    emit_block(g, op->blocks[1]);
    pass_values(g, block_yield(op->blocks[1]), op, results);
    emit_end_if(g->e, branch, results);
    bind_scalars(g, op->result_count, op->results, results);
}

static void emit_root(Generator *g, Op *op) {
    switch (op->code) {
    case OP_YIELD: break;
    case OP_LOOP: emit_ir_loop(g, op); break;
    case OP_IF: emit_ir_branch(g, op); break;
    case OP_STORE: emit_tile_store(g, op); break;
    case OP_ATOMIC:
        (step_of(g->schedule, op)->axis == NO_AXIS ? emit_atomic : emit_locked_atomic)(g, op);
        break;
    case OP_REDUCE: emit_reduce(g, op); break;
    case OP_SCAN: emit_scan(g, op); break;
    case OP_SORT: emit_sort(g, op); break;
    case OP_DOT: emit_product(g, op); break;
    case OP_PRINT: emit_print(g, op); break;
    case OP_ASSERT: emit_assert(g, op); break;
    case OP_ALLOC:
        set_reg(g, op_result(op),
                emit_offset(g->e, g->scratch, sym_reg(g, step_of(g->schedule, op)->offset)));
        break;
    default:
        if (is_tile(op_result(op))) {
            emit_fill(g, op);
        } else {
            Point point = origin(g, NO_AXIS);
            set_reg(g, op_result(op), compute_element(g, op, &point));
        }
    }
}

static void emit_block(Generator *g, Block *block) {
    FOR_EACH_OP(op, block) {
        if (!is_root(g->schedule, op) || step_of(g->schedule, op)->product_before) continue;
        g->func->context->current = op->location;
        g->root = op;
        emit_root(g, op);
        g->known.count = 0;
        g->shifts = (Map){0};
    }
}

// The last domain varies fastest.
static void enter_task(Generator *g, Op *grid, Reg task) {
    for (int i = grid->loop.domain_count - 1; i > 0; i--) {
        Reg trips = sym_reg(g, domain_trips(grid->loop.domains[i]));
        trips = emit_umax(g->e, trips, emit_i64(g->e, 1));
        enter_domain(g, grid->loop.domains[i], conceal(g, emit_urem(g->e, task, trips)));
        task = conceal(g, emit_udiv(g->e, task, trips));
    }
    enter_domain(g, grid->loop.domains[0], task);
}

void emit_kernel(Generator *g) {
    Emitter *e = g->e;
    enum { SLOTS, FIRST, LAST, SCRATCH, PARAMETER_COUNT };
    const ParameterInfo infos[] = {
        [SLOTS] = {.type = type_pointer(e, 0)},
        [FIRST] = {.type = type_int(e, 64)},
        [LAST] = {.type = type_int(e, 64)},
        [SCRATCH] = {.type = type_pointer(e, 0), .align = CACHE_LINE, .no_alias = true}};
    Reg parameters[PARAMETER_COUNT];
    emit_function(
        e,
        &(FunctionInfo){.name = g->kernel->symbol, .parameter_count = PARAMETER_COUNT, .parameters = infos},
        parameters);
    emit_add_attribute(e, "prefer-vector-width", "512");
    emit_add_attribute(e, "no-builtins", "");
    g->slots = parameters[SLOTS];
    g->scratch = parameters[SCRATCH];
    if (g->schedule->uses_amx) configure_tiles(g);
    clear_tallies(g);
    Loop *tasks = emit_for(e, parameters[FIRST], parameters[LAST], emit_i64(e, 1), 0, NULL);
    enter_task(g, g->kernel->grid, loop_index(tasks));
    emit_block(g, op_body(g->kernel->grid));
    emit_end_loop(e, tasks, NULL);
    hand_in_tallies(g);
    if (g->schedule->uses_amx) release_tiles(g);
    if (g->schedule->streams) emit_intrinsic(e, "llvm.x86.sse.sfence", NULL, 0, NULL);
    emit_end_function(e, NULL);
}
