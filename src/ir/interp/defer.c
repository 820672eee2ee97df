// Runs only as much of a function as a sample of its results depends on.
//
// A statement of the function's body can wait if nothing after it writes the memory that it touches. A tile
// that waits is computed by windows (window.c). A grid or a store that waits is cut into pieces: its
// iterations, or boxes of its shape. A survey computes just the indices of each piece's writes, and so its
// footprint. Reading a box of a tensor then runs the pieces whose footprints meet it.
#include "ir/interp/state.h"

#include "support/integers.h"

enum {
    MAX_PIECES = 1 << 20,
    PIECE_ELEMENTS = 8192,
    PIECE_ROW = 512,
    PIECE_COLUMN = 64,
    MOST_LISTED_ROWS = 1024,
    SEARCH_LIMIT = 1 << 27
};

typedef VEC(int64_t) Rows;

typedef struct Footprint {
    int64_t piece;
    const Value *root;
    const Array *tensor;       // the view that `window` is in; NULL if it lives only as long as the piece
    int64_t low_bit, high_bit; // from the root's address
    Window window;
    Rows rows; // of a scatter along the first axis, whose window is mostly not written; or none
} Footprint;

typedef struct PendingWrite {
    const Op *op;
    Map kept; // what a survey runs
    int64_t piece_count, pieces_run, surveyed_piece;
    Window shape, piece_shape; // of a store
    bool *has_run;
    VEC(Footprint) footprints;
    int64_t searched;
    bool is_running;
} PendingWrite;

static Footprint footprint_of(const Array *tensor, const Window *window) {
    Footprint footprint = {.root = tensor->root, .tensor = tensor, .window = *window};
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t stride = tensor->strides[axis] * dtype_bits(tensor->dtype);
        int64_t first = window->starts[axis] * stride, last = first + (window->lengths[axis] - 1) * stride;
        footprint.low_bit += min_i64(first, last);
        footprint.high_bit += max_i64(first, last);
    }
    footprint.high_bit += dtype_bits(tensor->dtype);
    return footprint;
}

static bool some_row_meets(const Footprint *scatter, const Footprint *other) {
    Window window = scatter->window;
    window.lengths[0] = 1;
    FOR_EACH(row, scatter->rows) {
        window.starts[0] = *row;
        Footprint own = footprint_of(scatter->tensor, &window);
        if (own.low_bit < other->high_bit && other->low_bit < own.high_bit) return true;
    }
    return false;
}

static bool footprints_meet(const Footprint *a, const Footprint *b) {
    if (a->root != b->root || a->high_bit <= b->low_bit || b->high_bit <= a->low_bit) return false;
    if (a->tensor && a->rows.count && !some_row_meets(a, b)) return false;
    if (!a->tensor || !b->tensor || a->tensor->dtype != b->tensor->dtype || a->window.rank != b->window.rank)
        return true;
    bool apart = false;
    for (int axis = 0; axis < a->window.rank; axis++) {
        if (a->tensor->strides[axis] != b->tensor->strides[axis]) return true;
        apart |= a->window.starts[axis] + a->window.lengths[axis] <= b->window.starts[axis] ||
                 b->window.starts[axis] + b->window.lengths[axis] <= a->window.starts[axis];
    }
    return !apart;
}

static void widen_footprint(Footprint *footprint, const Footprint *other) {
    Window *window = &footprint->window;
    footprint->rows = (Rows){0};
    footprint->low_bit = min_i64(footprint->low_bit, other->low_bit);
    footprint->high_bit = max_i64(footprint->high_bit, other->high_bit);
    for (int axis = 0; footprint->tensor && axis < window->rank; axis++) {
        int64_t end = max_i64(window->starts[axis] + window->lengths[axis],
                              other->window.starts[axis] + other->window.lengths[axis]);
        window->starts[axis] = min_i64(window->starts[axis], other->window.starts[axis]);
        window->lengths[axis] = end - window->starts[axis];
    }
}

