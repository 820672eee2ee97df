// Makes the variant for one call. The call is checked against the elaborated function before any code is
// generated, so that a wrong argument costs no compilation.
#include "ir/interp/interp.h"
#include "libtile/cache.h"
#include "libtile/generality.h"
#include "libtile/kernel.h"
#include "libtile/plan/build.h"
#include "libtile/targets.h"
#include "runtime/device.h"
#include "runtime/tensor.h"

#include <stdlib.h>

typedef struct Job {
    Context *context;
    const tile_kernel *kernel;
    const Request *request;
    Target *target;
    const Plan *plan;
    Func *func;
    tile_status refusal;
    TunedElaboration tuned;
} Job;

static Request only_checking(const Request *request) {
    Request checking = *request;
    if (request->goal != GOAL_SHAPES) checking.goal = GOAL_CHECK;
    return checking;
}

bool variant_fits(Executable *executable, const Request *request) {
    Request checking = only_checking(request);
    tile_status status;
    bool fits = executable_try(executable, &checking, &status);
    tile_status_free(status);
    return fits;
}

static bool plan_fits(const Plan *plan, const void *request) {
    return variant_fits(&(Executable){.plan = plan}, request);
}

static tile_status check_against(const Plan *plan, const Request *request) {
    Request checking = only_checking(request);
    return executable_serve(&(Executable){.plan = plan}, &checking);
}

static tile_status choose_target(const KernelRecipe *recipe, tile_device device, Target *target) {
    bool is_on_named_gpu =
        recipe->target && device.device_type != TILE_CPU && recipe->device_type == device.device_type;
    // Tensors on another kind of device than the one asked for are refused later, by name.
    if (recipe->device_type && recipe->device_type != device.device_type)
        device = tile_device_of(recipe->device_type, 0);
    if (recipe->target)
        *target = *recipe->target;
    else
        TRY(target_of_device(device, target));
    if (recipe->options.cores) target->cores = recipe->options.cores;
    // A launch checks the guards against its own GPU, which need not be the one that a name stands for.
    return is_on_named_gpu && !recipe->options.cores ? device_cores(device, &target->cores) : NULL;
}

static void give_result_examples(Func *func, const tile_call *call) {
    for (int i = 0; i < func->outputs.count; i++) {
        Value *address = func->outputs.items[i]->address;
        address->has_example = true;
        address->example = i < call->result_count ? (int64_t)tensor_address(&call->results[i]) : 0;
    }
}

static void compile_variant(void *data) {
    Job *job = data;
    Context *context = job->context;
    const tile_kernel *kernel = job->kernel;
    const KernelRecipe *recipe = &kernel->recipe;
    job->target = NEW(context, Target);
    job->refusal = choose_target(recipe, job->request->device, job->target);
    if (job->refusal) return;
    Bindings bindings =
        call_bindings(context, kernel->signature, &kernel->parameters, &recipe->defines, job->request->call);

    bool needs_code = job->request->goal != GOAL_SHAPES && job->target->kind != TARGET_INTERP;
    const CacheKey *key = needs_code && recipe->options.uses_cache
                              ? cache_key(context, recipe, &kernel->parameters, &bindings, job->target)
                              : NULL;
    job->plan = key ? cache_find(context, key, plan_fits, job->request) : NULL;
    if (job->plan) return;

    job->tuned.tunings = needs_code ? &recipe->tunings : NEW(context, Tunings);
    char *hardware = NEW_ARRAY(context, char, HARDWARE_NAME_BYTES);
    if (job->tuned.tunings->count) hardware_name(job->request->device, hardware, HARDWARE_NAME_BYTES);
    job->tuned.device = hardware;
    job->func =
        elaborate_tuned(context, recipe->entry, &bindings, job->target, &recipe->options, &job->tuned);
    if (!job->func) return;
    job->plan = build_plan(recipe, &bindings, job->func, NULL);
    job->refusal = check_against(job->plan, job->request);
    if (job->refusal || !needs_code) return;

    give_result_examples(job->func, job->request->call);
    generalize(job->func, recipe->options.generality);
    tile_tool_tile(job->func);
    if (!context->error_count) tile_tool_lower(job->func);
    const Program *program = context->error_count ? NULL : tile_tool_generate(job->func, STAGE_BINARY);
    if (context->error_count) return;
    job->plan = build_plan(recipe, &bindings, job->func, program);
    REQUIRE(context, plan_fits(job->plan, job->request));
    if (key) cache_store(context, key, job->plan);
}

