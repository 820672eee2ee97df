// The x86 back end: each grid is scheduled, then emitted as one function, and all are compiled together.
// AVX-512 and AVX2 share all of it; see docs/internals/cpu.md.
#include "codegen/llvm/compile.h"
#include "codegen/x86/emit/generator.h"

// Emission has already vectorised and blocked everything, so LLVM only tidies and hoists.
static const char passes[] = "function(simplifycfg,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
                             "loop-mssa(licm<allowspeculation>),early-cse)";

static const char *feature_list(Context *context, unsigned features) {
    static const struct {
        unsigned feature;
        const char *name;
    } names[] = {{FEATURE_AVX512_BF16, "avx512bf16"},
                 {FEATURE_AVX512_VNNI, "avx512vnni"},
                 {FEATURE_AVX512_VBMI, "avx512vbmi"},
                 {FEATURE_AVX_VNNI, "avxvnni"}};
    Text text = {.context = context};
    text_printf(&text, "+fast-gather");
    for (int i = 0; i < COUNT_OF(names); i++)
        if (features & names[i].feature) text_printf(&text, ",+%s", names[i].name);
    return text_string(&text);
}

static Kernel *add_kernel(Program *program, Schedule *schedule) {
    Func *func = schedule->func;
    Op *grid = schedule->grid;
    Kernel *kernel = NEW(func->context, Kernel);
    *kernel = (Kernel){.grid = grid,
                       .symbol = context_format(func->context, "%s_%d", func->name, program->kernels.count),
                       .tasks = sym_int(func, 1),
                       .scratch_bytes = schedule->scratch_bytes,
                       .task_cost = estimate_cycles(schedule, op_body(grid))};
    for (int i = 0; i < grid->loop.domain_count; i++)
        kernel->tasks = sym_mul(kernel->tasks, domain_trips(grid->loop.domains[i]));
    PUSH(func->context, program->kernels, kernel);
    return kernel;
}

static Program *compile(Func *func, Stage stage) {
    Context *context = func->context;
    unsigned features = func->target->features;
    Program *program = NEW(context, Program);
    Text text = {.context = context};
    Elementwise math = {.emitter = stage == STAGE_SCHEDULE ? NULL : emitter_create(context),
                        .strict = func->options->strict,
                        .override = override_for_x86,
                        .exp_through_exp2 = true,
                        .data = &features};
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(op, ops) {
        if ((*op)->code != OP_GRID) continue;
        Schedule *schedule = schedule_grid(func, *op);
        Kernel *kernel = add_kernel(program, schedule);
        if (stage == STAGE_SCHEDULE)
            print_schedule(&text, schedule);
        else
            emit_kernel(&(Generator){.e = math.emitter,
                                     .math = math,
                                     .func = func,
                                     .program = program,
                                     .kernel = kernel,
                                     .schedule = schedule,
                                     .is_wide = features & FEATURE_AVX512});
    }
    program->code = text_string(&text);
    program->code_size = text.size;
    MachineOptions options = {.triple = "x86_64-unknown-linux-gnu",
                              .cpu = features & FEATURE_AVX512 ? "x86-64-v4" : "x86-64-v3",
                              .features = feature_list(context, features),
                              .passes = passes,
                              .level = 2,
                              .verify = func->options->verify};
    if (stage != STAGE_SCHEDULE) compile_module(math.emitter, &options, stage, program);
    return program;
}

const Backend x86_backend = {pick_cpu_sizes, compile};
