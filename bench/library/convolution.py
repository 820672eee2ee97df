"""Convolution and pooling. PyTorch's axes are channels first, so each side gets a view of the same memory."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from bench.library import Inputs, Problem, op


def image(t: Inputs, B: int, extents: tuple[int, ...], C: int, channels_first: bool = False) -> Any:
    return t.normal(B, C, *extents).movedim(1, -1) if channels_first else t.normal(B, *extents, C)


def filters_for_torch(w: Any, first: int, second: int) -> Any:
    layout = torch.channels_last if w.dim() == 4 else torch.channels_last_3d
    return w.movedim((first, second), (0, 1)).contiguous(memory_format=layout)


def convolution(
    t: Inputs,
    function: Callable[..., Any],
    B: int,
    extents: tuple[int, ...],
    C: int,
    F: int,
    window: int,
    **given: Any,
) -> Problem:
    stride, pad, dilation, groups = (
        given.get(name, absent)
        for name, absent in (("stride", 1), ("pad", 0), ("dilation", 1), ("groups", 1))
    )
    x, bias = image(t, B, extents, groups * C, given.get("channels_first", False)), t.normal(groups * F)
    taps = (window,) * len(extents)
    torch.backends.cudnn.benchmark = True
    extra = [given["extra"]] if "extra" in given else []  # only a transposed one has it
    w = t.normal(*taps, groups * C, F) if extra else t.normal(*taps, C, groups * F)
    if extra:
        theirs = [filters_for_torch(w, -2, -1), bias, stride, pad, *extra, groups, dilation]
    else:
        theirs = [filters_for_torch(w, -1, -2), bias, stride, pad, dilation, groups]
    flops = 2 * B * math.prod(extents) * w.numel() / (1 if extra else stride ** len(extents))
    arguments = (x, w, bias, stride, pad, dilation, groups, *extra)
    return Problem(
        arguments, lambda: function(x.movedim(-1, 1), *theirs).movedim(1, -1), compiles=False, flops=flops
    )


NAMES = "B extents C F window stride pad dilation groups channels_first"
TRANSPOSED_NAMES = "B extents C F window stride pad extra dilation groups channels_first"


@op(
    NAMES,
    tests=[
        (2, (9, 14), 19, 20, 3, 1, 1),
        (1, (11, 8), 4, 5, 3, 2, 2, 2, 3, True),
        (2, (9, 14), 1, 1, 3, 2, 1, 1, 20),
    ],
    cpu=[(4, (28, 28), 128, 128, 3, 1, 1)],
    cuda=[(64, (56, 56), 256, 256, 3, 1, 1)],
)
def conv2d(t: Inputs, **sizes: Any) -> Problem:
    return convolution(t, functional.conv2d, **sizes)


@op(
    NAMES,
    tests=[(1, (4, 5, 7), 19, 20, 3, 1, 1), (2, (5, 6, 7), 4, 5, 2, 2, 1, 2, 2, True)],
    cpu=[(1, (8, 28, 28), 64, 64, 3, 1, 1)],
    cuda=[(4, (16, 56, 56), 128, 128, 3, 1, 1)],
)
def conv3d(t: Inputs, **sizes: Any) -> Problem:
    return convolution(t, functional.conv3d, **sizes)


@op(
    TRANSPOSED_NAMES,
    tests=[
        (2, (5, 7), 19, 20, 4, 2, 1, 0),
        (1, (4, 3), 4, 5, 3, 3, 1, 1, 2, 3, True),
        (1, (4, 5), 1, 1, 4, 2, 1, 0, 1, 20),
    ],
    cpu=[(4, (16, 16), 256, 128, 4, 2, 1, 0)],
    cuda=[(32, (32, 32), 512, 256, 4, 2, 1, 0)],
)
def conv_transpose_2d(t: Inputs, **sizes: Any) -> Problem:
    return convolution(t, functional.conv_transpose2d, **sizes)


@op(
    TRANSPOSED_NAMES,
    tests=[(1, (3, 3, 4), 19, 20, 3, 2, 1, 0), (2, (2, 3, 2), 3, 5, 2, 2, 0, 1, 2, 2, True)],
    cpu=[(1, (8, 16, 16), 128, 64, 4, 2, 1, 0)],
    cuda=[(4, (16, 32, 32), 256, 128, 4, 2, 1, 0)],
)
def conv_transpose_3d(t: Inputs, **sizes: Any) -> Problem:
    return convolution(t, functional.conv_transpose3d, **sizes)


def pooling(t: Inputs, function: Callable[..., Any], B: int, extents: tuple[int, ...], C: int) -> Problem:
    x = image(t, B, extents, C)
    return Problem((x, 3, 2, 1), lambda: function(x.movedim(-1, 1), 3, 2, 1).movedim(1, -1))


FLAT = op("B extents C", tests=[(2, (7, 10), 37)], cpu=[(4, (112, 112), 64)], cuda=[(64, (112, 112), 128)])
SOLID = op(
    "B extents C", tests=[(2, (5, 7, 10), 19)], cpu=[(1, (32, 32, 32), 64)], cuda=[(8, (64, 64, 64), 64)]
)


@FLAT
def max_pool2d(t: Inputs, **sizes: Any) -> Problem:
    return pooling(t, functional.max_pool2d, **sizes)


@FLAT
def avg_pool2d(t: Inputs, **sizes: Any) -> Problem:
    return pooling(t, functional.avg_pool2d, **sizes)


@SOLID
def max_pool3d(t: Inputs, **sizes: Any) -> Problem:
    return pooling(t, functional.max_pool3d, **sizes)


@SOLID
def avg_pool3d(t: Inputs, **sizes: Any) -> Problem:
    return pooling(t, functional.avg_pool3d, **sizes)
