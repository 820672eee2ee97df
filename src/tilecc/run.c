// tilecc run: calls one entry point on tensors from files, and writes or prints what it gives.
#include "libtile/bindings.h"
#include "support/format_tile.h"
#include "tilecc/inputs.h"
#include "tilecc/interpret.h"
#include "tilecc/launch.h"
#include "tilecc/tensor_file.h"

#include <string.h>

typedef struct Call {
    Command *command;
    Context *context;
    const Module *module;
    const Definition *entry;
    const Signature *signature;
    Bindings arguments;
    NamedTensors results; // the outputs, then the `inout` parameters
} Call;

static const Definition *only_entry(Call *call) {
    Definitions entries = command_entries(call->command, call->context, call->module, true);
    if (!entries.count) context_abort(call->context);
    if (entries.count == 1) return entries.items[0];
    Text names = {.context = call->context};
    FOR_EACH(entry, entries) {
        text_printf(&names, "%s%s", names.size ? ", " : "", entry_signature(call->context, *entry)->name);
    }
    usage_error(call->command, "choose an entry point with -k: %s", text_string(&names));
}

// A file is converted to a type that -D names, and a .npy file to a declared float type that it cannot hold.
static DType wanted_type(const Call *call, const ParameterInfo *parameter, const char *place, DType given) {
    if (parameter->type_variable) {
        const Binding *type = bindings_find(&call->command->defines, parameter->type_variable);
        return type && type->kind == BINDING_DTYPE ? type->dtype : given;
    }
    bool same_class = dtype_is_float(given) == dtype_is_float(parameter->dtype);
    bool cannot_hold = (is_npy_path(place) && !npy_has_type(parameter->dtype)) ||
                       (parameter->dtype == DT_TF32 && given == DT_F32);
    return same_class && cannot_hold ? parameter->dtype : given;
}

static Binding tensor_argument(const Call *call, const ParameterInfo *parameter, const char *place) {
    HostTensor read;
    if (strcmp(place, "None") == 0) return (Binding){.name = parameter->name, .kind = BINDING_NONE};
    if (!tensor_read(call->context, place, parameter->name, &read)) context_abort(call->context);
    DType dtype = wanted_type(call, parameter, place, read.dtype);
    HostTensor tensor = aligned_tensor(call->context, dtype, read.rank, read.lengths);
    host_tensor_copy(&tensor, &read);
    return tensor_binding(parameter->name, &tensor);
}

static _Noreturn void unknown_parameter(const Call *call, const char *name) {
    Text names = {.context = call->context};
    FOR_EACH(parameter, call->signature->parameters)
        text_printf(&names, "%s%s", names.size ? ", " : "", parameter->name);
    report(call->context, SEVERITY_ERROR, call->signature->location, "`%s` has no parameter `%s`",
           call->signature->name, name)
        ->fix = context_format(call->context, "its parameters are %s; types and dimensions are bound with -D",
                               names.size ? text_string(&names) : "none");
    context_abort(call->context);
}

static void bind_arguments(Call *call) {
    Context *context = call->context;
    Bindings given = {0};
    for (int i = 1; i < call->command->operands.count; i++) {
        const char *word = call->command->operands.items[i];
        Binding binding;
        if (!binding_from_assignment(context, word, &binding))
            usage_error(call->command, "an argument is PARAM=VALUE, not '%s'", word);
        if (bindings_find(&given, binding.name))
            usage_error(call->command, "`%s` is given twice", binding.name);
        const ParameterInfo *parameter = signature_parameter(call->signature, binding.name);
        if (!parameter) unknown_parameter(call, binding.name);
        if (parameter->kind == PARAMETER_TENSOR)
            binding = tensor_argument(call, parameter, strchr(word, '=') + 1);
        PUSH(context, given, binding);
    }
    call->arguments = bindings_copy(context, &call->command->defines);
    FOR_EACH(define, call->arguments) define->is_exact = true;
    FOR_EACH(binding, given) bindings_set(context, &call->arguments, *binding);
    FOR_EACH(parameter, call->signature->parameters) {
        if (parameter->has_default || parameter->is_optional ||
            bindings_find(&call->arguments, parameter->name))
            continue;
        report(context, SEVERITY_ERROR, parameter->location, "no argument is given for `%s`", parameter->name)
            ->fix = context_format(context, "add %s=%s", parameter->name,
                                   parameter->kind == PARAMETER_TENSOR ? "FILE.npy" : "VALUE");
    }
}

static void add_output(Call *call, HostTensor tensor) {
    const char *name = context_format(call->context, "%d", call->results.count);
    PUSH(call->context, call->results, (NamedTensor){name, tensor});
}

