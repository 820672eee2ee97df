// Asynchronous copies: cp.async, st.async, and the TMA's bulk copies of plain bytes and of tensor boxes.
//
// Data reaches shared memory at once, the earliest that is legal; the hazard check treats the copy as running
// until its wait, the latest. Global memory has no such check, so a bulk store lands either at once or at its
// wait, as the cluster drew.
#include "simulator/instructions/instructions.h"
#include "simulator/instructions/tensor_map.h"
#include "support/integers.h"

#include <inttypes.h>

enum { CHUNK = 16, BOX_ALIGNMENT = 128 };

// A copy of plain bytes is a box with no axes beyond the first.
typedef struct Transfer {
    Warp *warp;
    const Instruction *instruction;
    int lane;
    EncodedTensorMap map;
    int64_t start[MAP_AXES];
    uint32_t row_bytes, row_pitch, rows;
    Place shared;
} Transfer;

struct DelayedStore {
    Transfer transfer;
    uint32_t number;
};

typedef struct BulkCopy {
    int rank; // 0 for plain bytes
    int64_t shared_displacement, global_displacement, barrier_displacement;
    bool multicast;
} BulkCopy;

// The operands are the shared address, the global address, and the number of bytes to read or a predicate.
static Step run_copy(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    const Operand *operands = instruction->operands;
    const int64_t *source_displacement = instruction->details;
    uint32_t size = (uint32_t)instruction->count;
    Request to = {warp, instruction, SPACE_SHARED, size, size},
            from = {warp, instruction, SPACE_GLOBAL, size, size};
    Access access = async_access(warp, instruction, ACCESS_ASYNC_WRITE,
                                 need_agent(warp->block->cluster, &warp->copies.agent),
                                 queue_issue(&warp->copies, lanes));
    FOR_EACH_LANE(lane, lanes) {
        uint64_t amount = read_lane(warp, operands[2], lane);
        from.size = instruction->type != TYPE_PRED                   ? (uint32_t)amount
                    : predicate_holds(amount) != operands[2].negated ? 0
                                                                     : size;
        if (from.size > size)
            fault(warp, instruction, (int)lane, "the source size %u passes the copy's size", from.size);
        uint8_t bytes[CHUNK] = {0};
        if (from.size)
            memcpy(bytes,
                   locate(&from, lane, lane_address(warp, operands[1], *source_displacement, lane)).bytes,
                   from.size);
        Place place = locate(&to, lane, lane_address(warp, operands[0], instruction->displacement, lane));
        access.stamp.lane = (uint8_t)lane;
        check_access(&access, place.block, place.offset, size, bytes);
        memcpy(place.bytes, bytes, size);
    }
    return STEP_NEXT;
}

static Step run_copy_arrive(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    Cluster *cluster = warp->block->cluster;
    Agent agent = need_agent(cluster, &warp->copies.agent);
    FOR_EACH_LANE(lane, lanes) {
        Mbarrier *barrier =
            find_mbarrier(warp, instruction, (int)lane,
                          locate_mbarrier(warp, instruction, (int)lane, 0, instruction->displacement));
        Clock *copies = &need_clock(cluster, &barrier->gathering)[agent];
        if (copies->seen < warp->copies.last_issued[lane]) copies->seen = warp->copies.last_issued[lane];
        barrier->pending += !instruction->variant;
        mbarrier_arrive(warp, instruction, barrier, 1);
    }
    return STEP_NEXT;
}

