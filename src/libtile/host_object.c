#include "libtile/host_object.h"

#include "codegen/llvm/compile.h"
#include "codegen/memory/scope.h"

typedef struct Job {
    Context *context;
    const char *text;
    Program *object;
} Job;

static void compile_text(void *data) {
    Job *job = data;
    MachineOptions options = {.triple = "x86_64-unknown-linux-gnu", .cpu = "x86-64", .level = 1};
    compile_llvm_text(job->context, job->text, &options, STAGE_BINARY, job->object);
}

void tile_tool_host_object(Context *context, const char *text, Program *object) {
    run_in_memory_scope(context, compile_text, &(Job){context, text, object});
}
