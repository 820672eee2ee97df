// tilecc._native: the part of the Python package that is on the path of every launch. It uses only the stable
// ABI of Python 3.11. Whatever is rare, or belongs to one framework, it asks of the module tilecc._bridge.
#pragma once

#include <Python.h>

#include "tile.h"

#include <stdlib.h>
#include <string.h>

// The structures of DLPack 1 that hand a tensor over.

typedef struct ManagedTensor {
    tile_tensor tensor;
    void *manager, *deleter;
} ManagedTensor;

typedef struct VersionedTensor {
    uint32_t major, minor;
    void *manager, *deleter;
    uint64_t flags;
    tile_tensor tensor;
} VersionedTensor;

typedef struct ExchangeApi {
    uint32_t major, minor;
    const struct ExchangeApi *earlier;
    void *allocate, *managed_from_object, *managed_to_object;
    int (*view)(void *object, tile_tensor *tensor);
    int (*current_stream)(tile_device_type type, int32_t id, void **stream);
} ExchangeApi;

typedef struct State {
    PyObject *bridge;
    PyObject *exchange_type; // the latest type that was found to have the exchange API
    const ExchangeApi *exchange;
    void *spare_workspace; // for CPU launches, kept because fresh pages cost more than many kernels
    size_t spare_bytes;
} State;

// A Python object's tensor, for the length of one call. Functions that give false or NULL have raised.
typedef struct Borrowed {
    const ExchangeApi *exchange; // of its type, or NULL
    bool is_read_only, has_buffer;
    PyObject *keeper;
    Py_buffer buffer;
    int64_t lengths[TILE_MAX_RANK], strides[TILE_MAX_RANK];
} Borrowed;

// `label` names the object in errors. Give `borrowed` back even after a failure.
bool borrow_tensor(State *state, PyObject *object, const char *kernel, const char *label, Borrowed *borrowed,
                   tile_tensor *tensor);
void give_back(Borrowed *borrowed);

// Raises the status's exception, and frees it. True for success.
bool check_status(State *state, tile_status status);
bool raise_argument_error(State *state, const char *format, ...);

#define MODULE_CAPSULE "tile_module"
extern PyType_Spec kernel_spec;
extern PyModuleDef native_module;
