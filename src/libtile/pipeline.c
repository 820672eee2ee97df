// The way from elaborated IR to a launch plan.
#include "codegen/memory/scope.h"
#include "ir/verify.h"
#include "libtile/plan/build.h"
#include "libtile/tooling.h"

static const Backend *backend_of(Func *func) {
    const Backend *backend = func->target->kind == TARGET_CPU    ? &x86_backend
                             : func->target->kind == TARGET_CUDA ? &nvidia_backend
                             : func->target->kind == TARGET_HIP  ? &amd_backend
                                                                 : NULL;
    if (!backend)
        report_fatal(func->context, NO_LOCATION, "no code is generated for the target %s",
                     func->target->name);
    return backend;
}

void tile_tool_tile(Func *func) {
    if (func->options->verify) verify_func(func, "elaboration");
    tile_program(func);
}

void tile_tool_lower(Func *func) {
    lower_program(func, backend_of(func)->prepare, backend_of(func)->pick_sizes);
}

typedef struct Generation {
    Func *func;
    Stage stage;
    Program *program;
} Generation;

static void generate(void *data) {
    Generation *generation = data;
    generation->program = backend_of(generation->func)->compile(generation->func, generation->stage);
}

Program *tile_tool_generate(Func *func, Stage stage) {
    Generation generation = {.func = func, .stage = stage};
    run_in_memory_scope(func->context, generate, &generation);
    return generation.program;
}

const Plan *tile_tool_plan(const KernelRecipe *recipe, const Bindings *bindings, Func *func,
                           const Program *program) {
    return build_plan(recipe, bindings, func, program);
}
