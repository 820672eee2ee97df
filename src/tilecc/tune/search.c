// A best-first search from the compiler's own choice.
//
// Each move has a forecast: the factor by which it changes the time. That is the cost model's until the move
// has been timed once, and then the one that was measured. The next candidate is the leader and move with the
// least product, unless the cost model rules it out. Every `tune` constant is tried before anything else.
//
// Each round, every worker compiles and checks one neighbour of the leaders, and then they are timed one at a
// time. Those timings only steer. The result comes from a final in one process, where the leaders and the
// default take turns, and a candidate must beat the default in nearly every turn.
#include "tilecc/tune/search.h"

#include "support/integers.h"

#include <errno.h>
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_WORKERS = 8, LEADERS = WORKER_SLOTS - 1, LEAST_TURNS = 5, MOST_TURNS = 15 };
static const double DEFAULT_BUDGET = 20, SAMPLE_SECONDS = 0.03, LEAST_GAIN = 0.01;
static const double WORKER_BYTES = 4e9; // of tensors, in all workers together
// A candidate is given up when it takes this many times as long as the default, and some seconds more.
static const double PATIENCE = 4, GRACE_SECONDS = 2;

// A move that the cost model says is this much slower is not compiled.
static const double HOPELESS = 1.5;

// A move that gave no clear gain waits behind those that are untried and look no worse than this.
static const double CLEAR_GAIN = 0.97, SECOND_TRY = 1.25;

typedef struct Forecast {
    double factor;
    bool is_urgent;
} Forecast;

typedef struct Lineage {
    int parent, move; // -1 for a candidate that no move made
    bool *moves_taken;
} Lineage;

typedef struct State {
    Search *search;
    Context *context;
    Space space;
    VEC(Candidate) candidates; // the default comes first
    VEC(Lineage) lineages;     // of each candidate
    Forecast *forecasts;       // of each move
    int worker_count;
    Worker workers[MOST_WORKERS];
    double prepare_seconds, timing_seconds; // what the default took
    double deadline;
} State;

static void stop_workers(State *state) {
    for (int i = 0; i < MOST_WORKERS; i++) worker_stop(&state->workers[i]);
}

static void release(void *data) {
    State *state = data;
    stop_workers(state);
    close(state->workers[0].file);
}

static Reply ask(Worker *worker, Order order, double seconds) {
    worker_send(worker, &order);
    return worker_await(worker, seconds_now() + seconds);
}

static double patience_for(double seconds) { return PATIENCE * seconds + GRACE_SECONDS; }

static Reply time_in(const State *state, Worker *worker, int slot) {
    return ask(worker, (Order){TASK_TIME, slot, .seconds = SAMPLE_SECONDS},
               patience_for(state->timing_seconds));
}

static void record(State *state, Candidate *candidate, const Reply *reply) {
    Search *search = state->search;
    candidate->seconds = reply->seconds;
    search->tried++;
    search->failed += reply->outcome != OUTCOME_DONE;
    if (reply->seconds && (!search->best_seconds || reply->seconds < search->best_seconds))
        search->best_seconds = reply->seconds;
    const Lineage *lineage = &state->lineages.items[candidate - state->candidates.items];
    if (lineage->move >= 0) {
        double factor =
            reply->seconds ? reply->seconds / state->candidates.items[lineage->parent].seconds : HOPELESS;
        state->forecasts[lineage->move].factor = factor < CLEAR_GAIN ? factor : factor * SECOND_TRY;
    }
    Tuning tuning = choice_tuning(state->context, &state->space, &candidate->choice);
    if (search->observe)
        search->observe(search, tuning_choice_text(state->context, &tuning), candidate->estimate, reply);
}

static bool measure_default(State *state) {
    Search *search = state->search;
    Worker *worker = state->workers;
    double limit = patience_for(fmax(search->budget, DEFAULT_BUDGET)), start = seconds_now();
    Reply reply = ask(worker, (Order){.task = TASK_PREPARE}, limit);
    state->prepare_seconds = seconds_now() - start;
    if (reply.outcome == OUTCOME_DONE) reply = ask(worker, (Order){.task = TASK_REFERENCE}, limit);
    start = seconds_now();
    if (reply.outcome == OUTCOME_DONE)
        reply = ask(worker, (Order){TASK_TIME, .seconds = SAMPLE_SECONDS}, limit);
    state->timing_seconds = seconds_now() - start;
    worker_stop(worker);
    if (reply.outcome != OUTCOME_DONE) {
        report(state->context, SEVERITY_ERROR, search->trial->test.location,
               "`%s` fails before any tuning: %s", search->trial->signature->name, reply.message);
        return false;
    }
    search->default_seconds = reply.seconds;
    record(state, state->candidates.items, &reply);
    expect_reference(search->trial, worker->file);
    return true;
}

