// Runs blocks: control flow, and the statements that have effects.
#include "ir/interp/state.h"

#include "support/format_tile.h"
#include "support/integers.h"

enum { DEFAULT_TILE_SIZE = 64, MOST_PICKED_TILES = 8, OP_WORK = 30, FEW = WALK_ARRAYS };

// Domains

typedef struct Extent {
    const Domain *domain;
    int64_t low, high, step; // for tiles, the step is their size
    uint64_t trips;
} Extent;

// Odd sizes that leave a ragged edge, doubled until a long range takes only a few tiles.
static int64_t seeded_size(int seed, int ordinal, int64_t length) {
    static const int64_t sizes[] = {1, 2, 3, 5, 7, 11, 13, 19, 24, 37};
    uint64_t hash = ((uint64_t)seed * 0x9E3779B97F4A7C15u + (uint64_t)ordinal) * 0xD1B54A32D192ED03u;
    int64_t size = sizes[(hash >> 33) % COUNT_OF(sizes)];
    while (length / size > MOST_PICKED_TILES && size < 1 << 16) size = 2 * size + 1;
    return size;
}

// A domain keeps the size that it first gets, as it would in compiled code.
static int64_t tile_size(Interp *interp, const Domain *domain, int64_t length) {
    if (domain->size) return domain->size;
    int64_t *size = &interp->slots[domain->position->id].tile_size;
    if (*size) return *size;
    int seed = interp->func->options ? interp->func->options->size_seed : 0;
    int64_t wanted = seed ? seeded_size(seed, interp->sizes_picked++, length) : DEFAULT_TILE_SIZE;
    int64_t multiple = max_i64(domain->multiple, 1);
    *size = round_up(wanted, multiple);
    if (domain->max_size && *size > domain->max_size)
        *size = max_i64(domain->max_size / multiple, 1) * multiple;
    return *size;
}

static Extent extent_of(Interp *interp, const Domain *domain) {
    Extent extent = {domain, evaluate_sym(interp, domain->low), evaluate_sym(interp, domain->high), 0, 0};
    uint64_t rise = (uint64_t)extent.high - (uint64_t)extent.low;
    extent.step =
        domain->step ? evaluate_sym(interp, domain->step) : tile_size(interp, domain, (int64_t)rise);
    if (extent.step > 0 && extent.low < extent.high) extent.trips = (rise - 1) / (uint64_t)extent.step + 1;
    if (extent.step < 0 && extent.low > extent.high) extent.trips = (-rise - 1) / -(uint64_t)extent.step + 1;
    return extent;
}

static void enter_trip(Interp *interp, const Extent *extent, uint64_t trip) {
    uint64_t position = (uint64_t)extent->low + trip * (uint64_t)extent->step;
    set_scalar(interp, extent->domain->position, position, 0);
    if (extent->domain->step) return;
    uint64_t left = (uint64_t)extent->high - position, size = (uint64_t)extent->step;
    set_scalar(interp, extent->domain->length, left < size ? left : size, 0);
}

int64_t grid_trips(Interp *interp, const Op *grid) {
    int64_t trips = 1;
    for (int i = 0; i < grid->loop.domain_count; i++) {
        uint64_t more = extent_of(interp, grid->loop.domains[i]).trips;
        trips = count_elements(2, (int64_t[]){trips, more > INT64_MAX ? INT64_MAX : (int64_t)more});
    }
    return trips;
}

void execute_iteration(Interp *interp, const Op *grid, int64_t ordinal) {
    uint64_t rest = (uint64_t)ordinal;
    for (int i = grid->loop.domain_count - 1; i >= 0; i--) {
        Extent extent = extent_of(interp, grid->loop.domains[i]);
        REQUIRE(interp->context, extent.trips > 0);
        enter_trip(interp, &extent, rest % extent.trips);
        rest /= extent.trips;
    }
    execute_block(interp, op_body(grid));
}

// Control flow

// Gives each of `to` the value of its `from`, all at once. A survey leaves out those that it does not need.
static void assign(Interp *interp, int count, Value *const *to, Value *const *from) {
    if (!count) return;
    Array *arrays = scratch_take(interp, count, sizeof(Array));
    for (int i = 0; i < count; i++) {
        const Slot *slot = &interp->slots[from[i]->id];
        bool is_absent = interp->survey && !slot->is_set && !slot->is_deferred && !is_launch_value(from[i]);
        arrays[i] = is_absent ? (Array){0} : array_share(array_of(interp, from[i]));
    }
    for (int i = 0; i < count; i++) set_array(interp, to[i], arrays[i]);
    scratch_return(interp, arrays);
}

static bool condition_holds(Interp *interp, const Op *op, const Value *condition) {
    const Array *array = array_of(interp, condition);
    if (flags_at(array, 0) & FLAG_UNDEFINED)
        warn_once(interp, op, "this condition depends on memory that was never written", NULL);
    return array->cells[0];
}

static void execute_loop(Interp *interp, const Op *loop) {
    const Block *body = op_body(loop);
    const Op *yield = block_yield(body);
    int carried = body->argument_count;
    bool endless = loop->loop.domain_count == 0;
    Extent extent = endless ? (Extent){0} : extent_of(interp, loop->loop.domains[0]);
    assign(interp, carried, body->arguments, loop->operands);
    for (uint64_t trip = 0; endless || trip < extent.trips; trip++) {
        if (!endless) enter_trip(interp, &extent, trip);
        execute_block(interp, body);
        bool stops = loop->loop.can_stop && condition_holds(interp, loop, yield->operands[carried]);
        assign(interp, carried, body->arguments, yield->operands);
        if (stops) break;
    }
    assign(interp, loop->result_count, loop->results, body->arguments);
}

