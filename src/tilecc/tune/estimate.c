// The cost model that ranks candidates. Each grid takes its roofline time, plus what its tiling adds: reading
// data again, starting iterations and rows, working on padding, and leaving cores idle in the last wave.
#include "tilecc/tune/estimate.h"

#include "ir/specialize.h"
#include "passes/analysis.h"
#include "support/integers.h"
#include "tilecc/roofline.h"

#include <math.h>

typedef struct Overheads {
    double cache_speedup; // over memory, for the part that arithmetic does not hide
    double launch_seconds, iteration_seconds, row_seconds; // the last two on one core
} Overheads;

static const Overheads CPU_OVERHEADS = {2, 1e-6, 2e-8, 2e-9}, GPU_OVERHEADS = {8, 3e-6, 1e-7, 0};

// A GPU works on whole tiles, however little of the last one is filled.
static double padding_of(const Op *op) {
    double factor = 1;
    for (int i = 0; i < op->loop.domain_count; i++) {
        const Domain *domain = op->loop.domains[i];
        int64_t extent;
        if (!domain->step && sym_example(sym_sub(domain->high, domain->low), &extent) && extent > 0)
            factor *= (double)round_up(extent, domain->size) / (double)extent;
    }
    return factor;
}

static double grid_seconds(Func *func, const Op *grid, const Traffic *traffic) {
    if (!traffic->launches) return 0;
    const Target *target = func->target;
    const Overheads *overheads = target->kind == TARGET_CPU ? &CPU_OVERHEADS : &GPU_OVERHEADS;
    Roofline roofline = roofline_of(func, traffic);
    double seconds = roofline.seconds;
    if (target->kind != TARGET_CPU && !roofline.is_memory_bound) seconds *= padding_of(grid);
    seconds += traffic->bytes_requested / (roofline.bytes_per_second * overheads->cache_speedup);
    seconds += (traffic->blocks * overheads->iteration_seconds + traffic->rows * overheads->row_seconds) /
               target->cores;
    double waves = traffic->blocks / traffic->launches / target->cores;
    return seconds * ceil(waves) / waves + traffic->launches * overheads->launch_seconds;
}

double estimate_seconds(Func *lowered) {
    TrafficReport report = count_traffic(lowered);
    OpList grids = collect_grids(lowered);
    double seconds = 1e-9;
    for (int i = 0; i < grids.count; i++) seconds += grid_seconds(lowered, grids.items[i], &report.grids[i]);
    return seconds;
}
