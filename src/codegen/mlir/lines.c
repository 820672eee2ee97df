// Line information: each operation gets the place in the Tile source that the context is working on.
#include "codegen/mlir/internal.h"
#include "support/diagnostics.h"

#include <mlir-c/Dialect/LLVM.h>
#include <mlir-c/Pass.h>
#include <pthread.h>
#include <string.h>

void emitter_track_lines(Emitter *e) { e->tracks_lines = true; }

// A string in PTX ends at the first quote, even an escaped one.
static const char *without_quotes(Context *context, const char *path) {
    if (!strchr(path, '"')) return path;
    char *copy = context_format(context, "%s", path);
    for (char *quote = copy; (quote = strchr(quote, '"'));) *quote = '\'';
    return copy;
}

void update_location(Emitter *e) {
    Location now = e->context->current;
    if (!e->tracks_lines || !now.source || (now.source == e->place.source && now.offset == e->place.offset))
        return;
    LineColumn place = location_line_column(now);
    e->place = now;
    MlirStringRef path = string_ref(without_quotes(e->context, now.source->path));
    e->location = mlirLocationFileLineColGet(e->mlir, path, (unsigned)place.line, (unsigned)place.column);
}

static void ignore_text(MlirStringRef text, void *data) { (void)text, (void)data; }

// Only directives: fuller debug information would make ptxas stop optimising.
void add_line_scopes(Emitter *e) {
    static pthread_once_t registered = PTHREAD_ONCE_INIT;
    if (!e->tracks_lines) return;
    pthread_once(&registered, mlirRegisterLLVMDIScopeForLLVMFuncOpPass);
    MlirPassManager manager = mlirPassManagerCreate(e->mlir);
    MlirStringRef pipeline =
        string_ref("builtin.module(ensure-debug-info-scope-on-llvm-func{emission-kind=DebugDirectivesOnly})");
    bool done =
        mlirLogicalResultIsSuccess(
            mlirParsePassPipeline(mlirPassManagerGetAsOpPassManager(manager), pipeline, ignore_text, NULL)) &&
        mlirLogicalResultIsSuccess(mlirPassManagerRunOnOp(manager, mlirModuleGetOperation(e->module)));
    mlirPassManagerDestroy(manager);
    if (!done)
        internal_error(e->context, "line information could not be added: %s", text_string(&e->messages));
}
