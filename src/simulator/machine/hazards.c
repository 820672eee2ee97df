// A shadow has a cell for each 16-byte line. A narrower access splits the line into as many pieces as it
// needs, and a write to the whole line joins them again.
//
// A block's shadow of global memory is a small cache, so it forgets old accesses but never invents a race.
#include "simulator/machine/machine.h"

enum {
    LINE_SHIFT = 4,
    LINE_BYTES = 1 << LINE_SHIFT,
    READERS = 4,
    SEVERAL_LANES = 0xFF,
    MBARRIER_AGENTS = 128,
    GLOBAL_LINE_BITS = 13
};

typedef struct Cell {
    Stamp write;
    Stamp reads[READERS];   // unordered among themselves; past this many, some are forgotten
    uint32_t equal_writers; // a bit for each warp, if several threads raced to write the same bytes
} Cell;

typedef struct Line {
    uint64_t number;     // its address over 16
    uint32_t generation; // the shadow's, or the line is empty
    int split;           // log2 of its number of pieces
    Cell whole, *pieces;
} Line;

// Where an access is: an offset in shared memory, or a global address.
typedef struct Site {
    uint64_t address;
    bool is_global;
} Site;

void reset_agents(Cluster *cluster) {
    Agents *agents = &cluster->agents;
    const Launch *launch = cluster->launch;
    for (int i = 0; i < agents->clocks_used; i++)
        memset(agents->clocks.items[i], 0, sizeof(Clock) * (size_t)agents->count);
    agents->clocks_used = 0;
    agents->count = 1;
    agents->capacity = (int)launch->shape.cluster * (4 * launch->warps + MBARRIER_AGENTS);
}

Agent need_agent(Cluster *cluster, Agent *agent) {
    if (*agent) return *agent;
    if (cluster->agents.count == cluster->agents.capacity)
        report_fatal(cluster->launch->context, NO_LOCATION, "kernel %s has too many mbarriers to simulate",
                     cluster->launch->function->name);
    return *agent = (Agent)cluster->agents.count++;
}

Clock *need_clock(Cluster *cluster, Clock **clock) {
    if (*clock) return *clock;
    Agents *agents = &cluster->agents;
    Context *context = cluster->launch->context;
    if (agents->clocks_used == agents->clocks.count)
        PUSH(context, agents->clocks, NEW_ARRAY(context, Clock, agents->capacity));
    return *clock = agents->clocks.items[agents->clocks_used++];
}

void reset_shadow(Block *block) {
    const Launch *launch = block->cluster->launch;
    Shadow *shadow = &block->shadow;
    size_t agents = (size_t)block->cluster->agents.capacity;
    shadow->strong = NULL;
    shadow->generation++;
    if (launch->tracks_global && !shadow->global_lines)
        shadow->global_lines = NEW_ARRAY(launch->context, Line, 1 << GLOBAL_LINE_BITS);
    if (!launch->tracks_shared) return;
    if (!shadow->shared_lines) {
        shadow->shared_lines = NEW_ARRAY(launch->context, Line, launch->shared_end / LINE_BYTES + 1);
        shadow->visits = NEW_ARRAY(launch->context, Stamp, agents);
    }
    memset(shadow->visits, 0, agents * sizeof(Stamp));
}

void join_clocks(const Cluster *cluster, Clock *into, const Clock *from) {
    for (int i = 0, count = cluster->agents.count; i < count; i++) {
        into[i].seen = from[i].seen > into[i].seen ? from[i].seen : into[i].seen;
        into[i].fenced = from[i].fenced > into[i].fenced ? from[i].fenced : into[i].fenced;
    }
}

void tick(Warp *warp) { warp->clock[warp->agent].seen++; }

void release_into(Warp *warp, Clock **clock) {
    join_clocks(warp->block->cluster, need_clock(warp->block->cluster, clock), warp->clock);
    tick(warp);
}

void acquire_from(Warp *warp, const Clock *clock) {
    if (clock) join_clocks(warp->block->cluster, warp->clock, clock);
}

