"""Triton at its best on Hopper: TMA descriptors, persistent tiles in an L2-friendly order, and a search.

Each public function gives one launch for each configuration.
"""

# mypy: disable-error-code="untyped-decorator, no-untyped-def"
import functools
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

Work = Callable[[], Any]
LOG2E = 1.4426950408889634


def _launch(kernel: Any, grid: tuple[int, ...], result: Any, *arguments: Any, **constants: Any) -> Work:
    bound = functools.partial(kernel[grid], *arguments, **constants)

    def work() -> Any:
        bound()
        return result

    return work


@triton.jit(do_not_specialize=["rows", "columns", "depth"])
def matmul_kernel(
    a,
    b,
    c,
    rows,
    columns,
    depth,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    TRANSPOSED: tl.constexpr,
):
    BAND: tl.constexpr = 8
    down, across = tl.cdiv(rows, BM), tl.cdiv(columns, BN)
    for tile in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=True):
        top = tile // (BAND * across) * BAND
        height = tl.minimum(down - top, BAND)
        within = tile % (BAND * across)
        m, n = (top + within % height) * BM, within // height * BN
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(tl.cdiv(depth, BK)):
            right = b.load([n, k * BK]).T if TRANSPOSED else b.load([k * BK, n])
            acc = tl.dot(a.load([m, k * BK]), right, acc)
        # Two halves need half the shared memory, which buys another stage.
        first, second = tl.split(tl.permute(tl.reshape(acc, (BM, 2, BN // 2)), (0, 2, 1)))
        c.store([m, n], first.to(c.dtype))
        c.store([m, n + BN // 2], second.to(c.dtype))


@triton.jit
def unaligned_matmul_kernel(
    a, b, c, rows, columns, depth, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, depth, BK):
        k = start + tl.arange(0, BK)
        left = tl.load(a + m * depth + k[None, :], (m < rows) & (k[None, :] < depth), 0.0)
        right = tl.load(b + k[:, None] * columns + n, (k[:, None] < depth) & (n < columns), 0.0)
        acc = tl.dot(left, right, acc)
    tl.store(c + m * columns + n, acc, (m < rows) & (n < columns))


# BM, BN, stages, warps
MATMUL_SEARCH = [(128, 256, 4, 8), (128, 256, 3, 8), (128, 128, 5, 8), (64, 128, 6, 4)]


def matmul(a: Any, b: Any, dtype: Any = None) -> list[Work]:
    (rows, depth), columns = a.shape, b.shape[1]
    c = a.new_empty((rows, columns), dtype=dtype or a.dtype)
    sizes, bk, transposed = (rows, columns, depth), 128 // a.element_size(), b.stride(1) != 1
    cores = torch.cuda.get_device_properties(a.device).multi_processor_count

    def with_pointers(bm: int, bn: int, stages: int, warps: int) -> Work:
        grid = (triton.cdiv(rows, bm), triton.cdiv(columns, bn))
        options = {"num_stages": stages, "num_warps": warps}
        return _launch(unaligned_matmul_kernel, grid, c, a, b, c, *sizes, bm, bn, bk, **options)

    def with_descriptors(bm: int, bn: int, stages: int, warps: int) -> Work:
        describe = TensorDescriptor.from_tensor
        right = describe(b.T, [bn, bk]) if transposed else describe(b, [bk, bn])
        tensors = describe(a, [bm, bk]), right, describe(c, [bm, bn // 2])
        grid = (min(cores, triton.cdiv(rows, bm) * triton.cdiv(columns, bn)),)
        options = {"num_stages": stages, "num_warps": warps}
        return _launch(matmul_kernel, grid, c, *tensors, *sizes, bm, bn, bk, transposed, **options)

    if depth * a.element_size() % 16 or columns * a.element_size() % 16:
        return [with_pointers(128, 128, 3, 8), with_pointers(64, 128, 3, 4)]
    return [with_descriptors(*config) for config in MATMUL_SEARCH]


@triton.jit
def attend(state, queries, k, v, base, low, high, rows, scale, BN: tl.constexpr, MASKED: tl.constexpr):
    acc, top, total = state
    for n in tl.range(low, high, BN):
        scores = tl.dot(queries, k.load([base + n, 0]).T)
        if MASKED:
            scores = tl.where(rows[:, None] >= n + tl.arange(0, BN)[None, :], scores, -1.0e30)
        new_top = tl.maximum(top, tl.max(scores, 1) * scale)
        weights = tl.math.exp2(scores * scale - new_top[:, None])
        shrink = tl.math.exp2(top - new_top)
        total = total * shrink + tl.sum(weights, 1)
        acc = tl.dot(weights.to(v.dtype), v.load([base + n, 0]), acc * shrink[:, None])
        top = new_top
    return acc, top, total


@triton.jit
def attention_kernel(
    q, k, v, out, length, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, CAUSAL: tl.constexpr
):
    m = (tl.num_programs(0) - 1 - tl.program_id(0)) * BM  # the longest causal tiles first
    base, rows = tl.program_id(1) * length, m + tl.arange(0, BM)
    queries = q.load([base + m, 0])
    state = tl.zeros((BM, D), tl.float32), tl.full((BM,), -1.0e30, tl.float32), tl.zeros((BM,), tl.float32)
    state = attend(state, queries, k, v, base, 0, m if CAUSAL else length, rows, scale, BN, False)
    if CAUSAL:
        state = attend(state, queries, k, v, base, m, m + BM, rows, scale, BN, True)
    acc, _, total = state
    out.store([base + m, 0], (acc / total[:, None]).to(out.dtype))


ATTENTION_SEARCH = [(128, 128, 3, 8), (128, 64, 3, 8), (64, 64, 3, 4)]


def attention(q: Any, k: Any, v: Any, causal: bool) -> list[Work]:
    """For tensors of one shape, whose length is a multiple of 128."""
    batch, heads, length, width = q.shape
    out = torch.empty_like(q)

    def launch(bm: int, bn: int, stages: int, warps: int) -> Work:
        blocks = zip((q, k, v, out), (bm, bn, bn, bm), strict=True)
        tensors = [TensorDescriptor.from_tensor(x.view(-1, width), [block, width]) for x, block in blocks]
        arguments = (*tensors, length, LOG2E * width**-0.5, width, bm, bn, causal)
        grid = (length // bm, batch * heads)
        return _launch(attention_kernel, grid, out, *arguments, num_stages=stages, num_warps=warps)

    return [launch(*config) for config in ATTENTION_SEARCH]


@triton.jit
def softmax_kernel(x, y, width, BLOCK: tl.constexpr):
    n = tl.arange(0, BLOCK)
    places = tl.program_id(0).to(tl.int64) * width + n
    row = tl.load(x + places, n < width, float("-inf")).to(tl.float32)
    e = tl.exp(row - tl.max(row, 0))
    tl.store(y + places, e * (1 / tl.sum(e, 0)), n < width)


@triton.jit
def layer_norm_kernel(x, y, weight, bias, width, BLOCK: tl.constexpr):
    n = tl.arange(0, BLOCK)
    places = tl.program_id(0).to(tl.int64) * width + n
    row = tl.load(x + places, n < width, 0.0).to(tl.float32)
    centred = tl.where(n < width, row - tl.sum(row, 0) / width, 0.0)
    scaled = centred * tl.math.rsqrt(tl.sum(centred * centred, 0) / width + 1e-5)
    tl.store(y + places, scaled * tl.load(weight + n, n < width) + tl.load(bias + n, n < width), n < width)


def by_rows(kernel: Any, x: Any, *others: Any) -> list[Work]:
    """One row for each block, with 16 or 32 elements for each thread."""
    rows, width = x.shape
    y, block = torch.empty_like(x), triton.next_power_of_2(width)
    search = sorted({min(max(block // (32 * share), 1), 32) for share in (16, 32)})
    return [_launch(kernel, (rows,), y, x, y, *others, width, block, num_warps=warps) for warps in search]