static int count_workers(const Trial *trial) {
    cpu_set_t cores;
    int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    double bytes = 1;
    FOR_EACH(expected, trial->expected) bytes += (double)host_tensor_bytes(&expected->result.tensor);
    FOR_EACH(argument, trial->arguments) {
        HostTensor tensor = binding_tensor(argument);
        if (argument->kind == BINDING_TENSOR) bytes += (double)host_tensor_bytes(&tensor);
    }
    return (int)clamp_i64((int64_t)(WORKER_BYTES / bytes), 1, min_i64(count, MOST_WORKERS));
}

// The places of the fastest candidates from `first` on, fastest first. Gives how many there are.
static int find_leaders(const State *state, int first, int leaders[LEADERS]) {
    const Candidate *all = state->candidates.items;
    int count = 0;
    for (int i = first; i < state->candidates.count; i++) {
        if (!all[i].seconds) continue;
        int place = count < LEADERS ? count++ : LEADERS;
        for (; place > 0 && all[leaders[place - 1]].seconds > all[i].seconds; place--)
            if (place < LEADERS) leaders[place] = leaders[place - 1];
        if (place < LEADERS) leaders[place] = i;
    }
    return count;
}

static bool is_known(const State *state, const Candidate *candidate) {
    FOR_EACH(known, state->candidates)
        if (same_candidate(known, candidate)) return true;
    return false;
}

static void add_candidate(State *state, const Candidate *candidate, int parent, int move) {
    PUSH(state->context, state->candidates, *candidate);
    PUSH(state->context, state->lineages,
         (Lineage){parent, move, NEW_ARRAY(state->context, bool, state->space.moves.count + 1)});
}

// It takes at most a quarter of the time that is left.
static void forecast_moves(State *state) {
    const Candidate *start = state->candidates.items;
    double end = seconds_now() + (state->deadline - seconds_now()) / 4;
    state->forecasts = NEW_ARRAY(state->context, Forecast, state->space.moves.count + 1);
    for (int move = 0; move < state->space.moves.count; move++) {
        Candidate neighbour;
        bool is_priced = seconds_now() < end && space_neighbour(&state->space, start, move, &neighbour);
        state->forecasts[move] = (Forecast){is_priced ? neighbour.estimate / start->estimate : 1,
                                            move_sets_constant(&state->space, move)};
    }
}

// False if the leaders have no move left.
static bool pick_move(const State *state, int *parent, int *move) {
    int leaders[LEADERS], count = find_leaders(state, 0, leaders);
    double least = INFINITY;
    bool is_urgent = false;
    for (int i = 0; i < count; i++)
        for (int each = 0; each < state->space.moves.count; each++) {
            const Forecast *forecast = &state->forecasts[each];
            double seconds = state->candidates.items[leaders[i]].seconds * forecast->factor;
            if (state->lineages.items[leaders[i]].moves_taken[each] ||
                (forecast->is_urgent == is_urgent ? seconds >= least : is_urgent))
                continue;
            least = seconds;
            is_urgent = forecast->is_urgent;
            *parent = leaders[i];
            *move = each;
        }
    return least < INFINITY;
}

static bool propose(State *state) {
    int parent = 0, move = 0;
    while (seconds_now() < state->deadline && pick_move(state, &parent, &move)) {
        const Candidate *leader = &state->candidates.items[parent];
        Candidate neighbour;
        state->lineages.items[parent].moves_taken[move] = true;
        state->forecasts[move].is_urgent = false;
        if (!space_neighbour(&state->space, leader, move, &neighbour) || is_known(state, &neighbour))
            continue;
        if (neighbour.estimate > HOPELESS * leader->estimate && !move_sets_constant(&state->space, move)) {
            state->search->pruned++;
            continue;
        }
        add_candidate(state, &neighbour, parent, move);
        return true;
    }
    return false;
}

// Tries the candidates from `first` on. One that the budget cuts short counts as never tried.
static void run_round(State *state, int first) {
    Candidate *batch = state->candidates.items + first;
    int count = state->candidates.count - first;
    Reply replies[MOST_WORKERS];
    for (int i = 0; i < count; i++)
        worker_send(&state->workers[i], &(Order){TASK_PREPARE, .choice = batch[i].choice});
    double limit = seconds_now() + patience_for(state->prepare_seconds);
    for (int i = 0; i < count; i++)
        replies[i] = worker_await(&state->workers[i], fmin(limit, state->deadline));
    for (int i = 0; i < count; i++) {
        if (replies[i].outcome == OUTCOME_LATE && state->deadline < limit) continue;
        if (replies[i].outcome == OUTCOME_DONE) replies[i] = time_in(state, &state->workers[i], 0);
        record(state, &batch[i], &replies[i]);
    }
}

static void explore(State *state) {
    Search *search = state->search;
    const Tuning *earlier =
        tuning_find(search->earlier, state->space.func, search->machine->name, state->space.program);
    Candidate recalled;
    if (earlier && space_recall(&state->space, earlier, &recalled) && !is_known(state, &recalled))
        add_candidate(state, &recalled, -1, -1);
    forecast_moves(state);
    for (int first = 1; seconds_now() < state->deadline; first = state->candidates.count) {
        while (state->candidates.count - first < state->worker_count && propose(state)) continue;
        if (state->candidates.count == first) return;
        run_round(state, first);
    }
}

// The final

