// The scheduler. It keeps two clusters resident, and gives each of their warps a turn in every round. More
// start only when those keep polling global memory, up to what the device could hold, so that waits between
// blocks end exactly when they could on the hardware.
//
// Each cluster draws its order of warps, the length of its turns and the timing of its stores from the seed.
#include "simulator/machine/machine.h"
#include "support/integers.h"

enum {
    USUAL_RESIDENTS = 2,
    POLLS_BEFORE_ADMITTING = 64, // for each resident cluster
    FUTILE_POLL_LIMIT = 1 << 20,
    FUTILE_LOOP_LIMIT = 1 << 25,
    IDLE_ROUND_LIMIT = 1 << 10,
    THREADS_PER_MULTIPROCESSOR = 2048,
    BLOCKS_PER_MULTIPROCESSOR = 32,
    LISTED_WAITS = 8,
};

typedef struct Scheduler {
    Launch *launch;
    VEC(Cluster *) clusters; // the resident ones, and then those free for reuse
    int resident, capacity;
    uint64_t started, total;
    bool swaps_pairs;
} Scheduler;

static uint32_t draw(Launch *launch, uint32_t limit) {
    launch->random = launch->random * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)((launch->random >> 32) * limit >> 32);
}

int blocks_per_multiprocessor(const Device *device, const Function *function, int threads,
                              int dynamic_shared_bytes) {
    int64_t shared = (int64_t)function->static_shared_bytes + dynamic_shared_bytes + SHARED_START;
    int64_t by_threads = THREADS_PER_MULTIPROCESSOR / round_up(max_i64(threads, 1), device->warp_size);
    return (int)min_i64(min_i64(by_threads, device->shared_per_multiprocessor / shared),
                        BLOCKS_PER_MULTIPROCESSOR);
}

static uint8_t *allocate_lanes(Context *context, int size) {
    uint8_t *bytes = context_alloc(context, (size_t)size + 64);
    return bytes + (-(uintptr_t)bytes & 63);
}

static Cluster *create_cluster(Launch *launch) {
    Context *context = launch->context;
    const Function *function = launch->function;
    Cluster *cluster = NEW(context, Cluster);
    *cluster = (Cluster){launch, .blocks = NEW_ARRAY(context, Block, launch->shape.cluster)};
    for (int rank = 0; rank < (int)launch->shape.cluster; rank++) {
        Block *block = &cluster->blocks[rank];
        *block = (Block){cluster, .rank = rank, .warps = NEW_ARRAY(context, Warp, launch->warps),
                         .shared = context_alloc(context, launch->shared_end)};
        for (int i = 0; i < launch->warps; i++)
            block->warps[i] = (Warp){
                .banks = {allocate_lanes(context, function->register_bytes), (uint8_t *)function->constants},
                .block = block,
                .launch = launch,
                .index = i,
                .local = context_alloc(context, (size_t)function->local_bytes * LANES),
                .tags = NEW_ARRAY(context, RegisterTag, function->register_bytes / SLOT_BYTES)};
    }
    return cluster;
}

static void start_block(Block *block, uint64_t number) {
    const Launch *launch = block->cluster->launch;
    for (int axis = 0; axis < 3; axis++) {
        block->index[axis] = (uint32_t)(number % launch->shape.grid[axis]);
        number /= launch->shape.grid[axis];
    }
    block->live_warps = launch->warps;
    block->mbarriers.count = block->spare_registers = 0;
    memset(block->barriers, 0, sizeof block->barriers);
    memset(block->warpgroups, 0, sizeof block->warpgroups);
    fill_with_poison(block->shared + SHARED_START, launch->shared_end - SHARED_START);
    reset_shadow(block);
    for (int i = 0; i < launch->warps; i++) start_warp(&block->warps[i]);
}

static void start_cluster(Scheduler *scheduler) {
    Launch *launch = scheduler->launch;
    if (scheduler->resident == scheduler->clusters.count)
        PUSH(launch->context, scheduler->clusters, create_cluster(launch));
    Cluster *cluster = scheduler->clusters.items[scheduler->resident++];
    uint64_t number = scheduler->started++;
    if (scheduler->swaps_pairs && (number ^ 1) < scheduler->total) number ^= 1;
    *cluster = (Cluster){launch, cluster->blocks, launch->warps * (int)launch->shape.cluster,
                         .agents = cluster->agents};
    cluster->order = (WarpOrder)draw(launch, ORDER_COUNT);
    cluster->loops_per_turn = draw(launch, 2) ? 256 : 3;
    cluster->delays_stores = draw(launch, 2);
    reset_agents(cluster);
    for (uint32_t rank = 0; rank < launch->shape.cluster; rank++)
        start_block(&cluster->blocks[rank], number * launch->shape.cluster + rank);
    launch->global_polls = 0;
}

