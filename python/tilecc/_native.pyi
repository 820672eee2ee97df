from types import ModuleType
from typing import Any, TypeAlias

VERSION: str

ParameterDescription: TypeAlias = tuple[str, str, int, int, int, int, bool | int | float | str | None]
KernelDescription: TypeAlias = tuple[str, str, list[ParameterDescription], int]

class Kernel:
    def __init__(self, native: ModuleType, handle: object, index: int, places: dict[str, int]) -> None: ...
    def __call__(self, *arguments: Any, out: Any = None, **keywords: Any) -> Any: ...
    def _result_formulas(self, *arguments: Any) -> str: ...
    def _tune(
        self,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        seconds: float,
        tolerance: float,
        save: bool,
    ) -> tuple[float, float, int, int, str]: ...
    @property
    def variant_count(self) -> int: ...

def open_module(
    path: bytes,
    source: str | None,
    target: str | None,
    include_paths: tuple[bytes, ...],
    defines: tuple[bytes, ...],
    settings: tuple[bytes, ...],
) -> object: ...
def describe_kernels(handle: object) -> list[KernelDescription]: ...
def list_warnings(handle: object) -> list[str]: ...
