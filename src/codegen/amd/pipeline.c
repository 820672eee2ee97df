// Overlaps the loads of a loop's factors with its products, by running them one trip ahead:
//
//     if the loop runs:  buffer = factor(first trip)
//     loop:              barrier; issue the loads of the next trip
//                        products, from the buffer
//                        barrier; buffer = factor(next trip)
//
// Nothing crosses a trip in registers, so loaded words go to LDS without being taken apart. The last trip
// loads its own factors again, which saves a branch in all the others.
#include "codegen/amd/amd.h"
#include "support/integers.h"

// Lanes that read neighbouring vectors of a row, when a factor is transposed on its way to LDS.
enum { COALESCED_LANES = 4 };

typedef struct Staged {
    Op *product;
    int side;
    Value *source, *buffer;
} Staged;

typedef struct Pipeliner {
    Schedule *s;
    Op *loop;
    Map slice; // the operations of the loop's body that the factors need
    VEC(Staged) factors;
} Pipeliner;

// A search through what a value needs from the loop's body.
typedef struct Search {
    const Pipeliner *p;
    Map *found;
    bool is_repeatable;
} Search;

static void search_inputs(Value *value, void *data) {
    Search *search = data;
    const Op *loop = search->p->loop;
    if (!value_is_inside(value, loop) || value->domain == loop->loop.domains[0]) return;
    Op *op = value->origin == ORIGIN_RESULT ? value->op : NULL;
    if (op && map_get(search->found, op)) return;
    if (!op || op->block_count || has_product(op) ||
        !(is_step(op, &step_load) ? access_of(op)->is_read_only : op_traits(op) == TRAIT_PURE)) {
        search->is_repeatable = false;
        return;
    }
    map_put(search->p->s->context, search->found, op, op);
    op_visit_inputs(op, search_inputs, search);
}

static bool add_to_slice(Pipeliner *p, Value *source) {
    Search trial = {p, &(Map){0}, value_is_inside(source, p->loop)};
    search_inputs(source, &trial);
    if (trial.is_repeatable) search_inputs(source, &(Search){p, &p->slice, true});
    return trial.is_repeatable;
}

static int contiguous_axis_of(const Value *source) {
    const Op *load = defined_by_step(source, &step_load);
    return load ? access_of(load)->inner_axis : -1;
}

static void find_factors(Pipeliner *p) {
    Builder b = builder_before(p->s->func, p->loop);
    FOR_EACH_OP(op, op_body(p->loop)) {
        for (int side = 0; side < 2 && has_product(op); side++) {
            Product *product = (Product *)product_of(op);
            bool transposed;
            Value *source = factor_source(op->operands[side], &transposed);
            if (product->factors[side].in_registers || !add_to_slice(p, source)) continue;
            // Matrix instructions read runs along the inner axis.
            Value *buffer = build_factor_buffer(&b, product, side, transposed,
                                                product->instruction ? -1 : contiguous_axis_of(source));
            product->factors[side].transposed = transposed;
            op->operands[side] = buffer;
            PUSH(p->s->context, p->factors, (Staged){op, side, source, buffer});
        }
    }
}

// Each thread loads vectors from several rows, and so can store vectors of columns.
static const Layout *transposing_layout(const Schedule *s, const Op *load, const int *extents) {
    int along = access_of(load)->inner_axis, across = !along, width = access_of(load)->width,
        threads = s->threads;
    int64_t rows = next_power_of_two((int64_t)extents[0] * extents[1]) / threads / width;
    Layout layout = {.rank = 2};
    layout_add_registers(&layout, along, width);
    layout_add_registers(&layout, across,
                         (int)min_i64(rows, VECTOR_BYTES / dtype_bytes(op_result(load)->dtype)));
    for (; threads > 1; threads /= 2) {
        int axis = layout_thread_count(&layout) < COALESCED_LANES ? along : across;
        if (layout_coverage(&layout, axis) >= extents[axis]) axis = !axis;
        layout_add_threads(&layout, layout_coverage(&layout, axis) < extents[axis] ? axis : REPLICATED, 2);
    }
    for (int axis = 0; axis < 2; axis++) layout_cover(&layout, axis, extents[axis]);
    return layout_finish(s->context, &layout);
}

static void store_factor(const Pipeliner *p, Builder *b, const Staged *factor, Value *source) {
    const Product *product = product_of(factor->product);
    int contracted = contracted_axis(factor->side, product->factors[factor->side].transposed);
    Op *store = build_buffer_access(b, &step_store, factor->buffer, source->shape, NULL, source);
    Access *access = access_edit(b->func, store);
    access->cover[contracted] = product->k;
    access->zeroed_axes = 1U << contracted;
    int contiguous = contiguous_axis_of(source);
    if (contiguous >= 0 && contiguous != buffer_of(factor->buffer)->inner_axis && !source->layout)
        source->layout = transposing_layout(p->s, source->op, access->cover);
}

// The operations of the slice that come no later than its last load.
static Map find_early_part(const Pipeliner *p) {
    Map early = {0};
    FOR_EACH_OP(op, op_body(p->loop))
        if (map_get(&p->slice, op) && is_step(op, &step_load))
            search_inputs(op_result(op), &(Search){p, &early, true});
    return early;
}

