// An entry point becomes a Func: its parameters and dimensions, the checks of a launch, and its outputs.
#include "frontend/elaborate/elaborator.h"
#include "ir/rewrite.h"
#include "ir/specialize.h"
#include "ir/verify.h"
#include "support/integers.h"

#include <string.h>

enum { ALIGNED_ADDRESS = 1 << 20 };

Elaborator *create_elaborator(Context *context, const Definition *entry, const Target *target,
                              const Options *options) {
    static const Options no_options = {0};
    static const Target no_target = {.kind = TARGET_INTERP, .name = "interp", .cores = 1};
    Elaborator *e = NEW(context, Elaborator);
    e->context = context;
    e->module = entry->file->module;
    e->func =
        func_create(context, entry->name, target ? target : &no_target, options ? options : &no_options);
    e->func->location = entry->location;
    e->builder = (Builder){e->func, e->func->body, NULL, entry->location};
    push_frame(e, entry->file, entry, NULL);
    return e;
}

const Binding *find_binding(const Bindings *bindings, const char *name) {
    for (int i = bindings ? bindings->count - 1 : -1; i >= 0; i--)
        if (strcmp(bindings->items[i].name, name) == 0) return &bindings->items[i];
    return NULL;
}

static const Binding *binding_of_kind(const Elaborator *e, const char *name, BindingKind kind) {
    const Binding *binding = find_binding(e->bindings, name);
    return binding && binding->kind == kind ? binding : NULL;
}

// Examples

static void set_example(Value *value, int64_t example) {
    value->has_example = true;
    value->example = example;
}

static void set_tensor_example(Elaborator *e, const Parameter *parameter) {
    Value *tensor = parameter->value;
    const Binding *binding = binding_of_kind(e, parameter->name, BINDING_TENSOR);
    int64_t lengths[MAX_RANK] = {0}, stride = 1;
    for (int axis = 0; !binding && axis < tensor->shape.rank; axis++)
        if (!sym_example(tensor->shape.lengths[axis], &lengths[axis])) return;
    if (!binding && !e->has_examples) return;
    for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
        set_example(parameter->actual_lengths[axis], binding ? binding->lengths[axis] : lengths[axis]);
        set_example(sym_as_atom(tensor->strides[axis])->value, binding ? binding->strides[axis] : stride);
        stride = wrapping_mul(stride, lengths[axis]);
    }
    set_example(tensor->address, binding ? (int64_t)binding->address : ALIGNED_ADDRESS);
}

static Object *define_dimension(Elaborator *e, const char *name, Sym *solution) {
    Value *dimension = func_add_dimension(e->func, name, solution);
    const Binding *binding = find_binding(e->bindings, name);
    int64_t example;
    if (binding && (binding->kind != BINDING_INT || binding->integer < 0 || binding->integer > MAX_LENGTH))
        reject(e, "the dimension `%s` must be an integer from 0 to 2**48", name);
    if (sym_example(solution, &example))
        set_example(dimension, example);
    else if (binding)
        set_example(dimension, binding->integer);
    if (binding && binding->is_exact && dimension->example != binding->integer)
        reject_with_fix(e, context_format(e->context, "leave out -D %s", name),
                        "-D gives %s=%lld, but the arguments give %s=%lld", name, (long long)binding->integer,
                        name, (long long)dimension->example);
    e->has_examples |= dimension->has_example;
    return size_object(e, sym_value(e->func, dimension));
}

// Parameters

static bool is_absent(Elaborator *e, const Formal *formal, const Annotation *annotation) {
    const Binding *binding = find_binding(e->bindings, formal->name);
    if (binding && binding->kind == BINDING_NONE && !annotation->is_optional)
        reject(e, "`%s` is not optional, so it cannot be None", formal->name);
    if (binding) return binding->kind == BINDING_NONE;
    return annotation->is_optional && annotation->kind != PARAMETER_TENSOR && formal->default_value &&
           formal->default_value->kind == EXPR_NONE;
}

static Object *constant_parameter(Elaborator *e, const Formal *formal, const Annotation *annotation) {
    const Binding *binding = find_binding(e->bindings, formal->name);
    if (!binding && !formal->default_value)
        reject_with_fix(e,
                        context_format(e->context,
                                       "bind it with -D %s=VALUE or in a `@check`, or give it a default",
                                       formal->name),
                        "the constant `%s` has no value", formal->name);
    return constant_argument(e, formal, annotation->constant_kind,
                             binding ? binding_object(e, binding) : evaluate_expr(e, formal->default_value));
}

