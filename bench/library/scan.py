"""Scans."""

from typing import Any

import torch

from bench.library import Inputs, Problem, op

ROWS = op("M N", tests=[(5, 1001)], cpu=[(1024, 4096)], cuda=[(16384, 4096)])


@ROWS
def cumsum(t: Inputs, M: int, N: int) -> Problem:
    x = t.normal(M, N, dtype=torch.float32)
    return Problem((x,), lambda: x.cumsum(-1))


@ROWS
def cumprod(t: Inputs, M: int, N: int) -> Problem:
    x = t.normal(M, N, mean=-1, deviation=0.01, dtype=torch.float32)
    return Problem((x,), lambda: x.cumprod(-1))


@ROWS
def linear_recurrence(t: Inputs, M: int, N: int) -> Problem:
    decay, x = t.normal(M, N, deviation=0.4, dtype=torch.float32), t.normal(M, N, dtype=torch.float32)

    def step_by_step() -> Any:
        h = x.clone()
        for i in range(1, N):
            h[:, i] += decay[:, i] * h[:, i - 1]
        return h

    def by_doubling() -> Any:
        gain, h = decay.clone(), x.clone()
        for shift in (2**level for level in range((N - 1).bit_length())):
            h[:, shift:] = torch.addcmul(h[:, shift:], gain[:, shift:], h[:, :-shift])
            gain[:, shift:] = gain[:, shift:] * gain[:, :-shift]
        return h

    def associative() -> Any:
        from torch._higher_order_ops import associative_scan

        return associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (decay, x), 1)[1]

    peers = {"doubling": by_doubling} | (
        {"compile scan": torch.compile(associative, dynamic=False)} if t.is_gpu else {}
    )
    return Problem((decay, x), step_by_step, peers, compiles=False)
