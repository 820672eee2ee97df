// A kernel's frame: its parameters, its roles, and each role's walk over the grid.
#include "codegen/gpu/emit/generator.h"
#include "support/integers.h"

Reg kernel_parameter(Generator *g, KernelArgument argument) {
    Emitter *e = g->e;
    int index = kernel_argument(g->context, g->s->kernel, argument);
    if (index < g->parameters.count) return g->parameters.items[index];
    ParameterInfo info = {.type = type_pointer(e, SPACE_GLOBAL)};
    if (argument.kind == ARGUMENT_SCALAR || argument.kind == ARGUMENT_SYM || argument.kind == ARGUMENT_MAGIC)
        info.type = type_int(e, 64);
    if (argument.kind == ARGUMENT_TENSOR_MAP)
        info = (ParameterInfo){type_pointer(e, 0), .align = 64, .byval_bytes = 128, .grid_constant = true};
    PUSH(g->context, g->parameters, emit_add_parameter(e, info));
    return g->parameters.items[index];
}

// Gives `rest % count`, and leaves the quotient in `rest`.
static Sym *take_digit(Sym **rest, Sym *count) {
    Sym *digit = sym_mod(*rest, count);
    *rest = sym_floor_div(*rest, count);
    return digit;
}

static void split_iteration(Generator *g, Sym *rest, Sym **trip) {
    Func *func = g->func;
    const Walk *walk = &g->s->walk;
    const Op *grid = g->s->grid;
    int last = grid->loop.domain_count - 1;
    Sym *one = sym_int(func, 1), **counts = NEW_ARRAY(g->context, Sym *, last + 1);
    // No block runs if a count is 0.
    for (int i = 0; i <= last; i++)
        counts[i] = sym_simplify(sym_max(
            sym_ceil_div(domain_trips(grid->loop.domains[i]), sym_int(func, i == walk->paired ? 2 : 1)),
            one));
    if (walk->band > 1) {
        Sym *within = last > 1 ? take_digit(&rest, sym_mul(counts[last - 1], counts[last])) : rest;
        Sym *place = take_digit(&within, sym_scale(counts[last], walk->band)),
            *first = sym_scale(within, walk->band);
        Sym *height = sym_max(sym_min(sym_sub(counts[last - 1], first), sym_int(func, walk->band)), one);
        trip[last - 1] = sym_add(first, take_digit(&place, height));
        trip[last] = place;
        last -= 2;
    }
    for (int i = last; i >= 0; i--) trip[i] = i ? take_digit(&rest, counts[i]) : rest;
    if (walk->uneven < 0) return;
    // Longest first; in pairs, from both ends in turn.
    Sym **place = &trip[walk->uneven], *top = sym_offset(counts[walk->uneven], -1);
    Sym *is_short = walk->in_pairs ? take_digit(place, sym_int(func, 2)) : sym_int(func, 0);
    *place = sym_add(sym_sub(top, *place), sym_mul(is_short, sym_sub(sym_scale(*place, 2), top)));
}

static void generate_iteration(Generator *g, Op *role, Reg iteration) {
    const Op *grid = g->s->grid;
    Sym *number = sym_variable(g->func, TAG_ITERATION, g->s->walk.iterations),
        **trip = NEW_ARRAY(g->context, Sym *, grid->loop.domain_count);
    enter_scope(g);
    bind_sym(g, number, iteration);
    split_iteration(g, number, trip);
    int paired = g->s->walk.paired;
    if (paired >= 0) {
        Sym *rank = sym_variable(g->func, TAG_RANK, sym_int(g->func, 2));
        bind_sym(g, rank, emit_and_int(g->e, g->vendor->block_index(g->e), 1));
        trip[paired] = sym_min(sym_add(sym_scale(trip[paired], 2), rank),
                               sym_offset(domain_trips(grid->loop.domains[paired]), -1));
    }
    for (int i = 0; i < grid->loop.domain_count; i++) {
        const Domain *domain = grid->loop.domains[i];
        Sym *position = sym_add(domain->low, domain->step ? sym_mul(trip[i], domain->step)
                                                          : sym_scale(trip[i], domain->size));
        bind_position(g, domain,
                      generate_sym(g, sym_simplify(position),
                                   fits_i32(sym_value(g->func, domain->position)) ? 32 : 64));
    }
    generate_block(g, op_body(role));
    leave_scope(g);
}

