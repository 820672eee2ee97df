// Made by tilecc 0.1.0. Each entry has the functions tile_kernel_shapes, _prepare and _launch
// of tile.h, with typed arguments. Pass NULL to leave an optional tensor out.
#ifndef TILE_KERNELS_decay_H
#define TILE_KERNELS_decay_H

#include <tile.h>

#ifdef __cplusplus
extern "C" {
#endif

// decay(x: f32[M, N], calls: inout[i32[M]], steps: int, bias: f32[N] | None, by: f32)
// Compiled for avx2.
// It has several launches, a loop and arithmetic on the host, a workspace and an assert.
TILE_MUST_CHECK tile_status decay_decay_shapes(
    const tile_tensor *x_in, const tile_tensor *calls_inout, int64_t steps_in, const tile_tensor *bias_in, float by_in, tile_shape *shapes);
TILE_MUST_CHECK tile_status decay_decay_prepare(
    const tile_tensor *x_in, const tile_tensor *calls_inout, int64_t steps_in, const tile_tensor *bias_in, float by_in, const tile_tensor *result0, size_t *workspace_bytes);
TILE_MUST_CHECK tile_status decay_decay_launch(
    const tile_tensor *x_in, const tile_tensor *calls_inout, int64_t steps_in, const tile_tensor *bias_in, float by_in, const tile_tensor *result0, void *workspace, size_t workspace_bytes, void *stream);

#ifdef __cplusplus
}
#endif
#endif
