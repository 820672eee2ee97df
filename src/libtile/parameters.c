#include "libtile/parameters.h"

#include "libtile/bindings.h"
#include "runtime/arguments.h"
#include "runtime/tensor.h"

static tile_value_kind kind_taken(const ParameterInfo *info) {
    static const tile_value_kind constant_kinds[] = {[BINDING_BOOL] = TILE_VALUE_BOOL,
                                                     [BINDING_INT] = TILE_VALUE_INT,
                                                     [BINDING_FLOAT] = TILE_VALUE_FLOAT,
                                                     [BINDING_STRING] = TILE_VALUE_STRING,
                                                     [BINDING_DTYPE] = TILE_VALUE_DTYPE};
    if (info->kind == PARAMETER_TENSOR) return TILE_VALUE_TENSOR;
    if (info->kind == PARAMETER_CONSTANT) return constant_kinds[info->constant_kind];
    return info->type_variable ? TILE_VALUE_FLOAT : scalar_value_kind(info->dtype);
}

tile_value parameter_value(Context *context, const tile_parameter *parameter, const Binding *binding) {
    // Text such as `f32` or `2` is a string where the parameter takes one.
    if (parameter->kind == TILE_VALUE_STRING && binding->kind != BINDING_NONE)
        return tile_arg_string(binding_string(context, binding));
    tile_value value = binding_to_value(binding, tile_device_of(TILE_CPU, 0), NEW(context, tile_tensor)),
               converted;
    // A scalar's type may be a variable, so a scalar keeps its kind until that is known.
    return parameter->is_constant && value_as_kind(value, parameter->kind, &converted) ? converted : value;
}

Parameters declared_parameters(Context *context, const Signature *signature, const Bindings *defines) {
    Parameters parameters = {0};
    FOR_EACH(info, signature->parameters) {
        const Binding *defined = info->kind == PARAMETER_TENSOR ? NULL : bindings_find(defines, info->name);
        tile_parameter parameter = {.name = info->name,
                                    .annotation = info->annotation,
                                    .kind = kind_taken(info),
                                    .is_constant = info->kind == PARAMETER_CONSTANT,
                                    .is_inout = info->is_inout,
                                    .is_optional = info->is_optional,
                                    .has_default = defined || info->has_default || info->is_optional};
        if (defined || info->has_default)
            parameter.default_value =
                parameter_value(context, &parameter, defined ? defined : &info->default_value);
        PUSH(context, parameters, parameter);
    }
    return parameters;
}

int parameter_place(const Parameters *parameters, const char *name) {
    FOR_EACH(parameter, *parameters)
        if (strcmp(parameter->name, name) == 0) return (int)(parameter - parameters->items);
    return -1;
}

static tile_value argument_or_default(const tile_call *call, const Parameters *parameters, int index) {
    bool given = index < call->argument_count && call->arguments[index].kind != TILE_VALUE_DEFAULT;
    return given ? call->arguments[index] : parameters->items[index].default_value;
}

// The type that a tensor must have, if anything before it settles that, and what settles it.
static bool settled_type(const Signature *signature, const Bindings *defines, const tile_call *call,
                         int index, DType *dtype, const char **source) {
    const ParameterInfo *infos = signature->parameters.items;
    const char *variable = infos[index].type_variable;
    const Binding *defined = variable ? bindings_find(defines, variable) : NULL;
    *dtype = defined ? defined->dtype : infos[index].dtype;
    if (!variable || defined) return !variable || defined->kind == BINDING_DTYPE;
    for (int i = 0; i < index; i++) {
        if (call->arguments[i].kind != TILE_VALUE_TENSOR || !infos[i].type_variable ||
            strcmp(infos[i].type_variable, variable) != 0)
            continue;
        *source = infos[i].name;
        return dtype_of_element(call->arguments[i].tensor->dtype, dtype);
    }
    return false;
}

