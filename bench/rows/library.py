"""A row named op.NAME for each op of the library, against PyTorch eager, compiled and in any faster form."""

import ctypes
import functools
from typing import Any

import torch

from bench.harness import ROWS, Bench, Contest, Row, nbytes, tensors_of
from bench.library import Inputs, Op, all_ops


def keep_memory_warm() -> None:
    """Or glibc maps each large result of a peer afresh, and the peer pays for its page faults."""
    trim_threshold, most_mappings = -1, -4  # from malloc.h
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(most_mappings, 0)


def contest(op: Op, bench: Bench, **sizes: Any) -> Contest:
    keep_memory_warm()
    problem = op.make(Inputs(bench.device, bench.dtype()), **sizes)
    kernel = bench.load(op.file)[op.name]
    peers = {"eager": problem.reference, **problem.peers}
    if problem.compiles:
        torch.compiler.reset()
        peers["compile"] = torch.compile(problem.reference, dynamic=False)
    peers = {name: work for name, work in peers.items() if bench.wants(name.split()[0])}

    launch, expected = bench.call(kernel, *problem.arguments), problem.expected or problem.reference
    shared = len(tensors_of(expected()))  # a peer may lack our last results
    tensors = [x for x in (*problem.arguments, *tensors_of(launch())) if isinstance(x, torch.Tensor)]
    return Contest(
        launch if shared == kernel.result_count else lambda: tensors_of(launch())[:shared],
        peers,
        expected,
        problem.tolerance,
        problem.flops,
        0 if problem.flops else nbytes(*tensors) - problem.unread_bytes,
    )


for op in all_ops():
    for device, listed in (("cuda", op.cuda), ("cpu", op.cpu)):
        ROWS.extend(Row(f"op.{op.name}", device, sizes, functools.partial(contest, op)) for sizes in listed)
