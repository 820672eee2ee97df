"""The formulas of everyday.tile at awkward shapes and strides, against PyTorch eager and compiled."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from bench.harness import ROWS, Bench, Contest, Row, nbytes, tensors_of

SOURCE = Path(__file__).with_suffix(".tile").read_text("utf-8")


def complex_product(a: Any, b: Any) -> Any:
    return torch.stack([a[:, 0] * b[:, 0] - a[:, 1] * b[:, 1], a[:, 0] * b[:, 1] + a[:, 1] * b[:, 0]], 1)


# Each formula in PyTorch, and then its arguments for each row: see `argument`.
FORMULAS: dict[str, tuple[Callable[..., Any], list[str]]] = {
    "softmax": (
        lambda x: x.softmax(1),
        [
            "16384x4095",
            "16384x5001",
            "2048x50257",
            "2048x50304",
            "1024x50257:f32",
            "131072x197:f16",
            "16384x4096:offset",
            "8x4194304:f32",
            "4194304x10:f32",
            "8192x4096:transposed",
        ],
    ),
    "column_softmax": (lambda x: x.softmax(0), ["4096x8192:f32"]),
    "layer_norm": (
        lambda x, gain, shift: F.layer_norm(x, gain.shape, gain, shift),
        ["16384x4095,4095,4095", "65536x1001:f16,1001:f16,1001:f16"],
    ),
    "cross_entropy": (
        lambda x, label: F.cross_entropy(x.float(), label, reduction="none"),
        ["4096x50257,4096<50257"],
    ),
    "bias_relu": (lambda x, bias: (x + bias).relu(), ["16384x4095,4095", "4194304x12:f32,12:f32"]),
    "add": (
        torch.add,
        ["8191x4095,8191x4095", "8192x4096:offset,8192x4096", "8192x4096,8192x4096:transposed"],
    ),
    "difference": (lambda x: x.diff(), ["16384x4096", "8192x4096:f32"]),
    "even_columns": (lambda x: x[:, ::2] * 2, ["16384x4096"]),
    "mirror": (lambda x: x.flip(1), ["16384x4096"]),
    "complex_product": (complex_product, ["16777216x2:f32,16777216x2:f32"]),
    "unit_vectors": (lambda x: x * x.square().sum(1, keepdim=True).rsqrt(), ["16777216x3:f32"]),
    "row_sum": (lambda x: x.sum(1, dtype=torch.float32), ["4x16777216", "16384x5001"]),
    "column_sum": (lambda x: x.sum(0, dtype=torch.float32), ["16384x4096", "4194304x10:f32", "16384x4095"]),
    "row_argmax": (lambda x: x.argmax(1), ["256x151936:f32"]),
    "row_cumsum": (lambda x: x.cumsum(1), ["8192x4095:f32"]),
    "column_cumsum": (lambda x: x.cumsum(0), ["8192x4096:f32", "131072x64:f32"]),
    "sorted_rows": (lambda x: x.sort(1).values, ["65536x64:f32", "4096x1024:f32", "64x32000:f32"]),
    "row_order": (lambda x: x.argsort(dim=1, stable=True), ["1024x4096", "1x1048576:f32"]),
    "largest": (
        lambda x, k: x.topk(k).values,
        ["64x128256:f32,=50", "64x128256:f32,=8", "4096x1024:f32,=32", "4096x4096,=8"],
    ),
    "take_along_rows": (lambda x, index: x.gather(1, index), ["8192x4096:f32,8192x1024<4096"]),
    "add_to_rows": (
        lambda x, row, R: x.new_zeros(R, x.shape[1]).index_add_(0, row, x),
        ["262144x128:f32,262144<16384,=16384", "1048576x16:f32,1048576<10,=10"],
    ),
    "histogram": (
        lambda bin, R: bin.new_zeros(R, dtype=torch.int32).index_add_(0, bin, torch.ones_like(bin).int()),
        ["16777216<256,=256"],
    ),
    "channels_last": (lambda x: x.permute(0, 2, 3, 1).contiguous(), ["64x256x56x56", "256x3x224x224:f32"]),
    "channel_softmax": (lambda x: x.softmax(1), ["32x64x112x112:f32"]),
    "channel_minimum": (lambda x: x.amin(1), ["32x3x512x512:f32"]),
    "plane_mean": (lambda x: x.mean((2, 3)), ["256x256x28x28", "512x2048x7x7"]),
    "total_norm": (lambda x: x.square().sum().sqrt(), ["16x64x250x250:f32"]),
    "planar_max_pool": (lambda x: F.max_pool2d(x, 2), ["64x64x112x112"]),
    "planar_batch_norm": (lambda x: F.batch_norm(x, None, None, training=True), ["64x256x56x56"]),
    "planar_upsample": (lambda x: F.interpolate(x, scale_factor=2), ["64x64x56x56"]),
    "planar_blur": (lambda x: F.avg_pool2d(x, 3, 1, 1), ["32x64x112x112:f32"]),
    "causal_convolution": (
        lambda x, w: F.conv1d(x, w[:, None], padding=3, groups=len(w))[..., :-3],
        ["8x2048x4096,2048x4"],
    ),
}


def argument(bench: Bench, text: str) -> Any:
    """A constant "=8", indices "4x5<100", or random numbers "4x5" with any of ":f32", ":offset" and so on."""
    if text.startswith("="):
        return int(text[1:])
    lengths, _, limit = text.partition("<")
    lengths, *words = lengths.split(":")
    shape = [int(length) for length in lengths.split("x")]
    if limit:
        return bench.randint(0, int(limit), *shape)
    dtype = next((word for word in words if word in ("f16", "f32")), None)
    if "transposed" in words:
        return bench.randn(*reversed(shape), dtype=dtype).T
    if "offset" in words:
        return bench.randn(*shape[:-1], shape[-1] + 8, dtype=dtype)[..., 1:-7]
    return bench.randn(*shape, dtype=dtype)


def contest(name: str, bench: Bench, of: str) -> Contest:
    reference, inputs = FORMULAS[name][0], [argument(bench, text) for text in of.split(",")]
    ours = bench.call(bench.compile(SOURCE)[name], *inputs)

    def in_double_precision() -> Any:
        return reference(*(x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs))

    torch.compiler.reset()
    peers = {
        "eager": functools.partial(reference, *inputs),
        "compile": functools.partial(torch.compile(reference, dynamic=False), *inputs),
    }
    moved = nbytes(*filter(torch.is_tensor, inputs), *tensors_of(ours()))
    return Contest(ours, peers, expected=in_double_precision, bytes=moved)


for name, (_, listed) in FORMULAS.items():
    ROWS.extend(
        Row(f"everyday.{name}", "cuda", {"of": of}, functools.partial(contest, name)) for of in listed
    )