static void admit_clusters(Scheduler *scheduler) {
    int64_t wanted = USUAL_RESIDENTS;
    if (scheduler->launch->global_polls > (uint64_t)scheduler->resident * POLLS_BEFORE_ADMITTING)
        wanted = 2 * (int64_t)scheduler->resident;
    while (scheduler->resident < min_i64(wanted, scheduler->capacity) &&
           scheduler->started < scheduler->total)
        start_cluster(scheduler);
}

static void run_cluster_once(Cluster *cluster) {
    Launch *launch = cluster->launch;
    int count = launch->warps * (int)launch->shape.cluster;
    uint16_t order[MAX_WARPS * 16];
    for (int i = 0; i < count; i++) {
        int other = cluster->order == ORDER_RANDOM ? (int)draw(launch, (uint32_t)i + 1) : i;
        if (other != i) order[i] = order[other];
        order[other] = (uint16_t)(cluster->order == ORDER_BACKWARD ? count - 1 - i : i);
    }
    for (int i = 0; i < count; i++) {
        Warp *warp = &cluster->blocks[order[i] / launch->warps].warps[order[i] % launch->warps];
        if (warp->live) run_warp(warp);
    }
}

// A path that spins rests just after its poll, which says more than the branch that follows.
static const Instruction *waiting_instruction(const Warp *warp, const Path *path) {
    const Instruction *next = &warp->launch->function->instructions.items[path->next];
    return path->next > 0 && next[-1].flags & FLAG_STRONG ? next - 1 : next;
}

static void describe_waits(Text *text, const Block *block, const Instruction **last, int *listed) {
    for (const Warp *warp = block->warps; warp < block->warps + block->cluster->launch->warps; warp++) {
        for (const Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
            const Instruction *instruction = waiting_instruction(warp, path);
            if (instruction == *last || (*listed)++ >= LISTED_WAITS) continue;
            *last = instruction;
            text_printf(text, "\n  block %u, thread %d at PTX line %d `%.*s`", block->index[0],
                        warp->index * warp->launch->device->warp_size + first_lane(path->lanes),
                        instruction->line, instruction_text_length(instruction), instruction->text);
        }
    }
}

static _Noreturn void report_deadlock(const Scheduler *scheduler) {
    const Launch *launch = scheduler->launch;
    Text text = {.context = launch->context};
    const Instruction *last = NULL;
    int listed = 0;
    for (int i = 0; i < scheduler->resident; i++)
        for (uint32_t rank = 0; rank < launch->shape.cluster; rank++)
            describe_waits(&text, &scheduler->clusters.items[i]->blocks[rank], &last, &listed);
    report_fatal(launch->context, NO_LOCATION,
                 "kernel %s: deadlock, or a loop with no end. The first to wait at each place:%s",
                 launch->function->name, text_string(&text));
}

static void run_round(Scheduler *scheduler) {
    Launch *launch = scheduler->launch;
    Cluster **clusters = scheduler->clusters.items;
    uint64_t steps = launch->steps;
    for (int i = 0; i < scheduler->resident; i++) {
        Cluster *cluster = clusters[i];
        run_cluster_once(cluster);
        if (cluster->live_warps) continue;
        clusters[i--] = clusters[--scheduler->resident];
        clusters[scheduler->resident] = cluster;
        launch->futile_polls = launch->global_polls = 0;
    }
    if (launch->steps == steps || launch->futile_polls > FUTILE_POLL_LIMIT ||
        launch->futile_loops > FUTILE_LOOP_LIMIT || ++launch->idle_rounds > IDLE_ROUND_LIMIT)
        report_deadlock(scheduler);
}

void run_kernel(Context *context, Device *device, const Function *function, const LaunchShape *shape,
                const uint8_t *parameters) {
    Launch launch = {context,
                     device,
                     function,
                     *shape,
                     context_copy(context, parameters, (size_t)function->parameter_bytes),
                     .threads = (int)(shape->block[0] * shape->block[1] * shape->block[2]),
                     .random = (device->seed << 32 | device->launches++) * 0x9E3779B97F4A7C15ULL};
    launch.warps = (int)ceil_div(launch.threads, device->warp_size);
    launch.shared_end = shape->dynamic_shared_bytes
                            ? (uint32_t)function->dynamic_shared_start + shape->dynamic_shared_bytes
                            : (uint32_t)(SHARED_START + function->static_shared_bytes);
    launch.tracks_shared = device->check_hazards && launch.shared_end > SHARED_START;
    launch.tracks_global = device->check_hazards && function->reads_writable_memory;
    int blocks = device->multiprocessors * blocks_per_multiprocessor(device, function, launch.threads,
                                                                     (int)shape->dynamic_shared_bytes);
    Scheduler scheduler = {&launch, .capacity = (int)max_i64(blocks / (int)shape->cluster, 1),
                           .total =
                               (uint64_t)shape->grid[0] * shape->grid[1] * shape->grid[2] / shape->cluster};
    scheduler.swaps_pairs = scheduler.capacity > 1 && draw(&launch, 2);
    for (admit_clusters(&scheduler); scheduler.resident; admit_clusters(&scheduler)) run_round(&scheduler);
}
