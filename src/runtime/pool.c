// The caller always works on its own job, and workers join in while the gate is open. So a job never waits
// for a worker to wake, and a caller that finds the pool taken simply works alone. Tasks are claimed in
// order, in shrinking runs. An idle worker spins for a while, since launches come in bursts, and then sleeps.
#include "runtime/pool.h"

#include "runtime/host.h"
#include "support/integers.h"

#include <immintrin.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    CYCLES_PER_THREAD = 8000, // less work than this does not pay for moving it to another core
    LEAST_CLAIM_CYCLES = 2000,
    MOST_CLAIM_CYCLES = 100000, // costs are guesses, and a few tasks may hold all the work
    SPIN_CYCLES = 120000,       // longer than the gap between two launches, and about what a wake-up costs
    GATE_OPEN = 1 << 30,        // the rest of the gate counts the workers inside
    CACHE_LINE = 64,
    HUGE_PAGE = 2 << 20,
};

typedef struct Scratch {
    void *memory;
    size_t bytes;
} Scratch;

typedef struct Pool {
    _Alignas(CACHE_LINE) _Atomic uint32_t epoch; // counts jobs; a futex
    PoolJob job;
    _Atomic int caller_cpu;
    _Alignas(CACHE_LINE) _Atomic int gate;
    _Atomic int seats;
    _Atomic int64_t next_task;
    _Alignas(CACHE_LINE) _Atomic int sleepers;
    _Alignas(CACHE_LINE) _Atomic bool taken; // guards `job` and the rest
    int worker_count;
    size_t scratch_bytes; // that every worker has
    Scratch *scratches;
} Pool;

static Pool pool;
static pthread_key_t scratch_key; // a caller's own Scratch
static bool has_scratch_key;

// A cache block fits L2 only if its pages are physically consecutive, so large scratch asks for huge pages.
static bool scratch_reserve(Scratch *scratch, size_t bytes) {
    if (bytes <= scratch->bytes) return true;
    size_t slack = bytes >= HUGE_PAGE / 16 && bytes < SIZE_MAX / 2 ? HUGE_PAGE : 0;
    if (slack) bytes = (size_t)round_up((int64_t)bytes, HUGE_PAGE);
    char *mapped = mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return false;
    size_t before = slack ? -(uintptr_t)mapped % HUGE_PAGE : 0;
    if (before) munmap(mapped, before);
    if (slack) {
        munmap(mapped + before + bytes, slack - before);
        madvise(mapped + before, bytes, MADV_HUGEPAGE);
    }
    if (scratch->memory) munmap(scratch->memory, scratch->bytes);
    *scratch = (Scratch){mapped + before, bytes};
    return true;
}

static void free_caller_scratch(void *data) {
    Scratch *scratch = data;
    if (scratch->memory) munmap(scratch->memory, scratch->bytes);
    free(scratch);
}

// A child has none of its parent's threads, and starts its own when it needs them.
static void forget_workers(void) { pool = (Pool){0}; }

static void set_up(void) {
    has_scratch_key = pthread_key_create(&scratch_key, free_caller_scratch) == 0;
    pthread_atfork(NULL, NULL, forget_workers);
}

static Scratch *caller_scratch(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    if (!has_scratch_key) return NULL;
    Scratch *scratch = pthread_getspecific(scratch_key);
    if (scratch) return scratch;
    scratch = calloc(1, sizeof *scratch);
    if (scratch && pthread_setspecific(scratch_key, scratch) == 0) return scratch;
    free(scratch);
    return NULL;
}

static void run_tasks(const PoolJob *job, void *scratch) {
    int64_t cost = max_i64(job->task_cost, 1);
    int64_t least = ceil_div(LEAST_CLAIM_CYCLES, cost), most = ceil_div(MOST_CLAIM_CYCLES, cost);
    int64_t first = atomic_load_explicit(&pool.next_task, memory_order_relaxed);
    while (first < job->tasks) {
        int64_t left = job->tasks - first;
        int64_t last = first + min_i64(left, clamp_i64(left / (2 * (int64_t)job->threads), least, most));
        if (!atomic_compare_exchange_weak(&pool.next_task, &first, last)) continue;
        job->kernel(job->slots, first, last, scratch);
        first = atomic_load_explicit(&pool.next_task, memory_order_relaxed);
    }
}

