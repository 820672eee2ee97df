#include "tilecc/advice.h"

#include "support/files.h"
#include "support/source_line.h"
#include "tilecc/compile.h"
#include "tilecc/roofline.h"
#include "tilecc/tuned.h"

#include <stdlib.h>
#include <string.h>

const char *with_unit(Context *context, double amount, const char *unit) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P"};
    int step = 0;
    for (; amount >= 1000 && step + 1 < COUNT_OF(prefixes); step++) amount /= 1000;
    return context_format(context, "%.4g %s%s", amount, prefixes[step], unit);
}

void explain_roofline(Func *lowered, const Traffic *total, cJSON *entry, Text *text) {
    Context *context = lowered->context;
    Roofline roofline = roofline_of(lowered, total);
    const char *limit = roofline.is_memory_bound ? "memory" : "arithmetic";
    cJSON_AddStringToObject(entry, "limited_by", limit);
    cJSON_AddNumberToObject(entry, "flops_per_byte", roofline.intensity);
    cJSON_AddNumberToObject(entry, "roofline_us", roofline.seconds * 1e6);
    cJSON_AddNumberToObject(entry, "peak_gb_per_s", roofline.bytes_per_second * 1e-9);
    cJSON_AddNumberToObject(entry, "peak_gflop_per_s", roofline.flops_per_second * 1e-9);
    text_printf(text, "  %s, %.4g for each byte, likely limited by %s\n",
                with_unit(context, total->flops, "FLOP"), roofline.intensity, limit);
    text_printf(text, "  roofline: %.1f us, at the nominal %s and %s of %s\n", roofline.seconds * 1e6,
                with_unit(context, roofline.bytes_per_second, "B/s"),
                with_unit(context, roofline.flops_per_second, "FLOP/s"), roofline.device);
}

void explain_choices(Command *command, const Definition *definition, const Bindings *bindings, Func *lowered,
                     cJSON *entry, Text *text) {
    Context *context = command->context;
    cJSON *sizes = cJSON_AddArrayToObject(entry, "sizes");
    for (int i = 0; i < lowered->picked.count && i < MAX_GIVEN_SIZES; i++) {
        int64_t size = lowered->picked.items[i]->size;
        cJSON_AddItemToArray(sizes, cJSON_CreateNumber((double)size));
        text_printf(text, "%s%lld", i ? "," : "  automatic tile sizes: --set sizes=", (long long)size);
    }
    if (lowered->picked.count) text_printf(text, "\n");

    TunedElaboration tuned;
    elaborate_with_tuning(command, definition, bindings, &tuned);
    if (!tuned.used) {
        bool has_any = false;
        FOR_EACH(tuning, *tuned.tunings) has_any |= strcmp(tuning->kernel, lowered->name) == 0;
        if (has_any && !command->options.untuned && !tuned.passes_over)
            text_printf(text,
                        "  not tuned: none of its tunings is for this source, target, types and sizes\n");
        return;
    }
    const char *choice = tuning_choice_text(context, tuned.used);
    cJSON_AddStringToObject(entry, "tuning", choice);
    text_printf(text, "  tuned on %s: %s\n", tuned.used->device, *choice ? choice : "the default won");
}

// What `ptxas -v` says, or NULL.
static const char *assembler_report(Command *command, const Target *target, const char *ptx) {
    Context *context = command->context;
    const char *input = temporary_path(command, "kernel.ptx"),
               *output = temporary_path(command, "kernel.cubin"), *log = temporary_path(command, "log");
    const char *words[] = {"ptxas", "-v", "-arch", target->name, input, "-o", output};
    if (file_replace(input, ptx, strlen(ptx)) != 0) return NULL;
    ToolEnd end = try_tool(command, (Strings){words, COUNT_OF(words), COUNT_OF(words)}, log);
    if (end.error) return NULL;
    const char *said = read_tool_output(command, log).data;
    if (end.succeeded) return said;
    report(context, SEVERITY_WARNING, NO_LOCATION, "ptxas failed: %.*s", (int)strcspn(said, "\n"), said);
    return NULL;
}

static long number_before(const char *text, const char *words) {
    const char *start = strstr(text, words);
    if (!start) return 0;
    while (start > text && start[-1] >= '0' && start[-1] <= '9') start--;
    return strtol(start, NULL, 10);
}

static bool is_serialised(Context *context, const char *said, const Kernel *kernel) {
    char *rest = context_format(context, "%s", said);
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (strstr(line, "are serialized") && strstr(line, context_format(context, "'%s'", kernel->symbol)))
            return true;
    return false;
}

void measure_registers(Command *command, const Target *target, const Program *program, cJSON *grids) {
    Context *context = command->context;
    const char *said = target->kind == TARGET_CUDA && program->kernels.count
                           ? assembler_report(command, target, program->code)
                           : NULL;
    for (int i = 0; target->kind == TARGET_CUDA && i < program->kernels.count; i++) {
        Kernel *kernel = program->kernels.items[i];
        const char *own =
            said ? strstr(said, context_format(context, "entry function '%s'", kernel->symbol)) : NULL;
        if (!own) {
            PUSH(context, kernel->notes, "registers and spills are unknown without ptxas on the PATH");
            continue;
        }
        long registers = number_before(own, " registers"),
             spilled = number_before(own, " bytes spill stores");
        cJSON_AddNumberToObject(cJSON_GetArrayItem(grids, i), "registers", (double)registers);
        cJSON_AddNumberToObject(cJSON_GetArrayItem(grids, i), "spill_bytes", (double)spilled);
        PUSH(context, kernel->notes,
             context_format(context, "%ld registers for each thread, %ld bytes spilled", registers, spilled));
        if (spilled)
            add_miss(context, &kernel->misses, kernel->grid->location, "registers spill to local memory",
                     "use smaller tiles or more warps, or keep fewer tiles alive at once");
        if (is_serialised(context, said, kernel))
            add_miss(context, &kernel->misses, kernel->grid->location,
                     "ptxas waits for each wgmma before it starts the next",
                     "use smaller tiles, and do not read an accumulator between the products that add to it");
    }
}

// Misses of one kind on one line are given once.
void explain_misses(const Misses *misses, cJSON *remarks, Text *text) {
    FOR_EACH(miss, *misses) {
        SourceLine line = source_line_of(text->context, miss->location);
        const char *place = line.path ? context_format(text->context, "%s:%d", line.path, line.line) : "?";
        const char *heading = context_format(text->context, "  %s: missed: %s\n", place, miss->cause);
        if (strstr(text_string(text), heading)) continue;
        cJSON *remark = cJSON_CreateObject();
        cJSON_AddItemToArray(remarks, remark);
        cJSON_AddStringToObject(remark, "message", miss->cause);
        cJSON_AddStringToObject(remark, "fix", miss->remedy);
        text_printf(text, "%s", heading);
        if (line.path) {
            cJSON_AddStringToObject(remark, "file", line.path);
            cJSON_AddNumberToObject(remark, "line", line.line);
            text_printf(text, "    %s\n", line.text + strspn(line.text, " \t"));
        }
        text_printf(text, "    fix: %s\n", miss->remedy);
    }
}