// The operands of a bulk copy are the shared address, the global address or tensor map, the size or the
// coordinates, and for a load the mbarrier and the multicast mask.
static void read_tensor_box(Transfer *transfer, uint64_t address, int rank) {
    Warp *warp = transfer->warp;
    const Instruction *instruction = transfer->instruction;
    EncodedTensorMap *map = &transfer->map;
    Request request = {warp, instruction, SPACE_GENERIC, MAP_BYTES, MAP_ALIGNMENT};
    if (address >> SPACE_SHIFT == SPACE_LOCAL)
        fault(warp, instruction, transfer->lane,
              "the tensor map is in local memory: its parameter is not a grid constant");
    memcpy(map, locate_anywhere(&request, transfer->lane, address).bytes, sizeof *map);
    if (map->mark != TENSOR_MAP_MARK) fault(warp, instruction, transfer->lane, "this is not a tensor map");
    if (map->rank != rank) fault(warp, instruction, transfer->lane, "the tensor map has %d axes", map->rank);
    transfer->row_bytes = (uint32_t)map->box[0] * map->element_bytes;
    transfer->row_pitch = map->swizzle_bytes ? map->swizzle_bytes : transfer->row_bytes;
    for (int axis = 0; axis < rank; axis++) {
        transfer->start[axis] =
            (int32_t)read_lane(warp, instruction->operands[2 + axis], (uint64_t)transfer->lane);
        if (axis > 0) transfer->rows *= map->box[axis];
    }
    if (transfer->start[0] * map->element_bytes % CHUNK)
        fault(warp, instruction, transfer->lane,
              "misaligned box: its innermost coordinate, %" PRId64 ", is not at a multiple of 16 bytes",
              transfer->start[0]);
}

static Transfer read_transfer(Warp *warp, const Instruction *instruction, uint64_t lane) {
    const BulkCopy *copy = instruction->details;
    Transfer transfer = {warp, instruction, (int)lane, .rows = 1};
    uint64_t address = lane_address(warp, instruction->operands[1], copy->global_displacement, lane);
    if (copy->rank) {
        read_tensor_box(&transfer, address, copy->rank);
    } else {
        uint32_t size = transfer.row_bytes = transfer.row_pitch =
            (uint32_t)read_lane(warp, instruction->operands[2], lane);
        if (size % CHUNK || address % CHUNK)
            fault(warp, instruction, (int)lane,
                  "misaligned bulk copy: the address and the size must be multiples of 16");
        transfer.map =
            (EncodedTensorMap){.rank = 1, .element_bytes = 1, .address = address, .lengths = {size}};
    }
    Request request = {warp, instruction, instruction->space, transfer.row_pitch * transfer.rows,
                       copy->rank ? BOX_ALIGNMENT : CHUNK};
    transfer.shared =
        locate(&request, lane, lane_address(warp, instruction->operands[0], copy->shared_displacement, lane));
    return transfer;
}

// The global bytes of a row of the box, which are bytes [first, end) of the row. NULL if there are none.
// A store writes whole chunks, even past the end of the tensor's row.
static uint8_t *locate_row(const Transfer *transfer, uint32_t row, bool loads, int64_t *first, int64_t *end) {
    const EncodedTensorMap *map = &transfer->map;
    int64_t start = transfer->start[0] * map->element_bytes;
    *first = max_i64(-start, 0);
    *end = min_i64((int64_t)map->lengths[0] * map->element_bytes - start, transfer->row_bytes);
    if (!loads) *end = round_up(*end, CHUNK);
    uint64_t address = map->address + (uint64_t)(start + *first);
    for (int axis = 1; axis < map->rank; axis++) {
        uint64_t index = (uint64_t)(transfer->start[axis] + row % map->box[axis]);
        if (index >= map->lengths[axis]) return NULL;
        address += index * map->byte_strides[axis];
        row /= map->box[axis];
    }
    if (*first >= *end) return NULL;
    Request request = {transfer->warp, transfer->instruction, SPACE_GLOBAL, (uint32_t)(*end - *first), 1};
    return locate(&request, (uint64_t)transfer->lane, address).bytes;
}

static uint32_t chunk_offset(const Transfer *transfer, uint32_t row, uint32_t column) {
    return swizzle_address(transfer->shared.offset + row * transfer->row_pitch + column,
                           transfer->map.swizzle_bytes, 0);
}

