"""Mixtures of experts."""

import itertools
from typing import Any

import torch

from bench.library import Inputs, Problem, op, wide
from bench.library.quantization import mxfp4_values, random_mxfp4


def distinct_logits(t: Inputs, M: int, E: int) -> Any:
    """No two in a row are equal in any type, and the last expert is never chosen."""
    ranks = (
        torch.rand(M, E, device=t.device)
        .index_fill(1, torch.tensor([E - 1], device=t.device), -1)
        .argsort(1)
        .argsort(1)
    )
    return t.rounded(ranks / 16 - 3)


def routes(logits: Any, k: int) -> tuple[Any, Any]:
    best, experts = logits.topk(k)
    return wide(best).softmax(-1), experts.int()


def aligned(experts: Any, E: int) -> tuple[Any, Any]:
    ordered, order = experts.flatten().sort(stable=True)
    return order.int(), torch.searchsorted(
        ordered, torch.arange(E + 1, device=experts.device, dtype=torch.int32), out_int32=True
    )


@op("M E k", tests=[(37, 128, 8), (5, 7, 2)], cpu=[(4096, 128, 8)], cuda=[(16384, 128, 8)])
def topk_routing(t: Inputs, M: int, E: int, k: int) -> Problem:
    logits = distinct_logits(t, M, E)
    return Problem((logits, k), lambda: routes(logits, k))


@op("M E k", tests=[(37, 128, 8), (300, 7, 2)], cpu=[(4096, 128, 8)], cuda=[(4096, 128, 8)])
def align_tokens(t: Inputs, M: int, E: int, k: int) -> Problem:
    _, experts = routes(distinct_logits(t, M, E), k)
    return Problem((experts, E), lambda: aligned(experts, E), compiles=False)


def grouped(rows: Any, weights: Any, starts: Any) -> Any:
    """Sorted rows times their experts' transposed weights."""
    if rows.is_cuda and rows.dtype == torch.bfloat16:
        return torch._grouped_mm(rows, weights.mT, starts[1:])
    bounds = itertools.pairwise(starts.tolist())
    return torch.cat([rows[first:end] @ weights[e].T for e, (first, end) in enumerate(bounds)])


@op(
    "M E k N K",
    tests=[(9, 128, 4, 24, 40), (100, 4, 2, 40, 72)],
    cpu=[(512, 16, 2, 512, 1024)],
    cuda=[(4096, 128, 8, 1536, 2048)],
)
def expert_gemm(t: Inputs, M: int, E: int, k: int, N: int, K: int) -> Problem:
    x, weights = t.normal(M, K), t.normal(E, N, K)
    order, starts = aligned(routes(distinct_logits(t, M, E), k)[1], E)
    back = order.argsort()
    return Problem(
        (x, weights, order, starts),
        lambda: grouped(x[order // k], weights, starts)[back].view(M, k, N),
        compiles=False,
        flops=2 * M * k * N * K,
    )


@op(
    "M E k N K",
    tests=[(21, 6, 2, 96, 64)],
    cpu=[(16, 8, 2, 1024, 1024)],
    cuda=[(16, 32, 4, 2880, 2880), (2048, 32, 4, 2880, 2880)],
)
def mxfp4_moe(t: Inputs, M: int, E: int, k: int, N: int, K: int) -> Problem:
    x, logits = t.normal(M, K), distinct_logits(t, M, E)
    first, second = random_mxfp4(t, E, 2 * N, K, exponent=125 if K < 256 else 122), random_mxfp4(t, E, K, N)
    first_weights, second_weights = (
        torch.stack([mxfp4_values(*pair, x.dtype) for pair in zip(*each, strict=True)])
        for each in (first, second)
    )

    def dense() -> Any:
        shares, experts = routes(logits, k)
        order, starts = aligned(experts, E)
        both = grouped(x[order // k], first_weights, starts)
        gate, up = both[:, 0::2].clamp(max=7), both[:, 1::2].clamp(-7, 7)
        outputs = grouped((up + 1) * gate * (1.702 * gate).sigmoid(), second_weights, starts)
        return (outputs[order.argsort()].view(M, k, K) * shares[..., None]).sum(1).to(x.dtype)

    return Problem((x, logits, *first, *second, k), dense, compiles=False, flops=6 * M * k * N * K)