typedef struct Final {
    int count, turns;
    const Candidate *entrants[WORKER_SLOTS]; // the default comes first
    double seconds[WORKER_SLOTS][MOST_TURNS];
} Final;

static double ranked(const double *values, int count, int rank) {
    for (int i = 0;; i++) {
        int below = 0;
        for (int j = 0; j < count; j++) below += values[j] < values[i] || (values[j] == values[i] && j < i);
        if (below == rank) return values[i];
    }
}

// Gives the slot that failed, or -1.
static int hold_final(const State *state, Worker *worker, Final *final) {
    for (int slot = 0; slot < final->count; slot++)
        if (ask(worker, (Order){TASK_PREPARE, slot, .choice = final->entrants[slot]->choice},
                patience_for(state->prepare_seconds))
                .outcome != OUTCOME_DONE)
            return slot;
    double end = state->search->started + state->search->budget;
    for (final->turns = 0; final->turns < (seconds_now() < end ? MOST_TURNS : LEAST_TURNS); final->turns++)
        for (int i = 0; i < final->count; i++) {
            int slot = (i + final->turns) % final->count;
            final->seconds[slot][final->turns] = time_in(state, worker, slot).seconds;
            if (!final->seconds[slot][final->turns]) return slot;
        }
    return -1;
}

static const Candidate *judge_final(Search *search, const Final *final) {
    int winner = 0, turns = final->turns;
    double best_ratio = 1 - LEAST_GAIN;
    for (int slot = 1; slot < final->count; slot++) {
        double ratios[MOST_TURNS];
        for (int turn = 0; turn < turns; turn++)
            ratios[turn] = final->seconds[slot][turn] / final->seconds[0][turn];
        double median = ranked(ratios, turns, turns / 2);
        if (median >= best_ratio || ranked(ratios, turns, turns - 1 - turns / 7) >= 1) continue;
        winner = slot;
        best_ratio = median;
    }
    search->default_seconds = ranked(final->seconds[0], turns, turns / 2);
    search->best_seconds = search->default_seconds * (winner ? best_ratio : 1);
    return final->entrants[winner];
}

static const Candidate *choose_winner(State *state) {
    const Candidate *all = state->candidates.items;
    int leaders[LEADERS], count = find_leaders(state, 1, leaders);
    Final final = {.count = 1, .entrants = {all}};
    for (int i = 0; i < count; i++) final.entrants[final.count++] = &all[leaders[i]];
    while (final.count > 1) {
        int failed = hold_final(state, state->workers, &final);
        if (failed < 0) return judge_final(state->search, &final);
        if (failed == 0) break;
        final.entrants[failed] = final.entrants[--final.count];
    }
    state->search->best_seconds = state->search->default_seconds;
    return all;
}

// A size class runs from past one power of two up to the next.
static void describe_winner(State *state, const Candidate *winner) {
    Search *search = state->search;
    Func *func = state->space.func;
    Tuning *tuning = &search->winner;
    *tuning = choice_tuning(state->context, &state->space, &winner->choice);
    tuning->kernel = func->name;
    tuning->program = state->space.program;
    tuning->target = search->machine->target.name;
    tuning->device = search->machine->name;
    tuning->note = context_format(state->context, "%.1f us, from %.1f us, by tilecc " TILE_VERSION,
                                  search->best_seconds * 1e6, search->default_seconds * 1e6);
    // Other constants may make an assert refuse sizes that the default takes.
    bool is_exact = winner->has_asserts && tuning->constants.count;
    FOR_EACH(dimension, func->dimensions) {
        int64_t length = (*dimension)->example,
                high = length > 1 && !is_exact ? next_power_of_two(length) : length;
        DimensionRange range = {(*dimension)->name, length > 1 && !is_exact ? high / 2 + 1 : length, high};
        PUSH(state->context, tuning->size_class, range);
        PUSH(state->context, search->exact_sizes, (DimensionRange){range.name, length, length});
    }
}

bool search_run(Search *search) {
    Context *context = search->trial->context;
    State *state = NEW(context, State);
    *state = (State){.search = search, .context = context};
    if (!search->budget) search->budget = DEFAULT_BUDGET;
    Candidate start;
    if (!space_create(&state->space, search->trial, &search->machine->target, &start)) return false;
    add_candidate(state, &start, -1, -1);
    int file = memfd_create("tile-reference", MFD_CLOEXEC);
    if (file < 0)
        report_fatal(context, NO_LOCATION, "cannot keep the default's results: %s", strerror(errno));
    for (int i = 0; i < MOST_WORKERS; i++) state->workers[i] = (Worker){.space = &state->space, .file = file};
    context_defer(context, release, state);
    if (!measure_default(state)) return false;

    state->worker_count = count_workers(search->trial);
    double end = search->started + search->budget;
    double final_seconds = WORKER_SLOTS * (state->prepare_seconds + LEAST_TURNS * state->timing_seconds);
    state->deadline = end - fmin(final_seconds, (end - seconds_now()) / 2);
    explore(state);
    describe_winner(state, choose_winner(state));
    stop_workers(state);
    return true;
}