static void move_box(const Transfer *transfer, Block *block, bool loads) {
    for (uint32_t row = 0; row < transfer->rows; row++) {
        int64_t first, end;
        uint8_t *global = locate_row(transfer, row, loads, &first, &end);
        for (uint32_t column = 0; column < transfer->row_bytes; column += CHUNK) {
            uint8_t *chunk = block->shared + chunk_offset(transfer, row, column);
            size_t size = global && column >= first ? (size_t)clamp_i64(end - column, 0, CHUNK) : 0;
            if (loads) memset(chunk, 0, CHUNK);
            if (size && loads) memcpy(chunk, global + (column - first), size);
            if (size && !loads) memcpy(global + (column - first), chunk, size);
        }
    }
}

static void check_box(const Transfer *transfer, Block *block, const Access *access) {
    note_visit(access, block);
    for (uint32_t row = 0; row < transfer->rows; row++)
        for (uint32_t column = 0; column < transfer->row_bytes; column += CHUNK)
            check_access(access, block, chunk_offset(transfer, row, column), CHUNK, NULL);
}

// Data on its way to a block, which an mbarrier there counts.
typedef struct Delivery {
    Mbarrier *barrier;
    Access access;
} Delivery;

static Delivery begin_delivery(Warp *warp, const Instruction *instruction, int lane, Block *block,
                               uint32_t barrier_offset) {
    if (!block->live_warps) fault(warp, instruction, lane, "block %u has exited", block->index[0]);
    // The data's own stamp stands for this use of the mbarrier, so the issuing warp leaves none.
    Stamp *visits = block->shadow.visits, earlier = visits ? visits[warp->agent] : (Stamp){0};
    Mbarrier *barrier = find_mbarrier(warp, instruction, lane,
                                      (Place){block->shared + barrier_offset, block, barrier_offset});
    if (visits) visits[warp->agent] = earlier;
    return (Delivery){barrier, async_access(warp, instruction, ACCESS_ASYNC_WRITE,
                                            need_agent(block->cluster, &barrier->agent), barrier->epoch + 1)};
}

static void end_delivery(const Delivery *delivery, const Instruction *instruction, int64_t bytes) {
    Warp *warp = delivery->access.warp;
    Cluster *cluster = warp->block->cluster;
    join_clocks(cluster, need_clock(cluster, &delivery->barrier->gathering), warp->clock);
    mbarrier_complete_bytes(warp, instruction, delivery->barrier, bytes);
}

static void load_into(const Transfer *transfer, Block *block, uint32_t barrier_offset) {
    Delivery delivery =
        begin_delivery(transfer->warp, transfer->instruction, transfer->lane, block, barrier_offset);
    check_box(transfer, block, &delivery.access);
    move_box(transfer, block, true);
    end_delivery(&delivery, transfer->instruction, (int64_t)transfer->row_bytes * transfer->rows);
}

// The operands are the address, the values and the mbarrier.
static Step run_async_store(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    const int64_t *barrier_displacement = instruction->details;
    size_t size = (size_t)type_bytes(instruction->type);
    uint32_t bytes = (uint32_t)size * (uint32_t)instruction->count;
    Request request = {warp, instruction, instruction->space, bytes, bytes};
    FOR_EACH_LANE(lane, lanes) {
        Place place = locate(&request, lane,
                             lane_address(warp, instruction->operands[0], instruction->displacement, lane));
        Place barrier =
            locate_mbarrier(warp, instruction, (int)lane, 1 + instruction->count, *barrier_displacement);
        if (place.block != barrier.block)
            fault(warp, instruction, (int)lane, "the mbarrier and the destination are in different blocks");
        Delivery delivery = begin_delivery(warp, instruction, (int)lane, barrier.block, barrier.offset);
        note_visit(&delivery.access, barrier.block);
        check_access(&delivery.access, barrier.block, place.offset, bytes, NULL);
        for (size_t i = 0; i < (size_t)instruction->count; i++) {
            uint64_t value = read_lane(warp, instruction->operands[1 + i], lane);
            memcpy(place.bytes + i * size, &value, size);
        }
        end_delivery(&delivery, instruction, bytes);
    }
    tick(warp);
    return STEP_NEXT;
}