static Object *scalar_parameter(Elaborator *e, const Formal *formal, const Annotation *annotation) {
    Value *value = func_add_scalar(e->func, formal->name, declared_dtype(e, annotation));
    const Binding *binding = binding_of_kind(e, formal->name, BINDING_INT);
    if (binding && dtype_is_integer(value->dtype)) set_example(value, binding->integer);
    return value_object(e, value);
}

int leading_axes_in(Elaborator *e, const Bindings *bindings) {
    int count = 0;
    while (count < MAX_RANK && find_binding(bindings, leading_axis_name(e, count))) count++;
    return count ? count : 1;
}

static int parameter_rank(Elaborator *e, const Formal *formal, const Annotation *annotation, int *leading) {
    const Binding *binding = binding_of_kind(e, formal->name, BINDING_TENSOR);
    int named = annotation->lengths.count;
    if (annotation->has_leading_axes && *leading < 0)
        *leading = binding ? binding->rank - named : leading_axes_in(e, e->bindings);
    int rank = binding ? binding->rank : named + (annotation->has_leading_axes ? *leading : 0);
    if (rank > MAX_RANK) reject(e, "`%s` passes the limit of %d axes", formal->name, MAX_RANK);
    return rank;
}

static Object *tensor_parameter(Elaborator *e, const Formal *formal, const Annotation *annotation,
                                int *leading) {
    const Binding *binding = find_binding(e->bindings, formal->name);
    if (binding && binding->kind != BINDING_TENSOR) reject(e, "`%s` must be a tensor", formal->name);
    DType dtype = declared_dtype(e, annotation);
    if (binding && binding->dtype != dtype)
        reject(e, "`%s` must hold %s, but it holds %s", formal->name, dtype_name(dtype),
               dtype_name(binding->dtype));
    Value *tensor = func_add_tensor(e->func, formal->name, dtype,
                                    parameter_rank(e, formal, annotation, leading), annotation->is_inout);
    if (binding) {
        e->has_examples = true;
        set_tensor_example(e, &e->func->parameters.items[tensor->index]);
    }
    Storage storage = {.tensor = tensor, .is_inout = true};
    return make_object(e, (Object){.kind = OBJECT_TENSOR,
                                   .value = tensor,
                                   .storage = annotation->is_inout
                                                  ? context_copy(e->context, &storage, sizeof storage)
                                                  : NULL});
}

// Constants and types come first: any annotation may use them.
static void bind_compile_time_parameters(Elaborator *e, Formals formals, Annotation *annotations) {
    for (int i = 0; i < formals.count; i++) {
        const Formal *formal = &formals.items[i];
        blame(e, formal->location);
        if (!formal->annotation)
            reject(e, "`%s` needs an annotation, for `%s` to be an entry point", formal->name, e->func->name);
        annotations[i] = read_annotation(e, formal->annotation);
        if (is_absent(e, formal, &annotations[i]))
            bind_name(e, formal->name, none_object(e));
        else if (annotations[i].kind == PARAMETER_CONSTANT)
            bind_name(e, formal->name, constant_parameter(e, formal, &annotations[i]));
    }
    for (int i = 0; i < formals.count; i++) {
        const Binding *tensor = binding_of_kind(e, formals.items[i].name, BINDING_TENSOR);
        const Expr *type = annotations[i].type;
        if (tensor && type && is_new_name(e, type) && !find_binding(e->bindings, type->name))
            bind_name(e, type->name, dtype_object(e, tensor->dtype));
    }
}

static void check_lengths(Elaborator *e, const Declared *declared, const Parameter *parameter) {
    Value *tensor = parameter->value;
    tensor->shape = declared->shape;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        Sym *actual = declared->actual.lengths[axis], *length = tensor->shape.lengths[axis];
        const Atom *alone = sym_as_atom(length);
        if (alone && alone->value && alone->value->solution == actual) continue;
        const char *message = context_format(e->context, "axis %d of `%s` must have length %s", axis,
                                             declared->name, sym_string(length));
        PUSH(e->context, e->func->checks,
             (Check){declared->blamed, message, tensor->index, axis, actual, length, NULL});
    }
}

