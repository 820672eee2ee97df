// Stores an accumulator through shared memory and the TMA, which writes whole lines while the threads go on.
//
// Each warp stages its own 16 rows, a panel at a time in two alternating buffers, so no barrier is needed.
#include "codegen/nvidia/nvidia.h"
#include "support/integers.h"

enum { WARP_ROWS = 16, STAGING_BYTES = WARP_ROWS * 128, STAGES = 2 };

// As stmatrix wants it: a lane has two columns, four lanes a row, and a warp 16 rows.
static bool is_accumulator_layout(const Layout *layout) {
    Layout quads = quad_layout(1, 2), lanes = *layout;
    lanes.thread_digit_count = quads.thread_digit_count;
    return layout->rank == 2 && layout_matches(&lanes, &quads) && !layout_is_replicated(layout) &&
           layout_run(layout, 0, WARP) % WARP_ROWS == 0 && layout_run(layout, 1, WARP) % 16 == 0;
}

// The TMA's writes are not ordered with any others.
static bool is_only_access(const Schedule *s, OpList ops, const Op *store) {
    if (is_in_loop(s, store)) return false;
    FOR_EACH(op, ops) {
        if (is_step(*op, &step_atomic) && access_of(*op)->ordered) return false;
        if (*op != store && has_access(*op) &&
            tensor_root(access_source(*op)) == tensor_root(access_source(store)))
            return false;
    }
    return true;
}

static const TensorMap *map_for_store(Schedule *s, const Op *store, Sym **start) {
    const Layout *layout = op_result(store)->layout;
    if (dtype_bits(access_source(store)->dtype) != 16 || !is_accumulator_layout(layout) ||
        access_of(store)->inner_axis != 1)
        return NULL;
    for (int axis = 0; axis < 2; axis++)
        if (!ends_with_tensor(s->func, store, axis, layout_coverage(layout, axis))) return NULL;
    int columns = (int)gcd_i64(64, layout_run(layout, 1, WARP));
    const TensorMap *map = tensor_map_for(s, store, 1, (int[]){WARP_ROWS, columns}, 2 * columns, start);
    // It writes 16 bytes at a time, even at the end of a row.
    if (map && !prove_multiple(map->lengths[0], 8)) return NULL;
    for (int i = 0; map && i < map->rank; i++)
        if (!prove_nonnegative(start[i])) return NULL;
    return map;
}

void store_by_tma(Schedule *s) {
    Pipeline *pipeline = pipeline_of(s);
    if (!pipeline->has_group_products || s->ambition != AMBITION_FULL) return;
    Block *body = op_body(op_body(s->grid)->first);
    OpList ops = collect_ops(s->func, body);
    Value *staging = NULL;
    FOR_EACH(item, ops) {
        Op *store = *item;
        Sym *start[5];
        const TensorMap *map = is_step(store, &step_store) && is_only_access(s, ops, store)
                                   ? map_for_store(s, store, start)
                                   : NULL;
        if (!map) continue;
        if (!staging) {
            Builder top = builder_before(s->func, body->first);
            staging =
                build_buffer(&top, DT_U8, 2, (int[]){s->threads / WARP * STAGES * WARP_ROWS, 128}, 1, 128);
            buffer_of(staging)->is_exclusive = true;
        }
        // The store keeps its result, which has the layout.
        store->machine.info = &step_tma_store.info;
        store->machine.data = map;
        store->operands[0] = access_value(store);
        store->operands[1] = staging;
        store->operand_count = 2;
        step_set_syms(s->func, store, map->rank, start);
        pipeline->has_bulk_stores = true;
        note(s, "store %s: TMA",
             tensor_root(map->tensor)->name ? tensor_root(map->tensor)->name : "workspace");
    }
}

static void stage_panel(Generator *g, const Op *op, const Reg *values, const int *origin, Reg buffer) {
    Emitter *e = g->e;
    const TensorMap *map = op->machine.data;
    // Lane l gives the address of row l % 16, in the left or right eight columns.
    Reg row = emit_mul_int(e, emit_and_int(e, g->thread, 15), map->swizzle_bytes),
        lane = emit_add(e, row, emit_and_int(e, g->thread, 16));
    for (int column = 0; column < map->box[0]; column += 16) {
        Reg arguments[5] = {
            emit_add(e, buffer, swizzled(g, emit_add_int(e, lane, 2 * (int64_t)column), map->swizzle_bytes))};
        for (int i = 0; i < 4; i++) {
            int first = layout_find(op_result(op)->layout,
                                    (int[MAX_RANK]){origin[0] + i % 2 * 8, origin[1] + column + i / 2 * 8});
            pack_words(g, op_result(op)->dtype, 16, 2, values + first, &arguments[1 + i]);
        }
        emit_ptx(g, "stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], {$1, $2, $3, $4};", "r,r,r,r,r",
                 COUNT_OF(arguments), arguments);
    }
}

static void generate_tma_store(Generator *g, Op *op) {
    Emitter *e = g->e;
    const TensorMap *map = op->machine.data;
    const Layout *layout = op_result(op)->layout;
    const Reg *values = registers_in(g, op->operands[0], layout);
    Reg own = emit_add(e, shared_address(g, scalar_register(g, op->operands[1])),
                       generate_sym(g, sym_scale(warp_sym(g), (int64_t)STAGES * STAGING_BYTES), 32));
    Reg issues = emit_compare_int(e, CMP_EQ, emit_and_int(e, g->thread, WARP - 1), 0);
    const char *text = context_format(g->context,
                                      "@$0 cp.async.bulk.tensor.%dd.global.shared::cta.bulk_group [$1, "
                                      "{%.*s}], [$2];\ncp.async.bulk.commit_group;",
                                      map->rank, 4 * map->rank - 2, "$3, $4, $5, $6, $7");
    for (int reg = 0, panel = 0, origin[MAX_RANK]; reg < layout_register_count(layout); reg++) {
        layout_offsets(layout, reg, origin);
        if (origin[0] % WARP_ROWS || origin[1] % map->box[0]) continue;
        Reg buffer = emit_add_int(e, own, (int64_t)panel % STAGES * STAGING_BYTES),
            arguments[8] = {issues, tensor_map_address(g, map), buffer};
        if (panel != 1)
            emit_ptx(g,
                     context_format(g->context, "cp.async.bulk.wait_group.read %d;\nbar.warp.sync -1;",
                                    panel ? STAGES - 1 : 0),
                     "", 0, NULL);
        stage_panel(g, op, values, origin, buffer);
        emit_ptx(g, "fence.proxy.async.shared::cta;\nbar.warp.sync -1;", "", 0, NULL);
        for (int i = 0; i < map->rank; i++) {
            Sym *within = i < 2 ? sym_offset(warp_origin(g, layout, !i), origin[!i]) : sym_int(g->func, 0);
            arguments[3 + i] = box_coordinate(g, sym_add(op->machine.syms[i], within));
        }
        emit_ptx(g, text, context_format(g->context, "b,l,r%.*s", 2 * map->rank, ",r,r,r,r,r"), 3 + map->rank,
                 arguments);
        panel++;
    }
}

const Step step_tma_store = {{"tma_store", TRAIT_WRITES, NULL}, .emit = generate_tma_store};
