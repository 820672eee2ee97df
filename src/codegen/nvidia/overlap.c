// Decides where to wait for each wgmma.
//
// By default that is just before its result is used. In a loop, a product whose result only goes round to the
// next trip stays in flight across the loop's end, and the slots that it reads are released one trip late.
#include "codegen/nvidia/nvidia.h"
#include "passes/analysis.h"

// The values that pass through it get new names, which `mapping` records.
static Op *build_await(Builder *b, int unfinished, int count, Value *const *values, Mapping *mapping) {
    Op *op = build_step(b, &step_await, context_copy(b->func->context, &unfinished, sizeof unfinished), count,
                        values);
    for (int i = 0; i < count; i++) {
        Value *ready = op_add_result(b->func, op, values[i]->dtype, values[i]->shape);
        ready->layout = values[i]->layout;
        ready->name = values[i]->name;
        mapping_set(mapping, values[i], ready);
    }
    return op;
}

static void map_later_ops(Op *op, Mapping *mapping) {
    while ((op = op->next)) {
        op_apply_mapping(op, mapping);
        for (int i = 0; i < op->block_count; i++) block_apply_mapping(op->blocks[i], mapping);
    }
}

static bool uses_value(Func *func, Op *op, const Value *value) {
    ValueList captured = captured_values(func, op);
    FOR_EACH(input, captured)
        if (*input == value) return true;
    return false;
}

// The last operation that may run while `product` does.
static Op *last_beside(Func *func, Op *product) {
    Op *last = product;
    for (Op *op = product->next;; op = op->next) {
        if (is_step(op, &step_release)) continue;
        bool has_effect = op->block_count || (op_traits(op) & TRAIT_WRITES && !is_step(op, &step_wait) &&
                                              !is_step(op, &step_await));
        if (has_effect || uses_value(func, op, op_result(product))) return last;
        last = op;
    }
}

// After `last`. Slots that were released on the way there are released after the wait.
static Op *await_after(Func *func, Op *product, Op *last, ValueList also) {
    OpList releases = {0};
    int later = 0;
    for (Op *op = product; op != last;) {
        op = op->next;
        later += is_step(op, &step_group_product);
        if (is_step(op, &step_release) && defined_by(op->operands[0], OP_CONST))
            PUSH(func->context, releases, op);
    }
    Builder b = builder_after(func, last);
    Mapping mapping = {.func = func};
    PUSH(func->context, also, op_result(product));
    Op *await = build_await(&b, later, also.count, also.items, &mapping);
    for (int side = 0; side < 2; side++)
        if (is_tensor(product->operands[side])) op_add_operand(func, await, product->operands[side]);
    FOR_EACH(release, releases) {
        op_remove(*release);
        op_insert(*release, b.block, b.before);
    }
    map_later_ops(await, &mapping);
    return await;
}

static void await_before_use(Func *func, Op *product) {
    await_after(func, product, last_beside(func, product), (ValueList){0});
}

// The carried value that is the product's only use, possibly as the addend of later products; or -1.
static int carried_index(const Op *loop, const Op *product, const int *uses) {
    for (int side = 0; side < 2; side++) {
        const Value *factor = product->operands[side];
        if (is_tensor(factor) && !buffer_of(factor)->is_slot && value_is_inside(factor, loop)) return -1;
    }
    Value *result = op_result(product);
    if (uses[result->id] != 1) return -1;
    for (const Op *later = product->next; later; later = later->next)
        if (is_step(later, &step_group_product) && later->operands[2] == result)
            return carried_index(loop, later, uses);
    for (int i = 0; i < loop->result_count; i++)
        if (block_yield(op_body(loop))->operands[i] == result &&
            layout_register_count(loop->results[i]->layout) == layout_register_count(result->layout))
            return i;
    return -1;
}

static bool accumulates_in_place(const Op *loop, const Op *product, const int *uses) {
    int index = carried_index(loop, product, uses);
    if (index < 0 || product_of(product)->factors[0].in_registers) return false;
    const Value *addend = product->operands[2];
    return uses[addend->id] == 1 &&
           (addend == op_body(loop)->arguments[index] || defined_by_step(addend, &step_group_product));
}