void fence_async_proxy(Warp *warp) {
    for (int i = 0; i < warp->block->cluster->agents.count; i++) warp->clock[i].fenced = warp->clock[i].seen;
    tick(warp);
}

Access async_access(Warp *warp, const Instruction *instruction, AccessKind kind, Agent agent, uint32_t time) {
    uint32_t index = (uint32_t)(instruction - warp->launch->function->instructions.items);
    return (Access){warp, warp->clock, {time, index, agent, SEVERAL_LANES, (uint8_t)kind}};
}

Access warp_access(Warp *warp, const Instruction *instruction, AccessKind kind) {
    return async_access(warp, instruction, kind, warp->agent, warp->clock[warp->agent].seen);
}

static bool is_write(Stamp stamp) { return stamp.kind >= ACCESS_WRITE; }
static bool is_strong(Stamp stamp) {
    return stamp.kind == ACCESS_STRONG_READ || stamp.kind == ACCESS_STRONG_WRITE;
}

// Lanes of one warp are ordered only once the warp has converged, which advances its time.
static inline bool happens_before(Stamp earlier, const Access *access) {
    if (earlier.agent == access->stamp.agent && earlier.time == access->stamp.time)
        return earlier.lane == access->stamp.lane && earlier.lane != SEVERAL_LANES;
    return earlier.time <= access->clock[earlier.agent].seen;
}

static const char *describe_agent(const Cluster *cluster, Stamp stamp) {
    const Launch *launch = cluster->launch;
    for (uint32_t rank = 0; rank < launch->shape.cluster; rank++) {
        const Block *block = &cluster->blocks[rank];
        for (const Warp *warp = block->warps; warp < block->warps + launch->warps; warp++) {
            if (warp->agent != stamp.agent) continue;
            if (stamp.lane == SEVERAL_LANES)
                return context_format(launch->context, "warp %d of block %u", warp->index, block->index[0]);
            return context_format(launch->context, "thread %d of block %u",
                                  warp->index * launch->device->warp_size + stamp.lane, block->index[0]);
        }
    }
    return "an asynchronous operation";
}

static const char *describe_access(const Cluster *cluster, Stamp stamp) {
    const Instruction *instruction = &cluster->launch->function->instructions.items[stamp.instruction];
    return context_format(cluster->launch->context, "the %s by %s at PTX line %d `%.*s`",
                          is_write(stamp) ? "write" : "read", describe_agent(cluster, stamp),
                          instruction->line, instruction_text_length(instruction), instruction->text);
}

static _Noreturn void report_race(const Access *access, Site site, Stamp earlier, const char *lack) {
    const Warp *warp = access->warp;
    fault(warp, &warp->launch->function->instructions.items[access->stamp.instruction],
          access->stamp.lane == SEVERAL_LANES ? -1 : access->stamp.lane,
          "race on %s memory: no %s orders this %s after %s",
          site.is_global ? "global"
                         : context_format(warp->launch->context, "byte %u of shared",
                                          (unsigned)site.address - SHARED_START),
          lack, is_write(access->stamp) ? "write" : "read", describe_access(warp->block->cluster, earlier));
}

static void check_read(const Access *access, Cell *cell, Site site) {
    Stamp write = cell->write, stamp = access->stamp;
    if (!happens_before(write, access) && !(is_strong(write) && is_strong(stamp)) &&
        !(cell->equal_writers >> access->warp->index & 1))
        report_race(access, site, write, "barrier or wait");
    if (stamp.kind == ACCESS_PROXY_READ && write.kind != ACCESS_ASYNC_WRITE &&
        write.time > access->clock[write.agent].fenced)
        report_race(access, site, write, "fence.proxy.async");
    Stamp *slot = &cell->reads[stamp.agent % READERS];
    for (Stamp *read = cell->reads; read < cell->reads + READERS; read++) {
        if (read->agent == stamp.agent) {
            if (read->time == stamp.time && read->lane != stamp.lane) stamp.lane = SEVERAL_LANES;
            slot = read;
            break;
        }
        if (read->time <= access->clock[read->agent].seen) slot = read;
    }
    *slot = stamp;
}

