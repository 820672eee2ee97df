// bench --report, and the log as a Markdown table.
#include "tilecc/log/log.h"

#include <stdio.h>
#include <string.h>

static void write_cell(Text *text, const char *cell) {
    text_printf(text, " ");
    for (; *cell; cell++)
        text_printf(text, "%s%c", strchr("|\\<*`[&_~$", *cell) ? "\\" : "",
                    (uint8_t)*cell < ' ' ? ' ' : *cell);
    text_printf(text, " |");
}

static const cJSON *baseline_of(const cJSON *experiments, const cJSON *experiment) {
    const cJSON *each;
    cJSON_ArrayForEach(each, experiments) if (same_series(each, experiment) &&
                                              strcmp(string_in(each, "verdict"), "keep") == 0) break;
    return each;
}

static void write_row(Text *text, const cJSON *experiments, const cJSON *experiment) {
    Context *context = text->context;
    Text medians = {.context = context};
    const cJSON *each;
    cJSON_ArrayForEach(each, array_in(experiment, "cases"))
        text_printf(&medians, "%s%.1f ± %.1f", medians.size ? ", " : "", number_in(each, "median_us"),
                    number_in(each, "spread_us") / 2);
    double parent = number_in(experiment, "parent"), time = typical_microseconds(experiment);
    double baseline = typical_microseconds(baseline_of(experiments, experiment));
    const char *cells[] = {context_format(context, "%.0f", number_in(experiment, "id")),
                           parent ? context_format(context, "%.0f", parent) : "",
                           string_in(experiment, "name"),
                           string_in(experiment, "device"),
                           string_in(experiment, "note"),
                           context_format(context, "%.8s", string_in(experiment, "source_hash")),
                           string_in(experiment, "check"),
                           text_string(&medians),
                           time && baseline ? context_format(context, "%.2fx", baseline / time) : "",
                           string_in(experiment, "verdict"),
                           string_in(experiment, "reason")};
    text_printf(text, "|");
    for (int i = 0; i < COUNT_OF(cells); i++) write_cell(text, cells[i]);
    text_printf(text, "\n");
}

void write_markdown(Text *text, const cJSON *experiments) {
    text_printf(
        text,
        "| # | Parent | Kernel | Device | Note | Source | Check | Medians (µs) | Speed-up | Verdict | Why |\n"
        "|--:|--:|---|---|---|---|---|--:|--:|---|---|\n");
    const cJSON *each;
    cJSON_ArrayForEach(each, experiments) write_row(text, experiments, each);
}

void log_report(Command *command) {
    const char *kind = command->log.report;
    if (strcmp(kind, "md") != 0 && strcmp(kind, "svg") != 0)
        usage_error(command, "--report takes md or svg, not '%s'", kind);
    protect_input(command, command->log.path);
    cJSON *experiments = log_read(command, true);
    for (cJSON *each = experiments->child, *next; each; each = next) {
        next = each->next;
        if (command->kernel && strcmp(string_in(each, "name"), command->kernel) != 0)
            cJSON_Delete(cJSON_DetachItemViaPointer(experiments, each));
    }
    if (!experiments->child)
        report_fatal(command->context, NO_LOCATION, "'%s' has no experiment%s", command->log.path,
                     command->kernel ? " on that entry point" : "");
    Text text = {.context = command->context};
    (strcmp(kind, "md") == 0 ? write_markdown : write_svg)(&text, experiments);
    if (command->output)
        write_whole_file(command->context, command->output, text.data, text.size);
    else if (command->json)
        cJSON_AddStringToObject(command->document, "text", text.data);
    else
        fputs(text.data, stdout);
}