static Rows scattered_rows(Interp *interp, const Array *index, const Window *bounds) {
    Rows rows = {0};
    int64_t lengths[MAX_RANK];
    for (int axis = 0; axis < index->rank; axis++)
        lengths[axis] = index->strides[axis] ? index->lengths[axis] : 1;
    int64_t count = count_elements(index->rank, lengths);
    if (count > MOST_LISTED_ROWS || bounds->lengths[0] <= 2 * count) return rows;
    Walk walk;
    for (walk_start(&walk, index->rank, lengths, 1, &index); !walk.done; walk_next(&walk))
        for (int64_t i = 0; i < walk.row_length; i++) {
            Scalar row = index->cells[walk.offsets[0] + i * walk.steps[0]];
            if (row - (Scalar)bounds->starts[0] < (Scalar)bounds->lengths[0])
                PUSH(interp->context, rows, (int64_t)row);
        }
    return rows;
}

// A piece has one footprint for each tensor that it writes.
static void add_footprint(Interp *interp, PendingWrite *pending, const Value *tensor, const Window *window,
                          Rows rows) {
    Footprint footprint = footprint_of(array_of(interp, tensor), window);
    footprint.rows = rows;
    footprint.piece = pending->surveyed_piece;
    if (value_is_inside(tensor, pending->op)) footprint.tensor = NULL;
    for (int i = pending->footprints.count - 1; i >= 0; i--) {
        Footprint *earlier = &pending->footprints.items[i];
        if (earlier->piece != footprint.piece) break;
        if (earlier->root != footprint.root || earlier->tensor != footprint.tensor) continue;
        widen_footprint(earlier, &footprint);
        return;
    }
    PUSH(interp->context, pending->footprints, footprint);
    interp->slots[footprint.root->id].writer = pending;
}

bool survey_passes_over(Interp *interp, const Op *op) {
    if (!map_get(&interp->survey->kept, op)) return true;
    if (!writes_memory(op)) return false;
    const Array *indices[MAX_RANK];
    Window whole = whole_window(interp, &access_source(op)->shape), bounds;
    for (int axis = 0; axis < whole.rank; axis++) indices[axis] = array_of(interp, access_indices(op)[axis]);
    if (index_bounds(&whole, indices, &bounds))
        add_footprint(interp, interp->survey, access_source(op), &bounds,
                      whole.rank ? scattered_rows(interp, indices[0], &bounds) : (Rows){0});
    return true;
}

static Window piece_window(const PendingWrite *pending, int64_t piece) {
    Window window = pending->shape;
    for (int axis = window.rank - 1; axis >= 0; axis--) {
        int64_t size = pending->piece_shape.lengths[axis], count = ceil_div(window.lengths[axis], size);
        window.starts[axis] = piece % count * size;
        window.lengths[axis] = min_i64(size, window.lengths[axis] - window.starts[axis]);
        piece /= count;
    }
    return window;
}

static int64_t cut_store(Interp *interp, PendingWrite *pending) {
    pending->shape = pending->piece_shape = whole_window(interp, &pending->op->access.shape);
    int64_t counts[MAX_RANK], elements = 1;
    for (int axis = pending->shape.rank - 1; axis >= 0; axis--) {
        int64_t length = pending->shape.lengths[axis];
        int64_t size = clamp_i64(length, 1,
                                 is_short_vector(pending->shape.rank, length) ? VECTOR_PATCH
                                 : elements == 1 ? PIECE_ROW
                                                 : min_i64(PIECE_ELEMENTS / elements, PIECE_COLUMN));
        pending->piece_shape.lengths[axis] = size;
        counts[axis] = ceil_div(length, size);
        elements *= size;
    }
    return count_elements(pending->shape.rank, counts);
}

// Surveys `op`, and says whether it can wait.
static bool defer_write(Interp *interp, const Op *op) {
    PendingWrite *pending = NEW(interp->context, PendingWrite);
    pending->op = op;
    if (op->code == OP_GRID && !slice_addresses(interp, op, &pending->kept)) return false;
    pending->piece_count = op->code == OP_GRID ? grid_trips(interp, op) : cut_store(interp, pending);
    if (pending->piece_count > MAX_PIECES) return false;
    pending->has_run = NEW_ARRAY(interp->context, bool, pending->piece_count);
    pending->is_running = true;
    for (; pending->surveyed_piece < pending->piece_count; pending->surveyed_piece++) {
        if (op->code == OP_GRID) {
            interp->survey = pending;
            execute_iteration(interp, op, pending->surveyed_piece);
            interp->survey = NULL;
            continue;
        }
        Window window = piece_window(pending, pending->surveyed_piece), bounds;
        if (store_window_bounds(interp, op, &window, &bounds))
            add_footprint(interp, pending, access_source(op), &bounds, (Rows){0});
    }
    pending->is_running = false;
    return true;
}

