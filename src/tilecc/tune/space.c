// The space is a list of moves: another value for one constant or hint, or a scaling of one or two tile
// sizes. Each result goes through the passes, which are cheap, so that only what fits reaches a back end.
#include "tilecc/tune/space.h"

#include "ir/prover.h"
#include "ir/specialize.h"
#include "libtile/bindings.h"
#include "libtile/tooling.h"
#include "support/integers.h"
#include "tilecc/each_file.h"
#include "tilecc/tune/estimate.h"

#include <string.h>

typedef struct Move {
    enum { MOVE_CONSTANT, MOVE_HINT, MOVE_SIZE } kind;
    int place;  // of the tunable or the size; for a hint, its offset
    int value;  // for a size, its scale in quarters
    int halved; // 1 + the place of another size that is halved to make room, or 0
} Move;

enum { HALF = 2, THREE_QUARTERS = 3, WHOLE = 4, ONE_AND_A_HALF = 6, DOUBLE = 8, FOURFOLD = 16, QUARTER = 1 };
enum { FINE_UNIT = 16, LARGEST_SIZE = 1 << 20 };

Tuning choice_tuning(Context *context, const Space *space, const Choice *choice) {
    Tuning tuning = {.options = {.hints = choice->hints, .size_count = choice->size_count}};
    memcpy(tuning.options.sizes, choice->sizes, sizeof choice->sizes);
    for (int i = 0; i < space->tunables.count; i++)
        if (choice->constants[i])
            PUSH(context, tuning.constants, space->tunables.items[i].choices.items[choice->constants[i]]);
    return tuning;
}

bool move_sets_constant(const Space *space, int move) {
    return space->moves.items[move].kind == MOVE_CONSTANT;
}

bool same_candidate(const Candidate *a, const Candidate *b) {
    return memcmp(a->choice.constants, b->choice.constants, sizeof a->choice.constants) == 0 &&
           memcmp(&a->choice.hints, &b->choice.hints, sizeof(Hints)) == 0 &&
           memcmp(a->sizes, b->sizes, sizeof a->sizes) == 0;
}

typedef struct Lowering {
    const Space *space;
    Context *context;
    Candidate *candidate;
    Func *func;
} Lowering;

static void lower_candidate(void *data) {
    Lowering *lowering = data;
    Context *context = lowering->context;
    const Trial *trial = lowering->space->trial;
    Candidate *candidate = lowering->candidate;
    Tuning tuning = choice_tuning(context, lowering->space, &candidate->choice);
    Bindings bindings = tuned_bindings(context, &trial->arguments, &tuning);
    Options *options = NEW(context, Options);
    *options = tuned_options(&trial->command->options, &tuning);
    Func *func = lowering->func =
        elaborate(context, trial->test.entry, &bindings, lowering->space->target, options, NULL);
    if (!func) return;
    FOR_EACH(check, func->checks) candidate->has_asserts |= check->parameter < 0;
    tile_tool_tile(func);
    if (!context->error_count) tile_tool_lower(func);
    if (context->error_count) return;
    candidate->estimate = estimate_seconds(func);
    candidate->size_count = (int)min_i64(func->picked.count, MAX_GIVEN_SIZES);
    for (int i = 0; i < candidate->size_count; i++) {
        const Domain *domain = func->picked.items[i];
        Sym *extent = sym_sub(domain->high, domain->low);
        candidate->sizes[i] = (int)domain->size;
        if (!sym_example(extent, &candidate->size_limits[i]))
            candidate->size_limits[i] = sym_capacity(extent);
        // A CPU does no work on a tile's empty part, so all sizes past the size class are one.
        int64_t filled = next_power_of_two(clamp_i64(candidate->size_limits[i], FINE_UNIT, LARGEST_SIZE));
        if (func->target->kind == TARGET_CPU)
            candidate->sizes[i] = (int)min_i64(domain->size, round_up(filled, domain->multiple));
    }
}

static bool realise(const Space *space, const Choice *choice, Candidate *candidate) {
    *candidate = (Candidate){.choice = *choice};
    Lowering lowering = {space, create_context_or_abort(space->trial->context), candidate, NULL};
    bool lowered = context_run(lowering.context, lower_candidate, &lowering);
    context_destroy(lowering.context);
    return lowered;
}

// Moves

static void add_move(Space *space, Move move) { PUSH(space->trial->context, space->moves, move); }

static void add_scalings(Space *space, int size_count, int scale) {
    for (int i = 0; i < size_count; i++) add_move(space, (Move){MOVE_SIZE, i, scale, 0});
}

// `values` ends with 0. A hint that the command line sets is left alone.
static void add_hints(Space *space, size_t offset, const int *values) {
    int given;
    memcpy(&given, (const char *)&space->trial->command->options.hints + offset, sizeof given);
    for (; !given && *values; values++) add_move(space, (Move){MOVE_HINT, (int)offset, *values, 0});
}

#define ADD_HINTS(name, ...) add_hints(space, offsetof(Hints, name), (const int[]){__VA_ARGS__, 0})

