// The plan's machine. Registers live on the stack, so a launch takes no lock and no heap.
#include "runtime/launcher.h"

#include "runtime/arguments.h"
#include "runtime/device.h"
#include "runtime/image.h"
#include "runtime/kernel_launch.h"
#include "runtime/tensor.h"
#include "support/integers.h"

#include <stdlib.h>

enum { STACK_REGISTERS = 2048 };

tile_device call_device(const tile_call *call, tile_device otherwise) {
    for (int i = 0; i < call->argument_count; i++)
        if (call->arguments[i].kind == TILE_VALUE_TENSOR && call->arguments[i].tensor)
            return tensor_device(call->arguments[i].tensor);
    return call->result_count > 0 ? tensor_device(&call->results[0]) : otherwise;
}

static int64_t saturated_size(int64_t a, int64_t b, int64_t c) {
    int64_t product;
    if (__builtin_mul_overflow(max_i64(a, 0), max_i64(b, 0), &product)) return PLAN_SIZE_LIMIT;
    return min_i64(min_i64(product, PLAN_SIZE_LIMIT) + c, PLAN_SIZE_LIMIT);
}

// Cost models divide by the number of cores many times, and a narrow division is much the faster.
static int64_t quick_ceil_div(int64_t a, int64_t b) {
    bool is_narrow = b > 0 && (uint64_t)(a | b) <= INT32_MAX;
    return is_narrow ? ((uint32_t)a + (uint32_t)b - 1) / (uint32_t)b : ceil_div(a, b);
}

static int64_t magic_multiplier(int64_t divisor) {
    if (divisor < 1 || divisor > (int64_t)1 << 31) return 0;
    int shift = floor_log2(next_power_of_two(divisor));
    return ceil_div((int64_t)1 << (31 + shift), divisor) | (int64_t)shift << 32;
}

static int64_t apply(const Instruction *step, const uint64_t *registers) {
    Scalar arguments[] = {registers[step->a], registers[step->b], registers[step->c]};
    return (int64_t)scalar_apply(step->fn, step->result_type, step->operand_type, arguments);
}

static tile_status miss_guard(Frame *frame) {
    frame->missed = true;
    if (!frame->must_fit) return NULL;
    return fail(TILE_ERROR_ARGUMENT, "%s: the arguments do not have the dimensions that it was compiled for",
                plan_string(frame->plan, frame->plan->name));
}

static tile_status run_steps(Frame *frame, uint32_t start) {
    const Plan *plan = frame->plan;
    const Instruction *steps = PLAN_ITEMS(plan, Instruction, plan->instructions);
    int64_t *registers = (int64_t *)frame->registers;
    for (const Instruction *next = steps + start;;) {
        const Instruction *step = next++;
        int64_t a = registers[step->a], b = registers[step->b], c = registers[step->c];
        uint32_t target = step->target;
        switch ((Step)step->step) {
        case STEP_END: return NULL;
        case STEP_MUL_ADD: registers[target] = wrapping_add(wrapping_mul(a, b), c); break;
        case STEP_FLOOR_DIV: registers[target] = floor_div(a, b); break;
        case STEP_CEIL_DIV: registers[target] = quick_ceil_div(a, b); break;
        case STEP_MOD: registers[target] = is_power_of_two(b) ? a & (b - 1) : floor_mod(a, b); break;
        case STEP_MIN: registers[target] = min_i64(a, b); break;
        case STEP_MAX: registers[target] = max_i64(a, b); break;
        case STEP_MOVE: registers[target] = a; break;
        case STEP_SIZE: registers[target] = saturated_size(a, b, c); break;
        case STEP_MAGIC: registers[target] = magic_multiplier(a); break;
        case STEP_APPLY: registers[target] = apply(step, frame->registers); break;
        case STEP_GUARD:
            if (a < b || a > c) return miss_guard(frame);
            break;
        case STEP_GUARD_BITS:
            if (a & b) return miss_guard(frame);
            break;
        case STEP_SHIFT: registers[target] = wrapping_add(a, c) >> b; break;
        case STEP_CHECK:
            if (a != b)
                return fail_with_message(plan, TILE_ERROR_ARGUMENT,
                                         PLAN_ITEMS(plan, PlanMessage, plan->checks) + target, a, b);
            break;
        case STEP_JUMP_AT_LEAST: next = a >= b ? steps + target : next; break;
        case STEP_LAUNCH: TRY(launch_kernel(frame, target)); break;
        }
    }
}

