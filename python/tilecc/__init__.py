"""Tile kernels for NumPy, PyTorch and any other DLPack producer.

>>> ops = tilecc.load("softmax.tile")
>>> y = ops.softmax(x)
"""

from tilecc import ops
from tilecc._errors import (
    ArgumentError,
    CompileError,
    DeviceError,
    Diagnostic,
    KernelAssertionError,
    NotFoundError,
    OutOfMemoryError,
    TileError,
)
from tilecc._module import Kernel, Module, Parameter, compile, load
from tilecc._native import VERSION
from tilecc._tuning import Tuning, tune

__version__ = VERSION
__all__ = [
    "ArgumentError",
    "CompileError",
    "DeviceError",
    "Diagnostic",
    "Kernel",
    "KernelAssertionError",
    "Module",
    "NotFoundError",
    "OutOfMemoryError",
    "Parameter",
    "TileError",
    "Tuning",
    "compile",
    "load",
    "ops",
    "tune",
]
