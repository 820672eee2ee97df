// The extension module: opening Tile modules, reflection, and exceptions.
#include "native.h"

static PyObject *lenient_text(const char *text) {
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace") : Py_NewRef(Py_None);
}

// Takes over the reference to `item`, which may be NULL.
static bool append(PyObject *list, PyObject *item) {
    bool appended = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return appended;
}

static PyObject *diagnostics_of(tile_status status) {
    PyObject *list = PyList_New(0);
    const tile_diagnostic *each;
    for (int i = 0; list && (each = tile_status_diagnostic(status, i)); i++)
        if (!append(list, Py_BuildValue("iNNNii", (int)each->severity, lenient_text(each->message),
                                        lenient_text(each->fix), lenient_text(each->path), each->line,
                                        each->column)))
            Py_CLEAR(list);
    return list;
}

static bool raise_failure(State *state, tile_code code, PyObject *message, PyObject *diagnostics) {
    Py_XDECREF(PyObject_CallMethod(state->bridge, "raise_failure", "iNN", (int)code, message, diagnostics));
    return false;
}

bool check_status(State *state, tile_status status) {
    if (!status) return true;
    raise_failure(state, tile_status_code(status), lenient_text(tile_status_message(status)),
                  diagnostics_of(status));
    tile_status_free(status);
    return false;
}

bool raise_argument_error(State *state, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyObject *message = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    return raise_failure(state, TILE_ERROR_ARGUMENT, message, PyList_New(0));
}

static void print_line(const char *line, void *unused) {
    (void)unused;
    PyGILState_STATE gil = PyGILState_Ensure();
    PySys_FormatStdout("%s\n", line);
    PyGILState_Release(gil);
}

static void free_module(PyObject *capsule) {
    tile_module_free(PyCapsule_GetPointer(capsule, MODULE_CAPSULE));
}

// From a tuple of bytes. It has room for the NULL that ends it.
static const char **fill_list(PyObject *tuple, const char **list) {
    Py_ssize_t count = PyTuple_Size(tuple);
    for (Py_ssize_t i = 0; i < count; i++) list[i] = PyBytes_AsString(PyTuple_GetItem(tuple, i));
    list[count] = NULL;
    return list;
}

// (path, source or None, target or None, include paths, defines, settings)
static PyObject *open_module(PyObject *native, PyObject *positional) {
    const char *path, *source;
    PyObject *folders, *defines, *settings;
    tile_options options = {.print = print_line};
    if (!PyArg_ParseTuple(positional, "yzzO!O!O!", &path, &source, &options.target, &PyTuple_Type, &folders,
                          &PyTuple_Type, &defines, &PyTuple_Type, &settings))
        return NULL;
    const char *folder_list[PyTuple_Size(folders) + 1], *define_list[PyTuple_Size(defines) + 1],
        *setting_list[PyTuple_Size(settings) + 1];
    options.include_paths = fill_list(folders, folder_list);
    options.defines = fill_list(defines, define_list);
    options.settings = fill_list(settings, setting_list);
    if (PyErr_Occurred()) return NULL;

    tile_module *module;
    PyThreadState *thread = PyEval_SaveThread();
    tile_status status = source ? tile_module_compile(source, path, &options, &module)
                                : tile_module_load(path, &options, &module);
    PyEval_RestoreThread(thread);
    if (!check_status(PyModule_GetState(native), status)) return NULL;
    PyObject *capsule = PyCapsule_New(module, MODULE_CAPSULE, free_module);
    if (!capsule) tile_module_free(module);
    return capsule;
}

static PyObject *object_of(tile_value value) {
    switch (value.kind) {
    case TILE_VALUE_BOOL: return PyBool_FromLong(value.integer);
    case TILE_VALUE_INT: return PyLong_FromLongLong(value.integer);
    case TILE_VALUE_FLOAT: return PyFloat_FromDouble(value.real);
    case TILE_VALUE_STRING: return lenient_text(value.string);
    case TILE_VALUE_DTYPE: return lenient_text(tile_dtype_name((tile_dtype)value.integer));
    default: return Py_NewRef(Py_None);
    }
}

static PyObject *parameters_of(const tile_kernel *kernel) {
    PyObject *list = PyList_New(0);
    const tile_parameter *each;
    for (int i = 0; list && (each = tile_kernel_parameter(kernel, i)); i++)
        if (!append(list,
                    Py_BuildValue("ssiiiiN", each->name, each->annotation, (int)each->kind, each->is_constant,
                                  each->is_inout, each->has_default, object_of(each->default_value))))
            Py_CLEAR(list);
    return list;
}

static PyObject *describe_kernels(PyObject *native, PyObject *capsule) {
    (void)native;
    tile_module *module = PyCapsule_GetPointer(capsule, MODULE_CAPSULE);
    PyObject *list = module ? PyList_New(0) : NULL;
    const tile_kernel *kernel;
    for (int i = 0; list && (kernel = tile_module_kernel_at(module, i)); i++)
        if (!append(list, Py_BuildValue("sNNi", tile_kernel_name(kernel),
                                        lenient_text(tile_kernel_docstring(kernel)), parameters_of(kernel),
                                        tile_kernel_result_count(kernel))))
            Py_CLEAR(list);
    return list;
}

static PyObject *list_warnings(PyObject *native, PyObject *capsule) {
    (void)native;
    const tile_module *module = PyCapsule_GetPointer(capsule, MODULE_CAPSULE);
    PyObject *list = module ? PyList_New(0) : NULL;
    const char *warning;
    for (int i = 0; list && (warning = tile_module_warning(module, i)); i++)
        if (!append(list, lenient_text(warning))) Py_CLEAR(list);
    return list;
}

static int set_up(PyObject *native) {
    State *state = PyModule_GetState(native);
    state->bridge = PyImport_ImportModule("tilecc._bridge");
    PyObject *type = state->bridge ? PyType_FromSpec(&kernel_spec) : NULL;
    int result = PyModule_AddObjectRef(native, "Kernel", type);
    Py_XDECREF(type);
    return result ? result : PyModule_AddStringConstant(native, "VERSION", tile_version());
}

static void tear_down(void *native) {
    State *state = PyModule_GetState(native);
    Py_CLEAR(state->bridge);
    Py_CLEAR(state->exchange_type);
    free(state->spare_workspace);
}

static PyMethodDef functions[] = {{"open_module", open_module, METH_VARARGS, NULL},
                                  {"describe_kernels", describe_kernels, METH_O, NULL},
                                  {"list_warnings", list_warnings, METH_O, NULL},
                                  {0}};

static PyModuleDef_Slot slots[] = {{Py_mod_exec, set_up}, {0}};

PyModuleDef native_module = {PyModuleDef_HEAD_INIT,  .m_name = "tilecc._native", .m_size = sizeof(State),
                             .m_methods = functions, .m_slots = slots,           .m_free = tear_down};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&native_module); }
