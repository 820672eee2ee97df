"""Work along rows, which memory bandwidth bounds."""

from typing import Any

import torch

from bench.harness import Bench, Contest, nbytes, rows, shapes
from bench.peers import triton_peer

LISTED = [
    (262144, 256),
    (65536, 1024),
    (16384, 4096),
    (16384, 5000),
    (4096, 16384),
    (2048, 32768),
    (1024, 131072),
]
ON_GPU = shapes("M N", *LISTED)
ON_CPU = shapes("M N", (64, 1024), (4096, 4096), (1000, 5000))
LONGEST_TRITON_ROW = 32768

RMS_NORM = """
def rms_norm(x: T[M, N], weight: T[N], eps: f32 = 1e-5) -> T[M, N]:
    return x * rsqrt(mean(x * x, axis=1, keepdims=True) + eps) * weight
"""


def triton_rows(bench: Bench, kernel: str, x: Any, *others: Any) -> dict[str, Any]:
    if x.shape[1] > LONGEST_TRITON_ROW:
        return {}
    return triton_peer(bench, lambda triton: triton.by_rows(getattr(triton, kernel), x, *others))


def softmax_contest(bench: Bench, entry: str, M: int, N: int) -> Contest:
    x, y = bench.randn(M, N), bench.randn(M, N)

    def five_operations() -> Any:
        e = (x - x.amax(1, keepdim=True)).exp()
        return e / e.sum(1, keepdim=True)

    peers = {"torch": lambda: torch._softmax(x, 1, False, out=y)} | triton_rows(bench, "softmax_kernel", x)
    if entry == "softmax":
        peers["unfused"] = five_operations
    return Contest(bench.call(bench.load("tour/softmax")[entry], x), peers, bytes=nbytes(x, y))


def layer_norm_contest(bench: Bench, entry: str, M: int, N: int) -> Contest:
    x, weight, bias = bench.randn(M, N), bench.randn(N), bench.randn(N)
    peers = {"torch": lambda: torch.nn.functional.layer_norm(x, (N,), weight, bias)}
    peers |= triton_rows(bench, "layer_norm_kernel", x, weight, bias)
    ours = bench.call(bench.load("tour/layer_norm")[entry], x, weight, bias)
    return Contest(ours, peers, bytes=nbytes(x, x, weight, bias))


@rows(cuda=ON_GPU, cpu=ON_CPU)
def softmax_tiled(bench: Bench, M: int, N: int) -> Contest:
    return softmax_contest(bench, "softmax_tiled", M, N)


@rows(cuda=ON_GPU, cpu=ON_CPU)
def softmax_formula(bench: Bench, M: int, N: int) -> Contest:
    return softmax_contest(bench, "softmax", M, N)


@rows(cuda=ON_GPU, cpu=ON_CPU)
def layer_norm_tiled(bench: Bench, M: int, N: int) -> Contest:
    return layer_norm_contest(bench, "layer_norm_tiled", M, N)


@rows(cuda=ON_GPU, cpu=ON_CPU)
def layer_norm_formula(bench: Bench, M: int, N: int) -> Contest:
    return layer_norm_contest(bench, "layer_norm", M, N)


@rows(cuda=ON_GPU, cpu=ON_CPU)
def rms_norm_formula(bench: Bench, M: int, N: int) -> Contest:
    x, weight = bench.randn(M, N), bench.randn(N)
    peers = {"torch": lambda: torch.nn.functional.rms_norm(x, (N,), weight, 1e-5)}
    return Contest(bench.call(bench.compile(RMS_NORM).rms_norm, x, weight), peers, bytes=nbytes(x, x, weight))


@rows(cuda=shapes("M N", (16384, 4096), (1, 2**26)), cpu=[*ON_CPU[:2], {"M": 1, "N": 2**24}])
def cumsum(bench: Bench, M: int, N: int) -> Contest:
    x, y = bench.randn(M, N, dtype="f32"), bench.randn(M, N, dtype="f32")
    ours = bench.call(bench.load("tour/scan").row_cumsum, x)
    peers = {"torch": lambda: torch.cumsum(x, 1, out=y)}
    return Contest(ours, peers, expected=lambda: x.double().cumsum(1), bytes=nbytes(x, y))