// Moves the releases that follow `first` to `place`, for the slots of the trip before, and repeats them after
// the loop, once `count` of its results are ready.
static void release_late(Func *func, Op *loop, Op *first, Op *place, ValueList results) {
    const Domain *domain = loop->loop.domains[0];
    Builder after = builder_after(func, loop), inside = builder_after(func, place);
    Mapping mapping = {.func = func};
    Op *await = build_await(&after, 0, results.count, results.items, &mapping);
    map_later_ops(await, &mapping);
    Value *ran =
        build_binary(&after, FN_LT, build_int(&after, DT_I64, 0), build_index(&after, domain_trips(domain)));
    OpList releases = {0};
    for (Op *op = first; op; op = op->next) {
        if (is_step(op, &step_release)) PUSH(func->context, releases, op);
        for (int side = 0; side < 2 && is_step(op, &step_group_product); side++)
            if (is_tensor(op->operands[side]) && !value_is_inside(op->operands[side], loop))
                op_add_operand(func, await, op->operands[side]);
    }
    Value *is_later_trip = build_binary(&inside, FN_NE, domain->position, build_index(&inside, domain->low));
    FOR_EACH(release, releases) {
        Ring *ring = (Ring *)(*release)->machine.data;
        ring->least_stages = 2;
        build_step(&inside, &step_release, ring, 1, &is_later_trip);
        build_step(&after, &step_release, ring, 1, &ran);
    }
    FOR_EACH(release, releases) op_remove(*release);
}

// A matmul: every product adds to its own carried sum, so each trip waits only for the trip before.
static bool overlap_accumulation(Schedule *s, Op *loop, OpList products, const int *uses) {
    ValueList results = {0};
    FOR_EACH(product, products) {
        if (!accumulates_in_place(loop, *product, uses)) return false;
        if (!defined_by_step((*product)->operands[2], &step_group_product))
            PUSH(s->context, results, loop->results[carried_index(loop, *product, uses)]);
    }
    Builder b = builder_after(s->func, products.items[products.count - 1]);
    release_late(s->func, loop, products.items[0], build_await(&b, products.count, 0, NULL, NULL), results);
    return true;
}

static bool is_used_by(Func *func, const Value *value, Op *first, const Op *last) {
    for (Op *op = first; op != last->next; op = op->next)
        if (uses_value(func, op, value)) return true;
    return false;
}

// A warpgroup that reached a barrier while it had the turn would wait for one that waits for the turn. It has
// passed the turn on while it is between a trip's two products, which is where an edge is zeroed.
static bool may_wait_with_turn(Block *block, bool has_turn) {
    FOR_EACH_OP(op, block) {
        if (is_step(op, &step_pass_turn) || is_step(op, &step_take_turn))
            has_turn = is_step(op, &step_take_turn);
        // A fold with a buffer has a barrier of its own.
        bool is_fold = (op->code == OP_REDUCE || op->code == OP_SCAN) && fold_buffer(op);
        if (has_turn && (is_fold || is_step(op, &step_barrier) || is_step(op, &step_async_barrier)))
            return true;
        if (has_turn && is_step(op, &step_atomic)) return true;
        for (int i = 0; i < op->block_count; i++)
            if (may_wait_with_turn(op->blocks[i], has_turn)) return true;
    }
    return false;
}

void check_turns(Schedule *s) {
    Block *body = op_body(op_body(s->grid)->first);
    if (!pipeline_of(s)->takes_turns || !may_wait_with_turn(body, false)) return;
    pipeline_of(s)->takes_turns = false;
    OpList ops = collect_ops(s->func, body);
    FOR_EACH(op, ops)
        if (is_step(*op, &step_pass_turn) || is_step(*op, &step_take_turn)) op_remove(*op);
}

// A left side in registers must not be made again while the product of the trip before still reads it. So if
// the wait follows `place`, that side has to come from a product, or from a later load.
static bool can_wait_until(Func *func, const Op *place, const Op *product) {
    if (!product_of(product)->factors[0].in_registers) return true;
    ValueSet late = {.context = func->context};
    for (Op *op = product->parent->first; op != product; op = op->next) {
        bool is_late = is_step(op, &step_group_product) || (is_step(op, &step_load) && precedes(place, op)) ||
                       op_uses_any(func, op, &late);
        for (int i = 0; is_late && i < op->result_count; i++) set_add(&late, op->results[i]);
    }
    return set_has(&late, product->operands[0]);
}

