// Binding is on the path of every launch, and misses are routine while variants are searched. So it only
// answers yes or no, and the reason is worked out apart, for the one plan that had to fit.
#include "runtime/arguments.h"

#include "runtime/placement.h"
#include "runtime/tensor.h"
#include "support/integers.h"

#include <stdio.h>

tile_value_kind scalar_value_kind(DType dtype) {
    return dtype == DT_BOOL ? TILE_VALUE_BOOL : dtype_is_float(dtype) ? TILE_VALUE_FLOAT : TILE_VALUE_INT;
}

bool value_as_kind(tile_value value, tile_value_kind kind, tile_value *converted) {
    bool whole = value.kind == TILE_VALUE_INT || value.kind == TILE_VALUE_BOOL;
    *converted = value;
    converted->kind = kind;
    switch (kind) {
    case TILE_VALUE_BOOL: return whole && (uint64_t)value.integer <= 1;
    case TILE_VALUE_INT: return whole;
    case TILE_VALUE_FLOAT:
        if (whole) converted->real = (double)value.integer;
        return whole || value.kind == kind;
    case TILE_VALUE_DTYPE: return value.kind == kind && (uint64_t)value.integer < DT_COUNT;
    case TILE_VALUE_STRING: return value.kind == kind && value.string;
    case TILE_VALUE_TENSOR: return value.kind == kind && value.tensor;
    default: return value.kind == kind;
    }
}

bool value_as_scalar(tile_value value, DType dtype, Scalar *scalar) {
    if (!value_as_kind(value, scalar_value_kind(dtype), &value)) return false;
    if (value.kind == TILE_VALUE_FLOAT) {
        *scalar = scalar_from_double(dtype, value.real);
        return true;
    }
    *scalar = (Scalar)value.integer;
    return dtype == DT_I64 || scalar_from_int(dtype, value.integer) == *scalar;
}

static tile_value argument_at(const tile_call *call, uint32_t index) {
    return (int)index < call->argument_count ? call->arguments[index] : tile_arg_default();
}

static bool tensor_fits(const PlanParameter *parameter, const tile_tensor *tensor, tile_device device) {
    return tensor && tensor->ndim == parameter->rank && same_element(tensor->dtype, parameter->element) &&
           same_device(tensor_device(tensor), device) && (tensor->shape || !tensor->ndim);
}

static bool bind_tensor(const Frame *frame, const PlanParameter *parameter, const tile_tensor *tensor) {
    if (!tensor_fits(parameter, tensor, frame->request->device)) return false;
    uint64_t *registers = frame->registers + parameter->first;
    bool in_range = true;
    registers[0] = tensor_address(tensor);
    for (int axis = 0; axis < parameter->rank; axis++) {
        registers[1 + axis] = (uint64_t)tensor->shape[axis];
        in_range &= registers[1 + axis] <= PLAN_LENGTH_LIMIT;
    }
    tensor_strides(tensor, (int64_t *)registers + 1 + parameter->rank);
    return in_range;
}

static bool constant_fits(const Plan *plan, const PlanParameter *parameter, tile_value value) {
    if (!value_as_kind(value, parameter->value_kind, &value)) return false;
    if (value.kind == TILE_VALUE_STRING)
        return strcmp(value.string, plan_string(plan, (PlanString)parameter->value)) == 0;
    return (uint64_t)value.integer == parameter->value;
}

static bool bind_argument(const Frame *frame, const PlanParameter *parameter, tile_value value) {
    if (value.kind == TILE_VALUE_DEFAULT) return parameter->has_default; // its register starts with that
    switch ((Role)parameter->role) {
    case ROLE_TENSOR: return value.kind == TILE_VALUE_TENSOR && bind_tensor(frame, parameter, value.tensor);
    case ROLE_SCALAR: return value_as_scalar(value, parameter->dtype, &frame->registers[parameter->first]);
    case ROLE_CONSTANT: return constant_fits(frame->plan, parameter, value);
    case ROLE_ABSENT: break;
    }
    return false;
}

static const char *kind_name(tile_value_kind kind) {
    static const char *const names[] = {"nothing", "a tensor", "a bool", "an integer",
                                        "a float", "a string", "a type"};
    return (unsigned)kind < COUNT_OF(names) ? names[kind] : "a value of no known kind";
}

