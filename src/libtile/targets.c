#include "libtile/targets.h"

#include "libtile/tooling.h"
#include "runtime/device.h"
#include "runtime/host.h"

#include <stdio.h>
#include <string.h>

tile_device_type device_type_named(const char *name) {
    return strcmp(name, "cpu") == 0    ? TILE_CPU
           : strcmp(name, "cuda") == 0 ? TILE_CUDA
           : strcmp(name, "hip") == 0  ? TILE_HIP
                                       : 0;
}

static tile_status target_of_host(Target *target) {
    const Host *cpu = host();
    TRY(host_require(FEATURE_AVX2, "x86-64"));
    bool has_amx = cpu->features & FEATURE_AMX && host_grants_amx() && target_from_name("amx", target);
    if (!has_amx) target_from_name(cpu->features & FEATURE_AVX512 ? "avx512" : "avx2", target);
    target->features = has_amx ? cpu->features : cpu->features & ~(unsigned)FEATURE_AMX;
    target->cores = cpu->threads;
    if (cpu->l1_bytes) target->l1_bytes = cpu->l1_bytes;
    if (cpu->l2_bytes) target->l2_bytes = cpu->l2_bytes;
    return NULL;
}

tile_status target_of_device(tile_device device, Target *target) {
    if (device.device_type == TILE_CPU) return target_of_host(target);
    GpuInfo info;
    TRY(gpu_describe(device, &info));
    if (!target_from_name(info.target, target))
        return fail(TILE_ERROR_DEVICE, "the %s is %s, which Tile does not compile for", info.name,
                    info.target);
    target->cores = info.cores;
    if (info.l2_bytes) target->l2_bytes = info.l2_bytes;
    if (info.shared_bytes && info.shared_bytes < target->shared_bytes)
        target->shared_bytes = info.shared_bytes;
    return NULL;
}

tile_status tile_tool_target(const char *name, Target *target) {
    tile_device_type type = device_type_named(name);
    if (type) return target_of_device(tile_device_of(type, 0), target);
    if (!target_from_name(name, target))
        return fail(TILE_ERROR_ARGUMENT, "there is no target '%s'; `tilecc targets` lists them", name);
    if (target->kind != TARGET_CPU) return NULL;
    target->cores = host()->threads;
    target->calls_models = target->features & ~(host()->features | FEATURE_AMX) && host_loads_models();
    return NULL;
}

// PTX runs on any later GPU, unless it uses one architecture's own features. A code object runs on one chip.
static bool runs_on(const Target *target, const Target *gpu) {
    if (strcmp(target->name, gpu->name) == 0) return true;
    bool is_portable = target->kind == TARGET_CUDA && target->name[strlen(target->name) - 1] != 'a';
    return is_portable && target->architecture <= gpu->architecture &&
           target->shared_bytes <= gpu->shared_bytes;
}

void hardware_name(tile_device device, char *name, size_t size) {
    if (device.device_type == TILE_CPU) {
        snprintf(name, size, "%s, %d thread%s", host()->name, host()->threads,
                 host()->threads == 1 ? "" : "s");
        return;
    }
    GpuInfo info;
    tile_status status = gpu_describe(device, &info);
    if (!status) snprintf(name, size, "%s", info.name);
    tile_status_free(status);
}

tile_status tile_tool_hardware(const Target *target, tile_device *device, char *name, size_t size) {
    *device = tile_device_of(target_device_type(target), 0);
    hardware_name(*device, name, size);
    if (device->device_type == TILE_CPU) return host_require(features_in_code(target), target->name);
    GpuInfo info;
    Target present;
    TRY(gpu_describe(*device, &info));
    TRY(target_of_device(*device, &present));
    if (runs_on(target, &present)) return NULL;
    return fail(TILE_ERROR_DEVICE, "code for %s does not run on the %s, which is %s", target->name, info.name,
                info.target);
}