static void add_gpu_hints(Space *space, Func *lowered) {
    bool has_product = false;
    OpList ops = collect_ops(lowered, lowered->body);
    FOR_EACH(op, ops) has_product |= (*op)->code == OP_DOT;
    ADD_HINTS(warps, 4, 8, 16);
    ADD_HINTS(persistent, 1, -1);
    if (!has_product) {
        ADD_HINTS(warps, 1, 2, 32);
        ADD_HINTS(occupancy, 2, 4, 8);
        return;
    }
    ADD_HINTS(stages, 2, 3, 4, 6);
    ADD_HINTS(swizzle, 1, 4, 8, 16);
    ADD_HINTS(occupancy, 1, 2);
    if (space->target->kind != TARGET_CUDA || space->target->architecture != 90) return;
    ADD_HINTS(cluster, 1, 2);
    ADD_HINTS(split, 1, 2, 4, 8);
    ADD_HINTS(tma, -1);
}

static void list_moves(Space *space, Func *lowered, int size_count) {
    for (int i = 0; i < space->tunables.count; i++)
        for (int value = 0; value < space->tunables.items[i].choices.count; value++)
            add_move(space, (Move){MOVE_CONSTANT, i, value, 0});
    add_scalings(space, size_count, DOUBLE);
    add_scalings(space, size_count, HALF);
    for (int i = 0; i < size_count; i++)
        for (int other = 0; other < size_count; other++)
            if (other != i && lowered->picked.items[i]->op == lowered->picked.items[other]->op)
                add_move(space, (Move){MOVE_SIZE, i, DOUBLE, other + 1});
    if (space->target->kind != TARGET_CPU) add_gpu_hints(space, lowered);
    static const int later[] = {ONE_AND_A_HALF, THREE_QUARTERS, FOURFOLD, QUARTER};
    for (int i = 0; i < COUNT_OF(later); i++) add_scalings(space, size_count, later[i]);
}

// A tuning file keeps its values as words.
static bool can_be_stored(Context *context, const Tunable *tunable) {
    FOR_EACH(choice, tunable->choices) {
        const char *text = binding_string(context, choice);
        bool is_other_kind =
            choice->kind == BINDING_FLOAT ? false : binding_from_text(context, "", text).kind != choice->kind;
        if (strpbrk(text, " \t\r\n") || is_other_kind) return false;
    }
    return true;
}

bool space_create(Space *space, const Trial *trial, const Target *target, Candidate *start) {
    Context *context = trial->context;
    const Options *options = &trial->command->options;
    Tunables all = {0};
    *space = (Space){.trial = trial, .target = target};
    space->func = elaborate(context, trial->test.entry, &trial->arguments, target, options, &all);
    if (!space->func) return false;
    space->program = tuning_program(trial->test.entry, &trial->arguments, &all, space->func);
    FOR_EACH(tunable, all) {
        if (bindings_find(&trial->arguments, tunable->name)) continue;
        if (space->tunables.count < MAX_TUNED_CONSTANTS && can_be_stored(context, tunable))
            PUSH(context, space->tunables, *tunable);
        else
            report(context, SEVERITY_WARNING, space->func->location,
                   "`%s` is not tuned: the tuner takes %d constants, whose values are numbers, types or "
                   "plain words",
                   tunable->name, MAX_TUNED_CONSTANTS);
    }
    *start = (Candidate){0};
    Lowering lowering = {space, context, start, NULL};
    if (!context_run(context, lower_candidate, &lowering)) return false;
    list_moves(space, lowering.func, options->size_count ? 0 : start->size_count);
    return true;
}

static bool scale_size(Choice *choice, const Candidate *from, int place, int scale) {
    if (place >= from->size_count) return false;
    int64_t size = from->sizes[place], scaled = size * scale / WHOLE;
    if (scale > WHOLE && size >= from->size_limits[place]) return false;
    if (scaled > FINE_UNIT && size % FINE_UNIT == 0) scaled = round_up(scaled, FINE_UNIT);
    if (scaled < 1 || scaled > LARGEST_SIZE || (size < FINE_UNIT && !is_power_of_two(scale))) return false;
    choice->sizes[place] = (int)scaled;
    return true;
}

bool space_neighbour(const Space *space, const Candidate *from, int move_index, Candidate *neighbour) {
    const Move *move = &space->moves.items[move_index];
    Choice choice = from->choice;
    switch (move->kind) {
    case MOVE_CONSTANT:
        // The sizes that suit the new constant are the cost model's to pick.
        choice.constants[move->place] = move->value;
        choice.size_count = 0;
        memset(choice.sizes, 0, sizeof choice.sizes);
        break;
    case MOVE_HINT: memcpy((char *)&choice.hints + move->place, &move->value, sizeof move->value); break;
    case MOVE_SIZE:
        choice.size_count = from->size_count;
        memcpy(choice.sizes, from->sizes, sizeof choice.sizes);
        if (!scale_size(&choice, from, move->place, move->value)) return false;
        if (move->halved && !scale_size(&choice, from, move->halved - 1, HALF)) return false;
        break;
    }
    return realise(space, &choice, neighbour);
}

bool space_recall(const Space *space, const Tuning *tuning, Candidate *candidate) {
    Context *context = space->trial->context;
    Choice choice = {.hints = tuning->options.hints, .size_count = tuning->options.size_count};
    memcpy(choice.sizes, tuning->options.sizes, sizeof choice.sizes);
    for (int i = 0; i < space->tunables.count; i++) {
        const Tunable *tunable = &space->tunables.items[i];
        const Binding *chosen = bindings_find(&tuning->constants, tunable->name);
        for (int place = 0; chosen && place < tunable->choices.count; place++)
            if (strcmp(binding_string(context, chosen),
                       binding_string(context, &tunable->choices.items[place])) == 0)
                choice.constants[i] = place;
    }
    return realise(space, &choice, candidate);
}