tile_status fail_wrong_kind(const char *kernel, const char *parameter, tile_value_kind wanted,
                            tile_value given) {
    if (given.kind == TILE_VALUE_DEFAULT)
        return fail(TILE_ERROR_ARGUMENT, "%s: argument `%s` is missing", kernel, parameter);
    if (given.kind == wanted)
        return fail(TILE_ERROR_ARGUMENT, "%s: argument `%s` is not valid as %s", kernel, parameter,
                    kind_name(wanted));
    return fail(TILE_ERROR_ARGUMENT, "%s: argument `%s` must be %s, not %s", kernel, parameter,
                kind_name(wanted), kind_name(given.kind));
}

tile_status fail_too_many_arguments(const char *kernel, int wanted, int given) {
    return fail(TILE_ERROR_ARGUMENT, "%s takes %d argument%s, not %d", kernel, wanted, wanted == 1 ? "" : "s",
                given);
}

tile_status check_descriptor(const char *kernel, const char *parameter, const tile_tensor *tensor) {
    if (tensor->ndim < 0 || tensor->ndim > TILE_MAX_RANK)
        return fail(TILE_ERROR_ARGUMENT, "%s: argument `%s` has rank %d, and the limit is %d", kernel,
                    parameter, tensor->ndim, TILE_MAX_RANK);
    if (tensor->ndim && !tensor->shape)
        return fail(TILE_ERROR_ARGUMENT, "%s: argument `%s` has a null shape", kernel, parameter);
    for (int axis = 0; axis < tensor->ndim; axis++)
        if ((uint64_t)tensor->shape[axis] > PLAN_LENGTH_LIMIT)
            return fail(TILE_ERROR_ARGUMENT,
                        "%s: argument `%s` has length %lld on axis %d, which is not from 0 to 2^48", kernel,
                        parameter, (long long)tensor->shape[axis], axis);
    return NULL;
}

// "argument 'x'" or "result 0"
enum { LABEL_BYTES = 160 };

static const char *label_of(char label[LABEL_BYTES], const Plan *plan, const PlanParameter *parameter) {
    if (parameter->name)
        snprintf(label, LABEL_BYTES, "argument `%.128s`", plan_string(plan, parameter->name));
    else
        snprintf(label, LABEL_BYTES, "result %d",
                 (int)(parameter - PLAN_ITEMS(plan, PlanParameter, plan->results)));
    return label;
}

// NULL if the type, rank and device are right.
COLD static tile_status explain_tensor(const Frame *frame, const PlanParameter *parameter,
                                       const tile_tensor *tensor) {
    const Plan *plan = frame->plan;
    const char *kernel = plan_string(plan, plan->name);
    char label[LABEL_BYTES], given[NAME_TEXT_BYTES], wanted[NAME_TEXT_BYTES];
    label_of(label, plan, parameter);
    tile_device device = tensor_device(tensor);
    if (!same_device(device, frame->request->device))
        return fail(TILE_ERROR_ARGUMENT, "%s: %s is on device %s, but the call's first tensor is on %s",
                    kernel, label, device_text(given, device), device_text(wanted, frame->request->device));
    if (device.device_type != plan->device_type)
        return fail(TILE_ERROR_ARGUMENT, "%s: %s is on device %s, but the target is %s", kernel, label,
                    device_text(given, device), plan_string(plan, plan->target));
    if (!same_element(tensor->dtype, parameter->element))
        return fail(TILE_ERROR_ARGUMENT, "%s: %s must have type %s, not %s", kernel, label,
                    dtype_name(parameter->dtype), element_text(given, tensor->dtype));
    if (tensor->ndim != parameter->rank)
        return fail(TILE_ERROR_ARGUMENT, "%s: %s must have rank %d, not %d", kernel, label, parameter->rank,
                    tensor->ndim);
    return tensor->shape || !tensor->ndim
               ? NULL
               : fail(TILE_ERROR_ARGUMENT, "%s: %s has a null shape", kernel, label);
}

COLD static tile_status explain_argument(const Frame *frame, const PlanParameter *parameter,
                                         tile_value value) {
    const char *kernel = plan_string(frame->plan, frame->plan->name),
               *name = plan_string(frame->plan, parameter->name);
    tile_value converted;
    if (!value_as_kind(value, parameter->value_kind, &converted))
        return fail_wrong_kind(kernel, name, parameter->value_kind, value);
    if (parameter->role == ROLE_SCALAR)
        return fail(TILE_ERROR_ARGUMENT, "%s: argument `%s` is %lld, which does not fit %s", kernel, name,
                    (long long)value.integer, dtype_name(parameter->dtype));
    if (parameter->role == ROLE_TENSOR) {
        TRY(check_descriptor(kernel, name, value.tensor));
        TRY(explain_tensor(frame, parameter, value.tensor));
    }
    return fail(TILE_ERROR_ARGUMENT, "%s: argument `%s` is not what the kernel was compiled for", kernel,
                name);
}