// With room to align it, so that any pointer will do.
static tile_status workspace_size(const Frame *frame, size_t *bytes) {
    int64_t used = (int64_t)frame->registers[REGISTER_WORKSPACE_BYTES];
    *bytes = used ? (size_t)used + WORKSPACE_ALIGNMENT : 0;
    if (used < PLAN_SIZE_LIMIT) return NULL;
    return fail(TILE_ERROR_MEMORY, "%s: the workspace is too large for any memory",
                plan_string(frame->plan, frame->plan->name));
}

static tile_status bind_workspace(const Frame *frame) {
    const tile_call *call = frame->request->call;
    size_t needed, given = call->workspace ? call->workspace_bytes : 0;
    TRY(workspace_size(frame, &needed));
    if (given < needed)
        return fail(TILE_ERROR_WORKSPACE, "%s needs a workspace of %zu bytes, but has %zu",
                    plan_string(frame->plan, frame->plan->name), needed, given);
    frame->registers[REGISTER_WORKSPACE] =
        ((uintptr_t)call->workspace + WORKSPACE_ALIGNMENT - 1) & -(uintptr_t)WORKSPACE_ALIGNMENT;
    return NULL;
}

static tile_status load_and_run(Frame *frame, const GpuScope *scope) {
    TRY(image_load(frame->executable, frame->gpu, scope, &frame->image));
    return frame->request->goal == GOAL_LAUNCH ? run_steps(frame, frame->plan->body) : NULL;
}

static tile_status run_on_device(Frame *frame) {
    if (frame->executable->run_instead)
        return frame->request->goal == GOAL_LAUNCH ? frame->executable->run_instead(frame) : NULL;
    if (!frame->plan->kernels.count) return NULL;
    GpuScope scope = {0};
    if (frame->plan->device_type == TILE_CPU) return load_and_run(frame, &scope);
    TRY(gpu_enter(frame->request->device, &frame->gpu, &scope));
    tile_status status = load_and_run(frame, &scope);
    frame->gpu->leave(&scope);
    return status;
}

static tile_status serve_with_registers(Frame *frame) {
    const Plan *plan = frame->plan;
    const Request *request = frame->request;
    memcpy(frame->registers, PLAN_ITEMS(plan, uint64_t, plan->registers),
           sizeof(uint64_t) * plan->registers.count);
    tile_status status = bind_arguments(frame);
    if (status || frame->missed) return status;
    int cores = plan->cores;
    if (!cores) TRY(device_cores(request->device, &cores));
    frame->registers[REGISTER_CORES] = (uint64_t)cores;
    status = run_steps(frame, 0);
    if (status || frame->missed) return status;
    if (request->goal == GOAL_SHAPES) return shape_results(frame, request->shapes);
    TRY(check_results(frame));
    if (request->goal == GOAL_CHECK) return NULL;
    if (request->goal == GOAL_PREPARE) {
        TRY(workspace_size(frame, request->workspace_bytes));
    } else {
        TRY(bind_workspace(frame));
        TRY(check_memory(frame));
    }
    return run_on_device(frame);
}

static tile_status serve(Frame *frame) {
    uint32_t count = frame->plan->registers.count;
    uint64_t on_stack[count <= STACK_REGISTERS ? count : 1];
    uint64_t *on_heap = count <= STACK_REGISTERS ? NULL : malloc(sizeof(uint64_t) * count);
    if (count > STACK_REGISTERS && !on_heap) return fail_out_of_memory();
    frame->registers = on_heap ? on_heap : on_stack;
    tile_status status = serve_with_registers(frame);
    frame->registers = NULL;
    if (on_heap) free(on_heap);
    return status;
}

bool executable_try(Executable *executable, const Request *request, tile_status *status) {
    Frame frame = {.executable = executable, .plan = executable->plan, .request = request};
    *status = serve(&frame);
    return !frame.missed;
}

tile_status executable_serve(Executable *executable, const Request *request) {
    Frame frame = {.executable = executable, .plan = executable->plan, .request = request, .must_fit = true};
    return serve(&frame);
}
