// tilecc targets: what can be compiled for, and what can run here.
#include "libtile/tooling.h"
#include "tilecc/command.h"

#include <string.h>

static const char *const TARGET_NAMES[] = {"cpu",    "avx2",   "avx2_vnni", "avx512", "avx512_bf16", "amx",
                                           "cuda",   "sm_80",  "sm_86",     "sm_89",  "sm_90a",      "hip",
                                           "gfx90a", "gfx942", "gfx1100",   "interp"};

static void list_target(Command *command, const char *name) {
    Context *context = command->context;
    Target target = {0};
    tile_device device;
    char hardware[160];
    tile_status status = tile_tool_target(name, &target);
    bool is_known = tile_status_code(status) != TILE_ERROR_ARGUMENT, compiles = !status;
    if (!status) status = tile_tool_hardware(&target, &device, hardware, sizeof hardware);
    bool runs = !status;
    const char *detail = runs ? hardware : status_cause(context, status);
    if (!is_known) return;

    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(command_array(command, "targets"), object);
    cJSON_AddStringToObject(object, "name", name);
    if (compiles) cJSON_AddStringToObject(object, "architecture", target.name);
    cJSON_AddBoolToObject(object, "compiles", compiles);
    cJSON_AddBoolToObject(object, "runs", runs);
    cJSON_AddStringToObject(object, runs ? "hardware" : "reason", detail);
    if (compiles && strcmp(name, target.name) != 0)
        detail = context_format(context, "%s: %s", target.name, detail);
    command_say(command, "%-11s %s %s", name,
                coloured(context, runs ? COLOUR_GREEN : COLOUR_YELLOW,
                         runs       ? "runs here    "
                         : compiles ? "compiles only"
                                    : "not here     "),
                detail);
}

void command_targets(Command *command) {
    for (int i = 0; i < COUNT_OF(TARGET_NAMES); i++) list_target(command, TARGET_NAMES[i]);
}
