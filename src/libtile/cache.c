// A file is a plan followed by the hash of its key and that plan, and its name is the key and that hash. So
// a damaged or misplaced file fails its check, and writers that race publish the same bytes under one name.
//
// Files are spread over 16 shards by key. A writer keeps its own shard within a share of the limit by
// removing the files that were used longest ago, so no lock and no index is needed.
#include "libtile/cache.h"

#include "libtile/bindings.h"
#include "runtime/tensor.h"
#include "support/files.h"
#include "support/integers.h"

#include <dirent.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <llvm-c/blake3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DIGEST_BYTES = 16, DIGEST_DIGITS = 2 * DIGEST_BYTES, SHARDS = 16, DEFAULT_MEGABYTES = 1024 };

typedef struct Digest {
    uint8_t bytes[DIGEST_BYTES];
} Digest;

struct CacheKey {
    Digest digest;
    const char *digits, *shard;
};

typedef llvm_blake3_hasher Hasher;

static void hash_int(Hasher *hasher, int64_t value) {
    llvm_blake3_hasher_update(hasher, &value, sizeof value);
}

static void hash_bytes(Hasher *hasher, const void *data, size_t size) {
    hash_int(hasher, (int64_t)size);
    llvm_blake3_hasher_update(hasher, data, size);
}

static void hash_string(Hasher *hasher, const char *string) { hash_bytes(hasher, string, strlen(string)); }

static Digest digest_of(Hasher *hasher) {
    Digest digest;
    llvm_blake3_hasher_finalize(hasher, digest.bytes, sizeof digest.bytes);
    return digest;
}

static const char *digits_of(Context *context, Digest digest) {
    Text text = {.context = context};
    for (int i = 0; i < DIGEST_BYTES; i++) text_printf(&text, "%02x", digest.bytes[i]);
    return text_string(&text);
}

// The notes of the library that holds this code include the linker's hash of all of it.
static int hash_own_notes(struct dl_phdr_info *library, size_t size, void *hasher) {
    (void)size;
    bool is_own = false;
    for (const Elf64_Phdr *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum;
         segment++)
        is_own |= segment->p_type == PT_LOAD &&
                  (uintptr_t)hash_own_notes - library->dlpi_addr - segment->p_vaddr < segment->p_memsz;
    for (const Elf64_Phdr *segment = library->dlpi_phdr;
         is_own && segment < library->dlpi_phdr + library->dlpi_phnum; segment++)
        if (segment->p_type == PT_NOTE)
            hash_bytes(hasher, as_pointer(library->dlpi_addr + segment->p_vaddr), segment->p_memsz);
    return is_own;
}

// Of a tensor, only what is compiled in.
static void hash_binding(Hasher *hasher, const Binding *binding) {
    hash_string(hasher, binding->name);
    hash_int(hasher, binding->kind);
    hash_int(hasher, binding->integer);
    hash_bytes(hasher, &binding->real, sizeof binding->real);
    hash_string(hasher, binding->string ? binding->string : "");
    hash_int(hasher, binding->dtype);
    hash_int(hasher, binding->rank);
}

// Padding is cleared so that whole structures can be hashed, and a new field is never forgotten.
#if __has_builtin(__builtin_clear_padding)
#define CLEAR_PADDING(pointer) __builtin_clear_padding(pointer)
#else
#define CLEAR_PADDING(pointer) (void)(pointer)
#endif

static void hash_settings(Hasher *hasher, Target target, Options options) {
    CLEAR_PADDING(&target);
    CLEAR_PADDING(&options);
    hash_bytes(hasher, &target, sizeof target);
    hash_bytes(hasher, &options, sizeof options);
}

