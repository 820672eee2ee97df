// The base class of tilecc.Kernel. Calling it binds the arguments, finds results and a workspace, and
// launches with the GIL released.
#include "native.h"

#include "libtile/tooling.h"
#include "runtime/tensor.h"

enum { LARGEST_SPARE_WORKSPACE = 1 << 28 };

typedef struct KernelObject {
    PyObject base;
    PyObject *module, *native; // the capsule that owns `kernel`, and the module that owns `state`
    PyObject *places;          // from each keyword to its index; `out` follows the parameters
    State *state;
    tile_kernel *kernel;
    int parameter_count, result_count;
    bool has_needed_workspace;
} KernelObject;

// The arrays have room for every parameter, every result and a workspace.
typedef struct Invocation {
    KernelObject *self;
    tile_call call;
    PyObject **objects; // borrowed references: the arguments, and then `out`
    tile_value *values;
    tile_tensor *tensors;
    Borrowed *borrowed;
    int tensor_count;
    PyObject *model; // the first tensor, whose kind and device the results take
    const tile_tune_options *tune_options;
} Invocation;

#define WITHOUT_GIL(status, call)                    \
    do {                                             \
        PyThreadState *thread = PyEval_SaveThread(); \
        (status) = call;                             \
        PyEval_RestoreThread(thread);                \
    } while (0)

static const char *name_of(const Invocation *invocation) {
    return tile_kernel_name(invocation->self->kernel);
}

static bool place_arguments(Invocation *invocation, PyObject *positional, PyObject *keywords) {
    const KernelObject *self = invocation->self;
    Py_ssize_t count = PyTuple_Size(positional);
    if (count > self->parameter_count)
        return raise_argument_error(self->state, "%s takes %d arguments, not %zd", name_of(invocation),
                                    self->parameter_count, count);
    for (int i = 0; i <= self->parameter_count; i++)
        invocation->objects[i] = i < count ? PyTuple_GetItem(positional, i) : NULL;
    PyObject *keyword, *value;
    for (Py_ssize_t at = 0; keywords && PyDict_Next(keywords, &at, &keyword, &value);) {
        PyObject *place = PyDict_GetItem(self->places, keyword);
        if (!place)
            return raise_argument_error(self->state, "%s has no parameter %R", name_of(invocation), keyword);
        PyObject **slot = &invocation->objects[PyLong_AsLong(place)];
        if (*slot)
            return raise_argument_error(self->state, "%s: argument %R is given twice", name_of(invocation),
                                        keyword);
        *slot = value;
    }
    return true;
}

static const tile_tensor *borrow(Invocation *invocation, PyObject *object, const char *label,
                                 bool is_written) {
    int index = invocation->tensor_count++;
    State *state = invocation->self->state;
    if (!borrow_tensor(state, object, name_of(invocation), label, &invocation->borrowed[index],
                       &invocation->tensors[index]))
        return NULL;
    if (is_written && invocation->borrowed[index].is_read_only) {
        raise_argument_error(state, "%s: argument `%s` is written, but is read-only", name_of(invocation),
                             label);
        return NULL;
    }
    if (!index) invocation->model = object;
    return &invocation->tensors[index];
}

static bool convert_integer(const Invocation *invocation, const tile_parameter *parameter, PyObject *object,
                            tile_value *value) {
    bool is_unsigned = strcmp(parameter->annotation, "u64") == 0;
    *value =
        tile_arg_int(is_unsigned ? (int64_t)PyLong_AsUnsignedLongLong(object) : PyLong_AsLongLong(object));
    if (value->integer != -1 || !PyErr_Occurred()) return true;
    PyErr_Clear();
    if (parameter->kind == TILE_VALUE_FLOAT) {
        *value = tile_arg_float(PyFloat_AsDouble(object));
        return !PyErr_Occurred();
    }
    return raise_argument_error(invocation->self->state, "%s: argument `%s` is %R, which does not fit %s",
                                name_of(invocation), parameter->name, object, parameter->annotation);
}

// Python's own values. The library refuses one of the wrong kind.
static bool convert_plain(const Invocation *invocation, const tile_parameter *parameter, PyObject *object,
                          tile_value *value) {
    if (PyBool_Check(object))
        *value = tile_arg_bool(object == Py_True);
    else if (PyFloat_Check(object))
        *value = tile_arg_float(PyFloat_AsDouble(object));
    else if (PyLong_Check(object))
        return convert_integer(invocation, parameter, object, value);
    else
        *value = tile_arg_string(PyUnicode_AsUTF8AndSize(object, NULL));
    return value->kind != TILE_VALUE_STRING || value->string;
}

