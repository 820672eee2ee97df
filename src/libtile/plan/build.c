#include "libtile/plan/build.h"

#include "ir/prover.h"
#include "libtile/bindings.h"
#include "libtile/parameters.h"
#include "libtile/plan/writer.h"
#include "libtile/targets.h"
#include "runtime/arguments.h"
#include "support/integers.h"

#include <string.h>

_Static_assert(PLAN_LENGTH_LIMIT == MAX_LENGTH, "the launcher refuses the lengths that the prover rules out");
_Static_assert(TILE_MAX_RANK == MAX_RANK, "tile.h states the IR's limit");

typedef VEC(PlanParameter) PlanParameters;
typedef VEC(PlanMessage) PlanMessages;

// Parameters and results

static PlanParameter plan_tensor(PlanWriter *w, const Value *tensor, bool is_written) {
    bool is_result = tensor->origin == ORIGIN_OUTPUT;
    Register first = w->tensor_registers[is_result][tensor->index] = new_register(w, 0);
    for (int i = 0; i < tensor->shape.rank * (is_result ? 1 : 2); i++) new_register(w, 0);
    return (PlanParameter){.first = first,
                           .element = tile_dtype_element((tile_dtype)tensor->dtype),
                           .role = ROLE_TENSOR,
                           .dtype = tensor->dtype,
                           .rank = (uint8_t)tensor->shape.rank,
                           .is_written = is_written,
                           .value_kind = TILE_VALUE_TENSOR};
}

static PlanParameter plan_scalar(PlanWriter *w, const Value *scalar, const tile_parameter *declared) {
    PlanParameter planned = {
        .role = ROLE_SCALAR, .dtype = scalar->dtype, .value_kind = scalar_value_kind(scalar->dtype)};
    planned.has_default =
        declared->has_default && value_as_scalar(declared->default_value, scalar->dtype, &planned.value);
    planned.first = w->tensor_registers[false][scalar->index] = new_register(w, planned.value);
    return planned;
}

static PlanParameter plan_constant(PlanWriter *w, const tile_parameter *declared, const Binding *bound) {
    tile_value value = bound ? parameter_value(w->context, declared, bound) : declared->default_value;
    if (value.kind == TILE_VALUE_DEFAULT)
        return (PlanParameter){.role = ROLE_ABSENT, .value_kind = declared->kind, .has_default = true};
    bool is_string = value.kind == TILE_VALUE_STRING;
    bool is_default = declared->has_default && declared->default_value.kind == value.kind &&
                      (is_string ? strcmp(value.string, declared->default_value.string) == 0
                                 : value.integer == declared->default_value.integer);
    return (PlanParameter){.role = ROLE_CONSTANT,
                           .value_kind = value.kind,
                           .has_default = is_default,
                           .value = is_string ? write_string(w, value.string) : (uint64_t)value.integer};
}

static const Parameter *run_time_parameter(const Func *func, const char *name) {
    FOR_EACH(parameter, func->parameters)
        if (strcmp(parameter->name, name) == 0) return parameter;
    return NULL;
}

static PlanArray write_parameters(PlanWriter *w, const Parameters *declared, const Bindings *bindings) {
    PlanParameters parameters = {0};
    FOR_EACH(each, *declared) {
        const Parameter *parameter = run_time_parameter(w->func, each->name);
        PlanParameter planned = {.role = ROLE_ABSENT, .value_kind = each->kind, .has_default = true};
        if (each->is_constant)
            planned = plan_constant(w, each, bindings_find(bindings, each->name));
        else if (parameter && is_tensor(parameter->value))
            planned = plan_tensor(w, parameter->value, parameter->is_inout);
        else if (parameter)
            planned = plan_scalar(w, parameter->value, each);
        planned.name = write_string(w, each->name);
        PUSH(w->context, parameters, planned);
    }
    return WRITE_VEC(w, parameters);
}

static PlanArray write_results(PlanWriter *w) {
    PlanParameters results = {0};
    FOR_EACH(output, w->func->outputs) PUSH(w->context, results, plan_tensor(w, *output, true));
    return WRITE_VEC(w, results);
}

// The head

static void write_guards(PlanWriter *w) {
    FOR_EACH(guard, w->func->guards) {
        const Atom *atom = sym_as_atom(guard->sym);
        if (atom && atom->kind == ATOM_MOD && !guard->low && !guard->high && sym_is_int(atom->right) &&
            is_power_of_two(atom->right->constant)) {
            Register dividend = register_of_sym(w, atom->left);
            write_step(w, STEP_GUARD_BITS, 0, dividend, register_of_int(w, atom->right->constant - 1),
                       REGISTER_ZERO);
            continue;
        }
        Register value = register_of_sym(w, guard->sym), low = register_of_int(w, guard->low);
        write_step(w, STEP_GUARD, 0, value, low, register_of_int(w, guard->high));
    }
}

