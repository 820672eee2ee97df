// Whatever bytes stand in a cache file, a lookup gives the plan that was stored, or misses.
//
// An input is a change to the real file: its first two bytes are XORed with the size, and the rest with the
// contents.
#include "libtile/cache.h"
#include "support/files.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

static const Plan STORED = {.version = PLAN_VERSION, .size = sizeof(Plan), .cores = 7};

static const CacheKey *key;
static char *path, *whole;
static size_t whole_size;

static void store(void *context) {
    static const char source[] = "def f(n: int):\n    pass\n";
    KernelRecipe recipe = {.module = parse_module(context, "f.tile", source, strlen(source), 0, NULL)};
    recipe.entry = module_entry(recipe.module, 0);
    key = cache_key(context, &recipe, &(Parameters){0}, &(Bindings){0}, &(Target){0});
    cache_store(context, key, &STORED);
    glob_t found;
    if (glob(context_format(context, "%s/*/*/*", getenv("TILE_CACHE_DIR")), 0, NULL, &found) != 0) abort();
    path = context_format(context, "%s", found.gl_pathv[0]);
    if (found.gl_pathc != 1 || file_read(path, SIZE_MAX, &whole, &whole_size) != 0) abort();
    globfree(&found);
}

typedef struct Input {
    Context *context;
    const uint8_t *change;
    size_t change_size, file_size;
} Input;

static bool any_plan(const Plan *plan, const void *data) { return (void)plan, (void)data, true; }

static void damage_and_find(void *data) {
    const Input *input = data;
    char *bytes = context_alloc(input->context, input->file_size + whole_size + input->change_size);
    memcpy(bytes, whole, whole_size);
    for (size_t i = 0; i < input->change_size; i++) bytes[i] = (char)(bytes[i] ^ input->change[i]);
    if (file_replace(path, bytes, input->file_size) != 0) abort();
    bool is_whole = input->file_size == whole_size && memcmp(bytes, whole, whole_size) == 0;
    const Plan *plan = cache_find(input->context, key, any_plan, NULL);
    if (is_whole ? !plan || memcmp(plan, &STORED, sizeof STORED) != 0 : plan != NULL) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static Context *lasting;
    if (!lasting) {
        lasting = context_create();
        if (!context_run(lasting, store, lasting)) abort();
    }
    if (size < 2) return -1;
    Input input = {context_create(), data + 2, size - 2, whole_size ^ (size_t)(data[0] | data[1] << 8)};
    if (!context_run(input.context, damage_and_find, &input)) abort();
    context_destroy(input.context);
    return 0;
}
