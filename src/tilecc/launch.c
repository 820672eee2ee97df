#include "tilecc/launch.h"

#include "libtile/bindings.h"
#include "runtime/placement.h"
#include "runtime/tensor.h"
#include "tilecc/inputs.h"
#include "tilecc/interpret.h"

#include <stdio.h>
#include <stdlib.h>

enum { ALIGNMENT = 256, POISON = 0xFF };

// A run of host memory with its copy on the device.
typedef struct Mirror {
    void *host, *device;
    size_t bytes;
    bool is_written;
} Mirror;

typedef struct LaunchState {
    Context *context;
    VEC(Mirror) mirrors;
    void *workspace_on_host;
} LaunchState;

typedef struct Allocation {
    tile_device device;
    void *memory;
} Allocation;

static void release(void *data) {
    tile_memory_free(((Allocation *)data)->device, ((Allocation *)data)->memory);
}

// NULL after an error.
static char *allocate(Context *context, tile_device device, size_t bytes) {
    Allocation *allocation = NEW(context, Allocation);
    allocation->device = device;
    context_defer(context, release, allocation);
    report_status(context, tile_memory_allocate(device, bytes ? bytes : 1, &allocation->memory));
    return allocation->memory;
}

// Gives the device's address for `address`, or 0 after an error.
static uint64_t mirror(Launch *launch, uint64_t address, Extent extent, bool is_written) {
    Context *context = launch->state->context;
    if (launch->device.device_type == TILE_CPU) return address;
    uint64_t low = address + (uint64_t)extent.low;
    size_t bytes = (size_t)(extent.high - extent.low), skew = low % ALIGNMENT;
    char *memory = allocate(context, launch->device, skew + bytes);
    if (!memory) return 0;
    PUSH(context, launch->state->mirrors, (Mirror){as_pointer(low), memory + skew, bytes, is_written});
    return (uintptr_t)memory + skew - (uint64_t)extent.low;
}

static tile_value value_on_device(Launch *launch, const Binding *on_host, bool is_written,
                                  tile_tensor *tensor) {
    Binding *binding = context_copy(launch->state->context, on_host, sizeof *on_host);
    if (binding->kind == BINDING_TENSOR) {
        Placement placement = {binding->address, dtype_bits(binding->dtype), binding->rank, binding->lengths,
                               binding->strides};
        binding->address = mirror(launch, binding->address, placement_extent(&placement), is_written);
    }
    return binding_to_value(binding, launch->device, tensor);
}

// Everything but the tensors. DLPack has no tf32, so a type variable that stands for it is bound too.
static Bindings defines_of(Context *context, const Signature *signature, const Bindings *bindings) {
    Bindings defines = {0};
    FOR_EACH(binding, *bindings)
        if (binding->kind != BINDING_TENSOR) PUSH(context, defines, *binding);
    FOR_EACH(info, signature->parameters) {
        const Binding *tensor = bindings_find(bindings, info->name);
        if (tensor && tensor->kind == BINDING_TENSOR && tensor->dtype == DT_TF32 && info->type_variable)
            bindings_set(context, &defines,
                         (Binding){.name = info->type_variable, .kind = BINDING_DTYPE, .dtype = DT_TF32});
    }
    return defines;
}

static void bind_tensors(Launch *launch, const Signature *signature, const Bindings *bindings) {
    Context *context = launch->state->context;
    tile_value *arguments = NEW_ARRAY(context, tile_value, signature->parameters.count);
    for (int i = 0; i < signature->parameters.count; i++) {
        const ParameterInfo *info = &signature->parameters.items[i];
        const Binding *binding = bindings_find(bindings, info->name);
        if (binding && (info->kind == PARAMETER_TENSOR || binding->kind == BINDING_TENSOR))
            arguments[i] = value_on_device(launch, binding, info->is_inout, NEW(context, tile_tensor));
    }
    launch->call.arguments = arguments;
    launch->call.argument_count = signature->parameters.count;
}

static bool make_results(Launch *launch) {
    Context *context = launch->state->context;
    int count = tile_kernel_result_count(launch->kernel);
    tile_shape *shapes = NEW_ARRAY(context, tile_shape, count);
    tile_tensor *results = NEW_ARRAY(context, tile_tensor, count);
    if (!report_status(context, tile_kernel_shapes(launch->kernel, &launch->call, shapes))) return false;
    for (int i = 0; i < count; i++) {
        HostTensor tensor =
            aligned_tensor(context, (DType)shapes[i].dtype, shapes[i].rank, shapes[i].lengths);
        memset(tensor.data, POISON, shapes[i].bytes);
        Binding output = tensor_binding(context_format(context, "%d", i), &tensor);
        PUSH(context, launch->outputs, output);
        value_on_device(launch, &output, true, &results[i]);
    }
    launch->call.results = results;
    launch->call.result_count = count;
    return true;
}

static void make_workspace(Launch *launch) {
    Context *context = launch->state->context;
    size_t *bytes = &launch->call.workspace_bytes;
    if (!report_status(context, tile_kernel_prepare(launch->kernel, &launch->call, bytes)) || !*bytes) return;
    void *memory = launch->state->workspace_on_host = allocate(context, tile_device_of(TILE_CPU, 0), *bytes);
    if (memory)
        launch->call.workspace =
            as_pointer(mirror(launch, (uintptr_t)memory, (Extent){0, (int64_t)*bytes}, false));
}

Launch *launch_create(Command *command, Context *context, const Module *module, const Definition *entry,
                      const Bindings *bindings, const Target *target, const Options *options) {
    int errors = context->error_count;
    Launch *launch = NEW(context, Launch);
    launch->state = NEW(context, LaunchState);
    launch->state->context = context;
    if (!report_status(context, tile_tool_hardware(target, &launch->device, NULL, 0))) return NULL;
    const Signature *signature = entry_signature(context, entry);
    launch->kernel =
        tile_tool_kernel(context, &(KernelRecipe){.module = module,
                                                  .entry = entry,
                                                  .defines = defines_of(context, signature, bindings),
                                                  .target = context_copy(context, target, sizeof *target),
                                                  .options = *options,
                                                  .print = print_kernel_line,
                                                  .print_data = command});
    bind_tensors(launch, signature, bindings);
    if (context->error_count == errors && make_results(launch)) make_workspace(launch);
    return context->error_count == errors ? launch : NULL;
}

bool launch_run(Launch *launch) {
    LaunchState *state = launch->state;
    if (state->workspace_on_host) memset(state->workspace_on_host, POISON, launch->call.workspace_bytes);
    tile_status status = NULL;
    FOR_EACH(each, state->mirrors)
        if (!status) status = tile_memory_upload(launch->device, each->device, each->host, each->bytes);
    if (!status) status = tile_kernel_launch(launch->kernel, &launch->call);
    if (!status) status = tile_stream_wait(launch->device, NULL);
    FOR_EACH(each, state->mirrors)
        if (!status && each->is_written)
            status = tile_memory_download(launch->device, each->host, each->device, each->bytes);
    return report_status(state->context, status);
}
