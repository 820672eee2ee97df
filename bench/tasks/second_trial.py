"""Twelve operations that neither examples/ nor the other sets have, written after the first trial."""

import torch
from torch import Tensor, rand, randint, randn
from torch.nn import functional

from bench.tasks.task import task


def _sparse_rows(rows: int, columns: int, mean_length: int) -> tuple[Tensor, Tensor, Tensor]:
    lengths = randint(0, 2 * mean_length + 1, (rows,))
    lengths[0] = mean_length
    starts = functional.pad(lengths.cumsum(0), (1, 0))
    count = int(starts[-1])
    return starts, randint(0, columns, (count,)), randn(count)


@task(
    lambda B, S, V: (2 * randn(B, S, V), randint(0, V, (B, S)), -10 * rand(B, S), randn(B), rand(B, S) < 0.8),
    (4, 64, 32000),
    (1, 1, 1),
    (3, 37, 781),
)
def policy_loss(logits: Tensor, tokens: Tensor, old: Tensor, advantage: Tensor, used: Tensor) -> Tensor:
    """logits: [B, S, V]; tokens: int64 [B, S]; old: [B, S]; advantage: [B]; used: bool [B, S]. Gives [B]."""
    ratio = torch.exp(logits.log_softmax(dim=2).gather(2, tokens[..., None])[..., 0] - old)
    gain = torch.minimum(ratio * advantage[:, None], ratio.clamp(0.8, 1.2) * advantage[:, None])
    return -(gain * used).sum(dim=1) / used.sum(dim=1).clamp(min=1)


@task(
    lambda B, H, D: (randn(B, 49, 3, H, D), randn(169, H)),
    (256, 6, 32),
    (1, 1, 1),
    (5, 3, 20),
)
def window_attention(qkv: Tensor, table: Tensor) -> Tensor:
    """qkv: [B, 49, 3, H, D], with D at most 64; table: [169, H]. Swin's, on 7 x 7. Gives [B, 49, H, D]."""
    q, k, v = qkv.permute(2, 0, 3, 1, 4)
    row, column = torch.arange(49) // 7, torch.arange(49) % 7
    bias = table[13 * (row[:, None] - row + 6) + (column[:, None] - column + 6)].permute(2, 0, 1)
    return functional.scaled_dot_product_attention(q, k, v, bias[None]).transpose(1, 2).contiguous()


@task(
    lambda B, C, H, W, R: (1 + randn(B, C, H, W), randn(R, C) / C**0.5, randn(R), randn(C, R), randn(C)),
    (32, 480, 14, 14, 20),
    (1, 1, 1, 1, 1),
    (3, 70, 9, 19, 5),
)
def squeeze_excite(x: Tensor, down: Tensor, down_bias: Tensor, up: Tensor, up_bias: Tensor) -> Tensor:
    """x: [B, C, H, W]; down: [R, C]; down_bias: [R]; up: [C, R]; up_bias: [C]. Gives [B, C, H, W]."""
    hidden = functional.silu(functional.linear(x.mean(dim=(2, 3)), down, down_bias))
    return x * functional.linear(hidden, up, up_bias).sigmoid()[:, :, None, None]


@task(
    lambda B, S, K: (2 * randn(B, S, K), randn(K, K), randint(1, S + 1, (B,))),
    (128, 48, 37),
    (1, 1, 1),
    (5, 130, 9),
)
def crf_log_partition(emissions: Tensor, transitions: Tensor, lengths: Tensor) -> Tensor:
    """emissions: [B, S, K], with K at most 64; transitions: [K, K]; lengths: int64 [B], 1 to S. Gives [B]."""
    scores = emissions[:, 0]
    for t in range(1, emissions.shape[1]):
        advanced = (scores[:, :, None] + transitions).logsumexp(dim=1) + emissions[:, t]
        scores = torch.where(t < lengths[:, None], advanced, scores)
    return scores.logsumexp(dim=1)


