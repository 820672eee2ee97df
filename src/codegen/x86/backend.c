// The x86 back end: each grid is scheduled, then emitted as one function, and all are compiled together.
// AVX-512 and AVX2 share all of it; see docs/internals/cpu.md.
#include "codegen/x86/emit/generator.h"
#include "codegen/x86/instructions.h"
#include "codegen/x86/machine.h"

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

    Program *program = NEW(context, Program);
    Text text = {.context = context};
    Elementwise math = x86_elementwise(stage == STAGE_SCHEDULE ? NULL : emitter_create(context), func->target,
                                       func->options->strict);
    if (math.emitter && func->options->debug) emitter_track_lines(math.emitter);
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
                                     .is_wide = func->target->features & FEATURE_AVX512});
    }
    program->code = text_string(&text);
    program->code_size = text.size;
    MachineOptions options = x86_machine(context, func->target);
    options.verify = func->options->verify;
    if (stage != STAGE_SCHEDULE) compile_module(math.emitter, &options, stage, program);
    return program;
}

const Backend x86_backend = {.pick_sizes = pick_cpu_sizes, .compile = compile};
