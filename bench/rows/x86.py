"""Products and convolutions on a CPU, of every shape and type, and a cold compile beside torch.compile's."""

import os
import subprocess
import sys
import tempfile
from typing import Any

import torch

from bench.harness import OURS, ROOT, Bench, Contest, Timed, Work, nbytes, rows, shapes, sweep
from bench.rows.library import keep_memory_warm
from bench.rows.matmul import WIDENING_MATMUL, vendor_products

SQUARE = [(n, n, n) for n in (256, 512, 1024, 2048, 4096)]
RAGGED = [(500, 1100, 700), (1537, 777, 2050), (130, 330, 259)]
SKINNY = [(1, 4096, 4096), (16, 4096, 4096), (64, 4096, 1024), (4096, 16, 4096), (2048, 2048, 32)]
NARROW = [(256, 256, 256), (1024, 1024, 1024), (2048, 2048, 2048), (500, 1100, 700), (16, 4096, 4096)]
AWKWARD = [(8, 3072, 77), (8, 4096, 4096), (100000, 10, 7), (768, 11008, 8), (11008, 128, 1)]
DEPTHWISE = """
def depthwise(x: T[B, C, H, W], w: T[C, R, R]) -> T[B, C, H, W]:
    taps = arange(R) - R // 2
    return einsum("bchiwj,cij->bchw", x[:, :, arange(H)[:, None] + taps, arange(W)[:, None] + taps], w)
"""
INT8_MATMUL = WIDENING_MATMUL.replace("bf16", "i32").replace("f32", "i32")


def product(bench: Bench, M: int, N: int, K: int, T: str, transposed: str = "") -> Contest:
    keep_memory_warm()
    a = bench.randn(K, M, dtype=T).T if "a" in transposed else bench.randn(M, K, dtype=T)
    b = bench.randn(N, K, dtype=T).T if "b" in transposed else bench.randn(K, N, dtype=T)
    ours = bench.call(bench.load("tour/matmul").matmul, a, b)
    return Contest(ours, vendor_products(bench, a, b), flops=2 * M * N * K)


@rows(cpu=shapes("M N K", *SQUARE, *RAGGED, *SKINNY))
def x86_f32(bench: Bench, M: int, N: int, K: int) -> Contest:
    return product(bench, M, N, K, "f32")


@rows(
    cpu=shapes("M N K", (1024, 1024, 1024), transposed=["a", "b"])
    + shapes("M N K", *SKINNY[:3], transposed="b")
)
def x86_f32_transposed(bench: Bench, M: int, N: int, K: int, transposed: str) -> Contest:
    return product(bench, M, N, K, "f32", transposed)


@rows(cpu=shapes("M N K", *AWKWARD) + shapes("M N K", (784, 10, 10000), (100000, 8, 8), transposed="a"))
def x86_f32_awkward(bench: Bench, M: int, N: int, K: int, transposed: str = "") -> Contest:
    return product(bench, M, N, K, "f32", transposed)


