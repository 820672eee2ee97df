// The disk cache of launch plans. Any fault is a miss, and a plan that cannot be stored is simply not kept.
#pragma once

#include "libtile/parameters.h"
#include "libtile/tooling.h"

// Stands for all that a plan depends on, apart from its guards.
typedef struct CacheKey CacheKey;

// NULL if there is no folder for a cache.
const CacheKey *cache_key(Context *context, const KernelRecipe *recipe, const Parameters *parameters,
                          const Bindings *bindings, const Target *target);

// The first plan under the key that `fits`, or NULL. It lives in the context.
const Plan *cache_find(Context *context, const CacheKey *key,
                       bool (*fits)(const Plan *plan, const void *data), const void *data);

void cache_store(Context *context, const CacheKey *key, const Plan *plan);
