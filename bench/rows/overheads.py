"""What the host pays: a warm launch, and a cold compile."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from typing import Any
from unittest import mock

import torch

import tilecc
from bench.harness import BUILD, OURS, ROOT, Bench, Timed, Work, WrongResultError, mismatch, rows, sweep
from bench.peers import triton_peer

LAUNCHES_PER_BURST = 200  # few enough that the driver's queue never fills


def require_equal(actual: Any, expected: Any) -> None:
    if problem := mismatch(actual, expected):
        raise WrongResultError(problem)


def burst_seconds(bench: Bench, work: Work) -> float:
    bench.wait()
    start = time.perf_counter()
    for _ in range(LAUNCHES_PER_BURST):
        work()
    return (time.perf_counter() - start) / LAUNCHES_PER_BURST


@rows(cuda=[{}], cpu=[{}])
def launch_from_python(bench: Bench) -> Timed:
    """A softmax so small that only the host's time counts."""
    x, y = bench.randn(1, 64), bench.randn(1, 64)
    kernel = bench.load("tour/softmax").softmax_tiled
    require_equal(kernel(x, out=y), x.softmax(1))
    works = {OURS: lambda: kernel(x, out=y), "torch": lambda: torch._softmax(x, 1, False, out=y)}
    if bench.is_gpu and bench.wants("triton"):
        from bench.triton_peers import softmax_kernel

        works["triton"] = lambda: softmax_kernel[(1,)](x, y, 64, 64, num_warps=1)
    bursts = [[burst_seconds(bench, work) for work in works.values()] for _ in range(25)]
    return Timed(dict(zip(works, map(statistics.median, zip(*bursts, strict=True)), strict=True)))


@rows(cuda=sweep(kernel=["softmax_tiled", "matmul"]))
def launch_from_c(bench: Bench, kernel: str) -> Timed:
    path = ROOT / "examples/tour" / f"{kernel.removesuffix('_tiled')}.tile"
    done = subprocess.run([BUILD / "bench/launch_overhead", path, kernel], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds = json.loads(done.stdout)
    return Timed(seconds, notes=[f"{(seconds[OURS] - seconds['cuLaunchKernel']) * 1e6:.2f} us more"])


def seconds_to_finish(bench: Bench, work: Work) -> float:
    bench.wait()
    start = time.perf_counter()
    work()
    bench.wait()
    return time.perf_counter() - start


def cold_triton(bench: Bench, name: str, inputs: list[Any]) -> dict[str, float]:
    """One configuration, after the costs that a process pays once."""

    def launches(triton: Any) -> list[Work]:
        ones = bench.randn(8)
        triton.by_rows(triton.layer_norm_kernel, bench.randn(8, 8), ones, ones)[0]()
        getattr(triton, f"{name}_kernel").device_caches.clear()
        if name == "softmax":
            return list(triton.by_rows(triton.softmax_kernel, *inputs))
        return list(triton.matmul(*inputs) if name == "matmul" else triton.attention(*inputs, False))

    peers = triton_peer(bench, launches)
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, TRITON_CACHE_DIR=empty):
        return {peer: seconds_to_finish(bench, forms[0]) for peer, forms in peers.items()}


COLD = sweep(name=["softmax", "matmul", "attention"])


@rows(cuda=COLD, cpu=COLD)
def cold_compile(bench: Bench, name: str) -> Timed:
    """From source text to the end of the first launch, with every cache empty."""
    size = 4096 if bench.is_gpu else 256
    entry, shape, count, reference = {
        "softmax": ("softmax_tiled", (size, 4096), 1, lambda x: x.softmax(1)),
        "matmul": ("matmul", (size, size), 2, torch.matmul),
        "attention": (
            "flash_attention",
            (1, 4, size, 128),
            3,
            torch.nn.functional.scaled_dot_product_attention,
        ),
    }[name]
    inputs = [bench.randn(*shape) for _ in range(count)]
    out, ones = torch.empty_like(inputs[0]), bench.randn(8)
    bench.load("tour/layer_norm").layer_norm_tiled(bench.randn(8, 8), ones, ones)
    path, settings = ROOT / "examples/tour" / f"{name}.tile", {**bench.settings, "cache": 0}
    modules = []

    def ours() -> None:
        modules.append(tilecc.load(path, settings=settings))
        modules[0][entry](*inputs, out=out)

    seconds = {OURS: seconds_to_finish(bench, ours)}
    require_equal(out, reference(*inputs))
    return Timed(seconds | cold_triton(bench, name, inputs))
