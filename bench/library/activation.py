"""Activations and dropout."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from bench.library import Inputs, Problem, backward_problem, op

SMALL, ON_CPU, ON_GPU = (5, 1001), (1024, 4096), (4096, 14336)
PLAIN = op("M N", tests=[SMALL], cpu=[ON_CPU], cuda=[ON_GPU])
BOTH_FORMS = op(
    "M N form",
    **{
        key: [(*sizes, "none"), (*sizes, "tanh")]
        for key, sizes in (("tests", SMALL), ("cpu", ON_CPU), ("cuda", ON_GPU))
    },
)


@PLAIN
def relu(t: Inputs, M: int, N: int) -> Problem:
    x = t.normal(M, N)
    return Problem((x,), x.relu, compiles=False, tolerance=0)


@BOTH_FORMS
def gelu(t: Inputs, M: int, N: int, form: str) -> Problem:
    x = t.normal(M, N, deviation=2)
    return Problem((x, form == "tanh"), lambda: functional.gelu(x, approximate=form))


@BOTH_FORMS
def geglu(t: Inputs, M: int, N: int, form: str) -> Problem:
    gate, up = t.normal(M, N, deviation=2), t.normal(M, N)
    return Problem((gate, up, form == "tanh"), lambda: functional.gelu(gate, approximate=form) * up)


@BOTH_FORMS
def geglu_backward(t: Inputs, M: int, N: int, form: str) -> Problem:
    gate, up, dy = t.normal(M, N, deviation=2), t.normal(M, N), t.normal(M, N)
    return backward_problem(
        (dy, gate, up, form == "tanh"), lambda g, u: functional.gelu(g, approximate=form) * u, [gate, up], dy
    )


@PLAIN
def swiglu(t: Inputs, M: int, N: int) -> Problem:
    gate, up = t.normal(M, N, deviation=2), t.normal(M, N)
    return Problem((gate, up), lambda: functional.silu(gate) * up)


@PLAIN
def swiglu_backward(t: Inputs, M: int, N: int) -> Problem:
    gate, up, dy = t.normal(M, N, deviation=2), t.normal(M, N), t.normal(M, N)
    return backward_problem((dy, gate, up), lambda g, u: functional.silu(g) * u, [gate, up], dy)


def gated_halves(x: Any) -> Any:
    gate, up = x.chunk(2, -1)
    return functional.silu(gate) * up


@PLAIN
def silu_and_mul(t: Inputs, M: int, N: int) -> Problem:
    x = t.normal(M, 2 * N, deviation=2)
    return Problem((x,), lambda: gated_halves(x))


@PLAIN
def silu_and_mul_backward(t: Inputs, M: int, N: int) -> Problem:
    x, dy = t.normal(M, 2 * N, deviation=2), t.normal(M, N)
    return backward_problem((dy, x), gated_halves, [x], dy)


def philox_uniforms(seed: int, count: int) -> Any:
    """Philox4x32-10 from its definition, for counters below 2**32."""
    zero: Any = np.zeros((count + 3) // 4, np.uint64)
    words: list[Any] = [np.arange(len(zero), dtype=np.uint64), zero, zero, zero]
    key = [seed & 0xFFFFFFFF, seed >> 32]
    for _ in range(10):
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [
            second >> 32 ^ words[1] ^ key[0],
            second & 0xFFFFFFFF,
            first >> 32 ^ words[3] ^ key[1],
            first & 0xFFFFFFFF,
        ]
        key = [(key[0] + 0x9E3779B9) & 0xFFFFFFFF, (key[1] + 0xBB67AE85) & 0xFFFFFFFF]
    return torch.from_numpy((np.stack(words, 1).ravel()[:count] >> 8).astype(np.float32) * 2.0**-24)


@op("M N", tests=[SMALL], cpu=[ON_CPU], cuda=[(4096, 4096)])
def dropout(t: Inputs, M: int, N: int) -> Problem:
    x, seed = t.normal(M, N), 2**40 + 7
    kept = (philox_uniforms(seed, M * N) >= 0.25).view(M, N).to(t.device)
    return Problem((x, 0.25, seed), lambda: functional.dropout(x, 0.25), expected=lambda: x * kept / 0.75)
