#include "tilecc/interpret.h"

#include "libtile/bindings.h"
#include "runtime/tensor.h"

Binding tensor_binding(const char *name, const HostTensor *tensor) {
    Binding binding = {.name = name, .kind = BINDING_TENSOR, .dtype = tensor->dtype, .rank = tensor->rank};
    memcpy(binding.lengths, tensor->lengths, sizeof binding.lengths);
    memcpy(binding.strides, tensor->strides, sizeof binding.strides);
    binding.address = (uintptr_t)tensor->data;
    return binding;
}

HostTensor binding_tensor(const Binding *binding) {
    HostTensor tensor = {
        .dtype = binding->dtype, .rank = binding->rank, .data = as_pointer(binding->address)};
    memcpy(tensor.lengths, binding->lengths, sizeof tensor.lengths);
    memcpy(tensor.strides, binding->strides, sizeof tensor.strides);
    return tensor;
}

Bindings bindings_copy(Context *context, const Bindings *bindings) {
    Bindings copy = {0};
    FOR_EACH(binding, *bindings) PUSH(context, copy, *binding);
    return copy;
}

const ParameterInfo *signature_parameter(const Signature *signature, const char *name) {
    FOR_EACH(parameter, signature->parameters) {
        if (strcmp(parameter->name, name) == 0) return parameter;
    }
    return NULL;
}

Func *elaborate_for_interp(Context *context, const Definition *definition, const Bindings *bindings,
                           const Options *options) {
    Target *target = NEW(context, Target);
    target_from_name("interp", target);
    Options *own = context_copy(context, options, sizeof *options);
    own->debug = true; // the interpreter always checks asserts
    return elaborate(context, definition, bindings, target, own, NULL);
}

static Scalar scalar_argument(Context *context, const ParameterInfo *info, DType dtype,
                              const Binding *given) {
    if (given->kind == BINDING_FLOAT && dtype_is_float(dtype)) return scalar_from_double(dtype, given->real);
    if (given->kind == BINDING_INT || given->kind == BINDING_BOOL) {
        Scalar scalar = scalar_from_int(dtype, given->integer);
        if (dtype_is_float(dtype) || (int64_t)scalar == given->integer) return scalar;
    }
    report_fatal(context, info->location, "`%s` is %s, and cannot be %s", info->name, dtype_name(dtype),
                 binding_string(context, given));
}

static InterpArgument argument_for(Context *context, const Signature *signature, const Parameter *parameter,
                                   const Bindings *bindings) {
    const ParameterInfo *info = signature_parameter(signature, parameter->name);
    const Binding *given = bindings_find(bindings, parameter->name);
    if (!given && info->has_default) given = &info->default_value;
    if (!given || is_tensor(parameter->value) != (given->kind == BINDING_TENSOR))
        report_fatal(context, info->location, "`%s` needs a %s", info->name,
                     is_tensor(parameter->value) ? "tensor" : "value");
    if (is_tensor(parameter->value)) return (InterpArgument){.tensor = binding_tensor(given)};
    return (InterpArgument){.scalar = scalar_argument(context, info, parameter->value->dtype, given)};
}

bool interpret_func(Context *context, const Signature *signature, const Func *func, const Bindings *bindings,
                    InterpCall call, InterpResults *results) {
    InterpArgument *arguments = NEW_ARRAY(context, InterpArgument, func->parameters.count);
    for (int i = 0; i < func->parameters.count; i++)
        arguments[i] = argument_for(context, signature, &func->parameters.items[i], bindings);
    call.arguments = arguments;
    return interp_run(context, func, &call, results);
}

const Func *interpret(Context *context, const Definition *definition, const Bindings *bindings,
                      const Options *options, InterpCall call, InterpResults *results) {
    *results = (InterpResults){0};
    const Func *func = elaborate_for_interp(context, definition, bindings, options);
    const Signature *signature = entry_signature(context, definition);
    return func && interpret_func(context, signature, func, bindings, call, results) ? func : NULL;
}

int64_t count_unwritten(const InterpResult *result, int64_t *first) {
    if (!result->written) return 0;
    int64_t count = 0;
    for (int64_t i = (result->samples ? result->sample_count : host_tensor_count(&result->tensor)) - 1;
         i >= 0; i--) {
        int64_t ordinal = result->samples ? result->samples[i] : i;
        if (result->written[ordinal]) continue;
        *first = ordinal;
        count++;
    }
    return count;
}

const char *place_string(Context *context, const HostTensor *tensor, int64_t ordinal) {
    int64_t place[MAX_RANK];
    for (int axis = tensor->rank - 1; axis >= 0; ordinal /= tensor->lengths[axis--])
        place[axis] = ordinal % tensor->lengths[axis];
    char text[LENGTHS_TEXT_BYTES];
    return context_format(context, "%s", lengths_text(text, tensor->rank, place));
}
