"""Losses."""

from typing import Any

import torch
from torch.nn import functional

from bench.library import Inputs, Problem, backward_problem, op, wide

LOGITS = op("M V", tests=[(37, 781), (3, 150000)], cpu=[(256, 32000)], cuda=[(4096, 151936)])


def labels_for(t: Inputs, M: int, V: int) -> Any:
    labels = t.integers(0, V, M)
    labels[1::8] = -100
    return labels


def losses(logits: Any, labels: Any) -> Any:
    return functional.cross_entropy(wide(logits), labels, reduction="none")


def with_log_sums(t: Inputs, logits: Any, labels: Any) -> Any:
    """A peer is spared the second result."""
    return (losses(logits, labels), logits.logsumexp(-1)) if t.widen else losses(logits, labels)


@LOGITS
def cross_entropy(t: Inputs, M: int, V: int) -> Problem:
    logits, labels = t.normal(M, V, mean=5, deviation=3), labels_for(t, M, V)
    return Problem((logits, labels), lambda: with_log_sums(t, logits, labels))


@LOGITS
def cross_entropy_backward(t: Inputs, M: int, V: int) -> Problem:
    logits, labels, dloss = (
        t.normal(M, V, mean=5, deviation=3),
        labels_for(t, M, V),
        t.normal(M, dtype=torch.float32),
    )
    return backward_problem(
        (dloss, logits, labels, wide(logits).logsumexp(-1)), lambda x: losses(x, labels), [logits], dloss
    )


@op("M V K", tests=[(37, 781, 40), (3, 150000, 8)], cpu=[(256, 32000, 256)], cuda=[(4096, 151936, 2048)])
def linear_cross_entropy(t: Inputs, M: int, V: int, K: int) -> Problem:
    x, w, labels = t.normal(M, K), t.normal(V, K, mean=0.01, deviation=K**-0.5), labels_for(t, M, V)
    return Problem(
        (x, w, labels),
        lambda: with_log_sums(t, x @ w.T, labels),
        tolerance=None if t.dtype == torch.float32 else 4e-3,
        flops=2 * M * V * K,
    )


@op("B N", tests=[(37, 4), (3, 9)], cpu=[(16384, 4)], cuda=[(65536, 4)])
def sinkhorn(t: Inputs, B: int, N: int) -> Problem:
    logits = t.normal(B, N, N, dtype=torch.float32)

    def reference() -> Any:
        p = logits.exp()
        for _ in range(20):
            p = p / p.sum(2, keepdim=True)
            p = p / p.sum(1, keepdim=True)
        return p

    return Problem((logits,), reference)
