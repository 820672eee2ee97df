// Preloaded in front of libtile. Whenever a chunk of a compilation's heap is unmapped, it looks through
// libtile's variables and lasting blocks for pointers into that chunk or into stack frames that have ended,
// and prints a line for the chunk and for each pointer. It starts blocks as zeros, so as to find nothing
// stale.
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

enum { GRAIN = 16, MOST_BYTES = 1 << 30, SPARE_BYTES = 1 << 26, FRAME_BYTES = 1 << 18, MOST_CHUNKS = 128 };

typedef struct Range {
    uintptr_t start, end;
} Range;

void *__libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void *block);

static uintptr_t library_start;
static Range code, variables;
static char *base;                          // of malloc's memory, which is made to be one piece
static bool is_watched[MOST_BYTES / GRAIN]; // by where a block starts
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool holds(Range range, uintptr_t address) { return range.start <= address && address < range.end; }

static int find_libtile(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size, (void)data;
    for (int i = 0; strstr(library->dlpi_name, "libtile.so") && i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        uintptr_t start = library->dlpi_addr + segment->p_vaddr;
        library_start = library->dlpi_addr;
        // The last writable segment is the one that stays so.
        if (segment->p_type == PT_LOAD && segment->p_flags & (PF_X | PF_W))
            *(segment->p_flags & PF_X ? &code : &variables) = (Range){start, start + segment->p_memsz};
    }
    return 0;
}

static bool *mark_of(void *block) {
    size_t offset = (uintptr_t)block - (uintptr_t)base;
    return base && offset < MOST_BYTES ? &is_watched[offset / GRAIN] : NULL;
}

static void start_watching(void) {
    if (base) return;
    base = (char *)((uintptr_t)sbrk(0) & -(uintptr_t)GRAIN);
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TOP_PAD, SPARE_BYTES);
    dl_iterate_phdr(find_libtile, NULL);
}

// Arenas come from calloc, and are not watched: they keep handles that they no longer use.
static void *allocate(size_t alignment, size_t bytes, void *caller) {
    start_watching();
    void *block = __libc_memalign(alignment, bytes);
    if (!block || !holds(code, (uintptr_t)caller)) return block;
    memset(block, 0, malloc_usable_size(block));
    if (!mark_of(block)) abort();
    pthread_mutex_lock(&lock);
    *mark_of(block) = true;
    pthread_mutex_unlock(&lock);
    return block;
}

EXPORT void *malloc(size_t bytes) { return allocate(GRAIN, bytes, __builtin_return_address(0)); }

// With memory to spare, malloc does not fail under a limit, and libtile's reserve stays free of stale blocks.
EXPORT int malloc_trim(size_t spare) {
    (void)spare;
    return 0;
}

EXPORT void *aligned_alloc(size_t alignment, size_t bytes) {
    return allocate(alignment, bytes, __builtin_return_address(0));
}

EXPORT void free(void *block) {
    pthread_mutex_lock(&lock);
    if (mark_of(block)) *mark_of(block) = false;
    pthread_mutex_unlock(&lock);
    __libc_free(block);
}

EXPORT void *realloc(void *block, size_t bytes) {
    void *moved = allocate(GRAIN, bytes, __builtin_return_address(0));
    if (!moved || !block) return moved;
    size_t old_bytes = malloc_usable_size(block);
    memcpy(moved, block, old_bytes < bytes ? old_bytes : bytes);
    free(block);
    return moved;
}

static void search(Range place, Range heap, Range frames) {
    for (uintptr_t *word = (void *)(place.start & ~7ul); (uintptr_t)(word + 1) <= place.end; word++) {
        if (!holds(heap, *word) && !holds(frames, *word)) continue;
        if ((uint32_t)*word <= UINT16_MAX) continue; // a small integer, and padding that was half a pointer
        const char *into = holds(heap, *word) ? "heap" : "stack";
        if (place.start == variables.start)
            fprintf(stderr, "watch: %s variable %#lx\n", into, (uintptr_t)word - library_start);
        else
            fprintf(stderr, "watch: %s block %lu/%lu\n", into, (uintptr_t)word - place.start,
                    place.end - place.start);
    }
}

// LLVM's table of value types. Each is its 16-bit number, padding copied from the stack, and a null pointer.
static bool is_type_table(const uint64_t *words, size_t bytes) {
    enum { SAMPLES = 32 };
    bool is_table = bytes >= SAMPLES * 2 * sizeof *words;
    for (int i = 0; is_table && i < SAMPLES; i++) is_table = (uint16_t)words[2 * i] == i && !words[2 * i + 1];
    return is_table;
}

static void search_everywhere(Range heap) {
    uintptr_t here = (uintptr_t)__builtin_frame_address(0);
    Range frames = {here - FRAME_BYTES, here};
    pthread_mutex_lock(&lock);
    search(variables, heap, frames);
    for (bool *mark = is_watched, *end = mark_of(sbrk(0)); (mark = memchr(mark, true, (size_t)(end - mark)));
         mark++) {
        char *block = base + (mark - is_watched) * GRAIN;
        size_t bytes = malloc_usable_size(block);
        if (!is_type_table((void *)block, bytes))
            search((Range){(uintptr_t)block, (uintptr_t)block + bytes}, heap, frames);
    }
    fprintf(stderr, "watch: chunk\n");
    pthread_mutex_unlock(&lock);
}

// A chunk of a heap is a whole mapping that asks for huge pages.
static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
    Range last_mapping;
    int count;
    uintptr_t starts[MOST_CHUNKS];
} chunks;

EXPORT void *mmap(void *place, size_t bytes, int protection, int flags, int file, off_t offset) {
    uintptr_t start = (uintptr_t)syscall(SYS_mmap, place, bytes, protection, flags, file, offset);
    chunks.last_mapping = (Range){start, start + bytes};
    return (void *)start;
}

EXPORT int madvise(void *memory, size_t bytes, int advice) {
    uintptr_t start = (uintptr_t)memory;
    if (advice == MADV_HUGEPAGE && holds(code, (uintptr_t)__builtin_return_address(0)) &&
        chunks.last_mapping.start == start && chunks.last_mapping.end == start + bytes)
        chunks.starts[chunks.count++] = start;
    return (int)syscall(SYS_madvise, memory, bytes, advice);
}

EXPORT int munmap(void *memory, size_t bytes) {
    uintptr_t start = (uintptr_t)memory;
    for (int i = 0; i < chunks.count; i++) {
        if (chunks.starts[i] != start) continue;
        chunks.starts[i] = chunks.starts[--chunks.count];
        search_everywhere((Range){start, start + bytes});
    }
    return (int)syscall(SYS_munmap, memory, bytes);
}