static void declare_parameters(Elaborator *e, Formals formals) {
    Annotation *annotations = NEW_ARRAY(e->context, Annotation, formals.count);
    bind_compile_time_parameters(e, formals, annotations);
    VEC(Declared) tensors = {0};
    int leading = -1;
    for (int i = 0; i < formals.count; i++) {
        const Formal *formal = &formals.items[i];
        if (annotations[i].kind == PARAMETER_CONSTANT || is_absent(e, formal, &annotations[i])) continue;
        blame(e, formal->location);
        bool is_tensor = annotations[i].kind == PARAMETER_TENSOR;
        Object *x = is_tensor ? tensor_parameter(e, formal, &annotations[i], &leading)
                              : scalar_parameter(e, formal, &annotations[i]);
        bind_name(e, formal->name, x);
        if (is_tensor)
            PUSH(e->context, tensors,
                 (Declared){formal->name, annotations[i], formal->location, .actual = x->value->shape});
    }
    solve_dimensions(e, tensors.count, tensors.items, define_dimension);
    const Declared *next = tensors.items;
    e->has_examples |= e->func->dimensions.count == 0;
    FOR_EACH(parameter, e->func->parameters) {
        if (!next || !is_tensor(parameter->value)) continue;
        check_lengths(e, next++, parameter);
        set_tensor_example(e, parameter);
    }
    int cores = e->func->options->cores ? e->func->options->cores : e->func->target->cores;
    if (e->has_examples && cores > 0) set_example(e->func->cores, cores);
}

// Results

static void add_outputs(Elaborator *e) {
    FOR_EACH(result, e->frame->results) {
        for (int axis = 0; axis < result->shape.rank; axis++)
            if (!sym_is_uniform(result->shape.lengths[axis]))
                reject(e, "the shape of a result must be known at launch, but this is %s",
                       shape_string(e->context, &result->shape));
        if (dtype_bits(result->dtype) < 8)
            reject_with_fix(e, "`bitcast` it to u8, which packs two elements in each byte",
                            "a result cannot be of %s: tensors of 4-bit types are read-only",
                            dtype_name(result->dtype));
        Value *output = func_add_output(e->func, result->dtype, result->shape);
        const Binding *binding = binding_of_kind(e, output->name, BINDING_TENSOR);
        if (binding || e->has_examples)
            set_example(output->address, binding ? (int64_t)binding->address : ALIGNED_ADDRESS);
    }
}

// Without an annotation, the first `return` declares the results.
static void infer_results(Elaborator *e, Object *result) {
    const Definition *entry = e->frame->definition;
    Objects items = {0};
    bool is_tuple;
    if (result->kind != OBJECT_NONE) append_items(e, &items, result);
    if (items.count != count_results(entry, &is_tuple))
        reject_with_fix(e, "add an annotation such as `-> (f32[M, N], f32[M])`",
                        "the results of `%s` must be declared", entry->name);
    FOR_EACH(item, items)
        PUSH(e->context, e->frame->results,
             (Declared){.dtype = dtype_of(expect_numeric(e, *item)), .shape = shape_of(*item)});
    add_outputs(e);
}

void store_results(Elaborator *e, Object *result) {
    if (!e->frame->definition->result && !e->frame->results.count) infer_results(e, result);
    Objects results = conform_results(e, result);
    for (int i = 0; i < results.count; i++)
        build_store_all(&e->builder, e->func->outputs.items[i], to_value(e, results.items[i]));
}

void finish_function(Elaborator *e) {
    build_yield(&e->builder, 0, NULL);
    remove_unused_storage(e);
    check_host_control(e);
    remove_dead_code(e->func, e->func->body);
    if (e->func->options->verify) verify_func(e->func, "elaboration");
}

typedef struct Request {
    Context *context;
    const Definition *entry;
    const Bindings *bindings;
    const Target *target;
    const Options *options;
    Elaborator *e;
} Request;

static void elaborate_entry(void *data) {
    Request *request = data;
    Elaborator *e = request->e =
        create_elaborator(request->context, request->entry, request->target, request->options);
    e->bindings = request->bindings;
    e->frame->is_entry = true;
    declare_parameters(e, request->entry->formals);
    declare_results(e);
    add_outputs(e);
    run_body(e);
    finish_function(e);
}

Func *elaborate(Context *context, const Definition *entry, const Bindings *bindings, const Target *target,
                const Options *options, Tunables *tunables) {
    Request request = {context, entry, bindings, target, options, NULL};
    if (!context_run(context, elaborate_entry, &request)) return NULL;
    if (tunables) *tunables = request.e->tunables;
    return request.e->func;
}
