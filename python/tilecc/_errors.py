"""The exceptions, one for each `tile_code`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "remark"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "remark")


@dataclass(frozen=True)
class Diagnostic:
    """`path` is None, and `line` and `column` are 0, if it has no place in a source."""

    severity: Severity
    message: str
    fix: str | None
    path: str | None
    line: int
    column: int


class TileError(Exception):
    """Its text shows every diagnostic as `tilecc` would."""

    def __init__(self, message: str, diagnostics: Iterable[Diagnostic] = ()) -> None:
        super().__init__(message)
        self.diagnostics = tuple(diagnostics)


class CompileError(TileError):
    """The source is wrong, or is wrong for these types and constants."""


class ArgumentError(TileError, TypeError, ValueError):
    """An argument or option is wrong, or an assert on the arguments failed."""


class KernelAssertionError(TileError, AssertionError):
    """An assert on tensor contents failed."""


class NotFoundError(TileError, FileNotFoundError):
    """There is no such file."""


class DeviceError(TileError, RuntimeError):
    """The driver or the device is missing, or has failed."""


class OutOfMemoryError(TileError, MemoryError):
    """The host or the device has too little memory."""


ERROR_OF_CODE: dict[int, type[TileError]] = {
    1: CompileError,
    2: ArgumentError,
    4: KernelAssertionError,
    5: NotFoundError,
    6: DeviceError,
    7: OutOfMemoryError,
}
