// A scope's life: its heap is mapped as it grows, and unmapped at the end. Thread-local variables could then
// point into it, so they are put back as the scope found them.
#include "codegen/memory/internal.h"

#include "support/integers.h"

#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    PAGE_BYTES = 1 << 12,
    HUGE_PAGE_BYTES = 1 << 21,
    FIRST_CHUNK_BYTES = 2 * HUGE_PAGE_BYTES,
    THREAD_LOCAL_BYTES = 1 << 15, // more than the library's thread-local variables take
};

// Not a thread-local variable, since a thread's first use of one may allocate.
static pthread_key_t scope_key;
static bool has_scopes;

#ifdef TILE_WRAPS_ALLOCATION
__attribute__((constructor)) static void enable_scopes(void) {
    has_scopes = pthread_key_create(&scope_key, NULL) == 0;
}
#endif

Scope *current_scope(void) { return has_scopes ? pthread_getspecific(scope_key) : NULL; }

bool in_memory_scope(void) { return current_scope() != NULL; }

void at_memory_scope_end(void (*run)(void *), void *data) {
    Scope *scope = current_scope();
    if (scope->ending_count < MOST_ENDINGS) scope->endings[scope->ending_count++] = (Ending){run, data};
}

// When memory is short, a smaller chunk may still be enough to finish.
void grow_scope(Scope *scope, size_t least) {
    size_t wanted = (size_t)round_up(FIRST_CHUNK_BYTES + (int64_t)scope->bytes / 2, HUGE_PAGE_BYTES);
    for (; scope->chunk_count < MOST_CHUNKS; wanted /= 2) {
        size_t bytes = (size_t)round_up(max_i64((int64_t)wanted, (int64_t)least), PAGE_BYTES);
        void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory != MAP_FAILED) {
            madvise(memory, bytes, MADV_HUGEPAGE); // faults on small pages would take a tenth of the time
            scope->chunks[scope->chunk_count++] = (Chunk){memory, bytes};
            scope->bytes += bytes;
            heap_supply(&scope->heap, memory, bytes);
            return;
        }
        if (wanted <= least) break;
    }
    context_run_out_of_memory(scope->context);
}

static _Thread_local volatile char any_thread_local;

static int find_thread_locals(struct dl_phdr_info *library, size_t size, void *found) {
    (void)size;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        Chunk block = {library->dlpi_tls_data, library->dlpi_phdr[i].p_memsz};
        if (library->dlpi_phdr[i].p_type != PT_TLS || !lies_in(block, (char *)&any_thread_local)) continue;
        *(Chunk *)found = block;
        return 1;
    }
    return 0;
}

// This library's variables for this thread. The dynamic loader allocates them on their first use, and exits
// if it cannot, so room is found for them first.
static Chunk thread_locals(Context *context) {
    void *volatile room = malloc(THREAD_LOCAL_BYTES);
    if (!room) context_run_out_of_memory(context);
    free(room);
    (void)any_thread_local;
    Chunk block;
    REQUIRE(context, dl_iterate_phdr(find_thread_locals, &block));
    return block;
}

void run_in_memory_scope(Context *context, void (*work)(void *), void *data) {
    if (!has_scopes) {
        work(data);
        return;
    }
    REQUIRE(context, !in_memory_scope());
    Chunk locals = thread_locals(context);
    const void *earlier_locals = context_copy(context, locals.memory, locals.bytes);
    Scope scope = {.context = context};
    if (pthread_setspecific(scope_key, &scope) != 0) context_run_out_of_memory(context);
    bool finished = context_try(context, work, data);
    pthread_setspecific(scope_key, NULL);
    for (int i = scope.ending_count; i-- > 0;) scope.endings[i].run(scope.endings[i].data);
    memcpy(locals.memory, earlier_locals, locals.bytes);
    for (int i = 0; i < scope.chunk_count; i++) munmap(scope.chunks[i].memory, scope.chunks[i].bytes);
    if (!finished) context_abort(context);
}
