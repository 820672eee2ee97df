// Compiles under limits on the address space that rise in steps. Each compilation must give the right code or
// say that memory ran out, and the next must give the right code. Eight threads compile at once too. And
// compiling must leave neither memory nor a signal handler behind.
//
// Usage: out_of_memory_test [STEPS]
#include "frontend/frontend.h"
#include "libtile/tooling.h"
#include "tile.h"

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SKIPPED = 77, THREADS = 8, STACK_BYTES = 1 << 20, AMPLE_BYTES = 32 << 20 };

static const char SOURCE[] = "def scores(a: f16[M, 32], b: f16[32, 32]) -> f32[M]:\n"
                             "    y = empty((M,), f32)\n"
                             "    for m in grid(tiles(M, size=64)):\n"
                             "        y[m] = sum(exp(a[m, :] @ b[:, :]), axis=1)\n"
                             "    return y\n";

static const char *const TARGETS[] = {"avx2", "sm_90a", "gfx942"};

typedef enum Outcome { RIGHT, RAN_OUT_EARLY, RAN_OUT_GENERATING, WRONG, OUTCOMES } Outcome;

typedef struct Compilation {
    Context *context;
    const char *target;
    bool is_generating;
    uint64_t hash;
} Compilation;

static uint64_t *expected; // for each target; shared with child processes

static void compile(void *data) {
    Compilation *c = data;
    Target target;
    REQUIRE(c->context, !tile_tool_target(c->target, &target));
    const Module *module = parse_module(c->context, "scores.tile", SOURCE, strlen(SOURCE), 0, NULL);
    if (!module) return;
    Options options = {.debug = true};
    Func *func = elaborate(c->context, module_entry(module, 0), &(Bindings){0}, &target, &options, NULL);
    if (!func) return;
    tile_tool_tile(func);
    if (!c->context->error_count) tile_tool_lower(func);
    if (c->context->error_count) return;
    c->is_generating = true;
    const Program *program = tile_tool_generate(func, STAGE_BINARY);
    for (size_t i = 0; i < program->code_size; i++) c->hash = c->hash * 1000003 + (uint8_t)program->code[i];
}

// The first code for a target counts as right.
static Outcome attempt(int target) {
    Compilation c = {.context = context_create(), .target = TARGETS[target]};
    if (!c.context) return RAN_OUT_EARLY;
    bool finished = context_run(c.context, compile, &c);
    if (finished && !expected[target]) expected[target] = c.hash;
    Outcome outcome = finished                    ? (c.hash == expected[target] ? RIGHT : WRONG)
                      : !c.context->out_of_memory ? WRONG
                      : c.is_generating           ? RAN_OUT_GENERATING
                                                  : RAN_OUT_EARLY;
    if (outcome == WRONG && c.context->diagnostics) fprintf(stderr, "%s\n", c.context->diagnostics->message);
    context_destroy(c.context);
    return outcome;
}

static size_t mapped_bytes(void) {
    size_t pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || fscanf(file, "%zu", &pages) != 1) exit(WRONG);
    fclose(file);
    return pages * (size_t)getpagesize();
}

// The limit would also keep the stack from growing, which no C program survives.
static void grow_stack(void) {
    volatile char frame[STACK_BYTES];
    for (int i = STACK_BYTES; (i -= getpagesize()) >= 0;) frame[i] = 0;
    (void)frame;
}

static Outcome attempt_within(int target, size_t room) {
    struct rlimit earlier;
    malloc_trim(0);
    getrlimit(RLIMIT_AS, &earlier);
    if (setrlimit(RLIMIT_AS, &(struct rlimit){mapped_bytes() + room, earlier.rlim_max}) != 0) return WRONG;
    Outcome outcome = attempt(target);
    setrlimit(RLIMIT_AS, &earlier);
    return outcome;
}

static Outcome attempt_in_child(int target, size_t room) {
    pid_t child = fork();
    if (child == 0) {
        Outcome outcome = attempt_within(target, room);
        _exit(outcome == RIGHT || attempt(target) == RIGHT ? (int)outcome : WRONG);
    }
    int status;
    bool exited = waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) < WRONG;
    if (!exited)
        fprintf(stderr, "%s with %zu bytes of room: wait status %#x\n", TARGETS[target], room, status);
    return exited ? (Outcome)WEXITSTATUS(status) : WRONG;
}

// The steps divide the least room that is enough, which a bisection finds.
static bool sweep(int target, int steps) {
    int counts[OUTCOMES] = {0};
    size_t too_little = 0, enough = AMPLE_BYTES;
    for (size_t room = enough; enough - too_little > enough / 16; room = (too_little + enough) / 2) {
        Outcome outcome = attempt_in_child(target, room);
        counts[outcome]++;
        *(outcome == RIGHT ? &enough : &too_little) = room;
    }
    for (int step = 0; step < steps; step++)
        counts[attempt_in_child(target, enough * (size_t)step / (size_t)steps)]++;
    printf("%s in %zu KB: %d right, %d ran out early, %d while generating code, %d wrong\n", TARGETS[target],
           enough >> 10, counts[RIGHT], counts[RAN_OUT_EARLY], counts[RAN_OUT_GENERATING], counts[WRONG]);
    return counts[RIGHT] && counts[RAN_OUT_GENERATING] && !counts[WRONG];
}

static void *attempt_each(void *first) {
    bool is_right = true;
    for (int i = 0; i < COUNT_OF(TARGETS); i++)
        is_right &= attempt((*(int *)first + i) % COUNT_OF(TARGETS)) == RIGHT;
    return is_right ? first : NULL;
}

static bool threads_are_right(void) {
    pthread_t threads[THREADS];
    int firsts[THREADS];
    for (int i = 0; i < THREADS; i++) {
        firsts[i] = i;
        if (pthread_create(&threads[i], NULL, attempt_each, &firsts[i]) != 0) exit(WRONG);
    }
    bool is_right = true;
    for (int i = 0; i < THREADS; i++) {
        void *result;
        is_right &= pthread_join(threads[i], &result) == 0 && result;
    }
    return is_right;
}

static bool leaves_nothing_behind(int target) {
    enum { ROUNDS = 4, SLACK_BYTES = 4096 }; // malloc counts the blocks that it has cached as taken
    bool is_right = attempt(target) == RIGHT;
    size_t before = mallinfo2().uordblks;
    for (int i = 0; i < ROUNDS; i++) is_right &= attempt(target) == RIGHT;
    long grown = (long)(mallinfo2().uordblks - before);
    bool has_handler = signal(SIGSEGV, SIG_DFL) != SIG_DFL;
    printf("%s left %ld bytes%s\n", TARGETS[target], grown, has_handler ? " and a signal handler" : "");
    return is_right && grown < SLACK_BYTES && !has_handler;
}

int main(int count, char **words) {
    if (dlsym(RTLD_DEFAULT, "LLVMContextCreate")) {
        puts("a shared LLVM ends the process when memory runs out");
        return SKIPPED;
    }
    int steps = count > 1 ? atoi(words[1]) : 8;
    expected = mmap(NULL, sizeof *expected * COUNT_OF(TARGETS), PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    grow_stack();
    bool is_right = true;
    // In the first round, each child also starts LLVM under its limit.
    for (int target = 0; target < COUNT_OF(TARGETS); target++) is_right &= sweep(target, steps);
    is_right &= threads_are_right();
    for (int target = 0; target < COUNT_OF(TARGETS); target++)
        is_right &= sweep(target, steps) && leaves_nothing_behind(target);
    return !is_right;
}
