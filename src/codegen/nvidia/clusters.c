// What the blocks of a cluster do together.
//
// A cluster's barrier fences memory across the whole GPU. A fold that runs once avoids it: each partial
// result goes to every block as an asynchronous store, which counts its bytes on a barrier there, the
// mailbox.
#include "codegen/nvidia/nvidia.h"

Reg rank_in_cluster(Generator *g) {
    return emit_and_int(g->e, g->vendor->block_index(g->e), g->s->cluster - 1);
}

Reg address_in_block(Generator *g, Reg address, Reg rank) {
    return emit_asm(g->e, "mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r", ASM_PURE, address->type,
                    REGS(address, rank));
}

// It orders no memory, and so needs no fence across the whole GPU.
void cluster_rendezvous(Generator *g) {
    emit_ptx(g, "barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;", "", 0, NULL);
}

void cluster_barrier(Generator *g) {
    emit_ptx(g, "barrier.cluster.arrive;\nbarrier.cluster.wait;", "", 0, NULL);
}

static void open_mailbox(Generator *g, int64_t offset) {
    emit_ptx(g, "mbarrier.init.shared.b64 [$0], 1;", "r",
             REGS(shared_address(g, emit_offset_int(g->e, g->shared, offset))));
}

void open_mailboxes(Generator *g) {
    Emitter *e = g->e;
    OpList ops = collect_ops(g->func, op_body(g->s->grid));
    Branch *branch = emit_if(e, emit_compare_int(e, CMP_EQ, g->vendor->thread_index(e), 0));
    FOR_EACH(op, ops) {
        const Buffer *buffer = is_step(*op, &step_buffer) ? buffer_of(op_result(*op)) : NULL;
        if (buffer && buffer->mailbox && !buffer->in_scratch)
            open_mailbox(g, buffer->offset + buffer->mailbox);
    }
    FOR_EACH(meeting, pipeline_of(g->s)->meetings) open_mailbox(g, (*meeting)->mailbox);
    emit_ptx(g, "fence.mbarrier_init.release.cluster;", "", 0, NULL);
    emit_end_if(e, branch, NULL);
    // A block's shared memory may be written only once the block has started. A meeting waits for itself.
    if (is_spread(g->s)) cluster_rendezvous(g);
}

void store_in_block(Generator *g, Reg value, Reg pointer, Reg mailbox, int rank) {
    Emitter *e = g->e;
    int bits = value->type->bits, held = bits < 16 ? 16 : bits;
    Reg address = address_in_block(g, shared_address(g, pointer), emit_i32(e, rank));
    Reg arguments[] = {
        address, emit_zext(e, emit_reinterpret(e, value, type_int(e, bits)), type_int(e, held)),
        mailbox ? address_in_block(g, shared_address(g, mailbox), emit_i32(e, rank)) : address};
    const char *text =
        mailbox
            ? context_format(g->context,
                             "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b%d [$0], $1, [$2];",
                             bits)
            : context_format(g->context, "st.shared::cluster.b%d [$0], $1;", bits);
    emit_ptx(g, text, held == 16 ? "r,h,r" : held == 32 ? "r,r,r" : "r,l,r", COUNT_OF(arguments), arguments);
}

void await_mail(Generator *g, Reg mailbox, int64_t bytes) {
    Emitter *e = g->e;
    Reg address = shared_address(g, mailbox);
    expect_bytes(g, address, bytes, emit_compare_int(e, CMP_EQ, g->vendor->thread_index(e), 0));
    wait_for_phase(g, address, emit_i32(e, 0));
}