static void check_write(const Access *access, Cell *cell, Site site, bool changes_nothing) {
    Stamp write = cell->write, stamp = access->stamp;
    bool both_strong = is_strong(write) && is_strong(stamp);
    if (!happens_before(write, access) && !both_strong) {
        if (!changes_nothing || (write.kind != stamp.kind && !site.is_global))
            report_race(access, site, write, "barrier or wait");
        // Agents are numbered as the warps are, so the difference between them finds the other warp.
        int other = access->warp->index + write.agent - stamp.agent;
        cell->equal_writers |= 1U << access->warp->index;
        if (stamp.kind == ACCESS_WRITE && other >= 0 && other < MAX_WARPS) cell->equal_writers |= 1U << other;
        cell->write = stamp;
        return;
    }
    for (const Stamp *read = cell->reads; read < cell->reads + READERS; read++)
        if (!happens_before(*read, access) && !(is_strong(*read) && is_strong(stamp)))
            report_race(access, site, *read, "barrier or wait");
    *cell = (Cell){.write = stamp};
}

static Cell *split_line(Context *context, Line *line, int split) {
    const Cell *old = line->split ? line->pieces : &line->whole;
    if (split <= line->split) return (Cell *)old;
    if (!line->pieces) line->pieces = NEW_ARRAY(context, Cell, LINE_BYTES);
    for (int i = (1 << split) - 1; i >= 0; i--) line->pieces[i] = old[i >> (split - line->split)];
    line->split = split;
    return line->pieces;
}

static void check_in_line(const Access *access, Shadow *shadow, Site site, uint32_t size,
                          bool changes_nothing) {
    uint64_t number = site.address >> LINE_SHIFT;
    Line *line = site.is_global
                     ? &shadow->global_lines[number * 0x9E3779B97F4A7C15ULL >> (64 - GLOBAL_LINE_BITS)]
                     : &shadow->shared_lines[number];
    if (line->generation != shadow->generation || line->number != number)
        *line = (Line){number, shadow->generation, .pieces = line->pieces};
    Cell *cells = split_line(access->warp->launch->context, line, LINE_SHIFT - __builtin_ctz(size));
    int shift = LINE_SHIFT - line->split;
    Cell *first = cells + (site.address % LINE_BYTES >> shift), *end = first + (size >> shift);
    if (!is_write(access->stamp)) {
        for (Cell *cell = first; cell < end; cell++) check_read(access, cell, site);
        return;
    }
    for (Cell *cell = first; cell < end; cell++) check_write(access, cell, site, changes_nothing);
    if (size == LINE_BYTES && line->split) {
        line->whole = *first;
        line->split = 0;
    }
}

void check_access(const Access *access, Block *block, uint32_t offset, uint32_t size, const void *incoming) {
    if (!access->warp->launch->tracks_shared) return;
    if (block != access->warp->block) note_visit(access, block);
    bool changes_nothing = incoming && memcmp(incoming, block->shared + offset, size) == 0;
    check_in_line(access, &block->shadow, (Site){offset, false}, size, changes_nothing);
}

// The language lets a scatter write one element twice, so writes never conflict with each other here.
void check_global_access(const Access *access, const uint8_t *bytes, uint32_t size) {
    check_in_line(access, &access->warp->block->shadow, (Site){(uintptr_t)bytes, true}, size, true);
}

void note_visit(const Access *access, Block *block) {
    if (access->warp->launch->tracks_shared) block->shadow.visits[access->stamp.agent] = access->stamp;
}

void check_block_exit(Block *block) {
    const Cluster *cluster = block->cluster;
    const Launch *launch = cluster->launch;
    if (!launch->tracks_shared) return;
    for (int agent = 1; agent < cluster->agents.count; agent++) {
        Stamp visit = block->shadow.visits[agent];
        bool seen = visit.time == 0;
        for (int i = 0; i < launch->warps && !seen; i++)
            seen = block->warps[i].clock[agent].seen >= visit.time;
        if (!seen)
            report_fatal(launch->context, NO_LOCATION,
                         "kernel %s: block %u exits without waiting for %s, which uses its shared memory",
                         launch->function->name, block->index[0], describe_access(cluster, visit));
    }
}
