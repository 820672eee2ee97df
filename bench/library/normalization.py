"""Softmax and the norms."""

from typing import Any

import torch
from torch.nn import functional

from bench.library import Inputs, Problem, backward_problem, op, wide

ROWS = op("M N", tests=[(37, 781), (2, 5000)], cpu=[(2048, 4096)], cuda=[(16384, 4096)])
VOCABULARY = op("M N", tests=[(37, 781), (2, 150000)], cpu=[(256, 32000)], cuda=[(4096, 32000)])


@ROWS
def softmax(t: Inputs, M: int, N: int) -> Problem:
    x = t.normal(1, M, N, mean=30, deviation=3)
    return Problem((x,), lambda: x.softmax(-1))


@ROWS
def softmax_backward(t: Inputs, M: int, N: int) -> Problem:
    x, dy = t.normal(M, N), t.normal(M, N)
    return backward_problem((dy, x.softmax(-1)), lambda x: x.softmax(-1), [x], dy)


@VOCABULARY
def log_softmax(t: Inputs, M: int, N: int) -> Problem:
    x = t.normal(M, N, mean=30, deviation=3)
    return Problem((x,), lambda: x.log_softmax(-1))


@ROWS
def layer_norm(t: Inputs, M: int, N: int) -> Problem:
    x, weight, bias = t.normal(1, M, N, mean=5), t.normal(N), t.normal(N)
    return Problem((x, weight, bias), lambda: functional.layer_norm(x, (N,), weight, bias))


def statistics(x: Any) -> tuple[Any, Any]:
    variance, centre = torch.var_mean(wide(x), 1, correction=0)
    return centre, (variance + 1e-5).rsqrt()


@ROWS
def layer_norm_with_statistics(t: Inputs, M: int, N: int) -> Problem:
    x, weight, bias = t.normal(M, N, mean=5), t.normal(N), t.normal(N)

    def reference() -> Any:
        y, centre, factor = torch.native_layer_norm(x, (N,), weight, bias, 1e-5)
        return y, centre[:, 0], factor[:, 0]

    return Problem((x, weight, bias), reference)


@ROWS
def layer_norm_backward(t: Inputs, M: int, N: int) -> Problem:
    x, weight, bias, dy = t.normal(M, N, mean=5), t.normal(N), t.normal(N), t.normal(M, N)
    arguments = (dy, x, weight, *statistics(x))
    return backward_problem(
        arguments, lambda x, w, b: functional.layer_norm(x, (N,), w, b), [x, weight, bias], dy
    )


@ROWS
def rms_norm(t: Inputs, M: int, N: int) -> Problem:
    x, weight = t.normal(1, M, N), t.normal(N)
    return Problem((x, weight), lambda: functional.rms_norm(x, (N,), weight, 1e-6))


@ROWS
def rms_norm_backward(t: Inputs, M: int, N: int) -> Problem:
    x, weight, dy = t.normal(M, N), t.normal(N), t.normal(M, N)
    return backward_problem(
        (dy, x, weight), lambda x, w: functional.rms_norm(x, (N,), w, 1e-6), [x, weight], dy
    )


@ROWS
def add_rms_norm(t: Inputs, M: int, N: int) -> Problem:
    x, residual, weight = t.normal(M, N), t.normal(M, N), t.normal(N)

    def reference() -> Any:
        total = x + residual
        return functional.rms_norm(total, (N,), weight, 1e-6), total

    return Problem((x, residual, weight), reference)


@op("B C S groups", tests=[(2, 12, 203, 4)], cpu=[(4, 256, 4096, 32)], cuda=[(32, 256, 4096, 32)])
def group_norm(t: Inputs, B: int, C: int, S: int, groups: int) -> Problem:
    x, weight, bias = t.normal(B, C, S, mean=5), t.normal(C), t.normal(C)
    return Problem(
        (x, weight, bias, groups),
        lambda: functional.group_norm(x, groups, weight, bias),
        expected=lambda: functional.group_norm(wide(x), groups, wide(weight), wide(bias)),
    )


@op("B S N", tests=[(2, 19, 300)], cpu=[(2, 1024, 3072)], cuda=[(8, 4096, 3072)])
def adaptive_layer_norm(t: Inputs, B: int, S: int, N: int) -> Problem:
    x, scale, shift = t.normal(B, S, N, mean=5), t.normal(B, N), t.normal(B, N)
    return Problem(
        (x, scale, shift),
        lambda: functional.layer_norm(x, (N,), eps=1e-6) * (1 + scale[:, None]) + shift[:, None],
    )