// Attention: a trip's last products run straight into the next trip's first, after which they are awaited.
// With two products the warpgroups take turns, one at the tensor cores while the others do the arithmetic.
static bool overlap_chain(Schedule *s, Op *loop, OpList products, const int *uses) {
    Func *func = s->func;
    Op *first = products.items[0], *last = products.items[products.count - 1];
    ValueList carried = {0}, results = {0};
    int awaited = products.count;
    Op *beside = last_beside(func, first);
    bool is_rescaled = false, is_used_beside = false;
    for (; awaited > 1; awaited--) {
        const Op *product = products.items[awaited - 1];
        int index = carried_index(loop, product, uses);
        if (index < 0 || is_used_by(func, op_body(loop)->arguments[index], op_body(loop)->first, first))
            break;
        if (!can_wait_until(func, first, product)) break;
        is_used_beside |= !can_wait_until(func, beside, product);
        if (block_yield(op_body(loop))->operands[index] != op_result(product)) continue;
        Value *sum = op_body(loop)->arguments[index];
        PUSH(s->context, carried, sum);
        PUSH(s->context, results, loop->results[index]);
        is_rescaled |= product->operands[2] != sum || uses[sum->id] > 1;
        is_used_beside |= is_used_by(func, sum, first, beside);
    }
    if (!carried.count) return false;
    Op *place;
    // ptxas serialises the products if arithmetic reads a sum that only a partial wait has made ready.
    if (is_rescaled || beside == first) {
        bool stays_alone = !is_used_beside && s->has_chain && !precedes(products.items[1], beside);
        place = await_after(func, first, stays_alone ? beside : first, carried);
    } else {
        Builder b = builder_after(func, first);
        Mapping mapping = {.func = func};
        place = build_await(&b, 1, carried.count, carried.items, &mapping);
        map_later_ops(place, &mapping);
        await_before_use(func, first);
    }
    for (int i = 1; i < awaited; i++) await_before_use(func, products.items[i]);
    release_late(func, loop, products.items[awaited], place, results);
    if (s->threads < 2 * WARPGROUP || products.count != 2 || !s->has_chain) return true;
    Builder after = builder_after(func, first), before = builder_before(func, last);
    build_step(&after, &step_pass_turn, NULL, 0, NULL);
    build_step(&before, &step_take_turn, NULL, 0, NULL);
    // Outside the loop nobody holds the turn, or a wait for a slot there could need a warpgroup that waits
    // for it.
    after = builder_after(func, loop), before = builder_before(func, loop);
    build_step(&after, &step_pass_turn, NULL, 0, NULL);
    build_step(&before, &step_take_turn, NULL, 0, NULL);
    return pipeline_of(s)->takes_turns = true;
}

static void await_in_block(Schedule *s, Block *block) {
    OpList products = {0};
    bool has_inner_products = false;
    FOR_EACH_OP(op, block) {
        if (is_step(op, &step_group_product)) PUSH(s->context, products, op);
        for (int i = 0; i < op->block_count; i++) {
            OpList inner = collect_ops(s->func, op->blocks[i]);
            FOR_EACH(item, inner) has_inner_products |= is_step(*item, &step_group_product);
            await_in_block(s, op->blocks[i]);
        }
    }
    Op *loop = block->parent;
    bool can_overlap = products.count && !has_inner_products && loop->code == OP_LOOP &&
                       loop->loop.domain_count && !loop->loop.can_stop && s->hints.stages != 1 &&
                       s->ambition != AMBITION_LEAN;
    if (can_overlap && (overlap_accumulation(s, loop, products, count_uses(s->func, block)) ||
                        overlap_chain(s, loop, products, count_uses(s->func, block))))
        return;
    FOR_EACH(product, products) await_before_use(s->func, *product);
}

void await_products(Schedule *s) {
    if (pipeline_of(s)->has_group_products) await_in_block(s, op_body(s->grid));
}

enum { FIRST_TURN_BARRIER = 2 };

static Reg own_group(Generator *g) { return emit_lshr_int(g->e, generate_sym(g, warp_sym(g), 32), 2); }
static Reg is_last_group(Generator *g) {
    return emit_compare_int(g->e, CMP_EQ, own_group(g), g->role->threads / WARPGROUP - 1);
}

// Each warpgroup has a named barrier, at which the one before it arrives.
static void signal_turn(Generator *g, bool takes, Reg wanted) {
    Emitter *e = g->e;
    Reg group = takes ? own_group(g)
                      : emit_select(e, is_last_group(g), emit_i32(e, 0), emit_add_int(e, own_group(g), 1));
    emit_ptx(g, takes ? "@$1 bar.sync $0, 256;" : "@$1 bar.arrive $0, 256;", "r,b",
             REGS(emit_add_int(e, group, FIRST_TURN_BARRIER), wanted));
}

// The last warpgroup gives the first its first turn, and the first takes up the one that is left over.
void start_turns(Generator *g) {
    if (pipeline_of(g->s)->takes_turns) signal_turn(g, false, is_last_group(g));
}

void finish_turns(Generator *g) {
    if (pipeline_of(g->s)->takes_turns) signal_turn(g, true, emit_compare_int(g->e, CMP_EQ, own_group(g), 0));
}

static void generate_turn(Generator *g, Op *op) {
    signal_turn(g, is_step(op, &step_take_turn), emit_bool(g->e, true));
}

const Step step_take_turn = {{"take_turn", TRAIT_WRITES, NULL}, .emit = generate_turn};
const Step step_pass_turn = {{"pass_turn", TRAIT_WRITES, NULL}, .emit = generate_turn};