static bool run_interpreted(Call *call) {
    InterpResults results;
    const Func *func =
        interpret(call->context, call->entry, &call->arguments, &call->command->options,
                  (InterpCall){.print = print_kernel_line, .print_data = call->command}, &results);
    for (int i = 0; func && i < func->outputs.count; i++) {
        int64_t first = 0;
        add_output(call, results.items[i].tensor);
        if (count_unwritten(&results.items[i], &first))
            report(call->context, SEVERITY_WARNING, call->signature->location,
                   "result %d was never written at %s", i,
                   place_string(call->context, &results.items[i].tensor, first));
    }
    return func != NULL;
}

static bool run_compiled(Call *call, const Target *target) {
    Launch *launch = launch_create(call->command, call->context, call->module, call->entry, &call->arguments,
                                   target, &call->command->options);
    if (!launch || !launch_run(launch)) return false;
    FOR_EACH(output, launch->outputs) add_output(call, binding_tensor(output));
    return true;
}

static void add_inouts(Call *call) {
    FOR_EACH(parameter, call->signature->parameters) {
        const Binding *argument = bindings_find(&call->arguments, parameter->name);
        if (parameter->is_inout && argument && argument->kind == BINDING_TENSOR)
            PUSH(call->context, call->results, (NamedTensor){parameter->name, binding_tensor(argument)});
    }
}

// JSON has no NaN or infinity, so those are strings.
static void append_json_elements(Text *text, const HostTensor *tensor, int axis, int64_t offset) {
    if (axis == tensor->rank) {
        Scalar value = scalar_load(tensor->dtype, tensor->data, offset);
        const char *quote = __builtin_isfinite(scalar_to_double(tensor->dtype, value)) ? "" : "\"";
        text_printf(text, "%s", tensor->dtype != DT_BOOL ? quote : value ? "true" : "false");
        if (tensor->dtype != DT_BOOL) format_element(text, tensor->dtype, value);
        text_printf(text, "%s", quote);
        return;
    }
    text_printf(text, "[");
    for (int64_t i = 0; i < tensor->lengths[axis]; i++) {
        if (i) text_printf(text, ", ");
        append_json_elements(text, tensor, axis + 1, offset + i * tensor->strides[axis]);
    }
    text_printf(text, "]");
}

static void add_json_result(Call *call, const NamedTensor *named) {
    const HostTensor *tensor = &named->tensor;
    cJSON *result = cJSON_CreateObject();
    cJSON_AddItemToArray(command_array(call->command, "results"), result);
    cJSON_AddStringToObject(result, "name", named->name);
    cJSON_AddStringToObject(result, "dtype", dtype_name(tensor->dtype));
    cJSON *shape = cJSON_AddArrayToObject(result, "shape");
    for (int axis = 0; axis < tensor->rank; axis++)
        cJSON_AddItemToArray(shape, cJSON_CreateNumber((double)tensor->lengths[axis]));
    if (call->command->output) return;
    Text values = {.context = call->context};
    append_json_elements(&values, tensor, 0, 0);
    cJSON_AddRawToObject(result, "values", text_string(&values));
}

static void print_result(Call *call, const NamedTensor *named) {
    const HostTensor *tensor = &named->tensor;
    int64_t count = host_tensor_count(tensor);
    Scalar *elements = NEW_ARRAY(call->context, Scalar, count);
    for (int64_t i = 0; i < count; i++) elements[i] = scalar_load(tensor->dtype, tensor->data, i);
    Text text = {.context = call->context};
    format_tile(&text, tensor->dtype, tensor->rank, tensor->lengths, elements);
    Binding type = tensor_binding(named->name, tensor);
    command_say(call->command, "%s: %s = %s", named->name, binding_string(call->context, &type),
                text_string(&text));
}

static void deliver_results(Call *call) {
    const Command *command = call->command;
    if (command->output && is_npy_path(command->output) && call->results.count != 1)
        usage_error(call->command,
                    "a .npy file holds one tensor, not %d: give -o a folder or a .safetensors file",
                    call->results.count);
    if (command->output && !tensors_write(call->context, command->output, &call->results)) return;
    FOR_EACH(named, call->results) {
        if (command->json)
            add_json_result(call, named);
        else if (!command->output)
            print_result(call, named);
    }
}

void command_run(Command *command) {
    Call call = {.command = command, .context = command->context};
    const Target *target = command_target(command, 0);
    command_array(command, "results");
    call.module = command_module(command, call.context, command->operands.items[0]);
    if (!call.module) return;
    call.entry = only_entry(&call);
    call.signature = entry_signature(call.context, call.entry);
    bind_arguments(&call);
    if (call.context->error_count) return;
    if (!(target->kind == TARGET_INTERP ? run_interpreted(&call) : run_compiled(&call, target))) return;
    add_inouts(&call);
    deliver_results(&call);
}
