#include "libtile/host_object.h"

#include "codegen/llvm/compile.h"

void tile_tool_host_object(Context *context, const char *text, Program *object) {
    MachineOptions options = {.triple = "x86_64-unknown-linux-gnu", .cpu = "x86-64", .level = 1};
    compile_llvm_text(context, text, &options, STAGE_BINARY, object);
}
