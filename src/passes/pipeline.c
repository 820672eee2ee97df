// The order of the passes. docs/internals/passes.md explains each.
#include "passes/pipeline.h"

#include "ir/verify.h"

static void run_pass(Func *func, void (*pass)(Func *), const char *name) {
    pass(func);
    if (func->options->verify) verify_func(func, name);
}

#define RUN(pass) run_pass(func, pass, #pass)

void tile_program(Func *func) {
    RUN(simplify);
    RUN(reshape_outer_loops);
    RUN(simplify);
    RUN(round_compared_products);
    RUN(split_column_scans);
    RUN(forward_outputs);
    RUN(split_concatenations);
    RUN(split_wide_sorts);
    RUN(simplify_sorts);
    RUN(split_ordered_reductions);
    RUN(lower_long_sorts);
    RUN(isolate_grids);
    RUN(fold_views);
    RUN(simplify);
    RUN(loop_over_long_axes);
    RUN(fuse_formulas);
    RUN(simplify);
    RUN(accumulate_in_dots);
    RUN(hoist_invariants);
    RUN(simplify);
}

void lower_program(Func *func, void (*prepare)(Func *), SizePicker pick_sizes) {
    RUN(lower_reshapes);
    RUN(reduce_picks);
    RUN(lower_orderings);
    RUN(simplify);
    if (prepare) {
        RUN(prepare);
        RUN(simplify);
    }
    list_picked_domains(func);
    OpList grids = collect_grids(func);
    FOR_EACH(grid, grids) (func->options->size_seed ? pick_seeded_sizes : pick_sizes)(func, *grid);
    apply_given_sizes(func);
    RUN(relax_arithmetic);
    RUN(hoist_invariants);
    RUN(simplify);
    if (func->options->verify) verify_lowered(func, "lower_program");
}