// Copies the slice for another trip: its loads with `loads`, and the rest with `stores`.
static void fill_buffers(const Pipeliner *p, Builder *loads, Builder *stores, Value *position,
                         Value *length) {
    Func *func = p->s->func;
    const Domain *domain = p->loop->loop.domains[0];
    Mapping mapping = {.func = func};
    mapping_set(&mapping, domain->position, position);
    if (length) mapping_set(&mapping, domain->length, length);
    Map early = find_early_part(p);
    FOR_EACH_OP(op, op_body(p->loop))
        if (map_get(&p->slice, op)) clone_op(map_get(&early, op) ? loads : stores, op, &mapping);
    FOR_EACH(factor, p->factors) store_factor(p, stores, factor, mapped_value(&mapping, factor->source));
}

static void fill_for_first_trip(const Pipeliner *p) {
    Func *func = p->s->func;
    const Domain *domain = p->loop->loop.domains[0];
    Builder b = builder_before(func, p->loop);
    Value *low = build_index(&b, domain->low), *length = NULL;
    if (domain->length) {
        Sym *constant = sym_simplify(sym_value(func, domain->length));
        length = build_index(&b, sym_is_int(constant) ? constant
                                                      : sym_min(sym_sub(domain->high, domain->low),
                                                                sym_int(func, domain->size)));
    }
    Op *runs = build_if(&b, build_binary(&b, FN_LT, low, build_index(&b, domain->high)));
    Builder inside = builder_in(&b, runs->blocks[0]), otherwise = builder_in(&b, runs->blocks[1]);
    fill_buffers(p, &inside, &inside, low, length);
    build_yield(&inside, 0, NULL);
    build_yield(&otherwise, 0, NULL);
}

static int64_t step_of_domain(const Domain *domain) {
    return !domain->step ? domain->size : sym_is_int(domain->step) ? domain->step->constant : 0;
}

static void generate_look_ahead(Generator *g, Op *op) {
    Emitter *e = g->e;
    const Domain *ahead = op->machine.data;
    Reg now = generate_sym(g, sym_value(g->func, ahead->op->loop.domains[0]->position), 32);
    Reg left = emit_sub(e, generate_sym(g, sym_simplify(ahead->high), 32), now);
    Reg step = emit_i32(e, step_of_domain(ahead));
    bind_position(g, ahead,
                  emit_select(e, emit_compare(e, CMP_UGT, left, step), emit_add(e, now, step), now));
}

// Sets its data, a second Domain of the loop, to the next trip. The prover then knows as much about that trip
// as about the present one.
static const Step step_look_ahead = {.info = {"look_ahead", TRAIT_WRITES, NULL}, .emit = generate_look_ahead};

static void generate_hold_back(Generator *g, Op *op) {
    (void)op;
    emit_intrinsic(g->e, "llvm.amdgcn.sched.barrier", NULL, REGS(emit_i32(g->e, 0)));
}

// Keeps LLVM from moving the loads, or their uses, in among the products, which would then wait for memory.
static const Step step_hold_back = {.info = {"hold_back", TRAIT_WRITES, NULL}, .emit = generate_hold_back};

static void fill_for_next_trip(const Pipeliner *p) {
    Func *func = p->s->func;
    const Domain *domain = p->loop->loop.domains[0];
    Domain *ahead = domain->step ? range_domain(func, domain->low, domain->high, domain->step)
                                 : tiles_domain(func, domain->low, domain->high, domain->size);
    ahead->op = p->loop;
    Builder top = builder_before(func, op_body(p->loop)->first),
            bottom = builder_before(func, block_yield(op_body(p->loop)));
    // On some chips a barrier waits for loads that are under way, so the products' own goes before them.
    build_step(&top, &step_barrier, NULL, 0, NULL);
    build_step(&top, &step_look_ahead, ahead, 0, NULL);
    build_step(&bottom, &step_hold_back, NULL, 0, NULL);
    fill_buffers(p, &top, &bottom, ahead->position, ahead->length);
    build_step(&top, &step_hold_back, NULL, 0, NULL);
}

static void pipeline_loop(Schedule *s, Op *loop) {
    const Domain *domain = loop->loop.domains[0];
    int64_t step = step_of_domain(domain);
    if (step <= 0 || step > SMALL_EXTENT || !fits_i32(domain->low) || !fits_i32(domain->high) ||
        sym_capacity(domain_trips(domain)) < 2)
        return;
    Pipeliner p = {.s = s, .loop = loop};
    find_factors(&p);
    if (!p.factors.count) return;
    fill_for_first_trip(&p);
    fill_for_next_trip(&p);
    note(s, "prefetch factors: one trip ahead, through registers");
}

void pipeline_factors(Schedule *s) {
    OpList ops = collect_ops(s->func, op_body(s->grid));
    FOR_EACH(op, ops)
        if ((*op)->code == OP_LOOP && (*op)->loop.domain_count && s->hints.stages != 1) pipeline_loop(s, *op);
    remove_dead_code(s->func, op_body(s->grid));
}
