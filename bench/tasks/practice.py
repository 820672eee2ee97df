"""Twelve operations that examples/ does not have. The skills were written with these in view."""

import torch
from torch import Tensor, rand, randint, randn
from torch.nn import functional

from bench.tasks.task import task


def _boxes(count: int) -> Tensor:
    corners = 100 * rand(count, 2)
    return torch.cat([corners, corners + 1 + 40 * rand(count, 2)], dim=1)


@task(lambda M, N: (10 * randn(M, N), randn(N)), (4096, 2048), (1, 1), (37, 781))
def bias_mish(x: Tensor, bias: Tensor) -> Tensor:
    """x: [M, N], with values up to about 60 in size; bias: [N]. Gives [M, N]."""
    return functional.mish(x + bias)


@task(lambda M, V: (3 * randn(M, V), 3 * randn(M, V), 2.0), (256, 32000), (1, 2), (37, 781), (2, 300001))
def distillation_loss(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """student, teacher: logits, [M, V]. Gives each row's loss, [M]."""
    log_q, log_p = (functional.log_softmax(logits / temperature, dim=1) for logits in (student, teacher))
    return functional.kl_div(log_q, log_p, reduction="none", log_target=True).sum(dim=1) * temperature**2


@task(
    lambda N: (randn(N), randn(N), randn(N), 0.01 + rand(N), 0.05, 0.9, 0.999, 1e-8, 0.1, 7),
    (4000000,),
    (1,),
    (1001,),
)
def adamw_step(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    square: Tensor,
    rate: float,
    beta1: float,
    beta2: float,
    eps: float,
    decay: float,
    step: int,
) -> None:
    """All tensors are [N]. Updates weight, mean and square in place, and gives nothing."""
    weight.mul_(1 - rate * decay)
    mean.lerp_(grad, 1 - beta1)
    square.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
    scale = (square / (1 - beta2**step)).sqrt_().add_(eps)
    weight.addcdiv_(mean, scale, value=-rate / (1 - beta1**step))


@task(lambda B, H, W: (rand(B, H, W),), (16, 512, 512), (1, 1, 1), (3, 17, 70))
def sobel_magnitude(x: Tensor) -> Tensor:
    """x: [B, H, W]. Gives the same shape."""
    across = x.new_tensor([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    padded = functional.pad(x[:, None], (1, 1, 1, 1), mode="replicate")
    slopes = functional.conv2d(padded, torch.stack([across, across.T])[:, None])
    return (slopes.square().sum(dim=1) + 0.01).sqrt()


@task(
    lambda B, C, L, W: (randn(B, C, L), randn(C, W), randn(C)),
    (4, 1024, 2048, 4),
    (1, 1, 1, 4),
    (2, 37, 130, 3),
    (1, 5, 70, 1),
)
def causal_conv1d(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x: [B, C, L]; weight: [C, W], with W at most 4; bias: [C]. Gives [B, C, L]."""
    channels, width = weight.shape
    y = functional.conv1d(x, weight[:, None], bias, padding=width - 1, groups=channels)
    return functional.silu(y[..., : x.shape[-1]])


@task(lambda B, C, H, W: (randn(B, C, H, W),), (4, 64, 96, 96), (1, 1, 1, 1), (2, 3, 7, 37))
def upsample_bilinear(x: Tensor) -> Tensor:
    """x: [B, C, H, W]. Gives [B, C, 2 * H, 2 * W]."""
    return functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=False)


@task(lambda M, N: (_boxes(M), _boxes(N)), (2000, 2000), (1, 1), (37, 130))
def box_iou(a: Tensor, b: Tensor) -> Tensor:
    """a: [M, 4] and b: [N, 4], as (x1, y1, x2, y2). Gives intersection over union, [M, N]."""
    area_a, area_b = ((boxes[:, 2:] - boxes[:, :2]).prod(dim=1) for boxes in (a, b))
    sides = torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:, :2])
    overlap = sides.clamp(min=0).prod(dim=2)
    return overlap / (area_a[:, None] + area_b - overlap)


@task(lambda M, K, D: (randn(M, D), randn(K, D)), (16384, 512, 64), (1, 1, 1), (130, 37, 5), (9, 2000, 300))
def nearest_centroid_distance(points: Tensor, centroids: Tensor) -> Tensor:
    """points: [M, D]; centroids: [K, D]. Gives each point's distance to the nearest centroid, [M]."""
    return torch.cdist(points, centroids).amin(dim=1)


@task(
    lambda V, D, B, L: (randn(V, D), randint(0, V, (B, L)), randint(0, L + 1, (B,))),
    (50000, 128, 2048, 32),
    (1, 1, 1, 1),
    (100, 37, 50, 7),
)
def bag_mean(table: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
    """table: [V, D]; ids: int64 [B, L]; lengths: int64 [B], from 0 to L. Gives [B, D]."""
    used = torch.arange(ids.shape[1]) < lengths[:, None]
    sums = functional.embedding_bag(ids, table, mode="sum", per_sample_weights=used.to(table.dtype))
    return sums / lengths.clamp(min=1)[:, None]


@task(
    lambda B, N, H: (
        randn(B, N),
        randn(B, H),
        randn(B, H),
        randn(4 * H, N + H) / (N + H) ** 0.5,
        randn(4 * H),
    ),
    (256, 256, 512),
    (1, 1, 1),
    (37, 19, 70),
)
def lstm_cell(x: Tensor, h: Tensor, c: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """x: [B, N]; h, c: [B, H]; weight: [4 * H, N + H]; bias: [4 * H]. Gives the new h and c."""
    i, f, g, o = functional.linear(torch.cat([x, h], dim=1), weight, bias).chunk(4, dim=1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


@task(lambda M, N: (20 + randn(M, N), randn(M, N)), (2048, 4096), (1, 3), (37, 781))
def correlation(x: Tensor, y: Tensor) -> Tensor:
    """x, y: [M, N], where the mean of x is far from 0. Gives each row's Pearson correlation, [M]."""
    return functional.cosine_similarity(x - x.mean(dim=1, keepdim=True), y - y.mean(dim=1, keepdim=True))


@task(
    lambda T, B: (randn(T, B), randn(T + 1, B), rand(T, B) < 0.05, 0.99, 0.95),
    (512, 4096),
    (1, 1),
    (130, 37),
)
def advantages(rewards: Tensor, values: Tensor, ended: Tensor, gamma: float, decay: float) -> Tensor:
    """rewards: [T, B]; values: [T + 1, B]; ended: bool [T, B]. Generalised advantage estimates, [T, B]."""
    carried = gamma * (~ended).to(rewards.dtype)
    result = rewards + carried * values[1:] - values[:-1]
    for t in reversed(range(len(rewards) - 1)):
        result[t].addcmul_(carried[t], result[t + 1], value=decay)
    return result
