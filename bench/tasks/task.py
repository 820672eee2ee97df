"""Declares a task: a PyTorch reference, the inputs that it takes, and the sizes to check and to time."""

import inspect
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

TOLERANCE = 1e-4

Sizes = dict[str, int]
Function = Callable[..., Any]


@dataclass(frozen=True)
class Task:
    reference: Function
    inputs: Function  # from sizes to the reference's arguments
    timed: Sizes
    checked: Sequence[Sizes]

    @property
    def name(self) -> str:
        return self.reference.__name__

    def statement(self) -> str:
        """All that an agent is told. The sizes that are only checked stay unknown to it."""
        source = inspect.getsource(self.reference)
        sizes = ", ".join(f"{name}={size}" for name, size in self.timed.items())
        request = (
            f"Write `{self.name}.tile`, with an entry point `{self.name}` that takes the arguments of this "
            "PyTorch function in the same order, and gives its results. Tensors are `f32` unless the "
            "docstring says otherwise. It is checked at several sizes, with every dimension at least 1, "
            f"against float64 and with `tol={TOLERANCE}`. It is timed on the CPU at {sizes}."
        )
        code = source[source.index(f"def {self.name}") :]
        return f"# {self.name}\n\n{textwrap.fill(request, 110)}\n\n```python\n{code}```\n"


TASKS: dict[str, Task] = {}


def task(inputs: Function, timed: Sequence[int], *checked: Sequence[int]) -> Callable[[Function], Function]:
    """Sizes are given in the order of the parameters of `inputs`."""

    def add(reference: Function) -> Function:
        names = inspect.signature(inputs).parameters
        sizes = [dict(zip(names, each, strict=True)) for each in (timed, *checked)]
        TASKS[reference.__name__] = Task(reference, inputs, sizes[0], sizes[1:])
        return reference

    return add