static uint32_t await_job(uint32_t seen) {
    for (uint64_t start = __rdtsc();; _mm_pause()) {
        uint32_t epoch = atomic_load(&pool.epoch);
        if (epoch != seen) return epoch;
        if (__rdtsc() - start < SPIN_CYCLES) continue;
        atomic_fetch_add(&pool.sleepers, 1);
        syscall(SYS_futex, &pool.epoch, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
        atomic_fetch_sub(&pool.sleepers, 1);
    }
}

static bool pass_gate(void) {
    int gate = atomic_load(&pool.gate);
    while (gate & GATE_OPEN)
        if (atomic_compare_exchange_weak(&pool.gate, &gate, gate + 1)) return true;
    return false;
}

// Where other threads keep every CPU busy, as another pool's do while they spin, Linux wakes a worker on its
// waker's CPU, and the two would take turns.
static void leave_callers_cpu(void) {
    int cpu = sched_getcpu();
    cpu_set_t allowed, others;
    if (cpu < 0 || cpu != atomic_load_explicit(&pool.caller_cpu, memory_order_relaxed) ||
        sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (CPU_COUNT(&others) && sched_setaffinity(0, sizeof others, &others) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

static void *work(void *scratch) {
    for (uint32_t seen = 0;;) {
        seen = await_job(seen);
        leave_callers_cpu();
        if (!pass_gate()) continue;
        if (atomic_fetch_sub(&pool.seats, 1) > 0) run_tasks(&pool.job, ((Scratch *)scratch)->memory);
        atomic_fetch_sub(&pool.gate, 1);
    }
    return NULL;
}

// Signals stay with the host's own threads. If a thread cannot start, the pool does with fewer.
static void start_workers(void) {
    int wanted = host()->threads - 1;
    pool.scratches = calloc((size_t)wanted, sizeof(Scratch));
    sigset_t all, before;
    sigfillset(&all);
    // A fault belongs to its own thread, and would end the process if blocked.
    static const int faults[] = {SIGILL, SIGSEGV, SIGBUS, SIGFPE};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&all, faults[i]);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    while (pool.scratches && pool.worker_count < wanted &&
           pthread_create(&thread, NULL, work, &pool.scratches[pool.worker_count]) == 0) {
        pthread_setname_np(thread, "tile");
        pthread_detach(thread);
        pool.worker_count++;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static bool equip_workers(size_t scratch_bytes) {
    if (!pool.scratches) start_workers();
    if (scratch_bytes <= pool.scratch_bytes) return true;
    for (int i = 0; i < pool.worker_count; i++)
        if (!scratch_reserve(&pool.scratches[i], scratch_bytes)) return false;
    pool.scratch_bytes = scratch_bytes;
    return true;
}

static void share_job(const PoolJob *job, int threads, void *scratch) {
    pool.job = *job;
    pool.job.threads = threads;
    atomic_store_explicit(&pool.caller_cpu, sched_getcpu(), memory_order_relaxed);
    atomic_store_explicit(&pool.next_task, 0, memory_order_relaxed);
    atomic_store_explicit(&pool.seats, threads - 1, memory_order_relaxed);
    atomic_store_explicit(&pool.gate, GATE_OPEN, memory_order_release);
    atomic_fetch_add(&pool.epoch, 1);
    if (atomic_load(&pool.sleepers))
        syscall(SYS_futex, &pool.epoch, FUTEX_WAKE_PRIVATE, threads - 1, NULL, NULL, 0);
    run_tasks(&pool.job, scratch);
    atomic_fetch_and(&pool.gate, ~GATE_OPEN);
    for (uint64_t start = __rdtsc(); atomic_load(&pool.gate); _mm_pause())
        if (__rdtsc() - start > SPIN_CYCLES) sched_yield();
}

static int useful_threads(const PoolJob *job) {
    int64_t cycles;
    if (__builtin_mul_overflow(job->tasks, max_i64(job->task_cost, 1), &cycles)) cycles = INT64_MAX;
    return (int)min_i64(min_i64(job->threads, host()->threads),
                        min_i64(job->tasks, cycles / CYCLES_PER_THREAD));
}

tile_status pool_run(const PoolJob *job) {
    Scratch *scratch = caller_scratch();
    if (!scratch || !scratch_reserve(scratch, job->scratch_bytes)) return fail_out_of_memory();
    int threads = useful_threads(job);
    bool shared = threads > 1 && !atomic_exchange(&pool.taken, true);
    if (shared) {
        shared = equip_workers(job->scratch_bytes);
        if (shared) share_job(job, threads, scratch->memory);
        atomic_store_explicit(&pool.taken, false, memory_order_release);
    }
    if (!shared) job->kernel(job->slots, 0, job->tasks, scratch->memory);
    return NULL;
}
