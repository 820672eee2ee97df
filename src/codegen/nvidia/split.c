// Divides the inner loop of a product among the blocks of a cluster, for a grid too small to fill the GPU.
//
// The others send their sums to the first block, which adds them in order, so results repeat. It alone runs
// what follows the loop. The sums land in the memory of its rings, which is free by then.
#include "codegen/nvidia/nvidia.h"
#include "support/integers.h"

enum { MAX_PARTS = 8, MAX_PARTS_BYTES = 192 << 10, WORDS_AT_ONCE = 4, MAILBOX_BYTES = 8 };

static void generate_rank(Generator *g, Op *op) {
    bind_scalar(g, op_result(op), emit_zext(g->e, rank_in_cluster(g), type_int(g->e, 64)));
}

static void generate_meeting(Generator *g, Op *op);

static const Step step_rank = {{"rank", TRAIT_PURE, NULL}, .emit = generate_rank};
// (sum) -> the total, in the first block
static const Step step_add_parts = {{"add_parts", TRAIT_WRITES, NULL}, .emit = generate_meeting};

static void take_part(Domain *domain, Sym *part, int parts) {
    Func *func = part->func;
    int64_t size = domain->step ? 1 : domain->size;
    bool is_whole = assume_multiple(sym_sub(domain->high, domain->low), size);
    Sym *trips = sym_simplify(domain_trips(domain)), *share = sym_ceil_div(trips, sym_int(func, parts)),
        *ends[2];
    for (int i = 0; i < 2; i++)
        ends[i] = sym_add(domain->low, sym_scale(sym_min(sym_mul(sym_offset(part, i), share), trips), size));
    domain->high = is_whole ? ends[1] : sym_min(ends[1], domain->high);
    domain->low = ends[0];
    prover_forget(func);
}

static void run_rest_if(Builder *b, Value *condition) {
    Op *branch = build_if(b, condition);
    for (int i = 0; i < 2; i++) {
        Builder inside = builder_in(b, branch->blocks[i]);
        build_yield(&inside, 0, NULL);
    }
    while (branch->next->code != OP_YIELD) {
        Op *op = branch->next;
        op_remove(op);
        op_insert(op, op_body(branch), block_yield(op_body(branch)));
    }
}

static int count_parts(Schedule *s, const Op *loop) {
    int64_t bytes = 0;
    for (int i = 0; i < loop->result_count; i++) {
        if (dtype_bytes(loop->results[i]->dtype) != 4) return 1;
        bytes += 4 * element_capacity(&loop->results[i]->shape);
    }
    int parts = 1 << floor_log2(min_i64(s->hints.split, MAX_PARTS));
    while ((parts - 1) * bytes > MAX_PARTS_BYTES) parts /= 2;
    return assume_at_most(count_iterations(s->func, s->grid, -1), SMALL_EXTENT / MAX_PARTS) ? parts : 1;
}

void split_inner_loop(Schedule *s) {
    Func *func = s->func;
    Op *loop = is_hopper(func) && s->hints.split > 1 && s->ambition == AMBITION_FULL
                   ? find_divisible_loop(func, s->grid)
                   : NULL;
    int parts = loop ? count_parts(s, loop) : 1;
    if (parts == 1) return;
    s->cluster = s->walk.parts = parts;
    note(s, "the inner loop is split among %d blocks", parts);

    Builder before = builder_before(func, loop), after = builder_after(func, loop);
    Value *rank = op_add_result(func, build_step(&before, &step_rank, NULL, 0, NULL), DT_I64, SCALAR_SHAPE),
          *is_first = build_binary(&before, FN_EQ, rank, build_int(&before, DT_I64, 0));
    take_part(loop->loop.domains[0], sym_mod(sym_value(func, rank), sym_int(func, parts)), parts);
    for (int i = 0; i < loop->result_count; i++) {
        Value *sum = loop->results[i];
        Scalar start;
        if (!value_constant(loop->operands[i], &start) || start)
            loop->operands[i] =
                build_select(&before, is_first, loop->operands[i], build_const(&before, sum->dtype, 0));
        Op *op = build_step(&after, &step_add_parts, NEW(s->context, Meeting), 1, &sum);
        replace_uses(func, sum, op_add_result(func, op, sum->dtype, sum->shape));
        op->operands[0] = sum;
    }
    run_rest_if(&after, is_first);
}

