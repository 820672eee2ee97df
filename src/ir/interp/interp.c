// One run of a function: the launch checks, its body, and the results.
#include "ir/interp/state.h"

#include "ir/rewrite.h"
#include "support/integers.h"

#include <stdlib.h>

enum { PATCH_ELEMENTS = 1024, PATCH_ROW = 128, SPARE_WORK_SHARE = 16 };

typedef struct Run {
    Interp interp;
    InterpResults *results;
    HostTensor *output_shapes;
    const Op *statement;
    bool inputs_vary;
} Run;

// The launch

static void check_argument_type(Interp *interp, int index) {
    const Parameter *parameter = &interp->func->parameters.items[index];
    const Value *declared = parameter->value;
    const HostTensor *given = &interp->call->arguments[index].tensor;
    if (!is_tensor(declared) || (given->dtype == declared->dtype && given->rank == declared->shape.rank))
        return;
    report_fatal(interp->context, interp->func->location, "`%s` must be %s of rank %d, but is %s of rank %d",
                 parameter->name, dtype_name(declared->dtype), declared->shape.rank, dtype_name(given->dtype),
                 given->rank);
}

static void run_check(Interp *interp, const Check *check) {
    const char *message = check->message && *check->message ? check->message : "assertion failed";
    if (check->condition) {
        execute_block(interp, check->condition);
        if (scalar_of(interp, block_yield(check->condition)->operands[0])) return;
        report_fatal(interp->context, check->location, "%s", message);
    }
    long long left = evaluate_sym(interp, check->left), right = evaluate_sym(interp, check->right);
    if (left == right) return;
    if (check->parameter < 0)
        report_fatal(interp->context, check->location, "%s (%lld is not %lld)", message, left, right);
    report_fatal(interp->context, check->location, "axis %d of `%s` has length %lld, but must have %lld: %s",
                 check->axis, interp->func->parameters.items[check->parameter].name, left, right, message);
}

static void check_launch(Interp *interp) {
    const Func *func = interp->func;
    interp->context->current = func->location;
    interp->slots = NEW_ARRAY(interp->context, Slot, func->value_count);
    for (int i = 0; i < func->parameters.count; i++) check_argument_type(interp, i);
    FOR_EACH(check, func->checks) run_check(interp, check);
}

static void check_guards(Interp *interp) {
    FOR_EACH(guard, interp->func->guards) {
        int64_t value = evaluate_sym(interp, guard->sym);
        if (value < guard->low || value > guard->high)
            report_fatal(interp->context, interp->func->location,
                         "this variant of `%s` was specialised for other arguments", interp->func->name);
    }
}

static HostTensor output_layout(Interp *interp, const Value *output) {
    Window whole = whole_window(interp, &output->shape);
    return host_tensor_layout(output->dtype, whole.rank, whole.lengths);
}

static void bind_memory(Interp *interp, InterpResults *results) {
    const Func *func = interp->func;
    results->items = NEW_ARRAY(interp->context, InterpResult, func->outputs.count + func->parameters.count);
    for (int i = 0; i < func->outputs.count; i++) {
        const Value *output = func->outputs.items[i];
        HostTensor tensor = output_layout(interp, output);
        tensor.data = interp->call->outputs ? interp->call->outputs[i]
                                            : context_alloc(interp->context, host_tensor_bytes(&tensor));
        uint8_t *written = context_alloc(interp->context, (size_t)host_tensor_count(&tensor));
        bind_tensor(interp, output, (Array){.root = output, .data = tensor.data, .written = written});
        results->items[results->count++] =
            (InterpResult){.parameter = -1, .tensor = tensor, .written = written};
    }
    for (int i = 0; i < func->parameters.count; i++) {
        const Parameter *parameter = &func->parameters.items[i];
        if (!is_tensor(parameter->value)) continue;
        HostTensor tensor = interp->call->arguments[i].tensor;
        bind_tensor(interp, parameter->value, (Array){.root = parameter->value, .data = tensor.data});
        if (parameter->is_inout)
            results->items[results->count++] = (InterpResult){.parameter = i, .tensor = tensor};
    }
}

// The body

static void count_operands(const Op *op, void *data) {
    Run *run = data;
    for (int i = 0; i < op->operand_count; i++) {
        Slot *slot = &run->interp.slots[op->operands[i]->id];
        slot->uses++;
        slot->last_user = run->statement;
    }
}

static void note_input(Value *input, void *data) {
    Run *run = data;
    run->inputs_vary |= !is_launch_value(input) && !run->interp.slots[input->id].is_invariant;
}

// A grid may reshape a whole tensor in each iteration, only to take a row of it.
static void find_invariants(const Op *op, void *data) {
    Run *run = data;
    bool reads_constant = op->code == OP_LOAD && tensor_is_read_only(run->interp.func, access_source(op));
    run->inputs_vary = op->block_count || !(reads_constant || op_traits(op) == TRAIT_PURE);
    op_visit_inputs((Op *)op, note_input, run);
    for (int i = 0; i < op->result_count; i++)
        run->interp.slots[op->results[i]->id].is_invariant = op == run->statement || !run->inputs_vary;
}

static void release_spent_operands(const Op *op, void *data) {
    Run *run = data;
    for (int i = 0; i < op->operand_count; i++) {
        Slot *slot = &run->interp.slots[op->operands[i]->id];
        if (slot->last_user == run->statement && !is_scalar(op->operands[i]))
            array_release(&run->interp, &slot->array);
    }
}

