"""Checks a submitted .tile file against its task's reference, and times it beside PyTorch."""

import ctypes
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

import tilecc
from bench.tasks.task import TOLERANCE, Function, Sizes, Task

WARM_CALLS = 2
TURNS = 9
PAUSE_SECONDS = 0.02  # for the last contestant's threads to stop spinning
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # of malloc.h


@dataclass
class Grade:
    name: str
    problem: str | None = None  # None if it is right
    seconds: dict[str, float] = field(default_factory=dict)  # of "tile", "eager" and perhaps "compiled"
    notes: list[str] = field(default_factory=list)

    def speed_up(self, peer: str) -> float:
        return self.seconds[peer] / self.seconds["tile"] if peer in self.seconds else 0


def _copied(arguments: tuple[Any, ...], float_type: Any) -> list[Any]:
    return [
        each.to(float_type if each.is_floating_point() else each.dtype, copy=True)
        if isinstance(each, torch.Tensor)
        else each
        for each in arguments
    ]


def _results(returned: Any) -> list[Any]:
    return [] if returned is None else list(returned) if isinstance(returned, tuple) else [returned]


def _mismatch(actual: Any, expected: Any) -> str | None:
    """By the rule of @check."""
    wanted_type = torch.float32 if expected.is_floating_point() else expected.dtype
    if (actual.dtype, actual.shape) != (wanted_type, expected.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {wanted_type}{list(expected.shape)}"
    if expected.is_floating_point():
        allowed = TOLERANCE * (expected.abs() + expected.square().mean().sqrt())
        wrong = ~((actual - expected).abs() <= allowed)
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    place = tuple(wrong.nonzero()[0].tolist())
    return f"is wrong at {int(wrong.sum())} elements: {list(place)} is {actual[place]}, not {expected[place]}"


def check(task: Task, kernel: Function, sizes: Sizes) -> str | None:
    """What is wrong with the results, or with the arguments afterwards."""
    torch.manual_seed(0)
    inputs = task.inputs(**sizes)
    ours, theirs = _copied(inputs, torch.float32), _copied(inputs, torch.float64)
    expected, results = _results(task.reference(*theirs)), _results(kernel(*_copied(inputs, torch.float32)))
    if len(results) != len(expected):
        return f"it gives {len(results)} results, not {len(expected)}"
    # Poisoned results show an element that is never written.
    results = [each.fill_(torch.nan if each.is_floating_point() else 1) for each in results]
    kernel(*ours, out=results)
    pairs = {f"result {i}": pair for i, pair in enumerate(zip(results, expected, strict=True))}
    pairs |= {f"argument {i}": pair for i, pair in enumerate(zip(ours, theirs, strict=True))}
    for label, (actual, wanted) in pairs.items():
        if isinstance(actual, torch.Tensor) and (problem := _mismatch(actual, wanted)):
            return f"at {sizes}, {label} {problem}"
    return None


def _keep_freed_memory() -> None:
    """Otherwise each large temporary is mapped afresh, and PyTorch's time is mostly page faults."""
    for parameter, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1)):
        ctypes.CDLL(None).mallopt(parameter, value)


def _race(contestants: dict[str, Function], inputs: tuple[Any, ...]) -> dict[str, float]:
    """They take turns, so that a change in the machine's load falls on all alike."""
    _keep_freed_memory()
    arguments = {name: _copied(inputs, torch.float32) for name in contestants}
    samples: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(TURNS):
        for name, function in contestants.items():
            time.sleep(PAUSE_SECONDS)
            for _ in range(WARM_CALLS):
                function(*arguments[name])
            start = time.perf_counter()
            function(*arguments[name])
            samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in samples.items()}


def grade(task: Task, path: Path, peers: list[str]) -> Grade:
    """`peers` has "eager" and "compiled", or fewer. With none, nothing is timed."""
    result = Grade(task.name)
    try:
        kernel = getattr(tilecc.load(path), task.name)
        problems = (check(task, kernel, sizes) for sizes in (*task.checked, task.timed))
        result.problem = next(filter(None, problems), None)
    except (tilecc.TileError, AttributeError) as error:
        result.problem = str(error)
    if result.problem or not peers:
        return result
    inputs = task.inputs(**task.timed)
    contestants = {"tile": kernel, "eager": task.reference}
    if "compiled" in peers:
        compiled = torch.compile(task.reference, dynamic=False)
        try:
            compiled(*_copied(inputs, torch.float32))
            contestants["compiled"] = compiled
        except RuntimeError as error:
            result.notes.append(f"torch.compile failed: {str(error).splitlines()[0]}")
    result.seconds = _race(contestants, inputs)
    return result