static int64_t part_bytes(const Schedule *s, const Op *op) {
    return 4 * round_up(layout_register_count(op_result(op)->layout), WORDS_AT_ONCE) * s->threads;
}

void place_meetings(Schedule *s, int64_t start) {
    Pipeline *pipeline = pipeline_of(s);
    FOR_EACH_OP(op, op_body(op_body(s->grid)->first)) {
        if (!is_step(op, &step_add_parts)) continue;
        Meeting *meeting = (Meeting *)op->machine.data;
        meeting->offset = start;
        start += (s->walk.parts - 1) * part_bytes(s, op);
        PUSH(s->context, pipeline->meetings, meeting);
    }
    s->shared_bytes = max_i64(s->shared_bytes, start);
    FOR_EACH(meeting, pipeline->meetings) {
        (*meeting)->mailbox = s->shared_bytes;
        s->shared_bytes += MAILBOX_BYTES;
    }
}

// A part is laid out by groups of registers and then by threads, so that a warp's accesses are contiguous.
static Reg place_of(Generator *g, const Op *op, Reg part, int reg) {
    Emitter *e = g->e;
    const Meeting *meeting = op->machine.data;
    Reg own = emit_add(e, emit_mul_int(e, part, part_bytes(g->s, op)),
                       emit_mul_int(e, g->thread, 4 * (int64_t)WORDS_AT_ONCE));
    return emit_offset_int(e, emit_offset(e, g->shared, own),
                           meeting->offset + (int64_t)4 * reg * g->s->threads);
}

static void send_part(Generator *g, const Op *op, const Reg *sums, int count, Reg mailbox) {
    Emitter *e = g->e;
    Reg first = emit_i32(e, 0), part = emit_add_int(e, rank_in_cluster(g), -1);
    Reg start = address_in_block(g, shared_address(g, place_of(g, op, part, 0)), first),
        arguments[2 + WORDS_AT_ONCE] = {[1] = address_in_block(g, shared_address(g, mailbox), first)};
    for (int reg = 0; reg < count; reg += WORDS_AT_ONCE) {
        arguments[0] = emit_add_int(e, start, (int64_t)4 * reg * g->s->threads);
        for (int i = 0; i < WORDS_AT_ONCE; i++)
            arguments[2 + i] = emit_reinterpret(e, sums[min_i64(reg + i, count - 1)], type_int(e, 32));
        emit_ptx(
            g,
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [$0], {$2, $3, $4, $5}, [$1];",
            "r,r,r,r,r,r", COUNT_OF(arguments), arguments);
    }
}

static void add_parts(Generator *g, const Op *op, Reg *sums, int count, Reg mailbox) {
    Emitter *e = g->e;
    int others = g->s->walk.parts - 1;
    await_mail(g, mailbox, others * part_bytes(g->s, op));
    Loop *loop = emit_for(e, emit_i32(e, 0), emit_i32(e, others), emit_i32(e, 1), count, sums);
    for (int reg = 0; reg < count; reg += WORDS_AT_ONCE) {
        Reg words = emit_load(e, type_vector(e, sums[0]->type, WORDS_AT_ONCE),
                              place_of(g, op, loop_index(loop), reg), ALIGNED(16));
        for (int i = 0; i < WORDS_AT_ONCE && reg + i < count; i++)
            sums[reg + i] =
                emit_binary(&g->math, FN_ADD, op_result(op)->dtype, sums[reg + i], emit_extract(e, words, i));
    }
    emit_end_loop(e, loop, sums);
}

static void generate_meeting(Generator *g, Op *op) {
    Emitter *e = g->e;
    const Layout *layout = op_result(op)->layout;
    int count = layout_register_count(layout);
    const Reg *own = registers_in(g, op->operands[0], layout);
    Reg *sums = context_copy(g->context, (const void *)own, (size_t)count * sizeof(Reg)),
        mailbox = emit_offset_int(e, g->shared, ((const Meeting *)op->machine.data)->mailbox);
    cluster_rendezvous(g);
    Branch *branch = emit_if(e, emit_compare_int(e, CMP_NE, rank_in_cluster(g), 0));
    send_part(g, op, own, count, mailbox);
    emit_else(e, branch, count, own);
    add_parts(g, op, sums, count, mailbox);
    emit_end_if(e, branch, sums);
    bind_value(g, op_result(op), sums);
}