static PlanMessage plan_message(PlanWriter *w, Location location, const char *text) {
    SourceLine place = source_line_of(w->context, location);
    PlanMessage message = {.line = place.line, .column = place.column, .length = place.length, .axis = -1};
    message.text = write_string(w, text && *text ? text : "an assert failed");
    message.path = write_string(w, place.path);
    message.source_line = write_string(w, place.text);
    return message;
}

static PlanArray write_checks(PlanWriter *w) {
    PlanMessages messages = {0};
    FOR_EACH(check, w->func->checks) {
        PlanMessage message = plan_message(w, check->location, check->message);
        if (check->parameter >= 0 && !check->condition) message.axis = check->axis;
        if (check->condition) write_host_block(w, check->condition, NULL);
        Register left = check->condition ? register_of_value(w, block_yield(check->condition)->operands[0])
                                         : register_of_sym(w, check->left);
        Register right = check->condition ? register_of_int(w, 1) : register_of_sym(w, check->right);
        write_step(w, STEP_CHECK, (uint32_t)messages.count, left, right, REGISTER_ZERO);
        PUSH(w->context, messages, message);
    }
    return WRITE_VEC(w, messages);
}

static void write_result_lengths(PlanWriter *w) {
    FOR_EACH(output, w->func->outputs)
        for (int axis = 0; axis < (*output)->shape.rank; axis++) {
            Register length = register_of_sym(w, (*output)->shape.lengths[axis]);
            write_step(w, STEP_MAX, register_of_value(w, *output) + 1 + (Register)axis, length, REGISTER_ZERO,
                       REGISTER_ZERO);
        }
}

// The body

static PlanTensorMap plan_tensor_map(PlanWriter *w, const TensorMap *map) {
    PlanTensorMap planned = {.address = register_of_address(w, map->tensor),
                             .element_bytes = (uint8_t)map->element_bytes,
                             .rank = (uint8_t)map->rank,
                             .swizzle_bytes = (uint8_t)map->swizzle_bytes,
                             .is_written = !tensor_is_read_only(w->func, map->tensor)};
    for (int axis = 0; axis < map->rank; axis++) {
        planned.lengths[axis] = register_of_sym(w, map->lengths[axis]);
        planned.byte_strides[axis] = axis ? register_of_sym(w, map->byte_strides[axis]) : REGISTER_ZERO;
        planned.box[axis] = (uint32_t)map->box[axis];
    }
    return planned;
}

static PlanSlot plan_slot(PlanWriter *w, const Kernel *kernel, const KernelArgument *argument,
                          int map_count) {
    switch (argument->kind) {
    case ARGUMENT_SCALAR: return (PlanSlot){SLOT_REGISTER, register_of_value(w, argument->value)};
    case ARGUMENT_POINTER: return (PlanSlot){SLOT_REGISTER, register_of_address(w, argument->value)};
    case ARGUMENT_SYM: return (PlanSlot){SLOT_REGISTER, register_of_sym(w, argument->sym)};
    case ARGUMENT_MAGIC:
        return (PlanSlot){SLOT_REGISTER, compute(w, STEP_MAGIC, register_of_sym(w, argument->sym),
                                                 REGISTER_ZERO, REGISTER_ZERO)};
    case ARGUMENT_SCRATCH: return (PlanSlot){SLOT_REGISTER, register_of_scratch(w, kernel)};
    case ARGUMENT_TENSOR_MAP: return (PlanSlot){SLOT_TENSOR_MAP, (uint32_t)map_count};
    case ARGUMENT_FAULT: return (PlanSlot){SLOT_FAULT, 0};
    case ARGUMENT_PRINT: return (PlanSlot){SLOT_PRINT, 0};
    }
    internal_error(w->context, "a kernel argument of kind %d", (int)argument->kind);
}

