"""Modules and kernels."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack

from tilecc import _bridge, _native
from tilecc._errors import CompileError

PathLike = str | os.PathLike[str]
Kind = Literal["tensor", "bool", "int", "float", "str", "dtype"]
KIND_OF_NUMBER: dict[int, Kind] = {1: "tensor", 2: "bool", 3: "int", 4: "float", 5: "str", 6: "dtype"}


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: str
    kind: Kind
    is_constant: bool
    is_inout: bool
    has_default: bool
    default: bool | int | float | str | None

    def __str__(self) -> str:
        return f"{self.name}: {self.annotation}" + (f" = {self.default!r}" if self.has_default else "")


class Kernel(_native.Kernel):
    """An entry point. Call it with positional or keyword arguments, and `out=` for results of your own."""

    def __init__(self, handle: object, index: int, description: "_native.KernelDescription") -> None:
        self.__name__, self.__doc__, parameters, self.result_count = description
        self.parameters = tuple(
            Parameter(
                name, annotation, KIND_OF_NUMBER[kind], bool(constant), bool(inout), bool(optional), default
            )
            for name, annotation, kind, constant, inout, optional, default in parameters
        )
        places = {"out": len(parameters)} | {each.name: i for i, each in enumerate(self.parameters)}
        super().__init__(_native, handle, index, places)

    def __repr__(self) -> str:
        return f"<tile kernel {self.__name__}({', '.join(map(str, self.parameters))})>"

    def __deepcopy__(self, memo: object) -> "Kernel":
        return self


class Module:
    """The entry points of one source, as attributes and by name. Iterating gives each kernel."""

    def __init__(self, path: str, handle: object) -> None:
        self._path = path
        kernels = (Kernel(handle, *each) for each in enumerate(_native.describe_kernels(handle)))
        self._kernels = {kernel.__name__: kernel for kernel in kernels}
        vars(self).update(self._kernels)

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(f"{self._path} has no entry point '{name}'; it has: {', '.join(self._kernels)}")

    def __getitem__(self, name: str) -> Kernel:
        return self._kernels[name]

    def __iter__(self) -> Iterator[Kernel]:
        return iter(self._kernels.values())

    def __repr__(self) -> str:
        return f"<tile module {self._path}: {', '.join(self._kernels)}>"


class Options(TypedDict, total=False):
    target: str | None
    include_paths: Iterable[PathLike]
    defines: Mapping[str, Any]
    settings: Mapping[str, int]


def _assignments(values: Mapping[str, Any]) -> tuple[bytes, ...]:
    return tuple(f"{name}={_bridge.dtype_name(value) or value}".encode() for name, value in values.items())


def _open(
    path: PathLike,
    source: str | None,
    *,
    target: str | None = None,
    include_paths: Iterable[PathLike] = (),
    defines: Mapping[str, Any] | None = None,
    settings: Mapping[str, int] | None = None,
) -> Module:
    folders = [include_paths] if isinstance(include_paths, str | os.PathLike) else include_paths
    lists = tuple(map(os.fsencode, folders)), _assignments(defines or {}), _assignments(settings or {})
    handle = _native.open_module(os.fsencode(path), source, target, *lists)
    for message in _native.list_warnings(handle):
        warnings.warn(message, stacklevel=3)
    return Module(os.fspath(path), handle)


def load(path: PathLike, **options: Unpack[Options]) -> Module:
    """Parses a `.tile` file. Each kernel is compiled when a call first needs it.

    target: such as "avx2" or "sm_80". By default each call is compiled for its tensors' device.
    include_paths: where `from x import y` looks, after the file's own folder.
    defines: as for `tilecc -D`, such as {"BM": 64}.
    settings: as for `tilecc --set`, such as {"strict": 1}; also "debug" and "cache".
    """
    return _open(path, None, **options)


def compile(source: str, *, path: PathLike = "<source>", **options: Unpack[Options]) -> Module:
    """The same as `load`, from text. `path` names it in diagnostics, and locates its imports."""
    if not isinstance(source, str):
        raise TypeError(f"compile takes source text as a str, not {type(source).__name__}; load takes a path")
    if "\0" in source:
        raise CompileError(f"{os.fspath(path)}: the source has a NUL character")
    return _open(path, source, **options)
