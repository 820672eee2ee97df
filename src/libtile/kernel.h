// A kernel and its variants.
#pragma once

#include "libtile/parameters.h"
#include "libtile/tooling.h"
#include "runtime/launcher.h"

#include <pthread.h>

typedef struct Variant {
    Executable executable; // owns its plan
    struct Variant *next;
    tile_device device;
    Func *interpreted;       // for the target `interp`; the variant owns its context
    _Atomic bool is_retired; // by a new tuning; launches that have found it may still be running it
} Variant;

// A list that only grows, so that it is searched without a lock.
typedef struct Variants {
    Variant *_Atomic first;
    Variant *_Atomic recent;
} Variants;

struct tile_kernel {
    KernelRecipe recipe;
    const Signature *signature;
    Parameters parameters;
    Variants compiled;
    Variants shapers;          // with no code, for tile_kernel_shapes
    pthread_mutex_t compiling; // so that threads which need one variant make it once
    Context *tuning_context;   // owns what tile_kernel_tune has found; NULL before that
};

// Finds in the disk cache, or compiles, the variant that the request needs.
tile_status variant_create(const tile_kernel *kernel, const Request *request, Variant **variant);
void variant_free(Variant *variant);

// Whether the variant serves the request, or else is the one to refuse it. Nothing runs.
bool variant_fits(Executable *executable, const Request *request);
