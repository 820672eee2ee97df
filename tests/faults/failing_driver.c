// A CUDA driver that passes each call on to the simulator, except for one that the test picks, which fails.
#include "runtime/cuda_api.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
// Every argument of the API travels as one word, so one signature can forward them all.
#define WORDS(T) T a, T b, T c, T d, T e, T f, T g, T h, T i, T j, T k, T l

enum { UNKNOWN_ERROR = 999 };

static int calls_left;
static const char *failed;

// Makes the call that is `count` calls away fail, or none for 0. Gives the function that failed since last
// time.
EXPORTED const char *fail_after(int count) {
    const char *last = failed;
    calls_left = count;
    failed = NULL;
    return last;
}

// Nothing can be done about a failure to give something back.
static bool fails_now(const char *name) {
    if (strstr("cuCtxPopCurrent_v2 cuMemFree_v2 cuModuleUnload cuCtxSynchronize cuCtxGetId", name) ||
        --calls_left)
        return false;
    failed = name;
    return true;
}

#define X(symbol, parameters)                                                                                \
    EXPORTED int symbol(WORDS(uintptr_t)) {                                                                  \
        int (*behind)(WORDS(uintptr_t)) = (__typeof__(behind))dlsym(RTLD_NEXT, #symbol);                     \
        return fails_now(#symbol) ? UNKNOWN_ERROR : behind ? behind(a, b, c, d, e, f, g, h, i, j, k, l) : 0; \
    }
CUDA_FUNCTIONS(X)
CUDA_OPTIONAL_FUNCTIONS(X)
