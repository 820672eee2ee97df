// tilecc explain: what the compiler made of each entry point, and what limits it.
#include "ir/specialize.h"
#include "libtile/tooling.h"
#include "passes/analysis.h"
#include "passes/traffic.h"
#include "support/source_line.h"
#include "tilecc/advice.h"
#include "tilecc/compile.h"
#include "tilecc/trial.h"

#include <math.h>
#include <string.h>

enum { LONGEST_FORMULA = 24 };

static const double NOTABLE_SHARE = 0.002; // of the work, below which a grid's slow paths cost nothing

typedef struct Explainer {
    Command *command;
    Context *context;
    Func *func;
    cJSON *json;
} Explainer;

static const char *counted(Context *context, double count, const char *one, const char *many) {
    return context_format(context, "%.0f %s", count, round(count) == 1 ? one : many);
}

static void add_traffic(cJSON *object, const Traffic *traffic) {
    cJSON_AddNumberToObject(object, "launches", round(traffic->launches));
    cJSON_AddNumberToObject(object, "bytes_read", round(traffic->bytes_read));
    cJSON_AddNumberToObject(object, "bytes_written", round(traffic->bytes_written));
    cJSON_AddNumberToObject(object, "bytes_requested", round(traffic->bytes_requested));
    cJSON_AddNumberToObject(object, "flops", round(traffic->flops));
    cJSON_AddNumberToObject(object, "matrix_flops", round(traffic->matrix_flops));
}

static const char *traffic_text(Context *context, const Traffic *traffic) {
    return context_format(context, "reads %s, writes %s", with_unit(context, traffic->bytes_read, "B"),
                          with_unit(context, traffic->bytes_written, "B"));
}

// "file:line", which is also added to `object`.
static const char *add_place(Context *context, cJSON *object, Location location) {
    if (!location.source) return "?";
    int line = source_line_of(context, location).line;
    cJSON_AddStringToObject(object, "file", location.source->path);
    cJSON_AddNumberToObject(object, "line", line);
    return context_format(context, "%s:%d", location.source->path, line);
}

static const char *describe_domains(Context *context, const Op *op, cJSON *array) {
    Text text = {.context = context};
    for (int i = 0; i < op->loop.domain_count; i++) {
        const Domain *domain = op->loop.domains[i];
        Sym *length = sym_sub(domain->high, domain->low);
        const char *extent = sym_is_uniform(length) ? sym_string(length) : "a varying range";
        int64_t example;
        if (strlen(extent) > LONGEST_FORMULA && sym_example(length, &example))
            extent = context_format(context, "%lld", (long long)example);
        cJSON *object = cJSON_CreateObject();
        cJSON_AddItemToArray(array, object);
        cJSON_AddStringToObject(object, "extent", extent);
        cJSON_AddNumberToObject(object, "tile_size", domain->step ? 1 : (double)domain->size);
        text_printf(&text, "%s%s", i ? ", " : "", extent);
        if (!domain->step) text_printf(&text, " in tiles of %lld", (long long)domain->size);
    }
    return text_string(&text);
}

static cJSON *explain_grid(const Explainer *x, Op *grid, const Traffic *traffic, Text *text) {
    Context *context = x->context;
    cJSON *object = cJSON_CreateObject();
    add_traffic(object, traffic);
    cJSON_AddNumberToObject(object, "blocks", round(traffic->blocks));
    text_printf(text, "  %s: grid over %s (%s)\n", add_place(context, object, grid->location),
                describe_domains(context, grid, cJSON_AddArrayToObject(object, "grid")),
                counted(context, traffic->blocks, "iteration", "iterations"));
    cJSON *loops = cJSON_AddArrayToObject(object, "loops");
    OpList ops = collect_ops(x->func, op_body(grid));
    FOR_EACH(op, ops)
        if ((*op)->code == OP_LOOP && (*op)->loop.domain_count)
            text_printf(text, "    loop over %s\n", describe_domains(context, *op, loops));
    text_printf(text, "    %s, %s\n", traffic_text(context, traffic),
                with_unit(context, traffic->flops, "FLOP"));
    return object;
}

static void explain_kernel(const Kernel *kernel, cJSON *object, Text *text) {
    cJSON *notes = cJSON_AddArrayToObject(object, "notes");
    if (kernel->threads) {
        cJSON_AddNumberToObject(object, "threads", kernel->threads);
        cJSON_AddNumberToObject(object, "shared_bytes", kernel->shared_bytes);
    }
    FOR_EACH(note, kernel->notes) {
        cJSON_AddItemToArray(notes, cJSON_CreateString(*note));
        text_printf(text, "    %s\n", *note);
    }
}

// Fusion leaves its reason on each tensor that it allocates.
static void explain_cuts(const Explainer *x, Text *text) {
    Context *context = x->context;
    cJSON *remarks = cJSON_AddArrayToObject(x->json, "remarks");
    OpList ops = collect_ops(x->func, x->func->body);
    FOR_EACH(item, ops) {
        const Op *op = *item;
        if (op->code != OP_ALLOC || !op->message) continue;
        const char *name = op_result(op)->name;
        const char *message = context_format(
            context, "%s goes through %s: %s", name ? context_format(context, "`%s`", name) : "this value",
            enclosing_op(op, OP_GRID) ? "scratch memory" : "the workspace", op->message);
        cJSON *remark = cJSON_CreateObject();
        const char *line =
            context_format(context, "%s: not fused: %s\n", add_place(context, remark, op->location), message);
        cJSON_AddStringToObject(remark, "message", message);
        if (strstr(text_string(text), line)) {
            cJSON_Delete(remark);
            continue;
        }
        cJSON_AddItemToArray(remarks, remark);
        text_printf(text, "  %s", line);
        if (!op->location.source) continue;
        const char *source = source_line_of(context, op->location).text;
        text_printf(text, "    %s\n", source + strspn(source, " \t"));
    }
}

