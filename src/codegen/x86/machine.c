#include "codegen/x86/machine.h"

// Emission has already vectorised and blocked everything, so LLVM only tidies and hoists.
static const char passes[] = "function(simplifycfg,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
                             "loop-mssa(licm<allowspeculation>),early-cse<memssa>)";

static const char *feature_list(Context *context, unsigned features) {
    static const struct {
        unsigned feature;
        const char *name;
    } names[] = {{FEATURE_AVX512_BF16, "avx512bf16"}, {FEATURE_AVX512_VNNI, "avx512vnni"},
                 {FEATURE_AVX512_VBMI, "avx512vbmi"}, {FEATURE_AVX_VNNI, "avxvnni"},
                 {FEATURE_AMX, "amx-bf16"},           {FEATURE_AMX, "amx-int8"}};
    Text text = {.context = context};
    text_printf(&text, "+fast-gather,+prfchw");
    for (int i = 0; i < COUNT_OF(names); i++)
        if (features & names[i].feature) text_printf(&text, ",+%s", names[i].name);
    return text_string(&text);
}

MachineOptions x86_machine(Context *context, const Target *target) {
    unsigned features = features_in_code(target);
    return (MachineOptions){.triple = "x86_64-unknown-linux-gnu",
                            .cpu = features & FEATURE_AVX512 ? "x86-64-v4" : "x86-64-v3",
                            .features = feature_list(context, features),
                            .passes = passes,
                            .level = 2};
}
