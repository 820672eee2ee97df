"""Every op of examples/, beside PyTorch.

An op is a function from `Inputs` and sizes to a `Problem`, and a module here holds one family. The tests run
them at small sizes against float64, and the benchmarks at real sizes.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from bench.harness import ROOT, Sizes, Work

EXAMPLES = ROOT / "examples"
FAMILIES = """matmul attention normalization activation embedding moe quantization convolution pooling scan
loss transform"""
FILES = sorted(path for family in FAMILIES.split() for path in (EXAMPLES / family).glob("*.tile"))


@dataclass
class Problem:
    arguments: tuple[Any, ...]
    reference: Work  # in plain PyTorch, for any type
    peers: Mapping[str, Work] = field(default_factory=dict)  # faster forms, which only the benchmarks run
    compiles: bool = True  # whether torch.compile of the reference is a peer too
    expected: Work | None = None  # where the reference draws other random numbers, or breaks ties another way
    tolerance: float | None = None
    flops: float = 0
    unread_bytes: int = 0  # of the arguments


@dataclass
class Inputs:
    """Makes seeded tensors. With `widen`, they have the same values in float64."""

    device: str
    dtype: torch.dtype
    widen: bool = False

    def __post_init__(self) -> None:
        torch.manual_seed(0)

    @property
    def is_gpu(self) -> bool:
        return self.device != "cpu"

    def rounded(self, x: Any, dtype: torch.dtype | None = None) -> Any:
        x = x.to(self.device).to(dtype or self.dtype)
        return x.double() if self.widen else x

    def normal(
        self, *shape: int, mean: float = 0.25, deviation: float = 1, dtype: torch.dtype | None = None
    ) -> Any:
        """Signed, and not centred, so that a lost mean or sign shows."""
        return self.rounded(torch.randn(shape, device=self.device).mul_(deviation).add_(mean), dtype)

    def integers(self, low: int, high: int, *shape: int, dtype: torch.dtype = torch.int64) -> Any:
        return torch.randint(low, high, shape, device=self.device, dtype=dtype)

    def int32(self, values: Sequence[int]) -> Any:
        return torch.tensor(values, device=self.device, dtype=torch.int32)


def wide(x: Any) -> Any:
    """At least float32, as Tile's arithmetic is."""
    return x if x.dtype == torch.float64 else x.float()


def gradients(forward: Callable[..., Any], inputs: Sequence[Any], dy: Any) -> Work:
    """Autograd's backward pass alone."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = forward(*leaves)
    return lambda: torch.autograd.grad(y, leaves, dy, retain_graph=True)


def backward_problem(
    arguments: tuple[Any, ...], forward: Callable[..., Any], leaves: Sequence[Any], dy: Any
) -> Problem:
    compiled: list[Work] = []

    def through_compile() -> Any:
        if not compiled:
            # With donated buffers, the graph could run only once.
            config: Any = importlib.import_module("torch._functorch.config")
            config.donated_buffer = False
            compiled.append(gradients(torch.compile(forward, dynamic=False), leaves, dy))
        return compiled[0]()

    return Problem(arguments, gradients(forward, leaves, dy), {"compile": through_compile}, compiles=False)


@dataclass(frozen=True)
class Op:
    name: str
    make: Callable[..., Problem]
    tests: list[Sizes]
    cpu: list[Sizes]
    cuda: list[Sizes]

    @property
    def file(self) -> str:
        """Under examples/, with no suffix."""
        path = next(path for path in FILES if f"\ndef {self.name}(" in path.read_text("utf-8"))
        return f"{path.parent.name}/{path.stem}"


OPS: list[Op] = []


def op(
    names: str,
    *,
    tests: Iterable[tuple[Any, ...]],
    cpu: Iterable[tuple[Any, ...]],
    cuda: Iterable[tuple[Any, ...]],
) -> Callable[[Callable[..., Problem]], Callable[..., Problem]]:
    """Declares the op that the function is named after. A tuple may stop short of sizes with defaults."""

    def named(listed: Iterable[tuple[Any, ...]]) -> list[Sizes]:
        return [dict(zip(names.split(), sizes, strict=False)) for sizes in listed]

    def add(make: Callable[..., Problem]) -> Callable[..., Problem]:
        OPS.append(Op(make.__name__, make, named(tests), named(cpu), named(cuda)))
        return make

    return add


def all_ops() -> list[Op]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return OPS