static void run_piece(Interp *interp, PendingWrite *pending, int64_t piece) {
    if (pending->has_run[piece]) return;
    pending->has_run[piece] = true;
    pending->pieces_run++;
    if (pending->op->code == OP_GRID) {
        execute_iteration(interp, pending->op, piece);
        return;
    }
    Window window = piece_window(pending, piece);
    store_window(interp, pending->op, &window);
}

void demand_window(Interp *interp, const Array *tensor, const Window *window) {
    PendingWrite *pending = interp->slots[tensor->root->id].writer;
    if (!pending || pending->is_running || pending->pieces_run == pending->piece_count) return;
    PendingWrite *survey = interp->survey;
    Footprint wanted = footprint_of(tensor, window);
    interp->survey = NULL;
    pending->is_running = true;
    pending->searched += pending->footprints.count;
    // A reader that asks this often wants it all.
    bool runs_all = pending->searched > SEARCH_LIMIT;
    for (int64_t piece = 0; runs_all && piece < pending->piece_count; piece++)
        run_piece(interp, pending, piece);
    FOR_EACH(footprint, pending->footprints) {
        if (footprints_meet(footprint, &wanted)) run_piece(interp, pending, footprint->piece);
    }
    pending->is_running = false;
    interp->survey = survey;
}

// Which statements can wait

typedef struct Schedule {
    int statement;
    int *last_write; // of each root tensor, by id
    bool is_overwritten, carries_tensor;
} Schedule;

static void note_write(const Op *op, void *data) {
    Schedule *schedule = data;
    if (writes_memory(op)) schedule->last_write[tensor_root(access_source(op))->id] = schedule->statement;
    for (int i = 0; op->block_count && i < op->result_count; i++)
        schedule->carries_tensor |= is_tensor(op->results[i]);
}

static void note_access(const Op *op, void *data) {
    Schedule *schedule = data;
    if (is_access(op) && op->code != OP_GATHER)
        schedule->is_overwritten |=
            schedule->last_write[tensor_root(access_source(op))->id] > schedule->statement;
}

static bool defer(Interp *interp, Schedule *schedule, const Op *op) {
    schedule->is_overwritten = false;
    visit_ops(op, note_access, schedule);
    if (schedule->is_overwritten || schedule->carries_tensor) return false;
    if (op->code == OP_GRID || op->code == OP_STORE) return defer_write(interp, op);
    bool has_control = op->code == OP_LOOP || op->code == OP_IF;
    if (has_control || op->code == OP_ATOMIC || !op->result_count || !is_tile(op_result(op))) return false;
    for (int i = 0; i < op->result_count; i++) interp->slots[op->results[i]->id].is_deferred = true;
    return true;
}

// The statements of a branch that gives no value count as the body's own.
static bool is_open_branch(const Op *op) { return op->code == OP_IF && !op->result_count; }

static void note_writes(Schedule *schedule, const Block *block) {
    FOR_EACH_OP(op, block) {
        schedule->statement++;
        for (int i = 0; is_open_branch(op) && i < op->block_count; i++) note_writes(schedule, op->blocks[i]);
        if (!is_open_branch(op)) visit_ops(op, note_write, schedule);
    }
}

static void run_statements(Interp *interp, Schedule *schedule, const Block *block, bool is_taken) {
    FOR_EACH_OP(op, block) {
        schedule->statement++;
        if (is_open_branch(op)) {
            bool holds = is_taken && scalar_of(interp, op->operands[0]);
            run_statements(interp, schedule, op->blocks[0], holds);
            run_statements(interp, schedule, op->blocks[1], is_taken && !holds);
        } else if (is_taken && !defer(interp, schedule, op)) {
            execute_op(interp, op);
        }
    }
}

void execute_deferring(Interp *interp, const Block *body) {
    Schedule schedule = {.last_write = NEW_ARRAY(interp->context, int, interp->func->value_count)};
    note_writes(&schedule, body);
    schedule.statement = 0;
    run_statements(interp, &schedule, body, true);
}
