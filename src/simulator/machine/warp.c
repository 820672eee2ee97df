// Runs a warp for one turn.
//
// Lanes that branch apart become separate paths, and paths that meet at an instruction merge. The path that
// is earliest in the program runs first, which reconverges structured code. A path that blocks or spins sits
// out the rest of the turn, so lanes may wait for each other as they can on the hardware.
#include "simulator/machine/machine.h"

#include <immintrin.h>
#include <limits.h>

typedef struct Turn {
    Warp *warp;
    LaneMask resting; // lanes whose turn is over
    int loops_left;
} Turn;

void fault(const Warp *warp, const Instruction *instruction, int lane, const char *format, ...) {
    const Launch *launch = warp->launch;
    va_list arguments;
    va_start(arguments, format);
    const char *cause = context_vformat(launch->context, format, arguments);
    va_end(arguments);
    report_fatal(launch->context, NO_LOCATION, "kernel %s, PTX line %d `%.*s`, block %u, %s %d: %s",
                 launch->function->name, instruction->line, instruction_text_length(instruction),
                 instruction->text, warp->block->index[0], lane < 0 ? "warp" : "thread",
                 lane < 0 ? warp->index : warp->index * launch->device->warp_size + lane, cause);
}

LaneMask true_lanes(const Warp *warp, Operand predicate) {
    const float *signs = operand_data(warp, predicate);
    LaneMask lanes = 0;
    for (int i = 0; i < LANES; i += 8) lanes |= (LaneMask)_mm256_movemask_ps(_mm256_loadu_ps(signs + i)) << i;
    return predicate.negated ? ~lanes : lanes;
}

Step do_nothing(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    (void)warp, (void)instruction, (void)lanes;
    return STEP_NEXT;
}

static void reset_queue(GroupQueue *queue) {
    if (queue->agent) *queue = (GroupQueue){.group_ends = queue->group_ends};
}

uint32_t queue_issue(GroupQueue *queue, LaneMask lanes) {
    queue->issued++;
    FOR_EACH_LANE(lane, lanes) queue->last_issued[lane] = queue->issued;
    return queue->issued;
}

void queue_commit(Warp *warp, GroupQueue *queue, LaneMask lanes) {
    need_agent(warp->block->cluster, &queue->agent);
    if (!queue->group_ends)
        queue->group_ends = context_alloc(warp->launch->context, LANES * sizeof *queue->group_ends);
    FOR_EACH_LANE(lane, lanes)
    queue->group_ends[lane][queue->commits[lane]++ % GROUP_DEPTH] = queue->last_issued[lane];
}

uint32_t queue_wait(Warp *warp, GroupQueue *queue, LaneMask lanes, int pending) {
    uint32_t last = 0;
    FOR_EACH_LANE(lane, lanes) {
        if (queue->commits[lane] <= (uint32_t)pending) continue;
        uint32_t end = queue->group_ends[lane][(queue->commits[lane] - (uint32_t)pending - 1) % GROUP_DEPTH];
        if (end > last) last = end;
    }
    if (last > warp->clock[queue->agent].seen) warp->clock[queue->agent].seen = last;
    return last;
}

void start_warp(Warp *warp) {
    const Launch *launch = warp->launch;
    const Function *function = launch->function;
    int warp_size = launch->device->warp_size, threads = launch->threads - warp->index * warp_size;
    warp->live = low_bits(threads < warp_size ? threads : warp_size);
    warp->paths[0] = (Path){0, warp->live};
    warp->path_count = 1;
    fill_with_poison(warp->banks[BANK_REGISTERS], (size_t)function->register_bytes);
    fill_with_poison(warp->local, (size_t)function->local_bytes * LANES);
    memset(warp->tags, 0, sizeof(RegisterTag) * (size_t)(function->register_bytes / SLOT_BYTES));
    warp->agent = 0;
    warp->clock = NULL;
    need_agent(warp->block->cluster, &warp->agent);
    need_clock(warp->block->cluster, &warp->clock);
    tick(warp);
    warp->cluster_arrivals = warp->wgmmas_done = 0;
    warp->registers = 0;
    warp->wgmma_fenced = false;
    reset_queue(&warp->copies);
    reset_queue(&warp->bulk_stores);
    reset_queue(&warp->wgmmas);
}

