// Reads a file and everything that it imports, and collects the names at the top of each.
#include "frontend/syntax/syntax.h"

#include "prelude.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct Loader {
    Context *context;
    Module *module;
    const char *path, *text;
    size_t size;
    int include_count;
    const char *const *include_paths;
    int depth;
} Loader;

static void load_file(Loader *loader, File *file);

// Reading

static void close_descriptor(void *data) {
    int *descriptor = data;
    if (*descriptor >= 0) close(*descriptor);
    *descriptor = -1;
}

// Stops just past the limit, so that an endless stream is refused like a large file.
static Source read_source(Context *context, const char *path, Location blame) {
    int *descriptor = NEW(context, int);
    *descriptor = -1;
    context_defer(context, close_descriptor, descriptor);
    *descriptor = open(path, O_RDONLY | O_CLOEXEC);
    Text text = {.context = context};
    ssize_t count = *descriptor < 0 ? -1 : 1;
    while (count > 0 && text.size <= LIMIT_SOURCE_BYTES) {
        char bytes[8192];
        count = TEMP_FAILURE_RETRY(read(*descriptor, bytes, sizeof bytes));
        if (count > 0) text_append(&text, bytes, (size_t)count);
    }
    int error = errno;
    close_descriptor(descriptor);
    char reason[128];
    if (count < 0)
        report_fatal(context, blame, "cannot read %s: %s", path, strerror_r(error, reason, sizeof reason));
    return (Source){path, text_string(&text), text.size};
}

static const char *real_path(Context *context, const char *path) {
    char buffer[PATH_MAX];
    return realpath(path, buffer) ? context_format(context, "%s", buffer) : NULL;
}

static File *create_file(Loader *loader, Source source, const char *identity) {
    File *file = NEW(loader->context, File);
    *file = (File){.source = source, .module = loader->module, .identity = identity};
    return file;
}

// Imports

static const char *relative_path(Context *context, const Expr *path) {
    if (path->kind == EXPR_NAME) return path->name;
    return context_format(context, "%s/%s", relative_path(context, path->left), path->name);
}

static const char *find_import(Loader *loader, const File *importer, const char *relative) {
    const char *own = importer->source.path, *slash = strrchr(own, '/');
    for (int i = -1; i < loader->include_count; i++) {
        const char *path =
            i < 0
                ? context_format(loader->context, "%.*s%s", slash ? (int)(slash + 1 - own) : 0, own, relative)
                : context_format(loader->context, "%s/%s", loader->include_paths[i], relative);
        struct stat status;
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode)) return path;
    }
    return NULL;
}

static File *import_file(Loader *loader, const File *importer, const Stmt *import) {
    Context *context = loader->context;
    const char *relative = context_format(context, "%s.tile", relative_path(context, import->value));
    const char *path = find_import(loader, importer, relative);
    if (!path) {
        report(context, SEVERITY_ERROR, import->location,
               "cannot import: there is no %s beside this file or on the -I path", relative)
            ->fix = "only .tile files can be imported; the built-in functions need no import";
        return NULL;
    }
    const char *identity = real_path(context, path);
    FOR_EACH(known, loader->module->files) {
        if (!identity || !(*known)->identity || strcmp((*known)->identity, identity) != 0) continue;
        if ((*known)->is_loading) report_fatal(context, import->location, "circular import of %s", path);
        return *known;
    }
    if (loader->depth > LIMIT_IMPORT_DEPTH)
        report_fatal(context, import->location, "imports are nested past the limit of %d",
                     LIMIT_IMPORT_DEPTH);
    if (loader->module->files.count > LIMIT_IMPORTED_FILES)
        report_fatal(context, import->location, "this passes the limit of %d imported files",
                     LIMIT_IMPORTED_FILES);
    File *file = create_file(loader, read_source(context, path, import->location), identity);
    PUSH(context, loader->module->files, file);
    int errors = context->error_count;
    load_file(loader, file);
    return context->error_count == errors ? file : NULL;
}

// Names at the top of a file

typedef struct Declaration {
    Context *context;
    File *file;
    const Stmt *statement;
} Declaration;

static void add_global(Context *context, File *file, Global global, Location location) {
    const Global *earlier = map_get(&file->globals, global.name);
    if (earlier &&
        (earlier->statement != global.statement || earlier->original_name != global.original_name)) {
        report(context, SEVERITY_ERROR, location, "`%s` is defined twice", global.name)->fix =
            "rename one of them";
        return;
    }
    Global *copy = context_copy(context, &global, sizeof global);
    map_put(context, &file->globals, global.name, copy);
    PUSH(context, file->global_list, copy);
}

