#include "support/deep_stack.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <ucontext.h>

// A chain takes about 2 KB for each value. Only the pages that are reached take memory.
#define MOST_BYTES ((size_t)2 << 30)
enum { LEAST_BYTES = 1 << 23, GUARD_BYTES = 1 << 20 };

// The sanitizers track the thread's own stack.
#if defined(__has_feature)
#define KEEPS_STACK (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define KEEPS_STACK false
#endif

typedef struct Errand {
    Context *context;
    void (*work)(void *);
    void *data;
    bool succeeded;
} Errand;

static _Thread_local Errand *starting; // makecontext passes only ints

static void run_errand(void) {
    Errand *errand = starting;
    errand->succeeded = context_run(errand->context, errand->work, errand->data);
}

// Where the host's addresses are rationed, most of them are left for the heap.
static size_t allowed_bytes(void) {
    enum { SHARE = 16 };
    size_t bytes = MOST_BYTES;
    for (int i = 0; i < 2; i++) {
        struct rlimit limit;
        if (getrlimit(i ? RLIMIT_DATA : RLIMIT_AS, &limit) != 0) continue;
        while (bytes > limit.rlim_cur / SHARE) bytes /= 2;
    }
    return bytes;
}

static bool run_on(char *stack, size_t bytes, Errand *errand) {
    ucontext_t host, deep;
    if (mprotect(stack, GUARD_BYTES, PROT_NONE) != 0 || getcontext(&deep) != 0) return false;
    madvise(stack, bytes, MADV_NOHUGEPAGE); // most runs touch a few pages
    deep.uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
    deep.uc_link = &host;
    makecontext(&deep, run_errand, 0);
    starting = errand;
    bool ran = swapcontext(&host, &deep) == 0;
    starting = NULL;
    return ran;
}

bool context_run_deep(Context *context, void (*work)(void *), void *data) {
    Errand errand = {context, work, data, false};
    for (size_t bytes = KEEPS_STACK ? 0 : allowed_bytes(); bytes >= LEAST_BYTES; bytes /= 4) {
        char *stack = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
        if (stack == MAP_FAILED) continue;
        bool ran = run_on(stack, bytes, &errand);
        munmap(stack, bytes);
        if (ran) return errand.succeeded;
    }
    return context_run(context, work, data);
}
