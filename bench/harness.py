"""Declares benchmark rows, checks their results and times them. See docs/benchmarking.md.

A row is a function from a `Bench` and some sizes to a `Contest`. A file in bench/rows holds one family.
"""

import functools
import importlib
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

import tilecc

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(tilecc.__file__).parent.parent.parent
OURS = "tile"
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
FLUSH_BYTES = 256 << 20

Work = Callable[[], Any]
Sizes = dict[str, Any]


@dataclass
class Contest:
    """Our work and its peers'. A peer that is a list is a search, of which the fastest entry competes."""

    ours: Work
    peers: Mapping[str, Work | Sequence[Work]]
    expected: Work | None = None  # by default, what the first peer gives
    tolerance: float | None = None  # as in @check
    flops: float = 0
    bytes: float = 0  # each input and output once; this adds a copy of as many bytes as a yardstick


@dataclass
class Timed:
    """What a row gives if it does its own checking and timing: seconds by name, with `OURS` among them."""

    seconds: dict[str, float]
    flops: float = 0
    bytes: float = 0
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Row:
    family: str
    device: str
    sizes: Sizes
    make: Callable[..., Contest | Timed]

    @property
    def name(self) -> str:
        return " ".join([self.family, *(f"{key}={value}" for key, value in self.sizes.items())])


ROWS: list[Row] = []


def sweep(**axes: Any) -> list[Sizes]:
    """Every combination of the keywords that are lists."""
    lists = [values if isinstance(values, list) else [values] for values in axes.values()]
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*lists)]


def shapes(names: str, *tuples: tuple[Any, ...], **common: Any) -> list[Sizes]:
    """shapes("M N", (1, 2), (3, 4)), each with every combination of `common`."""
    return [dict(zip(names.split(), each, strict=True)) | rest for each in tuples for rest in sweep(**common)]


def rows(*, cuda: Iterable[Sizes] = (), cpu: Iterable[Sizes] = ()) -> Callable[[Any], Any]:
    """Adds a row for each set of sizes, named after the function."""

    def add(make: Callable[..., Contest | Timed]) -> Any:
        for device, listed in (("cuda", cuda), ("cpu", cpu)):
            ROWS.extend(Row(make.__name__, device, sizes, make) for sizes in listed)
        return make

    return add


def all_rows() -> list[Row]:
    for path in sorted((ROOT / "bench/rows").glob("*.py")):
        importlib.import_module(f"bench.rows.{path.stem}")
    return ROWS


