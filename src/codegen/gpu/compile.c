// Schedules and emits each grid of a function.
#include "codegen/gpu/emit/generator.h"
#include "ir/print.h"

#include "support/integers.h"

#include <ctype.h>

enum { ACCESS_INSTRUCTIONS = 8 };

// Users' names may hold letters that assemblers refuse.
static const char *kernel_symbol(Func *func, int index) {
    char *symbol = context_format(func->context, "tile_%s_%d", func->name, index);
    for (char *letter = symbol; *letter; letter++)
        if ((unsigned char)*letter >= 128 || !isalnum((unsigned char)*letter)) *letter = '_';
    return symbol;
}

// About how many instructions a thread has.
static int64_t code_size(Func *func, const Schedule *s) {
    OpList ops = collect_ops(func, op_body(s->grid));
    int64_t size = 0;
    FOR_EACH(op, ops) {
        if (!(*op)->result_count || (*op)->block_count) continue;
        size += (int64_t)register_count(op_result(*op)->layout) *
                (has_access(*op) ? ACCESS_INSTRUCTIONS / vector_width(*op) : 1);
    }
    return size;
}

static Schedule *schedule_kernel(const Vendor *vendor, Func *func, Program *program, Op *grid) {
    Kernel *kernel = NEW(func->context, Kernel);
    *kernel = (Kernel){.grid = grid, .symbol = kernel_symbol(func, program->kernels.count)};
    PUSH(func->context, program->kernels, kernel);
    func->context->current = grid->location;
    Schedule *s = schedule_for_gpu(vendor, func, program, kernel);
    kernel->tasks = sym_simplify(sym_scale(s->walk.blocks, s->cluster));
    kernel->scratch_bytes = s->scratch_bytes;
    kernel->threads = s->total_threads;
    kernel->cluster = s->cluster;
    if (s->cluster > 1) note(s, "clusters of %d blocks", s->cluster);
    kernel->shared_bytes = (int)s->shared_bytes;
    note(s, "%d threads, %d bytes of shared memory", kernel->threads, kernel->shared_bytes);
    return s;
}

Program *gpu_compile(const Vendor *vendor, Func *func, Stage stage) {
    Context *context = func->context;
    Program *program = NEW(context, Program);
    OpList ops = collect_ops(func, func->body);
    FOR_EACH(op, ops) {
        if ((*op)->code == OP_ASSERT) PUSH(context, program->asserts, *op);
        if ((*op)->code == OP_PRINT) PUSH(context, program->prints, *op);
    }
    Text text = {.context = context};
    bool hoists = false;
    int64_t largest = 0;
    Emitter *e = stage == STAGE_SCHEDULE ? NULL : emitter_create(context);
    if (e && func->options->debug) emitter_track_lines(e);
    FOR_EACH(op, ops) {
        if ((*op)->code != OP_GRID) continue;
        Schedule *s = schedule_kernel(vendor, func, program, *op);
        FOR_EACH_OP(role, op_body(s->grid))
            hoists |= is_step(role, &step_role) && role_of(role)->is_helper && !role_of(role)->is_one_thread;
        largest = max_i64(largest, code_size(func, s));
        if (e) {
            generate_kernel(e, s);
            continue;
        }
        FOR_EACH(line, s->kernel->notes) text_printf(&text, "# %s\n", *line);
        print_op(&text, s->grid, &(PrintHooks){layout_print});
    }
    program->code = text_string(&text);
    program->code_size = text.size;
    if (e) {
        MachineOptions options = vendor->machine_options(func);
        if (hoists && vendor->hoisting_passes) options.passes = vendor->hoisting_passes;

        if (vendor->max_optimised_size && largest > vendor->max_optimised_size) options.level = 0;
        options.verify = func->options->verify;
        compile_module(e, &options, stage, program);
    }
    return program;
}