static const char *variable(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

static const char *cache_folder(Context *context) {
    if (variable("TILE_CACHE_DIR")) return variable("TILE_CACHE_DIR");
    if (variable("XDG_CACHE_HOME")) return context_format(context, "%s/tile", variable("XDG_CACHE_HOME"));
    return variable("HOME") ? context_format(context, "%s/.cache/tile", variable("HOME")) : NULL;
}

static int64_t shard_limit(void) {
    const char *megabytes = variable("TILE_CACHE_MB");
    return clamp_i64(megabytes ? strtoll(megabytes, NULL, 10) : DEFAULT_MEGABYTES, 0, INT32_MAX) * (1 << 20) /
           SHARDS;
}

const CacheKey *cache_key(Context *context, const KernelRecipe *recipe, const Parameters *parameters,
                          const Bindings *bindings, const Target *target) {
    const char *folder = cache_folder(context);
    if (!folder || !shard_limit()) return NULL;
    Hasher hasher;
    llvm_blake3_hasher_init(&hasher);
    dl_iterate_phdr(hash_own_notes, &hasher);
    hash_settings(&hasher, *target, recipe->options);
    hash_string(&hasher, tunings_text(context, &recipe->tunings));
    hash_string(&hasher, entry_signature(context, recipe->entry)->name);
    for (int i = 0; i < module_source_count(recipe->module); i++) {
        const Source *source = module_source(recipe->module, i);
        hash_string(&hasher, source->path);
        hash_bytes(&hasher, source->text, source->size);
    }
    FOR_EACH(define, recipe->defines) hash_binding(&hasher, define);
    FOR_EACH(parameter, *parameters)
        if (parameter->is_constant || parameter->kind == TILE_VALUE_TENSOR)
            hash_binding(&hasher, bindings_find(bindings, parameter->name));

    CacheKey *key = NEW(context, CacheKey);
    key->digest = digest_of(&hasher);
    key->digits = digits_of(context, key->digest);
    key->shard = context_format(context, "%s/plans-%d/%c", folder, PLAN_VERSION, key->digits[0]);
    return key;
}

static Digest checksum(const CacheKey *key, const void *plan, size_t size) {
    Hasher hasher;
    llvm_blake3_hasher_init(&hasher);
    hash_bytes(&hasher, &key->digest, sizeof key->digest);
    hash_bytes(&hasher, plan, size);
    return digest_of(&hasher);
}

typedef struct Entry {
    const char *path;
    struct timespec used;
    int64_t bytes;
} Entry;

typedef VEC(Entry) Entries;

static void close_folder(void *folder) { closedir(folder); }

// Plans are code, so a file that another user could have written is never read.
static bool is_trusted(const struct stat *status) {
    return S_ISREG(status->st_mode) && (status->st_uid == geteuid() || status->st_uid == 0) &&
           !(status->st_mode & S_IWOTH);
}

// The cache's own files whose names start with `prefix`, drafts included.
static Entries list_shard(Context *context, const char *shard, const char *prefix) {
    Entries entries = {0};
    DIR *folder = opendir(shard);
    if (!folder) return entries;
    context_defer(context, close_folder, folder);
    for (const struct dirent *each; (each = readdir(folder));) {
        struct stat status;
        if (strncmp(each->d_name, prefix, strlen(prefix)) != 0 ||
            strspn(each->d_name, "0123456789abcdef") != DIGEST_DIGITS ||
            fstatat(dirfd(folder), each->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !is_trusted(&status))
            continue;
        PUSH(context, entries,
             (Entry){context_format(context, "%s/%s", shard, each->d_name), status.st_mtim, status.st_size});
    }
    return entries;
}

static const Plan *read_plan(Context *context, const CacheKey *key, const char *path) {
    char *data;
    size_t size;
    if (file_read(path, INT32_MAX, &data, &size) != 0) return NULL;
    context_defer(context, free, data);
    if (size < sizeof(Plan) + sizeof(Digest)) return NULL;
    size -= sizeof(Digest);
    Digest expected = checksum(key, data, size);
    return memcmp(data + size, &expected, sizeof expected) == 0 ? (const Plan *)(void *)data : NULL;
}

const Plan *cache_find(Context *context, const CacheKey *key,
                       bool (*fits)(const Plan *plan, const void *data), const void *data) {
    Entries entries = list_shard(context, key->shard, key->digits);
    FOR_EACH(entry, entries) {
        const Plan *plan = read_plan(context, key, entry->path);
        if (!plan || !fits(plan, data)) continue;
        utimensat(AT_FDCWD, entry->path, NULL, 0);
        return plan;
    }
    return NULL;
}

static int latest_first(const void *a, const void *b) {
    const struct timespec *left = &((const Entry *)a)->used, *right = &((const Entry *)b)->used;
    if (left->tv_sec != right->tv_sec) return left->tv_sec < right->tv_sec ? 1 : -1;
    return (left->tv_nsec < right->tv_nsec) - (left->tv_nsec > right->tv_nsec);
}

static void make_room(Context *context, const char *shard, int64_t room) {
    Entries entries = list_shard(context, shard, "");
    if (entries.count) qsort(entries.items, (size_t)entries.count, sizeof(Entry), latest_first);
    FOR_EACH(entry, entries) {
        room -= entry->bytes;
        if (room < 0) unlink(entry->path);
    }
}

void cache_store(Context *context, const CacheKey *key, const Plan *plan) {
    size_t size = plan->size + sizeof(Digest);
    if ((int64_t)size > shard_limit() || make_folders(key->shard, 0700) != 0) return;
    make_room(context, key->shard, shard_limit() - (int64_t)size);
    Digest digest = checksum(key, plan, plan->size);
    char *data = context_alloc(context, size);
    memcpy(data, plan, plan->size);
    memcpy(data + plan->size, &digest, sizeof digest);
    file_replace(context_format(context, "%s/%s-%s", key->shard, key->digits, digits_of(context, digest)),
                 data, size);
}
