// A Context owns everything that one compilation makes: an arena, the diagnostics and a list of cleanups.
//
// Nothing is freed singly. Work that can fail fatally runs under context_run, and context_abort unwinds to
// it, so that neither a broken invariant nor exhausted memory ever takes the host down. It also runs in
// the C locale, so numbers are read and written alike whatever the host has set.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

typedef struct Source {
    const char *path;
    const char *text; // NUL-terminated
    size_t size;
} Source;

// A run of bytes in a source. A NULL source means that the place is unknown.
typedef struct Location {
    const Source *source;
    uint32_t offset, length;
} Location;

#define NO_LOCATION ((Location){0})

typedef enum Severity { SEVERITY_ERROR, SEVERITY_WARNING, SEVERITY_REMARK } Severity;

typedef struct Diagnostic {
    struct Diagnostic *next;
    Severity severity;
    Location location;
    const char *message;
    const char *fix; // or NULL
} Diagnostic;

typedef struct Context {
    struct ArenaChunk *chunks;
    struct Cleanup *cleanups;
    Diagnostic *diagnostics, *last_diagnostic;
    int error_count;
    bool out_of_memory;
    Location current; // blamed for an internal error
    jmp_buf *unwind;
} Context;

Context *context_create(void); // NULL when out of memory
void context_destroy(Context *context);

// Calls `cleanup(data)` when the context is destroyed, latest first.
void context_defer(Context *context, void (*cleanup)(void *), void *data);

// Runs `work`, and says whether it ended with no new error. Calls may nest.
bool context_run(Context *context, void (*work)(void *), void *data);
// Within context_run: runs `work`, and says whether it ended without an abort.
bool context_try(Context *context, void (*work)(void *), void *data);
_Noreturn void context_abort(Context *context);
_Noreturn void context_run_out_of_memory(Context *context);

// Zeroed and 16-byte aligned.
void *context_alloc(Context *context, size_t size);
void *context_copy(Context *context, const void *data, size_t size);
char *context_strndup(Context *context, const char *text, size_t size);
char *context_vformat(Context *context, const char *format, va_list arguments);
char *context_format(Context *context, const char *format, ...) PRINTF_LIKE(2);

#define NEW(context, Type) ((Type *)context_alloc(context, sizeof(Type)))
#define NEW_ARRAY(context, Type, count) ((Type *)context_alloc(context, sizeof(Type) * (size_t)(count)))

// The caller may set `fix` on the result.
Diagnostic *report(Context *context, Severity severity, Location location, const char *format, ...)
    PRINTF_LIKE(4);
_Noreturn void report_fatal(Context *context, Location location, const char *format, ...) PRINTF_LIKE(3);
_Noreturn void internal_error(Context *context, const char *format, ...) PRINTF_LIKE(2);

#define REQUIRE(context, condition) \
    ((condition) ? (void)0 : internal_error(context, "%s does not hold in %s", #condition, __func__))
