"""Tuning a kernel for one call."""

from dataclasses import dataclass
from typing import Any

from tilecc import _native


@dataclass(frozen=True)
class Tuning:
    """What `tune` found. Both times are of one launch, and `choice` is "" if the default won."""

    default_seconds: float
    best_seconds: float
    tried: int
    failed: int
    choice: str


def tune(
    kernel: _native.Kernel,
    arguments: tuple[Any, ...] | list[Any] = (),
    keywords: dict[str, Any] | None = None,
    *,
    seconds: float = 20,
    tolerance: float = 0,
    save: bool = False,
) -> Tuning:
    """Searches for the fastest variant for calls like `kernel(*arguments, **keywords)`, and then uses it.

    The search runs in other processes, on copies of the tensors, so `inout` arguments keep their contents.

    seconds: about how long to search.
    tolerance: how far a candidate's results may be from the default's, as `tol`; 0 for each type's own.
    save: also add the winner to the tuning file beside the source.
    """
    if not isinstance(arguments, tuple | list):
        raise TypeError("tune takes the kernel's arguments as one tuple: tune(kernel, (x, y))")
    return Tuning(*kernel._tune(tuple(arguments), dict(keywords or {}), seconds, tolerance, save))
