// Tensors from Python objects, by the fastest way that each has: DLPack's C exchange API, the buffer
// protocol, or whatever the bridge makes of it.
#include "native.h"

enum { DLPACK_MAJOR = 1, DLPACK_READ_ONLY = 1, DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BOOL = 6 };

static const ExchangeApi *find_exchange(State *state, PyObject *type) {
    PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    const ExchangeApi *api = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    PyErr_Clear();
    while (api && api->major != DLPACK_MAJOR) api = api->earlier;
    if (!api || !api->view) return NULL;
    PyObject *earlier = state->exchange_type;
    state->exchange_type = Py_NewRef(type);
    state->exchange = api;
    Py_XDECREF(earlier);
    return api;
}

static bool element_of_format(const char *format, Py_ssize_t bytes, tile_element *element) {
    if (*format && strchr("@=<", *format)) format++;
    if (!format[0] || format[1] || !strchr("bhilqnBHILQNefd?", *format)) return false;
    uint8_t code = *format == '?'           ? DL_BOOL
                   : strchr("efd", *format) ? DL_FLOAT
                   : *format < 'a'          ? DL_UINT
                                            : DL_INT;
    *element = (tile_element){code, (uint8_t)(8 * bytes), 1};
    return true;
}

// False, with nothing raised, for a buffer that the bridge has to look at.
static bool borrow_buffer(PyObject *object, Borrowed *borrowed, tile_tensor *tensor) {
    Py_buffer *buffer = &borrowed->buffer;
    if (PyObject_GetBuffer(object, buffer, PyBUF_RECORDS_RO) != 0) {
        PyErr_Clear();
        return false;
    }
    borrowed->has_buffer = true;
    borrowed->is_read_only = buffer->readonly;
    *tensor = (tile_tensor){buffer->buf,
                            {TILE_CPU, 0},
                            buffer->ndim,
                            {0},
                            borrowed->lengths,
                            buffer->strides ? borrowed->strides : NULL,
                            0};
    if (buffer->ndim > TILE_MAX_RANK ||
        !element_of_format(buffer->format ? buffer->format : "B", buffer->itemsize, &tensor->dtype))
        return false;
    for (int axis = 0; axis < buffer->ndim; axis++) {
        borrowed->lengths[axis] = buffer->shape[axis];
        if (!buffer->strides) continue;
        if (buffer->shape[axis] > 1 && buffer->strides[axis] % buffer->itemsize) return false;
        borrowed->strides[axis] = buffer->strides[axis] / buffer->itemsize;
    }
    return true;
}

static bool read_integers(PyObject *tuple, int64_t *integers) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple) && i < TILE_MAX_RANK; i++)
        integers[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    return !PyErr_Occurred();
}

// A `Description` of the bridge.
static bool read_description(PyObject *description, Borrowed *borrowed, tile_tensor *tensor) {
    PyObject *address, *lengths, *strides;
    int dtype, is_read_only;
    if (!PyArg_ParseTuple(description, "OiO!O!p", &address, &dtype, &PyTuple_Type, &lengths, &PyTuple_Type,
                          &strides, &is_read_only))
        return false;
    *tensor = tile_tensor_of(PyLong_AsVoidPtr(address), tile_device_of(TILE_CPU, 0), dtype,
                             (int)PyTuple_Size(lengths), borrowed->lengths);
    tensor->strides = PyTuple_Size(strides) ? borrowed->strides : NULL;
    borrowed->is_read_only = is_read_only;
    return read_integers(lengths, borrowed->lengths) && read_integers(strides, borrowed->strides);
}

// The capsule is never consumed, so its own destructor releases the tensor.
static bool read_capsule(PyObject *capsule, Borrowed *borrowed, tile_tensor *tensor) {
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const VersionedTensor *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        *tensor = versioned->tensor;
        borrowed->is_read_only = versioned->flags & DLPACK_READ_ONLY;
        return true;
    }
    const ManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
    if (managed) *tensor = managed->tensor;
    return managed;
}

// PyTorch's x.conj().imag is a view that is negated lazily, which DLPack cannot say. All of its strides are
// even, so most tensors need not be asked.
static bool may_be_negated(const tile_tensor *tensor) {
    for (int axis = 0; axis < tensor->ndim; axis++)
        if (tensor->shape[axis] > 1 && (!tensor->strides || tensor->strides[axis] % 2)) return false;
    return tensor->dtype.code == DL_FLOAT;
}

static bool is_negated(PyObject *object) {
    PyObject *answer = PyObject_CallMethod(object, "is_neg", NULL);
    bool negated = answer == Py_True;
    Py_XDECREF(answer);
    return negated;
}

bool borrow_tensor(State *state, PyObject *object, const char *kernel, const char *label, Borrowed *borrowed,
                   tile_tensor *tensor) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    borrowed->is_read_only = borrowed->has_buffer = false;
    borrowed->keeper = NULL;
    borrowed->exchange = type == state->exchange_type ? state->exchange : NULL;
    if (!borrowed->exchange) {
        if (PyObject_CheckBuffer(object) && borrow_buffer(object, borrowed, tensor)) return true;
        borrowed->exchange = find_exchange(state, type);
    }
    bool is_viewed = borrowed->exchange && borrowed->exchange->view(object, tensor) == 0;
    if (is_viewed && !may_be_negated(tensor)) return true;
    is_viewed = is_viewed && !is_negated(object);
    PyErr_Clear();
    if (is_viewed) return true;
    borrowed->keeper = PyObject_CallMethod(state->bridge, "export", "Oss", object, kernel, label);
    if (!borrowed->keeper) return false;
    return (PyTuple_Check(borrowed->keeper) ? read_description : read_capsule)(borrowed->keeper, borrowed,
                                                                               tensor);
}

void give_back(Borrowed *borrowed) {
    if (borrowed->has_buffer) PyBuffer_Release(&borrowed->buffer);
    Py_XDECREF(borrowed->keeper);
}
