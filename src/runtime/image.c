// Images form a list that only grows, so finding one takes no lock. Threads that race to load the same one
// both succeed, and the spare is never found.
#include "runtime/image.h"

#include "runtime/host.h"

#include <stdatomic.h>
#include <stdlib.h>

static tile_status load_for_cpu(const Plan *plan, Image *image) {
    TRY(host_require(plan->cpu_features, plan_string(plan, plan->target)));
    const void *code = PLAN_ITEMS(plan, char, plan->code);
    TRY(object_load(code, plan->code.count, &image->object));
    const PlanKernel *kernels = PLAN_ITEMS(plan, PlanKernel, plan->kernels);
    for (uint32_t i = 0; i < plan->kernels.count; i++)
        TRY(object_find(&image->object, plan_string(plan, kernels[i].symbol), &image->functions[i]));
    return NULL;
}

static tile_status load_for_gpu(const Plan *plan, Image *image) {
    TRY(image->gpu->load(PLAN_ITEMS(plan, char, plan->code), plan->code.count, &image->module));
    const PlanKernel *kernels = PLAN_ITEMS(plan, PlanKernel, plan->kernels);
    for (uint32_t i = 0; i < plan->kernels.count; i++)
        TRY(image->gpu->find(image->module, plan_string(plan, kernels[i].symbol), kernels[i].shared_bytes,
                             kernels[i].cluster, &image->functions[i]));
    return NULL;
}

static void image_free(Image *image) {
    if (image->module) image->gpu->unload(&image->scope, image->module);
    if (image->blank) image->gpu->release(image->blank);
    object_unload(&image->object);
    free(image);
}

COLD static tile_status add_image(Executable *executable, const Gpu *gpu, const GpuScope *scope,
                                  Image **added) {
    const Plan *plan = executable->plan;
    Image *image = calloc(1, sizeof(Image) + sizeof(void *) * plan->kernels.count);
    if (!image) return fail_out_of_memory();
    image->gpu = gpu;
    image->scope = *scope;
    tile_status status = gpu ? load_for_gpu(plan, image) : load_for_cpu(plan, image);
    if (status) {
        image_free(image);
        return status;
    }
    image->next = atomic_load(&executable->images);
    while (!atomic_compare_exchange_weak(&executable->images, &image->next, image)) continue;
    *added = image;
    return NULL;
}

tile_status image_load(Executable *executable, const Gpu *gpu, const GpuScope *scope, Image **image) {
    for (*image = atomic_load_explicit(&executable->images, memory_order_acquire); *image;
         *image = (*image)->next)
        if ((*image)->scope.identity == scope->identity) return NULL;
    return add_image(executable, gpu, scope, image);
}

void executable_unload(Executable *executable) {
    for (Image *image = atomic_exchange(&executable->images, NULL), *next; image; image = next) {
        next = image->next;
        image_free(image);
    }
}