static bool convert_argument(Invocation *invocation, int index) {
    const tile_parameter *parameter = tile_kernel_parameter(invocation->self->kernel, index);
    PyObject *object = invocation->objects[index];
    tile_value *value = &invocation->values[index];
    *value = tile_arg_default();
    if (!object || object == Py_None) return true;
    if (parameter->kind == TILE_VALUE_TENSOR) {
        *value = tile_arg_tensor(borrow(invocation, object, parameter->name, parameter->is_inout));
        return value->tensor;
    }
    bool is_dtype = parameter->kind == TILE_VALUE_DTYPE;
    if (!is_dtype && (PyLong_Check(object) || PyUnicode_Check(object) || PyFloat_Check(object)))
        return convert_plain(invocation, parameter, object, value);
    PyObject *number =
        PyObject_CallMethod(invocation->self->state->bridge, is_dtype ? "dtype_number" : "plain_number",
                            "Oss", object, name_of(invocation), parameter->name);
    bool converted = number && convert_plain(invocation, parameter, number, value);
    if (is_dtype) value->kind = TILE_VALUE_DTYPE;
    Py_XDECREF(number);
    return converted;
}

static bool bind(Invocation *invocation, PyObject *positional, PyObject *keywords) {
    if (!place_arguments(invocation, positional, keywords)) return false;
    for (int i = 0; i < invocation->self->parameter_count; i++)
        if (!convert_argument(invocation, i)) return false;
    invocation->call =
        (tile_call){.arguments = invocation->values, .argument_count = invocation->self->parameter_count};
    return true;
}

static PyObject *allocate(const Invocation *invocation, tile_dtype dtype, int rank, const int64_t *lengths) {
    PyObject *shape = PyTuple_New(rank);
    for (int axis = 0; shape && axis < rank; axis++)
        PyTuple_SetItem(shape, axis, PyLong_FromLongLong(lengths[axis]));
    if (!shape) return NULL;
    return PyObject_CallMethod(invocation->self->state->bridge, "empty", "OiN",
                               invocation->model ? invocation->model : Py_None, (int)dtype, shape);
}

// One result stands alone, and several are a tuple.
static PyObject *allocate_results(Invocation *invocation) {
    int count = invocation->self->result_count;
    tile_shape shapes[count];
    if (!check_status(invocation->self->state,
                      tile_kernel_shapes(invocation->self->kernel, &invocation->call, shapes)))
        return NULL;
    if (count == 1) return allocate(invocation, shapes[0].dtype, shapes[0].rank, shapes[0].lengths);
    PyObject *results = PyTuple_New(count);
    for (int i = 0; results && i < count; i++) {
        PyObject *result = allocate(invocation, shapes[i].dtype, shapes[i].rank, shapes[i].lengths);
        if (result)
            PyTuple_SetItem(results, i, result);
        else
            Py_CLEAR(results);
    }
    return results;
}

static PyObject *find_results(Invocation *invocation) {
    const KernelObject *self = invocation->self;
    PyObject *out = invocation->objects[self->parameter_count];
    if (!out || out == Py_None) return self->result_count ? allocate_results(invocation) : Py_NewRef(Py_None);
    bool is_sequence = PyTuple_Check(out) || PyList_Check(out);
    Py_ssize_t given = is_sequence ? PySequence_Size(out) : 1;
    if (given != self->result_count) {
        raise_argument_error(self->state, "%s has %d results, but 'out' gives %zd", name_of(invocation),
                             self->result_count, given);
        return NULL;
    }
    return !is_sequence ? Py_NewRef(out) : given == 1 ? PySequence_GetItem(out, 0) : PySequence_Tuple(out);
}

static bool bind_results(Invocation *invocation, PyObject *results) {
    int count = invocation->call.result_count = invocation->self->result_count;
    invocation->call.results = invocation->tensors + invocation->tensor_count;
    for (int i = 0; i < count; i++)
        if (!borrow(invocation, count == 1 ? results : PyTuple_GetItem(results, i), "out", true))
            return false;
    return true;
}

