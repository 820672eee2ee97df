"""Convolution and pooling, channels last."""

import torch

from bench.harness import Bench, Contest, nbytes, rows, shapes


@rows(cuda=shapes("B H C", (64, 56, 256), (128, 14, 512)), cpu=shapes("B H C", (4, 28, 128)))
def conv2d(bench: Bench, B: int, H: int, C: int) -> Contest:
    x, w = bench.randn(B, H, H, C), bench.randn(3, 3, C, C)
    image = x.permute(0, 3, 1, 2)
    filters = w.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    torch.backends.cudnn.benchmark = True
    vendor = "cudnn" if bench.is_gpu else "onednn"
    peers = {vendor: lambda: torch.nn.functional.conv2d(image, filters, padding=1).permute(0, 2, 3, 1)}
    ours = bench.call(bench.load("tour/conv2d").conv2d, x, w, pad=1)
    return Contest(ours, peers, flops=2 * x.numel() * 9 * C)


@rows(cuda=shapes("B H C", (64, 112, 128)), cpu=shapes("B H C", (4, 112, 64)))
def max_pool2d(bench: Bench, B: int, H: int, C: int) -> Contest:
    x = bench.randn(B, H, H, C)
    peers = {
        "torch": lambda: torch.nn.functional.max_pool2d(x.permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1)
    }
    ours = bench.call(bench.load("tour/conv2d").max_pool2d, x, 3, 2, 1)
    return Contest(ours, peers, bytes=nbytes(x) * 1.25)