static tile_status bind_results(const Frame *frame) {
    const Plan *plan = frame->plan;
    const tile_call *call = frame->request->call;
    Goal goal = frame->request->goal;
    if (goal == GOAL_SHAPES || (goal != GOAL_LAUNCH && !call->result_count)) return NULL;
    if (call->result_count != (int)plan->results.count)
        return fail(TILE_ERROR_ARGUMENT, "%s has %u result%s, but the call gives %d",
                    plan_string(plan, plan->name), plan->results.count, plan->results.count == 1 ? "" : "s",
                    call->result_count);
    const PlanParameter *results = PLAN_ITEMS(plan, PlanParameter, plan->results);
    for (int i = 0; i < call->result_count; i++)
        frame->registers[results[i].first] = tensor_address(&call->results[i]);
    return NULL;
}

tile_status bind_arguments(Frame *frame) {
    const Plan *plan = frame->plan;
    const tile_call *call = frame->request->call;
    if (call->argument_count > (int)plan->parameters.count)
        return fail_too_many_arguments(plan_string(plan, plan->name), (int)plan->parameters.count,
                                       call->argument_count);
    bool right_device = frame->request->device.device_type == plan->device_type;
    const PlanParameter *parameters = PLAN_ITEMS(plan, PlanParameter, plan->parameters);
    for (uint32_t i = 0; i < plan->parameters.count; i++) {
        tile_value value = argument_at(call, i);
        if (bind_argument(frame, &parameters[i], value) && (right_device || value.kind != TILE_VALUE_TENSOR))
            continue;
        frame->missed = true;
        return frame->must_fit ? explain_argument(frame, &parameters[i], value) : NULL;
    }
    return bind_results(frame);
}

static const int64_t *lengths_of(const Frame *frame, const PlanParameter *tensor) {
    return (const int64_t *)frame->registers + tensor->first + 1;
}

tile_status shape_results(const Frame *frame, tile_shape *shapes) {
    const Plan *plan = frame->plan;
    const PlanParameter *results = PLAN_ITEMS(plan, PlanParameter, plan->results);
    for (uint32_t i = 0; i < plan->results.count; i++) {
        tile_shape *shape = &shapes[i];
        shape->dtype = results[i].dtype;
        shape->rank = results[i].rank;
        memcpy(shape->lengths, lengths_of(frame, &results[i]), sizeof(int64_t) * results[i].rank);
        char text[LENGTHS_TEXT_BYTES];
        if (!contiguous_bytes(results[i].dtype, shape->rank, shape->lengths, &shape->bytes))
            return fail(TILE_ERROR_MEMORY, "%s: result %u, of shape %s, is too large for any memory",
                        plan_string(plan, plan->name), i, lengths_text(text, shape->rank, shape->lengths));
    }
    return NULL;
}

static tile_status check_result(const Frame *frame, int index) {
    const Plan *plan = frame->plan;
    const PlanParameter *result = PLAN_ITEMS(plan, PlanParameter, plan->results) + index;
    const tile_tensor *tensor = &frame->request->call->results[index];
    if (!tensor_fits(result, tensor, frame->request->device) ||
        frame->request->device.device_type != plan->device_type)
        return explain_tensor(frame, result, tensor);
    const int64_t *lengths = lengths_of(frame, result);
    int64_t count = 1;
    bool same = true, contiguous = true;
    for (int axis = result->rank - 1; axis >= 0; axis--) {
        same &= tensor->shape[axis] == lengths[axis];
        contiguous &= !tensor->strides || lengths[axis] == 1 || tensor->strides[axis] == count;
        count = wrapping_mul(count, lengths[axis]);
    }
    char wanted[LENGTHS_TEXT_BYTES], given[LENGTHS_TEXT_BYTES];
    if (!same)
        return fail(TILE_ERROR_ARGUMENT, "%s: result %d must have shape %s, not %s",
                    plan_string(plan, plan->name), index, lengths_text(wanted, result->rank, lengths),
                    lengths_text(given, result->rank, tensor->shape));
    if (!contiguous && count)
        return fail(TILE_ERROR_ARGUMENT, "%s: result %d must be contiguous, but has strides %s",
                    plan_string(plan, plan->name), index, lengths_text(given, result->rank, tensor->strides));
    return NULL;
}

