"""Quantised layers. The weights are packed here from their values, by the formats' definitions."""

from typing import Any

import torch
from torch.nn import functional

from bench.library import Inputs, Problem, op, wide

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def pack_nibbles(codes: Any, axis: int, per_word: int) -> Any:
    """Lowest first, into int32 or uint8."""
    groups = codes.movedim(axis, -1).unflatten(-1, (-1, per_word))
    words = sum(groups[..., i].long() << 4 * i for i in range(per_word))
    return (
        torch.as_tensor(words)
        .to(torch.int32 if per_word == 8 else torch.uint8)
        .movedim(-1, axis)
        .contiguous()
    )


def random_mxfp4(t: Inputs, *shape: int, exponent: int = 124) -> tuple[Any, Any]:
    codes = t.integers(0, 16, *shape, dtype=torch.uint8)
    return codes[..., 0::2] | codes[..., 1::2] << 4, t.integers(
        exponent - 2, exponent + 2, *shape[:-1], shape[-1] // 32, dtype=torch.uint8
    )


def mxfp4_values(packed: Any, scales: Any, dtype: torch.dtype) -> Any:
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(-2).int()
    exponent, half = codes >> 1 & 3, (codes & 1) * 0.5
    size = torch.where(exponent == 0, half, (1 + half) * (1 << exponent) * 0.5)
    values = torch.where(codes >= 8, -size, size).unflatten(-1, (-1, 32))
    return (values * (scales.float() - 127).exp2()[..., None]).flatten(-2).to(dtype)


@op(
    "M N K group version shuffled",
    tests=[(5, 40, 192, 32, 1, False), (1, 24, 256, 128, 2, False), (33, 16, 128, 32, 1, True)],
    cpu=[(1, 4096, 4096, 128), (16, 4096, 4096, 128)],
    cuda=[(1, 14336, 4096, 128), (16, 14336, 4096, 128)],
)
def gptq_linear(
    t: Inputs, M: int, N: int, K: int, group: int, version: int = 1, shuffled: bool = False
) -> Problem:
    x, scales = t.normal(M, K), t.normal(K // group, N, mean=0.02, deviation=0.01)
    levels, zeros = (
        t.integers(0, 16, K, N, dtype=torch.int8),
        t.integers(0, 16, K // group, N, dtype=torch.int8),
    )
    groups = (torch.randperm(K, device=t.device) if shuffled else torch.arange(K, device=t.device)) // group
    qweight, qzeros = pack_nibbles(levels, 0, 8), pack_nibbles((zeros - int(version == 1)) % 16, 1, 8)
    weights = ((levels - zeros[groups]) * scales[groups]).T.contiguous()

    def unpacking() -> Any:
        shifts = torch.arange(0, 32, 4, device=x.device, dtype=torch.int32)
        level = (qweight[:, None] >> shifts[:, None] & 15).view(-1, group, N)
        zero = ((qzeros[..., None] >> shifts) + 1 & 15).view(-1, 1, N)
        return x @ ((level - zero) * scales[:, None]).view(K, N)

    arguments = (x, qweight, qzeros, scales, groups.int() if shuffled else None, group, version)
    dense = {"dense": lambda: functional.linear(x, weights)}
    return Problem(arguments, unpacking, dense, expected=dense["dense"])


@op(
    "M N K",
    tests=[(5, 40, 96), (1, 33, 288)],
    cpu=[(1, 4096, 4096), (16, 4096, 4096)],
    cuda=[(1, 14336, 4096), (16, 14336, 4096)],
)
def mxfp4_linear(t: Inputs, M: int, N: int, K: int) -> Problem:
    x, bias, (packed, scales) = t.normal(M, K), t.normal(N), random_mxfp4(t, N, K)
    table = torch.tensor([*E2M1, *(-size for size in E2M1)], device=t.device)
    codes = torch.stack([packed & 15, packed >> 4], -1).view(N, K).long()
    weights = (table[codes] * 2.0 ** (scales.repeat_interleave(32, 1).float() - 127)).to(x.dtype)
    dense = {"dense": lambda: functional.linear(x, weights, bias)}
    return Problem(
        (x, packed, scales, bias),
        lambda: functional.linear(x, mxfp4_values(packed, scales, x.dtype), bias),
        dense,
        expected=dense["dense"],
    )


@op("M N K", tests=[(37, 200, 300)], cpu=[(256, 1024, 1024)], cuda=[(4096, 7168, 2048)])
def block_fp8_gemm(t: Inputs, M: int, N: int, K: int) -> Problem:
    x, w = t.normal(M, K, dtype=torch.float8_e4m3fn), t.normal(N, K, dtype=torch.float8_e4m3fn)
    x_scales = t.normal(M, -(-K // 128), mean=1, deviation=0.2, dtype=torch.float32)
    w_scales = t.normal(-(-N // 128), -(-K // 128), mean=1, deviation=0.2, dtype=torch.float32)

    def reference() -> Any:
        left = wide(x) * x_scales.repeat_interleave(128, 1)[:, :K]
        right = wide(w) * w_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:N, :K]
        return left @ right.T if t.widen else left.bfloat16() @ right.bfloat16().T

    by_columns = x_scales.T.contiguous().T
    peers = {"cublas": lambda: torch._scaled_mm(x, w.T, by_columns, w_scales.T, out_dtype=torch.bfloat16)}
    return Problem((x, w, x_scales, w_scales), reference, peers if t.is_gpu else {}, flops=2 * M * N * K)


@op("M N", tests=[(37, 781)], cpu=[(1024, 7168)], cuda=[(16384, 7168)])
def quantize_fp8(t: Inputs, M: int, N: int) -> Problem:
    x = t.normal(M, N)

    def reference() -> Any:
        scales = wide(x).abs().amax(-1).clamp(min=1e-12) / 448
        values = x / scales[:, None]
        return values if t.widen else values.to(torch.float8_e4m3fn), scales

    return Problem((x,), reference)


@op("M N", tests=[(37, 208)], cpu=[(1024, 7168)], cuda=[(16384, 7168)])
def quantize_nvfp4(t: Inputs, M: int, N: int) -> Problem:
    # Each block's largest element is 6 times a power of two, so that no rounding is too close to call.
    blocks = torch.randn(M, N // 16, 16, device=t.device).mul(2).add(0.25).clamp(-6, 6)
    blocks[..., 5] = -6
    x = t.rounded((blocks * 2.0 ** t.integers(-4, 5, M, N // 16, 1)).view(M, N))

    def reference() -> Any:
        blocks = wide(x).view(M, -1, 16)
        scales = (blocks.abs().amax(-1) / (6 * 0.25)).to(torch.float8_e4m3fn)
        scaled = blocks / (scales.float() * 0.25)[..., None]
        size, codes = scaled.abs(), scaled.signbit().to(torch.uint8) * 8
        for code in range(1, 8):
            halfway = (E2M1[code - 1] + E2M1[code]) / 2
            codes = codes + (size > halfway if code % 2 else size >= halfway)
        return (codes[..., 0::2] | codes[..., 1::2] << 4).view(M, N // 2), scales

    return Problem((x, 0.25), reference, tolerance=0)
