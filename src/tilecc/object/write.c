// --emit obj and --emit shared: names and writes the files. Nothing is written until all has compiled.
#include "libtile/host_object.h"
#include "libtile/tuning/tuning.h"
#include "support/files.h"
#include "tilecc/object/object.h"

#include <string.h>
#include <unistd.h>

static const char *base_name(const char *path) { return strrchr(path, '/') ? strrchr(path, '/') + 1 : path; }

static const char *without_suffix(Context *context, const char *path) {
    const char *dot = strrchr(base_name(path), '.');
    return dot && dot != base_name(path) ? context_strndup(context, path, (size_t)(dot - path)) : path;
}

static void append_for_make(Text *text, const char *path) {
    for (; *path; path++)
        text_printf(text, "%s%c", *path == '$' ? "$" : strchr(" #", *path) ? "\\" : "", *path);
}

static NewFile dependencies(Command *command, const Module *module, const char *output) {
    Text text = {.context = command->context};
    append_for_make(&text, output);
    text_printf(&text, ":");
    for (int i = 0; i < module_source_count(module); i++) {
        text_printf(&text, " ");
        append_for_make(&text, module_source(module, i)->path);
    }
    const char *tunings = tuning_path(command->context, module_source(module, 0)->path);
    if (tunings && access(tunings, F_OK) == 0) {
        text_printf(&text, " ");
        append_for_make(&text, tunings);
    }
    text_printf(&text, "\n");
    return (NewFile){command->depfile, text.data, text.size};
}

static Text link_shared(Command *command, const Program *object) {
    const char *input = temporary_path(command, "kernels.o"), *output = temporary_path(command, "kernels.so");
    if (!write_whole_file(command->context, input, object->code, object->code_size))
        context_abort(command->context);
    const char *words[] = {"cc",   "-shared",
                           "-o",   output,
                           input,  beside_library(command->context, "libtile_rt.a"),
                           "-lm",  "-lpthread",
                           "-ldl", "-Wl,--gc-sections,-Bsymbolic,-z,nodelete"};
    run_tool(command, "--emit shared", (Strings){words, COUNT_OF(words), COUNT_OF(words)});
    return read_tool_output(command, output);
}

void write_objects(Command *command, const Module *module, Definitions entries, bool is_shared) {
    Context *context = command->context;
    const char *name =
        command->kernel ? command->kernel : without_suffix(context, base_name(command->operands.items[0]));
    const char *output =
        command->output ? command->output : context_format(context, "%s.%s", name, is_shared ? "so" : "o");
    const char *stem = without_suffix(context, output), *header_path = context_format(context, "%s.h", stem);
    if (strcmp(output, header_path) == 0 || strcmp(output + strlen(stem), ".tile") == 0)
        usage_error(command, "-o names the object, such as %s.%s", stem, is_shared ? "so" : "o");
    if (command->options.generality) usage_error(command, "an object holds every generality already");
    const char *prefix = c_identifier(context, base_name(stem));

    ObjectEntries compiled = {0};
    FOR_EACH(entry, entries) {
        ObjectEntry each = {.signature = entry_signature(context, *entry)};
        each.symbol = c_identifier(context, context_format(context, "%s_%s", prefix, each.signature->name));
        compile_variants(command, module, *entry, &each);
        PUSH(context, compiled, each);
    }
    Program object = {0};
    tile_tool_host_object(context, wrappers_as_llvm(context, &compiled), &object);
    stop_on_error(command);
    Text code = is_shared ? link_shared(command, &object)
                          : (Text){.data = (char *)object.code, .size = object.code_size};
    const char *header = wrappers_as_header(context, &compiled, prefix);
    NewFile files[] = {{output, code.data, code.size},
                       {header_path, header, strlen(header)},
                       dependencies(command, module, output)};
    const char *failed;
    int error = files_replace(COUNT_OF(files) - !command->depfile, files, &failed);
    if (error) report_fatal(context, NO_LOCATION, "cannot write '%s': %s", failed, strerror(error));
    cJSON_AddStringToObject(command->document, "output", output);
    cJSON_AddStringToObject(command->document, "header", header_path);
}