tile_status check_results(const Frame *frame) {
    for (int i = 0; i < frame->request->call->result_count; i++) TRY(check_result(frame, i));
    return NULL;
}

tile_status fail_with_message(const Plan *plan, tile_code code, const PlanMessage *message, int64_t actual,
                              int64_t declared) {
    SourceLine place = {plan_string(plan, message->path), plan_string(plan, message->source_line),
                        message->line, message->column, message->length};
    const char *kernel = plan_string(plan, plan->name), *text = plan_string(plan, message->text);
    if (message->axis < 0) return fail_at(code, place, "%s: %s", kernel, text);
    // The text ends with the declared length, which may be a number already.
    char value[NAME_TEXT_BYTES];
    size_t size = (size_t)snprintf(value, sizeof value, "length %lld", (long long)declared);
    bool is_number = strlen(text) >= size && strcmp(text + strlen(text) - size, value) == 0;
    snprintf(value, sizeof value, " = %lld", (long long)declared);
    return fail_at(code, place, "%s: wrong shape: %s%s, not %lld", kernel, text, is_number ? "" : value,
                   (long long)actual);
}

// Memory

typedef struct Region {
    const PlanParameter *tensor;
    uint64_t low, high;
} Region;

static Placement placement_of(const Frame *frame, const PlanParameter *tensor) {
    const int64_t *lengths = lengths_of(frame, tensor);
    return (Placement){frame->registers[tensor->first], tensor->element.bits, tensor->rank, lengths,
                       tensor->name ? lengths + tensor->rank : NULL};
}

COLD static tile_status fail_for_memory(const Plan *plan, const PlanParameter *tensor, const char *problem,
                                        const PlanParameter *other) {
    char first[LABEL_BYTES], second[LABEL_BYTES];
    return fail(TILE_ERROR_ARGUMENT, "%s: %s %s%s", plan_string(plan, plan->name),
                label_of(first, plan, tensor), problem, other ? label_of(second, plan, other) : "");
}

static tile_status check_pair(const Frame *frame, const Region *a, const Region *b) {
    if (a->high <= b->low || b->high <= a->low || !(a->tensor->is_written || b->tensor->is_written))
        return NULL;
    Placement first = placement_of(frame, a->tensor), second = placement_of(frame, b->tensor);
    if (!placements_overlap(&first, &second)) return NULL;
    const Region *written = a->tensor->is_written ? a : b;
    return fail_for_memory(frame->plan, written->tensor, "is written, and overlaps ",
                           (written == a ? b : a)->tensor);
}

tile_status check_memory(const Frame *frame) {
    const Plan *plan = frame->plan;
    const tile_call *call = frame->request->call;
    uint32_t parameter_count = plan->parameters.count, count = 0;
    uint64_t workspace = (uintptr_t)call->workspace, needed = frame->registers[REGISTER_WORKSPACE_BYTES];
    uint64_t workspace_end = needed ? frame->registers[REGISTER_WORKSPACE] + needed : 0;
    Region regions[parameter_count + plan->results.count + 1];
    for (uint32_t i = 0; i < parameter_count + plan->results.count; i++) {
        const PlanParameter *tensor =
            i < parameter_count ? PLAN_ITEMS(plan, PlanParameter, plan->parameters) + i
                                : PLAN_ITEMS(plan, PlanParameter, plan->results) + (i - parameter_count);
        if (tensor->role != ROLE_TENSOR) continue;
        Placement placement = placement_of(frame, tensor);
        Extent extent = placement_extent(&placement);
        if (extent.low == extent.high) continue;
        if (!placement.address)
            return fail_for_memory(plan, tensor, "has elements, but its data is null", NULL);
        if (tensor->is_written && placement_overlaps_itself(&placement))
            return fail_for_memory(plan, tensor, "is written, but its strides make it overlap itself", NULL);
        if (placement.address >= workspace && placement.address < workspace_end)
            return fail_for_memory(plan, tensor, "overlaps the workspace", NULL);
        regions[count] = (Region){tensor, placement.address + (uint64_t)extent.low,
                                  placement.address + (uint64_t)extent.high};
        for (uint32_t earlier = 0; earlier < count; earlier++)
            TRY(check_pair(frame, &regions[count], &regions[earlier]));
        count++;
    }
    return NULL;
}