// A path that gains lanes may be able to go on, so it wakes.
static void add_path(Turn *turn, int next, LaneMask lanes) {
    Warp *warp = turn->warp;
    if (!lanes) return;
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        if (path->next != next) continue;
        path->lanes |= lanes;
        turn->resting &= ~path->lanes;
        return;
    }
    warp->paths[warp->path_count++] = (Path){next, lanes};
}

static void rest(Turn *turn, int next, LaneMask lanes) {
    add_path(turn, next, lanes);
    turn->resting |= lanes;
}

static bool take_earliest_path(Turn *turn, Path *taken) {
    Warp *warp = turn->warp;
    Path *earliest = NULL;
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
        if (!(path->lanes & turn->resting) && (!earliest || path->next < earliest->next)) earliest = path;
    if (!earliest) return false;
    *taken = *earliest;
    *earliest = warp->paths[--warp->path_count];
    return true;
}

static int next_meeting(const Warp *warp, int after) {
    int meeting = INT_MAX;
    for (const Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
        if (path->next > after && path->next < meeting) meeting = path->next;
    return meeting;
}

static void exit_lanes(Turn *turn, LaneMask lanes) {
    Warp *warp = turn->warp;
    warp->live &= ~lanes;
    turn->resting = 0;
    if (warp->live) return;
    note_progress(warp->launch);
    finish_delayed_stores(warp, UINT32_MAX);
    warp->block->cluster->live_warps--;
    if (--warp->block->live_warps == 0) check_block_exit(warp->block);
    release_barriers_after_exit(warp);
}

static void branch(Turn *turn, int at, int target, LaneMask staying, LaneMask leaving) {
    add_path(turn, at + 1, staying);
    Launch *launch = turn->warp->launch;
    launch->futile_loops += target <= at;
    if (target > at || turn->loops_left-- > 0) {
        add_path(turn, target, leaving);
        return;
    }
    launch->idle_rounds = 0;
    rest(turn, target, leaving);
}

static bool has_converged(const Warp *warp, const Instruction *instruction, LaneMask present,
                          LaneMask lanes) {
    if (instruction->control == CONTROL_WARP) return present == warp->live;
    LaneMask members = 0;
    FOR_EACH_LANE(lane, lanes) {
        LaneMask mask = read_lane(warp, instruction->operands[instruction->operand_count - 1], lane);
        if (!(mask >> lane & 1))
            fault(warp, instruction, (int)lane, "the thread is not in its own member mask");
        members |= mask;
    }
    return (members & warp->live & ~present) == 0;
}

// Runs the path until it stops or meets another, and files what is left of it.
static void run_path(Turn *turn, Path path) {
    Warp *warp = turn->warp;
    const Instruction *instructions = warp->launch->function->instructions.items;
    int meeting = next_meeting(warp, path.next);
    for (int at = path.next; at != meeting; at++) {
        const Instruction *instruction = &instructions[at];
        LaneMask lanes =
            instruction->guarded ? path.lanes & true_lanes(warp, instruction->guard) : path.lanes;
        if (!lanes) continue;
        if (instruction->control == CONTROL_BRANCH) {
            warp->launch->steps++;
            branch(turn, at, instruction->target, path.lanes & ~lanes, lanes);
            return;
        }
        if (instruction->control == CONTROL_EXIT) {
            warp->launch->steps++;
            add_path(turn, at + 1, path.lanes & ~lanes);
            exit_lanes(turn, lanes);
            return;
        }
        Step step = STEP_BLOCKED;
        if (instruction->control == CONTROL_NONE || has_converged(warp, instruction, path.lanes, lanes)) {
            if (instruction->control != CONTROL_NONE) tick(warp);
            if (instruction->flags & FLAG_WATCHED) check_wgmma_registers(warp, instruction);
            step = instruction->run(warp, instruction, lanes);
        }
        if (step == STEP_NEXT) continue;
        warp->launch->steps += step == STEP_YIELD || at != path.next;
        rest(turn, at + (step == STEP_YIELD), path.lanes);
        return;
    }
    warp->launch->steps++;
    add_path(turn, meeting, path.lanes);
}

void run_warp(Warp *warp) {
    Turn turn = {warp, .loops_left = warp->block->cluster->loops_per_turn};
    for (Path path; take_earliest_path(&turn, &path);) run_path(&turn, path);
}