static void write_launch(PlanWriter *w, Op *op) {
    if (op->code != OP_GRID) return;
    const Kernel *kernel = map_get(&w->kernel_of_grid, op);
    REQUIRE(w->context, kernel);
    PlanKernel planned = {.symbol = write_string(w, kernel->symbol),
                          .threads = (uint32_t)kernel->threads,
                          .shared_bytes = (uint32_t)kernel->shared_bytes,
                          .cluster = (uint32_t)kernel->cluster,
                          .task_cost = kernel->task_cost};
    VEC(PlanSlot) slots = {0};
    VEC(PlanTensorMap) maps = {0};
    FOR_EACH(argument, kernel->arguments) {
        PUSH(w->context, slots, plan_slot(w, kernel, argument, maps.count));
        if (argument->kind == ARGUMENT_TENSOR_MAP) PUSH(w->context, maps, plan_tensor_map(w, argument->map));
        planned.faults |= argument->kind == ARGUMENT_FAULT;
        planned.prints |= argument->kind == ARGUMENT_PRINT;
    }
    planned.slots = WRITE_VEC(w, slots);
    planned.maps = WRITE_VEC(w, maps);
    planned.tasks = register_of_sym(w, kernel->tasks);
    planned.scratch_bytes = kernel->scratch_bytes ? register_of_sym(w, kernel->scratch_bytes) : REGISTER_ZERO;
    write_step(w, STEP_LAUNCH, (uint32_t)w->kernels.count, REGISTER_ZERO, REGISTER_ZERO, REGISTER_ZERO);
    PUSH(w->context, w->kernels, planned);
}

static PlanArray write_asserts(PlanWriter *w) {
    PlanMessages messages = {0};
    FOR_EACH(op, w->program->asserts)
        PUSH(w->context, messages, plan_message(w, (*op)->location, (*op)->message));
    return WRITE_VEC(w, messages);
}

static PlanArray write_prints(PlanWriter *w) {
    VEC(PlanPrint) prints = {0};
    FOR_EACH(each, w->program->prints) {
        const Op *op = *each;
        VEC(PlanPrintOperand) operands = {0};
        for (int i = 0; i < op->operand_count; i++)
            PUSH(w->context, operands,
                 (PlanPrintOperand){write_string(w, op->print.pieces[i]), op->operands[i]->dtype,
                                    (uint8_t)op->operands[i]->shape.rank});
        PlanString end = write_string(w, op->print.pieces[op->operand_count]);
        PUSH(w->context, prints, (PlanPrint){WRITE_VEC(w, operands), end});
    }
    return WRITE_VEC(w, prints);
}

static void end_section(PlanWriter *w) {
    write_step(w, STEP_END, 0, REGISTER_ZERO, REGISTER_ZERO, REGISTER_ZERO);
}

static void write_program(PlanWriter *w, Plan *plan) {
    const Program *program = w->program;
    FOR_EACH(kernel, program->kernels) map_put(w->context, &w->kernel_of_grid, (*kernel)->grid, *kernel);
    write_workspace_size(w);
    end_section(w);
    plan->body = (uint32_t)w->instructions.count;
    write_workspace_places(w);
    write_host_block(w, w->func->body, write_launch);
    plan->kernels = WRITE_VEC(w, w->kernels);
    plan->asserts = write_asserts(w);
    plan->prints = write_prints(w);
    plan->code = write_array(w, program->code, (int)program->code_size, 1);
    write_string(w, ""); // ends code that is text
}

const Plan *build_plan(const KernelRecipe *recipe, const Bindings *bindings, Func *func,
                       const Program *program) {
    Context *context = func->context;
    PlanWriter writer = {.context = context,
                         .func = func,
                         .program = program,
                         .bytes = {.context = context},
                         .tensor_registers = {NEW_ARRAY(context, Register, func->parameters.count),
                                              NEW_ARRAY(context, Register, func->outputs.count)}};
    PlanWriter *w = &writer;
    Plan plan = {.magic = PLAN_MAGIC,
                 .version = PLAN_VERSION,
                 .device_type = target_device_type(func->target),
                 .cpu_features = features_in_code(func->target),
                 .cores = func->options->cores};
    write_array(w, &plan, 1, sizeof plan);
    for (int i = 0; i < FIXED_REGISTERS; i++) new_register(w, 0);
    plan.name = write_string(w, func->name);
    plan.target = write_string(w, func->target->name);

    Parameters declared =
        declared_parameters(context, entry_signature(context, recipe->entry), &recipe->defines);
    plan.parameters = write_parameters(w, &declared, bindings);
    plan.results = write_results(w);
    write_guards(w);
    plan.checks = write_checks(w);
    write_result_lengths(w);
    if (program) write_program(w, &plan);
    end_section(w);

    plan.registers = WRITE_VEC(w, w->registers);
    plan.instructions = WRITE_VEC(w, w->instructions);
    plan.size = (uint32_t)w->bytes.size;
    return memcpy(w->bytes.data, &plan, sizeof plan);
}
