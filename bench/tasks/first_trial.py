"""Twelve operations that examples/ does not have, written after the skills were first finished."""

import torch
from torch import Tensor, rand, randint, randn
from torch.nn import functional

from bench.tasks.task import task


@task(lambda M, N: (5 * randn(M, N), (rand(M, N) < 0.1).float(), 0.25), (4096, 1000), (1, 1), (37, 781))
def focal_loss(logits: Tensor, targets: Tensor, alpha: float) -> Tensor:
    """logits: [M, N]; targets: [M, N], each 0 or 1. Gives each row's loss, [M]."""
    p = logits.sigmoid()
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    missed = p * (1 - targets) + (1 - p) * targets
    return ((alpha * targets + (1 - alpha) * (1 - targets)) * missed**2 * entropy).sum(dim=1)


@task(
    lambda B, H, W, C: (randn(B, H, W, C), randn(C), randn(C)), (16, 28, 28, 384), (1, 1, 1, 1), (3, 7, 5, 70)
)
def response_norm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    """x: [B, H, W, C]; gamma, beta: [C]. ConvNeXt V2's global response normalisation. Gives [B, H, W, C]."""
    size = torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True)
    return gamma * (x * size / (size.mean(dim=-1, keepdim=True) + 1e-6)) + beta + x


@task(lambda B, C, H, W: (3 * randn(B, C, H, W), 0.5, 2.0), (8, 96, 55, 55), (1, 1, 1, 1), (2, 7, 9, 19))
def local_response_norm(x: Tensor, alpha: float, k: float) -> Tensor:
    """x: [B, C, H, W]. Gives the same shape."""
    return functional.local_response_norm(x, size=5, alpha=alpha, beta=0.75, k=k)


@task(
    lambda B, H, W, C, Y, X: (randn(B, H, W, C), 2.4 * rand(B, Y, X, 2) - 1.2),
    (4, 64, 64, 64, 64, 64),
    (1, 2, 2, 1, 1, 1),
    (2, 9, 13, 37, 5, 7),
)
def grid_sample(image: Tensor, places: Tensor) -> Tensor:
    """image: [B, H, W, C]; places: [B, Y, X, 2], as (x, y), some of them outside. Gives [B, Y, X, C]."""
    sampled = functional.grid_sample(image.permute(0, 3, 1, 2), places, align_corners=True)
    return sampled.permute(0, 2, 3, 1).contiguous()


@task(lambda E, N, D: (randn(E, D), randint(0, N, (E,)), N), (100000, 5000, 64), (1, 1, 1), (130, 200, 37))
def scatter_mean(messages: Tensor, receivers: Tensor, nodes: int) -> Tensor:
    """messages: [E, D]; receivers: int64 [E], below `nodes` and in no order. Gives [nodes, D]."""
    sums = messages.new_zeros(nodes, messages.shape[1]).index_add_(0, receivers, messages)
    return sums / torch.bincount(receivers, minlength=nodes).clamp(min=1)[:, None]


@task(lambda M, V: (3 * randn(M, V), 0.8), (128, 50257), (1, 8), (37, 781))
def top8_probabilities(logits: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """logits: [M, V], with V at least 8 and no ties. Gives [M, 8], and int64 [M, 8]."""
    probabilities, tokens = torch.softmax(logits / temperature, dim=1).topk(8, dim=1)
    return probabilities, tokens


@task(lambda M, D: (randn(M, D), randn(M, D), 0.07), (2048, 256), (2, 3), (130, 37))
def contrastive_loss(images: Tensor, texts: Tensor, temperature: float) -> Tensor:
    """images, texts: [M, D]. Gives each pair's loss, in both directions, [M]."""
    logits = functional.normalize(images, dim=1) @ functional.normalize(texts, dim=1).T / temperature
    return (logits.logsumexp(dim=1) + logits.logsumexp(dim=0)) / 2 - logits.diagonal()


@task(
    lambda M, K, N, R: (randn(M, K), randn(N, K) / K**0.5, randn(R, K) / K**0.5, randn(N, R), 0.25),
    (512, 1024, 1024, 16),
    (1, 1, 1, 1),
    (37, 130, 70, 5),
)
def lora_linear_gelu(x: Tensor, weight: Tensor, down: Tensor, up: Tensor, scale: float) -> Tensor:
    """x: [M, K]; weight: [N, K]; down: [R, K]; up: [N, R], with R at most 64. Gives [M, N]."""
    return functional.gelu(x @ weight.T + scale * (x @ down.T) @ up.T)


@task(
    lambda B, L, D, N: (randn(B, L, D), 0.2 * rand(B, L, D), -1 - rand(D, N), randn(B, L, N), randn(B, L, N)),
    (2, 256, 1024, 16),
    (1, 1, 1, 1),
    (2, 37, 70, 5),
)
def selective_scan(x: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """x, delta: [B, L, D]; a: [D, N], with N at most 16; b, c: [B, L, N]. Mamba's scan. Gives [B, L, D]."""
    decay = torch.exp(delta[..., None] * a)
    states = (delta * x)[..., None] * b[:, :, None, :]
    for t in range(1, x.shape[1]):
        states[:, t].addcmul_(decay[:, t], states[:, t - 1])
    return torch.einsum("bldn,bln->bld", states, c)


@task(
    lambda B, H, S, D: (randn(B, H, S, D), randn(B, H, S, D), randn(B, H, S, D)),
    (2, 8, 2048, 64),
    (1, 1, 1, 1),
    (2, 3, 130, 40),
)
def linear_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """q, k, v: [B, H, S, D], with D at most 128. Not causal. Gives [B, H, S, D]."""
    q, k = functional.elu(q) + 1, functional.elu(k) + 1
    return q @ (k.mT @ v) / (q @ k.sum(dim=2)[..., None])


@task(lambda M, G: (randn(M, 64 * G).bfloat16().float(),), (4096, 32), (1, 1), (37, 5))
def group_statistics(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """x: [M, 64 * G]. For each run of 64: the range, the deviation, and where (int64) its peak is."""
    groups = x.unflatten(1, (-1, 64))
    return groups.amax(dim=2) - groups.amin(dim=2), groups.std(dim=2), groups.abs().argmax(dim=2)


@task(
    lambda B, H, W: (randint(0, 256, (B, 2 * H, 2 * W, 3), dtype=torch.uint8), rand(3), 0.2 + rand(3)),
    (16, 224, 224),
    (1, 1, 1),
    (2, 7, 37),
)
def prepare_images(pixels: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    """pixels: uint8 [B, 2 * H, 2 * W, 3]; mean, deviation: [3]. Gives [B, 3, H, W]."""
    halved = functional.avg_pool2d(pixels.permute(0, 3, 1, 2).to(mean.dtype) / 255, 2)
    return ((halved - mean[:, None, None]) / deviation[:, None, None]).contiguous()