typedef struct Interpretation {
    Context *context;
    const Frame *frame;
} Interpretation;

static InterpArgument interpreter_argument(const PlanParameter *parameter, const uint64_t *registers) {
    InterpArgument argument = {
        {.dtype = parameter->dtype, .rank = parameter->rank, .data = as_pointer(registers[0])}, registers[0]};
    memcpy(argument.tensor.lengths, registers + 1, sizeof(int64_t) * parameter->rank);
    memcpy(argument.tensor.strides, registers + 1 + parameter->rank, sizeof(int64_t) * parameter->rank);
    return argument;
}

static void run_interpreter(void *data) {
    Context *context = ((Interpretation *)data)->context;
    const Frame *frame = ((Interpretation *)data)->frame;
    const Plan *plan = frame->plan;
    const Request *request = frame->request;
    VEC(InterpArgument) arguments = {0};
    for (uint32_t i = 0; i < plan->parameters.count; i++) {
        const PlanParameter *parameter = PLAN_ITEMS(plan, PlanParameter, plan->parameters) + i;
        if (parameter->role == ROLE_TENSOR || parameter->role == ROLE_SCALAR)
            PUSH(context, arguments, interpreter_argument(parameter, frame->registers + parameter->first));
    }
    void **outputs = NEW_ARRAY(context, void *, plan->results.count);
    for (uint32_t i = 0; i < plan->results.count; i++)
        outputs[i] = as_pointer(tensor_address(&request->call->results[i]));
    InterpCall call = {.arguments = arguments.items,
                       .outputs = outputs,
                       .print = request->print,
                       .print_data = request->print_data};
    interp_run(context, ((const Variant *)frame->executable)->interpreted, &call, &(InterpResults){0});
}

static tile_status interpret(const Frame *frame) {
    Interpretation interpretation = {context_create(), frame};
    tile_status status =
        run_for_status(interpretation.context, TILE_ERROR_ASSERT, run_interpreter, &interpretation);
    context_destroy(interpretation.context);
    return status;
}

static tile_status keep_variant(Job *job, Variant **kept) {
    Variant *variant = calloc(1, sizeof *variant);
    Plan *plan = malloc(job->plan->size);
    if (!variant || !plan) {
        free(variant);
        free(plan);
        return fail_out_of_memory();
    }
    variant->executable.plan = memcpy(plan, job->plan, job->plan->size);
    variant->device = job->request->device;
    if (job->target->kind == TARGET_INTERP && job->request->goal != GOAL_SHAPES) {
        variant->executable.run_instead = interpret;
        variant->interpreted = job->func;
        job->context = NULL;
    }
    *kept = variant;
    return NULL;
}

tile_status variant_create(const tile_kernel *kernel, const Request *request, Variant **variant) {
    TRY(check_argument_kinds(kernel->signature, &kernel->parameters, &kernel->recipe.defines, request->call));
    Job job = {.context = context_create(), .kernel = kernel, .request = request};
    tile_status status = run_for_status(job.context, TILE_ERROR_PROGRAM, compile_variant, &job);
    if ((status || job.refusal) && job.tuned.used) { // the default may still serve these sizes
        tile_status_free(status ? status : job.refusal);
        context_destroy(job.context);
        job = (Job){
            .context = context_create(), .kernel = kernel, .request = request, .tuned.passes_over = true};
        status = run_for_status(job.context, TILE_ERROR_PROGRAM, compile_variant, &job);
    }
    if (!status) status = job.refusal ? job.refusal : keep_variant(&job, variant);
    context_destroy(job.context);
    return status;
}

void variant_free(Variant *variant) {
    executable_unload(&variant->executable);
    if (variant->interpreted) context_destroy(variant->interpreted->context);
    free((void *)variant->executable.plan);
    free(variant);
}