@rows(cpu=shapes("H C F R", (64, 3, 16, 3), (64, 8, 24, 3), (64, 32, 3, 3), (64, 1, 32, 5)))
def x86_conv2d_narrow(bench: Bench, H: int, C: int, F: int, R: int) -> Contest:
    keep_memory_warm()
    x, w = bench.randn(4, H, H, C), bench.randn(R, R, C, F)
    image = x.permute(0, 3, 1, 2)
    filters = w.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    peers = {"onednn": lambda: torch.conv2d(image, filters, padding=R // 2).permute(0, 2, 3, 1)}
    ours = bench.call(bench.load("tour/conv2d").conv2d, x, w, pad=R // 2)
    return Contest(ours, peers, flops=2 * x.numel() * R * R * F)


@rows(cpu=shapes("C H R", (512, 28, 3), (128, 56, 5), (1024, 14, 7)))
def x86_depthwise(bench: Bench, C: int, H: int, R: int) -> Contest:
    keep_memory_warm()
    x, w = bench.randn(1, C, H, H), bench.randn(C, R, R)
    peers = {"onednn": lambda: torch.conv2d(x, w[:, None], padding=R // 2, groups=C)}
    return Contest(bench.call(bench.compile(DEPTHWISE).depthwise, x, w), peers, flops=2 * x.numel() * R * R)


@rows(cpu=shapes("M N K", *NARROW) + shapes("M N K", *SKINNY[:2], transposed="b"))
def x86_bf16(bench: Bench, M: int, N: int, K: int, transposed: str = "") -> Contest:
    return product(bench, M, N, K, "bf16", transposed)


def quantised_layer(a: Any, b: Any) -> Work:
    """oneDNN's fastest form: an unsigned left side, a right side packed beforehand, and an f32 result."""
    shifted = (a.int() + 128).to(torch.uint8)
    weights = torch.ops.onednn.qlinear_prepack(b.T.contiguous(), a.shape)
    scale, zero = torch.ones(1), torch.zeros(1, dtype=torch.int64)
    return lambda: torch.ops.onednn.qlinear_pointwise(
        shifted, 1.0, 128, weights, scale, zero, None, 1.0, 0, torch.float32, "none", [], ""
    )


@rows(cpu=shapes("M N K", *NARROW))
def x86_int8(bench: Bench, M: int, N: int, K: int) -> Contest:
    a, b = bench.randint(-128, 128, M, K, dtype=torch.int8), bench.randint(-128, 128, K, N, dtype=torch.int8)
    ours = bench.call(bench.compile(INT8_MATMUL).matmul, a, b)
    c, exact = torch.empty((M, N), dtype=torch.int32), (a.double() @ b.double()).int()
    # Without VNNI `_int_mm` is a plain loop, and only the quantised layer reaches oneDNN. Its sums then
    # saturate, so it is timed with a note that it is wrong.
    has_vnni = torch.cpu._is_vnni_supported()
    peers = {"onednn": (lambda: torch._int_mm(a, b, out=c)) if has_vnni else quantised_layer(a, b)}
    return Contest(ours, peers, lambda: exact, flops=2 * M * N * K)


def in_bf16(bench: Bench, x: Any, weights: Any) -> dict[str, Work]:
    """The same layer with its weights widened, by PyTorch and by our own product."""
    return {
        "torch": lambda: torch.nn.functional.linear(x, weights),
        "tile_bf16": bench.call(bench.load("tour/matmul").matmul, x, weights.T),
    }


@rows(cpu=sweep(layout=["repacked", "gptq", "gptq_by_weights"]))
def x86_int4_token(bench: Bench, layout: str, N: int = 14336, K: int = 4096, group: int = 128) -> Contest:
    x, scales = bench.randn(1, K, dtype="bf16"), bench.randn(K // group, N, dtype="bf16")
    qweight, qzeros = (
        bench.randint(-(2**31), 2**31, *shape, dtype=torch.int32)
        for shape in ((K // 8, N), (K // group, N // 8))
    )
    shifts = torch.arange(0, 32, 4, dtype=torch.int32)
    levels = (qweight[:, None] >> shifts[:, None] & 15).view(-1, group, N)
    offsets = ((qzeros[..., None] >> shifts) + 1 & 15).view(-1, 1, N)
    weights = ((levels - offsets) * scales[:, None]).view(K, N).T.contiguous()
    if layout == "repacked":
        module = bench.load("quantization/int4_linear")
        ours = bench.call(module.int4_linear, x, *module.repack_gptq(qweight, qzeros, scales))
    else:
        entry = layout.replace("gptq", "gptq_linear")
        ours = bench.call(bench.load("quantization/gptq_linear")[entry], x, qweight, qzeros, scales)
    return Contest(ours, in_bf16(bench, x, weights), bytes=nbytes(qweight, qzeros, scales))


def random_mxfp4(bench: Bench, *shape: int) -> tuple[Any, Any, Any]:
    """Packed values, their scales, and both as bf16."""
    packed = bench.randint(0, 256, *shape[:-1], shape[-1] // 2, dtype=torch.uint8)
    scales = bench.randint(119, 122, *shape[:-1], shape[-1] // 32, dtype=torch.uint8)
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.bfloat16)
    values = torch.cat([magnitudes, -magnitudes])[torch.stack([packed & 15, packed >> 4], -1).int()]
    factors = (scales.float() - 127).exp2().bfloat16()
    return packed, scales, (values.view(*scales.shape, 32) * factors[..., None]).view(shape)


@rows(cpu=sweep(E=6, k=4, width=2880))
def x86_mxfp4_moe_token(bench: Bench, E: int, k: int, width: int) -> Contest:
    x, logits = bench.randn(1, width, dtype="bf16"), torch.randperm(E).bfloat16()[None] / 4
    *first, first_weights = random_mxfp4(bench, E, 2 * width, width)
    *second, second_weights = random_mxfp4(bench, E, width, width)

    def layer(linear: Any) -> Work:
        def run() -> Any:
            top, experts = logits[0].float().topk(k)
            total = torch.zeros(1, width)
            for share, expert in zip(top.softmax(0), experts.tolist(), strict=True):
                both = linear(x, first_weights[expert].T).float()
                gate, up = both[:, 0::2].clamp(max=7), both[:, 1::2].clamp(-7, 7)
                hidden = ((up + 1) * gate * (1.702 * gate).sigmoid()).bfloat16()
                total += share * linear(hidden, second_weights[expert].T)
            return total.bfloat16()

        return run

    ours = bench.call(bench.load("moe/mxfp4_moe").mxfp4_moe, x, logits, *first, *second, k)
    return Contest(ours, {"torch": layer(torch.matmul), "tile_bf16": layer(bench.load("tour/matmul").matmul)})


COLD_START = """
import sys, time, torch, tilecc
name, compiler, folder, order = sys.argv[1:]
attention = lambda q, k, v: (q @ k.mT / 128**0.5).softmax(-1) @ v
entry, shape, count, formula = {
    "softmax": ("softmax_tiled", (256, 4096), 1, lambda x: x.softmax(1)),
    "matmul": ("matmul", (256, 256), 2, lambda a, b: a @ b),
    "attention": ("flash_attention", (1, 4, 256, 128), 3, attention),
}[name]
inputs = [torch.randn(shape) for _ in range(count)]
if order == "second" and compiler == "torch":
    torch.compile(lambda x: x.sin() + 1)(torch.randn(8))
elif order == "second":
    tilecc.compile("def warm(x: f32[N]) -> f32[N]: return sin(x) + 1").warm(torch.randn(8))
start = time.perf_counter()
kernel = torch.compile(formula) if compiler == "torch" else tilecc.load(f"{folder}/{name}.tile")[entry]
result = kernel(*inputs)
seconds = time.perf_counter() - start
torch.testing.assert_close(result, formula(*inputs), rtol=1e-3, atol=1e-3)
print(seconds)
"""


@rows(cpu=sweep(name=["softmax", "matmul", "attention"], order=["first", "second"]))
def x86_cold_compile(bench: Bench, name: str, order: str) -> Timed:
    """To the end of the first call, with empty caches, of the first or the second function in a process."""

    def seconds(compiler: str) -> float:
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | {"TILE_CACHE_DIR": empty, "TORCHINDUCTOR_CACHE_DIR": empty}
            command = [sys.executable, "-c", COLD_START, name, compiler, str(ROOT / "examples/tour"), order]
            return float(
                subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
            )

    return Timed({OURS: seconds("tile"), **({"compile": seconds("torch")} if bench.wants("compile") else {})})
