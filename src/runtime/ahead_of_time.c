#include "runtime/ahead_of_time.h"

#include "support/scalar.h"

// Objects hold these numbers and layouts. A new number goes last, and a new layout is a new version.
_Static_assert(STEP_GUARD_BITS == 16 && ROLE_CONSTANT == 3 && SLOT_PRINT == 3 && FIXED_REGISTERS == 4 &&
                   FN_BITCAST == 43 && DT_F64 == 19,
               "version 1 of a plan has these numbers");
_Static_assert(sizeof(Plan) == 108 && sizeof(Instruction) == 20 && sizeof(PlanParameter) == 32 &&
                   sizeof(PlanMessage) == 28 && sizeof(PlanTensorMap) == 68 && sizeof(PlanKernel) == 56,
               "version 1 of a plan has these layouts");

static bool leaves_out_the_same(const Plan *plan, const tile_call *call) {
    const PlanParameter *parameters = PLAN_ITEMS(plan, PlanParameter, plan->parameters);
    for (int i = 0; i < call->argument_count; i++)
        if (parameters[i].role == ROLE_ABSENT
                ? call->arguments[i].kind != TILE_VALUE_DEFAULT
                : parameters[i].role == ROLE_TENSOR && call->arguments[i].kind == TILE_VALUE_DEFAULT)
            return false;
    return true;
}

static tile_status serve_first_fit(Executable *variants, int count, const Request *request) {
    tile_status status;
    for (int i = 0; i < count; i++)
        if (executable_try(&variants[i], request, &status)) return status;
    // General variants come last, and give the true reason.
    int last = count - 1;
    while (last > 0 && !leaves_out_the_same(variants[last].plan, request->call)) last--;
    return executable_serve(&variants[last], request);
}

tile_status tile_rt_serve_1(Goal goal, Executable *variants, int count, tile_value *arguments,
                            const tile_tensor *const *results, void *memory, size_t workspace_bytes,
                            void *stream) {
    const Plan *plan = variants[0].plan;
    if (plan->version > PLAN_VERSION)
        return fail(
            TILE_ERROR_PROGRAM,
            "this object has version %u, and this libtile_rt reads only version %d: link a later release",
            plan->version, PLAN_VERSION);
    const char *name = plan_string(plan, plan->name);
    tile_tensor tensors[plan->results.count + 1];
    tile_call call = {arguments, (int)plan->parameters.count, tensors, 0, memory, workspace_bytes, stream};
    for (int i = 0; i < call.argument_count; i++)
        if (arguments[i].kind == TILE_VALUE_TENSOR) arguments[i] = tile_arg_tensor(arguments[i].tensor);
    for (uint32_t i = 0; goal != GOAL_SHAPES && i < plan->results.count; i++) {
        if (results[i])
            tensors[call.result_count++] = *results[i];
        else if (goal == GOAL_LAUNCH)
            return fail(TILE_ERROR_ARGUMENT, "%s: result %u is null", name, i);
    }
    if (goal == GOAL_SHAPES && !memory && plan->results.count)
        return fail(TILE_ERROR_ARGUMENT, "%s: 'shapes' is null", name);
    size_t unwanted;
    Request request = {.call = &call,
                       .goal = goal,
                       .device = call_device(&call, tile_device_of(plan->device_type, 0)),
                       .shapes = memory,
                       .workspace_bytes = memory ? memory : &unwanted};
    return serve_first_fit(variants, count, &request);
}
