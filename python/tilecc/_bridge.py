"""What the extension asks of Python: whatever is rare, or belongs to one framework.

No framework is imported here unless the caller has passed one of its objects, or wants NumPy results.
"""

import functools
import math
import operator
import sys
from typing import Any, NamedTuple, NoReturn

from tilecc._errors import ERROR_OF_CODE, SEVERITIES, ArgumentError, Diagnostic, TileError

# In the order of `tile_dtype`: Tile's name, and the one in NumPy, ml_dtypes and PyTorch.
DTYPES = (
    ("bool", "bool"),
    ("i4", None),
    ("i8", "int8"),
    ("i16", "int16"),
    ("i32", "int32"),
    ("i64", "int64"),
    ("u4", None),
    ("u8", "uint8"),
    ("u16", "uint16"),
    ("u32", "uint32"),
    ("u64", "uint64"),
    ("f4e2m1", None),
    ("f8e4m3", "float8_e4m3fn"),
    ("f8e5m2", "float8_e5m2"),
    ("f8e8m0", "float8_e8m0fnu"),
    ("f16", "float16"),
    ("bf16", "bfloat16"),
    ("tf32", "float32"),
    ("f32", "float32"),
    ("f64", "float64"),
)
NUMBER_OF_DTYPE = {name: number for number, names in enumerate(DTYPES) for name in names if name}
DLPACK_CPU = 1
DLPACK_CUDA = 2
RESULT_ALIGNMENT = 64


class Description(NamedTuple):
    """A tensor in host memory. Empty `strides` mean contiguous."""

    address: int
    dtype: int
    lengths: tuple[int, ...]
    strides: tuple[int, ...] = ()
    is_read_only: bool = False


def raise_failure(code: int, message: str, diagnostics: list[tuple[Any, ...]]) -> NoReturn:
    listed = [Diagnostic(SEVERITIES[severity], *rest) for severity, *rest in diagnostics]
    raise ERROR_OF_CODE.get(code, TileError)(message.removeprefix("error: "), listed)


def _is_instance(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _describe_array(array: Any, subject: str) -> Description:
    if array.dtype.name not in NUMBER_OF_DTYPE:
        raise ArgumentError(f"{subject} has type {array.dtype}, which is not a type of Tile's")
    if not array.dtype.isnative:
        raise ArgumentError(f"{subject} has the other byte order: pass x.astype(x.dtype.newbyteorder('='))")
    if any(stride % array.itemsize for stride in array.strides):
        raise ArgumentError(f"{subject} has strides that are not whole elements: pass a copy")
    strides = tuple(stride // array.itemsize for stride in array.strides)
    number = NUMBER_OF_DTYPE[array.dtype.name]
    return Description(array.ctypes.data, number, array.shape, strides, not array.flags.writeable)


def _dlpack_capsule(tensor: Any) -> object:
    if _is_instance(tensor, "torch", "Tensor"):
        return sys.modules["torch"].utils.dlpack.to_dlpack(tensor.detach())
    device_type, _ = tensor.__dlpack_device__()
    # For CUDA, DLPack spells the default stream as 1.
    stream = None if device_type == DLPACK_CPU else current_stream(tensor) or int(device_type == DLPACK_CUDA)
    try:
        return tensor.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        return tensor.__dlpack__(stream=stream)


def export(value: Any, kernel: str, parameter: str) -> object:
    """A `Description` or a DLPack capsule."""
    subject = f"{kernel}: argument `{parameter}`"
    if isinstance(value, Description):
        return value
    if _is_instance(value, "numpy", "ndarray"):
        return _describe_array(value, subject)
    if not hasattr(value, "__dlpack__"):
        raise ArgumentError(f"{subject} must be a tensor, not {type(value).__name__}")
    if _is_instance(value, "torch", "Tensor") and value.is_neg():
        raise ArgumentError(f"{subject} is negated lazily: pass x.resolve_neg()")
    try:
        return _dlpack_capsule(value)
    except (BufferError, RuntimeError, ValueError) as error:
        raise ArgumentError(f"{subject} cannot be passed by DLPack: {error}") from error


def plain_number(value: Any, kernel: str, parameter: str) -> int | float:
    """A NumPy scalar or the like, as Python's own number."""
    if _is_instance(value, "numpy", "bool_"):
        return bool(value)
    try:
        return operator.index(value)
    except TypeError:
        if hasattr(value, "__float__") and not getattr(value, "shape", ()):
            return float(value)
    raise ArgumentError(f"{kernel}: argument `{parameter}` must be a scalar, not {type(value).__name__}")


def dtype_name(dtype: object) -> str | None:
    """Tile's name for a string, or for a type of NumPy or PyTorch."""
    number = NUMBER_OF_DTYPE.get(getattr(dtype, "__name__", str(dtype)).removeprefix("torch."))
    return None if number is None else DTYPES[number][0]


def dtype_number(dtype: object, kernel: str, parameter: str) -> int:
    name = dtype_name(dtype)
    if name is None:
        raise ArgumentError(f"{kernel}: argument `{parameter}` must be a type such as 'bf16', not {dtype!r}")
    return NUMBER_OF_DTYPE[name]


@functools.cache
def dtype_in(namespace: Any, number: int) -> Any:
    tile_name, name = DTYPES[number]
    if name and namespace.__name__ == "numpy" and not hasattr(namespace, name):
        try:
            namespace = __import__("ml_dtypes")
        except ImportError:
            raise ArgumentError(f"a NumPy result of type {tile_name} needs the package ml_dtypes") from None
    if not name or not hasattr(namespace, name):
        raise ArgumentError(f"{namespace.__name__} has no type for a result of {tile_name}")
    return getattr(namespace, name)


def _empty_array(dtype: int, shape: tuple[int, ...]) -> object:
    """NumPy aligns to 16 bytes, which would split vectors across cache lines, and compile more variants."""
    import numpy

    element = numpy.dtype(dtype_in(numpy, dtype))
    memory = numpy.empty(math.prod(shape) * element.itemsize + RESULT_ALIGNMENT, numpy.uint8)
    return numpy.ndarray(shape, element, memory, -memory.ctypes.data % RESULT_ALIGNMENT)


def empty(model: Any, dtype: int, shape: tuple[int, ...]) -> object:
    """A contiguous tensor of the same kind as `model`, on its device."""
    if _is_instance(model, "torch", "Tensor"):
        return model.new_empty(shape, dtype=dtype_in(sys.modules["torch"], dtype))
    if _is_instance(model, "numpy", "ndarray") or not hasattr(model, "__dlpack_device__"):
        return _empty_array(dtype, shape)
    if _is_instance(model, "cupy", "ndarray"):
        with model.device:
            return sys.modules["cupy"].empty(shape, dtype_in(sys.modules["cupy"], dtype))
    if hasattr(model, "__array_namespace__"):
        namespace = model.__array_namespace__()
        return namespace.empty(shape, dtype=dtype_in(namespace, dtype), device=model.device)
    if model.__dlpack_device__()[0] == DLPACK_CPU:
        return _empty_array(dtype, shape)
    raise ArgumentError(f"GPU memory cannot be allocated beside a {type(model).__name__}: pass out=")


def current_stream(tensor: Any) -> int:
    if _is_instance(tensor, "torch", "Tensor"):
        return int(sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream)
    if _is_instance(tensor, "cupy", "ndarray"):
        return int(sys.modules["cupy"].cuda.get_current_stream(tensor.device.id).ptr)
    return 0