static bool is_on_gpu(const Invocation *invocation) {
    return invocation->model && tensor_device(invocation->tensors).device_type != TILE_CPU;
}

static bool find_stream(Invocation *invocation) {
    if (!is_on_gpu(invocation)) return true;
    const ExchangeApi *exchange = invocation->borrowed[0].exchange;
    tile_device device = invocation->tensors[0].device;
    if (exchange)
        return exchange->current_stream(device.device_type, device.device_id, &invocation->call.stream) == 0;
    PyObject *stream =
        PyObject_CallMethod(invocation->self->state->bridge, "current_stream", "(O)", invocation->model);
    if (stream) invocation->call.stream = PyLong_AsVoidPtr(stream);
    Py_XDECREF(stream);
    return !PyErr_Occurred();
}

static bool launch_as_is(const Invocation *invocation) {
    tile_status status;
    WITHOUT_GIL(status, tile_kernel_launch(invocation->self->kernel, &invocation->call));
    return check_status(invocation->self->state, status);
}

// The framework's allocator orders its memory by stream, and knows about graph capture.
static bool launch_with_device_workspace(Invocation *invocation) {
    PyObject *memory =
        allocate(invocation, TILE_U8, 1, &(int64_t){(int64_t)invocation->call.workspace_bytes});
    const tile_tensor *tensor = memory ? borrow(invocation, memory, "workspace", true) : NULL;
    if (tensor) invocation->call.workspace = as_pointer(tensor_address(tensor));
    bool launched = tensor && launch_as_is(invocation);
    Py_XDECREF(memory);
    return launched;
}

static bool launch_with_host_workspace(Invocation *invocation) {
    State *state = invocation->self->state;
    tile_call *call = &invocation->call;
    if (state->spare_bytes >= call->workspace_bytes) {
        call->workspace = state->spare_workspace;
        call->workspace_bytes = state->spare_bytes;
        state->spare_workspace = NULL;
        state->spare_bytes = 0;
    } else {
        call->workspace = malloc(call->workspace_bytes);
        if (!call->workspace) return PyErr_NoMemory();
    }
    bool launched = launch_as_is(invocation);
    bool is_kept =
        call->workspace_bytes > state->spare_bytes && call->workspace_bytes <= LARGEST_SPARE_WORKSPACE;
    free(is_kept ? state->spare_workspace : call->workspace);
    if (is_kept) {
        state->spare_workspace = call->workspace;
        state->spare_bytes = call->workspace_bytes;
    }
    return launched;
}

// Most kernels need no workspace, so none is asked about until one has.
static bool launch(Invocation *invocation) {
    KernelObject *self = invocation->self;
    tile_call *call = &invocation->call;
    tile_status status;
    if (!self->has_needed_workspace) {
        WITHOUT_GIL(status, tile_kernel_launch(self->kernel, call));
        if (tile_status_code(status) != TILE_ERROR_WORKSPACE) return check_status(self->state, status);
        tile_status_free(status);
        self->has_needed_workspace = true;
    }
    WITHOUT_GIL(status, tile_kernel_prepare(self->kernel, call, &call->workspace_bytes));
    if (!check_status(self->state, status)) return false;
    if (!call->workspace_bytes) return launch_as_is(invocation);
    return is_on_gpu(invocation) ? launch_with_device_workspace(invocation)
                                 : launch_with_host_workspace(invocation);
}

static PyObject *run(Invocation *invocation) {
    PyObject *results = find_results(invocation);
    if (results && !(bind_results(invocation, results) && find_stream(invocation) && launch(invocation)))
        Py_CLEAR(results);
    return results;
}

static PyObject *give_formulas(Invocation *invocation) {
    char *formulas;
    if (!check_status(invocation->self->state,
                      tile_tool_result_formulas(invocation->self->kernel, &invocation->call, &formulas)))
        return NULL;
    PyObject *text = PyUnicode_FromString(formulas);
    free(formulas);
    return text;
}

static PyObject *tune(Invocation *invocation) {
    if (!find_stream(invocation)) return NULL;
    tile_tuning found;
    tile_status status;
    WITHOUT_GIL(status, tile_kernel_tune(invocation->self->kernel, &invocation->call,
                                         invocation->tune_options, &found));
    if (!check_status(invocation->self->state, status)) return NULL;
    return Py_BuildValue("ddiis", found.default_seconds, found.best_seconds, found.tried, found.failed,
                         found.choice);
}

