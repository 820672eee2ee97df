// Result shapes as Python expressions, for frameworks that trace with symbolic sizes.
#include "libtile/kernel.h"
#include "libtile/targets.h"

#include <string.h>

typedef struct Writing {
    Text text;
    const tile_kernel *kernel;
    const tile_call *call;
    const Func *func;
} Writing;

static const char *leaf_name(Atom *leaf, void *data) {
    const Writing *writing = data;
    const Value *value = leaf->value;
    Text text = {.context = writing->text.context};
    if (value->origin == ORIGIN_DIMENSION) {
        sym_print(&text, value->solution, leaf_name, data);
        return context_format(text.context, "(%s)", text_string(&text));
    }
    if (value->origin == ORIGIN_CORES)
        report_fatal(text.context, writing->func->location, "a result's shape depends on the device");
    text_printf(
        &text, "sizes[%d]",
        parameter_place(&writing->kernel->parameters, writing->func->parameters.items[value->index].name));
    if (value->origin == ORIGIN_LENGTH) text_printf(&text, "[%d]", value->axis);
    return text_string(&text);
}

static bool is_about_memory(Atom *leaf, void *data) {
    (void)data;
    return leaf->value->origin == ORIGIN_STRIDE || leaf->value->origin == ORIGIN_ADDRESS;
}

static void write_formulas(void *data) {
    Writing *writing = data;
    Text *text = &writing->text;
    const tile_kernel *kernel = writing->kernel;
    Target target;
    target_from_name("interp", &target);
    Bindings bindings = call_bindings(text->context, kernel->signature, &kernel->parameters,
                                      &kernel->recipe.defines, writing->call);
    writing->func =
        elaborate(text->context, kernel->recipe.entry, &bindings, &target, &kernel->recipe.options, NULL);
    if (!writing->func) return;
    text_printf(text, "[");
    FOR_EACH(guard, writing->func->guards) {
        if (sym_any_leaf(guard->sym, is_about_memory, NULL)) continue;
        text_printf(text, "%lld <= ", (long long)guard->low);
        sym_print(text, guard->sym, leaf_name, writing);
        text_printf(text, " <= %lld, ", (long long)guard->high);
    }
    text_printf(text, "], [");
    FOR_EACH(output, writing->func->outputs) {
        text_printf(text, "(%d, [", (int)(*output)->dtype);
        for (int axis = 0; axis < (*output)->shape.rank; axis++) {
            sym_print(text, (*output)->shape.lengths[axis], leaf_name, writing);
            text_printf(text, ", ");
        }
        text_printf(text, "]), ");
    }
    text_printf(text, "]");
}

tile_status tile_tool_result_formulas(const tile_kernel *kernel, const tile_call *call, char **formulas) {
    TRY(check_argument_kinds(kernel->signature, &kernel->parameters, &kernel->recipe.defines, call));
    Writing writing = {{.context = context_create()}, kernel, call, NULL};
    tile_status status = run_for_status(writing.text.context, TILE_ERROR_PROGRAM, write_formulas, &writing);
    *formulas = status ? NULL : strdup(text_string(&writing.text));
    context_destroy(writing.text.context);
    return status || *formulas ? status : fail_out_of_memory();
}