static tile_status check_tensor(const Signature *signature, const Bindings *defines, const tile_call *call,
                                int index) {
    const ParameterInfo *info = &signature->parameters.items[index];
    const tile_tensor *tensor = call->arguments[index].tensor;
    const char *kernel = signature->name, *source = NULL;
    TRY(check_descriptor(kernel, info->name, tensor));
    DType dtype;
    char text[NAME_TEXT_BYTES];
    const char *given = element_text(text, tensor->dtype);
    if (!dtype_of_element(tensor->dtype, &dtype))
        return fail(TILE_ERROR_ARGUMENT, "%s: argument `%s` has %s, which is not a type of Tile's", kernel,
                    info->name, given);
    if (info->has_leading_axes ? tensor->ndim < info->rank : tensor->ndim != info->rank)
        return fail(TILE_ERROR_ARGUMENT, "%s: argument `%s` is %s, so it must have rank %d%s, not %d", kernel,
                    info->name, info->annotation, info->rank, info->has_leading_axes ? " or more" : "",
                    tensor->ndim);
    if (!settled_type(signature, defines, call, index, &dtype, &source) ||
        same_element(tile_dtype_element((tile_dtype)dtype), tensor->dtype))
        return NULL;
    return fail(TILE_ERROR_ARGUMENT, "%s: argument `%s` must have type %s%s%s%s, not %s", kernel, info->name,
                dtype_name(dtype), source ? ", as `" : "", source ? source : "", source ? "` has" : "",
                given);
}

tile_status check_argument_kinds(const Signature *signature, const Parameters *parameters,
                                 const Bindings *defines, const tile_call *call) {
    if (call->argument_count > parameters->count)
        return fail_too_many_arguments(signature->name, parameters->count, call->argument_count);
    for (int i = 0; i < parameters->count; i++) {
        const tile_parameter *parameter = &parameters->items[i];
        tile_value value = argument_or_default(call, parameters, i), converted;
        bool is_none = value.kind == TILE_VALUE_DEFAULT && parameter->has_default;
        if (!is_none && !value_as_kind(value, parameter->kind, &converted))
            return fail_wrong_kind(signature->name, parameter->name, parameter->kind, value);
        if (value.kind == TILE_VALUE_TENSOR) TRY(check_tensor(signature, defines, call, i));
    }
    return NULL;
}

static Binding value_binding(const tile_parameter *parameter, tile_value value) {
    Binding binding = {.name = parameter->name};
    if (parameter->is_constant && value.kind != TILE_VALUE_DEFAULT)
        value_as_kind(value, parameter->kind, &value);
    switch (value.kind) {
    case TILE_VALUE_BOOL:
    case TILE_VALUE_INT:
        binding.kind = value.kind == TILE_VALUE_BOOL ? BINDING_BOOL : BINDING_INT;
        binding.integer = value.integer;
        break;
    case TILE_VALUE_FLOAT:
        binding.kind = BINDING_FLOAT;
        binding.real = value.real;
        break;
    case TILE_VALUE_STRING:
        binding.kind = BINDING_STRING;
        binding.string = value.string;
        break;
    case TILE_VALUE_DTYPE:
        binding.kind = BINDING_DTYPE;
        binding.dtype = (DType)value.integer;
        break;
    case TILE_VALUE_TENSOR:
        binding.kind = BINDING_TENSOR;
        dtype_of_element(value.tensor->dtype, &binding.dtype);
        binding.rank = value.tensor->ndim;
        for (int axis = 0; axis < binding.rank; axis++) binding.lengths[axis] = value.tensor->shape[axis];
        tensor_strides(value.tensor, binding.strides);
        binding.address = tensor_address(value.tensor);
        break;
    case TILE_VALUE_DEFAULT: break;
    }
    return binding;
}

// DLPack has no tf32, so an f32 tensor is one wherever the signature or a binding asks for it.
static void adopt_tf32(const Signature *signature, const Bindings *bindings) {
    FOR_EACH(info, signature->parameters) {
        Binding *tensor = bindings_find(bindings, info->name);
        if (tensor->kind != BINDING_TENSOR || tensor->dtype != DT_F32) continue;
        const Binding *variable = info->type_variable ? bindings_find(bindings, info->type_variable) : NULL;
        bool wanted = info->type_variable
                          ? variable && variable->kind == BINDING_DTYPE && variable->dtype == DT_TF32
                          : info->dtype == DT_TF32;
        if (wanted) tensor->dtype = DT_TF32;
    }
}

Bindings call_bindings(Context *context, const Signature *signature, const Parameters *parameters,
                       const Bindings *defines, const tile_call *call) {
    Bindings bindings = {0};
    FOR_EACH(define, *defines) PUSH(context, bindings, *define);
    for (int i = 0; i < parameters->count; i++)
        bindings_set(context, &bindings,
                     value_binding(&parameters->items[i], argument_or_default(call, parameters, i)));
    adopt_tf32(signature, &bindings);
    return bindings;
}
