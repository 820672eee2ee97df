// The optimised IR passes through text on its way to the code generator. That is where the code object's
// version is set, and where the IR is copied into a section of its own.
#include "codegen/amd/link.h"

#include "codegen/amd/code_object.h"
#include "codegen/amd/lld.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// lld reads only files.
typedef struct Workspace {
    char *folder;
    const char *input;
    Linked linked;
} Workspace;

static void remove_workspace(void *data) {
    Workspace *workspace = data;
    if (!workspace->folder) return;
    if (workspace->input) unlink(workspace->input);
    rmdir(workspace->folder);
    free(workspace->linked.bytes);
    workspace->folder = NULL;
}

static _Noreturn void fail_on_file(Context *context, const char *path) {
    if (errno == ENOMEM) context_run_out_of_memory(context);
    report_fatal(context, NO_LOCATION, "linking for AMD needs a temporary file, but %s: %s", path,
                 strerror(errno));
}

static Workspace *create_workspace(Context *context) {
    const char *parent = secure_getenv("TMPDIR");
    char *folder = context_format(context, "%s/tile-XXXXXX", parent && *parent ? parent : "/tmp");
    Workspace *workspace = NEW(context, Workspace);
    context_defer(context, remove_workspace, workspace);
    if (!mkdtemp(folder)) fail_on_file(context, folder);
    workspace->folder = folder;
    workspace->input = context_format(context, "%s/kernels.o", folder);
    return workspace;
}

static void write_object(Context *context, const char *path, const Program *program) {
    FILE *file = fopen(path, "wbe");
    if (!file) fail_on_file(context, path);
    size_t done = fwrite(program->code, 1, program->code_size, file);
    if (fclose(file) != 0 || done != program->code_size) fail_on_file(context, path);
}

static void link_object(Context *context, Program *program) {
    Workspace *workspace = create_workspace(context);
    Linked *linked = &workspace->linked;
    write_object(context, workspace->input, program);
    if (!lld_link_shared(workspace->input, linked)) {
        if (strstr(linked->errors, strerror(ENOMEM))) context_run_out_of_memory(context);
        internal_error(context, "the code object does not link: %s", linked->errors);
    }
    program->code = context_copy(context, linked->bytes, linked->size);
    program->code_size = linked->size;
    remove_workspace(workspace);
}

// The bytes are escaped for the assembler, and the escapes again for the IR's reader.
static void embed(Text *module, const char *ir) {
    text_printf(module,
                "module asm \".pushsection " IR_SECTION ",\\22\\22,@progbits\"\nmodule asm \".ascii \\22");
    while (*ir) {
        size_t plain = strcspn(ir, "\"\\\n");
        text_append(module, ir, plain);
        ir += plain;
        if (*ir) text_printf(module, "\\5C%03o", (unsigned)*ir++);
    }
    text_printf(module, "\\22\"\nmodule asm \".popsection\"\n");
}

void assemble_for_amd(Context *context, const char *ir, const MachineOptions *options, Stage stage,
                      Program *program) {
    Text module = {.context = context};
    text_append(&module, ir, strlen(ir));
    // A second list of flags adds to the first.
    text_printf(&module, "!llvm.module.flags = !{!2000000000}\n"
                         "!2000000000 = !{i32 1, !\"amdhsa_code_object_version\", i32 500}\n");
    if (stage == STAGE_BINARY) embed(&module, ir);
    MachineOptions without_passes = *options;
    without_passes.passes = NULL;
    compile_llvm_text(context, text_string(&module), &without_passes, stage, program);
    if (stage == STAGE_BINARY) link_object(context, program);
}