@task(
    lambda M, K, N, mean_length: (*_sparse_rows(M, K, mean_length), randn(K, N)),
    (20000, 20000, 96, 12),
    (1, 1, 1, 1),
    (130, 37, 70, 3),
)
def sparse_matmul(starts: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
    """CSR times x. starts: int64 [M + 1]; columns: int64 [E]; values: [E]; x: [K, N]. Gives [M, N]."""
    return functional.embedding_bag(
        columns, x, starts, mode="sum", per_sample_weights=values, include_last_offset=True
    )


@task(lambda B, D: (randn(B, D), randn(B, 26, D)), (2048, 128), (1, 1), (37, 19))
def dot_interaction(dense: Tensor, embedded: Tensor) -> Tensor:
    """dense: [B, D]; embedded: [B, 26, D]. DLRM's interaction of features. Gives [B, D + 351]."""
    features = torch.cat([dense[:, None], embedded], dim=1)
    rows, columns = torch.tril_indices(27, 27, offset=-1)
    return torch.cat([dense, (features @ features.mT)[:, rows, columns]], dim=1)


@task(
    lambda R, S: (3 * randn(R, S), randn(R, S, 3), (0.01 + 0.1 * rand(R, S + 1)).cumsum(dim=1)),
    (8192, 128),
    (1, 1),
    (37, 70),
)
def render_rays(density: Tensor, colour: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
    """density: [R, S]; colour: [R, S, 3]; edges: [R, S + 1], rising. NeRF's. Gives [R, 3] and [R]."""
    thickness = functional.softplus(density) * edges.diff(dim=1)
    weights = -torch.expm1(-thickness) * torch.exp(thickness - thickness.cumsum(dim=1))
    depth = (weights * (edges[:, 1:] + edges[:, :-1]) / 2).sum(dim=1)
    return (weights[..., None] * colour.sigmoid()).sum(dim=1), depth


@task(lambda B, H, W: (randn(B, H, W),), (3, 360, 640), (1, 1, 1), (2, 9, 37))
def median_filter(x: Tensor) -> Tensor:
    """x: [B, H, W]. The median of each 3 x 3 window, with the edges repeated. Gives [B, H, W]."""
    windows = functional.pad(x, (1, 1, 1, 1), mode="replicate").unfold(1, 3, 1).unfold(2, 3, 1)
    return windows.flatten(3).median(dim=3).values


@task(
    lambda B, C, H, W: (randn(B, C, H, W), randn(B, C, H, W)), (2, 64, 48, 112), (1, 1, 1, 1), (2, 5, 7, 19)
)
def cost_volume(first: Tensor, second: Tensor) -> Tensor:
    """first, second: [B, C, H, W]. Optical flow's correlation, 3 pixels each way. Gives [B, 49, H, W]."""
    height, width = first.shape[2:]
    padded = functional.pad(second, (3, 3, 3, 3))
    shifted = [padded[:, :, y : y + height, x : x + width] for y in range(7) for x in range(7)]
    return functional.leaky_relu(torch.stack([(first * each).mean(dim=1) for each in shifted], dim=1), 0.1)


@task(lambda B, N: ((256 * rand(B, N) ** 2).to(torch.uint8),), (24, 65536), (1, 1), (3, 781))
def equalize_histogram(pixels: Tensor) -> Tensor:
    """pixels: uint8 [B, N], an image in each row. Gives uint8 [B, N]."""
    levels = pixels.long()
    counts = levels.new_zeros(len(levels), 256).scatter_add_(1, levels, levels.new_ones(()).expand_as(levels))
    return (255 * counts.cumsum(dim=1) // levels.shape[1]).to(torch.uint8).gather(1, levels)


@task(
    lambda M, N: (randn(M, N), randn(M, N), 0.1 * randn(M, N), 0.1 + rand(M, N), 0.01, 0.1),
    (3072, 768),
    (1, 1),
    (37, 781),
)
def lamb_step(weight: Tensor, gradient: Tensor, m: Tensor, v: Tensor, rate: float, decay: float) -> None:
    """All are [M, N]. The LAMB optimiser, which changes weight, m and v in place. Gives nothing."""
    m.lerp_(gradient, 0.1)
    v.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
    update = (m / (v.sqrt() + 1e-6)).add_(weight, alpha=decay)
    weight.sub_(update.mul_(rate * weight.norm() / update.norm()))


@task(
    lambda M, K, N: (
        randint(-128, 128, (M, K), dtype=torch.int8),
        rand(M) / 100,
        randint(-128, 128, (N, K), dtype=torch.int8),
        rand(N) / 100,
        randn(N),
    ),
    (256, 1024, 2048),
    (1, 1, 1),
    (37, 130, 70),
)
def int8_linear(x: Tensor, x_scale: Tensor, weight: Tensor, weight_scale: Tensor, bias: Tensor) -> Tensor:
    """x: int8 [M, K]; x_scale: [M]; weight: int8 [N, K]; weight_scale, bias: [N]. Gives [M, N]."""
    return torch.addcmul(bias, torch._int_mm(x, weight.T) * x_scale[:, None], weight_scale).relu_()
