"""Runs PTX on any CUDA driver library, real or simulated, with nothing but the standard library."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, field

DYNAMIC_SHARED_BYTES = 8
MAP_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}
MAP_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}


class DriverError(Exception):
    pass


@dataclass
class TensorMap:
    """A map of the buffer at `place` among the arguments. The innermost axis comes first."""

    place: int
    element_bytes: int
    lengths: list[int]
    byte_strides: list[int]  # of every axis but the innermost
    box: list[int]
    swizzle: int = 0
    offset: int = 0


@dataclass
class Launch:
    """The kernel is named `probe`. Bytes among the arguments become device buffers."""

    ptx: str
    arguments: list[bytes | int | TensorMap] = field(default_factory=list)
    threads: int = 32
    blocks: int = 1
    shared_bytes: int = 0


def array(element, values):
    return (element * max(len(values), 1))(*values)


class Driver:
    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        context = c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxPushCurrent_v2", context)

    def call(self, name, *arguments):
        if result := getattr(self.library, name)(*arguments):
            text = c_char_p()
            self.library.cuGetErrorString(result, byref(text))
            raise DriverError(f"{name}: {(text.value or b'').decode()}")

    def name(self):
        text = ctypes.create_string_buffer(128)
        self.call("cuDeviceGetName", text, len(text), 0)
        return text.value.decode()

    def upload(self, data):
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(len(data)))
        self.call("cuMemcpyHtoD_v2", address, data, c_size_t(len(data)))
        return address

    def download(self, address, size):
        data = ctypes.create_string_buffer(size)
        self.call("cuMemcpyDtoH_v2", data, address, c_size_t(size))
        self.call("cuMemFree_v2", address)
        return data.raw

    def encode(self, tensor_map, address):
        storage = ctypes.create_string_buffer(256)
        encoded = (ctypes.c_char * 128).from_buffer(storage, -ctypes.addressof(storage) % 128)
        rank = len(tensor_map.lengths)
        self.call(
            "cuTensorMapEncodeTiled",
            *(
                encoded,
                MAP_TYPES[tensor_map.element_bytes],
                rank,
                c_uint64(address.value + tensor_map.offset),
            ),
            *(array(c_uint64, tensor_map.lengths), array(c_uint64, tensor_map.byte_strides)),
            *(array(c_uint32, tensor_map.box), array(c_uint32, [1] * rank)),
            *(0, MAP_SWIZZLES[tensor_map.swizzle], 0, 0),
        )
        return encoded

    def run(self, launch):
        """The contents of each buffer afterwards."""
        module, function = c_void_p(), c_void_p()
        self.call("cuModuleLoadDataEx", byref(module), launch.ptx.encode(), 0, None, None)
        self.call("cuModuleGetFunction", byref(function), module, b"probe")
        self.call("cuFuncSetAttribute", function, DYNAMIC_SHARED_BYTES, c_int(launch.shared_bytes))
        values = []
        for argument in launch.arguments:
            if isinstance(argument, TensorMap):
                values.append(self.encode(argument, values[argument.place]))
            else:
                values.append(self.upload(argument) if isinstance(argument, bytes) else c_uint64(argument))
        pointers = array(c_void_p, [ctypes.addressof(value) for value in values])
        shape = (launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes)
        self.call("cuLaunchKernel", function, *map(c_uint, shape), None, pointers, None)
        self.call("cuStreamSynchronize", None)
        self.call("cuModuleUnload", module)
        pairs = zip(launch.arguments, values, strict=True)
        return [
            self.download(value, len(argument)) for argument, value in pairs if isinstance(argument, bytes)
        ]
