// A module is one context, which owns the parsed source, copies of the options, and a kernel for each entry.
#include "libtile/bindings.h"
#include "libtile/targets.h"
#include "libtile/tooling.h"
#include "runtime/status.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

struct tile_module {
    Context *context;
    const char *path;
    VEC(tile_kernel *) kernels;
    Messages warnings;
};

typedef struct Opening {
    Context *context;
    const char *source, *path;
    const tile_options *options;
    KernelRecipe recipe;
    tile_module *module;
} Opening;

static void take_options(void *data) {
    Opening *opening = data;
    Context *context = opening->context;
    const tile_options *options = opening->options;
    KernelRecipe *recipe = &opening->recipe;
    *recipe = (KernelRecipe){
        .options.uses_cache = true, .print = options->print, .print_data = options->print_data};
    for (const char *const *define = options->defines; define && *define; define++) {
        Binding binding;
        if (binding_from_assignment(context, *define, &binding))
            bindings_set(context, &recipe->defines, binding);
        else
            report(context, SEVERITY_ERROR, NO_LOCATION, "a define is NAME=VALUE, not '%s'", *define);
    }
    for (const char *const *setting = options->settings; setting && *setting; setting++) {
        const char *problem = options_set(context, &recipe->options, *setting);
        if (problem) report(context, SEVERITY_ERROR, NO_LOCATION, "%s", problem);
    }
}

static void parse_source(void *data) {
    Opening *opening = data;
    Context *context = opening->context;
    KernelRecipe *recipe = &opening->recipe;
    if (recipe->target) recipe->target = context_copy(context, recipe->target, sizeof(Target));

    for (const char *const *folder = opening->options->include_paths; folder && *folder; folder++)
        PUSH(context, recipe->include_paths, context_format(context, "%s", *folder));
    tile_module *module = opening->module = NEW(context, tile_module);
    module->context = context;
    module->path = context_format(context, "%s", opening->path ? opening->path : "<source>");
    size_t size = opening->source ? strlen(opening->source) : 0;
    const char *text = opening->source ? context_strndup(context, opening->source, size) : NULL;
    recipe->module = parse_module(context, module->path, text, size, recipe->include_paths.count,
                                  recipe->include_paths.items);
    for (int i = 0; recipe->module && i < module_entry_count(recipe->module); i++) {
        recipe->entry = module_entry(recipe->module, i);
        PUSH(context, module->kernels, tile_tool_kernel(context, recipe));
    }
    if (recipe->module && !recipe->options.untuned)
        module->warnings = tuning_warnings(context, tuning_path(context, module->path), recipe->module, NULL);
    FOR_EACH(define, recipe->defines)
        if (recipe->module && !module_may_use(recipe->module, define->name))
            PUSH(context, module->warnings,
                 context_format(context, "the define %s has no effect: %s has no such name", define->name,
                                module->path));
}

static tile_status fill_module(Opening *opening, Target *target) {
    TRY(run_for_status(opening->context, TILE_ERROR_ARGUMENT, take_options, opening));
    const char *name = opening->options->target;
    opening->recipe.device_type = name ? device_type_named(name) : 0;
    if (name && !opening->recipe.device_type) {
        TRY(tile_tool_target(name, target));
        opening->recipe.target = target;
    }
    bool missing = !opening->source && access(opening->path, F_OK) != 0 && errno == ENOENT;
    return run_for_status(opening->context, missing ? TILE_ERROR_NOT_FOUND : TILE_ERROR_PROGRAM, parse_source,
                          opening);
}

static tile_status open_module(const char *source, const char *path, const tile_options *options,
                               tile_module **module) {
    static const tile_options no_options;
    if (!module) return fail(TILE_ERROR_ARGUMENT, "there is nowhere to put the module: the pointer is null");
    *module = NULL;
    if (!source && !path) return fail(TILE_ERROR_ARGUMENT, "a module needs a path or source text, not null");
    Opening opening = {.context = context_create(),
                       .source = source,
                       .path = path,
                       .options = options ? options : &no_options};
    Target target;
    tile_status status = fill_module(&opening, &target);
    if (status)
        context_destroy(opening.context);
    else
        *module = opening.module;
    return status;
}

tile_status tile_module_load(const char *path, const tile_options *options, tile_module **module) {
    return open_module(NULL, path, options, module);
}

tile_status tile_module_compile(const char *source, const char *path, const tile_options *options,
                                tile_module **module) {
    return open_module(source, source ? path : NULL, options, module);
}

void tile_module_free(tile_module *module) {
    if (module) context_destroy(module->context);
}

const char *tile_module_warning(const tile_module *module, int index) {
    return module && index >= 0 && index < module->warnings.count ? module->warnings.items[index] : NULL;
}

tile_kernel *tile_module_kernel_at(tile_module *module, int index) {
    return module && index >= 0 && index < module->kernels.count ? module->kernels.items[index] : NULL;
}

tile_status tile_module_kernel(tile_module *module, const char *name, tile_kernel **kernel) {
    if (!module || !name || !kernel)
        return fail(TILE_ERROR_ARGUMENT, "tile_module_kernel: an argument is null");
    for (int i = 0; (*kernel = tile_module_kernel_at(module, i)); i++)
        if (strcmp(tile_kernel_name(*kernel), name) == 0) return NULL;
    return fail(TILE_ERROR_NOT_FOUND, "%s has no entry point `%s`", module->path, name);
}