static bool is_initialised(const KernelObject *self) {
    if (!self->places) PyErr_SetString(PyExc_TypeError, "a kernel comes from tilecc.load or tilecc.compile");
    return self->places;
}

static PyObject *invoke(KernelObject *self, PyObject *positional, PyObject *keywords,
                        PyObject *(*act)(Invocation *), const tile_tune_options *tune_options) {
    if (!is_initialised(self)) return NULL;
    int room = self->parameter_count + self->result_count + 1;
    PyObject *objects[room];
    tile_value values[room];
    tile_tensor tensors[room];
    Borrowed borrowed[room];
    Invocation invocation = {.self = self,
                             .objects = objects,
                             .values = values,
                             .tensors = tensors,
                             .borrowed = borrowed,
                             .tune_options = tune_options};
    PyObject *result = bind(&invocation, positional, keywords) ? act(&invocation) : NULL;
    for (int i = 0; i < invocation.tensor_count; i++) give_back(&borrowed[i]);
    return result;
}

static PyObject *kernel_call(PyObject *self, PyObject *positional, PyObject *keywords) {
    return invoke((KernelObject *)self, positional, keywords, run, NULL);
}

static PyObject *kernel_result_formulas(PyObject *self, PyObject *positional) {
    return invoke((KernelObject *)self, positional, NULL, give_formulas, NULL);
}

// (arguments, keywords, seconds, tolerance, save)
static PyObject *kernel_tune(PyObject *self, PyObject *all) {
    PyObject *positional, *keywords;
    tile_tune_options options;
    int save;
    if (!PyArg_ParseTuple(all, "O!O!ddp", &PyTuple_Type, &positional, &PyDict_Type, &keywords,
                          &options.seconds, &options.tolerance, &save))
        return NULL;
    options.save = save;
    return invoke((KernelObject *)self, positional, keywords, tune, &options);
}

static PyObject *kernel_variant_count(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromLong(tile_kernel_variant_count(((KernelObject *)self)->kernel));
}

// (native module, module capsule, index, places)
static int kernel_init(PyObject *object, PyObject *positional, PyObject *keywords) {
    (void)keywords;
    KernelObject *self = (KernelObject *)object;
    PyObject *native, *module, *places;
    int index;
    if (!PyArg_ParseTuple(positional, "O!OiO!", &PyModule_Type, &native, &module, &index, &PyDict_Type,
                          &places))
        return -1;
    tile_kernel *kernel = tile_module_kernel_at(PyCapsule_GetPointer(module, MODULE_CAPSULE), index);
    if (!kernel || self->places || PyModule_GetDef(native) != &native_module) {
        PyErr_SetString(PyExc_TypeError, "a kernel comes from tilecc.load or tilecc.compile");
        return -1;
    }
    self->kernel = kernel;
    self->native = Py_NewRef(native);
    self->state = PyModule_GetState(native);
    self->module = Py_NewRef(module);
    self->places = Py_NewRef(places);
    self->result_count = tile_kernel_result_count(kernel);
    while (tile_kernel_parameter(kernel, self->parameter_count)) self->parameter_count++;
    return 0;
}

static void kernel_dealloc(PyObject *object) {
    KernelObject *self = (KernelObject *)object;
    PyTypeObject *type = Py_TYPE(object);
    Py_XDECREF(self->places);
    Py_XDECREF(self->module);
    Py_XDECREF(self->native);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

static PyMethodDef kernel_methods[] = {{"_result_formulas", kernel_result_formulas, METH_VARARGS, NULL},
                                       {"_tune", kernel_tune, METH_VARARGS, NULL},
                                       {0}};

static PyGetSetDef kernel_properties[] = {{"variant_count", kernel_variant_count, NULL,
                                           "How many variants have been compiled, or read from the cache.",
                                           NULL},
                                          {0}};

static PyType_Slot kernel_slots[] = {{Py_tp_init, kernel_init},         {Py_tp_call, kernel_call},
                                     {Py_tp_dealloc, kernel_dealloc},   {Py_tp_methods, kernel_methods},
                                     {Py_tp_getset, kernel_properties}, {0}};

PyType_Spec kernel_spec = {"tilecc._native.Kernel", sizeof(KernelObject), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, kernel_slots};