void decode_async_store(Decoder *decoder) {
    Instruction *instruction = &decoder->instruction;
    require_architecture(decoder, 90);
    take_ordering(decoder);
    expect_one_of(decoder, "mbarrier::complete_tx::bytes");
    instruction->space = take_space(decoder);
    instruction->count = 1 << (1 + take_one_of(decoder, "v2 v4"));
    instruction->type = take_type(decoder);
    if (type_bytes(instruction->type) < 4 || type_bytes(instruction->type) * instruction->count > CHUNK)
        refuse(decoder, "the size is not allowed");
    instruction->displacement = next_address(decoder);
    next_sources(decoder, instruction->type, instruction->count);
    int64_t barrier_displacement = next_address(decoder);
    instruction->details = context_copy(decoder->context, &barrier_displacement, sizeof barrier_displacement);
    instruction->run = run_async_store;
}

static Step run_bulk_load(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    const BulkCopy *copy = instruction->details;
    int barrier_operand = 2 + (copy->rank ? copy->rank : 1);
    FOR_EACH_LANE(lane, lanes) {
        Transfer transfer = read_transfer(warp, instruction, lane);
        Place barrier =
            locate_mbarrier(warp, instruction, (int)lane, barrier_operand, copy->barrier_displacement);
        uint64_t ranks = copy->multicast
                             ? read_lane(warp, instruction->operands[barrier_operand + 1], lane) & 0xFFFF
                             : 1ULL << transfer.shared.block->rank;
        if (!copy->multicast && barrier.block != transfer.shared.block)
            fault(warp, instruction, (int)lane, "the mbarrier and the destination are in different blocks");
        if (ranks >> warp->launch->shape.cluster)
            fault(warp, instruction, (int)lane, "the mask names blocks outside the cluster");
        FOR_EACH_LANE(rank, ranks) load_into(&transfer, &warp->block->cluster->blocks[rank], barrier.offset);
    }
    tick(warp);
    return STEP_NEXT;
}

static Step run_bulk_store(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    Context *context = warp->launch->context;
    Access access = async_access(warp, instruction, ACCESS_PROXY_READ,
                                 need_agent(warp->block->cluster, &warp->bulk_stores.agent),
                                 queue_issue(&warp->bulk_stores, lanes));
    FOR_EACH_LANE(lane, lanes) {
        DelayedStore store = {read_transfer(warp, instruction, lane), access.stamp.time};
        for (int axis = 0; axis < MAP_AXES; axis++)
            if (store.transfer.start[axis] < 0)
                fault(warp, instruction, (int)lane, "a store's coordinates may not be negative");
        check_box(&store.transfer, warp->block, &access);
        if (warp->block->cluster->delays_stores)
            PUSH(context, warp->delayed_stores, context_copy(context, &store, sizeof store));
        else
            move_box(&store.transfer, warp->block, false);
    }
    return STEP_NEXT;
}

void finish_delayed_stores(Warp *warp, uint32_t last) {
    int kept = 0;
    FOR_EACH(store, warp->delayed_stores) {
        if ((*store)->number <= last)
            move_box(&(*store)->transfer, warp->block, false);
        else
            warp->delayed_stores.items[kept++] = *store;
    }
    warp->delayed_stores.count = kept;
}

// The variant of these says whether the groups are bulk ones.
static Step run_commit(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    queue_commit(warp, instruction->variant ? &warp->bulk_stores : &warp->copies, lanes);
    return STEP_NEXT;
}

static Step run_wait_group(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    uint32_t last = queue_wait(warp, instruction->variant ? &warp->bulk_stores : &warp->copies, lanes,
                               instruction->count);
    if (instruction->variant) finish_delayed_stores(warp, last);
    return STEP_NEXT;
}

int take_pending_groups(Decoder *decoder) {
    int64_t pending = next_immediate(decoder);
    if (pending < 0 || pending >= GROUP_DEPTH)
        refuse(decoder, "the simulator keeps at most %d groups", GROUP_DEPTH);
    return (int)pending;
}

