"""Rotary embeddings and table look-up."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from bench.library import Inputs, Problem, backward_problem, op

ROTATIONS = op(
    "B S H D R interleaved",
    tests=[(2, 5, 3, 80, R, interleaved) for R in (16, 40) for interleaved in (False, True)],
    cpu=[(1, 1024, 32, 128, 64, False), (1, 1024, 32, 128, 32, True)],
    cuda=[(4, 4096, 32, 128, 64, False), (4, 4096, 32, 128, 32, True)],
)


def rotation(t: Inputs, S: int, R: int, interleaved: bool) -> tuple[Any, Any, Callable[[Any], Any]]:
    angles = torch.arange(S)[:, None] * 10000 ** (-torch.arange(R) / R)
    cosines, sines = t.rounded(angles.cos(), torch.float32), t.rounded(angles.sin(), torch.float32)

    def turn(x: Any) -> Any:
        pairs = x[..., : 2 * R]
        a, b = pairs.unflatten(-1, (R, 2)).unbind(-1) if interleaved else pairs.chunk(2, -1)
        c, s = cosines[:, None], sines[:, None]
        turned = (
            torch.stack([a * c - b * s, a * s + b * c], -1 if interleaved else -2).flatten(-2).to(x.dtype)
        )
        return torch.cat([turned, x[..., 2 * R :]], -1) if x.shape[-1] > 2 * R else turned

    return cosines, sines, turn


@ROTATIONS
def rope(t: Inputs, B: int, S: int, H: int, D: int, R: int, interleaved: bool) -> Problem:
    x, (cosines, sines, turn) = t.normal(B, S, H, D), rotation(t, S, R, interleaved)
    return Problem((x, cosines, sines, interleaved), lambda: turn(x))


@ROTATIONS
def rope_backward(t: Inputs, B: int, S: int, H: int, D: int, R: int, interleaved: bool) -> Problem:
    dy, (cosines, sines, turn) = t.normal(B, S, H, D), rotation(t, S, R, interleaved)
    return backward_problem((dy, cosines, sines, interleaved), turn, [t.normal(B, S, H, D)], dy)


@op("M V D", tests=[(37, 150000, 5)], cpu=[(4096, 32000, 1024)], cuda=[(16384, 150000, 4096)])
def embedding(t: Inputs, M: int, V: int, D: int) -> Problem:
    tokens, table = t.integers(0, V, 1, M), t.normal(V, D)
    unread = (V - len(tokens.unique())) * D * table.element_size()
    return Problem(
        (tokens, table), lambda: functional.embedding(tokens, table), tolerance=0, unread_bytes=unread
    )