static Func *lowered(Command *command, const Definition *entry, const Bindings *bindings, bool no_fusion) {
    Func *func = elaborate_entry(command, entry, bindings);
    if (func->target->kind == TARGET_INTERP) usage_error(command, "explain needs a target to compile for");
    FOR_EACH(dimension, func->dimensions)
        if (!(*dimension)->has_example)
            report(command->context, SEVERITY_ERROR, func->location, "`%s` has no size to explain `%s` at",
                   (*dimension)->name, func->name)
                ->fix =
                context_format(command->context, "pass -D %s=..., or add a @bench", (*dimension)->name);
    stop_on_error(command);
    Options *options = context_copy(command->context, func->options, sizeof(Options));
    options->no_fusion |= no_fusion;
    if (no_fusion) options->size_count = 0;
    func->options = options;
    tile_tool_tile(func);
    tile_tool_lower(func);
    stop_on_error(command);
    return func;
}

static void explain_totals(const Explainer *x, const TrafficReport *report, const TrafficReport *unfused,
                           Text *text) {
    Context *context = x->context;
    const Traffic *total = &report->total;
    add_traffic(x->json, total);
    cJSON_AddNumberToObject(x->json, "workspace_bytes", round(report->workspace_bytes));
    cJSON_AddBoolToObject(x->json, "is_estimate", total->is_estimate);
    cJSON *plain = cJSON_AddObjectToObject(x->json, "unfused");
    add_traffic(plain, &unfused->total);
    cJSON_AddNumberToObject(plain, "workspace_bytes", round(unfused->workspace_bytes));
    for (int i = 0; i < 2; i++) {
        const TrafficReport *each = i ? unfused : report;
        text_printf(text, "  %s%s: %s, workspace %s\n", i ? "unfused, " : "",
                    counted(context, each->total.launches, "launch", "launches"),
                    traffic_text(context, &each->total), with_unit(context, each->workspace_bytes, "B"));
    }
    explain_roofline(x->func, total, x->json, text);
    if (total->is_estimate)
        text_printf(text, "  (these counts depend on the contents of tensors: a loop with such a bound "
                          "counts as one trip)\n");
}

static double work_of(const Traffic *traffic) { return traffic->bytes_requested + traffic->flops; }

static void explain_entry(Command *command, const Definition *entry) {
    Context *context = command->context;
    Bindings bindings = example_bindings(command, entry);
    Explainer x = {command, context, lowered(command, entry, &bindings, false), cJSON_CreateObject()};
    cJSON_AddItemToArray(command_array(command, "kernels"), x.json);
    cJSON_AddStringToObject(x.json, "name", x.func->name);
    cJSON_AddStringToObject(x.json, "target", x.func->target->name);
    cJSON_AddItemToObject(x.json, "bindings", bindings_json(context, &bindings));
    TrafficReport report = count_traffic(x.func),
                  unfused = count_traffic(lowered(command, entry, &bindings, true));
    Text text = {.context = context}, cuts = {.context = context};
    text_printf(&text, "%s on %s\n", case_title(context, &(Case){.entry = entry, .bindings = bindings}),
                x.func->target->name);
    explain_totals(&x, &report, &unfused, &text);
    explain_choices(command, entry, &bindings, x.func, x.json, &text);
    explain_cuts(&x, &cuts);
    Misses misses = {0};
    // The back end rewrites the grids, so they are described first.
    OpList grids = collect_grids(x.func);
    cJSON *objects = cJSON_AddArrayToObject(x.json, "grids");
    Text *texts = NEW_ARRAY(context, Text, grids.count + 1);
    for (int i = 0; i < grids.count; i++) {
        texts[i].context = context;
        find_grid_misses(x.func, grids.items[i], &report.grids[i], &misses);
        cJSON_AddItemToArray(objects, explain_grid(&x, grids.items[i], &report.grids[i], &texts[i]));
    }
    // Only a GPU's final code says how many registers its kernels use.
    const Program *program =
        tile_tool_generate(x.func, x.func->target->kind == TARGET_CPU ? STAGE_MLIR : STAGE_BINARY);
    stop_on_error(command);
    measure_registers(command, x.func->target, program, objects);
    for (int i = 0; i < grids.count; i++) {
        explain_kernel(program->kernels.items[i], cJSON_GetArrayItem(objects, i), &texts[i]);
        text_printf(&text, "%s", texts[i].data);
        if (work_of(&report.grids[i]) < NOTABLE_SHARE * work_of(&report.total) && !report.total.is_estimate)
            continue;
        FOR_EACH(miss, program->kernels.items[i]->misses)
            add_miss(context, &misses, miss->location, miss->cause, miss->remedy);
    }
    explain_misses(&misses, cJSON_GetObjectItem(x.json, "remarks"), &cuts);
    command_say(command, "%s%s", text.data, text_string(&cuts));
}

void command_explain(Command *command) {
    command_target(command, 0);
    command_array(command, "kernels");
    const Module *module = command_module(command, command->context, command->operands.items[0]);
    if (!module) return;
    Definitions entries = command_entries(command, command->context, module, true);
    stop_on_error(command);
    FOR_EACH(entry, entries) explain_entry(command, *entry);
}