static void decode_global_side(Decoder *decoder, BulkCopy *copy, int place) {
    decoder->next_argument = place;
    const Argument *address = peek_argument(decoder);
    copy->global_displacement = next_address(decoder);
    decoder->next_argument = 2;
    if (!copy->rank) {
        next_source(decoder, TYPE_U32);
        return;
    }
    if (address->count != 2 || address->items[1].count != copy->rank)
        refuse(decoder, "this needs %d coordinates", copy->rank);
    for (int axis = 0; axis < copy->rank; axis++)
        add_source(decoder, &address->items[1].items[axis], TYPE_S32);
}

static void decode_bulk(Decoder *decoder) {
    Instruction *instruction = &decoder->instruction;
    BulkCopy *copy = NEW(decoder->context, BulkCopy);
    if (take(decoder, "tensor")) copy->rank = 1 + expect_one_of(decoder, "1d 2d 3d 4d 5d");
    take(decoder, "tile");
    expect_one_of(decoder, "global");
    if (take_cache_hints(decoder)) decoder->argument_count--;
    if (take(decoder, "prefetch")) {
        expect_one_of(decoder, "L2");
        decoder->next_argument = decoder->argument_count;
        instruction->run = do_nothing;
        return;
    }
    bool stores = expect_one_of(decoder, "mbarrier::complete_tx::bytes bulk_group");
    instruction->space = take_space(decoder);
    if (instruction->space != SPACE_SHARED && (stores || instruction->space != SPACE_CLUSTER))
        refuse(decoder, "one side must be in shared memory");
    decoder->next_argument = stores;
    copy->shared_displacement = next_address(decoder);
    decode_global_side(decoder, copy, !stores);
    if (!stores) copy->barrier_displacement = next_address(decoder);
    copy->multicast = !stores && take(decoder, "multicast::cluster");
    if (copy->multicast) next_source(decoder, TYPE_B16);
    instruction->details = copy;
    instruction->run = stores ? run_bulk_store : run_bulk_load;
}

static void decode_small_copy(Decoder *decoder) {
    Instruction *instruction = &decoder->instruction;
    bool only_whole_chunks = expect_one_of(decoder, "ca cg");
    expect_one_of(decoder, "global");
    expect_one_of(decoder, "shared shared::cta");
    if (take_cache_hints(decoder)) decoder->argument_count--;
    instruction->displacement = next_address(decoder);
    int64_t source_displacement = next_address(decoder), size = next_immediate(decoder);
    if (size != CHUNK && (only_whole_chunks || (size != 4 && size != 8)))
        refuse(decoder, "the size is not allowed");
    const Argument *amount = has_argument(decoder) ? next_argument(decoder) : &decoder->arguments[2];
    instruction->type =
        amount->kind == ARGUMENT_REGISTER && decoder->registers.items[amount->value].type == TYPE_PRED
            ? TYPE_PRED
            : TYPE_U32;
    add_source(decoder, amount, instruction->type);
    instruction->count = (int)size;
    instruction->details = context_copy(decoder->context, &source_displacement, sizeof source_displacement);
    instruction->run = run_copy;
}

static void decode_cp(Decoder *decoder) {
    Instruction *instruction = &decoder->instruction;
    expect_one_of(decoder, "async");
    bool bulk = take(decoder, "bulk");
    if (bulk) require_architecture(decoder, 90);
    instruction->variant = bulk;
    if (take(decoder, "commit_group")) {
        instruction->run = run_commit;
    } else if (take(decoder, "wait_group")) {
        if (bulk) take(decoder, "read");
        instruction->count = take_pending_groups(decoder);
        instruction->run = run_wait_group;
    } else if (bulk) {
        decode_bulk(decoder);
    } else if (take(decoder, "wait_all")) {
        instruction->run = run_commit;
        finish_instruction(decoder);
        instruction->run = run_wait_group;
    } else if (take(decoder, "mbarrier")) {
        expect_one_of(decoder, "arrive");
        expect_one_of(decoder, "b64");
        instruction->variant = take(decoder, "noinc");
        instruction->space = take_space(decoder);
        instruction->displacement = next_address(decoder);
        instruction->run = run_copy_arrive;
    } else {
        decode_small_copy(decoder);
    }
}

const Opcode copy_opcodes[] = {{"cp", decode_cp, 80}, {0}};
