"""Matrix products."""

from typing import Any

import torch

from bench.harness import Bench, Contest, Work, nbytes, rows, shapes, sweep
from bench.peers import triton_peer

LISTED = [(n, n, n) for n in (1024, 2048, 4096, 8192)] + [(4096, 14336, 4096)]
RAGGED = [(3000, 5000, 2504), (1111, 7000, 4104), (6001, 1544, 3080), (777, 3336, 12008), (10000, 2312, 776)]
FEW_ROWS = 16  # past these, the fallback takes minutes
SMALL = [(n, n, n) for n in (256, 1024, 2048)]

WIDENING_MATMUL = """
def matmul(a: T[M, K], b: T[K, N]) -> bf16[M, N]:
    c = empty((M, N), bf16)
    for m, n in grid(tiles(M), tiles(N)):
        acc = zeros((m, n), f32)
        for k in tiles(K):
            acc += a[m, k] @ b[k, n]
        c[m, n] = acc
    return c
"""


def vendor_products(bench: Bench, a: Any, b: Any) -> dict[str, Any]:
    c = a.new_empty((a.shape[0], b.shape[1]))
    if bench.is_gpu:
        return {"cublas": lambda: torch.matmul(a, b, out=c)}
    peers: dict[str, Any] = {"torch": lambda: torch.matmul(a, b, out=c)}
    if a.dtype == torch.float32:
        weights = b.T.contiguous()  # oneDNN's fastest form takes the right side transposed
        left, right, out = a.numpy(), b.numpy(), torch.empty_like(c)
        peers["onednn"] = lambda: torch.ops.mkldnn._linear_pointwise(a, weights, None, "none", [], "")
        peers["numpy"] = lambda: torch.from_numpy(left.dot(right, out=out.numpy()))
    elif a.dtype == torch.bfloat16:
        # A CPU with no bf16 instructions has only a slow fallback, and does best through f32.
        peers["widened"] = [
            lambda: torch.ops.mkldnn._linear_pointwise(
                a.float(), b.T.float(), None, "none", [], ""
            ).bfloat16(),
            lambda: (a.float() @ b.float()).bfloat16(),
            lambda: torch.from_numpy(a.float().numpy().dot(b.float().numpy())).bfloat16(),
        ]
        if not torch.ops.mkldnn._is_mkldnn_bf16_supported() and a.shape[0] > FEW_ROWS:
            del peers["torch"]
    return peers


def product(bench: Bench, entry: str, M: int, N: int, K: int, T: str | None) -> Contest:
    a, b = bench.randn(M, K, dtype=T), bench.randn(K, N, dtype=T)
    peers: dict[str, Any] = {
        **vendor_products(bench, a, b),
        **triton_peer(bench, lambda triton: triton.matmul(a, b)),
    }
    return Contest(bench.call(bench.load("tour/matmul")[entry], a, b), peers, flops=2 * M * N * K)


@rows(
    cuda=shapes("M N K", *LISTED, *RAGGED), cpu=shapes("M N K", *SMALL, (500, 1100, 700), T=["f32", "bf16"])
)
def matmul(bench: Bench, M: int, N: int, K: int, T: str | None = None) -> Contest:
    return product(bench, "matmul", M, N, K, T)


@rows(cuda=shapes("M N K", (4095, 4097, 4093)))
def matmul_unaligned(bench: Bench, M: int, N: int, K: int) -> Contest:
    return product(bench, "matmul", M, N, K, None)


@rows(cuda=shapes("M N K", (16, 4096, 4096), (512, 512, 8192), (128, 256, 65536), (1024, 1024, 32768)))
def matmul_few_tiles(bench: Bench, M: int, N: int, K: int) -> Contest:
    a, b = bench.randn(M, K), bench.randn(K, N)
    return Contest(
        bench.call(bench.load("tour/matmul").matmul, a, b), vendor_products(bench, a, b), flops=2 * M * N * K
    )


@rows(cuda=shapes("M N K", (128, 256, 65536), (768, 768, 16384), (1000, 256, 32000), (1024, 1024, 32768)))
def matmul_deep_formula(bench: Bench, M: int, N: int, K: int) -> Contest:
    return product(bench, "matmul_formula", M, N, K, None)


@rows(cuda=sweep(size=4096, T=["f32", "tf32"]) + sweep(size=4096, T="f32", transposed=["a", "b"]))
def matmul_wide(bench: Bench, size: int, T: str, transposed: str = "") -> Contest:
    a, b, c = (bench.randn(size, size, dtype="f32") for _ in range(3))
    a, b = a.T if "a" in transposed else a, b.T if "b" in transposed else b
    source = f"def matmul(a: f32[M, K], b: f32[K, N]) -> f32[M, N]:\n    return a.to({T}) @ b.to({T})"

    def cublas() -> Any:
        torch.backends.cuda.matmul.allow_tf32 = T == "tf32"
        torch.matmul(a, b, out=c)
        torch.backends.cuda.matmul.allow_tf32 = False
        return c

    ours = bench.call(bench.compile(source).matmul, a, b)
    return Contest(ours, {"cublas": cublas}, tolerance=2e-3 if T == "tf32" else None, flops=2 * size**3)


@rows(cuda=sweep(size=4096), cpu=sweep(size=1024))
def matmul_formula(bench: Bench, size: int) -> Contest:
    return product(bench, "matmul_formula", size, size, size, None)


@rows(cuda=sweep(size=4096), cpu=sweep(size=1024))
def matmul_blocks(bench: Bench, size: int) -> Contest:
    return product(bench, "matmul_blocks", size, size, size, None)


@rows(cuda=sweep(size=[4096, 8192]))
def matmul_fp8(bench: Bench, size: int) -> Contest:
    a, b = bench.randn(size, size, dtype="f8e4m3"), bench.randn(size, size, dtype="f8e4m3").T
    one, c = torch.ones((), device=bench.device), bench.randn(size, size)

    def cublas(fast: bool) -> Work:
        return lambda: torch._scaled_mm(a, b, one, one, out_dtype=c.dtype, use_fast_accum=fast, out=c)

    peers = {"cublas": [cublas(False), cublas(True)]}
    peers |= triton_peer(bench, lambda triton: triton.matmul(a, b, c.dtype))
    return Contest(bench.call(bench.compile(WIDENING_MATMUL).matmul, a, b), peers, flops=2 * size**3)


@rows(cuda=sweep(M=[1, 4, 8, 16, 128, 4096], N=14336, K=4096), cpu=sweep(M=[1, 16], N=14336, K=4096))
def mxfp4_linear(bench: Bench, M: int, N: int, K: int) -> Contest:
    """The peer reads the same weights already widened."""
    x = bench.randn(M, K)
    packed = bench.randint(0, 256, N, K // 2, dtype=torch.uint8)
    scales = bench.randint(120, 130, N, K // 32, dtype=torch.uint8)
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=bench.device)
    values = torch.cat([magnitudes, -magnitudes])[torch.stack([packed & 15, packed >> 4], -1).int()]
    weights = (values.view(N, -1, 32) * (scales.float() - 127).exp2()[..., None]).view(N, K).to(x.dtype)
    y = x.new_empty((M, N))
    peers = {"cublas" if bench.is_gpu else "torch": lambda: torch.matmul(x, weights.T, out=y)}
    ours = bench.call(bench.load("tour/mxfp4").mxfp4_linear, x, packed, scales)
    return Contest(ours, peers, bytes=nbytes(x, packed, scales, y))
