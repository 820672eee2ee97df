"""Matrix products."""

import itertools
from typing import Any

import torch
from torch.nn import functional

from bench.library import Inputs, Problem, op

ACTIVATIONS: dict[str, Any] = {
    "none": lambda y: y,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "silu": functional.silu,
}


def uneven_starts(total: int, groups: int) -> list[int]:
    """The first group is empty, and the later ones grow."""
    rest = groups - 1
    return [0, *(total * g * (g + rest) // (2 * rest * rest) for g in range(groups))]


@op(
    "M N K activation transposed",
    tests=[
        (37, 70, 129, "none", ""),
        (5, 33, 64, "relu", "a"),
        (70, 9, 40, "gelu", "b"),
        (16, 40, 31, "silu", "ab"),
    ],
    cpu=[(512, 2048, 1024, "gelu", "b")],
    cuda=[(4096, 14336, 4096, "gelu", "b")],
)
def matmul(t: Inputs, M: int, N: int, K: int, activation: str, transposed: str) -> Problem:
    a = t.normal(K, M).T if "a" in transposed else t.normal(M, K)
    b = (
        t.normal(N, K, mean=0, deviation=K**-0.5).T
        if "b" in transposed
        else t.normal(K, N, deviation=K**-0.5)
    )
    bias = t.normal(N)
    return Problem(
        (a, b, bias, activation),
        lambda: ACTIVATIONS[activation](torch.addmm(bias, a, b)),
        flops=2 * M * N * K,
    )


@op(
    "M N K T",
    tests=[(37, 70, 129, "f8e4m3"), (37, 70, 129, "i8")],
    cpu=[(512, 1024, 1024, "i8")],
    cuda=[(4096, 4096, 4096, "f8e4m3"), (4096, 4096, 4096, "i8")],
)
def scaled_matmul(t: Inputs, M: int, N: int, K: int, T: str) -> Problem:
    if T == "i8":
        a, b = t.integers(-128, 128, M, K, dtype=torch.int8), t.integers(-128, 128, N, K, dtype=torch.int8).T
    else:
        a, b = t.normal(M, K, dtype=torch.float8_e4m3fn), t.normal(N, K, dtype=torch.float8_e4m3fn).T
    rows, columns = t.normal(M, dtype=torch.float32), t.normal(N, dtype=torch.float32)

    def reference() -> Any:
        if t.widen:
            return a.double() @ b.double() * rows[:, None] * columns
        if T == "i8":
            return (torch._int_mm(a, b) * rows[:, None] * columns).bfloat16()
        return torch._scaled_mm(a, b, rows[:, None], columns[None], out_dtype=torch.bfloat16)

    return Problem((a, b, rows, columns), reference, compiles=T == "i8", flops=2 * M * N * K)


@op("B M N K", tests=[(3, 37, 20, 65)], cpu=[(16, 256, 256, 256)], cuda=[(32, 1024, 1024, 1024)])
def bmm(t: Inputs, B: int, M: int, N: int, K: int) -> Problem:
    a, b = t.normal(B, M, K), t.normal(B, K, N)
    return Problem((a, b), lambda: a @ b, compiles=False, flops=2 * B * M * N * K)


@op("B H M N K", tests=[(2, 3, 37, 20, 65)], cpu=[(2, 8, 512, 512, 64)], cuda=[(8, 16, 1024, 1024, 128)])
def matmul_4d(t: Inputs, B: int, H: int, M: int, N: int, K: int) -> Problem:
    a, b = t.normal(B, H, M, K), t.normal(B, H, N, K).mT
    return Problem((a, b), lambda: a @ b, compiles=False, flops=2 * B * H * M * N * K)


@op("G M N K", tests=[(5, 150, 20, 65)], cpu=[(8, 1024, 512, 512)], cuda=[(32, 16384, 4096, 2048)])
def group_gemm(t: Inputs, G: int, M: int, N: int, K: int) -> Problem:
    a, b, bounds = t.normal(M, K), t.normal(G, K, N), uneven_starts(M, G)
    starts = t.int32(bounds)

    def reference() -> Any:
        c = a.new_empty((M, N))
        for g, (first, end) in enumerate(itertools.pairwise(bounds)):
            torch.mm(a[first:end], b[g], out=c[first:end])
        return c

    peers = {"grouped_mm": lambda: torch._grouped_mm(a, b, starts[1:])} if t.is_gpu else {}
    return Problem((a, b, starts), reference, peers, compiles=False, flops=2 * M * N * K)


@op("M K", tests=[(37, 1001)], cpu=[(4096, 4096)], cuda=[(14336, 4096)])
def gemv(t: Inputs, M: int, K: int) -> Problem:
    a, x = t.normal(M, K), t.normal(K)
    return Problem((a, x), lambda: a @ x, {"linear": lambda: functional.linear(x[None], a)[0]})


@op("M N K", tests=[(5, 20, 3001)], cpu=[(32, 64, 65536)], cuda=[(128, 256, 65536)])
def split_k_gemm(t: Inputs, M: int, N: int, K: int) -> Problem:
    a, b = t.normal(M, K), t.normal(K, N)
    return Problem((a, b), lambda: a @ b, compiles=False, flops=2 * M * N * K)
