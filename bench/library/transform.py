"""Transposition and the Fourier transform."""

import torch

from bench.library import Inputs, Problem, op


@op("M N", tests=[(70, 131)], cpu=[(2048, 2048)], cuda=[(8192, 8192)])
def transpose(t: Inputs, M: int, N: int) -> Problem:
    x = t.normal(M, N)
    return Problem((x,), lambda: x.T.contiguous(), tolerance=0)


@op("B N", tests=[(5, 1024), (2, 360)], cpu=[(1024, 1024)], cuda=[(16384, 1024)])
def fft(t: Inputs, B: int, N: int) -> Problem:
    x = t.normal(B, N, 2, dtype=torch.float32)
    return Problem((x,), lambda: torch.view_as_real(torch.fft.fft(torch.view_as_complex(x))), compiles=False)