static void declare_name(const char *name, Location location, void *data) {
    Declaration *declaration = data;
    Global global = {name, name, declaration->file, declaration->statement};
    add_global(declaration->context, declaration->file, global, location);
}

static void import_names(Loader *loader, File *file, const Stmt *import) {
    const File *other = import_file(loader, file, import);
    if (!other) return;
    FOR_EACH(item, import->targets) {
        const Expr *alias = *item, *name = alias->left;
        const Global *found = map_get(&other->globals, name->name);
        if (found)
            add_global(loader->context, file,
                       (Global){alias->name, found->original_name, found->file, found->statement},
                       alias->location);
        else
            report(loader->context, SEVERITY_ERROR, name->location, "%s does not define `%s`",
                   other->source.path, name->name);
    }
}

static bool is_entry_point(const Definition *definition) {
    FOR_EACH(formal, definition->formals)
        if (!formal->annotation) return false;
    return definition->name[0] != '_';
}

static void add_definition(Loader *loader, const File *file, const Definition *definition) {
    if (is_entry_point(definition)) {
        if (file != loader->module->prelude && file == loader->module->files.items[0])
            PUSH(loader->context, loader->module->entries, definition);
    } else if (definition->decorators.count) {
        report(loader->context, SEVERITY_ERROR, definition->location,
               "`%s` is not an entry point, so it cannot be checked or timed", definition->name)
            ->fix = "annotate every parameter, and use a name with no leading `_`";
    }
}

static void add_statement(Loader *loader, File *file, const Stmt *statement) {
    bool is_docstring = statement->kind == STMT_EXPRESSION && statement->value->kind == EXPR_STRING;
    if (statement->kind == STMT_IMPORT) {
        import_names(loader, file, statement);
    } else if (statement->kind == STMT_DEF || statement->kind == STMT_ASSIGN) {
        visit_bound_names(statement, declare_name, &(Declaration){loader->context, file, statement});
        if (statement->definition) add_definition(loader, file, statement->definition);
    } else if (!is_docstring && statement->kind != STMT_PASS) {
        report(loader->context, SEVERITY_ERROR, statement->location,
               "a file holds only `def`s, constants and imports")
            ->fix = "move this statement into a `def`";
    }
}

static void load_file(Loader *loader, File *file) {
    Context *context = loader->context;
    if (file->source.size > LIMIT_SOURCE_BYTES)
        report_fatal(context, (Location){&file->source, 0, 1}, "this file passes the limit of %d MiB",
                     LIMIT_SOURCE_BYTES >> 20);
    file->is_loading = true;
    loader->depth++;
    int errors = context->error_count;
    Stmts statements = parse_file(context, loader->module, file);
    FOR_EACH(statement, statements) {
        add_statement(loader, file, *statement);
        if (context->error_count - errors >= LIMIT_ERRORS) context_abort(context);
    }
    loader->depth--;
    file->is_loading = false;
}

static void load_module(void *data) {
    Loader *loader = data;
    Context *context = loader->context;
    Module *module = loader->module = NEW(context, Module);
    module->prelude = create_file(loader, (Source){"<prelude>", PRELUDE_TEXT, sizeof PRELUDE_TEXT - 1}, NULL);
    load_file(loader, module->prelude);

    const char *path = context_format(context, "%s", loader->path ? loader->path : "<source>");
    size_t size = loader->size > LIMIT_SOURCE_BYTES ? LIMIT_SOURCE_BYTES + 1 : loader->size;
    Source source = loader->text ? (Source){path, context_strndup(context, loader->text, size), size}
                                 : read_source(context, path, NO_LOCATION);
    PUSH(context, module->files, create_file(loader, source, real_path(context, path)));
    load_file(loader, module->files.items[0]);
}

Module *parse_module(Context *context, const char *path, const char *text, size_t size, int include_count,
                     const char *const *include_paths) {
    Loader loader = {context, NULL, path, text, size, include_count, include_paths, 0};
    return context_run(context, load_module, &loader) ? loader.module : NULL;
}

int module_source_count(const Module *module) { return module->files.count; }
const Source *module_source(const Module *module, int index) { return &module->files.items[index]->source; }
int module_entry_count(const Module *module) { return module->entries.count; }
const Definition *module_entry(const Module *module, int index) { return module->entries.items[index]; }

bool module_mentions(const Module *module, const char *name) { return find_name(&module->names, name); }

const Definition *module_find(const Module *module, const char *name) {
    const char *interned = find_name(&module->names, name);
    const Global *global = interned ? map_get(&module->files.items[0]->globals, interned) : NULL;
    return global ? global->statement->definition : NULL;
}