def tensors_of(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [] if result is None else [result]


def nbytes(*tensors: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


@dataclass(eq=False)
class Bench:
    """The device and the options of one run."""

    device: str
    settings: Mapping[str, int]
    without: Sequence[str]  # peers that are left out
    budget: float  # seconds for each contestant
    target: str | None = None  # by default, the device's own

    @property
    def is_gpu(self) -> bool:
        return self.device != "cpu"

    def wants(self, peer: str) -> bool:
        return peer not in self.without

    def dtype(self, name: str | None = None) -> Any:
        """A type by Tile's name. By default bf16 on a GPU, and f32 on a CPU."""
        names = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "f8e4m3": "float8_e4m3fn"}
        return getattr(torch, names[name or ("bf16" if self.is_gpu else "f32")])

    def randn(self, *shape: int, dtype: str | None = None) -> Any:
        return torch.randn(shape, device=self.device).to(self.dtype(dtype))

    def randint(self, low: int, high: int, *shape: int, dtype: Any = torch.int64) -> Any:
        return torch.randint(low, high, shape, device=self.device, dtype=dtype)

    @functools.cache  # noqa: B019 - a run has one Bench
    def load(self, path: str) -> tilecc.Module:
        """A file under examples/, such as "tour/softmax"."""
        return tilecc.load(ROOT / "examples" / f"{path}.tile", settings=self.settings, target=self.target)

    @functools.cache  # noqa: B019
    def compile(self, source: str) -> tilecc.Module:
        return tilecc.compile(source, settings=self.settings, target=self.target)

    def call(self, kernel: tilecc.Kernel, *arguments: Any, **keywords: Any) -> Work:
        """A launch into results that are allocated once, and poisoned."""
        out = kernel(*arguments, **keywords)
        for tensor in tensors_of(out):
            tensor.view(-1).view(torch.uint8).fill_(0xFF)
        return functools.partial(kernel, *arguments, **keywords, out=out)

    def wait(self) -> None:
        if self.is_gpu:
            torch.cuda.synchronize()

    def still_works(self) -> bool:
        """After a fault, a GPU refuses all further work from the process."""
        try:
            self.wait()
        except RuntimeError:
            return False
        return True


def mismatch(actual: Any, expected: Any, tolerance: float | None = None) -> str | None:
    """What is wrong with the results, by the rule of @check, or None."""
    for index, (got, wanted) in enumerate(zip(tensors_of(actual), tensors_of(expected), strict=True)):
        if got.shape != wanted.shape:
            return f"result {index} has shape {list(got.shape)}, not {list(wanted.shape)}"
        if got.is_floating_point():
            allowed = TOLERANCES.get(got.dtype, 0.125) if tolerance is None else tolerance
            got, wanted = got.float(), wanted.float()
            rms = wanted.nan_to_num(0, 0, 0).square().mean().sqrt()
            right = ((got - wanted).abs() <= allowed * (wanted.abs() + rms)) | (got == wanted)
        else:
            right = got == wanted
        if not right.all():
            first = int((~right).reshape(-1).byte().argmax())
            found = f"{got.reshape(-1)[first].item():g}, not {wanted.reshape(-1)[first].item():g}"
            return f"result {index} is wrong in {int((~right).sum())} places; element {first} is {found}"
    return None


@functools.cache
def _flusher() -> Any:
    return torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")


def _gpu_rounds(works: Sequence[Work], count: int) -> list[float]:
    """Contestants alternate, so that all see the same clocks. The flush keeps the GPU behind the host."""
    events: list[list[tuple[Any, Any]]] = [[] for _ in works]
    for _, (work, pairs) in itertools.product(range(count), zip(works, events, strict=True)):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        _flusher().zero_()
        start.record()
        work()
        end.record()
        pairs.append((start, end))
    torch.cuda.synchronize()
    return [statistics.median(start.elapsed_time(end) for start, end in pairs) * 1e-3 for pairs in events]


def _await_idle_threads() -> None:
    """The last contestant's threads go on spinning, OpenBLAS's for a tenth of a second."""
    for _ in range(50):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def _cpu_burst(work: Work, budget: float) -> list[float]:
    _await_idle_threads()
    work()
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return times


def median_seconds(bench: Bench, works: Sequence[Work], budget: float) -> list[float]:
    if bench.is_gpu:
        mean = statistics.mean(_gpu_rounds(works, 2)) + 1e-4
        return _gpu_rounds(works, min(max(int(budget / mean), 5), 100))
    bursts = [[_cpu_burst(work, budget / 4) for work in works] for _ in range(4)]
    return [statistics.median(itertools.chain(*own)) for own in zip(*bursts, strict=True)]


def _best_form(bench: Bench, forms: Work | Sequence[Work]) -> Work:
    if callable(forms):
        return forms
    usable, errors = [], []
    for form in forms:
        try:
            form()
            usable.append(form)
        except Exception as error:  # a configuration may not fit the device
            errors.append(error)
    if not usable:
        raise errors[0]
    times = median_seconds(bench, usable, bench.budget / 4)
    return usable[times.index(min(times))]


def _copy(bench: Bench, size: float) -> Work:
    source = torch.randn(math.ceil(size / 8), device=bench.device)
    return functools.partial(torch.empty_like(source).copy_, source)


class WrongResultError(Exception):
    pass


def hold(bench: Bench, contest: Contest) -> Timed:
    """Checks everyone's results, and times those that are right. Ours must be."""
    first = next(iter(contest.peers.values()), None)
    reference = contest.expected or (first if first is None or callable(first) else first[0])
    if reference is None:
        raise ValueError("a contest with no peers needs `expected`")
    expected = [tensor.clone() for tensor in tensors_of(reference())]
    if problem := mismatch(contest.ours(), expected, contest.tolerance):
        raise WrongResultError(problem)

    works, notes = {OURS: contest.ours}, []
    for name, forms in contest.peers.items():
        if not bench.wants(name):
            continue
        try:
            work = _best_form(bench, forms)
            problem = mismatch(work(), expected, contest.tolerance)
            works[name] = work
        except Exception as error:  # a peer that cannot run this row is reported, and the rest go on
            problem = f"{type(error).__name__}: {str(error).strip()[:200]}"
        if problem:
            notes.append(f"{name}: {problem}")
    if contest.bytes and bench.wants("copy"):
        works["copy"] = _copy(bench, contest.bytes)
    del expected
    times = median_seconds(bench, list(works.values()), bench.budget)
    return Timed(dict(zip(works, times, strict=True)), contest.flops, contest.bytes, notes)
