#include "runtime/host.h"

#include "ir/target.h"
#include "support/integers.h"

#include <cpuid.h>
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_THREADS = 1024 };

typedef struct Leaf {
    unsigned a, b, c, d;
} Leaf;

static Leaf cpuid(unsigned leaf, unsigned subleaf) {
    Leaf result = {0};
    __get_cpuid_count(leaf, subleaf, &result.a, &result.b, &result.c, &result.d);
    return result;
}

static bool has_all(unsigned word, unsigned bits) { return (word & bits) == bits; }

// The register files that the operating system saves.
static unsigned saved_state(void) {
    unsigned low, high;
    if (!(cpuid(1, 0).c & bit_OSXSAVE)) return 0;
    __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

static unsigned read_features(void) {
    enum {
        YMM = 0x6,
        ZMM = 0xE6,
        TILES = 0x60000,
        AVX_VNNI = 1 << 4,
        AVX512_BF16 = 1 << 5,
        AMX = 1 << 22 | 3 << 24
    };
    unsigned state = saved_state();
    Leaf extended = cpuid(7, 0), newer = cpuid(7, 1);
    if (!has_all(state, YMM) || !has_all(cpuid(1, 0).c, bit_FMA | bit_F16C) ||
        !has_all(extended.b, bit_AVX2 | bit_BMI2))
        return 0;
    unsigned features = FEATURE_AVX2 | (newer.a & AVX_VNNI ? FEATURE_AVX_VNNI : 0);
    if (!has_all(state, ZMM) ||
        !has_all(extended.b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
        return features;
    return features | FEATURE_AVX512 | (newer.a & AVX512_BF16 ? FEATURE_AVX512_BF16 : 0) |
           (extended.c & bit_AVX512VNNI ? FEATURE_AVX512_VNNI : 0) |
           (extended.c & bit_AVX512VBMI ? FEATURE_AVX512_VBMI : 0) |
           (has_all(state, TILES) && has_all(extended.d, AMX) ? FEATURE_AMX : 0);
}

static bool read_line(const char *folder, const char *name, const char *prefix, char *line, int size) {
    char path[PATH_MAX];
    FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
    bool found = false;
    while (file && !found && fgets(line, size, file)) found = strncmp(line, prefix, strlen(prefix)) == 0;
    if (file) fclose(file);
    return found;
}

// In whole CPUs. Version 2 of cgroups has both figures in one file, and version 1 has a file for each.
static int64_t quota_in(const char *folder) {
    char quota[64], period[64], *rest = period;
    int64_t allowed = 0;
    if (read_line(folder, "cpu.max", "", quota, sizeof quota))
        allowed = strtoll(quota, &rest, 10);
    else if (read_line(folder, "cpu/cpu.cfs_quota_us", "", quota, sizeof quota) &&
             read_line(folder, "cpu/cpu.cfs_period_us", "", period, sizeof period))
        allowed = strtoll(quota, NULL, 10);
    return allowed > 0 ? max_i64(1, ceil_div(allowed, strtoll(rest, NULL, 10))) : MAX_THREADS;
}

// The tightest quota of the process's cgroup and its ancestors.
static int64_t cgroup_quota(void) {
    static const char root[] = "/sys/fs/cgroup", unified[] = "0::";
    char line[PATH_MAX / 2], folder[PATH_MAX];
    const char *own =
        read_line("/proc/self", "cgroup", unified, line, sizeof line) ? line + strlen(unified) : "";
    snprintf(folder, sizeof folder, "%s%.*s", root, (int)strcspn(own, "\n"), own);
    int64_t quota = MAX_THREADS;
    for (; strlen(folder) >= strlen(root); *strrchr(folder, '/') = '\0')
        quota = min_i64(quota, quota_in(folder));
    return quota;
}

static int count_threads(void) {
    const char *chosen = getenv("TILE_NUM_THREADS");
    int64_t count = chosen ? strtoll(chosen, NULL, 10) : 0;
    if (count > 0) return (int)min_i64(count, MAX_THREADS);
    cpu_set_t allowed;
    count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                : sysconf(_SC_NPROCESSORS_ONLN);
    return (int)clamp_i64(count, 1, cgroup_quota());
}

static Host this_host;

static void read_host(void) {
    char brand[sizeof this_host.name] = "";
    for (unsigned i = 0; i < 3; i++) {
        Leaf part = cpuid(0x80000002 + i, 0);
        memcpy(brand + i * sizeof part, &part, sizeof part);
    }
    for (size_t end = strlen(brand); end > 0 && brand[end - 1] == ' ';) brand[--end] = '\0';
    snprintf(this_host.name, sizeof this_host.name, "%s", brand + strspn(brand, " "));
    this_host.features = read_features();
    this_host.threads = count_threads();
    this_host.l1_bytes = max_i64(0, sysconf(_SC_LEVEL1_DCACHE_SIZE));
    this_host.l2_bytes = max_i64(0, sysconf(_SC_LEVEL2_CACHE_SIZE));
}

const Host *host(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_host);
    return &this_host;
}

bool host_loads_models(void) {
    const char *models = secure_getenv("TILE_X86_MODELS");
    return models && dlopen(models, RTLD_NOW | RTLD_GLOBAL);
}

// Linux makes room for the tile registers only in a process that asks. A model of them stands in where named.
bool host_grants_amx(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    if (host()->features & FEATURE_AMX) return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
    return host_loads_models();
}

tile_status host_require(unsigned features, const char *target) {
    static const char *const names[] = {"AVX2",        "AVX-512",  "AVX512-BF16", "AVX512-VNNI",
                                        "AVX512-VBMI", "AVX-VNNI", "AMX"};
    unsigned missing = features & ~host()->features & ~(unsigned)FEATURE_AMX;
    if (!missing && features & FEATURE_AMX && !host_grants_amx()) missing = FEATURE_AMX;
    if (!missing) return NULL;
    int first = __builtin_ctz(missing);
    return fail(TILE_ERROR_DEVICE, "code for %s needs %s, which this CPU lacks", target,
                first < COUNT_OF(names) ? names[first] : "an instruction set");
}
