#include "support/context.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 1 << 16, ALIGNMENT = 16 };

// AddressSanitizer sees an overrun only if each block has a chunk of its own.
#if defined(__has_feature)
#define SEPARATE_BLOCKS __has_feature(address_sanitizer)
#else
#define SEPARATE_BLOCKS false
#endif

typedef struct ArenaChunk {
    struct ArenaChunk *next;
    size_t used, size;
    _Alignas(ALIGNMENT) char bytes[];
} ArenaChunk;

typedef struct Cleanup {
    struct Cleanup *next;
    void (*run)(void *);
    void *data;
} Cleanup;

// Where codegen/memory wraps calloc, this is the original: an arena may grow in a scope, and outlives it.
void *__real_calloc(size_t count, size_t size) __attribute__((weak));

static void *allocate_zeroed(size_t bytes) {
    return __real_calloc ? __real_calloc(1, bytes) : calloc(1, bytes);
}

Context *context_create(void) { return allocate_zeroed(sizeof(Context)); }

void context_destroy(Context *context) {
    if (!context) return;
    for (Cleanup *cleanup = context->cleanups; cleanup; cleanup = cleanup->next) cleanup->run(cleanup->data);
    for (ArenaChunk *chunk = context->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    free(context);
}

void context_defer(Context *context, void (*cleanup)(void *), void *data) {
    Cleanup *entry = NEW(context, Cleanup);
    *entry = (Cleanup){context->cleanups, cleanup, data};
    context->cleanups = entry;
}

bool context_try(Context *context, void (*work)(void *), void *data) {
    jmp_buf here, *outer = context->unwind;
    context->unwind = &here;
    if (setjmp(here)) {
        context->unwind = outer;
        return false;
    }
    work(data);
    context->unwind = outer;
    return true;
}

bool context_run(Context *context, void (*work)(void *), void *data) {
    int errors = context->error_count;
    // The C library has this locale built in, so it costs nothing and cannot fail.
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0), hosts = uselocale(plain);
    bool finished = context_try(context, work, data);
    uselocale(hosts);
    freelocale(plain);
    return finished && context->error_count == errors;
}

void context_abort(Context *context) {
    if (!context->unwind) abort(); // only a caller that skipped context_run gets here
    longjmp(*context->unwind, 1);
}

void context_run_out_of_memory(Context *context) {
    context->out_of_memory = true;
    context->error_count++;
    context_abort(context);
}

void *context_alloc(Context *context, size_t size) {
    if (size > SIZE_MAX / 2) context_run_out_of_memory(context);
    size = (size + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
    ArenaChunk *chunk = context->chunks;
    if (!chunk || chunk->size - chunk->used < size) {
        // A large block gets its own chunk, behind the one that is being filled.
        bool large = SEPARATE_BLOCKS || size > CHUNK_BYTES / 4;
        ArenaChunk **link = large && chunk ? &chunk->next : &context->chunks;
        size_t bytes = large ? size : CHUNK_BYTES;
        chunk = allocate_zeroed(sizeof(ArenaChunk) + bytes);
        if (!chunk) context_run_out_of_memory(context);
        chunk->size = bytes;
        chunk->next = *link;
        *link = chunk;
    }
    void *block = chunk->bytes + chunk->used;
    chunk->used += size;
    return block;
}

void *context_copy(Context *context, const void *data, size_t size) {
    void *copy = context_alloc(context, size);
    return size ? memcpy(copy, data, size) : copy;
}

char *context_strndup(Context *context, const char *text, size_t size) {
    char *copy = context_alloc(context, size + 1);
    return size ? memcpy(copy, text, size) : copy;
}

char *context_vformat(Context *context, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    size_t size = (size_t)(length > 0 ? length : 0) + 1;
    char *text = context_alloc(context, size);
    vsnprintf(text, size, format, arguments);
    return text;
}

#define FORMAT_INTO(text, context, format)                    \
    do {                                                      \
        va_list arguments;                                    \
        va_start(arguments, format);                          \
        (text) = context_vformat(context, format, arguments); \
        va_end(arguments);                                    \
    } while (0)

char *context_format(Context *context, const char *format, ...) {
    char *text;
    FORMAT_INTO(text, context, format);
    return text;
}

Diagnostic *report(Context *context, Severity severity, Location location, const char *format, ...) {
    Diagnostic *diagnostic = NEW(context, Diagnostic);
    *diagnostic = (Diagnostic){.severity = severity, .location = location};
    FORMAT_INTO(diagnostic->message, context, format);
    *(context->last_diagnostic ? &context->last_diagnostic->next : &context->diagnostics) = diagnostic;
    context->last_diagnostic = diagnostic;
    context->error_count += severity == SEVERITY_ERROR;
    return diagnostic;
}

void report_fatal(Context *context, Location location, const char *format, ...) {
    char *message;
    FORMAT_INTO(message, context, format);
    report(context, SEVERITY_ERROR, location, "%s", message);
    context_abort(context);
}

void internal_error(Context *context, const char *format, ...) {
    char *message;
    FORMAT_INTO(message, context, format);
    report_fatal(context, context->current, "internal error: %s", message);
}