static void execute_if(Interp *interp, const Op *op) {
    const Block *taken = op->blocks[condition_holds(interp, op, op->operands[0]) ? 0 : 1];
    execute_block(interp, taken);
    assign(interp, op->result_count, op->results, block_yield(taken)->operands);
}

static void execute_grid(Interp *interp, const Op *grid) {
    int64_t trips = grid_trips(interp, grid);
    for (int64_t ordinal = 0; ordinal < trips; ordinal++) execute_iteration(interp, grid, ordinal);
}

// Statements

typedef struct Printing {
    Interp *interp;
    const Op *op;
    const Array *operands; // contiguous
    Text line;
} Printing;

static void format_line(void *data) {
    Printing *printing = data;
    for (int i = 0; i < printing->op->operand_count; i++) {
        const Array *array = &printing->operands[i];
        text_printf(&printing->line, "%s", printing->op->print.pieces[i]);
        format_tile(&printing->line, array->dtype, array->rank, array->lengths, array->cells);
    }
    text_printf(&printing->line, "%s", printing->op->print.pieces[printing->op->operand_count]);
}

// Each line has an arena of its own, so that a loop that prints does not fill the run's.
static void execute_print(Interp *interp, const Op *op) {
    if (!interp->call->print) return;
    Array *operands = scratch_take(interp, op->operand_count, sizeof(Array));
    for (int i = 0; i < op->operand_count; i++)
        operands[i] = array_in_lines(interp, array_of(interp, op->operands[i]), 0);
    Printing printing = {interp, op, operands, {.context = context_create()}};
    bool formatted = printing.line.context && context_run(printing.line.context, format_line, &printing);
    if (formatted) interp->call->print(text_string(&printing.line), interp->call->print_data);
    context_destroy(printing.line.context);
    if (!formatted) report_fatal(interp->context, op->location, "there is no memory for what this prints");
    for (int i = 0; i < op->operand_count; i++) array_release(interp, &operands[i]);
    scratch_return(interp, operands);
}

static void execute_assert(Interp *interp, const Op *op) {
    if (condition_holds(interp, op, op->operands[0])) return;
    bool has_message = op->message && *op->message;
    report_fatal(interp->context, op->location, "assertion failed%s%s", has_message ? ": " : "",
                 has_message ? op->message : "");
}

static void execute_alloc(Interp *interp, const Op *op) {
    Window whole = whole_window(interp, &op_result(op)->shape);
    set_array(interp, op_result(op), array_create_tensor(interp, op_result(op), whole.lengths));
}

static void execute_step(Interp *interp, const Op *op) {
    const Array *few_operands[FEW];
    Array few_results[2];
    bool many = op->operand_count > FEW || op->result_count > COUNT_OF(few_results);
    const Array **operands = many ? scratch_take(interp, op->operand_count, sizeof(Array *)) : few_operands;
    Array *results = many ? scratch_take(interp, op->result_count, sizeof(Array)) : few_results;
    for (int i = 0; i < op->operand_count; i++) operands[i] = array_of(interp, op->operands[i]);
    Window window = whole_window(interp, is_access(op) ? &op->access.shape : &op_result(op)->shape);
    compute_step(&(Step){interp, op, operands, &window, NULL}, results);
    for (int i = 0; i < op->result_count; i++) set_array(interp, op->results[i], results[i]);
    if (op->code == OP_ATOMIC && !op->result_count) array_release(interp, results);
    if (!many) return;
    scratch_return(interp, (void *)operands);
    scratch_return(interp, results);
}

void execute_op(Interp *interp, const Op *op) {
    interp->context->current = op->location;
    spend(interp, OP_WORK);
    const Slot *result = op->result_count ? &interp->slots[op_result(op)->id] : NULL;
    if (result && result->is_invariant && result->is_set) return;
    switch (op->code) {
    case OP_CONST: set_scalar(interp, op_result(op), op->constant, 0); break;
    case OP_INDEX: set_scalar(interp, op_result(op), (Scalar)evaluate_sym(interp, op->sym), 0); break;
    case OP_ALLOC: execute_alloc(interp, op); break;
    case OP_VIEW: bind_tensor(interp, op_result(op), array_share(array_of(interp, op->operands[0]))); break;
    case OP_GRID: execute_grid(interp, op); break;
    case OP_LOOP: execute_loop(interp, op); break;
    case OP_IF: execute_if(interp, op); break;
    case OP_YIELD: break;
    case OP_PRINT: execute_print(interp, op); break;
    case OP_ASSERT: execute_assert(interp, op); break;
    case OP_MACHINE: internal_error(interp->context, "the interpreter cannot run %s", op_name(op));
    default:
        if (op->code == OP_MAP && is_scalar(op_result(op)))
            compute_scalar_map(interp, op);
        else
            execute_step(interp, op);
    }
}

void execute_block(Interp *interp, const Block *block) {
    FOR_EACH_OP(op, block) {
        if (!interp->survey || !survey_passes_over(interp, op)) execute_op(interp, op);
    }
}