static void generate_walk(Generator *g, Op *role) {
    Emitter *e = g->e;
    const Walk *walk = &g->s->walk;
    int bits = sym_capacity(walk->iterations) <= SMALL_EXTENT ? 32 : 64;
    Reg iteration = emit_zext(e, emit_lshr_int(e, g->vendor->block_index(e), floor_log2(g->s->cluster)),
                              type_int(e, bits));
    if (!walk->loops) {
        generate_iteration(g, role, iteration);
        return;
    }
    Reg total = generate_sym(g, sym_simplify(walk->iterations), bits),
        blocks = generate_sym(g, sym_simplify(walk->blocks), bits);
    if (walk->in_pairs) iteration = emit_shl_int(e, iteration, 1);
    Loop *loop = emit_loop(e, 1, &iteration);
    loop_forbid_unrolling(loop);
    generate_iteration(g, role, iteration);
    Reg step = blocks;
    if (walk->in_pairs)
        step = emit_select(e, emit_compare_int(e, CMP_EQ, emit_and_int(e, iteration, 1), 0),
                           emit_int(e, blocks->type, 1), emit_add_int(e, emit_shl_int(e, blocks, 1), -1));
    iteration = emit_add(e, iteration, step);
    emit_break_if(e, loop, emit_compare(e, CMP_GE, iteration, total), &iteration);
    emit_end_loop(e, loop, &iteration);
}

static void generate_role(Generator *g, Op *role) {
    Emitter *e = g->e;
    g->role = role_of(role);
    enter_scope(g);
    g->thread = emit_add_int(e, g->vendor->thread_index(e), -g->role->first_thread);
    if (is_spread(g->s))
        g->thread = emit_add(e, g->thread,
                             emit_mul_int(e, emit_and_int(e, g->vendor->block_index(e), g->s->cluster - 1),
                                          g->s->total_threads));
    bind_sym(g, thread_sym(g), g->thread);
    if (g->vendor->begin_role) g->vendor->begin_role(g);
    Branch *branch = g->role->is_one_thread ? emit_if(e, g->vendor->is_leader(g)) : NULL;
    generate_walk(g, role);
    if (g->vendor->end_role) g->vendor->end_role(g);
    if (branch) emit_end_if(e, branch, NULL);
    leave_scope(g);
}

// Roles are in the order of their threads.
static void generate_roles(Generator *g, Op *role) {
    if (role->next->code == OP_YIELD) {
        generate_role(g, role);
        return;
    }
    Emitter *e = g->e;
    Branch *branch = emit_if(
        e, emit_compare_int(e, CMP_ULT, g->vendor->thread_index(e), role_of(role->next)->first_thread));
    generate_role(g, role);
    emit_else(e, branch, 0, NULL);
    generate_roles(g, role->next);
    emit_end_if(e, branch, NULL);
}

void generate_kernel(Emitter *e, Schedule *s) {
    const Vendor *vendor = s->vendor;
    Generator generator = {s,      s->func, s->context,
                           vendor, e,       .shared = emit_global(e, "tile_shared", 0, 1024, SPACE_SHARED)},
              *g = &generator;
    g->math = (Elementwise){.emitter = e,
                            .strict = s->func->options->strict,
                            .override = vendor->math,
                            .exp_through_exp2 = vendor->exp_through_exp2,
                            .data = g};
    emit_function(e, &(FunctionInfo){.name = s->kernel->symbol, .convention = vendor->convention}, NULL);
    enter_scope(g);
    vendor->begin_kernel(g);
    if (is_step(op_body(s->grid)->first, &step_role)) generate_roles(g, op_body(s->grid)->first);
    emit_end_function(e, NULL);
}
