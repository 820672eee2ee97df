// The linker sends libtile's calls of these functions here, and those of its private LLVM and libstdc++ with
// them. The rest of the process is not affected.
//
// LLVM cannot handle a failed allocation, so it never sees one. Within a scope, it allocates from the scope's
// heap, and if that cannot grow, the compilation aborts.
//
// That is safe only for what no other compilation can reach. But thread-safe code changes shared state only
// under a lock or in a one-time initialiser, and those come here too. What is allocated there must last, and
// must not abort, so it comes from malloc, or failing that from a reserve.
#include "codegen/memory/internal.h"

#ifdef TILE_WRAPS_ALLOCATION

#include <malloc.h>
#include <pthread.h>
#include <string.h>

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t bytes);
void *__real_aligned_alloc(size_t alignment, size_t bytes);
void __real_free(void *block);
int __real_pthread_mutex_lock(pthread_mutex_t *lock);
int __real_pthread_mutex_unlock(pthread_mutex_t *lock);
int __real_pthread_once(pthread_once_t *once, void (*initialize)(void));
int __real___cxa_guard_acquire(void *guard);
void __real___cxa_guard_release(void *guard);
int __real___cxa_thread_atexit(void (*destroy)(void *), void *object, void *library);

enum { RESERVE_BYTES = 8 << 20 };

static char reserve_memory[RESERVE_BYTES];
static Heap reserve = {.next = reserve_memory, .end = reserve_memory + RESERVE_BYTES};
static pthread_mutex_t reserve_lock = PTHREAD_MUTEX_INITIALIZER;

// Allocation

static bool is_in_scope(const Scope *scope, const void *block) {
    for (int i = 0; scope && i < scope->chunk_count; i++)
        if (lies_in(scope->chunks[i], block)) return true;
    return false;
}

static bool is_in_reserve(const void *block) {
    return lies_in((Chunk){reserve_memory, RESERVE_BYTES}, block);
}

static void *allocate_lasting(size_t bytes, size_t alignment) {
    void *block = alignment > HEAP_ALIGNMENT ? __real_aligned_alloc(alignment, bytes) : __real_malloc(bytes);
    if (block) return block;
    __real_pthread_mutex_lock(&reserve_lock);
    block = heap_take(&reserve, bytes, alignment);
    __real_pthread_mutex_unlock(&reserve_lock);
    return block;
}

static void *allocate(Scope *scope, size_t bytes, size_t alignment) {
    if (scope->locks_held) return allocate_lasting(bytes, alignment);
    void *block = heap_take(&scope->heap, bytes, alignment);
    if (block) return block;
    grow_scope(scope, heap_supply_needed(bytes, alignment));
    return heap_take(&scope->heap, bytes, alignment);
}

void *__wrap_malloc(size_t bytes) {
    Scope *scope = current_scope();
    return scope ? allocate(scope, bytes, HEAP_ALIGNMENT) : __real_malloc(bytes);
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes) {
    Scope *scope = current_scope();
    if (!scope) return __real_aligned_alloc(alignment, bytes);
    return allocate(scope, bytes, alignment > HEAP_ALIGNMENT ? alignment : HEAP_ALIGNMENT);
}

void *__wrap_calloc(size_t count, size_t size) {
    size_t bytes;
    if (!current_scope() || __builtin_mul_overflow(count, size, &bytes)) return __real_calloc(count, size);
    void *block = __wrap_malloc(bytes);
    return block ? memset(block, 0, bytes) : NULL;
}

char *__wrap_strdup(const char *text) {
    size_t bytes = strlen(text) + 1;
    char *copy = __wrap_malloc(bytes);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

void __wrap_free(void *block) {
    if (!block) return;
    Scope *scope = current_scope();
    if (is_in_scope(scope, block)) {
        heap_give_back(&scope->heap, block);
    } else if (is_in_reserve(block)) {
        __real_pthread_mutex_lock(&reserve_lock);
        heap_give_back(&reserve, block);
        __real_pthread_mutex_unlock(&reserve_lock);
    } else {
        __real_free(block);
    }
}

// A lasting block stays one, since whatever points at it may last too.
void *__wrap_realloc(void *block, size_t bytes) {
    if (!block) return __wrap_malloc(bytes);
    Scope *scope = current_scope();
    bool is_lasting = !is_in_scope(scope, block), is_from_malloc = is_lasting && !is_in_reserve(block);
    if (is_from_malloc && !scope) return __real_realloc(block, bytes);
    size_t old_bytes = is_from_malloc ? malloc_usable_size(block) : heap_block_bytes(block);
    if (bytes <= old_bytes) return block;
    void *larger = is_lasting ? allocate_lasting(bytes, HEAP_ALIGNMENT) : __wrap_malloc(bytes);
    if (!larger) return NULL;
    memcpy(larger, block, old_bytes);
    __wrap_free(block);
    return larger;
}

// A thread-local object that is made in a scope ends with it. Its memory goes with the heap, unless it was
// made under a lock, as lld's are.
int __wrap___cxa_thread_atexit(void (*destroy)(void *), void *object, void *library) {
    Scope *scope = current_scope();
    if (!scope) return __real___cxa_thread_atexit(destroy, object, library);
    if (scope->locks_held) at_memory_scope_end(destroy, object);
    return 0;
}

// Locks and initialisers

// A lock in the compilation's own heap guards nothing that is shared.
static void count_lock(const void *lock, int change) {
    Scope *scope = current_scope();
    if (scope && !is_in_scope(scope, lock)) scope->locks_held += change;
}

#define WRAP_LOCKING(name, Lock, change)        \
    int __real_##name(Lock *);                  \
    int __wrap_##name(Lock *lock) {             \
        int failure = __real_##name(lock);      \
        if (!failure) count_lock(lock, change); \
        return failure;                         \
    }

WRAP_LOCKING(pthread_mutex_lock, pthread_mutex_t, 1)
WRAP_LOCKING(pthread_mutex_unlock, pthread_mutex_t, -1)
WRAP_LOCKING(pthread_rwlock_rdlock, pthread_rwlock_t, 1)
WRAP_LOCKING(pthread_rwlock_wrlock, pthread_rwlock_t, 1)
WRAP_LOCKING(pthread_rwlock_unlock, pthread_rwlock_t, -1)

int __wrap_pthread_once(pthread_once_t *once, void (*initialize)(void)) {
    count_lock(once, 1);
    int failure = __real_pthread_once(once, initialize);
    count_lock(once, -1);
    return failure;
}

// These two surround the initialiser of a C++ function's static variable.
int __wrap___cxa_guard_acquire(void *guard) {
    int must_initialize = __real___cxa_guard_acquire(guard);
    if (must_initialize) count_lock(guard, 1);
    return must_initialize;
}

void __wrap___cxa_guard_release(void *guard) {
    __real___cxa_guard_release(guard);
    count_lock(guard, -1);
}

#endif