// Whole-tensor values are large, so each goes after its last use.
static void execute_in_full(Run *run) {
    FOR_EACH_OP(op, run->interp.func->body) {
        run->statement = op;
        execute_op(&run->interp, op);
        visit_ops(op, release_spent_operands, run);
    }
}

// Samples

// The first patch is at the start and the second at the end, where edge tiles are. The rest are scattered.
static Window patch_window(const HostTensor *tensor, int patch) {
    Window window = {.rank = tensor->rank};
    uint64_t random = (uint64_t)patch;
    int64_t elements = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        int64_t length =
            min_i64(tensor->lengths[axis], elements == 1 ? PATCH_ROW : PATCH_ELEMENTS / elements);
        if (is_short_vector(tensor->rank, tensor->lengths[axis])) length = VECTOR_PATCH;
        int64_t room = tensor->lengths[axis] - length;
        random = (random ^ random >> 29) * 0xBF58476D1CE4E5B9u + 0x9E3779B97F4A7C15u;
        window.lengths[axis] = length;
        window.starts[axis] = patch < 2 ? patch * room : (int64_t)((random >> 16) % (uint64_t)(room + 1));
        elements *= length;
    }
    return window;
}

static int64_t *list_ordinals(const HostTensor *tensor, const Window *window, int64_t *next) {
    HostTensor dense = host_tensor_layout(tensor->dtype, tensor->rank, tensor->lengths);
    for (int64_t i = 0, count = count_elements(window->rank, window->lengths); i < count; i++) {
        int64_t ordinal = 0, rest = i;
        for (int axis = window->rank - 1; axis >= 0; rest /= window->lengths[axis--])
            ordinal += (window->starts[axis] + rest % window->lengths[axis]) * dense.strides[axis];
        *next++ = ordinal;
    }
    return next;
}

static int compare_ordinals(const void *a, const void *b) {
    int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

static bool is_one_patch(const InterpResult *result) {
    return host_tensor_count(&result->tensor) <= PATCH_ELEMENTS;
}

static void compute_patch(Interp *interp, const InterpResult *result, int index, int patch) {
    const Func *func = interp->func;
    const Value *value =
        result->parameter < 0 ? func->outputs.items[index] : func->parameters.items[result->parameter].value;
    if (is_one_patch(result) && (patch || !host_tensor_count(&result->tensor))) return;
    Window window =
        is_one_patch(result) ? whole_window(interp, &value->shape) : patch_window(&result->tensor, patch);
    demand_window(interp, array_of(interp, value), &window);
}

static void list_samples(Context *context, InterpResult *result, int patches) {
    if (is_one_patch(result)) return;
    int64_t *samples = NEW_ARRAY(context, int64_t, (int64_t)patches *PATCH_ELEMENTS), *end = samples;
    for (int patch = 0; patch < patches; patch++) {
        Window window = patch_window(&result->tensor, patch);
        end = list_ordinals(&result->tensor, &window, end);
    }
    qsort(samples, (size_t)(end - samples), sizeof *samples, compare_ordinals);
    for (const int64_t *sample = samples; sample < end; sample++)
        if (sample == samples || *sample != samples[result->sample_count - 1])
            samples[result->sample_count++] = *sample;
    result->samples = samples;
}

// Each round takes a patch of every result. Past the first and the last patch, rounds go on only while they
// are cheap.
static void execute_sampled(Run *run) {
    Interp *interp = &run->interp;
    const InterpCall *call = interp->call;
    InterpResult *results = run->results->items;
    execute_deferring(interp, interp->func->body);
    int patches = 0;
    for (int64_t enough = 0; patches < call->sample_patches; patches++) {
        if (patches == 1) enough = interp->work + call->work_limit / SPARE_WORK_SHARE;
        if (patches > 1 && interp->work > enough) break;
        for (int i = 0; i < run->results->count; i++) compute_patch(interp, &results[i], i, patches);
    }
    for (int i = 0; i < run->results->count; i++) list_samples(interp->context, &results[i], patches);
}

static void run_function(void *data) {
    Run *run = data;
    Interp *interp = &run->interp;
    check_launch(interp);
    bind_memory(interp, run->results);
    check_guards(interp);
    FOR_EACH_OP(op, interp->func->body) {
        run->statement = op;
        visit_ops(op, count_operands, run);
        visit_ops(op, find_invariants, run);
    }
    if (interp->call->sample_patches > 0)
        execute_sampled(run);
    else
        execute_in_full(run);
}

static void lay_out_outputs(void *data) {
    Run *run = data;
    const Func *func = run->interp.func;
    check_launch(&run->interp);
    for (int i = 0; i < func->outputs.count; i++)
        run->output_shapes[i] = output_layout(&run->interp, func->outputs.items[i]);
}

static bool run_and_free(Run *run, void (*work)(void *)) {
    Context *context = run->interp.context;
    Location blamed = context->current;
    bool succeeded = context_run(context, work, run);
    free_buffers(&run->interp);
    context->current = blamed;
    return succeeded;
}

bool interp_run(Context *context, const Func *func, const InterpCall *call, InterpResults *results) {
    Run run = {.interp = {.context = context, .func = func, .call = call}, .results = results};
    *results = (InterpResults){0};
    bool succeeded = run_and_free(&run, run_function);
    results->over_limit = run.interp.over_limit;
    return succeeded;
}

bool interp_output_shapes(Context *context, const Func *func, const InterpArgument *arguments,
                          HostTensor *outputs) {
    InterpCall call = {.arguments = arguments};
    Run run = {.interp = {.context = context, .func = func, .call = &call}, .output_shapes = outputs};
    return run_and_free(&run, lay_out_outputs);
}
