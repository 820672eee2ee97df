// Made by tilecc 0.1.0. Each entry has the functions tile_kernel_shapes, _prepare and _launch
// of tile.h, with typed arguments. Pass NULL to leave an optional tensor out.
#ifndef TILE_KERNELS_product_H
#define TILE_KERNELS_product_H

#include <tile.h>

#ifdef __cplusplus
extern "C" {
#endif

// product(a: T[M, K], b: T[K, N])
// Compiled for sm_90a, T=bf16.
TILE_MUST_CHECK tile_status product_product_shapes(
    const tile_tensor *a_in, const tile_tensor *b_in, tile_shape *shapes);
TILE_MUST_CHECK tile_status product_product_prepare(
    const tile_tensor *a_in, const tile_tensor *b_in, const tile_tensor *result0, size_t *workspace_bytes);
TILE_MUST_CHECK tile_status product_product_launch(
    const tile_tensor *a_in, const tile_tensor *b_in, const tile_tensor *result0, void *workspace, size_t workspace_bytes, void *stream);

#ifdef __cplusplus
}
#endif
#endif
